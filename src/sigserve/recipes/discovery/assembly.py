"""Put a recipe together from a recipe file, or else from the evidence."""

from __future__ import annotations

from dataclasses import replace

from sigserve.model import dtypes
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.recipes import recipe_file
from sigserve.recipes.choices import RecipeChoices, flag_for
from sigserve.recipes.discovery import (
    Discovery,
    RawKind,
    edits,
    guess_text,
    images,
    results,
    series,
    tables,
)
from sigserve.recipes.discovery.case import Case, Unsettled
from sigserve.recipes.discovery.sources import flag_clues
from sigserve.recipes.from_script.lookalikes import hidden_sizes
from sigserve.recipes.pipeline import Pipeline
from sigserve.recipes.recipe import Recipe
from sigserve.recipes.step import RecipeError, Step
from sigserve.text import quoted


def assemble(model: Model, signature: Signature, choices: RecipeChoices, strict: bool) -> Discovery | None:
    case = Case(model, signature, choices)
    found = _discover(case, strict)
    is_settled = found is not None and found.pipeline and found.takes != "tensor" and not found.guesses
    if is_settled or choices.scaled or choices.no_scripts or _has_recipe_file(case) or case.scripts.uses:
        return found
    return _from_lookalike_script(case, found, strict)


def _has_recipe_file(case: Case) -> bool:
    try:
        return edits.recipe_path(case) is not None or case.model.packed_recipe is not None
    except (RecipeError, OSError):
        return True


def _from_lookalike_script(plain: Case, found: Discovery | None, strict: bool) -> Discovery | None:
    """People rename their models. A script that trains the same layers may add to what the files say."""
    case = Case(plain.model, plain.signature, plain.choices, hidden_sizes(plain.model))
    if not case.scripts.uses:
        return found
    use = case.scripts.uses[0]
    script, name = use.call.place.file.name, use.target.paths[-1].name
    question, reason = f"No script names {name}.", "it trains a model with layers of the same widths"
    case.guess(question, f"{script} for its script", reason, "If it is not, pass --no-scripts.")
    other = _discover(case, strict)
    if other is None or other.takes == "tensor":
        return found
    if other.pipeline:
        keeps_files = found is None or set(found.files) <= set(other.files)
        return other if keeps_files else found
    if found is None or (found.pipeline and found.takes == "tensor"):
        preface = (
            f"{question} {script} trains a model with the same layers; if that is another, pass --no-scripts."
        )
        return replace(other, problem=f"{preface} {other.problem}")
    return found


def _discover(case: Case, strict: bool) -> Discovery | None:
    model, choices = case.model, case.choices
    try:
        recipe = _from_file(case) or _from_evidence(case)
        if recipe is None:
            return None
        pipeline = _fitted(recipe, model)
        if strict and case.guesses:
            raise Unsettled("--strict refuses this guess:", " ".join(map(guess_text, case.guesses)))
    except (RecipeError, OSError) as error:
        problem = model.location.in_user_terms(str(error))
        return Discovery(takes=_likely_kind(case), problem=problem, is_question=isinstance(error, Unsettled))
    idle = choices.given().keys() - case.used_choices - {"raw", "scaled", "no_scripts"}
    return Discovery(
        takes=_kind(pipeline),
        pipeline=pipeline,
        guesses=tuple(case.guesses),
        idle_flags=tuple(sorted(map(flag_for, idle))),
        files=tuple(dict.fromkeys(case.used)),
    )


def _from_file(case: Case) -> Recipe | None:
    path = edits.recipe_path(case)
    stored = recipe_file.read_recipe(path) if path else edits.packed_recipe(case)
    if stored is None:
        return None
    if path is None and edits.asks_for_other_steps(case, stored):
        kept = () if case.choices.target_scaler else edits.with_flags(replace(stored, before=()), case).after
        return _from_evidence(case, kept)
    path = path or case.model.location.file
    case.used.append(path)
    if not case.choices.recipe:  # a file that was only found is for the whole model
        stored = replace(stored, before=stored.before if _has_start(case) else ())
        stored = replace(stored, after=stored.after if _has_end(case) else ())
        if not (stored.before or stored.after or (_has_start(case) and _has_end(case))):
            return None
    recipe = edits.with_flags(stored, case)
    if case.choices.scaled:
        recipe = replace(recipe, before=())
    try:
        _fitted(recipe, case.model)
    except RecipeError as error:
        raise RecipeError(f"{path}: {error.message}") from error
    return recipe


def _from_evidence(case: Case, known_after: tuple[Step, ...] = ()) -> Recipe | None:
    list(flag_clues(case.choices))  # refuses a value that is not allowed
    if not case.signature.is_dense or case.signature.key != DEFAULT_KEY:
        return None
    layout = images.picture_layout(case)
    takes_text = any(spec.dtype is dtypes.STRING for spec in case.signature.inputs.values())
    has_words = any(file.clues.tokenizer and file.clues.labels is None for file in case.files)
    after = known_after
    if not after and _has_end(case):
        after = results.result_steps(case, may_be_table=not (layout or takes_text or has_words))
    if case.choices.scaled or takes_text or not _has_start(case):
        return Recipe(after=after) if after else None
    if series.are_windows_asked_for(case):
        before = tables.table_steps(case)
    elif layout and not (case.choices.scaler or case.choices.tokenizer):
        before = images.image_steps(case, layout, is_wanted=bool(after))
    else:
        before = _text_or_table_steps(case)
    if not after and _has_end(case):
        after = series.forecast_steps(case, before)
    return Recipe(before=before, after=after) if before or after else None


def _text_or_table_steps(case: Case) -> tuple[Step, ...]:
    from sigserve.recipes.discovery import texts  # a model for pictures needs none of its imports

    if _prefers_text(case):
        return texts.text_steps(case) or tables.table_steps(case)
    return tables.table_steps(case) or texts.text_steps(case)


def _has_start(case: Case) -> bool:
    """Whether the inputs are those that the model's side files are about, or a flag says what they need."""
    return not case.model.starts_at_layer or bool(case.choices.scaler or case.choices.tokenizer)


def _has_end(case: Case) -> bool:
    choices = case.choices
    return not case.model.ends_at_layer or bool(choices.labels or choices.target_scaler or choices.top)


def _prefers_text(case: Case) -> bool:
    if case.choices.scaler or case.choices.tokenizer:
        return not case.choices.scaler
    if case.scripts.shows_text:
        return True
    takes_numbers = all(spec.dtype.kind == "int" for spec in case.signature.inputs.values())
    return takes_numbers or (bool(case.files) and case.ends.embedding_rows is not None)


def _fitted(recipe: Recipe, model: Model) -> Pipeline:
    key = recipe.signature
    if key not in model.signatures:
        raise RecipeError(f"The model has no signature {quoted([key])}, only {quoted(model.signatures)}.")
    if key in model.broken_signatures:
        raise RecipeError(f"Signature {quoted([key])} cannot be run: {model.broken_signatures[key]}")
    return Pipeline(recipe, model.signatures[key])


def _kind(pipeline: Pipeline) -> RawKind:
    if not pipeline.recipe.before:
        return "tensor"
    kinds: dict[str, RawKind] = {"read_image": "image", "columns": "table"}
    return kinds.get(pipeline.recipe.before[0].name, "text")


def _likely_kind(case: Case) -> RawKind:
    """What a recipe that could not be made would have taken."""
    if case.choices.scaled or any(spec.dtype is dtypes.STRING for spec in case.signature.inputs.values()):
        return "tensor"
    if series.are_windows_asked_for(case):
        return "table"
    if images.picture_layout(case):
        return "image"
    has_table = any(file.clues.table for file in case.files) or bool(case.choices.scaler)
    has_words = any(file.clues.tokenizer for file in case.files)
    return "text" if _prefers_text(case) or (has_words and not has_table) else "table"
