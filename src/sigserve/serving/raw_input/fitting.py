"""From what a caller sent to the model's inputs, within the server's limits. This may run on any thread."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sigserve.codecs import arrays, single_rows, values
from sigserve.codecs.arrays import Array
from sigserve.codecs.files import images, raw_bodies
from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.recipes import raw_values
from sigserve.recipes.choices import RECIPE_KEY
from sigserve.recipes.raw_or_scaled import raw_or_scaled
from sigserve.recipes.steps.images import ReadImage
from sigserve.recipes.steps.tables import ROW
from sigserve.serving.raw_input.served_recipe import ServedRecipe
from sigserve.text import count, quoted

Given = Mapping[str, Any]
"""Values by the caller's names for them."""
_TINY_CELLS, _TINY_BYTES = 64, 2**11
_BYTES_OF_A_NUMBER = 4


def prepare(recipe: ServedRecipe, given: Given, most_elements: int, may_be_scaled: bool) -> list[Given]:
    """The model's inputs for each of its calls. There are several if it takes one row at a time."""
    if recipe.takes == "table":
        recipe, raw = _fitted_table(recipe, given)
    else:
        raw = _fitted(recipe, given)
    if recipe.takes != "tensor":
        _require_within_limit(recipe, raw, most_elements)
    calls = single_rows.fit_calls(recipe.signature, {}, raw)
    prepared: list[Given] = [recipe.pipeline.before(call) for call in calls]
    if not recipe.pipeline.keeps_rows:  # the model may take one window at a time
        prepared = list(single_rows.fit_calls(recipe.pipeline.model_signature, {}, prepared[0]))
    if may_be_scaled and recipe.takes == "table" and not recipe.is_baked:
        _require_raw(recipe, raw)
    return prepared


def is_tiny(recipe: ServedRecipe, given: Mapping[str, Array]) -> bool:
    """Whether preparing it costs less than a switch of threads would."""
    if recipe.takes == "image" or sum(array.size for array in given.values()) > _TINY_CELLS:
        return False
    return bytes_in(given) <= _TINY_BYTES and _row_elements(recipe) <= _TINY_BYTES


def memory_for(recipe: ServedRecipe, given: Mapping[str, Array]) -> int:
    """About the bytes of the request, and of the model's inputs that it becomes."""
    rows = max((len(array) for array in given.values() if array.ndim), default=1)
    return bytes_in(given) + rows * _row_elements(recipe) * _BYTES_OF_A_NUMBER


def bytes_in(given: Mapping[str, Array]) -> int:
    size = sum(array.nbytes for array in given.values())
    # Of very many strings, even the lengths would take the event loop too long to add up.
    sampled = (array.flat[:_TINY_BYTES] for array in given.values() if array.dtype.hasobject)
    return size + sum(len(item) for some in sampled for item in some if isinstance(item, bytes | str))


def _row_elements(recipe: ServedRecipe) -> int:
    """In a row of the model's inputs. A size that varies counts as 1."""
    inputs = recipe.pipeline.model_signature.inputs
    return sum(abs(math.prod((spec.shape or ())[1:])) for spec in inputs.values())


def _fitted_table(recipe: ServedRecipe, given: Given) -> tuple[ServedRecipe, Given]:
    """The recipe for these columns, and its inputs."""
    inputs = recipe.signature.inputs
    table = _table(given, is_matrix=ROW in inputs)
    if table.names and not recipe.is_baked and not inputs.keys() <= set(table.names):
        recipe = recipe.for_columns(table.cells_of)
    return recipe, raw_values.fit_table(table, recipe.signature)


def _fitted(recipe: ServedRecipe, given: Given) -> Given:
    inputs = recipe.signature.inputs
    if recipe.takes == "tensor":
        return given
    if len(given) != 1:
        raise InputError(
            f"The recipe takes one input, {quoted(inputs)}, and the request has {quoted(given)}."
        )
    (key,), (value,) = inputs, given.values()
    strings = values.cast(key, value, dtypes.STRING)
    if not strings.size or strings.size != len(np.atleast_1d(strings)):
        raise InputError(f"Input {quoted([key])} has shape {strings.shape}. Send one {key} for each row.")
    if recipe.takes == "image":
        return {key: arrays.strings([_without_base64(data) for data in strings.flat], [strings.size])}
    return {key: strings.reshape(-1)}


def _without_base64(data: bytes) -> bytes:
    """The JSON of the Open Inference Protocol has no form for bytes, so its clients send base64 as text."""
    if images.is_image(data):
        return data
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        return data


def _table(given: Given, is_matrix: bool) -> raw_values.Table:
    cells = {key: _with_text(np.atleast_1d(value)) for key, value in given.items()}
    if is_matrix and ROW not in cells and all(array.size == len(array) for array in cells.values()):
        raise InputError(
            f"The request has {quoted(cells)}, and the recipe knows no names for its columns. Send each row "
            "as a list, in the order that the model was trained on."
        )
    if len(cells) == 1 and (is_matrix or ROW in cells):
        table = raw_values.as_table(next(iter(cells.values())))
    else:
        if is_matrix and ROW in cells and cells[ROW].ndim == 2:  # with the times and groups of windows
            cells |= {f"{ROW}/{at}": column for at, column in enumerate(cells.pop(ROW).T)}
        columns = {key: array.reshape(-1) for key, array in cells.items() if array.size == len(array)}
        table = raw_values.as_table(columns) if len(columns) == len(cells) else None
    if table is None:
        raise InputError("The request is no table. Give every row one value for each column.")
    return table


def _with_text(cells: Array) -> Array:
    if not cells.dtype.hasobject:
        return cells
    decoded = [cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells.flat]
    if any(isinstance(cell, list | dict) for cell in decoded):
        raise InputError("The request is no table: its rows differ in length, or a cell is a list or object.")
    return np.array(decoded, object).reshape(cells.shape)


def _require_raw(recipe: ServedRecipe, raw: Given) -> None:
    """For a table with no signature name. The server never picks the other reading by itself."""
    try:
        is_raw = raw_or_scaled(recipe.pipeline, raw).is_raw
    except InputError:  # the statistics do not tell, so it takes the raw columns' names
        is_raw = ROW not in raw
    if not is_raw:
        raise InputError(
            f'These numbers may be scaled already. Set signature_name to "{RECIPE_KEY}" to have them scaled, '
            f"or to {quoted([recipe.pipeline.model_signature.key])} to feed them as they are."
        )


def _require_within_limit(recipe: ServedRecipe, raw: Given, most_elements: int) -> None:
    """A few bytes can stand for a whole picture, or for a padded sentence."""
    first = next(iter(raw.values()))
    elements = len(first) * _row_elements(recipe)
    specs = recipe.pipeline.model_signature.inputs.values()
    is_open = recipe.is_baked or any(spec.shape is None or -1 in spec.shape[1:] for spec in specs)
    if recipe.takes == "image" and elements <= most_elements:
        reader = recipe.step(ReadImage)
        sizes = [_photo_size(data, row, most_elements) for row, data in enumerate(first, 1)]
        if is_open:
            elements = sum(3 * _resized_pixels(reader, *size) for size in sizes)
    elif recipe.takes == "text":
        if any(map(images.is_image, first)):
            raise InputError("The request has an image, and the model takes text.")
        if is_open:
            elements *= max(map(len, first))
    if elements > most_elements:
        raise InputError(
            f"{count(len(first), 'row')} would make about {elements:,} numbers, which is beyond the limit "
            "tensor_elements. Send fewer in each request."
        )


def _photo_size(data: bytes, row: int, most_elements: int) -> tuple[int, int]:
    if not images.is_image(data):
        raise InputError(
            f"Row {row} is no JPEG, PNG, GIF, BMP, TIFF or WebP file. In JSON, send each photo as "
            '{"b64": "..."}. With curl, put @ before the file\'s name: -F file=@photo.jpg'
        )
    return raw_bodies.require_few_pixels(data, most_elements)


def _resized_pixels(reader: ReadImage | None, width: int, height: int) -> int:
    if reader and reader.size:
        return math.prod(reader.size)
    if reader and reader.shortest_side:
        return reader.shortest_side**2 * max(width, height) // max(min(width, height), 1)
    return width * height
