"""Each of TensorFlow's ops as operations of `keras.ops`, which a `.keras` file stores without any code."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sigserve.engines.keras.stock import shaping
from sigserve.engines.keras.stock.folding import Size, Sizes, is_known, sizes_of
from sigserve.engines.keras.stock.refusal import Inexpressible
from sigserve.engines.keras.stock.shaping import keras, known, ops


def _pairs(text: str) -> dict[str, str]:
    """`Abs` stands for `ops.abs`, and `Neg=negative` for `ops.negative`."""
    split = (word.partition("=") for word in text.split())
    return {op: name or op.lower() for op, _, name in split}


_ELEMENTWISE = _pairs("""Abs Acos=arccos Acosh=arccosh Add AddV2=add Asin=arcsin Asinh=arcsinh Atan=arctan
    Atan2=arctan2 Atanh=arctanh Ceil Cos Cosh DivNoNan=divide_no_nan Elu Equal Erf Exp Expm1 Floor
    FloorDiv=floor_divide FloorMod=mod Greater GreaterEqual=greater_equal IsFinite IsInf IsNan Less
    LessEqual=less_equal Log Log1p LogSoftmax=log_softmax LogicalAnd=logical_and LogicalNot=logical_not
    LogicalOr=logical_or Maximum Minimum Mul=multiply Neg=negative NotEqual=not_equal OnesLike=ones_like
    Pow=power RealDiv=divide Reciprocal Relu Relu6 Rint=round Round Rsqrt SelectV2=where Selu Sigmoid Sign Sin
    Sinh Softmax Softplus Softsign Sqrt Square StopGradient=stop_gradient Sub=subtract Tan Tanh
    ZerosLike=zeros_like""")
_REDUCTIONS = _pairs("All Any Max Mean Min Prod Sum")
_LOOPS = {"StatelessWhile", "TensorListFromTensor", "TensorListReserve", "While"}
COPIES = {"Identity", "IdentityN", "EnsureShape", "CheckNumerics", "Snapshot", "PlaceholderWithDefault"}


def _matmul(op: Any, x: Any, y: Any) -> Any:
    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")

    def turned(value: Any, flag: str) -> Any:
        library = np if is_known(value) else ops
        return library.swapaxes(value, -1, -2) if op.get_attr(flag) else value

    return ops.matmul(turned(x, flags[0]), turned(y, flags[1]))


def _bias_add(op: Any, x: Any, bias: Any) -> Any:
    if op.get_attr("data_format") == b"NCHW":
        bias = bias[(slice(None), *[None] * (len(x.shape) - 2))]
    return ops.add(x, bias)


def _select_rows(op: Any, condition: Any, x: Any, y: Any) -> Any:
    missing = len(op.inputs[1].shape) - len(condition.shape)
    return ops.where(condition[(..., *[None] * missing)] if missing else condition, x, y)


def _cumulative(op: Any, x: Any, axis: Any) -> Any:
    if op.get_attr("exclusive") or op.get_attr("reverse"):
        raise Inexpressible(f"uses an exclusive or reversed {op.type}")
    return getattr(ops, op.type.lower())(x, axis=known(axis))


def _one_hot(op: Any, indices: Any, depth: Any, on: Any, off: Any) -> Any:
    hot = ops.one_hot(indices, known(depth), axis=op.get_attr("axis"))
    return hot * (known(on) - known(off)) + known(off)


def _pad(op: Any, x: Any, sides: Any, value: Any = None) -> Any:
    if op.type == "MirrorPad":
        return ops.pad(x, known(sides), op.get_attr("mode").decode().lower())
    return ops.pad(x, known(sides), constant_values=0 if value is None else known(value))


def _random(op: Any, shape: Any) -> Any:
    """`keras.random` has no operations, but safe mode loads a Lambda of one of Keras's own functions."""
    sizes = sizes_of(shape)
    if not isinstance(shape, Sizes) or not all(isinstance(size, int) for size in sizes[1:]):
        raise Inexpressible("draws random numbers other than a fixed amount for each row")
    draw = keras.random.uniform if op.type == "RandomUniform" else keras.random.normal
    drawn = keras.layers.Lambda(draw, tuple(sizes[1:]))(_operand(shape))
    return ops.reshape(drawn, (-1, *sizes[1:]))  # the Lambda takes the rank for the number of rows


def _window(op: Any, attribute: str) -> tuple[int, ...]:
    if op.get_attr("data_format") != b"NHWC" or op.get_attr("padding") == b"EXPLICIT":
        raise Inexpressible(f"uses {op.type} with channels first or with explicit padding")
    return tuple(op.get_attr(attribute)[1:3])


def _pool(op: Any, x: Any) -> Any:
    pool = ops.max_pool if op.type == "MaxPool" else ops.average_pool
    return pool(x, _window(op, "ksize"), _window(op, "strides"), op.get_attr("padding").decode().lower())


def _convolve(op: Any, x: Any, kernel: Any) -> Any:
    convolve = ops.conv if op.type == "Conv2D" else ops.depthwise_conv
    padding = op.get_attr("padding").decode().lower()
    # A depthwise convolution fails on the list that a pair of strides is loaded as.
    down, across = _window(op, "strides")
    strides = down if down == across else (down, across)
    return convolve(x, kernel, strides, padding, dilation_rate=_window(op, "dilations"))


def _patches(op: Any, x: Any) -> Any:
    size, strides, rates = (tuple(op.get_attr(name)[1:3]) for name in ("ksizes", "strides", "rates"))
    return ops.image.extract_patches(x, size, strides, rates, op.get_attr("padding").decode().lower())


def _local_response(op: Any, x: Any) -> Any:
    radius, depth = op.get_attr("depth_radius"), x.shape[-1]
    near = np.abs(np.arange(depth)[:, None] - np.arange(depth)) <= radius
    sums = ops.matmul(ops.square(x), near.astype(x.dtype))
    return x / ops.power(sums * op.get_attr("alpha") + op.get_attr("bias"), op.get_attr("beta"))


def _fake_quantize(op: Any, x: Any, lowest: Any, highest: Any) -> Any:
    """The range is moved so that zero is one of its levels. Gradients pass the rounding, as they did."""
    first, last = int(op.get_attr("narrow_range")), 2 ** op.get_attr("num_bits") - 1
    step = ops.divide(highest - lowest, last - first)
    zero = ops.floor(ops.clip(first - ops.divide_no_nan(lowest, step), first, last) + 0.5)
    clipped = ops.minimum(ops.maximum(x, (first - zero) * step), (last - zero) * step)
    rounded = ops.floor(ops.divide_no_nan(clipped, step) + 0.5) * step
    return ops.stop_gradient(rounded) + (clipped - ops.stop_gradient(clipped))


# Each takes the op and its inputs.
_OTHERS: dict[str, Any] = {
    "AddN": lambda op, *terms: functools.reduce(ops.add, terms),
    "ArgMax": lambda op, x, axis: ops.argmax(x, known(axis)),
    "ArgMin": lambda op, x, axis: ops.argmin(x, known(axis)),
    "BiasAdd": _bias_add,
    "BroadcastTo": shaping.spread,
    "Cast": lambda op, x: ops.cast(x, op.outputs[0].dtype.name),
    "ClipByValue": lambda op, x, low, high: ops.minimum(ops.maximum(x, low), high),
    "ConcatV2": lambda op, *inputs: ops.concatenate(list(inputs[:-1]), known(inputs[-1])),
    "Einsum": lambda op, *inputs: ops.einsum(op.get_attr("equation").decode(), *inputs),
    "Erfc": lambda op, x: 1 - ops.erf(x),
    "ExpandDims": lambda op, x, axis: ops.expand_dims(x, np.ravel(known(axis)).item()),
    "ExtractImagePatches": _patches,
    "Fill": lambda op, shape, value: shaping.spread(op, value, shape),
    "LRN": _local_response,
    "LeakyRelu": lambda op, x: ops.leaky_relu(x, op.get_attr("alpha")),
    "OneHot": _one_hot,
    "Pack": lambda op, *inputs: ops.stack(list(inputs), op.get_attr("axis")),
    "RandomStandardNormal": _random,
    "RandomUniform": _random,
    "Range": shaping.arange,
    "Reshape": shaping.reshape,
    "ReverseV2": lambda op, x, axes: functools.reduce(ops.flip, known(axes), x),
    "Select": _select_rows,
    "Slice": shaping.block,
    "Split": lambda op, axis, x: shaping.split(op, x, axis),
    "SplitV": lambda op, x, sizes, axis: shaping.split(op, x, axis),
    "SquaredDifference": lambda op, x, y: ops.square(ops.subtract(x, y)),
    "Squeeze": shaping.squeeze,
    "StridedSlice": shaping.strided_slice,
    "Tile": shaping.tile,
    "TopKV2": lambda op, x, k: list(ops.top_k(x, known(k))),
    "Transpose": lambda op, x, order: ops.transpose(x, known(order)),
    "Unpack": shaping.unpack,
    **dict.fromkeys(("AvgPool", "MaxPool"), _pool),
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "MatMul"), _matmul),
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative"), _convolve),
    **dict.fromkeys(("Cumprod", "Cumsum"), _cumulative),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), shaping.depth_to_space),
    **dict.fromkeys(("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"), _fake_quantize),
    **dict.fromkeys(("GatherV2", "ResourceGather"), shaping.gather),
    **dict.fromkeys(("MirrorPad", "Pad", "PadV2"), _pad),
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor"), shaping.resize),
}


def translate(op: Any, inputs: Sequence[Any]) -> list[Any]:
    """The op's outputs as symbolic tensors. An input is one of those, an array, or `Sizes`."""
    if op.type in _ELEMENTWISE or op.type == "Cast":
        inputs = list(map(_operand, inputs))
    if op.type in _ELEMENTWISE:
        results = getattr(ops, _ELEMENTWISE[op.type])(*inputs)
    elif op.type in _REDUCTIONS:
        axes = np.ravel(known(inputs[1])).tolist()
        reduce = getattr(ops, _REDUCTIONS[op.type])
        results = reduce(inputs[0], axis=axes, keepdims=op.get_attr("keep_dims")) if axes else inputs[0]
    elif op.type in _OTHERS:
        results = _OTHERS[op.type](op, *inputs)
    elif op.type == "Placeholder":
        raise Inexpressible("looks values up in a table of its own")
    elif op.type in _LOOPS:
        raise Inexpressible("has a loop, which Keras 3 can store only within its own recurrent layers")
    else:
        raise Inexpressible(
            f"uses TensorFlow's op {op.type}, for which sigserve knows no operation of Keras 3"
        )
    results = results if isinstance(results, list) else [results]
    return [
        result if result.dtype == traced.dtype.name else ops.cast(result, traced.dtype.name)
        for result, traced in zip(results, op.outputs, strict=True)
    ]


def _operand(value: Any) -> Any:
    if isinstance(value, Sizes):
        items = [ops.sum(each.ones("int32")) if isinstance(each, Size) else each for each in value.items()]
        zero = next(each for each in items if not isinstance(each, int)) * 0
        return ops.stack([zero + each for each in items]) if value.marked.ndim else items[0]
    return value.item() if is_known(value) and not np.ndim(value) else value
