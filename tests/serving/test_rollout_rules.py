"""The parts of a rollout that need no server: its plan, its record and its thresholds."""

import contextlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sigserve.errors import InputError, ModelError
from sigserve.formats.rollout_plan import parse
from sigserve.server.options import ServerOptions
from sigserve.serving.metrics import Metrics
from sigserve.serving.peers import Change
from sigserve.serving.rollouts import evidence, record
from sigserve.serving.rollouts.record import Record
from sigserve.serving.rollouts.replay import Sample
from sigserve.serving.rollouts.verdict import judge
from sigserve.serving.settings import Settings
from sigserve.transports.listening import Listening

LABELS = evidence.labels_of("m", 1, 2, 0)
PIECES = [
    "shadow",
    "split",
    "max_latency",
    "old",
    "sticky",
    "=",
    ",",
    "%",
    "x",
    "ms",
    "1",
    ".5",
    "nan",
    " ",
    "é",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_a_plan_is_refused_or_reads_back_as_itself(text):
    with contextlib.suppress(InputError):
        plan = parse(f"shadow=1%,{text}")
        assert parse(plan.text) == plan and 0 <= plan.split <= 1


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["max_errors=1%"], "needs a share above 0"),
        (["split=5%,shadow=0,max_top_k=1%"], "compares no answers"),
        (["shadow,max_latency=20"], "such as 1.5x"),
        (["model=rankr,shadow"], 'Did you mean "ranker"'),
        (["shadow", "max_errors=1%"], "two rollouts for every model"),
    ],
)
def test_bad_flags(flags, complaint):
    with pytest.raises(InputError, match=complaint):
        ServerOptions(rollouts=flags).applied(
            Settings(), Listening(host=None, rest_port=0, grpc_port=0), ["ranker"]
        )


@pytest.mark.parametrize(
    ("known", "usable", "expected"),
    [
        ({"plan_text": "shadow"}, {1}, 1),
        ({"plan_text": "shadow"}, {1, 2, 3}, 2),
        ({"plan_text": "shadow", "rejected": (2,)}, {1, 2, 3}, 1),
        ({"plan_text": "shadow", "old": 1}, {1, 2, 3}, 1),
        ({"plan_text": "shadow", "old": 3}, {1, 2}, 2),
        ({"old": 1, "rejected": (3,)}, {1, 2, 3}, 1),
        ({"old": 1, "rejected": (2,)}, {1, 2, 3}, 3),
        ({"old": 1, "rejected": (2,)}, {2}, None),
    ],
)
def test_the_version_that_answers_after_a_start(known, usable, expected):
    assert Record("m", "/m", **known).trusted(max(usable), usable, None) == expected


def test_a_damaged_record_is_not_passed_over(tmp_path):
    written = Record("m", str(tmp_path), old=1, rejected=(2,))
    record.write(written)
    assert record.read("m", str(tmp_path)) == written
    file = record.file_for("m", str(tmp_path))
    for text in ("", "[]", json.dumps({"format": 2}), file.read_text().replace('"old": 1', '"old": "a"')):
        file.write_text(text)
        with pytest.raises(ModelError, match="delete the file"):
            record.read("m", str(tmp_path))
    file.unlink()
    assert record.read("m", str(tmp_path)) is None


def test_a_new_configuration_leaves_decisions_in_a_workers_history():
    configuration = Change("replace", (), None)
    assert configuration.replaces(Change("edit", (), "m"))
    assert not configuration.replaces(Change("rollout", (), "a", is_lasting=True))


def test_the_evidence_of_workers_adds_up_and_keeps_the_worst_example():
    snapshots = []
    for values in ([0, 2], [np.nan, 0]):
        metrics = Metrics()
        found = evidence.Evidence(metrics, LABELS, parse("shadow"))
        samples = [Sample(False, "s", {"x": np.array([b"\xff"], object)}, {"y": np.zeros(1)}) for _ in values]
        pairs = zip(samples, values, strict=True)
        found.add(
            found.compare([evidence.Answers(s, s.outputs, {"y": np.array([y], float)}) for s, y in pairs])
        )
        snapshots.append(metrics.snapshot())
    report = evidence.report(Metrics.summed(snapshots), LABELS, with_examples=True)
    assert report["differ"] == {"count": 2, "of": 4, "share": 0.5}
    example = {"signature_name": "s", "inputs": {"x": [{"b64": "/w=="}]}, "old": [0], "new": ["NaN"]}
    assert report["largest"] == [{"output": "y", "difference": "Infinity", "example": example}]


@pytest.mark.parametrize(
    ("limits", "new_seconds", "is_settled", "errors", "expected"),
    [
        ("max_latency=1.5x", 0.011, True, 0, ""),
        ("max_latency=1.5x", 0.02, True, 0, "max_latency is 1.5x"),
        ("max_p99=15ms", 0.02, True, 0, "max_p99 is 15ms"),
        ("max_latency=1.5x", 0.02, False, 0, "waits"),
        ("max_latency=1.5x", 0.011, True, 2, "failed on 2 of 100"),
        ("max_errors=2%,min_seconds=60", 0.02, True, 2, "waits"),
    ],
)
def test_thresholds(limits, new_seconds, is_settled, errors, expected):
    metrics, plan = Metrics(), parse(f"shadow,min_requests=100,{limits}")
    found = evidence.Evidence(metrics, LABELS, plan)
    found.count("new_errors", errors)
    for _ in range(100):
        found.count("new_calls")
        found.time("1", 0.01, is_settled)
        found.time("2", new_seconds, is_settled)
    faults, awaited = judge(plan, evidence.report(metrics, LABELS), seconds=1)
    outcome = " ".join(faults) or ("waits" if awaited else "")
    assert expected in outcome and bool(outcome) == bool(expected)


def test_versions_that_are_long_gone_keep_their_count_but_not_their_series():
    metrics = Metrics()
    for version in range(1, 11):
        metrics.requests.add(("m", "OK", str(version)))
    metrics.fold_versions(lambda _, version: version == 1)
    assert sorted(labels[-1] for labels in metrics.requests.series) == ["", "1", "10", "6", "7", "8", "9"]
    assert b':tensorflow:serving:request_count{model_name="m",status="OK"} 10\n' in metrics.page()
