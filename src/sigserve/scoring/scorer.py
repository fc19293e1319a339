"""A loaded model that turns pieces into parts. A job has one in this process, or one in each Ray actor."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from sigserve.engines.runner import Runner
from sigserve.model.features import string_contents
from sigserve.model.model import Model
from sigserve.scoring import arrow_types, results
from sigserve.scoring.calling import Caller
from sigserve.scoring.chunks import Chunk
from sigserve.scoring.feeding import Feeder
from sigserve.scoring.pieces import Part, Piece
from sigserve.scoring.plan import Plan


class Scorer:
    def __init__(self, model: Model, plan: Plan, engine: Runner, in_batches: bool) -> None:
        self._plan, self._engine = plan, engine
        self._signature = model.signatures[plan.signature]
        self._contents = string_contents(model, self._signature)
        self._caller = Caller(engine, self._signature, plan.batch_rows if in_batches else 1, plan.choices.samples)
        self._in_batches = in_batches

    def score(self, piece: Piece) -> Part:
        chunk = piece.chunk
        feeder = Feeder(self._plan, self._signature, self._contents, chunk)
        groups = feeder.groups() if len(chunk) else []
        if not self._in_batches and len(groups) > 1:  # a model with state must see the rows in order
            groups = sorted((row for group in groups for row in group.one_by_one()), key=lambda row: row.rows[0])
        faults = feeder.faults
        answers = [answer for group in groups for answer in self._caller.answers(group, faults)]
        kept = {name: arrow_types.to_arrow(chunk.columns[name]) for name in self._plan.kept}
        good = np.delete(np.arange(len(chunk)), list(faults))
        columns = {name: column.take(good) if faults else column for name, column in kept.items()}
        columns |= results.output_columns(self._plan, self._signature, answers)
        notes = chunk.notes + feeder.notes
        return Part(pa.record_batch(columns), _rejects(chunk, faults, kept), piece.end, chunk.share, notes)

    def close(self) -> None:
        self._engine.close()


def _rejects(chunk: Chunk, faults: dict[int, str], kept: dict[str, Any]) -> Any:
    rows = np.array(sorted(faults), np.int64)
    columns = [
        pa.array([chunk.files[row] if chunk.files else chunk.file for row in rows], pa.string()),
        pa.nulls(len(rows), pa.int64()) if chunk.files else pa.array(chunk.lines[rows]),
        pa.array([faults[row] for row in rows], pa.string()),
        *(column.take(rows) for column in kept.values()),
    ]
    own = ["file", "line", "reason"]
    return pa.record_batch(columns, [*own, *(f"{name} (kept)" if name in own else name for name in kept)])
