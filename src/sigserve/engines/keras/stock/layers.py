"""The layer of Keras 3 for a live layer, with its settings and its weights."""

from __future__ import annotations

import inspect
from collections import defaultdict
from typing import Any

import numpy as np

from sigserve.engines.keras.eras import keras_2 as old
from sigserve.engines.keras.libraries import keras_3
from sigserve.engines.keras.stock import kinds
from sigserve.engines.keras.stock.refusal import Inexpressible
from sigserve.engines.keras.stock.training_settings import Settings, is_training_setting, training_settings
from sigserve.formats.keras.topology import unique

_COMMON = {"name", "dtype", "activity_regularizer", "zero_output_for_mask"}
_SLOPE_RATIO = 6 / 5  # of the hard_sigmoid of Keras 2 to that of Keras 3
# For each gate, in the order of the kernel's columns: whether it has the recurrent activation.
_GATES = {"LSTM": (True, True, False, True), "GRU": (True, True, False)}


class Layers:
    """Makes each layer once, so that those which were shared stay so."""

    def __init__(self, stored: dict[int, Settings]) -> None:
        self._stored = stored
        self.made: dict[int, tuple[Any, Any]] = {}
        """The live layer and the new one, by the id of the first."""
        self.lost: dict[str, list[str]] = defaultdict(list)
        """For each setting that was not carried over, the layers that had it."""
        self.rescaled: list[str] = []
        """The recurrent layers whose gates' weights were scaled."""
        self.names = Names()

    def counterpart(self, layer: Any) -> Any:
        if id(layer) not in self.made:
            self.made[id(layer)] = layer, self._make(layer)
        return self.made[id(layer)][1]

    def _make(self, layer: Any) -> Any:
        keras, kind = keras_3(), kinds.library_class(layer).__name__
        if kinds.is_operation(layer):
            return type(layer).from_config({**layer.get_config(), "name": self.names.free(layer.name)})
        name = self.names.allowed(layer.name)
        if kind == "Sequential":
            steps = [each for each in layer.layers if kinds.library_class(each).__name__ != "InputLayer"]
            return keras.Sequential(list(map(self.counterpart, steps)), name=name)
        if kind == "Bidirectional":
            forward, backward = self._make(layer.forward_layer), self._make(layer.backward_layer)
            forward.name = forward.name.removeprefix("forward_")
            made = keras.layers.Bidirectional(forward, layer.merge_mode, backward_layer=backward, name=name)
            for inner in ("forward_layer", "backward_layer"):
                self.made[id(getattr(layer, inner))] = getattr(layer, inner), getattr(made, inner)
            return made
        if kind == "StackedRNNCells":
            return keras.layers.StackedRNNCells(list(map(self.counterpart, layer.cells)), name=name)
        if kind == "TimeDistributed":
            return keras.layers.TimeDistributed(self.counterpart(layer.layer), name=name)
        if isinstance(layer, kinds.DROPOUTS):
            rate = layer.settings.get("rate", layer.settings.get("drop_path_rate"))
            return keras.layers.Dropout(rate, layer.settings.get("noise_shape"), name=name)
        return getattr(keras.layers, kind)(**{**self._settings(layer, kind), "name": name})

    def _settings(self, layer: Any, kind: str) -> Settings:
        live = kinds.library_class(layer).get_config(layer)
        settings = {key: value for key, value in live.items() if not is_training_setting(key)}
        for_training, lost = training_settings(self._stored.get(id(layer), live), kind)
        settings |= for_training | {"dtype": layer.dtype_policy.name}
        if id(layer) not in self._stored:  # where the reader has put zeros, the default is the better guess
            settings = {key: each for key, each in settings.items() if not _is_blanked(key, each)}
        for key in lost:
            self.lost[key].append(layer.name)
        for key in ("activation", "recurrent_activation"):
            if getattr(layer, key, None) is not None:
                settings[key] = _activation(layer, key)
        settings |= _changed_settings(layer, kind, settings)
        if kind == "RNN":
            settings["cell"] = self.counterpart(layer.cell)
        if kind == "SpectralNormalization":
            settings["layer"] = self.counterpart(layer.layer)
        takes = inspect.signature(getattr(keras_3().layers, kind).__init__).parameters
        return {key: value for key, value in settings.items() if key in takes or key in _COMMON}

    def copy_weights(self) -> None:
        """Call this once the new layers are built."""
        for layer, made in self.made.values():
            if kinds.is_operation(layer):
                continue
            # A layer may hold others that were made, as a wrapper does, or as its activation.
            inner = [each for each in layer._flatten_layers(include_self=False) if id(each) in self.made]
            theirs = {id(weight) for each in inner for weight in each.weights}
            own = [weight for weight in layer.weights if id(weight) not in theirs]
            if kinds.library_class(layer).__name__ == "SpectralNormalization":
                made.vector_u.assign(layer.vector_u.numpy())
            elif own and made.weights and not hasattr(layer, "get_vocabulary"):
                self._copy(layer, own, made)

    def _copy(self, layer: Any, weights: list[Any], made: Any) -> None:
        values = [np.asarray(each.numpy()) for each in weights]
        if kinds.is_old_hard_sigmoid(getattr(layer, "recurrent_activation", None)):
            gates = _GATES["GRU" if "GRU" in type(made).__name__ else "LSTM"]
            factors = np.repeat(np.where(gates, _SLOPE_RATIO, 1), values[0].shape[-1] // len(gates))
            values = [(each * factors).astype(each.dtype) for each in values]
            self.rescaled.append(layer.name)
        if [each.size for each in values] != [np.prod(each.shape) for each in made.weights]:
            raise Inexpressible("has weights that its counterpart in Keras 3 has no place for", layer.name)
        for weight, value in zip(made.weights, values, strict=True):
            weight.assign(value.reshape(weight.shape))
        if type(made).__name__ == "Normalization":
            made.finalize_state()


class Names:
    """Keras 3 allows no slash in a name, and no name twice in a model."""

    def __init__(self) -> None:
        self.reserved: set[str] = set()
        """Those of the model's own layers, which nothing that is added may take."""
        self.changed: dict[str, str] = {}

    def allowed(self, name: str) -> str:
        if "/" in name and name not in self.changed:
            self.changed[name] = self.free(name)
        return self.changed.get(name, name)

    def free(self, wanted: str) -> str:
        name = wanted.replace("/", "_")
        if name in self.reserved:
            name = unique([*self.reserved, name])[-1]
        self.reserved.add(name)
        return name


def _is_blanked(key: str, value: Any) -> bool:
    may_be_zero = key.startswith(("bias", "beta", "alpha", "moving_mean"))
    return isinstance(value, keras_3().initializers.Zeros) and not may_be_zero


def _activation(layer: Any, key: str) -> str:
    function = getattr(layer, key)
    if kinds.is_stock_function(function):
        return str(function.__name__)
    if key == "recurrent_activation" and kinds.is_old_hard_sigmoid(function):
        return "hard_sigmoid"  # with its weights scaled
    if key == "activation" and key in vars(layer) and not hasattr(layer, "state_size"):
        return "linear"  # the recording has the activation as ops that follow
    name = getattr(function, "__name__", type(function).__name__)
    raise Inexpressible(f"has the {key} {name}, which Keras 3 lacks or computes otherwise", layer.name)


def _changed_settings(layer: Any, kind: str, settings: Settings) -> Settings:
    """Those that Keras 3 takes in another form, or that the config does not hold."""
    if kind == "BatchNormalization" and not isinstance(layer.axis, int):
        if len(layer.axis) > 1:
            raise Inexpressible("normalizes along several axes, and Keras 3 along one", layer.name)
        return {"axis": layer.axis[0]}
    if kind == "LeakyReLU" and "alpha" in settings:
        return {"negative_slope": float(settings["alpha"])}
    if kind == "ReLU":
        numbers = ("max_value", "negative_slope", "threshold")
        return {key: float(settings[key]) for key in numbers if settings.get(key) is not None}
    if kind == "Discretization":
        bins: Settings = {"bin_boundaries": [float(each) for each in layer.bin_boundaries], "num_bins": None}
        # In Keras 2 the type was that of the output. Keras 3 would cut the input down to it.
        return bins if isinstance(layer, keras_3().Layer) else {**bins, "dtype": "float32"}
    if isinstance(layer, old.TheanoPadded) and layer.pads:
        return {"padding": "valid" if kinds.pads_itself(layer) else "same"}
    if isinstance(layer, old.SizedTranspose):
        return {"padding": "valid"}  # see `calls.cropped`
    if hasattr(layer, "get_vocabulary"):
        return _vocabulary(layer, kind)
    return {}


def _vocabulary(layer: Any, kind: str) -> Settings:
    lookup = getattr(layer, "_lookup_layer", layer)
    words = [each.item() if isinstance(each, np.generic) else each for each in layer.get_vocabulary(False)]
    settings: Settings = {"vocabulary": words, "idf_weights": None}
    if lookup.output_mode == "tf_idf":
        settings["vocabulary"] = np.array(layer.get_vocabulary()).tolist()
        settings["idf_weights"] = np.asarray(lookup.idf_weights_const)[: len(settings["vocabulary"])].tolist()
    if kind == "TextVectorization" and (callable(layer._standardize) or callable(layer._split)):
        raise Inexpressible("prepares text with a function of its own", layer.name)
    return settings
