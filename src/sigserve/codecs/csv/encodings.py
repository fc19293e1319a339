"""The encoding of a text file that has no byte order mark, when --encoding does not name it.

charset_normalizer ranks the code pages. Alone it misreads short Western files ("España" as "Espańa") and
misses UTF-16 that is mostly punctuation, so those two cases are settled here first.
"""

from __future__ import annotations

import re

from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.errors import InputError
from sigserve.text import one_line

_CODE_PAGES = (*(f"cp{number}" for number in range(1250, 1258)), "cp874", "cp932", "gbk", "cp949", "cp950")
_NON_ASCII_WORD = re.compile(rb"[^\x00-\x3f\x80-\xff]{0,20}[\x80-\xff][^\x00-\x3f]*")
# What other code pages look like in cp1252: undefined bytes, runs of accented letters, a symbol in a word.
_NOT_WESTERN = re.compile(
    "[\udc80-\udcff\x80-\x9f]|[^\x00-\x7f]{4}|(?<![A-Za-z])[\xc0-\xff]{2,3}(?![A-Za-z])"
    "|[A-Za-z][\xa1-\xac\xaf\xb1\xb3\xb9\xbc-\xbf][a-z]"
)


def unmarked_utf16(head: bytes) -> str | None:
    """Digits and delimiters are ASCII, so in UTF-16 most characters of a table have one zero byte."""
    even, odd = head[:400:2], head[1:400:2]
    if odd.count(0) > len(odd) / 2 > even.count(0):
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 > odd.count(0) else None


def guess(name: str, block: bytes, options: ReadOptions, notes: list[Note]) -> str:
    """UTF-8, or else the one code page that fits, which is announced. If several fit, the user chooses."""
    text = block.decode(errors="ignore")
    invalid_bytes = len(block) - len(text.encode())
    if invalid_bytes <= len(text) - len(text.encode("ascii", "ignore")):  # UTF-8 with a few damaged rows
        return "utf-8"
    words = list(dict.fromkeys(_NON_ASCII_WORD.findall(block)))[:500]
    sample = b" ".join(words[:3])
    previews = {page: one_line(sample.decode(page, "replace")[:40]) for page in _likely_code_pages(words)}
    listed = ", ".join(f'{page} ("{preview}")' for page, preview in previews.items())
    remedy = options.REMEDIES["encoding"]
    if len(previews) > 1:
        raise InputError(f"{name} is not UTF-8, and could be {listed}. {remedy}")
    sentence = f"{name} is not UTF-8. It is read as {listed}, which is a guess. {remedy}"
    notes.append(Note("encoding", options.guess(sentence)))
    return next(iter(previews))


def _likely_code_pages(words: list[bytes]) -> list[str]:
    odd_words = [word for word in words if _NOT_WESTERN.search(word.decode("cp1252", "surrogateescape"))]
    if len(odd_words) <= len(words) // 20:
        return ["cp1252"]
    import charset_normalizer

    matches = list(charset_normalizer.from_bytes(b" ".join(words), cp_isolation=list(_CODE_PAGES)))
    coherent = [match for match in matches if match.coherence >= 0.5]
    return [match.encoding for match in coherent or matches] or list(_CODE_PAGES)
