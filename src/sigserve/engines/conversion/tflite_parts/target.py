"""Loops, branches and lookups of TF Lite's built-in ops, with sizes that stay dynamic."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

from sigserve.engines.conversion.call import Notes, Rewrites
from sigserve.engines.conversion.rewrites import suppression
from sigserve.engines.conversion.target import Repeated, Repetition, Side
from sigserve.engines.conversion.tflite_parts.rewrites import LAST_RESORTS, REWRITES
from sigserve.engines.conversion.values import Blocked, Constant, Symbol, tf


class TFLiteTarget:
    """TF Lite has the loops and branches of TensorFlow 2, but no lists of items whose size may vary."""

    title = "TF Lite"

    def __init__(self, refused: Collection[str] = ()) -> None:
        """`refused` has the ops that the converter has failed on before."""
        self.rewrites: Rewrites = {
            **REWRITES,
            **dict.fromkeys(suppression.OPS, functools.partial(suppression.as_loop, self)),
            **{op: LAST_RESORTS[op] for op in refused},
        }

    def loop(self, repetition: Repetition) -> Repeated:
        """Each step appends the values of its items to a vector, which gets its shape after the loop."""
        specs = repetition.emitted
        if any(spec.shape.rank is None for spec in specs):
            raise Blocked("the number of axes of its items is unknown")

        def step(number: Symbol, state: Sequence[Symbol], flat: Sequence[Symbol], _: object) -> list[Symbol]:
            following, items = repetition.step(number, state)
            longer = [
                tf.concat([each, tf.reshape(item, [-1])], 0) for each, item in zip(flat, items, strict=True)
            ]
            for tensor, shape in zip(following, repetition.state_shapes, strict=True):
                tensor.set_shape(shape)
            return [number + 1, following, longer, [_shape_of_one(item) for item in items]]

        # The runtime fails on some empty tensors, so each vector starts with a value to spare.
        spare = [tf.zeros([1], spec.dtype) for spec in specs]
        shapes = [tf.constant([1, *(size or 0 for size in spec.shape)]) for spec in specs]
        steps, state, flat, shapes = tf.while_loop(
            lambda number, state, *_: repetition.test(number, state),
            step,
            [_zero_unless_empty(repetition.state), list(repetition.state), spare, shapes],
            shape_invariants=[
                tf.TensorShape([]),
                list(repetition.state_shapes),
                [tf.TensorShape([None])] * len(specs),
                [each.shape for each in shapes],
            ],
        )
        emitted = []
        for values, shape, spec in zip(flat, shapes, specs, strict=True):
            sizes = [shape[axis] if size is None else size for axis, size in enumerate(spec.shape, 1)]
            emitted.append(tf.reshape(values[1:], [steps, *sizes]))
        return Repeated(steps, state, emitted)

    def branch(self, predicate: Symbol, then: Side, otherwise: Side) -> list[Symbol]:
        return list(tf.compat.v1.cond(predicate, then, otherwise, strict=True))

    def narrowed(self, floats: Symbol, half: Any) -> Symbol:
        return tf.cast(floats, half)

    def positions(self, keys: Constant, wanted: Symbol) -> Symbol:
        """A binary search, with its steps written out."""
        if keys.dtype == tf.string:
            raise Blocked("TF Lite has no table of strings that needs no setting up")
        count, table = len(keys.array), keys.symbol()
        found = tf.zeros_like(wanted, tf.int32)
        for power in reversed(range(count.bit_length())):
            further = tf.minimum(found + 2**power, count - 1)
            found = tf.where(tf.gather(table, further) <= wanted, further, found)
        return tf.where(tf.equal(tf.gather(table, found), wanted), found, count)


def _zero_unless_empty(state: Sequence[Symbol]) -> Symbol:
    """The runtime crashes in a loop over a batch of no rows, so that is made an error before the loop."""
    notes = Notes({})
    for tensor in state:
        if tensor.shape.rank and tensor.shape[0] is None and 0 not in tensor.shape:
            notes.require(tf.size(tensor) > 0, "no_rows")
            break
    return sum(notes.checks, tf.constant(0))


def _shape_of_one(item: Symbol) -> Symbol:
    """That of a list of this one item, which unlike its own is never empty."""
    return tf.shape(tf.expand_dims(item, 0))
