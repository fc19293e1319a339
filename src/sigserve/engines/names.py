"""What `--engine` and `--device` take."""

from __future__ import annotations

import os

from sigserve.engines.registry import ENGINES
from sigserve.errors import InputError
from sigserve.text import quoted

AUTO = "auto"
TENSORFLOW = "tensorflow"
CHOICES = (AUTO, TENSORFLOW, *ENGINES)
VARIABLE = "SIGSERVE_ENGINE"
GPU_ENGINE = "onnxruntime"

CPU, GPU = "cpu", "gpu"
DEVICES = (AUTO, CPU, GPU)
DEVICE_VARIABLE = "SIGSERVE_DEVICE"
# These are reported in place of "gpu" where the processor does the work, or may do it.
SOFTWARE, CORE_ML = "software", "coreml"


def chosen(engine: str | None) -> str:
    """With none given, that of the environment."""
    engine = engine or os.environ.get(VARIABLE) or AUTO
    if engine not in CHOICES:
        raise InputError(f"There is no engine {quoted([engine])}. The engines are {quoted(CHOICES)}.")
    return engine


def chosen_device(device: str | None, engine: str = AUTO) -> str:
    """With none given, that of the environment."""
    device = device or os.environ.get(DEVICE_VARIABLE) or AUTO
    if device not in DEVICES:
        raise InputError(f"There is no device {quoted([device])}. The devices are {quoted(DEVICES)}.")
    if device == GPU and engine not in (AUTO, GPU_ENGINE):
        raise InputError(f"--device gpu needs the engine {GPU_ENGINE}, and not {engine}. Leave out --engine.")
    return device
