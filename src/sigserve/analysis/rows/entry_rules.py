"""For each op that makes or reads sparse and ragged values: which part of one each output is.

These are the ops of feature columns and of TextVectorization. A rule raises Unproven for any other use.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sigserve.analysis.rows import ragged_rules, sparse_rules
from sigserve.analysis.rows.entries import Operands, require
from sigserve.analysis.rows.marks import NO_RULE, Flow, Kind, Part, Role, Step, Unproven, blame
from sigserve.analysis.rows.sizes import ROW_COUNT
from sigserve.analysis.rows.steps import MALFORMED, through

_RULES = sparse_rules.RULES | ragged_rules.RULES
_PADS = "pads each row to the longest of its batch"


def with_entries(step: Step, types: list[int] | None, value_of: Callable[[str], Any]) -> list[Flow]:
    """As `through`, with what more is known of the outputs that it finds mixed."""
    outputs = through(step, types)
    if all(flow.kind is not Kind.MIXED or flow.part for flow in outputs):
        return outputs
    found: list[Flow | None] = []
    with contextlib.suppress(Unproven, *MALFORMED):
        found = list(_entry_by_entry(step, types))
    if not found and step.node.op in _RULES:
        with contextlib.suppress(Unproven, *MALFORMED):
            found = list(_RULES[step.node.op](Operands(step, value_of)))
    found += [None] * len(outputs)
    return [_refined(step, plain, better) for plain, better in zip(outputs, found, strict=False)]


def _refined(step: Step, plain: Flow, better: Flow | None) -> Flow:
    if plain.kind is not Kind.MIXED:
        return plain
    if better is None:
        return replace(plain, cause=_cause(step, plain))
    if better.kind is not Kind.MIXED:
        return replace(better, content=plain.content)
    is_padded = better.part and better.part.role is Role.PADDED
    cause = blame(step.node, _PADS) if is_padded else _cause(step, plain)
    return replace(better, content=plain.content, cause=cause)


def _cause(step: Step, plain: Flow) -> str:
    """The rows have not met in a part. Padding is to blame for whatever reads it, though."""
    mixed = [flow for flow in step.flows if flow.kind is Kind.MIXED]
    for flow in mixed:
        if flow.part is None or flow.part.role is Role.PADDED:
            return flow.cause
    return blame(step.node, NO_RULE) if mixed else plain.cause


def _entry_by_entry(step: Step, types: list[int] | None) -> list[Flow]:
    """An op that keeps rows apart keeps entries apart, if it is given nothing else that varies."""
    parts = [flow.part for flow in step.flows if flow.kind is not Kind.FIXED]
    values = [part for part in parts if part and part.role is Role.VALUES]
    require(len(values) == len(parts) and len({part.entries for part in values}) == 1)
    views = [flow.part.view if flow.part and flow.part.view else flow for flow in step.flows]
    outputs = []
    for flow in through(Step(step.node, views, step.place, has_free_sizes=True), types):
        if flow.kind is Kind.FIXED or flow.summary:
            outputs.append(flow)
            continue
        require(
            flow.kind is Kind.SIZED or (flow.kind is Kind.ROWS and (flow.shape or ())[:1] == (ROW_COUNT,))
        )
        outputs.append(Flow(Kind.MIXED, part=Part(Role.VALUES, values[0].entries, view=flow)))
    return outputs
