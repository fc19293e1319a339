"""Requests that users keep in files: JSON, JSON Lines, `.npz`, or a log of PredictionLog records."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from google.protobuf.message import DecodeError

from sigserve import text
from sigserve.codecs import tensor_proto
from sigserve.codecs.json import json_bytes
from sigserve.errors import InputError
from sigserve.model.signature import Signature

if TYPE_CHECKING:
    from sigserve.protos.serving import Input


class Request(NamedTuple):
    """A request that was read, and the signature that it names."""

    signature: str | None
    body: Any
    """Values by input key, the value of the only input, or a REST body."""


def parse_json(data: bytes, place: object) -> list[Any]:
    """Every JSON document in the text. Unlike a server, this takes a byte-order mark and ignores nothing."""
    try:
        source = text.decode(data)
    except UnicodeDecodeError as error:
        raise InputError(f"{place} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    documents = []
    position = 0
    try:
        while (position := json.decoder.WHITESPACE.match(source, position).end()) < len(source):  # type: ignore[attr-defined]
            document, position = decoder.raw_decode(source, position)
            documents.append(document)
    except json.JSONDecodeError as error:
        found = text.one_line(source[error.pos : error.pos + 20])
        raise InputError(
            f"{place} is not valid JSON, at line {error.lineno}, column {error.colno}: "
            f"{error.msg} (found {found!r})."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{place} cannot be read as JSON: {text.shorten(str(error))}.") from error
    if not documents:
        raise InputError(f"{place} is empty.")
    return documents


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if len(merged) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        repeated = next(key for key in counts if counts[key] > 1)
        raise ValueError(f"the key {text.quoted([repeated])} is given twice")
    return merged


def from_json(document: Any) -> Request:
    name = document.get("signature_name") if isinstance(document, dict) else None
    if not isinstance(name, str):
        return Request(None, document)
    return Request(name or None, {key: value for key, value in document.items() if key != "signature_name"})


def to_inputs(body: Any, signature: Signature) -> Mapping[str, Any]:
    """Values by input key, from any of the forms that `Request.body` takes."""
    keys = signature.inputs.keys()
    _require_one_plain_request(body, signature)
    if isinstance(body, Mapping) and not json_bytes.is_base64(body):
        # An input may itself be called "inputs", "instances" or "examples".
        if body.keys() == {"inputs"}:
            is_nested = isinstance(body["inputs"], Mapping) and body["inputs"].keys() == keys
            if keys != {"inputs"} or is_nested:
                return to_inputs(body["inputs"], signature)
        if body.keys() == {"instances"} and "instances" not in keys and isinstance(body["instances"], list):
            return _from_rows(body["instances"], signature)
        if len(keys) != 1:
            return body
        if body.keys() - {"context"} == {"examples"} and ("examples" not in keys or "context" in body):
            return dict.fromkeys(keys, _with_context(body["examples"], body.get("context", {})))
        (spec,) = signature.inputs.values()
        if not body or body.keys() != spec.parts.keys():  # else it is one sparse or ragged value
            return body
    if len(keys) != 1:
        raise InputError(
            f"Name each value: signature {text.quoted([signature.key])} takes {signature.describe_inputs()}."
        )
    return dict.fromkeys(keys, body)


def _require_one_plain_request(body: Any, signature: Signature) -> None:
    """The features of a tf.Example may have any names, so a string input is left to its own checks."""
    keys, wrappers = signature.inputs.keys(), {"inputs", "instances"}
    if any(spec.dtype.kind == "string" for spec in signature.inputs.values()) or wrappers & keys:
        return
    if isinstance(body, list) and body and isinstance(body[0], Mapping) and wrappers & body[0].keys():
        raise InputError(
            "This is a JSON list of requests. Write them one to a line, with no list around them."
        )
    if isinstance(body, Mapping) and len(body) > 1 and (found := sorted(wrappers & body.keys())):
        others = [key for key in body if key != found[0]]
        raise InputError(
            f"The request has {text.quoted(others)} beside {text.quoted(found[:1])}. Leave that out."
        )


def _with_context(examples: Any, context: Any) -> list[dict[str, Any]]:
    if not isinstance(examples, list) or not all(isinstance(each, Mapping) for each in (context, *examples)):
        raise InputError('"examples" takes a list of objects, and "context" an object.')
    return [{**context, **example} for example in examples]


def _from_rows(rows: list[Any], signature: Signature) -> Mapping[str, Any]:
    first = rows[0] if rows else None
    if not isinstance(first, Mapping) or json_bytes.is_base64(first):
        return to_inputs(rows, signature)
    takes_records = [spec.dtype.kind for spec in signature.inputs.values()] == ["string"]
    if takes_records and first.keys().isdisjoint(signature.inputs):  # each row is a tf.Example's features
        return to_inputs(rows, signature)
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping) or row.keys() != first.keys():
            raise InputError(
                f'Row {index} of "instances" does not have the keys of row 0, {text.quoted(first)}.'
            )
    return {key: [row[key] for row in rows] for key in first}


def from_log(record: bytes, place: object) -> Iterator[Request]:
    from sigserve.protos.serving import PredictionLog

    try:
        log = PredictionLog.FromString(record)
        kind = log.WhichOneof("log_type")
        if kind == "predict_log":
            request = log.predict_log.request
            inputs = {key: tensor_proto.decode(value) for key, value in request.inputs.items()}
            yield Request(request.model_spec.signature_name or None, {"inputs": inputs})
        elif kind in ("classify_log", "regress_log", "multi_inference_log"):
            asked = getattr(log, kind).request
            tasks = asked.tasks if kind == "multi_inference_log" else [asked]
            for task in tasks:
                yield Request(task.model_spec.signature_name or None, serialized_examples(asked.input))
    except (DecodeError, ValueError) as error:
        raise InputError(f"{place} holds a record that is no valid PredictionLog: {error}.") from error


def serialized_examples(proto: Input) -> list[bytes]:
    """The records of an `Input` message. Joining two messages merges them, and the later one wins."""
    if not proto.HasField("example_list_with_context"):
        return [example.SerializeToString() for example in proto.example_list.examples]
    context = proto.example_list_with_context.context.SerializeToString()
    return [context + example.SerializeToString() for example in proto.example_list_with_context.examples]
