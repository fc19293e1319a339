"""Put the new model together, by making the recorded calls again on symbolic tensors."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from sigserve.engines.keras.libraries import tf
from sigserve.engines.keras.stock import calls, kinds, operations
from sigserve.engines.keras.stock.folding import Folder, Sizes, is_known
from sigserve.engines.keras.stock.layers import Layers
from sigserve.engines.keras.stock.recording import Call, Recording, is_traced, key_of, tensors_in
from sigserve.engines.keras.stock.refusal import Inexpressible
from sigserve.engines.keras.stock.shaping import keras, matrix_shape, ops
from sigserve.text import one_line, shorten

# Keras 2 made one of these for each op that was applied to a layer's output.
_OP_LAYERS = {"TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"}


class Assembly:
    """What the graphs of a model and of its nested models share."""

    def __init__(self, recording: Recording, layers: Layers) -> None:
        self.recording, self.layers, self.folder = recording, layers, Folder()
        self.models: dict[int, Any] = {}
        """The nested models, by the id of the live layer."""
        self.holders: dict[int, Any] = {}
        """The Embedding that keeps each weight of a custom layer, by the id of the variable."""
        self._forces_training = any(
            call.training and call.is_stock and kinds.heeds_mode(call.layer) for call in recording.calls
        )
        self.followed: dict[str, Any] = {}
        """The live layers that became operations, by name."""
        layers.names.reserved |= {*recording.inputs, *(call.layer.name for call in recording.calls)}

    def model(self) -> Any:
        top = self.recording.calls[0]
        keys = {key_of(tensor): key for key, tensor in self.recording.inputs.items()}
        origins = {key_of(each): _origin(each) for each in tensors_in(top.args)}
        inputs = {key: self._input(origin, keys[key_of(origin)]) for key, origin in origins.items()}
        model = self.model_of(top, inputs, list(self.recording.outputs))
        self.layers.copy_weights()
        self._freeze()
        return model

    def _input(self, tensor: Any, name: str) -> Any:
        name = self.layers.names.allowed(name)
        return keras.Input(batch_shape=tuple(tensor.shape), dtype=tensor.dtype.name, name=name)

    def model_of(self, call: Call, starts: dict[Hashable, Any], output_names: Sequence[str] = ()) -> Any:
        graph = _Graph(self, call, starts)
        ends = [graph.tensor_for(each) for each in tensors_in(call.outputs)]
        for number, name in enumerate(output_names):
            if kinds.is_operation(ends[number]._keras_history.operation):
                ends[number] = graph.named(ends[number], name)
        graph.name_operations(ends)
        inputs = tf.nest.map_structure(lambda each: starts[key_of(each)], call.args[0])
        outputs = tf.nest.pack_sequence_as(call.outputs, ends)
        model = keras.Model(
            _unwrapped(inputs), _unwrapped(outputs), name=self.layers.names.allowed(call.layer.name)
        )
        if kinds.library_class(call.layer).__name__ == "Sequential" and _is_chain(model):
            return keras.Sequential(model.layers, name=model.name)
        return model

    def stored_mode(self, call: Call) -> bool | None:
        """In Keras 3.16, the mode that is stored with one call also holds for the calls after it.

        So inference mode is not stored: such noise is left out, and such a BatchNormalization is frozen.
        Training mode must be, and then every other layer that heeds the mode needs its own.
        """
        if not kinds.heeds_mode(call.layer) or not self._forces_training:
            return None
        return bool(call.training)

    def nested(self, call: Call, shapes: Sequence[Any]) -> Any:
        """The model for a call that `stays_nested`, or the TimeDistributed around one."""
        if id(call.layer) in self.models:
            return self.models[id(call.layer)]
        if kinds.library_class(call.layer).__name__ == "TimeDistributed" and call.inner:
            step = self.nested(call.inner[0], [(None, *shape[2:]) for shape in shapes])
            made = keras.layers.TimeDistributed(step, name=self.layers.names.allowed(call.layer.name))
        else:
            starts = {}
            for traced, shape in zip(call.inputs, shapes, strict=True):
                name = self.layers.names.free(f"{call.layer.name}_input")
                starts[key_of(traced)] = keras.Input(batch_shape=shape, dtype=traced.dtype.name, name=name)
            made = self.model_of(call, starts)
        self.models[id(call.layer)] = made
        return made

    def stays_nested(self, call: Call) -> bool:
        """Otherwise its layers join those around it. No mask enters a model, and none shares a layer."""
        if call.is_stock or call.is_masked or tensors_in((call.args[1:], call.kwargs)):
            return False
        if not all(map(is_traced, tf.nest.flatten((call.args[:1], call.outputs)))) or not call.args:
            return False
        if kinds.library_class(call.layer).__name__ == "TimeDistributed" and call.inner:
            if kinds.has_open_steps(call.layer, call.args):
                return False
            step = call.inner[0]
            is_traced_here = step.inputs[0].graph is self.recording.graph  # and not in a loop
            return is_traced_here and kinds.is_model(step.layer) and self.stays_nested(step)
        if not kinds.is_model(call.layer) and not call.layer.weights:
            return False
        own = [each for each in self.recording.calls if each.layer is call.layer]
        inner = Counter(id(each.layer) for outer in own for each in outer.inner)
        is_alike = len({(str([x.shape for x in each.inputs]), each.is_masked) for each in own}) == 1
        return is_alike and all(self.recording.uses[layer] == uses for layer, uses in inner.items())

    def _freeze(self) -> None:
        """A layer is frozen if it says so, or if any layer around it does."""
        for call in self.recording.calls:
            if kinds.is_operation(call.layer):
                continue
            if id(call.layer) in self.models and not call.layer.trainable:
                self.models[id(call.layer)].trainable = False
            is_frozen = not all(each.layer.trainable for each in call.around())
            is_frozen |= (
                call.training is False and kinds.library_class(call.layer).__name__ == "BatchNormalization"
            )
            for layer in call.layer._flatten_layers() if call.is_stock else ():
                if id(layer) in self.layers.made and (is_frozen or not layer.trainable):
                    self.layers.made[id(layer)][1].trainable = False


class _Graph:
    """The new tensors of one model."""

    def __init__(self, assembly: Assembly, own: Call, starts: dict[Hashable, Any]) -> None:
        self._assembly, self._recording, self._own = assembly, assembly.recording, own
        self._values: dict[Hashable, Any] = {**assembly.recording.constants, **starts}
        self._names = {each.name for each in starts.values()}
        self._layers: set[int] = set()
        self._nested: dict[Call, bool] = {}

    def tensor_for(self, traced: Any) -> Any:
        """As `value_of`, with a constant made into a tensor."""
        value = self.value_of(traced)
        if isinstance(value, Sizes):
            raise Inexpressible("gives the size of a tensor", self._recording.owner(traced.op).layer.name)
        return ops.add(self._zero(traced.dtype.name), value) if is_known(value) else value

    def value_of(self, wanted: Any) -> Any:
        pending = [wanted]  # a deep network would pass Python's limit on recursion
        while pending:
            traced = pending[-1]
            if key_of(traced) in self._values:
                pending.pop()
            elif missing := [each for each in self._sources(traced) if key_of(each) not in self._values]:
                pending += reversed(missing)
            else:
                with self._blaming(traced):
                    self._compute(traced)
        return self._values[key_of(wanted)]

    def _whole_call(self, traced: Any) -> Call | None:
        """The call that gave the tensor, if it becomes one call of a layer or a model."""
        call = self._recording.producers.get(key_of(traced))
        if call is None or call.is_stock:
            return call
        if call not in self._nested:
            self._nested[call] = call is not self._own and self._assembly.stays_nested(call)
        return call if self._nested[call] else None

    def _sources(self, traced: Any) -> list[Any]:
        if call := self._whole_call(traced):
            return tensors_in(calls.arguments(call)) if call.is_stock else call.inputs
        return list(traced.op.inputs) if hasattr(traced, "op") else []

    @contextlib.contextmanager
    def _blaming(self, traced: Any) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Keras refuses arguments with errors of every kind
            is_in_function = getattr(traced, "graph", self._recording.graph) is not self._recording.graph
            if is_in_function or (isinstance(error, Inexpressible) and error.layer):
                raise
            call = self._recording.producers.get(key_of(traced)) or self._recording.owner(traced.op)
            words = one_line(shorten(" ".join(str(error).split()), 300)).rstrip(".")
            reason = error.reason if isinstance(error, Inexpressible) else f"fails in Keras 3 ({words})"
            raise Inexpressible(reason, call.layer.name) from error

    def _compute(self, traced: Any) -> None:
        if call := self._whole_call(traced):
            results = self._call(call)
            self._values |= zip(map(key_of, tensors_in(call.outputs)), tf.nest.flatten(results), strict=True)
            return
        if not hasattr(traced, "op") or isinstance(traced, tf.SparseTensor):
            raise Inexpressible("computes with a ragged or sparse tensor")
        op = traced.op
        inputs = [self._values[key_of(each)] for each in op.inputs]
        if key_of(traced) in self._recording.variables:
            results = [self._weight(self._recording.variables[key_of(traced)], traced)]
        elif op.type in ("PartitionedCall", "StatefulPartitionedCall"):
            results = self._results_of(op, "f", op.inputs)
        elif op.type in ("If", "StatelessIf"):
            results = self._chosen(op, inputs[0])
        elif op.type in operations.COPIES or op.type == "ReadVariableOp":
            results = [self._ending(traced, inputs[0])] if len(inputs) == 1 else inputs
        else:
            results = self._assembly.folder.fold(op, inputs) or operations.translate(op, inputs)
        self._values |= zip(map(key_of, op.outputs), results, strict=True)

    def _results_of(self, op: Any, attribute: str, arguments: Sequence[Any]) -> list[Any]:
        """Of the function that an attribute of the op names."""
        body = self._recording.function(op.get_attr(attribute).name, arguments)
        self._values |= zip(map(key_of, body.inputs), map(self.value_of, arguments), strict=True)
        return list(map(self.value_of, body.outputs))

    def _chosen(self, op: Any, condition: Any) -> list[Any]:
        """Keras 3 cannot store a branch, so both sides are computed."""
        if is_known(condition):
            return self._results_of(op, "then_branch" if condition else "else_branch", op.inputs[1:])
        sides = [self._results_of(op, name, op.inputs[1:]) for name in ("then_branch", "else_branch")]
        if any(first.shape != second.shape for first, second in zip(*sides, strict=True)):
            raise Inexpressible("chooses between tensors of different shapes")
        return [ops.where(condition, *pair) for pair in zip(*sides, strict=True)]

    def _call(self, call: Call) -> Any:
        assembly = self._assembly
        if call.is_stock:
            if call.training is False and kinds.is_noise(call.layer):
                return self.tensor_for(call.args[0])
            made = self._placed(assembly.layers.counterpart(call.layer))
            return calls.call_again(call, made, self.tensor_for, assembly.stored_mode(call))
        inputs = tf.nest.map_structure(self.tensor_for, call.args[0])
        nested = assembly.nested(call, [each.shape for each in tf.nest.flatten(inputs)])
        return self._placed(nested)(_unwrapped(inputs))

    def _placed(self, layer: Any) -> Any:
        """The layers of models that are no longer nested may have had the same names."""
        if id(layer) not in self._layers:
            if layer.name in self._names:
                layer.name = self._assembly.layers.names.free(layer.name)
            self._layers.add(id(layer))
            self._names.add(layer.name)
        return layer

    def name_operations(self, ends: Sequence[Any]) -> None:
        """Keras has numbered them, with no regard for the names of the model's own layers."""
        pending = list(ends)
        seen = set(map(id, pending))
        while pending:
            operation, node, _ = pending.pop()._keras_history
            sources = operation._inbound_nodes[node].input_tensors
            if sources and id(operation) not in self._layers:
                operation.name = self._assembly.layers.names.free(operation.name)
                self._layers.add(id(operation))
            pending += [each for each in sources if id(each) not in seen]
            seen.update(map(id, sources))

    def _ending(self, traced: Any, value: Any) -> Any:
        """A layer that became operations ends in an Identity of its name, for `get_layer` to find."""
        call = self._recording.producers.get(key_of(traced))
        if call is None or not isinstance(value, keras.KerasTensor):
            return value
        kind = kinds.library_class(call.layer).__name__
        if kind in _OP_LAYERS or kind in ("Functional", "Sequential"):
            return value
        self._assembly.followed[call.layer.name] = call.layer
        return value if call is self._own else self.named(value, call.layer.name)

    def named(self, tensor: Any, name: str) -> Any:
        layer = keras.layers.Identity(name=self._assembly.layers.names.allowed(name), autocast=False)
        if tensor.dtype.startswith(("float", "bfloat")):
            layer.dtype_policy = tensor.dtype
        return self._placed(layer)(tensor)

    def _zero(self, dtype: str) -> Any:
        """Keras keeps only what depends on the inputs."""
        tensors = (each for each in self._values.values() if isinstance(each, keras.KerasTensor))
        anchor = next((each for each in tensors if each.dtype != "string"), None)
        if anchor is None:
            raise Inexpressible("does not depend on any number that the model is given")
        return ops.sum(ops.zeros_like(anchor, dtype))

    def _weight(self, variable: Any, traced: Any) -> Any:
        """No stock layer is a bare weight, but an Embedding that is asked for all of its rows is one."""
        if not variable.dtype.is_floating:
            return np.asarray(variable.numpy())
        shape, holders = tuple(variable.shape), self._assembly.holders
        rows, columns = matrix_shape(shape)
        if id(variable) not in holders:
            owner = self._recording.owner(traced.consumers()[0])
            own_name = variable.name.removesuffix(":0").rpartition("/")[2]
            name = self._assembly.layers.names.free(f"{owner.layer.name}_{own_name}")
            holder = keras.layers.Embedding(rows, columns, dtype=variable.dtype.name, name=name)
            holder.build()
            holder.set_weights([variable.numpy().reshape(rows, columns)])
            trained = self._recording.calls[0].layer.trainable_weights
            holder.trainable = any(variable is getattr(each, "_value", each) for each in trained)
            holders[id(variable)] = holder
        table = self._placed(holders[id(variable)])(
            ops.add(self._zero("int32"), np.arange(rows, dtype="int32"))
        )
        return table if table.shape == shape else ops.reshape(table, shape)


def _origin(tensor: Any) -> Any:
    """The model's input that this one is a copy of."""
    while tensor.op.inputs:
        tensor = tensor.op.inputs[0]
    return tensor


def _unwrapped(structure: Any) -> Any:
    """Plain containers for those that Keras 2 tracks, and no list around a single tensor."""
    if isinstance(structure, dict):
        return {key: _unwrapped(each) for key, each in structure.items()}
    if isinstance(structure, list | tuple):
        return _unwrapped(structure[0]) if len(structure) == 1 else list(map(_unwrapped, structure))
    return structure


def _is_chain(model: Any) -> bool:
    nodes = [node for each in model.operations[1:] for node in each._inbound_nodes]
    is_simple = all(len(node.input_tensors) == len(node.outputs) == 1 for node in nodes)
    has_mode = any(node.arguments.kwargs.get("training") is not None for node in nodes)
    return is_simple and not has_mode and len(nodes) + 1 == len(model.layers) == len(model.operations) > 1
