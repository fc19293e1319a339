"""Resizing and colours, exactly as TensorFlow computes them."""

from __future__ import annotations

import numpy as np

from sigserve.engines.conversion.call import Call, Rewrites, of_inputs
from sigserve.engines.conversion.values import Blocked, Constant, Symbol, known, sizes_of, tf


def _images(call: Call) -> Symbol:
    images = tf.identity(call.inputs[0])
    images.set_shape([None] * 4)
    return images


def _bilinear(call: Call) -> list[Symbol]:
    """Its result is float32 whatever it is given."""
    images, size = call.inputs
    return call.copy(
        [tf.cast(images, tf.float32), size if size.shape == [2] else tf.reshape(size, [2])], T=tf.float32
    )


def _nearest(call: Call) -> Symbol:
    """The formats round some positions to the other neighbour, so the rows and columns are picked here."""
    images, size = _images(call), call.inputs[1]
    fixed, aligned = known(size), call.attr("align_corners")
    before = images.shape[1:3]
    only_repeats = fixed is not None and before.is_fully_defined() and not (fixed % before.as_list()).any()
    if only_repeats and not aligned:
        return tf.raw_ops.ResizeNearestNeighbor(images=images, size=size)
    for axis in (1, 2):
        old, new = sizes_of(images)[axis], size[axis - 1] if fixed is None else int(fixed[axis - 1])
        places = tf.cast(tf.range(new), tf.float32)
        if aligned:
            scale = tf.cast(old - 1, tf.float32) / tf.cast(tf.maximum(new - 1, 1), tf.float32)
            sources = places * scale + 0.5
        else:
            offset = 0.5 if call.attr("half_pixel_centers") else 0.0
            sources = (places + offset) * (tf.cast(old, tf.float32) / tf.cast(new, tf.float32))
        images = tf.gather(images, tf.minimum(tf.cast(sources, tf.int32), old - 1), axis=axis)
    return images


def _by_matrices(call: Call) -> Symbol:
    """The other methods weight rows and then columns. Resizing an identity matrix shows the weights."""
    images = tf.cast(_images(call), tf.float32)
    if not images.shape[1:3].is_fully_defined():
        raise Blocked("this method of resizing needs images of a fixed size")
    for axis in (1, 2):
        old = images.shape[axis]
        # The other axis is left as it is: one pixel, with a scale of 1 and no shift.
        values = [Constant(call.name, np.eye(old).reshape(1, old, 1, old), tf.float32)]
        for slot, neutral in zip(range(1, len(call.values)), (1, 1, 0), strict=False):
            values.append(
                Constant(call.name, [call.constant(slot)[axis - 1], neutral], call.values[slot].dtype)
            )
        weights = call.with_values(values).computed()[0].array[0, :, 0]
        order = [0, 3, 2, 1] if axis == 1 else [0, 1, 3, 2]
        images = tf.transpose(tf.matmul(tf.transpose(images, order), weights.T), order)
    return images


def _to_hsv(images: Symbol) -> Symbol:
    red, green, blue = tf.unstack(images, 3, -1)
    value = tf.reduce_max(images, -1)
    spread = value - tf.reduce_min(images, -1)
    zero = tf.zeros([], images.dtype)
    sixths = tf.where(tf.equal(green, value), (blue - red) / spread + 2, (red - green) / spread + 4)
    hue = tf.where(spread > 0, tf.where(tf.equal(red, value), (green - blue) / spread, sixths) / 6, zero)
    return tf.stack([tf.where(hue < 0, hue + 1, hue), tf.where(value > 0, spread / value, zero), value], -1)


def _to_rgb(images: Symbol) -> Symbol:
    hue, saturation, value = tf.split(images, 3, -1)
    sixths = hue * 6
    pure = tf.concat([tf.abs(sixths - 3) - 1, 2 - tf.abs(sixths - 2), 2 - tf.abs(sixths - 4)], -1)
    return (1 - saturation + saturation * tf.clip_by_value(pure, 0, 1)) * value


def _saturated(images: Symbol, scale: Symbol) -> Symbol:
    hue, saturation, value = tf.split(_to_hsv(images), 3, -1)
    return _to_rgb(tf.concat([hue, tf.clip_by_value(saturation * scale, 0, 1), value], -1))


REWRITES: Rewrites = {
    "ResizeBilinear": _bilinear,
    "ResizeNearestNeighbor": _nearest,
    "ResizeArea": _by_matrices,
    "ResizeBicubic": _by_matrices,
    "ScaleAndTranslate": _by_matrices,
    "RGBToHSV": of_inputs(_to_hsv),
    "HSVToRGB": of_inputs(_to_rgb),
    "AdjustSaturation": of_inputs(_saturated),
}
