"""The flags of a job that have no effect on its model or its input, and why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.scoring.chunks import Chunk
from sigserve.scoring.columns import binding
from sigserve.scoring.readers import detect
from sigserve.scoring.sources import Source

_WHAT_IS_MISSING = {
    "sheet": "no input is a workbook",
    "header": "no input is a CSV file or a workbook",
    "delimiter": "no input is a CSV file",
    "encoding": "no input is text without a byte order mark, which would name the encoding itself",
}


def idle(flag: str, why: str) -> Note:
    return Note(flag, f"{flag} has no effect: {why}.")


def of_reading(reading: ReadOptions, sources: Sequence[Source]) -> Iterator[Note]:
    unused = [name for name in _WHAT_IS_MISSING if getattr(reading, name) is not None]
    for source in sources:
        if not unused:
            return
        used = detect.options_used(source)
        unused = [name for name in unused if name not in used]
    yield from (idle(f"--{name}", _WHAT_IS_MISSING[name]) for name in unused)


def of_decimal_mark(slots: Sequence[binding.Slot], first: Chunk, is_only_source: bool) -> Iterator[Note]:
    """`slots` are those whose cells are numbers."""
    numeric = [name for slot in slots for name in slot.columns]
    # In a sheet or in JSON, any later cell may be text.
    has_fixed_types = is_only_source and not (first.is_typed_in or first.is_keyed)
    if not numeric or (has_fixed_types and not any(_is_text(first, name) for name in numeric)):
        yield idle("--decimal", "no number is read from text")


def _is_text(chunk: Chunk, name: str) -> bool:
    return any(isinstance(cell, str) for cell in binding.sample(chunk, name))
