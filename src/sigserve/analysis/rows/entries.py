"""The parts of sparse and ragged values, which list the entries of the first row, then of the second, ...

No such part has an equal share for each row, so its flow is MIXED, and stays so through any op that
`entry_rules` does not know. Its `part` says what it is, for the ops that make rows of it again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sigserve.analysis.rows.marks import NO_RULE, Entries, Flow, Kind, Part, Role, Step, Unproven
from sigserve.analysis.rows.sizes import ROW_COUNT, Size, Sizes, row_axes

ONE_EACH = Entries("one for each row", is_full=True)


def require(condition: object) -> None:
    if not condition:
        raise Unproven(NO_RULE)


def part_flow(role: Role, entries: Entries, **details: Any) -> Flow:
    return Flow(Kind.MIXED, part=Part(role, entries, **details))


def values_flow(entries: Entries, tail: Sizes = ()) -> Flow:
    """`tail` is the shape of one entry."""
    return part_flow(Role.VALUES, entries, view=rows_flow(*tail))


def rows_flow(*tail: Size) -> Flow:
    return Flow(Kind.ROWS, (ROW_COUNT, *tail))


def sparse_flows(entries: Entries) -> list[Flow]:
    """The indices, values and dense shape of a matrix that is as wide as its longest row."""
    sizes = (ROW_COUNT, Size.of_longest(entries.name))
    return [
        part_flow(Role.INDICES, entries, sizes=sizes),
        values_flow(entries),
        Flow(Kind.SIZED, (Size(2),), sizes),
    ]


class Operands:
    """The inputs of a node. Each method raises Unproven unless the input is what it asks for."""

    def __init__(self, step: Step, value_of: Callable[[str], Any]) -> None:
        """`value_of` gives that of a small constant expression, or None."""
        self.step, self._value_of = step, value_of

    def new_entries(self, label: object = "") -> Entries:
        return Entries(f"{self.step.place}/{self.step.node.name}#{label}")

    def has_role(self, slot: int, role: Role) -> bool:
        part = self.step.flows[slot].part
        return part is not None and part.role is role

    def part(self, slot: int, *roles: Role) -> Part:
        part = self.step.flows[slot].part
        if part is None or part.role not in roles:
            raise Unproven(NO_RULE)
        return part

    def values(self, slot: int, entries: Entries | None) -> Sizes:
        """The shape of one entry, of an input that has one for each of `entries`."""
        if entries == ONE_EACH and not self.has_role(slot, Role.VALUES):
            return self.row(slot)
        part = self.part(slot, Role.VALUES)
        require(part.entries == entries)
        return _after_rows(part.view)

    def row(self, slot: int) -> Sizes:
        """The shape of one row, of an input that has the rows on its first axis."""
        return _after_rows(self.step.flows[slot])

    def items(self, slot: int) -> Sizes:
        """The elements of a shape, which may hold the length of a longest row."""
        listed = self.step.flows[slot].items
        if listed is None or None in listed:
            raise Unproven(NO_RULE)
        return tuple(item for item in listed if item is not None)

    def fixed(self, *slots: int) -> None:
        require(all(self.step.flows[slot].kind is Kind.FIXED for slot in slots))

    def number(self, slot: int) -> Any:
        """None if the input is fixed, but its value is not known."""
        self.fixed(slot)
        return self._value_of(self.step.node.input[slot])


def _after_rows(flow: Flow | None) -> Sizes:
    if flow is None or flow.kind is not Kind.ROWS or not flow.shape or flow.shape[0] != ROW_COUNT:
        raise Unproven(NO_RULE)
    require(not row_axes(flow.shape[1:]))
    return flow.shape[1:]
