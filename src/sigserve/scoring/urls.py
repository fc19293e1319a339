"""Files in object stores. Credentials and endpoints come from each store's usual environment variables."""

from __future__ import annotations

import contextlib
import glob
import io
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, BinaryIO

from sigserve import object_stores
from sigserve.errors import Code, InputError

_URL = re.compile(r"[a-z][a-z0-9+]+://")


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def _store(root: str) -> Any:
    return object_stores.client(root, InputError, retries=5, retry_seconds=60)


@contextlib.contextmanager
def _explaining(url: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # obstore's own, and several built-in ones
        cause = object_stores.reason(error)
        raise InputError(
            f"{url} cannot be reached: {cause}. Check the URL, and the store's environment variables.",
            Code.UNAVAILABLE,
        ) from error


def exists(url: str) -> bool:
    root, key = object_stores.split(url)
    with _explaining(url):
        return _head(root, key) is not None


def _head(root: str, key: str) -> Any:
    try:
        return _store(root).head(key)
    except FileNotFoundError:
        return None


def expand(url: str) -> list[tuple[str, int, str]]:
    """The URL, size and version of an object, of those below a prefix, or of those that fit a pattern."""
    root, key = object_stores.split(url)
    with _explaining(url):
        if key and not key.endswith("/") and (found := _head(root, key)):
            return [(url, found["size"], _version(found))]
        if root.startswith("http"):
            raise InputError(f"There is no file {url}.", Code.NOT_FOUND)
        pattern = key.strip("/").split("/") if key.strip("/") else []
        fixed = next((depth for depth, part in enumerate(pattern) if glob.has_magic(part)), len(pattern))
        listed = [entry for page in _store(root).list("/".join(pattern[:fixed])) for entry in page]
    return sorted(
        (f"{root}/{entry['path']}", entry["size"], _version(entry))
        for entry in listed
        if entry["size"] and _fits(entry["path"].split("/"), pattern)  # an empty object marks a folder
    )


def _version(entry: Any) -> str:
    return str(entry["e_tag"] or entry["last_modified"])


def _fits(parts: list[str], pattern: list[str]) -> bool:
    """Whether the pattern matches a key, or a folder that holds it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or _fits(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


class _Ranges(io.RawIOBase):
    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self._size)

    def _take(self, most: int) -> bytes:
        root, key = object_stores.split(self._url)
        end = min(self._position + most, self._size)
        if end <= self._position:
            return b""
        with _explaining(self._url):
            data = bytes(_store(root).get_range(key, start=self._position, end=end))
        self._position += len(data)
        return data


def open_url(url: str, size: int) -> BinaryIO:
    return io.BufferedReader(_Ranges(url, size), 1 << 20)


def upload(path: Path, url: str) -> None:
    root, key = object_stores.split(url)
    with _explaining(url):
        _store(root).put(key, path)


def delete(url: str) -> None:
    root, key = object_stores.split(url)
    with _explaining(url), contextlib.suppress(FileNotFoundError):
        _store(root).delete(key)
