"""One signature as a graph of its own, which can be rewritten and then put beside the model's nodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sigserve.engines.drawing.generators import replace_generators
from sigserve.errors import InputError
from sigserve.model import editing
from sigserve.model.graph import CALL_OPS, PLACEHOLDER_OPS, Graph, Tensor, node_name
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.protos.core import GraphDef, NodeDef
from sigserve.text import quoted

_OWN = "sigserve_draws"
KEY, COUNT = f"{_OWN}/key", f"{_OWN}/count"
"""The placeholders for the seed, and for the number of draws."""


class Call(NamedTuple):
    """The nodes that a signature runs, between the nodes `input_name(i)` and `output_name(i)`."""

    graph: GraphDef
    shared: frozenset[str]
    """The nodes without inputs: weights and tables. The model's own stand in for them in the end."""
    outputs: int


def input_name(index: int) -> str:
    return f"{_OWN}/input_{index}"


def output_name(index: int) -> str:
    return f"{_OWN}/output_{index}"


def call_of(model: Model, signature: Signature) -> Call:
    """Its inputs and outputs are the signature's dense ones, in their order."""
    names = model.nodes_for(signature)
    graph = Graph(editing.subgraph(model.graph, names))
    shared = frozenset(name for name, node in graph.nodes.items() if not node.input)
    fed: dict[Tensor, str] = {}
    for index, spec in enumerate(signature.dense_inputs.values()):
        original = model.graph.nodes[node_name(spec.tensor)]
        placeholder = editing.add_placeholder(graph, input_name(index), spec.dtype, spec.shape).node
        if original.op in PLACEHOLDER_OPS:  # a signature may be wrong about the shape
            editing.become(graph.nodes[placeholder], original.op, (), **dict(original.attr.items()))
        fed[Tensor.parse(spec.tensor)] = placeholder
    for index, spec in enumerate(signature.dense_outputs.values()):
        editing.add_node(
            graph, output_name(index), "Identity", [spec.tensor], T=editing.type_attr(spec.dtype)
        )
    for node in graph.nodes.values():
        node.input[:] = list(_with_feeds(node, fed, names, shared))
        node.ClearField("device")
        node.attr.pop("_class", None)
        if node.op not in CALL_OPS:  # as in the model's own session
            node.attr.pop("_output_shapes", None)
    replace_generators(Graph(graph.proto))
    return Call(graph.proto, shared, len(signature.dense_outputs))


def _with_feeds(
    node: NodeDef, fed: Mapping[Tensor, str], names: set[str], shared: frozenset[str]
) -> Iterator[str]:
    for reference in node.input:
        tensor = Tensor.parse(reference)
        if reference.startswith("^"):
            if tensor.node in names and tensor.node not in shared:
                yield reference
        elif tensor in fed:
            yield fed[tensor]
        elif tensor.node in names:
            yield reference
        else:
            raise InputError(f"only some outputs of {quoted([tensor.node])} are inputs of the signature")


def detached(call: Call, prefix: str, more_results: Sequence[str] = ()) -> GraphDef:
    """What must be added to the model's graph. The names of its nodes and functions start with `prefix`."""
    whole = Graph(call.graph)
    placeholders = [node.name for node in whole.with_op(PLACEHOLDER_OPS)]
    needed = whole.upstream([*map(output_name, range(call.outputs)), *placeholders, *more_results])
    added = editing.subgraph(whole, needed - call.shared)

    def moved(reference: str) -> str:
        if node_name(reference) in call.shared:
            return reference
        return f"^{prefix}/{reference[1:]}" if reference.startswith("^") else f"{prefix}/{reference}"

    for node in added.node:
        node.name = f"{prefix}/{node.name}"
        node.input[:] = [moved(each) for each in node.input if each[0] != "^" or each[1:] not in call.shared]
        node.attr.pop("_class", None)
        if "frame_name" in node.attr:  # each loop of TensorFlow 1 has its own
            node.attr["frame_name"].s = f"{prefix}/".encode() + node.attr["frame_name"].s
    _rename_functions(Graph(added), prefix)
    return added


def _rename_functions(graph: Graph, prefix: str) -> None:
    names = {name: f"{prefix}_{number}" for number, name in enumerate(graph.functions)}
    for body in graph.bodies():
        for node in body.nodes.values():
            rename_callees(node, names)
    for name, function in graph.functions.items():
        function.signature.name = names[name]
        function.attr.pop("api_implements", None)  # or TensorFlow may run the original in its place


def rename_callees(node: NodeDef, names: Mapping[str, str]) -> None:
    node.op = names.get(node.op, node.op)
    for value in node.attr.values():
        for function in [value.func] if value.HasField("func") else value.list.func:
            function.name = names.get(function.name, function.name)


def tensors_read(added: GraphDef) -> list[str]:
    """Those of the model's own graph that `detached` nodes read."""
    own = {node.name for node in added.node}
    return sorted(
        {str(Tensor.parse(each)) for node in added.node for each in node.input if node_name(each) not in own}
    )
