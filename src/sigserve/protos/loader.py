"""Run TensorFlow's generated `*_pb2.py` files by path, which skips its seconds-long `__init__`.

The classes are the very ones that a later `import tensorflow` sees, since protobuf keeps one per message.
Where TensorFlow is not installed, the classes are those of `declared`.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import importlib.util
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from sigserve.errors import Code, SigserveError
from sigserve.system import installation

_HEAVY_PACKAGES = ("tensorflow", "tensorflow_serving")
_modules: dict[str, ModuleType] = {}
_lock = threading.RLock()


@functools.cache
def package_folder(package: str) -> Path:
    installation.require_tensorflow("This")
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise SigserveError(
            f"The package {package} is not installed. Install sigserve with its dependencies.",
            Code.FAILED_PRECONDITION,
        )
    return Path(next(iter(spec.submodule_search_locations)))


def load(name: str) -> Any:
    """The generated module `name`; by an ordinary import if its package is laid out otherwise."""
    if not installation.has_tensorflow():
        from sigserve.protos.declared import MESSAGES

        return MESSAGES
    with _lock:
        if name not in _modules:
            try:
                _modules[name] = sys.modules.get(name) or _run_by_path(name)
            except (ImportError, OSError):
                _modules[name] = importlib.import_module(name)
        return _modules[name]


def _run_by_path(name: str) -> ModuleType:
    package, *parts = name.split(".")
    path = package_folder(package).joinpath(*parts).with_suffix(".py")
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(name)
    module = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_sibling}
    spec.loader.exec_module(module)
    return module


def _import_sibling(
    name: str, scope: Any = None, local_scope: Any = None, members: Sequence[str] = (), level: int = 0
) -> Any:
    if name.partition(".")[0] not in _HEAVY_PACKAGES:
        return __import__(name, scope, local_scope, members, level)
    if name.endswith("_pb2"):
        return load(name)
    return SimpleNamespace(**{member: load(f"{name}.{member}") for member in members})
