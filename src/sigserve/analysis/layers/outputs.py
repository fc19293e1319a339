"""The outputs of a layer are the tensors that leave its name scope, apart from its masks."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence

from sigserve.analysis.layers.scopes import Layer, find_layers
from sigserve.model import dtypes, tensors
from sigserve.model.flattening import read_by
from sigserve.model.graph import WHILE_OPS, Graph, Tensor, data_inputs, node_name
from sigserve.model.layer_outputs import LayerOutput
from sigserve.model.signature import Signature
from sigserve.protos.core import NodeDef

_SPLITTING_OPS = {"Split", "SplitV", "Unpack", "TopKV2"}


def outputs_by_scope(graph: Graph, signature: Signature, results: Sequence[Tensor]) -> list[LayerOutput]:
    """`graph` has its functions written out, and `results` are the signature's outputs there."""
    live = read_by(graph, [each.node for each in results])
    finder = _Finder(graph, live, signature, results)
    layers = find_layers(graph, live)
    for layer in layers:
        for nodes in _calls(graph, layer):
            finder.add_call(layer.path, nodes)
    found = finder.outputs()
    copying = [layer for layer in layers if layer.copies]
    for layer in copying:  # in the order in which they are called, so that one may follow another
        sources = [each for each in found if (each.layer, each.output) == layer.copies]
        if len(sources) == 1:
            copy = dataclasses.replace(sources[0], layer=layer.path, output=0, is_one_of_several=False)
            copy = dataclasses.replace(copy, reads=(sources[0].layer,), is_borrowed=True)
            found.insert(found.index(sources[0]) + 1, copy)
    return found


def _calls(graph: Graph, layer: Layer) -> list[list[NodeDef]]:
    """The nodes of each call. Where calls share a scope, each has made the same ops in the same order."""
    nodes = layer.scope.nodes
    reads = Counter(
        name
        for node in nodes
        for name in map(node_name, data_inputs(node))
        if graph.ops.get(name) == "VarHandleOp"
    )
    count = layer.calls or math.gcd(*reads.values()) or 1
    size = len(nodes) // count
    ops = [node.op for node in nodes]
    if size and ops == ops[:size] * count:
        return [nodes[start : start + size] for start in range(0, len(nodes), size)]
    return [nodes] if nodes else []


class _Finder:
    """Collects the outputs of the calls."""

    def __init__(self, graph: Graph, live: set[str], signature: Signature, results: Sequence[Tensor]) -> None:
        self._graph, self._live, self._results = graph, live, results
        self._varying = graph.downstream(signature.fed_nodes)
        self._order = {name: place for place, name in enumerate(graph.nodes)}
        self._calls: list[tuple[str, list[NodeDef]]] = []
        self._layer_of = {node_name(spec.tensor): key for key, spec in signature.dense_inputs.items()}

    def add_call(self, path: str, nodes: list[NodeDef]) -> None:
        self._calls.append((path, nodes))
        for node in nodes:
            self._layer_of.setdefault(node.name, path)

    def outputs(self) -> list[LayerOutput]:
        found = []
        numbers: Counter[str] = Counter()
        for path, nodes in self._calls:
            exits = self._exits(nodes)
            numbered = self._numbered(nodes, exits)
            for tensor, number in numbered.items():
                output = LayerOutput(
                    layer=path,
                    call=numbers[path],
                    output=number,
                    is_one_of_several=len(numbered) > 1 or bool(number),
                    tensor=str(tensor),
                    dtype=tensors.dtype_of(self._graph, tensor),
                    shape=tensors.shape_of(self._graph, tensor),
                    reads=self._reads(nodes),
                )
                found.append(output)
            numbers[path] += bool(exits)
        return found

    def _reads(self, nodes: Sequence[NodeDef]) -> tuple[str, ...]:
        inside = {node.name for node in nodes}
        sources = (Tensor.parse(item) for node in nodes for item in data_inputs(node))
        outside = (each for each in sources if each.node not in inside and not self._is_mask(each))
        return tuple(dict.fromkeys(filter(None, (self._layer_of.get(each.node) for each in outside))))

    def _is_mask(self, tensor: Tensor) -> bool:
        return tensors.dtype_of(self._graph, tensor) is dtypes.BY_NAME["bool"]

    def _exits(self, nodes: Sequence[NodeDef]) -> list[Tensor]:
        inside = {node.name for node in nodes}
        leaving = {each for each in self._results if each.node in inside}
        for name in inside:
            for use in self._graph.uses(name):
                if use.node.name in self._live and use.node.name not in inside:
                    leaving.add(Tensor(name, use.output))
        exits = sorted(leaving, key=lambda each: (self._order[each.node], each.output))
        exits = [each for each in exits if not self._is_mask(each)] or exits
        return [each for each in exits if each.node in self._varying] or exits

    def _numbered(self, nodes: Sequence[NodeDef], exits: list[Tensor]) -> dict[Tensor, int | None]:
        """The place of each among the layer's outputs, of which the model may use only some."""
        origins = {each: self._graph.origin(str(each), {"Identity"}) for each in exits}
        states = [state for node in nodes if node.op in WHILE_OPS for state in self._states(node)]
        others = [each for each in exits if origins[each] not in states]
        if len(others) < len(exits) and len(others) <= 1:  # a recurrent layer gives its states last
            used = {origin: each for each, origin in origins.items()}
            numbers: dict[Tensor, int | None] = dict.fromkeys(others, 0)
            return numbers | {used.get(state, state): place for place, state in enumerate(states, 1)}
        inside = {node.name for node in nodes}
        makers = {origin.node for origin in origins.values()}
        is_split = len(makers) == 1 and makers <= inside and self._graph.ops[min(makers)] in _SPLITTING_OPS
        if is_split and len(exits) > 1:
            return {each: origin.output for each, origin in origins.items()}
        return dict.fromkeys(exits, 0 if len(exits) == 1 else None)

    def _states(self, loop: NodeDef) -> list[Tensor]:
        """The last states of the loop of a recurrent layer.

        After two counters, the time and the list of outputs, it carries the last output if there is a
        mask, and then the states.
        """
        body = self._graph.body(loop.attr["body"].func.name)
        assert body.function
        declared = body.function.signature
        carried = [
            Tensor(loop.name, index)
            for index, (given, result) in enumerate(
                zip(declared.input_arg, declared.output_arg, strict=False)
            )
            if dtypes.from_number(result.type).kind == "float"
            and body.origin(body.function.ret[result.name]).node != given.name
        ]
        lists = body.with_op({"TensorListGetItem"})
        has_mask = any(dtypes.from_number(each.attr["element_dtype"].type).kind == "bool" for each in lists)
        return carried[has_mask:] if lists else []
