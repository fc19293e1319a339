"""Where the time of one request goes: decoding, the queue, the engine and encoding."""

from __future__ import annotations

from collections.abc import Mapping
from time import perf_counter
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the supervisor passes metrics on, and stays small without NumPy
    from sigserve.codecs.arrays import Array


class Execution:
    """One successful call of an engine. The requests that were joined into it share this object."""

    __slots__ = ("is_counted", "rows", "seconds")

    def __init__(self, rows: int, seconds: float) -> None:
        self.rows = rows
        self.seconds = seconds
        self.is_counted = False


class Stages:
    """The calls of one request. Most have one; a recipe or the stock batcher may make several."""

    __slots__ = ("_submitted_at", "call_rows", "executions", "returned_at", "rows", "scheduled")

    def __init__(self) -> None:
        self.executions: list[Execution] = []
        """The scheduler adds to these, from any thread."""
        self.rows = 0
        self.call_rows = 0
        """Those of the latest call."""
        self.scheduled = 0.0
        """The seconds from handing each call to the scheduler until its results were back."""
        self.returned_at = self._submitted_at = 0.0

    def submitted(self, feeds: Mapping[str, Array]) -> None:
        self.call_rows = rows_of(feeds)
        self._submitted_at = perf_counter()

    def returned(self) -> float:
        """The latest call has succeeded. Returns the seconds that it took, with its wait."""
        self.returned_at = perf_counter()
        seconds = self.returned_at - self._submitted_at
        self.scheduled += seconds
        self.rows += self.call_rows
        return seconds


def rows_of(feeds: Mapping[str, Array]) -> int:
    """The first size that all inputs but scalars share. A call with no such size counts as one row."""
    sizes = {len(value) for value in feeds.values() if value.ndim}
    return sizes.pop() if len(sizes) == 1 else 1
