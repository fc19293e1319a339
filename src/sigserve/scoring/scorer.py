"""A loaded model that turns pieces into parts. A job has one in this process, or one in each Ray actor."""

from __future__ import annotations

import functools
import logging
import timeit

import numpy as np
import pyarrow as pa

from sigserve.analysis import purity
from sigserve.engines import names
from sigserve.engines.adaptive import AdaptiveRunner
from sigserve.engines.gpu.finding import session_config
from sigserve.engines.joining import EachRowAlone, joinable_shapes, why_not_joined
from sigserve.engines.open import open_runner
from sigserve.engines.remote.sequences import SequenceRunner
from sigserve.engines.remote.served import ServedModel
from sigserve.engines.runner import Runner
from sigserve.engines.selection.choice import fastest_runner, warn_if_off_gpu
from sigserve.engines.selection.planner import Planner
from sigserve.errors import ModelError
from sigserve.model.features import string_contents
from sigserve.model.model import Model
from sigserve.scoring import idle_flags, served
from sigserve.scoring.calling import Caller, Calls
from sigserve.scoring.chunks import Chunk
from sigserve.scoring.pieces import Counts, Part, Piece
from sigserve.scoring.plan import Plan
from sigserve.scoring.routes import steps
from sigserve.scoring.sequences import Sequences
from sigserve.scoring.writers import arrow_types, results
from sigserve.system import machine

log = logging.getLogger("sigserve")
MOST_WORKERS = 16
_SECONDS_WORTH_CONVERTING = 60.0
_LIGHT_BATCH = 256  # a model that takes batches this large is small enough to have a copy for each worker


class EngineMismatch(ModelError):
    """A fast engine has differed from TensorFlow, so every row that it scored is in doubt."""


class Scorer:
    """Feeds the rows of a piece to one engine, and gathers what it answers."""

    def __init__(self, model: Model, plan: Plan, engine: Runner) -> None:
        self._plan, self._engine = plan, engine
        self._signature = model.signatures[plan.signature]
        self._contents = string_contents(model, self._signature)
        self._sequences = Sequences(model, plan, engine) if plan.sequence_columns else None
        self._began_fast = False
        self._calls = (
            served.calls_to(model, plan, engine) if isinstance(model, ServedModel) else self._here(model)
        )
        self.call_rows, self.workers = self._calls.rows, self._calls.workers

    def _here(self, model: Model) -> Calls:
        plan, engine = self._plan, self._engine
        was_fast = self._is_fast()
        joinable = joinable_shapes(model, self._signature, engine)
        self._began_fast = self._is_fast()
        if was_fast and not self._began_fast:  # the engine failed a check midway, so try again on TensorFlow
            joinable = joinable_shapes(model, self._signature, engine)
        caller = Caller(model, engine, EachRowAlone(model, self._signature, engine), plan, joinable)
        rows = 1 if joinable is None else plan.batch_rows
        notes = []
        if joinable is None and plan.is_batch_size_given and plan.batch_rows > 1:
            why = f"the model is called row by row. {why_not_joined(model, self._signature) or ''}"
            notes.append(idle_flags.idle("--batch-size", why.rstrip(". ")))
        return Calls(caller, rows, 1 if rows == 1 else min(machine.cpus(), MOST_WORKERS), notes)

    def _is_fast(self) -> bool:
        """Whether an engine other than TensorFlow answers, and has passed every check so far."""
        if not isinstance(self._engine, AdaptiveRunner):
            return False
        self._engine.wait_for_checks()
        return self._engine.has_fast_routes

    def score(self, piece: Piece) -> Part:
        chunk = piece.chunk
        route = self._plan.route
        prepared = piece.prepared or steps.prepare(self._plan, self._contents, chunk)
        groups, faults = prepared.groups, dict(prepared.faults)
        if self.call_rows == 1 and len(groups) > 1:  # a model with state must see the rows in order
            singles = (single for group in groups for single in group.one_by_one())
            groups = sorted(singles, key=lambda single: single.rows[0])
        first = piece.end.source, piece.end.rows - len(chunk)
        call = functools.partial(self._calls.caller.answers, faults=faults, first=first)
        if self._sequences:
            answers = list(self._sequences.answers(chunk, groups, faults, call))
        else:
            answers = [answer for group in groups for answer in call(group)]
        if isinstance(self._engine, AdaptiveRunner) and self._began_fast and not self._is_fast():
            raise EngineMismatch(self._engine.status.note)
        if route.after:
            answers = [result for answer in answers for result in steps.finished(route, answer, faults)]
        if hooks := self._plan.postprocessing:
            answers = [result for answer in answers for result in steps.postprocessed(hooks, answer, faults)]
        as_read = chunk.originals or chunk.columns
        kept = {name: arrow_types.to_arrow(as_read[name]) for name in self._plan.kept}
        counts = Counts(
            filled=steps.count_filled(self._plan, chunk, prepared.given, faults),
            without_window=len(prepared.unscored),
            rejected_in_place=len(faults) if self._plan.keeps_rejects else 0,
        )
        return Part(
            results.output_rows(self._plan, len(chunk), kept, answers, faults, prepared.unscored),
            _rejects(chunk, faults, kept),
            piece.end,
            chunk.share,
            chunk.notes + prepared.notes + self._calls.notes,
            prepared.speller.tally(left_out=faults),
            is_from_tensorflow=not self._began_fast,
            counts=counts,
        )

    def close(self) -> None:
        self._engine.close()


def open_scorer(
    model: Model, plan: Plan, engine: str, trial: Piece, share: float = 1, device: str = names.CPU
) -> Scorer:
    """On `auto`, leave TensorFlow only if that pays for the `share` of the rows that this scorer will get."""
    if isinstance(model, ServedModel):
        return Scorer(model, plan, SequenceRunner(model) if plan.sequence_columns else open_runner(model))
    if plan.sequence_columns:  # no other engine takes a model with state
        return Scorer(model, plan, open_runner(model, session_config(device)))
    has_copy_per_cpu = share == 1 and plan.batch_rows >= _LIGHT_BATCH and machine.cpus() <= MOST_WORKERS
    callers = machine.cpus() if has_copy_per_cpu else 1
    if engine != names.TENSORFLOW and (engine != names.AUTO or device == names.GPU):
        return _on_fastest(model, plan, engine, device, callers)
    may_convert = engine == names.AUTO and not purity.impurity(model, model.signatures[plan.signature])
    if may_convert and Planner(model, machine.cpus(), device).known():
        return _on_fastest(model, plan, engine, device, callers)
    scorer = Scorer(model, plan, open_runner(model, session_config(device)))
    if not may_convert or plan.expected_rows <= scorer.call_rows:
        return scorer
    few = trial if trial.prepared else trial._replace(chunk=trial.chunk.cut(0, scorer.call_rows))
    seconds = min(timeit.repeat(lambda: scorer.score(few), repeat=2, number=1))
    if seconds * share * plan.expected_rows / max(len(few.chunk), 1) < _SECONDS_WORTH_CONVERTING:
        return scorer
    scorer.close()
    return _on_fastest(model, plan, engine, device, callers)


def _on_fastest(model: Model, plan: Plan, engine: str, device: str, callers: int) -> Scorer:
    runner = fastest_runner(model, engine, plan.batch_rows, callers, device)
    runner.reference()  # its checks would import TensorFlow midway, and hold up every worker
    if runner.status.device_name:
        log.warning("The model runs on %s.", runner.status.device_name)
    elif device == names.GPU:
        warn_if_off_gpu(runner, "The model")
    elif engine not in (names.AUTO, runner.status.name):
        log.warning("The model runs on %s, and not on %s. %s", runner.status.name, engine, runner.status.note)
    return Scorer(model, plan, runner)


def _rejects(chunk: Chunk, faults: dict[int, str], kept: dict[str, pa.Array]) -> pa.RecordBatch:
    rows = np.array(sorted(faults), np.int64)
    columns = [
        pa.array([chunk.files[row] if chunk.files else chunk.file for row in rows], pa.string()),
        pa.nulls(len(rows), pa.int64()) if chunk.files else pa.array(chunk.lines[rows]),
        pa.array([faults[row] for row in rows], pa.string()),
        *(column.take(rows) for column in kept.values()),
    ]
    own = ["file", "line", "reason"]
    return pa.record_batch(columns, [*own, *(f"{name} (kept)" if name in own else name for name in kept)])
