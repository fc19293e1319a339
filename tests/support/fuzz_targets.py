"""Readers of what others send, as functions of bytes. Each may raise our own errors, and nothing else."""

import contextlib
import functools
import io
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from google.protobuf.message import DecodeError
from support.common import CORPUS

from sigserve.codecs import examples, predict_wire, tensor_proto
from sigserve.codecs.files import checksum, raw_bodies
from sigserve.codecs.json import json_document, predict_json
from sigserve.codecs.json.predict_bulk import BulkReader
from sigserve.errors import InputError
from sigserve.formats.checkpoint import checkpoint_data
from sigserve.formats.checkpoint import index as checkpoint
from sigserve.model import dtypes
from sigserve.model.signature import PREDICT, Signature, TensorSpec
from sigserve.protos import open_inference as messages
from sigserve.protos import serving
from sigserve.serving.calls import predict_calls
from sigserve.transports.grpc import methods
from sigserve.transports.open_inference import grpc as open_inference_grpc
from sigserve.transports.open_inference import rest as open_inference_rest

SPECS = {
    key: TensorSpec(f"{key}:0", dtypes.BY_NAME[name], None)
    for key, name in {"a": "float32", "b": "int32", "c": "string"}.items()
}
SIGNATURES = {key: Signature(key, PREDICT, {key: spec}, {}) for key, spec in SPECS.items()}
SIGNATURES["serving_default"] = Signature("serving_default", PREDICT, SPECS, {})
BULK = BulkReader(100)


def as_predict_json(data):
    decoded, plain = BULK.read(data, SIGNATURES), None
    with contextlib.suppress(InputError):
        document = json_document.parse(data, 100)
        plain = predict_json.decode(
            document, SIGNATURES.get(predict_json.signature_name(document), SIGNATURES["serving_default"])
        )
    assert decoded is None or repr(decoded.inputs) == repr(plain)


def as_examples(data):
    predict_json.signature_name(document := json_document.parse(data, 100))
    examples.fill_input(document, serving.ClassificationRequest().input)


def as_predict_message(data):
    with contextlib.suppress(DecodeError), mock.patch.object(predict_wire, "SMALLEST_WORTHWHILE", 0):
        request, contents = predict_wire.parse(data)
        for key, proto in request.inputs.items():
            predict_calls.decoded(key, proto, contents.get(key), 10_000)


def as_open_inference_json(data):
    text, _, binary = data.partition(b"\n")
    if isinstance(document := json_document.parse(text, 100), dict):
        list(open_inference_rest.read_inputs(document, memoryview(binary)))


def as_open_inference_message(data):
    list(open_inference_grpc.read_inputs(methods.parsed(messages.ModelInferRequest, data)))


def as_npy(data):
    raw_bodies.to_array(b"\x93NUMPY" + data, None, None, 10_000)


DECODERS = [
    as_predict_json,
    as_examples,
    as_predict_message,
    as_open_inference_json,
    as_open_inference_message,
    as_npy,
]


def request(data):
    """The first byte chooses the decoder."""
    with contextlib.suppress(InputError):
        DECODERS[sum(data[:1]) % len(DECODERS)](data[1:])


@functools.cache
def request_seeds():
    message, file = serving.PredictRequest(), io.BytesIO()
    for key, value in {
        "a": np.ones((2, 2), "float32"),
        "b": np.ones(3, "int32"),
        "c": np.array([b"x"], object),
    }.items():
        tensor_proto.encode(value, message.inputs[key], as_content=key != "b")
    np.save(file, np.ones((2, 2), "float32"))
    tensor = {"name": "a", "datatype": "BYTES", "shape": [1]}
    documents = [
        (0, {"signature_name": "a", "instances": [[1.5, 2e3], [-3, 4]]}),
        (0, {"inputs": {"a": [[1.5]], "b": [1, 2], "c": ["x", {"b64": "eA=="}]}}),
        (0, {"instances": [{"a": 1.5, "b": [1], "c": "x"}]}),
        (1, {"context": {"a": [1]}, "examples": [{"b": 1.5, "c": [{"b64": "eA=="}]}]}),
        (3, {"inputs": [{"name": "a", "datatype": "FP32", "shape": [1, 2], "data": [[1, 2]]}]}),
    ]
    return [bytes([kind]) + json.dumps(document).encode() for kind, document in documents] + [
        b"\2" + message.SerializeToString(),
        b"\3"
        + json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": 5}}]}).encode()
        + b"\n\1\0\0\0x",
        b"\4"
        + messages.ModelInferRequest(inputs=[tensor], raw_input_contents=[b"\1\0\0\0x"]).SerializeToString(),
        b"\4"
        + messages.ModelInferRequest(
            inputs=[tensor | {"datatype": "INT8", "contents": {"int_contents": [1]}}]
        ).SerializeToString(),
        b"\5" + file.getvalue()[6:],
    ]


class AnyChecksum:
    """So that the fuzzer gets past the checksums of a table's blocks."""

    def __ne__(self, other):
        return False


WEIGHTS = next(CORPUS.glob("tf2_counter/model/**/variables.index"))


def checkpoint_table(data):
    """The first byte says whether the rest is the index of a V2 checkpoint, or all of a V1 one."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(checksum, "masked", lambda _: AnyChecksum()),
    ):
        Path(folder, "variables.index" if sum(data[:1]) % 2 else "variables").write_bytes(data[1:])
        shutil.copy(WEIGHTS.with_suffix(".data-00000-of-00001"), folder)
        if found := checkpoint.read_checkpoint(f"{folder}/variables"):
            checkpoint_data.survey(found)


@functools.cache
def checkpoint_seeds():
    first_form = sorted(
        path for path in CORPUS.glob("bundle_*/model/**/export*") if path.suffix == "" and path.is_file()
    )
    return [b"\1" + WEIGHTS.read_bytes(), *(b"\0" + path.read_bytes() for path in first_form)]


TARGETS = {"requests": (request, request_seeds), "checkpoints": (checkpoint_table, checkpoint_seeds)}
