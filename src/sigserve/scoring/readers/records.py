"""TFRecord files. Each record is a row, with its bytes and, if it is a tf.Example, its features."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from sigserve.codecs.csv.names import fold
from sigserve.codecs.csv.options import ReadOptions
from sigserve.codecs.files import tfrecord
from sigserve.errors import Code, InputError
from sigserve.protos.core import Example
from sigserve.scoring.chunks import CHUNK_BYTES, MOST_CHUNK_ROWS, Chunk, numbered
from sigserve.scoring.readers.stream import Stream

RECORD = "tfrecord"
_LONGEST_RECORD = 2**31


def read(stream: Stream, reading: ReadOptions) -> Iterator[Chunk]:
    payloads: list[bytes | None] = []
    done = size = 0
    for payload in _payloads(stream):
        payloads.append(payload)
        size += len(payload or b"")
        if size >= CHUNK_BYTES or len(payloads) == MOST_CHUNK_ROWS:
            yield _chunk(stream, reading, payloads, done)
            done += len(payloads)
            payloads, size = [], 0
    if payloads:
        yield _chunk(stream, reading, payloads, done)


def _payloads(stream: Stream) -> Iterator[bytes | None]:
    """None for a record that is damaged within its frame, or cut off at the end of the file."""
    number = 0
    while header := stream.data.read(tfrecord.HEADER_BYTES):
        number += 1
        length = tfrecord.payload_length(header)
        if len(header) < tfrecord.HEADER_BYTES:
            yield None
        elif length is not None and length <= _LONGEST_RECORD:
            yield tfrecord.read_payload(stream.data, length)
        else:
            raise InputError(
                f"{stream.name} is damaged at record {number:,}, and the records after it cannot be found. "
                "Copy it again.",
                Code.DATA_LOSS,
            )


def _chunk(stream: Stream, reading: ReadOptions, payloads: list[bytes | None], done: int) -> Chunk:
    faults = {row: "The record is cut short or damaged." for row, data in enumerate(payloads) if data is None}
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(payloads))
    if reading.needed != frozenset([fold(RECORD)]):  # or else the model parses the records itself
        for row, payload in enumerate(payloads):
            for name, value in _features(payload or b""):
                columns[name][row] = value
    columns = {name: columns[name] for name in sorted(columns)} | {RECORD: payloads}
    return Chunk(stream.name, columns, numbered(done, len(payloads)), stream.share(), faults, is_keyed=True)


def _features(payload: bytes) -> Iterator[tuple[str, Any]]:
    try:
        example = Example.FromString(payload)
    except DecodeError:
        return
    for name, feature in example.features.feature.items():
        if kind := feature.WhichOneof("kind"):
            values = getattr(feature, kind).value
            yield name, values[0] if len(values) == 1 else list(values)
