"""Which decimal mark a file has, by the columns that feed numbers: in any other, 1,2 may be a list."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sigserve.codecs.csv import numerals
from sigserve.codecs.csv.numerals import Marks
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.scoring.arrow_kinds import is_text
from sigserve.scoring.chunks import Chunk, Column


def decide(chunk: Chunk, names: Sequence[str], reading: ReadOptions) -> tuple[Marks, Mapping[str, Marks]]:
    """The file's mark, and those of columns that have their own. `names` are the columns of numbers."""
    if reading.decimal:
        return "comma" if reading.decimal == "," else "point", {}
    most = numerals.cells_to_judge(len(names))
    cells = {name: _matching(chunk.columns[name], r"^[^\[]*[.,]", most) for name in names}
    return numerals.decide(cells, chunk.marks)


def thousands_note(chunk: Chunk, names: Sequence[str], reading: ReadOptions) -> Note | None:
    """For the first cell that would be another number with the other mark."""
    if reading.decimal:
        return None
    for name in names:
        marks = chunk.marks_of(name)
        pattern = numerals.LIKE_THOUSANDS.get(marks)
        if pattern and (found := _matching(chunk.columns[name], pattern, 1)):
            return numerals.thousands_note(chunk.file, name, found[0], marks, reading)
    return None


def _matching(column: Column, pattern: str, most: int) -> list[str]:
    if isinstance(column, list):
        column = pa.array([cell for cell in column if type(cell) is str and cell.isascii()], pa.string())
    if not is_text(column.type):
        return []
    for part in (column[: 2 * most], column):  # its start often has enough
        found = part.filter(pc.match_substring_regex(part, pattern))[:most]
        if len(found) == most:
            break
    return list(found.to_pylist())
