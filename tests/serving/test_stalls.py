"""No caller stalls the others: by a large body, a costly call, an endless one, or many at once."""

import asyncio
import base64
import contextlib
import functools
import gzip
import http.client
import json
import math
import os
import selectors
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.builders import publish, save_adder, save_functions, save_v1, v1_session
from support.common import opened
from support.servers import config_text, eventually, own_server, predict_request, refused, stock_server

from sigserve.analysis import cost
from sigserve.codecs import arrays
from sigserve.engines.selection.choice import fastest_runner
from sigserve.engines.tensorflow import cancellation
from sigserve.engines.tensorflow.c_session import CSessionRunner
from sigserve.engines.tensorflow.session import SessionRunner
from sigserve.errors import SigserveError
from sigserve.protos.open_inference import ModelInferRequest
from sigserve.serving.metrics import Metrics
from sigserve.serving.scheduling import overload
from sigserve.serving.scheduling.jobs import Job
from sigserve.serving.scheduling.lanes import Dispatcher
from sigserve.serving.settings import Settings
from sigserve.serving.versions.memory_budget import Budget, OnDemand
from sigserve.serving.versions.servable import Servable

ENDLESS = 2**62


def post(path, body, headers=b""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return b"POST %b HTTP/1.1\r\n%bContent-Length: %d\r\n\r\n%b" % (path.encode(), headers, len(body), body)


def sent(server, request):
    connection = socket.create_connection(("127.0.0.1", server.rest_port), 60)
    connection.sendall(request)
    return connection


def answered(connections, seconds=0):
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(seconds)]


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.body = response.read()
    return response


@pytest.mark.parametrize(
    ("path", "start", "complaint"),
    [
        ("/v1/models/adder:predict", b'{"instances": [', b"element: 15000 of 'instances' list"),
        ("/v1/models/adder:predict", b'{"inputs": [', b"unexpected size: 1 at level: 1"),
    ],
)
@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_probe_is_answered_while_a_large_body_is_decoded(server, path, start, complaint, is_compressed):
    body = start + (b"[%b]," % b",".join([b"1"] * 1000)) * 15_000 + b"[1]]}"
    request = (
        post(path, gzip.compress(body, 1), b"Content-Encoding: gzip\r\n")
        if is_compressed
        else post(path, body)
    )
    with sent(server, request[:-1]) as large:
        for _ in range(20):  # in so many turns of its loop, the server has read what was sent
            server.http("GET", "/livez")
        large.sendall(request[-1:])
        assert [server.http("GET", "/livez").status for _ in range(2)] == [200, 200]
        assert not answered([large])
        assert complaint in answer_on(large).body


def test_large_requests_and_answers_of_each_form(server):
    def echoed(name, form, value):
        (answer,) = server.post("echo:predict", {"signature_name": name, form: value}).values()
        return answer

    numbers = np.random.default_rng(0).normal(size=(3, 80_000))
    numbers[1, 5] = np.inf
    assert echoed("float64", "instances", numbers.tolist()) == numbers.tolist()
    file = {"b64": base64.b64encode(b"\xff" + numbers.tobytes()).decode()}
    texts = [file, 'é"\\😀' * 200_000, *map(str, range(50_000))]
    assert echoed("string", "inputs", texts) == texts
    rows = [{"count": n, "flag": n % 3 == 0, "text": f"t{n}", "scale": 2} for n in range(20_000)]
    answers = server.post("mixed:predict", {"instances": rows})["predictions"]
    assert [(each["total"], each["negated"], each["text"]) for each in answers] == [
        (2 * row["count"], not row["flag"], row["text"]) for row in rows
    ]


@pytest.mark.parametrize(
    ("target", "width"), [("bundle_classification:classify", 4), ("bundle_regression:regress", 3)]
)
def test_many_examples_get_the_answers_of_few(server, target, width):
    few = [{"petals": [n / 2] * width} for n in range(4)]
    expected = server.post(target, {"examples": few})["results"]
    found = server.post(target, {"examples": few * 5000})["results"]
    assert np.allclose(
        *(
            np.array(each, object).reshape(20_000, -1)[:, -1].astype(float)
            for each in (found, expected * 5000)
        ),
        atol=1e-5,
    )


def test_the_errors_of_a_large_body_come_in_the_stock_order_and_with_advice(server):
    rows = json.dumps([[1.5] * 100] * 1000)
    assert "at offset" in server.post("absent:predict", f'{{"instances": {rows}', 400)["error"]
    server.post("absent:predict", f'{{"instances": {rows}}}', 404)
    error = server.post("adder:predict", f'{{"inputs": {{"z": {rows}}}}}', 400)["error"]
    assert 'The request has "z": (1000, 100)' in error and 'Rename "z" to "x"' in error
    error = server.post("frozen_pb:predict", f'{{"inputs": {rows}}}', 400)["error"]
    assert "has shape (1000, 100), but the signature takes" in error


def test_gzip_of_many_members(server):
    body = b"".join(gzip.compress(b"%c" % code) for code in b'{"instances": [1, 2, 3, 4, 5, 6, 7]}')
    response = server.http("POST", "/v1/models/adder:predict", body, {"Content-Encoding": "gzip"})
    assert json.loads(response.body) == {"predictions": [8, 9, 10, 11, 12, 13, 14]}


def test_only_a_call_whose_cost_goes_by_its_shapes_may_run_on_the_loop(tmp_path, tf):
    def repeated(x, times):
        return tf.while_loop(lambda i, _: i < times, lambda i, y: (i + 1, y * x), (0, x))[1]

    def grown_in_a_loop(x):
        return tf.while_loop(
            lambda i, *_: i < 3, lambda i, n, y: (i + 1, x[0], tf.reduce_sum(tf.ones([n]))), (0, 1, 0.0)
        )[2]

    by_shapes = {
        "arithmetic": lambda x: tf.nn.softmax(tf.cast(x * 2, tf.float32)),
        "lookup": lambda x: tf.gather(tf.eye(9), x),
        "one_hot": lambda x: tf.one_hot(x, 9),
        "by_length": lambda x: tf.zeros(tf.shape(x)) + tf.cast(tf.reshape(x, [tf.size(x)]), tf.float32),
        "loop_by_length": lambda x: repeated(x, tf.shape(x)[0]),
    }
    by_values = {
        "nested": tf.function(tf.function(tf.zeros)),
        "diagonal": lambda x: tf.linalg.diag([1.0], num_rows=x[0], num_cols=x[0], k=x[1]),
        "segments": lambda x: tf.math.segment_sum(tf.ones_like(x), x),
        "histogram": lambda x: tf.histogram_fixed_width([1.0], [0.0, 1.0], x[0]),
        "fourier": lambda x: tf.abs(tf.signal.rfft([1.0], x[:1])),
        "ragged": lambda x: tf.ragged.range(tf.cast(x, tf.float32)).values,
        "branch": lambda x: tf.cond(
            x[0] > 9, lambda: tf.random.normal([10**6, 10**6]), lambda: tf.ones([1, 1])
        ),
        "loop": lambda x: repeated(x, x[0]),
        "grown_in_a_loop": grown_in_a_loop,
    }
    spec = tf.TensorSpec([None], tf.int32, "x")
    save_functions(
        tmp_path, **{key: (lambda x, f=f: {"y": f(x)}, spec) for key, f in (by_shapes | by_values).items()}
    )
    model = opened(tmp_path)

    def goes_by_shapes(key):
        signature = model.signatures[key]
        return cost.goes_by_shapes(model, [signature.inputs["x"].tensor], [signature.outputs["y"].tensor])

    assert set(filter(goes_by_shapes, by_shapes | by_values)) == by_shapes.keys()


def test_a_small_request_with_new_shapes_does_not_run_on_the_loop(tmp_path):
    with v1_session() as (v1, session):
        a, b = (v1.placeholder("float32", [None, None], name) for name in "ab")
        model = opened(save_v1(v1, session, tmp_path, {"a": a, "b": b}, {"y": v1.matmul(a, b)}))

    def feeds(rows, inner, columns):
        return {"a:0": np.ones((rows, inner), "f"), "b:0": np.ones((inner, columns), "f")}

    async def scenario():
        servable = Servable("m", 1, model, fastest_runner(model, "tensorflow"), 1)
        quick = feeds(1, 1000, 1)
        lane = Dispatcher(Settings(), Metrics()).lane(servable, quick, servable.fetches["serving_default"])
        while not lane.room_now(quick, 1):
            done = asyncio.get_running_loop().create_future()
            lane.add(Job(quick, math.inf, done.set_result))
            await done
        return [lane.room_now(each, 1) for each in (feeds(1000, 1, 1000), feeds(10**6, 0, 10**6))]

    assert asyncio.run(asyncio.wait_for(scenario(), 60)) == [0, 0]


def test_an_impossible_allocation_fails_without_the_wait_that_stops_all_models(tmp_path, tf):
    summed = (lambda n: {"y": tf.reduce_sum(tf.ones([n, n]))}, tf.TensorSpec([], tf.int32, "n"))
    save_functions(tmp_path / "1", serving_default=summed)
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_CPP_MIN_LOG_LEVEL": "0"}
    environment.pop("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", None)
    with own_server(tmp_path, "--name=m", env=environment) as server:
        assert "OOM" in server.post("m:predict", {"inputs": 2**25}, 429)["error"]
        assert "ran out of memory trying to allocate" not in server.log()  # which it says after that wait
        assert server.post("m:predict", {"inputs": 3}) == {"outputs": 9}


@pytest.fixture(scope="module")
def busy(tmp_path_factory, looping):
    """A server that runs two calls of a model at once, and has no timeout worth the name."""
    root = tmp_path_factory.mktemp("busy")
    shutil.copytree(looping, root / "replaced")
    save_adder(root / "adder/1", 1)
    (root / "config").write_text(
        config_text(looping=looping, replaced=root / "replaced", adder=root / "adder")
    )
    flags = ["--rest_api_num_threads=2", "--rest_api_timeout_in_ms=600000", "--limits=queue_seconds=1"]
    with stock_server(f"--model_config_file={root}/config", "--host=127.0.0.1", *flags) as server:
        server.root = root
        yield server


def count_to(number, name="looping"):
    return post(f"/v1/models/{name}:predict", {"inputs": [number]})


@contextlib.contextmanager
def occupied(server, name="looping"):
    """Two callers keep both threads of the model busy, and leave at the end of the block."""
    with sent(server, count_to(ENDLESS, name)), sent(server, count_to(ENDLESS, name)):
        server.http("GET", "/livez")  # so that the gRPC call cannot overtake the two connections
        with refused("DEADLINE_EXCEEDED", ""):
            server.predict(name, {"n": np.array([1])}, timeout=0.3)
        yield


def test_callers_that_leave_a_loop_free_the_model_and_let_it_be_unloaded(busy):
    with occupied(busy, "replaced"):
        assert busy.post("looping:predict", {"inputs": [3]}) == {"outputs": [3]}
    assert busy.post("replaced:predict", {"inputs": [3]}) == {"outputs": [3]}
    calls = [
        busy.prediction.Predict.future(predict_request("replaced", {"n": np.array([ENDLESS])})) for _ in "ab"
    ]
    with sent(busy, count_to(5, "replaced")) as behind:
        answered([behind], 0.3)
        assert all(call.cancel() for call in calls)
        assert answer_on(behind).body == b'{"outputs":[5]}'
    with occupied(busy, "replaced"):
        pass
    publish(busy.root / "replaced", 2)
    eventually(lambda: busy.states("replaced") == {1: "END", 2: "AVAILABLE"})


def test_a_queue_that_would_take_too_long_refuses_before_decoding(busy):
    for _ in range(9):
        busy.post("looping:predict", {"inputs": [30_000]})
    with contextlib.ExitStack() as stack, occupied(busy):
        callers = [stack.enter_context(sent(busy, count_to(1))) for _ in range(400)]
        refusal = answer_on(answered(callers, 60)[0])
        assert refusal.status == 503 and b"queue_seconds is 1" in refusal.body
        assert int(refusal.getheader("Retry-After")) >= 1
        busy.post("looping:predict", "no JSON", 503)
        assert busy.http("POST", "/v2/models/looping/infer", "no JSON").status == 503
        with refused("UNAVAILABLE", "queue_seconds is 1"):
            busy.predict("looping", {"no such input": np.array([1])})
        with refused("UNAVAILABLE", "queue_seconds is 1"):
            without_inputs = ModelInferRequest(model_name="looping").SerializeToString()
            busy.channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(without_inputs, 60)
        assert (
            "not found"
            in busy.post("looping:predict", {"signature_name": "other", "inputs": 1}, 400)["error"]
        )
        assert busy.post("adder:predict", {"inputs": [1]}) == {"outputs": [2]}
        stack.close()
        eventually(lambda: busy.http("POST", "/v1/models/looping:predict", "no JSON").status == 400)


def test_one_odd_call_or_larger_ones_do_not_lengthen_the_expected_wait():
    timings = overload.Timings()
    timings.add(10.0, 1, 100)
    assert timings.seconds_for(50, 5000) == 0
    for _ in range(4):
        timings.add(0.04, 1, 100)
    assert (timings.seconds_for(50, 5000), timings.seconds_for(50, 50)) == pytest.approx((2, 0.02))


def test_a_storm_of_refusals_goes_out_in_order_and_a_few_in_each_turn():
    async def scenario():
        refusals, turns, turn = overload.Refusals(), [], 0
        assert refusals.may_go_now()
        for number in range(50):
            refusals.hold(lambda number=number: turns.append((number, turn)))
        assert not refusals.may_go_now()
        while len(turns) < 50:
            await asyncio.sleep(0)
            turn += 1
        return turns

    numbers, turns = zip(*asyncio.run(scenario()), strict=True)
    assert numbers == tuple(range(50)) and len(set(turns)) == 10


@pytest.mark.parametrize("runner_type", [SessionRunner, CSessionRunner])
def test_a_cancelled_call_stops_alone_and_the_state_stays(tmp_path, monkeypatch, runner_type):
    with v1_session() as (v1, session):
        v1.disable_control_flow_v2()
        n, calls = v1.placeholder("int64", [], "n"), v1.Variable(0)
        try:
            counted = v1.while_loop(lambda i: i < n, lambda i: i + 1, [np.int64(0)])
        finally:
            v1.enable_control_flow_v2()
        with v1.control_dependencies([counted]):
            outputs = {"calls": v1.identity(calls.assign_add(1)), "counted": v1.identity(counted)}
        untaken = v1.raw_ops.Switch(data=counted, pred=n >= 0)[0]
        model = opened(save_v1(v1, session, tmp_path, {"n": n}, outputs | {"untaken": untaken}))
    monkeypatch.setattr(cancellation, "is_enabled", True)
    runner, fetches = runner_type(model), tuple(each.name for each in outputs.values())

    def run(number, stop):
        with stop.applied():
            return [int(each) for each in runner.run({"n:0": np.array(number)}, fetches)]

    with contextlib.closing(runner), ThreadPoolExecutor() as pool:
        for done in range(3):
            stops = [cancellation.Cancellation() for _ in range(2)]
            endless = [pool.submit(run, ENDLESS, stop) for stop in stops]
            assert run(1000, cancellation.Cancellation()) == [done + 1, 1000]
            for stop, call in zip(stops, endless, strict=True):
                assert not call.done()
                stop.cancel()
                assert isinstance(call.exception(60), SigserveError)
        with pytest.raises(SigserveError, match="does not have value"):
            runner.run({"n:0": np.array(1)}, (untaken.name,), 60)


def test_an_evicted_model_keeps_no_thread(tmp_path):
    model = opened(save_adder(tmp_path, 1))
    runner = OnDemand(Budget(10), 1, functools.partial(fastest_runner, model, "tensorflow"), "m")
    servable = Servable("m", 1, model, runner, 2)

    def call():
        (result,) = runner.run({"x:0": np.ones(1, "f")}, servable.fetches["serving_default"])
        return threading.current_thread(), result.tolist()

    for _ in range(2):
        thread, result = servable.pool.submit(call).result()
        assert result == [2] and runner.evict()
        thread.join(30)
        assert not thread.is_alive()


@pytest.mark.parametrize("runner_type", [SessionRunner, CSessionRunner])
def test_a_large_input_is_used_in_place_and_neither_changed_nor_lost(tmp_path, runner_type):
    with v1_session() as (v1, session):
        x, text = v1.placeholder("float32", None, "x"), v1.placeholder("string", None, "text")
        kept = v1.Variable([0.0], shape=[None], use_resource=True)
        outputs = {"negated": -x, "same": v1.identity(text), "kept": v1.identity(kept)}
        outputs["stored"] = v1.size(v1.identity(kept.assign(x)))
        model = opened(save_v1(v1, session, tmp_path, {"x": x, "text": text}, outputs))

    def run(name, value):
        return runner.run({(text if name == "same" else x).name: value}, (outputs[name].name,))[0]

    with contextlib.closing(runner_type(model)) as runner:
        numbers = arrays.aligned(np.ones(5_000_000, "f"))
        assert (run("negated", numbers) == -1).all() and (numbers == 1).all()
        assert np.array_equal(run("negated", np.arange(10**7, dtype="f")[1::2])[:2], [-1, -3])
        run("stored", numbers)
        del numbers
        assert (run("kept", np.zeros(1, "f")) == 1).all()
        for strings in (arrays.strings([b"a" * 2**24, b""], [1, 2]), arrays.strings([b"b" * 2**24], [])):
            assert run("same", strings).tolist() == strings.tolist()
