"""Write the benchmark SavedModels (random weights, fixed seeds) to OUT/<name>/1/.

Usage: python -m benchmarks.models OUT [name ...]

Needs tensorflow and tf-keras. Every model has one signature, serving_default,
with input "x" and output "y", and a free batch dimension. The exception is `census`,
which has the signatures of an Estimator.
"""

import os
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers


def tiny():
    """y = x / 2 + 2, with variables, like half_plus_two."""
    m = tf.Module()
    m.a, m.b = tf.Variable(0.5), tf.Variable(2.0)
    return m, lambda x: m.a * x + m.b, [None], tf.float32


def mlp():
    x = keras.Input([100])
    h = layers.Dense(256, "relu")(x)
    h = layers.Dense(256, "relu")(h)
    return wrap(keras.Model(x, layers.Dense(1, "sigmoid")(h)))


def wide():
    """Half the sum of 1,000 numbers, so that a large request's cost is all in its JSON."""
    m = tf.Module()
    m.w = tf.Variable(tf.fill([1000, 1], 0.5))
    return m, lambda x: tf.matmul(x, m.w), [None, 1000], tf.float32


def slow():
    """Much work for each number, so that a small request takes long."""
    x = keras.Input([])
    h = layers.Reshape([1])(x)
    for _ in range(5):
        h = layers.Dense(1024, "tanh")(h)
    return wrap(keras.Model(x, layers.Dense(1)(h)))


def image_model(build):
    m = build(weights=None, input_shape=(224, 224, 3))
    # Fit the batch-norm statistics to one batch. Left at their defaults, the
    # activations vanish or explode and comparing outputs says nothing.
    for layer in m.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    m(np.random.rand(8, 224, 224, 3).astype("float32"), training=True)
    return wrap(m)


def transformer():
    ids = keras.Input([128], dtype="int32")
    h = layers.Embedding(8000, 256)(ids)
    h = h + np.random.normal(0, 0.05, (128, 256)).astype("float32")
    for _ in range(4):
        h = layers.LayerNormalization()(h + layers.MultiHeadAttention(4, 64)(h, h))
        f = layers.Dense(256)(layers.Dense(1024, "gelu")(h))
        h = layers.LayerNormalization()(h + f)
    return wrap(keras.Model(ids, layers.Dense(10, "softmax")(h[:, 0])))


def lstm():
    x = keras.Input([64, 32])
    return wrap(keras.Model(x, layers.Dense(10, "softmax")(layers.LSTM(128)(x))))


def words(count):
    """Distinct, and as long as real words."""
    random = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    drawn = ("".join(random.choice(letters, random.integers(2, 10))) for _ in range(2 * count))
    return list(dict.fromkeys(drawn))[:count]


def reviews():
    """Text in, and a sentiment out: 20,000 words, and a text cut or padded to 200 of them."""
    text = keras.Input([], dtype="string")
    ids = layers.TextVectorization(output_sequence_length=200, vocabulary=words(20_000))(text)
    h = layers.LSTM(128)(layers.Embedding(20_002, 128)(ids))
    return wrap(keras.Model(text, layers.Dense(1, "sigmoid")(layers.Dense(64, "relu")(h))))


# Each is divided by its usual size. Otherwise every probability is 0 or 1, and checking them says nothing.
CENSUS_NUMBERS = {
    "age": 40,
    "education_num": 10,
    "capital_gain": 7000,
    "capital_loss": 400,
    "hours_per_week": 40,
}
CENSUS_VOCABULARIES = {"workclass": 9, "education": 16, "marital_status": 7, "relationship": 6}
CENSUS_HASHED = {"occupation": 1000, "native_country": 1000}


def census_columns():
    column = tf.feature_column
    columns = [
        column.numeric_column(name, default_value=0.0, normalizer_fn=lambda x, size=size: x / size)
        for name, size in CENSUS_NUMBERS.items()
    ]
    for name, size in CENSUS_VOCABULARIES.items():
        listed = column.categorical_column_with_vocabulary_list(name, words(size))
        columns.append(column.embedding_column(listed, 8) if size > 10 else column.indicator_column(listed))
    for name, size in CENSUS_HASHED.items():
        columns.append(column.embedding_column(column.categorical_column_with_hash_bucket(name, size), 16))
    return columns


def save_census(path):
    """The graph that a DNNClassifier exports. TensorFlow has dropped Estimators, but not their parts."""
    v1 = tf.compat.v1
    signatures = v1.saved_model.signature_def_utils
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(0)
        records, columns = v1.placeholder(tf.string, [None], "input_example_tensor"), census_columns()
        features = tf.io.parse_example(records, tf.feature_column.make_parse_example_spec(columns))
        h = v1.feature_column.input_layer(features, columns)
        for units in (256, 128, 64):
            h = layers.Dense(units, "relu")(h)
        logits = layers.Dense(1)(h)
        both = tf.concat([tf.zeros_like(logits), logits], 1)
        scores, logistic, labels = tf.nn.softmax(both), tf.sigmoid(logits), ["<=50K", ">50K"]
        ids = tf.argmax(both, 1)[:, None]
        names = v1.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(tf.range(2, dtype=tf.int64), labels), "UNK"
        )
        all_classes = tf.tile([labels], [tf.shape(scores)[0], 1])
        predictions = {
            "logits": logits,
            "logistic": logistic,
            "probabilities": scores,
            "class_ids": ids,
            "classes": names.lookup(ids),
            "all_class_ids": tf.tile([[0, 1]], [tf.shape(scores)[0], 1]),
            "all_classes": all_classes,
        }
        classify = signatures.classification_signature_def(records, all_classes, scores)
        offered = {
            "serving_default": classify,
            "classification": classify,
            "regression": signatures.regression_signature_def(records, logistic),
            "predict": signatures.predict_signature_def({"examples": records}, predictions),
        }
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(path)
        builder.add_meta_graph_and_variables(session, ["serve"], offered, main_op=v1.tables_initializer())
        builder.save()


def wrap(m):
    return m, lambda x: m(x, training=False), m.input.shape, m.input.dtype


MODELS = {
    "tiny": tiny,
    "mlp": mlp,
    "wide": wide,
    "slow": slow,
    "lstm": lstm,
    "transformer": transformer,
    "reviews": reviews,
    "mobilenetv2": lambda: image_model(keras.applications.MobileNetV2),
    "resnet50": lambda: image_model(keras.applications.ResNet50),
}


def save(name, out):
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    if name == "census":
        save_census(os.path.join(out, name, "1"))
        return
    model, call, shape, dtype = MODELS[name]()
    root = tf.Module()
    root.weights = list(model.variables)
    root.tables = [each.lookup_table for each in model.submodules if isinstance(each, layers.StringLookup)]
    spec = tf.TensorSpec(shape, dtype, "x")
    root.serve = tf.function(lambda x: {"y": call(x)}, input_signature=[spec], autograph=False)
    tf.saved_model.save(root, os.path.join(out, name, "1"), signatures=root.serve)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for model_name in sys.argv[2:] or [*MODELS, "census"]:
        save(model_name, sys.argv[1])
        print(model_name, flush=True)
