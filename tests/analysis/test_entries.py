"""Rows through sparse and ragged values: what the graph alone says of joining."""

import pytest
from support.builders import save_v1, v1_session
from support.common import model_path, opened

from sigserve.engines.joining import joining_of


def ids(tf, x):
    words = tf.io.parse_example(x, {"words": tf.io.VarLenFeature("string")})["words"]
    return words.with_values(tf.strings.to_hash_bucket_fast(words.values, 9))


def tokens(tf, x):
    return tf.ragged.map_flat_values(tf.strings.to_hash_bucket_fast, tf.strings.split(x), 9)


def weighted_by_another_feature(tf, x):
    weights = tf.io.parse_example(x, {"weights": tf.io.VarLenFeature("float32")})["weights"]
    return tf.nn.safe_embedding_lookup_sparse(tf.eye(9), ids(tf, x), weights)


def in_the_width_of_another(tf, x):
    other = tf.io.parse_example(x, {"other": tf.io.VarLenFeature("int64")})["other"]
    own = ids(tf, x)
    return indicator(tf, tf.SparseTensor(own.indices, own.values, other.dense_shape))


def indicator(tf, sparse, padding=-1, reduce="reduce_sum"):
    return getattr(tf, reduce)(tf.one_hot(tf.sparse.to_dense(sparse, padding), 9), 1)


def embedded(tf, sparse, change):
    return tf.nn.safe_embedding_lookup_sparse(tf.eye(9), sparse.with_values(change(sparse.values)))


APART = {
    "embedding": lambda tf, x: embedded(tf, ids(tf, x), lambda values: values // 2),
    "indicator": lambda tf, x: indicator(tf, ids(tf, x)),
    "fixed_length": lambda tf, x: tokens(tf, x).to_tensor(shape=[None, 5]),
    "counted": lambda tf, x: tf.math.bincount(tokens(tf, x), minlength=9, maxlength=9, axis=-1),
    "ngrams": lambda tf, x: tf.strings.ngrams(tf.strings.split(x), 2).to_tensor(shape=[None, 5]),
}
TOGETHER = {
    "padded": lambda tf, x: tokens(tf, x).to_tensor(),
    "last_of_the_padded": lambda tf, x: tokens(tf, x).to_tensor()[:, -1],
    "padding_is_counted": lambda tf, x: indicator(tf, ids(tf, x), padding=0),
    "mean_over_padding": lambda tf, x: indicator(tf, ids(tf, x), reduce="reduce_mean"),
    "by_the_longest": lambda tf, x: indicator(tf, ids(tf, x)) / tf.cast(ids(tf, x).dense_shape[1], "float32"),
    "entries_reversed": lambda tf, x: embedded(tf, ids(tf, x), lambda values: values[::-1]),
    "entries_numbered": lambda tf, x: embedded(tf, ids(tf, x), lambda values: tf.unique(values, "int64").idx),
    "entries_counted": lambda tf, x: embedded(
        tf, ids(tf, x), lambda values: values % tf.size(values, "int64")
    ),
    "empty_rows_lost": lambda tf, x: tf.nn.embedding_lookup_sparse(tf.eye(9), ids(tf, x), None),
    "bins_by_the_largest": lambda tf, x: tf.math.bincount(tokens(tf, x), axis=-1),
    "weighted_by_another_feature": weighted_by_another_feature,
    "in_the_width_of_another": in_the_width_of_another,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory, tf):
    with v1_session() as (v1, session):
        x = v1.placeholder("string", [None])
        signatures = {
            key: v1.saved_model.predict_signature_def({"x": x}, {"y": function(tf, x)})
            for key, function in (APART | TOGETHER).items()
        }
        signatures["serving_default"] = signatures["indicator"]
        return opened(save_v1(v1, session, tmp_path_factory.mktemp("entries") / "m", signatures=signatures))


@pytest.mark.parametrize("key", APART | TOGETHER)
def test_only_entries_that_stay_with_their_rows_are_joined(model, key):
    reason = joining_of(model, model.signatures[key]).reason
    assert bool(reason) is (key in TOGETHER), reason


@pytest.mark.parametrize("case", ["estimator_classifier", "estimator_regressor"])
def test_the_feature_columns_of_tensorflow_1_keep_rows_apart(case):
    model = opened(model_path(case))
    assert not any(joining_of(model, signature).reason for signature in model.signatures.values())
