"""Where the table is in a CSV file or a sheet: below titles, with or without a header, above totals."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sigserve.codecs.csv.names import distinct, fold
from sigserve.codecs.csv.numerals import Marks, is_number, shown_marks
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.errors import InputError
from sigserve.text import quoted, shorten

SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 50
_YEAR = re.compile(r"(19|20)[0-9]{2}")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe:?|gesamt\w*:?|totale?:?|totaal:?", re.IGNORECASE)


class Row(NamedTuple):
    """A row that is not blank."""

    line: int
    cells: Sequence[str]

    @property
    def filled(self) -> list[str]:
        return list(filter(None, map(str.strip, self.cells)))

    @property
    def extent(self) -> int:
        return next(place for place in range(len(self.cells), 0, -1) if self.cells[place - 1].strip())


class Header(NamedTuple):
    """The names of a table's columns, where its data starts, and what was guessed on the way."""

    names: list[str]
    first: int
    """The index of the first row of data."""
    notes: list[Note]
    has_names: bool
    """Otherwise the columns are numbered from 1."""


def matches(row: Row, reading: ReadOptions) -> int:
    """How many of the names that the job looks for are in this row, also in the form `name_1`."""
    folded = set(map(fold, row.filled))
    return len(reading.expected & (folded | {name.rstrip("0123456789") for name in folded if name != ""}))


def best_match(rows: Sequence[Row], reading: ReadOptions) -> int:
    return max((matches(row, reading) for row in rows[:_MOST_TITLE_ROWS]), default=0)


def find(file: str, rows: Sequence[Row], reading: ReadOptions) -> Header:
    if not rows:
        raise InputError(f"{file} is empty: it has no rows, and not even a header.")
    notes: list[Note] = []
    if reading.header is None:
        top, has_names = _guess(file, rows, reading, notes)
    elif reading.header == 0:
        top, has_names = 0, False
    elif reading.header in (lines := [row.line for row in rows]):
        top, has_names = lines.index(reading.header), True
    else:
        raise InputError(f"--header {reading.header}: that line of {file} is blank, or is not near its top.")
    if top and reading.header is None:
        text = (
            f"{file}: the table starts on line {rows[top].line}. What stands above it is skipped, such as "
            f"{quoted([shorten(rows[0].filled[0], 40)])}. {reading.REMEDIES['titles']}"
        )
        notes.append(Note("titles", text))
    if not has_names:
        width = _usual([len(row.cells) for row in rows[top:]])
        width = max(row.extent for row in rows[top:] if len(row.cells) == width)
        return Header([str(place) for place in range(1, width + 1)], top, notes, has_names)
    cells = rows[top].cells
    width = max(row.extent for row in rows[top:] if len(row.cells) == len(cells))
    return Header(distinct([cell.strip() for cell in cells[:width]]), top + 1, notes, has_names)


def _usual(widths: Sequence[int]) -> int:
    totals = Counter(widths)
    return max(totals, key=lambda width: (totals[width], width))


def _guess(file: str, rows: Sequence[Row], reading: ReadOptions, notes: list[Note]) -> tuple[int, bool]:
    """The index of the table's first row, and whether that is a header."""
    widths = [len(row.filled) for row in rows]
    usual = _usual(widths)
    is_full = [len(row.filled) > usual / 2 and not row.filled[0].startswith("```") for row in rows]
    top = is_full.index(True) if True in is_full else 0
    # A header may follow a row of group names, or details that a blank line sets apart.
    possible = [
        index
        for index, row in enumerate(rows[:_MOST_TITLE_ROWS])
        if index <= top
        or (index == top + 1 and usual > 1 and not any(map(is_number, row.filled)))
        or (row.line > rows[index - 1].line + 1 and not any(map(is_number, row.filled)))
        or widths[index] > max(widths[:index])
    ]
    best = max(possible, key=lambda index: (matches(rows[index], reading), is_full[index], -index))
    if matches(rows[best], reading) and (is_full[best] or len(rows[best].cells) >= usual):
        return best, True
    if _is_header(file, rows[top], rows[top + 1 :], reading, notes):
        return top, True
    while top and all(map(is_number, rows[top - 1].filled)):  # a short row of data, and no title
        top -= 1
    return top, False


def _is_header(file: str, row: Row, below: Sequence[Row], reading: ReadOptions, notes: list[Note]) -> bool:
    """Whether a row in which no expected name stands is a header. A doubtful one is announced as a guess."""
    numbers = [cell for cell in row.filled if is_number(cell)]
    worded = (place for place, cell in enumerate(row.cells) if cell.strip() and not is_number(cell))
    has_label = any(_is_mostly_numbers(below[:20], place) for place in worded)
    if not numbers and (has_label or not below):
        return True
    # Numbers can be names too: 0, 1, 2 as pandas writes them, years, or whole numbers beside a label.
    is_counting = len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]
    is_by_year = _are_years(numbers) and not any(_are_years(other.filled[-2:]) for other in below[:20])
    is_numbered = has_label and all(map(str.isdigit, numbers))
    if numbers and not (is_counting or is_by_year or is_numbered):
        return False
    shown = quoted([shorten(cell, 30) for cell in row.filled], 4)
    advice = reading.REMEDIES["header"].format(line=row.line)
    is_like_data = all(cell.isdigit() for other in below for cell in other.filled if is_number(cell))
    if is_counting and not has_label and is_like_data:
        raise InputError(f"{file}, line {row.line}: {shown} could be names or values. {advice}")
    sentence = f"{file}, line {row.line}: {shown} is taken for the header, which is a guess. {advice}"
    notes.append(Note("header", reading.guess(sentence)))
    return True


def _is_mostly_numbers(rows: Sequence[Row], place: int) -> bool:
    return 2 * sum(place < len(row.cells) and is_number(row.cells[place]) for row in rows) > len(rows)


def _are_years(cells: Sequence[str]) -> bool:
    """Evenly spaced, as over the columns of a table that spreads them."""
    if len(cells) < 2 or not all(map(_YEAR.fullmatch, cells)):
        return False
    steps = {int(later) - int(earlier) for earlier, later in itertools.pairwise(cells)}
    return len(steps) == 1 and 0 < abs(*steps) <= 10


def likely_marks(rows: Sequence[Row]) -> Marks:
    """Decimal commas anywhere in a table cast doubt on a 1.234 in it."""
    with_commas = (cell for row in rows for cell in row.cells if "," in cell)
    return "unknown" if shown_marks(with_commas) == "comma" else "no commas"


def totals_note(file: str, line: int, last: Sequence[object]) -> list[Note]:
    filled = Row(line, [str(cell) for cell in last if cell is not None]).filled
    if len(filled) > 1 and _TOTAL.fullmatch(filled[0]) and any(map(is_number, filled)):
        sentence = f"{file}, line {line} looks like a row of totals, and is treated like any other."
        return [Note("totals", sentence)]
    return []


def blank_note(file: str, line: int) -> Note:
    return Note("blank", f"{file}: blank rows, such as line {line}, are skipped.")
