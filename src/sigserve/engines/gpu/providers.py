"""ONNX Runtime's execution providers for GPUs, each set to compute in full single precision."""

from __future__ import annotations

import importlib.util
import os
import platform
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sigserve.engines import names
from sigserve.engines.gpu import adapters

_NVIDIA_FILES = ("/dev/nvidiactl", "/dev/dxg")  # the second is how WSL offers a GPU


@dataclass(frozen=True, kw_only=True)
class Provider:
    """One way to reach a GPU."""

    title: str
    name: str
    """As ONNX Runtime knows it."""
    options: Mapping[str, str]
    is_installed: Callable[[], bool]
    """It imports nothing, since every start asks."""
    adapter: Callable[[], adapters.Adapter]
    package: str = ""
    """The distribution that brings it. A new release makes cached results stale."""
    plugin: str = ""
    """The module that has its library, unless it is built into ONNX Runtime."""
    device_files: tuple[str, ...] = ()
    """Linux has one of these wherever it has such a GPU."""
    device: str = names.GPU
    """What a model that runs on it is reported to run on."""
    is_thread_safe: bool = True

    def may_have_hardware(self) -> bool:
        return sys.platform != "linux" or any(map(os.path.exists, self.device_files))


def _has_cuda_library() -> bool:
    """onnxruntime-gpu installs the module `onnxruntime`, with one library more."""
    spec = importlib.util.find_spec("onnxruntime")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("capi/*providers_cuda.*")))


PROVIDERS = {
    "cuda": Provider(
        title="CUDA",
        name="CUDAExecutionProvider",
        options={
            "use_tf32": "0",  # on by default, it keeps 10 bits of each factor
            # The default tries every algorithm for each new shape, and joined batches have many.
            "cudnn_conv_algo_search": "HEURISTIC",
            # The default doubles its memory each time, which the next version of the model would lack.
            "arena_extend_strategy": "kSameAsRequested",
        },
        is_installed=_has_cuda_library,
        adapter=adapters.cuda,
        package="onnxruntime-gpu",
        device_files=_NVIDIA_FILES,
    ),
    "webgpu": Provider(
        title="WebGPU",
        name="WebGpuExecutionProvider",
        # It computes in the model's own types. Without validation, a failed call would return numbers.
        options={"powerPreference": "high-performance", "validationMode": "basic", "enableRobustness": "1"},
        is_installed=lambda: importlib.util.find_spec("onnxruntime_ep_webgpu") is not None,
        adapter=adapters.webgpu,
        package="onnxruntime-ep-webgpu",
        plugin="onnxruntime_ep_webgpu",
        device_files=(*_NVIDIA_FILES, "/dev/dri"),
        is_thread_safe=False,  # all sessions of a process share one queue of commands
    ),
    "coreml": Provider(
        title="Core ML",
        name="CoreMLExecutionProvider",
        # The older format, and the Neural Engine, compute in half precision.
        options={
            "ModelFormat": "MLProgram",
            "MLComputeUnits": "CPUAndGPU",
            "AllowLowPrecisionAccumulationOnGPU": "0",
        },
        is_installed=lambda: sys.platform == "darwin" and platform.machine() == "arm64",
        adapter=adapters.of_system,
        device=names.CORE_ML,
    ),
}
