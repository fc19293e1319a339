"""A folder for results that are slow to compute. A missing, damaged or read-only cache only costs time."""

from __future__ import annotations

import contextlib
import os
import zlib
from pathlib import Path

_HEADER = b"sigserve-cache-1\n"


def folder() -> Path:
    if chosen := os.environ.get("SIGSERVE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "sigserve")


def read(name: str) -> bytes | None:
    try:
        stored = (folder() / name).read_bytes()
    except OSError:
        return None
    payload = stored[len(_HEADER) + 4 :]
    return payload if stored.startswith(_seal(payload)) else None


def write(name: str, payload: bytes) -> None:
    partial = folder() / f"{name}.{os.urandom(6).hex()}.partial"
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(_seal(payload) + payload)
        partial.replace(folder() / name)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()


def _seal(payload: bytes) -> bytes:
    return _HEADER + zlib.crc32(payload).to_bytes(4, "little")
