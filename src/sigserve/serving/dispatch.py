"""Where a call runs, and with which others. Nothing waits for company: only what is queued is joined.

A call that has been seen to be quick runs on the event loop, and any other on a thread.
"""

from __future__ import annotations

import asyncio
import functools
import math
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from time import perf_counter

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines import rows
from sigserve.engines.row_flow import row_flow
from sigserve.errors import Code, SigserveError
from sigserve.model.signature import Signature
from sigserve.serving.metrics import Metrics
from sigserve.serving.servable import Fetches, Servable
from sigserve.serving.settings import Settings
from sigserve.serving.threads import on_thread, timed_out

Feeds = Mapping[str, Array]
Outcome = list[Array] | Exception
# A hop to a thread and back costs more than a small model does; a long call on the loop stalls everyone.
_CHEAP_SECONDS = 0.001
_STALL_SECONDS = 5 * _CHEAP_SECONDS
_FORGIVEN_SECONDS = 0.04
_PAUSE_FOR_EACH_SECOND_STALLED = 20
# Joining saves the cost of a call, which is small beside a batch that takes longer than this.
_JOINED_SECONDS = 0.02
_GREATEST_EXTRAPOLATION = 4
_MOST_LANES = 256


class Job:
    """`on_done` is called once, from the event loop, unless the job is cancelled first."""

    __slots__ = ("deadline", "feeds", "on_done", "size", "timer")

    def __init__(self, feeds: Feeds, deadline: float, on_done: Callable[[Outcome], object]) -> None:
        self.feeds, self.size, self.deadline = feeds, size_of(feeds), deadline
        self.on_done: Callable[[Outcome], object] | None = on_done
        self.timer: asyncio.TimerHandle | None = None

    def finish(self, outcome: Outcome) -> None:
        on_done, self.on_done = self.on_done, None
        if self.timer:
            self.timer.cancel()
        if on_done:
            on_done(outcome)

    def cancel(self) -> None:
        self.on_done = None
        if self.timer:
            self.timer.cancel()

    def watch_deadline(self, loop: asyncio.AbstractEventLoop) -> None:
        if self.timer is None and self.on_done and self.deadline < math.inf:
            self.timer = loop.call_later(
                max(self.deadline - perf_counter(), 0), lambda: self.finish(timed_out())
            )


class Dispatcher:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.settings, self.metrics, self.loop = settings, metrics, asyncio.get_running_loop()
        self.waiting_bytes = 0

    def has_room(self, size: int) -> bool:
        return not 0 < self.waiting_bytes > self.settings.limits.buffered_bytes - size

    def hold(self, size: int, until: asyncio.Future[list[Array]]) -> None:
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
        self._dispatcher, self._servable, self._fetches = dispatcher, servable, fetches
        self._loop, settings = dispatcher.loop, dispatcher.settings
        self._is_bounded = not servable.profile(feeds, fetches).may_never_finish
        # More calls at once than processors only make each slower, unless some wait inside the graph.
        self._most_running = min(settings.run_threads, max(settings.engine_threads, 2))
        self._most_running = self._most_running if self._is_bounded else settings.run_threads
        self._queue: deque[Job] = deque()
        self._running, self._is_scheduled = 0, False
        self._cheap_up_to = self._joins_up_to = -1.0
        """Calls of up to so many bytes are quick enough for the loop, and worth joining."""
        self._stalled = self._stalled_until = 0.0
        self._joinable: dict[str, tuple[int, ...]] | None = None
        self._is_examined = False
        self._ranks, self._labels = {name: value.ndim for name, value in feeds.items()}, (servable.name,)

    def add(self, job: Job) -> None:
        if self._running:
            self._admit(job)
            job.watch_deadline(self._loop)
        self._queue.append(job)
        self._dispatcher.waiting_bytes += job.size
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._advance)

    def room_now(self, feeds: Feeds, waiting: int) -> int:
        """How many calls like this one `run_now` takes as one, of the `waiting` that there are."""
        size = size_of(feeds)
        if self._running or self._queue or size > self._cheap_up_to:
            return 0
        if waiting > 1 and not self._is_examined:
            self._examine()
        return int(self._cheap_up_to // size) if waiting > 1 and self._form(feeds) else 1

    def run_now(self, feeds: Feeds, calls: int) -> list[Array] | None:
        """On the event loop, for a caller that has asked `room_now`. None if it is to be queued after all."""
        if (size := size_of(feeds)) > self._cheap_up_to:
            return None
        try:
            results, seconds = self._timed_here(feeds)
        except Exception:
            return None
        if results is not None:
            self._account(calls, size, seconds)
        return results

    def _admit(self, job: Job) -> None:
        dispatcher, limits = self._dispatcher, self._dispatcher.settings.limits

        def is_full() -> bool:
            return len(self._queue) >= limits.queue_length or not dispatcher.has_room(job.size)

        if is_full():
            dispatcher.waiting_bytes -= sum(each.size for each in self._queue if not each.on_done)
            wanted = [each for each in self._queue if each.on_done]
            self._queue.clear()
            self._queue.extend(wanted)
        if is_full():
            raise overloaded(f"{len(self._queue):,} requests are waiting for this model")

    def _advance(self) -> None:
        self._is_scheduled, queue = False, self._queue
        if not self._is_examined and len(queue) + self._running > 1 and self._joins_up_to > 0:
            self._examine()
        yield_at = perf_counter() + _STALL_SECONDS
        while queue and self._running < self._most_running:
            jobs, size = self._take()
            if jobs and (self._running or size > self._cheap_up_to or not self._run_here(jobs, size)):
                self._start(jobs, size)
            if queue and perf_counter() > yield_at:
                self._is_scheduled = True
                self._loop.call_soon(self._advance)
                break
        for job in reversed(queue):
            if job.timer or job.deadline == math.inf:
                break
            job.watch_deadline(self._loop)

    def _take(self) -> tuple[list[Job], int]:
        """The next job, with those after it that can share its call."""
        queue, jobs, size, taken, form = self._queue, list[Job](), 0, 0, None
        while queue:
            job = queue[0]
            if job.on_done:
                if jobs:
                    form = form or self._form(jobs[0].feeds)
                    if not form or size + job.size > self._joins_up_to or not _has_form(job.feeds, form):
                        break
                jobs.append(job)
                size += job.size
            taken += queue.popleft().size
        self._dispatcher.waiting_bytes -= taken
        return jobs, size

    def _form(self, feeds: Feeds) -> list[tuple[int, ...]] | None:
        """The shape of one row of each input, if the call is one that may be joined."""
        if self._joinable is None:
            return None
        for name, value in feeds.items():
            allowed = self._joinable[name]
            if len(allowed) != value.ndim or any(
                a not in (-1, b) for a, b in zip(allowed, value.shape, strict=True)
            ):
                return None
        form = [value.shape[1:] for value in feeds.values()]
        return form if _has_form(feeds, form) else None

    def _examine(self) -> None:
        """Find out whether rows are independent. Only a model that has a queue pays for that."""
        self._is_examined, servable = True, self._servable
        if signature := self._signature():
            work = functools.partial(rows.joinable_shapes, servable.model, signature, servable.runner)
            on_thread(servable.pool, servable, work).add_done_callback(self._examined)

    def _signature(self) -> Signature | None:
        for key, signature in self._servable.signatures.items():
            fed = {spec.tensor for spec in signature.dense_inputs.values()}
            if fed == self._ranks.keys() and set(self._fetches) <= set(self._servable.fetches[key]):
                return signature
        return None

    def _examined(self, done: asyncio.Future[dict[str, tuple[int, ...]] | None]) -> None:
        if not done.cancelled() and not done.exception():
            self._joinable = done.result()

    def _timed_here(self, feeds: Feeds) -> tuple[list[Array] | None, float]:
        started = perf_counter()
        try:
            return self._servable.runner.run_now(
                feeds, self._fetches, self._is_bounded
            ), perf_counter() - started
        finally:
            seconds = perf_counter() - started
            # One short stall is as likely the system's doing as the model's.
            self._stalled = self._stalled + seconds if seconds > _STALL_SECONDS else self._stalled * 0.99
            if self._stalled > _FORGIVEN_SECONDS:
                self._stalled_until = started + self._stalled * _PAUSE_FOR_EACH_SECOND_STALLED
                self._cheap_up_to, self._stalled = -1, 0

    def _run_here(self, jobs: list[Job], size: int) -> bool:
        try:
            results, seconds = self._timed_here(_joined(jobs))
            outcomes = None if results is None else _shares(jobs, results)
        except Exception as error:
            outcomes, seconds = [error] if len(jobs) == 1 else None, math.inf
        if outcomes is not None:
            self._deliver(jobs, outcomes, size, seconds)
        return outcomes is not None

    def _start(self, jobs: list[Job], size: int) -> None:
        for job in jobs:
            job.watch_deadline(self._loop)
        self._running += 1
        self._servable.leases += 1  # the work may outlast a request that gives up on it
        self._servable.pool.submit(self._work, jobs).add_done_callback(
            functools.partial(self._worked, jobs, size)
        )

    def _work(self, jobs: list[Job]) -> tuple[list[Outcome], float]:
        """If a joined call fails, each job is run alone, to find the one at fault."""
        started, deadline = perf_counter(), max(job.deadline for job in jobs)
        if started > deadline or not any(job.on_done for job in jobs):
            return [timed_out() for _ in jobs], math.inf
        try:
            timeout = deadline - started if deadline < math.inf else None
            outcomes = _shares(jobs, self._servable.runner.run(_joined(jobs), self._fetches, timeout))
        except Exception as error:
            outcomes = [error] if len(jobs) == 1 else None
        if outcomes is None:
            return [self._work([job])[0][0] for job in jobs], math.inf
        return outcomes, perf_counter() - started

    def _worked(self, jobs: list[Job], size: int, done: Future[tuple[list[Outcome], float]]) -> None:
        if not done.cancelled() and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._finish, jobs, size, *done.result())

    def _finish(self, jobs: list[Job], size: int, outcomes: list[Outcome], seconds: float) -> None:
        self._running -= 1
        self._deliver(jobs, outcomes, size, seconds)
        self._servable.release()
        if self._queue and not self._is_scheduled:
            self._advance()

    def _deliver(self, jobs: list[Job], outcomes: list[Outcome], size: int, seconds: float) -> None:
        if isinstance(outcomes[0], list) and seconds < math.inf:
            self._account(len(jobs), size, seconds)
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.finish(outcome)

    @functools.cached_property
    def _costs_by_size(self) -> bool:
        """Where values set the size of a tensor, a small request can be a slow one."""
        found = self._signature()
        return found is not None and not row_flow(self._servable.model, found, self._ranks).sizes_on_values

    def _account(self, calls: int, size: int, seconds: float) -> None:
        if calls > 1:
            self._dispatcher.metrics.joined_requests.observe(self._labels, calls)
        if size * _GREATEST_EXTRAPOLATION <= self._cheap_up_to:
            return
        seconds = max(seconds, 1e-9)
        if seconds < _CHEAP_SECONDS and perf_counter() > self._stalled_until and self._costs_by_size:
            headroom = min(_CHEAP_SECONDS / seconds, _GREATEST_EXTRAPOLATION)
            self._cheap_up_to = max(self._cheap_up_to, size * headroom)
        if seconds < _JOINED_SECONDS:
            self._joins_up_to = max(self._joins_up_to, size * _JOINED_SECONDS / seconds)


def overloaded(why: str) -> SigserveError:
    return SigserveError(f"The server is overloaded: {why}. Try again later.", Code.UNAVAILABLE)


def size_of(feeds: Feeds) -> int:
    size = 1
    for value in feeds.values():
        size += value.nbytes + (sum(map(len, value.flat)) if value.dtype.hasobject else 0)
    return size


def _has_form(feeds: Feeds, form: list[tuple[int, ...]]) -> bool:
    count = None
    for value, row in zip(feeds.values(), form, strict=False):
        shape = value.shape
        if not shape or shape[1:] != row or not shape[0] or shape[0] != (count := count or shape[0]):
            return False
    return True


def _joined(jobs: list[Job]) -> Feeds:
    if len(jobs) == 1:
        return jobs[0].feeds
    return {name: np.concatenate([job.feeds[name] for job in jobs]) for name in jobs[0].feeds}


def _shares(jobs: list[Job], results: list[Array]) -> list[Outcome] | None:
    """None if the results do not have one row for each row that was fed."""
    if len(jobs) == 1:
        return [results]
    name, start = next(iter(jobs[0].feeds)), 0
    spans = [slice(start, start := start + len(job.feeds[name])) for job in jobs]
    if any(result.shape[:1] != (start,) for result in results):
        return None
    return [[result[span] for result in results] for span in spans]
