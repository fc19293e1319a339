"""Parquet files, and the Arrow and pandas tables of the Python API."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from sigserve.codecs.csv.names import distinct
from sigserve.codecs.csv.options import ReadOptions
from sigserve.scoring.chunks import Chunk, Column, numbered, rows_per_chunk
from sigserve.scoring.readers.stream import Stream
from sigserve.scoring.writers.cell_text import JSON_TEXT

TABLE_NAME = "the table"


def read_parquet(stream: Stream, reading: ReadOptions) -> Iterator[Chunk]:
    import pyarrow.parquet as pq

    data = stream.data
    if isinstance(getattr(data, "raw", None), io.FileIO):  # Arrow's own reads need no interpreter
        data = pa.OSFile(os.fsdecode(data.name))
    # Without a buffer size, a whole row group is held, and that can be the whole file.
    file = pq.ParquetFile(data, buffer_size=1 << 16, pre_buffer=False)
    total, done = file.metadata.num_rows, 0
    names = [name for name in dict.fromkeys(file.schema_arrow.names) if reading.needs(name)] or None
    if not total:
        yield _chunk(stream.name, file.schema_arrow.empty_table(), 0, 1)
        return
    group = file.metadata.row_group(0)
    values = sum(group.column(index).num_values for index in range(group.num_columns))
    rows = rows_per_chunk(max(group.total_byte_size, 4 * values) / max(group.num_rows, 1))
    for batch in file.iter_batches(rows, columns=names, use_threads=False):
        yield _chunk(stream.name, batch, done, total)
        done += len(batch)


def read_table(table: Any, reading: ReadOptions) -> Iterator[Chunk]:
    is_pandas = not isinstance(table, pa.Table)
    size = table.memory_usage().sum() if is_pandas else table.nbytes
    total = max(len(table), 1)
    rows = rows_per_chunk(size / total)
    for start in range(0, total, rows):
        if not is_pandas:
            yield _chunk(TABLE_NAME, table.slice(start, rows), start, total)
            continue
        part = table.iloc[start : start + rows]
        columns = {
            name: _from_pandas(part.iloc[:, place])
            for place, name in enumerate(pandas_names(table))
            if reading.needs(name)
        }
        share = (start + len(part)) / total
        yield Chunk(TABLE_NAME, columns, numbered(start, len(part)), share, is_table=True)


def pandas_names(frame: Any) -> list[str]:
    return distinct(list(map(str, frame.columns)))


def _from_pandas(series: Any) -> Column:
    if series.dtype != object:
        try:
            return _plain(pa.array(series, from_pandas=True))
        except pa.ArrowException:  # sparse or complex
            pass
    return [None if missing else value for value, missing in zip(series.tolist(), series.isna(), strict=True)]


def _chunk(name: str, table: pa.Table | pa.RecordBatch, done: int, total: int) -> Chunk:
    columns = dict(zip(distinct(table.schema.names), map(_plain, table.columns), strict=True))
    return Chunk(name, columns, numbered(done, len(table)), (done + len(table)) / total, is_table=True)


def _plain(column: pa.Array) -> Any:
    """In one piece, and without the encodings that few functions take."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if isinstance(column.type, pa.JsonType):
        return JSON_TEXT.wrap_array(column.storage.cast(JSON_TEXT.storage_type))
    if isinstance(column.type, pa.FixedShapeTensorType):
        tensors = column.type
        if not tensors.permutation or list(tensors.permutation) == sorted(tensors.permutation):
            return column.storage
        return list(column.to_numpy_ndarray())
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    if pa.types.is_binary_view(column.type):
        return column.cast(pa.large_binary())
    return column
