"""Numbers from JSON text straight into arrays, by simdjson.

simdjson flattens ragged lists without a word. So the text's punctuation, with all else deleted, must be just
what the shape that was read implies.
"""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.model.dtypes import DType

try:
    import simdjson
except ImportError:  # it has no wheel for the newest Python
    simdjson = None  # type: ignore[assignment,unused-ignore]

__all__ = ["BUFFERS", "Unusual", "length_of", "narrowed", "punctuation", "read", "simdjson", "skeleton"]
BUFFERS = {"float": ("d", np.float64), "int": ("i", np.int64)}
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b'[]{},:"\\'))
_FEW_NUMBERS = 4096
_REFUSALS = (ValueError, TypeError, LookupError, RuntimeError, OverflowError)
_this_thread = threading.local()


class Unusual(Exception):
    """The text is for the plain reader, which has the errors."""


def parser() -> Any:
    """This thread's own. It parses again only once nothing refers to the document before."""
    try:
        return _this_thread.parser
    except AttributeError:
        _this_thread.parser = simdjson.Parser()
        return _this_thread.parser


def length_of(text: bytes) -> int | None:
    """The number of items in a list, or None unless it is strictly valid JSON."""
    try:
        return len(parser().parse(text)) if simdjson else None
    except _REFUSALS:
        return None


def read(text: bytes, dtype: DType) -> Array | None:
    """A regular nest of numbers that fit the type, or None for anything else."""
    if not simdjson or dtype.kind not in BUFFERS or dtype.name.startswith("q"):
        return None
    try:
        listed = parser().parse(text)
        shape, first = [], listed
        while type(first) is simdjson.Array:
            shape.append(len(first))
            first = first[0]
        if len(shape) > arrays.MOST_DIMENSIONS or math.prod(shape) > len(text):
            return None
        code, wide = BUFFERS[dtype.kind]
        found = np.frombuffer(listed.as_buffer(of_type=code), wide).reshape(shape)
        fitted = narrowed(found, arrays.numpy_type(dtype))
    except (Unusual, *_REFUSALS):
        return None
    return fitted if punctuation(text) == skeleton(tuple(shape), b"") else None


def punctuation(body: bytes) -> bytes:
    """The brackets, commas, colons, quotes and backslashes of JSON text."""
    return body.translate(None, _NOT_PUNCTUATION)


def skeleton(shape: tuple[int, ...], leaf: bytes) -> bytes:
    """The punctuation of a regular nest of lists."""
    for size in reversed(shape):
        leaf = b"[%b%b]" % ((leaf + b",") * (size - 1), leaf)
    return leaf


def narrowed(found: Array, target: np.dtype[Any]) -> Array:
    """The wide numbers of simdjson in the input's type. Raises Unusual if an integer does not fit."""
    if target.kind not in "iu":
        # Asking first is quicker than silencing the warning that an overflow gives.
        # Squares that add up to less than 1e76 are of numbers below 1e38, which float32 holds.
        if found.size <= _FEW_NUMBERS and target.itemsize > 2 and np.vdot(found, found) < 1e76:
            return found.astype(target)
        with np.errstate(over="ignore"):
            return found.astype(target)
    fitted = found.astype(target)
    if not (fitted == found).all():
        raise Unusual
    return fitted
