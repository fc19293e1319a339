"""Run sampled requests on the version that did not answer them, in time that no caller needs.

Quick calls are gathered, and run on the event loop in a few short spells. A thread would take the interpreter
from far more requests. Any other call runs on a thread, one at a time, when the model has nothing else to do.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
from collections import deque
from collections.abc import Callable, Hashable
from time import perf_counter, process_time
from typing import TYPE_CHECKING, NamedTuple

from sigserve.errors import SigserveError
from sigserve.serving.rollouts import replay
from sigserve.serving.rollouts.evidence import Answers, Findings
from sigserve.serving.rollouts.replay import Named, Sample
from sigserve.serving.scheduling.batch_arrays import layout_of, size_of
from sigserve.serving.scheduling.threads import on_thread
from sigserve.serving.versions.servable import Servable
from sigserve.text import quoted

if TYPE_CHECKING:
    from sigserve.serving.rollouts.canary import Canary
    from sigserve.serving.service import Service

log = logging.getLogger("sigserve")
_MOST_SAMPLES, _MOST_BYTES, _LONGEST_WAIT = 1024, 64 * 2**20, 30.0
_QUICK_SECONDS, _QUICK_BYTES, _MOST_LAYOUTS = 0.0005, 2**16, 256
_WARM_SECONDS = (
    0.0001  # a call that takes longer holds up fewer callers on a thread, where the engine runs free
)
_GATHERING_SECONDS, _SPELL_SECONDS, _PAUSE_SECONDS = 0.25, 0.001, 0.02
_LULL_SECONDS, _PATIENCE_SECONDS = 0.002, 0.1
_BUSY_SHARE = 0.4  # of the worker's processors
_REQUESTS_FOR_A_TURN = 300  # so that a server with no lull gathers evidence too, at no cost to its p99
_ALL_TIMED_UP_TO, _TIMED_ONE_IN = 30, 5


class _Waiting(NamedTuple):
    """A sample in the queue."""

    sample: Sample
    size: int
    since: float


class _Outcome(NamedTuple):
    """What the other version made of a sample."""

    sample: Sample
    outputs: Named | str
    """Or else its error."""
    seconds: dict[Servable, float]


class Shadows:
    """The queue of one canary. What does not fit into it, or waits too long, is dropped and counted."""

    def __init__(self, service: Service, canary: Canary) -> None:
        self._service, self._canary, self._evidence = service, canary, canary.evidence
        self._queue: deque[_Waiting] = deque()
        self._bytes = self._turns = 0
        self._is_working = self._is_settled = False
        self._quick_up_to: dict[Hashable, int] = {}
        """By layout, the size of the samples that run on the loop. It is 0 where that proved too slow."""

    def has_room(self) -> bool:
        """Asked before a sample is made, so that dropping one costs nothing."""
        is_full = len(self._queue) >= _MOST_SAMPLES or self._bytes >= _MOST_BYTES
        if is_full or self._service.dispatcher.crowded:
            self._evidence.count("dropped")
            return False
        return True

    def add(self, sample: Sample) -> None:
        size = size_of(sample.inputs) + size_of(sample.outputs or {})
        self._queue.append(_Waiting(sample, size, perf_counter()))
        self._bytes += size
        if not self._is_working:
            self._is_working = True
            self._service.manager.spawn(self._work())

    def clear(self) -> None:
        self._queue.clear()
        self._bytes = 0

    def _take(self) -> _Waiting:
        waiting = self._queue.popleft()
        self._bytes -= waiting.size
        return waiting

    async def _work(self) -> None:
        while self._queue:
            first = self._queue[0]
            try:
                if (
                    perf_counter() - first.since > _LONGEST_WAIT
                    or not self._other(first.sample).runner.is_resident
                ):
                    self._take()
                    self._evidence.count("dropped")
                elif self._is_quick(first):
                    await asyncio.sleep(
                        max(first.since + _GATHERING_SECONDS - perf_counter(), _PAUSE_SECONDS)
                    )
                    if not self._callers_wait():
                        self._run_spell()
                elif await self._has_found_time(first.since) and self._queue:
                    await self._run_on_thread(self._take())
            except Exception:  # no fault here may reach a caller, or end the shadowing
                log.debug("A shadow call could not be compared.", exc_info=True)
                self._evidence.count("dropped")
        self._is_working = False

    def _other(self, sample: Sample) -> Servable:
        return self._canary.old if sample.by_new else self._canary.new

    def _callers_wait(self) -> bool:
        dispatcher = self._service.dispatcher
        return bool(dispatcher.waiting_bytes or dispatcher.crowded)

    async def _has_found_time(self, since: float) -> bool:
        """Wait for a lull in the model's requests, or until it is clear that processors are to spare."""
        canary, threads = self._canary, self._service.settings.engine_threads
        first_seen, started, spent = canary.seen, perf_counter(), process_time()
        while self._queue and perf_counter() - since < _LONGEST_WAIT:
            seen = canary.seen
            await asyncio.sleep(_LULL_SECONDS)
            if self._callers_wait():
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            if canary.seen == seen and not (canary.old.leases or canary.new.leases):
                return True
            if canary.seen - first_seen >= _REQUESTS_FOR_A_TURN:
                return True
            if (waited := perf_counter() - started) > _PATIENCE_SECONDS:
                if process_time() - spent < _BUSY_SHARE * threads * waited:
                    return True
                started, spent = perf_counter(), process_time()
        return False

    def _versions_for(self, sample: Sample) -> list[Servable]:
        """Now and then the version that answered runs again, so that both are timed under like conditions."""
        canary = self._canary
        if canary.is_settled and not self._is_settled:
            self._is_settled, self._turns = True, 0
            self._quick_up_to.clear()
        self._turns += 1
        is_timed = self._turns <= _ALL_TIMED_UP_TO or self._turns % _TIMED_ONE_IN == 0
        is_resident = canary.old.runner.is_resident and canary.new.runner.is_resident
        if is_timed and is_resident and canary.times_in_pairs and sample.outputs is not None:
            return [canary.old, canary.new] if self._turns % 2 else [canary.new, canary.old]
        return [self._other(sample)]

    def _attempt(
        self, sample: Sample, versions: list[Servable], run: Callable[[Servable, Sample], Named | None]
    ) -> _Outcome | None:
        """None if `run` declines."""
        outputs: Named | str = ""
        seconds = {}
        for servable in versions:
            started = perf_counter()
            try:
                found: Named | str | None = run(servable, sample)
                seconds[servable] = perf_counter() - started
            except Exception as error:
                found = error.message if isinstance(error, SigserveError) else repr(error)
            if found is None:
                return None
            if servable is self._other(sample):
                outputs = found
        if not (sample.by_new or isinstance(outputs, str)) and (
            lost := (sample.outputs or {}).keys() - outputs
        ):
            outputs = f"Version {self._canary.new.version} has no output {quoted(sorted(lost))}."
        return _Outcome(sample, outputs, seconds)

    def _is_quick(self, waiting: _Waiting) -> bool:
        return waiting.size <= self._quick_up_to.get(_layout(waiting.sample), -1)

    def _run_spell(self) -> None:
        outcomes, ends_at = [], perf_counter() + _SPELL_SECONDS
        while self._queue and perf_counter() < ends_at and self._is_quick(self._queue[0]):
            sample = self._queue[0].sample
            outcome = self._attempt(sample, self._versions_for(sample), replay.run_now)
            if outcome is None or sum(outcome.seconds.values()) > 10 * _QUICK_SECONDS:
                self._quick_up_to.pop(_layout(sample), None)
            if outcome:
                self._take()
                outcomes.append(outcome)
        timings = [seconds for outcome in outcomes for seconds in outcome.seconds.values()]
        if len(timings) > 2 and min(timings) > _WARM_SECONDS:
            self._quick_up_to[_layout(outcomes[0].sample)] = 0
        self._count(outcomes, self._compare(outcomes))

    async def _run_on_thread(self, waiting: _Waiting) -> None:
        canary, sample = self._canary, waiting.sample
        versions = self._versions_for(sample)
        run = functools.partial(replay.run, most_elements=self._service.settings.limits.tensor_elements)

        def work() -> tuple[_Outcome, Findings, bool]:
            outcome = self._attempt(sample, versions, run)
            assert outcome
            is_quick = canary.take_same_inputs and waiting.size <= _QUICK_BYTES and len(outcome.seconds) == 2
            is_quick = is_quick and max(outcome.seconds.values()) < _QUICK_SECONDS
            is_quick = is_quick and all(replay.may_run_now(each, sample) for each in versions)
            return outcome, self._compare([outcome]), is_quick

        canary.old.leases += 1
        running = on_thread(canary.new.pool, canary.new, work)
        with contextlib.suppress(Exception):
            await running
        canary.old.release()  # not if the server is stopping, since the thread may still be using it
        outcome, findings, is_quick = running.result()
        self._count([outcome], findings)
        if (
            is_quick
            and len(self._quick_up_to) < _MOST_LAYOUTS
            and self._quick_up_to.get(_layout(sample)) != 0
        ):
            self._quick_up_to[_layout(sample)] = 2 * waiting.size

    def _compare(self, outcomes: list[_Outcome]) -> Findings:
        answers = []
        for sample, outputs, _ in outcomes:
            if sample.outputs is not None and not isinstance(outputs, str):
                old, new = (outputs, sample.outputs) if sample.by_new else (sample.outputs, outputs)
                answers.append(Answers(sample, old, new))
        return self._evidence.compare(answers)

    def _count(self, outcomes: list[_Outcome], findings: Findings) -> None:
        evidence = self._evidence
        evidence.add(findings)
        for sample, outputs, seconds in outcomes:
            if not sample.by_new:
                evidence.count("new_calls")
                if isinstance(outputs, str):
                    evidence.count_error(sample, outputs)
            elif sample.outputs is None and not isinstance(outputs, str):
                evidence.count("new_calls")
                evidence.count_error(
                    sample, "The new version refused this request, which the old one answers."
                )
            if len(seconds) == 2 or not self._canary.times_in_pairs:
                for servable, taken in seconds.items():
                    evidence.time(servable.version_text, taken, self._is_settled)


def _layout(sample: Sample) -> Hashable:
    return sample.key, bool(sample.recipe), layout_of(sample.inputs)
