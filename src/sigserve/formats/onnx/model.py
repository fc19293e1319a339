"""The signature of an ONNX file, and the files that hold its weights."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from google.protobuf.message import DecodeError

from sigserve.errors import Code, UnreadableModel
from sigserve.formats.finding.sniff import lfs_size
from sigserve.formats.onnx import ONNX, SIGNATURE_PROPERTY, messages
from sigserve.formats.proto_file import COPY_AGAIN
from sigserve.model import dtypes
from sigserve.model.decision import Decision, Support
from sigserve.model.model import PACKED_RECIPE_KEY, SERVE_TAG, Location, Model, OnnxForm, Traits
from sigserve.model.shapes import Shape
from sigserve.model.signature import DEFAULT_KEY, PREDICT, TensorSpec, tensor_info
from sigserve.protos.core import MetaGraphDef, SignatureDef
from sigserve.text import quoted

# By ONNX's number for each. ONNX Runtime's Python package can be given no others.
_DTYPES = {
    **dict(enumerate(("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string"), 1)),
    **dict(enumerate(("bool", "float16", "float64", "uint32", "uint64"), 9)),
}
# With these, the values of a request may set the size of a tensor or the length of a call.
_SIZING_OPS = re.compile(
    r"Loop|If|Range|ConstantOfShape|Expand|Tile|(CenterCrop)?Pad|Resize|Upsample|OneHot|NonMaxSuppression"
    r"|.*Window|S?[DT]?FT|ImageDecoder|.*Search"
)
_RANDOM_OPS = re.compile(r"Random.*|Multinomial|Bernoulli")
_RULE = "composite-signature"
_PLAIN_TYPES = "sigserve takes tensors of numbers, booleans and strings."


@dataclass
class OnnxModel(Model):
    """An ONNX file, of which all but the weights is held."""

    outline: Any = None
    """Its ModelProto, as far as `messages` declares it."""
    value_names: dict[str, str] = field(default_factory=dict)
    """ONNX's name for each tensor of the signature."""
    classes: dict[str, list[int | str]] = field(default_factory=dict)
    """For an output that is a map for each row, the key that each column stands for."""
    data_files: list[Path] = field(default_factory=list)

    def files_to_load(self) -> list[Path]:
        return [self.location.file, *self.data_files]

    def op_counts(self) -> Counter[str]:
        return Counter(node.op_type for node in messages.parts_of(self.outline, "Node"))

    def onnx_forms(self) -> dict[str, OnnxForm]:
        signature = self.signatures[DEFAULT_KEY]
        inputs = [self.value_names[spec.tensor] for spec in signature.dense_inputs.values()]
        outputs = [self.value_names[spec.tensor] for spec in signature.dense_outputs.values()]
        return {} if self.classes else {DEFAULT_KEY: OnnxForm(self.location.file, inputs, outputs)}

    def written_by(self) -> str:
        producer = f"{self.outline.producer_name} {self.outline.producer_version}".strip() or "unknown"
        opsets = [each.version for each in self.outline.opset_import if each.domain in ("", "ai.onnx")]
        return f"{producer}, opset {opsets[0]}" if opsets else producer


def read_onnx(location: Location) -> OnnxModel:
    try:
        outline = messages.read_outline(location.file)
        if not outline.graph.output or not outline.opset_import:
            raise ValueError("it has no outputs, or no operator set")
    except (DecodeError, ValueError) as error:
        detail = f": {error}" if isinstance(error, ValueError) else ""
        cause = f"{location.file} is a damaged ONNX file{detail}."
        raise UnreadableModel("damaged-file", cause, COPY_AGAIN) from error
    graph = MetaGraphDef(meta_info_def={"tags": [SERVE_TAG]})
    model = OnnxModel(location, ONNX, [graph], graph, outline=outline)
    model.data_files = [_data_file(location.file, name) for name in data_file_names(outline)]
    signature = SignatureDef(method_name=PREDICT)
    _add_inputs(model, signature)
    _add_outputs(model, signature)
    ops = model.op_counts()
    model.traits[DEFAULT_KEY] = Traits(
        goes_by_shapes=not any(map(_SIZING_OPS.fullmatch, ops)),
        may_never_finish="Loop" in ops,
        is_random=any(map(_RANDOM_OPS.fullmatch, ops)),
    )
    graph.signature_def[DEFAULT_KEY].CopyFrom(signature)
    for packed in _entries(outline.metadata_props, PACKED_RECIPE_KEY):
        model.packed_recipe = packed.encode()
    return model


def _entries(entries: Iterable[Any], key: str) -> list[str]:
    return [each.value.decode(errors="replace") for each in entries if each.key == key and each.value]


def data_file_names(outline: Any) -> list[str]:
    """The files of external data, as the model names them."""
    tensors = messages.parts_of(outline, "Tensor")
    return sorted({name for tensor in tensors for name in _entries(tensor.external_data, "location")})


def _data_file(file: Path, name: str) -> Path:
    path, spelled = file.parent / name, PureWindowsPath(name)
    # In Hugging Face's cache, the model and its data are both links into one other folder.
    homes = (os.path.realpath(file.parent), Path(os.path.realpath(file)).parent)
    is_plain = name.isprintable() and not spelled.anchor and ".." not in spelled.parts
    if not is_plain or not any(Path(os.path.realpath(path)).is_relative_to(home) for home in homes):
        cause = f"{file} keeps weights in {quoted([name])}, which leads out of its folder."
        raise UnreadableModel("damaged-file", cause, "Save it again, with its external data beside it.")
    if not path.is_file():
        cause = f"{file} keeps weights in {quoted([name])}, which is missing."
        raise UnreadableModel("damaged-file", cause, "Copy that file into the model's folder.")
    if lfs_size(path) is not None:
        remedy = "Run `git lfs pull` in the repository that it came from."
        raise UnreadableModel("lfs-pointer", f"{path} is a Git LFS pointer.", remedy)
    return path


def shape_of(value: Any) -> Shape:
    """A size that has a name, such as "batch", is free."""
    tensor = value.type.tensor_type
    return (
        tuple(dim.size if dim.size > 0 else -1 for dim in tensor.shape.dim)
        if tensor.HasField("shape")
        else None
    )


def _spec(model: OnnxModel, value: Any) -> TensorSpec | None:
    name = _DTYPES.get(value.type.tensor_type.elem_type)
    return TensorSpec(_tensor(model, value.name), dtypes.BY_NAME[name], shape_of(value)) if name else None


def _tensor(model: OnnxModel, name: str) -> str:
    """A name in TensorFlow's form, in which a colon comes only before the number of an output."""
    tensor = name if re.fullmatch(r"[^:^]+:(0|[1-9]\d{0,8})", name) else f"{re.sub('[:^]', '_', name)}:0"
    while model.value_names.setdefault(tensor, name) != name:
        tensor = tensor.replace(":", "_:")
    return tensor


def _add_inputs(model: OnnxModel, signature: SignatureDef) -> None:
    graph = model.outline.graph
    # Early exporters list the weights among the inputs.
    weights = {
        tensor.name for tensor in (*graph.initializer, *(each.values for each in graph.sparse_initializer))
    }
    for value in graph.input:
        if value.name in weights:
            continue
        if (spec := _spec(model, value)) is None:
            raise _not_plain(model, f"takes {quoted([value.name])} as a sequence, a map or a special type")
        signature.inputs[value.name].CopyFrom(tensor_info(spec))


def _add_outputs(model: OnnxModel, signature: SignatureDef) -> None:
    left_out, keys = [], _output_keys(model)
    for value in model.outline.graph.output:
        if spec := _spec(model, value) or _class_scores(model, value.name):
            signature.outputs[keys.get(value.name, value.name)].CopyFrom(tensor_info(spec))
        else:
            left_out.append(value.name)
    fault = f"gives {quoted(left_out)} as a sequence, a map or a special type"
    if not signature.outputs:
        raise _not_plain(model, fault)
    if left_out:
        _note(model, f"The model {fault}.", "its other outputs only", "the protocols carry only tensors")


def _output_keys(model: OnnxModel) -> dict[str, str]:
    """By ONNX's name, for the outputs that `convert` had to name otherwise than their signature did."""
    keys = {}
    for entry in _entries(model.outline.metadata_props, SIGNATURE_PROPERTY):
        try:
            keys = {name: key for key, name in json.loads(entry)["outputs"].items()}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = f"The entry {quoted([SIGNATURE_PROPERTY])} in {model.location.file} cannot be read."
            raise UnreadableModel("damaged-file", cause, "Convert the model again.") from error
    return keys


def _class_scores(model: OnnxModel, name: str) -> TensorSpec | None:
    """A classifier of scikit-learn or LightGBM ends in a ZipMap, which pairs each score with its class."""
    makers = {output: node for node in model.outline.graph.node for output in node.output}
    node = makers.get(name)
    if node is not None and node.op_type == "Identity" and node.input:
        node = makers.get(node.input[0])
    if node is None or node.op_type != "ZipMap":
        return None
    classes: list[int | str] = []
    for attribute in node.attribute:
        classes += [*attribute.ints, *(text.decode(errors="replace") for text in attribute.strings)]
    tensor = _tensor(model, name)
    model.classes[tensor] = classes
    columns = f"a table with a column for each of {quoted(map(str, classes), 12)}, in that order"
    _note(model, f"Output {quoted([name])} is a map from class to score.", columns, "the file lists them so")
    return TensorSpec(tensor, dtypes.FLOAT32, (-1, len(classes)))


def _note(model: OnnxModel, question: str, chosen: str, evidence: str) -> None:
    decision = Decision(
        rule=_RULE, question=question, support=Support.CERTAIN, chosen=chosen, evidence=evidence
    )
    model.decisions.append(decision)


def _not_plain(model: OnnxModel, fault: str) -> UnreadableModel:
    cause = f"{model.location.file} {fault}, and {_PLAIN_TYPES}"
    return UnreadableModel(_RULE, cause, "Export it with such tensors in their place.", Code.UNIMPLEMENTED)
