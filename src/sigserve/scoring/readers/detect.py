"""Choose a reader by what a file holds, and turn the ways in which reading can fail into one error."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from sigserve.codecs.csv.options import ReadOptions
from sigserve.codecs.files import checksum, images
from sigserve.errors import InputError
from sigserve.scoring.chunks import Chunk
from sigserve.scoring.readers import (
    arrow,
    delimited,
    excel,
    image_files,
    json_lines,
    numpy_arrays,
    records,
    text_lines,
)
from sigserve.scoring.readers.stream import Stream
from sigserve.scoring.sources import File, Source, unreadable
from sigserve.text import marked_encoding, shorten

Reader = Callable[[Stream, ReadOptions], Iterator[Chunk]]
_UNPACKERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
_OPTIONS_OF_READERS: dict[Reader, frozenset[str]] = {
    delimited.read: frozenset({"header", "delimiter", "encoding"}),
    excel.read: frozenset({"header", "sheet"}),
    json_lines.read: frozenset({"encoding"}),
}
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_UTF16_START = re.compile(rb"([^\0]\0){2}")  # counting zero bytes would take some binary files for text
_JSON_START = re.compile(r'(\s*(//|```|#).*\n)*\s*(\{\s*["}]|\[\s*[-\d\[{"\]])')
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
_CSV_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)


def read(source: Source, reading: ReadOptions) -> Generator[Chunk]:
    """At least one chunk, which has no rows if the source has none."""
    if source.table is not None:
        yield from arrow.read_table(source.table, reading)
    elif source.are_images:
        yield from image_files.read(source.files)
    else:
        file = source.files[0]
        with _opened(file, reading.takes_text) as (stream, reader):
            for chunk in reader(stream, reading):
                file.require_unchanged()
                yield chunk
            file.require_unchanged()  # it may have ended early


def options_used(source: Source) -> frozenset[str]:
    """The fields of `ReadOptions` about the layout of files that the reader of this source looks at."""
    if source.table is not None or source.are_images:
        return frozenset()
    with _opened(source.files[0]) as (stream, reader):
        used = _OPTIONS_OF_READERS.get(reader, frozenset())
        return used - {"encoding"} if marked_encoding(_head(stream.data)) else used


@contextlib.contextmanager
def _opened(file: File, takes_text: bool = False) -> Iterator[tuple[Stream, Reader]]:
    try:
        stored = file.open()
    except OSError as error:
        raise unreadable(file.name, error) from error
    try:
        with stored:
            head = _head(stored)
            unpack = next((unpack for mark, unpack in _UNPACKERS.items() if re.match(mark, head)), None)
            data = unpack(stored) if unpack else stored
            stream = Stream(file.name, data, lambda: stored.tell() / file.size)
            if images.is_image(head):
                yield stream, lambda stream, reading: image_files.read([file])
                return
            reader = _reader(stream, takes_text)
            if unpack and reader in (arrow.read_parquet, numpy_arrays.read_npz):  # these seek
                stream = stream._replace(data=io.BytesIO(stream.data.read()))
            yield stream, reader
    except InputError:
        file.require_unchanged()  # which would explain any other fault
        raise
    except _DAMAGE as error:
        file.require_unchanged()
        raise InputError(
            f"{file.name} is cut short or damaged ({shorten(str(error).strip())}). Save or copy it again."
        ) from error


def _head(data: BinaryIO) -> bytes:
    head = data.read(4096)
    data.seek(0)
    return head


def _reader(stream: Stream, takes_text: bool) -> Reader:
    """By content. The name only settles whether text is JSON, CSV or lines."""
    head = _head(stream.data)
    if not head:
        raise InputError(f"{stream.name} is empty: it has no rows, and not even a header.")
    if head.startswith(b"PAR1\x15"):
        return arrow.read_parquet
    if head.startswith(b"\x93NUMPY"):
        return numpy_arrays.read_npy
    if head.startswith(b"PK\x03\x04"):
        try:
            with zipfile.ZipFile(stream.data) as archive:
                is_numpy = all(name.endswith(".npy") for name in archive.namelist())
        except (NotImplementedError, UnicodeError) as error:  # no such version, or a name that is no text
            raise zipfile.BadZipFile(error) from error
        stream.data.seek(0)
        return numpy_arrays.read_npz if is_numpy else excel.read
    if head.startswith(_OLD_EXCEL):
        return excel.read
    if head[8:12] == checksum.masked(head[:8]):
        return records.read
    unmarked = "utf-16-le" if _UTF16_START.match(head) else "utf-8"
    text = head.decode(marked_encoding(head) or unmarked, "replace")
    if _JSON_NAME.search(stream.name) or (_JSON_START.match(text) and not _CSV_NAME.search(stream.name)):
        return json_lines.read
    control_characters = len(re.findall(r"[\x00-\x08\x0e-\x19]", text))
    if control_characters > 4 + len(text) // 25 and head[0]:  # big-endian text starts with a zero byte
        raise InputError(
            f"{stream.name} is in no format that can be scored. Give CSV, TSV, Parquet, JSON Lines, .npy, "
            ".npz, TFRecord, Excel or images."
        )
    return text_lines.read if takes_text and text_lines.are_texts(stream.name, text) else delimited.read
