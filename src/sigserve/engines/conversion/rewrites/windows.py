"""Ops over the windows of an image, as one slice for each place in the window.

That is slower than a kernel of their own, so convolution and pooling are written so only for float64.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from sigserve.engines.conversion.call import Call, Rewrites
from sigserve.engines.conversion.values import Blocked, Symbol, sizes_of, tf


def padded(call: Call, x: Symbol, window: Sequence[int], rates: Sequence[int], fill: float = 0) -> Symbol:
    """The image with the border that the op's `padding` stands for."""
    paddings = [
        _padding(call, axis, sizes_of(x)[axis], (size - 1) * rate + 1, call.attr("strides")[axis])
        for axis, (size, rate) in enumerate(zip(window, rates, strict=True), 1)
    ]
    return tf.pad(x, [[0, 0], *map(list, paddings), [0, 0]], constant_values=tf.constant(fill, x.dtype))


def _slices(
    call: Call, x: Symbol, window: Sequence[int], rates: Sequence[int], fill: float = 0
) -> list[Symbol]:
    """What each place of the window sees, row by row."""
    if call.attr("data_format") not in ("NHWC", None):
        raise Blocked("it has its channels first")
    x, strides = padded(call, x, window, rates, fill), call.attr("strides")[1:3]
    ends = [
        length - (size - 1) * rate for length, size, rate in zip(sizes_of(x)[1:3], window, rates, strict=True)
    ]
    starts = itertools.product(
        *(range(0, size * rate, rate) for size, rate in zip(window, rates, strict=True))
    )
    return [
        x[:, top : top + ends[0] : strides[0], left : left + ends[1] : strides[1]] for top, left in starts
    ]


def _padding(call: Call, axis: int, length: Any, reach: int, stride: int) -> Sequence[Any]:
    if call.attr("padding") == "VALID":
        return 0, 0
    if call.attr("padding") == "EXPLICIT":
        return list(call.attr("explicit_paddings")[2 * axis : 2 * axis + 2])
    total = (length - 1) // stride * stride + reach - length
    total = max(total, 0) if isinstance(total, int) else tf.maximum(total, 0)
    return total // 2, total - total // 2


def _with_filter(call: Call, rates: str, fill: float = 0) -> list[tuple[Symbol, Symbol]]:
    """Each slice with its part of the filter."""
    x, kernel = call.inputs
    window = kernel.shape[:2].as_list()
    parts = tf.unstack(tf.reshape(kernel, [-1, *kernel.shape[2:]]))
    return list(zip(_slices(call, x, window, call.attr(rates)[1:3], fill), parts, strict=True))


def _convolution(call: Call) -> Symbol | None:
    if call.inputs[0].dtype != tf.float64:
        return None
    pairs = _with_filter(call, "dilations")
    if call.op == "Conv2D":
        return tf.add_n([tf.matmul(seen, weights) for seen, weights in pairs])
    total = tf.add_n([tf.expand_dims(seen, -1) * weights for seen, weights in pairs])
    return tf.reshape(total, [*sizes_of(total)[:3], pairs[0][1].shape.num_elements()])


def _require_whole_window(call: Call) -> None:
    """The formats pool what there is of an image that is smaller than the window."""
    (x,) = call.inputs
    if call.attr("padding") == "VALID" and x.shape.rank:
        for length, size in zip(sizes_of(x), call.attr("ksize"), strict=True):
            if size > 1 and not isinstance(length, int):
                call.notes.require(length >= size, "smaller_than_the_window")


def _average(call: Call) -> Symbol | None:
    (x,), window = call.inputs, call.attr("ksize")[1:3]
    _require_whole_window(call)
    if x.dtype != tf.float64:
        return None
    return tf.add_n(_slices(call, x, window, (1, 1))) / tf.add_n(
        _slices(call, tf.ones_like(x), window, (1, 1))
    )


def _dilation(call: Call) -> Symbol:
    pairs = _with_filter(call, "rates", call.inputs[0].dtype.min)
    return functools.reduce(tf.maximum, (seen + weights for seen, weights in pairs))


def _patches(call: Call) -> Symbol:
    (x,), window = call.inputs, call.attr("ksizes")[1:3]
    return tf.concat(_slices(call, x, window, call.attr("rates")[1:3]), 3)


def _max_pool(call: Call) -> Symbol | None:
    """TensorFlow can also pool channels, which the converters overlook."""
    (x,), channels = call.inputs, call.attr("ksize")[3]
    _require_whole_window(call)
    if call.attr("data_format") != "NHWC" or channels == 1:
        return None
    *others, depth = sizes_of(x)
    return tf.reduce_max(tf.reshape(x, [*others, depth // channels, channels]), 4)


REWRITES: Rewrites = {
    "Conv2D": _convolution,
    "DepthwiseConv2dNative": _convolution,
    "AvgPool": _average,
    "MaxPool": _max_pool,
    "Dilation2D": _dilation,
    "ExtractImagePatches": _patches,
}
