"""With --group, each group of rows has its own state of the model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import cast

from sigserve.engines.remote.sequences import SequenceRunner
from sigserve.engines.runner import Runner
from sigserve.engines.splitting.stages import Session
from sigserve.engines.states import StateSwapper
from sigserve.errors import Code, InputError, ModelError
from sigserve.model.model import Model
from sigserve.recipes.steps.windows import group_in
from sigserve.scoring.calling import Answer
from sigserve.scoring.chunks import Chunk, as_list
from sigserve.scoring.columns.group import Group
from sigserve.scoring.plan import Plan

Key = tuple[str, ...]
MOST_STATE_BYTES = 4 * 2**30
_BYTES_FOR_A_GROUP = 256


class Sequences:
    """Calls the model on one row after another, each from the state that its group's last row left."""

    def __init__(self, model: Model, plan: Plan, engine: Runner) -> None:
        self._columns = plan.sequence_columns
        self._states = _OnServer(engine) if isinstance(engine, SequenceRunner) else _Here(model, plan, engine)

    def answers(
        self,
        chunk: Chunk,
        groups: Iterable[Group],
        faults: dict[int, str],
        call: Callable[[Group], Iterable[Answer]],
    ) -> Iterator[Answer]:
        """A row that is rejected leaves its group's state as it was."""
        as_read = chunk.originals or chunk.columns
        columns = [as_list(as_read[name]) for name in self._columns]
        singles = (single for group in groups for single in group.one_by_one())
        for single in sorted(singles, key=lambda single: single.rows[0]):
            row = int(single.rows[0])
            try:
                key = group_in(self._columns, [cells[row] for cells in columns])
            except InputError as error:
                faults[row] = error.message
                continue
            self._states.enter(key)
            answers = list(call(single))
            if answers:
                self._states.keep(key)
            yield from answers


class _OnServer:
    """The server keeps the states."""

    def __init__(self, engine: SequenceRunner) -> None:
        self._engine = engine

    def enter(self, key: Key) -> None:
        self._engine.group = key

    def keep(self, key: Key) -> None:
        """It has done so with its answer."""


class _Here:
    """The states are copied into a TensorFlow session that nobody else calls, and out of it."""

    def __init__(self, model: Model, plan: Plan, engine: Runner) -> None:
        self._session, self._swapper = cast(Session, engine), StateSwapper(model, [plan.signature])
        self._states: dict[Key, bytes] = {}
        self._bytes = 0

    def enter(self, key: Key) -> None:
        self._swapper.put(self._session, self._states.get(key))

    def keep(self, key: Key) -> None:
        state, earlier = self._swapper.read(self._session), self._states.get(key)
        self._bytes += len(state) - (len(earlier) if earlier else -_BYTES_FOR_A_GROUP)
        self._states[key] = state
        if self._bytes > MOST_STATE_BYTES:
            raise ModelError(
                f"The states of {len(self._states):,} groups take more than {MOST_STATE_BYTES:,} bytes. "
                "Split the input by group, and score each part in a job of its own.",
                Code.RESOURCE_EXHAUSTED,
            )
