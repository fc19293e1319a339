"""Wide CSV whose cells are mostly floats. simdjson reads such numbers in well under half of Arrow's time.

The floats of each line become a JSON list. What JSON does not allow, such as an empty cell, is left to Arrow.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from sigserve.codecs.arrays import Array
from sigserve.codecs.json.json_numbers import parser, simdjson

_FEWEST_FLOATS_FOR_EACH_TEXT = 12  # each line and each text cell takes a step in Python
_STRIP_BYTES = 1 << 17  # it stays in the processor's cache, and no other thread runs while it is parsed
_WHOLE_MINUS_ZERO = re.compile(rb"-0(?![.0-9eE])")  # to simdjson it is an integer, which loses the sign


class NumberRows:
    """Reads lines that have some text cells, then a run of floats, then some more text cells."""

    def __init__(self, delimiter: str, width: int, floats: range) -> None:
        self._delimiter = delimiter.encode()
        self._before, self._floats, self._after = floats.start, len(floats), width - floats.stop

    def columns(self, block: bytes) -> list[pa.Array] | None:
        """Every column of whole lines, or None if any line is not of the plain form."""
        if not block or b'"' in block or b"[" in block:
            return None
        texts: list[list[bytes]] = [[] for _ in range(self._before + self._after)]
        try:
            strips = [self._numbers(self._without_text(lines, texts)) for lines in _strips(block)]
            around = [pa.array(cells, pa.binary()).cast(pa.string()) for cells in texts]
        except (ValueError, TypeError, RuntimeError):
            return None
        by_column = np.empty((self._floats, sum(map(len, strips))))
        np.concatenate([strip.T for strip in strips], axis=1, out=by_column)
        floats = [
            pa.Array.from_buffers(pa.float64(), len(each), [None, pa.py_buffer(each)]) for each in by_column
        ]
        return [*around[: self._before], *floats, *around[self._before :]]

    def _without_text(self, lines: Sequence[bytes], texts: list[list[bytes]]) -> Sequence[bytes]:
        """The floats of each line. The cells around them are added to `texts`."""
        before: Sequence[Sequence[bytes]] = []
        after: Sequence[Sequence[bytes]] = []
        if self._before:
            split = [line.split(self._delimiter, self._before) for line in lines]
            *before, lines = zip(*split, strict=True)
        if self._after:
            split = [line.rstrip(b"\r\n").rsplit(self._delimiter, self._after) for line in lines]
            lines, *after = zip(*split, strict=True)
        for column, cells in zip(texts, [*before, *after], strict=True):
            column += cells
        return lines

    def _numbers(self, lines: Sequence[bytes]) -> Array:
        text = b"[[%b]]" % (b"]%b[" % self._delimiter).join(lines)
        if self._delimiter != b",":
            if b"," in text:
                raise ValueError("A cell has a comma.")
            text = text.replace(self._delimiter, b",")
        numbers = self._parsed(text)
        if b"-" in text and not numbers.all() and _WHOLE_MINUS_ZERO.search(text):
            return self._parsed(_WHOLE_MINUS_ZERO.sub(b"-0.0", text))
        return numbers

    def _parsed(self, text: bytes) -> Array:
        rows = parser().parse(text)
        if set(map(len, rows)) != {self._floats}:
            raise ValueError("A line has another number of cells.")
        return np.frombuffer(rows.as_buffer(of_type="d")).reshape(-1, self._floats)


def reader_for(delimiter: str, width: int, floats: Sequence[int]) -> NumberRows | None:
    """None unless the columns at the places `floats` stand together, and are enough for it to pay."""
    is_wide = len(floats) >= _FEWEST_FLOATS_FOR_EACH_TEXT * (width - len(floats) + 1)
    if not simdjson or not is_wide or delimiter not in ",\t;|":
        return None
    run = range(floats[0], floats[-1] + 1)
    return NumberRows(delimiter, width, run) if len(run) == len(floats) else None


def _strips(block: bytes) -> Iterator[list[bytes]]:
    """Some lines at a time. They may keep their ends, which JSON ignores."""
    stream = io.BytesIO(block)
    has_returns = b"\r" in block
    while lines := stream.readlines(_STRIP_BYTES):
        yield b"".join(lines).splitlines() if has_returns else lines  # a lone \r ends a line too
