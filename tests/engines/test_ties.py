"""At a tie or a threshold, every way of running a model gives the class that TensorFlow gives the request."""

import contextlib
import json

import numpy as np
import pyarrow as pa
import pytest
from support.builders import save_functions, stock_session
from support.common import opened
from support.engine_plans import admit_spoiled, all_at_once, client_of, on_engine, studied
from support.servers import eventually

import sigserve
from sigserve.engines import joining
from sigserve.engines.selection.verification import Refused
from sigserve.engines.tensorflow.c_session import CSessionRunner
from sigserve.engines.ties.flags import NEAR_TIES
from sigserve.probing import probes

KEY = "serving_default"
WIDTH = 64
DRAW = np.random.default_rng(0)
WEIGHTS = DRAW.normal(size=(WIDTH, 3)).astype("float32")
CLEAR = DRAW.normal(size=(8, WIDTH)).astype("float32")


def tied(scale, count=32):
    """Rows whose first two logits are equal and the largest, but for rounding."""
    x = DRAW.normal(size=(count, WIDTH)) * scale
    return (x + ([1, 1, -1] - x @ WEIGHTS) @ np.linalg.pinv(WEIGHTS.astype(float))).astype("float32")


# In the large rows the terms cancel, and leave errors far beyond the tolerance of the logits themselves.
TIED = np.concatenate([tied(1), tied(2000)])


@pytest.fixture(scope="module", autouse=True)
def cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGSERVE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def saved(tf, folder, **functions):
    """Each signature gives `y`, a function of the logits."""
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS)

    def signature(function):
        return lambda x: {"y": function(x @ module.weights)}, tf.TensorSpec([None, WIDTH], name="x")

    return save_functions(folder, module, **{key: signature(each) for key, each in functions.items()})


@pytest.fixture(scope="module")
def classifier(tf, tmp_path_factory):
    path = tmp_path_factory.mktemp("ties") / "classifier"
    return saved(tf, path, serving_default=lambda logits: tf.argmax(tf.nn.softmax(logits), 1))


@pytest.fixture(scope="module")
def planned(classifier):
    return studied(opened(classifier))


@pytest.fixture(scope="module")
def alone(classifier):
    with stock_session(classifier) as stock:
        classes = [stock(KEY, {"x": row[None]})["y"].item() for row in TIED]
    assert set(classes) == {0, 1}
    return classes


@pytest.mark.parametrize("engine", ["tensorflow", "litert", "onnxruntime"])
def test_a_scored_row_gets_the_class_that_it_gets_alone(engine, classifier, planned, alone):
    scored = sigserve.score(classifier, pa.table({"x": TIED.tolist()}), engine=engine)
    assert scored.table["y"].to_pylist() == alone


@pytest.mark.parametrize("engine", ["tensorflow", "litert", "onnxruntime"])
def test_a_served_request_gets_tensorflow_s_class_and_others_are_still_joined(
    engine, classifier, planned, alone
):
    with sigserve.serve(classifier, rest_port=0, grpc_port=0, engine=engine) as server:
        client = client_of(server)

        def classes(x):
            bodies = [{"inputs": [row.tolist()]} for row in x]
            return [answer["outputs"][0] for answer in all_at_once(client, "classifier:predict", bodies)]

        eventually(lambda: classes(CLEAR) and client.metric("sigserve:joined_requests_count"))
        for _ in range(3):
            assert classes(TIED) == alone
        with stock_session(classifier) as stock:
            together = stock(KEY, {"x": TIED})["y"].tolist()
        assert client.post("classifier:predict", json.dumps({"inputs": TIED.tolist()}))["outputs"] == together
        (version,) = client.status("classifier").values()
        assert version["engine"]["name"] == engine


@pytest.mark.parametrize("name", ["litert", "onnxruntime"])
def test_only_a_request_near_a_tie_is_left_to_tensorflow(name, classifier, planned):
    model = opened(classifier)
    signature = model.signatures[KEY]
    with on_engine(model, planned, name) as engine:

        def on_the_engine(x):
            return engine.run_now({signature.inputs["x"].tensor: x}, probes.fetches_of(signature), True)

        assert on_the_engine(CLEAR)[0].tolist() == (CLEAR @ WEIGHTS).argmax(1).tolist()
        assert not any(on_the_engine(row[None]) for row in TIED)


def test_an_engine_that_loses_its_flags_is_refused(classifier):
    with pytest.raises(Refused, match="did not notice"):
        admit_spoiled(opened(classifier), lambda y: [y, np.zeros(len(y), "float32")], has_ties=True)


def looped(tf, logits):
    def step(count, wins):
        return count + 1, wins + tf.argmax(logits * tf.cast(count, "float32"), 1)

    return tf.while_loop(lambda count, _: count < 3, step, (1, tf.zeros(tf.shape(logits)[:1], "int64")))[1]


def gap(logits):
    return logits[:, 0] - logits[:, 1]


WATCHED = {
    "argmin": lambda tf, logits: tf.argmin(-tf.transpose(logits), 0),
    "top_k": lambda tf, logits: tf.math.top_k(logits, 3).indices,
    "in_top_k": lambda tf, logits: tf.math.in_top_k(tf.zeros(tf.shape(logits)[:1], "int32"), logits, 1),
    "threshold": lambda tf, logits: tf.sigmoid(gap(logits)) >= 0.5,
    "sign": lambda tf, logits: tf.sign(gap(logits)),
    "to_int": lambda tf, logits: tf.cast(tf.tanh(gap(logits)) / 2 + 1, "int32"),
    "to_bool": lambda tf, logits: tf.cast(tf.nn.relu(gap(logits)), "bool"),
    "bucket": lambda tf, logits: tf.raw_ops.Bucketize(input=gap(logits), boundaries=[0.0]),
    "doubles": lambda tf, logits: tf.argmax(tf.cast(logits, "float64"), 1),
    "step": lambda tf, logits: tf.where(gap(logits) > 0, gap(logits) + 1, 0.0),
    "masked": lambda tf, logits: tf.argmax(tf.nn.softmax(logits + tf.constant([0, 0, -np.inf])), 1),
    "behind_a_layer": lambda tf, logits: tf.argmax(tf.tanh(logits) @ (2 * tf.eye(3) + 1), 1),
    "behind_a_sequence": lambda tf, logits: tf.argmax(tf.tanh(logits[:, None]) @ (2 * tf.eye(3) + 1), 2),
    "in_a_function": lambda tf, logits: tf.function(lambda values: tf.argmax(values, 1))(logits),
    "in_a_branch": lambda tf, logits: tf.cond(
        tf.shape(logits)[1] > 2, lambda: tf.argmax(logits, 1), lambda: tf.argmax(logits[:, :1], 1)
    ),
    "in_a_loop": looped,
    "after_a_branch": lambda tf, logits: tf.argmax(
        tf.cond(tf.shape(logits)[1] > 2, lambda: 2 * logits, lambda: tf.abs(logits)), 1
    ),
    "after_a_loop": lambda tf, logits: tf.argmax(
        tf.while_loop(lambda i, _: i < 2, lambda i, values: (i + 1, values / 2), (0, logits))[1], 1
    ),
}
SEAMLESS = {
    "sorted": lambda tf, logits: tf.math.top_k(logits, 3).values,
    "leaky": lambda tf, logits: tf.where(logits > 0, logits, 0.1 * logits),
}
UNWATCHED = {
    "suppressed": lambda tf, logits: tf.image.non_max_suppression(
        tf.tile(logits[:, :2], [1, 2]), gap(logits), 2
    ),
    "searched": lambda tf, logits: tf.searchsorted(tf.zeros_like(logits), logits),
    "halves": lambda tf, logits: tf.argmax(tf.cast(logits, "float16"), 1),
    "rounded": lambda tf, logits: tf.round(logits),
}


def saved_all(tf, folder, table):
    functions = {key: lambda logits, each=each: each(tf, logits) for key, each in table.items()}
    return opened(saved(tf, folder, serving_default=next(iter(functions.values())), **functions))


@pytest.fixture(scope="module")
def decisions(tf, tmp_path_factory):
    model = saved_all(tf, tmp_path_factory.mktemp("decisions"), WATCHED | SEAMLESS)
    with contextlib.closing(CSessionRunner(model)) as runner:
        yield model, runner


@pytest.mark.parametrize("key", WATCHED)
def test_each_kind_of_decision_flags_the_rows_at_a_tie_and_no_others(key, decisions):
    model, runner = decisions
    signature = model.signatures[key]
    assert joining.joinable_shapes(model, signature, runner), joining.why_not_joined(model, signature)
    clear = CLEAR / 20
    feeds, fetches = (
        {signature.inputs["x"].tensor: np.concatenate([clear, TIED])},
        probes.fetches_of(signature),
    )
    y, flags = runner.run(feeds, (*fetches, NEAR_TIES))
    assert (flags > 0).tolist() == [False] * len(clear) + [True] * len(TIED)
    np.testing.assert_allclose(y[: len(clear)], runner.run(feeds, fetches)[0][: len(clear)], 1e-5)


@pytest.mark.parametrize("key", SEAMLESS)
def test_where_nothing_jumps_nothing_is_watched(key, decisions):
    model, _ = decisions
    assert joining.joining_of(model, model.signatures[key]) == joining.Joining(has_ties=False)


@pytest.mark.parametrize("key", UNWATCHED)
def test_a_decision_without_a_margin_stays_on_tensorflow_and_is_not_joined(key, tf, tmp_path):
    model = saved_all(tf, tmp_path, {key: UNWATCHED[key]})
    plan = studied(model).plan.signatures[0]
    assert not plan.candidates and "last digits" in plan.note
    assert joining.joining_of(model, model.signatures[KEY]).reason
