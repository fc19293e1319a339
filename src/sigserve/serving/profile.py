"""What the server tells a client about one version, so that it can call it safely."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sigserve.analysis import purity
from sigserve.engines import joining
from sigserve.engines.remote.profile import Profile, RecipeProfile, SignatureProfile, to_json
from sigserve.model.features import string_contents
from sigserve.model.signature import Signature
from sigserve.recipes.raw_or_scaled import scaling_steps
from sigserve.serving import overview
from sigserve.serving.versions.servable import Servable


async def profile_of(servable: Servable) -> dict[str, Any]:
    await overview.examine([servable])
    hooks, recipe = servable.hooks, servable.routing.recipe
    signatures = {key: _signature(servable, each) for key, each in servable.signatures.items()}
    if recipe and recipe.is_available and not recipe.is_baked:
        inner = signatures[recipe.pipeline.model_signature.key]
        signatures[recipe.signature.key] = replace(inner, contents={})
    profile = Profile(
        has_state=purity.holds_state(servable.model),
        makes_draws=True,
        takes_seed_position=True,
        has_sequences=True,
        changes_outputs=bool(hooks and hooks.after),
        recipe=_recipe(servable),
        signatures=signatures,
    )
    return to_json(profile)


def _signature(servable: Servable, signature: Signature) -> SignatureProfile:
    model = servable.model
    if signature.key in model.broken_signatures:
        return SignatureProfile(why_broken=model.broken_signatures[signature.key])
    # Of a file that was converted elsewhere, and of hooks, only a trial can tell.
    is_opaque = bool(model.engine) and signature.key not in model.traits
    reason = None if is_opaque else joining.why_not_joined(model, signature)
    return SignatureProfile(
        is_steady=not (is_opaque or servable.hooks or purity.impurity(model, signature)),
        why_not_joined=reason,
        has_ties=reason == "" and joining.joining_of(model, signature).has_ties,
        contents=string_contents(model, signature),
    )


def _recipe(servable: Servable) -> RecipeProfile | None:
    recipe = servable.routing.recipe
    if recipe is None:
        return None
    if not recipe.is_available:
        return RecipeProfile(takes=recipe.takes, problem=recipe.complaint, scales=True)
    return RecipeProfile(
        takes=recipe.takes,
        scales=recipe.is_baked or bool(scaling_steps(recipe.pipeline.recipe.before)),
        keeps_rows=recipe.pipeline.keeps_rows,
        takes_all=servable.routing.takes_all,
    )
