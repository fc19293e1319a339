"""Trace a live model, and note which tensors each call of a layer took and gave."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

from sigserve.engines.keras.build import Built
from sigserve.engines.keras.libraries import tf
from sigserve.engines.keras.stock import kinds
from sigserve.engines.keras.well_known.wrappers import Replacement, replaced
from sigserve.formats.keras.era import Era

_MOST_UNROLLED_STEPS = 100


@dataclass(eq=False)
class Call:
    """One call of a layer or a model. Its outputs are tensors that nothing else gives."""

    layer: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    """Without `training`."""
    parent: Call | None
    is_stock: bool
    is_masked: bool
    training: bool | None
    """The mode that the model forces on this call, if any."""
    outputs: Any = None
    inner: list[Call] = field(default_factory=list)
    """Every call that was made during this one, at any depth."""

    @property
    def inputs(self) -> list[Any]:
        return tensors_in((self.args, self.kwargs))

    def around(self) -> Iterator[Call]:
        """This call, and those during which it was made."""
        call: Call | None = self
        while call:
            yield call
            call = call.parent


def tensors_in(structure: Any) -> list[Any]:
    return [each for each in tf.nest.flatten(structure) if is_traced(each)]


def is_traced(value: Any) -> bool:
    return bool(tf.is_symbolic_tensor(value) or isinstance(value, tf.RaggedTensor | tf.SparseTensor))


def key_of(tensor: Any) -> Hashable:
    key: Hashable = tensor.ref() if hasattr(tensor, "ref") else id(tensor)
    return key


def mask_of(tensor: Any) -> Any:
    return getattr(tensor, "_keras_mask", None)


class Recording:
    """The graph of one call of a model in inference mode."""

    def __init__(self, built: Built, era: Era) -> None:
        self._era = era
        self._current: Call | None = None
        self.calls: list[Call] = []
        """In the order in which they began. The first is that of the model itself."""
        self.producers: dict[Hashable, Call] = {}
        self._owners: list[tuple[int, Call]] = []
        """How many ops the graph had, whenever another call became the current one."""
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, Any] = {}

        def run(*inputs: Any) -> None:
            self.inputs = dict(zip(built.inputs, inputs, strict=True))
            self.outputs = built(self.inputs)

        with contextlib.ExitStack() as undo:
            for layer in _steps_of(built.keras_model):
                method = "unpadded_call" if kinds.pads_itself(layer) else "call"
                own = vars(layer)
                if method in own:  # as in a TFOpLambda
                    undo.callback(own.__setitem__, method, own[method])
                else:
                    undo.callback(own.pop, method)
                own[method] = self._watching(layer, getattr(layer, method))
            function = tf.function(run, autograph=False).get_concrete_function(*built.inputs.values())
        self.graph = function.graph
        self._forget_idle_calls()
        self.uses = Counter(id(call.layer) for call in self.calls)
        handles = {id(each.handle): each for each in self.graph.variables}
        self.variables = {
            key_of(inside): handles[id(outside)]
            for outside, inside in self.graph.captures
            if id(outside) in handles
        }
        self.constants = {
            key_of(inside): outside.numpy()
            for outside, inside in self.graph.captures
            if outside.dtype not in (tf.resource, tf.variant)
        }

    def _forget_idle_calls(self) -> None:
        """Keras calls some layers once more, only to learn the masks or the shapes of their outputs."""
        needed: set[Hashable] = set()
        pending = tensors_in(self.outputs)
        while pending:
            tensor = pending.pop()
            if key_of(tensor) not in needed:
                needed.add(key_of(tensor))
                parts = tf.nest.flatten(tensor, expand_composites=True)
                pending += [source for part in parts for source in part.op.inputs]

        def is_needed(call: Call) -> bool:
            outputs = tf.nest.flatten(tensors_in(call.outputs), expand_composites=True)
            return call.parent is None or any(key_of(each) in needed for each in outputs)

        self.idle = [call for call in self.calls if not is_needed(call)]
        self.calls = list(filter(is_needed, self.calls))
        for call in self.calls:
            call.inner = list(filter(is_needed, call.inner))

    def owner(self, op: Any) -> Call:
        """The innermost call during which the op was made."""
        place = self.graph.get_operations().index(op)
        return next((call for start, call in reversed(self._owners) if start <= place), self.calls[0])

    def function(self, name: str, arguments: Sequence[Any]) -> Any:
        """The graph of a function that the model calls with these tensors."""
        stored = next(
            each for each in self.graph.as_graph_def().library.function if each.signature.name == name
        )
        with self.graph.as_default():
            return function_def_to_graph(stored, input_shapes=[each.shape for each in arguments])

    def _watching(self, layer: Any, original: Any) -> Any:
        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._current and self._current.is_stock:
                return original(*args, **kwargs)
            call = self._begin(layer, args, kwargs)
            is_apart = call.is_stock and not kinds.has_stock_activation(layer) and "activation" in vars(layer)
            try:
                with replaced([(layer, "activation", tf.identity)] if is_apart else _unrolling(call)):
                    call.outputs = tf.nest.map_structure(_copy, original(*call.args, **kwargs))
            finally:
                self._enter(call.parent)
            self.producers |= dict.fromkeys(map(key_of, tensors_in(call.outputs)), call)
            return layer.activation(call.outputs) if is_apart else call.outputs

        return tf.autograph.experimental.do_not_convert(watched)

    def _begin(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        parent = self._current
        masks = [mask_of(each) for each in tensors_in(args)] + tensors_in(kwargs.get("mask"))
        is_masked = any(mask is not None for mask in masks)
        training = True if kwargs.get("training") is True else None
        if self._is_kept_in_inference(layer) or (parent and parent.training is False):
            training = False
        named = {key: value for key, value in kwargs.items() if key != "training" and value is not None}
        is_stock = kinds.is_stock(layer, is_masked or _is_given_mask(layer, args, kwargs))
        is_stock = is_stock and not kinds.has_open_steps(layer, args)
        if not is_stock:  # so that each input is a tensor of its own, at which a nested model can start
            args = tf.nest.map_structure(_copy, args)
        call = Call(layer, args, named, parent, is_stock, is_masked, training)
        for outer in parent.around() if parent else ():
            outer.inner.append(call)
        self.calls.append(call)
        self._enter(call)
        return call

    def _enter(self, call: Call | None) -> None:
        self._current = call
        if call:
            self._owners.append((tf.compat.v1.get_default_graph().version, call))

    def _is_kept_in_inference(self, layer: Any) -> bool:
        """As in `base(x, training=False)`. Keras 3 stores that for calls which never said so, too."""
        nodes = layer._inbound_nodes
        if self._era.is_keras_3:
            stored = [node.arguments.kwargs for node in nodes] if kinds.is_model(layer) else []
            return self._era.release >= (3, 16) and any(each.get("training") is False for each in stored)
        return any(node.call_kwargs.get("training") is False for node in nodes)


def _unrolling(call: Call) -> list[Replacement]:
    """Keras 3 stores no loop but those of its own layers, so any other recurrent layer runs step by step."""
    layer = call.layer
    if call.is_stock or not hasattr(layer, "unroll") or layer.stateful:
        return []
    steps = call.inputs[0].shape[0 if getattr(layer, "time_major", False) else 1]
    if steps is None or steps > _MOST_UNROLLED_STEPS:
        return []
    settings = {"unroll": True, "_could_use_gpu_kernel": False}
    return [(layer, name, value) for name, value in settings.items() if hasattr(layer, name)]


def _is_given_mask(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    is_softmax = kinds.library_class(layer).__name__ == "Softmax"
    return bool(tensors_in(args[1:] if is_softmax else kwargs.get("attention_mask")))


def _steps_of(model: Any) -> list[Any]:
    layers = list(model._flatten_layers())
    operations = [each for layer in layers for each in getattr(layer, "operations", ())]
    return list({id(each): each for each in (*layers, *operations)}.values())


def _copy(value: Any) -> Any:
    if not is_traced(value):
        return value
    copy = tf.identity(value)
    if mask_of(value) is not None:
        copy._keras_mask = mask_of(value)
    return copy
