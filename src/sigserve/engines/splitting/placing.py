"""Decide which nodes of a signature run before its numeric core, which in it, and which after it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from sigserve.analysis.branches import SWITCH_OPS
from sigserve.analysis.rows.tracing import in_order
from sigserve.engines.splitting import operations
from sigserve.engines.ties.watching import branches_of
from sigserve.model import dtypes, tensors
from sigserve.model.graph import Graph, Tensor, data_inputs, node_name, reachable

_EMBEDDINGS = frozenset({"ResourceGather", "Gather", "GatherV2"})
_JOINS = frozenset({"ConcatV2", "Concat", "AddN"})
_ONLY_WAITING = frozenset({"NoOp", "Identity"})


class Placement(NamedTuple):
    """Names of nodes. The three parts run in this order."""

    front: set[str]
    core: set[str]
    back: set[str]
    anywhere: set[str]
    """Weights, and arithmetic on nothing else. Each part gets a copy of those that it reads."""


class Wiring:
    """The edges of a signature whose calls have been written out.

    The signature has no side effects, so a control edge matters only in two ways: it holds a node in a branch
    or a loop of TensorFlow 1, or it makes a check run that no output reads.
    """

    def __init__(self, graph: Graph, shared: Collection[str], fed: Collection[str], outputs: Sequence[str]):
        """`shared` has the model's own nodes that the graph reads: the inputs, the weights and the tables."""
        self.graph, self.shared = graph, shared
        ordered = in_order(graph, (name for name in graph.nodes if name not in shared))
        behind = branches_of(graph, ordered)
        self.inside = {node.name for node in ordered if behind[node.name] or node.op in SWITCH_OPS}
        """The nodes in a branch or a loop of TensorFlow 1."""
        self.sources: dict[str, list[str]] = {name: [] for name in shared}
        for node in ordered:
            kept = (item for item in node.input if not item.startswith("^") or item[1:] in self.inside)
            self.sources[node.name] = list(map(node_name, kept))
        self.readers = _reversed(self.sources)
        self.varying = self.downstream(name for name in fed if name in shared)
        needed = self.upstream(map(node_name, outputs))
        unread = self.varying - needed - self.inside - set(shared)
        effects = {name for name in unread if graph.ops[name] not in _ONLY_WAITING}
        self.checks = effects - self.upstream(source for name in effects for source in self.sources[name])
        """Nodes that give no output anything, and may raise an error."""
        self.live = needed | self.upstream(self.checks)
        self.awaited: dict[str, set[str]] = defaultdict(set)
        """For each node, the checks that it waits for."""
        for node in ordered:
            for source in graph.sources[node.name]:
                if source in self.checks:
                    self.awaited[node.name].add(source)
                elif source not in self.live:
                    self.awaited[node.name] |= self.awaited[source]

    def upstream(self, names: Iterable[str]) -> set[str]:
        return reachable(names, self.sources.__getitem__)

    def downstream(self, names: Iterable[str]) -> set[str]:
        return reachable(names, lambda name: self.readers.get(name, ()))


def _reversed(edges: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name, others in edges.items():
        for other in others:
            found[other].append(name)
    return found


def place(wiring: Wiring) -> Placement | None:
    """The core is the stretch with the most matrix products that needs nothing of TensorFlow in between."""
    placer = _Placer(wiring)
    best, most, seen = None, 0, set[str]()
    for anchor in placer.products:
        if anchor not in seen:
            placement = placer.around(anchor)
            seen |= placement.core
            if (count := sum(placer.products.get(name, 0) for name in placement.core)) > most:
                best, most = placement, count
    return best and placer.with_features_in_front(best)


class _Placer:
    """Works on the wiring with more edges: both ways between nodes that cannot be parted."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring, graph = wiring, wiring.graph
        self._sources = {name: list(wiring.sources[name]) for name in wiring.live}
        for name in wiring.live.difference(wiring.shared):
            for source in self._inseparable_sources(name):
                self._sources[source].append(name)
        self._readers = _reversed(self._sources)
        inner = {
            name: list(operations.with_inner_nodes(graph, node))
            for name, node in graph.nodes.items()
            if name in wiring.live
        }
        self._varying = self._after(wiring.varying & wiring.live)
        fed = self._varying.intersection(wiring.shared)
        self._pinned = wiring.checks | {
            name
            for name in inner.keys() - fed
            if any(operations.needs_tensorflow(graph, node) for node in inner[name])
            or self._may_divide_by_zero(name)
        }
        self._anywhere = wiring.live - self._varying - self._after(self._pinned)
        self._placed = wiring.live - self._anywhere - fed
        counts = {
            name: operations.count_products(inner[name]) for name in inner if name in self._varying - fed
        }
        self.products = {name: count for name, count in counts.items() if count and name not in self._pinned}

    def _inseparable_sources(self, name: str) -> Iterable[str]:
        """A list or a handle cannot leave its engine, and nor can a tensor in the middle of a branch."""
        wiring, graph = self._wiring, self._wiring.graph
        yield from (source for source in wiring.sources[name] if source in wiring.inside)
        for reference in data_inputs(graph.nodes[name]):
            is_handle = tensors.dtype_of(graph, Tensor.parse(reference)).name in operations.HANDLE_TYPES
            if is_handle and graph.origin(reference).node not in wiring.shared:
                yield node_name(reference)

    def _may_divide_by_zero(self, name: str) -> bool:
        node = self._wiring.graph.nodes[name]
        if node.op not in operations.DIVISIONS or dtypes.from_number(node.attr["T"].type).kind != "int":
            return False
        return node_name(node.input[1]) in self._wiring.varying

    def _before(self, names: Iterable[str]) -> set[str]:
        return reachable(names, self._sources.__getitem__)

    def _after(self, names: Iterable[str]) -> set[str]:
        return reachable(names, lambda name: self._readers.get(name, ()))

    def around(self, anchor: str) -> Placement:
        later = self._after([anchor])
        back = self._after(self._pinned & later)
        fixed = self._placed - self._varying
        front = (self._before(self._pinned - later) | fixed) & self._placed
        return Placement(front, self._placed - front - back, back, self._anywhere)

    def with_features_in_front(self, placement: Placement) -> Placement:
        """An embedding stays where it is loaded already, and features cross the cut as one tensor."""
        front, core = placement.front, placement.core
        if not front & self._varying:  # it would take a call of TensorFlow that is not needed otherwise
            return placement
        early = core - self._after(core & self.products.keys())
        floats = {
            name for name in early if tensors.dtype_of(self._wiring.graph, Tensor(name)).kind == "float"
        }
        beside = floats - self._before(self.products)  # such as the linear half of a wide and deep model
        moved = self._before([*beside, *filter(self._gathers_features, floats)]) & core
        return placement._replace(front=front | moved, core=core - moved)

    def _gathers_features(self, name: str) -> bool:
        node = self._wiring.graph.nodes[name]
        return node.op in _JOINS or (node.op in _EMBEDDINGS and node_name(node.input[0]) in self._anywhere)
