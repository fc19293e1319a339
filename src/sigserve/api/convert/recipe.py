"""The recipe that goes into a converted file."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from sigserve.api.convert.job import Job
from sigserve.api.fix.recipe import FixedRecipe, plan_recipe
from sigserve.model.signature import DEFAULT_KEY
from sigserve.recipes.recipe_file import pack_recipe
from sigserve.text import quoted


class PackedRecipe(NamedTuple):
    """What became of the model's recipe, and its JSON unless it is left out."""

    outcome: FixedRecipe | None = None
    content: str | None = None


def packed_recipe(job: Job) -> PackedRecipe:
    plan, lacking = job.recipe, ""
    if plan is None:
        return PackedRecipe()
    if plan.pipeline is None:
        # The labels are worth keeping even while the steps before the model are unsettled.
        labels_only = plan_recipe(job.model, replace(job.overrides, scaled=True, raw=False))
        if labels_only is None or labels_only.pipeline is None:
            return PackedRecipe(plan.outcome)
        plan, lacking = labels_only, f"It lacks the steps before the model. {plan.outcome.reason}"
    assert plan.pipeline
    recipe = plan.pipeline.recipe
    if recipe.signature not in (DEFAULT_KEY, job.overrides.signature):
        reason = f"It is for the signature {quoted([recipe.signature])}. Convert that one, with --signature."
        return PackedRecipe(replace(plan.outcome, result="left-out", reason=reason))
    content = pack_recipe(replace(recipe, signature=DEFAULT_KEY))
    return PackedRecipe(replace(plan.outcome, result="copied", reason=lacking), content)
