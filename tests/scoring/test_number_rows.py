"""The quick reader of wide tables of floats, against Python's own `float` and the other readers."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sigserve.scoring.readers import delimited, number_rows

NUMBERS = st.floats(allow_nan=False, allow_infinity=False).map(repr) | st.integers(-(2**63), 2**63).map(str)
ODD = st.sampled_from(
    ["-0", "-0.0", "0", "1e-0", "-0e0", " 1", "", "1,5", "01", "1.", "null", "]", "1\r2", "{}", "[1]", "9e77"]
)


@given(
    st.lists(st.lists(NUMBERS | NUMBERS | ODD, min_size=2, max_size=3), min_size=1, max_size=3),
    st.sampled_from(",\t;|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(0, 2),
    st.integers(0, 2),
)
def test_lines_are_read_exactly_or_not_at_all(rows, delimiter, end, before, after):
    text = "".join(delimiter.join([*["é-0 "] * before, *row, *["07"] * after]) + end for row in rows)
    reader = number_rows.NumberRows(delimiter, before + 2 + after, range(before, before + 2))
    if (columns := reader.columns(text.encode())) is None:
        return
    lines = [line.split(delimiter) for line in text.splitlines()]
    for place, (column, cells) in enumerate(zip(columns, zip(*lines, strict=True), strict=True)):
        if before <= place < before + 2:
            assert column.to_numpy().tobytes() == np.array([float(cell) for cell in cells]).tobytes()
        else:
            assert column.to_pylist() == list(cells)


@pytest.mark.parametrize("delimiter", ",\t")
def test_text_may_be_quoted_on_either_side(delimiter):
    lines = ['"a ""b"", c",1.5,-0,""', ',2,3,"é,"']
    text = "".join(line.replace(",", delimiter) + "\r\n" for line in lines)
    columns = number_rows.NumberRows(delimiter, 4, range(1, 3)).columns(text.encode())
    expected = [[f'a "b"{delimiter} c', ""], [1.5, 2.0], [-0.0, 3.0], ["", f"é{delimiter}"]]
    assert repr([column.to_pylist() for column in columns]) == repr(expected)


@pytest.mark.parametrize(
    "text", ["a,1\nb,2,3,4\n", "a,1,2,9e77,3\nb,4\n", 'a"b,1,2\n', 'a,"1",2\n', "a,1,2\n\n"]
)
def test_uneven_lines_and_stray_quotes_are_left_to_the_others(text):
    assert number_rows.NumberRows(",", 3, range(1, 3)).columns(text.encode()) is None


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_wide_file_keeps_its_ids_numbers_and_lines(score, monkeypatch, end):
    monkeypatch.setattr("sigserve.scoring.readers.text_blocks.CHUNK_BYTES", 2000)
    values = np.random.default_rng(0).standard_normal((60, 30), np.float32)
    lines = [",".join([f"00{number}", *map(str, row)]) for number, row in enumerate(values)]
    lines[40] += ",1"
    text = end.join([",".join(["id", *(f"x{place}" for place in range(30))]), *lines, ""])
    parse = delimited._Parser._with_arrow
    with mock.patch.object(delimited._Parser, "_with_arrow", autospec=True, side_effect=parse) as by_arrow:
        result = score(text, "sequence", keep="id")
    assert by_arrow.call_count <= 4  # the first block twice, and the bad one twice
    assert [reject.line for reject in result.rejects] == [42]
    assert result.table["id"].to_pylist() == [f"00{number}" for number in range(60) if number != 40]
    np.testing.assert_array_equal(result.table["twice"].to_pylist(), 2 * np.delete(values, 40, 0))
