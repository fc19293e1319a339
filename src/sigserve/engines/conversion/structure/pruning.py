"""Drop the steps that neither a result nor a check needs, such as what a loop keeps for its gradient."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from sigserve.analysis.effects import writes_state
from sigserve.engines.conversion.structure.blocks import Block, Branch, Loop, Op, Step
from sigserve.model.graph import Tensor

Needs = dict[str, set[int]]
"""For each step, the outputs that are read."""
_CHECKS = {"Assert", "CheckNumerics", "CheckNumericsV2"}


def prune(block: Block, wanted: Collection[int]) -> tuple[Block, Needs]:
    """The block with only the `wanted` results, and what it reads from the blocks around it."""
    results = [result if place in wanted else None for place, result in enumerate(block.results)]
    needs: Needs = defaultdict(set)
    _add(needs, filter(None, results))
    kept = []
    for step in reversed(block.steps):
        outputs = needs.pop(step.name, set())
        if outputs or _has_effects(step):
            kept.append(_prune_step(step, outputs, needs))
    return Block(kept[::-1], results), needs


def _has_effects(step: Step) -> bool:
    if isinstance(step, Op):
        return step.node.op in _CHECKS or writes_state(step.node.op)
    assert isinstance(step, Branch | Loop)
    blocks = step.blocks if isinstance(step, Branch) else (step.test, step.body)
    return any(_has_effects(inner) for block in blocks for inner in block.steps)


def _prune_step(step: Step, outputs: set[int], needs: Needs) -> Step:
    if isinstance(step, Loop):
        return _prune_loop(step, outputs, needs)
    _add(needs, step.inputs)
    if isinstance(step, Op):
        return replace(step, wanted=outputs)
    assert isinstance(step, Branch)
    pruned = [prune(block, outputs) for block in step.blocks]
    for _, inner in pruned:
        _merge(needs, inner)
    return replace(step, blocks=[block for block, _ in pruned])


def _prune_loop(loop: Loop, outputs: set[int], needs: Needs) -> Loop:
    """A variable is live if it is an output, or if the test or another live variable reads it."""
    test, read_by_test = prune(loop.test, {0})
    live = set(outputs)
    while True:
        body, read_by_body = prune(loop.body, live)
        read = {
            place for place, name in enumerate(loop.variables) if name in read_by_test or name in read_by_body
        }
        if read <= live:
            break
        live |= read
    for inner in (read_by_test, read_by_body):
        _merge(needs, {name: inner[name] for name in inner.keys() - loop.variables})
    _add(needs, (loop.inputs[place] for place in live))
    return replace(loop, test=test, body=body)


def _add(needs: Needs, tensors: Iterable[Tensor]) -> None:
    for name, output in tensors:
        needs[name].add(output)


def _merge(needs: Needs, more: Needs) -> None:
    for name, outputs in more.items():
        needs[name] |= outputs
