"""Open a pickle or joblib file, compressed or not."""

from __future__ import annotations

import bz2
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

from sigserve.recipes.side_files.pickles.records import BadPickle

LARGEST = 128 * 2**20
"""In bytes, after decompression."""
_MOST_PICKLES = 16
_LZ4 = b"\x04\x22\x4d\x18"
# Protocols 0 and 1 have no mark, so they are known by how an object, a list, a dict or a tuple begins.
_START = re.compile(
    rb"\x80[\x02-\x05]|\(*c[\w.]+\r?\n\w+\r?\n[pq]|\(+[ld]p\d+\r?\n|\(*[\]}]q[\x00\x01]|\(+i[\w.]+\n\w+\np"
)
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": lambda: zlib.decompressobj(wbits=31),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ": lambda: lzma.LZMADecompressor(memlimit=LARGEST),
    b"\x5d\x00\x00": lambda: lzma.LZMADecompressor(memlimit=LARGEST),
    **dict.fromkeys((b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"), zlib.decompressobj),
}


def is_compressed(head: bytes) -> bool:
    return head.startswith((*_DECOMPRESSORS, _LZ4))


def is_pickle(head: bytes) -> bool:
    return _START.match(head) is not None


def decompress(data: bytes, limit: int) -> bytes:
    """At most `limit` bytes of what `data` holds, which may be cut short."""
    try:
        if data.startswith(_LZ4):
            return _decompress_lz4(data)[:limit]
        for magic, decompressor in _DECOMPRESSORS.items():
            if data.startswith(magic):
                return bytes(decompressor().decompress(data, limit))
    except (zlib.error, lzma.LZMAError, OSError, EOFError) as error:
        raise BadPickle("its compressed data is damaged") from error
    return data[:limit]


def _decompress_lz4(data: bytes) -> bytes:
    import cramjam

    room = bytearray(min(256 * len(data), LARGEST + 1))  # LZ4 shrinks nothing by more
    try:
        return bytes(room[: cramjam.lz4.decompress_into(data, room)])
    except cramjam.DecompressionError as error:
        raise OSError from error


def load(data: bytes) -> Any:
    """The plain value of a file's pickle, or a list of them if several were dumped into it in turn."""
    from sigserve.recipes.side_files.pickles.opcodes import Machine  # most side files are not pickles
    from sigserve.recipes.side_files.pickles.values import plain

    content = decompress(data, LARGEST + 1)
    if len(content) > LARGEST:
        raise BadPickle(f"it holds more than {LARGEST >> 20} MiB")
    if re.match(rb"[^\n\x80]{1,100}\r\n", content):  # protocol 0 is text, so Windows and Git change it
        content = content.replace(b"\r\n", b"\n")
    machine = Machine(content)
    loaded = [machine.load()]
    while not machine.at_end() and len(loaded) < _MOST_PICKLES:
        try:
            loaded.append(machine.load())
        except BadPickle:  # Python ignores whatever follows a pickle too
            break
    return plain(loaded if len(loaded) > 1 else loaded[0], len(content))
