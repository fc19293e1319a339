"""Non-max suppression. The formats check none of its settings."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sigserve.engines.conversion.call import Call, Rewrites
from sigserve.engines.conversion.target import Repetition, Target
from sigserve.engines.conversion.values import Symbol, tf

OPS = tuple(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5))


def _require_settings(call: Call) -> None:
    limit, overlap = call.inputs[2:4]
    call.notes.require(limit >= 0, "negative_output_size")
    call.notes.require((overlap >= 0) & (overlap <= 1), "iou_threshold_out_of_range")


def _sigma(call: Call) -> float:
    """Above 0, overlapping boxes lose some of their score, and are not dropped."""
    return float(call.constant(5)) if call.op == "NonMaxSuppressionV5" else 0.0


def _overlaps(lows: Symbol, highs: Symbol, chosen: Symbol) -> Symbol:
    """The intersection over union of each box with the chosen one."""
    sides = highs - lows
    areas = sides[:, 0] * sides[:, 1]
    inner = tf.minimum(highs, tf.gather(highs, chosen)) - tf.maximum(lows, tf.gather(lows, chosen))
    shared = tf.maximum(inner[:, 0], 0) * tf.maximum(inner[:, 1], 0)
    return tf.where(shared > 0, shared / (tf.gather(areas, chosen) + areas - shared), 0)


def as_loop(target: Target, call: Call) -> list[Symbol]:
    """Each step picks the best box that is left.

    TF Lite's own op pads its result, repeats a box that has no area, and breaks ties in another order.
    """
    _require_settings(call)
    boxes, scores, limit, most_overlap, *others = call.inputs
    least_score, sigma = others[0] if others else scores.dtype.min, _sigma(call)
    call.notes.require(tf.equal(tf.shape(boxes)[0], tf.size(scores)), "shapes_differ")
    # The runtimes fail on some empty tensors, so there is one more box, which is never picked.
    boxes, scores = tf.concat([boxes, [[0] * 4]], 0), tf.concat([scores, [-math.inf]], 0)
    lows, highs = tf.minimum(boxes[:, :2], boxes[:, 2:]), tf.maximum(boxes[:, :2], boxes[:, 2:])

    def has_more(number: Symbol, state: Sequence[Symbol]) -> Symbol:
        return (number < limit) & (tf.reduce_max(state[0]) > least_score)

    def pick(_: Symbol, state: Sequence[Symbol]) -> tuple[list[Symbol], list[Symbol]]:
        (left,) = state
        best = tf.argmax(left, output_type=tf.int32)
        overlaps = _overlaps(lows, highs, best)
        if sigma:
            lowered = left * tf.exp(-0.5 / sigma * overlaps * overlaps)
        else:
            lowered = tf.where(overlaps > most_overlap, -math.inf, left)
        stays = (lowered > least_score) & tf.not_equal(tf.range(tf.size(left)), best)
        return [tf.where(stays, lowered, -math.inf)], [best, tf.gather(left, best)]

    repetition = Repetition(
        state=[tf.where(scores > least_score, scores, -math.inf)],
        state_shapes=[tf.TensorShape([None])],
        emitted=[tf.TensorSpec([], tf.int32), tf.TensorSpec([], scores.dtype)],
        test=has_more,
        step=pick,
    )
    count, _, results = target.loop(repetition)
    if call.attr("pad_to_max_output_size"):
        results = [tf.concat([each, tf.zeros([limit - count], each.dtype)], 0) for each in results]
    return [*results, count] if call.op == "NonMaxSuppressionV5" else [results[0], count]


def rewrites_for(target: Target) -> Rewrites:
    return dict.fromkeys(OPS, lambda call: as_loop(target, call) if _sigma(call) else _require_settings(call))
