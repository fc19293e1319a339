"""Make every draw of a graph follow the placeholder KEY, which is two 64-bit numbers.

Each random op adds a number of its own to the key, and so does each call of a function and each turn of a
loop. A stateless op scrambles its seed, so any two sums that differ give independent numbers.

Ops that were saved with the same seed give the same numbers in TensorFlow, wherever they stand. To keep that,
the place of a call goes into the first half of the key only, and such ops use only the second.
"""

from __future__ import annotations

import hashlib
import itertools
import struct
from collections import deque

from sigserve.engines.drawing.call import KEY, rename_callees
from sigserve.engines.drawing.stateless_ops import REWRITES, Beside, make_stateless
from sigserve.errors import InputError
from sigserve.model import editing
from sigserve.model.dtypes import INT64
from sigserve.model.graph import CALL_OPS, WHILE_OPS, Body, Graph, attr, data_inputs, node_name
from sigserve.protos.core import AttrValue, GraphDef, NodeDef

_BRANCH_OPS = {"If", "StatelessIf", "Case", "StatelessCase"}
_LONG = INT64.number
Loops = tuple[bytes, ...]
"""The names of the TensorFlow 1 loops that a node is in, the outermost first."""


def key_for(*parts: int | str) -> tuple[int, int]:
    """Two numbers that depend on nothing but the parts."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=16).digest()
    first, second = struct.unpack("<qq", digest)
    return first, second


def seed_graph(proto: GraphDef) -> None:
    """Raises InputError, whose message is a clause that says why it cannot be done."""
    graph = Graph(proto)
    key = editing.add_placeholder(graph, KEY, INT64, (2,)).node
    _Seeder(graph).seed(Body(proto.node), key)


class _Seeder:
    """Rewrites one graph. A function that draws gets a copy which takes the key as its last argument."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._places = itertools.count()
        self._copies: dict[tuple[str, bool], str] = {}

    def seed(self, body: Body, key: str) -> None:
        drawing = [node for node in body.nodes.values() if self._draws(node)]
        loops = _loops_of(body)
        keys: dict[Loops, str] = {(): key}
        for node in drawing:
            here = self._key_in(body, loops.get(node.name, ()), keys)
            beside = Beside(body, node.name, here)
            if node.op in REWRITES:
                make_stateless(body, node, beside, self._seed_of(node, beside, here))
            else:
                self._pass_on(node, self._for_place(beside, here))

    def _draws(self, node: NodeDef) -> bool:
        return node.op in REWRITES or not self._graph.ops_under(node).isdisjoint(REWRITES)

    def _for_place(self, beside: Beside, key: str) -> str:
        salt, _ = key_for("place", next(self._places))
        return beside.add("AddV2", key, beside.constant(INT64, [salt, 0]), T=_LONG)

    def _for_next_turn(self, beside: Beside, key: str) -> str:
        salt, _ = key_for("turn", next(self._places))
        return beside.add("AddV2", key, beside.constant(INT64, [0, salt | 1]), T=_LONG)

    def _seed_of(self, node: NodeDef, beside: Beside, key: str) -> str:
        saved = [value.i if (value := attr(node, name)) else 0 for name in ("seed", "seed2")]
        if not any(saved):
            return self._for_place(beside, key)
        anywhere = beside.add("Mul", key, beside.constant(INT64, [0, 1]), T=_LONG)
        return beside.add("AddV2", anywhere, beside.constant(INT64, key_for("saved", *saved)), T=_LONG)

    def _pass_on(self, node: NodeDef, key: str) -> None:
        callees = self._graph.functions_of(node)
        loop_body = node.attr["body"].func.name if node.op in WHILE_OPS else None
        if node.op in WHILE_OPS:
            node.attr["T"].list.type.append(_LONG)
            if "output_shapes" in node.attr and node.attr["output_shapes"].list.shape:
                node.attr["output_shapes"].list.shape.add().dim.add(size=2)
            node.attr.pop("_output_shapes", None)
            node.ClearField("experimental_type")
        elif node.op in CALL_OPS | _BRANCH_OPS:
            node.attr["Tin"].list.type.append(_LONG)
        elif node.op not in callees:
            raise InputError(f"it draws inside {node.op}")
        node.input.insert(len(data_inputs(node)), key)
        # The places are numbered, so the order must not be that of a map, nor depend on a function's name.
        values = [node.attr[name] for name in sorted(node.attr)]
        ordered = [node.op, *(each.name for value in values for each in (value.func, *value.list.func))]
        copies = {name: self._copy(name, name == loop_body) for name in ordered if name in callees}
        rename_callees(node, copies)

    def _copy(self, name: str, is_loop_body: bool) -> str:
        if (name, is_loop_body) in self._copies:
            return self._copies[name, is_loop_body]
        function = self._graph.proto.library.function.add()
        function.CopyFrom(self._graph.functions[name])
        new_name = self._copies[name, is_loop_body] = f"{name}_seeded_{len(self._copies)}"
        function.signature.name = new_name
        function.attr.pop("_input_shapes", None)
        key = function.signature.input_arg.add(name="sigserve_key", type=_LONG).name
        body = Body(function.node_def, function)
        self.seed(body, key)
        if is_loop_body:
            result = function.signature.output_arg.add(name="sigserve_next_key", type=_LONG).name
            function.ret[result] = self._for_next_turn(Beside(body, "sigserve_turn", key), key)
        return new_name

    def _key_in(self, body: Body, loops: Loops, keys: dict[Loops, str]) -> str:
        """Give a loop of TensorFlow 1 one more variable: the key of each turn."""
        if loops in keys:
            return keys[loops]
        outer = self._key_in(body, loops[:-1], keys)
        inside = _loops_of(body)
        nodes = [node for name, node in body.nodes.items() if inside.get(name) == loops]
        entry = next(node for node in nodes if node.op.endswith("Enter"))
        condition = next(node for node in nodes if node.op == "LoopCond")
        before = Beside(body, entry.name, outer)
        settings = {
            name: entry.attr[name] for name in ("frame_name", "parallel_iterations") if name in entry.attr
        }
        entered = before.add("Enter", self._for_place(before, outer), T=_LONG, **settings)
        key = keys[loops] = before.add("Merge", entered, T=_LONG, N=AttrValue(i=2))
        switch = before.add("Switch", key, editing.output_of(body, condition), T=_LONG)
        kept = before.add("Identity", switch if body.function else f"{switch}:1", T=_LONG)
        turn = Beside(body, entry.name, kept)
        body.nodes[node_name(key)].input.append(
            turn.add("NextIteration", self._for_next_turn(turn, kept), T=_LONG)
        )
        return key


def _loops_of(body: Body) -> dict[str, Loops]:
    """Empty for a body without such loops."""
    if not any(node.op == "LoopCond" for node in body.nodes.values()):
        return {}
    fresh = Body(body.stored, body.function)  # nodes may have been added
    found: dict[str, Loops] = {
        name: ()
        for name, sources in fresh.sources.items()
        if not any(each in fresh.nodes for each in sources)
    }
    pending = deque(found)
    while pending:
        source = fresh.nodes[pending.popleft()]
        if source.op.endswith("Enter") and not found[source.name]:  # it reads an argument of the function
            found[source.name] = (source.attr["frame_name"].s,)
        loops = found[source.name][:-1] if source.op in ("Exit", "RefExit") else found[source.name]
        for name in fresh.dependents.get(source.name, ()):
            if name not in found:
                node = fresh.nodes[name]
                found[name] = (*loops, node.attr["frame_name"].s) if node.op.endswith("Enter") else loops
                pending.append(name)
    return found
