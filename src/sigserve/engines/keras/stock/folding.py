"""Work out the ops that depend only on constants and on the shapes of tensors."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sigserve.engines.keras.libraries import keras_3, tf
from sigserve.engines.keras.stock.refusal import Inexpressible

_FIRST_MARK = -(2**30)
_REARRANGING = {
    "ConcatV2",
    "ExpandDims",
    "GatherV2",
    "Pack",
    "Reshape",
    "Slice",
    "Squeeze",
    "StridedSlice",
    "Unpack",
    "OnesLike",
    "ZerosLike",
}
_ARITHMETIC = {"AddV2", "FloorDiv", "Maximum", "Minimum", "Mul", "Prod", "Sub"}
OPEN_SIZE = "computes with a size that the model leaves open, which Keras 3 cannot store as an operation"


@dataclass(frozen=True)
class Size:
    """The open size of an axis of a new tensor. With no tensor, it was computed from such sizes."""

    tensor: Any = None
    axis: int = 0

    def ones(self, dtype: str) -> Any:
        """A vector of this length."""
        if self.tensor is None:
            raise Inexpressible(OPEN_SIZE)
        index = tuple(slice(None) if axis == self.axis else 0 for axis in range(len(self.tensor.shape)))
        return keras_3().ops.ones_like(self.tensor[index], dtype)


@dataclass(frozen=True)
class Sizes:
    """Integers of which some are open. Those are marks, so that TensorFlow's own ops can rearrange them."""

    marked: Any
    table: list[Size]

    def items(self) -> list[int | Size]:
        flat = self.marked.ravel().tolist()
        return [self.table[_FIRST_MARK - each] if each <= _FIRST_MARK else each for each in flat]


def is_known(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | bytes)


def sizes_of(value: Any) -> list[int | Size]:
    if isinstance(value, Sizes):
        return value.items()
    if not is_known(value):
        raise Inexpressible("takes a shape from the values of a tensor")
    return list(np.ravel(value).tolist())


class Folder:
    """Folds the ops of one graph."""

    def __init__(self) -> None:
        self._table: list[Size] = []

    def fold(self, op: Any, inputs: Sequence[Any]) -> list[Any] | None:
        """The op's outputs, or None if they depend on the values of the model's inputs."""
        if op.type == "Shape" and not is_known(inputs[0]) and not isinstance(inputs[0], Sizes):
            return [self._shape(op, inputs[0])]
        is_outside = op.op_def.is_stateful or any(
            each.dtype in (tf.resource, tf.variant) for each in op.outputs
        )
        if is_outside or not all(is_known(each) or isinstance(each, Sizes) for each in inputs):
            return None
        if all(map(is_known, inputs)):
            return _run(op, inputs)
        marked = [each.marked if isinstance(each, Sizes) else each for each in inputs]
        is_choice = op.type in ("Select", "SelectV2") and is_known(inputs[0])
        is_data = op.type in ("ConcatV2", "Pack") or all(map(is_known, inputs[1:]))
        if (
            is_choice
            or (op.type in _REARRANGING and is_data)
            or (op.type == "Cast" and op.outputs[0].dtype.is_integer)
        ):
            return list(map(self._wrapped, _run(op, marked)))
        if op.type in _ARITHMETIC:
            is_open = [np.asarray(each) <= _FIRST_MARK for each in marked]
            mixed = is_open[0].any() if op.type == "Prod" else is_open[0] | is_open[1]
            (result,) = _run(op, marked)
            if op.type == "Sub" and all(isinstance(each, Sizes) for each in inputs):  # as in `K.switch`
                pairs = zip(inputs[0].items(), inputs[1].items(), strict=True)
                are_rows = np.reshape([all(map(counts_rows, pair)) for pair in pairs], result.shape)
                mixed, result = mixed & ~are_rows, np.where(are_rows, 0, result).astype(result.dtype)
            return [self._wrapped(np.where(mixed, self._mark(Size()), result).astype(result.dtype))]
        return None

    def _shape(self, op: Any, tensor: Any) -> Any:
        traced = op.inputs[0].shape
        known = traced.as_list() if traced.rank is not None else tensor.shape
        sizes = [first or second for first, second in zip(known, tensor.shape, strict=True)]
        marked = [self._mark(Size(tensor, axis)) if size is None else size for axis, size in enumerate(sizes)]
        return self._wrapped(np.array(marked, op.outputs[0].dtype.as_numpy_dtype))

    def _mark(self, size: Size) -> int:
        self._table.append(size)
        return _FIRST_MARK - len(self._table) + 1

    def _wrapped(self, marked: Any) -> Any:
        return Sizes(marked, self._table) if (marked <= _FIRST_MARK).any() else marked


def counts_rows(size: int | Size) -> bool:
    return isinstance(size, Size) and size.tensor is not None and size.axis == 0


def _run(op: Any, inputs: Sequence[Any]) -> list[Any]:
    if op.type == "Const":
        return [tf.make_ndarray(op.get_attr("value"))]
    remaining = [tf.constant(value, tensor.dtype) for value, tensor in zip(inputs, op.inputs, strict=True)]
    function = getattr(tf.raw_ops, op.type)
    # The parameters are the inputs in their order, some under changed names, and then the attributes.
    takes = inspect.signature(function).parameters
    arguments = {name: op.get_attr(name) for name in op.node_def.attr if name in takes}
    for name, declared in zip(takes, op.op_def.input_arg, strict=False):
        if declared.number_attr:
            number = op.get_attr(declared.number_attr)
            arguments[name], remaining = remaining[:number], remaining[number:]
        else:
            arguments[name] = remaining.pop(0)
    return [np.asarray(each.numpy()) for each in tf.nest.flatten(function(**arguments))]
