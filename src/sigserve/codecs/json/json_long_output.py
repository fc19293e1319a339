"""Write a large answer as `json_output.dumps` does, in pieces that each take milliseconds."""

from __future__ import annotations

import base64
import codecs
import io
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.codecs.json import b64, json_output

PIECE_VALUES = 2**14
_BYTES_FOR_A_VALUE = 48  # a multiple of three, so that base64 needs no padding between pieces
_PIECE_BYTES = PIECE_VALUES * _BYTES_FOR_A_VALUE
Write = Callable[[bytes], object]


class _LongBytes:
    """A string that is written in pieces, as text or else as base64."""

    def __init__(self, data: bytes, must_encode: bool) -> None:
        self._data, self._must_encode = data, must_encode

    def _pieces(self) -> Iterator[bytes]:
        return (self._data[start : start + _PIECE_BYTES] for start in range(0, len(self._data), _PIECE_BYTES))

    def _is_text(self) -> bool:
        try:
            return all(codecs.iterdecode(self._pieces(), "utf-8"))
        except UnicodeDecodeError:
            return False

    def write_to(self, write: Write) -> None:
        if not self._must_encode and self._is_text():
            write(b'"')
            for text in codecs.iterdecode(self._pieces(), "utf-8"):
                write(json_output.dumps(text)[1:-1])
            write(b'"')
        else:
            write(b'{"b64":"')
            for piece in self._pieces():
                write(base64.b64encode(piece))
            write(b'"}')


def values_in(outputs: Iterable[Array]) -> int:
    """About how many numbers take as long to write."""
    count = 0
    for array in outputs:
        count += array.size or math.prod(filter(None, array.shape))
        if array.dtype.hasobject and array.size <= PIECE_VALUES * 16:  # beyond that, it is large anyway
            count += sum(map(len, array.flat)) // _BYTES_FOR_A_VALUE
    return count


def is_long(outputs: Iterable[Array]) -> bool:
    return values_in(outputs) > PIECE_VALUES


def jsonable(array: Array, key: str = "") -> Any:
    """As `json_output.jsonable`, for the `dumps` of this module."""
    if not array.dtype.hasobject:
        return json_output.jsonable(array, key)
    must_encode = key.endswith("_bytes")
    convert = b64.encoded if must_encode else json_output.text_or_encoded
    return json_output.nested(
        array.tolist(),
        lambda data: _LongBytes(data, must_encode) if len(data) > _PIECE_BYTES else convert(data),
    )


def dumps(document: Any) -> bytes:
    """In the place of a list, the document may have an iterator."""
    text = io.BytesIO()
    _write(document, text.write)
    return text.getvalue()


def _write(value: Any, write: Write) -> None:
    if isinstance(value, _LongBytes):
        value.write_to(write)
    elif isinstance(value, str) or _weight(value) <= PIECE_VALUES:
        write(json_output.dumps(value))
    elif isinstance(value, dict):
        for index, (key, item) in enumerate(value.items()):
            write((b"," if index else b"{") + json_output.dumps(key) + b":")
            _write(item, write)
        write(b"}")
    else:
        write(b"[")
        for index, (items, is_light) in enumerate(_groups(value)):
            write(b"," if index else b"")
            if is_light:
                write(json_output.dumps(items)[1:-1])
            else:
                _write(items[0], write)
        write(b"]")


def _groups(items: Iterable[Any]) -> Iterator[tuple[Any, bool]]:
    """Neighbouring items, and whether they are light enough to write at once. A heavy one is alone."""
    if isinstance(items, np.ndarray):
        rows = PIECE_VALUES // math.prod(filter(None, items.shape[1:]))
        step = max(rows, 1)
        for start in range(0, len(items), step):
            yield items[start : start + step], rows > 0
        return
    group, total = list[Any](), 0
    for item in items:
        weight = _weight(item)
        if group and total + weight > PIECE_VALUES:
            yield group, total <= PIECE_VALUES
            group, total = [], 0
        group.append(item)
        total += weight
    if group:
        yield group, total <= PIECE_VALUES


def _weight(value: object) -> int:
    """The number of values in it, counted until there are more than a piece may have."""
    if isinstance(value, np.generic):
        return 1
    if isinstance(value, str):
        return 1 + len(value) // _BYTES_FOR_A_VALUE
    if isinstance(value, np.ndarray):
        return math.prod(filter(None, value.shape))
    if not isinstance(value, list | tuple | dict):
        return PIECE_VALUES + 1 if isinstance(value, _LongBytes | Iterator) else 1
    total = 1
    items = value.values() if isinstance(value, dict) else value
    for item in items:
        total += _weight(item)
        if total > PIECE_VALUES:
            break
    return total
