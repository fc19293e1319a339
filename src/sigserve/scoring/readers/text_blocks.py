"""A text file in any encoding as blocks of whole lines of UTF-8.

Bytes that the encoding does not allow stay invalid, so that they spoil their own row and no other.
"""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Iterator

from sigserve.codecs.csv import encodings
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.errors import InputError
from sigserve.scoring.chunks import CHUNK_BYTES
from sigserve.scoring.readers.stream import Stream
from sigserve.text import marked_encoding

LONGEST_ROW = 64 << 20
BAD_BYTES = "The line has bytes that the file's encoding does not allow (see --encoding)."
UNDECODED = re.compile("[\udc80-\udcff]")

# An undecodable byte becomes a lone surrogate, which `UNDECODED` finds in its row.
codecs.register_error("sigserve-mark", lambda error: ("\udcff", getattr(error, "end", 0)))


def blocks(stream: Stream, reading: ReadOptions, notes: list[Note]) -> Iterator[bytes]:
    """Each block ends with a line end. A guess at the encoding is added to `notes`."""
    head = stream.data.read(CHUNK_BYTES)
    reads = itertools.chain([head], iter(lambda: stream.data.read(CHUNK_BYTES), b""))
    encoding = marked_encoding(head) or reading.encoding or encodings.unmarked_utf16(head)
    if encoding:
        yield from _whole_lines(stream.name, _transcoded(reads, encoding))
        return
    for block in _whole_lines(stream.name, reads):
        if not encoding and not block.isascii():  # ASCII says nothing, so the guess waits for other bytes
            encoding = encodings.guess(stream.name, block, reading, notes)
        if encoding and encoding != "utf-8":
            block = b"".join(_transcoded(iter([block]), encoding))
        yield block


def _transcoded(pieces: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("sigserve-mark")
    try:
        for piece in pieces:
            yield decoder.decode(piece).encode(errors="surrogatepass")
        yield decoder.decode(b"", final=True).encode(errors="surrogatepass")
    except UnicodeError as error:
        raise InputError(f"The input cannot be read with --encoding {encoding}: {error}.") from error


def _whole_lines(name: str, pieces: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        end = piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1  # a last \r may be half of \r\n
        if end:
            yield rest + memoryview(piece)[:end]
            rest = b""
        rest += piece[end:]
        if len(rest) > LONGEST_ROW:
            raise InputError(
                f"{name} has a line of more than {LONGEST_ROW >> 20} MiB. Put each row on its own."
            )
    if rest := rest.rstrip(b"\x1a"):  # DOS's end of file
        yield rest + b"\n"
