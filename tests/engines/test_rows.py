"""Which signatures may have their requests joined."""

import contextlib

import numpy as np
import pytest
from builders import branched, save_functions, save_v1, v1_session
from support import model_path, opened

from sigserve.engines.open import open_runner
from sigserve.engines.rows import joinable_shapes


def looped(tf, x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, value: (i + 1, tf.tanh(value)), (0, x))[1]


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
}
# Those up to `drawn` would pass any trial on ordinary values and a few rows.
TOGETHER = {
    "clipped_by_the_largest": lambda tf, x: x / tf.maximum(tf.reduce_max(x), 1000.0),
    "branch_on_any": lambda tf, x: tf.cond(tf.reduce_any(x > 1e6), lambda: 0 * x, lambda: x),
    "scaled_in_large_batches": lambda tf, x: x * tf.cast(tf.shape(x)[0] < 100, "float32"),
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
        ("table_no_init", False),  # every made-up word is unknown to it, so the trial shows nothing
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
