"""Whether a NaN in a request can reach an op that picks the largest or the least of several values.

What such an op makes of a NaN depends on the library, the processor and the NaN's place among the values.
So two runtimes that agree on some requests with one may still differ on the next.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from sigserve.model import dtypes, tensors
from sigserve.model.graph import Graph, Tensor, node_name
from sigserve.protos.core import NodeDef

_PICKING = re.compile(
    r"(Arg|(Unsorted)?Segment)?(Max|Min)(V2)?|MaxPool.*|TopK(V2)?|NthElement|NonMaxSuppression.*|Dilation2D"
)
_SIZES = frozenset({"Shape", "ShapeN", "Size", "Rank"})


def first_picking(graph: Graph, inputs: Iterable[str], outputs: Iterable[str]) -> NodeDef | None:
    """`inputs` and `outputs` are tensors of a graph whose calls have been written out."""
    needed = graph.upstream(outputs)
    nodes = {name: graph.nodes[name] for name in needed}
    after_test = graph.downstream(name for name, node in nodes.items() if _tests_for_nan(node))
    # Models that take NaN for a missing value put a number in its place.
    ends = {
        name
        for name, node in nodes.items()
        if node.op in _SIZES or (node.op in ("Select", "SelectV2") and node_name(node.input[0]) in after_test)
    }
    floats = [name for name in inputs if tensors.dtype_of(graph, Tensor.parse(name)).kind == "float"]
    reached = graph.downstream(map(node_name, floats), needed - ends)
    return next((node for _, node in graph.within(reached) if _picks_a_float(node)), None)


def _tests_for_nan(node: NodeDef) -> bool:
    return node.op in ("IsNan", "IsFinite") or (
        node.op in ("Equal", "NotEqual") and node.input[0] == node.input[1]
    )


def _picks_a_float(node: NodeDef) -> bool:
    if not _PICKING.fullmatch(node.op):
        return False
    # A node may leave out its type where that is the default, float32.
    return "T" not in node.attr or dtypes.from_number(node.attr["T"].type).kind == "float"
