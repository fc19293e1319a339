"""Tell what kind of file something is from its content, never from its name.

This knows containers, and what people give in place of a model. Models are recognised by their readers.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from enum import StrEnum
from pathlib import Path

from sigserve import text
from sigserve.formats.checkpoint import sstable
from sigserve.protos.wire import walk_fields

_HEAD_SIZE = 16384
_LARGEST_LFS_POINTER = 1024
_FIRST_TEXT_FIELD = re.compile(r"(?:\s+|#.*)*+([a-z_]+)\s*[:{<]")
_WEB_PAGE = re.compile(r"\s*(<!doctype html|<html|<\?xml|<head)", re.IGNORECASE)


class Content(StrEnum):
    """Each value completes the sentence "The file is ..."."""

    TABLE = "a checkpoint table"
    CHECKPOINT_STATE = "a list of checkpoints"
    SERVER_CONFIG = "a model server configuration"
    HDF5 = "an HDF5 file"
    ZIP = "a zip archive"
    TAR = "a tar archive"
    COMPRESSED = "a compressed file"
    LFS_POINTER = "a Git LFS pointer"
    WEB_PAGE = "a web page"
    PICKLE = "a Python pickle, as PyTorch and scikit-learn write"
    EMPTY = "empty"
    UNKNOWN = "in no format that TensorFlow writes"


ARCHIVES = frozenset({Content.ZIP, Content.TAR, Content.COMPRESSED})
FAILED_DOWNLOADS = frozenset({Content.LFS_POINTER, Content.WEB_PAGE, Content.EMPTY})

# Each is an offset, the bytes that are found there, and what they mean.
_MAGIC = (
    (0, b"\x89HDF\r\n\x1a\n", Content.HDF5),
    (0, b"PK\x03\x04", Content.ZIP),
    (0, b"\x1f\x8b", Content.COMPRESSED),
    (0, b"BZh", Content.COMPRESSED),
    (0, b"\xfd7zXZ\x00", Content.COMPRESSED),
    (257, b"ustar", Content.TAR),
    (0, b"version https://git-lfs", Content.LFS_POINTER),
    (0, (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), Content.PICKLE),
)
_BY_TEXT_FIELD = {
    "model_checkpoint_path": Content.CHECKPOINT_STATE,
    "model_config_list": Content.SERVER_CONFIG,
}


class File:
    """What a reader recognises a file by.

    `head` is its first 16 KiB, `text` the same decoded as far as it can be, and `content` its general kind.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self.head = file.read(_HEAD_SIZE)
            file.seek(max(os.fstat(file.fileno()).st_size - len(sstable.MAGIC), 0))
            self._tail = file.read(len(sstable.MAGIC))
        self.text = text.decode(self.head, "replace")
        self.content = self._content()

    def first_text_field(self) -> str:
        """The name of the first field, if the file is in protobuf's text format."""
        found = _FIRST_TEXT_FIELD.match(self.text)
        return found[1] if found else ""

    def _content(self) -> Content:
        if not self.head:
            return Content.EMPTY
        for offset, magic, content in _MAGIC:
            if self.head.startswith(magic, offset):
                return content
        if self._tail == sstable.MAGIC:
            return Content.TABLE
        if _WEB_PAGE.match(self.text):
            return Content.WEB_PAGE
        return _BY_TEXT_FIELD.get(self.first_text_field(), Content.UNKNOWN)


def sniff(path: Path) -> Content:
    return File(path).content


def first_fields(data: bytes, limit: int) -> dict[tuple[int, int], bytes]:
    """The first fields of a binary message that may be cut short, by number and wire type."""
    fields = {}
    with contextlib.suppress(ValueError):
        for field in itertools.islice(walk_fields(data), limit):
            fields[field.number, field.wire_type] = data[field.start : field.end]
    return fields


def lfs_size(path: Path) -> int | None:
    """The true size of the file that `path` stands for, if it is a Git LFS pointer."""
    is_small_file = path.is_file() and path.stat().st_size <= _LARGEST_LFS_POINTER
    if not is_small_file or sniff(path) is not Content.LFS_POINTER:
        return None
    found = re.search(rb"size (\d{1,18})", path.read_bytes())
    return int(found[1]) if found else 0
