"""CSV and TSV. Cells stay text, so that kept columns pass through as they were written.

A block of plain floats is read by `number_rows`. Arrow parses any other block whose lines are all regular,
and the rest are split record by record.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sigserve.codecs.csv import header, layout, records
from sigserve.codecs.csv.layout import Layout
from sigserve.codecs.csv.names import fold
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.scoring.chunks import Chunk
from sigserve.scoring.readers import number_rows, text_blocks
from sigserve.scoring.readers.stream import Stream

_THREADS = 8


def read(stream: Stream, reading: ReadOptions) -> Iterator[Chunk]:
    notes: list[Note] = []
    blocks = text_blocks.blocks(stream, reading, notes)
    text = _decoded(next(blocks, b""))
    found = layout.find(stream.name, text, reading)
    notes += found.header.notes
    parser = _Parser(stream, reading, found, found.line, notes)
    block: bytes | None = text[found.start :].encode(errors="surrogateescape")
    del text
    while block is not None:
        following = next(blocks, None)
        yield parser.parse(block, is_last=following is None)
        block = following


def _decoded(block: bytes) -> str:
    return block.decode(errors="surrogateescape")


@dataclass
class _Parser:
    """Turns the blocks of one file into chunks, and keeps count of the lines."""

    stream: Stream
    reading: ReadOptions
    layout: Layout
    line: int
    notes: list[Note]
    unfinished: bytes = b""
    """A record whose quote was still open at the end of the last block."""

    def __post_init__(self) -> None:
        self.delimiter, self.names = self.layout.delimiter, self.layout.header.names
        self._wanted = [place for place, name in enumerate(self.names) if self.reading.needs(name)]
        self._floats: list[int] | None = None
        """The columns that Arrow may read as floats, once the first rows have shown no decimal commas."""
        self._number_rows: number_rows.NumberRows | None = None

    def parse(self, block: bytes, is_last: bool) -> Chunk:
        block = self.unfinished + block
        self.unfinished = b""
        first_line = self.line
        chunk = self._as_number_rows(block)
        if chunk is None and self._floats:
            chunk = self._with_arrow(block, self._floats)
        if chunk is None:
            chunk = self._with_arrow(block, [])
        if chunk is None:
            chunk = self._by_record(block, is_last or len(block) > text_blocks.LONGEST_ROW)
        if self._floats is None and len(chunk):
            self._floats = self._plain_floats(chunk)
            if not self.layout.is_padded:
                self._number_rows = number_rows.reader_for(self.delimiter, len(self.names), self._floats)
        if is_last and self.line > first_line and len(chunk):
            last = _decoded(block[-4096:]).rstrip(f"\r\n {self.delimiter}").splitlines()[-1:] or [""]
            cells = [cell.strip('" ') for cell in last[0].split(self.delimiter)]
            self.notes += header.totals_note(self.stream.name, chunk.lines[-1], cells)
        chunk.notes = self.notes.copy()
        self.notes.clear()  # the same list, since `text_blocks` still adds to it
        return chunk

    def _plain_floats(self, chunk: Chunk) -> list[int]:
        has_commas = any(
            pc.any(pc.match_substring(column, ",")).as_py()
            for name, column in chunk.columns.items()
            if fold(name) in self.reading.floats
        )
        if self.reading.decimal != "." and (
            self.reading.decimal or has_commas or self.layout.marks == "unknown"
        ):
            return []
        return [place for place in self._wanted if fold(self.names[place]) in self.reading.floats]

    def _chunk(self, columns: list[pa.Array], lines: list[int] | range, faults: dict[int, str]) -> Chunk:
        return Chunk(
            self.stream.name,
            {self.names[place]: column for place, column in zip(self._wanted, columns, strict=True)},
            np.asarray(lines, np.int64),
            self.stream.share(),
            faults,
            marks=self.layout.marks,
            is_typed_in=True,
        )

    def _as_number_rows(self, block: bytes) -> Chunk | None:
        columns = self._number_rows.columns(block) if self._number_rows else None
        if columns is None:
            return None
        first, self.line = self.line, self.line + len(columns[0])
        return self._chunk([columns[place] for place in self._wanted], range(first, self.line), {})

    def _with_arrow(self, block: bytes, floats: list[int]) -> Chunk | None:
        """The block as Arrow parses it, or None if it must be split record by record."""
        has_byte_order_mark = block.startswith(b"\xef\xbb\xbf")
        if self.layout.is_padded or not self._wanted or not block or has_byte_order_mark:
            return None
        if not self._is_regular(block):
            return None
        keys = list(map(str, range(len(self.names))))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=keys, block_size=len(block) // _THREADS + (1 << 16)),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(keys, pa.string())
                    | {keys[place]: pa.float64() for place in floats},
                    null_values=[""],
                    include_columns=[keys[place] for place in self._wanted],
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = table.combine_chunks().to_batches()[0].columns
        if _may_have_blank_row(columns):
            return None
        self.line += len(table)
        return self._chunk(columns, range(self.line - len(table), self.line), {})

    def _is_regular(self, block: bytes) -> bool:
        """Whether quotes stand only around whole cells of one line, so that rows and lines count alike."""
        if b'"' not in block:
            return True
        mark = f"\\x{ord(self.delimiter):02x}"
        cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{mark}\r\n]*)'
        whole = pa.array([block], pa.binary())
        return bool(pc.match_substring_regex(whole, rf"\A(?:{cell}[{mark}\r\n])*\z")[0].as_py())

    def _by_record(self, block: bytes, is_last: bool) -> Chunk:
        text, width = _decoded(block), len(self.names)
        has_bad_bytes = bool(text_blocks.UNDECODED.search(text))
        rows: list[list[str] | list[None]] = []
        lines, faults = [], {}
        end = blank = 0
        for record in records.split(text, self.delimiter, self.line, width, is_last):
            end, self.line = record.end, record.next_line
            if record.is_blank:
                blank = blank or record.line
                continue
            if record.is_fence:
                continue
            cells = record.cells
            if blank and not self.notes:
                self.notes.append(header.blank_note(self.stream.name, blank))
            fault = record.fault_in(width)
            if has_bad_bytes and text_blocks.UNDECODED.search("".join(cells)):
                fault = text_blocks.BAD_BYTES
            if fault:
                faults[len(rows)] = fault
            elif self.layout.is_padded:
                cells = [cells[0], *(cell.removeprefix(" ") for cell in cells[1:])]
            rows.append([None] * width if fault else cells)
            lines.append(record.line)
        self.unfinished = text[end:].encode(errors="surrogateescape")
        columns = [pa.array([row[place] for row in rows], pa.string()) for place in self._wanted]
        return self._chunk(columns, lines, faults)


def _may_have_blank_row(columns: list[pa.Array]) -> bool:
    blank = None
    for column in columns:
        is_float = column.type == pa.float64()
        empty = column.is_null() if is_float else pc.equal(pc.utf8_trim_whitespace(column), "")
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return False
    return True
