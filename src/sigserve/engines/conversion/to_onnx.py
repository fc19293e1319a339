"""A frozen signature as an ONNX model for any processor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sigserve.engines.conversion.outcome import Converted
from sigserve.engines.engine import Frozen

if TYPE_CHECKING:
    from onnx import ModelProto

DEFAULT_OPSET = 17
OPSETS = range(13, 19)


def to_onnx(frozen: Frozen, opset: int = DEFAULT_OPSET) -> Converted[ModelProto]:
    """A tensor that is not fused away keeps its name in the frozen graph. Raises Unconvertible.

    With `large_weights`, the model may be too large to serialize: save it with external data.
    """
    from sigserve.engines.conversion.onnx_parts.assembling import assemble  # it imports TensorFlow

    return assemble(frozen, opset)
