"""Build a branch. One whose predicate is fixed, as a training switch is, leaves only the side that runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sigserve.engines.conversion import carrying
from sigserve.engines.conversion.call import Notes
from sigserve.engines.conversion.structure.blocks import Block, Branch
from sigserve.engines.conversion.target import new_graph
from sigserve.engines.conversion.values import Blocked, Symbol, Value, known, symbol, tf

if TYPE_CHECKING:
    from sigserve.engines.conversion.building import Builder, Scope


def run_branch(
    builder: Builder, branch: Branch, inputs: Sequence[Value], scope: Scope, notes: Notes
) -> list[Value]:
    blocks = branch.blocks
    fixed = known(inputs[0]) if inputs else None
    if len(blocks) == 1 or fixed is not None:
        number = 0 if fixed is None else int(fixed.item())
        return builder.run(blocks[number if 0 <= number < len(blocks) else -1], scope, notes)

    trial_notes = notes.inner()
    with new_graph().as_default():
        trials = [builder.run(block, scope, trial_notes) for block in blocks]
    places = [place for place, result in enumerate(blocks[0].results) if result]
    forms = [
        functools.reduce(
            carrying.Form.widened, (each[place] for each in trials), carrying.Form.of(trials[0][place])
        )
        for place in places
    ]

    def side(block: Block) -> list[Symbol]:
        own = notes.inner()
        results = builder.run(block, scope, own)
        passed = [sum(own.checks, tf.constant(0))] if trial_notes.checks else []
        return carrying.pack(forms, [results[place] for place in places]) + passed

    selector = symbol(inputs[0])
    if selector.dtype not in (tf.bool, tf.int32):
        raise Blocked(f"its condition is of type {selector.dtype.name}")

    def sides_from(number: int) -> list[Symbol]:
        """The last block is also the one for a number that is out of range."""
        if number == len(blocks) - 1:
            return side(blocks[number])
        is_taken = tf.logical_not(selector) if selector.dtype == tf.bool else tf.equal(selector, number)
        is_taken = is_taken if is_taken.shape.rank == 0 else tf.reshape(is_taken, [])
        return builder.target.branch(is_taken, lambda: side(blocks[number]), lambda: sides_from(number + 1))

    if not forms and not trial_notes.checks:
        return []
    outputs = sides_from(0)
    if trial_notes.checks:
        notes.checks.append(outputs.pop())
    values = dict(zip(places, carrying.unpack(forms, outputs), strict=True))
    return [values.get(place) for place in range(len(blocks[0].results))]
