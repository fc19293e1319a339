"""A .txt file with a text on each line, whose commas and quotes are part of the text."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.errors import InputError
from sigserve.scoring.chunks import Chunk
from sigserve.scoring.readers import text_blocks
from sigserve.scoring.readers.stream import Stream

TEXT = "text"
_NAME = re.compile(r"\.txt(\.\w+)?$", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d]{2,}")
_HEADER = re.compile(r'[\w"]+([,;|][\w"]+)+\r?\n')


def are_texts(name: str, head: str) -> bool:
    """A .txt file with tabs, a header or nothing but numbers is a table."""
    head = head.lstrip("\ufeff")
    return bool(_NAME.search(name) and _WORD.search(head)) and "\t" not in head and not _HEADER.match(head)


def read(stream: Stream, reading: ReadOptions) -> Iterator[Chunk]:
    notes = [Note("lines", f"Each line of {stream.name} is one text. If it is a table, pass --delimiter.")]
    number = 0
    has_rows = False
    for block in text_blocks.blocks(stream, reading, notes):
        texts: list[str | None] = []
        lines, faults = [], {}
        for line in block.splitlines():
            number += 1
            text = line.decode(errors="surrogateescape").lstrip("\ufeff")
            if not text.strip():
                continue
            if text_blocks.UNDECODED.search(text):
                faults[len(texts)] = text_blocks.BAD_BYTES
            texts.append(None if len(texts) in faults else text)
            lines.append(number)
        if texts:
            has_rows = True
            yield Chunk(stream.name, {TEXT: texts}, np.array(lines), stream.share(), faults, notes[:])
            notes.clear()
    if not has_rows:
        raise InputError(f"{stream.name} is empty: it has no rows.")
