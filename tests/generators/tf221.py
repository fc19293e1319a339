"""Keras 3 and current TensorFlow.
Needs Python 3.11, tensorflow-cpu==2.21.0, keras 3."""

import os

import keras
import tensorflow as tf
from corpus import call, case, dense, main, plain, predict, rand

SERVE = dict(tags=["serve"], signature="serving_default")


def classifier():
    L = keras.layers
    image = L.Input((6, 6, 1), name="image")
    x = L.BatchNormalization(momentum=0.5)(L.Conv2D(3, 3, activation="gelu")(image))
    model = keras.Model(
        image, L.Dense(3, "softmax", name="scores")(L.Dropout(0.5)(L.GlobalAveragePooling2D()(x)))
    )
    model.compile("adam", "mse")
    model.fit(rand(8, 6, 6, 1), rand(8, 3), epochs=3, verbose=0)
    return model


@case("keras_v3", "model/model.keras")
def keras3_file():
    """A .keras archive."""
    model = classifier()
    os.mkdir("model")
    model.save("model/model.keras")
    return predict(model, [rand(2, 6, 6, 1)], ["image"], ["scores"])


@case("saved_model")
def keras3_export():
    """model.export(): signatures 'serve' and 'serving_default', output named output_0."""
    model = classifier()
    model.export("model", verbose=False)
    return predict(model, [rand(2, 6, 6, 1)], ["image"], ["output_0"], **SERVE)


@case("saved_model")
def tf2_ragged_signature():
    """A signature that returns a RaggedTensor (composite_tensor encoding) beside a dense output."""

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def serve(text):
        tokens = tf.strings.split(text)
        return {"tokens": tokens, "count": tokens.row_lengths()}

    module, text = tf.Module(), ["one two three", "", "four"]
    module.serve = serve
    tf.saved_model.save(module, "model", serve)
    got = serve(tf.constant(text))
    tokens = dict(
        kind="ragged", tensor=None, dtype="string", shape=[3, None], value=plain(got["tokens"].to_list())
    )
    return call({"text": dense(text)}, {"tokens": tokens, "count": dense(got["count"].numpy())}, **SERVE)


def reset():
    keras.backend.clear_session()
    keras.utils.set_random_seed(1)


if __name__ == "__main__":
    main("../corpus", [tf, keras], reset)
