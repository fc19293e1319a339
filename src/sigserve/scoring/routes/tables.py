"""The route for a table beside a scaler or encoders: which columns are which, and whether they are raw."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.codecs.csv.names import fold
from sigserve.codecs.csv.numerals import is_number
from sigserve.codecs.csv.options import Note
from sigserve.errors import InputError
from sigserve.recipes import given_columns
from sigserve.recipes.pipeline import Pipeline
from sigserve.recipes.raw_or_scaled import FLAGS, Reading, raw_or_scaled, scaling_steps, without_scaling
from sigserve.recipes.step import Step
from sigserve.recipes.steps.tables import ROW, Columns
from sigserve.recipes.steps.windows import SlidingWindows, windows_in
from sigserve.scoring.columns import binding, decimal_marks
from sigserve.scoring.columns.feeding import Feeder
from sigserve.scoring.columns.group import Group
from sigserve.scoring.plan import Plan
from sigserve.scoring.routes.halving import without_bad_rows
from sigserve.scoring.routes.route import SCALING, Recipes, Route, fitted, raw_signature
from sigserve.scoring.routes.sample import Sample
from sigserve.scoring.routes.steps import joined
from sigserve.scoring.routes.times import with_time_column
from sigserve.text import did_you_mean, quoted

_ROWS_TO_JUDGE = 1000


def table_route(
    sample: Sample, pipeline: Pipeline, recipes: Recipes, plan_for: Callable[[Route], Plan]
) -> Route:
    windows = windows_in(pipeline.recipe.before)
    if windows is None:
        return _judged(sample, pipeline, recipes, plan_for)
    if _has_whole_windows(sample, pipeline, windows):
        return _whole_windows_route(sample, pipeline, recipes, plan_for)
    timed, notes = with_time_column(sample, windows)
    before = [timed if step is windows else step for step in pipeline.recipe.before]
    chunk, by_name = sample.chunk, [name for name in timed.also_takes() if name not in sample.columns]
    if absent := [name for name in by_name if not binding.find_column(name, chunk.columns, chunk.file)]:
        raise InputError(
            f"{sample.chunk.file} has no column {quoted(absent)}, which the windows need. It has "
            f"{quoted(sample.chunk.columns, 20)}. Choose with --time-column and --group-by."
        )
    pipeline = fitted(before, pipeline.recipe.after, pipeline.model_signature)
    return _judged(sample, pipeline, recipes, plan_for).with_notes(*notes)


def _judged(sample: Sample, pipeline: Pipeline, recipes: Recipes, plan_for: Callable[[Route], Plan]) -> Route:
    def cells_of(name: str) -> list[Any] | None:
        if name in sample.columns:
            return []
        found = binding.find_column(name, sample.chunk.columns, sample.chunk.file)
        return None if found is None else binding.sample(sample.chunk, found)

    if sample.own_key in sample.columns or ROW in sample.columns:
        return _judged_as_given(sample, pipeline, recipes, plan_for)
    pipeline = given_columns.for_encoded_columns(pipeline, cells_of)
    pipeline, guess = given_columns.for_raw_categories(pipeline, cells_of)
    notes = [Note("dummies", sample.reading.guess(guess))] if guess else []
    return _judged_as_given(sample, pipeline, recipes, plan_for).with_notes(*notes)


def _judged_as_given(
    sample: Sample, pipeline: Pipeline, recipes: Recipes, plan_for: Callable[[Route], Plan]
) -> Route:
    table = _first_step(pipeline)
    by_name = _by_name(sample, pipeline) if table.names else None
    is_addressed = any(key in sample.columns for key in sample.signature.inputs.keys() - set(table.names))
    # Scaled rows that are not found by their names are what the model itself takes, unless it takes windows.
    is_own_if_scaled = (by_name is None or is_addressed) and not windows_in(pipeline.recipe.before)
    if recipes.is_scaled and is_own_if_scaled:
        return sample.own_route()
    route = by_name or _by_order(sample, pipeline)
    if not scaling_steps(route.before) or recipes.is_raw:
        return route
    if not recipes.is_scaled:
        is_raw, reason = _judge(sample, route, plan_for(route), by_name is not None)
        if is_raw:
            return route.with_notes(Note(SCALING, reason))
        if is_own_if_scaled:
            return sample.own_route().with_notes(Note(SCALING, reason))
        route = route.with_notes(Note(SCALING, reason))
    assert route.pipeline
    unscaled = without_scaling(route.pipeline).recipe.before
    return route.with_steps(unscaled, route.after if recipes.wants_results else ())


def _has_whole_windows(sample: Sample, pipeline: Pipeline, windows: SlidingWindows) -> bool:
    if len(sample.own_slots) != 1:
        return False
    (slot,) = sample.own_slots
    size = windows.window * _first_step(pipeline).result_width
    if len(slot.columns) > 1:
        return len(slot.columns) == size and windows.window > 1
    cell = next(iter(binding.sample(sample.chunk, slot.columns[0])), None)
    cell_size = cell.count(",") + 1 if isinstance(cell, str) else np.size(np.array(cell, object))
    return binding.holds_several(slot, sample.chunk, slot.columns[0]) and cell_size >= size


def _whole_windows_route(
    sample: Sample, pipeline: Pipeline, recipes: Recipes, plan_for: Callable[[Route], Plan]
) -> Route:
    """Each row of the table is a window, and is taken as it is if it is scaled."""
    scaling = scaling_steps(pipeline.recipe.before)
    own = sample.own_route()
    if recipes.is_scaled or not scaling:
        return own
    is_raw, reason = recipes.is_raw, "The numbers are raw."
    if not is_raw and len(sample.chunk):
        table = Columns(width=_first_step(pipeline).result_width)
        windows = [step for step in pipeline.recipe.before if isinstance(step, SlidingWindows)]
        plain = [table, *scaling, SlidingWindows(window=windows[0].window)]
        (values,) = _first_values(sample, own, plan_for(own), lambda group: None).values()
        rows = {ROW: values.reshape(-1, table.result_width).astype(np.float64)}
        is_raw, reason = raw_or_scaled(fitted(plain, (), pipeline.model_signature), rows)
    if is_raw:
        raise InputError(
            f"{reason} But each row is a whole window, and the recipe scales a table with one row for each "
            "time. Give such a table, or pass --scaled if the numbers are scaled already."
        )
    return own.with_notes(Note(SCALING, reason))


def _first_step(pipeline: Pipeline) -> Columns:
    table = pipeline.recipe.before[0]
    assert isinstance(table, Columns)
    return table


def _width(table: Columns) -> int:
    return table.width or len(table.names)


def _without_names(table: Columns) -> Columns:
    if not table.names:
        return table
    features = tuple(replace(column, name=table.names.index(str(column.name))) for column in table.features)
    return replace(table, names=(), width=len(table.names), features=features)


def _starting_with(table: Step, pipeline: Pipeline) -> Pipeline:
    return fitted((table, *pipeline.recipe.before[1:]), pipeline.recipe.after, pipeline.model_signature)


def _missing(sample: Sample, names: Sequence[str]) -> list[str]:
    """The names for which the table has no column. --column for the model's own input narrows the table."""
    chunk = sample.chunk
    offered: Sequence[str] = list(chunk.columns)
    if sample.own_key and sample.own_key in sample.columns and sample.own_key not in names:
        offered = binding.select(sample.columns[sample.own_key], chunk, "--column")
    wanted = (name for name in names if name not in sample.columns)
    return [name for name in wanted if not binding.find_column(name, offered, chunk.file)]


def _by_name(sample: Sample, pipeline: Pipeline) -> Route | None:
    names = list(pipeline.signature.inputs)
    if _missing(sample, list(_first_step(pipeline).takes())):
        return None
    columns = {key: listed for key, listed in sample.columns.items() if key != sample.own_key or key in names}
    route = sample.raw_route(pipeline, columns)
    if not _has_codes(sample, route):
        return route
    table = _first_step(pipeline)
    if len({column.name for column in table.columns}) != table.result_width:
        return route  # the rows are rejected, each with the categories that it could have had
    # The table was saved after its categories were numbered.
    numbered = Columns(names=tuple(str(column.name) for column in table.columns), evidence=table.evidence)
    route = sample.raw_route(_starting_with(numbered, pipeline), columns)
    return route.with_notes(Note("codes", sample.reading.guess(given_columns.NUMBERED)))


def _has_codes(sample: Sample, route: Route) -> bool:
    """Whether numbers stand in all the columns whose categories are words."""
    columns = {slot.name: slot.columns[0] for slot in route.slots}
    worded = [
        columns[str(column.name)]
        for column in (route.table.columns if route.table else ())
        if column.is_text and column.categories and not any(is_number(str(c)) for c in column.categories)
        if column.name in columns
    ]
    cells = [cell for name in worded for cell in binding.sample(sample.chunk, name)]
    return bool(cells) and all(is_number(str(cell)) for cell in cells)


def _by_order(sample: Sample, pipeline: Pipeline) -> Route:
    """Raw columns in their order, or else rows that are encoded already and may still need scaling."""
    table = _first_step(pipeline)
    missing = _missing(sample, list(table.takes())) if table.names else []
    is_chosen = ROW in sample.columns or sample.own_key in sample.columns
    is_encoding = table.result_width != _width(table) or any(c.encoding != "number" for c in table.columns)
    failure = InputError(_missing_columns(sample, table, missing)) if missing else None
    if not table.names or is_chosen or len(missing) == len(table.takes()):
        try:
            route = _in_order(sample, pipeline)
            if not (_has_codes(sample, route) and sample.own_slots):
                return route
        except InputError as error:
            failure = error if is_chosen or sample.own_slots or not failure else failure
    if failure and not (is_encoding and sample.own_slots):
        raise failure
    if len(pipeline.recipe.before) == 1:
        return sample.own_route()
    return _in_order(sample, _starting_with(Columns(width=table.result_width), pipeline))


def _missing_columns(sample: Sample, table: Columns, missing: Sequence[str]) -> str:
    wanted = set(map(fold, table.names))
    others = [name for name in sample.chunk.columns if fold(name) not in wanted]
    return (
        f"{sample.chunk.file} has no column {quoted(missing, 20)}.{did_you_mean(missing[0], others)} "
        f"The recipe takes {quoted(table.names, 30)}. Name a column with --column {missing[0]}=NAME, or "
        "pass --scaled if the numbers are ready for the model."
    )


def _in_order(sample: Sample, pipeline: Pipeline) -> Route:
    """The columns are found as for the model's own input: by its name, by --column, or in file order."""
    table = _first_step(pipeline)
    key = sample.own_key or ROW
    whole_rows = _without_names(table)
    inputs = {key: whole_rows.takes()[ROW]}
    columns = {key if name == ROW else name: listed for name, listed in sample.columns.items()}
    # The times and the groups of windows are found by their names.
    others = {
        name: spec for name, spec in raw_signature(pipeline).inputs.items() if name not in table.takes()
    }
    by_name = {name: columns.pop(name) for name in others if name in columns}
    beside = sample.bound(replace(sample.signature, inputs=others), by_name, {}).slots if others else ()
    rest = replace(sample, kept=(*sample.kept, *(name for slot in beside for name in slot.columns)))
    route = rest.bound(replace(sample.signature, inputs=inputs, defaults={}), columns, {})
    (slot,) = route.slots
    if len(slot.columns) != _width(table) or len(set(slot.columns)) < len(slot.columns):
        slot = replace(slot, name=ROW, key=ROW)  # each cell holds a list
        return replace(route, slots=[slot, *beside], pipeline=_starting_with(whole_rows, pipeline))
    named = _starting_with(table.with_names(slot.columns), pipeline)
    return replace(sample.raw_route(named, by_name), notes=route.notes)


def _judge(sample: Sample, route: Route, plan: Plan, is_by_name: bool) -> Reading:
    table = route.table
    assert route.pipeline and table
    if not len(sample.chunk):
        return Reading(True, "The table has no rows to tell whether it is raw.")
    values = _first_values(sample, route, plan, lambda group: table.apply(group.inputs))
    # Only the scaler's own names are evidence, and not those that `_in_order` took from the file.
    names = [slot.name if is_by_name else f"({slot.columns[0]})" for slot in route.slots]
    return raw_or_scaled(route.pipeline, values, names, sample.reading.strict)


def _first_values(
    sample: Sample, route: Route, plan: Plan, check: Callable[[Group], object]
) -> dict[str, Array]:
    """Those of the first rows that can be read, and pass the check."""
    chunk = sample.chunk.cut(0, _ROWS_TO_JUDGE)
    chunk.marks, chunk.own_marks = decimal_marks.decide(chunk, plan.numeric_columns, plan.reading)
    feeder = Feeder(plan, route.fed, {}, chunk)
    usable = [
        part for group in feeder.groups()[:1] for part, _ in without_bad_rows(group, check, feeder.faults)
    ]
    if not usable:
        row = min(feeder.faults)
        raise InputError(
            f"{chunk.file}, line {chunk.lines[row]}: {feeder.faults[row]} None of the first rows can be "
            f"read, so nothing tells whether the numbers are raw. {FLAGS}"
        )
    return joined(usable).inputs
