"""The ops that the installed TensorFlow knows, without importing it into this process.

No file lists them, so a child process asks the runtime once and the answer is cached.
"""

from __future__ import annotations

import functools
import re
import sys
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from sigserve.errors import Code, SigserveError
from sigserve.protos.core import OpDef
from sigserve.protos.loader import load, package_folder
from sigserve.system import cache

_CHILD = Path(__file__).with_name("op_registry_child.py")


class _Definitions(Mapping[str, OpDef]):
    """An `OpList` by name. Each op is parsed when it is asked for, since a model uses few of them."""

    def __init__(self, op_list: bytes) -> None:
        # A BytesList has the same field number as an OpList, and leaves each item unparsed.
        items = load("tensorflow.core.example.feature_pb2").BytesList.FromString(op_list).value
        self._serialized: dict[str, bytes] = {_name_in(item): item for item in items}
        self._parsed: dict[str, OpDef] = {}

    def __getitem__(self, op: str) -> OpDef:
        if op not in self._parsed:
            self._parsed[op] = OpDef.FromString(self._serialized[op])
        return self._parsed[op]

    def __contains__(self, op: object) -> bool:
        return op in self._serialized

    def __iter__(self) -> Iterator[str]:
        return iter(self._serialized)

    def __len__(self) -> int:
        return len(self._serialized)


def _name_in(op_def: bytes) -> str:
    """The name is the first field: a tag and a length of one byte each, and the text."""
    return op_def[2 : 2 + op_def[1]].decode()


def op_definitions() -> Mapping[str, OpDef]:
    """The ops of TensorFlow's core library."""
    return _registry("library") or _required(_registry("import"))


def is_registered(op: str) -> bool:
    # Importing TensorFlow registers a few ops more, which is worth its seconds only after a miss.
    return op in op_definitions() or op in _registry("import")


@functools.cache
def graph_version() -> int | None:
    """The GraphDef version of the installed TensorFlow, if its headers tell."""
    header = package_folder("tensorflow") / "include/tensorflow/core/public/version.h"
    try:
        found = re.search(r"#define TF_GRAPH_DEF_VERSION (\d+)", header.read_text())
    except OSError:
        return None
    return int(found[1]) if found else None


@functools.cache
def _registry(method: str) -> Mapping[str, OpDef]:
    """`method` is "library", which asks the C library, or "import". Empty if that way does not work."""
    package = package_folder("tensorflow")
    status = (package / "__init__.py").stat()
    installation = f"{package}:{status.st_size}:{status.st_mtime_ns}".encode()
    name = f"ops-{method}-{zlib.crc32(installation + _CHILD.read_bytes()):08x}"
    serialized = cache.read(name)
    if serialized is None:
        serialized = _ask_child(method, package)
        if serialized:  # a failure is not remembered, since it may pass
            cache.write(name, serialized)
    return _Definitions(serialized)


def _ask_child(method: str, package: Path) -> bytes:
    import subprocess

    command = [sys.executable, "-P", str(_CHILD), method, str(package)]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    return done.stdout if done.returncode == 0 else b""


def _required(registry: Mapping[str, OpDef]) -> Mapping[str, OpDef]:
    if not registry:
        raise SigserveError(
            'TensorFlow does not start on this machine. Run `python -c "import tensorflow"` to see why.',
            Code.FAILED_PRECONDITION,
        )
    return registry
