"""When two ways of running a model count as giving the same answer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sigserve.codecs.arrays import Array

# Sums taken in another order differ in their last digits, and by more where large terms cancel. So a value
# may differ by RELATIVE of itself, plus ABSOLUTE of the largest value in its row or of 1.
RELATIVE, ABSOLUTE = 1e-4, 1e-5
_FOR_DOUBLES = 1e-6


def disagreement(expected: Sequence[Array], found: Sequence[Array], slack: float = 1) -> str:
    """How `found` differs by more than `slack` times rounding; empty if it does not."""
    for want, got in zip(expected, found, strict=True):
        if (want.shape, want.dtype) != (got.shape, got.dtype):
            return f"{got.dtype} {got.shape} in place of {want.dtype} {want.shape}"
        if not (close := _close(want, got, slack)).all():
            place = np.argmin(close)
            return f"{got.flat[place]!s:.40} in place of {want.flat[place]!s:.40}"
    return ""


def _close(want: Array, got: Array, slack: float) -> Array:
    if want.dtype.kind != "f":
        return np.asarray(want == got)
    size = np.where(np.isfinite(want), np.abs(want), 0).astype(np.float64)
    largest = size.max(-1, keepdims=True, initial=1) if want.ndim > 1 else np.maximum(size, 1)
    allowed = (RELATIVE * size + ABSOLUTE * largest) * slack * (_FOR_DOUBLES if want.itemsize == 8 else 1)
    with np.errstate(all="ignore"):
        return np.asarray((np.abs(want - got) <= allowed) | (want == got) | (np.isnan(want) & np.isnan(got)))


def largest_error(expected: Sequence[Array], found: Sequence[Array]) -> float:
    with np.errstate(all="ignore"):
        gaps = [
            np.abs(want - got) for want, got in zip(expected, found, strict=True) if want.dtype.kind == "f"
        ]
    return max(
        (float(gap.max(initial=0, where=np.isfinite(gap))) for gap in map(np.asarray, gaps)), default=0
    )
