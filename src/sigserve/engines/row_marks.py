"""What is known of a tensor's rows, and a node with that knowledge of its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

from sigserve.model import tensors
from sigserve.model.graph import Body, Graph, Tensor, attr, data_inputs
from sigserve.model.shapes import Shape, from_proto
from sigserve.protos.core import NodeDef


class Whole(Enum):
    """A value with no axis of rows."""

    CLEAN = "the same however many rows there are"
    SIZED = "computed from the number of rows"
    MIXED = "computed from the inputs, and not known to keep rows apart"


class Rows(NamedTuple):
    """Each slice along `axis` comes from one row alone."""

    axis: int
    rank: int | None


class ShapeOf(NamedTuple):
    """A shape, whose element `axis` is the number of rows."""

    axis: int
    rank: int | None
    is_shape: bool = True  # or it would equal the Rows of the same numbers


Flow = Whole | Rows | ShapeOf
CLEAN, SIZED, MIXED = Whole.CLEAN, Whole.SIZED, Whole.MIXED


class Step:
    """A node, with what flows into it."""

    def __init__(self, body: Body, node: NodeDef, flows: Sequence[Flow]) -> None:
        self.body, self.node, self.flows = body, node, flows

    def constant(self, slot: int) -> list[Any] | None:
        reference = data_inputs(self.node)[slot]
        maker = self.body.nodes.get(self.body.origin(reference).node)
        if maker is None or maker.op != "ConcatV2":
            return tensors.constant(self.body, reference)
        # That is how tensordot, and so a Dense layer on a sequence, writes an order of axes.
        parts = [tensors.constant(self.body, item) for item in data_inputs(maker)[:-1]]
        return None if None in parts else [value for part in parts for value in part or ()]

    def recorded_shape(self, slot: int) -> Shape:
        reference = data_inputs(self.node)[slot]
        if isinstance(self.body, Graph):
            return tensors.weight_shape(self.body, reference)
        source = Tensor.parse(reference)
        recorded = source.node in self.body.nodes and attr(self.body.nodes[source.node], "_output_shapes")
        return from_proto(recorded.list.shape[source.output]) if recorded else None

    def rank(self, slot: int) -> int | None:
        if isinstance(flow := self.flows[slot], Rows):
            return flow.rank
        return None if (shape := self.recorded_shape(slot)) is None else len(shape)

    def setting(self, name: str, kind: str, default: Any = 0) -> Any:
        value = attr(self.node, name)
        return default if value is None else getattr(value, kind)

    def only(self, slot: int, *shape_slots: int) -> Rows | None:
        """The rows of input `slot`, if the other inputs are clean or else just say what shape to give."""
        others = (
            flow is CLEAN or (index in shape_slots and not holds_values(flow))
            for index, flow in enumerate(self.flows)
            if index != slot
        )
        return rows if isinstance(rows := self.flows[slot], Rows) and all(others) else None


def holds_values(flow: Flow) -> bool:
    return flow is MIXED or isinstance(flow, Rows)


def joined(flows: Sequence[Flow]) -> Flow:
    """A value that is any one of these, or is put together from them element by element."""
    marked = {flow for flow in flows if flow is not CLEAN}
    if not any(map(holds_values, marked)):
        return SIZED if len(marked) > 1 else next(iter(marked), CLEAN)
    rows = [flow for flow in marked if isinstance(flow, Rows)]
    ranks = {flow.rank for flow in rows} - {None}
    if len(rows) < len(marked) or len({flow.axis for flow in rows}) > 1 or len(ranks) > 1:
        return MIXED
    return Rows(rows[0].axis, next(iter(ranks), None))
