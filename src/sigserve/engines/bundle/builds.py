"""Load a bundle's converted files, and keep each to the inputs on which it was verified."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.selection import backends
from sigserve.engines.selection.guard import is_within
from sigserve.formats.bundle.manifest import Build


class Loaded(Protocol):
    """A converted file in its engine. It raises that engine's errors."""

    def __call__(self, values: Sequence[Array], may_wait: bool, timeout: float | None) -> list[Array] | None:
        """The outputs for these inputs, both by position. None if it is busy and must not wait."""


def load(build: Build, path: Path, threads: int, copies: int = 1) -> Loaded:
    """Only the library that is needed is imported."""
    if build.engine == "onnxruntime":
        return _OnnxBuild(path, threads, len(build.shapes))
    backend = backends.load(build.engine, path.read_bytes(), threads, copies)
    return lambda values, may_wait, timeout: backend(values, may_wait)


class _OnnxBuild:
    """It is optimised for this processor as it loads."""

    def __init__(self, path: Path, threads: int, inputs: int) -> None:
        from sigserve.engines.onnx_session import OnnxSession

        self._session = OnnxSession(path, threads)
        # A converter may drop an input that nothing reads.
        named = {f"in{index}:0": index for index in range(inputs)}
        self._inputs = [(name, named[name]) for name in self._session.inputs]

    def __call__(self, values: Sequence[Array], may_wait: bool, timeout: float | None) -> list[Array]:
        return self._session.run({name: values[index] for name, index in self._inputs}, None, timeout)


def fits(shape: tuple[int, ...], wanted: Sequence[int]) -> bool:
    return len(shape) == len(wanted) and all(
        fixed in (-1, size) for size, fixed in zip(shape, wanted, strict=True)
    )


def outside_shapes(build: Build, shapes: Sequence[tuple[int, ...]]) -> str:
    """What is unlike the inputs that the build was verified on, to complete "The request has ..."."""
    if not all(map(fits, shapes, build.shapes)):
        return "another shape"
    if not build.takes_empty and any(0 in shape for shape in shapes):
        return "an empty input"
    if not build.takes_no_rows and any(shape[:1] == (0,) for shape in shapes):
        return "an input with no rows"
    free: dict[int, set[int]] = {}
    for shape, wanted in zip(shapes, build.shapes, strict=True):
        for axis, size in enumerate(shape):
            if wanted[axis] < 0:
                free.setdefault(axis, set()).add(size)
    if any(0 < size < build.shortest for axis, sizes in free.items() if axis for size in sizes):
        return f"a length below {build.shortest}"
    if not build.takes_unequal_sizes and any(len(sizes) > 1 for sizes in free.values()):
        return "inputs of unequal sizes"
    return ""


def outside_values(build: Build, values: Sequence[Array]) -> str:
    """As `outside_shapes`."""
    for value in values:
        kind = value.dtype.kind
        if kind == "f" and (build.largest_float or not build.takes_non_finite):
            # A sum of squares that has overflowed must not pass for small.
            if is_within(value, min(build.largest_float or sys.float_info.max, 1e15)):
                continue
            is_finite = np.isfinite(value)
            if not build.takes_non_finite and not is_finite.all():
                return "NaN or infinity"
            if (
                build.largest_float
                and float(np.abs(value).max(initial=0, where=is_finite)) > build.largest_float
            ):
                return f"a value beyond {build.largest_float:g}"
        elif kind in "iu" and build.largest_integer and not is_within(value, build.largest_integer):
            return f"a value beyond {build.largest_integer:,.0f}"
    return ""
