"""Which name scopes of a graph are layers, and what Keras called them.

Keras 2 saves a function for each layer, and enters one scope for all the calls of a layer. Keras 3 saves only
the names of the variables, and numbers a scope that it enters again: `dense`, `dense_1`. Its early releases
enter each twice, so that there the scope `dense_1` is the layer `dense`.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from sigserve.model.graph import CALL_OPS, Graph, Tensor, data_inputs, node_name
from sigserve.protos.core import NodeDef

_LAYER_FUNCTION = re.compile(r"__inference_(.+)_layer_call_and_return_conditional_losses_\d+")
_NUMBERED = re.compile(r"(.+)_\d+")
_CELL = re.compile(r".*cell(_\d+)*", re.IGNORECASE)


@dataclass(eq=False)
class Scope:
    """A name scope, with all the nodes beneath it in their stored order."""

    name: str
    nodes: list[NodeDef] = field(default_factory=list)
    children: dict[str, Scope] = field(default_factory=dict)
    owners: set[str] = field(default_factory=set)
    """The layers in the names of the variables that it reads."""


@dataclass
class Layer:
    """A layer, and the scope that it ran in."""

    path: str
    scope: Scope
    calls: int | None = None
    """How many calls the scope holds, if the file says."""
    copies: tuple[str, int] | None = None
    """For a layer that left no op, the path and the output of the layer that it passes on."""


@dataclass
class _Wiring:
    """What Keras 2's function of a model shows of its layers."""

    calls: Counter[str] = field(default_factory=Counter)
    sources: dict[str, tuple[str, int]] = field(default_factory=dict)


def find_layers(graph: Graph, live: Collection[str]) -> list[Layer]:
    """`live` are the nodes that the outputs are computed from."""
    return _Finder(graph, live).layers()


def _unnumbered(name: str) -> str:
    return found[1] if (found := _NUMBERED.fullmatch(name)) else name


def _as_function_name(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _tree(graph: Graph, live: Collection[str]) -> Scope:
    """A scope that has the name of a node holds that op's operands, and is left out."""
    root = Scope("")
    for node in graph.nodes.values():
        if node.name not in live or node.op == "VarHandleOp":
            continue
        read = [name for name in map(node_name, data_inputs(node)) if graph.ops.get(name) == "VarHandleOp"]
        owners = {part for name in read for part in name.split("/")[:-1]}
        scope, path = root, ""
        for part in node.name.split("/")[:-1]:
            path += part
            if graph.ops.get(path, "VarHandleOp") != "VarHandleOp" and scope is not root:
                break
            scope = scope.children.setdefault(part, Scope(part))
            scope.nodes.append(node)
            scope.owners |= owners
            path += "/"
    return root


def _wirings(graph: Graph) -> dict[str, _Wiring]:
    found: dict[str, _Wiring] = defaultdict(_Wiring)
    for function in graph.functions:
        if not (model := _LAYER_FUNCTION.fullmatch(function)):
            continue
        wiring, calls = found[_as_function_name(model[1])], Counter[str]()
        for node in graph.body(function).with_op(CALL_OPS):
            layer = node.name.rpartition("/")[0]
            if layer and _LAYER_FUNCTION.fullmatch(node.attr["f"].func.name):
                calls[layer] += 1
                if len(data_inputs(node)) == 1:
                    source = Tensor.parse(node.input[0])
                    wiring.sources[layer] = (source.node.rpartition("/")[0], source.output)
        wiring.calls |= calls
    return dict(found)


class _Finder:
    """Walks the scopes from the top. Those in a model are layers, and a model is known by having some."""

    def __init__(self, graph: Graph, live: Collection[str]) -> None:
        self._root = _tree(graph, live)
        self._wirings = _wirings(graph)
        self._is_keras_2 = bool(self._wirings)
        self._is_doubled = not self._is_keras_2 and self._enters_scopes_twice()

    def _enters_scopes_twice(self) -> bool:
        models = self._models()
        layers = [child for scope in models for child in scope.children.values()]
        return bool(models) and not any(
            each.name in each.owners or not _NUMBERED.fullmatch(each.name)
            for each in models + layers
            if each.name and (each.owners or each in models)
        )

    def _models(self) -> list[Scope]:
        """A function that calls the layers itself has no scope for the model."""
        models = [scope for scope in self._root.children.values() if self._is_model(scope)]
        return models or [scope for scope in [self._root] if self._is_model(scope)]

    def _wiring(self, scope: Scope) -> _Wiring:
        return self._wirings.get(_as_function_name(scope.name), _Wiring())

    def _is_model(self, scope: Scope) -> bool:
        if any(not _CELL.fullmatch(name) for name in self._wiring(scope).calls):
            return True
        return any(
            {child.name, _unnumbered(child.name)} & child.owners or self._is_model(child)
            for child in scope.children.values()
            if not _CELL.fullmatch(child.name)
        )

    def layers(self) -> list[Layer]:
        models = self._models()
        if len(models) == 1:
            return list(self._within(models[0], "", self._calls_of_top(models[0])))
        layers = []
        for scope in models:
            name = self._name(scope, self._root)
            layers += [*self._within(scope, f"{name}/", self._calls_of_top(scope)), Layer(name, scope)]
        return layers

    def _calls_of_top(self, scope: Scope) -> int | None:
        return 1 if self._wiring(scope).calls else None

    def _within(self, model: Scope, prefix: str, times: int | None) -> Iterator[Layer]:
        wiring = self._wiring(model)
        for scope in model.children.values():
            if _CELL.fullmatch(scope.name) and prefix:
                continue
            path = prefix + self._name(scope, model)
            calls = times * wiring.calls[scope.name] if times and scope.name in wiring.calls else None
            if self._is_model(scope):
                yield from self._within(scope, f"{path}/", calls)
            yield Layer(path, scope, calls)
        for name, (source, output) in wiring.sources.items():
            if name not in model.children and source and times == wiring.calls[name] == 1:
                yield Layer(prefix + name, Scope(name), copies=(prefix + source, output))

    def _name(self, scope: Scope, parent: Scope) -> str:
        name, shorter = scope.name, _unnumbered(scope.name)
        if self._is_doubled:
            return shorter
        if self._is_keras_2 or name in scope.owners:
            return name
        if shorter in scope.owners:
            return shorter
        # `relu_1_1` is a further call of `relu_1`, or that layer itself after a second call of `relu`.
        is_repeat = not scope.owners and shorter in parent.children and _NUMBERED.fullmatch(shorter)
        return shorter if is_repeat else name
