"""Shared by the generators of tests/keras_files/fixtures. Works on Python 2.7 and 3.5+.

Run a generator from its own folder, by its bare file name, so that no path ends up in a Lambda's code:
    python keras_v2.py FOLDER [case ...]
Each case becomes FOLDER/case/, with the files and golden.json, whose outputs the writing library computed.
"""

import json
import os
import platform
import shutil
import sys

import numpy as np

CASES = []


def case(when=True):
    """Registers a function that returns a model, its inputs and, if it is not model.h5, a way to save it."""

    def register(build):
        if when:
            CASES.append(build)
        return build

    return register


def rand(*shape):
    return np.round(np.random.randn(*shape), 2).astype("float32")


def tokens():
    return np.array([[3, 1, 0, 2, 0], [0, 0, 4, 4, 1]], "int32")


def write(path, text):
    with open(path, "wb") as file:
        file.write(text if isinstance(text, bytes) else text.encode("utf-8"))


def scramble(keras, model):
    """Fresh biases are zero and fresh variances one, which would hide many mistakes."""
    weights = getattr(model, "weights", None) or model.trainable_weights + model.non_trainable_weights
    for weight in weights:
        name = str(getattr(weight, "path", None) or getattr(weight, "name", ""))
        if not hasattr(weight, "dtype") or "float" not in str(weight.dtype):
            continue
        old = weight.numpy() if hasattr(weight, "path") else keras.backend.get_value(weight)
        new = np.random.uniform(-0.8, 0.8, np.shape(old))
        new = (np.abs(new) + 0.3 if "variance" in name or "_std" in name else new).astype(old.dtype)
        weight.assign(new) if hasattr(weight, "path") else keras.backend.set_value(weight, new)


def save_h5(model):
    model.save("model.h5")


def flat(value):
    if isinstance(value, dict):
        return [value[key] for key in sorted(value)]
    return list(value) if isinstance(value, (list, tuple)) else [value]


def names(model, side):
    graph = getattr(model, "model", None) or model  # an old Sequential wraps its graph
    return list(
        getattr(graph, side + "_names", None)
        or [t._keras_history[0].name for t in getattr(graph, side + "s")]
    )


def listed(keys, arrays):
    return [
        {"name": key, "dtype": "string" if a.dtype.kind in "OU" else a.dtype.name, "value": a.tolist()}
        for key, a in zip(keys, map(np.asarray, arrays))
    ]


def main(keras, libraries, reset=lambda: None):
    root = os.path.abspath(os.path.join("../keras_files/fixtures", sys.argv[1]))
    for build in CASES:
        if sys.argv[2:] and build.__name__ not in sys.argv[2:]:
            continue
        folder = os.path.join(root, build.__name__)
        shutil.rmtree(folder, ignore_errors=True)
        os.makedirs(folder)
        os.chdir(folder)
        np.random.seed(sum(bytearray(build.__name__.encode())))
        reset()
        made = build()
        model, inputs, save = (made + (save_h5,))[:3]
        scramble(keras, model)
        twin = save(model)
        outputs = flat((model if twin is None else twin).predict(inputs, verbose=0))
        record = {
            "written_by": dict(
                {m.__name__: m.__version__ for m in libraries}, python=platform.python_version()
            ),
            "inputs": listed(names(model, "input"), flat(inputs)),
            "outputs": listed(names(model, "output"), outputs),
        }
        write("golden.json", json.dumps(record, sort_keys=True, separators=(",", ":")))
        print("wrote " + build.__name__)
