"""Vary a request that a model took. Converted files and bundles are both tried on what is made here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sigserve.codecs.arrays import Array

Feeds = Mapping[str, Array]
Shapes = Mapping[str, tuple[int, ...]]
Draw = Callable[[tuple[int, ...]], ArrayLike]
_RANDOM_PLACES = 4


class Filling(NamedTuple):
    """One kind of numbers for a whole input."""

    draw: Draw
    magnitude: float
    needs_many_rows: bool = False


def everyday_fillings(random: np.random.Generator) -> list[Filling]:
    """Flags, scaled measurements, classes, pixels, and round numbers, which land on thresholds and ties."""
    return [
        Filling(lambda shape: random.integers(0, 2, shape), 8),
        Filling(lambda shape: np.clip(random.normal(size=shape), -4, 4), 8),
        Filling(lambda shape: random.integers(0, 8, shape), 8),
        Filling(lambda shape: random.integers(-16, 16, shape) / 2, 8, needs_many_rows=True),
        Filling(lambda shape: random.integers(0, 256, shape), 256),
    ]


def as_type(numbers: ArrayLike, dtype: np.dtype[Any]) -> Array:
    """Whole numbers are clipped to their range, where a cast would wrap them around."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)  # as a float, the largest int64 would be out of range
        numbers = np.clip(numbers, float(limits.min), min(float(limits.max), 2.0**63 - 2**10))
    with np.errstate(over="ignore"):
        return np.asarray(numbers).astype(dtype)


def filled(feeds: Feeds, name: str, draw: Draw) -> dict[str, Array]:
    """With one input replaced by what `draw` gives for its shape."""
    return {**feeds, name: as_type(draw(feeds[name].shape), feeds[name].dtype)}


def spiked(feeds: Feeds, name: str, element: ArrayLike, place: int | slice) -> dict[str, Array]:
    """With `element` at a flat place of one input."""
    value = feeds[name].copy()
    value.flat[place] = element if value.dtype.hasobject else as_type(element, value.dtype)
    return {**feeds, name: value}


def non_finite(feeds: Feeds, name: str, random: np.random.Generator) -> Iterator[tuple[float, Feeds]]:
    """NaN and each infinity in an input of floats.

    What becomes of them can depend on their place and their neighbours, and a model may read only a part
    of its input. So each element has them in some request, both beside numbers and among its like.
    """
    size = feeds[name].size
    for number in (math.nan, math.inf, -math.inf) if size else ():
        singles = dict.fromkeys([0, *random.integers(size, size=_RANDOM_PLACES).tolist()])
        for place in (*singles, slice(0, None, 2), slice(1, None, 2), slice(None)):
            yield number, spiked(feeds, name, number, place)


def resized(value: Array, shape: Sequence[int]) -> Array:
    """The same values in another shape, repeated or cut."""
    if value.size:
        return np.resize(value, shape)
    return np.full(shape, b"" if value.dtype.kind == "O" else 0, value.dtype)


def with_rows(feeds: Feeds, shapes: Shapes, rows: int) -> dict[str, Array]:
    return {
        name: resized(value, (rows, *value.shape[1:])) if shapes[name][:1] == (-1,) else value
        for name, value in feeds.items()
    }
