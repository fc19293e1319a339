"""Files in object stores. Credentials and endpoints come from each store's usual environment variables."""

from __future__ import annotations

import contextlib
import glob
import io
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sigserve.codecs.csv.options import Note
from sigserve.errors import Code, InputError
from sigserve.system import object_stores, store_listing
from sigserve.system.object_stores import Object, Replaced
from sigserve.system.store_listing import Gap

_DATA_NAME = re.compile(
    r"\.([ct]sv|jsonl?|ndjson|parquet|pq|np[yz]|tfrecords?|xlsx?|ods|jpe?g|png|gif|bmp|webp|tiff?)(\.\w+)?$",
    re.IGNORECASE,
)


@contextlib.contextmanager
def _connected(url: str) -> Iterator[tuple[Any, str]]:
    """The obstore client for a URL, and its key. What fails in the block is reported with the URL."""
    bucket, key = object_stores.split(url)
    try:
        yield object_stores.client(bucket, InputError, retries=5, retry_seconds=60), key
    except (InputError, Replaced):
        raise
    except Exception as error:  # obstore's own, and several built-in ones
        cause = object_stores.reason(error)
        raise InputError(
            f"{url} cannot be reached: {cause}. Check the URL, and the store's environment variables.",
            Code.UNAVAILABLE,
        ) from error


def exists(url: str) -> bool:
    with _connected(url) as (store, key):
        return object_stores.head(store, key) is not None


def stamp(url: str) -> list[Any]:
    """The size and version of an object."""
    with _connected(url) as (store, key):
        found = object_stores.described(store.head(key))
    return [found.size, found.tag or found.changed]


def expand(url: str, notes: list[Note]) -> list[Object]:
    """An object, those below a prefix, or those that fit a pattern. Their keys are whole URLs."""
    root, _ = object_stores.split(url)
    with _connected(url) as (store, key):
        if key and not key.endswith("/") and (found := object_stores.head(store, key)):
            return [found._replace(key=url)]
        if root.startswith("http"):
            raise InputError(f"There is no file {url}.", Code.NOT_FOUND)
        pattern = key.strip("/").split("/") if key.strip("/") else []
        fixed = next((depth for depth, part in enumerate(pattern) if glob.has_magic(part)), len(pattern))
        listing = store_listing.list_files(store, "/".join(pattern[:fixed]))
    notes += (_gap_note(url, gap) for gap in listing.gaps if _reaches(gap.folder.split("/"), pattern))
    return sorted(
        each._replace(key=f"{root}/{each.key}")
        for each in listing.objects
        if each.size and _fits(each.key.split("/"), pattern)  # an empty object marks a folder
    )


def _gap_note(url: str, gap: Gap) -> Note:
    """A stray log is passed over, but rows must not be."""
    if gap.hides_plain_names or _DATA_NAME.search(gap.odd_key):
        raise InputError(f"{url}: {gap.describe()} Rename that key, or name the files to score.")
    return Note(f"gap {gap.folder}", f"{url}: {gap.describe()} It is not scored.")


def _reaches(folder: list[str], pattern: list[str]) -> bool:
    """Whether the pattern could match something in a folder."""
    if not any(folder) or not pattern or pattern[0] == "**":
        return True
    return fnmatchcase(folder[0], pattern[0]) and _reaches(folder[1:], pattern[1:])


def _fits(parts: list[str], pattern: list[str]) -> bool:
    """Whether the pattern matches a key, or a folder that holds it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or _fits(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


class RangedFile(io.RawIOBase):
    """The raw file that `io.BufferedReader` needs, over a function that fetches the bytes from start to end.

    `obstore.open_reader` will not do: it sends no If-Match, so it could mix two versions of an object.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size = fetch, size
        self._position = 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        data = self._fetch(self._position, end) if end > self._position else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        """In one request. The inherited method would make one for every few kilobytes."""
        return self.read(max(self._size - self._position, 0))


def read_range(url: str, size: int, tag: str, start: int, end: int) -> bytes:
    """Raises Replaced unless the object still has this size and ETag."""
    with _connected(url) as (store, key):
        return object_stores.read_range(store, key, size, tag, start, end)


def upload(path: Path, url: str) -> None:
    with _connected(url) as (store, key):
        store.put(key, path)


def delete(url: str) -> None:
    with _connected(url) as (store, key), contextlib.suppress(FileNotFoundError):
        store.delete(key)
