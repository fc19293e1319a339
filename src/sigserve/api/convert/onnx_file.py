"""`--to onnx`: give a converted graph its signature's names and its recipe, and save it."""

from __future__ import annotations

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sigserve._version import __version__
from sigserve.api.convert import single_file
from sigserve.api.convert.file_format import Content, FileFormat, Samples
from sigserve.api.convert.job import Converted, Job
from sigserve.engines.conversion.onnx_parts.native import graphs_in, rename
from sigserve.engines.conversion.outcome import Difference
from sigserve.engines.conversion.to_onnx import DEFAULT_OPSET, OPSETS, to_onnx
from sigserve.engines.engine import Frozen
from sigserve.engines.onnx_session import as_onnx_input
from sigserve.errors import InputError
from sigserve.model.graph import Graph, node_name
from sigserve.model.model import PACKED_RECIPE_KEY
from sigserve.model.shapes import Shape
from sigserve.proving.conversion.stock_runtimes import ONNX_RUNTIME

MOST_INLINE_BYTES = 2**31 - 2**26
"""A file is one protobuf message, which has to leave room for the graph."""
_SIGNATURE_KEY, _SIGNATURE_VERSION = "sigserve.signature", 1
_FEW_VALUES = 64


def convert(job: Job) -> Converted:
    if job.opset is not None and job.opset not in OPSETS:
        raise InputError(f"--opset is {job.opset}. Give a number from {OPSETS[0]} to {OPSETS[-1]}.")
    return single_file.convert(job, ONNX)


def _write(content: Content, path: Path) -> list[Difference]:
    converted = to_onnx(content.frozen, content.opset or DEFAULT_OPSET)
    model = converted.content
    model.producer_name, model.producer_version = "sigserve", __version__
    outputs = content.output_names()
    names = dict(zip(content.frozen.inputs, content.inputs, strict=True))
    names |= zip(content.frozen.outputs, outputs.values(), strict=True)
    for output, shape in zip(model.graph.output, content.outputs.values(), strict=True):
        _declare(output.type.tensor_type, shape)
    _keep_ranks_open(model.graph, content.frozen)
    # An inner value that has one of the new names makes way.
    rename(model.graph, {new: f"{new}/inner" for new in names.values()} | names)
    metadata = {PACKED_RECIPE_KEY: content.recipe} if content.recipe else {}
    if renamed := {key: name for key, name in outputs.items() if key != name}:
        metadata[_SIGNATURE_KEY] = json.dumps({"version": _SIGNATURE_VERSION, "outputs": renamed})
    helper.set_model_props(model, metadata)
    _save(model, path)
    return converted.differences


def _declare(tensor_type: Any, shape: Shape) -> None:
    """ONNX's checker wants a shape for each output, which the converter cannot always infer."""
    if shape is not None and not tensor_type.HasField("shape"):
        tensor_type.shape.SetInParent()
        for size in shape:
            tensor_type.shape.dim.add(dim_value=size if size >= 0 else None)


def _keep_ranks_open(graph: Any, frozen: Frozen) -> None:
    """The converter may take an input of unknown rank for a scalar, and infer all other shapes from that."""
    nodes = Graph(frozen.graph).nodes
    unranked = [each for each in graph.input if nodes[node_name(each.name)].attr["shape"].shape.unknown_rank]
    if unranked:
        del graph.value_info[:]
        for value in (*unranked, *graph.output):
            value.type.tensor_type.ClearField("shape")


def _is_large(model: Any) -> bool:
    weights = (tensor for graph in graphs_in(model.graph) for tensor in graph.initializer)
    sizes = (
        np.prod(each.dims) * helper.tensor_dtype_to_np_dtype(each.data_type).itemsize for each in weights
    )
    return bool(sum(sizes) > MOST_INLINE_BYTES)


def _save(model: Any, path: Path) -> None:
    is_large, weights = _is_large(model), path.with_name(f"{path.name}.data")
    onnx.save_model(model, path, "protobuf", save_as_external_data=is_large, location=weights.name)
    if weights.exists():  # onnx lets only its owner read it, and a server often runs as someone else
        shutil.copymode(path, weights)


def _quantize(content: Content, plain: Path, path: Path, mode: str, samples: Samples) -> None:
    model = onnx.load_model(plain, "protobuf")
    if mode == "float16":
        _store_as_float16(model)
    else:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            model = _with_integers(model, Path(scratch, "model.onnx"), mode, samples)
    _save(model, path)


def _store_as_float16(model: Any) -> None:
    """As in TF Lite, only the weights are halved. Sums stay in float32, where they cannot overflow."""
    for graph in list(graphs_in(model.graph)):
        casts = []
        for tensor in graph.initializer:
            is_weight = len(tensor.dims) > 1 or np.prod(tensor.dims) > _FEW_VALUES
            if tensor.data_type != onnx.TensorProto.FLOAT or not is_weight:
                continue
            name, values = tensor.name, numpy_helper.to_array(tensor)
            if values.size > 1 and np.abs(values).max() <= np.finfo(np.float16).max:
                tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}/float16"))
                casts.append(helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
        for cast in casts:
            graph.node.insert(0, cast)


class _Calibration:
    """The requests, as ONNX Runtime's quantizer reads them."""

    def __init__(self, samples: Samples) -> None:
        self._samples = iter(samples)

    def get_next(self) -> dict[str, Any] | None:
        inputs = next(self._samples, None)
        return None if inputs is None else {key: as_onnx_input(value) for key, value in inputs.items()}


def _with_integers(model: Any, scratch: Path, mode: str, samples: Samples) -> Any:
    from onnxruntime import quantization

    options = {"use_external_data_format": _is_large(model), "weight_type": quantization.QuantType.QUInt8}
    # Unsigned numbers on both sides give the same sums on every processor. Signed weights can saturate.
    if mode == "dynamic":
        quantization.quantize_dynamic(model, scratch, extra_options={"EnableSubgraph": True}, **options)
    else:
        options |= {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
        quantization.quantize_static(model, scratch, _Calibration(samples), **options)
    return onnx.load_model(scratch)


ONNX = FileFormat(title="ONNX", runtime=ONNX_RUNTIME, write=_write, quantize=_quantize, takes_any_rank=True)
