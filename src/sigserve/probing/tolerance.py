"""When two ways of running a model count as giving the same answer: one rule for engines and `compare`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.errors import SigserveError

Key = TypeVar("Key")
Inputs = Mapping[str, Array]

RTOL, ATOL = 1e-4, 1e-5
# An engine must not lower the precision, which the tolerances of single floats would not notice.
_FOR_DOUBLES = 1e-6
_NEARBY_REQUESTS = 4


def close(found: Array, expected: Array, rtol: float, atol: float, scale: Array | float = 1) -> Array:
    """For each number, whether it agrees with the one expected. NaN agrees with NaN.

    `scale` is from `column_scales`. A large value elsewhere in the row does not widen the tolerance.
    """
    wide = np.result_type(found, expected, np.float64)
    with np.errstate(all="ignore"):
        agrees = np.isclose(found.astype(wide), expected.astype(wide), rtol, atol * scale, equal_nan=True)
    return np.asarray(agrees)


def column_scales(
    run: Callable[[Inputs], Mapping[Key, Array]], inputs: Inputs, outputs: Mapping[Key, Array]
) -> dict[Key, Array]:
    """How large each float of `outputs` gets for requests like `inputs`, and at least 1.

    A value that is small only because large terms cancel has the rounding errors of those terms. Its own
    column shows how large they are, once the inputs are moved a little.
    """
    scales = {key: np.ones(value.shape) for key, value in outputs.items() if value.dtype.kind == "f"}
    random = np.random.default_rng(0)
    for _ in range(_NEARBY_REQUESTS):
        try:
            nearby = run({name: _shrunk(value, random) for name, value in inputs.items()})
        except SigserveError:
            continue
        for key, scale in scales.items():
            if nearby[key].shape == scale.shape:
                sizes = np.where(np.isfinite(nearby[key]), np.abs(nearby[key]), 0)
                scales[key] = np.asarray(np.maximum(scale, sizes))
    return scales


def _shrunk(value: Array, random: np.random.Generator) -> Array:
    """Numbers only shrink, so that ids and lengths stay in range."""
    if value.dtype.kind not in "fiu":
        return value
    return np.asarray(value * random.uniform(0.5, 1, value.shape)).astype(value.dtype)


def disagreement(
    expected: Sequence[Array], found: Sequence[Array], scales: Mapping[int, Array | float] | None = None
) -> str:
    """How `found` differs by more than rounding; empty if it does not."""
    for index, (want, got) in enumerate(zip(expected, found, strict=True)):
        if (want.shape, want.dtype) != (got.shape, got.dtype):
            return f"{got.dtype} {got.shape} in place of {want.dtype} {want.shape}"
        if want.dtype.kind == "f":
            share = _FOR_DOUBLES if want.itemsize == 8 else 1
            agrees = close(got, want, RTOL * share, ATOL * share, (scales or {}).get(index, 1))
        else:
            agrees = np.asarray(want == got)
        if not agrees.all():
            place = np.argmin(agrees)
            return f"{got.flat[place]!s:.40} in place of {want.flat[place]!s:.40}"
    return ""


def disagreement_on(
    run: Callable[[Inputs], Sequence[Array]],
    inputs: Inputs,
    expected: Sequence[Array],
    found: Sequence[Array],
) -> str:
    """As `disagreement`, where `run` gave `expected` for `inputs`, and can show the scale of each column."""
    if not disagreement(expected, found):
        return ""
    scales = column_scales(lambda nearby: dict(enumerate(run(nearby))), inputs, dict(enumerate(expected)))
    return disagreement(expected, found, scales)


def largest_error(expected: Sequence[Array], found: Sequence[Array]) -> float:
    """The largest finite difference between floats."""
    largest = 0.0
    for want, got in zip(expected, found, strict=True):
        if want.dtype.kind == "f":
            with np.errstate(all="ignore"):
                gap = np.asarray(np.abs(want - got))
            largest = max(largest, float(gap.max(initial=0, where=np.isfinite(gap))))
    return largest
