"""The user's Python around a job: `preprocess` on the columns, and `postprocess` on the results."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import math
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.codecs.csv.names import named
from sigserve.codecs.csv.numerals import is_number
from sigserve.codecs.csv.options import ReadOptions
from sigserve.errors import InputError, ModelError
from sigserve.model import dtypes
from sigserve.recipes.steps.scaling import FLOAT64
from sigserve.scoring.chunks import Chunk, Column
from sigserve.scoring.columns import binding, decimal_marks
from sigserve.scoring.columns.cells import Converter, Values
from sigserve.scoring.columns.group import Group
from sigserve.scoring.routes.halving import without_bad_rows
from sigserve.scoring.writers.arrow_types import nest
from sigserve.system import user_modules
from sigserve.text import count, one_line, quoted, shorten


@dataclass(frozen=True)
class Hooks:
    """A module of hooks by its name, which each process imports for itself."""

    reference: str
    digest: str
    """Of its source."""

    def function(self, name: str) -> Callable[[dict[str, Array]], object] | None:
        hook: Callable[[dict[str, Array]], object] | None
        hook = getattr(user_modules.load(self.reference, "--hooks"), name, None)
        return hook

    def call(self, name: str, given: dict[str, Array], rows: int) -> dict[str, Array]:
        """A ValueError becomes an InputError, which rejects rows. Any other failure stops the job."""
        hook = self.function(name)
        assert hook
        try:
            returned = hook(given)
        except ValueError as error:
            raise InputError(f"{name} refused the row: {error}") from error
        except (Exception, SystemExit) as error:  # the user's code can fail in any way
            frames = traceback.extract_tb(error.__traceback__)
            place, cause = frames[min(1, len(frames) - 1)], shorten(one_line(repr(error)), 400)
            raise ModelError(
                f"{place.filename}, line {place.lineno}: {name} raised {cause}. "
                f"It is given {quoted(given, 30)}. To reject a row, raise ValueError."
            ) from error
        if not isinstance(returned, Mapping) or not returned:
            raise ModelError(
                f"{name} must return a dict of arrays, and returned {shorten(repr(returned), 60)}."
            )
        return {str(key): _one_for_each_row(name, str(key), value, rows) for key, value in returned.items()}


def load_hooks(reference: str) -> Hooks:
    module = user_modules.load(reference, "--hooks")
    if not any(getattr(module, name, None) for name in ("preprocess", "postprocess")):
        raise ModelError(f"The hooks {reference} define neither preprocess(inputs) nor postprocess(outputs).")
    source = getattr(module, "__file__", None)
    content = Path(source).read_bytes() if source and os.path.isfile(source) else reference.encode()
    if reference.endswith(".py"):  # Ray's workers may have another working folder
        reference = os.path.abspath(os.path.expanduser(reference))
    return Hooks(reference, hashlib.sha256(content).hexdigest())


def _one_for_each_row(name: str, key: str, value: Any, rows: int) -> Array:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} returned lists of different lengths for {quoted([key])}.") from error
    if array.shape[:1] != (rows,):
        raise ModelError(
            f"{name} was given {count(rows, 'row')}, and returned {quoted([key])} with shape {array.shape}. "
            "In a job, each array needs an entry for every row."
        )
    if array.dtype.kind in "fiub":
        return array
    items = np.array(value, object).ravel().tolist()  # NumPy's own strings lose trailing zero bytes
    if all(isinstance(item, int | float | np.number) for item in items):
        return np.array(items).reshape(array.shape)
    if not all(isinstance(item, str | bytes) for item in items):
        raise ModelError(f"{name} must return all numbers or all strings for {quoted([key])}.")
    encoded = [item.encode(errors="replace") if isinstance(item, str) else bytes(item) for item in items]
    return arrays.strings(encoded, array.shape)


class _Inputs(dict[str, Array]):
    """The columns by name. A hook that was written for the server may ask for the model's input instead."""

    def __init__(self, columns: Mapping[str, Array], wholes: Mapping[str, Sequence[str]]) -> None:
        super().__init__({name: array.copy() for name, array in columns.items()})
        self._columns, self._wholes = columns, wholes

    def __missing__(self, key: str) -> Array:
        parts = [self._columns[name] for name in self._wholes[key]]
        self[key] = parts[0].copy() if len(parts) == 1 else np.stack(parts, axis=1)
        return self[key]


@dataclass(frozen=True, kw_only=True)
class Preprocessor:
    """Replaces the columns of each chunk by what `preprocess` makes of them."""

    hooks: Hooks
    are_numbers: Mapping[str, bool]
    """For each column of the input, as its first rows show."""
    wholes: Mapping[str, Sequence[str]] = field(repr=False)
    """The columns of each input of the model, or of its recipe."""

    @property
    def numeric_columns(self) -> list[str]:
        return [name for name, is_numeric in self.are_numbers.items() if is_numeric]

    def apply(self, chunk: Chunk, kept: Sequence[str]) -> Chunk:
        """`chunk` has the first rows' columns, and its decimal marks are set."""
        faults = dict(chunk.faults)
        given = {name: self._values(chunk, name, faults) for name in self.are_numbers}
        good = np.delete(np.arange(len(chunk)), list(faults))

        def call(group: Group) -> dict[str, Array]:
            columns = {name: _of_rows(values, group.rows) for name, values in given.items()}
            return self.hooks.call("preprocess", _Inputs(columns, self.wholes), len(group.rows))

        parts = list(without_bad_rows(Group(good, {}, frozenset()), call, faults)) if len(good) else []
        keys = dict.fromkeys(key for _, returned in parts for key in returned)
        return dataclasses.replace(
            chunk,
            columns={key: _column(key, parts, len(chunk)) for key in keys},
            originals={name: chunk.columns[name] for name in kept},
            faults=faults,
            is_typed_in=False,
            is_table=False,
            is_keyed=not parts,
        )

    def _values(self, chunk: Chunk, name: str, faults: dict[int, str]) -> Values:
        converter = Converter(
            FLOAT64 if self.are_numbers[name] else dtypes.STRING,
            chunk.marks_of(name),
            fill=math.nan,
            null_is_empty_text=True,
            reads_lists=self.are_numbers[name],
            is_for_recipe=True,
        )
        values, problems = converter.values(chunk.columns[name])
        for row, problem in problems.items():
            faults.setdefault(row, f"Column {quoted([name])} {problem}.")
        return values


def preprocessor_for(
    hooks: Hooks, first: Chunk, reading: ReadOptions, wholes: Mapping[str, Sequence[str]]
) -> Preprocessor:
    are_numbers = {name: _has_numbers(first, name) for name in named(first.columns)}
    preprocessor = Preprocessor(hooks=hooks, are_numbers=are_numbers, wholes=wholes)
    first.marks, first.own_marks = decimal_marks.decide(first, preprocessor.numeric_columns, reading)
    return preprocessor


def _has_numbers(chunk: Chunk, name: str) -> bool:
    def is_numeric(cell: Any) -> bool:
        if isinstance(cell, list | tuple | np.ndarray):
            return all(map(is_numeric, cell[:1]))
        return not isinstance(cell, bytes) and is_number(
            str(cell).lstrip("[ ").partition(", ")[0].rstrip("]")
        )

    cells = binding.sample(chunk, name)
    return 2 * sum(map(is_numeric, cells)) > len(cells)


def _of_rows(values: Values, rows: Array) -> Array:
    if not isinstance(values, list):
        return values[rows]
    if len({values[row].shape for row in rows}) > 1:
        raise InputError("Rows of different lengths cannot share a call.")  # so they are split
    return np.stack([values[row] for row in rows])


def _column(key: str, parts: Sequence[tuple[Group, dict[str, Array]]], size: int) -> Column:
    whole = parts[0][1].get(key)
    if whole is not None and len(whole) == size and whole.dtype.kind in "fiub":
        return nest(pa.array(whole.ravel()), whole.shape)
    cells: list[Any] = [None] * size
    for group, returned in parts:
        for row, cell in zip(group.rows.tolist(), returned.get(key, ()), strict=False):
            cells[row] = _as_cell(cell)
    return cells


def _as_cell(value: Any) -> Any:
    """Text is a string again, and only a file stays bytes."""
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    return value.item() if isinstance(value, np.generic) else value
