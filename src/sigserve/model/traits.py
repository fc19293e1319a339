"""What running some nodes can do, beyond computing their outputs."""

from __future__ import annotations

import re
from collections.abc import Collection

from sigserve.model.graph import Graph

_UNBOUNDED = re.compile(
    r"LoopCond|(Stateless)?While|For|Queue(De|En)queue.*|.*Iterator.*|.*Dataset.*|Barrier.*|.*Unstage"
    r"|MutexLock"
)
_WRITING = re.compile(
    r"Assign.*|(Resource)?(Sparse)?Apply[A-Z].*|(Resource)?Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)"
    r"|(Resource)?CountUpTo"
    r"|(Resource)?StridedSliceAssign|LookupTable(Insert|Import|Remove).*|Queue(De|En)queue.*"
    r"|IteratorGetNext.*|WriteFile"
)


def may_never_finish(graph: Graph, names: Collection[str]) -> bool:
    return _has_op(graph, names, _UNBOUNDED)


def changes_state(graph: Graph, names: Collection[str]) -> bool:
    return _has_op(graph, names, _WRITING)


def _has_op(graph: Graph, names: Collection[str], pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, {node.op for _, node in graph.within(names)}))
