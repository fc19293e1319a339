"""Ops that refuse some inputs. The converted model refuses them too, though in other words."""

from __future__ import annotations

from sigserve.engines.conversion.call import Call, Rewrites
from sigserve.engines.conversion.outcome import original_name
from sigserve.engines.conversion.values import Constant, Symbol, Value, tf


def _require(call: Call, condition: Value, failure: str, stock_error: str) -> None:
    before = len(call.notes.checks)
    call.notes.require(condition, "failed")
    if len(call.notes.checks) > before:
        call.differs(
            f'If {failure} at "{original_name(call.name)}", the file fails as TensorFlow does, '
            "but its error speaks of an index out of range.",
            is_silent=False,
            stock_error=stock_error,
        )


def _assert(call: Call) -> list[Symbol]:
    condition, *data = call.values
    texts = [
        each.array.item().decode(errors="replace").strip()
        for each in data
        if isinstance(each, Constant) and each.dtype == tf.string and each.array.size == 1
    ]
    # The others introduce values of the request.
    listed = " ".join(f"[{text}]" for text in texts if text and not text.endswith("="))
    _require(call, condition, "the assertion does not hold", f"assertion failed: {listed}")
    return []


def _check_numerics(call: Call) -> Symbol:
    (x,) = call.inputs
    stock_error = f"{call.attr('message')} : Tensor had Inf or NaN values"
    _require(call, tf.abs(x) <= x.dtype.max, "there is a NaN or an infinity", stock_error)
    return x


def _ensure_shape(call: Call) -> Symbol:
    (x,), shape = call.inputs, call.attr("shape")
    stock_error = f"Shape of tensor is not compatible with expected shape {shape}."
    for axis, size in enumerate(shape if shape.rank else ()):
        if size is not None and (x.shape.rank is None or x.shape[axis] is None):
            _require(call, tf.equal(tf.shape(x)[axis], size), "a shape is not the stated one", stock_error)
    result = tf.identity(x)
    result.set_shape(shape)
    return result


REWRITES: Rewrites = {
    "Assert": _assert,
    "CheckNumerics": _check_numerics,
    "CheckNumericsV2": _check_numerics,
    "EnsureShape": _ensure_shape,
}
