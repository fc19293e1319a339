"""Profile one call of a model, on the engine that serves it where that can be done."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from sigserve.codecs.arrays import Array
from sigserve.doctor.diagnosis import open_model
from sigserve.doctor.overrides import Overrides
from sigserve.engines import names
from sigserve.engines.bundle.examples import ExampleParser
from sigserve.engines.keras.cache import ensure_cached_graph
from sigserve.engines.profiling import on_onnxruntime
from sigserve.engines.profiling.layers import LayerTime, OpTime, by_layer, scope_of
from sigserve.engines.selection.planner import Planner
from sigserve.formats.bundle.model import Bundle
from sigserve.formats.finding.locate import PathLike, locate
from sigserve.formats.onnx.model import OnnxModel
from sigserve.model.model import Model
from sigserve.system import cache

_ONNX_RUNTIME = "onnxruntime"
Runs = list[list[OpTime]]


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Where one call spends its time, on the processor and with no other load."""

    engine: str
    """The engine that was profiled, which may not be the one that served."""
    milliseconds: float
    """The sum over the layers. A profiler slows small ops."""
    layers: tuple[LayerTime, ...]
    """The slowest first."""


def profile(
    path: PathLike, overrides: Overrides, key: str, inputs: Mapping[str, Array], engine: str, threads: int
) -> Profile | None:
    """`engine` is the one that serves. None for a model that only LiteRT runs."""
    model = open_model(locate(path), overrides).model
    ensure_cached_graph(model)
    signature = model.signatures[key]
    feeds = {spec.tensor: inputs[name] for name, spec in signature.dense_inputs.items()}
    profiled, runs = _ONNX_RUNTIME, None
    if isinstance(model, Bundle):
        runs = _of_bundle(model, key, feeds, threads)
    elif isinstance(model, OnnxModel):
        named = {model.value_names[tensor]: value for tensor, value in feeds.items()}
        runs = on_onnxruntime.op_times(model.location.file, named, threads)
    elif not model.format.engine:
        if engine == _ONNX_RUNTIME:
            runs = _of_conversion(model, key, feeds, threads)
        if runs is None:
            from sigserve.engines.profiling import on_tensorflow

            fetches = [spec.tensor for spec in signature.dense_outputs.values()]
            profiled, runs = names.TENSORFLOW, on_tensorflow.op_times(model, feeds, fetches)
    if runs is None:
        return None
    layers = by_layer(runs, _layer_names(model))
    return Profile(
        engine=profiled, milliseconds=sum(each.milliseconds for each in layers), layers=tuple(layers)
    )


def _layer_names(model: Model) -> set[str]:
    """The name of a Keras variable starts with that of its layer."""
    variables = (node for node in model.graph.nodes.values() if node.op == "VarHandleOp")
    return {node.attr["shared_name"].s.decode(errors="replace").partition("/")[0] for node in variables}


def _of_bundle(bundle: Bundle, key: str, feeds: dict[str, Array], threads: int) -> Runs | None:
    program = next(each for each in bundle.stored.programs if key in each.signatures)
    tier = program.tiers[0]
    builds = [each for each in (program.builds[tier.build], *program.builds) if each.engine == _ONNX_RUNTIME]
    if not builds:
        return None
    if program.parser:
        feeds = {**feeds, **ExampleParser(program.parser).parse(feeds)}
    named = {f"in{index}:0": feeds[name] for index, name in enumerate(program.inputs)}
    file = bundle.location.folder / builds[0].file
    return on_onnxruntime.op_times(file, named, threads if tier.is_threaded else 1)


def _of_conversion(model: Model, key: str, feeds: dict[str, Array], threads: int) -> Runs | None:
    """None if TensorFlow runs a part of the graph, or most of the time is in nodes with no layer."""
    planned = Planner(model, threads, names.CPU).known()
    plan = next((each for each in planned.plan.signatures if each.key == key), None) if planned else None
    if plan is None or plan.split or not (tiers := plan.tiers(_ONNX_RUNTIME)):
        return None
    candidate = tiers[0][1]
    if not candidate.content or not (content := cache.read(candidate.content)):
        return None
    runs = on_onnxruntime.op_times(content, list(feeds.values()), candidate.threads)
    named = sum(each.seconds for each in runs[-1] if scope_of(each.node))
    return runs if 2 * named >= sum(each.seconds for each in runs[-1]) else None
