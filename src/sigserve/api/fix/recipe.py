"""The recipe of a model that `fix` writes: always as files in `assets.extra`, and baked if that is exact."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sigserve.doctor.overrides import Overrides
from sigserve.engines.baking.registry import obstacle
from sigserve.errors import InputError, ModelError
from sigserve.formats import baked_signature, object_graph, saved_model
from sigserve.formats.finding.locate import locate
from sigserve.formats.read import read_model
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY
from sigserve.protos.core import SavedModel
from sigserve.recipes import recipe_file
from sigserve.recipes.choices import RECIPE_KEY
from sigserve.recipes.discovery import find_recipe
from sigserve.recipes.pipeline import Pipeline
from sigserve.recipes.summary import RecipeSummary, summarise

if TYPE_CHECKING:
    from sigserve.codecs.arrays import Array
    from sigserve.codecs.files.request_files import Request
    from sigserve.proving.proof import Proof

_NOT_IN_OBJECTS = "`tf.saved_model.load` does not list it, since the model's objects cannot call it."


@dataclass(frozen=True, kw_only=True)
class FixedRecipe:
    """What became of a model's recipe; after a dry run, what would."""

    result: Literal["baked", "copied", "left-out"]
    """baked: it is a signature of the SavedModel. copied: only sigserve can apply it."""
    reason: str = ""
    """Why it is not baked, or what the baked signature lacks."""
    summary: RecipeSummary


@dataclass(frozen=True)
class RecipePlan:
    """A model's recipe, and what is to become of it."""

    outcome: FixedRecipe
    pipeline: Pipeline | None = None


def plan_recipe(model: Model, overrides: Overrides) -> RecipePlan | None:
    """None if the model has no recipe."""
    found = find_recipe(model, overrides, overrides.strict)
    if found is None:
        return None
    summary, problem = summarise(found), found.problem
    taken = model.location.folder / baked_signature.RECIPE_PATH
    if os.path.isfile(taken) and not recipe_file.is_recipe(taken):
        problem = f"{baked_signature.RECIPE_PATH} is another program's file. Rename it."
    if found.pipeline is None or problem:
        return RecipePlan(FixedRecipe(result="left-out", reason=problem, summary=summary))
    reason = obstacle(found.pipeline.recipe)
    if RECIPE_KEY in model.signatures and not baked_signature.is_baked(model):
        reason = f'The model has a signature "{RECIPE_KEY}" of its own, which stays as it is.'
    outcome = FixedRecipe(result="copied" if reason else "baked", reason=reason, summary=summary)
    return RecipePlan(outcome, found.pipeline)


def sort_requests(
    sources: Sequence[Any], model: Model, plan: RecipePlan | None
) -> tuple[list[Request], list[dict[str, Array]]]:
    """The requests for the model's own signatures, and the calls of the recipe, photos and CSVs too."""
    from sigserve.codecs import single_rows
    from sigserve.codecs.files.request_files import Request, to_inputs
    from sigserve.probing.feeds import fit_calls
    from sigserve.probing.requests import expanded, gather

    if plan is None or plan.pipeline is None or RECIPE_KEY in model.signatures:
        return gather(sources), []
    pipeline = plan.pipeline
    takes = plan.outcome.summary.takes
    requests, raw = [], []
    for source in expanded(sources):
        if takes == "image" and (photo := photo_in(source)):
            requests.append(Request(RECIPE_KEY, [photo]))
        elif takes in ("text", "table") and _is_csv(source):
            raw += single_rows.fit_calls(pipeline.signature, {}, _csv_inputs(Path(source), pipeline, takes))
        else:
            requests += gather([source])

    def as_raw(request: Request) -> list[dict[str, Array]]:
        if not pipeline.recipe.before:
            return fit_calls(model, pipeline.model_signature, request.body)
        return single_rows.fit_calls(pipeline.signature, {}, to_inputs(request.body, pipeline.signature))

    own = []
    for request in requests:
        calls = as_raw(request) if request.signature == RECIPE_KEY else []
        if request.signature is None:
            try:
                fit_calls(model, model.signatures[DEFAULT_KEY], request.body)
            except InputError:
                with contextlib.suppress(InputError):  # then the model's own complaint is shown
                    calls = as_raw(request)
        raw += calls
        if not calls:
            own.append(request)
    return own, raw


def _is_csv(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".csv", ".tsv")


def _csv_inputs(path: Path, pipeline: Pipeline, takes: str) -> dict[str, Any]:
    """The file is read as the servers read an upload."""
    from sigserve.codecs.csv.options import Unannounced
    from sigserve.codecs.files import uploads
    from sigserve.recipes.raw_values import fit_table
    from sigserve.serving.raw_input.tables import table_of

    try:
        part = uploads.Part(path.read_bytes(), file_name=path.name)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    if takes == "text":
        texts = uploads.sentences_of(part, sys.maxsize, Unannounced(), [])
        return dict.fromkeys(pipeline.signature.inputs, texts)
    table = table_of([part], pipeline.signature, sys.maxsize, pipeline.model_signature.inputs)
    return fit_table(table, pipeline.signature)


def photo_in(source: object) -> bytes | None:
    from sigserve.codecs.files.images import is_image

    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        with contextlib.suppress(OSError):
            data = Path(source).read_bytes()
            return data if is_image(data[:16]) else None
    return None


def write_recipe(
    plan: RecipePlan, source: Model, folder: Path, requests: Sequence[dict[str, Array]]
) -> tuple[FixedRecipe, list[Proof]]:
    """Add the recipe to the SavedModel in `folder`. A signature that is not proved is taken out again."""
    from sigserve.engines.tensorflow import runtime

    runtime.load_custom_ops(source)
    model = read_model(locate(folder))
    if baked_signature.is_baked(model):  # from an earlier recipe
        baked_signature.remove(model)
        _save(model)
    if plan.pipeline is None:
        return plan.outcome, []
    extra = (folder / baked_signature.RECIPE_PATH).parent
    extra.mkdir(exist_ok=True)
    for name, content in recipe_file.recipe_files(plan.pipeline.recipe).items():
        (extra / name).write_bytes(content)
    if plan.outcome.result != "baked":
        return plan.outcome, []
    try:
        proof, is_listed = _bake(model, plan.pipeline, requests)
    except ModelError as error:
        return replace(plan.outcome, result="copied", reason=error.message), []
    return replace(plan.outcome, reason="" if is_listed else _NOT_IN_OBJECTS), [proof]


def _bake(model: Model, pipeline: Pipeline, requests: Sequence[dict[str, Array]]) -> tuple[Proof, bool]:
    """The proof, and whether `tf.saved_model.load` lists the signature. If it fails, no file is changed."""
    from sigserve.engines.baking import splicing
    from sigserve.proving import stock_loader
    from sigserve.proving.recipe_proof import RecipeProver

    folder, unbaked = model.location.folder, model.location.file.read_bytes()
    pipeline = Pipeline(pipeline.recipe, model.signatures[pipeline.recipe.signature])
    seams = splicing.add_recipe(model, pipeline)
    try:
        model.location.file.write_bytes(_serialized(model))
        with contextlib.closing(stock_loader.StockRunner(folder)) as written:
            proof = RecipeProver(model, written, pipeline, seams).prove(requests)
    except ModelError:
        model.location.file.write_bytes(unbaked)
        raise
    if not model.meta_graph.HasField("object_graph_def"):
        _save(model)
        return proof, True
    without_object = _serialized(model)
    is_listed = object_graph.add_signature(model, RECIPE_KEY, baked_signature.PREFIX)
    _save(model)
    if is_listed and stock_loader.loads_as_objects(folder):
        return proof, True
    model.location.file.write_bytes(without_object)
    return proof, False


def _serialized(model: Model) -> bytes:
    proto = SavedModel(saved_model_schema_version=1, meta_graphs=[model.meta_graph])
    return proto.SerializeToString(deterministic=True)


def _save(model: Model) -> None:
    (model.location.folder / saved_model.BINARY_NAME).write_bytes(_serialized(model))
    (model.location.folder / "fingerprint.pb").unlink(missing_ok=True)  # it is that of another graph
