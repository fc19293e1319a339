"""Keep a converted model to the kind of input on which it agreed with TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.engine import Backend, OutOfDeviceMemory

_SMALL = 8192  # elements
_LARGEST_OUTPUT = 1e37
_LARGEST_ID = 2**31 - 1  # converters narrow some 64-bit operands to 32


class Guarded:
    """Calls return None to fall back to TensorFlow: for other shapes, empty tensors, NaN and infinity
    in or out, values beyond `bound`, and whatever the engine fails on.
    """

    def __init__(self, backend: Backend, shapes: Sequence[Sequence[int]], bound: float) -> None:
        self._backend, self._shapes, self.bound = backend, shapes, bound
        self._fitting: list[tuple[int, ...]] | None = None

    def __call__(self, values: Sequence[Array], may_wait: bool = True) -> list[Array] | None:
        shapes = [value.shape for value in values]
        if shapes != self._fitting:
            if not all(map(_fits, shapes, self._shapes)):
                return None
            self._fitting = shapes
        for value in values:
            if not is_within(value, self.bound if value.dtype.kind == "f" else min(self.bound, _LARGEST_ID)):
                return None
        try:
            results = self._backend(values, may_wait)
        except OutOfDeviceMemory:
            raise
        except Exception:  # each engine has errors of its own, and TensorFlow gives the stock ones
            return None
        for result in results or ():
            if result.dtype.kind == "f" and not is_within(result, _LARGEST_OUTPUT):
                return None
        return results


def _fits(shape: tuple[int, ...], wanted: Sequence[int]) -> bool:
    return len(shape) == len(wanted) and all(
        size == fixed or (fixed < 0 and size > 0) for size, fixed in zip(shape, wanted, strict=True)
    )


def is_within(value: Array, bound: float) -> bool:
    """False if there is a NaN."""
    # One dot product is several times as quick as two reductions, and nearly always settles it.
    if value.size <= _SMALL and value.dtype.kind == "f" and float(np.vdot(value, value)) <= bound * bound:
        return True
    return not value.size or (float(value.max()) <= bound and float(value.min()) >= -bound)
