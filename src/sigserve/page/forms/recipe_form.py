"""A recipe on the page: its steps, its fields, and the request that a photo, a sentence or a row makes."""

from __future__ import annotations

import dataclasses
import json
import math
from typing import Any

import numpy as np

from sigserve.codecs.csv.options import Unannounced
from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.model.signature import TensorSpec
from sigserve.page.forms import forms, input_values
from sigserve.page.forms.input_values import InputValue
from sigserve.recipes import csv_tables, raw_values
from sigserve.recipes.steps.images import ReadImage
from sigserve.recipes.steps.tables import ROW, cell_text
from sigserve.recipes.summary import summarise
from sigserve.serving.raw_input import examples
from sigserve.serving.raw_input.served_recipe import Routing, ServedRecipe
from sigserve.text import count, quoted

_MOST_CELL_FIELDS = 100
_MOST_CHOICES = 200
_MOST_CELLS = 10**6


def described(routing: Routing) -> dict[str, Any] | None:
    if routing.recipe is None:
        return None
    reader = routing.recipe.step(ReadImage)
    return dataclasses.asdict(summarise(routing.recipe.found)) | {
        "is_baked": routing.recipe.is_baked,
        "reader": dataclasses.asdict(reader) if reader else None,
    }


def fields(recipe: ServedRecipe) -> list[dict[str, Any]]:
    key = next(iter(recipe.signature.inputs))
    if recipe.takes == "image":
        return [{"key": key, "type": "a photo", "ways": ["photo"]}]
    if recipe.takes == "text":
        return [{"key": key, "type": "a sentence", "ways": ["sentence"], "text": examples.SENTENCE}]
    cells = [
        {"name": name, "text": cell_text(value), "choices": list(map(cell_text, categories[:_MOST_CHOICES]))}
        for name, value, categories in examples.example_row(recipe)
    ]
    lines = [", ".join(map(cell_text, row)) for row in examples.example_rows(recipe)]
    ways = ["cells", "lines"] if len(cells) <= _MOST_CELL_FIELDS and len(lines) == 1 else ["lines"]
    return [{"key": ROW, "type": "raw values", "ways": ways, "cells": cells, "text": "\n".join(lines)}]


def read(recipe: ServedRecipe, entries: object) -> forms.FilledForm:
    signature = recipe.signature
    key, spec = next(iter(signature.inputs.items()))
    if recipe.takes == "image":
        inputs = {key: input_values.file(key, spec, [1], forms.upload(forms.part(entries, key, dict)), False)}
    elif recipe.takes == "text":
        text = forms.part(forms.part(entries, key, dict), "text", str)
        inputs = {key: input_values.typed(key, spec, [text])}
    else:
        inputs = _rows(recipe, forms.part(entries, ROW, dict))
    listed = ",".join(f"{json.dumps(name)}:{each.json}" for name, each in inputs.items())
    body = f'{{"signature_name":{json.dumps(signature.key)},"inputs":{{{listed}}}}}'
    return forms.FilledForm(signature.key, inputs, "predict", body, [])


def _rows(recipe: ServedRecipe, entry: dict[str, Any]) -> dict[str, InputValue]:
    if "cells" in entry:
        rows = [[str(cell).strip() for cell in forms.part(entry, "cells", list)]]
    else:
        typed = forms.part(entry, "text", str).encode(errors="replace").decode()
        table = csv_tables.read("The table", typed, recipe.signature, Unannounced(header=0), _MOST_CELLS, [])
        rows = table.cells.tolist()
    names = [cell.name for cell in examples.example_row(recipe)]
    if len(rows[0]) != len(names):
        raise InputError(f"Input {quoted([ROW])}: Give {count(len(names), 'value')}, and not {len(rows[0])}.")
    columns = raw_values.fit_table(raw_values.Table(np.array(rows, object), names), recipe.signature)
    return {
        key: input_values.typed(key, spec, _jsonable(columns[key].tolist(), spec))
        for key, spec in recipe.signature.inputs.items()
    }


def _jsonable(value: Any, spec: TensorSpec) -> Any:
    if isinstance(value, list):
        return [_jsonable(item, spec) for item in value]
    if spec.dtype is dtypes.STRING:
        return value.decode(errors="replace")
    return int(value) if math.isfinite(value) and abs(value) < 2**53 and value == int(value) else value
