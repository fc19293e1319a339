"""The requests that a bundle stores with TensorFlow's answers, and their replay."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError

from sigserve.codecs import tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.engines.ties.flags import apart_from_ties
from sigserve.formats.bundle.checksums import damaged
from sigserve.formats.bundle.manifest import Sample
from sigserve.probing import tolerance
from sigserve.protos.serving import PredictionLog

Tensors = Mapping[str, Array]


def write_sample(path: Path, feeds: Tensors, answers: Tensors) -> None:
    log = PredictionLog()
    for values, protos in (
        (feeds, log.predict_log.request.inputs),
        (answers, log.predict_log.response.outputs),
    ):
        for name, value in values.items():
            tensor_proto.encode(value, protos[name], as_content=value.dtype.kind != "O")
    path.write_bytes(log.SerializeToString(deterministic=True))


def read_sample(path: Path, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[Tensors, list[Array]]:
    try:
        log = PredictionLog.FromString(path.read_bytes()).predict_log
        feeds = {name: tensor_proto.decode(log.request.inputs[name]) for name in inputs}
        return feeds, [tensor_proto.decode(log.response.outputs[name]) for name in outputs]
    except (DecodeError, ValueError) as error:
        raise damaged(path, "is no request of this model") from error


def difference(sample: Sample, expected: list[Array], found: list[Array] | Exception, has_ties: bool) -> str:
    """How an engine's response differs from TensorFlow's, to complete "It ...". Empty if it does not."""
    if isinstance(found, Exception):
        return "" if sample.error else f"failed: {found}"
    if sample.error:
        return "gave numbers for a request that TensorFlow refuses"
    if len(found) != len(expected) + has_ties:
        return f"gave {len(found)} outputs"
    outputs = apart_from_ties(expected, found) if has_ties else found
    complaint = tolerance.disagreement(expected, outputs, dict(enumerate(sample.scales)))
    return f"gave {complaint}" if complaint else ""
