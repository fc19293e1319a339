"""A converted model on a GPU."""

from __future__ import annotations

import contextlib
import logging
import re
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.engine import OutOfDeviceMemory
from sigserve.engines.gpu import sessions
from sigserve.engines.gpu.finding import Gpu
from sigserve.engines.gpu.providers import PROVIDERS

log = logging.getLogger("sigserve")
# WebGPU reports a buffer that it could not allocate only when that is used, as an invalid one.
_OUT_OF_MEMORY = re.compile(
    r"out.of.(device.)?memory|failed to allocate memory|ALLOC_FAILED|is smaller than requested bytes"
    r"|\[Invalid Buffer|exceeds the max buffer size|Too many storage buffers",
    re.IGNORECASE,
)
_ONNX_TYPES = {"float": "float32", "double": "float64"}
_one_at_a_time = threading.RLock()


class GpuBackend:
    """One session. It takes no call that must not wait, since even a small one waits for the device."""

    def __init__(self, content: bytes, gpu: Gpu, is_required: bool = False) -> None:
        """Unless the GPU `is_required`, a call that does not fit in its memory is left to the processor."""
        self._gpu, self._is_required, self._has_warned = gpu, is_required, False
        self._turn = contextlib.nullcontext() if PROVIDERS[gpu.provider].is_thread_safe else _one_at_a_time
        with self._on_device("the model"):
            self._session = sessions.open_session(content, gpu)
        self._inputs = [each.name for each in self._session.get_inputs()]

    def warm_up(self, shapes: Sequence[Sequence[int]]) -> None:
        """Compile the kernels, and raise OutOfDeviceMemory now if the weights did not fit."""
        types = [each.type.removeprefix("tensor(").removesuffix(")") for each in self._session.get_inputs()]
        zeros = [np.zeros(s, _ONNX_TYPES.get(name, name)) for s, name in zip(shapes, types, strict=True)]
        try:
            self._run(zeros, "the model")
        except OutOfDeviceMemory:
            raise
        except Exception:  # a model may refuse zeros
            log.debug("The first call on %s failed.", self._gpu.title, exc_info=True)

    def __call__(self, values: Sequence[Array], may_wait: bool = True) -> list[Array] | None:
        if not may_wait:
            return None
        try:
            return self._run(values, "this call")
        except OutOfDeviceMemory as error:
            if self._is_required:
                raise
            if not self._has_warned:
                log.warning("%s Such calls run on the processor.", error.message)
            self._has_warned = True
            return None

    def _run(self, values: Sequence[Array], what: str) -> list[Array]:
        feeds = {
            name: np.require(value, None, ("C", "A"))
            for name, value in zip(self._inputs, values, strict=True)
        }
        with self._on_device(what):
            results: list[Array] = self._session.run(None, feeds)
        return results

    @contextlib.contextmanager
    def _on_device(self, what: str) -> Iterator[None]:
        try:
            with self._turn:
                yield
        except Exception as error:
            if _OUT_OF_MEMORY.search(str(error)):
                raise OutOfDeviceMemory(
                    f"The device is out of memory: {what} does not fit on {self._gpu.title}. Send fewer rows "
                    "in a call, serve fewer versions or with fewer workers, or use --device cpu."
                ) from error
            raise

    def __del__(self) -> None:
        with self._turn:  # a session frees its buffers through the queue that others are using
            self._session = None
