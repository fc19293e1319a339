"""tf.Example records from JSON and from Python values."""

from __future__ import annotations

import functools
import io
import itertools
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sigserve.codecs.json import json_bytes
from sigserve.codecs.json.json_document import invalid, kind
from sigserve.codecs.json.json_long import LISTS, STRINGS, LongList, LongString
from sigserve.errors import InputError, TooLarge
from sigserve.model.features import Feature
from sigserve.protos.core import Example
from sigserve.protos.wire import field_head, read_varint, varint, write_strings
from sigserve.text import did_you_mean, quoted

if TYPE_CHECKING:
    from sigserve.protos.serving import Input

_LISTS = {"float": "float_list", "int64": "int64_list", "bytes": "bytes_list"}
_KIND_OF_DTYPE = {"float": "float", "int": "int64", "string": "bytes"}
_FIELDS = {"bytes": 1, "float": 2, "int64": 3}  # the numbers of the lists in a Feature message
_VALUES_AT_ONCE = 2**14
_MOST_CONTEXT_BYTES = 2**30
_LONGEST_KEPT_NAME = 256
_packed_float = struct.Struct("<f").pack


def fill_input(document: dict[str, Any], proto: Input) -> None:
    """Fill an `Input` message from a REST classify or regress request."""
    examples = proto.example_list.examples
    if "context" in document:
        examples = proto.example_list_with_context.examples
        fill_from_json(document["context"], proto.example_list_with_context.context)
    for features in examples_of(document):
        fill_from_json(features, examples.add())


def records_of(document: dict[str, Any]) -> list[bytes]:
    """The serialized examples of such a request, however long. Each starts with the context."""
    context = record_of(document["context"]) if "context" in document else b""
    listed = examples_of(document)
    if len(context) * len(listed) > _MOST_CONTEXT_BYTES:
        raise TooLarge(
            f"Each of the {len(listed):,} examples gets a copy of the context, which is {len(context):,} "
            "bytes. Send fewer examples at a time."
        )
    return [b"".join((context, record)) if context else record for record in map(record_of, listed)]


def examples_of(document: dict[str, Any]) -> list[Any] | LongList:
    if "examples" not in document:
        raise invalid(document, "When method is classify, key 'examples' is expected and was not found")
    if not isinstance(listed := document["examples"], LISTS):
        raise invalid(document, "Expecting 'examples' value to be an list/array")
    if not listed:
        raise invalid(document, "'examples' value is an empty array")
    return listed


def record_of(features: Any) -> bytes:
    """The serialized example of one JSON object."""
    if type(features) is dict and (record := _of_single_values(features)):
        return record
    example = Example()
    long = {}
    if type(features) is dict:
        long = {name: value for name, value in features.items() if _is_long(value)}
    fill_from_json(features | {name: [] for name in long} if long else features, example)
    parts = []
    for name, value in long.items():
        items = value if isinstance(value, LongList) else [value]
        if items:
            del example.features.feature[name]
            first, _ = _leaf(name, next(iter(items)))
            parts += _long_feature(name, first, _of_one_kind(name, items))
    return b"".join([example.SerializeToString(), *parts])


def _of_single_values(features: dict[str, Any]) -> bytes | None:
    """The usual example, several times as quickly as by protobuf. None for any other, and for any fault."""
    parts: list[bytes] = []
    try:
        for name, given in features.items():
            value = given[0] if type(given) is list and len(given) == 1 else given
            if len(name) > _LONGEST_KEPT_NAME:
                return None
            if type(value) is float:
                parts += _feature_head(name, "float", 4), _packed_float(value)
            elif type(value) is str:
                data = value.encode()
                parts += _feature_head(name, "bytes", len(data)), data
            elif type(value) is int and 0 <= value < 2**63:
                data = varint(value)
                parts += _feature_head(name, "int64", len(data)), data
            else:
                return None
    except (OverflowError, UnicodeEncodeError):
        return None
    body = b"".join(parts)
    return field_head(1, len(body)) + body


@functools.lru_cache(4096)
def _feature_head(name: str, list_kind: str, size: int) -> bytes:
    """What comes before the bytes of a feature's one string, or of its packed numbers."""
    return _entry_head(name, list_kind, field_head(1, size), size)


def _entry_head(name: str, list_kind: str, head: bytes, size: int) -> bytes:
    """From the inside out: the list in its Feature, and the entry of the map."""
    key = name.encode()
    head = field_head(_FIELDS[list_kind], len(head) + size) + head
    head = field_head(1, len(key)) + key + field_head(2, len(head) + size) + head
    return field_head(1, len(head) + size) + head


def _is_long(value: object) -> bool:
    inner = value.get("b64") if isinstance(value, dict) else value
    return isinstance(inner, LongList | LongString)


def _long_feature(name: str, list_kind: str, values: Iterator[Any]) -> list[bytes]:
    """The parts of an example with one feature. Protobuf would stop all other threads while it wrote that."""
    data = io.BytesIO()
    if list_kind == "bytes":
        write_strings(1, values, data)
    else:
        while some := list(itertools.islice(values, _VALUES_AT_ONCE)):
            numbers = getattr(Example().features.feature[name], _LISTS[list_kind])
            numbers.value.extend(some)
            packed = numbers.SerializeToString()
            data.write(packed[read_varint(packed, 1)[1] :])  # without its tag and its length
    body = data.getvalue()
    head = _entry_head(name, list_kind, b"" if list_kind == "bytes" else field_head(1, len(body)), len(body))
    return [field_head(1, len(head) + len(body)) + head, body]


def _of_one_kind(name: str, items: Iterable[Any]) -> Iterator[Any]:
    first = None
    for item in items:
        found, converted = _leaf(name, item)
        first = first or found
        if found != first:
            raise InputError(f"Unexpected element type in feature: {name} expecting type: {first}")
        yield converted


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
        if items := value if type(value) is list else [value]:
            first, _ = _leaf(name, items[0])
            getattr(feature, _LISTS[first]).value.extend(list(_of_one_kind(name, items)))


def _leaf(name: str, item: Any) -> tuple[str, float | bytes]:
    """The kind of list that a value belongs in, and the value as that list takes it."""
    if isinstance(item, float):
        return "float", item
    if isinstance(item, int):
        if not -(2**63) <= item < 2**63:
            raise InputError(f"Feature: {name} has uint64_t element. Only int64_t is supported.")
        return "int64", int(item)
    if isinstance(item, bytes):
        return "bytes", item
    if isinstance(item, STRINGS) or json_bytes.is_base64(item):
        return "bytes", json_bytes.to_bytes(item)
    raise InputError(f"Feature: {name} has element with unexpected JSON type: {kind(item)}")


def serialize(values: Mapping[str, Any], parsed: Iterable[Feature] = (), strict: bool = True) -> bytes:
    """One record, typed by the features that the graph parses. If `strict`, other names are refused."""
    known = {feature.name: feature for feature in parsed}
    example = Example()
    example.features.SetInParent()
    long_features: list[bytes] = []
    for name, value in values.items():
        if not isinstance(name, str) or (strict and known and name not in known):
            raise InputError(
                f"The model reads no feature {quoted([name])}. It reads "
                f"{quoted(known, 30)}.{did_you_mean(str(name), known)}"
            )
        is_long = _is_long(value)
        leaves = [] if is_long else [_leaf(name, item) for item in _flat(value)]
        kinds = {found for found, _ in leaves}
        if is_long:  # its values are not kept, and are read again when they are written
            kinds = {_leaf(name, item)[0] for item in _flat(value)}
        if name in known:
            wanted: str | None = _KIND_OF_DTYPE[known[name].dtype.kind]
        else:
            wanted = "float" if "float" in kinds else next(iter(kinds), None)
        if not kinds <= {wanted, "int64" if wanted == "float" else wanted}:
            raise InputError(
                f"Feature {quoted([name])} takes {wanted} values, and was given "
                f"{' and '.join(sorted(kinds))}."
            )
        if is_long and wanted and kinds:
            long_features += _long_feature(name, wanted, (_leaf(name, item)[1] for item in _flat(value)))
            continue
        feature = example.features.feature[name]
        if wanted:
            getattr(feature, _LISTS[wanted]).value.extend(item for _, item in leaves)
    absent = [name for name, feature in known.items() if feature.required and name not in values]
    if strict and absent:
        raise InputError(f"The model needs the features {quoted(absent, 30)}, which an example lacks.")
    return b"".join([example.SerializeToString(deterministic=True), *long_features])


def _flat(value: Any) -> Iterator[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | LongList):
        for item in value:
            yield from _flat(item)
    else:
        yield value
