"""Where a model keeps what one call leaves for the next."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sigserve.analysis import effects, seeds
from sigserve.analysis.flow import Place, follow_values
from sigserve.model import dtypes
from sigserve.model.graph import PASS_THROUGH_OPS, VARIABLE_OPS, Body, Graph, Use
from sigserve.protos.core import NodeDef
from sigserve.protos.op_registry import op_definitions

TABLE_OPS = frozenset(
    f"Mutable{kind}{release}"
    for kind in ("HashTable", "HashTableOfTensors", "DenseHashTable")
    for release in ("", "V2")
)
_FORWARDING = re.compile(r"(Ref)?(Switch|Merge|Enter|Exit|NextIteration|Select)|IdentityN")
_CONTAINERS = re.compile(r".*(Stage|Unstage).*|Barrier.*|.*Accumulator.*")
_Write = tuple[Body, str]


class State(NamedTuple):
    """What some nodes write to."""

    holders: list[NodeDef]
    """The variables and tables, by name. A variable that is only a seed is none of them."""
    other_ops: list[str]
    """The ops that write anywhere else, such as to a queue or a file."""


def state_of(graph: Graph, names: Collection[str]) -> State:
    """`names` are top-level nodes."""
    running = graph.within(names)
    writes = {(body, node.name) for body, node in running if effects.writes_state(node.op)}
    for seed in seeds.advancing_seeds(graph, names):
        if seed.is_only_a_seed:
            writes -= {(body, node.name) for body, node in seed.updates}
    candidates = [node for node in graph.with_op(VARIABLE_OPS | TABLE_OPS, names) if _holds_tensors(node)]
    holders, unexplained = [], set(writes)
    for holder, own_writes in _written(graph, names, candidates, writes):
        holders.append(holder)
        unexplained -= own_writes
    other_ops = {body.ops[name] for body, name in unexplained}
    other_ops |= {node.op for _, node in running if _CONTAINERS.fullmatch(node.op)}
    return State(sorted(holders, key=lambda node: node.name), sorted(other_ops))


def _holds_tensors(node: NodeDef) -> bool:
    key = "value_dtype" if node.op in TABLE_OPS else "dtype"
    return dtypes.from_number(node.attr[key].type).name not in ("variant", "resource")


def _written(
    graph: Graph, names: Collection[str], candidates: Sequence[NodeDef], writes: set[_Write]
) -> Iterator[tuple[NodeDef, set[_Write]]]:
    """By halving, since few of a model's many variables are ever written."""
    flow = follow_values(graph, [Place(graph, node.name) for node in candidates], _passes_handle, names)
    reached = writes & {(body, use.node.name) for body, use in flow.uses if _is_written(use)}
    if reached and len(candidates) == 1:
        yield candidates[0], reached
    elif reached:
        middle = len(candidates) // 2
        yield from _written(graph, names, candidates[:middle], writes)
        yield from _written(graph, names, candidates[middle:], writes)


def _passes_handle(_: Body, use: Use) -> bool:
    op = use.node.op
    if op in PASS_THROUGH_OPS or _FORWARDING.fullmatch(op):
        return True
    # An update of a ref variable returns the variable.
    return _is_written(use) and any(result.is_ref for result in op_definitions()[op].output_arg)


def _is_written(use: Use) -> bool:
    """An optimizer's op writes to several of its inputs."""
    definition = op_definitions().get(use.node.op) if effects.writes_state(use.node.op) else None
    if definition is None or use.slot >= len(definition.input_arg):
        return False
    argument = definition.input_arg[use.slot]
    return argument.is_ref or argument.type == dtypes.BY_NAME["resource"].number
