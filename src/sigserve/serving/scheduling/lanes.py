"""Dynamic batching, and where a call runs. No call is delayed to fill a batch: only queued calls are joined.

A call that has been seen to be quick runs on the event loop, and any other on a thread.
"""

from __future__ import annotations

import asyncio
import functools
import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from time import perf_counter
from typing import Any

from sigserve.analysis import cost
from sigserve.codecs.arrays import Array
from sigserve.engines import joining
from sigserve.engines.tensorflow.cancellation import Cancellation
from sigserve.model.signature import Signature
from sigserve.serving.metrics import Metrics
from sigserve.serving.scheduling.batch_arrays import Feeds, has_row_shapes, layout_of, size_of
from sigserve.serving.scheduling.call_limits import STALL_SECONDS, CallLimits
from sigserve.serving.scheduling.jobs import Job, NearTie, Outcome, joined_feeds, note_execution, shares
from sigserve.serving.scheduling.joinability import Joinability
from sigserve.serving.scheduling.overload import Overloaded, Timings, overloaded
from sigserve.serving.scheduling.threads import timed_out
from sigserve.serving.settings import Settings
from sigserve.serving.stages import Stages
from sigserve.serving.versions.servable import Fetches, Servable

_MOST_LANES = 256
_ALWAYS_ADMITTED = 8  # however slow a model is, a few callers may wait for it


class Dispatcher:
    """Finds the lane for a call, and bounds the bytes that wait in all of them."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.settings = settings
        self.metrics = metrics
        self.waiting_bytes = 0
        self.crowded: set[Lane] = set()
        """The lanes that have refused a call since their queue was last empty."""

    def require_room(self, servable: Servable, signature_key: str) -> None:
        """Refuse a call that has not been decoded yet, if its queue would refuse it afterwards."""
        for lane in self.crowded:
            if lane.serves(servable, signature_key) and (refusal := lane.refusal(0)):
                raise refusal

    def has_room(self, size: int) -> bool:
        """A call that is alone always fits, however large it is."""
        return not self.waiting_bytes or self.waiting_bytes + size <= self.settings.limits.buffered_bytes

    def require_bytes(self, size: int) -> None:
        if not self.has_room(size):
            raise overloaded("too many large requests are waiting")

    def hold(self, size: int, until: asyncio.Future[Any]) -> None:
        """Count the inputs of a call that waits elsewhere."""

        def release(_: object) -> None:
            self.waiting_bytes -= size

        self.waiting_bytes += size
        until.add_done_callback(release)

    def lane(self, servable: Servable, feeds: Feeds, fetches: Fetches) -> Lane:
        key = (tuple(feeds), fetches)
        lane: Lane | None = servable.lanes.get(key)
        if lane is None:
            if len(servable.lanes) >= _MOST_LANES:
                servable.lanes.clear()
            lane = servable.lanes[key] = Lane(self, servable, feeds, fetches)
        return lane


class Lane:
    """The calls that feed and fetch the same tensors of one version."""

    def __init__(self, dispatcher: Dispatcher, servable: Servable, feeds: Feeds, fetches: Fetches) -> None:
        self._dispatcher = dispatcher
        self._servable = servable
        self._fetches = fetches
        self._fed = frozenset(feeds)
        self._loop = asyncio.get_running_loop()
        self._is_bounded = not servable.profile(feeds, fetches).may_never_finish
        # More calls at once than processors only make each slower, unless some wait inside the graph.
        most_running = dispatcher.settings.run_threads
        if self._is_bounded:
            most_running = min(most_running, max(dispatcher.settings.engine_threads, 2))
        costs_by_shapes = functools.partial(cost.goes_by_shapes, servable.model, self._fed, fetches)
        self._limits = CallLimits(most_running, costs_by_shapes)
        self.joinability = Joinability(servable, fetches)
        self._queue: deque[Job] = deque()
        self._running = self._queued_bytes = 0
        self._is_scheduled = self._is_examined = False
        self._timings = Timings()
        self._finished_at = -math.inf

    def add(self, job: Job) -> None:
        if (self._running or len(self._queue) >= _ALWAYS_ADMITTED) and (refusal := self.refusal(job.size)):
            self._dispatcher.crowded.add(self)
            raise refusal
        if self._running:
            job.watch_deadline(self._loop)
        self._queue.append(job)
        job.lane = self
        self._queued_bytes += job.size
        self._dispatcher.waiting_bytes += job.size
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._advance)

    def remove(self, job: Job) -> None:
        self._queue.remove(job)
        self._count_out(job)

    def _count_out(self, job: Job) -> None:
        job.lane = None
        self._queued_bytes -= job.size
        self._dispatcher.waiting_bytes -= job.size
        if not self._queue:
            self._dispatcher.crowded.discard(self)

    def serves(self, servable: Servable, signature_key: str) -> bool:
        return servable is self._servable and signature_key in self._signatures

    def refusal(self, size: int) -> Overloaded | None:
        """The error for one more call, if there is no room for it."""
        limits = self._dispatcher.settings.limits
        waiting, wait = len(self._queue), self._expected_wait()
        if wait > limits.queue_seconds:
            return overloaded(
                f"the {waiting:,} requests that are waiting for this model will take {wait:.1f} seconds, "
                f"and the limit queue_seconds is {limits.queue_seconds}",
                wait / 2,
            )
        if (self._running and waiting >= limits.queue_length) or not self._dispatcher.has_room(size):
            return overloaded(f"{waiting:,} requests are waiting for this model")
        return None

    def _expected_wait(self) -> float:
        if len(self._queue) < _ALWAYS_ADMITTED:
            return 0
        return self._timings.seconds_for(len(self._queue), self._queued_bytes) / self._limits.most_running

    def _shed(self) -> None:
        """Refuse the latest calls, where the queue has turned out to be far slower than was expected."""
        longest = 2 * self._dispatcher.settings.limits.queue_seconds
        while len(self._queue) > _ALWAYS_ADMITTED and self._expected_wait() > longest:
            refusal = self.refusal(0)
            assert refusal
            job = self._queue.pop()
            self._count_out(job)
            job.finish(refusal)

    def room_now(self, feeds: Feeds, waiting: int) -> int:
        """How many calls like this one `run_now` takes as one, of the `waiting` that there are."""
        size, largest = size_of(feeds), self._limits.largest_on_loop(layout_of(feeds))
        if self._running or self._queue or size > largest:
            return 0
        if waiting > 1 and not self._is_examined:
            self._examine()
        return int(largest // size) if waiting > 1 and self.joinability.row_shapes(feeds) else 1

    def run_now(self, feeds: Feeds, calls: int) -> list[Array] | None:
        """On the event loop, for a caller that has asked `room_now`. None if it is to be queued after all."""
        layout, size = layout_of(feeds), size_of(feeds)
        if size > self._limits.largest_on_loop(layout):
            return None
        try:
            results, seconds = self._timed_here(feeds, calls)
        except Exception:
            return None
        if results is not None:
            self._account(calls, layout, size, seconds)
        return results

    def start_joined(
        self, feeds: Feeds, calls: int, on_done: Callable[[Outcome], object], stages: Stages
    ) -> bool:
        """On a thread, for `calls` that the caller has joined. False unless it is short, and starts at once.

        After any error, the calls are to be queued one by one.
        """
        job = Job(feeds, math.inf, on_done, stages)
        job.calls = calls
        is_free = not self._queue and self._running < self._limits.most_running
        if not is_free or not self._limits.is_short(job.size) or not self.joinability.row_shapes(feeds):
            return False
        self._start([job], job.size)
        return True

    def _advance(self) -> None:
        """Run or start what is queued, and let the loop do other work if that takes long."""
        self._is_scheduled = False
        queue = self._queue
        if not self._is_examined and len(queue) + self._running > 1 and self._limits.joining_pays:
            self._examine()
        yield_at = perf_counter() + STALL_SECONDS
        while queue and self._running < self._limits.most_running:
            jobs, size = self._take()
            if self._running or not self._run_here(jobs, size):
                self._start(jobs, size)
            if queue and perf_counter() > yield_at:
                self._is_scheduled = True
                self._loop.call_soon(self._advance)
                break
        for job in reversed(queue):  # those that still wait need timers, which the earlier ones have
            if job.timer or job.deadline == math.inf:
                break
            job.watch_deadline(self._loop)

    def _take(self) -> tuple[list[Job], int]:
        """The next job, with those after it that can share its call."""
        queue = self._queue
        jobs = [queue.popleft()]
        size = jobs[0].size
        self._count_out(jobs[0])
        row_shapes = self.joinability.row_shapes(jobs[0].feeds) if queue else None
        most = self._limits.largest_batch(jobs[0].feeds, size) if row_shapes else 0
        while queue and row_shapes:
            job = queue[0]
            if size + job.size > most or not has_row_shapes(job.feeds, row_shapes):
                break
            jobs.append(queue.popleft())
            size += job.size
            self._count_out(job)
        return jobs, size

    def _examine(self) -> None:
        self._is_examined = True
        if signature := next(iter(self._signatures.values()), None):
            self.joinability.examine(signature)

    @functools.cached_property
    def _signatures(self) -> dict[str, Signature]:
        """Those whose calls come here."""
        return {
            key: signature
            for key, signature in self._servable.signatures.items()
            if {spec.tensor for spec in signature.dense_inputs.values()} == self._fed
            and set(self._fetches) <= set(self._servable.fetches[key])
        }

    def _timed_here(self, feeds: Feeds, calls: int) -> tuple[list[Array] | None, float]:
        """Run on the loop. There are no results if the call must go to a thread after all."""
        started = perf_counter()
        fetches = self.joinability.fetches if calls > 1 else self._fetches
        try:
            results = self._servable.runner.run_now(feeds, fetches, self._is_bounded)
            return joining.clear_of_ties(fetches, results), perf_counter() - started
        finally:
            self._limits.count_time_on_loop(started, perf_counter() - started)

    def _run_here(self, jobs: list[Job], size: int) -> bool:
        """Whether the jobs were quick enough for the loop, and have been run there."""
        if size > self._limits.largest_on_loop(layout_of(jobs[0].feeds)):
            return False
        try:
            results, seconds = self._timed_here(joined_feeds(jobs), len(jobs))
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].finish(error)
            return len(jobs) == 1
        outcomes = shares(jobs, results)
        if outcomes is None:
            return False
        self._timings.add(seconds, len(jobs), size)
        note_execution(jobs, seconds)
        self._deliver(jobs, outcomes, size, seconds)
        return True

    def _start(self, jobs: list[Job], size: int) -> None:
        stop, now = Cancellation(), perf_counter()
        labels = self._servable.name, self._servable.version_text
        for job in jobs:
            self._dispatcher.metrics.queue_latency.observe(labels, (now - job.queued_at) * 1e6)
            job.call = jobs, stop
            job.watch_deadline(self._loop)
        self._running += 1
        self._servable.leases += 1  # the work may outlast a request that gives up on it

        def hand_back(done: Future[tuple[Sequence[Outcome], float]]) -> None:
            if not done.cancelled() and not self._loop.is_closed():
                self._loop.call_soon_threadsafe(self._finish, jobs, size, *done.result())

        self._servable.pool.submit(self._work, jobs, stop).add_done_callback(hand_back)

    def _work(self, jobs: list[Job], stop: Cancellation) -> tuple[Sequence[Outcome], float]:
        """On a thread. If a joined call fails, each job is run alone, to find the one at fault.

        The time that it returns is infinite where it says nothing about the model's speed.
        """
        started = perf_counter()
        deadline = max(job.deadline for job in jobs)
        if started > deadline or not any(job.on_done for job in jobs):
            return [timed_out() for _ in jobs], math.inf
        fetches = self.joinability.fetches if len(jobs) > 1 or jobs[0].calls > 1 else self._fetches
        try:
            timeout = deadline - started if deadline < math.inf else None
            with stop.applied():
                results = self._servable.runner.run(joined_feeds(jobs), fetches, timeout)
            outcomes = shares(jobs, joining.clear_of_ties(fetches, results))
        except Exception as error:
            outcomes = [error] if len(jobs) == 1 else None
        if outcomes is None and len(jobs) == 1:
            return [NearTie()], math.inf
        if outcomes is None:
            return [self._work([job], stop)[0][0] for job in jobs], math.inf
        seconds = perf_counter() - started
        if isinstance(outcomes[0], list):
            note_execution(jobs, seconds)
        return outcomes, seconds

    def _finish(self, jobs: list[Job], size: int, outcomes: Sequence[Outcome], seconds: float) -> None:
        now = perf_counter()
        if seconds < math.inf:
            # Not the call's own time, since an engine may keep one call waiting while it takes many others.
            self._timings.add(min(seconds, now - self._finished_at) * self._running, len(jobs), size)
        self._running -= 1
        self._finished_at = now
        self._follow_device()
        self._deliver(jobs, outcomes, size, seconds)
        self._servable.release()
        self._shed()
        if self._queue and not self._is_scheduled:
            self._advance()

    def _follow_device(self) -> None:
        """A model moves to a GPU after its trial, and off it if it fails a check."""
        by_signature = self._servable.runner.status.batch_rows
        self._limits.follow_device(max((by_signature.get(key, 0) for key in self._signatures), default=0))

    def _deliver(self, jobs: list[Job], outcomes: Sequence[Outcome], size: int, seconds: float) -> None:
        if isinstance(outcomes[0], list) and seconds < math.inf:
            self._account(sum(job.calls for job in jobs), layout_of(jobs[0].feeds), size, seconds)
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.finish(outcome)

    def _account(self, calls: int, layout: Hashable, size: int, seconds: float) -> None:
        if calls > 1:
            self._dispatcher.metrics.joined_requests.observe((self._servable.name,), calls)
        self._limits.learn(layout, size, seconds)
