"""The column that holds the times of a series, where the recipe names none."""

from __future__ import annotations

import shlex
from dataclasses import replace

from sigserve.codecs.csv.names import fold
from sigserve.codecs.csv.numerals import is_number
from sigserve.codecs.csv.options import Note
from sigserve.errors import InputError
from sigserve.recipes.steps.windows import NO_TIME, SlidingWindows
from sigserve.scoring.columns import binding
from sigserve.scoring.routes.sample import Sample
from sigserve.text import quoted

_USUAL_NAMES = ("date", "time", "datetime", "timestamp")


def with_time_column(sample: Sample, step: SlidingWindows) -> tuple[SlidingWindows, list[Note]]:
    """Many exports have the newest row first, so a column of times is not passed over."""
    if step.time_column or not len(sample.chunk):
        return step, []
    names = [name for name in sample.chunk.columns if name not in step.group_columns]
    readable = [name for name in names if _has_times(sample, name, step)]
    called_so = [name for name in names if fold(name) in _USUAL_NAMES]
    if len(readable) == 1:
        guess = (
            f"The column {quoted(readable)} is taken for the time, which must rise. To choose, pass "
            f"--time-column NAME, or --time-column {NO_TIME}."
        )
        return replace(step, time_column=readable[0]), [Note("time", sample.reading.guess(guess))]
    if candidates := readable or called_so:
        raise InputError(
            f"{sample.chunk.file} seems to have times in {quoted(candidates)}, and windows need the rows in "
            f"their order. Pass --time-column {shlex.quote(candidates[0])}, with a --time-format such as "
            f"%d/%m/%Y unless the year comes first; or --time-column {NO_TIME} if the oldest row is first."
        )
    guess = f"The rows are taken to be in time order, the oldest first. Pass --time-column NAME or {NO_TIME}."
    return step, [Note("time", sample.reading.guess(guess))]


def _has_times(sample: Sample, name: str, step: SlidingWindows) -> bool:
    cells = binding.sample(sample.chunk, name)
    if not cells or (fold(name) not in _USUAL_NAMES and any(is_number(str(cell)) for cell in cells)):
        return False
    return 2 * sum(_is_time(cell, step) for cell in cells) > len(cells)


def _is_time(cell: object, step: SlidingWindows) -> bool:
    try:
        step.moment_of(cell)
    except InputError:
        return False
    return True
