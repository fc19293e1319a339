"""Numbers as people write them. What could be read in two ways is refused."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.text import quoted

Marks = Literal["point", "comma", "no commas", "unknown"]
"""The decimal mark. "no commas" is a point that nothing has confirmed, so that 1,234 stays ambiguous."""

# Full-width ASCII, the minus sign, the typographic apostrophe, and no-break and thin spaces.
_LOOKALIKES = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {
    0x2212: ord("-"),
    0x2019: ord("'"),
    **dict.fromkeys((0xA0, 0x2009, 0x202F), ord(" ")),
}
PLAIN = re.compile(r"-?[0-9]++(\.[0-9]++)?([eE][-+]?[0-9]++)?")
"""A number as programs write it, with a decimal point."""
LIKE_THOUSANDS = {
    "comma": r"^\s*[-+]?[1-9][0-9]{0,2}\.[0-9]{3}\s*$",
    "point": r"^\s*[-+]?[1-9][0-9]{0,2},[0-9]{3}\s*$",
}
"""By a column's decimal mark, the cells that would be other numbers with the other mark."""
_MOST_CELLS = 5000
_DOUBTS_FOR_EACH_PROOF = 3
_WORDS = {"true": 1, "false": 0}
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)")


def _form(decimal: str, group: str) -> re.Pattern[str]:
    thousands = rf"[1-9][0-9]{{0,2}}(?P<group>[{group} '])([0-9]{{2,3}}(?P=group))*[0-9]{{3}}"
    return re.compile(
        rf"[-+]?(([0-9]++|{thousands})([{decimal}][0-9]*+)?|[{decimal}][0-9]++)(e[-+]?[0-9]++)?"
    )


_WITH_POINT, _WITH_COMMA = _form(".", ","), _form(",", ".")


def _readings(text: str) -> tuple[int | float | None, int | float | None]:
    """Its value with a decimal point, and with a decimal comma."""
    text = text.translate(_LOOKALIKES).strip().lower()
    if text in _WORDS:
        return _WORDS[text], _WORDS[text]
    if _NOT_FINITE.fullmatch(text):
        return float(text), float(text)
    bare = text.replace(" ", "").replace("'", "")
    return (
        _value(bare.replace(",", "")) if _WITH_POINT.fullmatch(text) else None,
        _value(bare.replace(".", "").replace(",", ".")) if _WITH_COMMA.fullmatch(text) else None,
    )


def _value(plain: str) -> int | float:
    return int(plain) if _INTEGER.fullmatch(plain) else float(plain)


def is_number(text: str) -> bool:
    return bool(PLAIN.fullmatch(text)) or _readings(text) != (None, None)


def parse(text: str, marks: Marks) -> int | float:
    """Raises a ValueError whose text completes the sentence "The cell holds ..., which"."""
    point, comma = _readings(text)
    if point is None and comma is None:
        raise ValueError("is not a number")
    is_undecided = marks == "unknown" or (marks == "no commas" and "," in text)
    if is_undecided and point is not None and comma is not None and point != comma and not math.isnan(point):
        raise ValueError(f"could mean {point} or {comma}: say which mark is the decimal one with --decimal")
    has_decimal_comma = marks == "comma" or (marks == "unknown" and point is None)
    value = comma if has_decimal_comma else point
    if value is None:
        used = "comma" if marks == "comma" else "point"
        raise ValueError(f"is not a number with a decimal {used}, as its column is read (see --decimal)")
    return value


def shown_marks(texts: Iterable[str]) -> Marks | None:
    """The decimal mark that most of the numbers which allow only one reading have.

    One slip must not turn every 1.234 of a file into thousands, so it takes a fair share of such numbers.
    """
    lead = 0  # of the numbers that need a decimal point over those that need a comma
    doubtful = {",": 0, ".": 0}
    for text in texts:
        point, comma = _readings(text)
        lead += (comma is None) - (point is None)
        if point is not None and comma is not None:
            doubtful["," if "," in text else "."] += 1
    if lead > 0 and _DOUBTS_FOR_EACH_PROOF * lead >= doubtful[","]:
        return "point"
    if lead < 0 and _DOUBTS_FOR_EACH_PROOF * -lead >= doubtful["."]:
        return "comma"
    return None


def cells_to_judge(columns: int) -> int:
    """How many cells with a point or a comma `decide` is given of each column."""
    return max(_MOST_CELLS // max(columns, 1), 20)


def decide(cells: Mapping[str, Sequence[str]], likely: Marks) -> tuple[Marks, Mapping[str, Marks]]:
    """A file's mark, and those of columns that have their own. `cells` are from the columns of numbers."""
    shown = {name: shown_marks(texts) for name, texts in cells.items()}
    own = {name: marks for name, marks in shown.items() if marks}
    if len(set(own.values())) > 1:
        return "unknown", own
    return shown_marks(itertools.chain(*cells.values())) or likely, {}


def thousands_note(file: str, column: str, cell: str, marks: Marks, reading: ReadOptions) -> Note:
    """For a cell that is `LIKE_THOUSANDS`."""
    sentence = (
        f"{file}, column {quoted([column])}: {quoted([cell])} is read as {parse(cell, marks)}, since other "
        f"numbers have a decimal {marks}. That is a guess. {reading.REMEDIES['thousands']}"
    )
    return Note("thousands", reading.guess(sentence))
