"""tf.Example records from JSON and from Python values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from sigserve.codecs import json_bytes
from sigserve.codecs.json_document import invalid, kind
from sigserve.errors import InputError
from sigserve.model.features import Feature
from sigserve.protos.core import Example
from sigserve.text import did_you_mean, quoted

_LISTS = {"float": "float_list", "int64": "int64_list", "bytes": "bytes_list"}
_KIND_OF_DTYPE = {"float": "float", "int": "int64", "string": "bytes"}


def fill_input(document: dict[str, Any], proto: Any) -> None:
    """Fill an `Input` message from a REST classify or regress request."""
    holder = proto.example_list
    if "context" in document:
        holder = proto.example_list_with_context
        fill_from_json(document["context"], holder.context)
    if "examples" not in document:
        raise invalid(document, "When method is classify, key 'examples' is expected and was not found")
    if type(document["examples"]) is not list:
        raise invalid(document, "Expecting 'examples' value to be an list/array")
    if not document["examples"]:
        raise invalid(document, "'examples' value is an empty array")
    for features in document["examples"]:
        fill_from_json(features, holder.examples.add())


def fill_from_json(features: Any, example: Example) -> None:
    """Each feature's kind comes from how its first value is written, as in the stock server."""
    if type(features) is not dict:
        raise InputError(f"Example must be JSON object but got JSON {kind(features)}")
    example.features.SetInParent()
    for name, value in features.items():
        try:
            feature = example.features.feature[name]
        except ValueError as error:
            raise InputError(f"Feature name {quoted([name])} is not valid UTF-8") from error
        first = None
        for item in value if type(value) is list else [value]:
            found, converted = _leaf(name, item)
            first = first or found
            if found != first:
                raise InputError(f"Unexpected element type in feature: {name} expecting type: {first}")
            getattr(feature, _LISTS[found]).value.append(converted)


def _leaf(name: str, item: Any) -> tuple[str, Any]:
    if isinstance(item, float):
        return "float", item
    if isinstance(item, int):
        if not -(2**63) <= item < 2**63:
            raise InputError(f"Feature: {name} has uint64_t element. Only int64_t is supported.")
        return "int64", int(item)
    if isinstance(item, bytes):
        return "bytes", item
    if isinstance(item, str) or json_bytes.is_base64(item):
        return "bytes", json_bytes.to_bytes(item)
    raise InputError(f"Feature: {name} has element with unexpected JSON type: {kind(item)}")


def serialize(values: Mapping[str, Any], parsed: Iterable[Feature] = (), strict: bool = True) -> bytes:
    """One record, typed by what the graph parses where that is known. If `strict`, other names are
    refused.
    """
    known = {feature.name: feature for feature in parsed}
    example = Example()
    example.features.SetInParent()
    for name, value in values.items():
        if not isinstance(name, str) or (strict and known and name not in known):
            raise InputError(
                f"The model reads no feature {quoted([name])}. It reads "
                f"{quoted(known, 30)}.{did_you_mean(str(name), known)}"
            )
        leaves = [_leaf(name, item) for item in _flat(value)]
        kinds = {found for found, _ in leaves}
        wanted = (
            _KIND_OF_DTYPE[known[name].dtype.kind]
            if name in known
            else "float"
            if "float" in kinds
            else next(iter(kinds), None)
        )
        if not kinds <= {wanted, "int64" if wanted == "float" else wanted}:
            raise InputError(
                f"Feature {quoted([name])} takes {wanted} values, and was given "
                f"{' and '.join(sorted(kinds))}."
            )
        feature = example.features.feature[name]
        if wanted:
            getattr(feature, _LISTS[wanted]).value.extend(item for _, item in leaves)
    if strict and (
        absent := [name for name, feature in known.items() if feature.required and name not in values]
    ):
        raise InputError(f"The model needs the features {quoted(absent, 30)}, which an example lacks.")
    return bytes(example.SerializeToString(deterministic=True))


def _flat(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [leaf for item in value for leaf in _flat(item)] if isinstance(value, list | tuple) else [value]
