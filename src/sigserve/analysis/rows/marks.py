"""What is known of how a tensor depends on the rows, and a node with that knowledge of its inputs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum
from typing import Any, NamedTuple

from sigserve.analysis.rows.sizes import ONE, ROW_COUNT, Size, Sizes, row_axes
from sigserve.model.graph import attr
from sigserve.protos.core import NodeDef
from sigserve.text import quoted

Items = tuple[Size | None, ...]
"""The elements of a small tensor of whole numbers. None is any other function of the number of rows."""

ACROSS_ROWS = "works across the rows"
BY_ROW_COUNT = "depends on how many rows there are"
NO_RULE = "is not known to keep rows apart"
NO_SHAPE = "has an operand whose shape cannot be worked out"


class Kind(Enum):
    """How a tensor depends on the rows."""

    FIXED = "the same whatever the rows are, and however many"
    SIZED = "of a fixed shape, and computed from the number of rows"
    ROWS = "along one axis each row has its share, which is what that row would give alone"
    MIXED = "not known to keep rows apart"
    EMPTY = "a list that has no element yet"
    DEAD = "never computed, as in a branch that is not taken"


class Content(IntEnum):
    """What a tensor holds of the values of the inputs."""

    NONE = 0
    EXACT = 1
    """The same on every engine, as an input that was only moved about, or a whole number."""
    COMPUTED = 2
    """Floats whose last digits depend on the engine and on the size of the batch."""


class Entries(NamedTuple):
    """One list of the entries of a sparse or ragged value. Each row has those that it would have alone."""

    name: str
    is_full: bool = False
    """Every row has at least one."""


class Role(Enum):
    """What a tensor holds of such a list."""

    VALUES = "along its first axis, something of each entry that the other rows have no effect on"
    INDICES = "for each entry, the number of its row, and then its place in the row"
    TRANSPOSED_INDICES = "the same, with a column for each entry"
    ROW_NUMBERS = "for each entry, the number of its row"
    PICKS = "for each entry, its place in another list"
    LENGTHS = "for each row, how many entries it has"
    ENDS = "the running sum of the lengths"
    SPLITS = "zero, and then the ends"
    PADDED = "for each row its values, padded to the length of the longest"
    AT_LEAST = "a number that is no less than a known size"


@dataclass(frozen=True, slots=True)
class Part:
    """What is known of a tensor that belongs to a sparse or ragged value."""

    role: Role
    entries: Entries
    view: Flow | None = None
    """Of VALUES: its flow, if the entries are taken for rows."""
    sizes: Sizes = ()
    """Of INDICES, the dense shape; of AT_LEAST, that size; of the others, the shape of one entry."""
    source: Entries | None = None
    """Of PICKS: the other list."""
    padding: float | None = None


@dataclass(frozen=True, slots=True)
class Flow:
    """What is known of one tensor. A list of tensors counts as their stack."""

    kind: Kind
    shape: Sizes | None = None
    items: Items | None = None
    content: Content = Content.NONE
    summary: str = ""
    """`All`, `Max` or `Min`, for a mixed value that is just that of all the rows."""
    cause: str = field(default="", compare=False)
    """For a mixed value, a sentence that names where the rows first met."""
    part: Part | None = None
    """For a mixed value in which the rows have not really met, but have shares of any size."""


DEAD = Flow(Kind.DEAD)


class Unproven(Exception):
    """The message completes the sentence "The op ..."."""


def blame(node: NodeDef, what: str) -> str:
    """A sentence that says what the node does."""
    return f"{node.op} (node {quoted([node.name])}) {what}."


class Step:
    """A node, with what flows into it. It records in `slots_read` each input that a rule reads."""

    def __init__(self, node: NodeDef, flows: Sequence[Flow], place: str, has_free_sizes: bool) -> None:
        """`place` tells this call of the node's function from any other."""
        self.node, self.flows, self.place = node, flows, place
        self.has_free_sizes = has_free_sizes
        """Without them all requests have rows of one shape, and a trial shows whether the shapes fit."""
        self.slots_read: set[int] = set()
        self._unknowns = itertools.count()

    def again(self) -> Step:
        """The same step for another pass over a loop, which names its unknowns as the first pass did."""
        return Step(self.node, self.flows, self.place, self.has_free_sizes)

    def unknown(self) -> Size:
        """A size that does not depend on the rows. It has the same name in each pass over a loop."""
        return Size(1, (f"{self.place}/{self.node.name}#{next(self._unknowns)}",))

    def setting(self, name: str, kind: str, default: object = 0) -> Any:
        """An attribute of the node. `kind` is the field of AttrValue that holds it, such as "i" or "b"."""
        value = attr(self.node, name)
        return default if value is None else getattr(value, kind)

    def shape(self, slot: int) -> Sizes:
        """Of an input whose elements go into the result."""
        flow = self.flows[slot]
        if flow.shape is None or flow.kind is Kind.EMPTY:
            raise Unproven(NO_SHAPE)
        if flow.kind is not Kind.SIZED:
            self.slots_read.add(slot % len(self.flows))
        return flow.shape

    def fixed_shape(self, slot: int) -> Sizes:
        if row_axes(shape := self.shape(slot)):
            raise Unproven(ACROSS_ROWS)
        return shape

    def sizes(self, slot: int) -> Sizes:
        """The elements of an input that says what shape to give, or where to cut."""
        flow = self.flows[slot]
        if flow.items is None or any(item is None or item.has_longest for item in flow.items):
            raise Unproven({Kind.SIZED: BY_ROW_COUNT, Kind.ROWS: ACROSS_ROWS}.get(flow.kind, NO_SHAPE))
        self.slots_read.add(slot % len(self.flows))
        return tuple(item for item in flow.items if item is not None)

    def fixed_sizes(self, slot: int) -> Sizes:
        if row_axes(sizes := self.sizes(slot)):
            raise Unproven(BY_ROW_COUNT)
        return sizes

    def numbers(self, slot: int) -> list[int]:
        sizes = self.fixed_sizes(slot)
        if any(size.unknowns for size in sizes):
            raise Unproven(NO_SHAPE)
        return [size.factor for size in sizes]

    def concat_operands(self) -> tuple[list[int], list[int]]:
        """The axis, and the slots of the pieces. Concat takes its axis first, and ConcatV2 last."""
        slots = list(range(len(self.flows)))
        axis_slot = slots.pop(0 if self.node.op == "Concat" else -1)
        return self.numbers(axis_slot), slots

    def broadcast(self, shapes: Sequence[Sizes]) -> Sizes:
        """Operands are lined up by their last axes, so one of greater rank moves the rows of another."""
        rank = max(map(len, shapes))
        padded = [(ONE,) * (rank - len(shape)) + shape for shape in shapes]
        return tuple(self.common_size(sizes) for sizes in zip(*padded, strict=True))

    def common_size(self, sizes: Sequence[Size]) -> Size:
        """The size of an axis along which operands meet element by element."""
        distinct = [size for size in dict.fromkeys(sizes) if size != ONE] or [ONE]
        rows = [size for size in distinct if size.counts_rows]
        if not rows:
            known = [size for size in distinct if size.number is not None or len(distinct) == 1]
            return known[0] if known else self.unknown()
        if len({size.rounds for size in rows}) > 1:
            raise Unproven(ACROSS_ROWS)
        # Another size fits several numbers of rows, as in the trial, only if it is 1.
        if any(self.has_free_sizes or not size.unknowns for size in distinct if not size.counts_rows):
            raise Unproven(BY_ROW_COUNT)
        return rows[0]

    def either(self, flows: Sequence[Flow]) -> Flow:
        """A value that is any one of these, chosen by something that is the same for all rows."""
        live = [flow for flow in flows if flow.kind is not Kind.DEAD]
        live = [flow for flow in live if flow.kind is not Kind.EMPTY] or live
        if not live:
            return DEAD
        if all(flow == live[0] for flow in live):
            return live[0]
        kinds, content = {flow.kind for flow in live}, max(flow.content for flow in live)
        shape = self._either_shape(live)
        if Kind.MIXED in kinds or (Kind.ROWS in kinds and (len(kinds) > 1 or shape is None)):
            causes = [flow.cause for flow in live if flow.cause] or [blame(self.node, ACROSS_ROWS)]
            return Flow(Kind.MIXED, content=content, cause=causes[0])
        if kinds <= {Kind.ROWS, Kind.EMPTY}:
            return replace(live[0], shape=shape, content=content)
        kind = Kind.SIZED if Kind.SIZED in kinds else Kind.FIXED
        listed = [flow.items for flow in live if flow.items is not None]
        if len(listed) < len(live) or len(set(map(len, listed))) > 1:
            return Flow(kind, shape)
        return Flow(kind, shape, tuple(map(self._either_item, zip(*listed, strict=True))))

    def _either_shape(self, flows: Sequence[Flow]) -> Sizes | None:
        shapes = [flow.shape for flow in flows if flow.shape is not None]
        if len(shapes) < len(flows) or len(set(map(len, shapes))) > 1:
            return None
        result = []
        for sizes in zip(*shapes, strict=True):
            if len({(size.counts_rows, size.rounds) for size in sizes}) > 1:
                return None
            if len(set(sizes)) == 1:
                result.append(sizes[0])
            elif sizes[0].counts_rows:
                result.append((ROW_COUNT * self.unknown()).in_rounds(sizes[0].rounds))
            else:
                result.append(self.unknown())
        return tuple(result)

    def _either_item(self, items: Items) -> Size | None:
        return items[0] if len(set(items)) == 1 else self.function_of(items)

    def function_of(self, items: Items) -> Size | None:
        """An element that is computed from these in a way that is not followed."""
        return None if varies(items) else self.unknown()


def varies(items: Items) -> bool:
    """Whether any of these depends on which requests are joined."""
    return any(item is None or item.varies for item in items)


def other_axes(shape: Sizes, axes: Sequence[int]) -> list[int]:
    """These axes, counted from the front. Raises Unproven if that of the rows is among them."""
    if any(shape[axis].counts_rows for axis in axes):
        raise Unproven(ACROSS_ROWS)
    return [axis % len(shape) for axis in axes]


def with_size(shape: Sizes, axis: int, *sizes: Size) -> Sizes:
    """The shape with these sizes, or none, in place of an axis that does not hold the rows."""
    (axis,) = other_axes(shape, [axis])
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def with_new_axis(shape: Sizes, axis: int, size: Size) -> Sizes:
    axis %= len(shape) + 1
    return (*shape[:axis], size, *shape[axis:])
