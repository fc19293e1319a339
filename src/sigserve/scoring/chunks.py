"""What readers yield, whatever the file was."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from sigserve.codecs.arrays import Array
from sigserve.codecs.csv.numerals import Marks
from sigserve.codecs.csv.options import Note
from sigserve.scoring import nanoseconds

Column: TypeAlias = pa.Array | list[Any]
"""An Arrow array, or a list of Python values where one column can mix types."""

CHUNK_BYTES = 8 << 20
MOST_CHUNK_ROWS = 32_768


@dataclass
class Chunk:
    """Consecutive rows of one source, by column."""

    file: str
    columns: dict[str, Column]
    lines: Array
    """Each row's line in a text file, or else its number from 1."""
    share: float
    """How much of the file has been read after this chunk."""
    faults: dict[int, str] = field(default_factory=dict)
    """Rows that could not be read, by position. Their cells are empty."""
    notes: list[Note] = field(default_factory=list)
    marks: Marks = "no commas"
    own_marks: Mapping[str, Marks] = field(default_factory=dict)
    """By column, where columns differ in their decimal mark."""
    is_typed_in: bool = False
    """From CSV or a sheet, where spaces around a cell are most likely strays."""
    is_table: bool = False
    """From a DataFrame, Arrow or Parquet, where a null stands for an empty cell of any type."""
    is_keyed: bool = False
    """Each row names its own columns, so a column that is absent here is merely empty."""
    files: Sequence[str] = ()
    """Each row's own file, where a row is a whole file."""
    originals: Mapping[str, Column] = field(default_factory=dict)
    """The kept columns as they were read, where a hook has replaced `columns`."""

    def __len__(self) -> int:
        return len(self.lines)

    def marks_of(self, column: str) -> Marks:
        return self.own_marks.get(column, self.marks)

    def cut(self, start: int, end: int) -> Chunk:
        return dataclasses.replace(
            self,
            columns={name: column[start:end] for name, column in self.columns.items()},
            originals={name: column[start:end] for name, column in self.originals.items()},
            lines=self.lines[start:end],
            faults={row - start: why for row, why in self.faults.items() if start <= row < end},
            files=self.files[start:end],
            notes=[] if start else self.notes,
        )

    def compact(self) -> Chunk:
        """A slice of an Arrow array holds on to the whole, and would be pickled with it."""
        return dataclasses.replace(self, columns=_copied(self.columns), originals=_copied(self.originals))


def _copied(columns: Mapping[str, Column]) -> dict[str, Column]:
    return {
        name: column if isinstance(column, list) else pa.concat_arrays([column])
        for name, column in columns.items()
    }


def numbered(done: int, rows: int) -> Array:
    return np.arange(done + 1, done + rows + 1)


def rows_per_chunk(row_bytes: float) -> int:
    return int(min(max(2 * CHUNK_BYTES // max(row_bytes, 1), 1), MOST_CHUNK_ROWS))


def as_list(column: Column) -> list[Any]:
    return column if isinstance(column, list) else nanoseconds.to_python(column)
