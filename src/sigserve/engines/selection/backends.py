"""Load a converted model: on a GPU, or in several copies if several threads call it all the time."""

from __future__ import annotations

import queue
from collections.abc import Sequence

from sigserve.codecs.arrays import Array
from sigserve.engines import names, registry
from sigserve.engines.engine import Backend, OutOfDeviceMemory, Vetting
from sigserve.engines.gpu.finding import Gpu
from sigserve.engines.runner import Runner
from sigserve.engines.selection.guard import Guarded
from sigserve.engines.selection.plan import Candidate, SignaturePlan
from sigserve.errors import ModelError


def load(engine: str, content: bytes, threads: int, copies: int = 1) -> Backend:
    loaded = [registry.engine_named(engine).load(content, threads) for _ in range(copies)]
    return loaded[0] if copies == 1 else _Copies(loaded)


def load_on_gpu(
    plan: SignaturePlan, content: bytes, gpu: Gpu, reference: Runner | None, is_required: bool = False
) -> Backend:
    """`reference` is the runner of a model that is converted already."""
    from sigserve.engines.gpu.backend import GpuBackend  # most machines have no GPU

    backend = GpuBackend(content, gpu, is_required)
    backend.warm_up(plan.smallest_shapes)
    return reference.limited(plan.key, backend) if isinstance(reference, Vetting) else backend


def on_gpu(
    plan: SignaturePlan, candidate: Candidate, content: bytes, gpu: Gpu, device: str, reference: Runner | None
) -> Backend | None:
    """If it does not load now, the candidate is marked as refused, so that the next best can be chosen."""
    from sigserve.engines.onnx_errors import own_words

    try:
        backend = load_on_gpu(plan, content, gpu, reference, is_required=device == names.GPU)
        if isinstance(reference, Vetting):
            reference.replay(plan.key, Guarded(backend, plan.shapes, candidate.bound))
        return backend
    except ModelError as error:
        if device == names.GPU and isinstance(error, OutOfDeviceMemory):
            raise
        candidate.note = error.message
    except Exception as error:  # each provider has errors of its own
        candidate.note = f"It did not load: {own_words(error)}"
    candidate.seconds = {}
    return None


class _Copies:
    """Gives each call a copy that is idle."""

    def __init__(self, backends: Sequence[Backend]) -> None:
        self._idle: queue.SimpleQueue[Backend] = queue.SimpleQueue()
        for backend in backends:
            self._idle.put(backend)

    def __call__(self, values: Sequence[Array], may_wait: bool = True) -> list[Array] | None:
        try:
            backend = self._idle.get(may_wait)
        except queue.Empty:
            return None
        try:
            return backend(values)
        finally:
            self._idle.put(backend)
