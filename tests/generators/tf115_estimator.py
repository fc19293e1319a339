"""Estimator exports.
Needs Python 3.7, tensorflow==1.15.5, numpy==1.18.5, protobuf==3.20.3."""

import os

import tensorflow as tf
from corpus import case, main, rand, run, serialized, write

columns, estimator = tf.feature_column, tf.estimator
CONFIG = estimator.RunConfig("training", tf_random_seed=1)


def parsing(features):
    return estimator.export.build_parsing_serving_input_receiver_fn(columns.make_parse_example_spec(features))


def golden(exported, key, values, tags=("serve",), examples=None):
    """Moves the export to a fixed timestamp, loads it again and runs one signature."""
    if os.path.exists(exported):
        os.rename(exported, b"model/1570000000")
    with tf.Graph().as_default() as graph, tf.Session() as sess:
        signature = tf.saved_model.load(sess, list(tags), "model/1570000000").signature_def[key]
        inputs = {k: (graph.get_tensor_by_name(t.name), values) for k, t in signature.inputs.items()}
        outputs = {k: graph.get_tensor_by_name(t.name) for k, t in signature.outputs.items()}
        return run(
            sess,
            inputs,
            outputs,
            binary=bool(examples),
            examples=examples,
            tags=list(tags),
            signature=key,
            method=signature.method_name.split("/")[-1],
        )


@case("saved_model", "model/1570000000")
def estimator_classifier():
    """A binary DNNClassifier on tf.Example with a vocabulary asset: classify, regress and predict
    signatures.
    """
    write("cities.txt", "oslo\nlima\npune\n")
    city = columns.categorical_column_with_vocabulary_file("city", "cities.txt", num_oov_buckets=1)
    features = [columns.numeric_column("age"), columns.embedding_column(city, 2)]
    model = estimator.DNNClassifier([4], features, label_vocabulary=["no", "yes"], config=CONFIG)
    model.train(
        lambda: (
            {"age": rand(4), "city": ["oslo", "lima", "pune", "bern"]},
            tf.constant(["no", "yes", "yes", "no"]),
        ),
        steps=10,
    )
    exported = model.export_saved_model("model", parsing(features))
    examples = [{"age": [0.5], "city": ["lima"]}, {"age": [-1.25], "city": ["kiev"]}]
    return [
        golden(exported, key, serialized(tf, examples), examples=examples)
        for key in ("serving_default", "regression", "predict")
    ]


@case("saved_model", "model/1570000000")
def estimator_regressor():
    """A LinearRegressor on tf.Example with bucketized and hashed columns: regress and predict signatures."""
    features = [
        columns.bucketized_column(columns.numeric_column("area"), [-0.5, 0.5]),
        columns.categorical_column_with_hash_bucket("street", 8),
        columns.numeric_column("rooms", dtype=tf.int64),
    ]
    model = estimator.LinearRegressor(features, config=CONFIG)
    model.train(
        lambda: ({"area": rand(3), "street": ["elm", "oak", "ash"], "rooms": [1, 3, 2]}, rand(3)), steps=10
    )
    exported = model.export_saved_model("model", parsing(features))
    examples = [
        {"area": [0.75], "street": ["oak"], "rooms": [2]},
        {"area": [0.0], "street": ["elm", "ash"], "rooms": [4]},
    ]
    return [
        golden(exported, key, serialized(tf, examples), examples=examples)
        for key in ("serving_default", "predict")
    ]


@case("saved_model", "model/1570000000")
def estimator_all_modes():
    """Three MetaGraphs (train, eval, serve) over one set of variables; 'serve' is not the first."""

    def model_fn(features, labels, mode):
        y = tf.layers.dense(tf.layers.dropout(features["x"], training=mode == "train"), 1)
        if mode == estimator.ModeKeys.PREDICT:
            return estimator.EstimatorSpec(mode, {"y": y})
        loss = tf.losses.mean_squared_error(labels, y)
        train = tf.train.MomentumOptimizer(0.1, 0.9).minimize(loss, tf.train.get_global_step())
        return estimator.EstimatorSpec(mode, {"y": y}, loss, train)

    model = estimator.Estimator(model_fn, config=CONFIG)
    model.train(lambda: ({"x": tf.constant(rand(8, 3))}, tf.constant(rand(8, 1))), steps=5)
    x, label = (
        {"x": tf.placeholder(tf.float32, [None, 3], "x")},
        tf.placeholder(tf.float32, [None, 1], "label"),
    )
    supervised = estimator.experimental.build_raw_supervised_input_receiver_fn(x, label)
    exported = model.experimental_export_all_saved_models(
        "model",
        {
            "train": supervised,
            "eval": supervised,
            "infer": estimator.export.build_raw_serving_input_receiver_fn(x),
        },
    )
    return golden(exported, "serving_default", rand(2, 3))


if __name__ == "__main__":
    main("../corpus", [tf], tf.reset_default_graph)
