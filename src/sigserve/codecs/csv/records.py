"""Split CSV text into records. Python's own reader would let one stray quote swallow the rows after it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from sigserve.text import count

DELIMITERS = (",", "\t", ";", "|")
_LINE = re.compile(r"([^\r\n]*+)(?:\r\n|\r|\n)")
LINE_END = re.compile(r"\r\n|\r|\n")
_STILL_OPEN = re.compile(r' *"(?:[^"]++|"")*+')
_UNCLOSED = 'A quote (") opens a cell, and nothing closes it.'


class Record(NamedTuple):
    """One row of CSV text, which starts on `line`."""

    line: int
    cells: list[str]
    end: int
    """Where in the text the next record starts."""
    next_line: int
    fault: str = ""
    is_quoted: bool = False

    @property
    def is_blank(self) -> bool:
        is_empty_cell = self.is_quoted and len(self.cells) == 1  # how a table of one column writes one
        return not is_empty_cell and not any(cell.strip() for cell in self.cells)

    @property
    def is_fence(self) -> bool:
        """That of a pasted Markdown block."""
        return len(self.cells) == 1 and self.cells[0].strip() == "```"

    def fault_in(self, width: int) -> str:
        """Why it is no row of a table with so many columns. Empty if it is one."""
        cells = self.cells
        if not self.fault and (len(cells) < width or any(cell.strip() for cell in cells[width:])):
            return f"The line has {count(len(cells), 'cell')}, and the table has {count(width, 'column')}."
        return self.fault


@functools.cache
def _cell(delimiter: str) -> re.Pattern[str]:
    """Matches a cell. The groups are its quoted text, or else its plain text, and what follows it."""
    mark = re.escape(delimiter)
    pad = "" if delimiter == " " else " *+"
    return re.compile(rf'(?:{pad}"((?:[^"]++|"")*+)"{pad}|([^{mark}\r\n]*+))({mark}|\r\n|\r|\n)')


def split(text: str, delimiter: str, line: int = 1, width: int = 0, is_last: bool = True) -> Iterator[Record]:
    """The records of text that ends with a line end.

    Unless `is_last`, this stops before a record whose quote is still open at the end. A record of several
    lines that has not `width` cells is taken for one line with a stray quote.
    """
    start = 0
    while first := _LINE.match(text, start):
        if '"' not in first[1]:
            record = Record(line, first[1].split(delimiter), first.end(), line + 1)
        else:
            found = _quoted(text, start, delimiter, line, is_last)
            if found is None:
                return
            record = found
            has_other_width = len(found.cells) < width or any(found.cells[width:])
            if found.fault or (found.next_line > line + 1 and width and has_other_width):
                record = Record(line, [first[1]], first.end(), line + 1, _UNCLOSED)
        yield record
        start, line = record.end, record.next_line


def _quoted(text: str, start: int, delimiter: str, line: int, is_last: bool) -> Record | None:
    cells = []
    position = start
    pattern = _cell(delimiter)
    while found := pattern.match(text, position):
        quoted, plain, after = found.groups()
        if quoted is None and plain.lstrip(" ").startswith('"') and plain.count('"') % 2:
            if not is_last and _STILL_OPEN.fullmatch(text, position):
                return None
            break
        cells.append(plain if quoted is None else quoted.replace('""', '"'))
        position = found.end()
        if after != delimiter:
            lines = len(LINE_END.findall(text, start, position))
            return Record(line, cells, position, line + lines, is_quoted=True)
    return Record(line, [], start, line, _UNCLOSED)
