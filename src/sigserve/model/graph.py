"""A thin index over a GraphDef. It never recurses along edges, so a graph may be of any depth."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from sigserve.protos.core import AttrValue, FunctionDef, GraphDef, NodeDef

CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
WHILE_OPS = frozenset({"While", "StatelessWhile"})
PASS_THROUGH_OPS = frozenset({"Identity", "RefIdentity", "StopGradient", "Snapshot", "EnsureShape"})
SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "TensorArraySizeV3"})
"""These read the shape of a tensor, and not its values."""
PYTHON_OPS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})
VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp", "AutoReloadVariable"})
PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2"})
Item = TypeVar("Item")

# The attributes that name an op's functions, and how many leading inputs the functions do not get.
_CALLERS = {
    **dict.fromkeys(CALL_OPS, (("f",), 0)),
    **dict.fromkeys(("If", "StatelessIf"), (("then_branch", "else_branch"), 1)),
    **dict.fromkeys(WHILE_OPS, (("cond", "body"), 0)),
    **dict.fromkeys(("Case", "StatelessCase"), (("branches",), 1)),
}
# Most nodes of a SavedModel have one of these ops. None takes a function, so their attributes need no search.
_WITHOUT_FUNCTIONS = frozenset(
    {"AssignVariableOp", "Const", "DisableCopyOnRead", "Identity", "ReadVariableOp", "VarHandleOp"}
)


class Tensor(NamedTuple):
    """One output of a node."""

    node: str
    output: int = 0

    @classmethod
    def parse(cls, name: str) -> Tensor:
        """Read `node`, `node:1`, `^node`, or `node:group:1` as function bodies write it."""
        node, colon, rest = name.removeprefix("^").partition(":")
        if not colon:
            return cls(node)
        index = rest.rpartition(":")[2]
        return cls(node, int(index)) if index.isdecimal() and len(index) < 10 else cls(name)

    def __str__(self) -> str:
        return f"{self.node}:{self.output}"


class Use(NamedTuple):
    """Input `slot` of `node` reads output `output` of some node."""

    node: NodeDef
    slot: int
    output: int


def node_name(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


def data_inputs(node: NodeDef) -> list[str]:
    return [name for name in node.input if not name.startswith("^")]


def attr(node: NodeDef, name: str) -> AttrValue | None:
    """The attribute or None. Plain indexing would add a missing one to the node."""
    return node.attr[name] if name in node.attr else None  # noqa: SIM401


def reachable(starts: Iterable[Item], neighbours: Callable[[Item], Iterable[Item]]) -> set[Item]:
    seen = set(starts)
    pending = list(seen)
    while pending:
        for name in neighbours(pending.pop()):
            if name not in seen:
                seen.add(name)
                pending.append(name)
    return seen


class Body:
    """The nodes of the top-level graph, or of one function."""

    def __init__(self, stored: Any, function: FunctionDef | None = None) -> None:
        self.stored = stored
        self.function = function
        self.nodes: dict[str, NodeDef] = {node.name: node for node in stored}

    @cached_property
    def ops(self) -> dict[str, str]:
        return {name: node.op for name, node in self.nodes.items()}

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        """For each node, the nodes that it waits for, by data or by control."""
        return {name: [node_name(item) for item in node.input] for name, node in self.nodes.items()}

    @cached_property
    def dependents(self) -> Mapping[str, list[str]]:
        found = defaultdict(list)
        for name, sources in self.sources.items():
            for source in sources:
                found[source].append(name)
        return dict(found)

    def uses(self, name: str) -> Iterator[Use]:
        """Where the outputs of node (or argument) `name` are read as data."""
        return iter(self._uses.get(name, ()))

    @cached_property
    def _uses(self) -> Mapping[str, list[Use]]:
        found = defaultdict(list)
        for node in self.nodes.values():
            for slot, item in enumerate(node.input):
                if not item.startswith("^"):
                    # Most inputs name no output, and this runs for every edge.
                    name, output = Tensor.parse(item) if ":" in item else (item, 0)
                    found[name].append(Use(node, slot, output))
        return dict(found)

    def with_op(self, ops: Collection[str], among: Collection[str] | None = None) -> list[NodeDef]:
        """The nodes with one of these ops, in stored order."""
        return [
            self.nodes[name]
            for name, op in self.ops.items()
            if op in ops and (among is None or name in among)
        ]

    def upstream(self, roots: Iterable[str], stop: Collection[str] = ()) -> set[str]:
        """The nodes that `roots` need. Those in `stop` are included, but not looked behind."""
        sources = self.sources
        found = reachable(map(node_name, roots), lambda name: () if name in stop else sources.get(name, ()))
        return {name for name in found if name in sources}

    def downstream(self, starts: Iterable[str], within: Collection[str] | None = None) -> set[str]:
        dependents = self.dependents
        if within is None:
            return reachable(starts, lambda name: dependents.get(name, ()))
        return reachable(starts, lambda name: [n for n in dependents.get(name, ()) if n in within])

    def origin(self, reference: str, through: Collection[str] = PASS_THROUGH_OPS) -> Tensor:
        """The tensor that `reference` is merely a copy of."""
        tensor = Tensor.parse(reference)
        for _ in range(len(self.nodes)):  # a damaged graph may have a cycle
            node = self.nodes.get(tensor.node)
            if node is None or node.op not in through or not node.input:
                break
            tensor = Tensor.parse(node.input[0])
        return tensor


class Graph(Body):
    """The top-level graph with its function library."""

    def __init__(self, proto: GraphDef) -> None:
        super().__init__(proto.node)
        self.proto = proto
        self.functions: dict[str, FunctionDef] = {f.signature.name: f for f in proto.library.function}
        self._bodies: dict[str, Body] = {}
        self._callees: dict[str, set[str]] = {}

    def body(self, function: str) -> Body:
        if function not in self._bodies:
            definition = self.functions[function]
            self._bodies[function] = Body(definition.node_def, definition)
        return self._bodies[function]

    def bodies(self) -> list[Body]:
        return [self, *map(self.body, self.functions)]

    def functions_of(self, node: NodeDef) -> list[str]:
        """Every function that `node` may run: calls, branches, loop bodies, dataset maps."""
        op = node.op
        if not self.functions or (op in _WITHOUT_FUNCTIONS and op not in self.functions):
            return []
        names = [op]
        attributes = node.attr
        for key in attributes:
            value = attributes[key]
            kind = value.WhichOneof("value")
            if kind == "func":
                names.append(value.func.name)
            elif kind == "list":
                names.extend(function.name for function in value.list.func)
        return [name for name in names if name in self.functions]

    def functions_under(self, names: Iterable[str]) -> set[str]:
        direct = {function for name in names for function in self.functions_of(self.nodes[name])}
        return reachable(direct, self.called_by)

    def ops_under(self, node: NodeDef) -> set[str]:
        """The ops of every function that `node` may run, however deep. It may be a node of any body."""
        functions = reachable(self.functions_of(node), self.called_by)
        return {op for name in functions for op in self.body(name).ops.values()}

    def called_by(self, function: str) -> set[str]:
        if function not in self._callees:
            nodes = self.body(function).nodes.values()
            self._callees[function] = {name for node in nodes for name in self.functions_of(node)}
        return self._callees[function]

    def within(
        self, names: Collection[str], ops: Collection[str] | None = None
    ) -> list[tuple[Body, NodeDef]]:
        """These top-level nodes and all nodes of the functions that they run, optionally of some ops only."""
        found: list[tuple[Body, NodeDef]] = [
            (self, self.nodes[name])
            for name, op in self.ops.items()
            if name in names and (ops is None or op in ops)
        ]
        for body in map(self.body, sorted(self.functions_under(names))):
            nodes = body.nodes.values() if ops is None else body.with_op(ops)
            found.extend((body, node) for node in nodes)
        return found

    def all_ops(self) -> set[str]:
        """The primitive ops of the graph and of its whole library."""
        return {op for body in self.bodies() for op in body.ops.values()} - self.functions.keys()

    def follow(
        self,
        tensor: Tensor,
        through: Collection[str] = PASS_THROUGH_OPS,
        body: Body | None = None,
        running: Collection[str] | None = None,
    ) -> Iterator[tuple[Body, Use]]:
        """The real readers of `tensor`, looking past copies and into the functions that it is passed to.

        `running` limits the top-level nodes to follow.
        """
        pending = [(body or self, tensor)]
        seen = set(pending)
        while pending:
            place, source = pending.pop()
            for use in place.uses(source.node):
                is_run = running is None or place is not self or use.node.name in running
                if not is_run or use.output != source.output:
                    continue
                onward = self.arguments_bound(use.node, use.slot)
                if use.node.op in through and use.slot == 0:
                    ports = 2 if use.node.op.endswith("Switch") else 1
                    onward = [(place, Tensor(use.node.name, port)) for port in range(ports)]
                elif not onward:
                    yield place, use
                pending.extend(step for step in onward if step not in seen)
                seen.update(onward)

    def arguments_bound(self, node: NodeDef, slot: int) -> list[tuple[Body, Tensor]]:
        """The function arguments that input `slot` of a calling node becomes."""
        names: Sequence[str] = [node.op]
        if node.op in _CALLERS:
            keys, skipped = _CALLERS[node.op]
            values = [node.attr[key] for key in keys if key in node.attr]
            names = [f.name for value in values for f in (value.list.func or [value.func])]
            slot -= skipped
        elif node.op not in self.functions:
            return []
        signatures = [self.functions[name].signature for name in names if name in self.functions]
        return [
            (self.body(signature.name), Tensor(signature.input_arg[slot].name))
            for signature in signatures
            if 0 <= slot < len(signature.input_arg)
        ]
