"""Functions of numbers that the formats lack."""

from __future__ import annotations

import functools

from sigserve.engines.conversion.call import Call, Rewrites, of_inputs
from sigserve.engines.conversion.values import Symbol, known, tf

_MOST_FACTORS = 8


def log1p(x: Symbol) -> Symbol:
    """Near zero it is the series of `2 * atanh(x / (2 + x))`.

    The usual correction for the rounding of `1 + x` needs `(1 + x) - 1`, which LiteRT takes for `x`.
    """
    ratio = x / (2 + x)
    square, terms = ratio * ratio, 10 if x.dtype == tf.float64 else 4
    series = tf.constant(2 / (2 * terms - 1), x.dtype)
    for power in reversed(range(terms - 1)):
        series = series * square + 2 / (2 * power + 1)
    return tf.where(tf.abs(x) < 0.25, ratio * series, tf.math.log(1 + x))


def expm1(x: Symbol) -> Symbol:
    half = tf.tanh(x / 2)
    return tf.where(tf.abs(x) < 0.5, 2 * half / (1 - half), tf.exp(x) - 1)


def _unless_zero(factor: Symbol, value: Symbol) -> Symbol:
    return tf.where(tf.equal(factor, 0), tf.zeros([], value.dtype), value)


def _power(call: Call) -> Symbol | None:
    """The formats raise whole numbers as float64, which neither holds every int64 nor wraps around."""
    (x, y), fixed = call.inputs, known(call.values[1])
    if not x.dtype.is_integer:
        return None
    if fixed is not None and not fixed.ndim and 1 <= fixed <= _MOST_FACTORS:
        return functools.reduce(tf.multiply, [x] * int(fixed))
    rounded = tf.pow(tf.cast(x, tf.float32), tf.cast(y, tf.float32))
    call.notes.require(y >= 0, "negative_power")
    call.notes.require(tf.abs(rounded) < float(min(x.dtype.max, 2**52)), "power_too_large")
    return None


def _total(call: Call) -> Symbol | None:
    """ONNX would add whole numbers as float64 too."""
    return functools.reduce(tf.add, call.inputs) if call.attr("T").is_integer else None


def _euclidean_norm(call: Call) -> Symbol:
    x, axes = call.inputs
    return tf.sqrt(tf.reduce_sum(x * x, axes, call.attr("keep_dims")))


def _count(holds: Symbol, dtype: Symbol = tf.int32) -> Symbol:
    return tf.cast(tf.reduce_sum(tf.cast(holds, tf.int32), -1), dtype)


def _bucketize(call: Call) -> Symbol:
    """It counts down from the last bucket, which is where a NaN goes."""
    (x,), boundaries = call.inputs, call.attr("boundaries")
    x = x if x.dtype == tf.float64 else tf.cast(x, tf.float32)
    return len(boundaries) - _count(tf.expand_dims(x, -1) < tf.constant(boundaries, x.dtype))


def _bound(call: Call) -> Symbol:
    sequences, values = tf.expand_dims(call.inputs[0], 1), tf.expand_dims(call.inputs[1], 2)
    is_before = sequences < values if call.op == "LowerBound" else tf.logical_not(values < sequences)
    return _count(is_before, call.attr("out_type"))


def _in_top_k(call: Call) -> Symbol:
    scores, targets = call.inputs[:2]
    k = call.attr("k") if call.op == "InTopK" else tf.cast(call.inputs[2], tf.int32)
    is_target = tf.equal(tf.expand_dims(tf.cast(targets, tf.int32), 1), tf.range(tf.shape(scores)[1]))
    own = tf.reduce_sum(tf.where(is_target, scores, 0.0), 1, keepdims=True)
    are_finite = tf.reduce_all(tf.abs(scores) <= scores.dtype.max, 1)
    return tf.reduce_any(is_target, 1) & are_finite & (_count(scores > own) < k)


def _linear_space(start: Symbol, stop: Symbol, count: Symbol) -> Symbol:
    steps = tf.cast(tf.maximum(count - 1, 1), start.dtype)
    return start + tf.cast(tf.range(count), start.dtype) * ((stop - start) / steps)


def _cross(a: Symbol, b: Symbol) -> Symbol:
    (a1, a2, a3), (b1, b2, b3) = tf.unstack(a, 3, -1), tf.unstack(b, 3, -1)
    return tf.stack([a2 * b3 - a3 * b2, a3 * b1 - a1 * b3, a1 * b2 - a2 * b1], -1)


def _fake_quantized(call: Call) -> Symbol:
    """The converters would round halves otherwise, or take this as a request to quantize."""
    x, *limits = call.inputs
    least, most = limits or (tf.constant(call.attr("min")), tf.constant(call.attr("max")))
    lowest, highest = float(call.attr("narrow_range")), 2.0 ** call.attr("num_bits") - 1
    scale = (most - least) / (highest - lowest)
    zero = tf.floor(tf.clip_by_value(lowest - least / scale, lowest, highest) + 0.5)
    low, high = (lowest - zero) * scale, (highest - zero) * scale
    steps = tf.floor((tf.clip_by_value(x, low, high) - low) * ((highest - lowest) / (most - least)) + 0.5)
    return tf.where(tf.equal(least, 0) & tf.equal(most, 0), 0.0, steps * scale + low)


def _batch_norm(call: Call) -> Symbol:
    """As TensorFlow had it before 1.0."""
    x, mean, variance, offset, scale = call.inputs
    scale = scale if call.attr("scale_after_normalization") else None
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, call.attr("variance_epsilon"))


REWRITES: Rewrites = {
    "ClipByValue": of_inputs(lambda x, least, most: tf.maximum(tf.minimum(x, most), least)),
    "Pow": _power,
    "AddN": _total,
    "Expm1": of_inputs(expm1),
    "Log1p": of_inputs(log1p),
    "Inv": of_inputs(lambda x: 1 / x),
    "L2Loss": of_inputs(lambda x: tf.reduce_sum(x * x) / 2),
    "MulNoNan": of_inputs(lambda x, y: _unless_zero(y, x * y)),
    "Xdivy": of_inputs(lambda x, y: _unless_zero(x, x / y)),
    "Xlogy": of_inputs(lambda x, y: _unless_zero(x, x * tf.math.log(y))),
    "Xlog1py": of_inputs(lambda x, y: _unless_zero(x, x * log1p(y))),
    "ApproximateEqual": lambda call: tf.abs(call.inputs[0] - call.inputs[1]) < call.attr("tolerance"),
    "EuclideanNorm": _euclidean_norm,
    "Bucketize": _bucketize,
    "LowerBound": _bound,
    "UpperBound": _bound,
    "InTopK": _in_top_k,
    "InTopKV2": _in_top_k,
    "TopK": lambda call: list(tf.math.top_k(call.inputs[0], call.attr("k"))),
    "LinSpace": of_inputs(_linear_space),
    "Cross": of_inputs(_cross),
    "FakeQuantWithMinMaxArgs": _fake_quantized,
    "FakeQuantWithMinMaxVars": _fake_quantized,
    "FakeQuantWithMinMaxVarsPerChannel": _fake_quantized,
    "BatchNormWithGlobalNormalization": _batch_norm,
}
