"""What is installed. `sigserve-runtime` is this same source without TensorFlow and some other libraries."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
from collections.abc import Iterator

from sigserve.errors import Code, ModelError, SigserveError

# The extra of sigserve-runtime that installs each module. The full sigserve has them all.
EXTRAS = {
    "pyarrow": "score",
    "pygraphviz": "graph",
    "python_calamine": "score",
    "requests": "score",
    "rich": "score",
    "tokenizers": "tokenizers",
    "xlsxwriter": "score",
}
_ONLY_IN_FULL = ("h5py", "keras", "onnx", "tensorflow", "tensorflow_serving", "tf2onnx", "tf_keras")


def has(module: str) -> bool:
    """Whether a top-level module is installed. It is not imported."""
    return importlib.util.find_spec(module) is not None


@functools.cache
def has_tensorflow() -> bool:
    """With the serving messages, which hold TensorFlow's. The two are used together or not at all."""
    return has("tensorflow") and has("tensorflow_serving")


def install_command(extra: str) -> str:
    """For an extra that both distributions have."""
    distribution = "sigserve" if has_tensorflow() else "sigserve-runtime"
    return f'pip install "{distribution}[{extra}]"'


def require(module: str, task: str, kind: type[SigserveError] = SigserveError) -> None:
    """Call this before a module of `EXTRAS` is used. `task` is the subject of a sentence."""
    if not has(module):
        raise _needs_extra(module, task, kind)


def require_tensorflow(task: str) -> None:
    if not has_tensorflow():
        raise _needs_full("TensorFlow", task)


@contextlib.contextmanager
def explaining_missing_modules(task: str) -> Iterator[None]:
    """Say how to get a library that sigserve-runtime leaves out, if the block fails to import one."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module in EXTRAS and not has(module):
            raise _needs_extra(module, task, SigserveError) from error
        if module in _ONLY_IN_FULL and not has(module):
            raise _needs_full(module, task) from error
        raise


def _needs_extra(module: str, task: str, kind: type[SigserveError]) -> SigserveError:
    remedy = f'Run `pip install "sigserve-runtime[{EXTRAS[module]}]"`.'
    return kind(f"{task} needs {module}, which is not installed. {remedy}", Code.FAILED_PRECONDITION)


def _needs_full(library: str, task: str) -> ModelError:
    remedy = "Run it where the full sigserve is installed."
    return ModelError(f"{task} needs {library}, which sigserve-runtime does not have. {remedy}")
