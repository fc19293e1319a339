"""A table that is read at once, as an upload or an argument is. One bad row refuses all of it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sigserve.codecs.csv import encodings, header, layout, numerals, records
from sigserve.codecs.csv.names import fold, named
from sigserve.codecs.csv.numerals import Marks, is_number
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.errors import InputError
from sigserve.text import marked_encoding, quoted, reads_as_float, shorten

_START = re.compile(r"(?s).{0,1000000}+[^\r\n]*+[\r\n]*")  # whole lines, from which the layout is found
_ALL_PLAIN = re.compile(r"(?:-?[0-9]*+\.?[0-9]*+(?:[eE][-+]?[0-9]++)?+(?:\0|\Z))++")
_LINES_WITH_NAMES = 10
_CELL_END = re.compile(r"[,;|\t\r\n]")
_NOT_A_LIST_WITH_A_MARK = re.compile(r"[^\[.,]*+[.,]")
# One line of numbers, or several of whole numbers.
_NO_NAMES = re.compile(r'\s*+[\d \t,;|".]*+\s*+|[\d\s,;|"]*+')


@dataclass
class CsvTable:
    """Cells of text, without their outer spaces."""

    file: str
    reading: ReadOptions
    names: list[str]
    """Without a header, the columns are numbered from 1."""
    has_names: bool
    rows: list[list[str]]
    lines: list[int]
    marks: Marks
    notes: list[Note]

    def respell_numbers(self, places: Sequence[int]) -> None:
        """Write the numbers of these columns as Python reads them. Cells that are none stay as they are."""
        cells = "\0".join([row[place] for row in self.rows for place in places])
        if self.marks != "unknown" and _ALL_PLAIN.fullmatch(cells):
            return
        most = numerals.cells_to_judge(len(places))
        marked = {self.names[place]: list(itertools.islice(self._marked(place), most)) for place in places}
        common, own = numerals.decide(marked, self.marks)
        for place in places:
            marks = own.get(self.names[place], common)
            has_point = marks in ("point", "no commas")
            for row, line in zip(self.rows, self.lines, strict=True):
                if not (has_point and numerals.PLAIN.fullmatch(row[place])):
                    row[place] = self._respelled(row[place], marks, self.names[place], line)

    def _marked(self, place: int) -> Iterator[str]:
        return filter(_NOT_A_LIST_WITH_A_MARK.match, (row[place] for row in self.rows))

    def _respelled(self, cell: str, marks: Marks, name: str, line: int) -> str:
        try:
            number = numerals.parse(cell, marks)
        except ValueError as error:
            if not (is_number(cell) or reads_as_float(cell)):  # to Python, 1_000 is a number
                return cell
            problem = re.split(r": say| \(see", str(error))[0]  # without the flag that it advises
            raise InputError(
                f"{self.file}, line {line}: column {quoted([name])} holds {quoted([shorten(cell, 60)])}, "
                f"which {problem}. {self.reading.REMEDIES['thousands']}"
            ) from error
        pattern = numerals.LIKE_THOUSANDS.get(marks)
        if pattern and re.match(pattern, cell) and all(note.topic != "thousands" for note in self.notes):
            self.notes.append(numerals.thousands_note(self.file, name, cell, marks, self.reading))
        return "-0.0" if cell == "-0" else str(number)


def decode(file: str, data: bytes, reading: ReadOptions, notes: list[Note]) -> str:
    encoding = marked_encoding(data) or encodings.unmarked_utf16(data)
    if not encoding:
        encoding = "utf-8" if data.isascii() else encodings.guess(file, data, reading, notes)
    try:
        return data.decode(encoding).rstrip("\x1a")  # DOS's end of file
    except UnicodeError as error:
        raise InputError(f"{file} has bytes that {encoding} does not allow. Save it as UTF-8.") from error


def read(file: str, text: str, reading: ReadOptions, most_cells: int, is_all_text: bool = False) -> CsvTable:
    """`is_all_text` says that a row may well have no number in it."""
    text += "\n"
    if max(map(text.count, records.DELIMITERS)) > most_cells:  # one line can hold them all
        raise _too_many(file, most_cells)
    start = _START.match(text)
    assert start
    found = layout.find(file, start[0], _knowing_header(start[0], reading, is_all_text))
    names, has_names, notes = found.header.names, found.header.has_names, found.header.notes
    if not has_names and notes:  # what stands above such a table may be a row of it
        reading.guess(notes[0].text)
    # A column without a name is an index that pandas or R has written.
    chosen = set(named(names) or names)
    places = [place for place, name in enumerate(names) if name in chosen]
    table = CsvTable(file, reading, [names[at] for at in places], has_names, [], [], found.marks, notes)
    for record in _rows(table, records.split(text[found.start :], found.delimiter, found.line, len(names))):
        if fault := record.fault_in(len(names)):
            advice = "Put quotes around a cell that has the delimiter in it, and double a quote within it."
            raise InputError(f"{file}, line {record.line}: {fault} {advice}")
        table.rows.append([record.cells[place].strip(" ") for place in places])
        table.lines.append(record.line)
        if len(table.rows) * len(names) > most_cells:
            raise _too_many(file, most_cells)
    if not table.rows:
        raise InputError(f"{file} has the header {quoted(names)}, and no row.")
    notes += header.totals_note(file, table.lines[-1], table.rows[-1])
    return table


def _knowing_header(start: str, reading: ReadOptions, is_all_text: bool) -> ReadOptions:
    """Where nothing shows that the first row is a header, `score` asks or guesses. Here it is a row."""
    is_headerless = bool(_NO_NAMES.fullmatch(start))
    if is_all_text and not is_headerless:
        lines = records.LINE_END.split(start.lstrip(), _LINES_WITH_NAMES)[:_LINES_WITH_NAMES]
        cells = [[cell.strip('" ') for cell in _CELL_END.split(line)] for line in lines]
        has_name = any(fold(cell) in reading.expected for line in cells for cell in line)
        is_headerless = not has_name and not any(is_number(cell) for line in cells[:2] for cell in line)
    return replace(reading, header=0) if is_headerless else reading


def _rows(table: CsvTable, found: Iterator[records.Record]) -> Iterator[records.Record]:
    """Without blank lines. One among the rows may be a row of empty cells, so to skip it is a guess."""
    empty_row = 0
    is_announced = False
    for record in found:
        if record.is_blank:
            if table.rows and len(record.cells) >= len(table.names):
                empty_row = empty_row or record.line
        elif not record.is_fence:
            if empty_row and not is_announced:
                sentence = (
                    f"{table.file}, line {empty_row} is skipped as blank, which is a guess. Remove it, or "
                    "write NA in its cells if it is a row."
                )
                table.notes.append(Note("blank", table.reading.guess(sentence)))
                is_announced = True
            yield record


def _too_many(file: str, most_cells: int) -> InputError:
    return InputError(f"{file} has more than {most_cells:,} cells, the limit strings.")


def spaced(text: str, reading: ReadOptions) -> tuple[str, ReadOptions]:
    """If the text has no delimiter but spaces, such as NumPy writes: the same with one between cells."""
    if any(delimiter in text for delimiter in records.DELIMITERS):
        return text, reading
    lines = (" ".join(line.split()) for line in records.LINE_END.split(text))
    return "\n".join(lines), replace(reading, delimiter=" ")
