"""The models in a TensorFlow 2 checkpoint, each as an index of Keras weights."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from sigserve.errors import Code, ModelError
from sigserve.formats.checkpoint.checkpoint_data import read_arrays
from sigserve.formats.checkpoint.object_tree import ObjectTree, StoredObject
from sigserve.formats.checkpoint.training_runs import run_name
from sigserve.formats.keras.era import TENSORFLOW
from sigserve.formats.keras.topology import unique
from sigserve.formats.keras.weight_index import OWN_WEIGHTS, Index, StoredWeight
from sigserve.model.model import Checkpoint
from sigserve.text import did_you_mean, quoted

if TYPE_CHECKING:
    from sigserve.codecs.arrays import Array

ROOT_KEY = "."
_OF_KERAS_3 = {"_functional", "_operations", "_kernel", "_embeddings", "_tracked", "_losses_override"}
# Until TensorFlow 2.1, layers kept these, and stored their configs as JSON.
_OF_EARLY_KERAS = {"_updates", "_input_map", "_callable_losses", "_eager_losses"}
_DEEPEST_KEY = 3


def key_of(model: StoredObject) -> str:
    """What `--checkpoint-key` takes to choose it."""
    return model.path or ROOT_KEY


def top_models(tree: ObjectTree) -> list[StoredObject]:
    """The root, or what a `tf.train.Checkpoint` holds under its keys."""
    if not tree.is_container:
        return [tree.root]
    models = []
    for child in tree.root.children():
        is_list = child.layers is None and all(name.isdigit() for name in child.attributes)
        if is_list and all(each.layers is not None for each in child.children()):
            models += child.children()
        elif child.is_model():
            models.append(child)
    # A model that is part of another, as the two halves of a GAN may be, is still one of its own.
    return list(dict.fromkeys(models)) or [tree.root]


def all_models(tree: ObjectTree) -> list[StoredObject]:
    """The root, and each model within it down to a few levels, outer ones first."""
    inner = [each for each in tree.root.descendants() if each.path and each.path.count("/") < _DEEPEST_KEY]
    models = [each for each in inner if each.is_model() or each in tree.root.children()]
    return [tree.root, *(each for each in models if not each.variable and each.has_variables())]


def model_at(tree: ObjectTree, key: str) -> StoredObject:
    found: StoredObject | None = tree.root
    for name in key.strip("/").split("/") if key != ROOT_KEY else ():
        if found is not None:
            found = found.attributes.get(name) or {each.name: each for each in found.children()}.get(name)
    if found is None or found.variable or not found.has_variables():
        keys = [key_of(each) for each in all_models(tree) if each.is_model()] or [ROOT_KEY]
        raise ModelError(
            f"--checkpoint-key is {quoted([key])}, but {tree.checkpoint.prefix} has no model there. "
            f"Give one of {quoted(keys, 12)}.{did_you_mean(key, keys)}",
            Code.INVALID_ARGUMENT,
        )
    return found


def index_of(tree: ObjectTree, model: StoredObject) -> Index:
    """Layers are listed by their own names, but those of a subclassed model by their attributes."""
    keys = {each.path: each.variable.key for each in model.variables() if each.variable}
    index = Index(partial(_read_values, tree.checkpoint, keys), backend=TENSORFLOW, tree=tree, objects=model)
    seen: set[StoredObject] = set()
    layers = []
    for child in _parts(model):
        own = [each for each in child.variables() if each not in seen]
        seen.update(own)
        if own or child in (model.layers or ()):
            layers.append((child, list(map(_weight, own))))
    names = unique([_layer_name(model, child, own) for child, own in layers])
    index.layers = {name: own for name, (_, own) in zip(names, layers, strict=True)}
    if own_weights := [_weight(each) for each in model.variables() if each not in seen]:
        index.layers[OWN_WEIGHTS] = own_weights
    if model.layers is not None:
        named = (name for name, own in index.layers.items() if own and name != OWN_WEIGHTS)
        index.names = [name for name in named if not name.startswith("layer-")]
    index.label = model.name or run_name(os.path.basename(tree.checkpoint.prefix))
    index.versions = _versions(tree)
    return index


def _parts(model: StoredObject) -> list[StoredObject]:
    """What it holds, other than variables. A list stands for its items."""
    parts = []
    for child in model.children():
        is_list = child.layers is None and child.attributes and all(map(str.isdigit, child.attributes))
        parts += child.children() if is_list else [child]
    return [part for part in parts if not part.variable]


def _weight(stored: StoredObject) -> StoredWeight:
    assert stored.variable
    _, name, shape, dtype = stored.variable
    return StoredWeight(stored.path, name or stored.path, shape, dtype)


def _layer_name(model: StoredObject, layer: StoredObject, weights: list[StoredWeight]) -> str:
    """A checkpoint stores no layer's name, but those of variables start with it: `lstm/lstm_cell/kernel`."""
    if layer not in (model.layers or ()):
        return layer.path.removeprefix(f"{model.path}/")
    if not weights or layer.layers is not None:
        return layer.name
    variable = layer.variables()[0]
    scopes = _weight(variable).name.split("/")[:-1]
    if not scopes or not variable.variable or not variable.variable.name:
        return layer.name
    # Before the layer's name may come those of models, and after it those of its parts.
    own = [scope for scope in scopes if not re.fullmatch(r"(sequential|functional|model)(_\d+)*", scope)]
    return own[0] if own and variable not in layer.children() else scopes[-1]


def is_from_keras_3(tree: ObjectTree) -> bool:
    return not _OF_KERAS_3.isdisjoint(tree.edge_names)


def _versions(tree: ObjectTree) -> tuple[str, str]:
    """The earliest and the latest Keras that lay their objects out like this."""
    if is_from_keras_3(tree):
        return "3.0", "3.16"
    has_configs = any(key.endswith("OBJECT_CONFIG_JSON") for key in tree.checkpoint.tensors)
    variables = [each.variable for each in tree.root.variables() if each.variable]
    recurrent = [each.name for each in variables if each.key.count("cell/recurrent_kernel/") and each.name]
    has_unnamed_cells = bool(recurrent) and not any("cell" in name for name in recurrent)
    if has_configs or has_unnamed_cells or not _OF_EARLY_KERAS.isdisjoint(tree.edge_names):
        return "2.2.4-tf", "2.2.4-tf"
    return "2.3.0-tf", "2.15"


def _read_values(
    checkpoint: Checkpoint, keys: dict[str, str], weights: Sequence[StoredWeight]
) -> list[Array]:
    return read_arrays(checkpoint, [keys[weight.path] for weight in weights])
