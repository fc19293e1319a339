"""Predict on a model with hooks, whose inputs and outputs are the hooks' and not the signature's."""

from __future__ import annotations

from typing import Any

from sigserve.codecs import json_bytes, predict_json, tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.errors import Code, InputError
from sigserve.model.signature import Signature
from sigserve.protos.serving import PredictResponse
from sigserve.serving import calls
from sigserve.serving.hooks import as_array
from sigserve.serving.servable import Servable
from sigserve.serving.service import Service
from sigserve.text import quoted


def require_none(servable: Servable, api: str) -> None:
    if servable.hooks and api != "Predict":
        raise InputError(
            f"Model {quoted([servable.name])} has hooks, which {api} would go around. Use Predict.",
            Code.FAILED_PRECONDITION,
        )


async def on_json(
    service: Service,
    servable: Servable,
    signature: Signature,
    document: dict[str, Any],
    timeout: float | None,
) -> bytes:
    assert servable.hooks
    inputs = (
        _untyped(document, signature) if servable.hooks.before else predict_json.decode(document, signature)
    )
    outputs = await service.infer(servable, signature, inputs, timeout)
    return predict_json.encode(outputs, None if servable.hooks.after else signature, "instances" in document)


def _untyped(document: dict[str, Any], signature: Signature) -> dict[str, Array]:
    """A value with no name takes that of the signature's only input, or else `inputs`."""
    value, by_row = predict_json.payload(document)
    first = value[0] if by_row else value
    if not isinstance(first, dict) or json_bytes.is_base64(first):
        value = {next(iter(signature.inputs)) if len(signature.inputs) == 1 else "inputs": value}
    elif by_row:
        if not all(isinstance(row, dict) and row.keys() == first.keys() for row in value):
            raise InputError(f'Each row of "instances" must have the keys of the first, {quoted(first)}.')
        value = {key: [row[key] for row in value] for key in first}
    return {key: as_array(key, item) for key, item in value.items()}


async def on_message(
    service: Service, servable: Servable, request: Any, contents: calls.Contents, timeout: float | None
) -> Any:
    signature, settings = calls.signature_for(servable, request), service.settings
    share = settings.limits.tensor_elements // max(len(request.inputs), 1)
    inputs = {
        key: calls.decoded(key, proto, contents.get(key), share) for key, proto in request.inputs.items()
    }
    outputs = await service.infer(servable, signature, inputs, timeout)
    if unknown := set(request.output_filter) - outputs.keys():
        raise InputError(
            f"output tensor alias not found in signature: {min(unknown)}\nThere are {quoted(outputs)}."
        )
    response = PredictResponse(model_spec=servable.spec(signature.key))
    for key in set(request.output_filter) or outputs:
        tensor_proto.encode(outputs[key], response.outputs[key], settings.uses_tensor_content)
    return response
