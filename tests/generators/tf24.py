"""Object-based SavedModels from the middle of TensorFlow 2.
Needs Python 3.8, tensorflow-cpu==2.4.4, protobuf<3.21."""

import numpy as np
import tensorflow as tf
from corpus import call, case, dense, main, plain, predict, rand

SERVE = dict(tags=["serve"], signature="serving_default")


@case("saved_model", faults=["no signature"])
def tf2_no_signatures():
    """A tf.Module whose __call__ was traced once but given no signature: only __saved_model_init_op is
    listed.
    """

    class Scorer(tf.Module):
        def __init__(self):
            self.w, self.b = tf.Variable(rand(4, 2)), tf.Variable(rand(2))

        @tf.function
        def __call__(self, x):
            return tf.sigmoid(x @ self.w + self.b)

    module, x = Scorer(), rand(3, 4)
    module.__call__.get_concrete_function(tf.TensorSpec([None, 4]))
    tf.saved_model.save(module, "model")
    y = tf.saved_model.load("model")(x)
    return call(
        {"x": dense(x)}, {"output_0": dense(y.numpy())}, tags=["serve"], facts={"function": "__call__"}
    )


@case("saved_model")
def tf2_ragged_strings():
    """Text in, text out. Signatures of this release cannot return a RaggedTensor, so serving_default gives
    its values and row splits, and the ragged result itself comes from the saved function `tokenize`.
    """

    class Tokenizer(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
        def tokenize(self, text):
            return tf.strings.split(tf.strings.lower(text))

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
        def serve(self, text):
            tokens = self.tokenize(text)
            return {
                "tokens": tokens.values,
                "row_splits": tokens.row_splits,
                "joined": tf.strings.reduce_join(tokens, 1, separator="|"),
            }

    module, text = Tokenizer(), ["Old models never die", "caf\u00e9 Au lait", ""]
    tf.saved_model.save(module, "model", module.serve)
    outputs = {k: dense(v.numpy()) for k, v in module.serve(tf.constant(text)).items()}
    facts = {"tokenize_returns": plain(module.tokenize(tf.constant(text)).to_list())}
    return call({"text": dense(text)}, outputs, facts=facts, **SERVE)


@case("saved_model", "model/1")
def tf2_keras():
    """A trained tf.keras model with two inputs, two outputs, a convolution, batch norm and dropout."""
    L = tf.keras.layers
    series, extra = L.Input((5, 2), name="series"), L.Input((3,), name="extra")
    x = L.concatenate([L.Flatten()(L.Conv1D(2, 3)(series)), extra])
    x = L.Dropout(0.5)(L.BatchNormalization(momentum=0.5)(x))
    model = tf.keras.Model(
        [series, extra], [L.Dense(1, name="amount")(x), L.Dense(3, "softmax", name="kind")(x)]
    )
    model.compile("adam", "mse")
    model.fit([rand(8, 5, 2), rand(8, 3)], [rand(8, 1), rand(8, 3)], epochs=3, verbose=0)
    model.save("model/1")
    return predict(model, [rand(2, 5, 2), rand(2, 3)], **SERVE)


@case("saved_model")
def tf2_counter():
    """Stateful: signatures that add to and reset a resource variable. Make the calls in order on one loaded
    model.
    """
    module = tf.Module()
    module.count = tf.Variable(3.0)
    spec = [tf.TensorSpec([], name="amount")]
    module.add = tf.function(lambda amount: {"count": module.count.assign_add(amount)}, input_signature=spec)
    module.set = tf.function(lambda amount: {"count": module.count.assign(amount)}, input_signature=spec)
    tf.saved_model.save(module, "model", {"serving_default": module.add, "set": module.set})
    loaded = tf.saved_model.load("model")
    return [
        call(
            {"amount": dense(np.float32(n))},
            {"count": dense(loaded.signatures[key](amount=tf.constant(n))["count"].numpy())},
            tags=["serve"],
            signature=key,
        )
        for key, n in [
            ("serving_default", 1.0),
            ("serving_default", 2.5),
            ("set", 0.0),
            ("serving_default", 1.0),
        ]
    ]


def reset():
    tf.keras.backend.clear_session()
    tf.random.set_seed(1)


if __name__ == "__main__":
    main("../corpus", [tf], reset)
