"""The choice of an engine for a model."""

from __future__ import annotations

from typing import Any

from sigserve.engines.runner import Runner
from sigserve.formats.keras.model import KerasModel
from sigserve.model.model import Format, Model


def ensure_graph(model: Model) -> None:
    """Build the graph of a Keras file. That completes its signature, with the same keys and tensor names."""
    if isinstance(model, KerasModel):
        from sigserve.engines.keras.convert import give_graph

        give_graph(model)


def open_runner(model: Model, session_config: Any = None) -> Runner:
    """Load a model that the doctor has passed. `session_config` is a TensorFlow ConfigProto."""
    if model.format is Format.TFLITE:
        from sigserve.engines.litert import LiteRTRunner

        return LiteRTRunner(model)
    from sigserve.engines.session import SessionRunner

    ensure_graph(model)
    return SessionRunner(model, session_config)
