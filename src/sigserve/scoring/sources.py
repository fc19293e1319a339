"""From what the user names (files, folders, patterns, URLs, standard input) to things that can be read."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import hashlib
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

from sigserve.codecs.csv.options import Note
from sigserve.codecs.files import checksum
from sigserve.errors import Code, InputError
from sigserve.scoring import urls
from sigserve.system.file_stamps import Stamps, stamps_of
from sigserve.system.object_stores import Replaced, is_url
from sigserve.text import count, did_you_mean, quoted

PARTIAL_SUFFIX = ".partial"
_IMAGE = re.compile(r".*\.(jpe?g|jfif|png|gif|bmp|webp|tiff?)", re.IGNORECASE | re.DOTALL)
_NOT_DATA = re.compile(r"[._~].*|readme.*|license.*|thumbs\.db|desktop\.ini", re.IGNORECASE | re.DOTALL)
_IMAGES_PER_SOURCE = 1024
_MOST_CHECKSUMMED_BYTES = 64 << 20


@dataclass(frozen=True)
class File:
    """An input file as it was when the job found it."""

    name: str
    """As messages and results give it."""
    address: str
    size: int
    version: str
    """Changes when the content does: a time of change, an ETag or a checksum."""
    stamps: Stamps = frozenset()
    """Of a file on this machine."""
    read_range: Callable[[str, int, str, int, int], bytes] | None = None
    """For a file elsewhere. It is given the address, size and version, and the start and end to read."""

    def open(self) -> BinaryIO:
        if self.read_range:
            return io.BufferedReader(urls.RangedFile(self._fetch, self.size), 1 << 20)
        return open(self.address, "rb")

    def _fetch(self, start: int, end: int) -> bytes:
        assert self.read_range
        try:
            return self.read_range(self.address, self.size, self.version, start, end)
        except Replaced as error:
            raise self._changed() from error

    def require_unchanged(self) -> None:
        """Call this after a read and before its use. A file elsewhere is checked by each read itself."""
        if self.stamps and stamps_of([self.address]) != self.stamps:
            raise self._changed()

    def _changed(self) -> InputError:
        return InputError(
            f"{self.name} changed while it was scored, so the results would mix its old and new rows. "
            "When nothing writes to it any more, start again with --overwrite.",
            Code.ABORTED,
        )


class Source(NamedTuple):
    """What one reader reads: a file, a run of images, or a table in memory."""

    files: tuple[File, ...] = ()
    are_images: bool = False
    table: Any = None
    """A pandas or Arrow table."""

    @property
    def size(self) -> int:
        return max(sum(file.size for file in self.files), 1)


def find_sources(given: Sequence[str], cleanup: contextlib.ExitStack, notes: list[Note]) -> list[Source]:
    """Temporary copies of pipes and downloads are deleted when `cleanup` closes."""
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
    if path.startswith(("http://", "https://")):
        files = _linked(path, cleanup, notes)
    elif is_url(path):
        files = _in_store(path, notes)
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


def _in_store(url: str, notes: list[Note]) -> list[File]:
    found = urls.expand(url, notes)
    if [each.key for each in found] != [url]:
        named_depth = url.rstrip("/").count("/") + 1
        found = [
            each
            for each in found
            if _is_data(each.key) and not any(map(_is_hidden, each.key.split("/")[named_depth:-1]))
        ]
    return [File(each.key, each.key, each.size, each.tag or "", read_range=urls.read_range) for each in found]


def _linked(url: str, cleanup: contextlib.ExitStack, notes: list[Note]) -> list[File]:
    from sigserve.scoring import links

    name = links.without_secrets(url)
    try:
        if found := links.size_and_tag(url):
            return [File(name, url, *found, read_range=links.read_range)]
        with links.download(url) as body:
            return [_copied(name, body, cleanup)]
    except links.PrivateObject:
        return _in_store(url, notes)


def _is_hidden(folder: str) -> bool:
    """Such as Spark's `_temporary`, whose files repeat rows."""
    return folder.startswith((".", "_"))


def _matches(pattern: str) -> list[str]:
    found = sorted(glob.glob(pattern, recursive=True))
    if not found:
        folder = Path(pattern).parent
        hint = did_you_mean(Path(pattern).name, os.listdir(folder)[:1000]) if folder.is_dir() else ""
        raise InputError(f"There is no file {pattern}.{hint}", Code.NOT_FOUND)
    files: list[str] = []
    for path in found:
        files += _walk(path) if os.path.isdir(path) else [path]
    return list(dict.fromkeys(filter(_is_data, files)))


def _walk(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir():
            is_loop = entry.is_symlink() and Path(folder).resolve().is_relative_to(Path(entry).resolve())
            if not _is_hidden(entry.name) and not is_loop:
                yield from _walk(entry.path)
        elif _is_data(entry.path):
            yield entry.path


def _is_data(name: str) -> bool:
    path = PurePosixPath(name.replace(os.sep, "/"))
    is_photo = _IMAGE.fullmatch(path.name) and not path.name.startswith(".")  # cameras write _DSC0001.JPG
    is_ignored = _NOT_DATA.fullmatch(path.name) and not is_photo
    return not is_ignored and not path.parent.name.endswith(PARTIAL_SUFFIX)


def _local(path: str) -> File:
    address = os.path.abspath(path)
    stamps, status = stamps_of([address]), os.stat(path)
    name = os.fsencode(path).decode(errors="backslashreplace")
    return File(name, address, status.st_size, str(status.st_mtime_ns), stamps)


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
    # Opening a file counts like reading 16 kB, so that very many small files are not all opened.
    by_content = sum(file.size + 16_384 for file in files) <= _MOST_CHECKSUMMED_BYTES
    digest = hashlib.sha256()
    for file in files:
        version = file.version
        if by_content and not is_url(file.address):
            with contextlib.suppress(OSError):  # the reader reports it
                version = content_checksum(file.address)
        digest.update(repr((os.path.basename(file.name), file.size, version)).encode())
    return digest.hexdigest()
