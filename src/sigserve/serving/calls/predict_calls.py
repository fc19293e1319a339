"""A request message becomes a `Call`: what to feed, what to fetch, and how to answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from google.protobuf.message import Message

from sigserve.codecs import arrays, tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.errors import Code, InputError
from sigserve.model.signature import CLASSIFY, DEFAULT_KEY, PREDICT, REGRESS, Signature
from sigserve.protos.core import TensorProto
from sigserve.protos.serving import PredictRequest, PredictResponse
from sigserve.serving.calls.tflite_keys import signature_with_keys
from sigserve.serving.settings import Settings
from sigserve.serving.versions.servable import Fetches, Servable

Contents = Mapping[str, memoryview]
"""By input, each `tensor_content` that was kept out of its message."""


class Call(NamedTuple):
    """What to run, and how its results become the response."""

    feeds: dict[str, Array]
    fetches: Fetches
    answer: Callable[[list[Array]], Message]


def signature_for(servable: Servable, request: PredictRequest) -> Signature:
    key = request.model_spec.signature_name or DEFAULT_KEY
    signature = servable.signature(key)
    if signature is None:
        raise InputError(f'Serving signature key "{key}" not found.', Code.FAILED_PRECONDITION)
    return signature


def decoded(key: str, proto: TensorProto, content: memoryview | None, most_filled: int) -> Array:
    try:
        return tensor_proto.decode(proto, content, most_filled)
    except ValueError as error:
        raise InputError(f"tensor parsing error: {key}\nIt is no valid tensor: {error}.") from error


def predict(
    servable: Servable, request: PredictRequest, settings: Settings, contents: Contents | None = None
) -> Call:
    signature = signature_with_keys(servable.model, signature_for(servable, request), request.inputs)
    check_predict_method(signature, settings)
    feeds = _feeds(signature, request.inputs, contents or {}, settings.limits.tensor_elements)
    outputs = signature.dense_outputs
    names = output_names(signature, request)

    def answer(results: list[Array]) -> PredictResponse:
        response = PredictResponse(model_spec=servable.spec(signature.key))
        for name, value in zip(names, results, strict=True):
            tensor_proto.encode(value, response.outputs[name], settings.uses_tensor_content)
        return response

    return Call(feeds, tuple(outputs[name].tensor for name in names), answer)


def output_names(signature: Signature, request: PredictRequest) -> list[str]:
    """In the order in which they are fetched."""
    if request.output_filter:
        return _filtered(signature, request.output_filter)
    return list(signature.dense_outputs)


def check_predict_method(signature: Signature, settings: Settings) -> None:
    if settings.checks_method_name and signature.method not in (PREDICT, CLASSIFY, REGRESS):
        raise InputError(
            f"Expected prediction signature method_name to be one of {{{PREDICT}, {CLASSIFY}, "
            f"{REGRESS}}}. Was: {signature.method}",
            Code.INTERNAL,
        )


def _braced(keys: Iterable[str]) -> str:
    return "{" + ",".join(sorted(keys)) + "}"


def _feeds(
    signature: Signature, sent: Mapping[str, TensorProto], contents: Contents, most_filled: int
) -> dict[str, Array]:
    specs, defaults = signature.dense_inputs, signature.defaults
    if len(sent) > len(specs) or (len(sent) < len(specs) and not defaults):
        raise InputError(
            f"input size does not match signature: {len(sent)}!={len(specs)} len({_braced(sent)}) != "
            f"len({_braced(specs)}). "
            f"Sent extra: {_braced(set(sent) - set(specs))}. Missing but required: "
            f"{_braced(set(specs) - set(sent))}."
        )
    feeds = {}
    for key, spec in specs.items():
        if key not in sent and key not in defaults:
            raise InputError(
                f"Signature input alias: {key}(feed name: {spec.tensor}) not found in request and no "
                "default value provided."
            )
        proto = sent[key] if key in sent else defaults[key]
        feeds[spec.tensor] = decoded(key, proto, contents.get(key), most_filled)
    if defaults and (unused := set(sent) - set(specs)):
        raise InputError(f"Inputs contains invalid name. Unused: {_braced(unused)}.")
    for index, spec in enumerate(specs.values()):
        if (found := arrays.dtype_of(feeds[spec.tensor])) is not spec.dtype:
            raise InputError(
                f"Expects arg[{index}] to be {spec.dtype.stock_name} but {found.stock_name} is provided"
            )
    return feeds


def _filtered(signature: Signature, aliases: Iterable[str]) -> list[str]:
    """The dense outputs that an `output_filter` asks for. A sparse or ragged one stands for its parts."""
    names: set[str] = set()
    for alias in aliases:
        spec = signature.outputs.get(alias)
        parts = [f"{alias}/{part}" for part in spec.parts] if spec else []
        if not parts and alias not in signature.dense_outputs:
            raise InputError(
                f"output tensor alias not found in signature: {alias} Outputs expected to be in the "
                f"set {_braced(signature.outputs)}."
            )
        if not names.isdisjoint(parts or [alias]):
            raise InputError(f"duplicate output tensor alias: {alias}")
        names.update(parts or [alias])
    return sorted(names)
