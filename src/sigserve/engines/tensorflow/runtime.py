"""Import TensorFlow without its start-up noise, and translate its errors."""

from __future__ import annotations

import contextlib
import gc
import importlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sigserve.errors import Code, ModelError, SigserveError
from sigserve.model.model import Model
from sigserve.system import files, installation

_lock = threading.Lock()
_quiet_lock = threading.Lock()
_saved_stderr: list[int] = []
"""The real standard error, once for each thread that has it closed."""
after_import: list[Callable[[], object]] = [
    # On a GPU it would keep 10 bits of each factor, and the other engines are checked against its answers.
    lambda: sys.modules["tensorflow"].config.experimental.enable_tensor_float_32_execution(False)
]
_loaded_libraries: set[str] = set()


def is_verbose() -> bool:
    return logging.getLogger("sigserve").isEnabledFor(logging.DEBUG)


def tensorflow() -> Any:
    """The `tensorflow` module, imported on first use."""
    installation.require_tensorflow("This")
    with _lock:
        if "tensorflow" not in sys.modules and not is_verbose():
            with quiet_start(), _collector_off():
                importlib.import_module("tensorflow").get_logger().setLevel(logging.ERROR)
        module = importlib.import_module("tensorflow")
        while after_import:
            after_import.pop()()
        return module


def gpu_name() -> str:
    """Of the GPU on which TensorFlow places ops, if it has one. Its C library alone never has."""
    if "tensorflow" not in sys.modules:
        return ""
    config = tensorflow().config
    for device in config.get_visible_devices("GPU"):
        return str(config.experimental.get_device_details(device).get("device_name", device.name))
    return ""


def quiet_start() -> contextlib.AbstractContextManager[None]:
    if not is_verbose():
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    return native_logs_off()


@contextlib.contextmanager
def _collector_off() -> Iterator[None]:
    """The import makes little garbage, and many objects for the collector to go through again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextlib.contextmanager
def native_logs_off() -> Iterator[None]:
    """Some native code logs before it reads its settings, so only closing the descriptor quiets it."""
    if is_verbose():
        yield
        return
    with _quiet_lock:  # threads overlap here, and the last to leave puts the descriptor back
        sys.stderr.flush()
        _saved_stderr.append(_saved_stderr[0] if _saved_stderr else os.dup(2))
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        with _quiet_lock:
            saved = _saved_stderr.pop()
            if not _saved_stderr:
                sys.stderr.flush()
                os.dup2(saved, 2)
                os.close(saved)


def is_pattern(path: str) -> bool:
    """Whether TensorFlow would take the path of a checkpoint for a pattern, and so not find it."""
    return any(character in path.replace(os.sep, "/") for character in "[]*?\\")


@contextlib.contextmanager
def plain_alias(folder: Path) -> Iterator[Path]:
    """The folder itself, or a link to it if TensorFlow would take its path for a pattern."""
    if not is_pattern(str(folder.absolute())):
        yield folder
        return
    with files.aliases({"model": folder}) as scratch:
        yield scratch / "model"


def load_custom_ops(model: Model) -> None:
    tf = tensorflow()
    for name in model.op_modules:
        try:
            importlib.import_module(name)
        except Exception as error:  # a package built for another TensorFlow fails in many ways
            raise ModelError(
                f"The model needs {name}, which does not load: {error}. "
                f"Install the release that matches TensorFlow {tf.__version__}."
            ) from error
    for path in {os.path.abspath(path) for path in model.op_libraries} - _loaded_libraries:
        try:
            tf.load_op_library(path)
        except tf.errors.OpError as error:
            raise ModelError(
                f"--op-library {path} does not load: {error.message}. "
                f"Build it against TensorFlow {tf.__version__}."
            ) from error
        _loaded_libraries.add(path)


def translated(error: Exception, kind: type[SigserveError]) -> SigserveError:
    """TensorFlow's error, with its code and its own words, but not the Python stack that it appends."""
    while getattr(error.__context__, "error_code", None) is not None:
        error = error.__context__  # type: ignore[assignment]
    code = getattr(error, "error_code", None)
    return kind(str(getattr(error, "message", error)), Code.INVALID_ARGUMENT if code is None else Code(code))
