"""Whether rows may share a call to a server. With no graph at hand, the rows themselves must show it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Mapping
from functools import partial

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.remote.served import ServedModel
from sigserve.engines.runner import Runner
from sigserve.errors import Code, InputError, ModelError
from sigserve.model.signature import Signature
from sigserve.probing import tolerance

log = logging.getLogger("sigserve")
Feeds = Mapping[str, Array]
Fetches = tuple[str, ...]
_TRIAL_ROWS = 8
_MOST_TRIALS = 32


def why_not_batched(model: ServedModel, signature: Signature, is_asked: bool) -> str:
    """Empty if a trial may decide. `is_asked` is whether the user has chosen a batch size."""
    known = model.profile_of(signature.key)
    if known.why_not_joined:
        return known.why_not_joined
    if model.connection.profile.has_state:
        return "It has state."
    if known.has_ties and not is_asked:
        return "A batch can change a float's last digits, and those may decide an output."
    if not signature.is_dense:
        return "It takes or gives sparse or ragged values."
    if any(spec.shape is not None and spec.shape[:1] != (-1,) for spec in signature.inputs.values()):
        return "Not every input has a first axis of free size, for the rows."
    return ""


class Watched:
    """For a model that only the user says has no state. It repeats the first call now and then."""

    def __init__(self, runner: Runner, place: object) -> None:
        self._runner, self._place = runner, place
        self._lock, self._at_first = threading.Lock(), threading.Lock()
        self._first: tuple[Feeds, Fetches, list[Array]] | None = None
        self._calls = 0

    def run(self, feeds: Feeds, fetches: Fetches, timeout: float | None = None) -> list[Array]:
        with self._at_first:
            if self._calls < _TRIAL_ROWS:  # no call overtakes another until some have shown no state
                return self._run(feeds, fetches)
        return self._run(feeds, fetches)

    def _run(self, feeds: Feeds, fetches: Fetches) -> list[Array]:
        results = self._runner.run(feeds, fetches)
        with self._lock:
            self._first = first = self._first or (feeds, fetches, results)
            self._calls += 1
            is_due = self._calls.bit_count() == 1
        if is_due and (complaint := tolerance.disagreement(first[2], self._runner.run(*first[:2]))):
            raise ModelError(
                f"{self._place} answered the same row with {complaint}, so the model has state or draws "
                "random numbers. If it has state, these calls have changed that. To send each row once and "
                "in order, leave out --batch-size.",
                Code.ABORTED,
            )
        return results

    def close(self) -> None:
        self._runner.close()


class TriedBatches:
    """A runner for calls of several rows. It refuses one that may be unsafe, for the caller to halve.

    Some rows of the first batch are sent alone as well, and one of each later batch.
    """

    def __init__(self, runner: Runner, place: object) -> None:
        self._runner, self._place = runner, place
        self._lock = threading.Lock()
        self._is_safe: bool | None = None
        self._trials = 0
        self._random = np.random.default_rng(0)

    def run(self, feeds: Feeds, fetches: Fetches, timeout: float | None = None) -> list[Array]:
        with self._lock:
            if self._is_safe is None:
                return self._trial(feeds, fetches)
            row = int(self._random.integers(_rows(feeds)))
        if not self._is_safe:
            raise InputError("Its rows are sent one by one.")
        joined = self._joined(feeds, fetches)
        if complaint := self._complaint(feeds, fetches, joined, row):
            raise ModelError(
                f"{self._place} gave a row in a batch {complaint}, which it gives for that row alone. So "
                "rows affect each other, and the scores so far are in doubt. Start again with --overwrite "
                "--batch-size 1.",
                Code.ABORTED,
            )
        return joined

    def _trial(self, feeds: Feeds, fetches: Fetches) -> list[Array]:
        self._runner.run(_row(feeds, 0), fetches)  # a model with state is found out by one row, not a batch
        joined = self._joined(feeds, fetches)
        rows = np.unique(np.linspace(0, _rows(feeds) - 1, _TRIAL_ROWS).astype(int))
        for row in rows:
            if complaint := self._complaint(feeds, fetches, joined, row):
                raise self._unsafe(f"In a trial, a batch gave {complaint}.")
        scores = [output for output in joined if output.dtype.kind == "f"]  # a class may be the same for all
        if all((output[rows] != output[:1]).any() for output in scores or joined):
            self._is_safe = True
            return joined
        self._trials += 1
        if self._trials == _MOST_TRIALS:
            raise self._unsafe(
                "In each trial an output was the same for all rows, which would hide a mix-up."
            )
        raise InputError("These rows show nothing.")

    def _joined(self, feeds: Feeds, fetches: Fetches) -> list[Array]:
        joined = self._runner.run(feeds, fetches)
        if any(output.shape[:1] != (_rows(feeds),) for output in joined):
            raise self._unsafe("An output did not have one row for each row of the input.")
        return joined

    def _complaint(self, feeds: Feeds, fetches: Fetches, joined: list[Array], row: int) -> str:
        """How a row's answer in the batch differs from its answer alone."""
        alone = _row(feeds, row)
        run = partial(self._runner.run, fetches=fetches)
        try:
            expected = run(alone)
        except InputError:
            return "an answer in place of a refusal"
        return tolerance.disagreement_on(run, alone, expected, [output[row : row + 1] for output in joined])

    def _unsafe(self, why: str) -> InputError:
        if self._is_safe is not False:
            log.warning("Rows are sent one by one. %s", why)
        self._is_safe = False
        return InputError(why)

    def close(self) -> None:
        self._runner.close()


def _row(feeds: Feeds, row: int) -> Feeds:
    return {name: value[row : row + 1] for name, value in feeds.items()}


def _rows(feeds: Feeds) -> int:
    return len(next(iter(feeds.values())))
