"""Fourier transforms of real signals. ONNX has no complex numbers, so they are kept as two real parts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sigserve.engines.conversion.call import Call, Rewrites
from sigserve.engines.conversion.values import Blocked, Constant, Symbol, Value, sizes_of, tf

_LONGEST = 4096  # the transform is a product with a matrix


class Complex(NamedTuple):
    """It is no tensor, so any op without a rewrite below refuses it."""

    real: Symbol
    imaginary: Symbol


def _transform(call: Call) -> Complex:
    signal, length = call.inputs[0], int(call.constant(1)[0])
    if length > _LONGEST:
        raise Blocked(f"it transforms more than {_LONGEST} values at once")
    call.notes.require(sizes_of(signal)[-1] >= length, "signal_too_short")
    signal = signal[..., :length] if signal.shape.rank > 1 else tf.expand_dims(signal[:length], 0)
    basis = np.fft.rfft(np.eye(length))
    parts = [tf.matmul(signal, tf.constant(part, signal.dtype)) for part in (basis.real, basis.imag)]
    return Complex(*(part if call.inputs[0].shape.rank > 1 else part[0] for part in parts))


def _parts(value: Value) -> Complex:
    if isinstance(value, Constant):
        return Complex(tf.constant(value.array.real), tf.constant(value.array.imag))
    if not isinstance(value, Complex):
        raise Blocked("ONNX has no complex numbers")
    return value


def _magnitude(call: Call) -> Symbol:
    real, imaginary = _parts(call.values[0])
    return tf.sqrt(real * real + imaginary * imaginary)


def _product(call: Call) -> Complex | None:
    if not call.attr("T").is_complex:
        return None
    (a, b), (c, d) = map(_parts, call.values)
    return Complex(a * c - b * d, a * d + b * c)


def _moved(call: Call) -> Complex | None:
    if not call.attr("T").is_complex:
        return None
    parts = _parts(call.values[0])
    return Complex(*(call.copy([part, *call.inputs[1:]], T=part.dtype)[0] for part in parts))


REWRITES: Rewrites = {
    "RFFT": _transform,
    "Real": lambda call: _parts(call.values[0]).real,
    "Imag": lambda call: _parts(call.values[0]).imaginary,
    "ComplexAbs": _magnitude,
    "Mul": _product,
    **dict.fromkeys(("StridedSlice", "Reshape", "Transpose", "Squeeze", "ExpandDims"), _moved),
}
