"""Prepare an ONNX model for a GPU, without the package onnx, which the small runtime lacks.

Above all, an index out of range must be an error, as it is on the processor. A GPU's kernels check nothing:
CUDA gives zeros for it, and WebGPU whatever lies in memory. But the shape of a Reshape is always checked, on
the processor. So each computed index waits for a Reshape that cannot be done if any is out of range.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sigserve.formats.onnx.messages import parts_of
from sigserve.protos.declare import Field, Schema

_ALONG_AN_AXIS = {"Gather", "GatherElements", "Scatter", "ScatterElements"}
_INDEXING = _ALONG_AN_AXIS | {"GatherND", "ScatterND"}
_INT64 = 7
_INT_ATTRIBUTE, _TENSOR_ATTRIBUTE = 2, 4

# Only what is changed here is declared. All other fields are written back as they were read.
_schema = Schema("onnx_for_gpu", "onnx_for_gpu")
_schema.add_message("Entry", [Field("key", 1, "string"), Field("value", 2, "string")])
_schema.add_message("Value", [Field("name", 1, "string")])
_schema.add_message(
    "Tensor",
    [
        Field("dims", 1, "int64", repeated=True),
        Field("data_type", 2, "int32"),
        Field("name", 8, "string"),
        Field("raw_data", 9, "bytes"),
        Field("external_data", 13, "Entry", repeated=True),
        Field("data_location", 14, "int32"),
    ],
)
_schema.add_message(
    "Attribute",
    [Field("name", 1, "string"), Field("t", 5, "Tensor"), Field("g", 6, "Graph"), Field("type", 20, "int32")],
)
# An attribute's integer, apart from it: only in a oneof is a 0 written, and ONNX would take its default.
_schema.add_message("Integer", [Field("i", 3, "int64", one_of="value")])
_schema.add_message(
    "Node",
    [
        Field("input", 1, "string", repeated=True),
        Field("output", 2, "string", repeated=True),
        Field("op_type", 4, "string"),
        Field("attribute", 5, "Attribute", repeated=True),
    ],
)
_schema.add_message(
    "Graph",
    [
        Field("node", 1, "Node", repeated=True),
        Field("initializer", 5, "Tensor", repeated=True),
        Field("input", 11, "Value", repeated=True),
        Field("output", 12, "Value", repeated=True),
    ],
)
_schema.add_message("Function", [Field("node", 7, "Node", repeated=True)])
_schema.add_message("Model", [Field("graph", 7, "Graph"), Field("functions", 25, "Function", repeated=True)])
_Model, _Integer = map(_schema.classes().__getitem__, ("Model", "Integer"))


def with_index_checks(content: bytes) -> bytes:
    return _checked(_Model.FromString(content))


def from_file(file: Path, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
    """With its index checks and external data, and these inputs and outputs in this order.

    The file's reader has made sure that the data lies in its folder.
    """
    model = _Model.FromString(file.read_bytes())
    for tensor in parts_of(model, "Tensor"):
        if place := {entry.key: entry.value for entry in tensor.external_data}:
            with (file.parent / place["location"]).open("rb") as data:
                data.seek(int(place.get("offset", 0)))
                tensor.raw_data = data.read(int(place.get("length", -1)))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    # Early exporters list the weights among the inputs.
    weights = [value.name for value in model.graph.input if value.name not in inputs]
    for values, order in ((model.graph.input, [*inputs, *weights]), (model.graph.output, outputs)):
        by_name = {value.name: _copy(value) for value in values}
        del values[:]
        values.extend(by_name[name] for name in order)
    return _checked(model)


def _copy(message: Any) -> Any:
    return type(message).FromString(message.SerializeToString())


def _checked(model: Any) -> bytes:
    if any(node.op_type in _INDEXING for each in model.functions for node in parts_of(each, "Node")):
        raise ValueError("a function in it takes indices, which a GPU would not check")
    _add_checks(model.graph, frozenset())
    return bytes(model.SerializeToString())


def _add_checks(graph: Any, outer_constants: frozenset[str]) -> None:
    constants = outer_constants.union(
        (tensor.name for tensor in graph.initializer),
        (node.output[0] for node in graph.node if node.op_type == "Constant"),
    )
    originals = list(map(_copy, graph.node))
    del graph.node[:]
    for node in originals:
        for attribute in node.attribute:
            if attribute.HasField("g"):  # the body of a loop or a branch
                _add_checks(attribute.g, constants)
        if node.op_type in _INDEXING and node.input[1] not in constants:
            node.input[1] = _checked_indices(_Builder(graph, f"{node.output[0]}/in_range"), node)
        graph.node.append(node)


class _Builder:
    """Appends nodes of one output to a graph. Each method returns the name of that output."""

    def __init__(self, graph: Any, prefix: str) -> None:
        self._graph, self._prefix = graph, prefix

    def op(self, op_type: str, *inputs: str, **attributes: int) -> str:
        name = f"{self._prefix}{len(self._graph.node)}"
        node = self._graph.node.add(op_type=op_type, input=inputs, output=[name])
        for key, value in attributes.items():
            attribute = node.attribute.add(name=key, type=_INT_ATTRIBUTE)
            attribute.MergeFromString(_Integer(i=value).SerializeToString())
        return name

    def vector(self, value: int) -> str:
        name = self.op("Constant")
        tensor = {"dims": [1], "data_type": _INT64, "raw_data": value.to_bytes(8, "little", signed=True)}
        self._graph.node[-1].attribute.add(name="value", type=_TENSOR_ATTRIBUTE, t=tensor)
        return name


def _checked_indices(build: _Builder, node: Any) -> str:
    op, vector = build.op, build.vector
    attributes = {each.name: _Integer.FromString(each.SerializeToString()).i for each in node.attribute}
    indices, shape = op("Cast", node.input[1], to=_INT64), op("Shape", node.input[0])
    if node.op_type in _ALONG_AN_AXIS:
        sizes = op("Gather", shape, vector(attributes.get("axis", 0)))
    else:
        first = vector(attributes.get("batch_dims", 0))
        depth = op("Gather", op("Shape", indices), vector(-1))
        sizes = op("Slice", shape, first, op("Add", first, depth))
    is_high = op("Not", op("Less", indices, sizes))
    is_low = op("Less", op("Add", indices, sizes), vector(0))  # a negative index counts from the end
    faults = op("ReduceSum", op("Cast", op("Or", is_high, is_low), to=_INT64), keepdims=0)
    zero = op("Reshape", vector(0), op("Add", vector(1), faults))
    return op("Add", indices, op("ReduceSum", zero, keepdims=0))
