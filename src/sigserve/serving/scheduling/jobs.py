"""A call that waits in a lane, and how several of them share one run."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING

from sigserve.codecs.arrays import Array
from sigserve.engines.tensorflow.cancellation import Cancellation
from sigserve.serving.scheduling import batch_arrays
from sigserve.serving.scheduling.batch_arrays import Feeds, size_of
from sigserve.serving.scheduling.threads import cancel_soon, timed_out
from sigserve.serving.stages import Execution, Stages

if TYPE_CHECKING:
    from sigserve.serving.scheduling.lanes import Lane

Outcome = list[Array] | Exception


class NearTie(Exception):
    """The outcome of a job that stands for several requests, if each must run alone to get its own answer."""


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


def note_execution(jobs: list[Job], seconds: float) -> None:
    execution = Execution(sum([job.stages.call_rows for job in jobs]), seconds)
    for job in jobs:
        job.stages.executions.append(execution)


def joined_feeds(jobs: list[Job]) -> Feeds:
    return jobs[0].feeds if len(jobs) == 1 else batch_arrays.join([job.feeds for job in jobs])


def shares(jobs: list[Job], results: list[Array] | None) -> Sequence[Outcome] | None:
    """None unless there are results, with one row for each row that was fed."""
    if results is None:
        return None
    if len(jobs) == 1:
        return [results]
    name = next(iter(jobs[0].feeds))
    sizes = [len(job.feeds[name]) for job in jobs]
    return batch_arrays.cut(results, sizes) if batch_arrays.have_rows(results, sum(sizes)) else None
