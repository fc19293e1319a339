"""Predict where hooks or a recipe say what the inputs and outputs are, and not the model's signature."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from sigserve.codecs import tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.codecs.json import json_bytes, predict_json
from sigserve.codecs.json.json_long import LongList, LongString, first_of, pieces_of
from sigserve.errors import Code, InputError
from sigserve.model import dtypes
from sigserve.model.signature import Signature
from sigserve.protos.serving import PredictRequest, PredictResponse
from sigserve.serving.calls import predict_calls
from sigserve.serving.calls.hooks import as_array
from sigserve.serving.life_cycle import ModelRequest
from sigserve.serving.raw_input import json_bodies
from sigserve.serving.raw_input.served_recipe import ServedRecipe, signature_of
from sigserve.serving.versions.servable import Servable
from sigserve.text import quoted


def require_none(servable: Servable, api: str) -> None:
    if servable.hooks:
        raise InputError(
            f"Model {quoted([servable.name])} has hooks, which {api} would go around. Use Predict.",
            Code.FAILED_PRECONDITION,
        )


async def on_json(
    request: ModelRequest, called: Signature | ServedRecipe, document: dict[str, Any], size: int
) -> bytes:
    """`size` is that of the body, in bytes."""
    hooks, signature = request.lease().hooks, signature_of(called)
    if hooks and hooks.before:
        read = functools.partial(_untyped, document, signature)
    elif isinstance(called, ServedRecipe):
        most_cells = request.service.settings.limits.strings
        read = functools.partial(json_bodies.decode, document, called, most_cells)
    else:
        read = functools.partial(predict_json.decode, document, signature)
    inputs = await request.service.codec_threads.decode(size, read)
    outputs = await request.infer(called, inputs, bool(document.get("signature_name")))
    return await as_json(request, signature, outputs, by_row="instances" in document)


async def as_json(
    request: ModelRequest, signature: Signature, outputs: Mapping[str, Array], by_row: bool
) -> bytes:
    """The REST answer of a model that may have hooks."""
    hooks = request.lease().hooks
    described = None if (hooks and hooks.after) or "samples" in request.draw_options else signature
    encode = functools.partial(predict_json.encode, outputs, described, by_row)
    return await request.service.codec_threads.encode(outputs.values(), encode)


def _untyped(document: dict[str, Any], signature: Signature) -> dict[str, Array]:
    """A value with no name takes that of the signature's only input, or else `inputs`."""
    value, by_row = predict_json.payload(document)
    first = first_of(value) if by_row else value
    if not isinstance(first, dict) or json_bytes.is_base64(first):
        value = {next(iter(signature.inputs)) if len(signature.inputs) == 1 else "inputs": value}
    elif by_row:
        if not all(isinstance(row, dict) and row.keys() == first.keys() for row in value):
            raise InputError(f'Each row of "instances" must have the keys of the first, {quoted(first)}.')
        value = {
            key: value.column(key) if isinstance(value, LongList) else [row[key] for row in value]
            for key in first
        }
    return {key: _as_array(key, item) for key, item in value.items()}


def _as_array(key: str, value: object) -> Array:
    if isinstance(value, LongString):
        return as_array(key, json_bytes.to_bytes(value))
    if not isinstance(value, LongList):
        return as_array(key, value)
    parts = [
        _as_array(key, some[0])[np.newaxis] if len(some) == 1 else as_array(key, some)
        for some in pieces_of(value)
    ]
    if len({part.shape[1:] for part in parts}) > 1:
        raise InputError(f"{quoted([key])} has rows of different lengths. Pad them to one length.")
    if len({part.dtype.hasobject for part in parts}) > 1:
        raise InputError(f"{quoted([key])} must be all numbers or all strings.")
    return np.concatenate(parts) if parts else as_array(key, [])


def recipe_for(servable: Servable, message: PredictRequest) -> ServedRecipe | None:
    if servable.routing.recipe is None:
        return None
    has_strings = any(proto.dtype == dtypes.STRING.number for proto in message.inputs.values())
    return servable.recipe_for(message.model_spec.signature_name, message.inputs.keys(), has_strings)


async def on_message(
    request: ModelRequest, message: PredictRequest, contents: predict_calls.Contents
) -> PredictResponse:
    servable, settings = request.lease(), request.service.settings
    called = recipe_for(servable, message) or predict_calls.signature_for(servable, message)
    signature = signature_of(called)
    # No signature bounds the number of inputs here, so they share the limit.
    share = settings.limits.tensor_elements // max(len(message.inputs), 1)
    inputs = {
        key: predict_calls.decoded(key, proto, contents.get(key), share)
        for key, proto in message.inputs.items()
    }
    outputs = await request.infer(called, inputs, bool(message.model_spec.signature_name))
    if unknown := set(message.output_filter) - outputs.keys():
        raise InputError(
            f"output tensor alias not found in signature: {min(unknown)}\nThere are {quoted(outputs)}."
        )
    response = PredictResponse(model_spec=servable.spec(signature.key))
    for key in set(message.output_filter) or outputs:
        tensor_proto.encode(outputs[key], response.outputs[key], settings.uses_tensor_content)
    return response
