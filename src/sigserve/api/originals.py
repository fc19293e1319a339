"""Run a model as it was stored, for a repair to be held against."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from sigserve.api.agreement import Outputs
from sigserve.api.trial import TIMEOUT
from sigserve.codecs import arrays, tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.doctor.overrides import Overrides
from sigserve.engines import runtime
from sigserve.engines.open import open_runner
from sigserve.engines.runner import Runner
from sigserve.errors import ModelError
from sigserve.formats.keras.model import KerasModel
from sigserve.formats.read import read_model
from sigserve.model import tensors, traced
from sigserve.model.graph import Tensor, data_inputs
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.protos.serving import ConfigProto
from sigserve.text import shorten

Reference = Callable[[Signature, Mapping[str, Array]], Outputs]
"""Answers for a signature of the repaired model. Raises SigserveError where it cannot."""


class Original:
    """The stored graph, unedited, told by hand which tensors to feed and fetch."""

    def __init__(self, repaired: Model, overrides: Overrides) -> None:
        self._repaired = repaired
        self._stored = dataclasses.replace(
            read_model(repaired.location, overrides.tags),
            op_modules=repaired.op_modules,
            op_libraries=repaired.op_libraries,
        )
        self._runner: Runner | None = None
        self._objects: Any = None

    def __call__(self, signature: Signature, inputs: Mapping[str, Array]) -> Outputs:
        if isinstance(self._repaired, KerasModel):
            return self._by_layers(self._repaired, inputs)
        try:
            return self._by_session(signature, inputs)
        except ModelError:
            if not self._stored.meta_graph.HasField("object_graph_def"):
                raise
        return self._by_objects(signature, inputs)

    def _by_session(self, signature: Signature, inputs: Mapping[str, Array]) -> Outputs:
        stored, graph = self._stored, self._repaired.graph
        if not self._has_tensors_of(signature):
            raise ModelError("it does not have the tensors that the repaired signature names")
        if self._runner is None:
            stored.meta_graph.ClearField("signature_def")
            for key, other in self._repaired.signatures.items():
                if self._has_tensors_of(other):
                    stored.meta_graph.signature_def[key].CopyFrom(
                        self._repaired.meta_graph.signature_def[key]
                    )
            stored.changed()
            self._runner = open_runner(stored, ConfigProto(allow_soft_placement=True))
        feeds = {signature.dense_inputs[key].tensor: value for key, value in inputs.items()}
        for name in self._repaired.nodes_for(signature) & stored.graph.nodes.keys():
            held = graph.nodes[graph.origin(name, {"PlaceholderWithDefault"}).node]
            is_settable = stored.graph.ops[name].startswith(
                ("Placeholder", "Identity", "ReadVariableOp")
            ) or (
                stored.graph.ops[name] == "Const"
                and held.attr["value"] != stored.graph.nodes[name].attr["value"]
            )
            if held.op == "Const" and is_settable:
                feeds[f"{name}:0"] = tensor_proto.decode(held.attr["value"].tensor)
        outputs = signature.dense_outputs
        try:
            results = self._runner.run(feeds, tuple(spec.tensor for spec in outputs.values()), TIMEOUT)
        except Exception as error:
            raise ModelError(str(error)) from error
        return dict(zip(outputs, results, strict=True))

    def _by_layers(self, model: KerasModel, inputs: Mapping[str, Array]) -> Outputs:
        from sigserve.engines.keras.convert import EagerModel

        if self._objects is None:
            self._objects = EagerModel(model)
        return dict(self._objects(inputs))

    def _has_tensors_of(self, signature: Signature) -> bool:
        specs = [*signature.dense_inputs.values(), *signature.dense_outputs.values()]
        return all(tensors.exists(self._stored.graph, Tensor.parse(spec.tensor)) for spec in specs)

    def _by_objects(self, signature: Signature, inputs: Mapping[str, Array]) -> Outputs:
        """As `tf.saved_model.load` runs it, which some models need."""
        tf = runtime.tensorflow()
        try:
            if self._objects is None:
                with runtime.plain_alias(self._stored.location.folder) as folder:
                    self._objects = tf.saved_model.load(str(folder))
            fed = {key: tf.constant(value) for key, value in inputs.items()}
            results = self._call_function(signature, fed) or self._objects.signatures[
                self._stored_key(signature)
            ](**fed)
            return {key: arrays.from_tensorflow(results[key].numpy()) for key in signature.dense_outputs}
        except Exception as error:  # the loader runs much Python of its own, with errors of every kind
            raise ModelError(shorten(str(error), 300)) from error

    def _stored_key(self, signature: Signature) -> str:
        twins = (
            key for key, other in self._repaired.signatures.items() if other.outputs == signature.outputs
        )
        return next(key for key in (signature.key, *twins) if key in self._objects.signatures)

    def _call_function(self, signature: Signature, fed: Mapping[str, Any]) -> dict[str, Any] | None:
        tf = runtime.tensorflow()
        call = self._repaired.graph.nodes[min(signature.fetched_nodes)]
        if call.name in self._stored.graph.nodes:
            return None
        functions = traced.root_functions(self._stored.meta_graph)
        name, trace = next(
            (n, t)
            for n, traces in functions.items()
            for t in traces
            if t.function == call.attr["f"].func.name
        )
        by_tensor = {Tensor.parse(spec.tensor): fed[key] for key, spec in signature.inputs.items()}
        in_order = iter(
            [by_tensor[tensor] for tensor in map(Tensor.parse, data_inputs(call)) if tensor in by_tensor]
        )
        args, kwargs = tf.nest.map_structure(
            lambda leaf: next(in_order) if isinstance(leaf, traced.TracedTensor) else leaf,
            (trace.args, trace.kwargs),
        )
        results = [
            leaf
            for leaf in tf.nest.flatten(getattr(self._objects, name)(*args, **kwargs))
            if leaf is not None
        ]
        return {key: results[Tensor.parse(spec.tensor).output] for key, spec in signature.outputs.items()}

    def close(self) -> None:
        if self._runner is not None:
            self._runner.close()
