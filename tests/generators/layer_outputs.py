"""Keras files and their SavedModels, with the value that Keras gives for each output of each layer.

python layer_outputs.py text keras3.16   Python 3.11, tensorflow==2.22.0, keras==3.16.0
python layer_outputs.py towers keras3.6  the same, with keras==3.6.0
python layer_outputs.py towers tf2.4     Python 3.8, tensorflow==2.4.4
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

keras = tf.keras
L = keras.layers
random = np.random.RandomState(0)


def text():
    """A mask, recurrent layers, states, a skip connection, and layers that leave no op."""
    tokens, extra = keras.Input((5,), dtype="int32", name="tokens"), keras.Input((3,), name="extra")
    x = L.Embedding(9, 4, mask_zero=True, name="embedding")(tokens)
    last, _, cell = L.LSTM(3, return_state=True, name="lstm")(x)
    x = L.BatchNormalization(name="norm")(L.Concatenate(name="joined")([last, cell, extra]))
    branch = L.Dense(9, activation="gelu", name="dense")(L.Dropout(0.5, name="drop")(x))
    scores = L.Dense(2, activation="softmax", name="scores")(L.Add(name="sum")([branch, x]))
    inputs = {"tokens": np.int32([[1, 2, 3, 0, 0], [4, 5, 6, 7, 8]]), "extra": random.randn(2, 3)}
    return keras.Model([tokens, extra], scores), inputs


def towers():
    """A shared layer, a nested model, and names that look like the scopes of further calls."""
    left, right = keras.Input((4,), name="left"), keras.Input((4,), name="right")
    shared = L.Dense(4, activation="tanh", name="shared")
    stack = [keras.Input((4,)), L.Dense(3, activation="relu", name="hidden"), L.Dense(2, name="code")]
    x = L.Multiply(name="product")([shared(left), shared(shared(right))])
    x = L.Activation("linear", name="same")(L.Dense(4, name="shared_1")(x))
    score = L.Dense(1, name="score")(keras.Sequential(stack, name="inner")(x))
    return keras.Model([left, right], score), {"left": random.randn(2, 4), "right": random.randn(2, 4)}


def values_of(model, inputs):
    values = {}
    for layer in model.layers:
        calls = layer._inbound_nodes[-1:] if isinstance(layer, keras.Model) else layer._inbound_nodes
        for call, node in enumerate(calls):
            outputs = tf.nest.flatten(node.output_tensors)
            for number, tensor in enumerate(outputs):
                name = layer.name + f"@{call}" * (len(calls) > 1) + f":{number}" * (len(outputs) > 1)
                if layer.name not in inputs:
                    values[name] = np.asarray(
                        keras.Model(model.inputs, tensor)(list(inputs.values()))
                    ).tolist()
    return values


def main(name, release):
    model, inputs = {"text": text, "towers": towers}[name]()
    model.set_weights([random.uniform(0.1, 0.6, weight.shape) for weight in model.get_weights()])
    folder = Path("../keras_files/layers", f"{name}-{release}")
    folder.mkdir(parents=True, exist_ok=True)
    golden = {
        "inputs": {key: value.tolist() for key, value in inputs.items()},
        "layers": values_of(model, inputs),
    }
    (folder / "golden.json").write_text(json.dumps(golden))
    is_keras_3 = release.startswith("keras3")
    model.save(str(folder / ("model.keras" if is_keras_3 else "model.h5")))
    with tempfile.TemporaryDirectory() as scratch:
        (model.export if is_keras_3 else model.save)(scratch)
        shutil.make_archive(str(folder / "exported"), "zip", scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
