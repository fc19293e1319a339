"""Read the signatures of a TensorFlow Lite file. Its graph stays in the file, for LiteRT to run."""

from __future__ import annotations

import struct
from typing import Any

from google.protobuf.message import DecodeError

from sigserve.errors import UnreadableModel
from sigserve.formats.proto_file import COPY_AGAIN
from sigserve.model import dtypes
from sigserve.model.model import SERVE_TAG, Format, Location, Model
from sigserve.model.signature import DEFAULT_KEY, PREDICT, TensorSpec, tensor_info
from sigserve.protos.core import MetaGraphDef, SignatureDef, TensorInfo

_SIGNATURES_METADATA = b"signature_defs_metadata"


def read(location: Location) -> Model:
    from ai_edge_litert import schema_py_generated as schema

    try:
        flat = schema.Model.GetRootAs(location.file.read_bytes(), 0)
        signatures = (
            _embedded_signatures(flat) or _native_signatures(flat, schema) or _default_signature(flat, schema)
        )
    except (struct.error, DecodeError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UnreadableModel(
            "damaged-file", f"{location.file} is a damaged TensorFlow Lite file.", COPY_AGAIN
        ) from error
    graph = MetaGraphDef(meta_info_def={"tags": [SERVE_TAG]}, signature_def=signatures)
    return Model(location, Format.TFLITE, [graph], graph)


def _embedded_signatures(flat: Any) -> dict[str, SignatureDef]:
    """The SignatureDefs that TensorFlow Serving's tools store in the file's metadata."""
    from flatbuffers import flexbuffers

    for metadata in map(flat.Metadata, range(flat.MetadataLength())):
        if metadata.Name() == _SIGNATURES_METADATA:
            stored = flexbuffers.GetRoot(flat.Buffers(metadata.Buffer()).DataAsNumpy().tobytes()).AsMap
            keys = [key.AsKey for key in stored.Keys]
            return {key: SignatureDef.FromString(bytes(stored[key].AsStringBytes)) for key in keys}
    return {}


def _native_signatures(flat: Any, schema: Any) -> dict[str, SignatureDef]:
    found = {}
    for signature in map(flat.SignatureDefs, range(flat.SignatureDefsLength())):
        graph = flat.Subgraphs(signature.SubgraphIndex())
        inputs, outputs = (
            {
                item.Name().decode(): _info(graph.Tensors(item.TensorIndex()), schema)
                for item in map(get, range(size))
            }
            for get, size in (
                (signature.Inputs, signature.InputsLength()),
                (signature.Outputs, signature.OutputsLength()),
            )
        )
        found[signature.SignatureKey().decode()] = SignatureDef(
            inputs=inputs, outputs=outputs, method_name=PREDICT
        )
    return found


def _default_signature(flat: Any, schema: Any) -> dict[str, SignatureDef]:
    graph = flat.Subgraphs(0)

    def infos(indices: Any) -> dict[str, TensorInfo]:
        listed = [_info(graph.Tensors(index), schema) for index in indices.tolist()]
        return {info.name.removesuffix(":0"): info for info in listed}

    inputs, outputs = infos(graph.InputsAsNumpy()), infos(graph.OutputsAsNumpy())
    return {DEFAULT_KEY: SignatureDef(inputs=inputs, outputs=outputs, method_name=PREDICT)}


def _info(tensor: Any, schema: Any) -> TensorInfo:
    type_names = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}
    dtype = dtypes.BY_NAME.get(type_names.get(tensor.Type(), ""), dtypes.INVALID)
    size, rank = (
        (tensor.ShapeSignature, tensor.ShapeSignatureLength())
        if tensor.ShapeSignatureLength()
        else (tensor.Shape, tensor.ShapeLength())
    )
    return tensor_info(TensorSpec(tensor.Name().decode(), dtype, tuple(map(size, range(rank)))))
