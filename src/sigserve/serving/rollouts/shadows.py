"""When shadow calls run: in time that no caller needs, or not at all.

Quick calls are gathered, and run on the event loop, one in each of its turns. A thread would take the
interpreter from far more requests. Any other call runs on a thread, one at a time, when the model is idle.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
from collections import deque
from collections.abc import Hashable
from time import perf_counter, process_time
from typing import TYPE_CHECKING, NamedTuple

from sigserve.serving.raw_input.fitting import bytes_in
from sigserve.serving.rollouts import replay
from sigserve.serving.rollouts.evidence import Findings
from sigserve.serving.rollouts.replay import Sample
from sigserve.serving.rollouts.shadow_calls import Outcome, ShadowCalls
from sigserve.serving.scheduling.batch_arrays import layout_of
from sigserve.serving.scheduling.threads import on_thread

if TYPE_CHECKING:
    from sigserve.serving.rollouts.canary import Canary
    from sigserve.serving.service import Service

log = logging.getLogger("sigserve")
_MOST_SAMPLES, _MOST_BYTES, _LONGEST_WAIT = 1024, 64 * 2**20, 30.0
_SMALL_SAMPLE_BYTES, _SMALL_OUTPUT_BYTES, _MOST_LAYOUTS = 2**16, 2**11, 256
_QUICK_WHEN_COLD, _QUICK_WHEN_WARM, _STALL_SECONDS = 0.0005, 0.0001, 0.005
_MOST_SLOW_IN_A_ROW = 8
_GATHERING_SECONDS, _SPELL_SECONDS, _PAUSE_SECONDS = 0.5, 0.001, 0.02
_DENSE_RATE = 5000  # requests a second, at which a call in each turn would delay nearly all of them
_LULL_SECONDS, _PATIENCE_SECONDS = 0.002, 0.1
_BUSY_SHARE = 0.4  # of the worker's processors
_REQUESTS_FOR_A_TURN = 300  # so that a server with no lull gathers evidence too, at no cost to its p99


class _Waiting(NamedTuple):
    """A sample in the queue."""

    sample: Sample
    size: int
    since: float


class Shadows:
    """The queue of one canary. What does not fit into it, or waits too long, is dropped and counted."""

    def __init__(self, service: Service, canary: Canary) -> None:
        self._service, self._canary, self._evidence = service, canary, canary.evidence
        self._calls = ShadowCalls(canary)
        self._queue: deque[_Waiting] = deque()
        self._bytes = self._slow_in_a_row = 0
        self._is_working = False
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
        size = bytes_in(sample.inputs) + bytes_in(sample.outputs or {})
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
            sample, _, since = self._queue[0]
            try:
                if perf_counter() - since > _LONGEST_WAIT or not self._calls.other(sample).runner.is_resident:
                    self._take()
                    self._evidence.count("dropped")
                elif self._next_is_quick():
                    await self._run_on_loop(since)
                elif await self._has_found_time(since) and self._queue:
                    await self._run_on_thread(self._take())
            except Exception:  # no fault here may reach a caller, or end the shadowing
                log.debug("A shadow call could not be compared.", exc_info=True)
                self._evidence.count("dropped")
        self._is_working = False

    def _callers_wait(self) -> bool:
        dispatcher = self._service.dispatcher
        return bool(dispatcher.waiting_bytes or dispatcher.crowded)

    def _layout(self, sample: Sample) -> Hashable:
        if sample.recipe:  # raw input is never quick
            return None
        return sample.key, self._calls.is_settled, layout_of(sample.inputs)

    def _next_is_quick(self) -> bool:
        if not self._queue:
            return False
        sample, size, _ = self._queue[0]
        return size <= self._quick_up_to.get(self._layout(sample), -1)

    async def _run_on_loop(self, since: float) -> None:
        """Where requests are dense, one long spell now and then holds up the fewest of them."""
        seen = self._canary.seen
        pause = max(since + _GATHERING_SECONDS - perf_counter(), _PAUSE_SECONDS)
        await asyncio.sleep(pause)
        rate = (self._canary.seen - seen) / pause
        if rate < _DENSE_RATE:
            while self._next_is_quick() and not self._callers_wait():
                self._run_next_here()
                await asyncio.sleep(0)  # a request takes one turn to be read,
                await asyncio.sleep(0)  # and another to be answered
            return
        await asyncio.sleep(max(_REQUESTS_FOR_A_TURN / rate - pause, 0))
        ends_at = perf_counter() + _SPELL_SECONDS
        while self._next_is_quick() and not self._callers_wait() and perf_counter() < ends_at:
            self._run_next_here()

    def _run_next_here(self) -> None:
        sample = self._queue[0].sample
        layout = self._layout(sample)
        outcome = self._calls.attempt(sample, self._calls.versions_for(sample), replay.run_now)
        seconds = max(outcome.seconds.values(), default=0) if outcome else 0
        self._slow_in_a_row = self._slow_in_a_row + 1 if seconds > _QUICK_WHEN_WARM else 0
        if self._slow_in_a_row >= _MOST_SLOW_IN_A_ROW:  # on a thread, the engine runs beside the callers
            self._quick_up_to[layout] = self._slow_in_a_row = 0
        elif outcome is None or seconds > _STALL_SECONDS:
            del self._quick_up_to[layout]
        if outcome:
            self._take()
            self._count(outcome, None)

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

    async def _run_on_thread(self, waiting: _Waiting) -> None:
        canary, sample = self._canary, waiting.sample
        versions = self._calls.versions_for(sample)
        layout = self._layout(sample)
        run = functools.partial(replay.run, most_elements=self._service.settings.limits.tensor_elements)
        is_small = (
            waiting.size <= _SMALL_SAMPLE_BYTES and bytes_in(sample.outputs or {}) <= _SMALL_OUTPUT_BYTES
        )
        may_be_quick = is_small and self._quick_up_to.get(layout) != 0

        def work() -> tuple[Outcome, Findings | None, bool]:
            self._evidence.examine(canary.old, sample.key)
            outcome = self._calls.attempt(sample, versions, run)
            assert outcome
            answers, times = outcome.answers, outcome.seconds.values()
            findings = self._evidence.compare([answers]) if answers and not is_small else None
            was_quick = may_be_quick and len(times) == 2 and max(times) < _QUICK_WHEN_COLD
            return outcome, findings, was_quick and all(replay.may_run_now(each, sample) for each in versions)

        canary.old.leases += 1
        running = on_thread(canary.new.pool, canary.new, work)
        with contextlib.suppress(Exception):
            await running
        canary.old.release()  # not if the server is stopping, since the thread may still be using it
        outcome, findings, is_quick = running.result()
        self._count(outcome, findings)
        if is_quick and len(self._quick_up_to) < _MOST_LAYOUTS:
            self._quick_up_to[layout] = 2 * waiting.size + 1

    def _count(self, outcome: Outcome, findings: Findings | None) -> None:
        self._calls.count(outcome)
        if findings:
            self._evidence.add(findings)
        elif answers := outcome.answers:
            self._calls.compare_soon(answers)
