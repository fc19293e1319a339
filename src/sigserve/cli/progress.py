"""Show how far a long job has come."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from sigserve.cli import console
from sigserve.text import count

_SECONDS_BETWEEN_LOG_LINES = 30


class _Pace:
    """The rate and the time left. The clock starts with the first rows, when the model has loaded."""

    def __init__(self) -> None:
        self._marks: list[tuple[float, int, float]] = []

    def describe(self, rows: int, share: float) -> str:
        now = time.monotonic()
        if len(self._marks) < 2:
            self._marks.append((now, rows, share))
        started, first_rows, first_share = self._marks[-1]
        if now <= started or share <= first_share:
            return count(rows, "row")
        minutes, seconds = divmod(round((now - started) * (1 - share) / (share - first_share)), 60)
        rate = (rows - first_rows) / (now - started)
        left = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        decimals = 1 if rate < 10 else 0
        return f"{count(rows, 'row')}, {rate:,.{decimals}f} rows/s, {left} left"


@contextlib.contextmanager
def progress_display() -> Iterator[Callable[[int, float], None]]:
    """A bar on a terminal, and elsewhere a line now and then."""
    pace = _Pace()
    last_line = time.monotonic()

    def log(rows: int, share: float) -> None:
        nonlocal last_line
        text = pace.describe(rows, share)
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            console.note(f"{share:.0%}: {text}")

    if not console.can_draw_progress():
        yield log
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    bar = Progress(
        BarColumn(), TaskProgressColumn(), "{task.description}", console=Console(stderr=True), transient=True
    )
    with bar:
        task = bar.add_task("Loading", total=1)
        yield lambda rows, share: bar.update(task, completed=share, description=pace.describe(rows, share))
