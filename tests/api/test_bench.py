"""`sigserve bench`. The manual's example runs it on a model, with a server of its own."""

import dataclasses
import json
import socket
import subprocess
import sys
from array import array
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from support.certificates import certificate
from support.common import ROOT, model_path, opened
from support.servers import eventually, own_server

import sigserve
from sigserve.api.bench import _notes, _profile, sweep
from sigserve.cli.group import sigserve as commands
from sigserve.cli.reports import benchmark, benchmark_page
from sigserve.engines.profiling.layers import OpTime, by_layer
from sigserve.engines.profiling.profile import profile
from sigserve.probing.feeds import made_up
from sigserve.protos.open_inference import ModelStatisticsResponse
from sigserve.system.subprocess_calls import Helper
from sigserve.transports.load_generator.caller import Tally

BUNDLE = ROOT / "tests/engines/bundle_v1"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A server that wants a token and a client certificate."""
    folder, authority = tmp_path_factory.mktemp("bench"), certificate("authority")
    key, signed, _ = certificate("localhost", authority)
    files = {"token-file": b"secret\n", "tls-key": key, "tls-cert": signed, "tls-ca": authority[1]}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    flags = [f"--{name}={folder / name}" for name in files]
    with own_server(BUNDLE, "--name=m", *flags[:3], flags[3].replace("-ca=", "-client-ca=")) as server:
        server.flags = flags
        server.rest = f"https://localhost:{server.rest_port}/v1/models/m"
        server.grpc = f"grpcs://localhost:{server.grpc_port}/m/versions/1"
        yield server


def bench(*words):
    result = CliRunner().invoke(commands, ["bench", *words, "--concurrency=3", "--seconds=0.05", "--json"])
    if result.exception:
        raise result.exception
    return json.loads(result.stdout)


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_the_server_counts_what_the_client_does(guarded, protocol):
    request = '{"instances": [{"ids": [1, 0], "x": [1, 2]}]}'
    found = bench(getattr(guarded, protocol), *guarded.flags, "--request", request, "--batch-size=4")
    (level,) = found["levels"]
    assert found["protocol"] == protocol and "x (4, 2)" in found["requests"]
    assert level["failed"] == 0 and level["answered"] == level["stages"]["requests"] >= 3
    assert 4 <= level["stages"]["batch_rows"] <= 12
    assert sum(level["stages"][stage] for stage in benchmark.STAGES) == pytest.approx(1)


def test_a_refused_request_is_a_failure_and_no_answer(guarded, tmp_path):
    good, bad = ({"instances": [{"ids": [1], "x": x}]} for x in ([1, 2], [1, 2, 3]))
    (tmp_path / "mixed.jsonl").write_text(f"{json.dumps(good)}\r\n{json.dumps(bad)}\r\n", "utf-16")
    words = ["bench", guarded.rest, *guarded.flags, f"--request={tmp_path / 'mixed.jsonl'}"]
    result = CliRunner().invoke(commands, [*words, "--concurrency=2", "--seconds=0.05", "--json"])
    (level,) = json.loads(result.stdout)["levels"]
    assert result.exit_code == 1 and level["answered"] - level["failed"] in (0, 1)
    assert [(each["kind"], each["requests"]) for each in level["failures"]] == [("HTTP 400", level["failed"])]
    with pytest.raises(sigserve.InputError, match=r"The first request failed \(HTTP 400\)"):
        bench(guarded.rest, *guarded.flags, "--request", json.dumps(bad))
    with pytest.raises(sigserve.SigserveError, match="401"):
        bench(guarded.rest, *guarded.flags[1:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concurrency": [0]}, "--concurrency must be from 1"),
        ({"seconds": float("nan")}, "--seconds must be above 0"),
        ({"batch_size": -1}, "--batch-size must be from 1"),
        ({"engine": "litert"}, "is a running server"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, message, guarded):
    with pytest.raises(sigserve.InputError, match=message):
        sigserve.bench(guarded.rest, **options)


def test_an_unknown_signature_is_refused(guarded):
    with pytest.raises(sigserve.InputError, match='There is no signature "nothing"'):
        bench(guarded.rest, *guarded.flags, "--signature=nothing")


def test_a_large_made_up_batch_has_its_size_or_is_refused(guarded):
    found = bench(guarded.grpc, *guarded.flags, "--batch-size=1000")
    assert found["requests"] == "1 made-up request with ids (1000, 256), x (1000, 2)"
    with pytest.raises(sigserve.InputError, match="Give a smaller size"):
        bench(guarded.grpc, *guarded.flags, "--batch-size=1000000")


def test_a_served_model_with_state_is_loaded_only_when_allowed():
    with sigserve.serve(model_path("tf2_counter"), name="m", rest_port=0, grpc_port=0) as server:
        url = f"{server.rest_url}/v1/models/m"
        with pytest.raises(sigserve.InputError, match="--allow-state-changes"):
            bench(url)
        assert bench(url, "--allow-state-changes")["levels"][0]["answered"]


@pytest.mark.usefixtures("cold_start")
def test_its_server_stops_even_if_bench_is_killed():
    script = f"""
import os, signal
from sigserve import Overrides
from sigserve.api.bench.own_server import running_server
from sigserve.server.options import ServerOptions
with running_server({str(BUNDLE)!r}, Overrides(), ServerOptions()) as ready:
    print(ready.rest_url.split("/")[2], flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    host, port = done.stdout.strip().split(":")

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) != 0

    assert eventually(is_closed)


def level(callers=1, answered=100, failed=0, busy=0.5):
    latencies = array("f", np.arange(1, answered + 1) / 1000)
    tally = Tally(latencies, +Counter(timeout=failed), {"timeout": "<b>late"}, 2.0, busy)
    return sweep.level_of(callers, [tally], None)


def test_the_figures_of_a_level():
    found = level(failed=50, busy=0.95)
    assert (found.requests_a_second, found.failed, found.client_was_limit) == (50, 50, True)
    assert dataclasses.astuple(found.latency) == pytest.approx((50.5, 50, 90, 95, 99, 100))
    notes = " ".join(_notes([found], is_own=True))
    assert "load generator was the limit at concurrency 1," in notes and "no statistics" in notes
    assert level(answered=0, failed=3).latency is None


def test_the_sweep_stops_when_the_rate_is_flat_or_requests_fail():
    def has_peaked(*rates):
        return sweep.has_peaked([level(2**power, rate) for power, rate in enumerate(rates)])

    assert has_peaked(100, 200, 204, 190)
    assert not has_peaked(100, 100, 100) and not has_peaked(100, 100, 100, 150)
    assert sweep.has_peaked([level(failed=2)])


def test_counters_that_ran_backwards_give_no_shares():
    def reading(count):
        times = {
            "success": {"count": count},
            "queue": {"ns": 10**6 * count},
            "compute_infer": {"ns": 3 * 10**6 * count},
        }
        stats = {"inference_count": 2 * count, "execution_count": count, "inference_stats": times}
        return ModelStatisticsResponse(model_stats=[stats])

    shares = sweep.stage_shares(reading(5), reading(9))
    assert (shares.milliseconds, shares.queue, shares.engine, shares.batch_rows) == (4, 0.25, 0.75, 2)
    assert sweep.stage_shares(reading(9), reading(5)) is sweep.stage_shares(reading(5), reading(5)) is None


def test_a_tflite_file_has_no_profile_and_the_report_says_why(monkeypatch):
    monkeypatch.setattr(Helper, "call", lambda _, function, *arguments: function(*arguments))
    path = BUNDLE / "1/models/0.tflite"
    model = opened(path)
    ((key, signature),) = model.signatures.items()
    workload = SimpleNamespace(example=(key, made_up(model, signature, 0)))
    found, note = _profile(path, sigserve.Overrides(), workload, SimpleNamespace(engine="litert", threads=1))
    assert found is None and "LiteRT" in note and "no profiler" in note


def test_layers_have_their_keras_names_and_a_call_is_counted_once():
    model = opened(model_path("tf2_keras"))
    inputs = made_up(model, model.signatures["serving_default"], 0)
    found = profile(model_path("tf2_keras"), sigserve.Overrides(), "serving_default", inputs, "litert", 1)
    assert found.engine == "tensorflow"
    assert {"conv1d", "batch_normalization", "kind", "amount"} <= {each.name for each in found.layers}
    assert not any("PartitionedCall" in each.name for each in found.layers)
    assert sum(each.share for each in found.layers) == pytest.approx(1)


def test_the_ops_of_a_layer_are_summed():
    run = [
        OpTime("StatefulPartitionedCall/net/lstm/lstm_cell/MatMul", "MatMul", 0.003),
        OpTime("StatefulPartitionedCall/net/lstm/while/body/Tanh", "Tanh", 0.004),
        OpTime("model/sigserve_ties_2/net/norm/batchnorm/mul", "Mul", 0.002),
        OpTime("ReorderOutput", "ReorderOutput", 0.001),
    ]
    found = [(each.name, each.ops, round(each.share, 6)) for each in by_layer([run], {"lstm"})]
    assert found == [
        ("lstm", ("Tanh", "MatMul"), 0.7),
        ("norm", ("Mul",), 0.2),
        ("ReorderOutput", ("ReorderOutput",), 0.1),
    ]


def test_the_page_keeps_text_as_text(tmp_path):
    levels = (level(1, failed=1), level(2, answered=0, failed=9))
    result = sigserve.Benchmark(
        target="<script>",
        protocol="rest",
        engine=None,
        device=None,
        requests="",
        levels=levels,
        profile=None,
        notes=(),
    )
    benchmark_page.write_page(result, str(tmp_path / "b.html"))
    page = (tmp_path / "b.html").read_text()
    assert "<script" not in page and "10 requests failed (timeout): &lt;b&gt;late" in page
    assert page.count("<svg") == 2
