"""The ops whose translation by tf2onnx would mean something else, or need a kernel that is not there."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from sigserve.engines.conversion.call import Call, Rewrite, Rewrites, of_inputs
from sigserve.engines.conversion.onnx_parts import images, sorting, spectra
from sigserve.engines.conversion.onnx_parts.native import Natives
from sigserve.engines.conversion.outcome import original_name
from sigserve.engines.conversion.rewrites.arithmetic import expm1, log1p
from sigserve.engines.conversion.values import Blocked, Constant, Symbol, Value, known, sizes_of, symbol, tf

Positions = Callable[[Constant, Symbol], Symbol]
_HALF_OF_INT64 = 2**32
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _gather(call: Call) -> list[Symbol]:
    values, indices, *axis = call.inputs
    if call.attr("batch_dims"):  # tf2onnx flattens them, so that an index may reach into the next row
        size = sizes_of(values)[int(call.constant(2))]
        call.notes.require(indices < tf.cast(size, indices.dtype), "index_out_of_range")
    indices = call.notes.never_negative(indices)
    return call.copy([values, indices, *axis], Tindices=indices.dtype)


def _remainder(natives: Natives, call: Call) -> Symbol:
    """That of FloorMod has the sign of the divisor, and the others that of the dividend."""
    x, y = call.inputs
    spec = tf.TensorSpec((x + y).shape, x.dtype)
    is_floored = call.op.startswith("Floor")
    if x.dtype.is_integer:
        # The processor would trap on these two divisors. Any remainder of a division by 1 is 0.
        if (fixed := known(y)) is None or (fixed <= 0).any():
            call.notes.require(tf.not_equal(y, 0), "division_by_zero")
            y = tf.where(tf.equal(y, 0) | tf.equal(y + 1, 0), tf.ones([], y.dtype), y)
        if is_floored:
            return natives.like(spec, "Mod", [x, y])
        return x - tf.raw_ops.TruncateDiv(x=x, y=y) * y
    rest = natives.like(spec, "Mod", [x, y], fmod=1)
    if not is_floored:
        return rest
    return tf.where(tf.not_equal(rest, 0) & tf.math.logical_xor(rest < 0, y < 0), rest + y, rest)


def _floor_divide(natives: Natives, call: Call) -> Symbol | None:
    """ONNX rounds the quotient of whole numbers towards zero."""
    x, y = call.inputs
    if not x.dtype.is_integer:
        return None
    was_rounded_up = tf.not_equal(_remainder(natives, call), 0) & tf.math.logical_xor(x < 0, y < 0)
    return tf.raw_ops.TruncateDiv(x=x, y=y) - tf.cast(was_rounded_up, x.dtype)


def _truncate_divide(call: Call) -> Symbol | None:
    x, y = call.inputs
    if x.dtype.is_integer:
        return None
    return tf.where(x / y < 0, tf.math.ceil(x / y), tf.floor(x / y))


def _angle(y: Symbol, x: Symbol) -> Symbol:
    """tf2onnx overlooks the sign of a zero, which decides between 0, pi and -pi."""
    y_sign, x_sign = (tf.where((each < 0) | (1 / each < 0), -tf.ones_like(each), 1) for each in (y, x))
    slope = tf.where(tf.equal(tf.abs(y), tf.abs(x)), tf.sign(tf.abs(y)), tf.abs(y / x))
    return y_sign * (x_sign * tf.atan(slope) + (1 - x_sign) * (math.pi / 2))


def _sum(call: Call) -> Symbol | None:
    """ONNX Runtime adds int64 as float64, which holds each half of such a number exactly."""
    x, axes = call.inputs
    if x.dtype != tf.int64 or not axes.shape.num_elements():
        return None
    high = tf.raw_ops.TruncateDiv(x=x, y=tf.constant(_HALF_OF_INT64, tf.int64))
    highs, lows = (
        tf.reduce_sum(half, axes, call.attr("keep_dims")) for half in (high, x - high * _HALF_OF_INT64)
    )
    return highs * _HALF_OF_INT64 + lows


def _product(call: Call) -> None:
    """It multiplies them as float64 too."""
    x, axes = call.inputs
    may_be_sizes = x.op.type == "Shape" or (x.dtype == tf.int32 and x.shape.is_fully_defined())
    if x.dtype.is_integer and not may_be_sizes and axes.shape.num_elements():
        rounded = tf.reduce_prod(tf.cast(x, tf.float64), axes)
        call.notes.require(tf.abs(rounded) < float(min(x.dtype.max, 2**53)), "product_too_large")


def _mean(call: Call) -> Symbol | None:
    """ONNX Runtime gives 0 for the mean of no floats, and rounds that of int64 as float64."""
    x, axes = call.inputs[0], known(call.values[1])
    if axes is None or not axes.size or x.shape.rank is None:
        return None
    count = math.prod(sizes_of(x)[axis] for axis in axes.ravel().tolist())
    if x.dtype == tf.int64:
        return tf.truncatediv(_sum(call), tf.cast(tf.maximum(count, 1), tf.int64))
    if isinstance(count, int) or not x.dtype.is_floating:
        return None
    return call.copy()[0] + tf.where(count > 0, tf.zeros([], x.dtype), tf.constant(math.nan, x.dtype))


def _rounded_quotient(call: Call) -> list[Symbol] | None:
    """TensorFlow multiplies by the reciprocal of a constant, which makes `floor(1.3 / 0.1)` 13 and not 12."""
    (x,) = call.inputs
    if not x.dtype.is_floating or x.op.type not in ("Div", "RealDiv") or known(x.op.inputs[1]) is None:
        return None
    dividend, divisor = x.op.inputs
    return call.copy([dividend * (1 / divisor)])


def _round(call: Call) -> Value:
    return call.values[0] if call.attr("T").is_integer else _rounded_quotient(call)


def _cast(call: Call) -> Value:
    """The optimizers merge two casts, though the first one rounds."""
    (x,), wanted = call.inputs, call.attr("DstT")
    if not tf.is_tensor(x):
        return None
    if wanted.is_integer and (rounded := _rounded_quotient(call)):
        return rounded
    if x.op.type != "Cast":
        return None
    if x.dtype.is_integer and wanted == tf.bool:
        return tf.not_equal(x, 0)
    if x.dtype == tf.float32 and x.op.inputs[0].dtype.is_integer and wanted.is_integer:
        return tf.cast(tf.floor(x), wanted)
    return None


def _band(x: Symbol, below: Symbol, above: Symbol) -> Symbol:
    """tf2onnx multiplies by a mask, which makes NaN of an infinity outside the band."""
    rows, columns = (tf.cast(tf.range(tf.shape(x)[axis]), below.dtype) for axis in (-2, -1))
    offsets = tf.expand_dims(rows, 1) - columns
    is_kept = ((below < 0) | (offsets <= below)) & ((above < 0) | (-offsets <= above))
    return tf.where(is_kept, x, tf.zeros([], x.dtype))


def _stitch(call: Call) -> None:
    """tf2onnx gives a row for each index, also for one that comes twice."""
    indices = tf.concat([tf.reshape(each, [-1]) for each in call.inputs[: call.attr("N")]], 0)
    call.notes.require(tf.reduce_max(tf.concat([[-1], indices], 0)) + 1 >= tf.size(indices), "repeated_index")


def _range(call: Call) -> Symbol | None:
    """ONNX Runtime counts the steps in float64, and so may find one more."""
    start, limit, step = call.inputs
    if not start.dtype.is_floating:
        return None
    call.notes.require(tf.not_equal(step, 0) & ((limit - start) * step >= 0), "range_never_ends")
    count = tf.cast(tf.math.ceil((limit - start) / step), tf.int32)
    return start + tf.cast(tf.range(count), start.dtype) * step


def _logarithm(call: Call) -> Symbol | None:
    """Of a probability, perhaps plus a small number. ONNX Runtime's sigmoid has few right digits near 0."""
    (x,) = call.inputs
    terms = list(x.op.inputs) if x.op.type in ("Add", "AddV2") else [x]
    if all(term.op.type != "Sigmoid" for term in terms):
        return None
    exact = [1 / (1 + tf.exp(-term.op.inputs[0])) if term.op.type == "Sigmoid" else term for term in terms]
    return tf.math.log(sum(exact[1:], exact[0]))


def _transposed_convolution(natives: Natives, call: Call) -> Symbol | None:
    """tf2onnx cannot give a result that is larger than what the filter reaches."""
    shape, kernel, x = call.inputs
    if call.attr("data_format") != "NHWC" or call.attr("padding") == "EXPLICIT" or x.shape.rank != 4:
        return None
    (result,) = call.copy()
    strides, rates = call.attr("strides")[1:3], call.attr("dilations")[1:3]
    wanted = [shape[axis] if result.shape[axis] is None else result.shape[axis] for axis in (1, 2)]
    reached = [
        (length - 1) * stride + (size - 1) * rate + 1
        for length, stride, size, rate in zip(sizes_of(x)[1:3], strides, kernel.shape[:2], rates, strict=True)
    ]
    spare = [full - size for full, size in zip(reached, wanted, strict=True)]
    if all(isinstance(each, int) and each >= 0 for each in spare):
        return result
    inputs = [tf.transpose(x, [0, 3, 1, 2]), tf.transpose(kernel, [3, 2, 0, 1])]
    spec = tf.TensorSpec([x.shape[0], kernel.shape[2], None, None], x.dtype)
    full = natives.like(spec, "ConvTranspose", inputs, strides=strides, dilations=rates)
    top, left = (tf.maximum(each, 0) // 2 if call.attr("padding") == "SAME" else 0 for each in spare)
    padded = tf.pad(full, [[0, 0], [0, 0], [0, strides[0]], [0, strides[1]]])
    cut = tf.transpose(padded[:, :, top : top + wanted[0], left : left + wanted[1]], [0, 2, 3, 1])
    cut.set_shape(result.shape)
    return cut


def _compare_strings(positions: Positions, call: Call) -> Symbol | None:
    """ONNX compares no strings, but it can look one up."""
    if call.attr("T") != tf.string:
        return None
    for fixed, other in (call.values, call.values[::-1]):
        if isinstance(fixed, Constant):
            words, places = np.unique(fixed.array, return_inverse=True)
            found = positions(Constant(call.name, words, tf.string), symbol(other))
            is_equal = tf.equal(found, places.reshape(fixed.array.shape).astype(np.int64))
            return is_equal if call.op == "Equal" else tf.logical_not(is_equal)
    raise Blocked("ONNX cannot compare two strings of which neither is a constant")


def _normal_draws(natives: Natives, call: Call) -> Symbol:
    """tf2onnx would take the mean and the deviation around it to be single numbers."""
    zeros = tf.zeros(call.inputs[0], call.attr("dtype"))
    return natives.like(zeros, "RandomNormalLike", [zeros])


def _as_string(call: Call) -> None:
    if not call.attr("T").is_integer or call.attr("width") != -1:
        raise Blocked("ONNX formats only whole numbers as TensorFlow does")


def _to_number(call: Call) -> None:
    call.differs(
        f'At "{original_name(call.name)}", the file reads the number at the start of a text such as "1x", '
        "which TensorFlow refuses.",
        is_silent=True,
    )


def _for_doubles(formula: Callable[[Symbol], Symbol]) -> Rewrite:
    return lambda call: formula(call.inputs[0]) if call.attr("T") == tf.float64 else None


def _leaky_relu(call: Call) -> Symbol | None:
    (x,) = call.inputs
    return tf.where(x > 0, x, x * call.attr("alpha")) if x.dtype == tf.float64 else None


def rewrites_for(natives: Natives, positions: Positions) -> Rewrites:
    return {
        **spectra.REWRITES,
        **images.rewrites_for(natives),
        **sorting.rewrites_for(natives),
        **dict.fromkeys(("Gather", "GatherV2", "GatherNd"), _gather),
        **dict.fromkeys(("FloorMod", "Mod", "TruncateMod"), functools.partial(_remainder, natives)),
        **dict.fromkeys(("Equal", "NotEqual"), functools.partial(_compare_strings, positions)),
        "FloorDiv": functools.partial(_floor_divide, natives),
        "TruncateDiv": _truncate_divide,
        "Atan2": of_inputs(_angle),
        "Sum": _sum,
        "Prod": _product,
        "Mean": _mean,
        "Cast": _cast,
        "MatrixBandPart": of_inputs(_band),
        "DynamicStitch": _stitch,
        "Range": _range,
        "Log": _logarithm,
        "Erfc": lambda call: 1 - tf.math.erf(call.inputs[0]),
        "RandomStandardNormal": functools.partial(_normal_draws, natives),
        "Round": _round,
        **dict.fromkeys(("Floor", "Ceil", "Rint"), _rounded_quotient),
        "Relu": lambda call: tf.maximum(call.inputs[0], 0) if call.attr("T").is_integer else None,
        "Conv2DBackpropInput": functools.partial(_transposed_convolution, natives),
        "AsString": _as_string,
        "StringToNumber": _to_number,
        "Elu": _for_doubles(lambda x: tf.where(x < 0, expm1(x), x)),
        "Selu": _for_doubles(lambda x: _SELU_SCALE * tf.where(x < 0, _SELU_ALPHA * expm1(x), x)),
        "Softplus": _for_doubles(lambda x: tf.nn.relu(x) + log1p(tf.exp(-tf.abs(x)))),
        "Softsign": _for_doubles(lambda x: x / (1 + tf.abs(x))),
        "LeakyRelu": _leaky_relu,
        "Tan": _for_doubles(lambda x: tf.sin(x) / tf.cos(x)),
        "Sinh": _for_doubles(lambda x: (expm1(x) - expm1(-x)) / 2),
        "Cosh": _for_doubles(lambda x: (tf.exp(x) + tf.exp(-x)) / 2),
    }
