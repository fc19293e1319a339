"""For each op that computes: the shape of its result, and with it the axis of the rows.

A rule raises Unproven where rows could meet. An input that it does not read must be the same for all rows.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from sigserve.analysis.rows.marks import (
    ACROSS_ROWS,
    NO_RULE,
    Step,
    Unproven,
    other_axes,
    with_new_axis,
    with_size,
)
from sigserve.analysis.rows.sizes import ONE, Size, Sizes, row_axes

Rule = Callable[[Step], Sizes | list[Sizes | None]]
"""It gives one shape for all outputs, or a list with one for each. Of those left out nothing is known."""

_ELEMENTWISE = re.compile(
    r"Abs|A?(Cos|cos|Sin|sin|Tan|tan)h?|Atan2|Add(N|V2)?|AsString|Bucketize|Cast|Ceil|ClipByValue"
    r"|(Real|Floor|Truncate)?Div(NoNan)?|(Floor|Truncate)?Mod|Elu|Selu|(Not)?Equal|Erfc?|Exp(m1)?|Floor"
    r"|(Greater|Less)(Equal)?|Is(Nan|Inf|Finite)|(Leaky)?Relu6?|Log(1p)?|Logical(And|Or|Not)|Maximum|Minimum"
    r"|Mul(NoNan)?|Neg|Pow|Reciprocal|Rint|Round|R?[sS]qrt|SelectV2|Sigmoid|Sign|Soft(plus|sign)|Square"
    r"|SquaredDifference|Sub|(Zeros|Ones)Like|String(Lower|Upper|Strip|Length|Join|ToNumber|ToHashBucket.*)"
    r"|StaticRegexReplace|FakeQuantWithMinMax(Args|Vars)|Xlogy|Xdivy|Xlog1py|Lgamma|Digamma"
    r"|Bitwise(And|Or|Xor)"
)
_BY_IMAGE = re.compile(
    r"Conv[23]D|DepthwiseConv2dNative|(Avg|Max)Pool(3D|V2)?|Resize(Bilinear|Bicubic|Area|NearestNeighbor)|LRN"
    r"|DepthToSpace|SpaceToDepth|ExtractImagePatches"
)
_ELLIPSIS = "..."


def computing_rule(op: str) -> Rule | None:
    if op in _RULES:
        return _RULES[op]
    if _ELEMENTWISE.fullmatch(op):
        return elementwise
    return _by_image if _BY_IMAGE.fullmatch(op) else None


def elementwise(step: Step) -> Sizes:
    return step.broadcast([step.shape(slot) for slot in range(len(step.flows))])


def _select(step: Step) -> Sizes:
    """The first form of Select lines its condition up with the first axis."""
    test, then, otherwise = map(step.shape, range(3))
    return step.broadcast([test + (ONE,) * (len(then) - len(test)), then, otherwise])


def _channel_axis(step: Step) -> int:
    return 1 if step.setting("data_format", "s", b"").startswith(b"NC") else -1


def _along(shape: Sizes, axes: list[int]) -> Sizes:
    """For an op that keeps the shape, and combines elements along these axes."""
    other_axes(shape, axes)
    return shape


def _by_image(step: Step) -> Sizes:
    op, images = step.node.op, step.shape(0)
    other_axes(images, range(1, len(images)))
    channels = images[_channel_axis(step)]
    if op.startswith(("Conv", "Depthwise")) and step.flows[1].shape:
        kernel = step.fixed_shape(1)
        channels = kernel[-1] if op.startswith("Conv") else kernel[-2] * kernel[-1]
    elif not op.startswith(("Resize", "LRN", "AvgPool")):  # even MaxPool may pool channels
        is_pool = op.startswith("MaxPool") and "ksize" in step.node.attr
        if not is_pool or step.node.attr["ksize"].list.i[_channel_axis(step)] != 1:
            channels = step.unknown()
    sides = (step.unknown() for _ in images[1:])
    return with_size((images[0], *sides), _channel_axis(step), channels)


def _transposed_convolution(step: Step) -> Sizes:
    target, images = step.sizes(0), step.shape(2)
    other_axes(images, range(1, len(images)))
    if len(target) != len(images) or row_axes(target) != row_axes(images):
        raise Unproven(ACROSS_ROWS)
    return (images[0], *target[1:])


def _batch_norm(step: Step) -> list[Sizes | None]:
    shape, channels = step.shape(0), _channel_axis(step)
    if not step.setting("is_training", "b", True):
        return [_along(shape, [channels])]
    # Layer normalisation puts each row in a channel of its own, with a scale and an offset for each.
    other_axes(shape, [axis for axis in range(len(shape)) if axis != channels % len(shape)])
    step.common_size([shape[channels], *step.shape(1), *step.shape(2)])
    return [shape]


def _reduce(step: Step) -> Sizes:
    shape = step.shape(0)
    axes = other_axes(shape, step.numbers(1))
    if step.setting("keep_dims", "b"):
        return tuple(ONE if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _matmul(step: Step) -> Sizes:
    left, right = step.shape(0), step.shape(1)
    flips_left = step.setting("transpose_a", "b") or step.setting("adj_x", "b")
    flips_right = step.setting("transpose_b", "b") or step.setting("adj_y", "b")
    *left_batch, height = with_size(left, -2 if flips_left else -1)
    *right_batch, width = with_size(right, -1 if flips_right else -2)
    return (*step.broadcast([tuple(left_batch), tuple(right_batch)]), height, width)


def _einsum(step: Step) -> Sizes:
    operands, _, result = step.setting("equation", "s").decode().partition("->")
    sizes: dict[str, list[Size]] = {}
    unnamed: list[Sizes] = [()]
    for slot, term in enumerate(operands.split(",")):
        shape, (front, dots, back) = step.shape(slot), term.partition(_ELLIPSIS)
        if len(set(front + back)) < len(front + back):  # a diagonal
            raise Unproven(NO_RULE)
        end = len(shape) - len(back)
        if dots:
            unnamed.append(shape[len(front) : end])
        for letter, size in zip(front + back, shape[: len(front)] + shape[end:], strict=True):
            sizes.setdefault(letter, []).append(size)
    named = {letter: step.common_size(each) for letter, each in sizes.items()}
    middle, (front, dots, back) = step.broadcast(unnamed), result.partition(_ELLIPSIS)
    summed = [size for letter, size in named.items() if letter not in result]
    if not dots:
        summed += middle
    if row_axes(tuple(summed)):
        raise Unproven(ACROSS_ROWS)
    return (*(named[letter] for letter in front), *middle, *(named[letter] for letter in back))


def _look_up(step: Step) -> Sizes:
    """A table's default has the shape of one of its values."""
    default = () if step.flows[2].shape is None else step.fixed_shape(2)
    return step.shape(1) + default


def _parse_examples(step: Step) -> list[Sizes | None]:
    """The sparse outputs come first. They, and a list of free length, depend on the longest of the batch."""
    examples, settings = step.shape(0), step.node.attr
    sparse_count = 3 * len(settings["sparse_types"].list.type) if "sparse_types" in settings else 0
    results: list[Sizes | None] = [None] * sparse_count
    for stored in settings["dense_shapes"].list.shape:
        is_fixed = all(dim.size >= 0 for dim in stored.dim)
        results.append((*examples, *(Size(dim.size) for dim in stored.dim)) if is_fixed else None)
    return results


def _count_in_rows(step: Step) -> Sizes:
    """Of a matrix, as for a one-hot or a multi-hot encoding. A vector is counted as a whole."""
    rows, _ = _along(step.shape(0), [1])
    return (rows, *step.fixed_sizes(1))


def _in_top_k(step: Step) -> Sizes:
    return step.broadcast([with_size(step.shape(0), 1), step.shape(1)])


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("Sum", "Mean", "Max", "Min", "Prod", "All", "Any", "ArgMax", "ArgMin"), _reduce),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _batch_norm),
    **dict.fromkeys(("Softmax", "LogSoftmax"), lambda step: _along(step.shape(0), [-1])),
    **dict.fromkeys(("Cumsum", "Cumprod", "ReverseV2"), lambda step: _along(step.shape(0), step.numbers(1))),
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), _matmul),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), _transposed_convolution),
    **dict.fromkeys(("ParseExample", "ParseExampleV2"), _parse_examples),
    **dict.fromkeys(("LookupTableFind", "LookupTableFindV2"), _look_up),
    **dict.fromkeys(("InTopK", "InTopKV2"), _in_top_k),
    # A row's noise is not the same alone, but it has the same distribution. Calls that draw are never joined.
    **dict.fromkeys(("RandomGamma", "RandomPoissonV2"), lambda step: step.sizes(0) + step.shape(1)),
    **dict.fromkeys(("RandomStandardNormal", "TruncatedNormal"), lambda step: step.sizes(0)),
    "RandomUniformInt": lambda step: step.sizes(0),
    "Multinomial": lambda step: with_size(step.shape(0), -1, *step.fixed_sizes(1)),
    "BroadcastArgs": lambda step: (Size(max(len(step.sizes(0)), len(step.sizes(1)))),),
    "BiasAdd": lambda step: _along(step.shape(0), [_channel_axis(step)]),
    "DenseBincount": _count_in_rows,
    "Einsum": _einsum,
    "MatrixBandPart": lambda step: _along(step.shape(0), [-2, -1]),
    "OneHot": lambda step: with_new_axis(step.shape(0), step.setting("axis", "i", -1), *step.fixed_sizes(1)),
    "Select": _select,
    "TopKV2": lambda step: with_size(step.shape(0), -1, *step.fixed_sizes(1)),
}
