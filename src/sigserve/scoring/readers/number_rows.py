"""CSV whose cells are mostly floats. simdjson reads such numbers in well under half of Arrow's time.

The floats of many lines become one JSON list. What JSON does not allow, such as an empty cell, is left to
Arrow's reader. No other thread runs while simdjson does, so no step here takes the lines one by one.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sigserve.codecs.arrays import Array
from sigserve.codecs.json.json_numbers import parser, simdjson

_FEWEST_FLOATS_FOR_EACH_TEXT = 8
_STRIP_BYTES = 1 << 18  # it stays in the processor's cache
_WHOLE_MINUS_ZERO = re.compile(rb"-0(?![.0-9eE])")  # to simdjson it is an integer, which loses the sign
_END = b"9e77"
"""Stands after the floats of each line, to show how many there were."""


class NumberRows:
    """Reads lines that have some text cells, then a run of floats, then some more text cells."""

    def __init__(self, delimiter: str, width: int, floats: range) -> None:
        self._delimiter, self._floats = delimiter.encode(), len(floats)
        mark = f"\\x{ord(delimiter):02x}"
        cell = rf'(?P<cell>(?:"[^"\r\n]*")+|[^"{mark}\r\n]*)'
        before, after = floats.start, width - floats.stop
        self._before = rf"\A{(cell + mark) * before}" if before else ""
        self._after = rf"{(mark + cell) * after}\r?\n\z" if after else ""

    def columns(self, block: bytes) -> list[pa.Array] | None:
        """Every column of whole lines, or None if any line is not of the plain form."""
        if not block.endswith(b"\n"):
            return None
        try:
            return self._columns(block)
        except (ValueError, TypeError, RuntimeError):
            return None

    def _columns(self, block: bytes) -> list[pa.Array]:
        data = np.frombuffer(block, np.uint8)
        bounds = np.append(0, np.flatnonzero(data == ord("\n")) + 1)
        has_return = data[bounds[1:] - 2] == ord("\r")
        if b"\r" in block and np.count_nonzero(data == ord("\r")) != np.count_nonzero(has_return):
            raise ValueError("A lone \\r ends a line.")
        lines = _pieces(block, bounds)
        before, after = _cells(lines, self._before), _cells(lines, self._after)
        starts = bounds[:-1] + _width(before)
        ends = bounds[1:] - 1 - has_return - _width(after)
        if (starts >= ends).any():
            raise ValueError("A line has no floats.")
        floats = [
            pa.Array.from_buffers(pa.float64(), len(column), [None, pa.py_buffer(column)])
            for column in self._by_column(block, starts, ends)
        ]
        return [*map(_unquoted, before), *floats, *map(_unquoted, after)]

    def _by_column(self, block: bytes, starts: Array, ends: Array) -> Array:
        """The floats, which each line has from its start to its end."""
        rows = len(starts)
        floats_and_gaps = _pieces(block, np.append(np.column_stack([starts, ends]), len(block)))
        gap = pa.scalar(self._delimiter + _END + self._delimiter, pa.large_binary())
        are_floats = pa.array(np.tile([True, False], rows))
        by_column = np.empty((self._floats, rows))
        step = max(rows * _STRIP_BYTES // len(block), 1)
        for first in range(0, rows, step):
            last = min(first + step, rows)
            strip = slice(2 * first, 2 * last)
            _, _, text = pc.if_else(are_floats[strip], floats_and_gaps[strip], gap).buffers()
            numbers = self._numbers(b"[%b]" % text[:-1]).reshape(last - first, self._floats + 1)
            is_end = numbers == float(_END)
            if np.count_nonzero(is_end) != len(numbers) or not is_end[:, -1].all():
                raise ValueError("A line has another number of cells.")
            by_column[:, first:last] = numbers[:, :-1].T
        return by_column

    def _numbers(self, text: bytes) -> Array:
        if text.rfind(b"[") > 0:
            raise ValueError("A cell has a list.")
        if self._delimiter != b",":
            if b"," in text:
                raise ValueError("A cell has a comma.")
            text = _with_commas(text, ord(self._delimiter))
        numbers = _parsed(text)
        if not numbers.all() and _has_whole_minus_zero(text):
            return _parsed(_WHOLE_MINUS_ZERO.sub(b"-0.0", text))
        return numbers


def reader_for(delimiter: str, width: int, floats: Sequence[int]) -> NumberRows | None:
    """None unless the columns at the places `floats` stand together, and are enough for it to pay."""
    is_wide = len(floats) >= _FEWEST_FLOATS_FOR_EACH_TEXT * (width - len(floats) + 1)
    if not simdjson or not is_wide or delimiter not in ",\t;|":
        return None
    run = range(floats[0], floats[-1] + 1)
    return NumberRows(delimiter, width, run) if len(run) == len(floats) else None


def _pieces(block: bytes, bounds: Array) -> pa.Array:
    """What lies between each bound and the next. Nothing is copied."""
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(block)]
    return pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)


def _cells(lines: pa.Array, pattern: str) -> list[pa.Array]:
    if not pattern:
        return []
    found = pc.extract_regex(lines, pattern)
    if found.null_count:
        raise ValueError("A line has too few cells, or a stray quote.")
    return list(found.flatten())


def _width(cells: Sequence[pa.Array]) -> Array | int:
    """In bytes, with a delimiter for each."""
    return sum(pc.binary_length(column).to_numpy() + 1 for column in cells)


def _unquoted(cells: pa.Array) -> pa.Array:
    is_quoted = pc.starts_with(cells, '"')
    if is_quoted.true_count:
        cells = pc.if_else(is_quoted, pc.replace_substring(pc.binary_slice(cells, 1, -1), '""', '"'), cells)
    return cells.cast(pa.string())


def _with_commas(text: bytes, delimiter: int) -> bytes:
    """Several times as quick as `replace`."""
    data = np.frombuffer(text, np.uint8)
    return bytes(data ^ (data == delimiter) * np.uint8(delimiter ^ ord(",")))


def _parsed(text: bytes) -> Array:
    return np.frombuffer(parser().parse(text).as_buffer(of_type="d"))


def _has_whole_minus_zero(text: bytes) -> bool:
    """Many times as quick as the pattern. A comma or a space sorts before every part of a number."""
    data = np.frombuffer(text, np.uint8)
    return bool(((data[:-2] == ord("-")) & (data[1:-1] == ord("0")) & (data[2:] <= ord(","))).any())
