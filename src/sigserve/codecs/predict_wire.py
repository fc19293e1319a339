"""Parse a large PredictRequest and leave each `tensor_content` where it is, in the bytes that arrived."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sigserve.protos.serving import PredictRequest
from sigserve.protos.wire import read_varint, varint

SMALLEST_WORTHWHILE = 2**15
_MOST_FIELDS = 256
_DELIMITED = 2
_INPUTS, _KEY, _VALUE, _CONTENT = (number << 3 | _DELIMITED for number in (2, 1, 2, 4))


def parse(data: bytes) -> tuple[Any, dict[str, memoryview]]:
    """The request, and by input the contents that were kept out of it. Raises protobuf's DecodeError."""
    if len(data) >= SMALLEST_WORTHWHILE:
        try:
            rest, contents = _without_contents(data)
        except ValueError:
            pass
        else:
            return PredictRequest.FromString(rest), contents
    return PredictRequest.FromString(data), {}


def _fields(data: bytes, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's tag, and where it starts, where its value does, and where it ends."""
    for _ in range(_MOST_FIELDS):
        if start == end:
            return
        tag, value = read_varint(data, start)
        number, after = read_varint(data, value)
        value, after = (after, after + number) if tag & 7 == _DELIMITED else (value, after)
        if tag & 7 not in (0, _DELIMITED) or after > end or value - start > 6 or data[start] > 127:
            break
        yield tag, start, value, after
        start = after
    raise ValueError("not laid out as clients write it")


def _without_contents(data: bytes) -> tuple[bytes, dict[str, memoryview]]:
    kept, contents, seen = [], dict[str, memoryview](), set()
    for tag, start, value, end in _fields(data, 0, len(data)):
        if tag != _INPUTS:
            kept.append(data[start:end])
            continue
        key, tensor = _fields(data, value, end)
        name, fields = data[key[2] : key[3]].decode(), list(_fields(data, *tensor[2:]))
        if (key[0], tensor[0]) != (_KEY, _VALUE) or name in seen:
            raise ValueError("an input is given twice, or back to front")
        seen.add(name)
        for field in fields:
            if field[0] == _CONTENT:
                contents[name] = memoryview(data)[field[2] : field[3]]
        others = b"".join(data[field[1] : field[3]] for field in fields if field[0] != _CONTENT)
        entry = data[key[1] : key[3]] + bytes([_VALUE]) + varint(len(others)) + others
        kept.append(bytes([_INPUTS]) + varint(len(entry)) + entry)
    if not contents:
        raise ValueError("there is nothing to keep out")
    return b"".join(kept), contents
