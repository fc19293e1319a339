"""The queues behind `--enable_batching`. One pool of threads takes batches from them in turn."""

from __future__ import annotations

import asyncio
import functools
import weakref
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from time import monotonic, perf_counter

from sigserve.codecs.arrays import Array
from sigserve.engines.tensorflow.cancellation import Cancellation
from sigserve.errors import Code, InputError, SigserveError
from sigserve.serving.metrics import Metrics
from sigserve.serving.scheduling import batch_arrays
from sigserve.serving.scheduling.batch_arrays import Feeds
from sigserve.serving.scheduling.jobs import Outcome
from sigserve.serving.scheduling.overload import Overloaded
from sigserve.serving.scheduling.threads import cancel_soon, on_thread, with_deadline
from sigserve.serving.settings import BatchSettings
from sigserve.serving.stages import Execution, Stages
from sigserve.serving.versions.servable import Fetches, Servable
from sigserve.system import machine

# A quick batch that had to wait for a processor lies between these two, and changes nothing.
_QUICK_SECONDS, _SLOW_SECONDS = 0.005, 0.05


@dataclass
class _Task:
    """A request, or the part of a split one that fits into one batch."""

    feeds: Feeds
    rows: int
    deadline: float | None
    results: asyncio.Future[list[Array]]
    stages: Stages
    queued_at: float = field(default_factory=monotonic)
    has_started: bool = False


@dataclass
class _Queue:
    """The batches that wait to feed and fetch the same tensors of one version."""

    servable: Servable
    fetches: Fetches
    settings: BatchSettings
    changes_state: bool
    batches: deque[list[_Task]] = field(default_factory=deque)
    open_rows: int = 0
    """The rows in the last batch, which is the only one that still takes any."""

    def wait_left(self) -> float:
        is_closed = len(self.batches) > 1 or self.open_rows >= self.settings.largest_batch
        return 0 if is_closed else self.batches[0][0].queued_at + self.settings.wait - monotonic()


class Batcher:
    """Batching as the stock server does it: a batch runs when it is full, or has waited long enough.

    Beyond the stock threads there is a spare one, so that a quick model does not wait for a slow one.
    """

    def __init__(self, settings: BatchSettings, metrics: Metrics) -> None:
        self._pool = ThreadPoolExecutor(settings.threads, "sigserve-batch")
        self._spare = ThreadPoolExecutor(1, "sigserve-batch-spare", machine.prefer_quick_wakeups)
        self._free_threads = {self._pool: settings.threads, self._spare: 1}
        self._most_threads = settings.threads
        self._running: Counter[Servable] = Counter()
        self._quick: weakref.WeakSet[Servable] = weakref.WeakSet()
        """The versions whose batches take no time to speak of."""
        self._pool_name = settings.pool_name
        self._metrics = metrics
        self._queues: dict[object, _Queue] = {}
        self._timer: asyncio.TimerHandle | None = None

    def run(
        self,
        servable: Servable,
        feeds: Feeds,
        fetches: Fetches,
        settings: BatchSettings,
        timeout: float | None,
        stages: Stages,
    ) -> asyncio.Future[list[Array]]:
        rows = batch_arrays.count_rows(feeds)
        if rows > settings.largest_request:
            raise InputError(
                f"Task size {rows} is larger than maximum input batch size {settings.largest_request}"
            )
        key = (servable, tuple(feeds), fetches)
        queue = self._queues.get(key)
        if queue is None:
            queue = _Queue(servable, fetches, settings, servable.profile(feeds, fetches).changes_state)
        tasks = _enqueue(queue, feeds, rows, None if timeout is None else monotonic() + timeout, stages)
        self._queues[key] = queue
        for value in feeds.values():
            self._metrics.input_batch_size.observe((), len(value))
        self._start_batches()
        return asyncio.ensure_future(_collect(tasks, timeout))

    def _start_batches(self) -> None:
        if self._timer:
            self._timer.cancel()
        while pools := {key: pool for key, each in self._queues.items() if (pool := self._pool_for(each))}:
            key = next((key for key in pools if self._queues[key].wait_left() <= 0), None)
            if key is None:
                soonest = min(self._queues[key].wait_left() for key in pools)
                self._timer = asyncio.get_running_loop().call_later(max(soonest, 0), self._start_batches)
                return
            queue = self._queues.pop(key)
            tasks = [task for task in queue.batches.popleft() if not task.results.done()]
            if queue.batches:
                self._queues[key] = queue  # at the back, so that queues take turns
            if tasks:
                self._start(pools[key], queue, tasks)

    def _pool_for(self, queue: _Queue) -> ThreadPoolExecutor | None:
        """The pool that has a free thread for the queue's next batch."""
        is_quick_and_idle = queue.servable in self._quick and queue.servable not in self._running
        if is_quick_and_idle and self._free_threads[self._spare]:
            return self._spare
        # The spare thread is no way for one model to have more batches running than were asked for.
        has_room = self._free_threads[self._pool] and self._running[queue.servable] < self._most_threads
        return self._pool if has_room else None

    def _start(self, pool: ThreadPoolExecutor, queue: _Queue, tasks: list[_Task]) -> None:
        groups: dict[object, list[_Task]] = {}
        for task in tasks:
            task.has_started = True
            waited = (monotonic() - task.queued_at) * 1e6
            self._metrics.queuing_latency.observe((self._pool_name,), waited)
            self._metrics.queue_latency.observe((queue.servable.name, queue.servable.version_text), waited)
            groups.setdefault(_group_of(queue, task), []).append(task)
        for group in groups.values():
            size = _padded_size(queue, group)
            self._metrics.batches.add()
            self._metrics.processed_batch_size.observe((), size)
            self._metrics.padding_size.observe((str(size),), size - sum(task.rows for task in group))
        self._free_threads[pool] -= 1
        self._running[queue.servable] += 1
        stop = Cancellation()

        def work() -> list[Outcome]:
            with stop.applied():
                return [outcome for group in groups.values() for outcome in _run(queue, group)]

        def stop_if_unwanted(results: asyncio.Future[list[Array]]) -> None:
            if results.cancelled() and all(task.results.done() for task in tasks):
                cancel_soon(stop)

        for task in tasks:
            task.results.add_done_callback(stop_if_unwanted)
        running = on_thread(pool, queue.servable, work)
        in_order = [task for group in groups.values() for task in group]
        running.add_done_callback(functools.partial(self._free, pool, queue.servable, monotonic()))
        running.add_done_callback(functools.partial(self._finish, in_order))

    def _free(self, pool: ThreadPoolExecutor, servable: Servable, started: float, _: object) -> None:
        self._free_threads[pool] += 1
        self._running -= Counter([servable])
        seconds = monotonic() - started
        if seconds < _QUICK_SECONDS:
            self._quick.add(servable)
        elif seconds > _SLOW_SECONDS:
            self._quick.discard(servable)

    def _finish(self, tasks: list[_Task], running: asyncio.Future[list[Outcome]]) -> None:
        failure: BaseException | None = SigserveError("The server is shutting down.", Code.UNAVAILABLE)
        if not running.cancelled():
            failure = running.exception()
        for index, task in enumerate(tasks):
            outcome = failure or running.result()[index]
            if task.results.done():
                continue
            if isinstance(outcome, BaseException):
                task.results.set_exception(outcome)
            else:
                task.results.set_result(outcome)
        if not running.cancelled():
            self._start_batches()

    def close(self) -> None:
        self._queues.clear()
        for pool in self._free_threads:
            pool.shutdown(wait=False, cancel_futures=True)


def _group_of(queue: _Queue, task: _Task) -> object:
    """Only requests of like shape share a run, so that an odd one fails alone."""
    if queue.changes_state or not task.rows:
        return id(task)
    return tuple(value.ndim if queue.settings.pads else value.shape[1:] for value in task.feeds.values())


def _enqueue(queue: _Queue, feeds: Feeds, rows: int, deadline: float | None, stages: Stages) -> list[_Task]:
    settings, largest = queue.settings, queue.settings.largest_batch
    room = largest - queue.open_rows if queue.batches else 0
    joins_open = bool(queue.batches) and (rows <= room or (settings.splits and room > 0))
    first = min(rows, room) if joins_open else min(rows, largest)
    sizes = [first, *(min(largest, rows - start) for start in range(first, rows, largest))]
    new_batches = len(sizes) - 1 if joins_open else len(sizes)
    if len(queue.batches) + new_batches > settings.queued_batches:
        raise Overloaded("The batch scheduling queue to which this task was submitted is full")
    tasks, start = [], 0
    for index, size in enumerate(sizes):
        if index or not joins_open:
            queue.batches.append([])
            queue.open_rows = 0
        part = {name: value[start : start + size] for name, value in feeds.items()}
        tasks.append(_Task(part, size, deadline, asyncio.get_running_loop().create_future(), stages))
        queue.batches[-1].append(tasks[-1])
        queue.open_rows += size
        start += size
    return tasks


async def _collect(tasks: list[_Task], timeout: float | None) -> list[Array]:
    try:
        pieces = await with_deadline(asyncio.gather(*(task.results for task in tasks)), timeout)
    except SigserveError as error:
        if error.code is Code.DEADLINE_EXCEEDED and not any(task.has_started for task in tasks):
            raise SigserveError(
                "Run() timeout exceeded while waiting in batching queue", Code.RESOURCE_EXHAUSTED
            ) from error
        raise
    finally:
        for task in tasks:
            task.results.cancel()
    return pieces[0] if len(pieces) == 1 else batch_arrays.rejoin(pieces)


def _padded_size(queue: _Queue, tasks: list[_Task]) -> int:
    """Filler rows would be counted, or stored, by a model with state."""
    rows = sum(task.rows for task in tasks)
    allowed = () if queue.changes_state or not rows else queue.settings.allowed_sizes
    return next((size for size in allowed if size >= rows), rows)


def _run(queue: _Queue, tasks: list[_Task]) -> list[Outcome]:
    """If the batch fails, each request is run alone, to find the one at fault."""
    deadlines = [task.deadline for task in tasks if task.deadline is not None]
    timeout = max(deadlines) - monotonic() if len(deadlines) == len(tasks) else None
    rows, started = _padded_size(queue, tasks), perf_counter()
    try:
        feeds = batch_arrays.join(batch_arrays.pad([task.feeds for task in tasks], rows))
        results = queue.servable.runner.run(feeds, queue.fetches, timeout)
        batch_arrays.require_rows(results, rows)
        execution = Execution(rows, perf_counter() - started)
        for task in tasks:
            task.stages.executions.append(execution)
        return list(batch_arrays.cut(results, [task.rows for task in tasks]))
    except SigserveError as error:
        if len(tasks) == 1:
            return [error]
        return [_run(queue, [task])[0] for task in tasks]
