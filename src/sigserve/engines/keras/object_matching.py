"""Match the variables of a live model with those of an object in a checkpoint.

TensorFlow's own matching goes by exact names of attributes, which differ between releases of Keras, and it
is silent about what it leaves out.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from sigserve.engines.keras.libraries import tf
from sigserve.formats.checkpoint.object_tree import StoredObject
from sigserve.text import count, quoted


class Matching:
    """Pairs each of the `needed` variables of `model` with one below `stored`, as far as that can be done."""

    def __init__(self, stored: StoredObject, model: Any, needed: Sequence[Any]) -> None:
        self.stored = stored
        self._model = model
        self.needed = {id(variable): variable for variable in needed}
        self.pairs: dict[int, StoredObject] = {}
        """By the id of the live variable."""
        self.conflicts: list[str] = []
        """Signs that the model is another one than was saved, each as a clause."""
        self._used: set[StoredObject] = set()
        self._visited: set[tuple[StoredObject, int]] = set()
        self._pair(stored, model)

    @property
    def missing(self) -> list[Any]:
        return [variable for key, variable in self.needed.items() if key not in self.pairs]

    @property
    def unused(self) -> list[StoredObject]:
        return self.unused_in(self.stored)

    def unused_in(self, stored: StoredObject) -> list[StoredObject]:
        """Single numbers are left out: they are counters and settings of the training."""
        return [each for each in self._unused_below(stored) if _shape(each)]

    @property
    def is_complete(self) -> bool:
        return not self.missing and not self.conflicts

    def take_from_optimizer(self, trained: Sequence[StoredObject], trainable: Sequence[Any]) -> None:
        """Keras 3 saves no layer that is kept in a list, but its optimizer lists what it trains."""
        if list(map(_shape, trained)) != [tuple(variable.shape) for variable in trainable]:
            return
        pairs = list(zip(trained, trainable, strict=True))
        if all(self.pairs.get(id(variable), stored) is stored for stored, variable in pairs):
            for stored, variable in pairs:
                self._record(stored, variable)
            self._pair_rest(self.stored, self._model)

    def _pair(self, stored: StoredObject, live: Any) -> None:
        if (stored, id(live)) in self._visited:
            return
        self._visited.add((stored, id(live)))
        if stored.variable:
            self._record(stored, live)
            return
        layers = _graph_layers(live)
        weighted = [layer for layer in layers or () if self._variables(layer)]
        if stored.layers is None and len(weighted) == 1 and _is_same_class(stored, weighted[0]):
            self._pair(stored, weighted[0])  # a subclassed model, as the one layer of a graph
            return
        attributes = _attributes(live)
        for name, child in stored.attributes.items():
            for spelling in (name, name.lstrip("_"), f"_{name}"):
                if spelling in attributes and child.has_variables():
                    self._pair(child, attributes[spelling])
                    break
        if stored.layers is not None and layers is not None:
            self._pair_layers(stored, live, weighted)
        else:
            self._pair_rest(stored, live)

    def _pair_layers(self, stored: StoredObject, live: Any, weighted: list[Any]) -> None:
        """By position, as TensorFlow does."""
        every = stored.layers or []
        own = [layer for layer in dict.fromkeys(every) if layer.has_variables()]
        if len(own) < len(weighted) and len(every) == len(_operations(live)):
            own, weighted = every, _operations(live)  # Keras 3 has left out all that some layer holds
        if len(own) != len(weighted):
            place = f"its {quoted([stored.path])}" if stored is not self.stored else "it"
            found = count(len(own), "layer")
            self.conflicts.append(f"{place} has weights for {found}, where the model has {len(weighted)}")
            return
        for stored_layer, layer in zip(own, weighted, strict=True):
            self._pair(stored_layer, layer)
        for stored_layer in own:
            if extra := [each.path for each in self.unused_in(stored_layer)]:
                self.conflicts.append(f"the model's layer has no place for {quoted(extra, 4)}")

    def _pair_rest(self, stored: StoredObject, live: Any) -> None:
        """Where attributes are named otherwise: by the variables' names, or by unmistakable shapes."""
        missing = [variable for variable in self._variables(live) if id(variable) not in self.pairs]
        unused = self._unused_below(stored)
        if not missing or not unused:
            return
        names, stored_names = list(map(name_of, missing)), {_name(each): each for each in unused}
        is_distinct = len(set(names)) == len(names) and len(stored_names) == len(unused)
        if is_distinct and stored_names.keys() >= set(names):
            for name, variable in zip(names, missing, strict=True):
                self._record(stored_names[name], variable)
        elif stored.is_model():
            self._pair_leaves(stored, live)
        elif list(map(_shape, unused)) == [tuple(variable.shape) for variable in missing]:
            for each, variable in zip(unused, missing, strict=True):  # one layer's, in the order of making
                self._record(each, variable)

    def _pair_leaves(self, stored: StoredObject, live: Any) -> None:
        """Pair each layer whose variables have shapes that no other layer's have."""
        below = (each for each in stored.descendants() if not each.variable and not each.is_model())
        stored_leaves = [each for each in below if self._unused_below(each)]
        layers = live._flatten_layers() if hasattr(live, "_flatten_layers") else ()
        leaves = [each for each in layers if self._is_unpaired_leaf(each)]
        by_shapes = _grouped(stored_leaves, lambda leaf: tuple(sorted(map(_shape, leaf.variables()))))
        for shapes, group in _grouped(leaves, self._shapes).items():
            if len(group) == len(by_shapes[shapes]) == 1:
                self._pair(by_shapes[shapes][0], group[0])

    def _shapes(self, layer: Any) -> Hashable:
        return tuple(sorted(tuple(variable.shape) for variable in self._variables(layer)))

    def _is_unpaired_leaf(self, layer: Any) -> bool:
        is_leaf = not any(map(self._variables, layer._flatten_layers(include_self=False)))
        return is_leaf and any(id(variable) not in self.pairs for variable in self._variables(layer))

    def _record(self, stored: StoredObject, variable: Any) -> None:
        if id(variable) not in self.needed:
            return
        self._used.add(stored)
        earlier = self.pairs.setdefault(id(variable), stored)
        subject = quoted([name_of(variable)])
        if earlier is not stored:
            self.conflicts.append(f"it has both {quoted([earlier.path, stored.path])} for {subject}")
        elif None in tuple(variable.shape):  # it takes any size, as the idf weights of a vocabulary do
            return
        elif _shape(stored) != tuple(variable.shape):
            shapes = f"{_shape(stored)}, where {subject} has {tuple(variable.shape)}"
            self.conflicts.append(f"its {quoted([stored.path])} has the shape {shapes}")

    def _unused_below(self, stored: StoredObject) -> list[StoredObject]:
        return [each for each in stored.variables() if each not in self._used]

    def _variables(self, live: Any) -> list[Any]:
        return [variable for variable in variables_of(live) if id(variable) in self.needed]


def variables_of(live: Any) -> list[Any]:
    """Those of a Keras layer, a `tf.Module`, an object from a SavedModel, or a list or dictionary of them."""
    if hasattr(live, "trainable_weights") and hasattr(live, "weights"):
        found = list(live.weights)
    elif isinstance(live, list | tuple | Mapping):
        found = [variable for item in _attributes(live).values() for variable in variables_of(item)]
    elif hasattr(live, "assign"):
        found = [live]
    elif hasattr(live, "_trackable_children"):
        found = tf.train.TrackableView(live).descendants()
    else:
        found = []
    return list({id(each): each for each in found if hasattr(each, "assign")}.values())


def name_of(variable: Any) -> str:
    return str(getattr(variable, "path", None) or variable.name).removesuffix(":0")


def _name(stored: StoredObject) -> str:
    return stored.variable.name if stored.variable else ""


def _shape(stored: StoredObject) -> tuple[int, ...]:
    return stored.variable.shape if stored.variable else ()


def _grouped(items: Sequence[Any], key: Callable[[Any], Hashable]) -> dict[Hashable, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _attributes(live: Any) -> dict[str, Any]:
    """What the object holds, by each name under which a checkpoint may have it."""
    if isinstance(live, Mapping):
        return {str(key): value for key, value in live.items()}
    if isinstance(live, list | tuple):
        return {str(place): item for place, item in enumerate(live)}
    by_layer_name = {layer.name: layer for layer in _graph_layers(live) or () if hasattr(layer, "name")}
    # `add_weight` of Keras 2 tracks a variable under its own name, whatever attribute gets it.
    tracked = tf.train.TrackableView.children(live) if hasattr(live, "_trackable_children") else {}
    return {**by_layer_name, **getattr(live, "__dict__", {}), **tracked}


def _graph_layers(live: Any) -> list[Any] | None:
    """The layers of a Sequential or functional model; None for any other object."""
    if any(cls.__name__ in ("Sequential", "Functional") for cls in type(live).__mro__):
        layers = list(live.layers)
    else:  # in a SavedModel, they are attributes
        own = getattr(live, "__dict__", {})
        layers = [own[f"layer-{place}"] for place in range(len(own)) if f"layer-{place}" in own]
        if not layers:
            return None
    return list({id(layer): layer for layer in layers}.values())


def _operations(live: Any) -> list[Any]:
    """The steps of a model of Keras 3, among which are its inputs and its bare operations."""
    return list(getattr(getattr(live, "_functional", None) or live, "_operations", ()))


def _is_same_class(stored: StoredObject, layer: Any) -> bool:
    """Whether the layer has the attributes under which the object holds its variables."""
    attributes = _attributes(layer)
    named = [child for name, child in stored.attributes.items() if name in attributes]
    return any(child.has_variables() for child in named)
