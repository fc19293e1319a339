"""Read the arguments of `sigserve run` that are raw input: photos, sentences and rows."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sigserve import text
from sigserve.cli.run_tables import announced
from sigserve.codecs.csv import whole
from sigserve.codecs.csv.options import ReadOptions, WithoutFlags
from sigserve.codecs.files import images, numpy_files, uploads
from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.model.signature import Signature
from sigserve.recipes import csv_tables, raw_values
from sigserve.recipes.discovery import Discovery

_EXPRESSION_STARTS = ("np.", "numpy.")
_DATA_FILE = re.compile(r"\S+\.(npy|npz|jsonl?|txt|csv|jpe?g|png|gif|bmp|webp|tiff?)", re.IGNORECASE)


def read_raw(items: Sequence[str], found: Discovery, own: Signature, strict: bool) -> Any:
    """None if the arguments are the model's own inputs."""
    takes, reading = found.takes, WithoutFlags(strict=strict)
    if takes == "tensor" or any("=" in item and item.partition("=")[0] in own.dense_inputs for item in items):
        return None
    if takes == "table":
        return _table(items, found.pipeline.signature if found.pipeline else own, own, reading)
    sources = [item if os.path.isfile(item) else item.removeprefix(f"{takes}=") for item in items]
    values = [_photo(item) if takes == "image" else _sentences(item, reading) for item in sources]
    return [each for some in values for each in some] if all(values) else None


def read_untyped(items: Sequence[str], own: Signature) -> dict[str, Any]:
    """For a `preprocess` hook, as a batch: JSON as it is, and otherwise the text or the bytes of the file."""
    given = {}
    for item in items:
        key, _, source = item.partition("=")
        if not (source and key.isidentifier()) or os.path.isfile(item):
            key, source = next(iter(own.inputs)) if len(own.inputs) == 1 else "inputs", item
        if key in given:
            raise InputError(f"Input {text.quoted([key])} is given twice.")
        content = _file_content(source)
        if content is not None and numpy_files.is_numpy(content):
            given[key] = numpy_files.load(Path(source.removeprefix("@")))
            continue
        value = _json_or(source if content is None else content)
        given[key] = value if isinstance(value, list) else [value]
    return given


def _file_content(item: str) -> bytes | None:
    """None if the argument names no file. One that looks like a file's name has to exist."""
    path = os.path.expanduser(item.removeprefix("@"))
    if not (os.path.isfile(path) or _DATA_FILE.fullmatch(item)):
        return None
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def _json_or(source: str | bytes) -> Any:
    try:
        return json.loads(source)
    except (ValueError, RecursionError):
        return source


def _photo(item: str) -> list[bytes]:
    if os.path.isdir(item):
        raise InputError(f"{item} is a folder. Name its photos, or give the folder to `sigserve score`.")
    content = _file_content(item)
    return [content] if content and images.is_image(content) else []


def _sentences(item: str, reading: ReadOptions) -> list[str]:
    """A file is one text, and a CSV has one in each row. JSON numbers and NumPy are the model's own input."""
    content = _file_content(item)
    if item.startswith(_EXPRESSION_STARTS) or (content and numpy_files.is_numpy(content)):
        return []
    if content and images.is_image(content):
        raise InputError(f"{item} is an image, and the model takes text.")
    source = item if content is None else text.decode(content, "replace")
    value = _json_or(source)
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return value
    is_numbers = content is not None and not re.search(r"[^\d\s,;.]", source)
    if is_numbers or isinstance(value, list | dict):
        return []
    if content is None:
        return [source]
    part = uploads.Part(content, file_name=item)
    with announced() as notes:
        return uploads.sentences_of(part, sys.maxsize, reading, notes) if part.is_csv else [source]


def _table(items: Sequence[str], signature: Signature, own: Signature, reading: ReadOptions) -> Any:
    if all(re.match(r"[^=\[{(]+=", item) and not os.path.isfile(item) for item in items):
        cells = dict(item.split("=", 1) for item in items)
        if len(cells) < len(items):
            raise InputError("A column is given twice. Give each once, as NAME=VALUE.")
        return {name: _json_or(cell) if cell.startswith("[") else cell for name, cell in cells.items()}
    if len(items) > 1:
        return [[_number_or(item) for item in items]]
    content = _file_content(items[0])
    if content is not None and numpy_files.is_numpy(content):
        return numpy_files.load(Path(items[0].removeprefix("@")))
    source = items[0] if content is None else text.decode(content, "replace")
    if source.lstrip().startswith(("[", "{", "(", *_EXPRESSION_STARTS)):
        value = _json_or(source)
        return None if isinstance(value, str) else value
    file = "The row" if content is None else items[0]
    with announced() as notes:
        if content is not None:
            source = whole.decode(file, content, reading, notes)
        if content is None or raw_values.width_of(signature) > 1:
            source, reading = whole.spaced(source, reading)
        table = csv_tables.read(file, source, signature, reading, sys.maxsize, notes, own.inputs)
    return _as_values(table, signature)


def _as_values(table: raw_values.Table, signature: Signature) -> Any:
    """Rows, or a dict of columns. They may turn out to be for the model itself, which takes no text."""
    if not table.names:
        return [list(map(_number_or, row)) for row in table.cells]
    texts = {table.place_of(key) for key, spec in signature.inputs.items() if spec.dtype is dtypes.STRING}
    return {
        name: list(cells if place in texts else map(_number_or, cells))
        for place, (name, cells) in enumerate(zip(table.names, table.cells.T, strict=True))
    }


def _number_or(cell: str) -> Any:
    """A number only if it is written as one would be, so that the category "007" stays as it is."""
    value = _json_or(cell)
    return value if type(value) in (int, float) else cell
