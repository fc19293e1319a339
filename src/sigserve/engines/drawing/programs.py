"""The rewritten copies of a signature. Each is made when it is first needed, and kept."""

from __future__ import annotations

import functools
import hashlib
import math
import threading
from collections.abc import Mapping
from typing import NamedTuple

from sigserve.analysis import effects, purity
from sigserve.engines.drawing import repeating, seeding, stateless_ops
from sigserve.engines.drawing.call import Call, call_of, detached, output_name, tensors_read
from sigserve.engines.drawing.rows import rows_stay_apart
from sigserve.errors import InputError
from sigserve.model.graph import VARIABLE_OPS, Graph
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.protos.core import GraphDef
from sigserve.protos.op_registry import graph_version
from sigserve.system import cache

_making = threading.RLock()


class Program(NamedTuple):
    """Nodes to add to the model's session."""

    prefix: str
    nodes: GraphDef
    reads: list[str]
    outputs: list[str]


class Programs:
    """What is known of drawing from one signature. Get it from `programs_of`."""

    def __init__(self, model: Model, signature: Signature) -> None:
        self._model, self._signature = model, signature
        self._made: dict[tuple[repeating.Method | None, bool], Program | None] = {}
        self._apart: dict[tuple[int, ...], bool] = {}
        names = model.nodes_for(signature)
        self.changes_state = effects.changes_state(model.graph, names)
        self.is_steady = not purity.impurity(model, signature) and not any(
            stateless_ops.draws_its_regions(node) for _, node in model.graph.within(names)
        )
        """Whether every call gives the same answer."""
        if model.format.engine and signature.key not in model.traits:
            self.is_steady = False  # its ops are not examined

    @functools.cached_property
    def call(self) -> Call:
        return call_of(self._model, self._signature)

    @functools.cached_property
    def obstacle(self) -> str:
        """A clause that says why the signature can only be called as it is. Empty if it can be rewritten."""
        if self._model.format.engine:
            return f"it is converted ({self._model.format.title}), so its draws are out of reach"
        if self.changes_state:
            return "each call changes the model's state"
        try:
            op = stateless_ops.unseedable_op(Graph(self.call.graph))
        except InputError as error:
            return error.message
        return f"it runs {op}, which takes no seed from outside" if op else ""

    @functools.cached_property
    def weights(self) -> int:
        """How many numbers its variables and constants hold."""
        graph = Graph(self.call.graph)
        shapes = [node.attr["shape"].shape for node in graph.with_op(VARIABLE_OPS) if "shape" in node.attr]
        constants = graph.within(graph.nodes.keys(), {"Const"})
        shapes += [node.attr["value"].tensor.tensor_shape for _, node in constants]
        return sum(math.prod(abs(axis.size) for axis in shape.dim) for shape in shapes)

    def keeps_rows_apart(self, ranks: Mapping[str, int]) -> bool:
        with _making:
            key = tuple(ranks[name] for name in self._signature.dense_inputs)
            if key not in self._apart:
                self._apart[key] = rows_stay_apart(self._model, self._signature, self.call, ranks)
            return self._apart[key]

    def program(self, method: repeating.Method | None, is_seeded: bool) -> Program | None:
        """With no method, it makes one draw. None if the method does not suit the graph."""
        if (method, is_seeded) not in self._made:
            with _making:
                if (method, is_seeded) not in self._made:
                    self._made[method, is_seeded] = self._make(method, is_seeded)
        return self._made[method, is_seeded]

    def _make(self, method: repeating.Method | None, is_seeded: bool) -> Program | None:
        asked = f"{self._signature.key}/{method}/{is_seeded}"
        prefix = f"sigserve_draws_{hashlib.sha256(asked.encode()).hexdigest()[:8]}"
        if method is None:
            nodes = self._rewritten(method, is_seeded, prefix)
        else:
            nodes = self._through_cache(method, is_seeded, prefix)
        outputs = [f"{prefix}/{output_name(index)}" for index in range(self.call.outputs)]
        return Program(prefix, nodes, tensors_read(nodes), outputs) if nodes.node else None

    def _through_cache(self, method: repeating.Method, is_seeded: bool, prefix: str) -> GraphDef:
        """Repeating takes TensorFlow's Python package, whose import takes far longer than the draws."""
        digest = hashlib.sha256(f"{cache.code_digest()} {graph_version()} {prefix}".encode())
        digest.update(self.call.graph.SerializeToString(deterministic=True))
        name = f"draws-{digest.hexdigest()}"
        if (stored := cache.read(name)) is not None:
            return GraphDef.FromString(stored)
        try:
            nodes = self._rewritten(method, is_seeded, prefix)
        except InputError:
            return GraphDef()
        cache.write(name, nodes.SerializeToString())
        return nodes

    def _rewritten(self, method: repeating.Method | None, is_seeded: bool, prefix: str) -> GraphDef:
        call = repeating.repeated(self.call, method) if method else self.call
        graph = GraphDef()
        graph.CopyFrom(call.graph)
        if is_seeded:
            seeding.seed_graph(graph)
        return detached(call._replace(graph=graph), prefix)


def programs_of(model: Model, signature: Signature) -> Programs:
    known: dict[str, Programs] = model.derived.setdefault("drawing", {})
    if signature.key not in known:
        known.setdefault(signature.key, Programs(model, signature))
    return known[signature.key]
