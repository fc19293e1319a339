"""`fix`: write a repaired copy of a model, and prove it.

This module repairs one model. `target` says where it may be written, `recipe` adds its recipe, `edits`
makes the changes that were asked for, and `tree` repairs a folder of models.
What needs NumPy or TensorFlow is imported late, so that a dry run stays quick.
"""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from sigserve._version import __version__
from sigserve.api.fix import target
from sigserve.api.fix.edits import Edits, edit, follow_recipe, prove_batch_sizes
from sigserve.api.fix.recipe import FixedRecipe, plan_recipe, sort_requests, write_recipe
from sigserve.api.fix.renaming import rename_in_warmup
from sigserve.doctor.diagnosis import Diagnosis, diagnose
from sigserve.doctor.findings import BrokenModel, Finding, as_dict, blocks
from sigserve.doctor.overrides import Overrides
from sigserve.doctor.rules.loading.training_leftovers import keep_essentials
from sigserve.errors import ModelError
from sigserve.formats import baked_signature, object_graph, repair_record, write
from sigserve.formats.finding.folder import MODEL_PARTS
from sigserve.formats.finding.locate import PathLike, as_path, locate
from sigserve.formats.finding.versions import new_version
from sigserve.formats.hugging_face import HUGGING_FACE, is_hugging_face
from sigserve.formats.keras import KERAS_FORMATS
from sigserve.formats.read import read_model
from sigserve.formats.saved_model import SAVED_MODEL, weights_prefix
from sigserve.model.model import Location, Model
from sigserve.model.signature import DEFAULT_KEY

if TYPE_CHECKING:
    from sigserve.codecs.files.request_files import Request
    from sigserve.formats.keras.model import KerasModel
    from sigserve.probing.draws import Sampling
    from sigserve.proving.proof import Proof
    from sigserve.proving.reference import Reference

# These concern where a model lies, so a copy of its files is all the repair they take.
_LAYOUT_RULES = {"archive-or-nested", "no-version-dir"}
_IMPORTED_OPS = ("missing-op", "note")
_KERAS_METADATA = "keras_metadata.pb"


@dataclass(frozen=True, kw_only=True)
class FixOptions:
    """The flags of `fix`, which apply alike to each model of a tree."""

    dry_run: bool = False
    warmup: bool = False
    force: bool = False
    samples: int | None = None
    quantiles: Sequence[float] | str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    any_batch: bool = False


@dataclass(frozen=True, kw_only=True)
class Fixed:
    """What `fix` found in one model, and what it wrote."""

    source: str
    output: Path | None
    """The version folder that was written; None after a dry run."""
    findings: tuple[Finding, ...]
    proofs: tuple[Proof, ...] = ()
    recipe: FixedRecipe | None = None
    """None if the model has none."""


def fix(
    path: PathLike,
    output: PathLike,
    overrides: Overrides | None = None,
    *,
    dry_run: bool = False,
    warmup: bool = False,
    requests: Iterable[Any] = (),
    force: bool = False,
    samples: int | None = None,
    quantiles: Sequence[float] | str | None = None,
    rename: Mapping[str, str] | None = None,
    any_batch: bool = False,
) -> Fixed:
    """Write the next version under `output`: a plain SavedModel with the tag `serve` and a `serving_default`.

    It is proved on `requests` (inputs, or files of requests), or else on made-up inputs. If a fault cannot be
    repaired or the proof fails, this raises and nothing is written. `warmup` adds a stock warm-up file.
    If `output` holds versions of another model, this raises too, unless `force` is set.
    The model's recipe is copied, and becomes the signature `recipe` if TensorFlow's ops can do it exactly.
    With `samples`, a random model gets the signature `samples`, which gives the statistics of so many draws.
    `rename` has a new name for each old key or signature name. `any_batch` lifts a fixed batch size.
    """
    options = FixOptions(
        dry_run=dry_run,
        warmup=warmup,
        force=force,
        samples=samples,
        quantiles=quantiles,
        rename=dict(rename or {}),
        any_batch=any_batch,
    )
    return fix_location(locate(path), as_path(output), overrides or Overrides(), options, list(requests))


def fix_location(
    location: Location,
    output: Path,
    overrides: Overrides,
    options: FixOptions,
    requests: Sequence[Any] = (),
) -> Fixed:
    target.require_elsewhere(location, output)
    diagnosis = diagnose(read_model(location, overrides.tags), overrides, writing=True)
    if diagnosis.model.needs_build and not any(map(blocks, diagnosis.findings)):
        from sigserve.engines.open import ensure_graph

        diagnosis.findings += ensure_graph(diagnosis.model)
    require_whole(diagnosis, may_drop=bool(overrides.signature or overrides.outputs))
    edits = edit(diagnosis, options.rename, options.any_batch)
    if not options.force:
        target.require_same_model(diagnosis.model, output)
    sampling = _sampling_for(diagnosis.model, options)
    plan = follow_recipe(plan_recipe(edits.before.model, overrides), edits, diagnosis)
    recipe = plan.outcome if plan else None
    fixed = Fixed(source=str(location), output=None, findings=tuple(diagnosis.findings), recipe=recipe)
    if options.dry_run:
        return fixed
    given, raw = sort_requests(requests, diagnosis.model, plan)
    given = [edits.in_new_terms(request, diagnosis.model.signatures) for request in given]
    with new_version(output, location.version) as version:
        write_model(diagnosis, version.folder)
        if options.rename:
            rename_in_warmup(version.folder, edits.renames)
        recipe_proofs: list[Proof] = []
        if plan:
            recipe, recipe_proofs = write_recipe(plan, diagnosis.model, version.folder, raw)
        proofs = _prove(diagnosis, edits, overrides, version.folder, given, options.warmup) + recipe_proofs
        if sampling:
            from sigserve.api.fix.samples import write_samples

            proof = write_samples(version.folder, sampling, given)
            proofs = [*(each for each in proofs if each.signature != proof.signature), proof]
        record = _record(diagnosis, overrides, proofs, recipe) | {"edits": edits.as_record()}
        repair_record.write_record(version.folder, record)
    return dataclasses.replace(fixed, output=version.folder, proofs=tuple(proofs), recipe=recipe)


def _sampling_for(model: Model, options: FixOptions) -> Sampling | None:
    if options.samples is None and options.quantiles is None:
        return None
    from sigserve.api.fix.samples import require_bakeable
    from sigserve.probing.draws import sampling_of

    sampling = sampling_of(options.samples, options.quantiles)
    require_bakeable(model)
    return sampling


def require_whole(diagnosis: Diagnosis, may_drop: bool = False) -> None:
    """Raise unless every signature works and one is the default. `may_drop` leaves broken others out."""
    model = diagnosis.model
    if model.format.engine:
        raise ModelError(
            f"{model.location} is converted ({model.format.title}), and cannot become a SavedModel. "
            "Serve it as it is."
        )
    blocking = list(filter(blocks, diagnosis.findings))
    if blocking and may_drop and all(f.signatures and DEFAULT_KEY not in f.signatures for f in blocking):
        for key in {key for finding in blocking for key in finding.signatures}:
            del model.meta_graph.signature_def[key]
        model.changed()
        keep_essentials(model)
        left_out = "The signatures that need it are left out."
        diagnosis.findings[:] = [
            dataclasses.replace(f, remedy=left_out, repair="auto") if blocks(f) else f
            for f in diagnosis.findings
        ]
    elif blocking:
        raise BrokenModel(model.location, blocking)
    if DEFAULT_KEY not in model.signatures:
        undecided = [f for f in diagnosis.findings if f.rule == "no-default-signature"]
        raise BrokenModel(
            model.location, [dataclasses.replace(f, severity="error", needs="--signature") for f in undecided]
        )


def write_model(diagnosis: Diagnosis, folder: Path) -> None:
    """Write the model; a healthy one as a copy of its files."""
    from sigserve.proving import stock_loader

    model = diagnosis.model
    source = model.location.folder
    if (source / "assets.extra").is_dir():
        write.copy_files(source / "assets.extra", folder / "assets.extra")
    if model.starts_at_layer or model.ends_at_layer:  # the original's recipe is for the whole model
        (folder / baked_signature.RECIPE_PATH).unlink(missing_ok=True)
    if is_unchanged(diagnosis):
        for part in MODEL_PARTS:
            if (source / part).is_dir():
                write.copy_files(source / part, folder / part)
        for name in ("saved_model.pb", "fingerprint.pb", _KERAS_METADATA):
            if (source / name).is_file():
                shutil.copyfile(source / name, folder / name)
        return
    checkpoint = model.checkpoint if model.restore_op else None
    if checkpoint and checkpoint.version == 1:
        write.use_v2_restore_ops(model)
    stock_loader.complete_shapes(model)
    has_new_functions = object_graph.update_signatures(model)
    write.write_graph(model, folder)
    if checkpoint and (checkpoint.version == 1 or checkpoint.lost):
        stock_loader.rewrite_weights(model, checkpoint, weights_prefix(folder))
    elif checkpoint:
        write.copy_weights(checkpoint, weights_prefix(folder))
    if has_new_functions and _has_object_graph(model) and not stock_loader.loads_as_objects(folder):
        # An old export's objects may not load today, though its signatures do without them.
        model.meta_graph.ClearField("object_graph_def")
        write.write_graph(model, folder)
    # Keras rebuilds its layers from this file, which would switch training mode on again.
    if _has_object_graph(model) and (source / _KERAS_METADATA).is_file() and not _switched_mode(diagnosis):
        shutil.copyfile(source / _KERAS_METADATA, folder / _KERAS_METADATA)


def _has_object_graph(model: Model) -> bool:
    return model.format == SAVED_MODEL and model.meta_graph.HasField("object_graph_def")


def _switched_mode(diagnosis: Diagnosis) -> bool:
    return any(f.rule == "training-mode" and f.repair != "none" for f in diagnosis.findings)


def is_unchanged(diagnosis: Diagnosis) -> bool:
    model = diagnosis.model
    repairs = {
        (f.rule, f.severity) for f in diagnosis.findings if f.repair != "none" and f.rule not in _LAYOUT_RULES
    }
    is_plain = model.format == SAVED_MODEL and not model.is_text and len(model.stored_graphs) == 1
    return is_plain and repairs <= {_IMPORTED_OPS}


def _prove(
    diagnosis: Diagnosis,
    edits: Edits,
    overrides: Overrides,
    folder: Path,
    requests: Sequence[Request],
    warmup: bool,
) -> list[Proof]:
    from sigserve.engines.tensorflow import runtime
    from sigserve.probing.warmup import write_warmup
    from sigserve.proving import stock_loader
    from sigserve.proving.proof import Prover

    model = diagnosis.model
    runtime.load_custom_ops(model)
    try:
        written = stock_loader.StockRunner(folder)
    except ModelError as error:
        raise ModelError(
            f"Stock TensorFlow cannot load the repaired model, so nothing was kept: {error.message}"
        ) from error
    with contextlib.closing(written), reference_for(edits.before, overrides) as reference:
        lifted = prove_batch_sizes(edits, model, written, requests)
        prover = Prover(model, written, edits.follow(reference))
        proofs = [
            dataclasses.replace(proof, detail=proof.detail + lifted.get(proof.signature, ""))
            for proof in prover.prove(requests)
        ]
    if warmup:
        write_warmup(folder, model, prover.accepted)
    return proofs


def _keras_reference(diagnosis: Diagnosis) -> Reference:
    from sigserve.proving.keras_reference import KerasReference

    return KerasReference(cast("KerasModel", diagnosis.model), diagnosis.findings)


def _transformers_reference(diagnosis: Diagnosis) -> Reference:
    from sigserve.proving.transformers_reference import TransformersReference

    assert is_hugging_face(diagnosis.model)
    return TransformersReference(diagnosis.model)


_OWN_REFERENCES = dict.fromkeys(KERAS_FORMATS, _keras_reference) | {HUGGING_FACE: _transformers_reference}
"""For the formats whose files hold no graph that could be run as it was stored."""


@contextlib.contextmanager
def reference_for(diagnosis: Diagnosis, overrides: Overrides) -> Iterator[Reference | str]:
    """What the written model is compared with, or the reason why there is nothing."""
    model = diagnosis.model
    if _switched_mode(diagnosis):
        yield "--inference-mode is meant to change the answers"
    elif own_reference := _OWN_REFERENCES.get(model.format):
        yield own_reference(diagnosis)
    else:
        from sigserve.proving.original import Original

        with contextlib.closing(Original(model, overrides)) as original:
            yield original


def _record(
    diagnosis: Diagnosis, overrides: Overrides, proofs: Sequence[Proof], recipe: FixedRecipe | None
) -> dict[str, Any]:
    from sigserve.engines.tensorflow import runtime

    return {
        "sigserve": __version__,
        "tensorflow": runtime.tensorflow().__version__,
        "source": target.describe_source(diagnosis.model),
        # An empty tag-set is a choice too.
        "overrides": {
            name: value
            for name, value in dataclasses.asdict(overrides).items()
            if value or (name == "tags" and value is not None)
        },
        "findings": [as_dict(finding) for finding in diagnosis.findings],
        "proofs": [dataclasses.asdict(proof) for proof in proofs],
        "recipe": dataclasses.asdict(recipe) if recipe else None,
        "earlier": repair_record.read_record(diagnosis.model.location.folder),
    }
