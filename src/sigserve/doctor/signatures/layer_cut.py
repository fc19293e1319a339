"""Make the default signature start or end at layers, which lie inside the functions of a graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sigserve.analysis import effects
from sigserve.analysis.layers import Layers
from sigserve.errors import Code, ModelError
from sigserve.model import layer_outputs, shapes, tensors
from sigserve.model.editing import add_node, add_placeholder, put_signature, redirect, type_attr
from sigserve.model.flattening import computed_from, read_by, written_out
from sigserve.model.graph import Graph, Tensor, node_name
from sigserve.model.layer_outputs import INPUT_KIND, cut_node_names, still_needed, unused_input
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature, signature_def
from sigserve.protos.core import AttrValue
from sigserve.text import quoted

_NO_OP = "A layer such as dropout may have left no op in the graph: then name the one before it. "


class Ends(NamedTuple):
    """The tensors that the flags chose, by key, in the graph with its functions written out."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(frozen=True)
class Cut:
    """A copy of a graph that was cut, and the tensors of its new signature."""

    layers: Layers
    ends: Ends

    def apply(self, model: Model) -> None:
        model.meta_graph.graph_def.CopyFrom(self.layers.graph.proto)
        model.changed()
        found = [each for each in self.layers.outputs if each.kind != INPUT_KIND]
        layer_outputs.record(model.meta_graph, found)
        put_signature(model, DEFAULT_KEY, signature_def(model.graph, *self.ends))


def choose(layers: Layers, stored: Signature, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Ends:
    """Without `outputs`, those of the stored signature stay."""
    results = {key: Tensor.parse(spec.tensor) for key, spec in stored.dense_outputs.items()}
    return Ends(
        {key: _resolve(layers, name, "--input-tensor") for key, name in inputs.items()},
        {key: _resolve(layers, name, "--output-tensor") for key, name in outputs.items()}
        or {key: layers.moves.get(tensor, tensor) for key, tensor in results.items()},
    )


def _resolve(layers: Layers, name: str, flag: str) -> Tensor:
    if output := layer_outputs.find(layers.outputs, name, flag):
        if output.is_borrowed and flag == "--input-tensor":
            raise ModelError(
                f"{flag} names {quoted([name])}, which left no op in the graph. "
                f"Feed {quoted(output.reads)}, whose output it passes on.",
                Code.INVALID_ARGUMENT,
            )
        return Tensor.parse(output.tensor)
    tensor = written_out(layers.graph, Tensor.parse(name))
    if not tensors.exists(layers.graph, tensor):
        is_complete = all(each.kind for each in layers.outputs)
        raise layer_outputs.no_such_layer(layers.outputs, name, flag, "" if is_complete else _NO_OP)
    return layers.moves.get(tensor, tensor)


def cut(layers: Layers, stored: Signature, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Cut:
    """Edit the graph of `layers`. Raises ModelError if what is fed would not settle the outputs."""
    graph, chosen = layers.graph, choose(layers, stored, inputs, outputs)
    if len(set(chosen.inputs.values())) < len(chosen.inputs):
        raise ModelError("--input-tensor names one tensor twice. Name it once.", Code.INVALID_ARGUMENT)
    stored_inputs = {key: Tensor.parse(spec.tensor) for key, spec in stored.dense_inputs.items()}
    sources = {key: read_by(graph, [tensor.node]) for key, tensor in chosen.inputs.items()}
    running = graph.upstream(str(each) for each in choose(layers, stored, {}, {}).outputs.values())
    input_nodes, output_nodes = cut_node_names(list(chosen.inputs), list(chosen.outputs))
    fed = {
        key: add_placeholder(graph, input_nodes[key], tensors.dtype_of(graph, each), _shape(layers, each))
        for key, each in chosen.inputs.items()
    }
    moves = {chosen.inputs[key]: placeholder for key, placeholder in fed.items()}
    _feed(layers, moves)
    results = {key: moves.get(tensor, tensor) for key, tensor in chosen.outputs.items()}

    needed = read_by(graph, [each.node for each in results.values()])
    updates = _updates(graph, running, needed)
    needed |= read_by(graph, updates)
    kept = {key: tensor for key, tensor in stored_inputs.items() if tensor.node in needed}
    for key, placeholder in fed.items():
        if placeholder.node not in needed and chosen.inputs[key] not in stored_inputs.values():
            raise unused_input(inputs[key])
        if bypassed := [name for name, tensor in kept.items() if tensor.node in sources[key]]:
            raise still_needed(inputs[key], bypassed)
    if taken := fed.keys() & kept.keys():
        raise layer_outputs.key_taken(taken)
    _stop_waiting(graph, {tensor.node for tensor in stored_inputs.values()} - needed)

    fetched = {}
    for key, tensor in results.items():
        node = add_node(
            graph,
            output_nodes[key],
            "Identity",
            [str(tensor), *(f"^{name}" for name in updates)],
            T=type_attr(tensors.dtype_of(graph, tensor)),
            _output_shapes=AttrValue(list={"shape": [shapes.to_proto(_shape(layers, tensor))]}),
        )
        fetched[key] = Tensor(node.name)
    return Cut(layers, Ends(kept | fed, fetched))


def _shape(layers: Layers, tensor: Tensor) -> shapes.Shape:
    """A layer may know more of it than the graph has recorded."""
    stated = (each.shape for each in layers.outputs if each.tensor == str(tensor) and each.shape is not None)
    return next(stated, tensors.shape_of(layers.graph, tensor))


def _feed(layers: Layers, moves: dict[Tensor, Tensor]) -> None:
    """The calls that were written out serve other signatures, and keep their inputs."""
    graph = layers.graph
    calls = {name: list(graph.nodes[name].input) for name, _ in layers.moves}
    redirect(Graph(graph.proto), moves)
    for name, given in calls.items():
        graph.nodes[name].input[:] = given


def _updates(graph: Graph, running: set[str], needed: set[str]) -> list[str]:
    """The running nodes that write to a variable which is read, such as the state of a stateful layer."""
    variables = {name for name in needed if graph.nodes[name].op == "VarHandleOp"}
    writers = (
        node for name, node in graph.nodes.items() if name in running and effects.writes_state(node.op)
    )
    return [node.name for node in writers if node_name(node.input[0]) in variables]


def _stop_waiting(graph: Graph, unfed: set[str]) -> None:
    """A function's results wait for all its loops and assertions, also for those that were cut off."""
    current = Graph(graph.proto)
    lost = computed_from(current, unfed)
    for node in current.nodes.values():
        if node.name not in lost and any(item.startswith("^") for item in node.input):
            node.input[:] = [item for item in node.input if not (item.startswith("^") and item[1:] in lost)]
