"""Which signatures may have their requests joined."""

import contextlib

import numpy as np
import pyarrow as pa
import pytest
from support.builders import branched, run_stock, save_functions, save_v1, v1_session
from support.common import cli, model_path, opened
from support.engine_plans import client_of
from support.servers import eventually

import sigserve
from sigserve.engines.joining import joinable_shapes
from sigserve.engines.open import open_runner


def looped(tf, x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, value: (i + 1, tf.tanh(value)), (0, x))[1]


def count(tf, x):
    return tf.cast(tf.shape(x)[0], "float32")


def regrouped(tf, x, groups):
    return tf.reshape(tf.nn.softmax(tf.reshape(x, [groups, -1])), [-1, 4])


def at_most_eight(tf, x):
    return regrouped(tf, x, tf.minimum(tf.shape(x)[0], 8))


def mixed_in_the_second_call(tf, x):
    @tf.function(autograph=False)
    def scaled(x, by_all):
        return tf.cond(by_all, lambda: x / tf.maximum(tf.reduce_max(x), 1000.0), lambda: x)

    return scaled(scaled(x, tf.constant(False)), tf.constant(True))


def drawn_in_the_second_call(tf, x):
    @tf.function(autograph=False)
    def dropped(x, rate):
        return x * tf.cast(tf.random.uniform(tf.shape(x)) >= rate, "float32")

    return dropped(dropped(x, tf.constant(0.0)), tf.constant(1e-6))


def asserting(tf, test, x):
    with tf.control_dependencies([tf.Assert(test, [x])]):
        return x + 1


APART = {
    "dense": lambda tf, x: tf.nn.softmax(tf.nn.relu(x @ tf.eye(4, 3))),
    "normalised": lambda tf, x: x / tf.reduce_sum(x, -1, keepdims=True),
    "reshaped": lambda tf, x: tf.reduce_max(
        tf.transpose(tf.reshape(x, [tf.shape(x)[0], 2, 2]), [1, 0, 2]), 0
    ),
    "sliced": lambda tf, x: tf.concat([x[:, 1:3], x[..., :1], x[:, None, 0]], 1),
    "attention": lambda tf, x: tf.einsum("bi,bj->bij", x, x) @ x[:, :, None],
    "looped": looped,
    "from_zeros": lambda tf, x: tf.concat([x, tf.zeros([tf.shape(x)[0], 2])], 1) + 1,
    "float_ids": lambda tf, x: tf.function(lambda ids: tf.gather(tf.eye(8), tf.cast(ids, "int32")))(x),
    "scaled_by_width": lambda tf, x: x / tf.cast(tf.shape(x)[-1], "float32"),
    "looked_up": lambda tf, x: tf.gather(tf.eye(4), tf.argmax(x, 1)) * x,
    "ranked": lambda tf, x: tf.argmax(x, 1),
    "in_halves": lambda tf, x: tf.reshape(tf.nn.softmax(tf.reshape(x, [tf.shape(x)[0] * 2, 2])), [-1, 4]),
    "cut_to_its_own_length": lambda tf, x: x[: tf.shape(x)[0], :2],
    "time_major": lambda tf, x: tf.transpose(tf.reshape(tf.reshape(tf.transpose(x), [-1, 1]) * 2, [4, -1])),
    "asserted_of_all": lambda tf, x: asserting(tf, tf.reduce_all(x < 1e6), x),
    "asserted_of_the_largest": lambda tf, x: asserting(tf, tf.reduce_max(x) < 1e6, x),
}
# Those up to `drawn` would pass any trial on ordinary values and a few rows.
TOGETHER = {
    "clipped_by_the_largest": lambda tf, x: x / tf.maximum(tf.reduce_max(x), 1000.0),
    "branch_on_any": lambda tf, x: tf.cond(tf.reduce_any(x > 1e6), lambda: 0 * x, lambda: x),
    "scaled_in_large_batches": lambda tf, x: x * tf.cast(tf.shape(x)[0] < 100, "float32"),
    "at_most_eight": at_most_eight,
    "at_most_eight_inside": lambda tf, x: tf.function(lambda x: at_most_eight(tf, x))(x),
    "counted_to_eight": lambda tf, x: regrouped(tf, x, tf.shape(x)[0] % 8 + tf.shape(x)[0] // 8),
    "counted_as_a_float": lambda tf, x: regrouped(tf, x, tf.cast(tf.minimum(count(tf, x), 8.0), "int32")),
    "counted_by_a_branch": lambda tf, x: regrouped(
        tf, x, tf.cond(tf.shape(x)[0] < 8, lambda: tf.shape(x)[0], lambda: tf.constant(8))
    ),
    "counted_by_a_loop": lambda tf, x: regrouped(
        tf, x, tf.while_loop(lambda size: size > 8, lambda size: [size // 2], [tf.shape(x)[0]])[0]
    ),
    "filled_to_eight": lambda tf, x: x + tf.fill([tf.shape(x)[0] // 8 * 7 + 1, 1], 1.0),
    "mixed_in_the_second_call": mixed_in_the_second_call,
    "drawn_in_the_second_call": drawn_in_the_second_call,
    "asserted_of_any": lambda tf, x: asserting(tf, tf.reduce_any(x < 1e6), x),
    "asserted_of_the_smallest": lambda tf, x: asserting(tf, tf.reduce_min(x) < 1e6, x),
    "first_hundred": lambda tf, x: x[:100],
    "counted_by_ones": lambda tf, x: x / tf.maximum(tf.reduce_sum(tf.ones([tf.shape(x)[0]])) / 8, 1.0),
    "placed_by_ones": lambda tf, x: x + tf.nn.relu(x - 1e6) * tf.cumsum(tf.ones([tf.shape(x)[0], 1])),
    "rarely_scrambled": lambda tf, x: x + tf.reshape(tf.transpose(tf.nn.relu(x - 1e6)), [-1, 4]),
    "crossed": lambda tf, x: x + tf.reduce_max(tf.nn.relu(x[:, None] - 1e6) * x, 1),
    "never_seen_to_vary": lambda tf, x: tf.nn.relu(x - 1e6),
    "rounded": lambda tf, x: tf.floor(100 * x @ tf.eye(4)),
    "rounded_inside": lambda tf, x: tf.function(tf.floor)(100 * x @ tf.eye(4)),
    "drawn": lambda tf, x: x + 0 * tf.random.normal([]),
    "centred": lambda tf, x: x - tf.reduce_mean(x, 0),
    "softmax_over_rows": lambda tf, x: tf.nn.softmax(x, 0),
    "running_total": lambda tf, x: tf.cumsum(x),
    "pairs": lambda tf, x: tf.matmul(x, x, transpose_b=True),
    "scrambled": lambda tf, x: tf.transpose(tf.reshape(x, [4, -1])),
    "flattened": lambda tf, x: tf.reshape(x, [-1]),
    "squeezed": lambda tf, x: tf.squeeze(x),
    "numbered": lambda tf, x: x[:, 0] + tf.range(tf.shape(x)[0], dtype="float32"),
}


@contextlib.contextmanager
def verdicts(path):
    model = opened(path)
    with contextlib.closing(open_runner(model)) as runner:
        yield lambda key: joinable_shapes(model, model.signatures[key], runner) is not None


@pytest.fixture(scope="module")
def verdict(tmp_path_factory, tf):
    def signature(function):
        return lambda x: {"y": function(tf, x)}, tf.TensorSpec([None, 4], name="x")

    functions = {key: signature(function) for key, function in (APART | TOGETHER).items()}
    with verdicts(
        save_functions(tmp_path_factory.mktemp("rows"), serving_default=functions["dense"], **functions)
    ) as found:
        yield found


@pytest.mark.parametrize("key", APART | TOGETHER)
def test_only_independent_rows_are_joined(verdict, key):
    assert verdict(key) is (key in APART)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("checkpoint_training", True),
        ("nchw_conv", True),
        ("checkpoint_inverted_flag", True),
        ("table_no_init", True),  # its rows differ only for the words of its vocabulary
        ("counter_ref_variable", False),
        ("edward_linear_regression", False),
    ],
)
def test_models_of_their_era(case, expected):
    with verdicts(model_path(case)) as verdict:
        assert verdict("serving_default") is expected


@pytest.mark.parametrize("is_crossed", [False, True])
def test_a_frozen_graph_records_no_ranks_and_may_still_cross_its_rows(tmp_path, is_crossed):
    with v1_session() as (v1, session):
        table = v1.constant(np.random.default_rng(0).normal(size=(300, 4)), "float32")
        users, items = (v1.gather(table, v1.placeholder("int32", [None], name)) for name in ("user", "item"))
        pairs = users[:, None] * (items if is_crossed else items[:, None])
        v1.reduce_max(v1.reduce_sum(pairs, 2), 1, name="score")
        (tmp_path / "frozen.pb").write_bytes(session.graph_def.SerializeToString())
    with verdicts(tmp_path / "frozen.pb") as verdict:
        assert verdict("serving_default") is not is_crossed


@pytest.mark.parametrize("is_branching", [False, True])
def test_constants_that_a_branch_chooses_depend_on_its_condition(tmp_path, tf, is_branching):
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [None, 4], "x")
        scales = lambda: v1.constant(255.0), lambda: v1.constant(1.0)
        scale = branched(v1, v1.reduce_max(x) > 1e6 if is_branching else v1.constant(True), *scales)
        save_v1(v1, session, tmp_path / "m", {"x": x}, {"y": x / scale})
    with verdicts(tmp_path / "m") as verdict:
        assert verdict("serving_default") is not is_branching


@pytest.fixture(scope="module")
def regrouping(tmp_path_factory, tf):
    x = tf.TensorSpec([None, 4], name="x")
    return save_functions(
        tmp_path_factory.mktemp("rows") / "regrouping",
        serving_default=(lambda x: {"y": at_most_eight(tf, x)}, x),
        doubled=(lambda x: {"y": 2 * x}, x),
        flat=(lambda x: {"y": tf.nn.relu(x - 1e6)}, x),
    )


def test_a_model_that_is_not_joined_is_scored_as_each_row_alone(regrouping):
    x = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")
    alone = np.concatenate([run_stock(regrouping, {"x": row[None]})["y"] for row in x])
    scored = sigserve.score(regrouping, pa.table({"x": x.tolist()})).table
    np.testing.assert_allclose(scored["y"].to_pylist(), alone, 1e-5)


def test_the_status_says_why_a_signature_is_not_joined(regrouping):
    with sigserve.serve(regrouping, rest_port=0, grpc_port=0) as server:
        client = client_of(server)

        def joining():
            (version,) = client.status("regrouping").values()
            return None not in [each["joined"] for each in version["joining"].values()] and version["joining"]

        found = eventually(joining)
    assert found["doubled"] == {"joined": True, "reason": ""}
    assert found["serving_default"] == {
        "joined": False,
        "reason": 'Reshape (node "Reshape") depends on how many rows there are.',
    }


def test_optimize_says_why_a_signature_is_not_joined(regrouping, tmp_path, monkeypatch):
    monkeypatch.setenv("SIGSERVE_CACHE_DIR", str(tmp_path))
    said = " ".join(cli("optimize", regrouping).stdout.split())
    assert 'Requests for "doubled" are joined.' in said
    assert '"serving_default" are not joined. Reshape (node "Reshape") depends on how many rows' in said
    assert '"flat" are not joined. In a trial an output was the same for all rows' in said


@pytest.mark.parametrize("width", [2, 3])
def test_a_row_of_free_length_must_be_proven_to_fill_whole_slices(width, tmp_path, tf):
    def in_pairs(x):
        return {"y": tf.reshape(tf.nn.softmax(tf.reshape(x, [-1, 2])), tf.shape(x))}

    with verdicts(
        save_functions(tmp_path, serving_default=(in_pairs, tf.TensorSpec([None, None, width])))
    ) as verdict:
        assert verdict("serving_default") is (width == 2)


def test_keras_layers_on_sequences_of_free_length_are_joined(tmp_path, tf):
    from tf_keras import Input, Model, layers

    frames = Input([None, 4, 4, 1])
    steps = layers.TimeDistributed(layers.Flatten())(layers.TimeDistributed(layers.Conv2D(2, 2))(frames))
    steps = layers.LayerNormalization()(layers.Dense(4)(layers.GRU(4, return_sequences=True)(steps)))
    steps = layers.MultiHeadAttention(2, 2)(steps, steps, use_causal_mask=True)
    model, module = Model(frames, layers.Conv1D(2, 2, dilation_rate=2)(steps)), tf.Module()
    module.weights = model.variables
    predict = lambda x: {"y": model(x)}, tf.TensorSpec(frames.shape)
    with verdicts(save_functions(tmp_path, module, serving_default=predict)) as verdict:
        assert verdict("serving_default")
