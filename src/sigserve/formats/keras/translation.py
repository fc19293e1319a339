"""Rewrite a config so that today's Keras computes what the old one did, and can be told to do nothing else.

What comes out holds no bytecode and no module's name. Every class in it is a key, to be looked up in a table
that the engine makes.
"""

from __future__ import annotations

import copy
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sigserve.formats.keras import catalog, defaults, feature_columns, keras1, operations, topology
from sigserve.formats.keras.era import Era
from sigserve.formats.keras.from_script.tensor_code import InScript
from sigserve.formats.keras.lambdas import stored
from sigserve.formats.keras.lambdas.recovery import Recipe
from sigserve.formats.keras.lambdas.refusal import Refused
from sigserve.formats.keras.topology import Entry
from sigserve.formats.keras.well_known.hub_modules import Place
from sigserve.text import quoted

CUSTOM, OPERATION = "custom>", "operation>"
# What Keras wraps plain data in. These are no classes to look up.
_DATA = ("__tuple__", "__keras_tensor__", "__tensor__", "__numpy__", "__slice__", "__ellipsis__", "__bytes__")
_COMMON = ("name", "trainable", "dtype", "batch_input_shape")
_LIBRARY = re.compile(r"(tf_keras|keras|tensorflow)(\..*)?")
_RENAMED = {
    "BatchNormalizationV1": "BatchNormalization",
    "BatchNormalizationV2": "BatchNormalization",
    "SyncBatchNormalization": "BatchNormalization",
    "UnifiedGRU": "GRU",
    "UnifiedLSTM": "LSTM",
}
_SAME_ACTIVATION = {"log_softmax_v2": "log_softmax", "softmax_v2": "softmax", "swish_f32": "swish"}


class LambdaLayer(NamedTuple):
    """A layer that computes a stored function."""

    name: str
    function: Recipe
    output_shape: Any
    """A Recipe, a shape without its batch axis, or None."""
    mask: Recipe | None
    is_merge: bool
    """It is a Merge of Keras 1 whose `mode` is a function."""

    def mask_arguments(self, inputs: Any, mask: Any) -> list[Any]:
        """Merge gave its mask function only the masks, where Lambda gives the inputs first."""
        return [mask] if self.is_merge else [inputs, mask]


@dataclass
class Translation:
    """The rewritten config, and what was found on the way."""

    config: Entry = field(default_factory=dict)
    classes: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    """The layers, by the classes that the file gives them."""
    lambdas: list[LambdaLayer] = field(default_factory=list)
    """A Lambda's settings hold its place in this list, as `recipe`."""
    custom: dict[str, list[str]] = field(default_factory=dict)
    """The classes and functions that are not Keras's own, and the layers that use each."""
    known: dict[str, list[str]] = field(default_factory=dict)
    """Those that were taken out of `custom`, since they are a well-known package's."""
    scripted: dict[str, list[str]] = field(default_factory=dict)
    """Those that were taken out of `custom`, since a script near the model defines them."""
    functions: dict[str, Any] = field(default_factory=dict)
    """The activations that an architecture from a script brought with it."""
    built_in_activations: set[str] = field(default_factory=set)
    """Those that were taken for Keras's, though a script may have its own function of that name."""
    hub_modules: dict[str, Place | None] = field(default_factory=dict)
    """Where the module of each `hub.KerasLayer` lies, by its handle."""
    refusals: list[tuple[str, str]] = field(default_factory=list)
    """A layer, and the rest of a sentence about it."""
    changes: dict[str, None] = field(default_factory=dict)
    """What was changed for the sake of the numbers, in words. It is an ordered set."""
    upsamples: bool = False
    """It has a bilinear UpSampling2D, which TensorFlow changed in 1.15."""
    assumes_format: bool = False
    """A layer does not state its order of axes, and took it from Keras's configuration."""
    stores_training: bool = False
    """A call was stored with `training=True`, whether or not its release heeded that."""
    has_state: bool = False
    in_training: list[str] = field(default_factory=list)
    """The layers that are called with `training=True`."""

    def disown(self, name: str) -> None:
        """Treat a name of `known` as any other custom one."""
        self.custom[name] = self.known.pop(name)


def translate(
    config: Entry, era: Era, by_path: bool, inference_mode: bool, own: Collection[str] = ()
) -> Translation:
    """`by_path` says that weights are found by position, so that no layer may be added.

    `own` are the activations that are not Keras's, though it has their names.
    """
    translator = _Translator(era, by_path, inference_mode, own)
    config = copy.deepcopy(config)
    if by_path:
        topology.restore_sharing(config)
    translator.result.config = translator.entry(config, is_top=True)
    if era.is_keras_3 or _was_built_by_a_call(translator.result.config):
        _free_batch_size(translator.result)
    return translator.result


def _was_built_by_a_call(config: Entry) -> bool:
    """Then tf.keras names the input after the first layer, which itself states no shape."""
    match config["config"].get("layers"):
        case [{"class_name": "InputLayer", "config": start}, {"config": first}, *_]:
            return start.get("name") == f"{first.get('name')}_input" and "batch_input_shape" not in first
    return False


def _free_batch_size(translation: Translation) -> None:
    """A Sequential with no Input stores the size of the first batch that it saw, and takes any other."""
    config = translation.config
    # Code may read the size, and state has one row for each of the batch's.
    needs_size = translation.lambdas or translation.custom or translation.has_state
    if config["class_name"] != "Sequential" or needs_size:
        return
    settings, first = config["config"], config["config"]["layers"][0]["config"]
    built = config.get("build_config") or {}
    places = [(first, "batch_shape"), (first, "batch_input_shape")]
    for owner, key in (*places, (settings, "build_input_shape"), (built, "input_shape")):
        shape = stored.plain(owner.get(key))
        if isinstance(shape, list | tuple) and shape and isinstance(shape[0], int):
            owner[key] = [None, *shape[1:]]


class _Translator:
    """Rewrites one entry after another, and notes what it finds in `result`."""

    def __init__(self, era: Era, by_path: bool, inference_mode: bool, own: Collection[str]) -> None:
        self.era = era
        self.own_activations = own
        self.by_path = by_path
        self.inference_mode = inference_mode
        self.is_legacy = not by_path and not era.is_keras_3
        """Whether the config goes to the older loader of tf-keras, which is the one for HDF5 files."""
        self.result = Translation()
        self.flattener = topology.Flattener(numbers_inputs=era.release < (2,))

    def entry(self, entry: Entry, is_top: bool = False) -> Entry:
        name, settings = str(entry["class_name"]), entry["config"]
        layer = topology.name_of(entry) or name
        name, settings = self._modernized(_RENAMED.get(name, name), settings)
        if name in catalog.MODELS or {"layers", "input_layers", "output_layers"} <= settings.keys():
            name, settings = self._model(name, settings, entry, is_top)
        elif self._is_operation(entry):
            name, settings = OPERATION + name, self.value(settings, layer)
        elif self._is_custom(name, settings, entry):
            name = self._custom(str(entry.get("registered_name") or name), layer)
            settings = self._settings(entry["config"], layer, is_built_in=False)
        elif name == "Lambda" or (name == "Merge" and settings.get("mode_type", "raw") != "raw"):
            name, settings = "Lambda", self._lambda(settings, layer, is_merge=name == "Merge")
        elif name == "DenseFeatures":
            settings = self._features(settings, layer)
        else:
            name, settings = self._built_in(name, settings, layer)
        if operations.has_lost_operands(name, settings, entry.get("inbound_nodes")):
            self.result.refusals.append((layer, "calls tf.einsum, whose operands Keras did not store"))
        self.result.classes.add(name)
        if not is_top:
            self.result.counts[str(entry["class_name"])] += 1
        translated: Entry = {"class_name": name, "config": settings}
        if not self.is_legacy:
            translated |= {"module": None, "registered_name": name}  # with no module, Keras imports nothing
        for key in ("name", "inbound_nodes", "build_config"):
            if key in entry:
                translated[key] = self.value(entry[key], layer)
        if name == "Sequential" and self.era.is_keras_3 and settings.get("build_input_shape"):
            translated.setdefault("build_config", {"input_shape": settings["build_input_shape"]})
        if isinstance(entry.get("shared_object_id"), int):
            translated["shared_object_id"] = entry["shared_object_id"]
        return translated

    def _custom(self, name: str, layer: str) -> str:
        """Note that the layer needs this class or function of the user's, and return its key."""
        self.result.custom.setdefault(name, []).append(layer)
        self.result.classes.add(CUSTOM + name)
        return CUSTOM + name

    def _modernized(self, name: str, settings: Any) -> tuple[str, dict[str, Any]]:
        if name == "Sequential" and isinstance(settings, list | tuple):
            return name, {"layers": settings}
        if self.era.release < (2,):
            self.result.changes["Keras 1 names and weight layouts are converted"] = None
            return keras1.modernize(name, settings)
        return name, dict(settings.items())

    def _is_operation(self, entry: Entry) -> bool:
        """Keras 3 lists `x / 2` among the layers. In an .h5 file, only the lack of settings shows it."""
        if "module" in entry:
            return str(entry["module"]).removeprefix("keras.src.ops.") in catalog.OPERATION_MODULES
        is_bare = self.era.is_keras_3 and "inbound_nodes" in entry and "trainable" not in entry["config"]
        return is_bare and entry["class_name"] in operations.KERAS_3

    def _is_custom(self, name: str, settings: dict[str, Any], entry: Entry) -> bool:
        is_foreign = "module" in entry and not _LIBRARY.fullmatch(str(entry["module"]))
        return is_foreign or not catalog.is_built_in_layer(name, settings, self.era)

    def _model(self, name: str, settings: dict[str, Any], entry: Entry, is_top: bool) -> tuple[str, Entry]:
        title, layers = topology.name_of(entry) or "sequential", list(settings["layers"])
        if name not in catalog.MODELS:  # a subclass that was built as a graph may still override `call`
            name = self._custom(str(entry.get("registered_name") or name), title)
        if name == "Sequential" and topology.has_branches(layers):
            graph = topology.Flattener(self.flattener.numbers_inputs).graph(title, layers)
            name, settings, layers = "Model", graph["config"], graph["config"]["layers"]
        elif name == "Sequential" and self.is_legacy:
            built_for = settings.pop("build_input_shape", None) or topology.built_shape(entry)
            layers = self._with_input(layers, built_for if is_top else None)
        own = {key: value for key, value in settings.items() if key not in ("layers", "batch_input_shape")}
        own = {**self.value(own, title), "name": title, "layers": [self.entry(layer) for layer in layers]}
        if name in catalog.FUNCTIONAL and (3,) <= self.era.release < (3, 4):
            reason = f"is called several times, and {self.era} did not store which result goes where"
            self.result.refusals += [(layer, reason) for layer in topology.with_unread_calls(own)]
        if name == "Sequential":
            _tell_apart(own["layers"])
        if name in catalog.FUNCTIONAL and self.is_legacy:
            topology.renumber_calls(own)
        return name, own

    def _with_input(self, layers: list[Entry], built_for: Any) -> list[Entry]:
        """Start a Sequential with an InputLayer, under the name that the Keras of its time gave the input."""
        first = topology.first_input(layers[0]) or {"batch_input_shape": stored.plain(built_for)}
        if layers[0]["class_name"] == "InputLayer" or not first["batch_input_shape"]:
            return layers
        if not self.era.is_standalone and "name" not in first:
            name = "input_1"
        elif self.era.release < (2, 1) and layers[0]["class_name"] in catalog.FUNCTIONAL:
            name = first["name"]
        else:
            name = self.flattener.input_name(layers[0])
        dtype = first.get("input_dtype", first.get("dtype"))
        return [topology.input_layer(name, first["batch_input_shape"], dtype), *layers]

    def _lambda(self, settings: dict[str, Any], layer: str, is_merge: bool) -> dict[str, Any]:
        def recipe(key: str) -> Recipe | None:
            value, kind = settings.get(key), settings.get(f"{key}_type")
            return Recipe(value, kind) if stored.is_function(value, kind) else None

        key, mask_key = ("mode", "output_mask") if is_merge else ("function", "mask")
        kind = settings.get(f"{key}_type")
        function = Recipe(settings[key], kind, settings.get("arguments"), settings.get("module"))
        shape = recipe("output_shape") or stored.plain(settings.get("output_shape"))
        self.result.lambdas.append(LambdaLayer(layer, function, shape, recipe(mask_key), is_merge))
        common = self.value(_only(settings, _COMMON), layer)
        defaults.spell_out("Lambda", common, self.era)
        return {**common, "recipe": len(self.result.lambdas) - 1}

    def _features(self, settings: dict[str, Any], layer: str) -> dict[str, Any]:
        try:
            columns = feature_columns.self_contained(settings.get("feature_columns"))
        except Refused as refusal:
            self.result.refusals.append((layer, str(refusal)))
            columns = []
        common = self.value(_only(settings, _COMMON), layer)
        return {**common, "feature_columns": columns, "partitioner": None}

    def _built_in(self, name: str, settings: dict[str, Any], layer: str) -> tuple[str, dict[str, Any]]:
        if name == "Merge":
            settings = _only(settings, (*_COMMON, "mode", "concat_axis", "dot_axes"))
        if isinstance(settings.get("vocabulary"), str) and self.by_path:
            settings["vocabulary"] = None  # a path on the author's machine; the archive holds the words
        settings = self._settings(settings, layer, is_built_in=True)
        self.result.assumes_format |= defaults.lacks_format(name, settings) and "Dropout" not in name
        name, change = defaults.spell_out(name, settings, self.era)
        if self.era.is_theano and defaults.SPATIAL.fullmatch(name):
            change = "Theano's kernels are flipped, and its padding is kept"
        if change:
            self.result.changes[change] = None
        self.result.upsamples |= name == "UpSampling2D" and settings.get("interpolation") == "bilinear"
        self.result.has_state |= bool(settings.get("stateful"))
        if refusal := operations.refusal(name, settings, self.era):
            self.result.refusals.append((layer, refusal))
        is_adapted = "vocabulary_size" in settings and settings.get("vocabulary") is None
        if is_adapted and self.era.is_keras_3 and not self.by_path:
            reason = "has lost its vocabulary, which Keras 3 leaves out of an .h5"
            self.result.refusals.append((layer, reason))
        return name, settings

    def _settings(self, settings: dict[str, Any], layer: str, is_built_in: bool) -> dict[str, Any]:
        cleaned: dict[str, Any] = {}
        for key, value in settings.items():
            is_object = isinstance(value, dict) or (is_built_in and isinstance(value, str))
            if is_object and re.search(r"initializer$|(^|_)init$", key):
                cleaned[key] = "zeros"  # every weight is overwritten
            elif is_object and re.search(r"(regularizer|constraint)$", key):
                cleaned[key] = None
            elif is_built_in and key.endswith("activation") and isinstance(value, str):
                cleaned[key] = self._function(value, layer)
            elif is_built_in and key.endswith("activation") and isinstance(value, InScript):
                self.result.functions[str(value)] = value
                cleaned[key] = self._function(str(value), layer, is_foreign=True)
            else:
                cleaned[key] = self.value(value, layer)
        return cleaned

    def _function(self, name: str, layer: str, is_foreign: bool = False) -> Any:
        name = _SAME_ACTIVATION.get(name, name)
        is_foreign |= name in self.own_activations
        if not is_foreign and catalog.is_built_in_activation(name, self.era):
            self.result.built_in_activations.add(name)
            return name
        key = self._custom(name, layer)
        if self.is_legacy:
            return key
        return {"class_name": "function", "config": key, "module": None, "registered_name": key}

    def value(self, value: Any, layer: str) -> Any:
        """Any part of a config. Keras would make an object of each dictionary that names a class."""
        if isinstance(value, list | tuple):
            return type(value)([self.value(item, layer) for item in value])
        if not isinstance(value, dict):
            return value
        if value.get("type") == "ndarray" and "value" in value:
            return self.value(value["value"], layer)
        self.result.stores_training |= value.get("training") is True
        if value.get("training") is True and (3,) <= self.era.release < (3, 16):
            value = {**value, "training": False}  # `predict` overrode what a call stored
        elif value.get("training") is True:
            self.result.in_training.append(layer)
            value = {**value, "training": not self.inference_mode}
        name = value.get("class_name")
        if name is None:
            return {key: self.value(item, layer) for key, item in value.items()}
        if name == "__ellipsis__" and self.is_legacy:
            return Ellipsis
        if name in _DATA:
            return {key: self.value(item, layer) for key, item in value.items() if key != "module"}
        return self._object(str(name), value, layer)

    def _object(self, name: str, value: dict[str, Any], layer: str) -> Any:
        settings = value.get("config")
        if name == "function":
            module = str(value.get("module"))
            is_foreign = module != "builtins" and not _LIBRARY.fullmatch(module)
            return self._function(str(settings), layer, is_foreign)
        if name.endswith(("Policy", "PolicyV1")) and isinstance(settings, dict):
            return str(settings.get("name") or f"{settings.get('mode')}_from_{settings.get('source_name')}")
        if name.startswith("__") or not isinstance(settings, dict | list):
            what = "bytecode outside a Lambda layer" if name == "__lambda__" else f"a {quoted([name])}"
            self.result.refusals.append((layer, f"has {what} in its settings"))
            return None
        return self.entry(value)


def _tell_apart(layers: list[Entry]) -> None:
    """Until Keras 2.2.3 a Sequential stored no name. The new ones must not match any stored weights."""
    unnamed = [each["config"] for each in layers if each["config"].get("name") == "sequential"]
    for number, settings in enumerate(unnamed[:-1], 1):
        settings["name"] = f"sequential_part_{number}"


def _only(settings: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in keys}
