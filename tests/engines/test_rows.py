"""Which signatures may have their requests joined."""

import contextlib

import pytest
from builders import save_functions
from support import model_path

from sigserve.doctor.diagnosis import open_model
from sigserve.doctor.overrides import Overrides
from sigserve.engines.open import open_runner
from sigserve.engines.rows import joinable_shapes
from sigserve.formats.locate import locate


def looped(tf, x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, value: (i + 1, tf.tanh(value)), (0, x))[1]


APART = {
    "dense": lambda tf, x: tf.nn.softmax(tf.nn.relu(x @ tf.ones([4, 3]))),
    "normalised": lambda tf, x: x / tf.reduce_sum(x, -1, keepdims=True),
    "reshaped": lambda tf, x: tf.reduce_max(
        tf.transpose(tf.reshape(x, [tf.shape(x)[0], 2, 2]), [1, 0, 2]), 0
    ),
    "sliced": lambda tf, x: tf.concat([x[:, 1:3], x[..., :1], x[:, None, 0]], 1),
    "attention": lambda tf, x: tf.einsum("bi,bj->bij", x, x) @ x[:, :, None],
    "looped": looped,
    "ranked": lambda tf, x: tf.argmax(x, 1),
}
# Those up to `drawn` would pass any trial on ordinary values and a few rows.
TOGETHER = {
    "clipped_by_the_largest": lambda tf, x: x / tf.maximum(tf.reduce_max(x), 1000.0),
    "branch_on_any": lambda tf, x: tf.cond(tf.reduce_any(x > 1e6), lambda: 0 * x, lambda: x),
    "scaled_in_large_batches": lambda tf, x: x * tf.cast(tf.shape(x)[0] < 100, "float32"),
    "first_hundred": lambda tf, x: x[:100],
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
    model = open_model(locate(path), Overrides()).model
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
        ("table_no_init", True),
        ("counter_ref_variable", False),
        ("edward_linear_regression", False),
    ],
)
def test_models_of_their_era(case, expected):
    with verdicts(model_path(case)) as verdict:
        assert verdict("serving_default") is expected
