"""A recipe file near a model, and the flags that change its settings."""

from __future__ import annotations

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from sigserve.recipes import recipe_file
from sigserve.recipes.choices import flag_for
from sigserve.recipes.conventions import PIXEL_RANGES
from sigserve.recipes.discovery.case import LABELS, Case, Unsettled
from sigserve.recipes.discovery.neighbours import places_near
from sigserve.recipes.discovery.sources import flag_clues
from sigserve.recipes.recipe import Recipe
from sigserve.recipes.step import RecipeError, Step
from sigserve.recipes.steps.images import ReadImage, ScalePixels

_REPLACE_STEPS = ("tokenizer", "scaler", "target_scaler")


def recipe_path(case: Case) -> Path | None:
    """The file that was named, or else the nearest that is this model's."""
    replaced = [flag_for(name) for name in _REPLACE_STEPS if getattr(case.choices, name)]
    if case.choices.recipe:
        if replaced:
            raise RecipeError(f"{replaced[0]} does not go with --recipe. Edit the steps in the recipe file.")
        case.used_choices.add("recipe")
        return Path(case.choices.recipe).expanduser()
    for place in [] if replaced else places_near(case.model.location):
        # A recipe in the model's own file gives way only to one that bears the model's name.
        names = [] if case.model.packed_recipe else [recipe_file.NAME]
        if place.entry:
            names.insert(0, f"{place.entry.stem}.{recipe_file.NAME}")
        for path in (place.folder / name for name in names):
            if not os.path.isfile(path) or not recipe_file.is_recipe(path):
                continue
            if path.name == recipe_file.NAME and any(map(case.is_another, place.other_models().values())):
                raise Unsettled(
                    f"{path} lies beside several models.",
                    f"If it is for this one, pass it as --recipe, or rename it to {names[0]}.",
                )
            return path
    return None


def packed_recipe(case: Case) -> Recipe | None:
    """The recipe in the model's own file."""
    content = case.model.packed_recipe
    return None if content is None else recipe_file.unpack_recipe(content, case.model.location.file)


def asks_for_other_steps(case: Case, recipe: Recipe) -> bool:
    """Whether a flag replaces steps of the recipe, or settles those that it lacks before the model."""
    settles_photos = bool(case.choices.pixel_range) and not recipe.before
    return settles_photos or any(getattr(case.choices, name) for name in _REPLACE_STEPS)


def with_flags(recipe: Recipe, case: Case) -> Recipe:
    """Each flag sets the setting of its name, in the steps that have one."""
    list(flag_clues(case.choices))  # refuses a value that is not allowed
    settings: dict[str, Any] = case.choices.given()
    if "labels" in settings:
        settings["labels"] = case.choose(LABELS, lambda clues: clues.labels) or ()

    def edited(step: Step) -> Step:
        changes = {each.name: settings[each.name] for each in fields(step) if each.name in settings}
        flags = list(changes)
        if pixel_range := case.choices.pixel_range:
            if isinstance(step, ScalePixels):
                changes, flags = vars(PIXEL_RANGES[pixel_range]), ["pixel_range"]
            elif isinstance(step, ReadImage) and pixel_range == "caffe":
                changes["colors"] = "bgr"
        case.used_choices.update(flags)
        evidence = "; ".join(filter(None, [step.evidence, *map(flag_for, flags)]))
        return replace(step, **changes, evidence=evidence) if changes else step

    return replace(recipe, before=tuple(map(edited, recipe.before)), after=tuple(map(edited, recipe.after)))
