"""Sliding windows over time: each row with those before it in its group."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.recipes.step import RecipeError, Specs, Step, Values, rows_of
from sigserve.recipes.steps.tables import ROW
from sigserve.text import count, quoted

if TYPE_CHECKING:
    from sigserve.codecs.arrays import Array

NO_TIME = "none"
"""As the time column, this says that the rows are in time order as they come."""
LONGEST_WINDOW = 1_000_000
MOST_NUMBERS = 1 << 27
"""In the windows of one call."""
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})(?:[-/.]([0-9]{1,2}))?(?=$|[ T])")


@dataclass(frozen=True, kw_only=True)
class SlidingWindows(Step):
    """Gives a window for each row that ends one, in their order: fewer windows than it gets rows."""

    name = "sliding_windows"
    window: int
    """The number of rows, with the last."""
    time_column: str | None = None
    time_format: str | None = None
    """As for `strptime`. Without it, a time is a number, or a date that starts with its year."""
    group_by: str | None = None
    """The column that tells series apart, or several with commas between them."""

    def __post_init__(self) -> None:
        if not 1 <= self.window <= LONGEST_WINDOW:
            raise RecipeError(f'"window" is {self.window}, and must be from 1 to {LONGEST_WINDOW:,}.')
        if ROW in self.also_takes():
            raise RecipeError(f'The name "{ROW}" stands for a whole row here. Rename that column.')

    @property
    def time(self) -> str | None:
        return None if self.time_column == NO_TIME else self.time_column

    @property
    def group_columns(self) -> list[str]:
        return [name.strip() for name in (self.group_by or "").split(",") if name.strip()]

    def describe(self) -> str:
        order = f"in the order of {quoted([self.time])}" if self.time else "in the order given"
        groups = f", for each {quoted(self.group_columns)}" if self.group_columns else ""
        return f"slide a window of {count(self.window, 'row')}, {order}{groups}"

    def also_takes(self) -> Specs:
        return {name: rows_of(dtypes.STRING) for name in (self.time, *self.group_columns) if name}

    def gives(self, given: Specs) -> Specs:
        if len(given) != 1 or any(len(spec.shape or ()) != 2 for spec in given.values()):
            raise RecipeError('It takes the rows of a table. Put a "columns" step first.')
        return {key: rows_of(spec.dtype, self.window, *(spec.shape or ())[1:]) for key, spec in given.items()}

    def apply(self, values: Values) -> Values:
        (key,) = values.keys() - self.also_takes().keys()
        rows = values[key]
        columns = [values[name].tolist() for name in self.group_columns]
        times = values[self.time].tolist() if self.time else None
        clock = Clock(self)
        runs: dict[Hashable, list[int]] = {}
        for row in range(len(rows)):
            try:
                group = self.group_of([column[row] for column in columns])
                if times:
                    clock.advance(group, self.moment_of(times[row]), times[row])
            except InputError as error:
                raise InputError(f"Row {row + 1}: {error.message}") from error
            runs.setdefault(group, []).append(row)
        places = self.places_in(runs.values())
        longest = max(map(len, runs.values()), default=0)
        if not len(places):
            where = "no group has more than" if columns else "there are"
            raise InputError(f"A window takes {count(self.window, 'row')}, and {where} {longest}. Send more.")
        if places.size * rows.shape[1] > MOST_NUMBERS:
            raise InputError(f"The windows would hold more than {MOST_NUMBERS:,} numbers. Send fewer rows.")
        if short := next((run for run in runs.values() if len(run) < self.window), None):
            raise InputError(
                f"A window takes {count(self.window, 'row')}, and the group of row {short[0] + 1} has "
                f"{len(short)}. Send more of that group, or leave it out."
            )
        return {key: rows[places]}

    def places_in(self, runs: Iterable[Sequence[int]]) -> Array:
        """The rows of each window, by its last row. A run is the rows of one series, without a gap."""
        import numpy as np

        full = [np.array(run, np.int64) for run in runs if len(run) >= self.window]
        if sum(len(run) - self.window + 1 for run in full) * self.window > MOST_NUMBERS:
            raise InputError(f"The windows would hold more than {MOST_NUMBERS:,} numbers. Send fewer rows.")
        views = [np.lib.stride_tricks.sliding_window_view(run, self.window) for run in full]
        places = np.concatenate([np.empty((0, self.window), np.int64), *views])
        in_order: Array = places[np.argsort(places[:, -1])]
        return in_order

    def group_of(self, cells: Sequence[object]) -> tuple[str, ...]:
        """`cells` are a row's, in the group columns."""
        return group_in(self.group_columns, cells)

    def moment_of(self, cell: object) -> float:
        """A number that grows with the time."""
        text = _text_of(cell)
        try:
            if self.time_format and not hasattr(cell, "isoformat"):
                return _seconds(datetime.strptime(text, self.time_format))
            return _parse_time(text)
        except (ValueError, OverflowError, re.error):
            expected = f"a time like {self.time_format}" if self.time_format else "a number or an ISO date"
            raise InputError(
                f"Column {quoted([self.time])} holds {quoted([text])}, which is not {expected}. "
                "Give the form of its times as --time-format, such as %d/%m/%Y."
            ) from None


class Clock:
    """The latest time of each group."""

    def __init__(self, step: SlidingWindows) -> None:
        self._step = step
        self._latest: dict[Hashable, tuple[float, object]] = {}

    def advance(self, group: Hashable, moment: float, cell: object) -> None:
        """Raises InputError unless the time is later than all before it in the group."""
        latest, latest_cell = self._latest.get(group, (-math.inf, None))
        if moment <= latest:
            column, time = quoted([self._step.time]), quoted([_text_of(cell)])
            found = f"{time} twice" if moment == latest else f"{time} after {quoted([_text_of(latest_cell)])}"
            raise InputError(
                f"Column {column} has {found}, and windows need rising times. Sort the rows by it, the "
                "oldest first. If they are of several series, name the column that tells these apart with "
                "--group-by."
            )
        self._latest[group] = moment, cell


def windows_in(steps: Sequence[Step]) -> SlidingWindows | None:
    return next((step for step in steps if isinstance(step, SlidingWindows)), None)


def group_in(columns: Sequence[str], cells: Sequence[object]) -> tuple[str, ...]:
    """What tells a row's group from others, by its `cells` in these columns."""
    group = tuple(map(_text_of, cells))
    if "" in group:
        name = columns[group.index("")]
        raise InputError(f"Column {quoted([name])} is empty, so the row belongs to no group.")
    return group


def _text_of(cell: object) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():  # a sheet or JSON may have both 1 and 1.0
        return str(int(cell))
    return (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()


def _parse_time(text: str) -> float:
    if text.isdecimal():
        return int(text)  # nanoseconds have more digits than a float
    date = _YEAR_FIRST.match(text)
    if date and not (date[3] is None and "." in date[0]):  # 2020.5 is a number
        year, month, day = (int(part or 1) for part in date.groups())
        return _seconds(datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}{text[date.end() :]}"))
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(text)
    return number


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
