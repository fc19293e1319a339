"""Sorting numbers that float32 does not hold, and the entries of sparse tensors."""

from __future__ import annotations

import functools
import math

from sigserve.engines.conversion.call import Call, Rewrites
from sigserve.engines.conversion.onnx_parts.native import Natives
from sigserve.engines.conversion.values import Blocked, Symbol, tf


def _top_k(natives: Natives, x: Symbol, k: Symbol) -> list[Symbol]:
    """Of whole numbers and float64, which tf2onnx would sort as float32."""
    shape = tf.math.top_k(x, tf.cast(k, tf.int32)).values.shape
    specs = [tf.TensorSpec(shape, x.dtype), tf.TensorSpec(shape, tf.int64)]
    return natives.add("TopK", [x, tf.reshape(tf.cast(k, tf.int64), [1])], specs)


def _top_numbers(natives: Natives, call: Call) -> list[Symbol] | None:
    if call.attr("T") == tf.float32:
        return None
    values, places = _top_k(natives, *call.inputs)
    return [values, tf.cast(places, call.attr("index_type"))]


def _unique(call: Call) -> None:
    if call.attr("T") == tf.float64:
        raise Blocked("its values would be compared as float32")


def _flat_indices(indices: Symbol, shape: Symbol) -> Symbol:
    if shape.shape[0] is None:
        raise Blocked("the number of axes of its input is unknown")
    flat = indices[:, 0]
    for axis in range(1, shape.shape[0]):
        flat = flat * shape[axis] + indices[:, axis]
    return flat


def _reorder(natives: Natives, call: Call) -> list[Symbol]:
    indices, values, shape = call.inputs
    flat = _flat_indices(indices, shape)
    _, order = _top_k(natives, -flat, tf.size(flat))
    return [tf.gather(indices, order), tf.gather(values, order)]


def _reshape(call: Call) -> list[Symbol] | None:
    """tf2onnx divides by the sizes, which are 0 for a feature that no record has."""
    indices, old, wanted = call.inputs
    if old.shape[0] is None or wanted.shape[0] is None:
        return None
    total, stated = math.prod(tf.unstack(old)), math.prod(tf.unstack(tf.abs(wanted)))
    shape = tf.where(wanted < 0, tf.truncatediv(total, tf.maximum(stated, 1)), wanted)
    call.notes.require(old >= 0, "negative_size")
    call.notes.require(tf.equal(math.prod(tf.unstack(shape)), total), "sizes_differ")
    rest, columns = _flat_indices(indices, old), list[Symbol]()
    for size in reversed(tf.unstack(tf.maximum(shape, 1))):
        higher = tf.truncatediv(rest, size)
        columns.insert(0, rest - higher * size)
        rest = higher
    return [tf.stack(columns, 1), shape]


def _fill_empty_rows(natives: Natives, call: Call) -> list[Symbol]:
    """tf2onnx would put the new values last, and not in their rows."""
    indices, values, is_empty, _ = call.copy()
    _, order = _top_k(natives, -indices[:, 0], tf.size(values))  # equal rows keep their order
    return [tf.gather(indices, order), tf.gather(values, order), is_empty]


def rewrites_for(natives: Natives) -> Rewrites:
    return {
        "SparseFillEmptyRows": functools.partial(_fill_empty_rows, natives),
        "SparseReorder": functools.partial(_reorder, natives),
        "SparseReshape": _reshape,
        **dict.fromkeys(("Unique", "UniqueWithCounts"), _unique),
        "TopKV2": functools.partial(_top_numbers, natives),
    }
