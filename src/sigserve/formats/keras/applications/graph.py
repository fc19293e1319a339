"""A network as a graph of layers, with the shapes of their outputs and weights, and its config."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from sigserve.formats.keras import layer_types
from sigserve.formats.keras.from_script import layer_weights
from sigserve.formats.keras.lambdas.expression import TensorType

if TYPE_CHECKING:
    from sigserve.formats.keras.topology import Entry

Shape = tuple[int, ...]


@dataclass(eq=False)
class Layer:
    """A layer with its one call. While a network is traced, it also stands for the layer's output."""

    kind: str
    settings: dict[str, Any]
    inputs: list[Layer]
    name: str = ""
    """Empty where Keras would number the layer, as in `conv2d_3`."""
    parts: list[Layer] = field(default_factory=list)
    """The layers of a Sequential."""
    shape: tuple[Any, ...] = ()

    def infer_shape(self) -> None:
        if self.kind == "InputLayer":
            self.shape = tuple(self.settings["batch_input_shape"])
        elif self.parts:
            self.shape = self.parts[-1].shape
        elif self.kind == "LayerScale":
            self.shape = self.inputs[0].shape
        else:
            given = [TensorType(each.shape, "float32") for each in self.inputs]
            self.shape = layer_types.output_of(self.kind, self.settings, given).shape

    def weight_shapes(self) -> list[Shape]:
        """In the order of Keras."""
        if self.parts or not self.inputs:
            return [shape for part in self.parts for shape in part.weight_shapes()]
        if self.kind == "LayerScale":
            return [(self.shape[-1],)]
        given = [TensorType(self.inputs[0].shape, "float32")]
        return cast(list[Shape], layer_weights.weight_shapes(self.kind, self.settings, given))


def default_name(kind: str) -> str:
    """What Keras calls the first layer of a class."""
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", kind)
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def in_model_order(layers: list[Layer]) -> list[Layer]:
    """The order of `model.layers`, by which Keras stores weights. `layers` ends with the output.

    The layer that is farthest from the output comes first. Among equals, it is the first that a depth-first
    search from the output meets.
    """
    met: dict[Layer, int] = {}
    pending = [layers[-1]]
    while pending:
        layer = pending.pop()
        if layer not in met:
            met[layer] = len(met)
            pending += reversed(layer.inputs)
    depths = dict.fromkeys(layers, 0)
    for layer in reversed(layers):
        for source in layer.inputs if layer in met else ():
            depths[source] = max(depths[source], depths[layer] + 1)
    return sorted(met, key=lambda layer: (-depths[layer], met[layer]))


@dataclass
class Graph:
    """The layers in the order in which they were made, from the input to the output."""

    name: str
    layers: list[Layer]

    def __getitem__(self, name: str) -> Layer:
        return next(layer for layer in self.layers if layer.name == name)

    def of_kind(self, *kinds: str) -> list[Layer]:
        return [layer for layer in self.layers if layer.kind in kinds]

    def readers_of(self, source: Layer) -> list[Layer]:
        return [layer for layer in self.layers if source in layer.inputs]

    def weight_shapes(self) -> list[Shape]:
        return [shape for layer in self.layers for shape in layer.weight_shapes()]

    def insert_after(self, source: Layer, kind: str, settings: dict[str, Any], name: str = "") -> Layer:
        added = Layer(kind, settings, [source], name)
        added.infer_shape()
        self._redirect(source, added)
        self.layers.insert(self.layers.index(source) + 1, added)
        return added

    def remove(self, layer: Layer) -> None:
        self._redirect(layer, layer.inputs[0])
        self.layers.remove(layer)

    def _redirect(self, old: Layer, new: Layer) -> None:
        for reader in self.readers_of(old):
            reader.inputs = [new if each is old else each for each in reader.inputs]

    def config(self, taken: Counter[str]) -> Entry:
        """As `to_json` gives it. `taken` counts the default names that have been given out so far."""
        used = {layer.name for layer in self.layers}
        for layer in self.layers:
            stem = "input" if layer.kind == "InputLayer" else default_name(layer.kind)
            while not layer.name:
                number = taken[stem] + (stem == "input")  # inputs are counted from 1
                taken[stem] += 1
                proposal = f"{stem}_{number}" if number else stem
                layer.name = "" if proposal in used else proposal
        entries = []
        for layer in in_model_order(self.layers):
            call: list[Any] = [[source.name, 0, 0, {}] for source in layer.inputs]
            entries.append({**_entry(layer), "name": layer.name, "inbound_nodes": [call] if call else []})
        ends = {
            "input_layers": [[self.layers[0].name, 0, 0]],
            "output_layers": [[self.layers[-1].name, 0, 0]],
        }
        return {"class_name": "Functional", "config": {"name": self.name, "layers": entries, **ends}}


def _entry(layer: Layer) -> Entry:
    settings = {"name": layer.name, **layer.settings}
    if layer.kind != "InputLayer":
        settings["trainable"] = True
    if layer.parts:
        shape = [None, None, None, layer.inputs[0].shape[-1]]
        start = Layer("InputLayer", {"batch_input_shape": shape}, [], f"{layer.parts[0].name}_input")
        settings["layers"] = [_entry(part) for part in (start, *layer.parts)]
    return {"class_name": layer.kind, "config": settings}
