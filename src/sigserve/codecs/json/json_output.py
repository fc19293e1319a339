"""Arrays to JSON, with bare NaN and Infinity, and base64 for bytes."""

from __future__ import annotations

import json
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import orjson

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.codecs.json.b64 import encoded
from sigserve.errors import InputError

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY


def dumps(document: object) -> bytes:
    """Serialize a document whose leaves may be what `jsonable` returns."""
    # orjson does not know the scalars of an int64 or uint64 array whose C type is `long long`.
    text = orjson.dumps(document, operator.index, _OPTIONS)
    # orjson writes null for NaN and the infinities.
    return orjson.dumps(_spelled_out(document), operator.index, _OPTIONS) if b"null" in text else text


def dumps_each(numbers: Array, template: bytes) -> list[bytes]:
    """`template % dumps(item)` for each item of a contiguous array, which is not empty and has at least two
    dimensions. Writing them as one and cutting the text takes half the time.
    """
    opening, closing = b"[" * (numbers.ndim - 1), b"]" * (numbers.ndim - 1)
    inner = dumps(numbers)[numbers.ndim : -numbers.ndim].split(closing + b"," + opening)
    around = template % (opening + b"%b" + closing)
    return [around % each for each in inner]


def jsonable(array: Array, key: str = "") -> Any:
    """An array or scalar that orjson writes at speed; for strings, nested lists."""
    kind = array.dtype.kind
    if kind == "O":
        return nested(array.tolist(), encoded if key.endswith("_bytes") else text_or_encoded)
    if kind not in "fiub":
        array = arrays.plain(array)
        if array.dtype.kind not in "fiub":
            raise InputError(
                f"Failed to write JSON value for tensor type: {arrays.dtype_of(array).stock_name}"
            )
    return np.ascontiguousarray(array) if array.ndim else array[()]


def text_or_encoded(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return encoded(data)


def nested(value: Any, convert: Callable[[Any], Any]) -> Any:
    return [nested(item, convert) for item in value] if isinstance(value, list) else convert(value)


def _spelled_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spelled_out(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and (value.dtype.kind != "f" or np.isfinite(value).all()):
        return value
    if isinstance(value, list | tuple | np.ndarray):
        return [_spelled_out(item) for item in value]
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return orjson.Fragment(json.dumps(float(value)))  # NaN, Infinity or -Infinity
    return value
