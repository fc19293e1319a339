"""An ONNX file in ONNX Runtime, with sigserve's strings, errors and deadlines."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.engines.onnx_errors import own_words
from sigserve.engines.onnxruntime import library, session_options
from sigserve.engines.tensorflow import denormals
from sigserve.errors import Code, InputError, ModelError

CRASH_ON_EMPTY_INPUT = frozenset({"LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"})
"""ONNX Runtime ends the process if one of these ops gets a tensor with no values."""


class OnnxSession:
    """It takes any number of calls at once. Its errors have ONNX Runtime's words, and no preface."""

    def __init__(self, path: Path, threads: int) -> None:
        try:
            session = library().InferenceSession(
                str(path), session_options(threads), ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # its errors have no common base
            raise ModelError(own_words(error)) from error
        self._run = denormals.flushed(session.run)
        self.inputs: list[str] = [each.name for each in session.get_inputs()]
        self._outputs = [each.name for each in session.get_outputs()]
        self._gives_text = any(each.type == "tensor(string)" for each in session.get_outputs())

    def run(self, inputs: Mapping[str, Array], outputs: list[str] | None, timeout: float | None) -> list[Any]:
        """None stands for all outputs. A `timeout` costs a thread, so give one only if it is needed."""
        feeds = {name: as_onnx_input(value) for name, value in inputs.items()}
        options = timer = None
        if timeout is not None:
            options = library().RunOptions()
            timer = threading.Timer(timeout, setattr, [options, "terminate", True])
            timer.start()
        try:
            results: list[Any] = self._run(outputs or self._outputs, feeds, options)
        except Exception as error:
            if options and options.terminate:
                raise ModelError(
                    f"The model was stopped after {timeout:.3g} seconds.", Code.DEADLINE_EXCEEDED
                ) from error
            if "Failed to allocate" in str(error) or "bad_alloc" in str(error):
                raise InputError(own_words(error), Code.RESOURCE_EXHAUSTED) from error
            raise InputError(own_words(error)) from error
        finally:
            if timer:
                timer.cancel()
        return list(map(from_onnx, results)) if self._gives_text else results


def as_onnx_input(value: Array) -> Array:
    """ONNX Runtime takes strings as text. Given bytes, it would read `b'word'`."""
    if value.dtype.kind != "O":
        return value if value.flags.aligned else value.copy()
    try:
        return np.array([each.decode() for each in value.flat], object).reshape(value.shape)
    except UnicodeDecodeError as error:
        raise InputError("A string is not UTF-8 text, which is all that ONNX's strings hold.") from error


def from_onnx(result: Any) -> Any:
    if isinstance(result, np.ndarray) and result.dtype.kind == "O":
        return arrays.strings([each.encode() for each in result.flat], result.shape)
    return result
