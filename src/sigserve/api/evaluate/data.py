"""Labelled examples, from a folder for each class or from a table, as sources that scoring can read."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sigserve import text
from sigserve.api.evaluate.results import Skipped
from sigserve.codecs.csv.names import fold, named
from sigserve.codecs.csv.options import ReadOptions
from sigserve.errors import InputError
from sigserve.scoring.chunks import Chunk, as_list
from sigserve.scoring.columns import binding
from sigserve.scoring.plan import is_file_content
from sigserve.scoring.readers import detect
from sigserve.scoring.sources import Source, unreadable
from sigserve.text import count, quoted

MOST_CLASSES = 50_000
MOST_FILE_BYTES = 1 << 28
_BYTES_PER_LOT = 1 << 25
_FILES_PER_LOT = 256
_PHOTO = re.compile(r"\.(jpe?g|jfif|png|gif|bmp|webp|tiff?)\s*$", re.IGNORECASE)
_TABLE = re.compile(r"\.([ct]sv|parquet|jsonl|xlsx|np[yz])(\.gz)?$", re.IGNORECASE)
_CLUTTER = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini", re.IGNORECASE | re.DOTALL)
_LABEL_NAMES = (
    {"label", "labels", "target", "y"},
    {"class", "classname", "category", "sentiment", "outcome"},
)


class LabelledFile(NamedTuple):
    """A photo or a text, and its class."""

    path: str
    label: str


@dataclass(frozen=True, kw_only=True)
class Data:
    """Either `files`, or `tables` with a `label_column`. Examples are numbered from 0, in their order."""

    size: int
    classes: Sequence[str]
    """The labels in the order in which they first appear. Cut off at one more than MOST_CLASSES."""
    files: Sequence[LabelledFile] = ()
    tables: Sequence[Source] = ()
    label_column: str = ""
    """Empty for a folder for each class."""
    are_photos: bool = False
    strays: Sequence[Skipped] = field(default=())


class Lot(NamedTuple):
    """Some files as a table of one column."""

    source: Source
    numbers: list[int]
    faults: dict[int, str]
    """By position in the lot."""


def class_folders(root: Path) -> Data | None:
    """None if the folder has no subfolders, or is one table in several files."""
    try:
        entries = sorted(name for name in os.listdir(root) if not _CLUTTER.fullmatch(name))
        folders = [name for name in entries if (root / name).is_dir()]
        files = [LabelledFile(path, _as_text(name)) for name in folders for path in _files_in(root / name)]
    except OSError as error:
        raise unreadable(error.filename or root, error) from error
    if not files or any(_TABLE.search(file.path) for file in files[:1]):
        return None
    photos = sum(bool(_PHOTO.search(file.path)) for file in files)
    texts = sum(file.path.lower().endswith(".txt") for file in files)
    loose = [root / name for name in entries if name not in folders]
    reason = "It is in no class's folder."
    return Data(
        size=len(files),
        classes=list(map(_as_text, folders)),
        files=files,
        are_photos=photos >= max(texts, 1),
        strays=[Skipped(place=_as_text(str(path)), reason=reason) for path in loose if _is_example(path)],
    )


def _is_example(path: Path) -> bool:
    is_note = path.stem.lower() in ("readme", "license", "labels", "classes")
    return not is_note and (bool(_PHOTO.search(path.name)) or path.suffix.lower() == ".txt")


def _files_in(folder: Path) -> Iterator[str]:
    for name in sorted(os.listdir(folder)):
        path = folder / name
        if _CLUTTER.fullmatch(name):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _files_in(path)
        else:
            yield str(path)


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def place_of(file: LabelledFile) -> str:
    return _as_text(file.path)


def lots(data: Data, numbers: Collection[int] | None, encoding: str | None) -> Iterator[Lot]:
    """The files with these numbers, or all, a few at a time."""
    chosen: list[int] = []
    cells: list[bytes | str] = []
    faults: dict[int, str] = {}
    wanted = range(data.size) if numbers is None else sorted(numbers)
    for number in wanted:
        try:
            content = _content(data.files[number].path)
            cells.append(content if data.are_photos else _decoded(content, encoding))
        except InputError as error:
            faults[len(cells)] = error.message
            cells.append(b"" if data.are_photos else "")
        chosen.append(number)
        if number == wanted[-1] or len(cells) == _FILES_PER_LOT or sum(map(len, cells)) > _BYTES_PER_LOT:
            yield Lot(Source(table=pa.table({"image" if data.are_photos else "text": cells})), chosen, faults)
            chosen, cells, faults = [], [], {}


def _content(path: str) -> bytes:
    if not os.path.isfile(path):
        raise InputError("There is no such file.")
    try:
        if os.path.getsize(path) > MOST_FILE_BYTES:
            raise InputError(f"The file is larger than {MOST_FILE_BYTES:,} bytes.")
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror or error}.") from error


def _decoded(content: bytes, encoding: str | None) -> str:
    try:
        return content.decode(text.marked_encoding(content) or encoding or "utf-8").replace("\r\n", "\n")
    except UnicodeError as error:
        raise InputError(f"It is not text in {encoding or 'UTF-8'}. Name another with --encoding.") from error


def first_rows(source: Source, reading: ReadOptions) -> Chunk:
    with contextlib.closing(detect.read(source, reading)) as chunks:
        return next(chunks)


def find_label_column(
    first: Chunk, given: str | None, reading: ReadOptions, say: Callable[[str], None]
) -> str:
    if given is not None:
        found = binding.select([given], first, "--label-column")
        if len(found) != 1:
            raise InputError(f"--label-column takes one column, and names {count(len(found), 'column')}.")
        return found[0]
    names = named(first.columns)
    if first.files or len(names) < 2:
        raise InputError(
            f"{first.file} has no label. Give a folder with a subfolder for each class, or a table with a "
            "column of labels beside the inputs."
        )
    for usual in _LABEL_NAMES:
        match [name for name in names if fold(name) in usual]:
            case [name]:
                say(f"The column {quoted([name])} holds the labels. For another, pass --label-column.")
                return name
            case [_, _, *_] as several:
                raise InputError(f"{quoted(several)} could each hold the labels. Choose with --label-column.")
    guess = f"The last column, {quoted(names[-1:])}, is taken for the labels. Choose with --label-column."
    say(reading.guess(guess))
    return names[-1]


def label_text(cell: Any) -> str:
    """Empty for a missing label. 3.0 is "3", and a one-hot list is the number of its 1."""
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    if isinstance(cell, list) and len(cell) == 1:
        return label_text(cell[0])
    if isinstance(cell, list) and cell.count(1) == 1 and cell.count(0) == len(cell) - 1:
        return str(cell.index(1))
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    written = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", written.strip())


def _columns(tables: Sequence[Source], names: Sequence[str], reading: ReadOptions) -> Iterator[list[Any]]:
    """For each chunk, its source and then the cells of these columns."""
    reading = replace(reading, needed=frozenset(map(fold, names)))
    for source in tables:
        for chunk in detect.read(source, reading):
            found = [binding.find_column(name, chunk.columns, chunk.file) for name in names]
            if None in found and not chunk.is_keyed:
                raise InputError(f"{chunk.file} has no column {quoted([names[found.index(None)]])}.")
            yield [source, *(as_list(chunk.columns[name]) if name else [None] * len(chunk) for name in found)]


def labelled_rows(tables: Sequence[Source], first: Chunk, label_column: str, reading: ReadOptions) -> Data:
    classes: dict[str, None] = {}
    size = 0
    for _, cells in _columns(tables, [label_column], reading):
        size += len(cells)
        if len(classes) <= MOST_CLASSES:
            classes |= dict.fromkeys(filter(None, map(label_text, cells)))
    has_files = any(is_file_content(cell) for name in first.columns for cell in binding.sample(first, name))
    listed = list(classes)[: MOST_CLASSES + 1]
    return Data(size=size, classes=listed, tables=tables, label_column=label_column, are_photos=has_files)


def path_columns(first: Chunk) -> list[str]:
    """Those whose first cells mostly name photos."""

    def names_photos(name: str) -> bool:
        cells = binding.sample(first, name)
        return 2 * sum(isinstance(cell, str) and bool(_PHOTO.search(cell)) for cell in cells) > len(cells)

    return list(filter(names_photos, first.columns))


def listed_photos(
    tables: Sequence[Source], path_column: str, label_column: str, folder: Path | None, reading: ReadOptions
) -> Data:
    """Without a `folder`, a path starts at its table's folder, or else at the current one."""
    files = []
    for source, paths, labels in _columns(tables, [path_column, label_column], reading):
        start = folder or (Path(source.files[0].name).parent if source.files else Path())
        for cell, label in zip(paths, labels, strict=True):
            path = str(cell or "").strip().replace("\\", "/")
            if folder or os.path.isfile(start / path) or not os.path.isfile(path):
                path = str(start / path)
            files.append(LabelledFile(path, label_text(label)))
    if files and not any(os.path.isfile(file.path) for file in files):
        raise InputError(
            f"None of the photos in the column {quoted([path_column])} exists, such as {files[0].path}. "
            "Name the folder in which their paths start with --photos."
        )
    classes = list(dict.fromkeys(file.label for file in files if file.label))
    return Data(size=len(files), classes=classes, files=files, label_column=label_column, are_photos=True)
