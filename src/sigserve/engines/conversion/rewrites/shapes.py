"""Shapes and slices. A size that is fixed becomes a constant, and a slice out of range stays an error."""

from __future__ import annotations

from typing import Any

import numpy as np

from sigserve.engines.conversion.call import Call, Rewrites, of_inputs
from sigserve.engines.conversion.values import Constant, Symbol, Value, known, sizes_of, tf


def _shapes(call: Call) -> list[Value]:
    dtype = call.attr("out_type")
    return [
        Constant(call.name, x.shape.as_list(), dtype) if x.shape.is_fully_defined() else tf.shape(x, dtype)
        for x in call.inputs
    ]


def _rank(call: Call) -> Value:
    (x,) = call.inputs
    return tf.size(tf.shape(x)) if x.shape.rank is None else Constant(call.name, x.shape.rank, tf.int32)


def _broadcast_shape(first: Symbol, second: Symbol) -> Symbol:
    return tf.shape(tf.zeros(first) + tf.zeros(second), first.dtype)


def _entries(vector: Symbol, count: int) -> list[Any]:
    """Each is a number if it is fixed, and otherwise a Symbol."""
    if (fixed := known(vector)) is not None:
        return list(fixed.tolist())
    if vector.op.type == "Pack":
        return [
            tf.cast(each, tf.int32) if known(each) is None else int(known(each) or 0)
            for each in vector.op.inputs
        ]
    return list(tf.unstack(tf.reshape(tf.cast(vector, tf.int32), [count])))


def _slice(call: Call) -> None:
    """The formats cut a slice short where TensorFlow refuses it."""
    x, begin, size = call.inputs
    if x.shape.rank is None:
        return
    starts, counts = _entries(begin, x.shape.rank), _entries(size, x.shape.rank)
    for whole, start, count in zip(sizes_of(x), starts, counts, strict=True):
        if isinstance(start, int) and isinstance(count, int) and (start, count) == (0, -1):
            continue
        for holds in (start >= 0, count >= -1, start <= whole, start + count <= whole):
            call.notes.require(holds, "slice_out_of_range")


def _strided_slice(call: Call) -> Value:
    x, begin = call.inputs[:2]
    if x.op.type == "Shape" and (fixed := _fixed_sizes(call, x.op.inputs[0].shape)) is not None:
        return Constant(call.name, fixed, x.dtype)
    shrunk, new, ellipsis = map(call.attr, ("shrink_axis_mask", "new_axis_mask", "ellipsis_mask"))
    steps, backwards = known(call.values[3]), 0
    if steps is not None:
        backwards = sum(1 << place for place, step in enumerate(steps) if step < 0) & ~call.attr("begin_mask")
    is_checked = (shrunk or backwards) and x.shape.rank and begin.shape[0]
    entries = _entries(begin, begin.shape[0]) if is_checked else []
    places = [place for place in range(len(entries)) if not new >> place & 1]
    for order, place in enumerate(places):
        index = entries[place]
        if (shrunk | backwards) >> place & 1 and not (isinstance(index, int) and index >= -1):
            # The formats would take the first item for an index that lies before it.
            axis = order - len(places) if ellipsis & ((1 << place) - 1) else order
            size = sizes_of(x)[axis]
            call.notes.require(index + size >= 0, "index_out_of_range")
            if shrunk >> place & 1:
                call.notes.require(index < size, "index_out_of_range")
    return None


def _fixed_sizes(call: Call, shape: Any) -> Any:
    """What a slice takes from a shape, if all of that is fixed."""
    if shape.rank is None:
        return None
    sizes = Constant(call.name, [-1 if size is None else size for size in shape], call.inputs[0].dtype)
    folded = call.with_values([sizes, *call.values[1:]]).folded()
    return folded[0].array if folded and np.all(folded[0].array >= 0) else None


def _reduction(call: Call) -> Value:
    """To ONNX, no axes mean all of them."""
    axes = known(call.values[1])
    return call.values[0] if axes is not None and not axes.size else None


def _pad(call: Call) -> None:
    """ONNX would cut off what is longer than the length that it is padded to."""
    call.notes.require(call.inputs[1] >= 0, "negative_padding")


def _split(call: Call) -> list[Symbol] | None:
    """tf2onnx works out a size of -1 only from an axis of fixed size."""
    x, sizes, axis = call.inputs[0], known(call.values[1]), known(call.values[2])
    if sizes is None or axis is None or -1 not in sizes or x.shape.rank is None or x.shape[int(axis)]:
        return None
    rest = tf.shape(x)[int(axis)] - int(sizes.sum() + 1)
    call.notes.require(rest >= 0, "split_out_of_range")
    return list(tf.split(x, tf.stack([rest if size < 0 else size for size in sizes.tolist()]), int(axis)))


def _diagonal_mask(size: Symbol) -> Symbol:
    return tf.equal(tf.expand_dims(tf.range(size), 1), tf.range(size))


def _diag(x: Symbol) -> Symbol | None:
    return tf.where(_diagonal_mask(tf.size(x)), x, tf.zeros([], x.dtype)) if x.shape.rank == 1 else None


def _diag_part(x: Symbol) -> Symbol | None:
    if x.shape.rank != 2:
        return None
    return tf.reduce_sum(tf.where(_diagonal_mask(tf.shape(x)[0]), x, tf.zeros([], x.dtype)), 1)


REWRITES: Rewrites = {
    "Shape": _shapes,
    "ShapeN": _shapes,
    "Rank": _rank,
    "BroadcastArgs": of_inputs(_broadcast_shape),
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "Pad": _pad,
    "PadV2": _pad,
    "SplitV": _split,
    "Diag": of_inputs(_diag),
    "DiagPart": of_inputs(_diag_part),
    **dict.fromkeys(("Sum", "Mean", "Prod", "Max", "Min", "All", "Any"), _reduction),
}
