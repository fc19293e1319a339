"""Measure a model on labelled data, and find the recipe that the data favours.

`data` finds the examples, `tasks` and `preparing` the recipe, and `classes` matches the labels. `examples`
runs the model for `metrics`, and for the `search`, which compares `candidates` by the tests of `paired`.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

from sigserve.api.evaluate import candidates
from sigserve.api.evaluate.classes import Classes, label_orders, match_classes
from sigserve.api.evaluate.data import (
    Data,
    class_folders,
    find_label_column,
    first_rows,
    labelled_rows,
    listed_photos,
    path_columns,
)
from sigserve.api.evaluate.examples import Examiner
from sigserve.api.evaluate.metrics import measure
from sigserve.api.evaluate.preparing import Preparation, prepare
from sigserve.api.evaluate.results import Evaluation, Task
from sigserve.api.evaluate.search import Outcome, Search
from sigserve.api.run import pick_signature
from sigserve.api.score import as_paths, as_table, listed, validate
from sigserve.codecs.csv.names import fold
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.doctor.diagnosis import announce
from sigserve.doctor.overrides import Overrides
from sigserve.engines import names
from sigserve.engines.keras.cache import ensure_cached_graph
from sigserve.engines.open import open_runner, open_with_signatures
from sigserve.errors import InputError
from sigserve.formats.finding.locate import PathLike, locate
from sigserve.model.signature import Signature
from sigserve.recipes import recipe_file
from sigserve.recipes.recipe import Recipe
from sigserve.recipes.step import Step
from sigserve.recipes.steps.labels import Classify
from sigserve.scoring.columns import binding
from sigserve.scoring.job import Execution
from sigserve.scoring.plan import Choices
from sigserve.scoring.sources import Source, find_sources
from sigserve.text import count, quoted

__all__ = ["Evaluation", "evaluate"]

MOST_MISTAKES = 1000


def evaluate(
    path: PathLike,
    data: Any,
    overrides: Overrides | None = None,
    *,
    label_column: str | None = None,
    task: Task | None = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    keep: str | Sequence[str] = (),
    fill: float | Mapping[str, float] | None = None,
    photos: PathLike | None = None,
    mistakes: int = 10,
    find_recipe: bool = False,
    write_recipe: PathLike | None = None,
    sheet: str | None = None,
    header: int | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> Evaluation:
    """Measure a model on `data`: a folder for each class, or a table with labels, as `score` takes one.

    The keyword arguments are the flags of `sigserve evaluate`. With `find_recipe`, the figures are those of
    the best recipe, and a clear winner is written to `write_recipe` if that is given.
    """
    overrides = overrides or Overrides()
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    choices = Choices(
        columns={name: listed(given) for name, given in (columns or {}).items()},
        keep=listed(keep),
        fill=dict(fill) if isinstance(fill, Mapping) else fill,
        pixel_range=overrides.pixel_range,
        reading=ReadOptions(sheet, header, delimiter, decimal, encoding, overrides.strict),
    )
    validate(choices, Execution(engine=names.TENSORFLOW))
    target = None if write_recipe is None else Path(write_recipe).expanduser()
    _validate(overrides, task, mistakes, find_recipe, target)
    say = functools.cache(functools.partial(logging.getLogger("sigserve").warning, "%s"))  # each thing once
    diagnosis = open_with_signatures(locate(path), overrides)
    announce(diagnosis.findings)
    model, signature = diagnosis.model, pick_signature(diagnosis.model, None)
    with contextlib.ExitStack() as cleanup:
        examples = _find_data(data, signature, choices, label_column, photos, cleanup, say)
        if not examples.classes:
            raise InputError("The data has no example with a label.")
        ensure_cached_graph(model)
        ready = prepare(model, signature, examples, overrides, choices, task, find_recipe, say)
        classes = None
        if ready.after and isinstance(last := ready.after[-1], Classify):
            labels = last.labels if ready.has_own_labels else None
            guesses: list[str] = []
            classes = match_classes(examples, labels, len(last.labels), guesses.append)
            if guesses and (classes.is_by_number or not find_recipe):  # a search tests the order
                say(choices.reading.guess(guesses[0]))
        engine = cleanup.enter_context(contextlib.closing(open_runner(model)))
        examiner = Examiner(model, engine, ready.plan, examples, ready.after, say)
        if not find_recipe:
            return measure(examiner, ready.plan.route.before, classes, mistakes, progress)
        outcome = _search(examiner, ready, classes, overrides)
        before = candidates.with_settings(ready.plan.route.before, outcome.best.settings)
        result = measure(
            examiner, before, classes and replace(classes, labels=outcome.best.labels), mistakes, progress
        )
    if outcome.report.problem or target is None:
        return replace(result, search=outcome.report)
    recipe_file.write_recipe(_winner(ready, outcome, result), target)
    return replace(result, search=replace(outcome.report, written=os.fspath(target)))


def _validate(
    overrides: Overrides, task: object, mistakes: int, is_search: bool, target: Path | None
) -> None:
    if task not in (None, *get_args(Task)):
        raise InputError(f"There is no task {quoted([task])}. Choose from {quoted(get_args(Task))}.")
    if not isinstance(mistakes, int) or not 0 <= mistakes <= MOST_MISTAKES:
        raise InputError(
            f"`mistakes` takes a whole number from 0 to {MOST_MISTAKES:,}, and not {mistakes!r}."
        )
    if overrides.raw and overrides.scaled:
        raise InputError("--raw does not go with --scaled. Give one of them.")
    if is_search and overrides.no_recipe:
        raise InputError("--find-recipe does not go with --no-recipe. Give one of them.")
    if target and not is_search:
        raise InputError("--write-recipe writes what --find-recipe finds. Pass both.")
    if target and os.path.lexists(target):
        raise InputError(f"{target} exists, and a recipe never replaces a file. Choose another name.")
    if target and not target.parent.is_dir():
        raise InputError(f"There is no folder {target.parent} to write the recipe into.")


def _find_data(
    given: Any,
    signature: Signature,
    choices: Choices,
    label_column: str | None,
    photos: PathLike | None,
    cleanup: contextlib.ExitStack,
    say: Callable[[str], None],
) -> Data:
    tables = [Source(table=as_table(given))]
    if tables[0].table is None:
        paths = as_paths(given)
        root = Path(paths[0]).expanduser()
        if len(paths) == 1 and os.path.isdir(root) and (folders := class_folders(root)):
            if label_column or photos or choices.columns or choices.keep:
                raise InputError(f"{root} has a folder for each class, so it takes no flag about columns.")
            return folders
        notes: list[Note] = []
        tables = find_sources(paths, cleanup, notes)
        for note in notes:
            say(note.text)
    expected = binding.expected_names(signature, {}, [label_column or "label", *choices.keep])
    reading = replace(choices.reading, expected=expected)
    first = first_rows(tables[0], reading)
    label = find_label_column(first, label_column, reading, say)
    reading = replace(reading, expected=expected | {fold(label)})
    chosen = [name for each in choices.columns.values() for name in binding.select(each, first, "--column")]
    with_paths = [name for name in path_columns(first) if name != label and name in (chosen or [name])]
    takes_pixels = any(len(spec.shape or ()) > 2 for spec in signature.inputs.values())
    if not (with_paths and (takes_pixels or photos or chosen or len(first.columns) == 2)):
        if photos:
            raise InputError(f"--photos is for a column of paths such as cat.jpg, and {first.file} has none.")
        return labelled_rows(tables, first, label, reading)
    if len(with_paths) > 1:
        raise InputError(f"The columns {quoted(with_paths)} name photos. Choose with --column image=NAME.")
    return listed_photos(tables, with_paths[0], label, Path(photos).expanduser() if photos else None, reading)


def _search(examiner: Examiner, ready: Preparation, classes: Classes | None, given: Overrides) -> Outcome:
    route = ready.plan.route
    values = candidates.plausible_values(route.before, route.model_signature, given)
    orders = label_orders(classes, examiner.data, ready.has_own_labels) if classes else {}
    return Search(examiner, values, ready.unknown, classes, orders).run()


def _winner(ready: Preparation, outcome: Outcome, result: Evaluation) -> Recipe:
    """Each step's evidence says which of its settings the data settled, and which it left open."""
    report = outcome.report

    def with_evidence(step: Step, settings: Sequence[str]) -> Step:
        source = f"evaluate, on {count(result.examples, 'example')}"
        parts = [f"{name} from {source}" for name in settings if name in report.settled]
        parts += [f"{name} is assumed" for name in settings if name in report.open]
        return replace(step, evidence="; ".join(parts).replace("_", " ")) if parts else step

    before = candidates.with_settings(ready.before, outcome.best.settings)
    after = ready.after
    if after and isinstance(last := after[-1], Classify):
        evidence = last.evidence if ready.has_own_labels else "the labels of the data"
        named = replace(last, labels=outcome.best.labels, evidence=evidence)
        after = (*after[:-1], with_evidence(named, [candidates.LABEL_ORDER]))
    before = tuple(with_evidence(step, candidates.settings_of(step)) for step in before)
    return Recipe(signature=ready.plan.signature, before=before, after=after)
