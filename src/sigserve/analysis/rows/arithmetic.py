"""The arithmetic that a graph does on shapes, carried out on symbolic sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable

from sigserve.analysis.rows.marks import NO_RULE, Items, Step, Unproven
from sigserve.analysis.rows.sizes import ZERO, Size, product
from sigserve.model import dtypes

INDEX_TYPES = (dtypes.INT32.number, dtypes.INT64.number)
_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Maximum": max,
    "Minimum": min,
}
MOST_ITEMS = 64


def computed_items(step: Step, output: int) -> Items:
    """The elements of one output, in flat order. Raises Unproven where they are not followed."""
    op = step.node.op
    if op in _ON_NUMBERS:
        left, right = _items(step, 0), _items(step, 1)
        count = max(len(left), len(right))
        pairs = zip(left * (count // len(left)), right * (count // len(right)), strict=True)
        if min(len(left), len(right)) > 1 and step.flows[0].shape != step.flows[1].shape:
            raise Unproven(NO_RULE)
        return tuple(_combined(step, *pair) for pair in pairs)
    if op == "Unpack":
        return (_vector(step, 0)[output],)
    if op not in _RULES:
        raise Unproven(NO_RULE)
    return _RULES[op](step)


def _items(step: Step, slot: int) -> Items:
    if (items := step.flows[slot].items) is None:
        raise Unproven(NO_RULE)
    return items


def _vector(step: Step, slot: int) -> Items:
    if len(step.flows[slot].shape or ()) != 1:
        raise Unproven(NO_RULE)
    return _items(step, slot)


def _combined(step: Step, left: Size | None, right: Size | None) -> Size | None:
    """Only a product or an exact quotient is still a multiple of the number of rows."""
    op = step.node.op
    if left is None or right is None:
        return None
    if left.number is not None and right.number is not None:
        return Size(_ON_NUMBERS[op](left.number, right.number))
    if op == "Mul":
        return left * right
    if op in ("Add", "AddV2", "Sub") and right == ZERO:
        return left
    if op == "FloorDiv" and (quotient := left.divided_by(right)):
        return quotient
    return step.function_of((left, right))


def _cast(step: Step) -> Items:
    if step.setting("SrcT", "type") in INDEX_TYPES and step.setting("DstT", "type") in INDEX_TYPES:
        return _items(step, 0)
    return tuple(step.function_of((item,)) for item in _items(step, 0))


def _pack(step: Step) -> Items:
    if step.setting("axis", "i") != 0:
        raise Unproven(NO_RULE)
    return tuple(item for slot in range(len(step.flows)) for item in _items(step, slot))


def _concatenate(step: Step) -> Items:
    axis, slots = step.concat_operands()
    read = _items if axis == [0] else _vector
    return tuple(item for slot in slots for item in read(step, slot))


def _strided_slice(step: Step) -> Items:
    (begin,), (end,), (stride,) = (step.numbers(slot) for slot in (1, 2, 3))
    if step.setting("ellipsis_mask", "i") or step.setting("new_axis_mask", "i"):
        return _items(step, 0)
    if step.setting("shrink_axis_mask", "i"):
        return (_vector(step, 0)[begin],)
    first = None if step.setting("begin_mask", "i") else begin
    last = None if step.setting("end_mask", "i") else end
    return _vector(step, 0)[first:last:stride]


def _slice(step: Step) -> Items:
    (begin,), (length,) = step.numbers(1), step.numbers(2)
    return _vector(step, 0)[begin : None if length < 0 else begin + length]


def _product(step: Step) -> Items:
    if step.numbers(1) not in ([0], [-1]):
        raise Unproven(NO_RULE)
    items = _vector(step, 0)
    return (None if None in items else product(item for item in items if item is not None),)


def _range(step: Step) -> Items:
    numbers = range(*(step.numbers(slot)[0] for slot in range(3)))
    if len(numbers) > MOST_ITEMS:
        raise Unproven(NO_RULE)
    return tuple(map(Size, numbers))


def _fill(step: Step) -> Items:
    (length,) = step.numbers(0)
    if length > MOST_ITEMS:
        raise Unproven(NO_RULE)
    return _items(step, 1) * length


def _reshaped(step: Step) -> Items:
    for slot in range(1, len(step.flows)):
        step.fixed_sizes(slot)
    return _items(step, 0)


_RULES: dict[str, Callable[[Step], Items]] = {
    **dict.fromkeys(("Concat", "ConcatV2"), _concatenate),
    **dict.fromkeys(("Gather", "GatherV2"), lambda step: tuple(_vector(step, 0)[i] for i in step.numbers(1))),
    **dict.fromkeys(("Reshape", "ExpandDims", "Squeeze"), _reshaped),
    "Cast": _cast,
    "Fill": _fill,
    "Pack": _pack,
    "Prod": _product,
    "Range": _range,
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "BroadcastArgs": lambda step: step.broadcast([step.sizes(0), step.sizes(1)]),
}
