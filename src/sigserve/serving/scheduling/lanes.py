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
from sigserve.errors import InputError
from sigserve.model import shapes
from sigserve.model.signature import Signature
from sigserve.serving.metrics import Metrics
from sigserve.serving.scheduling import batch_arrays
from sigserve.serving.scheduling.batch_arrays import Feeds, has_row_shapes, layout_of, size_of
from sigserve.serving.scheduling.overload import Overloaded, Timings, overloaded
from sigserve.serving.scheduling.threads import cancel_soon, on_thread, timed_out
from sigserve.serving.settings import Settings
from sigserve.serving.stages import Execution, Stages
from sigserve.serving.versions.servable import Fetches, Servable

Outcome = list[Array] | Exception
# A hop to a thread and back costs more than a small model does; a long call on the loop stalls everyone.
_CHEAP_SECONDS = 0.001
_STALL_SECONDS = 5 * _CHEAP_SECONDS
# Once calls have stalled the loop for this long, a lane runs them on threads for a while.
_FORGIVEN_SECONDS = 0.04
_PAUSE_FOR_EACH_SECOND_STALLED = 20
# Joining saves the cost of a call, which is small beside a batch that takes longer than this.
_JOINED_SECONDS = 0.02
_GREATEST_EXTRAPOLATION = 4  # a quick call vouches for calls of at most so many times its size
_RUNNING_ON_A_GPU = 2  # one batch is put together while the other is computed, and the rest wait to be joined
_MOST_LANES = 256
_MOST_LAYOUTS = 4096
_ALWAYS_ADMITTED = 8  # however slow a model is, a few callers may wait for it


class Job:
    """One call. `on_done` is called once, from the event loop, unless the job is cancelled first."""

    __slots__ = (
        "call",
        "calls",
        "deadline",
        "feeds",
        "lane",
        "on_done",
        "queued_at",
        "size",
        "stages",
        "timer",
    )

    def __init__(
        self,
        feeds: Feeds,
        deadline: float,
        on_done: Callable[[Outcome], object],
        stages: Stages | None = None,
    ) -> None:
        self.feeds = feeds
        self.stages = stages or Stages()
        self.size = size_of(feeds)
        self.calls = 1
        """How many requests it stands for. They are more only if a fast path has joined them."""
        self.queued_at = perf_counter()
        self.deadline = deadline
        self.on_done: Callable[[Outcome], object] | None = on_done
        self.timer: asyncio.TimerHandle | None = None
        self.lane: Lane | None = None
        """While it waits there."""
        self.call: tuple[list[Job], Cancellation] | None = None
        """While it runs on a thread: all the jobs that share the call, and the means to stop it."""

    def finish(self, outcome: Outcome) -> None:
        on_done = self.on_done
        self.on_done = self.call = None
        if self.timer:
            self.timer.cancel()
        if on_done:
            on_done(outcome)

    def cancel(self) -> None:
        self.on_done = None
        if self.timer:
            self.timer.cancel()
        if self.lane:
            self.lane.remove(self)
        elif self.call:
            jobs, stop = self.call
            if not any(job.on_done for job in jobs):
                cancel_soon(stop)

    def _expire(self) -> None:
        on_done = self.on_done
        self.cancel()
        if on_done:
            on_done(timed_out())

    def watch_deadline(self, loop: asyncio.AbstractEventLoop) -> None:
        """Only for a job that has to wait. One that runs at once, on the loop, is spared the timer."""
        if self.timer is None and self.on_done and self.deadline < math.inf:
            self.timer = loop.call_later(max(self.deadline - perf_counter(), 0), self._expire)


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
        self._most_running = dispatcher.settings.run_threads
        if self._is_bounded:
            self._most_running = min(self._most_running, max(dispatcher.settings.engine_threads, 2))
        self._running_on_cpu = self._most_running
        self._gpu_rows = 0
        """While its calls run on a GPU, the batch size that was best there."""
        self._queue: deque[Job] = deque()
        self._running = self._queued_bytes = 0
        self._is_scheduled = self._is_examined = False
        self._timings = Timings()
        self._finished_at = -math.inf
        self._cheap_up_to: dict[Hashable, float] = {}
        """By the layout of their inputs, calls of up to so many bytes are quick enough for the loop."""
        self._joins_up_to = -1.0
        """Calls of up to so many bytes are worth joining."""
        self._stalled = self._stalled_until = 0.0
        self._joinable: dict[str, tuple[int, ...]] | None = None
        """The shape that each input must have to be joined. None unless rows are known to be independent."""
        self._joined_fetches = fetches
        """What a joined call fetches: perhaps also whether a row lies near a tie, where it must run alone."""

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
        return self._timings.seconds_for(len(self._queue), self._queued_bytes) / self._most_running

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
        size, cheap_up_to = size_of(feeds), self._cheap_up_to.get(layout_of(feeds), -1)
        if self._running or self._queue or size > cheap_up_to:
            return 0
        if waiting > 1 and not self._is_examined:
            self._examine()
        return int(cheap_up_to // size) if waiting > 1 and self._row_shapes(feeds) else 1

    def run_now(self, feeds: Feeds, calls: int) -> list[Array] | None:
        """On the event loop, for a caller that has asked `room_now`. None if it is to be queued after all."""
        layout, size = layout_of(feeds), size_of(feeds)
        if size > self._cheap_up_to.get(layout, -1):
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
        is_free = not self._queue and self._running < self._most_running and not self._gpu_rows
        if not is_free or job.size > self._joins_up_to or not self._row_shapes(feeds):
            return False
        self._start([job], job.size)
        return True

    def _advance(self) -> None:
        """Run or start what is queued, and let the loop do other work if that takes long."""
        self._is_scheduled = False
        queue = self._queue
        if (
            not self._is_examined
            and len(queue) + self._running > 1
            and (self._joins_up_to > 0 or self._gpu_rows > 1)
        ):
            self._examine()
        yield_at = perf_counter() + _STALL_SECONDS
        while queue and self._running < self._most_running:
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
        row_shapes = self._row_shapes(jobs[0].feeds) if queue else None
        most = self._joins_up_to
        if row_shapes and self._gpu_rows:
            most = size * self._gpu_rows / len(next(iter(jobs[0].feeds.values())))
        while queue and row_shapes:
            job = queue[0]
            if size + job.size > most or not has_row_shapes(job.feeds, row_shapes):
                break
            jobs.append(queue.popleft())
            size += job.size
            self._count_out(job)
        return jobs, size

    def _row_shapes(self, feeds: Feeds) -> list[tuple[int, ...]] | None:
        """The shape of one row of each input, if the call is one that may be joined."""
        if self._joinable is None:
            return None
        for name, value in feeds.items():
            if not shapes.compatible(self._joinable[name], value.shape):
                return None
        row_shapes = [value.shape[1:] for value in feeds.values()]
        return row_shapes if has_row_shapes(feeds, row_shapes) else None

    def _examine(self) -> None:
        """Find out whether rows are independent. Only a model that has a queue pays for that."""
        self._is_examined = True
        servable = self._servable
        if signature := next(iter(self._signatures.values()), None):
            work = functools.partial(joining.joinable_shapes, servable.model, signature, servable.runner)
            examining = on_thread(servable.pool, servable, work)
            examining.add_done_callback(functools.partial(self._examined, signature))

    @functools.cached_property
    def _signatures(self) -> dict[str, Signature]:
        """Those whose calls come here."""
        return {
            key: signature
            for key, signature in self._servable.signatures.items()
            if {spec.tensor for spec in signature.dense_inputs.values()} == self._fed
            and set(self._fetches) <= set(self._servable.fetches[key])
        }

    def _examined(
        self, signature: Signature, done: asyncio.Future[dict[str, tuple[int, ...]] | None]
    ) -> None:
        if not done.cancelled() and not done.exception():
            self._joined_fetches = joining.joined_fetches(self._servable.model, signature, self._fetches)
            self._joinable = done.result()

    def _timed_here(self, feeds: Feeds, calls: int) -> tuple[list[Array] | None, float]:
        """Run on the loop. There are no results if the call must go to a thread after all."""
        started = perf_counter()
        fetches = self._joined_fetches if calls > 1 else self._fetches
        try:
            results = self._servable.runner.run_now(feeds, fetches, self._is_bounded)
            return joining.clear_of_ties(fetches, results), perf_counter() - started
        finally:
            seconds = perf_counter() - started
            # One short stall is as likely the system's doing as the model's.
            self._stalled = self._stalled + seconds if seconds > _STALL_SECONDS else self._stalled * 0.99
            if self._stalled > _FORGIVEN_SECONDS:
                self._stalled_until = started + self._stalled * _PAUSE_FOR_EACH_SECOND_STALLED
                self._cheap_up_to.clear()
                self._stalled = 0

    def _run_here(self, jobs: list[Job], size: int) -> bool:
        """Whether the jobs were quick enough for the loop, and have been run there."""
        if size > self._cheap_up_to.get(layout_of(jobs[0].feeds), -1):
            return False
        try:
            results, seconds = self._timed_here(_joined(jobs), len(jobs))
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].finish(error)
            return len(jobs) == 1
        outcomes = _shares(jobs, results)
        if outcomes is None:
            return False
        self._timings.add(seconds, len(jobs), size)
        _note_execution(jobs, seconds)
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
        fetches = self._joined_fetches if len(jobs) > 1 or jobs[0].calls > 1 else self._fetches
        try:
            timeout = deadline - started if deadline < math.inf else None
            with stop.applied():
                results = self._servable.runner.run(_joined(jobs), fetches, timeout)
            outcomes = _shares(jobs, joining.clear_of_ties(fetches, results))
        except Exception as error:
            outcomes = [error] if len(jobs) == 1 else None
        if outcomes is None and len(jobs) == 1:
            return [InputError("A row of the joined calls lies near a tie.")], math.inf
        if outcomes is None:
            return [self._work([job], stop)[0][0] for job in jobs], math.inf
        seconds = perf_counter() - started
        if isinstance(outcomes[0], list):
            _note_execution(jobs, seconds)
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
        if by_signature or self._gpu_rows:
            self._gpu_rows = max((by_signature.get(key, 0) for key in self._signatures), default=0)
            self._most_running = _RUNNING_ON_A_GPU if self._gpu_rows else self._running_on_cpu

    def _deliver(self, jobs: list[Job], outcomes: Sequence[Outcome], size: int, seconds: float) -> None:
        if isinstance(outcomes[0], list) and seconds < math.inf:
            self._account(sum(job.calls for job in jobs), layout_of(jobs[0].feeds), size, seconds)
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.finish(outcome)

    @functools.cached_property
    def _costs_by_shapes(self) -> bool:
        return cost.goes_by_shapes(self._servable.model, self._fed, self._fetches)

    def _account(self, calls: int, layout: Hashable, size: int, seconds: float) -> None:
        """Learn from a call's time how large a call may run on the loop, and how large a batch may be."""
        if calls > 1:
            self._dispatcher.metrics.joined_requests.observe((self._servable.name,), calls)
        cheap_up_to = self._cheap_up_to.get(layout, -1)
        if size * _GREATEST_EXTRAPOLATION <= cheap_up_to or self._gpu_rows:
            return
        seconds = max(seconds, 1e-9)
        if seconds < _CHEAP_SECONDS and perf_counter() > self._stalled_until and self._costs_by_shapes:
            if len(self._cheap_up_to) >= _MOST_LAYOUTS:
                self._cheap_up_to.clear()
            headroom = min(_CHEAP_SECONDS / seconds, _GREATEST_EXTRAPOLATION)
            self._cheap_up_to[layout] = max(cheap_up_to, size * headroom)
        if seconds < _JOINED_SECONDS:
            self._joins_up_to = max(self._joins_up_to, size * _JOINED_SECONDS / seconds)


def _note_execution(jobs: list[Job], seconds: float) -> None:
    execution = Execution(sum([job.stages.call_rows for job in jobs]), seconds)
    for job in jobs:
        job.stages.executions.append(execution)


def _joined(jobs: list[Job]) -> Feeds:
    return jobs[0].feeds if len(jobs) == 1 else batch_arrays.join([job.feeds for job in jobs])


def _shares(jobs: list[Job], results: list[Array] | None) -> Sequence[Outcome] | None:
    """None unless there are results, with one row for each row that was fed."""
    if results is None:
        return None
    if len(jobs) == 1:
        return [results]
    name = next(iter(jobs[0].feeds))
    sizes = [len(job.feeds[name]) for job in jobs]
    return batch_arrays.cut(results, sizes) if batch_arrays.have_rows(results, sum(sizes)) else None
