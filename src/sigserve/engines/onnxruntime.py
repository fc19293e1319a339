"""ONNX Runtime on the processor, with tf2onnx as its converter."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sigserve.codecs.arrays import Array
from sigserve.engines.engine import Engine, Frozen
from sigserve.engines.runner import Runner
from sigserve.engines.tensorflow import denormals, runtime
from sigserve.model.model import Model

_PROVIDERS = ["CPUExecutionProvider"]
_FATAL_ERRORS_ONLY = 4


def convert(frozen: Frozen) -> bytes:
    from sigserve.engines.conversion.to_onnx import to_onnx  # only the helper process converts

    return _optimized(to_onnx(frozen).content.SerializeToString())


def convert_for_gpu(frozen: Frozen) -> bytes:
    """Not optimized, since that is done for the provider as it loads."""
    from sigserve.engines.conversion.to_onnx import to_onnx
    from sigserve.engines.gpu.rewriting import with_index_checks

    return with_index_checks(to_onnx(frozen).content.SerializeToString())


def library() -> Any:
    """The module `onnxruntime`."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with runtime.native_logs_off():
        import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def session_options(threads: int) -> Any:
    options = library().SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = _FATAL_ERRORS_ONLY
    # Threads that spin between calls would take the processors from the server itself.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _optimized(content: bytes) -> bytes:
    """Rewritten for this processor, which would otherwise take most of the time of each load."""
    onnxruntime = library()
    with tempfile.TemporaryDirectory(prefix="sigserve-") as scratch:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = f"{scratch}/model.onnx"
        options.log_severity_level = _FATAL_ERRORS_ONLY
        onnxruntime.InferenceSession(content, options, _PROVIDERS)
        return Path(options.optimized_model_filepath).read_bytes()


class OnnxBackend:
    """One session, which takes any number of calls at once."""

    def __init__(self, content: bytes, threads: int) -> None:
        onnxruntime = library()
        options = session_options(threads)
        # `convert` has optimized it already.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(content, options, _PROVIDERS, enable_fallback=False)
        self._session._model_bytes = None  # kept only to start again on another provider
        self._run = denormals.flushed(self._session.run)
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]

    def __call__(self, values: Sequence[Array], may_wait: bool = True) -> list[Array]:
        feeds = {
            name: value if value.flags.aligned else value.copy()
            for name, value in zip(self._inputs, values, strict=True)
        }
        return self._run(self._outputs, feeds)  # type: ignore[no-any-return]


def open_file(model: Model) -> Runner:
    from sigserve.engines.onnx_runner import OnnxRunner  # a converted model needs none of its imports

    return OnnxRunner(model)


ENGINE = Engine(
    title="ONNX Runtime",
    open_file=open_file,
    convert=convert,
    load=OnnxBackend,
    packages=("onnxruntime", "onnxruntime-gpu", "tf2onnx", "onnx"),
)
