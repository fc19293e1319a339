"""ONNX files. Their graph stays in the file, for ONNX Runtime to run, and the `onnx` package is not needed.

`messages` reads a file without its weights, and `model` makes a signature of what it finds there.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from sigserve.formats.finding.sniff import File, first_fields
from sigserve.formats.reader import Reader
from sigserve.model.decision import Support
from sigserve.model.format import Format
from sigserve.model.model import Location, Model
from sigserve.protos.wire import BYTES, VARINT

if TYPE_CHECKING:
    from sigserve.formats.finding.folder import Folder

ONNX = Format(name="onnx", title="ONNX model", engine="onnxruntime")
SIGNATURE_PROPERTY = "sigserve.signature"
"""The entry of a file's `metadata_props` that gives other keys to outputs, as JSON.

ONNX cannot give an input and an output one name, as a signature can.
"""
_USUAL_NAME = "model.onnx"
_IR_VERSIONS = range(2, 64)  # a SavedModel begins with the same field, where it has 1
_GRAPH, _OPSET = (7, BYTES), (8, BYTES)
_FIRST_FIELDS = {(1, VARINT), (5, VARINT), *((number, BYTES) for number in (2, 3, 4, 6, 7, 8, 14, 25))}


class OnnxReader(Reader):
    """Reads a ModelProto. It has no magic number, but begins with its version and some known fields."""

    formats = (ONNX,)
    suffixes = (".onnx",)

    def recognise(self, file: File) -> str | None:
        if len(file.head) < 2 or file.head[0] != 1 << 3 or file.head[1] not in _IR_VERSIONS:
            return None
        fields = first_fields(file.head, 7).keys()
        is_named = file.path.suffix.lower() in self.suffixes
        is_onnx = is_named or (fields <= _FIRST_FIELDS and fields & {_GRAPH, _OPSET})
        return "an ONNX model" if is_onnx else None

    def read(self, location: Location, tags: Collection[str] | None) -> Model:
        from sigserve.formats.onnx.model import read_onnx

        return read_onnx(location)

    def find(self, folder: Folder) -> list[Location]:
        """Beside a model of another format it is most likely a conversion, and the original is meant."""
        return []

    def find_remains(self, folder: Folder) -> list[Location]:
        return super().find(folder)

    def choose(self, folder: Folder, models: list[Location]) -> Location | None:
        """Publishers put smaller variants, such as `model_quantized.onnx`, beside the full model."""
        usual = next((each for each in models if each.file.name == _USUAL_NAME), None)
        if usual is None or not all(each.file.name.startswith("model") for each in models):
            return None
        return usual.chosen_among(models, Support.LIKELY, "the others are named as variants of it")
