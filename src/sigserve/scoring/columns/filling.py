"""Which number stands in for an empty cell of each column."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import pyarrow.compute as pc

from sigserve.codecs.csv.options import Note
from sigserve.errors import InputError
from sigserve.scoring import idle_flags
from sigserve.scoring.arrow_kinds import is_text
from sigserve.scoring.chunks import Chunk, Column
from sigserve.scoring.columns import binding
from sigserve.scoring.columns.binding import Slot
from sigserve.scoring.routes.route import Route
from sigserve.text import quoted

Fill = float | Mapping[str, float]
"""One number, or numbers by column, pattern or input."""
ALL_OTHERS = "*"
Fills = Mapping[tuple[str, str], float]
"""By the name of a slot and of one of its columns."""


def resolve(fill: Fill | None, numeric: Sequence[Slot], first: Chunk, notes: list[Note]) -> Fills:
    """`numeric` are the slots whose cells are numbers."""
    if fill is None:
        return {}
    named = dict(fill) if isinstance(fill, Mapping) else {ALL_OTHERS: fill}
    for_others = named.pop(ALL_OTHERS, None)
    fills: dict[tuple[str, str], float] = {}
    for pattern, number in named.items():
        for place in _places(pattern, numeric, first):
            if place in fills:
                raise InputError(f"--fill gives the column {quoted([place[1]])} two numbers. Give it one.")
            fills[place] = number
    if for_others is None:
        return fills
    # An optional feature has a default of the model's own, which only a fill by name replaces.
    others = [(slot.name, name) for slot in numeric if slot.is_required for name in slot.columns]
    if all(place in fills for place in others):
        why = "it is for columns that must hold a number and have no --fill COLUMN=NUMBER, and there are none"
        notes.append(idle_flags.idle(f"--fill {for_others:g}", why))
    return dict.fromkeys(others, for_others) | fills


def in_recipe(route: Route, fills: Fills) -> tuple[Route, Fills]:
    """Hand the fills of named columns to the recipe, which gets NaN for the empty cells that it can take."""
    table = route.table
    assert table
    if not table.names:
        is_filled = any(column.fill is not None for column in table.columns)
        gaps = {(slot.name, name): math.nan for slot in route.slots for name in slot.columns if is_filled}
        return route, {**gaps, **fills}
    if numbers := {name: number for (name, _), number in fills.items() if not math.isnan(number)}:
        table = table.with_fills({name: number for name, number in numbers.items() if name in table.names})
        route = route.with_steps((table, *route.before[1:]), route.after)
    may_be_empty = {c.name for c in table.columns if c.fill is not None or c.encoding != "number"}
    slots = [slot for slot in route.slots if slot.name in may_be_empty]
    return route, {(slot.name, slot.columns[0]): math.nan for slot in slots}


def empty_rows(column: Column) -> list[int]:
    if isinstance(column, list):
        return [row for row, cell in enumerate(column) if binding.is_empty(cell)]
    is_empty = column.is_null()
    if is_text(column.type):
        is_empty = pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True)
    return list(pc.indices_nonzero(is_empty).to_pylist())


def _places(pattern: str, numeric: Sequence[Slot], first: Chunk) -> list[tuple[str, str]]:
    places = [(slot.name, name) for slot in numeric for name in slot.columns]
    if pattern not in first.columns and (of_input := [place for place in places if place[0] == pattern]):
        return of_input
    selected = binding.select([pattern], first, "--fill")
    if found := [place for place in places if place[1] in selected]:
        return found
    raise InputError(
        f"--fill: {quoted([pattern])} feeds no numbers to the model. "
        f"These columns do: {quoted(dict.fromkeys(name for _, name in places), 20)}."
    )
