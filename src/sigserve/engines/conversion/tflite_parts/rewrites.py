"""The ops that TF Lite lacks, or has with another meaning."""

from __future__ import annotations

import math

import numpy as np

from sigserve.engines.conversion.call import Call, Rewrites, of_inputs
from sigserve.engines.conversion.rewrites.arithmetic import expm1, log1p
from sigserve.engines.conversion.rewrites.indices import require_inside
from sigserve.engines.conversion.values import Blocked, Symbol, known, sizes_of, tf

# Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
_ERFC_STRETCH = 0.3275911
_ERFC_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_LARGEST_ANGLE = 2.0**24
_L2_EPSILON = np.float32(1e-12)


def _product(call: Call) -> Symbol | None:
    """The converter folds a product with zero into a constant, also where its size is not fixed."""
    has_zeros = any(fixed is not None and not np.any(fixed) for fixed in map(known, call.values))
    return tf.zeros(tf.shape(call.inputs[0] + call.inputs[1]), call.attr("T")) if has_zeros else None


def _floor_divide(call: Call) -> Symbol | None:
    """TF Lite divides floats as doubles, where 1.0 // 0.1 is 9 and not TensorFlow's 10."""
    x, y = call.inputs
    if not x.dtype.is_floating:
        return None
    # The converter would multiply by the reciprocal of a constant, which also rounds otherwise.
    return tf.floor(x / tf.where(tf.equal(x, x), y, x))


def _angle(y: Symbol, x: Symbol) -> Symbol:
    """TF Lite's does not broadcast, and reads past the end of the smaller input."""
    shape = tf.shape(y + x)
    return tf.atan2(tf.broadcast_to(y, shape), tf.broadcast_to(x, shape))


def _has_safe_floor(x: Symbol) -> bool:
    """As under the root of a layer normalization, or of an L2 normalization with TF Lite's own epsilon."""
    constants = [each for each in map(known, x.op.inputs) if each is not None]
    if x.op.type == "Maximum":
        return any(np.all(each == _L2_EPSILON) for each in constants)
    return x.op.type in ("Add", "AddV2") and any(np.all(each > 0) for each in constants)


def _root(call: Call) -> Symbol | None:
    """LiteRT's reciprocal root of 0 is NaN.

    Behind an `abs`, a root is not fused into that, or into an L2 normalization with another epsilon.
    """
    x = call.inputs[0]
    if _has_safe_floor(x):
        return None
    root = tf.abs(tf.sqrt(x))
    return root if call.op == "Sqrt" else 1 / root


def _rounded_root(call: Call) -> list[Symbol] | None:
    """LiteRT's root of 441 is a little below 21."""
    (root,) = call.inputs
    if not tf.is_tensor(root):
        return None
    source = root.op.inputs[0].op if root.op.type == "Abs" else root.op  # as `_root` writes it
    if source.type != "Sqrt" or (call.op == "Cast" and not call.attr("DstT").is_integer):
        return None
    whole = tf.round(root)
    is_exact = tf.equal(whole * whole, source.inputs[0]) & (tf.abs(whole - root) < 0.01)
    return call.copy([tf.where(is_exact, whole, root)])


def _real_power(call: Call) -> Symbol | None:
    """The converter makes a reciprocal root of this exponent."""
    exponent = known(call.values[1])
    return _root(call) if exponent is not None and exponent.tolist() == -0.5 else None


def _scatter_update(call: Call) -> Symbol:
    """The converter adds up the updates at one index, of which TensorFlow keeps the last."""
    x, indices, updates = call.inputs
    require_inside(call, indices, tf.shape(x))
    depth, sizes = sizes_of(indices)[-1], sizes_of(x)
    if not isinstance(depth, int):
        raise Blocked("the length of its indices is unknown")
    indices = tf.reshape(tf.cast(indices, tf.int32), [-1, depth])
    places = indices[:, 0]
    for axis in range(1, depth):
        places = places * sizes[axis] + indices[:, axis]
    count = math.prod(sizes[:depth])
    # The items of `x` come first, as updates of their own places.
    places = tf.concat([tf.range(count), places], 0)
    items = tf.concat([tf.reshape(each, [-1, *sizes[depth:]]) for each in (x, updates)], 0)
    last = tf.math.unsorted_segment_max(tf.range(tf.size(places)), places, count)
    return tf.reshape(tf.gather(items, last), sizes)


def _reverse_sequence(call: Call) -> list[Symbol]:
    """LiteRT crashes on an input without values, so the checks come first."""
    x, lengths = call.inputs
    longest = tf.shape(x, lengths.dtype)[call.attr("seq_dim")]
    call.notes.require((lengths >= 0) & (lengths <= longest), "length_out_of_range")
    call.notes.require(tf.size(x) > 0, "no_rows")
    return call.copy([x, call.notes.after_checks(lengths)])


def _wave(call: Call) -> None:
    """LiteRT's sine loses digits as the angle grows, and that of 1e12 is far outside -1 to 1."""
    call.notes.require(tf.abs(call.inputs[0]) <= _LARGEST_ANGLE, "angle_too_large")


def _erfc(x: Symbol) -> Symbol:
    share = 1 / (1 + _ERFC_STRETCH * tf.abs(x))
    total = tf.zeros([], x.dtype)
    for term in _ERFC_TERMS:
        total = (total + term) * share
    tail = total * tf.exp(-x * x)
    return tf.where(x < 0, 2 - tail, tail)


def _contrast(images: Symbol, factor: Symbol) -> Symbol:
    mean = tf.reduce_mean(images, [-3, -2], keepdims=True)
    return (images - mean) * factor + mean


def _bincount(call: Call) -> Symbol:
    values, _, weights = call.inputs
    call.notes.require(values >= 0, "negative_value")
    hits = tf.cast(tf.equal(tf.expand_dims(values, -1), tf.range(call.inputs[1])), weights.dtype)
    if call.attr("binary_output"):
        return tf.reduce_max(hits, -2)
    return tf.reduce_sum(
        hits if weights.shape.num_elements() == 0 else hits * tf.expand_dims(weights, -1), -2
    )


def _roll(call: Call) -> Symbol:
    x = call.inputs[0]
    for shift, axis in zip(call.constant(1).ravel().tolist(), call.constant(2).ravel().tolist(), strict=True):
        size = sizes_of(x)[axis]
        x = tf.gather(x, (tf.range(size) - shift) % size, axis=axis)
    return x


def _squeeze(call: Call) -> Symbol | None:
    """The converter fails on some that are within a branch."""
    (x,), axes = call.inputs, call.attr("squeeze_dims")
    if not axes:
        return None
    sizes = sizes_of(x)
    dropped = {axis % len(sizes) for axis in axes}
    return tf.reshape(x, [size for axis, size in enumerate(sizes) if axis not in dropped])


def _with_new_axes(call: Call) -> Symbol | None:
    """As in `mask[None, None]`, which the converter fails on where several sizes are open."""
    new, ellipsis = call.attr("new_axis_mask"), call.attr("ellipsis_mask")
    if not new or call.attr("shrink_axis_mask"):
        return None
    count = call.inputs[1].shape[0]
    x, begin, end, strides = call.inputs
    is_new = [bool(new >> place & 1) for place in range(count)]
    # Places after an ellipsis count from the end.
    before = [place for place in range(count) if not ellipsis & ((1 << place) - 1)]
    after = [place - count for place in reversed(range(len(before), count))]
    for axis in (*before, *after):
        if is_new[axis]:
            x = tf.expand_dims(x, axis)
    masks = {name: call.attr(name) | new for name in ("begin_mask", "end_mask")}
    return tf.strided_slice(
        x, begin, end, tf.where(is_new, tf.ones_like(strides), strides), ellipsis_mask=ellipsis, **masks
    )


REWRITES: Rewrites = {
    "Mul": _product,
    "Atan2": of_inputs(_angle),
    "Sqrt": _root,
    "Rsqrt": _root,
    **dict.fromkeys(("Floor", "Ceil", "Cast"), _rounded_root),
    "Pow": _real_power,
    "Sin": _wave,
    "Cos": _wave,
    "FloorDiv": _floor_divide,
    "IsInf": of_inputs(lambda x: tf.abs(x) > x.dtype.max),
    "TensorScatterUpdate": _scatter_update,
    "ReverseSequence": _reverse_sequence,
    # The converter's own formula overflows.
    "Softplus": of_inputs(lambda x: tf.nn.relu(x) + log1p(tf.exp(-tf.abs(x)))),
}
LAST_RESORTS: Rewrites = {
    "Erf": of_inputs(lambda x: 1 - _erfc(x)),
    "Erfc": of_inputs(_erfc),
    "Tan": of_inputs(lambda x: tf.sin(x) / tf.cos(x)),
    "Sinh": of_inputs(lambda x: (expm1(x) - expm1(-x)) / 2),
    "Cosh": of_inputs(lambda x: (tf.exp(x) + tf.exp(-x)) / 2),
    "Atan": of_inputs(lambda x: tf.atan2(x, tf.ones_like(x))),
    "Asin": of_inputs(lambda x: tf.atan2(x, tf.sqrt((1 - x) * (1 + x)))),
    "Acos": of_inputs(lambda x: math.pi / 2 - tf.atan2(x, tf.sqrt((1 - x) * (1 + x)))),
    "Atanh": of_inputs(lambda x: (log1p(x) - log1p(-x)) / 2),
    "AdjustContrastv2": of_inputs(_contrast),
    "DenseBincount": _bincount,
    "Roll": _roll,
    "Squeeze": _squeeze,
    "StridedSlice": _with_new_axes,
}
"""For an op that the converter has refused. It can fuse some of them, as it does Erf into GELU."""
