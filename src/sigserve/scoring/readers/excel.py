"""One sheet of an Excel or OpenDocument workbook. Its lines are the sheet's own row numbers."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sigserve.codecs.csv import header
from sigserve.codecs.csv.header import Row
from sigserve.codecs.csv.names import fold, named
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.errors import InputError
from sigserve.scoring.chunks import Chunk, rows_per_chunk
from sigserve.scoring.readers.stream import Stream
from sigserve.text import quoted

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook


def read(stream: Stream, reading: ReadOptions) -> Iterator[Chunk]:
    from python_calamine import CalamineError, CalamineWorkbook

    notes: list[Note] = []
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(stream.data.read()))
        sheet = _choose_sheet(stream.name, book, reading, notes)
    except CalamineError as error:
        raise InputError(
            f"{stream.name} cannot be read as a workbook ({error}). If it is an archive, unpack it. "
            "If it has a password, save it without."
        ) from error
    sample = _sample(sheet)
    found = header.find(stream.name, sample, reading)
    notes += found.notes
    rows = itertools.islice(_rows(sheet), found.first, None)
    step, marks = rows_per_chunk(32 * len(found.names)), header.likely_marks(sample)
    some = list(itertools.islice(rows, step))
    while True:
        following = list(itertools.islice(rows, step))
        lines = np.array([line for line, _ in some], np.int64)
        if len(gaps := np.flatnonzero(np.diff(lines) > 1)):
            notes.append(header.blank_note(stream.name, lines[gaps[0]] + 1))
        if some and not following:
            notes += header.totals_note(stream.name, *some[-1])
        columns = {
            name: [_value(cells[place]) for _, cells in some]
            for place, name in enumerate(found.names)
            if reading.needs(name) and (named([name]) or any(row.cells[place] for row in sample))
        }
        share = some[-1][0] / (sheet.end[0] + 1) if following and sheet.end else 1
        yield Chunk(stream.name, columns, lines, share, notes=notes, marks=marks, is_typed_in=True)
        if not following:
            return
        some, notes = following, []


def _rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
    if not sheet.height:
        return
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if any(not isinstance(cell, str) or cell.strip() for cell in cells):
            yield line, cells


def _sample(sheet: CalamineSheet) -> list[Row]:
    rows = itertools.islice(_rows(sheet), header.SAMPLE_ROWS)
    return [Row(line, [str(_value(cell)) for cell in cells]) for line, cells in rows]


def _value(cell: Any) -> Any:
    """A sheet stores every number as a float, and shows the whole ones without a point."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
    return int(cell) if is_whole else cell


def _choose_sheet(
    file: str, book: CalamineWorkbook, reading: ReadOptions, notes: list[Note]
) -> CalamineSheet:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    listed = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in listed]
    if reading.sheet is not None:
        close = [name for name in names if fold(name) == fold(reading.sheet)]
        if reading.sheet not in names and len(close) != 1:
            raise InputError(f"{file} has no sheet {quoted([reading.sheet])}. It has {quoted(names, 20)}.")
        return book.get_sheet_by_name(reading.sheet if reading.sheet in names else close[0])
    sheets, ranks = {}, {}
    for name in [sheet.name for sheet in listed if sheet.visible == SheetVisibleEnum.Visible]:
        sheet = book.get_sheet_by_name(name)
        if rows := _sample(sheet):
            is_table = sum(len(row.filled) > 1 for row in rows) > 1
            sheets[name], ranks[name] = sheet, (header.best_match(rows, reading), is_table)
    if not sheets:
        raise InputError(f"{file} is empty: no visible sheet has a row.")
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise InputError(f"{file} has tables on the sheets {quoted(best, 20)}. Choose one with --sheet.")
    if len(sheets) > 1:
        text = f"{file}: the sheet {quoted(best)} is scored. Choose another with --sheet."
        notes.append(Note("sheet", text))
    return sheets[best[0]]
