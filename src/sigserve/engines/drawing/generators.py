"""Take the state of random generators out of a graph, so that all its randomness is in plain random ops.

Keras 3 and `tf.random.Generator` keep a seed in a variable, and advance it at each use. A read of that
variable becomes a random seed. Ops that shared one read still share their numbers.
"""

from __future__ import annotations

import math

from sigserve.analysis import seeds
from sigserve.errors import InputError
from sigserve.model import dtypes, editing
from sigserve.model.dtypes import INT32, INT64, DType
from sigserve.model.graph import Body, Graph, Tensor, reachable
from sigserve.protos.core import AttrValue, NodeDef
from sigserve.text import quoted

_GENERATOR_STATE = [3]
_SEED_DRAW = "sigserve_fresh_seed"
_STATELESS_NOISE = {
    "StatelessRandomUniform": "RandomUniform",
    "StatelessRandomNormal": "RandomStandardNormal",
    "StatelessTruncatedNormal": "TruncatedNormal",
}
_STATEFUL = {
    "StatefulUniform": "RandomUniform",
    "StatefulStandardNormalV2": "RandomStandardNormal",
    "StatefulTruncatedNormal": "TruncatedNormal",
    "StatefulUniformInt": "RandomUniformInt",
}


def replace_generators(graph: Graph) -> None:
    found = [seed for seed in seeds.advancing_seeds(graph, graph.nodes.keys()) if seed.is_only_a_seed]
    readers = [(seed.variable, list(graph.follow(Tensor(seed.variable.name)))) for seed in found]
    for variable, uses in readers:
        shape = [axis.size for axis in variable.attr["shape"].shape.dim]
        for body, use in uses:
            if use.node.op == "ReadVariableOp" and math.prod(shape) > 1:
                _become_seed(body, use.node, dtypes.from_number(variable.attr["dtype"].type), shape)
            elif use.node.op.startswith("Assign") and use.node.op.endswith("VariableOp"):
                editing.become(use.node, "NoOp")
            elif use.node.op not in (
                "Identity",
                "NoOp",
                "DisableCopyOnRead",
            ):  # a function may have two seeds
                raise InputError(f"it keeps a seed of its own in {quoted([variable.name])}")
    for body in graph.bodies():
        for node in list(body.nodes.values()):
            if node.op == "RngReadAndSkip":
                _become_seed(body, node, INT64, _GENERATOR_STATE)
            elif node.op in _STATEFUL:
                result = "Tout" if node.op.endswith("Int") else "dtype"
                types = {result: AttrValue(type=node.attr["dtype"].type)}
                types["T"] = AttrValue(type=node.attr["shape_dtype"].type or INT64.number)
                editing.become(node, _STATEFUL[node.op], node.input[2:], **types)


def skip_lone_seeds(graph: Graph) -> None:
    """A top-level op that has a fresh seed to itself becomes a plain one, which can draw a stack at once."""

    def readers(name: str) -> list[str]:
        return [] if seeds.is_stateless_draw(graph.ops[name]) else [use.node.name for use in graph.uses(name)]

    for seed in [name for name in graph.nodes if name.endswith(_SEED_DRAW)]:
        reached = [graph.nodes[name] for name in reachable([seed], readers)]
        users = [x for x in reached if seeds.is_stateless_draw(graph.ops[x.name]) or graph.functions_of(x)]
        if len(users) == 1:
            become_plain_noise(users[0])


def become_plain_noise(node: NodeDef) -> None:
    """For a stateless op whose seed is random. Any but uniform and normal noise stays as it is."""
    if op := _STATELESS_NOISE.get(node.op.removesuffix("V2")):
        sizes = node.attr["Tshape" if node.op.endswith("V2") else "T"].type or INT32.number
        dtype = node.attr["dtype"].type or dtypes.FLOAT32.number
        inputs = [node.input[0], *(each for each in node.input if each.startswith("^"))]
        editing.become(node, op, inputs, T=AttrValue(type=sizes), dtype=AttrValue(type=dtype))


def _become_seed(body: Body, node: NodeDef, dtype: DType, shape: list[int]) -> None:
    long, name = editing.type_attr(INT64), node.name
    arguments = [
        editing.add_constant(body, f"{name}/shape", INT32, shape, [len(shape)]),
        editing.add_constant(body, f"{name}/least", INT64, [0], []),
        editing.add_constant(body, f"{name}/most", INT64, [2**62 if dtype is INT64 else 2**31 - 1], []),
    ]
    draw = editing.add_node(
        body, f"{name}/{_SEED_DRAW}", "RandomUniformInt", arguments, T=editing.type_attr(INT32), Tout=long
    )
    cast = editing.add_node(
        body,
        f"{name}/cast",
        "Cast",
        [editing.output_of(body, draw)],
        SrcT=long,
        DstT=editing.type_attr(dtype),
    )
    node.attr["T"].type = dtype.number
    editing.become_copy(body, node, editing.output_of(body, cast, "y"))
