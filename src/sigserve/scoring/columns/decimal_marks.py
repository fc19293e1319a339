"""Which decimal mark a file has, by the columns that feed numbers: in any other, 1,2 may be a list."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sigserve.scoring.arrow_kinds import is_text
from sigserve.scoring.chunks import Chunk, Column, Marks, Note, ReadOptions
from sigserve.scoring.columns import numerals
from sigserve.text import quoted

_MOST_CELLS = 5000
_LIKE_THOUSANDS = {
    "comma": r"^\s*[-+]?[1-9][0-9]{0,2}\.[0-9]{3}\s*$",
    "point": r"^\s*[-+]?[1-9][0-9]{0,2},[0-9]{3}\s*$",
}


def decide(chunk: Chunk, names: Sequence[str], reading: ReadOptions) -> tuple[Marks, Mapping[str, Marks]]:
    """The file's mark, and those of columns that have their own. `names` are the columns of numbers."""
    if reading.decimal:
        return "comma" if reading.decimal == "," else "point", {}
    most = max(_MOST_CELLS // max(len(names), 1), 20)
    cells = {name: _matching(chunk.columns[name], r"^[^\[]*[.,]", most) for name in names}
    shown = {name: numerals.shown_marks(texts) for name, texts in cells.items()}
    own = {name: marks for name, marks in shown.items() if marks}
    if len(set(own.values())) > 1:
        return "unknown", own
    return numerals.shown_marks(itertools.chain(*cells.values())) or chunk.marks, {}


def thousands_note(chunk: Chunk, names: Sequence[str], reading: ReadOptions) -> Note | None:
    """For the first cell that would be another number with the other mark."""
    if reading.decimal:
        return None
    for name in names:
        marks = chunk.marks_of(name)
        if marks in _LIKE_THOUSANDS and (found := _matching(chunk.columns[name], _LIKE_THOUSANDS[marks], 1)):
            sentence = (
                f"{chunk.file}, column {quoted([name])}: {quoted(found)} is read as "
                f"{numerals.parse(found[0], marks)}, since other numbers have a decimal {marks}. "
                "That is a guess. Choose with --decimal."
            )
            return Note("thousands", reading.guess(sentence))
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
