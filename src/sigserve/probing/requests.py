"""Requests from wherever a user keeps them."""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sigserve.codecs.files import checksum, numpy_files, request_files, tfrecord
from sigserve.codecs.files.request_files import Request
from sigserve.errors import InputError

# What Windows and editors leave in a folder, and its notes. A backup would be replayed as a request.
_CLUTTER = re.compile(r"~.*|.*~|.*\.bak|(readme|license)(\.md|\.txt)?|thumbs\.db|desktop\.ini", re.IGNORECASE)


def gather(sources: Iterable[object]) -> list[Request]:
    """Each source is a path, a pattern, `-` for standard input, JSON text, or the inputs themselves."""
    requests = []
    for source in expanded(sources):
        if isinstance(source, str | os.PathLike):
            requests += read(source)
        else:
            requests.append(request_files.from_json(source))
    return requests


def expanded(sources: Iterable[Any]) -> Iterator[Any]:
    """A folder or a pattern stands for its files, in the order of their names, without the hidden ones."""
    for source in sources:
        is_path = isinstance(source, str | os.PathLike)
        if is_path and (os.path.isdir(source) or _is_pattern(os.fspath(source))):
            yield from _files_for(os.fspath(source))
        else:
            yield source


def _is_pattern(source: str) -> bool:
    is_json = source.lstrip().startswith(("{", "["))
    return not is_json and any(mark in source for mark in "*?[") and not os.path.lexists(source)


def _files_for(source: str) -> list[Path]:
    is_folder = os.path.isdir(source)
    matches = [source] if is_folder else sorted(glob.glob(os.path.expanduser(source), recursive=True))
    files = [
        file for match in matches for file in (_files_in(match) if os.path.isdir(match) else [Path(match)])
    ]
    if not files:
        raise InputError(f"{source} holds no requests." if is_folder else f"No file matches {source}.")
    return list(dict.fromkeys(files))


def _files_in(folder: str | os.PathLike[str]) -> list[Path]:
    """An empty file is left out, since a request log's newest may not have its first record yet."""
    names = glob.glob("**", root_dir=folder, recursive=True)
    paths = sorted(Path(folder, name) for name in names if not _CLUTTER.fullmatch(Path(name).name))
    return [path for path in paths if path.is_file() and path.stat().st_size]


def read(source: str | os.PathLike[str]) -> list[Request]:
    if isinstance(source, str) and source.lstrip().startswith(("{", "[")) and not os.path.exists(source):
        return _from_json(os.fsencode(source), "The request")
    if source == "-":
        return _from_json(sys.stdin.buffer.read(), "Standard input")
    path = Path(source)
    try:
        with path.open("rb") as file:
            head = file.read(12)  # a TFRecord starts with 8 bytes of length, and 4 of their checksum
            if numpy_files.is_numpy(head):
                return [Request(None, numpy_files.load(path))]
            if len(head) < 12 or head[8:] != checksum.masked(head[:8]):
                return _from_json(head + file.read(), path)
        records = tfrecord.read_records(path)
        logged = [request for record in records for request in request_files.from_log(record, path)]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    if not logged:
        raise InputError(f"{path} is a TFRecord file with no PredictionLog requests in it.")
    return logged


def _from_json(data: bytes, place: object) -> list[Request]:
    return [request_files.from_json(document) for document in request_files.parse_json(data, place)]
