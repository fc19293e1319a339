"""LiteRT, formerly TensorFlow Lite."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.engine import Engine, Frozen
from sigserve.engines.runner import Runner
from sigserve.engines.tensorflow import denormals, runtime
from sigserve.model.model import Model


def convert(frozen: Frozen) -> bytes:
    from sigserve.engines.conversion.to_tflite import to_tflite  # only the helper process converts

    return to_tflite(frozen).content


class LiteRTBackend:
    """One interpreter, which takes one call at a time."""

    def __init__(self, content: bytes, threads: int) -> None:
        with runtime.native_logs_off():
            from ai_edge_litert.interpreter import Interpreter

            self._interpreter = Interpreter(model_content=content, num_threads=threads)
            self._interpreter.allocate_tensors()
        self._inputs = [details["index"] for details in self._interpreter.get_input_details()]
        self._outputs = [details["index"] for details in self._interpreter.get_output_details()]
        self._invoke = denormals.flushed(self._interpreter.invoke)
        self._shapes: list[tuple[int, ...]] | None = None
        self._lock = threading.Lock()  # an interpreter holds one call's tensors

    def __call__(self, values: Sequence[Array], may_wait: bool = True) -> list[Array] | None:
        if not self._lock.acquire(may_wait):
            return None
        interpreter = self._interpreter
        try:
            shapes, fitted = [value.shape for value in values], self._shapes
            self._shapes = None  # after a failure, the tensors' sizes are unknown
            if shapes != fitted:
                for index, shape in zip(self._inputs, shapes, strict=True):
                    interpreter.resize_tensor_input(index, np.array(shape, np.int32))
                interpreter.allocate_tensors()
            for index, value in zip(self._inputs, values, strict=True):
                interpreter.set_tensor(index, value)
            self._invoke()
            self._shapes = shapes
            return list(map(interpreter.get_tensor, self._outputs))
        finally:
            self._lock.release()


def open_file(model: Model) -> Runner:
    from sigserve.engines.tflite_runner import TFLiteRunner  # a converted model needs none of its imports

    return TFLiteRunner(model)


ENGINE = Engine(
    title="LiteRT", convert=convert, load=LiteRTBackend, packages=("ai-edge-litert",), open_file=open_file
)
