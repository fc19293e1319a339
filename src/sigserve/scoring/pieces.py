"""A source as the pieces that are scored, recorded and resumed one at a time."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from sigserve.codecs.csv.options import Note
from sigserve.errors import InputError
from sigserve.recipes.steps.windows import windows_in
from sigserve.scoring.chunks import Chunk
from sigserve.scoring.columns import binding, decimal_marks
from sigserve.scoring.columns.categories import Categories
from sigserve.scoring.plan import Plan
from sigserve.scoring.readers import detect
from sigserve.scoring.routes.steps import Prepared
from sigserve.scoring.routes.windows import Windower
from sigserve.scoring.sources import Source
from sigserve.text import quoted


class Position(NamedTuple):
    """How far a job has come: through `rows` rows of the source with this index."""

    source: int = 0
    rows: int = 0


class Piece(NamedTuple):
    """Rows that are scored and recorded together, and how far the job has come after them."""

    chunk: Chunk
    """With just the plan's columns, under the plan's names."""
    end: Position
    prepared: Prepared | None = None
    """Set if the reader has prepared the rows, since they depend on those before them."""


@dataclass(frozen=True)
class Reject:
    """A row that was not scored."""

    file: str
    line: int | None
    """Its line in a text file or a sheet, or else its number from 1. An image has none."""
    reason: str


class Counts(NamedTuple):
    """How many rows of the output are special. The names are those in the journal."""

    filled: int = 0
    """Scored with a fill value in an empty cell."""
    without_window: int = 0
    """Not scored, since too few rows of their group come before them."""
    rejected_in_place: int = 0

    def plus(self, other: Counts) -> Counts:
        return Counts(*map(operator.add, self, other))


class Part(NamedTuple):
    """The result of scoring a piece."""

    rows: pa.RecordBatch
    """The kept columns and the outputs."""
    rejects: pa.RecordBatch
    """The fields of `Reject`, and the kept columns."""
    end: Position
    share: float
    notes: list[Note]
    categories: Sequence[Categories] | None = None
    """None in the journal of a release that neither matched categories nor laid pictures on white."""
    is_from_tensorflow: bool = False
    """False if another engine may have scored some of its rows."""
    counts: Counts = Counts()

    @property
    def size(self) -> int:
        """The number of rows of the input."""
        return len(self.rows) + len(self.rejects) - self.counts.rejected_in_place


def reading_tasks(sources: Sequence[Source], start: Position, plan: Plan) -> list[dict[int, Source]]:
    """The sources that are left, by their index, in lots that can be read apart from each other."""
    windows = windows_in(plan.route.before)
    if windows and windows.time:  # a series goes on from file to file
        return [dict(enumerate(sources))]
    return [{index: sources[index]} for index in range(start.source, len(sources))]


def read_pieces(sources: Mapping[int, Source], start: Position, plan: Plan) -> Iterator[Piece]:
    """Rows before `start` are still read, since what they show holds for the rows after them."""
    windows = windows_in(plan.route.before)
    windower = Windower(plan, windows) if windows else None
    for index, source in sources.items():
        done, share = 0, 0.0
        for chunk in _chunks(source, plan):
            skipped = len(chunk) if index < start.source else 0
            if index == start.source:
                skipped = min(max(start.rows - done, 0), len(chunk))
            stop = len(chunk)
            if not (done or stop) and Position(index) >= start:  # a source without rows gives one empty piece
                stop = 1
            if skipped < stop or windower:
                chunk = _preprocessed(chunk, plan)
            if windower:
                for first in range(0, skipped, plan.piece_rows):
                    windower.prepare(chunk.cut(first, min(first + plan.piece_rows, skipped)))
            for first in range(skipped, stop, plan.piece_rows):
                end = min(first + plan.piece_rows, len(chunk))
                piece = chunk.cut(first, end)
                piece.share = share + (chunk.share - share) * end / max(len(chunk), 1)
                yield Piece(piece, Position(index, done + end), windower.prepare(piece) if windower else None)
            done, share = done + len(chunk), chunk.share


def _chunks(source: Source, plan: Plan) -> Iterator[Chunk]:
    """With the columns that the job reads, and their decimal marks."""
    hook = plan.preprocessor
    names = list(hook.are_numbers) if hook else _fed_columns(plan)
    numeric = hook.numeric_columns if hook else plan.numeric_columns
    marks = guess = None
    for found in detect.read(source, plan.reading):
        chunk = _with_columns(
            found, [*plan.kept, *plan.sequence_columns, *names], () if hook else plan.beyond
        )
        if not marks and len(chunk):  # the first rows decide for the whole file
            marks = decimal_marks.decide(chunk, numeric, plan.reading)
        if marks:
            chunk.marks, chunk.own_marks = marks
        if not guess and (guess := decimal_marks.thousands_note(chunk, numeric, plan.reading)):
            chunk.notes = [*chunk.notes, guess]
        yield chunk


def _fed_columns(plan: Plan) -> list[str]:
    return [name for slot in plan.slots for name in slot.columns]


def _preprocessed(chunk: Chunk, plan: Plan) -> Chunk:
    if plan.preprocessor is None:
        return chunk
    processed = plan.preprocessor.apply(chunk, [*plan.kept, *plan.sequence_columns])
    return _with_columns(processed, _fed_columns(plan), plan.beyond)


def _with_columns(chunk: Chunk, names: Sequence[str], beyond: Sequence[str]) -> Chunk:
    """Files after the first may spell and order their columns otherwise."""
    columns = {}
    for name in dict.fromkeys(names):
        found = binding.find_column(name, chunk.columns, chunk.file)
        if found is None and not chunk.is_keyed:
            raise InputError(f"{chunk.file} has no column {quoted([name])}, as the first file does.")
        columns[name] = [None] * len(chunk) if found is None else chunk.columns[found]
    for name in beyond:
        if extra := binding.find_column(name, chunk.columns, chunk.file):
            raise InputError(
                f"{chunk.file} has a column {quoted([extra])} that the first rows of the input lack, and it "
                "would be left out. Score it in a job of its own, or choose the columns with --column."
            )
    return dataclasses.replace(chunk, columns=columns)
