"""Ops that take indices. Those that TensorFlow refuses stay errors, and those that it skips are skipped."""

from __future__ import annotations

from typing import Any

from sigserve.engines.conversion.call import Call, Rewrites
from sigserve.engines.conversion.values import Symbol, known, sizes_of, tf


def require_below(call: Call, indices: Symbol, limit: Any) -> None:
    call.notes.require((indices >= 0) & (indices < tf.cast(limit, indices.dtype)), "index_out_of_range")


def _one_hot(call: Call) -> Symbol:
    """An index out of range gives a row that is all off."""
    indices, depth, on, off = call.inputs
    axis = call.attr("axis")
    if indices.dtype == tf.int64:  # TF Lite would look only at the lower 32 bits
        indices = tf.minimum(tf.maximum(indices, -1), tf.int32.max)
    indices = tf.cast(indices, tf.int32)
    fixed = known(depth)
    classes = tf.range(tf.cast(depth, indices.dtype) if fixed is None else fixed, dtype=indices.dtype)
    if axis != -1:
        classes = tf.reshape(classes, [-1] + [1] * (len(sizes_of(indices)) - axis))
    return tf.where(tf.equal(tf.expand_dims(indices, axis), classes), on, off)


def _scatter(call: Call) -> Symbol:
    """Updates at the same index add up."""
    indices, updates, shape = call.inputs
    require_inside(call, indices, shape)
    return tf.tensor_scatter_nd_add(tf.zeros(shape, updates.dtype), indices, updates)


def _scatter_into(call: Call) -> None:
    require_inside(call, call.inputs[1], tf.shape(call.inputs[0]))


def require_inside(call: Call, indices: Symbol, shape: Symbol) -> None:
    require_below(call, indices, shape[: sizes_of(indices)[-1]])


def _sparse_to_dense(call: Call) -> None:
    require_below(call, *call.inputs[:2])


def _bincount(call: Call) -> None:
    call.notes.require(call.inputs[0] >= 0, "negative_value")


def _partition(call: Call) -> None:
    require_below(call, call.inputs[1], call.attr("num_partitions"))


def _cross_entropy(call: Call) -> list[Symbol]:
    logits, labels = call.inputs
    classes = tf.shape(logits, labels.dtype)[1]
    require_below(call, labels, classes)
    is_label = tf.equal(tf.expand_dims(labels, 1), tf.range(classes))
    loss = -tf.reduce_sum(tf.where(is_label, tf.nn.log_softmax(logits), tf.zeros([], logits.dtype)), 1)
    return [loss, tf.nn.softmax(logits) - tf.cast(is_label, logits.dtype)]


def _segments(call: Call, kind: str, data: Symbol, ids: Symbol, count: Symbol) -> Symbol:
    """Negative ids are left out, by way of one more segment."""
    if ids.shape.rank != 1:
        data = tf.reshape(data, [-1, *sizes_of(data)[len(sizes_of(ids)) :]])
        ids = tf.reshape(ids, [-1])
    call.notes.require(ids < tf.cast(count, ids.dtype), "segment_out_of_range")
    if data.dtype == tf.int64 and kind == "Sum":  # ONNX Runtime adds them as float64
        call.notes.require(tf.reduce_sum(tf.abs(tf.cast(data, tf.float64))) < 2.0**53, "sum_too_large")
    ids, count = tf.cast(ids, tf.int32), tf.cast(count, tf.int32)
    # The row for that segment also spares the converted ops an input without any rows.
    ids = tf.concat([tf.where((ids < 0) | (ids > count), count, ids), [count]], 0)
    data = tf.concat([data, tf.zeros([1, *sizes_of(data)[1:]], data.dtype)], 0)
    reduce = getattr(tf.raw_ops, f"UnsortedSegment{kind}")
    result = reduce(data=data, segment_ids=ids, num_segments=count + 1)[:-1]
    if kind == "Max":
        return tf.maximum(result, data.dtype.min)
    return tf.minimum(result, data.dtype.max) if kind == "Min" else result


def _sorted_segments(call: Call, kind: str, data: Symbol, ids: Symbol, count: Symbol | None = None) -> Symbol:
    """A segment without rows gives 0, or 1 as a product."""
    ids = tf.cast(ids, tf.int32)
    from_zero = tf.concat([[0], ids], 0)
    call.notes.require(ids >= from_zero[:-1], "segments_not_sorted")
    if count is None:
        count = tf.reduce_max(tf.concat([[-1], ids], 0)) + 1
    if kind in ("Sum", "Prod"):
        return _segments(call, kind, data, ids, count)
    rows = _segments(call, "Sum", tf.ones_like(ids, data.dtype), ids, count)
    rows = tf.reshape(rows, [-1] + [1] * (len(sizes_of(data)) - 1))
    if kind in ("Max", "Min"):
        return tf.where(rows > 0, _segments(call, kind, data, ids, count), tf.zeros([], data.dtype))
    rows = tf.maximum(rows, 1)
    total = _segments(call, "Sum", data, ids, count)
    return tf.raw_ops.Div(x=total, y=tf.sqrt(rows) if kind == "SqrtN" else rows)


def _unsorted(call: Call) -> Symbol:
    return _segments(call, call.op.removeprefix("UnsortedSegment"), *call.inputs)


def _sorted(call: Call) -> Symbol:
    return _sorted_segments(call, call.op.removeprefix("Segment").removesuffix("V2"), *call.inputs)


def _sparse_segments(call: Call) -> Symbol:
    data, indices, *segments = call.inputs
    kind = call.op.removeprefix("SparseSegment").removesuffix("WithNumSegments")
    return _sorted_segments(call, kind, tf.gather(data, call.notes.never_negative(indices)), *segments)


def _sparse_matmul(call: Call) -> Symbol:
    indices, values, shape, dense = call.inputs
    first, second = (1, 0) if call.attr("adjoint_a") else (0, 1)
    dense = tf.transpose(dense) if call.attr("adjoint_b") else dense
    call.notes.require(tf.equal(shape[second], tf.shape(dense, shape.dtype)[0]), "shapes_differ")
    require_below(call, indices, shape)
    terms = tf.gather(dense, indices[:, second]) * tf.expand_dims(values, 1)
    return _segments(call, "Sum", terms, indices[:, first], shape[first])


_KINDS = ("Sum", "Prod", "Max", "Min")
REWRITES: Rewrites = {
    "OneHot": _one_hot,
    "ScatterNd": _scatter,
    **{f"TensorScatter{kind}": _scatter_into for kind in ("Update", "Add", "Sub", "Max", "Min")},
    "SparseToDense": _sparse_to_dense,
    "Bincount": _bincount,
    "DenseBincount": _bincount,
    "DynamicPartition": _partition,
    "SparseSoftmaxCrossEntropyWithLogits": _cross_entropy,
    **{f"UnsortedSegment{kind}": _unsorted for kind in _KINDS},
    **{f"Segment{kind}{version}": _sorted for kind in (*_KINDS, "Mean") for version in ("", "V2")},
    **{
        f"SparseSegment{kind}{counted}": _sparse_segments
        for kind in ("Sum", "Mean", "SqrtN")
        for counted in ("", "WithNumSegments")
    },
    "SparseTensorDenseMatMul": _sparse_matmul,
}
