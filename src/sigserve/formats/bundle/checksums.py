"""The list of a bundle's files, in the form that `sha256sum --check` takes."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

from sigserve import text
from sigserve.errors import UnreadableModel
from sigserve.formats.bundle import CHECKSUMS, COPY_WHOLE
from sigserve.formats.finding.sniff import lfs_size

MOST_TEXT_BYTES = 2**28
_LINE = re.compile(r"([0-9a-f]{64}) [ *]((?:\w[\w.-]*/)?\w[\w.-]*)", re.ASCII)
_TEXT_SUFFIXES = (".json", ".pbtxt")


def damaged(path: Path, fault: str) -> UnreadableModel:
    return UnreadableModel("damaged-file", f"{path} {fault}.", COPY_WHOLE)


def read_text(path: Path) -> str:
    """Git and editors change line ends and encodings, which is no damage."""
    if path.stat().st_size > MOST_TEXT_BYTES:
        raise damaged(path, f"is larger than {MOST_TEXT_BYTES:,} bytes")
    return text.decode(path.read_bytes(), "replace").replace("\r\n", "\n").rstrip() + "\n"


def _digest(path: Path) -> str:
    if path.suffix in _TEXT_SUFFIXES:
        return hashlib.sha256(read_text(path).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_checksums(folder: Path) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != CHECKSUMS)
    lines = [f"{_digest(path)}  {path.relative_to(folder).as_posix()}\n" for path in files]
    (folder / CHECKSUMS).write_bytes("".join(lines).encode())


class Checksums:
    """The files that a bundle lists. All are known to be there, and `verified` checks the content of one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._digests: dict[str, str] = {}
        self._require_present(CHECKSUMS)
        for number, line in enumerate(read_text(folder / CHECKSUMS).splitlines(), 1):
            if not (found := _LINE.fullmatch(line.rstrip())):
                raise damaged(folder / CHECKSUMS, f"is damaged in line {number}")
            self._require_present(found[2])
            self._digests[found[2]] = found[1]

    def _require_present(self, name: str) -> None:
        path = self._folder / name
        if not os.path.isfile(path):
            raise damaged(path, "is missing from the bundle")
        if lfs_size(path) is not None:
            remedy = "Run `git lfs pull` in the repository that it came from."
            raise UnreadableModel("lfs-pointer", f"{path} is a Git LFS pointer.", remedy)

    @property
    def names(self) -> list[str]:
        return list(self._digests)

    def verified(self, name: str) -> Path:
        path = self._folder / name
        if name not in self._digests:
            raise damaged(self._folder / CHECKSUMS, f"does not list {text.quoted([name])}")
        self._require_present(name)
        if _digest(path) != self._digests[name]:
            raise damaged(path, "has changed since the bundle was written: its checksum differs")
        return path
