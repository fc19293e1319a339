"""Measure what quantizing a file has gained and lost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.errors import ModelError
from sigserve.probing import shares
from sigserve.probing.shares import Share, Shares
from sigserve.proving.conversion.cases import Case, Values
from sigserve.proving.conversion.stock_runtimes import Failure, StockFile
from sigserve.text import quoted

_FEWER_BITS = "Try --quantize with another mode, or leave it out."


@dataclass(frozen=True, kw_only=True)
class OutputLoss:
    """How far one output of a quantized file is from TensorFlow's."""

    largest_error: float | None
    """None unless it holds floats."""
    changed_top_labels: Share
    """Of the rows. A lone probability changes its label where it crosses 0.5. No labels: a total of 0."""


@dataclass(frozen=True, kw_only=True)
class Quantization:
    """A quantized file beside the plain one. Sizes are in bytes, and times are those of one call."""

    mode: str
    plain_size: int
    size: int
    plain_seconds: float
    seconds: float
    largest_error: float | None
    changed_top_labels: float | None
    """The largest share among the outputs, from 0 to 1. None if none has labels."""
    outputs: Mapping[str, OutputLoss]
    requests: int
    """How many it was measured on."""
    is_made_up: bool


def measure(
    mode: str, plain: StockFile, quantized: StockFile, sizes: tuple[int, int], cases: Sequence[Case]
) -> Quantization:
    """Raises if the quantized file fails on any of `cases`. The given ones are measured, if there are any."""
    answered = [(case, _answer(quantized, case)) for case in cases]
    measured = [(case, found) for case, found in answered if case.kind == "given"] or answered
    outputs = {
        key: _loss([(case.expected[key], found[key]) for case, found in measured]) for key in measured[0][1]
    }
    errors = [each.largest_error for each in outputs.values()]
    changed = [each.changed_top_labels.fraction for each in outputs.values()]
    return Quantization(
        mode=mode,
        plain_size=sizes[0],
        size=sizes[1],
        seconds=quantized.seconds(cases[0].inputs),
        plain_seconds=plain.seconds(cases[0].inputs),
        largest_error=max((each for each in errors if each is not None), default=None),
        changed_top_labels=max((each for each in changed if each is not None), default=None),
        outputs=outputs,
        requests=len(measured),
        is_made_up=measured[0][0].kind != "given",
    )


def _answer(file: StockFile, case: Case) -> Values:
    try:
        found = file(case.inputs)
    except Failure as error:
        raise ModelError(
            f"On {case.describe()}, the quantized model {error.message}. {_FEWER_BITS}"
        ) from error
    for key, expected in case.expected.items():
        if expected.dtype.kind == "f" and np.isfinite(expected).all() and not np.isfinite(found[key]).all():
            raise ModelError(
                f"On {case.describe()}, the quantized model gives NaN or infinity in {quoted([key])}. "
                f"{_FEWER_BITS}"
            )
    return found


def _loss(pairs: Sequence[tuple[Array, Array]]) -> OutputLoss:
    total = sum((shares.of_rows(expected, found) for expected, found in pairs), Shares())
    changed = total.top_label
    if all(_is_lone_probability(expected) and expected.shape == found.shape for expected, found in pairs):
        changed = sum((shares.of_rows(a > 0.5, b > 0.5).top_label for a, b in pairs), Share())
    return OutputLoss(largest_error=total.largest, changed_top_labels=changed)


def _is_lone_probability(value: Array) -> bool:
    is_lone = value.ndim < 2 or value.shape[-1] == 1
    return value.dtype.kind == "f" and is_lone and bool(((value >= 0) & (value <= 1)).all())
