"""`--enable_batching`. The model reports the batch that each row ran in."""

import json
import shutil

import numpy as np
import pytest
from support.builders import publish, save_functions
from support.servers import config_text, eventually, predict_request, refused, stock_server

from sigserve.system import machine

HOUR = "batch_timeout_micros { value: 3600000000 }"
PARAMETERS = {
    "full": f"max_batch_size {{ value: 4 }} {HOUR}",
    "sized": "max_batch_size { value: 8 } allowed_batch_sizes: [4, 8]",
    "padded": f"max_batch_size {{ value: 2 }} pad_variable_length_inputs: true {HOUR}",
    "split": "max_batch_size { value: 8 } enable_large_batch_splitting { value: true } "
    "max_execution_batch_size { value: 3 }",
    "bounded": f"max_batch_size {{ value: 4 }} max_enqueued_batches {{ value: 1 }} {HOUR}",
    "plain": None,
}


@pytest.fixture(scope="module")
def batching(tmp_path_factory, tf, looping):
    def report(x):
        checked = tf.debugging.check_numerics(x, "bad row")
        per_row = tf.ones(tf.shape(x)[:1])
        return {
            "y": checked,
            "rows": per_row * tf.cast(tf.shape(x)[0], "float32"),
            "batch_sum": per_row * tf.reduce_sum(x),
        }

    root = tmp_path_factory.mktemp("batching")
    spec = tf.TensorSpec(None, name="x")
    save_functions(
        root / "source", serving_default=(report, spec), total=(lambda x: {"y": tf.reduce_sum(x)}, spec)
    )
    for name, text in PARAMETERS.items():
        shutil.copytree(root / "source", root / name / "1")
        if text:
            (root / name / "1/batching_params.pbtxt").write_text(text)
    shutil.copytree(looping, root / "looping")
    (root / "looping/1/batching_params.pbtxt").write_text("max_batch_size { value: 1 }")
    (root / "config").write_text(config_text(**{name: root / name for name in [*PARAMETERS, "looping"]}))
    flags = ["--enable_batching", "--enable_per_model_batching_parameters", "--rest_api_timeout_in_ms=1500"]
    (root / "monitoring").write_text("prometheus_config { enable: true }")
    flags += ["--limits=buffered_bytes=1MB", f"--monitoring_config_file={root}/monitoring"]
    with stock_server(f"--model_config_file={root}/config", *flags) as server:
        server.root = root
        yield server


def send(server, name, *values):
    return [
        server.prediction.Predict.future(predict_request(name, {"x": np.array(value, "float32")}), 30)
        for value in values
    ]


def output(call, key):
    import tensorflow as tf

    return tf.make_ndarray(call.result().outputs[key]).tolist()


def test_requests_share_a_batch_and_get_their_own_rows(batching):
    calls = send(batching, "full", [1], [2, 3], [4])
    assert [output(call, "y") for call in calls] == [[1], [2, 3], [4]]
    assert output(calls[1], "rows") == [4, 4]


def test_one_bad_request_never_fails_its_neighbours(batching):
    good, bad, odd_shape, other = send(batching, "full", [1], [np.nan], [[1, 2]], [4])
    assert "bad row" in bad.exception().details()
    assert [output(call, "y") for call in (good, odd_shape, other)] == [[1], [[1, 2]], [4]]


def test_allowed_sizes_repeat_the_first_row_of_the_last_request(batching):
    (call,) = send(batching, "sized", [5, 1])
    assert (output(call, "rows"), output(call, "batch_sum")) == ([4, 4], [16, 16])
    assert batching.post("sized:predict", {"instances": [1] * 5})["predictions"][4] == {
        "y": 1,
        "rows": 8,
        "batch_sum": 8,
    }


def test_padding_uses_the_requests_own_first_element(batching):
    short, long = send(batching, "padded", [[7, 1]], [[1, 2, 3, 4]])
    assert (output(short, "y"), output(long, "y")) == ([[7, 1, 7, 7]], [[1, 2, 3, 4]])


def test_a_large_request_is_split_and_rejoined(batching):
    (call,) = send(batching, "split", range(8))
    assert (output(call, "y"), output(call, "rows")) == (list(range(8)), [3] * 6 + [2] * 2)
    (counted,) = json.loads(batching.http("GET", "/v2/models/split/stats").body)["model_stats"]
    assert (counted["inference_count"], counted["inference_stats"]["success"]["count"]) == (8, 1)
    sizes = {each["batch_size"]: each["compute_infer"]["count"] for each in counted["batch_stats"]}
    assert sizes == {2: 1, 3: 2}


def test_the_bytes_that_wait_are_bounded(batching):
    calls = send(batching, "padded", np.ones((1, 200_000)), np.ones((1, 200_000)))
    turned_away = eventually(lambda: next((call for call in calls if call.done()), None))
    assert "overloaded" in turned_away.exception().details()
    send(batching, "padded", [[1]])[0].result()
    assert sum(call.exception() is None for call in calls) == 1


def test_the_queue_is_bounded_and_a_wait_can_time_out(batching):
    assert (
        "timeout exceeded while waiting in batching queue"
        in batching.post("full:predict", {"signature_name": "total", "inputs": [1]}, 429)["error"]
    )
    first, second = send(batching, "bounded", [1, 1, 1], [2, 2, 2])

    turned_away = eventually(lambda: next((call for call in (first, second) if call.done()), None))
    assert turned_away.code().name == "UNAVAILABLE" and "is full" in turned_away.details()
    assert output(send(batching, "bounded", [9])[0], "rows") == [4]


def test_a_quick_model_answers_while_a_slow_one_has_every_thread(batching):
    started = ":tensorflow:serving:batching_session:wrapped_run_count"
    endless = predict_request("looping", {"n": np.array([2**62])})

    def is_answered_meanwhile():
        send(batching, "sized", [1])[0].result()  # on a busy machine, this may not count as quick
        before = batching.metric(started)
        loops = [batching.prediction.Predict.future(endless) for _ in range(machine.cpus())]
        eventually(lambda: batching.metric(started) >= before + len(loops))
        call = batching.prediction.Predict.future(predict_request("sized", {"x": np.ones(1, "float32")}), 1)
        is_answered = call.exception() is None
        assert all(loop.cancel() for loop in loops)
        return is_answered

    assert any(is_answered_meanwhile() for _ in range(5))


def test_a_loop_stops_when_its_caller_leaves(batching):
    """The loop holds a lease, so its version cannot be unloaded for as long as it runs."""
    started = ":tensorflow:serving:batching_session:wrapped_run_count"
    before = batching.metric(started)
    call = batching.prediction.Predict.future(predict_request("looping", {"n": np.array([2**62])}))
    eventually(lambda: batching.metric(started) > before)
    assert call.cancel()
    publish(batching.root / "looping", 2)
    eventually(lambda: batching.states("looping") == {1: "END", 2: "AVAILABLE"})


@pytest.mark.parametrize(
    ("value", "key", "code", "text"),
    [
        ([0] * 9, "", "INVALID_ARGUMENT", "Task size 9 is larger than maximum input batch size 8"),
        (1, "", "INVALID_ARGUMENT", "input tensors must have at least one dimension"),
        ([1], "total", "FAILED_PRECONDITION", "Batched output tensor has 0 dimensions"),
    ],
)
def test_what_cannot_be_batched(batching, value, key, code, text):
    inputs = {"x": np.array(value, "float32")}
    with refused(code, text):
        batching.predict("sized", inputs, signature_name=key)
    assert not inputs["x"].ndim or batching.predict("plain", inputs, signature_name=key)
