"""Read the signatures of a TensorFlow Lite file. Its graph stays in the file, for LiteRT to run."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from google.protobuf.message import DecodeError

from sigserve.errors import UnreadableModel
from sigserve.formats.finding.sniff import ARCHIVES, File
from sigserve.formats.proto_file import COPY_AGAIN
from sigserve.formats.reader import Reader
from sigserve.model import dtypes
from sigserve.model.features import Content, Feature
from sigserve.model.format import Format
from sigserve.model.model import PACKED_RECIPE_KEY, SERVE_TAG, Location, Model
from sigserve.model.signature import DEFAULT_KEY, PREDICT, Signature, TensorSpec, read_signature, tensor_info
from sigserve.protos.core import MetaGraphDef, SignatureDef, TensorInfo

TFLITE = Format(name="tflite", title="TensorFlow Lite", engine="litert", is_lite=True)
_SIGNATURES_METADATA = b"signature_defs_metadata"


@dataclass
class LiteModel(Model):
    """A TensorFlow Lite file, of which only the signatures are held."""

    main_graph: Signature | None = None
    """The inputs and outputs of its first graph; None if it has signatures for TensorFlow Serving."""
    other_keys: Signature | None = None
    """The default signature under a second set of keys, which a server takes too."""
    parsed: dict[str, Content] = field(default_factory=dict)
    """The features in each input that holds tf.Example records, by the name of its tensor."""

    @cached_property
    def derived(self) -> dict[str, dict[str, Any]]:
        """There is no graph to work out the contents of the string inputs from, so they are filled in."""
        contents = {}
        for name, signature in self.signatures.items():
            strings = {key: spec for key, spec in signature.inputs.items() if spec.dtype is dtypes.STRING}
            contents[name] = {key: self.parsed.get(spec.tensor, Content()) for key, spec in strings.items()}
        return {"contents": contents}


def tensor_name(name: str) -> str:
    """As a signature has it. Early converters left out the number of the output."""
    return name if ":" in name else f"{name}:0"


class LiteReader(Reader):
    """Reads a FlatBuffer, whose identifier comes after the four bytes that point to its root."""

    formats = (TFLITE,)
    suffixes = (".tflite",)
    export_names = ("model.tflite",)

    def recognise(self, file: File) -> str | None:
        is_lite = file.head[4:8] == b"TFL3" and file.content not in ARCHIVES
        return "a TensorFlow Lite model" if is_lite else None

    def read(self, location: Location, tags: Collection[str] | None) -> Model:
        try:
            return _read(location)
        # FlatBuffers are not verified, so damage shows as any of these.
        except (struct.error, DecodeError, ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"{location.file} is a damaged TensorFlow Lite file."
            raise UnreadableModel("damaged-file", cause, COPY_AGAIN) from error


def _read(location: Location) -> LiteModel:
    from ai_edge_litert import schema_py_generated as schema

    from sigserve.formats import tflite_parsers

    flat = schema.Model.GetRootAs(location.file.read_bytes(), 0)
    embedded = _embedded_signatures(flat)
    main = _main_signature(flat)
    signatures = embedded or _native_signatures(flat) or {DEFAULT_KEY: main}
    graph = MetaGraphDef(meta_info_def={"tags": [SERVE_TAG]}, signature_def=signatures)
    model = LiteModel(location, TFLITE, [graph], graph)
    model.packed_recipe = _metadata(flat, PACKED_RECIPE_KEY.encode())
    model.has_hidden_state = _writes_variables(flat)
    if tflite_parsers.has_parsers(flat):
        model.parsed = _parsed_inputs(schema.ModelT.InitFromObj(flat))
    if not embedded:
        model.main_graph = read_signature(model.graph, DEFAULT_KEY, main)
    return model


def _writes_variables(flat: Any) -> bool:
    """The graph that gives the variables their first values does not count."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator, CallOnceOptionsT, ModelT

    codes = [flat.OperatorCodes(index).BuiltinCode() for index in range(flat.OperatorCodesLength())]
    if BuiltinOperator.ASSIGN_VARIABLE not in codes:
        return False
    graphs = enumerate(ModelT.InitFromObj(flat).subgraphs)
    ops = [(index, op) for index, graph in graphs for op in graph.operators or ()]
    options = [op.builtinOptions for _, op in ops]
    at_load = {each.initSubgraphIndex for each in options if isinstance(each, CallOnceOptionsT)}
    writing = {index for index, op in ops if codes[op.opcodeIndex] == BuiltinOperator.ASSIGN_VARIABLE}
    return bool(writing - at_load)


def _parsed_inputs(model: Any) -> dict[str, Content]:
    from sigserve.formats import tflite_parsers

    features: dict[str, dict[str, Feature]] = {}
    for graph in model.subgraphs:
        for parser in tflite_parsers.parsers_in(model, graph):
            # With one input, that is where the records come from, whatever reshapes them on the way.
            index = graph.inputs[0] if len(graph.inputs) == 1 else parser.serialized
            known = features.setdefault(tensor_name(graph.tensors[index].name.decode()), {})
            known |= {feature.name: feature for feature in parser.features()}
    return {name: Content(tuple(known[key] for key in sorted(known))) for name, known in features.items()}


def _metadata(flat: Any, name: bytes) -> bytes | None:
    for metadata in map(flat.Metadata, range(flat.MetadataLength())):
        if metadata.Name() == name:
            return bytes(flat.Buffers(metadata.Buffer()).DataAsNumpy().tobytes())
    return None


def _embedded_signatures(flat: Any) -> dict[str, SignatureDef]:
    """The SignatureDefs that TensorFlow Serving's tools store in the file's metadata."""
    from flatbuffers import flexbuffers

    content = _metadata(flat, _SIGNATURES_METADATA)
    if content is None:
        return {}
    stored = flexbuffers.GetRoot(content).AsMap
    keys = [key.AsKey for key in stored.Keys]
    found = {key: SignatureDef.FromString(bytes(stored[key].AsStringBytes)) for key in keys}
    _use_the_files_names(found.values(), _main_signature(flat))
    return found


def _use_the_files_names(signatures: Iterable[SignatureDef], main: SignatureDef) -> None:
    """They name tensors as TensorFlow did, and an early converter called "split:1" just "split"."""
    names = {info.name for info in (*main.inputs.values(), *main.outputs.values())}
    for signature in signatures:
        for info in (*signature.inputs.values(), *signature.outputs.values()):
            if info.name not in names and (bare := info.name.partition(":")[0]) in names:
                info.name = bare


def _native_signatures(flat: Any) -> dict[str, SignatureDef]:
    found = {}
    for signature in map(flat.SignatureDefs, range(flat.SignatureDefsLength())):
        graph = flat.Subgraphs(signature.SubgraphIndex())
        inputs = _named_infos(graph, map(signature.Inputs, range(signature.InputsLength())))
        outputs = _named_infos(graph, map(signature.Outputs, range(signature.OutputsLength())))
        found[signature.SignatureKey().decode()] = SignatureDef(
            inputs=inputs, outputs=outputs, method_name=PREDICT
        )
    return found


def _named_infos(graph: Any, entries: Iterable[Any]) -> dict[str, TensorInfo]:
    return {entry.Name().decode(): _info(graph.Tensors(entry.TensorIndex())) for entry in entries}


def _main_signature(flat: Any) -> SignatureDef:
    graph = flat.Subgraphs(0)

    def infos(indices: Iterable[int]) -> dict[str, TensorInfo]:
        listed = [_info(graph.Tensors(index)) for index in indices]
        return {info.name.removesuffix(":0"): info for info in listed}

    inputs = infos(map(graph.Inputs, range(graph.InputsLength())))
    outputs = infos(map(graph.Outputs, range(graph.OutputsLength())))
    return SignatureDef(inputs=inputs, outputs=outputs, method_name=PREDICT)


def _info(tensor: Any) -> TensorInfo:
    from sigserve.formats.tflite_parsers import dtype_of

    dtype = dtype_of(tensor.Type())
    if tensor.ShapeSignatureLength():  # only this form can say that a size is unknown
        shape = tuple(map(tensor.ShapeSignature, range(tensor.ShapeSignatureLength())))
    else:
        shape = tuple(map(tensor.Shape, range(tensor.ShapeLength())))
    return tensor_info(TensorSpec(tensor.Name().decode(), dtype, shape))
