"""A text file of rows that `sigserve run` feeds to the model's own inputs."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sigserve.cli import console
from sigserve.codecs.arrays import Array
from sigserve.codecs.csv import numerals, whole
from sigserve.codecs.csv.options import Note, WithoutFlags
from sigserve.errors import InputError
from sigserve.model.signature import Signature, TensorSpec
from sigserve.recipes import csv_tables
from sigserve.text import quoted, shorten

# A spreadsheet's errors, such as #N/A and #DIV/0!, start as a comment does.
_COMMENT = re.compile(r"#(?![A-Z]+/[A-Z]\b|[A-Z/0¡¿]+[!?]|#+[,;\t])")


@contextlib.contextmanager
def announced() -> Iterator[list[Note]]:
    """A list for what a reader has to say, which is then printed."""
    notes: list[Note] = []
    yield notes
    for note in notes:
        console.note(note.text)


def columns(path: Path, data: bytes, signature: Signature, strict: bool) -> dict[str, Array]:
    """An input for each column."""
    reading = WithoutFlags(strict=strict)
    with announced() as notes:
        text = whole.decode(str(path), data, reading, notes)
        table = csv_tables.read(str(path), text, signature, reading, sys.maxsize, notes)
    return csv_tables.for_model(table, signature)


def numbers(path: Path, data: bytes, key: str, spec: TensorSpec, signature: Signature, strict: bool) -> Any:
    """For one input. The file may also be as NumPy saves it, with spaces and comments."""
    options = WithoutFlags(strict=strict)
    with announced() as notes:
        lines = whole.decode(str(path), data, options, notes).splitlines()
        text, reading = whole.spaced("\n".join(map(_without_comment, lines)), options)
        matrix = replace(spec, shape=spec.shape if len(spec.shape or ()) > 1 else (-1, 1))
        only_input = replace(signature, inputs={key: matrix})
        table = csv_tables.read(str(path), text, only_input, reading, sys.maxsize, notes)
    rows = [
        [_number(cell, path, line) for cell in row]
        for row, line in zip(table.cells, table.lines, strict=True)
    ]
    if spec.shape is None or len(spec.shape) > 1:
        return rows
    if len(rows) > 1 and table.width > 1:
        raise InputError(
            f"{path} has rows and columns, and the input takes {spec.describe()}. "
            "If these are decimal commas, use points."
        )
    flat = [value for row in rows for value in row]
    return flat[0] if spec.shape == () and len(flat) == 1 else flat


def _without_comment(line: str) -> str:
    return "" if _COMMENT.match(line.lstrip()) else line


def _number(cell: str, path: Path, line: int) -> float:
    try:
        return numerals.parse(cell, "point")
    except ValueError as error:
        found = f"holds {quoted([shorten(cell, 60)])}" if cell else "is empty"
        raise InputError(f"{path}, line {line}: a cell {found}. Give a number in each.") from error
