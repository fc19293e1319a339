"""Where the elements of a tensor go, through the ops that only move them, and into and out of functions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from sigserve.model import tensors
from sigserve.model.graph import PASS_THROUGH_OPS, WHILE_OPS, Body, Graph, Tensor, attr, data_inputs
from sigserve.protos.core import NodeDef
from sigserve.protos.op_registry import op_definitions

_COPIES = PASS_THROUGH_OPS | {"Enter", "Exit", "NextIteration", "PlaceholderWithDefault"}
_ANY_INPUT = -1
_COLUMN_BIT = 1 << 1
"""The bit for the second axis, in the masks of a StridedSlice."""
# For each op that moves elements: the input that holds them, and the output that they go to.
_MOVES = {
    **dict.fromkeys(
        """Reshape ExpandDims Squeeze Transpose StridedSlice Slice Gather GatherV2 GatherNd Tile BroadcastTo
        ReverseV2 ReverseSequence Unique UniqueV2 TensorListFromTensor TensorListGetItem""".split(),  # noqa: SIM905
        (0, 0),
    ),
    **dict.fromkeys(("Pack", "Concat", "ConcatV2", "Merge", "Select", "SelectV2", "PadV2"), (_ANY_INPUT, 0)),
    **dict.fromkeys(("SparseFillEmptyRows", "SparseReorder", "SparseSlice", "SparseConcat"), (_ANY_INPUT, 1)),
    **dict.fromkeys(("SparseToDense", "RaggedTensorToTensor"), (_ANY_INPUT, 0)),
    "RaggedTensorToSparse": (_ANY_INPUT, 1),
}
_SCATTERS = frozenset({"Unpack", "Split", "SplitV", "Switch"})


class Call(NamedTuple):
    """A node that runs a function."""

    node: str
    function: str


class Column(NamedTuple):
    """One place on the second axis of a matrix."""

    place: int
    width: int


class Value(NamedTuple):
    """A tensor, within the calls that lead to it from the top of the graph."""

    calls: tuple[Call, ...]
    tensor: Tensor
    column: Column | None = None
    """Set while just one column of the tensor is followed."""


class Reading(NamedTuple):
    """Input `slot` of a node that does more with a value than to move it."""

    value: Value
    node: NodeDef
    slot: int


class ValueFlow:
    """Follows values through a graph, of whose top-level nodes only the `running` ones count."""

    def __init__(self, graph: Graph, running: Collection[str]) -> None:
        self._graph = graph
        self._running = running
        self._readers: dict[tuple[Body, str], Mapping[Tensor, list[tuple[NodeDef, int]]]] = {}

    def body(self, calls: tuple[Call, ...]) -> Body:
        return self._graph.body(calls[-1].function) if calls else self._graph

    def readings(self, starts: Iterable[Value], stop_at: Collection[str] = ()) -> list[Reading]:
        """The ops that read these values. Those in `stop_at` count, even if they only move values."""
        pending = list(starts)
        seen = set(pending)
        found = []
        while pending:
            value = pending.pop()
            onward = list(self._returned(value))
            for node, slot in self._readers_of(self.body(value.calls), value.tensor):
                moved = None if node.op in stop_at else self._moved(value, node, slot)
                if moved is None:
                    found.append(Reading(value, node, slot))
                else:
                    onward += moved
            pending += [each for each in dict.fromkeys(onward) if each not in seen]
            seen.update(onward)
        return found

    def origin(self, calls: tuple[Call, ...], reference: str) -> Value:
        """What `reference` is a copy of, in its own function or in one of those that called it."""
        tensor = self.body(calls).origin(reference, _COPIES | {"Switch"})
        while calls and tensor.node not in self.body(calls).nodes:
            argument = (self.body(calls), Tensor(tensor.node))
            outer = self.body(calls[:-1])
            caller = outer.nodes[calls[-1].node]
            passed = (
                name
                for slot, name in enumerate(data_inputs(caller))
                if argument in self._graph.arguments_bound(caller, slot)
            )
            if (name := next(passed, None)) is None:
                break
            calls, tensor = calls[:-1], outer.origin(name, _COPIES | {"Switch"})
        return Value(calls, tensor)

    def constant(self, calls: tuple[Call, ...], reference: str) -> list[Any] | None:
        source = self.origin(calls, reference)
        return tensors.constant(self.body(source.calls), source.tensor.node)

    def _readers_of(self, body: Body, tensor: Tensor) -> list[tuple[NodeDef, int]]:
        if (body, tensor.node) not in self._readers:
            found = defaultdict(list)
            for node, slot, _ in body.uses(tensor.node):
                if body is not self._graph or node.name in self._running:
                    found[self._numbered(body, node.input[slot])].append((node, slot))
            self._readers[body, tensor.node] = found
        return self._readers[body, tensor.node].get(tensor, [])

    def _numbered(self, body: Body, reference: str) -> Tensor:
        """A function counts a node's outputs within named groups. This counts through all of them."""
        tensor, parts = Tensor.parse(reference), reference.split(":")
        node = body.nodes.get(tensor.node)
        if len(parts) < 3 or node is None:
            return tensor
        function = self._graph.functions.get(node.op)
        definition = op_definitions().get(node.op) if function is None else function.signature
        if definition is None:
            return tensor
        earlier = takewhile(lambda group: group.name != parts[1], definition.output_arg)
        return Tensor(tensor.node, len(tensors.argument_types(node, definition, earlier)) + tensor.output)

    def _returned(self, value: Value) -> Iterator[Value]:
        """The outputs of the calling node that this value becomes."""
        body, outer = self.body(value.calls), value.calls[:-1]
        if body.function is None:
            return
        caller = self.body(outer).nodes[value.calls[-1].node]
        for index, output in enumerate(body.function.signature.output_arg):
            if self._numbered(body, body.function.ret.get(output.name, "")) == value.tensor:
                returned = Value(outer, Tensor(caller.name, index), value.column)
                yield returned
                if caller.op in WHILE_OPS:  # and the next turn's argument
                    yield from self._moved(returned, caller, index) or ()

    def _moved(self, value: Value, node: NodeDef, slot: int) -> list[Value] | None:
        """Where a node puts a value. None if it does anything else with it."""
        calls = value.calls
        if bound := self._graph.arguments_bound(node, slot):
            entered = [
                (Call(node.name, body.function.signature.name), arg) for body, arg in bound if body.function
            ]
            if any(call in calls for call, _ in entered):  # recursion
                return None
            return [Value((*calls, call), argument, value.column) for call, argument in entered]
        if node.op in _COPIES or node.op == "IdentityN" or _is_idle_cast(node):
            return [Value(calls, Tensor(node.name, slot), value.column)]
        if value.column and (picked := self._picked(calls, node, value.column)) is not None:
            return [Value(calls, Tensor(node.name, output), column) for output, column in picked]
        if node.op in _SCATTERS:
            outputs = tensors.output_types(self._graph, node) or ()
            return [Value(calls, Tensor(node.name, output)) for output in range(len(outputs))]
        if node.op in _MOVES and _MOVES[node.op][0] in (slot, _ANY_INPUT):
            return [Value(calls, Tensor(node.name, _MOVES[node.op][1]))]
        return None

    def _picked(
        self, calls: tuple[Call, ...], node: NodeDef, column: Column
    ) -> list[tuple[int, Column | None]] | None:
        """For an op that takes a matrix apart by columns: the outputs that get this one, and its place."""
        settings = [self.constant(calls, name) for name in data_inputs(node)]
        if node.op == "Unpack" and _number(node, "axis") in (1, -1):
            return [(column.place, None)]
        if node.op == "Split" and settings[0] in ([1], [-1]):
            width = max(column.width // max(_number(node, "num_split"), 1), 1)
            return [(column.place // width, Column(column.place % width, width))]
        if node.op == "GatherV2" and settings[2] in ([1], [-1]) and settings[1] is not None:
            return [(0, None)] if column.place in settings[1] else []
        if node.op == "StridedSlice":
            return _sliced(node, settings[1:4], column)
        return None


def _sliced(
    node: NodeDef, bounds: list[list[int] | None], column: Column
) -> list[tuple[int, Column | None]] | None:
    """As `ValueFlow._picked`, for a StridedSlice with these begins, ends and strides."""
    if _number(node, "new_axis_mask") or _number(node, "ellipsis_mask") > 1:
        return None
    of_columns = [each[1] for each in bounds if each and len(each) == 2]
    if len(of_columns) != 3 or of_columns[2] == 0:
        return None
    begin, end, step = of_columns
    dropped_axes = _number(node, "shrink_axis_mask")
    if dropped_axes & _COLUMN_BIT:
        return [(0, None)] if begin % column.width == column.place else []
    first = None if _number(node, "begin_mask") & _COLUMN_BIT else begin
    last = None if _number(node, "end_mask") & _COLUMN_BIT else end
    taken = range(column.width)[first:last:step]
    if column.place not in taken:
        return []
    if dropped_axes:  # the result is no matrix
        return [(0, None)]
    return [(0, Column(taken.index(column.place), len(taken)))]


def _number(node: NodeDef, name: str) -> int:
    value = attr(node, name)
    return 0 if value is None else int(value.i)


def _is_idle_cast(node: NodeDef) -> bool:
    return node.op == "Cast" and bool(attr(node, "SrcT") == attr(node, "DstT"))
