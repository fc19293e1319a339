"""From what the user names (files, folders, patterns, URLs, standard input) to things that can be read."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

from sigserve.errors import Code, InputError
from sigserve.formats import checksum
from sigserve.scoring import urls
from sigserve.scoring.chunks import Note
from sigserve.text import count, did_you_mean, quoted

PARTIAL_SUFFIX = ".partial"
_IMAGE = re.compile(r".*\.(jpe?g|jfif|png|gif|bmp|webp|tiff?)", re.IGNORECASE | re.DOTALL)
_NOT_DATA = re.compile(r"[._~].*|readme.*|license.*|thumbs\.db|desktop\.ini", re.IGNORECASE | re.DOTALL)
_IMAGES_PER_SOURCE = 1024
_MOST_CHECKSUMMED_BYTES = 64 << 20


@dataclass(frozen=True)
class File:
    name: str
    """As messages and results give it."""
    address: str
    size: int
    version: str
    """Changes when the content does: a time of change, an ETag or a checksum."""

    def open(self) -> BinaryIO:
        return (
            urls.open_url(self.address, self.size) if urls.is_url(self.address) else open(self.address, "rb")
        )


class Source(NamedTuple):
    """What one reader reads: a file, a run of images, or a table in memory."""

    files: tuple[File, ...] = ()
    are_images: bool = False
    table: Any = None

    @property
    def size(self) -> int:
        return max(sum(file.size for file in self.files), 1)


def find_sources(given: Sequence[str], cleanup: contextlib.ExitStack, notes: list[Note]) -> list[Source]:
    """`cleanup` comes to hold the copies of pipes."""
    files = []
    for item in given:
        try:
            files += _expand(item, cleanup, notes)
        except OSError as error:
            raise unreadable(error.filename or item, error) from error
    images = [file for file in files if _IMAGE.fullmatch(file.name)]
    if not images:
        return [Source((file,)) for file in files]
    if others := [file.name for file in files if not _IMAGE.fullmatch(file.name)]:
        text = f"Only images are scored, and not the {count(len(others), 'other file')}: {quoted(others, 3)}."
        notes.append(Note("not images", text))
    starts = range(0, len(images), _IMAGES_PER_SOURCE)
    return [Source(tuple(images[start : start + _IMAGES_PER_SOURCE]), are_images=True) for start in starts]


def unreadable(name: object, error: OSError) -> InputError:
    return InputError(f"{name} cannot be read: {error.strerror or error}.", Code.NOT_FOUND)


def _expand(item: str, cleanup: contextlib.ExitStack, notes: list[Note]) -> list[File]:
    if item == "-":
        return [_copied("standard input", sys.stdin.buffer, cleanup)]
    path = os.path.expanduser(item.removeprefix("file://"))
    if urls.is_url(path):
        found = [File(url, url, size, version) for url, size, version in urls.expand(path)]
        files = found if [file.name for file in found] == [path] else [f for f in found if _is_data(f.name)]
    elif os.path.isdir(path):
        files = list(map(_local, _walk(path)))
    elif os.path.isfile(path):
        files = [_local(path)]
    elif os.path.exists(path):
        with open(path, "rb") as pipe:
            files = [_copied(path, pipe, cleanup)]
    else:
        files = list(map(_local, _matches(path)))
    if not files:
        raise InputError(f"{item} holds no files to score.", Code.NOT_FOUND)
    return files


def _matches(pattern: str) -> list[str]:
    found = sorted(glob.glob(pattern, recursive=True))
    if not found:
        folder = Path(pattern).parent
        hint = did_you_mean(Path(pattern).name, os.listdir(folder)[:1000]) if folder.is_dir() else ""
        raise InputError(f"There is no file {pattern}.{hint}", Code.NOT_FOUND)
    files = (file for path in found for file in (_walk(path) if os.path.isdir(path) else [path]))
    return list(dict.fromkeys(filter(_is_data, files)))


def _walk(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir():
            is_loop = entry.is_symlink() and Path(folder).resolve().is_relative_to(Path(entry).resolve())
            if not entry.name.startswith((".", "_")) and not is_loop:
                yield from _walk(entry.path)
        elif _is_data(entry.path):
            yield entry.path


def _is_data(name: str) -> bool:
    path = PurePosixPath(name.replace(os.sep, "/"))
    is_photo = _IMAGE.fullmatch(path.name) and not path.name.startswith(".")  # cameras write _DSC0001.JPG
    return not path.parent.name.endswith(PARTIAL_SUFFIX) and bool(
        is_photo or not _NOT_DATA.fullmatch(path.name)
    )


def _local(path: str) -> File:
    status = os.stat(path)
    name = os.fsencode(path).decode(errors="backslashreplace")
    return File(name, os.path.abspath(path), status.st_size, str(status.st_mtime_ns))


def _copied(name: str, pipe: BinaryIO, cleanup: contextlib.ExitStack) -> File:
    """A pipe is copied, since Parquet and Excel are read from the end, and --resume compares the content."""
    path = os.path.join(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sigserve-")), "input")
    with open(path, "wb") as copy:
        shutil.copyfileobj(pipe, copy, 1 << 20)
    return dataclasses.replace(_local(path), name=name, version=content_checksum(path))


def content_checksum(path: str | Path) -> str:
    crc = 0
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            crc = checksum.extend(crc, block)
    return f"{crc:08x}"


def fingerprint(sources: Sequence[Source]) -> str:
    """By content, unless that would take a noticeable time. Then by size and time of change."""
    files = [file for source in sources for file in source.files]
    by_content = sum(file.size + 16_384 for file in files) <= _MOST_CHECKSUMMED_BYTES
    digest = hashlib.sha256()
    for file in files:
        version = file.version
        if by_content and not urls.is_url(file.address):
            with contextlib.suppress(OSError):  # the reader reports it
                version = content_checksum(file.address)
        digest.update(repr((os.path.basename(file.name), file.size, version)).encode())
    return digest.hexdigest()
