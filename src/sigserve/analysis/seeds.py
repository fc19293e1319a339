"""Variables that seed stateless random ops, as those of Keras 3 do.

A stateless op gives the same numbers for the same seed. When each call advances the seed, the op is as
random as any other, and the write that advances it is no state in the sense that callers care about.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from sigserve.analysis.flow import Flow, Place, follow_values
from sigserve.model import dtypes
from sigserve.model.graph import CALL_OPS, VARIABLE_OPS, Body, Graph, Use
from sigserve.protos.core import NodeDef
from sigserve.protos.op_registry import op_definitions

_STATELESS_DRAW = re.compile(r"Stateless(?!If$|While$|Case$|RandomGet).*")
_UPDATE = re.compile(r"Assign(Add|Sub)?(VariableOp)?|(Resource)?CountUpTo")
_SEED_ARGUMENTS = ("seed", "key", "counter")


class Seed(NamedTuple):
    """A variable that a call advances, and that seeds a draw."""

    variable: NodeDef
    updates: list[tuple[Body, NodeDef]]
    draws: list[tuple[Body, NodeDef]]
    is_only_a_seed: bool
    """False if its value also shows in some other way, as a counter of calls may."""


def is_stateless_draw(op: str) -> bool:
    return _STATELESS_DRAW.fullmatch(op) is not None


def seeded_draws(graph: Graph, names: Collection[str]) -> set[tuple[Body, str]]:
    """The stateless ops that give other numbers each time that these top-level nodes run."""
    return {(body, node.name) for seed in advancing_seeds(graph, names) for body, node in seed.draws}


def advancing_seeds(graph: Graph, names: Collection[str]) -> list[Seed]:
    """The seeds that running these top-level nodes advances."""
    running = graph.within(names)
    ops = {node.op for _, node in running}
    if not any(map(is_stateless_draw, ops)) or not any(map(_UPDATE.fullmatch, ops)):
        return []
    among = {(body, node.name) for body, node in running}
    found = []
    for variable in graph.with_op(VARIABLE_OPS, names):
        if dtypes.from_number(variable.attr["dtype"].type).kind != "int":
            continue
        flow = follow_values(graph, [Place(graph, variable.name)], lambda _, use: not _is_seed(use))
        uses = [(body, use) for body, use in flow.uses if (body, use.node.name) in among]
        draws = {(body, use.node.name): (body, use.node) for body, use in uses if _is_seed(use)}
        updates = _updates(uses)
        if draws and updates:
            is_only_a_seed = not _reaches_a_result(graph, flow, names)
            found.append(Seed(variable, updates, list(draws.values()), is_only_a_seed))
    return found


def _is_seed(use: Use) -> bool:
    definition = op_definitions().get(use.node.op) if is_stateless_draw(use.node.op) else None
    if definition is None or use.slot >= len(definition.input_arg):
        return False
    return definition.input_arg[use.slot].name in _SEED_ARGUMENTS


def _updates(uses: list[tuple[Body, Use]]) -> list[tuple[Body, NodeDef]]:
    """The writes that compute a variable's next value from its present one, and do not merely reset it."""
    writes = [(body, use) for body, use in uses if _UPDATE.fullmatch(use.node.op)]
    from_itself = {(body, use.node.name) for body, use in writes if use.slot == 1}
    return [
        (body, use.node)
        for body, use in writes
        if use.slot == 0
        and (use.node.op not in ("Assign", "AssignVariableOp") or (body, use.node.name) in from_itself)
    ]


def _reaches_a_result(graph: Graph, flow: Flow, names: Collection[str]) -> bool:
    """Whether the variable's value reaches a result without passing through a draw."""
    for body, name, output in flow.places:
        if body is not graph or _UPDATE.fullmatch(graph.ops[name]):
            continue
        is_end = not any(use.node.name in names and output in (None, use.output) for use in graph.uses(name))
        if is_end and (name in names or graph.ops[name] in CALL_OPS):
            return True
    return False
