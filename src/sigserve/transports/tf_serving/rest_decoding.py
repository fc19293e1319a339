"""The JSON body of a stock REST request becomes a call of the model. This may run on any thread."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from google.protobuf.message import Message

from sigserve.codecs import arrays, examples, tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.codecs.json import json_bytes, json_scanner, predict_json
from sigserve.codecs.json.json_long import LISTS
from sigserve.codecs.json.predict_bulk import BulkReader, Decoded
from sigserve.errors import InputError, SigserveError
from sigserve.model.features import string_contents
from sigserve.model.signature import CLASSIFY, DEFAULT_KEY, REGRESS, Signature
from sigserve.protos import serving
from sigserve.serving.calls import advice, example_calls, hooked, predict_calls
from sigserve.serving.calls.tflite_keys import signature_for_json
from sigserve.serving.life_cycle import ModelRequest
from sigserve.serving.raw_input import json_bodies
from sigserve.serving.raw_input.served_recipe import ServedRecipe
from sigserve.serving.scheduling.batch_arrays import Feeds
from sigserve.serving.versions.servable import Fetches, Servable
from sigserve.transports.http import bodies
from sigserve.transports.tf_serving import rest_advice


class JsonCall(NamedTuple):
    """What to run, and what to make of the results."""

    feeds: Feeds
    fetches: Fetches
    answer: Callable[[list[Array]], bytes]
    messages: Callable[[list[Array]], tuple[Message, Message]]
    """The request and the response, for the request log."""


class HookedCall(NamedTuple):
    """A prediction whose values are the hooks' or the recipe's to make sense of."""

    called: Signature | ServedRecipe
    document: dict[str, Any]


class Decoding:
    """The decoding of one request. As it goes, it leaves the advice for an error on the request."""

    __slots__ = ("_found", "_request", "_settings")

    def __init__(self, request: ModelRequest, found: Servable | SigserveError) -> None:
        """`found` is the leased version, or the error of looking for it.

        The stock server reports faults in the JSON first, so that error is kept until the version is needed.
        """
        self._request = request
        self._found = found
        self._settings = request.service.settings

    def _servable(self) -> Servable:
        if isinstance(self._found, SigserveError):
            raise self._found
        return self._found

    def in_bulk(self, bulk: BulkReader, body: bytes) -> Decoded | None:
        """Read numbers straight into arrays. None if `in_full` must take the request, as for any error."""
        servable, limits = self._found, self._settings.limits
        if self._request.api.name != "Predict" or isinstance(servable, SigserveError) or servable.hooks:
            return None
        if self._request.draw_options or servable.routing.takes_all:
            return None
        if not (decoded := bulk.read(body, servable.signatures)):
            return None
        servable.signature(decoded.signature.key)  # raises if that signature is broken

        def advise(error: SigserveError) -> str:
            return rest_advice.for_predict(servable, bodies.parse(body, limits), len(body))(error)

        self._request.advise = advise
        return decoded

    def in_full(self, body: bytes) -> JsonCall | HookedCall:
        """Parse the whole body into Python objects, and convert those. It takes every form of request."""
        document = bodies.parse(body, self._settings.limits)
        key = predict_json.signature_name(document)
        self._request.ask_for_draws(document)
        if self._request.api.name != "Predict":
            return self._with_examples(document, key, len(body))
        servable = self._servable()
        recipe = json_bodies.recipe_for(servable, key, document)
        if recipe and (recipe.is_available or key or servable.routing.takes_all):
            return HookedCall(recipe, document)
        advise = self._request.advise = rest_advice.for_predict(servable, document, len(body))
        if recipe:  # the stock error comes first
            self._request.advise = lambda error: f"{recipe.complaint} {advise(error)}"
        signature = servable.signature(key or DEFAULT_KEY)
        if signature is None:
            raise InputError(f'Serving signature name: "{key or DEFAULT_KEY}" not found in signature def')
        if not signature.inputs:
            raise InputError(f"Failed to get input map for signature: {key or 'DEFAULT'}")
        if servable.hooks:
            self._request.advise = None  # the signature does not say what the hooks take
            return HookedCall(signature, document)
        if self._request.draw_options:
            return HookedCall(signature, document)
        signature = signature_for_json(servable.model, signature, document)
        try:
            inputs = predict_json.decode(document, signature)
        except InputError:
            if not (records := as_examples(servable, signature, document, self._settings.limits.strings)):
                raise
            inputs = records
        return self.prediction(signature, inputs, "instances" in document)

    def prediction(self, signature: Signature, inputs: Mapping[str, Array], by_row: bool) -> JsonCall:
        servable, specs = self._servable(), signature.dense_inputs
        predict_calls.check_predict_method(signature, self._settings)

        def answer(results: list[Array]) -> bytes:
            outputs = dict(zip(signature.dense_outputs, results, strict=True))
            return predict_json.encode(outputs, signature, by_row)

        feeds = {specs[name].tensor: value for name, value in inputs.items()}
        messages = functools.partial(_as_messages, servable, signature, inputs)
        return JsonCall(feeds, servable.fetches[signature.key], answer, messages)

    def _with_examples(self, document: dict[str, Any], key: str, size: int) -> JsonCall:
        api, name = self._request.api.name, self._request.target.name
        most = self._settings.limits.strings
        method = CLASSIFY if api == "Classify" else REGRESS
        if "examples" not in document and document.keys() & {"instances", "inputs"}:
            hint = f"This body is in the form for POST {advice.model_url(name)}:predict."
            self._request.advise = lambda _: hint
        if isinstance(listed := document.get("examples"), LISTS) and len(listed) > most:
            raise json_scanner.too_many("examples", most)
        records = examples.records_of(document)
        request = serving.ClassificationRequest() if api == "Classify" else serving.RegressionRequest()
        request.model_spec.name = name
        request.model_spec.signature_name = sent_key = key.encode(errors="replace").decode()
        servable = self._servable()
        hooked.require_none(servable, api)
        self._request.advise = functools.partial(advice.on_examples, servable, api, sent_key)
        call = example_calls.on_records(servable, sent_key, method, records, self._settings)
        signature = servable.signatures[key or DEFAULT_KEY]
        small_document = document if size <= json_scanner.PIECE_BYTES else None

        def messages(results: list[Array]) -> tuple[Message, Message]:
            if small_document:
                examples.fill_input(small_document, request.input)
            else:  # each record has the context in it
                for record in records:
                    request.input.example_list.examples.add().MergeFromString(record)
            return request, call.answer(results)

        def answer(results: list[Array]) -> bytes:
            return example_calls.as_json(signature, method, results, len(records))

        return JsonCall(call.feeds, call.fetches, answer, messages)


def as_examples(
    servable: Servable, signature: Signature, document: dict[str, Any], most: int
) -> dict[str, Array] | None:
    """The serialized records, if the signature's one input parses them and the request has features."""
    if len(signature.inputs) != 1:
        return None
    ((key, spec),) = signature.inputs.items()
    content = string_contents(servable.model, signature).get(key)
    rows, _ = predict_json.payload(document)
    if not content or not content.features:
        return None
    is_feature = any(feature.name == key for feature in content.features)

    def unwrapped(value: Any) -> Any:
        is_wrapped = isinstance(value, dict) and value.keys() == {key}
        return value[key] if is_wrapped and (not is_feature or _are_features(value[key])) else value

    rows = unwrapped(rows)
    rows = rows if isinstance(rows, LISTS) else [rows]
    if not rows or (spec.shape == () and len(rows) > 1) or not all(map(_are_features, map(unwrapped, rows))):
        return None
    if len(rows) > most:
        raise json_scanner.too_many("examples", most)
    records = []
    for index, row in enumerate(map(unwrapped, rows)):
        try:
            records.append(examples.serialize(row, content.features))
        except InputError as error:
            raise InputError(
                f"Row {index} was read as the features of a tf.Example. {error.message}"
            ) from error
    return {key: arrays.strings(records, () if spec.shape == () else (len(records),))}


def _are_features(value: object) -> bool:
    return isinstance(value, dict) and "b64" not in value and not json_bytes.is_base64(value)


def _as_messages(
    servable: Servable, signature: Signature, inputs: Mapping[str, Array], results: list[Array]
) -> tuple[Message, Message]:
    request = serving.PredictRequest(model_spec={"name": servable.name, "signature_name": signature.key})
    response = serving.PredictResponse(model_spec=servable.spec(signature.key))
    outputs = dict(zip(signature.dense_outputs, results, strict=True))
    for named, protos in ((inputs, request.inputs), (outputs, response.outputs)):
        for key, value in named.items():
            tensor_proto.encode(value, protos[key])
    return request, response
