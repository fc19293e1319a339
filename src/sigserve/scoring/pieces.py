"""A source as the pieces that are scored, recorded and resumed one at a time."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.scoring import binding, numerals
from sigserve.scoring.cell_text import is_text
from sigserve.scoring.chunks import Chunk, Marks, Note
from sigserve.scoring.plan import Plan
from sigserve.scoring.readers import detect
from sigserve.scoring.sources import Source
from sigserve.text import quoted

_CELLS_FOR_MARKS = 5000


class Position(NamedTuple):
    """How far a job has come: through `rows` rows of the source with this index."""

    source: int = 0
    rows: int = 0


class Piece(NamedTuple):
    chunk: Chunk
    """With just the plan's columns, under the plan's names."""
    end: Position


@dataclass(frozen=True)
class Reject:
    """A row that was not scored."""

    file: str
    line: int | None
    """Its line in a text file or a sheet, or else its number from 1. An image has none."""
    reason: str


class Part(NamedTuple):
    """What became of a piece."""

    rows: Any
    """An Arrow record batch of the kept columns and the outputs."""
    rejects: Any
    """An Arrow record batch of the fields of `Reject`, and the kept columns."""
    end: Position
    share: float
    notes: list[Note]


def read_pieces(source: Source, start: Position, plan: Plan) -> Iterator[Piece]:
    """Skipped rows are still read, since what they show of the file holds for the rows after them."""
    done, share, marks = 0, 0.0, _chosen_marks(plan)
    for found in detect.read(source, plan.reading):
        chunk = _planned_columns(found, plan)
        marks = marks or (_shown_marks(chunk, plan) or chunk.marks if len(chunk) else None)
        chunk.marks = marks or chunk.marks
        skipped = max(start.rows - done, 0)
        for first in range(skipped, max(len(chunk), not done), plan.piece_rows):
            end = min(first + plan.piece_rows, len(chunk))
            piece = chunk.cut(first, end)
            piece.share = share + (chunk.share - share) * end / max(len(chunk), 1)
            yield Piece(piece, Position(start.source, done + end))
        done, share = done + len(chunk), chunk.share


def _planned_columns(chunk: Chunk, plan: Plan) -> Chunk:
    """Files after the first may spell and order their columns otherwise."""
    columns = {}
    for name in dict.fromkeys([*plan.kept, *(name for slot in plan.slots for name in slot.columns)]):
        found = binding.find_column(name, chunk.columns, chunk.file)
        if found is None and not chunk.is_keyed:
            raise InputError(f"{chunk.file} has no column {quoted([name])}, as the first file does.")
        columns[name] = [None] * len(chunk) if found is None else chunk.columns[found]
    return dataclasses.replace(chunk, columns=columns)


def _chosen_marks(plan: Plan) -> Marks | None:
    return None if plan.reading.decimal is None else "comma" if plan.reading.decimal == "," else "point"


def _shown_marks(chunk: Chunk, plan: Plan) -> Marks | None:
    """By the columns that feed numbers: in any other, 1,2 may be a list and 1.2 a version."""
    names = [name for slot in plan.slots if slot.dtype is not dtypes.STRING for name in slot.columns]
    most = max(_CELLS_FOR_MARKS // max(len(names), 1), 20)
    return numerals.shown_marks(
        itertools.chain.from_iterable(_marked(chunk.columns[name], most) for name in names)
    )


def _marked(column: Any, most: int) -> list[str]:
    if isinstance(column, list):
        column = pa.array([cell for cell in column if type(cell) is str and cell.isascii()], pa.string())
    if not is_text(column.type):
        return []
    return list(column.filter(pc.match_substring_regex(column, r"^[^\[]*[.,]"))[:most].to_pylist())
