"""Run a model as it was stored, as the reference for its repair."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from sigserve.codecs import arrays, tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.doctor.overrides import Overrides
from sigserve.engines.open import open_runner
from sigserve.engines.runner import Runner
from sigserve.engines.tensorflow import runtime
from sigserve.errors import ModelError
from sigserve.formats.read import read_model
from sigserve.model import tensors, traced
from sigserve.model.graph import PLACEHOLDER_OPS, Graph, Tensor, data_inputs
from sigserve.model.layer_outputs import CUT_SCOPE
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.probing.agreement import Outputs
from sigserve.protos.core import TensorProto
from sigserve.protos.serving import ConfigProto
from sigserve.proving import pipeline_replay
from sigserve.proving.layer_reference import inside_original
from sigserve.proving.reference import Expected
from sigserve.proving.trial import TIMEOUT
from sigserve.text import quoted, shorten

_SETTABLE = PLACEHOLDER_OPS | {"PlaceholderWithDefault", "Identity", "ReadVariableOp", "Const"}


class Original:
    """The stored graph, unedited, told by hand which tensors to feed and fetch."""

    def __init__(self, repaired: Model, overrides: Overrides) -> None:
        self._repaired = repaired
        self._overrides = overrides
        self._stored = dataclasses.replace(
            read_model(repaired.location, overrides.tags),
            op_modules=repaired.op_modules,
            op_libraries=repaired.op_libraries,
        )
        self._stored_signatures = self._stored.signatures
        self._runner: Runner | None = None
        self._triggers: dict[str, str] = {}
        """By signature, the tensor that starts its input pipeline."""
        self._objects: Any = None

    def __call__(self, signature: Signature, inputs: Mapping[str, Array]) -> Expected:
        is_chosen = signature.key == DEFAULT_KEY and (self._overrides.inputs or self._overrides.outputs)
        if is_chosen and all(name.startswith(CUT_SCOPE) for name in signature.fetched_nodes):
            return inside_original(self._repaired, self._overrides, signature, inputs)
        try:
            return self._by_session(signature, inputs)
        except ModelError:
            if not self._stored.meta_graph.HasField("object_graph_def"):
                raise
        return Expected(self._by_objects(signature, inputs))

    def _by_session(self, signature: Signature, inputs: Mapping[str, Array]) -> Expected:
        if not self._has_tensors_of(signature):
            raise ModelError("it does not have the tensors that the repaired signature names")
        held = self._held_values(signature)
        feeds = {signature.dense_inputs[key].tensor: value for key, value in inputs.items()}
        feeds |= {f"{name}:0": value for name, value in held.items()}
        outputs = signature.dense_outputs
        fetches = tuple(spec.tensor for spec in outputs.values())
        runner = self._open()
        trigger = self._triggers.get(signature.key)
        if trigger is None and pipeline_replay.reads_pipeline(self._stored.graph, signature):
            raise ModelError("its input pipeline cannot be made to deliver just the rows of a request")
        try:
            if trigger:
                results = pipeline_replay.replay(runner, trigger, feeds, fetches)
            else:
                results = runner.run(feeds, fetches, TIMEOUT)
        except Exception as error:
            raise ModelError(str(error)) from error
        answers = dict(zip(outputs, results, strict=True))
        return Expected(answers, self._description(signature, held), self._shared_step(signature, held))

    def _open(self) -> Runner:
        """A runner loads only what the signatures need, so the stored graph gets those of the repair."""
        if self._runner is not None:
            return self._runner
        stored = self._stored
        stored.meta_graph.ClearField("signature_def")
        for key, signature in self._repaired.signatures.items():
            if not self._has_tensors_of(signature):
                continue
            copy = stored.meta_graph.signature_def[key]
            copy.CopyFrom(self._repaired.meta_graph.signature_def[key])
            if start := pipeline_replay.initializer(stored.graph, signature):
                self._triggers[key] = pipeline_replay.add_trigger(stored.graph, start)
                copy.outputs[self._triggers[key]].name = self._triggers[key]
                stored.changed()
        stored.changed()
        self._runner = open_runner(stored, ConfigProto(allow_soft_placement=True))
        return self._runner

    def _held_values(self, signature: Signature) -> dict[str, Array]:
        """The nodes that a repair gave a value, such as a training flag. The original is fed the same."""
        stored, repaired = self._stored.graph, self._repaired.graph
        held = {}
        for name in sorted(self._repaired.nodes_for(signature) & stored.nodes.keys()):
            value = _constant_value(repaired, name)
            if value is not None and stored.ops[name] in _SETTABLE and value != _constant_value(stored, name):
                held[name] = tensor_proto.decode(value)
        return held

    def _description(self, signature: Signature, held: Mapping[str, Array]) -> str:
        if self._stored.format.made_for:
            return "the answers of the graph that sigserve read from the files"
        is_stored = any(_fetches(signature) <= _fetches(other) for other in self._stored_signatures.values())
        description = "the original's answers" if is_stored else "the original's values of the same tensors"
        return f"{description}, with {quoted(held)} set alike in both" if held else description

    def _shared_step(self, signature: Signature, held: Mapping[str, Array]) -> str:
        """What the original had to be told in order to agree, so that agreeing cannot vouch for it."""
        graph = self._stored.graph
        if library := self._stored.format.made_for:
            return f"{library} itself was not run, so that reading was not compared with it."
        if changed := [name for name in held if graph.ops[name] not in PLACEHOLDER_OPS]:
            return f"The original has another value for {quoted(changed)}, and so other answers as it is."

        stored = self._stored_signatures.get(signature.key)
        is_chosen = bool(self._overrides.outputs or self._overrides.signature)
        is_rebound = stored and self._has_tensors_of(stored) and not _fetches(signature) <= _fetches(stored)
        if is_rebound and not is_chosen:
            return "The original's signature returns other tensors, so it cannot vouch for these."

        is_fed_elsewhere = stored and self._has_tensors_of(stored) and _moved_inputs(stored, signature)
        if is_fed_elsewhere and not (self._overrides.inputs or self._overrides.signature):
            return "The original's signature feeds other tensors, so it cannot vouch for these."

        inputs = {Tensor.parse(name).node for name in self._overrides.inputs.values()}
        inputs = inputs.union(*(other.fed_nodes for other in self._stored_signatures.values()))
        added = sorted(signature.fed_nodes - inputs)
        cuts = [name for name in added if not graph.ops[name].startswith("Placeholder")]
        if cuts:
            return f"Both were fed at {quoted(cuts)}, so what the original does before that was not compared."
        return ""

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
            results = self._call_function(signature, fed)
            if not results:
                results = self._objects.signatures[self._stored_key(signature)](**fed)
            return {key: arrays.from_tensorflow(results[key].numpy()) for key in signature.dense_outputs}
        except Exception as error:  # the loader runs much Python of its own, with errors of every kind
            raise ModelError(shorten(str(error), 300)) from error

    def _stored_key(self, signature: Signature) -> str:
        """The repair may have added this signature as a copy of a stored one."""
        twins = [key for key, each in self._repaired.signatures.items() if each.outputs == signature.outputs]
        return next(key for key in (signature.key, *twins) if key in self._objects.signatures)

    def _call_function(self, signature: Signature, fed: Mapping[str, Any]) -> dict[str, Any] | None:
        """Call the traced function that the repair made a signature of; None for a stored signature."""
        tf = runtime.tensorflow()
        call = self._repaired.graph.nodes[min(signature.fetched_nodes)]
        if call.name in self._stored.graph.nodes:
            return None
        functions = traced.functions(self._stored.meta_graph)
        path, trace = next(
            (path, trace)
            for path, traces in functions.items()
            for trace in traces
            if trace.function == call.attr["f"].func.name
        )
        by_tensor = {Tensor.parse(spec.tensor): fed[key] for key, spec in signature.inputs.items()}
        in_order = (by_tensor[each] for each in map(Tensor.parse, data_inputs(call)) if each in by_tensor)
        args, kwargs = tf.nest.map_structure(
            lambda leaf: next(in_order) if isinstance(leaf, traced.TracedTensor) else leaf,
            (trace.args, trace.kwargs),
        )
        returned = _follow(self._objects, path)(*args, **kwargs)
        results = [leaf for leaf in tf.nest.flatten(returned) if leaf is not None]
        return {key: results[Tensor.parse(spec.tensor).output] for key, spec in signature.outputs.items()}

    def close(self) -> None:
        if self._runner is not None:
            self._runner.close()


def _constant_value(graph: Graph, name: str) -> TensorProto | None:
    """The value of a constant, or the default of a placeholder."""
    node = graph.nodes[graph.origin(name, {"PlaceholderWithDefault"}).node]
    return node.attr["value"].tensor if node.op == "Const" else None


def _follow(root: Any, path: Sequence[str]) -> Any:
    """The loaded object at a path of attribute names, list indices and dict keys."""
    found = root
    for step in path:
        if isinstance(found, Mapping):
            found = found[step]
        elif isinstance(found, Sequence):
            found = found[int(step)]
        else:
            found = getattr(found, step)
    return found


def _moved_inputs(stored: Signature, repaired: Signature) -> list[str]:
    """The keys that the repair bound to other tensors."""
    before, after = stored.dense_inputs, repaired.dense_inputs
    return [key for key in before.keys() & after.keys() if before[key].tensor != after[key].tensor]


def _fetches(signature: Signature) -> set[str]:
    return {spec.tensor for spec in signature.dense_outputs.values()}
