"""Parse a large PredictRequest and leave each `tensor_content` where it is, in the bytes that arrived.

`PredictRequest.FromString` copies the content, and reading the field copies it again. For a request of 600 kB
that is nothing, but for one of 20 MB it took 26 ms of processor time, against 0.03 ms here.
"""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterator
from typing import NamedTuple

from sigserve.protos.serving import PredictRequest
from sigserve.protos.wire import field_head, read_varint

SMALLEST_WORTHWHILE = 2**15
_MOST_FIELDS = 256
_DELIMITED = 2
# The numbers of PredictRequest.inputs and PredictResponse.outputs.
INPUTS, OUTPUTS = 2, 1
# Those of the key and value of a map's entry, and of TensorProto's tensor_shape and tensor_content.
_KEY, _VALUE, _SHAPE, _CONTENT = 1, 2, 2, 4


class _Field(NamedTuple):
    """Where a field starts, where its value does, and where it ends."""

    number: int | None
    """None for a varint, so that it is taken for none of the fields above."""
    start: int
    value: int
    end: int


def parse(data: bytes) -> tuple[PredictRequest, dict[str, memoryview]]:
    """The request, and by input the contents that were kept out of it. Raises protobuf's DecodeError."""
    contents: dict[str, memoryview] = {}
    if len(data) >= SMALLEST_WORTHWHILE:
        with contextlib.suppress(ValueError):  # anything unusual is left to protobuf
            data, contents = _without_contents(data)
    return PredictRequest.FromString(data), contents


def value_fields(data: bytes, map_number: int) -> dict[str, tuple[int, slice]]:
    """For each tensor of a map, the number of the one field that has its values, and where those lie.

    Raises ValueError for any other layout.
    """
    found: dict[str, tuple[int, slice]] = {}
    for outer in _fields(data, 0, len(data)):
        if outer.number == map_number:
            name, _, fields = _entry(data, outer, found)
            (values,) = (field for field in fields if field.number not in (None, _SHAPE))
            assert values.number is not None
            found[name] = values.number, slice(values.value, values.end)
    return found


def _entry(data: bytes, entry: _Field, seen: Container[str]) -> tuple[str, _Field, list[_Field]]:
    """A tensor's name, the field that holds the name, and the tensor's fields."""
    key, tensor = _fields(data, entry.value, entry.end)
    name = data[key.value : key.end].decode()
    if (key.number, tensor.number) != (_KEY, _VALUE) or name in seen:
        raise ValueError("a tensor is given twice, or back to front")
    return name, key, list(_fields(data, tensor.value, tensor.end))


def _fields(data: bytes, start: int, end: int) -> Iterator[_Field]:
    """Only varints and length-delimited fields, with tags of one byte."""
    for _ in range(_MOST_FIELDS):
        if start == end:
            return
        tag, value = read_varint(data, start)
        length, after = read_varint(data, value)
        is_delimited = tag & 7 == _DELIMITED
        if is_delimited:
            value, after = after, after + length
        if tag & 7 not in (0, _DELIMITED) or after > end or value - start > 6 or data[start] > 127:
            break
        yield _Field(tag >> 3 if is_delimited else None, start, value, after)
        start = after
    raise ValueError("not laid out as clients write it")


def _without_contents(data: bytes) -> tuple[bytes, dict[str, memoryview]]:
    kept, contents = [], {}
    seen: set[str] = set()
    for outer in _fields(data, 0, len(data)):
        if outer.number != INPUTS:
            kept.append(data[outer.start : outer.end])
            continue
        name, key, fields = _entry(data, outer, seen)
        seen.add(name)
        for field in fields:
            if field.number == _CONTENT:
                contents[name] = memoryview(data)[field.value : field.end]
        others = b"".join(data[field.start : field.end] for field in fields if field.number != _CONTENT)
        entry = data[key.start : key.end] + field_head(_VALUE, len(others)) + others
        kept.append(field_head(INPUTS, len(entry)) + entry)
    if not contents:
        raise ValueError("there is nothing to keep out")
    return b"".join(kept), contents
