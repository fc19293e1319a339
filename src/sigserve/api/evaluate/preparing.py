"""From the model, the flags and the data to the recipe and the columns that feed it."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sigserve.api.evaluate.candidates import NUMBERS
from sigserve.api.evaluate.data import Data, lots
from sigserve.api.evaluate.results import Task
from sigserve.api.evaluate.tasks import find_results
from sigserve.api.run_routes import NO_RECIPE, Router
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.doctor.overrides import Overrides
from sigserve.errors import InputError, SigserveError
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.recipes.choices import flag_for
from sigserve.recipes.discovery import Discovery, find_recipe
from sigserve.recipes.step import Step
from sigserve.scoring.plan import Choices, Extras, Plan
from sigserve.scoring.planning import plan_job
from sigserve.scoring.routes.route import Recipes
from sigserve.text import quoted

_STAND_INS = {"pixel_range": "0..1", "colors": "rgb", "padding": "pre", "truncating": "pre"}
_SEARCHED_FLAGS = ("--pixel-range", "--resize", "--colors", "--padding", "--truncating")


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """How examples get to the model, and what becomes of its outputs."""

    plan: Plan
    before: tuple[Step, ...]
    """As a recipe file should have them. Those of the plan are fitted to the data's columns."""
    after: tuple[Step, ...]
    has_own_labels: bool
    unknown: frozenset[str]
    """The settings for which the steps have a mere stand-in."""


def prepare(
    model: Model,
    signature: Signature,
    data: Data,
    overrides: Overrides,
    choices: Choices,
    task: Task | None,
    is_search: bool,
    say: Callable[[str], None],
) -> Preparation:
    strict = overrides.strict
    # A search refuses only the guesses that it does not test.
    overrides = replace(overrides, strict=strict and not is_search)
    after, has_own_labels, overrides = find_results(model, signature, data, overrides, task)
    stand_ins = _stand_ins(model, overrides, data.are_photos) if is_search else {}
    overrides = replace(overrides, **stand_ins)
    if is_search and data.are_photos and _has_only_a_range(model, overrides):
        overrides = replace(overrides, resize="nearest")  # or scoring would read the photos by itself
    router = Router(model, overrides)
    found = router.found
    if overrides.raw and found is None:
        raise InputError(NO_RECIPE)
    pipeline = found.pipeline if found else None
    tries_both = is_search and pipeline is not None and pipeline.keeps_rows and not overrides.scaled
    recipes = Recipes(
        whole=found and replace(found, guesses=(), idle_flags=()),
        may_need_scaling=found is not None and found.pipeline is None and router.may_need_scaling(found),
        is_raw=overrides.raw or tries_both,
        is_scaled=overrides.scaled,
    )
    notes: list[Note] = []
    try:
        plan = _plan(
            model, signature, data, replace(choices, pixel_range=overrides.pixel_range), recipes, notes
        )
    except SigserveError as error:
        if "--pixel-range" in error.message and not is_search:
            error.advise("Or let the data settle it, with --find-recipe.")
        raise
    for note in notes:
        if not (data.files and note.topic == "order"):
            say(note.text)
    before = pipeline.recipe.before if pipeline else ()
    is_whole = pipeline is not None and bool(plan.route.before or data.are_photos or not before)
    if used := found if is_whole else router.for_prepared_input:
        _announce(used, is_whole, is_search, strict, say)
    unknown = frozenset({NUMBERS, *stand_ins})
    return Preparation(plan=plan, before=before, after=after, has_own_labels=has_own_labels, unknown=unknown)


def _stand_ins(model: Model, overrides: Overrides, are_photos: bool) -> dict[str, Any]:
    """Made-up answers to what discovery asks, so that the search has a recipe to start from."""
    answers: dict[str, Any] = {}
    found = find_recipe(model, overrides)
    if are_photos and not overrides.pixel_range and not (found and found.takes == "image"):
        answers["pixel_range"] = _STAND_INS["pixel_range"]  # this also says that a flat input is a picture
        found = find_recipe(model, replace(overrides, **answers))
        if not (found and found.takes == "image"):
            return {}
    while found and found.is_question:
        unanswered = _STAND_INS.keys() - answers.keys() - overrides.given().keys()
        asked = {name: _STAND_INS[name] for name in unanswered if flag_for(name) in found.problem}
        if not asked:
            break
        answers |= asked
        found = find_recipe(model, replace(overrides, **answers))
    return answers


def _has_only_a_range(model: Model, overrides: Overrides) -> bool:
    found = find_recipe(model, overrides)
    if found is None or found.pipeline is None:
        return False
    return not (found.files or found.pipeline.recipe.after or overrides.resize)


def _plan(
    model: Model, signature: Signature, data: Data, choices: Choices, recipes: Recipes, notes: list[Note]
) -> Plan:
    if data.files:
        sources = [next(lots(data, range(min(data.size, 64)), choices.reading.encoding)).source]
        choices = Choices(
            pixel_range=choices.pixel_range, reading=ReadOptions(encoding=choices.reading.encoding)
        )
        plan = plan_job(model, signature, sources, choices, Extras(recipes=recipes), None, [])
        notes += [note for note in plan.notes if "--encoding" not in note.text]
        return plan
    choices = replace(choices, keep=(data.label_column, *choices.keep))
    plan = plan_job(model, signature, data.tables, choices, Extras(recipes=recipes), None, notes)
    for slot in plan.slots:
        if data.label_column in slot.columns:
            raise InputError(
                f"The column {quoted([data.label_column])} would be both the label and an input. Name the "
                f"labels with --label-column, or the inputs with --column {shlex.quote(slot.name)}=NAME,..."
            )
    return plan


def _announce(
    found: Discovery, is_whole: bool, is_search: bool, strict: bool, say: Callable[[str], None]
) -> None:
    guesses = found.guesses
    if is_search:
        guesses = tuple(each for each in guesses if not any(flag in each.remedy for flag in _SEARCHED_FLAGS))
    if strict and guesses:
        raise InputError(f"--strict refuses this guess: {replace(found, guesses=guesses).warnings()[0]}")
    idle = tuple(flag for flag in found.idle_flags if is_whole and not is_search and flag != "--top")
    for warning in replace(found, guesses=guesses, idle_flags=idle).warnings():
        say(warning)
