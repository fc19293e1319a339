"""One JSON value to one array. The type comes from the signature, the shape from the JSON, and nothing is
coerced.
"""

from __future__ import annotations

import array
from itertools import chain
from typing import Any

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.codecs.json_bytes import is_base64, to_bytes
from sigserve.codecs.json_document import invalid, kind, shown
from sigserve.errors import Code, InputError
from sigserve.model import dtypes
from sigserve.model.dtypes import DType

_NUMBERS, _INTEGERS, _LISTS = {float, int}, {int}, {list}
# The array module refuses integers that do not fit, and narrows floats without a warning.
TYPE_CODES = {
    "float32": "f",
    "float64": "d",
    "int8": "b",
    "uint8": "B",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
}


def to_array(value: Any, dtype: DType) -> Array:
    quick = quickly(value, dtype)
    return carefully(value, dtype) if quick is None else quick


def quickly(value: Any, dtype: DType) -> Array | None:
    """Convert a regular nest of numbers without a Python loop over them; None for anything else."""
    code = TYPE_CODES.get(dtype.name)
    if code is None or type(value) is not list:
        return None
    shape = [len(value)]
    while (types := set(map(type, value))) == _LISTS:
        lengths = set(map(len, value))
        if len(lengths) != 1 or len(shape) == arrays.MOST_DIMENSIONS:
            return None
        shape.append(lengths.pop())
        value = value[0] if len(value) == 1 else list(chain.from_iterable(value))
    if not types <= (_NUMBERS if dtype.kind == "float" else _INTEGERS):
        return None
    try:
        return np.ndarray(shape, code, array.array(code, value))
    except OverflowError:
        return None


def shape_of(value: Any) -> list[int]:
    shape = []
    while isinstance(value, list):
        shape.append(len(value))
        value = value[0] if value else None
    return shape


def carefully(value: Any, dtype: DType) -> Array:
    """Convert value by value, and raise the stock error for the first that does not fit."""
    shape = shape_of(value)
    if len(shape) > arrays.MOST_DIMENSIONS:
        raise InputError(
            f"tensor parsing error: the value has {len(shape)} dimensions, "
            f"and at most {arrays.MOST_DIMENSIONS} work"
        )
    leaves: list[Any] = []
    _collect(value, dtype, shape, 0, leaves)
    if dtype is dtypes.STRING:
        return arrays.strings(leaves, shape)
    with np.errstate(over="ignore"):
        if dtype.kind == "float":
            return np.array(leaves, np.float64).astype(arrays.numpy_type(dtype)).reshape(shape)
        return np.array(leaves, arrays.numpy_type(dtype)).reshape(shape)


def _collect(value: Any, dtype: DType, shape: list[int], level: int, leaves: list[Any]) -> None:
    if not isinstance(value, list):
        if level < len(shape):
            raise invalid(
                value,
                f"found at incorrect level: {level + 1} in the JSON DOM. Expected at level: {len(shape)}",
            )
        leaves.append(_leaf(value, dtype))
    elif level >= len(shape):
        raise InputError(f"Encountered list at unexpected level: {level} expected < {len(shape)}")
    elif len(value) != shape[level]:
        raise InputError(
            f"Encountered list at unexpected size: {len(value)} at level: {level} expected size: "
            f"{shape[level]}"
        )
    else:
        for item in value:
            _collect(item, dtype, shape, level + 1, leaves)


def _leaf(value: Any, dtype: DType) -> Any:
    if dtype.kind in ("complex", "opaque") or dtype.name.startswith("q"):
        raise InputError(
            f"Conversion of JSON Value: {shown(value)} to type: {dtype.stock_name}", Code.UNIMPLEMENTED
        )
    if dtype is dtypes.STRING and isinstance(value, str | dict):
        return to_bytes(value)
    if dtype.kind == "int" and type(value) is int:
        limits = np.iinfo(dtype.name)
        if limits.min <= value <= limits.max:
            return value
    elif (dtype.kind == "float" and type(value) in _NUMBERS) or (
        dtype.kind == "bool" and type(value) is bool
    ):
        return value
    problem = invalid(value, f"Type: {kind(value)} is not of expected type: {dtype.stock_name}")
    if is_base64(value):
        problem.advise("This input takes numbers, not an encoded file. Decode the file, and send its values.")
    elif dtype.kind == "int" and type(value) in _NUMBERS:
        problem.advise(
            f"It takes whole numbers from {np.iinfo(dtype.name).min} to {np.iinfo(dtype.name).max}, "
            "written without a point."
        )
    raise problem
