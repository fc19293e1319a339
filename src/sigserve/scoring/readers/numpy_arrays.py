""".npy and .npz files, read a run of rows at a time. The first axis of an array counts its rows."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np
import pyarrow as pa

from sigserve.codecs.arrays import Array
from sigserve.codecs.csv.options import ReadOptions
from sigserve.codecs.files import numpy_files
from sigserve.errors import InputError
from sigserve.scoring.chunks import Chunk, Column, numbered, rows_per_chunk
from sigserve.scoring.readers.stream import Stream
from sigserve.scoring.writers.arrow_types import nest
from sigserve.text import quoted

_MOST_ROW_BYTES = 2**31


class _Rows:
    """The array in a `.npy` stream, from which rows are taken in order."""

    def __init__(self, place: str, data: IO[bytes]) -> None:
        try:
            self.shape, is_by_column, self.dtype = numpy_files.read_header(data)
        except ValueError as error:
            raise InputError(f"{place} has a damaged header ({error}). Save it again.") from error
        if self.dtype.hasobject:
            raise InputError(
                f"{place} holds Python objects, which can run code when read. Save plain arrays."
            )
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if not self.shape or self.shape[0] < 0 or not 0 < self.row_bytes < _MOST_ROW_BYTES:
            raise InputError(f"{place} has the shape {self.shape}, which is no list of rows.")
        self._data = data
        self._done = 0
        self._whole = None
        if is_by_column:  # no row is complete before the last column
            self._whole = self._read(self.shape[0]).reshape(self.shape, order="F")

    def _read(self, rows: int) -> Array:
        data = bytearray()
        while missing := rows * self.row_bytes - len(data):  # in steps, since the header may lie
            if not (more := self._data.read(min(missing, 1 << 24))):
                raise EOFError("it has fewer rows than its header says")
            data += more
        return np.frombuffer(data, self.dtype)

    def take(self, rows: int) -> Array:
        self._done += rows
        if self._whole is not None:
            return self._whole[self._done - rows : self._done]
        return self._read(rows).reshape(rows, *self.shape[1:])


def read_npy(stream: Stream, reading: ReadOptions) -> Iterator[Chunk]:
    return _chunks(stream.name, {"array": _Rows(stream.name, stream.data)})


def read_npz(stream: Stream, reading: ReadOptions) -> Iterator[Chunk]:
    with zipfile.ZipFile(stream.data) as archive:
        arrays = {}
        for member in archive.namelist():
            place = f"{stream.name}!{member}"
            try:
                data = archive.open(member)
            except (RuntimeError, UnicodeError) as error:  # encrypted, or compressed by an unknown method
                raise InputError(
                    f"{place} cannot be unpacked ({error}). Save it again with numpy.savez."
                ) from error
            arrays[member.removesuffix(".npy")] = _Rows(place, data)
        yield from _chunks(stream.name, arrays)


def _chunks(name: str, arrays: Mapping[str, _Rows]) -> Iterator[Chunk]:
    lengths = {key: array.shape[0] for key, array in arrays.items()}
    if len(set(lengths.values())) != 1:
        found = ", ".join(f"{quoted([key])} has {length:,}" for key, length in lengths.items())
        raise InputError(f"The arrays of {name} must have the same number of rows, but {found}.")
    total = max(lengths.values())
    step = rows_per_chunk(sum(array.row_bytes for array in arrays.values()))
    for start in range(0, max(total, 1), step):
        rows = min(step, total - start)
        columns: dict[str, Column] = {}
        for key, array in arrays.items():
            values = array.take(rows)
            fields = {field: values[field] for field in values.dtype.names or ()} or {key: values}
            columns |= {field: as_column(part) for field, part in fields.items()}
        yield Chunk(name, columns, numbered(start, rows), (start + rows) / max(total, 1))


def as_column(values: Array) -> Column:
    if values.dtype.kind not in "fiub" or values.dtype.itemsize > 8:
        return list(values.tolist())
    return nest(pa.array(values.astype(values.dtype.newbyteorder("="), copy=False).ravel()), values.shape)
