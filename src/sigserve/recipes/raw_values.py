"""Photos, sentences and rows, in the forms that people have them in Python, as a recipe's inputs."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sigserve.codecs import values
from sigserve.codecs.arrays import Array
from sigserve.codecs.json import json_bytes
from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.model.signature import Signature, TensorSpec
from sigserve.recipes.steps.tables import EMPTY_WORDS, ROW
from sigserve.text import count, did_you_mean, quoted

_REQUEST_KEYS = ("inputs", "instances")


class Table(NamedTuple):
    """Rows of cells, and the names of their columns if they have any."""

    cells: Array
    names: Sequence[str] = ()
    lines: Sequence[int] = ()
    """Of each row, if they are from a text file."""

    @property
    def width(self) -> int:
        return int(self.cells.shape[1])

    def place_of(self, name: str) -> int | None:
        """Of the column with this name, or else of the only one that differs in case or spacing."""
        if name in self.names:
            return list(self.names).index(name)
        alike = [at for at, other in enumerate(self.names) if _plain(other) == _plain(name)]
        return alike[0] if len(alike) == 1 else None

    def cells_of(self, name: str) -> list[Any] | None:
        place = self.place_of(name)
        return None if place is None else list(self.cells[:, place])


def _plain(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def unwrapped(inputs: Any, keys: Collection[str]) -> Any:
    """The value inside a request body, and under one of these keys."""
    while isinstance(inputs, Mapping) and len(inputs) == 1 and next(iter(inputs)) in (*_REQUEST_KEYS, *keys):
        (inputs,) = inputs.values()
    return inputs


def files_or_text(inputs: Any, are_files: bool) -> list[Any] | None:
    """A list of bytes or strings; None for any other input. A string names a file if `are_files`."""
    key = "image" if are_files else "text"
    value = unwrapped(inputs, [key])
    is_array = getattr(getattr(value, "dtype", None), "kind", "") in ("O", "S", "U")
    items = list(np.ravel(value)) if is_array else value
    items = [unwrapped(item, [key]) for item in (items if isinstance(items, list | tuple) else [items])]
    if not items or not all(
        isinstance(i, str | bytes | os.PathLike) or json_bytes.is_base64(i) for i in items
    ):
        return None
    file_types = (str, os.PathLike) if are_files else (os.PathLike,)
    return [_content(item) if isinstance(item, file_types) else item for item in items]


def _content(path: Any) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"{quoted([path])} cannot be read: {reason}. The model takes an image file."
        ) from error


def as_table(value: Any) -> Table | None:
    """From a DataFrame, a dict of columns, one or more dicts of cells, or rows. None for anything else."""
    value = unwrapped(value, [ROW])
    if hasattr(value, "columns") and hasattr(value, "to_numpy"):
        names = list(value.columns)
        return Table(value.to_numpy(), names if all(isinstance(name, str) for name in names) else ())
    if isinstance(value, list | tuple) and value and all(isinstance(row, Mapping) for row in value):
        if any(row.keys() != value[0].keys() for row in value):
            raise InputError(f"Each row must have the columns of the first, {quoted(value[0])}.")
        value = {name: [row[name] for row in value] for name in value[0]}
    try:
        if isinstance(value, Mapping):
            columns = [np.atleast_1d(np.array(column, object)) for column in value.values()]
            table = Table(np.stack(columns, axis=1), [str(name) for name in value])
        else:
            table = Table(np.atleast_2d(value if isinstance(value, np.ndarray) else np.array(value, object)))
    except ValueError:
        return None
    if table.cells.ndim == 3 and 1 in table.cells.shape[1:] and not table.names:  # as a Conv1D takes rows
        table = Table(table.cells.reshape(len(table.cells), -1))
    return table if table.cells.ndim == 2 and table.cells.size else None


def width_of(signature: Signature) -> int:
    return sum(math.prod((spec.shape or ())[1:]) for spec in signature.inputs.values())


def fit_table(table: Table, signature: Signature) -> dict[str, Array]:
    """Columns go by name where both sides have names, and any others are left out. Else they go in order."""
    inputs = signature.inputs
    if ROW in inputs and len(inputs) > 1 and len(inputs[ROW].shape or ()) > 1:
        return _fit_series(table, signature)
    is_matrix = any(len(spec.shape or ()) > 1 for spec in inputs.values())
    if (is_matrix or not table.names) and table.width != width_of(signature):
        named = "" if is_matrix else f": {quoted(inputs, 30)}"
        raise InputError(
            f"A row has {count(table.width, 'value')}, and the recipe takes {width_of(signature)}{named}."
        )
    if is_matrix:
        return {key: _cells(key, table.cells, spec) for key, spec in inputs.items()}
    table = Table(table.cells, table.names or list(inputs))
    places = {key: place for key in inputs if (place := table.place_of(key)) is not None}
    # One column may not stand for two whose names are alike.
    exact = {place for key, place in places.items() if table.names[place] == key}
    places = {key: place for key, place in places.items() if table.names[place] == key or place not in exact}
    if missing := [key for key in inputs if key not in places]:
        hint = did_you_mean(missing[0], set(table.names) - inputs.keys()).replace("Did you mean", "Is it")
        raise InputError(
            f"The column {quoted(missing)} is missing.{hint} The recipe takes {quoted(inputs, 30)}."
        )
    return {key: _cells(key, table.cells[:, places[key]], spec) for key, spec in inputs.items()}


def _fit_series(table: Table, signature: Signature) -> dict[str, Array]:
    """The times and groups of windows go by name, and the other columns in order."""
    named = {key: spec for key, spec in signature.inputs.items() if key != ROW}
    if not table.names:
        raise InputError(f"The columns need names, since the recipe takes {quoted(named)}.")
    others = [place for place, name in enumerate(table.names) if name not in named]
    whole_rows = replace(signature, inputs={ROW: signature.inputs[ROW]})
    matrix = fit_table(Table(table.cells[:, others]), whole_rows)
    return fit_table(table, replace(signature, inputs=named)) | matrix


def _cells(key: str, cells: Array, spec: TensorSpec) -> Array:
    if cells.dtype.kind in "fiub" and spec.dtype is not dtypes.STRING:
        return values.cast(key, cells, spec.dtype)
    read = _as_text if spec.dtype is dtypes.STRING else _as_number
    return values.cast(key, [read(key, cell) for cell in cells.flat], spec.dtype).reshape(cells.shape)


def _as_text(key: str, cell: object) -> str | bytes:
    if cell is None:
        return ""
    return cell if isinstance(cell, bytes) else str(cell)


def _as_number(key: str, cell: Any) -> float:
    if cell is None or str(cell).strip() in EMPTY_WORDS:
        return math.nan
    if cell in ("True", "False"):  # as pandas writes what get_dummies gave
        return float(cell == "True")
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"Column {quoted([key])} takes numbers, and has {quoted([cell])}.") from None
