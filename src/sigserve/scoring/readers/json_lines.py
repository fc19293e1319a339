"""JSON Lines, and a JSON array of rows. A row is an object of columns, or else the one column `value`."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.codecs.json import json_bytes
from sigserve.errors import InputError
from sigserve.scoring.chunks import MOST_CHUNK_ROWS, Chunk, numbered
from sigserve.scoring.readers import text_blocks
from sigserve.scoring.readers.stream import Stream

_LARGEST_DOCUMENT = 256 << 20
_HUGE_INTEGER = re.compile(rb"(?<![\d.])\d{19}")  # orjson would round it
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_REMARKS = (b"//", b"#", b"```")


def read(stream: Stream, reading: ReadOptions) -> Iterator[Chunk]:
    notes: list[Note] = []
    blocks = text_blocks.blocks(stream, reading, notes)
    head = list(itertools.islice(blocks, 2))
    blocks = itertools.chain(head, blocks)
    if _is_one_document(b"".join(head)):
        yield from _read_document(stream.name, blocks, notes)
        return
    number = 0
    has_rows = False
    for block in blocks:
        rows, lines, faults = [], [], {}
        for line in map(bytes.strip, block.splitlines()):
            number += 1
            if not line or line.startswith(_REMARKS):
                continue
            try:
                rows.append(_parse(line.removesuffix(b",")))
            except ValueError as error:
                faults[len(rows)] = str(error)
                rows.append({})
            lines.append(number)
        if rows:
            has_rows = True
            share = stream.share()
            yield Chunk(stream.name, _columns(rows), np.array(lines), share, faults, notes[:], is_keyed=True)
            notes.clear()
    if not has_rows:
        raise InputError(f"{stream.name} is empty: it has no rows.")


def _parse(data: bytes) -> Any:
    try:
        if not _HUGE_INTEGER.search(data):
            return orjson.loads(data)
    except orjson.JSONDecodeError:
        pass  # it refuses NaN and Infinity, which the server takes
    try:
        value = json.loads(data.decode())
        if _SURROGATE.search(data):
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeDecodeError as error:
        raise ValueError(text_blocks.BAD_BYTES) from error
    except UnicodeEncodeError as error:
        raise ValueError("A string holds half of a surrogate pair.") from error
    except RecursionError as error:
        raise ValueError("The JSON is nested too deeply.") from error
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}" if error.lineno > 1 else f"column {error.colno}"
        raise ValueError(f"This is not JSON: {error.msg} at {where}.") from error
    return value


def _is_one_document(head: bytes) -> bool:
    """Whether the file is one array or object, and not a row on each line."""
    first, *rest = head.strip().split(b"\n", 1)
    first = first.strip()
    if rest:
        return first in (b"[", b"{") or (first.startswith(b"[") and first.endswith((b"},", b"{")))
    return bool(re.match(rb'\[\s*[\[{\]]|\{\s*"instances"\s*:', first)) and b"\r" not in first


def _read_document(name: str, blocks: Iterator[bytes], notes: list[Note]) -> Iterator[Chunk]:
    data = bytearray()
    for block in blocks:
        data += block
        if len(data) > _LARGEST_DOCUMENT:
            raise InputError(
                f"{name} is one JSON document of more than {_LARGEST_DOCUMENT >> 20} MiB. Write a row a line."
            )
    try:
        rows = _parse(bytes(data))
    except ValueError as error:
        raise InputError(f"{name}: {error} Write one row a line, or one array of rows.") from error
    if isinstance(rows, dict):
        rows = rows["instances"] if isinstance(rows.get("instances"), list) else [rows]
    for start in range(0, max(len(rows), 1), MOST_CHUNK_ROWS):
        some = rows[start : start + MOST_CHUNK_ROWS]
        share = (start + len(some)) / max(len(rows), 1)
        yield Chunk(name, _columns(some), numbered(start, len(some)), share, notes=notes, is_keyed=True)


def _columns(rows: list[Any]) -> dict[str, list[Any]]:
    objects = [row if type(row) is dict and not json_bytes.is_base64(row) else {"value": row} for row in rows]
    names = dict.fromkeys(itertools.chain.from_iterable(objects))
    if len(names) > 1000 + 20 * max(map(len, objects), default=0):
        raise InputError(f"The rows have {len(names):,} different keys, so they are no table.")
    return {name: [row.get(name) for row in objects] for name in names}
