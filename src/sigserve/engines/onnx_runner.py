"""Run an ONNX file."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.errors import Code, InputError, ModelError
from sigserve.formats.onnx.model import OnnxModel, read_onnx
from sigserve.model.model import Model
from sigserve.text import one_line, quoted, shorten

_FATAL_ERRORS_ONLY = 4
# The status, and the place in ONNX Runtime's source, with the C++ signature of the function there.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ (.*?\)( const)?( \[with .*?\])? |\w+ )"
)


class OnnxRunner:
    """One session, which takes any number of calls at once."""

    def __init__(self, given: Model, onnxruntime: Any) -> None:
        # A model that was sent to a helper process has only its place and its signatures.
        model = given if isinstance(given, OnnxModel) else read_onnx(given.location)
        self._names, self._classes, self._onnxruntime = model.value_names, model.classes, onnxruntime
        self._may_never_finish = any(each.may_never_finish for each in model.traits.values())
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ERRORS_ONLY
        # Threads that spin between calls would take the processors from the server itself.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                str(model.location.file), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # its errors have no common base
            raise ModelError(f"ONNX Runtime cannot load {model.location}: {own_words(error)}") from error

    def run(
        self, feeds: Mapping[str, Array], fetches: tuple[str, ...], timeout: float | None = None
    ) -> list[Array]:
        names = self._names
        if unknown := {*feeds, *fetches} - names.keys():
            raise InputError(f"The ONNX file has no input or output {quoted(sorted(unknown))}.")
        inputs = {names[tensor]: to_onnx(value, names[tensor]) for tensor, value in feeds.items()}
        distinct = list(dict.fromkeys(fetches))
        results = self._in_time(inputs, [names[tensor] for tensor in distinct], timeout)
        outputs = {tensor: self._array(tensor, each) for tensor, each in zip(distinct, results, strict=True)}
        return [outputs[tensor] for tensor in fetches]

    def _in_time(self, inputs: dict[str, Array], outputs: list[str], timeout: float | None) -> list[Any]:
        options = timer = None
        if timeout is not None and self._may_never_finish:
            options = self._onnxruntime.RunOptions()
            timer = threading.Timer(timeout, setattr, [options, "terminate", True])
            timer.start()
        try:
            return list(self._session.run(outputs, inputs, options))
        except Exception as error:
            if options and options.terminate:
                message = f"The model was stopped after {timeout:.3g} seconds."
                raise ModelError(message, Code.DEADLINE_EXCEEDED) from error
            raise InputError(
                f"ONNX Runtime cannot run the model on these inputs: {own_words(error)}"
            ) from error
        finally:
            if timer:
                timer.cancel()

    def _array(self, tensor: str, result: Any) -> Array:
        if (classes := self._classes.get(tensor)) is None:
            return from_onnx(result)
        scores = np.array([[row[name] for name in classes] for row in result], np.float32)
        return scores.reshape(len(result), len(classes))

    def close(self) -> None:
        """The session is freed with the runner, once the calls that use it have ended."""


def to_onnx(value: Array, name: str) -> Array:
    """ONNX Runtime takes strings as text. Given bytes, it would read `b'word'`."""
    if value.dtype.kind != "O":
        return value if value.flags.aligned else value.copy()
    try:
        return np.array([each.decode() for each in value.flat], object).reshape(value.shape)
    except UnicodeDecodeError as error:
        raise InputError(
            f"Input {quoted([name])} is not UTF-8 text, which is all that ONNX's strings hold."
        ) from error


def from_onnx(result: Array) -> Array:
    if result.dtype.kind != "O":
        return result
    return arrays.strings([each.encode() for each in result.flat], result.shape)


def own_words(error: Exception) -> str:
    return one_line(shorten(_NOISE.sub("", " ".join(str(error).split())), 600))
