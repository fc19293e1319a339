"""A text file in any encoding as blocks of whole lines of UTF-8.

Bytes that the encoding does not allow stay invalid, so that they spoil their own row and no other.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator

from sigserve.errors import InputError
from sigserve.scoring.chunks import CHUNK_BYTES, Note, Reading
from sigserve.scoring.readers.stream import Stream
from sigserve.text import marked_encoding, one_line

LONGEST_ROW = 64 << 20
BAD_BYTES = "The line has bytes that the file's encoding does not allow (see --encoding)."
UNDECODED = re.compile("[\udc80-\udcff]")
_CODE_PAGES = (*(f"cp{number}" for number in range(1250, 1258)), "cp874", "cp932", "gbk", "cp949", "cp950")
_FOREIGN_WORD = re.compile(rb"[^\x00-\x3f\x80-\xff]{0,20}[\x80-\xff][^\x00-\x3f]*")
_NOT_WESTERN = re.compile(
    "[\udc80-\udcff\x80-\x9f]|[^\x00-\x7f]{4}|(?<![A-Za-z])[\xc0-\xff]{2,3}(?![A-Za-z])"
    "|[A-Za-z][\xa1-\xac\xaf\xb1\xb3\xb9\xbc-\xbf][a-z]"
)

codecs.register_error("sigserve-mark", lambda error: ("\udcff", getattr(error, "end", 0)))


def blocks(stream: Stream, reading: Reading, notes: list[Note]) -> Iterator[bytes]:
    """Each block ends with a line end. A guess at the encoding is added to `notes`."""
    head = stream.data.read(CHUNK_BYTES)
    encoding = marked_encoding(head) or reading.encoding or _unmarked_utf16(head)
    if encoding:
        yield from _whole_lines(stream.name, _transcoded(_reads(head, stream), encoding))
        return
    for block in _whole_lines(stream.name, _reads(head, stream)):
        if not encoding and not block.isascii():
            encoding = _guess(stream.name, block, reading, notes)
        yield block if encoding in (None, "utf-8") else b"".join(_transcoded(iter([block]), str(encoding)))


def _reads(head: bytes, stream: Stream) -> Iterator[bytes]:
    while head:
        yield head
        head = stream.data.read(CHUNK_BYTES)


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[:400:2], head[1:400:2]
    if odd.count(0) > len(odd) / 2 > even.count(0):
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 > odd.count(0) else None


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
        rest += piece
        end = rest.rfind(b"\n") + 1 or rest.rfind(b"\r", 0, -1) + 1  # a last \r may be half of \r\n
        if end:
            yield rest[:end]
            rest = rest[end:]
        elif len(rest) > LONGEST_ROW:
            raise InputError(
                f"{name} has a line of more than {LONGEST_ROW >> 20} MiB. Put each row on its own."
            )
    if rest := rest.rstrip(b"\x1a"):  # DOS's end of file
        yield rest + b"\n"


def _guess(name: str, block: bytes, reading: Reading, notes: list[Note]) -> str:
    text = block.decode(errors="ignore")
    invalid = len(block) - len(text.encode())
    if invalid <= len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8"
    words = list(dict.fromkeys(_FOREIGN_WORD.findall(block)))[:500]
    western = [word.decode("cp1252", "surrogateescape") for word in words]
    is_western = sum(bool(_NOT_WESTERN.search(word)) for word in western) <= len(words) // 20
    candidates = ["cp1252"] if is_western else _likely_code_pages(b" ".join(words))
    previews = {page: one_line(b" ".join(words[:3]).decode(page, "replace")[:40]) for page in candidates}
    if len(candidates) > 1:
        listed = ", ".join(f'{page} ("{preview}")' for page, preview in previews.items())
        raise InputError(f"{name} is not UTF-8, and could be {listed}. Choose with --encoding.")
    sentence = (
        f'{name} is not UTF-8. It is read as {candidates[0]} ("{previews[candidates[0]]}"), which is a '
        "guess. Choose with --encoding."
    )
    notes.append(Note("encoding", reading.guess(sentence)))
    return candidates[0]


def _likely_code_pages(words: bytes) -> list[str]:
    import charset_normalizer

    matches = list(charset_normalizer.from_bytes(words, cp_isolation=list(_CODE_PAGES)))
    coherent = [match for match in matches if match.coherence >= 0.5]
    return [match.encoding for match in coherent or matches] or list(_CODE_PAGES)
