"""TensorLists, and the TensorArrays of TensorFlow 1, as plain tensors with one more axis.

The ops of a TensorArray take a handle and a "flow". Only the flow changes as items are written, so it stands
for the list here.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from sigserve.engines.conversion.call import Call, Notes, Rewrites
from sigserve.engines.conversion.values import (
    Blocked,
    Constant,
    Symbol,
    TensorList,
    Value,
    known,
    sizes_of,
    symbol,
    tf,
)


def items_or_zeros(listed: TensorList, item_shape: Any) -> Symbol:
    if listed.items is not None:
        return listed.items
    if item_shape.rank is None:
        raise Blocked("the number of axes of its list's items is unknown")
    sizes = [size or 0 for size in item_shape]
    if listed.stated_shape is not None and listed.stated_shape.shape == [item_shape.rank]:
        stated = tf.maximum(tf.cast(listed.stated_shape, tf.int32), 0)
        sizes = [size or stated[axis] for axis, size in enumerate(sizes)]
    return tf.zeros([symbol(listed.size), *sizes], listed.dtype)


def filled_from_start(listed: TensorList, items: Symbol, notes: Notes) -> TensorList:
    """A list that had no items, with these as its first."""
    count = _count(items)
    size = tf.maximum(symbol(listed.size), count) if listed.can_grow else symbol(listed.size)
    if known(size) is None or known(size) != known(count):
        notes.require(count <= size, "too_many_items")
        items = _with_more(items, tf.maximum(size - count, 0))
    return replace(listed, size=size, items=items, item_shape=items.shape[1:])


def _count(items: Symbol) -> Symbol:
    fixed = items.shape[0] if items.shape.rank else None
    return tf.shape(items)[0] if fixed is None else tf.constant(fixed)


def _with_more(items: Symbol, count: Symbol) -> Symbol:
    zeros = tf.zeros(tf.concat([[count], tf.shape(items)[1:]], 0), items.dtype)
    longer = tf.concat([items, zeros], 0)
    longer.set_shape(tf.TensorShape([None]).concatenate(items.shape[1:]))
    return longer


def _checked(value: Value) -> TensorList:
    if not isinstance(value, TensorList):
        raise Blocked("its list comes from an op that cannot be converted")
    return value


def _new(call: Call, size: Value, stated: Value) -> TensorList:
    dtype, fixed = call.attr("element_dtype"), known(stated)
    if dtype == tf.variant:
        raise Blocked("its items are ragged tensors or lists")
    if fixed is None:
        shape = tf.TensorShape(
            [None] * stated.shape[0] if stated.shape.rank == 1 and stated.shape[0] else None
        )
        return TensorList(dtype, size, shape, stated_shape=stated)
    return TensorList(
        dtype, size, tf.TensorShape([None if n < 0 else n for n in fixed] if fixed.ndim else None)
    )


def _new_array(call: Call) -> list[TensorList]:
    shape, can_grow = call.attr("element_shape"), call.attr("dynamic_size")
    return [TensorList(call.attr("dtype"), call.values[0], shape, can_grow=can_grow)] * 2


def _from_tensor(call: Call) -> TensorList:
    items = call.inputs[0]
    return TensorList(items.dtype, _count(items), items.shape[1:], items)


def _all_items(call: Call, value: Value) -> Symbol:
    listed = _checked(value)
    items = items_or_zeros(listed, listed.item_shape)
    if listed.may_be_hollow or (listed.items is None and not listed.item_shape.is_fully_defined()):
        call.notes.require(tf.size(items) > 0, "nothing_written")
    return items


def _read(call: Call, listed: Value, positions: Symbol) -> Symbol:
    items = _all_items(call, listed)
    if _counts_from_zero(positions) and positions.shape.rank == 1:
        count = _count(positions)
        if known(count) is not None and known(count) == items.shape[0]:
            return items
    return tf.gather(items, call.notes.never_negative(positions))


def _counts_from_zero(positions: Symbol) -> bool:
    if (fixed := known(positions)) is not None:
        return np.array_equal(fixed, np.arange(fixed.size))
    op = positions.op
    return bool(op.type == "Range" and known(op.inputs[0]) == 0 and known(op.inputs[2]) == 1)


def _write(call: Call, value: Value, position: Symbol, item: Symbol, may_resize: bool) -> TensorList:
    listed = _checked(value)
    size = symbol(listed.size)
    if listed.items is None:
        items = tf.zeros(tf.concat([[size], tf.shape(item)], 0), item.dtype)
    elif listed.may_be_hollow:
        missing = tf.concat([[0], tf.shape(item)], 0) - tf.shape(listed.items)
        missing = tf.maximum(missing, 0) * tf.cast(tf.equal(tf.size(listed.items), 0), tf.int32)
        items = tf.pad(listed.items, tf.stack([tf.zeros_like(missing), missing], 1))
    else:
        items = listed.items
    if listed.can_grow or may_resize:
        items = _with_more(items, tf.maximum(position + 1 - size, 0))
        size = tf.maximum(size, position + 1)
    call.notes.require((position >= 0) & (position < size), "no_such_item")
    if not (item.shape.is_fully_defined() and item.shape == items.shape[1:]):  # a list would allow that
        call.notes.require(tf.equal(tf.shape(items)[1:], tf.shape(item)), "items_differ_in_shape")
    is_written = tf.reshape(tf.equal(tf.range(size), position), [-1] + [1] * len(sizes_of(item)))
    items = tf.where(is_written, item, items)
    items.set_shape(tf.TensorShape([None]).concatenate(item.shape))
    return replace(listed, size=size, items=items, item_shape=items.shape[1:], may_be_hollow=False)


def _set_item(call: Call) -> TensorList:
    listed, position, item = call.inputs
    return _write(call, listed, position, item, bool(call.attr("resize_if_index_out_of_bounds")))


def _push_back(call: Call) -> TensorList:
    listed, item = call.inputs
    return _write(call, listed, symbol(_checked(listed).size), item, may_resize=True)


def _resize(call: Call) -> TensorList:
    listed, size = _checked(call.inputs[0]), call.inputs[1]
    if listed.items is None:
        return replace(listed, size=size)
    more = tf.maximum(size - symbol(listed.size), 0)
    return replace(listed, size=size, items=_with_more(listed.items, more)[:size])


def _scatter(call: Call, value: Value, positions: Symbol, items: Symbol) -> TensorList:
    listed = _checked(value)
    if listed.items is not None or not _counts_from_zero(positions):
        raise Blocked("it writes several items to a list that has some, or out of order")
    return filled_from_start(listed, items, call.notes)


def _scatter_into_list(call: Call) -> TensorList:
    listed, items, positions = call.inputs
    return _scatter(call, replace(_checked(listed), can_grow=True), positions, items)


def _concatenated(call: Call, listed: Value) -> list[Symbol]:
    items = _all_items(call, listed)
    shape = tf.shape(items)
    joined = tf.reshape(items, tf.concat([[shape[0] * shape[1]], shape[2:]], 0))
    joined.set_shape(tf.TensorShape([None]).concatenate(items.shape[2:]))
    return [joined, tf.fill(shape[:1], tf.cast(shape[1], tf.int64))]


def _array(call: Call) -> Value:
    """Before TensorFlow 1.0, the flow of an array without items was a plain 0."""
    handle, flow = call.values[0], call.values[-1]
    return flow if isinstance(flow, TensorList) else handle


_OF_ARRAYS: Rewrites = {
    "TensorArray": _new_array,
    "TensorArraySize": lambda call: _checked(_array(call)).size,
    "TensorArrayRead": lambda call: _read(call, _array(call), call.inputs[1]),
    "TensorArrayGather": lambda call: _read(call, _array(call), call.inputs[1]),
    "TensorArrayConcat": lambda call: _concatenated(call, _array(call)),
    "TensorArrayWrite": lambda call: _write(call, _array(call), call.inputs[1], call.inputs[2], False),
    "TensorArrayScatter": lambda call: _scatter(call, _array(call), call.inputs[1], call.inputs[2]),
}
REWRITES: Rewrites = {
    "TensorArrayPack": lambda call: _all_items(call, _array(call)),
    "TensorArrayUnpack": lambda call: filled_from_start(_checked(_array(call)), call.inputs[1], call.notes),
    "EmptyTensorList": lambda call: _new(call, Constant(call.name, 0, tf.int32), call.values[0]),
    "TensorListReserve": lambda call: _new(call, call.values[1], call.values[0]),
    "TensorListFromTensor": _from_tensor,
    "TensorListLength": lambda call: _checked(call.values[0]).size,
    "TensorListGetItem": lambda call: _read(call, call.inputs[0], call.inputs[1]),
    "TensorListGather": lambda call: _read(call, call.inputs[0], call.inputs[1]),
    "TensorListStack": lambda call: _all_items(call, call.values[0]),
    "TensorListConcatV2": lambda call: _concatenated(call, call.values[0]),
    "TensorListSetItem": _set_item,
    "TensorListPushBack": _push_back,
    "TensorListResize": _resize,
    "TensorListScatterIntoExistingList": _scatter_into_list,
    **{op + version: rewrite for op, rewrite in _OF_ARRAYS.items() for version in ("", "V2", "V3")},
}
