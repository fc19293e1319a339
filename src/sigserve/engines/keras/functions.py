"""The function that each name of the allow-list stood for, in the Keras and TensorFlow that wrote a file."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from sigserve.engines.keras.libraries import keras_2, keras_3, tf
from sigserve.formats.keras.era import DATA_FORMATS, Era
from sigserve.formats.keras.lambdas import allowed
from sigserve.formats.keras.lambdas.arithmetic import NUMERIC

# Names that Keras, NumPy and TensorFlow have dropped, and what does the same today.
_RENAMED = {
    "K.lesser": "K.less",
    "K.lesser_equal": "K.less_equal",
    "K.slice": "tf.slice",
    "K.logsumexp": "tf.reduce_logsumexp",
    "K.variable": "K.constant",
    "np.float": "np.float64",
    "np.float_": "np.float64",
    "np.int": "np.int64",
    "tf.mul": "tf.multiply",
    "tf.neg": "tf.negative",
    "tf.pack": "tf.stack",
    "tf.sub": "tf.subtract",
    "tf.unpack": "tf.unstack",
}
_DIFFER_ON_THEANO = allowed.words(
    "conv1d conv2d conv2d_transpose conv3d depthwise_conv2d pool2d pool3d separable_conv2d"
)
_KERAS_1_KEYWORDS = {
    "std": "stddev",
    "dim": "axis",
    "low": "minval",
    "high": "maxval",
    "border_mode": "padding",
}


def call_listed(path: str, args: tuple[Any, ...], kwargs: dict[str, Any], era: Era) -> Any:
    if path == "len" and tf.is_tensor(args[0]):  # as AutoGraph rewrote it
        return tf.shape(args[0])[0] if args[0].shape[0] is None else args[0].shape[0]
    if path in NUMERIC:
        return NUMERIC[path](*args)
    if not allowed.is_function(path):
        raise ValueError(f"{path} is not on the allow-list")
    path = _RENAMED.get(path, path)
    if path.startswith("K."):
        return _call_backend(path[2:], args, kwargs, era)
    if path in ("tf.concat", "tf.split") and args and isinstance(args[0], int) and not kwargs:
        args = args[::-1]  # before TensorFlow 1, the axis came first
    if path.startswith("keras.applications.") and len(args) == 1:
        kwargs = {**kwargs, "data_format": kwargs.get("data_format") or era.data_format}
    candidates = _candidates(path, era)
    if not candidates:
        raise ValueError(f"this TensorFlow has no {path}")
    fitting = (each for each in candidates if _takes(each, args, kwargs))
    return next(fitting, candidates[0])(*args, **kwargs)


def _candidates(path: str, era: Era) -> list[Callable[..., Any]]:
    root, *rest = path.split(".")
    if root == "tf":
        # Some names mean different things in TensorFlow 1 and 2, so the writer's release comes first.
        roots = [tf, tf.compat.v1] if era.ran_on((2,)) else [tf.compat.v1, tf]
        if len(rest) == 1:  # TensorFlow 2 moved many functions to tf.math
            roots += [each.math for each in roots]
    elif root == "ops":
        roots = [keras_3().ops]
    elif root == "keras":
        roots = [keras_3() if era.is_keras_3 or rest[0] == "random" else keras_2()]
    else:
        roots = [{"np": np, "math": math}[root]]
    found = (reduce(lambda owner, name: getattr(owner, name, None), rest, each) for each in roots)
    return [each for each in found if callable(each)]


def _takes(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def _call_backend(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], era: Era) -> Any:
    if era.is_theano and name in _DIFFER_ON_THEANO:
        raise ValueError(f"K.{name} computes something else on Theano")
    function = getattr(keras_2().backend, name)
    if name == "batch_dot" and era.has_old_batch_dot:
        function = old_batch_dot
    elif name == "resize_images" and era.has_old_upsampling:
        function = old_resize_images
    elif name in ("eye", "ones", "zeros"):  # K makes a variable of these
        function = partial(_filled, getattr(tf, name), era.floatx)
    kwargs = {_KERAS_1_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
    if "dim_ordering" in kwargs:
        kwargs["data_format"] = kwargs.pop("dim_ordering")
    bound = inspect.signature(function).bind(*args, **kwargs)
    if "data_format" in bound.signature.parameters:
        given = bound.arguments.get("data_format") or "default"
        bound.arguments["data_format"] = (
            era.data_format if given == "default" else DATA_FORMATS.get(given, given)
        )
    return function(*bound.args, **bound.kwargs)


def _filled(make: Any, floatx: str, shape: Any, dtype: str | None = None, name: str | None = None) -> Any:
    return make(shape, dtype=dtype or floatx)


def switch(condition: Any, branches: list[Any], era: Era) -> Any:
    """`K.switch` between two values. Theano took plain numbers too."""
    like = next(filter(tf.is_tensor, branches), tf.cast(condition, "float32"))
    tensors = [each if tf.is_tensor(each) else tf.zeros_like(like) + each for each in branches]
    if condition.shape.rank == 1 and (era.is_standalone or not era.ran_on((2, 2))):
        return tf.compat.v1.where(condition, *tensors)  # a vector chose rows, and now chooses columns
    return keras_2().backend.switch(condition, *tensors)


def dot_axes(axes: Any, inputs: Any) -> list[int]:
    """A non-negative axis for each of the two inputs. A config may give one number for both."""
    pair = [axes, axes] if isinstance(axes, int) else axes
    return [axis % tensor.shape.rank for axis, tensor in zip(pair, inputs, strict=True)]


def old_batch_dot(x: Any, y: Any, axes: Any = None) -> Any:
    """A matrix product over the last two axes, with `axes` choosing only whether to transpose."""
    ranks = x.shape.rank, y.shape.rank
    if axes is None:
        axes = (ranks[0] - 1, ranks[1] - 2) if ranks != (2, 2) else (1, 1)
    first, second = (axes, axes) if isinstance(axes, int) else axes
    if ranks == (2, 2):
        return tf.reduce_sum((x if first == second else tf.transpose(x)) * y, second)[:, None]
    rank, gap = max(ranks), abs(ranks[0] - ranks[1])
    # The input of lower rank gets trailing axes of size 1, which are squeezed out of the product again.
    x, y = (each[(..., *[None] * (rank - each.shape.rank))] for each in (x, y))
    product = tf.matmul(x, y, adjoint_a=first != rank - 1, adjoint_b=second == rank - 1)
    if gap:
        start = sum(ranks) - 3 if ranks[0] > ranks[1] else ranks[0] - 1
        product = tf.squeeze(product, list(range(start, start + gap)))
    return product[:, None] if product.shape.rank == 1 else product


def old_resize_images(
    x: Any, height_factor: int, width_factor: int, data_format: str, interpolation: str = "nearest"
) -> Any:
    """It sampled at the corners of pixels, where TensorFlow 2 samples at their centres."""
    if interpolation == "nearest":
        return keras_2().backend.resize_images(x, height_factor, width_factor, data_format)
    if data_format == "channels_first":
        moved = tf.transpose(x, (0, 2, 3, 1))
        resized = old_resize_images(moved, height_factor, width_factor, "channels_last", interpolation)
        return tf.transpose(resized, (0, 3, 1, 2))
    height, width = (x.shape[axis] or tf.shape(x)[axis] for axis in (1, 2))
    return tf.compat.v1.image.resize_bilinear(x, [height * height_factor, width * width_factor])


def call_method(name: str, tensor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The methods of NumPy's arrays, which Theano and JAX gave their tensors."""
    if name not in allowed.TENSOR_METHODS:
        raise ValueError(f".{name} is not on the allow-list")
    if isinstance(tensor, np.ndarray | np.generic):
        return getattr(tensor, name)(*args, **kwargs)
    # Axes and sizes come as one sequence or as separate arguments.
    listed = list(args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args)
    if name == "dimshuffle":  # Theano's transpose, in which "x" adds an axis
        moved = tf.transpose(tensor, [axis for axis in listed if axis != "x"])
        return moved[tuple(None if axis == "x" else slice(None) for axis in listed)]
    if name in ("reshape", "transpose"):
        return getattr(tf, name)(tensor, listed or None, **kwargs)
    return getattr(keras_2().backend, "cast" if name == "astype" else name)(tensor, *args, **kwargs)
