"""The branches and loops of TensorFlow 1, which are patterns of Switch, Merge, Enter and Exit nodes."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from sigserve.model.graph import Body, Tensor, data_inputs, node_name
from sigserve.protos.core import NodeDef


class Side(NamedTuple):
    """What runs only if a predicate has one value."""

    predicate: Tensor
    value: int


class Variable(NamedTuple):
    """The three nodes that carry one value through a loop."""

    merge: NodeDef
    enter: NodeDef
    next_iteration: NodeDef


def role(node: NodeDef) -> str:
    """Its op. Each op of control flow has a twin for references to variables."""
    return node.op.removeprefix("Ref")


class Frames:
    """An index over the control flow of one graph or function."""

    def __init__(self, body: Body, tensor_of: Callable[[str], Tensor]) -> None:
        self._body, self._tensor_of = body, tensor_of

    def variable_at(self, merge: NodeDef) -> Variable | None:
        """None for the Merge that ends a branch."""
        sources = {role(node): node for node in map(self._producer, data_inputs(merge))}
        if sources.keys() != {"Enter", "NextIteration"}:
            return None
        return Variable(merge, sources["Enter"], sources["NextIteration"])

    def loop_of(self, exit_node: NodeDef) -> tuple[NodeDef, list[Variable], int]:
        """The LoopCond and the variables of the loop that this node leaves, and which of them it returns."""
        switch = self._producer(exit_node.input[0])
        merge, condition = map(self._producer, switch.input[:2])
        variables = next(each for each in self._loops if merge.name in (v.merge.name for v in each))
        return condition, variables, [variable.merge.name for variable in variables].index(merge.name)

    def predicate_of(self, merge: NodeDef) -> tuple[Tensor, list[str]] | None:
        """What decides between the inputs of a Merge, and those inputs, with the one for false first."""
        inputs = data_inputs(merge)
        if len(inputs) == 2:
            for otherwise, then in (inputs, inputs[::-1]):
                for side in sorted(self.sides_of(then)):
                    if side.value and Side(side.predicate, 0) in self.sides_of(otherwise):
                        return side.predicate, [otherwise, then]
        return None

    def sides_of(self, reference: str) -> frozenset[Side]:
        return self._sides_of(reference, self._sides)

    def _sides_of(self, reference: str, known: dict[str, frozenset[Side]]) -> frozenset[Side]:
        sides = known.get(node_name(reference), frozenset())
        node = self._producer(reference)
        if (
            role(node) != "Switch"
            or reference.startswith("^")
            or self._producer(node.input[1]).op == "LoopCond"
        ):
            return sides
        return sides | {Side(self._predicate(node), self._tensor_of(reference).output)}

    def _predicate(self, switch: NodeDef) -> Tensor:
        reference = switch.input[1]
        while (node := self._producer(reference)).op == "Identity":
            reference = node.input[0]
        return self._tensor_of(reference)

    @cached_property
    def _sides(self) -> dict[str, frozenset[Side]]:
        """A node runs if all its inputs are there, but a Merge if any is."""
        nodes = self._body.nodes
        edges = {
            name: () if role(nodes[name]) == "NextIteration" else self._body.sources[name] for name in nodes
        }
        known: dict[str, frozenset[Side]] = {}
        for name in graphlib.TopologicalSorter(edges).static_order():
            if not edges.get(name):
                continue
            node = nodes[name]
            if role(node) != "Merge":
                known[name] = frozenset().union(*(self._sides_of(item, known) for item in node.input))
            elif variable := self.variable_at(node):
                known[name] = self._sides_of(variable.enter.name, known)
            else:
                known[name] = frozenset.intersection(
                    *(self._sides_of(item, known) for item in data_inputs(node))
                )
        return known

    @cached_property
    def _loops(self) -> list[list[Variable]]:
        by_frame = defaultdict(list)
        for variable in filter(None, map(self.variable_at, self._body.with_op({"Merge", "RefMerge"}))):
            by_frame[variable.enter.attr["frame_name"].s].append(variable)
        return list(by_frame.values())

    def _producer(self, reference: str) -> NodeDef:
        """For an argument of a function, it is a node without an op."""
        return self._body.nodes.get(node_name(reference)) or NodeDef()
