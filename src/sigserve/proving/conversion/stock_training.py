"""Run and train a written `.keras` file as its users will: loaded by Keras 3 alone, in a helper process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sigserve.codecs import arrays
from sigserve.proving.conversion.stock_runtimes import Call, Runtime, Values
from sigserve.text import one_line, shorten


@dataclass(frozen=True)
class TrainingStep:
    """What one step of training showed."""

    trainable: int = 0
    without_gradient: tuple[str, ...] = ()
    failure: str = ""
    """Why there are no gradients at all."""
    failure_as_compiled: str = ""


def keras_runtime(inputs: Sequence[str]) -> Runtime:
    """`inputs` are the signature's keys, in the order of the model's inputs."""
    return Runtime("Keras", "keras", _Loader(tuple(inputs)))


@dataclass(frozen=True)
class _Loader:
    """Unlike a partial function it equals its copy in the helper, which so loads the file only once."""

    inputs: tuple[str, ...]

    def __call__(self, path: Path, outputs: Sequence[str]) -> Call:
        import keras
        import tensorflow as tf

        keras.config.disable_traceback_filtering()  # it pads and colours every error
        model = keras.saving.load_model(path, compile=False)
        # As `predict` runs it, but traced only once.
        specs = tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype), _structure(model))
        run = tf.function(lambda inputs: model(inputs, training=False), [specs], autograph=False)

        def call(inputs: Values) -> Values:
            results = keras.tree.flatten(run(_packed(model, [inputs[key] for key in self.inputs])))
            return {
                key: arrays.from_tensorflow(each.numpy()) for key, each in zip(outputs, results, strict=True)
            }

        return call


def _structure(model: Any) -> Any:
    """A Sequential has no `input` until it is called."""
    return getattr(model, "input", model.inputs[0])


def _packed(model: Any, values: Sequence[Any]) -> Any:
    import tensorflow as tf

    tensors = [tf.constant(value, each.dtype) for value, each in zip(values, model.inputs, strict=True)]
    return tf.nest.pack_sequence_as(_structure(model), tensors)


def training_step(path: Path, values: Sequence[Any]) -> TrainingStep:
    """Runs in the helper. The file is not changed."""
    import keras
    import tensorflow as tf

    try:
        model = keras.saving.load_model(path)
        inputs, weights = _packed(model, values), model.trainable_weights
        with tf.GradientTape() as tape:
            outputs = model(inputs, training=True)
            floats = [each for each in keras.tree.flatten(outputs) if each.dtype.is_floating]
            total = sum((tf.reduce_sum(tf.cast(each, "float32") ** 2) for each in floats), tf.zeros(()))
        gradients = tape.gradient(total, weights)
    except Exception as error:  # Keras and TensorFlow raise errors of every kind
        return TrainingStep(failure=_words(error))
    without = tuple(each.path for each, gradient in zip(weights, gradients, strict=True) if gradient is None)
    failure = _fit_once(model, inputs, outputs) if model.compiled and len(without) < len(weights) else ""
    return TrainingStep(len(weights), without, failure_as_compiled=failure)


def _fit_once(model: Any, inputs: Any, outputs: Any) -> str:
    """Why the stored loss, optimizer and metrics do not work; empty if they do."""
    import keras

    flat = keras.tree.flatten(outputs)
    losses = model.loss if isinstance(model.loss, list) else [model.loss] * len(flat)
    targets = [
        np.zeros(each.shape[:-1] if "sparse" in str(loss).lower() else each.shape, "float32")
        for each, loss in zip(flat, losses, strict=True)
    ]
    model.run_eagerly, model.jit_compile = True, False
    try:
        model.train_on_batch(inputs, keras.tree.pack_sequence_as(outputs, targets))
    except Exception as error:  # as above
        return _words(error)
    return ""


def _words(error: Exception) -> str:
    return one_line(shorten(" ".join(str(error).replace("\x1b[1m", "").split()), 300)).rstrip(".")
