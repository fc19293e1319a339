"""The parsers on their own, with no model."""

import csv
import gzip
import io
import json
import re
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sigserve.codecs.csv import numerals
from sigserve.codecs.csv.options import ReadOptions
from sigserve.codecs.files import tfrecord
from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.scoring.chunks import as_list
from sigserve.scoring.columns.cells import Converter
from sigserve.scoring.readers import detect, text_blocks
from sigserve.scoring.sources import File, Source
from sigserve.scoring.writers import cell_text

CELLS = st.text('ab1,;"\r\n\t é€', max_size=6)


def read(data, name="in.csv", block=1 << 20, **choices):
    """The rows with their lines, and the lines of those that could not be read."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(text_blocks, "CHUNK_BYTES", block):
        Path(folder, name).write_bytes(data)
        source = Source((File(name, f"{folder}/{name}", len(data), ""),))
        chunks = list(detect.read(source, ReadOptions(**choices)))
    rows, faults = [], []
    for chunk in chunks:
        columns = {name: as_list(column) for name, column in chunk.columns.items()}
        for row, line in enumerate(chunk.lines.tolist()):
            if row in chunk.faults:
                faults.append(line)
            else:
                rows.append((line, {name: column[row] for name, column in columns.items()}))
    return rows, faults


@given(
    st.lists(st.tuples(CELLS, CELLS), max_size=12),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([24, 50, 1 << 20]),
)
def test_what_pythons_csv_writes_is_read_back_with_its_lines(pairs, delimiter, quoting, encoding, block):
    text, expected = io.StringIO(newline=""), []
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerow(["id", "a", "b"])
    for number, (a, b) in enumerate(pairs):
        expected.append(
            (len(text.getvalue().encode().splitlines()) + 1, {"id": f"0{number}", "a": a, "b": b})
        )
        writer.writerow([f"0{number}", a, b])
    data = text.getvalue().encode(encoding)
    assert read(data, block=block * len("ab".encode(encoding)), expected=frozenset("ab")) == (expected, [])


@given(st.lists(st.text('a1," ', min_size=1, max_size=8), max_size=8), st.sampled_from([16, 1 << 20]))
def test_arrow_and_the_splitter_agree_on_any_lines(lines, block):
    data = "".join(f"{line}\n" for line in ["a,b", *lines]).encode()
    choices = {"delimiter": ",", "header": 1}
    with mock.patch("sigserve.scoring.readers.delimited._Parser._with_arrow", return_value=None):
        by_record = read(data, block=block, **choices)
    assert read(data, block=block, **choices) == by_record


def test_a_stray_quote_spoils_only_its_own_line():
    rows, faults = read(b'a,b\n1,"open\n2,two\n3,"shut"\n4,5" nail\n"6,x\n7,y\n')
    assert [(line, row["b"]) for line, row in rows] == [(3, "two"), (4, "shut"), (5, '5" nail'), (7, "y")]
    assert faults == [2, 6]


def test_bad_bytes_spoil_only_their_own_line():
    rows, faults = read("a,b\n1,é\n2,ü\n".encode() + b"3,\xff\n4,x\n")
    assert ([row["b"] for _, row in rows], faults) == (["é", "ü", "x"], [4])


def test_a_code_page_is_noticed_where_it_first_shows():
    rows, faults = read(b"a,b\n" + b"1,plain\n" * 50 + "2,Köln\n".encode("cp1252"), block=64)
    assert (rows[-1], faults) == ((52, {"a": "2", "b": "Köln"}), [])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(st.fixed_dictionaries({"a": JSON, "b": JSON}), min_size=1, max_size=6), st.booleans())
def test_json_lines_are_read_back(rows, is_ascii):
    data = "".join(json.dumps(row, ensure_ascii=is_ascii) + "\r\n" for row in rows).encode()
    assert read(data, "in.jsonl", block=32) == (list(enumerate(rows, 1)), [])


def _saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def _workbook(buffer):
    book = openpyxl.Workbook()
    book.active.append(["a", "b"])
    book.active.append([1, 2.5])
    # Without the time of saving, since each run has to damage the same bytes.
    with zipfile.ZipFile(io.BytesIO(_saved(book.save))) as saved, zipfile.ZipFile(buffer, "w") as undated:
        for name in saved.namelist():
            content = re.sub(rb"\d{4}-\d\d-\d\dT[\d:]{8}Z", b"2020-01-01T00:00:00Z", saved.read(name))
            undated.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def _in_directory(offset):
    """Where a field of the first entry in the directory of NPZ is, as a share of its length."""
    return (NPZ.index(b"PK\x01\x02") + offset + 0.5) / len(NPZ)


NPZ = _saved(lambda buffer: np.savez_compressed(buffer, a=np.ones((2, 3)), b=["x", "y"]))
SAMPLES = [
    b'a,b\n1,"x"\n2,y\n',
    "a;b\n1,5;é\n".encode("utf-16"),
    b'{"a": [1, 2], "b": "x"}\n{"a": [3, 4]}\n',
    b'[\n{"a": 1},\n{"a": 2}\n]',
    gzip.compress(b"a,b\n1,2\n", mtime=0),
    tfrecord.frame(b"\n\x0e\n\x0c\n\x01a\x12\x07\x1a\x05\n\x03\x01\x02\x03") * 2,
    _saved(lambda buffer: np.save(buffer, np.ones((2, 3)))),
    NPZ,
    _saved(lambda buffer: pq.write_table(pa.table({"a": [[1.0], [2.0]], "b": ["x", "y"]}), buffer)),
    _saved(_workbook),
]


@settings(max_examples=600)
@given(st.sampled_from(SAMPLES), st.floats(0, 1), st.binary(max_size=3), st.sampled_from([0, 1, 3, 10_000]))
@example(NPZ, _in_directory(6), b"\xff", 1)  # a later version of zip
@example(NPZ, _in_directory(8), b"\x01", 1)  # a password
@example(NPZ, _in_directory(10), b"\x09", 1)  # Deflate64, which Windows uses for large files
def test_a_damaged_file_is_read_or_refused_in_our_words(sample, where, patch, dropped):
    place = int(where * len(sample))
    try:
        rows, faults = read(sample[:place] + patch + sample[place + dropped :], "in")
    except InputError as error:
        assert error.message.startswith(("in ", "in:", "in,", "in!", "The arrays of in"))
    else:
        lines = [line for line, _ in rows] + faults
        assert len(set(lines)) == len(lines)


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from([",.", ".,", " ,", "\xa0,", "'."]))
def test_grouped_numbers(number, marks):
    text = f"{number:,}".translate(str.maketrans(",.", marks))
    assert numerals.parse(text, "point" if marks[1] == "." else "comma") == float(number)
    assert numerals.parse(text, "unknown") == float(number)


@pytest.mark.parametrize(
    ("text", "marks"),
    [("1,234", "no commas"), ("1.234", "unknown"), ("1,5", "point"), ("1.5", "comma"), ("1_0", "point")]
    + [(text, "point") for text in ("1²", "0x10", "12%", "(3)", "3-", "1 2", "1e", ".", "1.2.3", "$5")],
)
def test_doubtful_numbers_are_refused(text, marks):
    with pytest.raises(ValueError, match=r"could mean|is not a number"):
        numerals.parse(text, marks)


@settings(max_examples=400)
@given(
    st.lists(st.text("0123456789.,-+e x", max_size=6), min_size=1, max_size=3),
    st.sampled_from(["point", "comma", "no commas", "unknown"]),
    st.sampled_from([dtypes.FLOAT32, dtypes.INT32]),
)
def test_a_column_at_once_is_read_as_its_cells_are_one_by_one(texts, marks, dtype):
    converter = Converter(dtype, marks)
    fast, problems = converter.scalars(pa.array(texts))
    slow, expected = converter.scalars([*texts, None])
    assert problems.keys() == expected.keys() - {len(texts)}
    assert all(fast[row] == slow[row] for row in range(len(texts)) if row not in problems)


@given(st.lists(st.floats(width=32, allow_nan=False), min_size=1, max_size=5))
def test_written_numbers_read_back_exactly(numbers):
    column = pa.array(numbers, pa.float32())
    for texts in (cell_text.as_json(column), cell_text.as_csv(column)[0]):
        assert np.array([json.loads(text) for text in texts.to_pylist()], np.float32).tolist() == numbers
