"""What the start of CSV text shows: the delimiter, the header, and where the rows begin."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from typing import NamedTuple

from sigserve.codecs.csv import header, records
from sigserve.codecs.csv.header import Header, Row
from sigserve.codecs.csv.numerals import Marks, is_number
from sigserve.codecs.csv.options import ReadOptions

_ONE_COLUMN = "\x1f"  # stands in for the delimiter of a file that has none
# Excel's way to name the delimiter on the first line.
_HINT = re.compile(r'"?sep=([^\r\n"])"?(?=[\r\n])', re.IGNORECASE)
_SAMPLE_CHARACTERS = 1 << 17


class Layout(NamedTuple):
    """How one file is written."""

    delimiter: str
    header: Header
    is_padded: bool
    """A space follows each delimiter."""
    marks: Marks
    """The decimal mark, unless the columns of numbers show another."""
    start: int
    """Where in the text the rows begin."""
    line: int
    """The number of that line."""


def find(file: str, text: str, reading: ReadOptions) -> Layout:
    """`text` is the start of the file, and ends with a line end."""
    delimiter, start = reading.delimiter, 0
    if hint := _HINT.match(text):
        delimiter, start = delimiter or hint[1], hint.end()
        text = text[start:]
    delimiter = delimiter or _find_delimiter(text, reading)
    sample = _sample(text, delimiter)
    rows = [Row(record.line, record.cells) for record in sample]
    found = header.find(file, rows, reading)
    before = sample[found.first - 1] if found.first else records.Record(0, [], 0, 1)
    top = rows[max(found.first - 1, 0)].cells[1:]
    return Layout(
        delimiter,
        found,
        is_padded=any(top) and all(cell.startswith(" ") for cell in top if cell),
        marks="unknown" if delimiter == ";" else header.likely_marks(rows),
        start=start + before.end,
        line=before.next_line,
    )


def _sample(text: str, delimiter: str) -> list[records.Record]:
    found = []
    for record in itertools.islice(records.split(text, delimiter), 5 * header.SAMPLE_ROWS):
        if any(cell.strip() for cell in record.cells):
            found.append(record)
        if len(found) == header.SAMPLE_ROWS or (record.end > _SAMPLE_CHARACTERS and len(found) > 20):
            break
    return found


def _find_delimiter(text: str, reading: ReadOptions) -> str:
    def rank(delimiter: str) -> tuple[int, int, float]:
        """The expected names that it finds, then the rows of equal width, then the share of numbers."""
        rows = [Row(record.line, record.cells) for record in _sample(text, delimiter)]
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        regular = max(widths.values(), default=0)
        wide = [row for row in rows if len(row.cells) > 1]
        cells = [cell for row in wide[-5:] for cell in row.filled]
        matches = header.best_match(wide, reading)
        if not matches and 2 * regular < len(rows):
            return 0, 0, 0
        return matches, regular, sum(map(is_number, cells)) / max(len(cells), 1)

    ranks = {delimiter: rank(delimiter) for delimiter in records.DELIMITERS if delimiter in text}
    best = max(ranks, key=ranks.__getitem__, default=None)
    if best is None or not any(ranks[best]):
        return _ONE_COLUMN
    first = _sample(text, best)[0]
    is_lone_name = len(first.cells) == 1 and header.matches(Row(1, first.cells), reading) > ranks[best][0]
    return _ONE_COLUMN if is_lone_name else best
