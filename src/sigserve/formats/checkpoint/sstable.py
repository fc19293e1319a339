"""The sorted key-value table that holds a checkpoint's index, or a whole V1 checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from sigserve.codecs.files import checksum
from sigserve.protos.wire import read_varint

MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_SIZE = 48
_TRAILER_SIZE = 5
_SNAPPY = 1
_GREATEST_SNAPPY_RATIO = 32  # the format cannot exceed 64 bytes out for 3 in


def read_entries(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Each key and value, a block at a time. Raises ValueError, in words for users, at the first damage."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size < _FOOTER_SIZE:
            raise ValueError(f"it has only {size} bytes, too few for a checkpoint table")
        file.seek(size - _FOOTER_SIZE)
        footer = file.read(_FOOTER_SIZE)
        if not footer.endswith(MAGIC):
            raise ValueError(
                "its end is not that of a checkpoint table, so it is cut short or another kind of file"
            )
        # The footer gives the offset and size of a block that is not needed, and then those of the index.
        _, position = read_varint(footer, 0)
        _, position = read_varint(footer, position)
        for _, handle in _block_entries(_read_block(file, size, footer[position:])):
            yield from _block_entries(_read_block(file, size, handle))


def _read_block(file: BinaryIO, file_size: int, handle: bytes) -> bytes:
    offset, position = read_varint(handle, 0)
    size, _ = read_varint(handle, position)
    if offset + size + _TRAILER_SIZE > file_size:
        raise ValueError(f"the block at byte {offset:,} reaches past the end of the file")
    file.seek(offset)
    stored = file.read(size + 1)  # the extra byte says how it is compressed
    if file.read(4) != checksum.masked(stored):
        raise ValueError(f"the block at byte {offset:,} fails its checksum")
    return _decompress(stored[:-1], offset) if stored[-1] == _SNAPPY else stored[:-1]


def _decompress(block: bytes, offset: int) -> bytes:
    import cramjam

    problem = ValueError(f"the compressed block at byte {offset:,} is damaged")
    if read_varint(block, 0)[0] > _GREATEST_SNAPPY_RATIO * len(block):
        raise problem
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise problem from error


def _block_entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    # The block ends with offsets of four bytes, and their count. Each key shares a start with the last one.
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")
    position = 0
    key = b""
    while position < end:
        shared, position = read_varint(block, position)
        fresh, position = read_varint(block, position)
        length, position = read_varint(block, position)
        if shared > len(key) or position + fresh + length > end:
            raise ValueError("a table entry is malformed")
        key = key[:shared] + block[position : position + fresh]
        position += fresh + length
        yield key, block[position - length : position]
