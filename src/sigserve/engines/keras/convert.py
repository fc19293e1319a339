"""Give a Keras model its graph, so that everything after it sees an ordinary SavedModel."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sigserve.analysis.layers import layers_of
from sigserve.doctor.diagnosis import announce, diagnose, judge_build
from sigserve.doctor.findings import Finding
from sigserve.doctor.overrides import Overrides
from sigserve.doctor.rules import RULES_BY_NAME
from sigserve.doctor.signatures import layer_cut
from sigserve.engines.keras import taps
from sigserve.engines.keras.build import Built, build, explaining
from sigserve.engines.keras.libraries import tf
from sigserve.engines.tensorflow import runtime
from sigserve.errors import ModelError
from sigserve.formats.finding.locate import locate
from sigserve.formats.keras.model import KerasModel, node_names
from sigserve.formats.read import read_model
from sigserve.model import layer_outputs
from sigserve.model.editing import add_node
from sigserve.model.graph import node_name
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, tensor_info
from sigserve.protos.core import AttrValue


def give_graph(model: KerasModel) -> list[Finding]:
    """Returns the findings on what building had to choose. Raises BrokenModel if one is refused."""
    promised = {key for signature in model.signatures.values() for key in signature.inputs}
    with explaining(model):
        built = build(model)
    findings = judge_build(model, built.decisions)
    announce(findings)
    files = tempfile.TemporaryDirectory(prefix="sigserve-keras-")  # deleted with the model that holds it
    with explaining(model), taps.watching(built.keras_model) as watch:
        keys = save(built, Path(files.name))
    take_graph(model, Path(files.name), keys)
    layer_outputs.record(model.meta_graph, watch.outputs())
    if model.interpretation.choices.cuts:
        _cut(model, promised)
    model.graph_files = files
    return findings


def _cut(model: KerasModel, promised: set[str]) -> None:
    choices, whole = model.interpretation.choices, model.signatures[DEFAULT_KEY]
    layers = layers_of(model, whole)
    assert layers  # a traced graph calls a function
    layer_cut.cut(layers, whole, choices.inputs, choices.outputs).apply(model)
    # A layer may ignore one of its inputs, and callers were told the signature before there was a graph.
    inputs = model.meta_graph.signature_def[DEFAULT_KEY].inputs
    for key in promised - inputs.keys():
        inputs[key].CopyFrom(tensor_info(whole.inputs[key]))
    model.changed()


def take_graph(model: Model, folder: Path, keys: Mapping[str, str]) -> None:
    """Make what `save` wrote the graph of `model`. The folder must last as long as the model."""
    traced = read_model(locate(folder))
    _name_tensors(traced, keys)
    # A graph that we traced ourselves needs no other repair.
    diagnose(traced, Overrides(), skip=RULES_BY_NAME.keys() - {"gpu-only-kernel"})
    model.meta_graph, model.checkpoint = traced.meta_graph, traced.checkpoint
    model.assets, model.init_op = traced.assets, traced.init_op
    model.changed()


def save(built: Built, folder: Path, autograph: bool = False) -> dict[str, str]:
    """Returns the input that each parameter of the traced function stands for."""
    nodes = node_names(list(built.inputs), [])[0]
    keys = {nodes[key].removeprefix("inputs/").replace("/", "_"): key for key in built.inputs}
    if len(keys) < len(built.inputs) or any(name.startswith("_") for name in keys):
        keys = {f"input_{number}": key for number, key in enumerate(built.inputs)}
    specs = [tf.TensorSpec.from_spec(built.inputs[key], name) for name, key in keys.items()]

    def serve(*inputs: Any) -> dict[str, Any]:
        return built(dict(zip(built.inputs, inputs, strict=True)))

    function = tf.function(serve, autograph=autograph).get_concrete_function(*specs)
    # Saving the Keras model itself would trace each layer again, and store its config.
    root = tf.Module()
    root.weights, root.tables = list(function.variables), list(_tables(built.keras_model))
    with runtime.native_logs_off():
        tf.saved_model.save(root, str(folder), {DEFAULT_KEY: function})
    return keys


def _tables(keras_model: Any) -> Iterator[Any]:
    """The lookup tables. Like variables, they are saved only if the saved object refers to them."""
    for layer in keras_model._flatten_layers():
        if hasattr(layer, "hub_module"):  # with the tables and the assets that it holds
            yield layer.hub_module
        # DenseFeatures keeps its tables by column.
        by_column = getattr(getattr(layer, "_state_manager", None), "_cols_to_resources_map", {})
        for owner in (vars(layer), *by_column.values()):
            for each in owner.values():
                if isinstance(each, tf.saved_model.experimental.TrackableResource):
                    yield each


def _name_tensors(model: Model, keys: Mapping[str, str]) -> None:
    """Use the keys and the tensor names that `show` gave before there was a graph."""
    signature, graph = model.meta_graph.signature_def[DEFAULT_KEY], model.graph
    if signature.inputs.keys() != keys.keys():
        raise ModelError(f"TensorFlow renamed the inputs to {sorted(signature.inputs)}.")
    infos = {keys[name]: signature.inputs.pop(name) for name in list(keys)}
    inputs, outputs = node_names(list(infos), list(signature.outputs))
    for key, info in signature.outputs.items():
        if info.name:
            named = add_node(graph, outputs[key], "Identity", [info.name], T=AttrValue(type=info.dtype))
            info.name = f"{named.name}:0"
    renamed = {node_name(info.name): inputs[key] for key, info in infos.items()}
    for node in model.meta_graph.graph_def.node:
        node.name = renamed.get(node.name, node.name)
        node.input[:] = [renamed.get(source, source) for source in node.input]
    for key, info in infos.items():
        signature.inputs[key].CopyFrom(info)
        signature.inputs[key].name = f"{inputs[key]}:0"
    model.changed()
