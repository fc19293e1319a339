"""How large a lane's calls may be, and how many may run at once. It learns that from their times."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from time import perf_counter

from sigserve.serving.scheduling.batch_arrays import Feeds

# A hop to a thread and back costs more than a small model does; a long call on the loop stalls everyone.
_CHEAP_SECONDS = 0.001
STALL_SECONDS = 5 * _CHEAP_SECONDS
# Once calls have stalled the loop for this long, a lane runs them on threads for a while.
_FORGIVEN_SECONDS = 0.04
_PAUSE_FOR_EACH_SECOND_STALLED = 20
# Joining saves the cost of a call, which is small beside a batch that takes longer than this.
_JOINED_SECONDS = 0.02
_GREATEST_EXTRAPOLATION = 4  # a quick call vouches for calls of at most so many times its size
_RUNNING_ON_A_GPU = 2  # one batch is put together while the other is computed, and the rest wait to be joined
_MOST_LAYOUTS = 4096


class CallLimits:
    """Sizes are those of a call's inputs, in bytes. Use it on the event loop only."""

    def __init__(self, most_running: int, costs_by_shapes: Callable[[], bool]) -> None:
        """`costs_by_shapes` tells whether the values in a request cannot make a call slow."""
        self.most_running = self._most_running_on_cpu = most_running
        self._costs_by_shapes = functools.cache(costs_by_shapes)
        self._on_loop: dict[Hashable, float] = {}
        self._joined = -1.0
        self._gpu_rows = 0
        """While the calls run on a GPU, the batch size that was best there."""
        self._stalled = self._stalled_until = 0.0

    def largest_on_loop(self, layout: Hashable) -> float:
        """Of calls whose inputs have this layout, the largest that is quick enough for the event loop."""
        return self._on_loop.get(layout, -1)

    def largest_batch(self, first: Feeds, size: int) -> float:
        """How large a batch may grow that begins with the call `first`, of this size."""
        if self._gpu_rows:
            return size * self._gpu_rows / len(next(iter(first.values())))
        return self._joined

    def is_short(self, size: int) -> bool:
        """Whether a call of this size would soon be over, on a processor."""
        return size <= self._joined and not self._gpu_rows

    @property
    def joining_pays(self) -> bool:
        return self._joined > 0 or self._gpu_rows > 1

    def follow_device(self, gpu_rows: int) -> None:
        """`gpu_rows` is the best batch size on the GPU that now runs the calls, or 0."""
        self._gpu_rows = gpu_rows
        self.most_running = _RUNNING_ON_A_GPU if gpu_rows else self._most_running_on_cpu

    def learn(self, layout: Hashable, size: int, seconds: float) -> None:
        """From a call that succeeded."""
        on_loop = self._on_loop.get(layout, -1)
        if size * _GREATEST_EXTRAPOLATION <= on_loop or self._gpu_rows:
            return
        seconds = max(seconds, 1e-9)
        if seconds < _CHEAP_SECONDS and perf_counter() > self._stalled_until and self._costs_by_shapes():
            if len(self._on_loop) >= _MOST_LAYOUTS:
                self._on_loop.clear()
            headroom = min(_CHEAP_SECONDS / seconds, _GREATEST_EXTRAPOLATION)
            self._on_loop[layout] = max(on_loop, size * headroom)
        if seconds < _JOINED_SECONDS:
            self._joined = max(self._joined, size * _JOINED_SECONDS / seconds)

    def count_time_on_loop(self, started: float, seconds: float) -> None:
        """Of any call there, even one that failed."""
        # One short stall is as likely the system's doing as the model's.
        self._stalled = self._stalled + seconds if seconds > STALL_SECONDS else self._stalled * 0.99
        if self._stalled > _FORGIVEN_SECONDS:
            self._stalled_until = started + self._stalled * _PAUSE_FOR_EACH_SECOND_STALLED
            self._on_loop.clear()
            self._stalled = 0
