"""The shapes and types of an expression, as far as they can be had without TensorFlow.

They are only shown. What runs takes its shapes from the real tensors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import Any

from sigserve.formats.keras.lambdas import allowed, products
from sigserve.formats.keras.lambdas.arithmetic import MOST_ITEMS, NUMERIC, operate
from sigserve.formats.keras.lambdas.expression import (
    EACH,
    MAP,
    Calculator,
    Call,
    Expression,
    TensorType,
    leaves_of,
    substitute,
)
from sigserve.formats.keras.lambdas.refusal import Refused, Undecided

Size = int | None
UNKNOWN = object()
"""Not even known to be a tensor."""
_RUNTIME_SIZE = TensorType((), "int32")
"""A size that is read while the model runs."""
_SAME_SHAPE = allowed.UNARY | allowed.ACTIVATIONS
_SAME_SHAPE |= allowed.words("""clip clip_by_value cumsum dropout flip_left_right l2_normalize lrn normalize
    local_response_normalization ones_like per_image_standardization preprocess_input reverse zeros_like""")
_INDICES = ("argmax", "argmin")
MISFITS = (ArithmeticError, LookupError, TypeError, ValueError, AttributeError, Refused)
"""What inference raises on values that it was not written for. The shape then stays unknown."""


def broadcast(values: Iterable[Any], dtype: str | None = None) -> TensorType:
    values = [value for value in values if not isinstance(value, int | float)]
    tensors = [value for value in values if isinstance(value, TensorType)]
    dtype = dtype or next((tensor.dtype for tensor in tensors if tensor.dtype), None)
    if len(tensors) < len(values) or any(tensor.shape is None for tensor in tensors):
        return TensorType(None, dtype)
    columns = zip_longest(*((tensor.shape or ())[::-1] for tensor in tensors), fillvalue=1)
    return TensorType(tuple(map(_broadcast_size, columns))[::-1], dtype)


def _broadcast_size(sizes: tuple[Size, ...]) -> Size:
    larger = [size for size in sizes if size is not None and size != 1]
    return max(larger, default=None if None in sizes else 1)


def total(combine: Callable[[list[int]], int], sizes: Iterable[Size]) -> Size:
    """The sum or the product of the sizes, or None if one is unknown."""
    listed = list(sizes)
    return None if None in listed else combine([size or 0 for size in listed])


def concatenated(parts: list[TensorType], axis: int) -> TensorType:
    columns = list(zip(*(_sizes(part) for part in parts), strict=True))
    sizes = [next((size for size in column if size is not None), None) for column in columns]
    sizes[axis] = total(sum, columns[axis])
    return TensorType(tuple(sizes), parts[0].dtype)


def reshaped(sizes: tuple[Size, ...] | None, target: Iterable[Any]) -> tuple[Size, ...]:
    wanted = [size if isinstance(size, int) else None for size in target]
    have, rest = total(math.prod, sizes or [None]), total(math.prod, [size for size in wanted if size != -1])
    remaining = have // rest if have is not None and rest else None
    return tuple(remaining if size == -1 else size for size in wanted)


def _sizes(tensor: Any) -> list[Size]:
    return list(tensor.shape)


def _argument(call: Call, place: int, *names: str, default: Any = None) -> Any:
    named = (call.kwargs[name] for name in names if name in call.kwargs)
    return call.args[place] if place < len(call.args) else next(named, default)


class Inference(Calculator):
    """Computes with a TensorType for each tensor, and with UNKNOWN where it cannot tell."""

    def known(self, value: Any) -> Any:
        def certain(leaf: Any) -> Any:
            if leaf is UNKNOWN:
                raise Undecided
            return leaf

        return substitute(self.value_of(value), certain)

    def calculate(self, expression: Expression, call: Call) -> Any:
        if expression.kind == "held":
            return expression.held
        if expression.kind == "apply" and expression.args[0].kind == "held":
            return call.args[0](*call.args[1:], **call.kwargs)
        try:
            return self._infer(expression, call)
        except MISFITS:
            return UNKNOWN

    def choose(self, name: str, condition: Any, branches: list[Any]) -> Any:
        first, second = self.value_of(branches)
        if first == second:
            return first
        if isinstance(first, TensorType) and isinstance(second, TensorType):
            return TensorType(None, first.dtype or second.dtype)
        return UNKNOWN

    def _infer(self, expression: Expression, call: Call) -> Any:
        kind, name = expression.kind, expression.name
        first = _argument(call, 0, "x", "input", "tensor", "shape", "images", "logits")
        leaves = leaves_of(tuple(call))
        if name == EACH and kind == "call":
            return _indexed(first, 0)
        if name == MAP and kind == "call":
            return TensorType((self.values[expression.args[1].args[0]].shape[0], *first.shape), first.dtype)
        if name == "@":
            return _tensor_function("tf", "matmul", first, call)
        if name == "_keras_mask":
            return UNKNOWN
        if kind == "operator" and any(isinstance(arg, TensorType) for arg in call.args):
            return broadcast(call.args, "bool" if name in ("<", "<=", "==", "!=", ">", ">=") else None)
        if kind == "operator":
            return UNKNOWN if UNKNOWN in leaves else operate(name, *call.args)
        if kind == "index":
            return _indexed(first, call.args[1]) if isinstance(first, TensorType) else first[call.args[1]]
        if name in ("shape", "_keras_shape", "K.int_shape"):
            return tuple(first.shape)
        if name in ("dtype", "K.dtype"):
            return first.dtype or UNKNOWN
        if kind != "call":
            return UNKNOWN
        if name in NUMERIC and not isinstance(first, TensorType):
            return NUMERIC[name](*call.args)
        if name == "len":
            return _sizes(first)[0]
        if name in NUMERIC:
            return first if name == "abs" else UNKNOWN
        space, _, function = name.rpartition(".")
        if space in ("np", "math") and not any(isinstance(leaf, TensorType) for leaf in leaves):
            return _constant(function, call)
        return _tensor_function(space, function.removeprefix("reduce_"), first, call)


def _constant(function: str, call: Call) -> Any:
    if function in ("sqrt", "log", "exp", "prod", "floor", "ceil") and not call.kwargs:
        result = getattr(math, function)(*(list(a)[:64] if function == "prod" else a for a in call.args))
        return result if isinstance(result, int | float) else UNKNOWN
    return UNKNOWN


def _indexed(tensor: TensorType, index: Any) -> TensorType:
    parts = list(index) if isinstance(index, tuple) else [index]
    if tensor.shape is None or any(part is UNKNOWN or isinstance(part, list) for part in parts):
        return TensorType(None, tensor.dtype)
    rest, sizes = _sizes(tensor), list[Size]()
    # The number of axes that an ellipsis stands for.
    spanned = len(rest) - sum(part is not None and part is not Ellipsis for part in parts)
    for part in parts:
        if part is Ellipsis:
            sizes, rest = sizes + rest[:spanned], rest[spanned:]
        elif part is None:
            sizes.append(1)
        elif isinstance(part, slice):
            size, bounds = rest.pop(0), (part.start, part.stop, part.step)
            is_fixed = all(bound is None or isinstance(bound, int) for bound in bounds)
            sizes.append(len(range(size)[part]) if is_fixed and size is not None else None)
        elif isinstance(part, int) or part == _RUNTIME_SIZE:
            rest.pop(0)
        else:
            return TensorType(None, tensor.dtype)
    return TensorType((*sizes, *rest), tensor.dtype)


def _tensor_function(space: str, name: str, first: Any, call: Call) -> Any:
    if name == "shape":
        # A list, so that each size can be followed; but a loop over it is a loop over a tensor.
        return [_RUNTIME_SIZE if size is None else size for size in first.shape]
    if name == "ndim":
        return len(first.shape)
    if name in ("random_normal", "random_uniform", "normal", "uniform", "truncated_normal", "ones", "zeros"):
        return TensorType(reshaped(None, first), call.kwargs.get("dtype", "float32"))
    if name in allowed.BINARY | allowed.PREDICATES and space != "keras.layers":
        return broadcast(call.args, "bool" if name in allowed.PREDICATES else None)
    if name in ("concat", "concatenate", "stack"):
        is_keras = space in ("K", "keras.layers")
        axis = _argument(call, 1, "axis", default=-1 if is_keras and name == "concatenate" else 0)
        return concatenated([_expanded(part, axis) if name == "stack" else part for part in first], axis)
    if name == "bias_add":
        return first
    if name in ("cast", "to_float"):
        dtype = _argument(call, 1, "dtype", default="float32")
        dtype = str(getattr(dtype, "path", dtype)).removeprefix("np.")
        return TensorType(getattr(first, "shape", None), dtype)
    if name in _SAME_SHAPE and isinstance(first, TensorType):
        return first
    if name in allowed.REDUCTIONS or name in _INDICES:
        return _reduced(space, name, first, call)
    if name in ("add", "average", "maximum", "minimum", "multiply", "subtract", "add_n"):
        return broadcast(first)
    if name == "where" and len(call.args) == 3 and _sizes(first) and len(first.shape) > 1:
        return broadcast(call.args, getattr(call.args[1], "dtype", None))
    if name == "range" and space == "tf":
        return _range(call)
    if name == "einsum":
        sizes = products.einsum(first, [_sizes(each) for each in call.args[1:]])
        return TensorType(tuple(sizes), call.args[1].dtype)
    if name in ("matmul", "dot", "batch_dot", "tensordot"):
        return TensorType(_product(space, name, call), first.dtype)
    if name in ("split", "unstack"):
        return _parts(name, first, call)
    return TensorType(tuple(_rearranged(space, name, _sizes(first), call)), first.dtype)


def _product(space: str, name: str, call: Call) -> tuple[Size, ...] | None:
    if any(each.shape is None for each in call.args[:2]):
        return None
    left, right = map(_sizes, call.args[:2])
    if name == "matmul":
        keys = (("transpose_a", "adjoint_a"), ("transpose_b", "adjoint_b"))
        transposes = [_argument(call, place, *names) for place, names in enumerate(keys, 2)]
        return tuple(products.matrix_product(left, right, transposes))
    if name == "dot":
        return tuple(products.dot(left, right))
    axes = _argument(call, 2, "axes", default=2 if name == "tensordot" else None)
    return tuple((products.tensor_dot if name == "tensordot" else products.batch_dot)(left, right, axes))


def _range(call: Call) -> TensorType:
    start, limit = _argument(call, 0, "start"), _argument(call, 1, "limit")
    bounds = [*([0, start] if limit is None else [start, limit]), _argument(call, 2, "delta", default=1)]
    if not all(isinstance(each, int) for each in bounds):
        return TensorType((None,))
    return TensorType((len(range(*bounds)),), call.kwargs.get("dtype", "int32"))


def _expanded(tensor: TensorType, axis: int) -> TensorType:
    sizes = _sizes(tensor)
    sizes.insert(axis % (len(sizes) + 1), 1)
    return TensorType(tuple(sizes), tensor.dtype)


def _reduced(space: str, name: str, tensor: TensorType, call: Call) -> TensorType:
    usual_axis, dtype = None, tensor.dtype
    if name in _INDICES:  # the libraries differ in their defaults
        usual_axis = {"K": -1, "ops": None}.get(space, 0)
        dtype = "int32" if space == "ops" else "int64"
    if tensor.shape is None:
        return TensorType(None, dtype)
    axis = _argument(call, 1, "axis", "reduction_indices", default=usual_axis)
    rank = len(tensor.shape)
    axes = range(rank) if axis is None else _axes(axis, rank)
    if _argument(call, 2, "keepdims", "keep_dims") is True:
        return TensorType(tuple(1 if a in axes else size for a, size in enumerate(tensor.shape)), dtype)
    return TensorType(tuple(size for a, size in enumerate(tensor.shape) if a not in axes), dtype)


def _axes(given: Any, rank: int) -> list[int]:
    return [axis % rank for axis in ([given] if isinstance(given, int) else given)]


def _parts(name: str, tensor: TensorType, call: Call) -> list[TensorType]:
    sizes, axis = _sizes(tensor), _argument(call, 2, "axis", default=0)
    if name == "unstack":
        part = TensorType(tuple(sizes[:axis] + sizes[axis:][1:]), tensor.dtype)
        return [part] * min(sizes[axis], MOST_ITEMS)
    number = _argument(call, 1, "num_or_size_splits", "indices_or_sections")
    each = None if sizes[axis] is None else sizes[axis] // int(number)
    return [TensorType((*sizes[:axis], each, *sizes[axis:][1:]), tensor.dtype)] * min(int(number), MOST_ITEMS)


def _rearranged(space: str, name: str, sizes: list[Size], call: Call) -> Iterable[Size]:
    second = _argument(call, 1, "axis", "dim", "shape", "newshape", "pattern", "perm", "axes", "size", "n")
    if name == "expand_dims":
        return _sizes(_expanded(TensorType(tuple(sizes)), -1 if second is None else second))
    if name == "squeeze":
        axes = _axes(second, len(sizes))
        return [size for axis, size in enumerate(sizes) if axis not in axes]
    if name == "reshape":
        return reshaped(tuple(sizes), second)
    if name in ("permute_dimensions", "transpose"):
        return sizes[::-1] if second is None else [sizes[axis] for axis in second]
    if name == "extract_patches" and space == "tf.image":
        names = enumerate(("sizes", "strides", "rates", "padding"), 1)
        return products.patches(sizes, *(_argument(call, place, key) for place, key in names))
    if name == "tile":
        times = reshaped(None, _argument(call, 1, "multiples", "n"))
        return [total(math.prod, pair) for pair in zip(sizes, times, strict=True)]
    if name == "repeat" and space == "K":
        return [sizes[0], second if isinstance(second, int) else None, sizes[1]]
    if name == "pad":
        margins = _argument(call, 1, "paddings", "pad_width")
        return [total(sum, [size, *pair]) for size, pair in zip(sizes, margins, strict=True)]
    if name == "batch_flatten":
        return [sizes[0], total(math.prod, sizes[1:])]
    if space.endswith("image") and name.startswith("resize") and "_with_" not in name:
        height, width = reshaped(None, second)
        return [*sizes[:-3], height, width, sizes[-1]]
    raise LookupError
