"""TensorFlow's ops that take a shape or an index, in `keras.ops`. Those take no size from a tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sigserve.engines.keras.libraries import keras_3
from sigserve.engines.keras.stock.folding import OPEN_SIZE, Size, Sizes, counts_rows, is_known, sizes_of
from sigserve.engines.keras.stock.refusal import Inexpressible

keras = keras_3()
ops = keras.ops


def known(value: Any) -> Any:
    """As plain numbers, for a setting of an operation."""
    if not is_known(value):
        raise Inexpressible(
            OPEN_SIZE if isinstance(value, Sizes) else "takes a setting from a tensor's values"
        )
    return np.asarray(value).tolist()


def reshape(op: Any, x: Any, shape: Any) -> Any:
    sizes = sizes_of(shape)
    traced = op.outputs[0].shape.as_list()
    wanted = [
        fixed or (-1 if isinstance(size, Size) else size) for size, fixed in zip(sizes, traced, strict=True)
    ]
    keeps_rows = bool(sizes) and counts_rows(sizes[0])
    if wanted.count(-1) <= 1:
        return ops.reshape(x, tuple(wanted))
    if keeps_rows and wanted.count(-1) == 2 and x.shape[0] is None:
        return keras.layers.Reshape(tuple(wanted[1:]))(x)
    steps = sizes[1]
    if -1 not in wanted[2:] and isinstance(steps, Size) and steps.tensor is not None and steps.axis == 1:
        # Rows and steps are both open. So each step is looked up by its number.
        corner = (..., *[0] * (len(steps.tensor.shape) - 2))
        ones = ops.ones_like(steps.tensor[corner], "int32")
        firsts = (ops.cumsum(ones, axis=0) - 1) * ops.sum(ones, axis=1, keepdims=True)
        numbers = firsts + ops.cumsum(ones, axis=1) - 1
        return ops.take(ops.reshape(x, (-1, *wanted[2:])), numbers, axis=0)
    raise Inexpressible(OPEN_SIZE)


def zeros(shape: Any, dtype: str) -> Any:
    """Each open size comes from the tensor that has it."""
    sizes = sizes_of(shape)
    result: Any = np.zeros([1 if isinstance(size, Size) else size for size in sizes], dtype)
    for axis, size in enumerate(sizes):
        if isinstance(size, Size):
            along = tuple(-1 if other == axis else 1 for other in range(len(sizes)))
            result = ops.multiply(ops.reshape(size.ones(dtype), along), result)
    return result


def spread(op: Any, x: Any, shape: Any) -> Any:
    if is_known(shape):
        return ops.broadcast_to(x, tuple(known(shape)))
    dtype = op.outputs[0].dtype.name
    return (ops.logical_or if dtype == "bool" else ops.add)(zeros(shape, dtype), x)


def tile(op: Any, x: Any, multiples: Any) -> Any:
    counts = sizes_of(multiples)
    if any(isinstance(count, Size) and size != 1 for count, size in zip(counts, x.shape, strict=True)):
        raise Inexpressible(OPEN_SIZE)
    fixed = [1 if isinstance(count, Size) else count for count in counts]
    tiled = np.tile(x, fixed) if is_known(x) else ops.tile(x, fixed)
    if is_known(multiples):
        return tiled
    marked = np.where([isinstance(count, Size) for count in counts], multiples.marked, 1)
    return spread(op, tiled, Sizes(marked, multiples.table))


def arange(op: Any, start: Any, limit: Any, delta: Any) -> Any:
    (size,) = sizes_of(limit)
    if not isinstance(size, Size) or (known(start), known(delta)) != (0, 1):
        raise Inexpressible(OPEN_SIZE)
    return ops.cumsum(size.ones("int32"), axis=0) - 1


def strided_slice(op: Any, x: Any, begin: Any, end: Any, strides: Any) -> Any:
    index: list[Any] = []
    for place, (start, stop, step) in enumerate(zip(known(begin), known(end), known(strides), strict=True)):
        names = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        has = {name for name in names if op.get_attr(f"{name}_mask") >> place & 1}
        if "ellipsis" in has:
            index.append(Ellipsis)
        elif "new_axis" in has:
            index.append(None)
        elif "shrink_axis" in has:
            index.append(start)
        else:
            index.append(slice(None if "begin" in has else start, None if "end" in has else stop, step))
    return x[tuple(index)]


def block(op: Any, x: Any, begin: Any, size: Any) -> Any:
    pairs = zip(known(begin), known(size), strict=True)
    return x[tuple(slice(start, None if length < 0 else start + length) for start, length in pairs)]


def _along(x: Any, axis: int, index: Any) -> Any:
    return x[(*[slice(None)] * (axis % len(x.shape)), index)]


def unpack(op: Any, x: Any) -> Any:
    return [_along(x, op.get_attr("axis"), number) for number in range(len(op.outputs))]


def split(op: Any, x: Any, axis: Any) -> Any:
    lengths = [each.shape[known(axis)] for each in op.outputs]
    if None in lengths:
        return ops.split(x, len(lengths), known(axis))
    ends = np.cumsum(lengths).tolist()
    return [_along(x, known(axis), slice(end - size, end)) for size, end in zip(lengths, ends, strict=True)]


def squeeze(op: Any, x: Any) -> Any:
    axes = op.get_attr("squeeze_dims") or [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = {axis % len(x.shape) for axis in axes}
    return x[tuple(0 if axis in dropped else slice(None) for axis in range(len(x.shape)))]


def gather(op: Any, x: Any, indices: Any, axis: Any = np.int32(0)) -> Any:  # noqa: B008
    if op.get_attr("batch_dims"):
        raise Inexpressible("gathers with batch_dims")
    return ops.take(x, indices, axis=known(axis))


def resize(op: Any, x: Any, size: Any) -> Any:
    is_bilinear = op.type == "ResizeBilinear"
    if op.get_attr("half_pixel_centers"):
        return ops.image.resize(x, tuple(known(size)), "bilinear" if is_bilinear else "nearest")
    if None in x.shape[1:3]:
        raise Inexpressible("resizes images of an open size as only TensorFlow 1 did")
    # TensorFlow 1 sampled at the corners of pixels. Each axis is a product with fixed weights.
    for equation, old, new in zip(("bhwc,yh->bywc", "bhwc,xw->bhxc"), x.shape[1:3], known(size), strict=True):
        is_aligned = op.get_attr("align_corners") and new > 1
        places = np.arange(new) * ((old - 1) / (new - 1) if is_aligned else old / new)
        if not is_bilinear:
            places = np.floor(places + (0.5 if is_aligned else 0))
        weights = np.maximum(1 - np.abs(np.minimum(places, old - 1)[:, None] - np.arange(old)), 0)
        x = ops.einsum(equation, x, weights.astype("float32"))
    return x


def depth_to_space(op: Any, x: Any) -> Any:
    step, (height, width, depth) = op.get_attr("block_size"), x.shape[1:]
    if None in x.shape[1:] or op.get_attr("data_format") != b"NHWC":
        raise Inexpressible(OPEN_SIZE)
    if op.type == "DepthToSpace":
        parts = (height, width, step, step, depth // step**2)
    else:
        parts = (height // step, step, width // step, step, depth)
    moved = ops.transpose(ops.reshape(x, (-1, *parts)), (0, 1, 3, 2, 4, 5))
    return ops.reshape(moved, (-1, *op.outputs[0].shape[1:]))


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """The rows and columns in which an Embedding keeps a weight of this shape."""
    return math.prod(shape[:-1]), shape[-1] if shape else 1
