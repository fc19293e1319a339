"""What is written, where, and what happens when a job is stopped."""

import csv
import datetime
import decimal
import gzip
import json
import os
import pty
import shutil
import signal
import subprocess
import time

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import builders
from support.common import BIN, cli, model_path

import sigserve
from sigserve import InputError
from sigserve.codecs.files import tfrecord


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_each_format(score, tmp_path):
    for name in ("out.csv", "out.tsv.gz", "out.jsonl", "out.parquet"):
        score("id,a,b\n007,0.1,2\n", "four_at_once", name, keep="id")
    assert (tmp_path / "out.csv").read_text() == "id,y_0,y_1\n007,0.1,2\n"
    assert gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()) == b"id\ty_0\ty_1\n007\t0.1\t2\n"
    assert (tmp_path / "out.jsonl").read_text() == '{"id":"007","y":[0.1,2.0]}\n'
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [
        {"id": "007", "y": [pytest.approx(0.1), 2]}
    ]
    assert names(tmp_path) == ["in.csv", "out.csv", "out.jsonl", "out.parquet", "out.tsv.gz"]


def test_kept_columns_pass_through_exactly(score, tmp_path):
    kept = {
        "big": [2**63 - 1, None],
        "money": [decimal.Decimal("1.10"), None],
        "when": [datetime.datetime(2024, 1, 2, 3, 4, 5, 6, datetime.UTC), None],
        "nested": [{"a": [1]}, None],
    }
    table = pa.table({**kept, "key": [0, 1]})
    score(table, "lookup", "out.parquet", keep=list(kept))
    assert pq.read_table(tmp_path / "out.parquet").select(list(kept)).equals(table.select(list(kept)))
    score(table, "lookup", "out.csv", keep=list(kept))
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == [
        '9223372036854775807,1.10,2024-01-02 03:04:05.000006Z,"{""a"":[1]}",10',
        ",,,,20",
    ]
    ids = [7, "007", None, 2**70, 1.5, [1, "a"]]
    lines = "".join(json.dumps({"id": value, "key": 0}) + "\n" for value in ids)
    score(lines, "lookup", "out.jsonl", "in.jsonl", keep="id")
    assert [json.loads(line)["id"] for line in (tmp_path / "out.jsonl").open()] == ids


def test_text_does_not_become_a_formula(score, tmp_path, caplog):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "-5", "a;=1", 'say "hi", twice\n']
    table = pa.table({"=name": texts, "price": [-1] * 8 + [None], "item_count": [1] * 9, "city": ["=x"] * 9})
    score(table, "shop", "out.csv", keep="=name")
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "place", "total"]
    assert rows == [[f"'{text}", "'=x!", "-1"] for text in texts[:6]] + [
        [text, "'=x!", "-1"] for text in texts[6:8]
    ]
    assert '"a;=1"' in (tmp_path / "out.csv").read_text()
    assert pd.read_csv(tmp_path / "out.rejects.csv").to_numpy().tolist() == [
        ["the table", 9, 'Column "price" is empty.', texts[-1]]
    ]
    assert "formula" in caplog.text


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_late_rows_of_another_shape_or_type_widen_the_columns(score, tmp_path, name):
    rows = [{"id": 1, "text": "a b"}] * 40 + [{"id": "z", "text": "c"}]
    (tmp_path / "1.jsonl").write_text("\n".join(map(json.dumps, rows[:40])))
    (tmp_path / "2.jsonl").write_text(json.dumps(rows[40]))
    score(tmp_path / "?.jsonl", "words", name, keep="id", batch_size=1)
    if name == "out.parquet":
        assert pq.read_table(tmp_path / name).to_pylist() == [{"id": "1", "words": ["a", "b"]}] * 40 + [
            {"id": "z", "words": ["c"]}
        ]
    elif name == "out.csv":
        assert (tmp_path / name).read_text() == "id,words\n" + '1,"[""a"",""b""]"\n' * 40 + 'z,"[""c""]"\n'
    else:
        assert (
            tmp_path / name
        ).read_text() == '{"id":1,"words":["a","b"]}\n' * 40 + '{"id":"z","words":["c"]}\n'


def test_bytes_that_are_no_text_are_written_as_the_server_writes_them(score, tmp_path):
    score("x\n0\n1\n", "bits", "out.jsonl")
    assert list(map(json.loads, (tmp_path / "out.jsonl").open())) == [
        {"bytes": "ok", "is_set": False},
        {"bytes": {"b64": "/wA="}, "is_set": True},
    ]


def test_no_rows_give_just_a_header(score, tmp_path):
    assert score("id,a,b,c\n", output="out.csv", keep="id").scored == 0
    assert (tmp_path / "out.csv").read_text() == "id,y\n"
    assert score("a,b,c\n1,2,\n", output="out.parquet").rejected == 1
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"y": []}


def test_nothing_is_overwritten_unasked(score, tmp_path):
    score("a,b,c\n1,2,3\n1,2,x\n", output="out.csv")
    with pytest.raises(InputError, match=r"out\.csv exists"):
        score("a,b,c\n1,1,1\n", output="out.csv")
    with pytest.raises(InputError, match=r"out\.rejects\.csv exists"):
        score("a,b,c\n1,1,1\n", output="out.jsonl")
    with pytest.raises(InputError, match="both an input and an output"):
        score(tmp_path / "*.csv", output="out.csv", overwrite=True)
    assert (tmp_path / "out.csv").read_text() == "y\n321\n"
    score("a,b,c\n1,1,1\n", output="out.csv", overwrite=True)
    assert ((tmp_path / "out.csv").read_text(), names(tmp_path)) == ("y\n111\n", ["in.csv", "out.csv"])


def stop_after(rows):
    def progress(done, share):
        if done >= rows:
            raise KeyboardInterrupt

    return progress


@pytest.fixture
def stopped(score, many_rows, tmp_path):
    """A job that has done a quarter of its rows, and a way to run it again."""
    shutil.copy(many_rows[0], tmp_path / "in.csv")

    def again(**options):
        return score(tmp_path / "in.csv", output="out.csv", **{"keep": "id", "batch_size": 64} | options)

    with pytest.raises(KeyboardInterrupt):
        again(progress=stop_after(5000))
    assert names(tmp_path) == ["in.csv", "out.csv.partial"]
    return again


@pytest.mark.parametrize("left", [0, 0.001, 0.37, 0.9999, 1])
def test_resuming_from_any_remainder_of_the_journal(stopped, many_rows, tmp_path, left):
    journal = tmp_path / "out.csv.partial/journal"
    os.truncate(journal, int(left * journal.stat().st_size))
    with pytest.raises(KeyboardInterrupt):
        stopped(resume=True, progress=stop_after(9000))
    seen = []
    done = stopped(resume=True, batch_size=100, progress=lambda rows, share: seen.append((rows, share)))
    assert seen[0][0] >= 9000 and seen[-1] == (20_000, 1) and seen == sorted(seen)
    assert (done.scored, done.rejected) == (19_980, 20)
    assert (tmp_path / "out.csv").read_text() == many_rows[1]
    assert pd.read_csv(done.rejects_file)["line"].tolist() == list(range(1001, 20_002, 1000))
    assert names(tmp_path) == ["in.csv", "out.csv", "out.rejects.csv"]


def test_resuming_needs_the_same_job(stopped, tmp_path):
    with pytest.raises(InputError, match="did not finish"):
        stopped()
    with pytest.raises(InputError, match="the options changed"):
        stopped(resume=True, fill=0)
    original, times = (tmp_path / "in.csv").read_bytes(), (tmp_path / "in.csv").stat()
    (tmp_path / "in.csv").write_bytes(original.replace(b"000007,", b"00000x,"))
    os.utime(tmp_path / "in.csv", ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(InputError, match="the input changed"):
        stopped(resume=True)
    (tmp_path / "in.csv").write_bytes(original)
    assert stopped(resume=True) == stopped(resume=True)
    (tmp_path / "out.csv").write_text("someone else's")
    with pytest.raises(InputError, match="exists"):
        stopped(resume=True)


def test_resuming_needs_the_same_weights(tf, tmp_path):
    (tmp_path / "in.csv").write_text("x\n" + "1\n" * 100)
    job = (builders.save_adder(tmp_path / "model", 1), tmp_path / "in.csv", tmp_path / "out.csv")
    with pytest.raises(KeyboardInterrupt):
        sigserve.score(*job, batch_size=1, progress=stop_after(20))
    shutil.copytree(
        builders.save_adder(tmp_path / "other", 2) / "variables", job[0] / "variables", dirs_exist_ok=True
    )
    with pytest.raises(InputError, match="the model changed"):
        sigserve.score(*job, resume=True)
    assert sigserve.score(*job, overwrite=True).scored == 100


def test_a_keras_file_can_be_resumed(tmp_path):
    (tmp_path / "in.csv").write_text("1,2,3,4,5\n" * 40)
    job = (model_path("keras22_lstm"), tmp_path / "in.csv", tmp_path / "out.parquet")
    with pytest.raises(KeyboardInterrupt):
        sigserve.score(*job, batch_size=1, progress=stop_after(16))
    assert sigserve.score(*job, resume=True).scored == len(pq.read_table(job[2])) == 40


def test_a_journal_of_another_version_is_refused(stopped, tmp_path):
    journal = tmp_path / "out.csv.partial/journal"
    header, *parts = tfrecord.read_records(journal)
    assert json.loads(header).items() >= {"format": "sigserve-scoring", "version": 1}.items()
    journal.write_bytes(
        b"".join(map(tfrecord.frame, [header.replace(b'"version": 1', b'"version": 2'), *parts]))
    )
    with pytest.raises(InputError, match="another release"):
        stopped(resume=True)
    assert journal.exists()


def test_two_jobs_cannot_share_an_output(stopped):
    def second_job(rows, share):
        with pytest.raises(InputError, match="Another job"):
            stopped(overwrite=True)

    assert stopped(resume=True, progress=second_job).scored == 19_980


@pytest.mark.usefixtures("cold_start")
def test_the_command_is_killed_and_resumed_from_standard_input(model, many_rows, tmp_path):
    arguments = ["score", model, "-", "--keep", "id", "--output", tmp_path / "out.csv"]
    journal = tmp_path / "out.csv.partial/journal"
    with many_rows[0].open() as rows:
        job = subprocess.Popen([BIN / "sigserve", *arguments, "--batch-size=1"], stdin=rows)
    while job.poll() is None and not (journal.exists() and journal.stat().st_size > 20_000):
        time.sleep(0.005)
    job.kill()
    assert job.wait() == -signal.SIGKILL and names(tmp_path) == ["out.csv.partial"]
    done = cli(*arguments, "--resume", "--json", input=many_rows[0].read_text(), status=1)
    assert json.loads(done.stdout) == {
        "scored": 19_980,
        "rejected": 20,
        "output": str(tmp_path / "out.csv"),
        "rejects_file": str(tmp_path / "out.rejects.csv"),
    }
    assert (tmp_path / "out.csv").read_text() == many_rows[1]


def test_a_terminal_shows_the_rate_and_the_time_left(model, many_rows, tmp_path):
    ours, theirs = pty.openpty()
    command = [BIN / "sigserve", "score", model, many_rows[0], "--batch-size=4", "-o", tmp_path / "out.jsonl"]
    job = subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", 0) as terminal, pytest.raises(OSError):
        while data := terminal.read(4096):
            shown += data
    assert job.wait() == 1
    assert all(
        part in shown.decode()
        for part in ("rows/s, 0:00:", " left", "Scored 19,980 rows", "Rejected 20 rows")
    )
