"""Call a layer of Keras 3 as the live layer was called. Masks are passed by hand, as their rules changed."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from sigserve.engines.keras.eras import keras_2 as old
from sigserve.engines.keras.eras.keras_3 import MaskBlindMerge
from sigserve.engines.keras.libraries import keras_3, tf
from sigserve.engines.keras.stock import kinds
from sigserve.engines.keras.stock.recording import Call, is_traced, mask_of, tensors_in
from sigserve.engines.keras.stock.refusal import Inexpressible
from sigserve.engines.keras.well_known.others import DropPath

_ATTENDED = ("query", "value", "key")
_MERGES_THAT_HEED_MASKS = {"Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"}


def arguments(call: Call) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """With the masks that the layer heeded, and no others."""
    layer, kwargs = call.layer, dict(call.kwargs)
    kind = kinds.library_class(layer).__name__
    if kind == "MultiHeadAttention" and not isinstance(layer, old.MaskBlindAttention):
        attended = dict(zip(_ATTENDED, call.args, strict=False)) | kwargs
        for name in _ATTENDED:
            kwargs.setdefault(f"{name}_mask", mask_of(attended.get(name)))
    if kind in ("Attention", "AdditiveAttention") and getattr(layer, "causal", False):
        kwargs["use_causal_mask"] = True
    is_of_steps = isinstance(layer, old.SoftmaxOf23Or24) and kwargs.get("mask") is mask_of(call.args[0])
    if is_of_steps or kind == "TimeDistributed":  # whose inner layer heeds none, or else it is not stock
        kwargs.pop("mask", None)
    return call.args, {key: value for key, value in kwargs.items() if not _is_empty(value)}


def _is_empty(value: Any) -> bool:
    return all(each is None for each in tf.nest.flatten(value))


def call_again(call: Call, made: Any, value_of: Callable[[Any], Any], training: bool | None) -> Any:
    """`value_of` gives the new tensor for a traced one. `training` is stored with the call, unless None."""
    keras = keras_3()
    args, kwargs = arguments(call)
    takes = inspect.signature(made.call).parameters
    kwargs = {key: value for key, value in kwargs.items() if key in takes or not key.endswith("mask")}
    if "mask" in kwargs and hasattr(call.layer, "states"):
        kwargs["mask"] = tf.nest.flatten(kwargs["mask"])[0]  # the others are those of the states
    if _has_states_among_inputs(call):
        args, kwargs["initial_state"] = (args[0][0],), list(args[0][1:])
    hides_masks = _must_not_see_masks(call, made, kwargs)

    def convert(value: Any) -> Any:
        if not is_traced(value):
            return value.numpy() if tf.is_tensor(value) else value
        tensor = value_of(value)
        return keras.ops.copy(tensor) if hides_masks and mask_of(tensor) is not None else tensor

    args, kwargs = tf.nest.map_structure(convert, (args, kwargs))
    if "query_mask" in kwargs:  # Keras 3 overwrites this argument with the mask on the query itself
        rows = keras.ops.expand_dims(kwargs.pop("query_mask"), -1)
        given = kwargs.get("attention_mask")
        kwargs["attention_mask"] = rows if given is None else keras.ops.logical_and(rows, given)
    if training is not None and "training" in takes:
        kwargs["training"] = training
    if isinstance(call.layer, DropPath):
        made.noise_shape = (None, *[1] * (len(args[0].shape) - 1))
    outputs = made(*args, **kwargs)
    if isinstance(made, keras.layers.Discretization) and outputs.dtype != call.outputs.dtype.name:
        return keras.ops.cast(outputs, call.outputs.dtype.name)  # Keras 3 gives only int32
    return cropped(call, outputs) if isinstance(call.layer, old.SizedTranspose) else outputs


def _has_states_among_inputs(call: Call) -> bool:
    is_recurrent = hasattr(call.layer, "return_sequences")
    return is_recurrent and isinstance(call.args[0], list | tuple)


def _must_not_see_masks(call: Call, made: Any, kwargs: dict[str, Any]) -> bool:
    """Keras 3 would hand the layer the mask that is attached to a tensor, which a copy lacks."""
    if type(made).__name__ in _MERGES_THAT_HEED_MASKS:
        return not isinstance(call.layer, keras_3().Layer) or isinstance(call.layer, MaskBlindMerge)
    if type(made).__name__ == "TimeDistributed":
        return False
    names = {"mask", "query_mask"} & inspect.signature(made.call).parameters.keys()
    return bool(names) and not any(key.endswith("mask") and key != "attention_mask" for key in kwargs)


def cropped(call: Call, whole: Any) -> Any:
    """The part of an unpadded transposed convolution that Keras 1 or Theano kept."""
    layer, (output,) = call.layer, tensors_in(call.outputs)
    axes = (2, 3) if layer.data_format == "channels_first" else (1, 2)
    margins = []
    for number, axis in enumerate(axes):
        size, full = output.shape[axis], whole.shape[axis]
        if size is None or full is None or size > full:
            raise Inexpressible("sizes its output as only an old Keras did", layer.name)
        unused = max(layer.strides[number] - layer.kernel_size[number], 0)
        before = max(full - unused - size, 0) // 2 if layer.padding == "same" else 0
        before = layer.margins()[number] if layer.margins() else before
        margins.append((before, full - size - before))
    if not any(map(any, margins)):
        return whole
    name = f"{layer.name}_cropping".replace("/", "_")
    return keras_3().layers.Cropping2D(margins, data_format=layer.data_format, name=name)(whole)
