"""A frozen signature as a TF Lite file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sigserve.engines.conversion.outcome import Converted
from sigserve.engines.engine import Frozen


def to_tflite(frozen: Frozen, configure: Callable[[Any], None] | None = None) -> Converted[bytes]:
    """With built-in ops only. `configure` may set options of the TFLiteConverter. Raises Unconvertible."""
    from sigserve.engines.conversion.tflite_parts.assembling import assemble  # it imports TensorFlow

    return assemble(frozen, configure)
