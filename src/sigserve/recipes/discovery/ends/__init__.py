"""What a model does first to its input and last to its outputs, read from its graph, layers or FlatBuffer."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from sigserve.formats.bundle import BUNDLE
from sigserve.formats.onnx import ONNX
from sigserve.formats.tflite import TFLITE
from sigserve.model.model import Model
from sigserve.model.signature import Signature

Ending = Literal["softmax", "sigmoid", "log_softmax", "linear", "sorted"]
_WITHOUT_A_GRAPH = {
    TFLITE: "sigserve.recipes.discovery.ends.flatbuffer:flatbuffer_ends",
    ONNX: "sigserve.recipes.discovery.ends.onnx_graph:onnx_ends",
    BUNDLE: "sigserve.recipes.discovery.ends.recorded:recorded_ends",
}


@dataclass(frozen=True, kw_only=True)
class Ends:
    """Whatever could not be told is left out."""

    endings: Mapping[str, Ending] = field(default_factory=dict)
    """The last operation of each output, by key."""
    factor: float | None = None
    """What the only input is first multiplied by."""
    subtracted: float | None = None
    """What is first subtracted from the only input; of several numbers, the largest."""
    embedding_rows: int | None = None
    """The size of the table that the only input is looked up in."""
    masks_zero: bool = False
    quantized: Mapping[str, tuple[float, int]] = field(default_factory=dict)
    """The scale and zero point of outputs, by key."""
    is_keras: bool = False


def ends_of(model: Model, signature: Signature) -> Ends:
    # Each is imported only when it is needed, to keep `show` quick.
    if model.format in _WITHOUT_A_GRAPH:
        ends: Ends = pkgutil.resolve_name(_WITHOUT_A_GRAPH[model.format])(model, signature)
        return ends
    if model.format.engine:  # only its signatures are known
        return Ends()
    if model.layer_summary():
        from sigserve.recipes.discovery.ends.layers import layer_ends

        if found := layer_ends(model, signature):
            return found
    from sigserve.recipes.discovery.ends.graph import graph_ends

    return graph_ends(model, signature)


def sigmoid_outputs(model: Model, signature: Signature) -> set[str]:
    """Their keys. There are none for a model on a server, which tells nothing of its graph."""
    if not (model.format.engine or model.graph.nodes):
        return set()
    return {key for key, ending in ends_of(model, signature).endings.items() if ending == "sigmoid"}
