"""The training data, read with the options that the script gives pandas or NumPy."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sigserve.formats.scripts.values import Call, Value, is_plain, verb
from sigserve.recipes.step import RecipeError
from sigserve.recipes.steps.tables import EMPTY_WORDS
from sigserve.system import installation
from sigserve.text import count, marked_encoding, reads_as_float

Key = str | int
SAMPLE_BYTES, MOST_BYTES = 2**20, 2**30
READERS = ("read_csv", "read_table", "read_excel", "read_parquet", "loadtxt", "genfromtxt")
_EXCEL = (".xlsx", ".xls", ".xlsm", ".ods")


@dataclass(eq=False)
class Data:
    """Columns of text. An empty cell is ""."""

    path: Path
    columns: dict[Key, list[str]]
    length: int
    is_whole: bool

    def words_in(self, key: Key) -> list[str]:
        """The different cells that are no numbers."""
        return [cell for cell in dict.fromkeys(self.columns[key]) if cell and not reads_as_float(cell)]


@dataclass
class DataFiles:
    """Without `--fit-on`, the start of the file that the script names only shows which columns there are."""

    fit_on: Path | None = None
    skips_unknown: bool = False
    """Whether the user's data has been through the operations that a recipe cannot do."""
    _read: dict[tuple[Path, str], Data | None] = field(default_factory=dict)

    def read(self, call: Call | None, nearby: Path | None) -> Data | None:
        path = self.fit_on or nearby
        if path is None:
            return None
        options = _options(call) if call else {}
        key = (path, repr(options))
        if key not in self._read:
            try:
                self._read[key] = _read(path, options, MOST_BYTES if self.fit_on else SAMPLE_BYTES)
                if self.fit_on and path.stat().st_size > MOST_BYTES:
                    raise ValueError("it is larger than 1 GiB")
            except (OSError, ValueError, LookupError, TypeError, csv.Error) as error:
                if self.fit_on:
                    cause = error.strerror if isinstance(error, OSError) else error
                    remedy = "Give the table that the script read, as CSV, Excel or Parquet."
                    raise RecipeError(f"--fit-on {path} cannot be read: {cause}. {remedy}") from error
                self._read[key] = None
        return self._read[key]


def _options(call: Call) -> dict[str, Value]:
    options = {name: value for name, value in call.kwargs.items() if is_plain(value)}
    if len(call.args) > 1 and isinstance(call.args[1], str) and verb(call) == "read_csv":
        options["sep"] = call.args[1]
    if call.name.startswith("numpy."):
        skipped = options.get("skip_header", options.get("skiprows"))
        return {"sep": r"\s+", **options, "header": None, "skiprows": skipped}
    return {"sep": "\t", **options} if verb(call) == "read_table" else options


def _read(path: Path, options: dict[str, Value], most: int) -> Data:
    is_whole = path.stat().st_size <= most
    is_text = path.suffix.lower() not in (*_EXCEL, ".parquet")
    if not is_text:
        if not is_whole:
            raise ValueError("it is too large")
        rows = _binary_rows(path, options.get("sheet_name", 0))
    else:
        with path.open("rb") as file:
            rows = _text_rows(file.read(most), options)
        rows = rows if is_whole else rows[:-1]
    skipped = options.get("skiprows") or 0
    rows = [row for row in rows[int(skipped) :] if len(row) > 1 or "".join(row).strip()]
    names = options.get("names")
    header = options.get("header", None if names else 0)
    if header is not None and rows:
        at = 0 if header == "infer" else int(header)
        names = names or _unique(rows[at])
        rows = rows[at + 1 :]
    rows = rows[: options.get("nrows")]
    if not rows:
        raise ValueError("it has no rows")
    keys: list[Key] = list(names or range(len(rows[0])))
    if long := next((row for row in rows if len(row) > len(keys)), None):
        raise ValueError(f"a row has {count(len(long), 'cell')}, and there are {count(len(keys), 'column')}")
    extra = options.get("na_values", [])
    empty = EMPTY_WORDS | set(map(str, extra if isinstance(extra, list | tuple) else [extra]))
    columns = {
        key: [row[at] if at < len(row) and row[at] not in empty else "" for row in rows]
        for at, key in enumerate(keys)
        if _is_used(at, key, options)
    }
    if is_text and ("decimal" in options or "thousands" in options):
        columns = {key: _with_decimal_points(cells, options) for key, cells in columns.items()}
    return Data(path, columns, len(rows), is_whole)


def _with_decimal_points(cells: list[str], options: dict[str, Value]) -> list[str]:
    """pandas leaves a column as it is unless all its cells are numbers."""
    thousands, decimal = options.get("thousands") or "", options.get("decimal") or "."
    plain = [cell.replace(thousands, "").replace(decimal, ".") for cell in cells]
    return plain if all(map(reads_as_float, filter(None, plain))) else cells


def _is_used(position: int, key: Key, options: dict[str, Value]) -> bool:
    index, chosen = options.get("index_col", False), options.get("usecols")
    if index is not False and index in (position, key):
        return False
    return chosen is None or position in chosen or key in chosen


def _unique(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for position, name in enumerate(header):
        name = name or f"Unnamed: {position}"
        names[f"{name}.{position}" if name in names else name] = None
    return list(names)


def _text_rows(content: bytes, options: dict[str, Value]) -> list[list[str]]:
    encoding = marked_encoding(content) or options.get("encoding") or "utf-8"
    text = content.decode(encoding, "replace")
    if "\0" in text:
        raise ValueError("it is not text")
    separator = options.get("delimiter") or options.get("sep") or ","
    if separator == "\n":
        return [[line] for line in text.splitlines()]
    if options.get("delim_whitespace") or separator in (r"\s+", r"\s"):
        return [line.split() for line in text.splitlines()]
    if re.fullmatch(r".\\s\*|. ", separator):
        separator, options = separator[0], {"skipinitialspace": True}
    lines = io.StringIO(text, newline="")
    skips, quoting = bool(options.get("skipinitialspace")), options.get("quoting", 0)
    return list(
        csv.reader(lines, delimiter=separator.replace(r"\t", "\t"), skipinitialspace=skips, quoting=quoting)
    )


def _binary_rows(path: Path, sheet: Key) -> list[list[str]]:
    rows: Iterable[Iterable[object]]
    if path.suffix.lower() == ".parquet":
        installation.require("pyarrow", f"Reading {path.name}", RecipeError)
        import pyarrow.parquet

        table = pyarrow.parquet.read_table(path)
        rows = [table.column_names, *zip(*table.to_pydict().values(), strict=True)]
    else:
        installation.require("python_calamine", f"Reading {path.name}", RecipeError)
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            book = CalamineWorkbook.from_path(str(path))
            chosen = (
                book.get_sheet_by_name(sheet) if isinstance(sheet, str) else book.get_sheet_by_index(sheet)
            )
        except CalamineError as error:
            raise ValueError(error) from error
        rows = chosen.to_python()
    return [["" if cell is None else str(cell) for cell in row] for row in rows]
