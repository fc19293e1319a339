"""What running some nodes can do, beyond computing their outputs."""

from __future__ import annotations

import re
from collections.abc import Collection

from sigserve.analysis import seeds
from sigserve.model.graph import Graph

_UNBOUNDED = re.compile(
    r"LoopCond|(Stateless)?While|For|Queue(De|En)queue.*|.*Iterator.*|.*Dataset.*|Barrier.*|.*Unstage"
    r"|MutexLock"
)
_WRITING = re.compile(
    r"Assign.*|(Resource)?(Sparse)?Apply[A-Z].*|(Resource)?Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)"
    r"|(Resource)?CountUpTo"
    r"|(Resource)?StridedSliceAssign|LookupTable(Insert|Import|Remove).*|Queue(De|En)queue.*"
    r"|IteratorGetNext.*|WriteFile|Save(V2|Slices)?"
)


def may_never_finish(graph: Graph, names: Collection[str]) -> bool:
    """Whether these top-level nodes run a loop, or wait for a queue, a dataset or a lock."""
    return any(map(_UNBOUNDED.fullmatch, {node.op for _, node in graph.within(names)}))


def writes_state(op: str) -> bool:
    return _WRITING.fullmatch(op) is not None


def changes_state(graph: Graph, names: Collection[str]) -> bool:
    """Whether these top-level nodes write to a variable, a table, a queue or a file.

    Advancing a seed does not count: that makes a model random, like any other draw.
    """
    writes = {(body, node.name) for body, node in graph.within(names) if writes_state(node.op)}
    if not writes:
        return False
    for seed in seeds.advancing_seeds(graph, names):
        if seed.is_only_a_seed:
            writes -= {(body, node.name) for body, node in seed.updates}
    return bool(writes)
