"""Ops on images that ONNX Runtime would refuse, or get wrong, at some sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from sigserve.engines.conversion.call import Call, Rewrites
from sigserve.engines.conversion.onnx_parts.native import Natives
from sigserve.engines.conversion.rewrites import windows
from sigserve.engines.conversion.rewrites.indices import require_below
from sigserve.engines.conversion.values import Symbol, known, sizes_of, tf


def _needs_own_padding(call: Call, window: list[int]) -> bool:
    """Where sizes are open, the runtime pads by itself, unless the window is dilated or leaves gaps."""
    x = call.inputs[0]
    if (call.attr("padding"), call.attr("data_format"), x.shape.rank) != ("SAME", "NHWC", 4):
        return False
    if x.dtype == tf.float64 or x.shape[1:3].is_fully_defined():
        return False
    leaves_gaps = any(stride > size for stride, size in zip(call.attr("strides")[1:3], window, strict=True))
    return leaves_gaps or max(call.attr("dilations") or [1]) > 1


def _convolution(call: Call) -> Symbol | None:
    x, kernel = call.inputs
    if not kernel.shape[:2].is_fully_defined():
        return None
    window = kernel.shape[:2].as_list()
    if not _needs_own_padding(call, window):
        return None
    strides, rates = call.attr("strides"), call.attr("dilations")
    padded = windows.padded(call, x, window, rates[1:3])
    convolve = getattr(tf.raw_ops, call.op)
    return convolve(input=padded, filter=kernel, strides=strides, padding="VALID", dilations=rates)


def _pool(call: Call) -> Symbol | None:
    (x,), window = call.inputs, call.attr("ksize")[1:3]
    if not _needs_own_padding(call, window):
        return None
    strides = call.attr("strides")
    if call.op == "MaxPool":
        return tf.nn.max_pool2d(windows.padded(call, x, window, (1, 1), -np.inf), window, strides, "VALID")
    total, share = (
        tf.nn.avg_pool2d(windows.padded(call, each, window, (1, 1)), window, strides, "VALID")
        for each in (x, tf.ones_like(x[:1, :, :, :1]))
    )
    return total / share


def _bilinear(natives: Natives, call: Call) -> Symbol | None:
    """tf2onnx gives fixed sizes as a scale, and one that is a little too small loses a pixel."""
    images, size = call.inputs[0], known(call.values[1])
    if size is None or images.shape.rank != 4 or not images.shape[1:3].is_fully_defined():
        return None
    before = np.array(images.shape[1:3].as_list(), np.float64)
    if ((size / before).astype(np.float32) * before >= size).all():
        return None
    mode = "half_pixel" if call.attr("half_pixel_centers") else "asymmetric"
    if call.attr("align_corners"):
        mode = "align_corners"
    planes = tf.transpose(tf.cast(images, tf.float32), [0, 3, 1, 2])
    sizes = tf.cast(tf.stack([*sizes_of(planes)[:2], *size.tolist()]), tf.int64)
    spec = tf.TensorSpec([*planes.shape[:2], *size.tolist()], tf.float32)
    inputs = [planes, None, None, sizes]
    resized = natives.like(spec, "Resize", inputs, mode="linear", coordinate_transformation_mode=mode)
    return tf.transpose(resized, [0, 2, 3, 1])


def _places(start: Symbol, end: Symbol, length: Symbol, count: Symbol) -> tuple[Symbol, Symbol]:
    """Where each box samples one axis, and whether that is inside the image. The steps are TensorFlow's."""
    last, steps = tf.cast(length - 1, tf.float32), tf.cast(count - 1, tf.float32)
    spaced = start * last + tf.cast(tf.range(count), tf.float32) * (
        (end - start) * last / tf.maximum(steps, 1)
    )
    places = tf.where(count > 1, spaced, 0.5 * (start + end) * last)
    is_inside = (places >= 0) & (places <= last)
    return tf.where(is_inside, places, 0.0), is_inside


def _crop_and_resize(call: Call) -> Symbol:
    """ONNX Runtime overlooks a box where the crop is as large as the image, and picks other neighbours."""
    images, boxes, owners, size = call.inputs
    batch, height, width, depth = sizes_of(images)
    require_below(call, owners, batch)
    top, left, bottom, right = tf.split(boxes, 4, 1)
    rows, rows_inside = _places(top, bottom, height, size[0])
    columns, columns_inside = _places(left, right, width, size[1])
    rows, columns = rows[:, :, None], columns[:, None, :]
    pixels = tf.reshape(tf.cast(images, tf.float32), [-1, depth])

    def at(row: Symbol, column: Symbol) -> Symbol:
        line = owners[:, None, None] * height + tf.cast(row, tf.int32)
        return tf.gather(pixels, line * width + tf.cast(column, tf.int32))

    def between(value_at: Callable[[Symbol], Symbol], places: Symbol) -> Symbol:
        before, share = tf.floor(places), places - tf.floor(places)
        if call.attr("method") == "nearest":
            return value_at(before + tf.cast(share >= 0.5, tf.float32))
        first = value_at(before)
        return first + (value_at(tf.math.ceil(places)) - first) * share[..., None]

    crops = between(lambda row: between(functools.partial(at, row), columns), rows)
    is_inside = rows_inside[:, :, None] & columns_inside[:, None, :]
    crops = tf.where(is_inside[..., None], crops, call.attr("extrapolation_value"))
    crops.set_shape(call.copy()[0].shape)
    return crops


def rewrites_for(natives: Natives) -> Rewrites:
    return {
        **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative"), _convolution),
        **dict.fromkeys(("MaxPool", "AvgPool"), _pool),
        "CropAndResize": _crop_and_resize,
        "ResizeBilinear": functools.partial(_bilinear, natives),
    }
