"""What a model is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from sigserve.analysis import effects
from sigserve.api.sample_request import SampleRequest, sample_request
from sigserve.doctor import keras_flags
from sigserve.doctor.diagnosis import diagnose
from sigserve.doctor.findings import BrokenModel, Finding, Verdict, verdict
from sigserve.doctor.overrides import Overrides
from sigserve.engines.remote.address import is_address
from sigserve.engines.remote.options import ClientOptions
from sigserve.errors import InputError, ModelError
from sigserve.formats.checkpoint.index import OBJECT_GRAPH_KEY
from sigserve.formats.finding.locate import PathLike, locate, model_name
from sigserve.formats.read import read_model
from sigserve.formats.repair_record import read_record
from sigserve.model.features import Content, string_contents
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature, TensorSpec
from sigserve.recipes.discovery import find_recipe

if TYPE_CHECKING:
    from sigserve.engines.remote.served import ServedModel
    from sigserve.model.layers import LambdaSummary, ObjectSummary
    from sigserve.recipes.summary import RecipeSummary

# The first GraphDef version that each release wrote, for files that do not name theirs.
_ERAS = ((716, "2.5 or later"), (175, "2.1 to 2.4"), (27, "1.13 to 2.0"), (21, "1.0 to 1.12"), (1, "0.x"))


@dataclass(frozen=True, kw_only=True)
class FeatureSummary:
    """One feature of a tf.Example input."""

    dtype: str
    shape: tuple[int, ...] | None
    required: bool


@dataclass(frozen=True, kw_only=True)
class TensorSummary:
    """One input or output of a signature."""

    dtype: str
    shape: tuple[int, ...] | None
    """-1 is an unknown size, and None an unknown rank."""
    tensor: str
    layout: str
    holds: str
    """For a string input: "tf.Example", "image" or ""."""
    features: Mapping[str, FeatureSummary]


@dataclass(frozen=True, kw_only=True)
class SignatureSummary:
    """A signature as sigserve would serve it."""

    method: str
    inputs: Mapping[str, TensorSummary]
    outputs: Mapping[str, TensorSummary]
    repaired: bool
    """Whether sigserve made or changed it."""


@dataclass(frozen=True, kw_only=True)
class ServerSummary:
    """What a server says of a model, beside its signatures."""

    version: int | None
    has_state: bool | None
    """None from a server that does not tell."""
    recipe_takes: str | None
    """ "image", "text", "table" or "tensor", if it has a recipe."""
    recipe_problem: str = ""


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What a model is. These are the fields of `show --json`."""

    path: str
    name: str
    format: str
    written_by: str
    tag_sets: tuple[tuple[str, ...], ...]
    signatures: Mapping[str, SignatureSummary]
    manifest: tuple[Mapping[str, Any], ...]
    """A SessionBundle's signatures in its own terms."""
    ops: Mapping[str, int]
    layers: Mapping[str, int] = field(default_factory=dict)
    """A Keras file's layers by class."""
    lambdas: tuple[LambdaSummary, ...] = ()
    objects: tuple[ObjectSummary, ...] = ()
    """The objects of a TensorFlow 2 checkpoint, each before those that it holds."""
    variables: Mapping[str, Mapping[str, Any]]
    assets: tuple[Mapping[str, Any], ...]
    init_op: str | None
    has_state: bool = False
    """Whether a call can change what later calls answer, as with a counter or a stateful RNN."""
    verdict: Verdict
    findings: tuple[Finding, ...]
    repair_record: Mapping[str, Any] | None
    request: SampleRequest | None
    """A REST request that `sigserve serve` answers."""
    recipe: RecipeSummary | None = None
    """The steps from raw input to labels, if anything suggests some."""
    server: ServerSummary | None = None
    """Set for a server's address. Such a summary has no ops, variables or findings."""


def builder_template(path: PathLike, overrides: Overrides | None = None) -> str:
    """The source of a module for `--builder`. What the files do not show is marked, and raises an error."""
    from sigserve.formats.keras import is_keras, template

    overrides = overrides or Overrides()
    model = read_model(locate(path), overrides.tags)
    if not is_keras(model):
        raise ModelError(f"{model.location} is a {model.format.title}. Only Keras weights take a builder.")
    keras_flags.apply(model, replace(overrides, builder=None))
    return template.builder_template(model)


def show(
    path: PathLike,
    overrides: Overrides | None = None,
    *,
    write_recipe: PathLike | None = None,
    client: ClientOptions | None = None,
) -> Summary:
    """Describe a model. This runs no part of it and does not import TensorFlow.

    `write_recipe` names a new file, to which the model's recipe is written for editing. `path` may be a
    server's address, which is called as `client` says.
    """
    overrides = overrides or Overrides()
    if is_address(path):
        if write_recipe is not None:
            raise InputError("--write-recipe needs the model's files, and a server does not give them out.")
        return _show_served(str(path), overrides, client)
    return show_stored(path, overrides, write_recipe)


def show_stored(
    path: PathLike, overrides: Overrides, write_recipe: PathLike | None, only_for_curl: bool = False
) -> Summary:
    """`show` for a model's files. `only_for_curl` is that of `sample_request`."""
    location = locate(path)
    model = read_model(location, overrides.tags)
    stored = model.signatures
    # These are taken first, because the diagnosis repairs the model in place.
    as_stored: dict[str, Any] = {
        "tag_sets": tuple(tuple(graph.meta_info_def.tags) for graph in model.stored_graphs),
        "ops": dict(model.op_counts().most_common()),
        "assets": tuple(
            {"name": asset.name, "tensor": asset.tensor, "present": asset.path.exists()}
            for asset in model.assets
        ),
        "init_op": model.init_op,
    }
    # A baked signature is listed too, since the file has it.
    diagnosis = diagnose(model, replace(overrides, no_recipe=True), reads_weights=False)
    try:
        diagnosis.require_usable()
        request = sample_request(model, model_name(location), only_for_curl=only_for_curl)
    except BrokenModel:
        request = None
    found = find_recipe(model, overrides, overrides.strict)
    if write_recipe is not None:
        from sigserve.recipes import recipe_file
        from sigserve.recipes.recipe import Recipe

        recipe_file.write_recipe(found.require().recipe if found else Recipe(), Path(write_recipe))
    weights = model.checkpoint.tensors if model.checkpoint else {}
    summary = Summary(
        path=str(location),
        name=model_name(location),
        format=model.format.name,
        written_by=model.written_by() or _era(model),
        signatures={
            key: _signature(model, signature, stored.get(key) != signature)
            for key, signature in model.signatures.items()
        },
        manifest=tuple(signature._asdict() for signature in model.manifest),
        variables={
            name: {"dtype": t.dtype.name, "shape": t.shape}
            for name, t in sorted(weights.items())
            if name != OBJECT_GRAPH_KEY
        },
        has_state=effects.changes_state(model.graph, model.serving_nodes()),
        verdict=verdict(diagnosis.findings),
        findings=tuple(diagnosis.findings),
        repair_record=read_record(location.folder),
        request=request,
        **as_stored,
    )
    if found:
        from sigserve.recipes.summary import summarise

        summary = replace(summary, recipe=summarise(found))
    if layers := model.layer_summary():
        return replace(summary, **vars(layers))
    return summary


def _show_served(url: str, overrides: Overrides, client: ClientOptions | None) -> Summary:
    from sigserve.engines.remote.served import open_served

    model = open_served(url, overrides, client)
    connection = model.connection
    connection.close()
    name, recipe = unquote(connection.address.name), model.recipe_for(overrides)
    request = sample_request(model, name)
    if request and (key := model.keys.get(DEFAULT_KEY, DEFAULT_KEY)) != DEFAULT_KEY:
        request = replace(request, body={"signature_name": key, **request.body})
    if request and not connection.address.is_grpc:
        request = replace(request, path=f"{connection.address.path}:{request.path.rpartition(':')[2]}")
    return Summary(
        path=str(connection.address),
        name=name,
        format=model.format.name,
        written_by="unknown",
        tag_sets=(),
        signatures={key: _served_signature(model, key) for key in model.as_served},
        manifest=(),
        ops={},
        variables={},
        assets=(),
        init_op=None,
        has_state=connection.has_state(),
        verdict=verdict([]),
        findings=(),
        repair_record=None,
        request=request,
        server=ServerSummary(
            version=connection.version,
            has_state=connection.profile.has_state,
            recipe_takes=recipe.takes if recipe else None,
            recipe_problem=recipe.problem if recipe else "",
        ),
    )


def _served_signature(model: ServedModel, key: str) -> SignatureSummary:
    signature, contents = model.as_served[key], model.connection.profile.of(key).contents
    return SignatureSummary(
        method=signature.method,
        inputs={
            name: _tensor(spec, contents.get(name, Content())) for name, spec in signature.inputs.items()
        },
        outputs={name: _tensor(spec, Content()) for name, spec in signature.outputs.items()},
        repaired=False,
    )


def _era(model: Model) -> str:
    version = model.meta_graph.meta_info_def.tensorflow_version
    producer = model.meta_graph.graph_def.versions.producer
    era = version or next((name for first, name in _ERAS if producer >= first), "")
    return f"TensorFlow {era}" if era else "unknown"


def _signature(model: Model, signature: Signature, repaired: bool) -> SignatureSummary:
    contents = string_contents(model, signature)
    return SignatureSummary(
        method=signature.method,
        inputs={key: _tensor(spec, contents.get(key, Content())) for key, spec in signature.inputs.items()},
        outputs={key: _tensor(spec, Content()) for key, spec in signature.outputs.items()},
        repaired=repaired,
    )


def _tensor(spec: TensorSpec, content: Content) -> TensorSummary:
    holds = "image" if content.decodes_image else ""
    if content.features:
        holds = "tf.Example"
    return TensorSummary(
        dtype=spec.dtype.name,
        shape=spec.shape,
        tensor=spec.tensor or ", ".join(part.tensor for part in spec.parts.values()),
        layout=spec.layout,
        holds=holds,
        features={
            f.name: FeatureSummary(dtype=f.dtype.name, shape=f.shape, required=f.required)
            for f in content.features
        },
    )
