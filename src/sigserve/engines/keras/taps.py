"""See the outputs of a live model's layers while it is called, and put other values in their place."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from sigserve.engines.keras.libraries import tf
from sigserve.errors import ModelError
from sigserve.model import dtypes, layer_outputs
from sigserve.model.layer_outputs import LayerOutput
from sigserve.text import quoted

if TYPE_CHECKING:
    from sigserve.codecs.arrays import Array
    from sigserve.engines.keras.build import Built
    from sigserve.formats.keras.model import Choices

_FILLER_SIZE = 64


class Place(NamedTuple):
    """One call of a layer, the same each time that the model is called."""

    path: str
    order: tuple[int, ...]
    """Keras's number of the call, after those of the calls that it is in."""


class _Seen(NamedTuple):
    """What a call took and gave."""

    kind: str
    outputs: list[Any]
    reads: tuple[str, ...]


class _Frame(NamedTuple):
    """A call that has not returned yet."""

    layer: Any
    place: Place
    calls: Counter[int]


class Watch:
    """The calls of layers that were made during the last call of a model."""

    def __init__(self, model: Any, replacements: Mapping[tuple[Place, int], Any]) -> None:
        self._model, self._replacements = model, replacements
        self._thread = threading.get_ident()
        self._stack: list[_Frame] = []
        self._graph: Any = None
        self._makers: dict[int, str] = {}
        self.seen: dict[Place, _Seen] = {}

    def call(self, layer: Any, run: Any, args: Any) -> Any:
        if threading.get_ident() != self._thread or not (self._stack or layer is self._model):
            return run()
        if not self._stack:
            self.seen, self._makers, self._graph = {}, {}, tf.compat.v1.get_default_graph()
        place = self._place_of(layer) if self._stack else Place("", ())
        self._stack.append(_Frame(layer, place, Counter()))
        try:
            results = run()
        finally:
            self._stack.pop()
        # What a loop's body or a cell computes is one step, and no output of a layer.
        is_step = tf.compat.v1.get_default_graph() is not self._graph
        is_step |= any(hasattr(frame.layer, "cell") for frame in self._stack)
        outputs = tf.nest.flatten(results)
        if not place.path or is_step or not all(isinstance(each, tf.Tensor) for each in outputs):
            return results
        given = [id(each) for each in tf.nest.flatten(args)]
        for number, output in enumerate(outputs):
            if (place, number) in self._replacements:
                outputs[number] = _in_place_of(output, self._replacements[place, number])
            elif id(output) in given:  # a tensor of its own can be fed without feeding the layer before
                outputs[number] = _in_place_of(output, output)
        reads = tuple(dict.fromkeys(self._makers[each] for each in given if each in self._makers))
        self._makers.update(dict.fromkeys(map(id, outputs), place.path))
        self.seen[place] = _Seen(type(layer).__name__, outputs, reads)
        is_same = all(new is old for new, old in zip(outputs, tf.nest.flatten(results), strict=True))
        return results if is_same else tf.nest.pack_sequence_as(results, outputs)

    def _place_of(self, layer: Any) -> Place:
        """A graph of layers runs its calls by depth, and numbers them in the order of their making."""
        parent = self._stack[-1]
        number = parent.calls[id(layer)]
        parent.calls[id(layer)] += 1
        if len(layer._inbound_nodes) > 1:
            by_depth = getattr(parent.layer, "_nodes_by_depth", None) or {}
            made = {id(node): place for place, node in enumerate(layer._inbound_nodes)}
            nodes = [id(node) for depth in sorted(by_depth, reverse=True) for node in by_depth[depth]]
            places = [made[node] for node in nodes if node in made]
            number = sorted(places).index(places[number]) if number < len(places) else number
        path = f"{parent.place.path}/{layer.name}".removeprefix("/")
        return Place(path, (*parent.place.order, number))

    def places(self) -> dict[tuple[str, int], Place]:
        """By the layer's path and the number of the call."""
        by_path = defaultdict(list)
        for place in self.seen:
            by_path[place.path].append(place)
        return {(path, call): each for path, own in by_path.items() for call, each in enumerate(sorted(own))}

    def outputs(self) -> list[LayerOutput]:
        found = []
        for (path, call), place in self.places().items():
            kind, outputs, reads = self.seen[place]
            for number, tensor in enumerate(outputs):
                sizes = None if tensor.shape.rank is None else tensor.shape.as_list()
                output = LayerOutput(
                    layer=path,
                    kind=kind,
                    call=call,
                    output=number,
                    is_one_of_several=len(outputs) > 1,
                    tensor=tensor.name if tf.is_symbolic_tensor(tensor) else "",
                    dtype=dtypes.from_number(tensor.dtype.as_datatype_enum),
                    shape=None if sizes is None else tuple(-1 if size is None else size for size in sizes),
                    reads=reads,
                )
                found.append(output)
        return found


def _in_place_of(output: Any, value: Any) -> Any:
    """A mask is an attribute of its tensor."""
    copy = tf.identity(value, name="layer_output")
    if (mask := getattr(output, "_keras_mask", None)) is not None:
        copy._keras_mask = mask
    return copy


@contextlib.contextmanager
def watching(model: Any, replacements: Mapping[tuple[Place, int], Any] | None = None) -> Iterator[Watch]:
    """Use this within `explaining`. Keras has no hooks, so the `__call__` of all layers is wrapped."""
    watch = Watch(model, replacements or {})
    bases = {each.__name__: each for each in type(model).__mro__}  # a stand-in for a model has neither
    with contextlib.ExitStack() as stack:
        if layer_class := bases.get("Layer"):
            stack.enter_context(_wrapped(layer_class, watch))
        if layer_class and "Operation" in bases:  # such as `x / 2` among the layers of Keras 3
            stack.enter_context(_wrapped(bases["Operation"], watch, apart_from=(layer_class,)))
        yield watch


@contextlib.contextmanager
def _wrapped(base: Any, watch: Watch, apart_from: tuple[type, ...] = ()) -> Iterator[None]:
    original = vars(base)["__call__"]

    @functools.wraps(original)  # which also keeps AutoGraph from converting it
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self, apart_from):
            return original(self, *args, **kwargs)
        return watch.call(self, lambda: original(self, *args, **kwargs), (args, kwargs))

    base.__call__ = call
    try:
        yield
    finally:
        base.__call__ = original


def call_part(built: Built, choices: Choices, given: Mapping[str, Array]) -> dict[str, Any]:
    """Call the whole model, with the given values at the chosen layers. Returns the chosen outputs."""
    rows = next((len(value) for value in given.values() if value.ndim), 1)
    inputs = {key: _filler(spec, rows) for key, spec in built.inputs.items()}
    inner = {}
    for key, value in given.items():
        name = choices.inputs.get(key, key).removesuffix(":0")
        if name in inputs:
            inputs[name] = tf.constant(value, built.inputs[name].dtype)
        else:
            inner[choices.inputs[key]] = tf.constant(value)
    replacements = {}
    if inner:
        with watching(built.keras_model) as watch:  # tracing leaves a stateful layer as it is
            tf.function(built.__call__, autograph=False).get_concrete_function(inputs)
        replacements = {_located(watch, name): value for name, value in inner.items()}
    with watching(built.keras_model, replacements) as watch:
        results = built(inputs)
    outputs = {}
    for key, name in choices.outputs.items():
        if name.removesuffix(":0") in inputs:
            outputs[key] = inputs[name.removesuffix(":0")]
        else:
            place, number = _located(watch, name)
            outputs[key] = watch.seen[place].outputs[number]
    return outputs or results


def _located(watch: Watch, name: str) -> tuple[Place, int]:
    found = layer_outputs.find(watch.outputs(), name, "A flag")
    if found is None:
        raise ModelError(f"{quoted([name])} is no layer's output")
    return watch.places()[found.layer, found.call], found.output or 0


def _filler(spec: Any, rows: int) -> Any:
    """A value for an input that no chosen output depends on."""
    first, *others = spec.shape.as_list() or [1]
    sizes = [first or rows, *(size or _FILLER_SIZE for size in others)][: spec.shape.rank]
    return tf.fill(sizes, "a") if spec.dtype == tf.string else tf.ones(sizes, spec.dtype)
