"""A whole CSV as the table for a signature, with the numbers that `score` would read in it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.codecs.csv import whole
from sigserve.codecs.csv.names import fold, numbered_after
from sigserve.codecs.csv.numerals import is_number
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.model.signature import Signature
from sigserve.recipes.raw_values import Table, fit_table, width_of
from sigserve.recipes.steps.tables import EMPTY_WORDS
from sigserve.text import quoted

_LARGEST_EXACT_INTEGER = 2**53


def read(
    file: str,
    text: str,
    signature: Signature,
    reading: ReadOptions,
    most_cells: int,
    notes: list[Note],
    model_keys: Iterable[str] = (),
) -> Table:
    """Its cells are text. `model_keys` are the model's own inputs, if the signature is a recipe's."""
    keys = [*signature.inputs, *model_keys]
    reading = replace(reading, expected=frozenset(map(fold, keys)))
    is_all_text = all(spec.dtype is dtypes.STRING for spec in signature.inputs.values())
    found = whole.read(file, text, reading, most_cells, is_all_text)
    names = found.names if found.has_names else []
    if twice := [key for key in signature.inputs if f"{key}#1" in names]:
        raise InputError(f"The table has the column {quoted(twice)} twice. Give each once.")
    places = list(range(len(found.names)))
    if len(signature.inputs) == 1:  # x_0, x_1, ... may stand in any order, and beside other columns
        families = (numbered_after(key, names) for key in keys)
        if family := next((each for each in families if len(each) == width_of(signature) > 1), None):
            place_of = {name: place for place, name in enumerate(names)}
            places, names = [place_of[name] for name in family], list(family)
    numeric = [places[at] for at in _places_of_numbers(names, len(places), signature)]
    if any(spec.dtype is dtypes.STRING and len(spec.shape or ()) > 1 for spec in signature.inputs.values()):
        numeric = [place for place in numeric if _has_fractions([row[place] for row in found.rows])]
    found.respell_numbers(numeric)
    notes += found.notes
    return Table(np.array(found.rows, object)[:, places], names, found.lines)


def _places_of_numbers(names: list[str], width: int, signature: Signature) -> list[int]:
    """The columns that `fit_table` feeds to numbers. A matrix may have both these and categories."""
    inputs = signature.inputs
    if not names and width != len(inputs):
        return list(range(width))
    header = Table(np.empty((0, width)), names or list(inputs))
    matrices = {key for key, spec in inputs.items() if len(spec.shape or ()) > 1}
    key_at = {header.place_of(key): key for key in inputs.keys() - matrices}
    return [
        place
        for place in range(width)
        if (inputs[key_at[place]].dtype is not dtypes.STRING if place in key_at else matrices)
    ]


def _has_fractions(cells: list[str]) -> bool:
    """Unlike categories such as 007 and True, which must stay as they are written."""
    filled = [cell for cell in cells if cell not in EMPTY_WORDS]
    return any("," in cell or "." in cell for cell in filled) and all(map(is_number, filled))


def for_model(table: Table, signature: Signature) -> dict[str, Array]:
    """With no recipe, nothing fills an empty cell."""
    if len(signature.inputs) > 1 and any(len(spec.shape or ()) != 1 for spec in signature.inputs.values()):
        raise InputError(
            f"A CSV fills one matrix, or one input for each column, and signature {quoted([signature.key])} "
            f"takes {signature.describe_inputs()}. Send JSON."
        )
    inputs = fit_table(table, signature)
    for key, array in inputs.items():
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise InputError(f"The table has an empty cell for {quoted([key])}. Give it a number.")
        if array.dtype.kind in "iu" and abs(array.astype(float)).max() >= _LARGEST_EXACT_INTEGER:
            raise InputError(f"{quoted([key])} has an integer that is too large for a CSV. Send JSON.")
    return inputs
