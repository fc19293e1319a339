"""Whether a job's input is raw and goes through the recipe, or is what the model itself takes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from sigserve.codecs.csv.numerals import is_number
from sigserve.codecs.csv.options import Note
from sigserve.engines.remote.profile import RecipeProfile
from sigserve.recipes.conventions import PIXEL_RANGES
from sigserve.recipes.discovery import Discovery
from sigserve.recipes.pipeline import Pipeline
from sigserve.recipes.step import RecipeError
from sigserve.recipes.steps.images import ReadImage
from sigserve.scoring.columns import binding
from sigserve.scoring.plan import PLAIN_PIXEL_RANGES, Plan, is_file_content, takes_pixels
from sigserve.scoring.routes import tables
from sigserve.scoring.routes.route import Recipes, Route
from sigserve.scoring.routes.sample import Sample
from sigserve.text import quoted

_WORD = re.compile(r"[^\W\d]{2,}")
_CLEARLY_LONGER = 3
"""How many times as many words as any other a column must have, to be taken for the text."""


def choose_route(sample: Sample, recipes: Recipes, plan_for: Callable[[Route], Plan]) -> Route:
    found = recipes.whole
    if found is None:
        return sample.own_route()
    if recipes.on_server:
        return _served_route(sample, found, recipes, recipes.on_server)
    if found.takes == "table":
        route = _table_route(sample, found, recipes, plan_for)
    elif found.takes == "image" and _has_photos(sample):
        route = _photo_route(sample, found)
    elif found.takes == "text" and _has_text(sample):
        route = _text_route(sample, found.require())
    else:
        route = sample.own_route()
    if route.before:
        return route.with_notes(*_warnings(found))
    return _with_results(route, found, recipes)


def _served_route(sample: Sample, found: Discovery, recipes: Recipes, recipe: RecipeProfile) -> Route:
    """Raw rows feed the server's signature for them, as if that were the model's own."""
    if recipes.is_scaled:
        return sample.own_route()
    if found.takes == "image" and (recipes.is_raw or _has_photos(sample)):
        route = _raw_photo_route(sample, found.require())
    elif found.takes == "text" and (recipes.is_raw or _has_text(sample)):
        route = _text_route(sample, found.require())
    elif recipes.is_raw or (found.takes == "table" and recipe.takes_all):
        route = sample.raw_route(found.require(), sample.columns)
    elif found.takes == "table":
        keys, chunk = found.require().signature.inputs, sample.chunk
        has_names = all(
            key in sample.columns or binding.find_column(key, chunk.columns, chunk.file) for key in keys
        )
        guess = recipe.guess_for(has_names)
        if sample.own_slots and not has_names:
            return sample.own_route()
        route = sample.raw_route(found.require(), sample.columns)
        route = route.with_notes(Note("raw", sample.reading.guess(guess))) if guess else route
    else:
        text = "The model's own outputs are written. For the recipe's results, pass --signature recipe."
        return sample.own_route().with_notes(*[Note("results", text)] if found.takes == "tensor" else [])
    if not recipe.keeps_rows:
        raise RecipeError(
            "The server's recipe makes windows of rows. Give its file as --recipe, to apply it here."
        )
    return replace(route, model_signature=found.require().model_signature, pipeline=None)


def _warnings(found: Discovery) -> list[Note]:
    return [Note(warning, warning) for warning in found.warnings()]


def _with_results(route: Route, found: Discovery, recipes: Recipes) -> Route:
    """Input that is ready for the model keeps the model's outputs, unless a flag asks for the results."""
    results = recipes.for_prepared_input
    if results is None:
        return route
    if recipes.wants_results:
        return route.with_steps((), results.require().recipe.after).with_notes(*_warnings(results))
    if results.pipeline is None:
        return route.with_notes(Note("recipe", f"The recipe is not used. {results.problem}"))
    after = results.pipeline.recipe.after
    if found.takes == "tensor":  # nothing comes before the model, so this input is as raw as any
        return replace(route.with_steps((), after), keeps_outputs=True).with_notes(*_warnings(results))
    text = "The model's own outputs are written. For the recipe's results, pass --signature recipe."
    return route.with_notes(Note("results", text)) if after else route


def _table_route(
    sample: Sample, found: Discovery, recipes: Recipes, plan_for: Callable[[Route], Plan]
) -> Route:
    if found.pipeline:
        return tables.table_route(sample, found.pipeline, recipes, plan_for)
    if recipes.is_scaled:
        return sample.own_route()
    if recipes.is_raw or not sample.own_slots:
        raise RecipeError(found.problem)
    if recipes.may_need_scaling:
        raise RecipeError(
            f"{found.problem}\nThe numbers are not scored as they are, since they may be --raw. If they are "
            "scaled already, pass --scaled; to use no recipe at all, --no-recipe."
        )
    text = f"The numbers go to the model as they are. {found.problem}"
    return sample.own_route().with_notes(Note("recipe", text))


def _files(sample: Sample) -> list[str]:
    chunk = sample.chunk
    return [name for name in chunk.columns if any(map(is_file_content, binding.sample(chunk, name)))]


def _has_photos(sample: Sample) -> bool:
    if sample.own_slots:
        return any(takes_pixels(slot, sample.chunk) for slot in sample.own_slots)
    return bool(sample.chunk.files or _files(sample))


def _photo_route(sample: Sample, found: Discovery) -> Route:
    pipeline = found.require()
    if sample.own_slots and not found.files and _is_plain_reading(pipeline):
        return sample.own_route().with_notes(*_warnings(found))
    return _raw_photo_route(sample, pipeline)


def _raw_photo_route(sample: Sample, pipeline: Pipeline) -> Route:
    (key,) = pipeline.signature.inputs
    columns = sample.columns_for(key)
    if not columns and sample.own_slots:
        columns = {key: sample.own_slots[0].columns}
    elif not columns and len(files := _files(sample)) == 1:
        columns = {key: files}
    return sample.raw_route(pipeline, columns)


def _is_plain_reading(pipeline: Pipeline) -> bool:
    """Whether the recipe has nothing but --pixel-range, which a job applies to image files by itself."""
    reader, *later = pipeline.recipe.before
    if pipeline.recipe.after or not isinstance(reader, ReadImage) or reader.colors == "bgr":
        return False
    plain = ReadImage(size=reader.size, colors=reader.colors, upright=True, on_white=True)
    scales = [vars(PIXEL_RANGES[name]).items() for name in PLAIN_PIXEL_RANGES]
    return reader == plain and all(
        step.evidence == "--pixel-range" and any(scale <= vars(step).items() for scale in scales)
        for step in later
    )


def _words(sample: Sample, name: str) -> int:
    """In the first cells of a column. A stray word among numbers does not count."""
    cells = binding.sample(sample.chunk, name)
    counts = [len(_WORD.findall(cell)) for cell in cells if isinstance(cell, str) and not is_number(cell)]
    return sum(counts) if 2 * sum(map(bool, counts)) >= len(cells) else 0


def _has_text(sample: Sample) -> bool:
    slots = sample.own_slots
    fed = [name for slot in slots for name in slot.columns]
    if not fed or any(_words(sample, name) for name in fed):
        return True
    # An input of any length takes any columns of numbers, even the id and the rating beside a text.
    is_by_order = not sample.columns and not any(name.startswith(slots[0].name) for name in fed)
    takes_any = all(slot.takes(len(slot.columns) + 1) for slot in slots)
    are_lists = any(binding.holds_several(slots[0], sample.chunk, name) for name in fed)
    others = [name for name in sample.chunk.columns if name not in fed]
    return is_by_order and takes_any and not are_lists and any(_is_prose(sample, name) for name in others)


def _is_prose(sample: Sample, name: str) -> bool:
    return _words(sample, name) > len(binding.sample(sample.chunk, name))


def _text_route(sample: Sample, pipeline: Pipeline) -> Route:
    key = next(iter(pipeline.signature.inputs))
    columns = sample.columns_for(key)
    if columns or binding.find_column(key, sample.chunk.columns, sample.chunk.file):
        return sample.raw_route(pipeline, columns)
    texts = [name for name in sample.chunk.columns if _words(sample, name)]
    if len(texts) == 1:
        note = Note("order", f"The column {quoted(texts)} is the text.")
        return sample.raw_route(pipeline, {key: texts}).with_notes(note)
    longest = _clearly_longest(sample, texts)
    if longest is None or sample.free_columns == [longest]:
        return sample.raw_route(pipeline, columns)
    guess = (
        f"The column {quoted([longest])} is taken for the text, since it has the most words. "
        f"To choose, pass --column {key}=NAME."
    )
    return sample.raw_route(pipeline, {key: [longest]}).with_notes(Note("order", sample.reading.guess(guess)))


def _clearly_longest(sample: Sample, names: Sequence[str]) -> str | None:
    counts = sorted(((_words(sample, name), name) for name in names), reverse=True)
    return counts[0][1] if counts and counts[0][0] >= _CLEARLY_LONGER * counts[1][0] else None
