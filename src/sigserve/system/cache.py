"""A folder for results that are slow to compute. A missing, damaged or read-only cache only costs time."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

_HEADER = b"sigserve-cache-1\n"
# The folder may be one that holds other things too, and only these are ever deleted.
_OWN_NAME = re.compile(r"[a-z]+-[0-9a-f]{32}.*")
_ABANDONED_SECONDS = 86400
_SOURCE_SUFFIXES = (".py", ".json")


def folder() -> Path:
    if chosen := os.environ.get("SIGSERVE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "sigserve")


@functools.cache
def code_digest() -> str:
    """A digest of sigserve's own source, wherever it is installed.

    It belongs in the name of every cached conclusion, so that an upgrade never reuses what older code found.
    """
    import hashlib  # loading OpenSSL is slow, and `show` has no use for it

    package = os.path.dirname(os.path.dirname(__file__))
    digest = hashlib.sha256()
    for parent, folders, names in os.walk(package):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(names):
            if name.endswith(_SOURCE_SUFFIXES) and not name.startswith("."):
                path = os.path.join(parent, name)
                with open(path, "rb", buffering=0) as file:
                    content = file.read()
                digest.update(f"{path.removeprefix(package)} {len(content)}\n".encode())
                digest.update(content)
    return digest.hexdigest()


def read(name: str) -> bytes | None:
    try:
        with (folder() / name).open("rb", buffering=0) as file:
            header, payload = file.read(len(_HEADER) + 4), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(folder() / name)  # `trim` goes by this time
    return payload if header == _header_for(payload) else None


def write(name: str, payload: bytes) -> bool:
    """Whether it was stored. No reader sees half an entry."""
    partial = folder() / f"{name}.{os.urandom(6).hex()}.partial"
    try:
        partial.parent.mkdir(0o700, parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines((_header_for(payload), payload))
        partial.replace(folder() / name)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()
        return False
    return True


def _header_for(payload: bytes) -> bytes:
    return _HEADER + zlib.crc32(payload).to_bytes(4, "little")


def trim(most_bytes: int) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    entries = []
    with contextlib.suppress(OSError):
        for entry in os.scandir(folder()):
            with contextlib.suppress(OSError):
                if _OWN_NAME.fullmatch(entry.name):
                    entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    for used, size, path in sorted(entries, reverse=True):
        if path.endswith((".partial", ".lock")):
            is_kept = time.time() - used < _ABANDONED_SECONDS
        else:
            is_kept = size <= most_bytes
            if is_kept:
                most_bytes -= size
        if not is_kept:
            with contextlib.suppress(OSError):
                os.unlink(path)


@contextlib.contextmanager
def computing(name: str) -> Iterator[None]:
    """Wait for any other process that is computing this entry. It saves work; nothing relies on it."""
    from sigserve.system import files

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            folder().mkdir(0o700, parents=True, exist_ok=True)
            files.lock(stack.enter_context((folder() / f"{name}.lock").open("wb")), wait=True)
        yield
