"""`--to tflite`: give a converted graph its signature and its recipe, and save it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from sigserve.api.convert import single_file
from sigserve.api.convert.file_format import Content, FileFormat, Samples
from sigserve.api.convert.job import Converted, Job
from sigserve.engines.conversion.outcome import Difference
from sigserve.engines.conversion.to_tflite import to_tflite
from sigserve.engines.tensorflow import runtime
from sigserve.model.model import PACKED_RECIPE_KEY
from sigserve.model.signature import DEFAULT_KEY
from sigserve.proving.conversion.stock_runtimes import LITERT

_IDENTIFIER = b"TFL3"


def convert(job: Job) -> Converted:
    return single_file.convert(job, TFLITE)


def _write(content: Content, path: Path) -> list[Difference]:
    converted = to_tflite(content.frozen)
    path.write_bytes(_completed(converted.content, content))
    return converted.differences


def _quantize(content: Content, plain: Path, path: Path, mode: str, samples: Samples) -> None:
    """Inputs and outputs keep their types, and an op that has no integer kernel stays in floats."""
    tf = runtime.tensorflow()

    def configure(converter: Any) -> None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if mode == "float16":
            converter.target_spec.supported_types = [tf.float16]
        elif mode == "int8":
            by_position = [[inputs[key] for key in content.inputs] for inputs in samples]
            converter.representative_dataset = lambda: iter(by_position)

    path.write_bytes(_completed(to_tflite(content.frozen, configure).content, content))


def _completed(converted: bytes, content: Content) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(converted, 0)
    graph = model.subgraphs[0]
    signature = schema.SignatureDefT()
    signature.signatureKey = DEFAULT_KEY
    # Inputs come last, so that a tensor that is both goes by the name under which it is fed.
    signature.outputs = _named(graph, content.output_names(), graph.outputs)
    signature.inputs = _named(graph, {key: key for key in content.inputs}, graph.inputs)
    model.signatureDefs = [signature]
    if content.recipe:
        buffer, entry = schema.BufferT(), schema.MetadataT()
        buffer.data = np.frombuffer(content.recipe.encode(), np.uint8)
        entry.name, entry.buffer = PACKED_RECIPE_KEY, len(model.buffers)
        model.buffers.append(buffer)
        model.metadata = [*(model.metadata or ()), entry]
    builder = flatbuffers.Builder(len(converted))
    builder.Finish(model.Pack(builder), _IDENTIFIER)
    return bytes(builder.Output())


def _named(graph: Any, names: Mapping[str, str], indices: Iterable[int] | None) -> list[Any]:
    """The entries of the signature. The tensors get `names` too, for programs that use no signature."""
    entries = []
    for key, index in zip(names, () if indices is None else indices, strict=True):
        entry = schema.TensorMapT()
        entry.name, entry.tensorIndex = key, int(index)
        graph.tensors[index].name = names[key]
        entries.append(entry)
    return entries


TFLITE = FileFormat(title="TF Lite", runtime=LITERT, write=_write, quantize=_quantize, takes_any_rank=False)
