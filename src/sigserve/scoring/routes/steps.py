"""Apply the steps before and after the model to a piece, so that each row gets what it would get alone."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.codecs.csv.options import Note
from sigserve.model.features import Content
from sigserve.recipes.pipeline import raw_inputs, specs_after
from sigserve.recipes.step import RecipeError
from sigserve.recipes.steps.images import ReadImage
from sigserve.recipes.steps.labels import Classify, Detect
from sigserve.scoring.calling import Answer
from sigserve.scoring.chunks import Chunk
from sigserve.scoring.columns import filling
from sigserve.scoring.columns.categories import Speller
from sigserve.scoring.columns.feeding import Feeder
from sigserve.scoring.columns.group import Group
from sigserve.scoring.hooks import Hooks
from sigserve.scoring.plan import Plan
from sigserve.scoring.routes.halving import without_bad_rows
from sigserve.scoring.routes.route import Route


class Prepared(NamedTuple):
    """A chunk that is ready for the model. Rows are known by their positions in it."""

    given: list[Group]
    """As the columns have them."""
    groups: list[Group]
    """As the model takes them."""
    faults: dict[int, str]
    unscored: dict[int, str]
    """Good rows that get no score, and why."""
    notes: list[Note]
    speller: Speller


def read_rows(plan: Plan, contents: Mapping[str, Content], chunk: Chunk) -> Prepared:
    """Without the steps."""
    feeder = Feeder(plan, plan.route.fed, contents, chunk)
    given = feeder.groups() if len(feeder.faults) < len(chunk) else []
    return Prepared(given, given, feeder.faults, {}, feeder.notes, feeder.speller)


def prepare(plan: Plan, contents: Mapping[str, Content], chunk: Chunk) -> Prepared:
    if not plan.route.before:
        return read_rows(plan, contents, chunk)
    read = read_rows(plan, {}, chunk)
    return read._replace(groups=prepared(plan.route, read.given, read.faults))


def prepared(route: Route, groups: Iterable[Group], faults: dict[int, str]) -> list[Group]:
    """The model's inputs for groups of raw rows."""
    pipeline = route.pipeline
    assert pipeline
    made = specs_after(route.before, raw_inputs(route.before))
    # Rows that are prepared together would be padded to one length. Photos gain nothing from company.
    is_varying = any(-1 in (spec.shape or ())[1:] for spec in made.values())
    if is_varying or isinstance(route.before[0], ReadImage):
        groups = (single for group in groups for single in group.one_by_one())
    alike = defaultdict(list)
    for group in groups:
        for part, inputs in without_bad_rows(group, lambda raw: pipeline.before(raw.inputs), faults):
            shapes = tuple(array.shape[1:] for array in inputs.values())
            alike[shapes].append(Group(part.rows, inputs, frozenset()))
    return [joined(parts) for parts in alike.values()]


def joined(groups: list[Group]) -> Group:
    if len(groups) == 1:
        return groups[0]
    inputs = {key: np.concatenate([group.inputs[key] for group in groups]) for key in groups[0].inputs}
    return Group(np.concatenate([group.rows for group in groups]), inputs, frozenset())


def count_filled(plan: Plan, chunk: Chunk, groups: Iterable[Group], left_out: Collection[int]) -> int:
    """The rows in which --fill or the recipe fills a cell. `groups` are as the columns have them."""
    by_flag: set[int] = set()
    for (_, name), number in plan.fills.items():
        if not math.isnan(number):
            by_flag.update(filling.empty_rows(chunk.columns[name]))
    total = len(by_flag.difference(left_out))
    table = plan.route.table
    if table is None or all(column.fill is None for column in table.columns):
        return total
    for group in groups:
        scored = ~np.isin(group.rows, [*left_out, *by_flag])
        total += table.filled_rows({key: array[scored] for key, array in group.inputs.items()})
    return total


def finished(route: Route, answer: Answer, faults: dict[int, str]) -> Iterator[Answer]:
    """The results of the steps after the model."""
    group = _as_batch(answer)
    for part, results in without_bad_rows(group, lambda rows: _results(route, rows.inputs), faults):
        whole = Group(part.rows, results, frozenset())
        for each in _without_blank_boxes(whole) if isinstance(route.after[-1], Detect) else [whole]:
            own = _own_outputs(answer, each.rows) if route.keeps_outputs else {}
            written = {route.result_key(key): array[:, np.newaxis] for key, array in each.inputs.items()}
            yield Answer(each.rows, own | written)


def postprocessed(hooks: Hooks, answer: Answer, faults: dict[int, str]) -> Iterator[Answer]:
    def call(group: Group) -> dict[str, Array]:
        copies = {key: array.copy() for key, array in group.inputs.items()}
        return hooks.call("postprocess", copies, len(group.rows))

    for part, results in without_bad_rows(_as_batch(answer), call, faults):
        yield Answer(part.rows, {key: array[:, np.newaxis] for key, array in results.items()})


def _as_batch(answer: Answer) -> Group:
    """An answer has each row's own tensor, so the batch axis, if there is one, is the second."""
    outputs = {key: each[:, 0] if each.shape[1:2] == (1,) else each for key, each in answer.outputs.items()}
    return Group(answer.rows, outputs, frozenset())


def _results(route: Route, outputs: dict[str, Array]) -> dict[str, Array]:
    assert route.pipeline
    rows = len(next(iter(outputs.values())))
    try:
        results = route.pipeline.after(outputs)
    except RecipeError as error:
        if route.keeps_outputs:
            error.advise("For the model's own outputs alone, pass --no-recipe.")
        raise
    if any(len(array) != rows for array in results.values()):
        raise RecipeError("The steps after the model do not give one result for each row.")
    if not isinstance(route.after[-1], Classify):
        return results
    best = {"label": results["labels"][:, 0], "score": results["scores"][:, 0]}
    return best | results if route.after[-1].top > 1 else best


def _without_blank_boxes(group: Group) -> Iterator[Group]:
    for single in group.one_by_one():
        found = int(single.inputs["count"][0])
        inputs = {key: array if key == "count" else array[:, :found] for key, array in single.inputs.items()}
        yield single._replace(inputs=inputs)


def _own_outputs(answer: Answer, rows: Array) -> dict[str, Array]:
    """`rows` are a run of the answer's."""
    start = int(np.argmax(answer.rows == rows[0]))
    return {key: array[start : start + len(rows)] for key, array in answer.outputs.items()}
