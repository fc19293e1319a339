"""Whether anything could suggest a recipe. This opens no file, and imports none of the readers.

Whatever discovery learns to take a recipe from must count as a lead here.
"""

from __future__ import annotations

import os

from sigserve.formats.scripts import nearby
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.recipes.choices import RecipeChoices
from sigserve.recipes.discovery.neighbours import Place, places_near
from sigserve.recipes.from_script.target import target_at
from sigserve.recipes.side_file_names import RECIPE_NAME, side_file_paths


def has_leads(model: Model, signature: Signature, choices: RecipeChoices) -> bool:
    # The model's own file may hold labels, and its first layers may show how pixels are scaled.
    first, *others = signature.inputs.values()
    may_take_pictures = not others and len(first.shape or ()) > 2
    if choices.given() or model.format.engine or may_take_pictures:
        return True
    if any(map(_has_files, places_near(model.location))):
        return True
    target = target_at(model.location)
    return not target.is_for_sessions and nearby.has_scripts_near(
        model.location.file, target.may_have_scripts
    )


def _has_files(place: Place) -> bool:
    if place.entry and os.path.isfile(place.folder / f"{place.entry.stem}.{RECIPE_NAME}"):
        return True
    return bool(side_file_paths(place.folder)) or any(map(side_file_paths, place.side_folders()))
