"""Follow a translated config from its inputs to its outputs: the signature, and what each Lambda computes."""

from __future__ import annotations

import dataclasses
import itertools
from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from sigserve.formats.keras import layer_types, masks, operation_types, topology
from sigserve.formats.keras.catalog import FUNCTIONAL, MODELS
from sigserve.formats.keras.from_script.tensor_code import INPUTS
from sigserve.formats.keras.lambdas.expression import Call, TensorType, leaves_of, substitute
from sigserve.formats.keras.lambdas.inference import MISFITS, UNKNOWN, Inference
from sigserve.formats.keras.lambdas.recovery import Recipe, Recovery, Surroundings
from sigserve.formats.keras.lambdas.releases import Usage, rank
from sigserve.formats.keras.lambdas.stored import plain
from sigserve.formats.keras.topology import Entry, Port
from sigserve.formats.keras.translation import CUSTOM, LambdaLayer, Translation
from sigserve.formats.keras.well_known.table import KNOWN_LAYERS
from sigserve.model import dtypes
from sigserve.model.signature import TensorSpec
from sigserve.text import quoted

if TYPE_CHECKING:
    from sigserve.formats.keras.from_script.tensor_code.supply import Supply

MOST_CALLS = 200_000
MOST_LAMBDA_STEPS = 2_000_000
_MERGING = ("Add", "Average", "Concatenate", "Dot", "Maximum", "Minimum", "Multiply", "Subtract")
_GIVE_ONE_TENSOR = (
    "Activation",
    "Conv1D",
    "Conv2D",
    "Dense",
    "Flatten",
    "Permute",
    "RepeatVector",
    "Reshape",
)
_ANY_TENSOR = TensorType()
_NO_OTHERS = Call((), {})


class Miswired(Exception):
    """The message completes the sentence "The architecture ..."."""


class LayerCall(NamedTuple):
    """One call of a layer, as far as its meaning in a release depends on it."""

    kind: str
    rank: int | None
    """The highest among its inputs; None if one is unknown."""
    mask: frozenset[str] | None
    """The kinds of layer that its mask has come through; None if it gets no mask."""
    is_padded: bool
    is_custom: bool
    nodes: list[dict[str, Any]]
    """Its calls, where Keras 3 stored them with their arguments."""


class KnownCall(NamedTuple):
    """One call of a well-known custom layer."""

    name: str
    settings: dict[str, Any]
    shape: tuple[int | None, ...] | None
    """That of its first input."""


@dataclass
class Outline:
    """What following the layers has found."""

    inputs: dict[str, TensorType] = field(default_factory=dict)
    outputs: dict[str, TensorType] = field(default_factory=dict)
    recoveries: dict[int, Recovery] = field(default_factory=dict)
    """By the Lambda's place in the translation's list."""
    usages: dict[int, Usage] = field(default_factory=dict)
    """Likewise."""
    script_usages: list[Usage] = field(default_factory=list)
    """Of the layers whose code is from a script."""
    calls: list[LayerCall] = field(default_factory=list)
    known_calls: list[KnownCall] = field(default_factory=list)
    layer_results: dict[str, list[list[TensorType]]] = field(default_factory=dict)
    """The outputs of each call of each layer. One in a nested model goes by its path: `encoder/dense`."""


def as_spec(name: str, tensor: TensorType) -> TensorSpec:
    sizes = [size if type(size) is int and 0 <= size < 2**63 else -1 for size in tensor.shape or ()]
    dtype = dtypes.BY_NAME.get(str(tensor.dtype), dtypes.FLOAT32)
    return TensorSpec(name, dtype, None if tensor.shape is None else tuple(sizes))


def outline(translation: Translation, surroundings: Surroundings, supply: Supply | None = None) -> Outline:
    model = translation.config
    found = Outline(declared_inputs(model))
    tracer = _Tracer(translation.lambdas, translation.known, surroundings, found, supply)
    given = list(found.inputs.values()) or [_ANY_TENSOR]
    returned = tracer.call(model, _unwrapped(given))
    results = _as_list(returned)
    is_keyed = isinstance(returned, dict) and len(returned) == len(results)  # from a subclassed model
    names = sorted(returned) if is_keyed and "layers" not in model["config"] else None
    for number in range(len(translation.lambdas)):
        if number not in found.recoveries:  # a custom layer holds it, and so it was not reached
            tracer.recover(number, _ANY_TENSOR)
    found.outputs = dict(
        zip(names or output_names(model, len(results)), masks.unmasked(results), strict=True)
    )
    return found


def _unwrapped(values: list[Any]) -> Any:
    """Keras passes a single tensor as it is, and not in a list."""
    return values[0] if len(values) == 1 else values


def _is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(size is None or isinstance(size, int) for size in value)


def ends(graph: Entry, key: str) -> list[Port]:
    return topology.ports(plain(graph[key]))


def is_graph(model: Entry) -> bool:
    return model["class_name"] in FUNCTIONAL or "output_layers" in model["config"]


def declared_inputs(model: Entry) -> dict[str, TensorType]:
    if is_graph(model):
        layers = {topology.name_of(layer): layer for layer in topology.layers_of(model)}
        inputs = ends(model["config"], "input_layers")
        return {port.layer: _input_type(layers[port.layer]) for port in inputs}
    first = topology.layers_of(model)[0] if model["class_name"] == "Sequential" else None
    if first and first["class_name"] == "InputLayer":
        return {topology.name_of(first): _input_type(first)}
    built = plain(topology.built_shape(model) or model["config"].get("build_input_shape"))
    shapes = built if isinstance(built, list | tuple) and not _is_shape(built) else [built]
    stated = [(shape, "float32") for shape in shapes] if all(map(_is_shape, shapes)) else []
    numbered = enumerate(model["config"].get(INPUTS) or stated, 1)
    return {f"input_{n}": TensorType((None, *shape[1:]), dtype) for n, (shape, dtype) in numbered}


def output_names(model: Entry, count: int) -> list[str]:
    if is_graph(model):
        return topology.unique([port.layer for port in ends(model["config"], "output_layers")])
    if model["class_name"] == "Sequential":
        return topology.unique([topology.name_of(topology.layers_of(model)[-1])] * count)
    return [f"output_{number + 1}" for number in range(count)]


def _input_type(layer: Entry) -> TensorType:
    shape = topology.input_shape_of(layer)
    return TensorType(None if shape is None else tuple(shape), layer["config"].get("dtype") or "float32")


def _check_stack(layers: list[Entry]) -> None:
    """If a layer in a Sequential calls others itself, Keras 2 may list them without their wiring."""
    for before, layer in itertools.pairwise(layers):
        if layer["class_name"] in _MERGING and before["class_name"] in _GIVE_ONE_TENSOR:
            raise Miswired(
                f"is a Sequential, and so does not say which tensors the {layer['class_name']} layer "
                f"{quoted([topology.name_of(layer)])} merges"
            )


def _as_list(value: Any) -> list[TensorType]:
    if isinstance(value, dict):
        value = dict(sorted(value.items()))  # the order in which Keras flattens it
    return [leaf if isinstance(leaf, TensorType) else _ANY_TENSOR for leaf in leaves_of(value)]


@dataclass
class _Tracer:
    """Calls the layers with the types of tensors in place of tensors, and notes what it sees in `found`."""

    lambdas: list[LambdaLayer]
    known: Container[str]
    surroundings: Surroundings
    found: Outline
    supply: Supply | None
    calls: int = 0
    steps: int = 0
    path: str = ""
    """The nested models that are being followed, each with a slash after it."""

    def _call_member(self, layer: Entry, given: Any, others: Call = _NO_OTHERS) -> Any:
        """Call one of a model's layers, and note its outputs."""
        outer, path = self.path, self.path + topology.name_of(layer)
        self.path = f"{path}/"
        result = self.call(layer, given, others)
        self.path = outer
        self.found.layer_results.setdefault(path, []).append(_as_list(result))
        return result

    def call(self, layer: Entry, given: Any, others: Call = _NO_OTHERS) -> Any:
        """`others` are the arguments after the first."""
        name, settings = layer["class_name"], layer["config"]
        self._count()
        if is_graph(layer):
            return self._graph(settings, _as_list(given))
        if name == "Sequential":
            _check_stack(settings["layers"])
            for inner in settings["layers"]:
                given = self._call_member(inner, given)
            return given
        if name == "InputLayer":
            return _input_type(layer) if given == _ANY_TENSOR else given
        traced = self.supply.call(layer, given, *others.args, **others.kwargs) if self.supply else None
        if traced:
            self.found.calls += [LayerCall(name, None, masks.mask_of(given), False, True, []), *traced.calls]
            self.found.script_usages.append(traced.usage)
            return substitute(traced.outputs, lambda leaf: _ANY_TENSOR if leaf is UNKNOWN else leaf)
        mask, given = masks.mask_of(given), masks.unmasked(given)
        ranks = [rank(tensor) for tensor in _as_list(given)]
        highest = None if None in ranks else max(filter(None, ranks), default=0)
        nodes = [node for node in layer.get("inbound_nodes") or () if isinstance(node, dict)]
        is_padded = settings.get("padding") in ("same", "full")
        self.found.calls.append(LayerCall(name, highest, mask, is_padded, name.startswith(CUSTOM), nodes))
        return masks.after(name, settings, mask, self._compute(name, settings, given))

    def _compute(self, name: str, settings: dict[str, Any], given: Any) -> Any:
        if name == "Lambda":
            return self.recover(settings["recipe"], given)
        if name == "TimeDistributed":
            return self._each_step(settings["layer"], given)
        if name.startswith(CUSTOM) and name.removeprefix(CUSTOM) in self.known:
            return self._well_known(name.removeprefix(CUSTOM), settings, given)
        if name.startswith(CUSTOM):
            return _ANY_TENSOR
        try:
            return layer_types.output_of(name, plain(settings), given)
        except MISFITS:
            return _ANY_TENSOR

    def _well_known(self, name: str, settings: dict[str, Any], given: Any) -> Any:
        row, shape = KNOWN_LAYERS[name], next(iter(_as_list(given)), _ANY_TENSOR).shape
        self.found.known_calls.append(KnownCall(name, plain(settings), shape))
        if row.is_wrapper:
            return self.call(settings["layer"], given)
        try:
            sizes = None if shape is None else tuple(row.output(plain(settings), shape))
        except MISFITS:
            sizes = None
        return TensorType(sizes, layer_types.computing_type(settings))

    def _count(self) -> None:
        self.calls += 1
        if self.calls > MOST_CALLS:
            raise Miswired(f"takes more than {MOST_CALLS:,} steps to follow")

    def _each_step(self, layer: Entry, given: Any) -> TensorType:
        if not isinstance(given, TensorType) or given.shape is None:
            return TensorType(None, _as_list(self.call(layer, _ANY_TENSOR))[0].dtype)
        step = _as_list(self.call(layer, TensorType((None, *given.shape[2:]), given.dtype)))[0]
        return TensorType(None if step.shape is None else (*given.shape[:2], *step.shape[1:]), step.dtype)

    def _graph(self, graph: dict[str, Any], given: list[TensorType]) -> Any:
        layers = {topology.name_of(layer): layer for layer in graph["layers"]}
        inputs, outputs = ends(graph, "input_layers"), ends(graph, "output_layers")
        # For each layer, the outputs of each of its calls so far.
        made = {
            name: [[_input_type(each)]] for name, each in layers.items() if each["class_name"] == "InputLayer"
        }
        made |= {port.layer: [[value]] for port, value in zip(inputs, given, strict=False) if value.shape}

        def find(port: Port) -> TensorType | None:
            if port.layer not in layers:
                raise Miswired(f"refers to the layer {quoted([port.layer])}, which it does not have")
            layer, calls, number = layers[port.layer], made.get(port.layer, []), port.call
            if layer["class_name"] in MODELS or is_graph(layer):
                number -= 1  # a nested model's own construction counts as its call 0
            if max(number, 0) >= len(calls):
                return None
            return next(iter(calls[max(number, 0)][port.output :]), _ANY_TENSOR)

        # A call goes to the back of the queue until its inputs are made. A whole round of that is the end.
        pending = deque((name, node) for name in layers for node in layers[name].get("inbound_nodes") or ())
        waiting = 0
        while waiting < len(pending):
            name, node = pending.popleft()
            self._count()
            layer, done = layers[name], made.setdefault(name, [])
            is_next = len(done) < len(layer["inbound_nodes"]) and layer["inbound_nodes"][len(done)] is node
            arguments = _arguments(node, find) if is_next else None
            if arguments is None:
                pending.append((name, node))
                waiting += 1
                continue
            waiting = 0
            is_operation = operation_types.is_operation(layer)
            result = operation_types.output_of(layer, node, find) if is_operation else None
            if result:
                self.found.layer_results.setdefault(self.path + name, []).append(_as_list(result))
            done.append(_as_list(result or self._call_member(layer, arguments, _other_arguments(node, find))))
        results = [find(port) for port in outputs]
        if None in results:  # Keras would wait for it for ever
            name = outputs[results.index(None)].layer
            raise Miswired(f"has an output, {quoted([name])}, that is never computed")
        return _unwrapped(results)

    def recover(self, number: int, given: Any) -> Any:
        """Work out what a Lambda computes, and return the type of its result."""
        layer, inference = self.lambdas[number], Inference()
        recovery = self._evaluate(layer, layer.function, [given], inference)
        result = UNKNOWN if recovery.result is None else inference.value_of(recovery.result)
        self.found.usages.setdefault(number, Usage()).add(recovery, inference)
        declared, refusal = self._declared_shape(layer, given)
        if layer.mask:
            arguments = layer.mask_arguments(given, substitute(given, lambda tensor: _ANY_TENSOR))
            of_mask = self._evaluate(layer, layer.mask, arguments, Inference()).refusal
            if of_mask and not refusal:
                refusal = f"has a mask function that {of_mask}"
        if refusal and not recovery.refusal:
            recovery = dataclasses.replace(recovery, refusal=refusal)
        if number not in self.found.recoveries or recovery.refusal:
            self.found.recoveries[number] = recovery
        if result is UNKNOWN or (isinstance(result, TensorType) and result.shape is None):
            return TensorType(declared, getattr(result, "dtype", None))
        return result

    def _evaluate(
        self, layer: LambdaLayer, recipe: Recipe, args: list[Any], inference: Inference
    ) -> Recovery:
        recovery = recipe.recover(args, inference, self.surroundings)
        lacks = recovery.missing if recipe.home is None else ()
        if (
            lacks
            and self.supply
            and self.supply.give_home(layer.name, recipe, lacks, args, self.surroundings)
        ):
            recovery = recipe.recover(args, inference, self.surroundings)
        self.steps += recovery.steps
        if self.steps > MOST_LAMBDA_STEPS:
            raise Miswired(f"has Lambda layers that take more than {MOST_LAMBDA_STEPS:,} steps in all")
        return recovery

    def _declared_shape(self, layer: LambdaLayer, given: Any) -> tuple[Any, str]:
        """The shape that `output_shape` gives, if any, and why its function is refused, if it is."""
        shape, refusal = layer.output_shape, ""
        if isinstance(shape, Recipe):
            inference = Inference()
            shapes = substitute(given, lambda tensor: getattr(tensor, "shape", None) or UNKNOWN)
            recovery = self._evaluate(layer, shape, [shapes], inference)
            shape = inference.value_of(recovery.result)
            # Keras 2 on TensorFlow never called it, so that one which fails did no harm.
            if recovery.refusal and not recovery.has_failed:
                refusal = f"has an output_shape function that {recovery.refusal}"
        elif isinstance(shape, list | tuple):
            shape = (None, *shape)
        return (tuple(shape) if _is_shape(shape) else None), refusal


def _other_arguments(node: Any, find: operation_types.Find) -> Call:
    """What a call passes after its first argument, with a type for each tensor."""

    def typed(value: Any) -> Any:
        if port := topology.as_port(value):
            return value[2] if topology.is_constant(value) else find(port) or _ANY_TENSOR
        if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
            return operation_types.recorded(value) or _ANY_TENSOR
        if isinstance(value, dict):
            return {key: typed(item) for key, item in value.items()}
        return [typed(item) for item in value] if isinstance(value, list | tuple) else value

    if isinstance(node, dict) and "args" in node:  # Keras 3
        named = list(node["kwargs"].items())[0 if node["args"] else 1 :]
        return Call(tuple(typed(plain(node["args"][1:]))), typed(plain(dict(named))))
    first: list[Any] = next(iter(topology.references(node)), [])
    return Call((), typed(plain(first[3]))) if len(first) > 3 else _NO_OTHERS


def _arguments(node: Any, find: operation_types.Find) -> Any:
    """What a call passes first, or None while a part of that is still to be made."""
    if isinstance(node, dict) and "args" in node:  # Keras 3
        first = next(iter(node["args"] or node["kwargs"].values()), None)
        return operation_types.recorded(first) or _ANY_TENSOR
    port = Port(topology.CONSTANT, 0, 0) if topology.is_constant(node) else topology.as_port(node)
    if port:
        keywords = [other for other in topology.ports(node[3:]) if other.layer != topology.CONSTANT]
        if None in [find(other) for other in keywords]:
            return None
        return _ANY_TENSOR if port.layer == topology.CONSTANT else find(port)
    if isinstance(node, dict):
        named = {key: _arguments(item, find) for key, item in node.items()}
        return None if None in named.values() else named
    if isinstance(node, list | tuple):
        parts = [_arguments(item, find) for item in node]
        return None if None in parts else _unwrapped(parts)
    return _ANY_TENSOR
