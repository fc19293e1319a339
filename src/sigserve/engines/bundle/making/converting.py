"""Write a frozen signature as a file for each engine, in a form that any processor can load."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from sigserve.engines.conversion.outcome import Difference
from sigserve.engines.conversion.to_onnx import to_onnx
from sigserve.engines.conversion.to_tflite import to_tflite
from sigserve.engines.engine import Frozen
from sigserve.engines.onnx_session import CRASH_ON_EMPTY_INPUT
from sigserve.formats.bundle.manifest import EngineName
from sigserve.formats.onnx import messages


def _write_onnx(frozen: Frozen, path: Path) -> Sequence[Difference]:
    import onnx

    converted = to_onnx(frozen)
    is_large = bool(frozen.large_weights)
    onnx.save_model(converted.content, path, save_as_external_data=is_large, location=f"{path.name}.data")
    return converted.differences


def _write_tflite(frozen: Frozen, path: Path) -> Sequence[Difference]:
    converted = to_tflite(frozen)
    path.write_bytes(converted.content)
    return converted.differences


def may_crash_on_empty_input(path: Path) -> bool:
    """Of an ONNX file."""
    nodes = messages.parts_of(messages.read_outline(path), "Node")
    return any(node.op_type in CRASH_ON_EMPTY_INPUT for node in nodes)


class Converter(NamedTuple):
    """How a file for one engine is written."""

    suffix: str
    write: Callable[[Frozen, Path], Sequence[Difference]]
    is_general: bool
    """Whether its engine can be given strings, empty tensors and deadlines."""


CONVERTERS: dict[EngineName, Converter] = {
    "onnxruntime": Converter(".onnx", _write_onnx, True),
    "litert": Converter(".tflite", _write_tflite, False),
}
