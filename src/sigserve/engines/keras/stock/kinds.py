"""Which live layers Keras 3 has a layer for. All others are followed op by op."""

from __future__ import annotations

import inspect
from typing import Any

from sigserve.engines.keras.eras import keras_2 as old
from sigserve.engines.keras.eras import keras_3 as recent
from sigserve.engines.keras.libraries import keras_3, tf
from sigserve.engines.keras.well_known.others import DropPath, FixedDropout

keras = keras_3()  # now, since `keras` means Keras 2 while the user's own layers run
_LIBRARIES = ("keras.", "tf_keras.")
_NO_COUNTERPART = {"Layer", "Wrapper", "Lambda", "InputLayer", "Pipeline"}
# These change only masks, which are passed explicitly, or padding, or nothing.
_EXPRESSIBLE = (
    old.QuicklyBuilt,
    old.MaskBlind,
    old.MaskBlindTimeDistributed,
    old.SoftmaxOf23Or24,
    old.TheanoPadded,
    old.SizedTranspose,
    old.CornerUpSampling,
    recent.CastBins,
    recent.MaskBlindMerge,
    recent.StepsAsRows,
)
DROPOUTS = (FixedDropout, DropPath)


def library_class(layer: Any) -> Any:
    """The class of Keras that it is, or extends."""
    return next(each for each in type(layer).__mro__ if each.__module__.startswith(_LIBRARIES))


def is_model(layer: Any) -> bool:
    return any(each.__name__ == "Model" for each in library_class(layer).__mro__)


def is_operation(layer: Any) -> bool:
    """Whether it is a step such as `x / 2` in a model of Keras 3."""
    return isinstance(layer, keras.Operation) and not isinstance(layer, keras.Layer)


def is_stock(layer: Any, is_masked: bool = False) -> bool:
    if is_operation(layer) or isinstance(layer, DROPOUTS):
        return True
    base = library_class(layer)
    name = base.__name__
    if name in _NO_COUNTERPART or not hasattr(keras.layers, name):
        return False
    if type(layer).call is not base.call and not isinstance(layer, _EXPRESSIBLE):
        return False
    if _has_computed_kernel(layer):
        return False
    if isinstance(layer, old.CornerUpSampling):
        return bool(layer.interpolation == "nearest")
    if name == "RandomCrop":  # outside training, Keras 2 resized the centre
        return isinstance(layer, keras.Layer)
    if is_masked and not isinstance(layer, keras.Layer) and _differs_in_masked_rows(layer, name):
        return False
    if name == "Activation":
        return has_stock_activation(layer)
    if name == "Bidirectional":
        repeats = isinstance(layer, old.RepeatingBidirectional) and is_masked and layer.return_sequences
        return not repeats and is_stock(layer.forward_layer)
    if name == "TimeDistributed":
        return _is_plain(layer.layer) and not (is_masked and _hands_mask_in(layer))
    if name == "RNN":
        return all(map(is_stock, getattr(layer.cell, "cells", [layer.cell])))
    return not getattr(layer, "time_major", False)


def _differs_in_masked_rows(layer: Any, name: str) -> bool:
    """For a row that is all masked, Keras 2's softmax gave equal shares, and that of Keras 3 gives zeros.

    Attention uses that softmax only if it has dropout.
    """
    return name == "Softmax" or (name == "MultiHeadAttention" and layer._dropout > 0)


def is_noise(layer: Any) -> bool:
    """Whether it only perturbs its input, and only in training."""
    name = library_class(layer).__name__
    is_random = name.startswith(("Gaussian", "Random")) and name != "RandomCrop"
    return is_random or "Dropout" in name or isinstance(layer, DROPOUTS)


def heeds_mode(layer: Any) -> bool:
    """Whether it computes something else in training."""
    if library_class(layer).__name__ == "BatchNormalization":
        return bool(layer.trainable)
    if not is_operation(layer) and any(map(heeds_mode, layer._flatten_layers(include_self=False))):
        return True
    rates = (getattr(layer, name, 0) for name in ("dropout", "_dropout", "recurrent_dropout"))
    return is_noise(layer) or any(isinstance(rate, float) and rate > 0 for rate in rates)


def has_open_steps(layer: Any, inputs: Any) -> bool:
    """Then the TimeDistributed of Keras 3 takes the batch size for the number of steps."""
    return library_class(layer).__name__ == "TimeDistributed" and tf.nest.flatten(inputs)[0].shape[1] is None


def _has_computed_kernel(layer: Any) -> bool:
    """As within a wrapper that prunes or normalizes it."""
    own = vars(getattr(layer, "cell", layer))
    return any(
        tf.is_symbolic_tensor(value) for key, value in own.items() if key.endswith(("kernel", "embeddings"))
    )


def _hands_mask_in(wrapper: Any) -> bool:
    takes_mask = "mask" in inspect.signature(wrapper.layer.call).parameters
    return takes_mask and not isinstance(wrapper, old.MaskBlindTimeDistributed)


def _is_plain(layer: Any) -> bool:
    """Whether one layer of Keras 3 does all of its work."""
    if is_model(layer):
        steps = [each for each in layer.layers if library_class(each).__name__ != "InputLayer"]
        return library_class(layer).__name__ == "Sequential" and all(map(_is_plain, steps))
    needs_more = pads_itself(layer) or isinstance(layer, (old.SizedTranspose, *DROPOUTS))
    return is_stock(layer) and has_stock_activation(layer) and not needs_more


def is_old_hard_sigmoid(function: Any) -> bool:
    """Its slope is 1/5, and that of Keras 3 is 1/6."""
    return getattr(function, "__name__", "") == "hard_sigmoid" and function.__module__.startswith("tf_keras")


def is_stock_function(function: Any) -> bool:
    is_of_library = getattr(function, "__module__", "").startswith((*_LIBRARIES, "tensorflow."))
    is_known = hasattr(keras.activations, getattr(function, "__name__", ""))
    return is_of_library and is_known and not is_old_hard_sigmoid(function)


def has_stock_activation(layer: Any) -> bool:
    activation = getattr(layer, "activation", None)
    return activation is None or is_stock_function(activation)


def pads_itself(layer: Any) -> bool:
    """Whether it pads as only Theano did. An odd kernel with no stride is padded alike everywhere."""
    if not isinstance(layer, old.TheanoPadded) or not layer.pads:
        return False
    is_same = isinstance(layer, old.TheanoConvolution) and layer.theano_padding == "same"
    return not (is_same and set(layer.strides) == {1} and all(size % 2 for size in layer.kernel_size))
