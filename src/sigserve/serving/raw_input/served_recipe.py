"""One version's recipe, as a server offers it."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from sigserve.codecs.arrays import Array
from sigserve.doctor.overrides import Overrides
from sigserve.errors import Code, InputError
from sigserve.model import dtypes
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.recipes import given_columns
from sigserve.recipes.baked import baked_input
from sigserve.recipes.choices import RECIPE_KEY
from sigserve.recipes.discovery import Discovery, RawKind, find_recipe
from sigserve.recipes.pipeline import Pipeline
from sigserve.recipes.recipe import Recipe
from sigserve.recipes.step import Step
from sigserve.recipes.steps.labels import Classify
from sigserve.text import one_line

log = logging.getLogger("sigserve")
Kind = TypeVar("Kind", bound=Step)
CLASS_SCORES = "recipe/class_scores"


@dataclass(frozen=True)
class ServedRecipe:
    """A recipe that can be used, or the reason why it cannot. One that is only in the graph has no steps."""

    found: Discovery
    is_baked: bool = False
    gives_details: bool = False
    """Whether the results also hold the model's own outputs, and `CLASS_SCORES`."""
    is_strict: bool = False
    _announced: set[str] = field(default_factory=set, compare=False)

    @property
    def takes(self) -> RawKind:
        return self.found.takes

    @property
    def is_available(self) -> bool:
        return self.found.pipeline is not None

    @property
    def complaint(self) -> str:
        return f"The model's recipe, which takes raw input, is unavailable. {self.found.problem}"

    @property
    def pipeline(self) -> Pipeline:
        if self.found.pipeline is None:
            raise InputError(self.complaint, Code.FAILED_PRECONDITION)
        return self.found.pipeline

    @property
    def signature(self) -> Signature:
        return self.pipeline.model_signature if self.is_baked else self.pipeline.signature

    def step(self, kind: type[Kind]) -> Kind | None:
        recipe = self.found.pipeline.recipe if self.found.pipeline else Recipe()
        return next((each for each in (*recipe.before, *recipe.after) if isinstance(each, kind)), None)

    def for_columns(self, cells_of: given_columns.CellsOf) -> ServedRecipe:
        """For a table that is one-hot already, or that has the categories which `get_dummies` was given."""
        pipeline = given_columns.for_encoded_columns(self.pipeline, cells_of)
        pipeline, guess = given_columns.for_raw_categories(pipeline, cells_of)
        if guess and self.is_strict:
            raise InputError(f"--strict refuses this guess: {guess}")
        if guess and not self._announced:  # once, so that callers cannot fill the log
            self._announced.add(guess)
            log.warning("%s", guess)
        return replace(self, found=replace(self.found, pipeline=pipeline))

    def finish(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        """The results, from the model's outputs."""
        results = self.pipeline.after(outputs)
        if not self.gives_details:
            return results
        for step in self.pipeline.recipe.after:
            if isinstance(step, Classify):
                results[CLASS_SCORES] = step.class_scores(*outputs.values())
            else:
                results = {**outputs, **results}
                outputs = step.apply(outputs)
        return {**outputs, **results}


@dataclass(frozen=True)
class Routing:
    """Decides which requests go through a recipe. What the model's own signature can take stays with it."""

    recipe: ServedRecipe | None = None
    own: Signature | None = None
    """The model's default signature."""
    takes_all: bool = False
    """Whether every request with no signature name is raw, as --raw says."""

    @property
    def takes(self) -> RawKind:
        return self.recipe.takes if self.recipe else "tensor"

    @property
    def signature(self) -> Signature | None:
        return self.recipe.signature if self.recipe and self.recipe.is_available else None

    def choose(self, key: str, names: Collection[str], has_strings: bool) -> ServedRecipe | None:
        """`key` is the request's signature name, and `names` are those of its inputs, if they have any."""
        if key:
            return self.recipe if key == RECIPE_KEY else None
        recipe, own = self.recipe, self.own
        if recipe is None or own is None or self.takes_all:
            return recipe
        if recipe.takes == "tensor":
            return None
        if has_strings and all(spec.dtype is not dtypes.STRING for spec in own.inputs.values()):
            return recipe
        if recipe.takes != "table" or not names or any(name in own.inputs for name in names):
            return None
        return recipe if not recipe.is_available or recipe.signature.inputs.keys() & names else None


def routing_of(model: Model, overrides: Overrides) -> Routing:
    """This never raises, since the model's own signatures need no recipe."""
    recipe = None
    if not overrides.no_recipe:
        recipe = _baked(model) if RECIPE_KEY in model.signatures else _found(model, overrides)
    takes_all = recipe is not None and (overrides.raw or overrides.signature == RECIPE_KEY)
    return Routing(recipe, model.signatures.get(DEFAULT_KEY), takes_all)


def _found(model: Model, overrides: Overrides) -> ServedRecipe | None:
    try:
        found = find_recipe(model, overrides, overrides.strict)
    except Exception as error:
        log.debug("The recipe could not be worked out.", exc_info=True)
        found = Discovery(takes="tensor", problem=f"Working it out failed: {one_line(repr(error))}")
    return ServedRecipe(found, is_strict=overrides.strict) if found else None


def _baked(model: Model) -> ServedRecipe | None:
    """The graph's own signature of that name, unless it takes no raw input and so is like any other."""
    signature = model.signatures[RECIPE_KEY]
    takes = baked_input(signature)
    if takes is None or RECIPE_KEY in model.broken_signatures:
        return None
    pipeline = Pipeline(Recipe(signature=RECIPE_KEY), signature)
    return ServedRecipe(Discovery(takes=takes, pipeline=pipeline), is_baked=True)


def signature_of(called: Signature | ServedRecipe) -> Signature:
    return called if isinstance(called, Signature) else called.signature


def announce(routing: Routing, title: str) -> None:
    recipe = routing.recipe
    if recipe is None:
        return
    notes = recipe.found.warnings() if recipe.is_available else [recipe.complaint]
    if recipe.takes == "table" and recipe.is_available and not routing.takes_all:
        notes.append(
            "Numbers with no column names go to the model with no preprocessing. For raw rows, name the "
            f'columns or the signature "{RECIPE_KEY}".'
        )
    for note in notes:
        log.warning("%s: %s", title, note)
