"""Work out a model's recipe from flags, a recipe file, side files and the model itself.

`leads` tells quickly whether there is anything to go on, and only then is the rest imported. `case` weighs
the evidence, which `neighbours`, `ends` and `sources` gather. `images`, `texts` and `tables` make the steps
before the model, `results` those after it, and `assembly` joins them.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sigserve.formats.baked_signature import RECIPE_PATH
from sigserve.model.decision import Decision
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.recipes.choices import RecipeChoices

if TYPE_CHECKING:
    from sigserve.recipes.pipeline import Pipeline

RawKind = Literal["image", "text", "table", "tensor"]
"""What a recipe takes. A "tensor" is whatever the model itself takes."""


@dataclass(frozen=True, kw_only=True)
class Discovery:
    """A model's recipe, or why it cannot be used. The model's own signatures work either way. It pickles."""

    takes: RawKind
    pipeline: Pipeline | None = None
    problem: str = ""
    """Why there is no pipeline, and what to do."""
    is_question: bool = False
    """Whether the problem is that the user has to choose, and not that something is wrong."""
    guesses: tuple[Decision, ...] = ()
    idle_flags: tuple[str, ...] = ()
    files: tuple[Path, ...] = field(default=(), repr=False)
    """The recipe file or the side files that it was made from."""

    def require(self) -> Pipeline:
        if self.pipeline is None:
            from sigserve.recipes.step import RecipeError

            raise RecipeError(self.problem)
        return self.pipeline

    def warnings(self) -> list[str]:
        """What to tell whoever uses the recipe."""
        idle = [f"{flag} did nothing: the recipe has no step that it applies to." for flag in self.idle_flags]
        return [f"[recipe (a guess)] {guess_text(each)}" for each in self.guesses] + idle


def guess_text(guess: Decision) -> str:
    return f"{guess.question} sigserve takes {guess.chosen}, because {guess.evidence}. {guess.remedy}"


def find_recipe(model: Model, choices: RecipeChoices, strict: bool = False) -> Discovery | None:
    """None if nothing suggests a recipe. `model` is one that the doctor has repaired. This never raises."""
    signature = model.signatures.get(DEFAULT_KEY) or next(iter(model.signatures.values()), None)
    if choices.no_recipe or signature is None or not signature.inputs:
        return None
    if not _has_leads(model, signature, choices):
        return None
    from sigserve.recipes.discovery.assembly import assemble

    return assemble(model, signature, choices, strict)


def _has_leads(model: Model, signature: Signature, choices: RecipeChoices) -> bool:
    if model.format.is_sealed:  # no file near it counts
        return bool(choices.given()) or (model.location.folder / RECIPE_PATH).is_file()
    from sigserve.recipes.discovery.leads import has_leads

    return has_leads(model, signature, choices)
