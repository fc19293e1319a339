"""What further training needs: the layers of a SavedModel, and the settings of `compile`."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any, Protocol

from sigserve.errors import ModelError
from sigserve.formats.checkpoint.object_tree import read_tree
from sigserve.formats.keras import OBJECT_CHECKPOINT, checkpoints, hdf5, is_keras, topology, whole_models
from sigserve.formats.keras.era import dictionaries_in
from sigserve.formats.keras.lambdas.stored import plain
from sigserve.formats.keras.model import KerasModel, from_source
from sigserve.formats.keras.source import source_of
from sigserve.formats.keras.topology import Entry
from sigserve.formats.read import read_model
from sigserve.formats.saved_model import SAVED_MODEL, weights_prefix
from sigserve.model.model import Location, Model

_LOOKUPS = ("IntegerLookup", "StringLookup", "TextVectorization")


class Tables(Protocol):
    """Reads the lookup tables of a SavedModel, which takes TensorFlow."""

    def settings(self, folder: Path, path: str, stored: dict[str, Any]) -> dict[str, Any]: ...


def with_layers(model: Model, has_builder: bool, tables: Tables) -> KerasModel | None:
    """The model itself if it is built from layers. For a SavedModel, its variables with Keras's config."""
    if is_keras(model) and not model.source.saved_model:
        return model
    saved = _saved_model(model)
    if saved is None or not saved.meta_graph.object_graph_def.nodes:
        return None
    config = whole_models.keras_config(saved)
    if config is None and not has_builder:
        return None
    if config:
        _drop_uncalled(config)
        _add_vocabularies(config, saved, tables)
        _add_input_shape(config, saved)
    if is_keras(model):
        file, index = model.source.file, model.source.index
    else:
        tree = read_tree(weights_prefix(saved.location.folder))
        file, index = tree.checkpoint.files[0], checkpoints.index_of(tree, tree.root)
    source = source_of("checkpoint", file, index, config, saved.location.file)
    return from_source(model.location, source, OBJECT_CHECKPOINT)


def _drop_uncalled(config: Entry) -> None:
    """Keras lists a layer that is only an attribute of the model too, as TFX's `tft_layer` is."""
    layers = config["config"]["layers"]
    while layers and layers[-1].get("inbound_nodes") == [] and layers[-1].get("class_name") != "InputLayer":
        layers.pop()


def _add_vocabularies(config: Entry, saved: Model, tables: Tables) -> None:
    adapted = {
        each["config"].get("name"): each["config"]
        for each in dictionaries_in(config)
        if each.get("class_name") in _LOOKUPS and not isinstance(each["config"].get("vocabulary"), list)
    }
    for path, layer in whole_models.keras_metadata(saved) if adapted else ():
        if layer.get("class_name") in _LOOKUPS and (stored := adapted.get(layer.get("name"))):
            stored |= tables.settings(saved.location.folder, path, stored) | {"has_input_vocabulary": True}


def _add_input_shape(config: Entry, saved: Model) -> None:
    """A Sequential that was built from a data set stores no sizes, but the spec of its first call does."""
    first = topology.first_input(config) or {}
    shape = plain(first.get("batch_input_shape"))
    if config["class_name"] != "Sequential" or not shape or any(shape):
        return
    match next(whole_models.keras_metadata(saved))[1].get("save_spec"):
        case {"serialized": [[_, *sizes], *_]} if len(sizes) + 1 == len(shape) > 2:
            first["batch_input_shape"] = [None, *sizes]


def _saved_model(model: Model) -> Model | None:
    if is_keras(model) and model.source.saved_model and (graph := model.source.architecture):
        return read_model(Location(graph.parent, graph))
    return model if model.format == SAVED_MODEL else None


def compile_settings(model: Model) -> dict[str, Any]:
    """As they are stored. Empty if there are none, or they cannot be read."""
    stored: Any = None
    with contextlib.suppress(ModelError, LookupError, ValueError, TypeError, RecursionError):
        if saved := _saved_model(model):
            stored = next(whole_models.keras_metadata(saved), ("", {}))[1].get("training_config")
        elif is_keras(model) and model.source.container == "hdf5":
            with hdf5.opened(model.source.file, model.location) as file:
                text = file.attrs.get("training_config")
            stored = json.loads(text)
        elif is_keras(model) and model.source.container == "tfjs":
            whole = json.loads(model.location.file.read_bytes())
            stored = whole["modelTopology"].get("training_config")
        elif is_keras(model):
            stored = (model.source.config or {}).get("compile_config")
    return stored if isinstance(stored, dict) else {}
