"""What is left of training once its switches are fixed: selections by a constant, and idle dropout."""

from __future__ import annotations

import numpy as np

from sigserve.engines.conversion.call import Call, Rewrites
from sigserve.engines.conversion.values import Symbol, Value, known, tf

_UNIFORM_OPS = {"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"}
_NEUTRAL = {"Add": 0, "AddV2": 0, "Mul": 1}


def _is_all(value: Value, number: float) -> bool:
    fixed = known(value)
    return fixed is not None and fixed.size == 1 and bool(np.all(fixed == number))


def _noise_shape(value: Value) -> Symbol | None:
    """The shape that was asked for, if these are uniform draws from 0 up to 1."""
    while tf.is_tensor(value):
        op = value.op
        if op.type in _UNIFORM_OPS:
            return op.inputs[0]
        if op.type not in _NEUTRAL or not _is_all(op.inputs[1], _NEUTRAL[op.type]):
            break
        value = op.inputs[0]
    return None


def _floor(call: Call) -> Symbol | None:
    """`floor(keep + noise)`, where all is kept."""
    total = call.inputs[0].op
    if total.type in ("Add", "AddV2"):
        for keep, noise in (total.inputs, total.inputs[::-1]):
            if _is_all(keep, 1) and (shape := _noise_shape(noise)) is not None:
                return tf.ones(shape, noise.dtype)
    return None


def _at_least(call: Call) -> Symbol | None:
    """`noise >= rate`, where nothing is dropped."""
    shape = _noise_shape(call.values[0])
    return tf.ones(shape, tf.bool) if shape is not None and _is_all(call.values[1], 0) else None


def _below(call: Call) -> Symbol | None:
    """`noise < keep`, where all is kept."""
    shape = _noise_shape(call.values[0])
    return tf.ones(shape, tf.bool) if shape is not None and _is_all(call.values[1], 1) else None


def _select(call: Call) -> Value:
    """The first version of Select takes a vector to choose whole rows."""
    fixed = known(call.values[0])
    if fixed is not None and fixed.ndim == 0:
        return call.values[1 if fixed else 2]
    condition, then, otherwise = call.inputs
    if condition.shape.rank in (1, None):
        rank = then.shape.merge_with(otherwise.shape).rank
        if rank is None or condition.shape.rank is None:
            ones = tf.ones([tf.rank(then) - tf.rank(condition)], tf.int32)
            condition = tf.reshape(condition, tf.concat([tf.shape(condition), ones], 0))
        elif rank > 1:
            condition = tf.reshape(condition, [-1] + [1] * (rank - 1))
    return tf.where(condition, then, otherwise)


REWRITES: Rewrites = {"Floor": _floor, "GreaterEqual": _at_least, "Less": _below, "Select": _select}
