"""Whether two sets of outputs are the same. Repairs, exports and `compare` all use this comparison."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.model import shapes
from sigserve.probing import tolerance

RTOL, ATOL = tolerance.RTOL, tolerance.ATOL
DRAWS = 300
_STANDARD_ERRORS = 6

Outputs = Mapping[str, Array]


@dataclass(frozen=True)
class Difference:
    """The result of comparing one output."""

    same: bool
    largest: float | None = None
    """The largest absolute difference between numbers."""
    detail: str = ""


def difference(
    first: Array, second: Array, rtol: float = RTOL, atol: float = ATOL, scale: Array | float = 1
) -> Difference:
    """Floats agree within the tolerances, and NaN with NaN. All else must be equal."""
    if first.shape != second.shape:
        detail = f"shape {shapes.describe(first.shape)} against {shapes.describe(second.shape)}"
        return Difference(False, detail=detail)
    kinds = {arrays.dtype_of(first).kind, arrays.dtype_of(second).kind}
    first, second = arrays.plain(first), arrays.plain(second)
    close, largest = elements(first, second, kinds, rtol, atol, scale)
    if close.all():
        return Difference(True, largest)
    index = tuple(np.argwhere(~close)[0].tolist()) if close.ndim else ()
    example = f"at {list(index)}, {first[index]!s:.60} against {second[index]!s:.60}"
    return Difference(False, largest, f"{(~close).sum():,} of {close.size:,} values differ; {example}")


def elements(
    first: Array, second: Array, kinds: Set[str], rtol: float, atol: float, scale: Array | float = 1
) -> tuple[Array, float | None]:
    """For plain arrays of one shape, which values agree, and the largest difference between numbers."""
    if "string" in kinds:
        return np.asarray(first == second), None
    wide = np.complex128 if "complex" in kinds else np.float64
    with np.errstate(all="ignore"):
        gaps = np.abs(first.astype(wide) - second.astype(wide))
        if kinds <= {"int", "bool"}:
            close = np.asarray(first == second)
            if first.dtype == second.dtype and not close.all():  # a float64 cannot tell large ids apart
                larger, smaller = np.maximum(first, second), np.minimum(first, second)
                gaps = larger.astype(np.uint64) - smaller.astype(np.uint64)
        else:
            close = tolerance.close(first.astype(wide), second.astype(wide), rtol, atol, scale)
    return close, float(np.max(gaps, initial=0, where=np.isfinite(gaps)))


def differences(
    first: Outputs, second: Outputs, rtol: float = RTOL, atol: float = ATOL
) -> dict[str, Difference]:
    return {key: difference(first[key], second[key], rtol, atol) for key in first if key in second}


def differences_on(
    run: Callable[[Outputs], Outputs], inputs: Outputs, first: Outputs, second: Outputs
) -> dict[str, Difference]:
    """As `differences`, where `run` gave `first` for `inputs`, and can show the scale of each column."""
    found = differences(first, second)
    if all(item.same for item in found.values()):
        return found
    scales = tolerance.column_scales(run, inputs, first)
    return {key: difference(first[key], second[key], scale=scales.get(key, 1)) for key in found}


def in_distribution(first: Callable[[], Outputs], second: Callable[[], Outputs], key: str) -> Difference:
    """For a random output: whether the means and spreads of many draws agree."""
    samples = [[side()[key] for _ in range(DRAWS)] for side in (first, second)]
    has_one_shape = len({draw.shape for draws in samples for draw in draws}) == 1
    if not has_one_shape or arrays.dtype_of(samples[0][0]).kind in ("string", "complex"):
        return Difference(False, detail="it is random, and its draws cannot be averaged")
    one, other = (arrays.plain(np.stack(draws)).astype(np.float64) for draws in samples)

    def agree(a: Array, b: Array) -> bool:
        margin = _STANDARD_ERRORS * np.sqrt((a.var(0) + b.var(0)) / DRAWS) + ATOL + RTOL * np.abs(b.mean(0))
        return bool((np.abs(a.mean(0) - b.mean(0)) <= margin).all())

    centre = (one.mean(0) + other.mean(0)) / 2
    same = agree(one, other) and agree(np.abs(one - centre), np.abs(other - centre))
    gap = float(np.abs(one.mean(0) - other.mean(0)).max(initial=0))
    verdict = "agree" if same else "differ"
    return Difference(same, gap, f"it is random; the mean and spread of {DRAWS} draws {verdict}")
