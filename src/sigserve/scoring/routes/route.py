"""What a job's columns feed, and which steps of the recipe go around the model."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from sigserve.codecs.csv.options import Note
from sigserve.engines.remote.profile import RecipeProfile
from sigserve.model import dtypes
from sigserve.model.signature import Signature, TensorSpec
from sigserve.recipes.discovery import Discovery
from sigserve.recipes.pipeline import Pipeline
from sigserve.recipes.recipe import Recipe
from sigserve.recipes.recipe_file import recipe_files
from sigserve.recipes.step import Step, rows_of
from sigserve.recipes.steps.labels import Classify
from sigserve.recipes.steps.tables import Columns
from sigserve.scoring.columns.binding import Slot

SCALING = "scaling"
"""The topic of the note that says whether the numbers were found to be raw."""


@dataclass(frozen=True, kw_only=True)
class Recipes:
    """The model's recipe, and what the user has said about using it."""

    whole: Discovery | None = None
    for_prepared_input: Discovery | None = None
    """Only the steps after the model."""
    on_server: RecipeProfile | None = None
    """Set if a server applies the steps. Then `whole` has only the signature that takes raw input."""
    may_need_scaling: bool = False
    """Whether a recipe that cannot be used has a scaler, or may have."""
    is_raw: bool = False
    is_scaled: bool = False
    wants_results: bool = False
    """Whether a flag asks for the steps after the model, even for input that is prepared already."""


@dataclass(frozen=True, kw_only=True)
class Route:
    """How each row gets to the model, and what becomes of its answer."""

    model_signature: Signature
    slots: Sequence[Slot]
    """For the recipe's inputs if there are steps before the model, and else for the model's own."""
    pipeline: Pipeline | None = None
    keeps_outputs: bool = False
    """Whether the results of the steps follow the model's own outputs, and do not replace them."""
    notes: Sequence[Note] = field(default=(), compare=False)

    @property
    def before(self) -> tuple[Step, ...]:
        return self.pipeline.recipe.before if self.pipeline else ()

    @property
    def after(self) -> tuple[Step, ...]:
        return self.pipeline.recipe.after if self.pipeline else ()

    @property
    def table(self) -> Columns | None:
        """The first step, if the recipe takes the rows of a table."""
        return self.before[0] if self.before and isinstance(self.before[0], Columns) else None

    @cached_property
    def fed(self) -> Signature:
        """The signature whose inputs the slots are."""
        return raw_signature(self.pipeline) if self.pipeline and self.before else self.model_signature

    @cached_property
    def written(self) -> Signature:
        """The signature whose outputs are written."""
        if not (self.pipeline and self.after):
            return self.model_signature
        results: dict[str, TensorSpec] = dict(self.pipeline.signature.outputs)
        if isinstance(self.after[-1], Classify):
            best = {"label": rows_of(dtypes.STRING), "score": rows_of(dtypes.FLOAT32)}
            results = best | results if self.after[-1].top > 1 else best
        own = self.model_signature.outputs if self.keeps_outputs else {}
        outputs = {**own, **{self.result_key(key): spec for key, spec in results.items()}}
        return replace(self.model_signature, outputs=outputs)

    def result_key(self, key: str) -> str:
        return f"recipe_{key}" if self.keeps_outputs and key in self.model_signature.outputs else key

    def with_steps(self, before: Sequence[Step], after: Sequence[Step]) -> Route:
        pipeline = fitted(before, after, self.model_signature) if before or after else None
        return replace(self, pipeline=pipeline)

    def with_notes(self, *notes: Note) -> Route:
        return replace(self, notes=(*self.notes, *notes))

    def digest(self) -> str:
        """Of all that the steps do, wherever they came from. Empty if there are none."""
        if self.pipeline is None:
            return ""
        before, after = (tuple(replace(step, evidence="") for step in s) for s in (self.before, self.after))
        files = recipe_files(replace(self.pipeline.recipe, before=before, after=after))
        bound = [(slot.name, slot.columns) for slot in self.slots]
        return hashlib.sha256(ascii([files, bound, self.keeps_outputs]).encode()).hexdigest()


def fitted(before: Sequence[Step], after: Sequence[Step], signature: Signature) -> Pipeline:
    return Pipeline(Recipe(signature=signature.key, before=tuple(before), after=tuple(after)), signature)


def raw_signature(pipeline: Pipeline) -> Signature:
    """For any number of rows, even if the model takes a fixed number."""
    inputs: Mapping[str, TensorSpec] = {
        key: replace(spec, shape=(-1, *(spec.shape or ())[1:]))
        for key, spec in pipeline.signature.inputs.items()
    }
    return replace(pipeline.signature, inputs=inputs)
