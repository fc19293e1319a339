"""Columns of cells as arrays of one element type. A cell that does not convert spoils only its own row."""

from __future__ import annotations

import contextlib
import datetime
import decimal
import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.codecs.csv import numerals
from sigserve.codecs.csv.numerals import Marks
from sigserve.codecs.json import json_bytes
from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.model.dtypes import DType
from sigserve.recipes.steps.tables import EMPTY_WORDS
from sigserve.scoring.arrow_kinds import is_list, is_numeric, is_text
from sigserve.scoring.chunks import Column, as_list
from sigserve.text import one_line, shorten

T = TypeVar("T")
Values = Array | list[Array]
"""A value for each row: one array if all have the same shape."""
Problems = dict[int, str]
"""By row, the end of a sentence that starts with the column's name."""

EMPTY = "is empty"
_STRIP_ROWS = 2000  # transposed within the processor's cache, where a power of two would collide
_EXACT_FLOATS = 2**53
_SPACED_NUMBERS = re.compile(r"[0-9] +[0-9]")
_PLAIN_INTEGER = r"^-?[0-9]{1,18}$"
_PLAIN_FLOAT = {
    "point": r"^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$",
    "comma": r"^-?[0-9]+(,[0-9]+)?([eE][-+]?[0-9]+)?$",
}


def _holds(value: Any, why: str) -> str:
    shown = f'"{value}"' if isinstance(value, str) else repr(value)
    return f"holds {one_line(shorten(shown, 60))}, which {why}"


@dataclass(frozen=True)
class Converter:
    """Converts the cells of a column to `dtype`, and lists the rows where it cannot."""

    dtype: DType
    marks: Marks = "no commas"
    fill: float | None = None
    """Stands in for an empty cell, where a number is wanted."""
    trims: bool = False
    null_is_empty_text: bool = False
    """Whether a missing value among text is the text "", as an empty cell of CSV is."""
    reads_lists: bool = True
    """Whether text in square brackets is a JSON list."""
    takes_many: bool = False
    """Whether one cell may give several numbers."""
    is_for_recipe: bool = False
    """Whether cells are read as pandas reads them: NA is empty, and a category may be a number."""

    def values(self, column: Column) -> tuple[Values, Problems]:
        """For a column whose cells may be lists."""
        if not isinstance(column, list):
            flat, shape = _flattened(column)
            if not is_list(flat.type) and (len(shape) > 1 or not self._has_list_text(flat)):
                array, problems = self.scalars(flat)
                if len(shape) > 1:
                    size = math.prod(shape[1:])
                    # In reverse, so that a row keeps its first problem.
                    problems = {place // size: _inside(why) for place, why in reversed(problems.items())}
                return array.reshape(shape), problems
        return self._from_cells(as_list(column))

    def matrix(self, columns: list[pa.Array]) -> Array | None:
        """Columns of one type of number side by side, in one step. None if they need a closer look."""
        has_gaps = any(isinstance(column, list) or column.null_count for column in columns)
        if self.dtype is dtypes.STRING or has_gaps:
            return None
        kind, *others = {column.type for column in columns}
        if others or not (pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())):
            return None
        batch = pa.record_batch(columns, [""] * len(columns))
        matrix = np.empty(batch.shape, arrays.numpy_type(self.dtype))
        for start in range(0, len(batch), _STRIP_ROWS):
            by_column = batch.slice(start, _STRIP_ROWS).to_tensor(row_major=False).to_numpy().T
            array, problems = self._narrowed(by_column.ravel())
            if problems:
                return None
            matrix[start : start + _STRIP_ROWS] = array.reshape(by_column.shape).T
        return matrix

    def _has_list_text(self, column: pa.Array) -> bool:
        if not self.reads_lists or not is_text(column.type):
            return False
        return bool(pc.any(pc.starts_with(pc.ascii_ltrim(column, " "), "[")).as_py())

    def _from_cells(self, cells: list[Any]) -> tuple[Values, Problems]:
        if self.reads_lists:
            cells = [self._unpacked(cell) if type(cell) is str else cell for cell in cells]
        if not any(isinstance(cell, list | tuple | np.ndarray) for cell in cells):
            return self.scalars(cells)
        rows, problems = _convert_each(self.nested, cells, np.empty(0))
        is_regular = not problems and len({value.shape for value in rows}) == 1
        return np.stack(rows) if is_regular else rows, problems

    def _unpacked(self, text: str) -> Any:
        if text.lstrip().startswith("["):
            with contextlib.suppress(ValueError, RecursionError):
                items = json.loads(text)
                if self.dtype is not dtypes.STRING or all(isinstance(item, str | list) for item in items):
                    return items
        return text

    def nested(self, cell: Any) -> Array:
        """One cell's array. Raises a ValueError with the problem."""
        try:
            found = np.asarray(cell, object if self.dtype is dtypes.STRING else None)
        except ValueError as error:
            raise ValueError("holds lists of different lengths") from error
        if found.dtype.kind in "fiub":
            array, problems = self._narrowed(found.ravel())
        else:
            array, problems = self.scalars(np.asarray(cell, object).ravel().tolist())
        if problems:
            raise ValueError(_inside(problems[min(problems)]) if found.ndim else problems[0])
        return array.reshape(found.shape)

    def scalars(self, column: Column) -> tuple[Array, Problems]:
        """For a column with one value in each cell."""
        if self.dtype is dtypes.STRING:
            return self._strings(column)
        if isinstance(column, list):
            kinds = set(map(type, column))
            are_numbers = kinds <= {int, float, bool}
            if kinds == {float} or (are_numbers and all(abs(cell) < _EXACT_FLOATS for cell in column)):
                return self._narrowed(np.array(column, np.float64))
            if kinds == {str}:
                return self._from_text(pa.array(column))
        elif is_numeric(column.type):
            if not column.null_count:
                return self._narrowed(column.to_numpy(zero_copy_only=False))
            return self._plain_then_rest(column, column.is_valid(), column.drop_null())
        elif is_text(column.type):
            return self._from_text(column)
        return self._one_by_one(as_list(column))

    def _from_text(self, column: pa.Array) -> tuple[Array, Problems]:
        is_float = self.dtype.kind == "float"
        if is_float and self.marks in ("point", "no commas") and not column.null_count:
            with contextlib.suppress(pa.ArrowInvalid):
                return self._narrowed(column.cast(pa.float64()).to_numpy())
        pattern = _PLAIN_INTEGER
        if is_float and self.marks != "unknown":
            pattern = _PLAIN_FLOAT["comma" if self.marks == "comma" else "point"]
        is_plain = pc.match_substring_regex(column, pattern).fill_null(False)
        plain = pc.replace_substring(column.filter(is_plain), ",", ".")
        return self._plain_then_rest(column, is_plain, plain.cast(pa.float64() if is_float else pa.int64()))

    def _plain_then_rest(
        self, column: pa.Array, is_plain: pa.Array, plain: pa.Array
    ) -> tuple[Array, Problems]:
        """The `plain` numbers all at once, and the other cells one by one."""
        mask = is_plain.to_numpy(zero_copy_only=False)
        array = np.zeros(len(column), arrays.numpy_type(self.dtype))
        problems: Problems = {}
        parts = [
            (np.flatnonzero(mask), self._narrowed(plain.to_numpy(zero_copy_only=False))),
            (np.flatnonzero(~mask), self._one_by_one(as_list(column.filter(pc.invert(is_plain))))),
        ]
        for rows, (values, found) in parts:
            array[rows] = values
            problems |= {int(rows[place]): why for place, why in found.items()}
        return array, problems

    def _one_by_one(self, cells: list[Any]) -> tuple[Array, Problems]:
        numbers, problems = _convert_each(self._number, cells, 0)
        wide = {"float": "float64", "complex": "complex128"}.get(self.dtype.kind, "int64")
        array, misfits = self._narrowed(np.array(numbers, "uint64" if self.dtype.name == "uint64" else wide))
        return array, problems | misfits

    def _number(self, cell: Any) -> Any:
        value = cell.item() if isinstance(cell, np.generic) else cell
        is_blank = isinstance(value, str) and value.strip() in (EMPTY_WORDS if self.is_for_recipe else ("",))
        if value is None or is_blank:
            if self.fill is None:
                raise ValueError(EMPTY)
            cell = value = self.fill
        elif isinstance(value, str):
            if self.takes_many and _SPACED_NUMBERS.search(value):
                raise ValueError(_holds(cell, "could be one number or several: write a list as [1, 2]"))
            try:
                value = numerals.parse(value, self.marks)
            except ValueError as error:
                raise ValueError(_holds(cell, str(error))) from error
        elif isinstance(value, decimal.Decimal):
            is_whole = value.is_finite() and value == value.to_integral_value()
            value = int(value) if is_whole else float(value)
        is_complex = isinstance(value, complex) and self.dtype.kind == "complex"
        if not isinstance(value, int | float) and not is_complex:
            shown = str(cell) if isinstance(cell, datetime.date) else cell
            raise ValueError(_holds(shown, "is not a number"))
        if self.dtype.kind in ("float", "complex"):
            fits = not isinstance(value, int) or value.bit_length() < 1000  # float64 ends at 2**1024
        else:
            least, most = (0, 2**64) if self.dtype.name == "uint64" else (-(2**63), 2**63)
            is_whole = isinstance(value, int) or (value.real.is_integer() and abs(value) < _EXACT_FLOATS)
            fits = is_whole and least <= value.real < most
        if not fits:
            raise ValueError(_holds(cell, f"{self.dtype.name} cannot hold"))
        return value

    def _narrowed(self, found: Array) -> tuple[Array, Problems]:
        """A float may lose precision. Any other change of value is a problem."""
        target = arrays.numpy_type(self.dtype)
        if found.dtype == target:
            return found, {}
        with np.errstate(all="ignore"):
            converted = found.astype(target)
            plain = arrays.plain(converted)
            if self.dtype.kind in ("float", "complex"):
                lost = np.isinf(plain)
                if lost.any():
                    lost &= np.isfinite(found)
            else:
                lost = plain != found
                if found.dtype.kind == "f":  # beyond this, digits were lost before we saw the number
                    lost |= np.abs(found) >= 2.0 ** (np.finfo(found.dtype).nmant + 1)
        why = f"{self.dtype.name} cannot hold"
        return converted, {int(row): _holds(found[row].item(), why) for row in np.flatnonzero(lost)}

    def _strings(self, column: Column) -> tuple[Array, Problems]:
        if not isinstance(column, list) and is_text(column.type) and not column.null_count:
            column = pc.ascii_trim(column, " ") if self.trims else column
            return column.cast(pa.large_binary()).to_numpy(zero_copy_only=False), {}
        cells = as_list(column)
        if self.null_is_empty_text:
            cells = ["" if cell is None else cell for cell in cells]
        texts, problems = _convert_each(self._string, cells, b"")
        return arrays.strings(texts, (len(texts),)), problems

    def _string(self, cell: Any) -> bytes:
        if isinstance(cell, bytes):
            return cell
        if cell is None:
            raise ValueError(EMPTY)
        if isinstance(cell, str) or json_bytes.is_base64(cell):
            try:
                return json_bytes.to_bytes(cell.strip(" ") if self.trims and isinstance(cell, str) else cell)
            except InputError as error:
                raise ValueError(_holds(cell, "is neither valid text nor base64")) from error
        if isinstance(cell, int | np.integer | datetime.date) and not isinstance(cell, bool):
            return str(cell).encode()
        if self.is_for_recipe and isinstance(cell, bool | float | np.generic | decimal.Decimal):
            return str(cell).encode()
        raise ValueError(_holds(cell, "is not text"))


def _convert_each(convert: Callable[[Any], T], cells: list[Any], stand_in: T) -> tuple[list[T], Problems]:
    """A cell for which `convert` raises ValueError becomes `stand_in`, and the error is its problem."""
    values, problems = [], {}
    for row, cell in enumerate(cells):
        try:
            values.append(convert(cell))
        except ValueError as error:
            problems[row] = str(error)
            values.append(stand_in)
    return values, problems


def _inside(problem: str) -> str:
    return "has an empty place in its list" if problem == EMPTY else problem


def _flattened(column: pa.Array) -> tuple[pa.Array, tuple[int, ...]]:
    """The values below as many levels of lists as are of one length, and the shape of those levels."""
    shape: tuple[int, ...] = (len(column),)
    while is_list(column.type) and len(column) and not column.null_count:
        lengths = pc.min_max(pc.list_value_length(column)).as_py()
        if lengths["min"] != lengths["max"] or not lengths["max"]:
            break
        column = column.flatten()
        shape += (lengths["max"],)
    return column, shape
