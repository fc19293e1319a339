"""The rules that all evidence from scripts shares: who is believed, what stops a recipe, and what is said."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sigserve.recipes.choices import flag_for
from sigserve.recipes.discovery.case import Case, Unsettled
from sigserve.recipes.from_script.events import Event, cite, listed, of_kind
from sigserve.recipes.from_script.uses import Use
from sigserve.recipes.step import RecipeError

Built = TypeVar("Built")
Read = TypeVar("Read")
TO_SETTLE = "To settle it, write the recipe to a file; --no-scripts leaves the scripts out."


@dataclass(frozen=True)
class Claim:
    """What one use of the model shows of one setting."""

    value: Any
    words: str
    evidence: str
    is_training: bool


def believed(claims: Sequence[Claim], flag: str) -> tuple[Claim, str]:
    """The first claim, and its evidence with those that disagree. Of equals that differ, none is believed."""
    best = claims[0]
    others = {claim.words: claim for claim in reversed(claims) if claim.value != best.value}
    shown = [f"{claim.words} in {claim.evidence}" for claim in others.values()]
    if flag and any(claim.is_training == best.is_training for claim in others.values()):
        alternatives = (f"{best.words} in {best.evidence}", *shown)
        raise Unsettled(
            "The scripts prepare this model's input in different ways.", f"Choose with {flag}.", alternatives
        )
    return best, best.evidence + (f" (others disagree: {', '.join(shown)})" if shown else "")


def leading(readings: list[tuple[Use, Read]], events: Callable[[Read], Iterable[Event]]) -> list[Read]:
    """Those that train the model. Failing that, those that predict in a way that a recipe can follow."""
    training = [read for use, read in readings if use.is_training]
    clear = [read for _, read in readings if not of_kind("unknown", events(read))]
    return training or clear or [read for _, read in readings]


def require_known(case: Case, events: Iterable[Event], subject: str, otherwise: str = "") -> None:
    """An operation that a recipe cannot do stops it, unless the user says to leave it out."""
    operations = of_kind("unknown", events)
    if not operations:
        return
    question = f"The script passes {subject} through {listed(operations)}, which a recipe cannot do."
    if not case.choices.skip_unknown:
        remedy = (
            otherwise or "Do that beforehand or with --hooks, and pass --skip-unknown to have the rest done."
        )
        raise Unsettled(question, remedy)
    case.used_choices.add("skip_unknown")
    case.guess(
        question, "the recipe without that", "--skip-unknown says so", "See that it is done elsewhere."
    )


def require_saved(
    case: Case, events: Iterable[Event], subject: str, source: Event | None, otherwise: str
) -> None:
    lost = of_kind("unsaved", events)
    if not lost:
        return
    question = f"The script prepares {subject} with {listed(lost)}, which was never saved beside the model."
    if all(event.text.startswith(("the missing file", "the word index")) for event in lost):
        raise Unsettled(
            f"The script prepares {subject} with {listed(lost)}.",
            f"Put that beside the model, or {otherwise}.",
        )
    if case.choices.fit_on:
        raise Unsettled(
            question,
            f"It cannot be fitted again, since its columns cannot be followed. Instead, {otherwise}.",
        )
    data = shlex.quote(_short(source)) if source and source.text else "TRAINING_DATA"
    raise Unsettled(question, f"Pass --fit-on {data} to fit it again, or {otherwise}.")


def _short(source: Event) -> str:
    if source.file is None:
        return source.text
    try:
        return min(str(source.file), os.path.relpath(source.file), key=len)
    except ValueError:  # it is on another drive
        return str(source.file)


def announce(case: Case, events: Iterable[Event]) -> None:
    """Say where the recipe may differ from the script, and note the files that it was made from."""
    events = list(events)
    for caution in of_kind("caution", events):
        place = cite([caution.place])
        case.guess(f"In {place}, {caution.text}.", "the recipe as shown", "it comes nearest", TO_SETTLE)
    files = [event.file for event in events if event.file]
    case.used += files
    if case.choices.fit_on and any(
        os.path.samefile(file, os.path.expanduser(case.choices.fit_on)) for file in files
    ):
        case.used_choices.add("fit_on")


def also_unknown(
    readings: list[tuple[Use, Read]], used: list[Read], events: Callable[[Read], Iterable[Event]]
) -> str:
    """What the scripts that were not believed do besides, as the end of some evidence."""
    others = [event for _, read in readings if read not in used for event in of_kind("unknown", events(read))]
    return f" (others disagree: they also use {listed(others)})" if others else ""


def tried(case: Case, build: Callable[[], Built]) -> tuple[Built | None, Callable[[], None]]:
    """What the side files alone give, if anything, and a function that takes back what that noted."""
    sizes = [(notes, len(notes)) for notes in (case.guesses, case.used, case.clues_in_use)]

    def undo() -> None:
        for notes, size in sizes:
            del notes[size:]

    try:
        return build(), undo
    except RecipeError:
        undo()
        return None, undo


def is_flagged(case: Case, name: str) -> bool:
    return getattr(case.choices, name, None) is not None


def flag_unless_given(case: Case, name: str) -> str:
    return "" if is_flagged(case, name) else flag_for(name)
