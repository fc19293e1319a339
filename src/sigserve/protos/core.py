"""TensorFlow's own messages."""

from __future__ import annotations

from typing import Any

from sigserve.protos.loader import load


def _framework(name: str) -> Any:
    return load(f"tensorflow.core.framework.{name}_pb2")


def _protobuf(name: str) -> Any:
    return load(f"tensorflow.core.protobuf.{name}_pb2")


AssetFileDef: Any = _protobuf("meta_graph").AssetFileDef
AttrValue: Any = _framework("attr_value").AttrValue
BundleEntry: Any = _protobuf("tensor_bundle").BundleEntryProto
BundleHeader: Any = _protobuf("tensor_bundle").BundleHeaderProto
DataType: Any = _framework("types").DataType
Example: Any = load("tensorflow.core.example.example_pb2").Example
FunctionDef: Any = _framework("function").FunctionDef
GraphDef: Any = _framework("graph").GraphDef
MetaGraphDef: Any = _protobuf("meta_graph").MetaGraphDef
NodeDef: Any = _framework("node_def").NodeDef
OpDef: Any = _framework("op_def").OpDef
OpList: Any = _framework("op_def").OpList
SavedModel: Any = _protobuf("saved_model").SavedModel
SavedTensorSlices: Any = load("tensorflow.core.util.saved_tensor_slice_pb2").SavedTensorSlices
SignatureDef: Any = _protobuf("meta_graph").SignatureDef
StructuredValue: Any = _protobuf("struct").StructuredValue
TensorInfo: Any = _protobuf("meta_graph").TensorInfo
TensorProto: Any = _framework("tensor").TensorProto
TensorShapeProto: Any = _framework("tensor_shape").TensorShapeProto
TrackableObjectGraph: Any = _protobuf("trackable_object_graph").TrackableObjectGraph
VariableDef: Any = _framework("variable").VariableDef
