"""Open an ONNX Runtime session on a provider, and make sure that the provider has taken the work."""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

from sigserve.engines.gpu.adapters import NoAdapter
from sigserve.engines.gpu.finding import SOFTWARE_VARIABLE, Gpu
from sigserve.engines.gpu.providers import PROVIDERS, Provider
from sigserve.engines.onnx_errors import own_words
from sigserve.engines.onnxruntime import library, session_options
from sigserve.engines.tensorflow import runtime

_HEAVY_OP = re.compile("Conv|Gemm|MatMul|Einsum|Attention|LSTM|GRU|RNN")
_FATAL_ERRORS_ONLY = 4
_OVERWRITTEN = (
    "onnxruntime and onnxruntime-gpu are one module, and the first has overwritten the second. Run "
    "`pip uninstall onnxruntime`, then `pip install --force-reinstall --no-deps onnxruntime-gpu`."
)


_preparing = threading.Lock()


class NotOnDevice(Exception):
    """The processor would do the work. The message says why, in a sentence for the user."""


def probe(key: str) -> Gpu | str:
    """The device on which a provider loads a small model, or why there is none. It runs in a helper."""
    provider = PROVIDERS[key]
    try:
        gpu = Gpu(key, provider.adapter())
        if gpu.adapter.is_software and os.environ.get(SOFTWARE_VARIABLE) != "1":
            return (
                f"The only device is {gpu.adapter.name}, a software adapter that runs on the processor. "
                f"To test with it all the same, set {SOFTWARE_VARIABLE}=1."
            )
        example = importlib.import_module("onnxruntime.datasets").get_example("sigmoid.onnx")
        open_session(Path(example).read_bytes(), gpu)
    except (NoAdapter, NotOnDevice) as error:
        return str(error)
    except Exception as error:  # each provider has errors of its own
        return f"It does not start: {own_words(error)}"
    # Where no driver was asked, ONNX Runtime still knows whether it found anything but the processor.
    if provider.plugin and sys.platform != "linux" and not _hardware_of(provider):
        return Gpu(key, gpu.adapter._replace(is_software=True))
    return gpu


def open_session(content: bytes, gpu: Gpu) -> Any:
    """Raises NotOnDevice, and ONNX Runtime's errors."""
    provider, options = PROVIDERS[gpu.provider], session_options(threads=1)
    with _preparing:
        _prepare(gpu)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    built_in = None
    if not provider.plugin:
        built_in = [(provider.name, dict(provider.options))]
    elif devices := _hardware_of(provider) or _devices_of(provider):
        options.add_provider_for_devices(devices[:1], dict(provider.options))
    else:
        raise NotOnDevice("ONNX Runtime sees no GPU. Install or update its driver.")
    with runtime.native_logs_off():
        session = library().InferenceSession(content, options, built_in, enable_fallback=False)
    session._model_bytes = None  # kept only to start again on another provider
    _require_placement(session, provider)
    return session


@functools.cache
def _prepare(gpu: Gpu) -> None:
    provider, onnxruntime = PROVIDERS[gpu.provider], library()
    if not hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info"):
        raise NotOnDevice("This ONNX Runtime does not say where it puts each node. Install 1.24.4 or later.")
    if not runtime.is_verbose():
        onnxruntime.set_default_logger_severity(_FATAL_ERRORS_ONLY)
    if provider.plugin:
        _register_plugin(gpu)
    elif provider.name not in onnxruntime.get_available_providers():
        raise NotOnDevice(_OVERWRITTEN if gpu.provider == "cuda" else "This build of ONNX Runtime lacks it.")
    elif gpu.provider == "cuda":
        onnxruntime.preload_dlls()  # those that pip has installed are on no search path


def _register_plugin(gpu: Gpu) -> None:
    path = importlib.import_module(PROVIDERS[gpu.provider].plugin).get_library_path()
    is_vouched_for = sys.platform == "linux" and not gpu.adapter.is_software
    if is_vouched_for:  # WebGPU would take one of these if it found the GPU unfit
        os.environ.setdefault("VK_LOADER_DRIVERS_DISABLE", "*lvp*,*swiftshader*")
    # ONNX Runtime looks for GPUs in /sys, which a container may hide. This has it leave that to Vulkan.
    is_borrowed = is_vouched_for and SOFTWARE_VARIABLE not in os.environ
    if is_borrowed:
        os.environ[SOFTWARE_VARIABLE] = "1"
    try:
        with runtime.native_logs_off():
            library().register_execution_provider_library(gpu.provider, path)
    finally:
        if is_borrowed:
            del os.environ[SOFTWARE_VARIABLE]


def _devices_of(provider: Provider) -> list[Any]:
    return [each for each in library().get_ep_devices() if each.ep_name == provider.name]


def _hardware_of(provider: Provider) -> list[Any]:
    return [each for each in _devices_of(provider) if each.device.type == library().OrtHardwareDeviceType.GPU]


def _require_placement(session: Any, provider: Provider) -> None:
    """ONNX Runtime gives the processor whatever a provider cannot take, and at most logs it."""
    if provider.name not in session.get_providers():
        raise NotOnDevice(f"{provider.title} did not start, perhaps for want of its libraries.")
    taken, left = set[str](), set[str]()
    for part in session.get_provider_graph_assignment_info():
        ops = taken if part.ep_name == provider.name else left
        ops.update(node.op_type for node in part.get_nodes())
    if heavy := sorted(filter(_HEAVY_OP.search, left)):
        raise NotOnDevice(f"{provider.title} would leave {', '.join(heavy)} to the processor.")
    if not taken:
        raise NotOnDevice(f"{provider.title} would leave every node to the processor.")
