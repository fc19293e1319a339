"""Locks and links, which Windows makes in its own way."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

# A lock on Windows keeps readers out as well, so it goes on a byte that no file reaches.
_LOCKED_BYTE = 2**40
_RETRY_SECONDS = 0.1


def lock(file: BinaryIO, *, wait: bool) -> None:
    """Hold the file until it is closed. Without `wait`, raises BlockingIOError if another holds it.

    Any other OSError means that the file system has no locks.
    """
    if sys.platform == "win32":
        import msvcrt

        position = file.tell()
        file.seek(_LOCKED_BYTE)
        try:
            while True:
                with contextlib.suppress(PermissionError):
                    msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
                    break
                if not wait:
                    raise BlockingIOError
                time.sleep(_RETRY_SECONDS)
        finally:
            file.seek(position)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextlib.contextmanager
def aliases(originals: Mapping[str, Path]) -> Iterator[Path]:
    """A temporary folder that has these files or folders under other names, to be read only."""
    # Windows cannot delete a file that a library still has open.
    with tempfile.TemporaryDirectory(prefix="sigserve-", ignore_cleanup_errors=True) as scratch:
        for name, original in originals.items():
            alias = Path(scratch, name)
            try:
                alias.symlink_to(original.absolute(), target_is_directory=original.is_dir())
            except OSError:  # on Windows, that takes a privilege which most users lack
                if original.is_dir():
                    shutil.copytree(original, alias, copy_function=_link_or_copy)
                else:
                    _link_or_copy(original, alias)
        yield Path(scratch)


def _link_or_copy(original: str | Path, alias: str | Path) -> None:
    try:
        os.link(os.path.realpath(original), alias)
    except OSError:  # such as from another drive
        shutil.copyfile(original, alias)
