"""The engines, as users name them."""

from __future__ import annotations

import os

from sigserve.errors import InputError
from sigserve.text import quoted

AUTO, TENSORFLOW, LITERT, ONNX_RUNTIME = "auto", "tensorflow", "litert", "onnxruntime"
FROZEN = "tensorflow-frozen"
CHOICES = (AUTO, TENSORFLOW, LITERT, ONNX_RUNTIME)
CONVERTED = (FROZEN, LITERT, ONNX_RUNTIME)
VARIABLE = "SIGSERVE_ENGINE"


def chosen(engine: str | None) -> str:
    """With none given, that of the environment."""
    engine = engine or os.environ.get(VARIABLE) or AUTO
    if engine not in CHOICES:
        raise InputError(f"There is no engine {quoted([engine])}. The engines are {quoted(CHOICES)}.")
    return engine
