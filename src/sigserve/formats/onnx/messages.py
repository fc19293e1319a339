"""The parts of ONNX's messages that say what a model takes and gives. Reading leaves the weights on disk."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from sigserve.protos import wire
from sigserve.protos.declare import Field, Schema

_GRAPH, _INITIALIZER = 7, 5
_VALUE_FIELDS = frozenset({4, 5, 6, 7, 9, 10, 11})  # of a tensor: a list for each type, and the raw bytes
_SMALL = 1024


def _many(name: str, number: int, kind: str) -> Field:
    return Field(name, number, kind, repeated=True)


_MESSAGES = {
    "Entry": [Field("key", 1, "string"), Field("value", 2, "bytes")],
    "Dimension": [Field("size", 1, "int64")],
    "Shape": [_many("dim", 1, "Dimension")],
    "TensorType": [Field("elem_type", 1, "int32"), Field("shape", 2, "Shape")],
    "Type": [Field("tensor_type", 1, "TensorType")],
    "Value": [Field("name", 1, "string"), Field("type", 2, "Type")],
    "Tensor": [_many("dims", 1, "int64"), Field("name", 8, "string"), _many("external_data", 13, "Entry")],
    "SparseTensor": [Field("values", 1, "Tensor"), Field("indices", 2, "Tensor")],
    "Attribute": [
        Field("name", 1, "string"),
        Field("t", 5, "Tensor"),
        Field("g", 6, "Graph"),
        _many("ints", 8, "int64"),
        _many("strings", 9, "bytes"),
        _many("tensors", 10, "Tensor"),
        _many("graphs", 11, "Graph"),
        Field("sparse_tensor", 22, "SparseTensor"),
        _many("sparse_tensors", 23, "SparseTensor"),
    ],
    "Node": [
        _many("input", 1, "string"),
        _many("output", 2, "string"),
        Field("name", 3, "string"),
        Field("op_type", 4, "string"),
        _many("attribute", 5, "Attribute"),
    ],
    "Graph": [
        _many("node", 1, "Node"),
        _many("initializer", _INITIALIZER, "Tensor"),
        _many("input", 11, "Value"),
        _many("output", 12, "Value"),
        _many("value_info", 13, "Value"),
        _many("sparse_initializer", 15, "SparseTensor"),
    ],
    "Function": [_many("node", 7, "Node"), _many("attribute_proto", 11, "Attribute")],
    "Opset": [Field("domain", 1, "string"), Field("version", 2, "int64")],
    "Model": [
        Field("producer_name", 2, "string"),
        Field("producer_version", 3, "string"),
        Field("graph", _GRAPH, "Graph"),
        _many("opset_import", 8, "Opset"),
        _many("metadata_props", 14, "Entry"),
        _many("functions", 25, "Function"),
    ],
}
_schema = Schema("onnx_outline", "onnx_outline")
for _name, _fields in _MESSAGES.items():
    _schema.add_message(_name, _fields)
_Model = _schema.classes()["Model"]


def read_outline(path: Path) -> Any:
    """The file's ModelProto, less its weights. Raises ValueError or DecodeError if it is damaged."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        model = _Model.FromString(
            _without_weights(cast(bytes, mapped), 0, len(mapped), (_GRAPH, _INITIALIZER))
        )
    model.DiscardUnknownFields()
    return model


def _without_weights(data: bytes, start: int, end: int, way: tuple[int, ...]) -> bytes:
    """The message between `start` and `end`. `way` has the numbers of the fields that lead to the tensors."""
    parts, position = [], start
    while position < end:
        tag, after_tag = wire.read_varint(data, position)
        value, content = wire.read_varint(data, after_tag)
        if tag & 7 not in (wire.VARINT, wire.BYTES):
            break
        number, size = tag >> 3, value if tag & 7 == wire.BYTES else 0
        if content + size > end:
            raise ValueError(f"it ends {content + size - end:,} bytes early")
        if size > _SMALL and way[:1] == (number,):
            inner = _without_weights(data, content, content + size, way[1:])
            parts += [wire.field_head(number, len(inner)), inner]
        elif way or number not in _VALUE_FIELDS:
            parts.append(data[position : content + size])
        position = content + size
    return b"".join([*parts, data[position:end]])


def parts_of(message: Any, kind: str) -> Iterator[Any]:
    """The messages of one kind, such as "Node", at any depth: in loops, branches and functions too."""
    pending = [message]
    while pending:
        current = pending.pop()
        if current.DESCRIPTOR.name == kind:
            yield current
        for field, value in current.ListFields():
            if field.message_type and field.message_type.name != "Value":
                pending += value if field.is_repeated else [value]
