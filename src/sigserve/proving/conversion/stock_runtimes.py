"""Run a converted file as its users will: in ONNX Runtime or LiteRT, with their default settings.

That happens in a helper process, which has no TensorFlow to lean on, and which bad input may crash.
"""

from __future__ import annotations

import functools
import importlib.metadata
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.engines.onnx_errors import own_words
from sigserve.engines.onnx_session import as_onnx_input, from_onnx
from sigserve.errors import ModelError
from sigserve.model.signature import DEFAULT_KEY
from sigserve.system.subprocess_calls import Helper, HelperDied

Values = Mapping[str, Array]
Call = Callable[[Values], Values]
CALL_SECONDS = 120.0
_TIMING_SECONDS = 0.2
_TIMED_CALLS = range(3, 200)


@dataclass(frozen=True)
class Runtime:
    """A library that runs converted files."""

    name: str
    package: str
    load: Callable[[Path, Sequence[str]], Call]
    """Takes the file, and the keys of its outputs in order."""

    def __str__(self) -> str:
        try:
            return f"{self.name} {importlib.metadata.version(self.package)}"
        except importlib.metadata.PackageNotFoundError:  # a build for a GPU has another name
            return self.name


def _load_onnx(path: Path, outputs: Sequence[str]) -> Call:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])

    def call(inputs: Values) -> Values:
        results = session.run(None, {key: as_onnx_input(value) for key, value in inputs.items()})
        return dict(zip(outputs, map(from_onnx, results), strict=True))

    return call


def _load_tflite(path: Path, outputs: Sequence[str]) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    signature = Interpreter(model_content=path.read_bytes()).get_signature_runner(DEFAULT_KEY)

    def call(inputs: Values) -> Values:
        results = {key: np.array(value) for key, value in signature(**inputs).items()}
        return {
            key: arrays.strings(value.ravel().tolist(), value.shape) if value.dtype.kind == "S" else value
            for key, value in results.items()
        }

    return call


ONNX_RUNTIME = Runtime("ONNX Runtime", "onnxruntime", _load_onnx)
LITERT = Runtime("LiteRT", "ai-edge-litert", _load_tflite)


class Failure(ModelError):
    """The runtime gave no answer. The message completes the sentence "The converted model ..."."""

    def __init__(self, message: str, is_crash: bool = False) -> None:
        super().__init__(message)
        self.is_crash = is_crash


@dataclass(frozen=True)
class _File:
    """What the helper needs to load a file."""

    runtime: Runtime
    path: Path
    outputs: tuple[str, ...]
    written: int
    """Tells apart the files that are written to one path."""


class StockFile:
    """A converted file in its runtime. Calls raise Failure."""

    def __init__(self, helper: Helper, runtime: Runtime, path: Path, outputs: Sequence[str]) -> None:
        self.runtime = runtime
        self._helper = helper
        self._file = _File(runtime, path, tuple(outputs), time.monotonic_ns())

    def __call__(self, inputs: Values) -> Values:
        return self._in_helper(inputs, is_timed=False)[0]

    def seconds(self, inputs: Values) -> float:
        """The median time of a call."""
        return self._in_helper(inputs, is_timed=True)[1]

    def _in_helper(self, inputs: Values, is_timed: bool) -> tuple[Values, float]:
        try:
            result = self._helper.call(_answer, self._file, dict(inputs), is_timed)
        except HelperDied as error:
            raise Failure(f"brings {self.runtime.name} down: it {error.reason}", is_crash=True) from error
        if isinstance(result, str):
            raise Failure(f"fails in {self.runtime.name}: {result.rstrip('.')}")
        return result


@functools.lru_cache(maxsize=1)
def _loaded(file: _File) -> Call:
    return file.runtime.load(file.path, file.outputs)


def _answer(file: _File, inputs: Values, is_timed: bool) -> tuple[Values, float] | str:
    """Runs in the helper. Returns the runtime's own words if it fails."""
    try:
        call = _loaded(file)
        return call(inputs), _median_seconds(call, inputs) if is_timed else 0.0
    except Exception as error:  # their errors have no common base
        if file.runtime == LITERT:  # after a failure, the sizes of its tensors are unknown
            _loaded.cache_clear()
        return own_words(error).replace(str(file.path), file.path.name)


def _median_seconds(call: Call, inputs: Values) -> float:
    times: list[float] = []
    while len(times) < _TIMED_CALLS.start or (sum(times) < _TIMING_SECONDS and len(times) in _TIMED_CALLS):
        started = time.perf_counter()
        call(inputs)
        times.append(time.perf_counter() - started)
    return statistics.median(times)
