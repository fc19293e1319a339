"""The settings that bear only on training. The live layers lack them, so they come from the stored config."""

from __future__ import annotations

import inspect
import re
from collections import deque
from collections.abc import Mapping
from typing import Any

from sigserve.engines.keras.libraries import keras_3
from sigserve.engines.keras.stock import kinds
from sigserve.formats.keras.lambdas.stored import plain

Settings = dict[str, Any]
_KIND = re.compile(r"(initializer|regularizer|constraint)$")
_WEIGHTS_OF_KERAS_1 = {"W": "kernel", "U": "recurrent", "b": "bias", "inner": "recurrent"}
_DROPOUTS_OF_KERAS_1 = {"dropout_W": "dropout", "dropout_U": "recurrent_dropout"}
_RENAMED = {
    "uniform": "RandomUniform",
    "normal": "RandomNormal",
    "zero": "Zeros",
    "one": "Ones",
    "WeightRegularizer": "L1L2",
    "ActivityRegularizer": "L1L2",
    "L1L2Regularizer": "L1L2",
}


def stored_settings(config: Any, model: Any) -> dict[int, Settings]:
    """What the file says of each live layer, by its id. A name counts only within the layer around it."""
    found: dict[int, Settings] = {}
    pending = [(model, config)]
    while pending:
        outer, stored = pending.pop()
        by_name = _layers_in(stored)
        for layer in outer._flatten_layers(include_self=False, recursive=False):
            if own := by_name.get(layer.name):
                found.setdefault(id(layer), own)
            # An old Sequential has no stored name.
            pending.append((layer, own or (stored if kinds.is_model(layer) else {})))
        if hasattr(outer, "forward_layer") and "layer" in stored:  # it has renamed both
            for layer, key in ((outer.forward_layer, "layer"), (outer.backward_layer, "backward_layer")):
                found[id(layer)] = (stored.get(key) or stored["layer"])["config"]
                pending.append((layer, found[id(layer)]))
    return found


def _layers_in(stored: Any) -> dict[str, Settings]:
    """The settings by name. Of two with one name, the less deeply nested counts."""
    by_name: dict[str, Settings] = {}
    pending = deque([stored])
    while pending:
        value = pending.popleft()
        if isinstance(value, dict):
            if value is not stored and "class_name" in value and isinstance(value.get("config"), dict):
                by_name.setdefault(str(value["config"].get("name")), value["config"])
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value
    return by_name


def is_training_setting(key: str) -> bool:
    return bool(_KIND.search(key))


def training_settings(stored: Settings, kind: str) -> tuple[Settings, list[str]]:
    """As arguments of the layer `kind` of Keras 3; and the keys whose values Keras 3 does not have."""
    settings, lost = {}, []
    for old_key, value in stored.items():
        key = _modern_key(old_key, kind)
        if old_key in _DROPOUTS_OF_KERAS_1:
            settings[_DROPOUTS_OF_KERAS_1[old_key]] = value
        elif old_key == "dropout" and kind == "Embedding" and value:
            lost.append(old_key)
        elif value is not None and (match := _KIND.search(key)):
            made = library_object(getattr(keras_3(), f"{match[0]}s"), value)
            if made is None:
                lost.append(old_key)
            else:
                settings[key] = made
    return settings, lost


def _modern_key(key: str, kind: str) -> str:
    key = "W_initializer" if key == "init" else re.sub(r"_init$", "_initializer", key)
    weight, _, rest = key.partition("_")
    if weight == "W" and kind in ("Embedding", "PReLU"):
        return f"embeddings_{rest}" if kind == "Embedding" else f"alpha_{rest}"
    return f"{_WEIGHTS_OF_KERAS_1.get(weight, weight)}_{rest}"


def library_object(module: Any, stored: Any) -> Any:
    """An object of a class of `module`, such as `keras.initializers`. None if it has no such class."""
    if isinstance(stored, str):
        name, settings = stored, {}
    elif isinstance(stored, Mapping) and "class_name" in stored:
        name, settings = str(stored["class_name"]), plain(stored.get("config"))
    elif isinstance(stored, Mapping):  # Keras 1
        name, settings = str(stored.get("name")), {**stored, "max_value": stored.get("m")}
    else:
        return None
    wanted = _RENAMED.get(name, name).rpartition(">")[2].replace("_", "").lower().removesuffix("v2")
    classes = {key.lower(): each for key, each in vars(module).items() if isinstance(each, type)}
    if wanted not in classes or not isinstance(settings, Mapping):
        return None
    if settings.get("distribution") == "normal":
        settings = {**settings, "distribution": "truncated_normal"}
    takes = inspect.signature(classes[wanted]).parameters
    try:
        return classes[wanted](
            **{key: each for key, each in settings.items() if key in takes and each is not None}
        )
    except (TypeError, ValueError):
        return None
