"""Turn a random op into the stateless op of the same distribution, which takes its seed as an input."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from sigserve.analysis import purity
from sigserve.model import editing
from sigserve.model.dtypes import BY_NAME, INT32, INT64, DType
from sigserve.model.graph import Body, Graph, data_inputs
from sigserve.protos.core import AttrValue, NodeDef
from sigserve.protos.op_registry import op_definitions

_PHILOX = 1
# TensorFlow marks these as stateful, but no result depends on when they run.
_REPEATABLE = re.compile(r"Print(V2)?|StatelessRandomGetAlg|DisableCopyOnRead|ReadFile")
_OUTPUTS = {
    "AddV2": "z",
    "Mul": "z",
    "Transpose": "y",
    "Switch": "output_true",
    "StatelessRandomGetKeyCounter": "key",
}


class Beside:
    """Adds nodes that run when `anchor` does: in the same loop, and in the same branch."""

    def __init__(self, body: Body, name: str, anchor: str) -> None:
        self._body, self._anchor = body, anchor.partition(":")[0]
        # Not under the node's own name, which the nodes of a call get when it is inlined.
        self._name = f"sigserve_seed/{name}"

    def add(self, op: str, *inputs: str, **attributes: int | AttrValue) -> str:
        """The reference to its output. An attribute that is a number is a type."""
        values = {k: v if isinstance(v, AttrValue) else AttrValue(type=v) for k, v in attributes.items()}
        node = editing.add_node(self._body, f"{self._name}/{op}", op, inputs, **values)
        return editing.output_of(self._body, node, _OUTPUTS.get(op, "output"))

    def constant(self, dtype: DType, value: int | Sequence[int]) -> str:
        values, shape = ([value], []) if isinstance(value, int) else (value, [len(value)])
        reference = editing.add_constant(self._body, f"{self._name}/Const", dtype, values, shape)
        if self._anchor in self._body.nodes:  # an argument of a function is in no loop
            self._body.nodes[reference.partition(":")[0]].input.append(f"^{self._anchor}")
        return reference


def _type(node: NodeDef, name: str, default: DType = INT64) -> int:
    return node.attr[name].type if name in node.attr else default.number


def _simple(op: str, result: str = "dtype") -> Callable[[Beside, NodeDef, str], str]:
    def rewrite(beside: Beside, node: NodeDef, seed: str) -> str:
        shape, *bounds = data_inputs(node)
        types = {"T": _type(node, "T"), "dtype": _type(node, result)}
        return beside.add(op, shape, seed, *bounds, Tseed=INT64.number, **types)

    return rewrite


def _multinomial(beside: Beside, node: NodeDef, seed: str) -> str:
    types = {"T": _type(node, "T"), "output_dtype": _type(node, "output_dtype")}
    return beside.add("StatelessMultinomial", *data_inputs(node), seed, Tseed=INT64.number, **types)


def _whole_shape(beside: Beside, node: NodeDef, parameter_type: int) -> str:
    """The stateful op takes the shape of the draws for each parameter, and the stateless one that of all."""
    shape, parameters = data_inputs(node)
    sizes = _type(node, "S")
    rest = beside.add("Shape", parameters, T=parameter_type, out_type=sizes)
    return beside.add("ConcatV2", shape, rest, beside.constant(INT32, 0), T=sizes, N=AttrValue(i=2))


def _gamma(beside: Beside, node: NodeDef, seed: str) -> str:
    shape = _whole_shape(beside, node, _type(node, "T"))
    types = {"T": _type(node, "S"), "dtype": _type(node, "T")}
    return beside.add("StatelessRandomGammaV2", shape, seed, node.input[1], Tseed=INT64.number, **types)


def _poisson(beside: Beside, node: NodeDef, seed: str) -> str:
    rate = _type(node, "dtype") if node.op == "RandomPoisson" else _type(node, "R", BY_NAME["float64"])
    shape = _whole_shape(beside, node, rate)
    types = {"T": _type(node, "S"), "Rtype": rate, "dtype": _type(node, "dtype")}
    return beside.add("StatelessRandomPoisson", shape, seed, node.input[1], Tseed=INT64.number, **types)


def _truncated(beside: Beside, node: NodeDef, seed: str) -> str:
    """The stateful op has its parameters along the first axis, and the stateless one along the last."""
    shape, *parameters = data_inputs(node)
    sizes, dtype, first = _type(node, "T"), _type(node, "dtype"), beside.constant(INT32, [0])
    arguments = [beside.add("ReverseV2", shape, first, T=sizes), seed, *parameters]
    drawn = beside.add(
        "StatelessParameterizedTruncatedNormal", *arguments, S=sizes, Tseed=INT64.number, dtype=dtype
    )
    rank = beside.add("Size", shape, T=sizes)
    axes = beside.add("Range", beside.constant(INT32, 0), rank, beside.constant(INT32, 1))
    return beside.add("Transpose", drawn, beside.add("ReverseV2", axes, first, T=INT32.number), T=dtype)


def _shuffle(beside: Beside, node: NodeDef, seed: str) -> str:
    key = beside.add("StatelessRandomGetKeyCounter", seed, Tseed=INT64.number)
    counter = key.replace(":key:", ":counter:") if ":" in key else f"{key}:1"
    algorithm = beside.constant(INT32, _PHILOX)
    return beside.add("StatelessShuffle", node.input[0], key, counter, algorithm, T=_type(node, "T"))


REWRITES = {
    "RandomUniform": _simple("StatelessRandomUniform"),
    "RandomStandardNormal": _simple("StatelessRandomNormal"),
    "TruncatedNormal": _simple("StatelessTruncatedNormal"),
    "RandomUniformInt": _simple("StatelessRandomUniformInt", "Tout"),
    "Multinomial": _multinomial,
    "RandomGamma": _gamma,
    "RandomPoisson": _poisson,
    "RandomPoissonV2": _poisson,
    "ParameterizedTruncatedNormal": _truncated,
    "RandomShuffle": _shuffle,
}
_RESULT_TYPES = {
    "RandomUniformInt": "Tout",
    "Multinomial": "output_dtype",
    "RandomGamma": "T",
    "RandomShuffle": "T",
}


def make_stateless(body: Body, node: NodeDef, beside: Beside, seed: str) -> None:
    """The node becomes a copy of the stateless op's result. Both call their output `output`."""
    waits = [each for each in node.input if each.startswith("^")]
    drawn = REWRITES[node.op](beside, node, seed)
    body.nodes[drawn.partition(":")[0]].input.extend(waits)
    editing.become(
        node, "Identity", [drawn], T=AttrValue(type=_type(node, _RESULT_TYPES.get(node.op, "dtype")))
    )


def unseedable_op(graph: Graph) -> str:
    """An op that can give other results for the same seed, or else nothing."""
    for _, node in graph.within(graph.nodes.keys()):
        if node.op not in REWRITES and _varies_by_itself(graph, node):
            return node.op
    return ""


def may_vary(graph: Graph, node: NodeDef) -> bool:
    """Whether a top-level node, or a function that it runs, can give other results for the same inputs."""
    return any(_varies_by_itself(graph, each) for _, each in _with_callees(graph, node))


def _with_callees(graph: Graph, node: NodeDef) -> list[tuple[Body, NodeDef]]:
    return graph.within({node.name}) if graph.functions_of(node) else [(graph, node)]


def _varies_by_itself(graph: Graph, node: NodeDef) -> bool:
    op, defined = node.op, op_definitions()
    if op in graph.functions or purity.is_harmless(op) or _REPEATABLE.fullmatch(op):
        return False
    return op not in defined or defined[op].is_stateful or draws_its_regions(node)


def draws_its_regions(node: NodeDef) -> bool:
    """Fractional pooling is random, though TensorFlow does not mark it so."""
    is_fixed = "deterministic" in node.attr and node.attr["deterministic"].b
    return node.op in ("FractionalMaxPool", "FractionalAvgPool") and not is_fixed
