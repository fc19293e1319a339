"""`score`, `run` and the servers read one file alike."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import recipe_models

import sigserve
from sigserve.cli import raw_inputs
from sigserve.cli.run_inputs import InputReader
from sigserve.codecs.csv.options import Unannounced, WithoutFlags
from sigserve.codecs.files.uploads import Part
from sigserve.doctor.diagnosis import open_model
from sigserve.formats.finding.locate import locate
from sigserve.model import dtypes
from sigserve.model.signature import Signature, TensorSpec
from sigserve.recipes import csv_tables, raw_values
from sigserve.recipes.from_script.tables import data
from sigserve.recipes.side_files import text_lists
from sigserve.serving.raw_input.tables import table_of

ROWS = [[1.5, 2], [1234.25, -4]]


def signature_of(**inputs):
    return Signature("recipe", "", {key: TensorSpec(key, *spec) for key, spec in inputs.items()}, {})


PEOPLE = signature_of(age=(dtypes.FLOAT32, (-1,)), city=(dtypes.STRING, (-1,)))


@pytest.fixture(scope="module")
def model(tf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("csv") / "model"
    recipe_models.save_model(folder, "float32", (None, 2), lambda v1, x: {"y": x + 0})
    return open_model(locate(folder), sigserve.Overrides()).model


@pytest.fixture
def readers(model, tmp_path):
    """Each gives the rows that the model gets."""
    signature, path = model.signatures["serving_default"], tmp_path / "rows.csv"

    def written(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    def score(content):
        done = sigserve.score(model.location.folder, written(content), engine="tensorflow")
        if done.rejected:
            raise sigserve.InputError(done.rejects[0].reason)
        return done.table["y"].to_pylist()

    def run(content, strict=False):
        return np.array(InputReader(model, signature, None, strict).read([written(content)])["x"]).tolist()

    def upload(content):
        written(content)
        table = table_of([Part(path.read_bytes(), "text/csv")], signature, 100)
        return csv_tables.for_model(table, signature)["x"].tolist()

    return score, run, upload


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2\n1234.25,-4",
        "1,5;2\r\n1.234,25;-4\r\n;\r\n",
        '\ufeffsep=|\r\na|b\r\n"1.5"|2\r\n\r\n"1,234.25"| -4 \r\n',
        "Report\n\na\tb\n1.5\t2\n1234.25\t-4\n".encode("utf-16-le"),
        ",a,b\n0,1.5,2\n1,1234.25,-4\n",
        "id,x_1,x_0\n7,2,1.5\n8,-4,1234.25\n",
    ],
)
def test_all_read_the_same_numbers(readers, content):
    assert [read(content) for read in readers] == [ROWS] * 3


@pytest.mark.parametrize("content", ["a;b\n1.234;2\n", "a,b\n1_000,2\n", "a,b\n1,2\n3\n", 'a,b\n"1,2\n3,4\n'])
def test_all_refuse_the_same_rows(readers, content):
    for read in readers:
        with pytest.raises(sigserve.InputError):
            read(content)


@pytest.mark.parametrize(
    ("content", "as_advised"),
    [
        ("größe,b\n1.5,2\n1234.25,-4\n".encode("cp1252"), "größe,b\n1.5,2\n1234.25,-4\n"),
        ("0,1\n1.5,2\n1234.25,-4\n", "a,b\n1.5,2\n1234.25,-4\n"),
        ("Report\n1.5,2\n1234.25,-4\n", "Report\na,b\n1.5,2\n1234.25,-4\n"),
        ("1.5,2\n,\n1234.25,-4\n", "1.5,2\n1234.25,-4\n"),
    ],
)
def test_run_announces_a_guess_and_a_server_refuses_it(readers, caplog, content, as_advised):
    score, run, upload = readers
    assert run(content) == ROWS and "rows.csv" in caplog.text
    assert score(content) == ROWS
    with pytest.raises(sigserve.InputError, match="--strict refuses"):
        run(content, strict=True)
    with pytest.raises(sigserve.InputError, match="Nothing is guessed"):
        upload(content)
    assert upload(as_advised) == ROWS


def test_thousands_are_a_guess_and_counting_numbers_are_rows(readers):
    _, run, upload = readers
    assert run("1,5;1.234\n") == [[1.5, 1234]]
    with pytest.raises(sigserve.InputError, match="is read as 1234"):
        upload("1,5;1.234\n")
    assert run("0,1\n1,1\n") == upload("0,1\n1,1\n") == [[0, 1], [1, 1]]


def test_categories_stay_as_they_are_written(tmp_path):
    (path := tmp_path / "rows.csv").write_text("City;Age\n1.50 ;4,5\n007;3\n")
    by_run = raw_values.as_table(raw_inputs._table([str(path)], PEOPLE, PEOPLE, WithoutFlags()))
    for table in (by_run, table_of([Part(path.read_bytes())], PEOPLE, 100)):
        columns = raw_values.fit_table(table, PEOPLE)
        assert (columns["age"].tolist(), columns["city"].tolist()) == ([4.5, 3], [b"1.50", b"007"])
    mixed = signature_of(row=(dtypes.STRING, (-1, 3)))
    assert table_of([Part(b"4,5;True;007\n")], mixed, 100).cells.tolist() == [["4.5", "True", "007"]]


def test_run_takes_a_column_for_each_input(model, tmp_path):
    (path := tmp_path / "rows.csv").write_text("id;city;age\n1;Oslo;4,5\n")
    given = InputReader(model, PEOPLE, None, strict=True).read([str(path)])
    assert {key: value.tolist() for key, value in given.items()} == {"age": [4.5], "city": [b"Oslo"]}


def test_training_data_has_the_numbers_that_the_script_read(tmp_path):
    (path := tmp_path / "train.csv").write_text("pay;age;note\n1.234;4,5;a.b\n2.000;;1,5\n")
    options = {"sep": ";", "decimal": ",", "thousands": "."}
    found, frame = data._read(path, options, 1000).columns, pd.read_csv(path, **options)
    for name in ("pay", "age"):
        np.testing.assert_array_equal([float(cell or "nan") for cell in found[name]], frame[name])
    assert found["note"] == list(frame["note"])


def test_labels_may_have_semicolons():
    assert text_lists.parse('id;name\n0;"cat; small"\n1;dog\n', "labels") == {0: "cat; small", 1: "dog"}


@given(st.lists(st.sampled_from([*',;\t"\n\r .', "age", "city", "1", "234", "é", "sep=", "```", "\0"])))
def test_any_text_is_a_table_or_is_refused(pieces):
    with contextlib.suppress(sigserve.InputError):
        table = csv_tables.read("rows.csv", "".join(pieces), PEOPLE, Unannounced(), 20, [])
        assert table.cells.shape == (len(table.lines), len(table.names) or table.width)
        assert 0 < table.cells.size <= 20
