"""Load the weights of an HDF5 file that lists them by layer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sigserve.errors import ModelError
from sigserve.formats.keras import hdf5, layouts
from sigserve.formats.keras.era import Era
from sigserve.formats.keras.hdf5 import StoredWeight
from sigserve.formats.keras.source import Source
from sigserve.model import shapes
from sigserve.text import count, quoted


class _Leaf(NamedTuple):
    """A layer that holds weights itself."""

    layer: Any
    names: tuple[str, ...]
    """Its own and those of the layers around it."""
    variables: list[Any]

    @property
    def kind(self) -> str:
        own = (
            base
            for base in type(self.layer).__mro__
            if base.__module__.startswith(("keras", "tf_keras", "sigserve"))
        )
        return next(own).__name__


Sharing = list[list[StoredWeight]]
"""The stored weights of each leaf."""


def load_weights(model: Any, source: Source, era: Era, by_order: bool) -> None:
    """Layers are paired by name, or with `by_order` or other names by position, as Keras pairs them."""
    stored = {name: weights for name, weights in source.index.layers.items() if weights}
    own = stored.pop(hdf5.OWN_WEIGHTS, [])
    layers = [layer for layer in model.layers if _variables(layer)]
    if len(layers) != len(stored):
        raise ModelError(
            f"{source.file} has weights for {count(len(stored), 'layer')}, {quoted(stored, 4)}, but "
            "the model has "
            f"{len(layers)} that need them, {quoted((layer.name for layer in layers), 4)}."
        )
    by_name = not by_order and {layer.name for layer in layers} == stored.keys()
    groups = [stored[layer.name] for layer in layers] if by_name else list(stored.values())
    loader = _Loader(source, era)
    for layer, weights in zip(layers, groups, strict=True):
        loader.load(layer.name, list(_leaves(layer, (), set())), weights)
    inner = {id(variable) for layer in layers for variable in _variables(layer)}
    if rest := [variable for variable in _variables(model) if id(variable) not in inner and own]:
        loader.load(model.name, [_Leaf(model, (), rest)], own)


def _variables(layer: Any) -> list[Any]:
    return list(layer.trainable_weights + layer.non_trainable_weights)


def _leaves(layer: Any, names: tuple[str, ...], seen: set[int]) -> Iterator[_Leaf]:
    names = (*names, layer.name)
    parts = {"Bidirectional": ("forward_layer", "backward_layer"), "TimeDistributed": ("layer",)}.get(
        type(layer).__name__
    )
    inner = [getattr(layer, part) for part in parts] if parts else getattr(layer, "layers", None)
    is_container = isinstance(inner, list) and hasattr(layer, "predict")
    if id(layer) in seen or not _variables(layer):
        return
    seen.add(id(layer))
    if parts or (
        is_container
        and {id(v) for each in inner or () for v in _variables(each)} == set(map(id, _variables(layer)))
    ):
        for each in inner or ():
            yield from _leaves(each, names, seen)
    else:
        yield _Leaf(layer, names, _variables(layer))


class _Loader:
    def __init__(self, source: Source, era: Era) -> None:
        self.source = source
        self.is_theano = era.is_theano

    def load(self, name: str, leaves: list[_Leaf], stored: list[StoredWeight]) -> None:
        """Releases differ in how they order the weights of a nested model, so each order is tried."""
        with hdf5.opened(self.source.file, self.source.file) as file:
            arrays = {weight.path: file[weight.path][()] for weight in stored}
        sharings = sorted(self._sharings(leaves, stored), key=lambda sharing: -_agreement(leaves, sharing))
        for sharing in sharings:
            fitted = [
                self._fitted(leaf, [arrays[w.path] for w in own])
                for leaf, own in zip(leaves, sharing, strict=True)
            ]
            if all(each is not None for each in fitted):
                for leaf, values in zip(leaves, fitted, strict=True):
                    _assign(leaf, values or [])
                return
        wanted = _listed([getattr(variable, "shape", ()) for leaf in leaves for variable in leaf.variables])
        raise ModelError(
            f"The layer {quoted([name])} takes weights of the shapes {wanted}, but {self.source.file} has "
            f"{_listed([weight.shape for weight in stored])} for it."
        )

    def _sharings(self, leaves: list[_Leaf], stored: list[StoredWeight]) -> Iterator[Sharing]:
        if len(leaves) == 1:
            yield [stored]
            return
        yield _by_name(leaves, stored)
        is_split = self.source.has_keras_1_weights and len(stored) > sum(
            len(leaf.variables) for leaf in leaves
        )
        parts = [layouts.keras_1_parts(leaf.kind) if is_split else 1 for leaf in leaves]
        owners = [
            (number, place >= len(leaf.layer.trainable_weights), not _is_learned(variable))
            for number, leaf in enumerate(leaves)
            for place, variable in enumerate(leaf.variables)
            for _ in range(parts[number])
        ]
        # The trainable ones first; the same as if nothing were frozen; layer by layer.
        for key in (1, 2, 0) if len(owners) == len(stored) else ():
            sharing: Sharing = [[] for _ in leaves]
            for owner, weight in zip(sorted(owners, key=lambda owner: owner[key]), stored, strict=True):
                sharing[owner[0]].append(weight)
            yield sharing

    def _fitted(self, leaf: _Leaf, arrays: list[Any]) -> list[Any] | None:
        if not all(hasattr(variable, "assign") for variable in leaf.variables):
            return arrays  # a lookup table, which takes any number of words
        wanted = [tuple(variable.shape) for variable in leaf.variables]
        target = layouts.Target(leaf.kind, wanted, getattr(leaf.layer, "data_format", "") == "channels_first")
        try:
            arrays = layouts.rearranged(arrays, target, self.source.has_keras_1_weights, self.is_theano)
        except (ValueError, IndexError):
            return None
        return arrays if [array.shape for array in arrays] == wanted else None


def _is_learned(variable: Any) -> bool:
    return "moving_" not in str(getattr(variable, "name", ""))


def _assign(leaf: _Leaf, arrays: list[Any]) -> None:
    if all(hasattr(variable, "assign") for variable in leaf.variables):
        for variable, array in zip(leaf.variables, arrays, strict=True):
            variable.assign(array.astype(getattr(variable.dtype, "name", variable.dtype)))
    else:
        leaf.layer.set_weights(arrays)
    if hasattr(leaf.layer, "finalize_state"):
        leaf.layer.finalize_state()


def _is_named_for(weight: StoredWeight, leaf: _Leaf) -> bool:
    """`conv/kernel:0`, `model/conv/kernel`, or in Keras 1 `conv_W`."""
    name = leaf.names[-1]
    return f"/{name}/" in f"/{weight.name}" or bool(re.match(rf"{re.escape(name)}_[^\d/][^/]*$", weight.name))


def _by_name(leaves: list[_Leaf], stored: list[StoredWeight]) -> Sharing:
    sharing = [[weight for weight in stored if _is_named_for(weight, leaf)] for leaf in leaves]
    is_exact = sorted(weight.path for own in sharing for weight in own) == sorted(
        weight.path for weight in stored
    )
    return sharing if is_exact else [[] for _ in leaves]


def _agreement(leaves: list[_Leaf], sharing: Sharing) -> int:
    """How far the stored names bear an order out: one scope to a layer, and the right variable names."""
    score = 0
    for leaf, own in zip(leaves, sharing, strict=True):
        score += len({weight.name.rpartition("/")[0] for weight in own}) == 1
        score += sum(
            _role(w.name) == _role(getattr(v, "name", "")) for w, v in zip(own, leaf.variables, strict=False)
        )
    return score


def _role(name: str) -> str:
    return re.sub(r"(_\d+)?(:0)?$", "", name.rpartition("/")[2])


def _listed(listed: Sequence[Any]) -> str:
    described = [shapes.describe(tuple(shape)) for shape in listed]
    return ", ".join(described[:8]) + f" and {len(described) - 8} more" * (len(described) > 8)
