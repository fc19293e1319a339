"""Ops that refuse some inputs. The converted model refuses them too, though in other words."""

from __future__ import annotations

from sigserve.engines.conversion.call import Call, Rewrites
from sigserve.engines.conversion.outcome import original_name
from sigserve.engines.conversion.values import Symbol, Value, tf


def _require(call: Call, condition: Value, failure: str) -> None:
    before = len(call.notes.checks)
    call.notes.require(condition, "failed")
    if len(call.notes.checks) > before:
        call.differs(
            f'If {failure} at "{original_name(call.name)}", the file fails as TensorFlow does, '
            "but its error speaks of an index out of range.",
            is_silent=False,
        )


def _assert(call: Call) -> list[Symbol]:
    _require(call, call.values[0], "the assertion does not hold")
    return []


def _check_numerics(call: Call) -> Symbol:
    (x,) = call.inputs
    _require(call, tf.abs(x) <= x.dtype.max, "there is a NaN or an infinity")
    return x


def _ensure_shape(call: Call) -> Symbol:
    (x,), shape = call.inputs, call.attr("shape")
    for axis, size in enumerate(shape if shape.rank else ()):
        if size is not None and (x.shape.rank is None or x.shape[axis] is None):
            _require(call, tf.equal(tf.shape(x)[axis], size), "a shape is not the stated one")
    result = tf.identity(x)
    result.set_shape(shape)
    return result


REWRITES: Rewrites = {
    "Assert": _assert,
    "CheckNumerics": _check_numerics,
    "CheckNumericsV2": _check_numerics,
    "EnsureShape": _ensure_shape,
}
