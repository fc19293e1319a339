"""Whether a converted file's answer is TensorFlow's, up to rounding."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.ties.flags import NEAR_TIES, apart_from_ties
from sigserve.errors import SigserveError
from sigserve.model import dtypes
from sigserve.probing import agreement, tolerance
from sigserve.probing.probes import fetches_of
from sigserve.proving.conversion.cases import Case, Cases, Values
from sigserve.text import quoted

_NUDGES = 4
_NUDGE_IN_STEPS = 8  # of the input's type
_MOST_TIMES_THE_MOVEMENT = 8
# The absolute tolerance would pass anything at all for an output whose every value is tiny.
_SHARE_OF_LARGEST = 0.01
# The runtimes approximate these, with an error that does not shrink with the result.
_ERROR_OF_SIGMOIDS = 5e-7
# Four steps of each type, as a share of an output's largest value.
_COARSE_ERRORS = {"float16": 2**-8, "bfloat16": 2**-5}
_PRODUCTS = {"MatMul", "BatchMatMulV2", "Einsum", "Conv2D", "Conv3D", "DepthwiseConv2dNative"}


class Judge:
    """Compares the outputs `keys`, by the one rule of `probing.tolerance`."""

    def __init__(self, cases: Cases, keys: Collection[str]) -> None:
        self._cases, self.keys = cases, list(keys)
        answers = [case.expected for case in (*cases.given, *cases.made_up)]
        self._largest = {key: max(largest_value(each[key]) for each in answers) for key in keys}
        is_squashed = cases.model.graph.all_ops() & {"Sigmoid", "Tanh"}
        self._least_error = _ERROR_OF_SIGMOIDS if is_squashed else 0.0

    @cached_property
    def coarse_type(self) -> str | None:
        """The type in which a model of mixed precision computes."""
        nodes = (node for body in self._cases.model.graph.bodies() for node in body.with_op(_PRODUCTS))
        types = {dtypes.from_number(node.attr["T"].type).name for node in nodes if "T" in node.attr}
        return min(types & _COARSE_ERRORS.keys(), default=None)

    def complaint(self, case: Case, found: Values) -> str:
        """Which output differs and how; empty if none does."""
        for key in self.keys:
            expected = case.expected[key]

            def run(inputs: Values, key: str = key) -> list[Array]:
                return [self._cases.answer(inputs)[key]]

            if how := tolerance.disagreement_on(run, case.inputs, [expected], [found[key]]):
                return f"output {quoted([key])} has {how}"
        return ""

    def complaint_of_tiny(self, case: Case, found: Values) -> str:
        """As `complaint`, for an output so small that any other small one would agree with it."""
        for key, largest in self._largest.items():
            error = tolerance.largest_error([case.expected[key]], [found[key]])
            if largest and error > max(_SHARE_OF_LARGEST * largest, self._least_error):
                return f"output {quoted([key])} is off by {error:.2g}, and reaches only {largest:.2g}"
        return ""

    def is_tie(self, case: Case, found: Values) -> bool:
        """Whether only rows differ in which two scores, or a score and a threshold, are all but equal."""
        cases = self._cases
        try:
            fetches = (*fetches_of(cases.signature), NEAR_TIES)
            flags = cases.tensorflow.run(cases.by_tensor(case.inputs), fetches)[-1]
            expected = [case.expected[key] for key in self.keys]
            excused = apart_from_ties(expected, [*(found[key] for key in self.keys), flags])
        except (SigserveError, ValueError, TypeError):  # it has no ties, or no rows to tell them by
            return False
        return not self.complaint(case, dict(zip(self.keys, excused, strict=True)))

    def is_rounding(self, case: Case, found: Values) -> bool:
        """Whether TensorFlow's own answer moves about as much when the inputs change in their last digits."""
        random = np.random.default_rng(0)
        movements = {key: np.zeros(case.expected[key].shape) for key in self.keys}
        for _ in range(_NUDGES):
            moved = self._cases.probe({key: _nudged(value, random) for key, value in case.inputs.items()})
            for key in self.keys:
                expected = case.expected[key]
                if moved and expected.dtype.kind == "f" and moved[key].shape == expected.shape:
                    movements[key] = np.fmax(movements[key], _gaps(moved[key], expected))
        share = _COARSE_ERRORS.get(self.coarse_type or "", 0.0)
        return all(_is_within(case.expected[key], found[key], movements[key], share) for key in self.keys)


def largest_value(value: Array) -> float:
    """The largest finite size of a float; 0 for other types."""
    return tolerance.largest_error([value], [np.zeros_like(value)])


def _nudged(value: Array, random: np.random.Generator) -> Array:
    """Whole numbers stay, or rise: they may be ids, which a cast would round down."""
    if value.dtype.kind != "f":
        return value
    steps = random.uniform(-1, 1, value.shape) * _NUDGE_IN_STEPS * np.finfo(value.dtype).eps
    steps = np.where(value == np.floor(value), np.abs(steps), steps)
    return np.asarray(value * (1 + steps)).astype(value.dtype)


def _gaps(first: Array, second: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(first.astype(np.float64) - second))


def _is_within(expected: Array, found: Array, movements: Array, share: float) -> bool:
    if expected.dtype.kind != "f" or (expected.shape, expected.dtype) != (found.shape, found.dtype):
        return expected.dtype == found.dtype and agreement.difference(expected, found).same
    # A jump at a threshold is no rounding, and must not excuse a wrong rule for that threshold.
    largest = largest_value(expected)
    smooth = movements[movements <= _SHARE_OF_LARGEST * max(largest, tolerance.ATOL * 100)]
    allowed = max(_MOST_TIMES_THE_MOVEMENT * float(smooth.max(initial=0)), share * largest)
    return bool(tolerance.close(found, expected, tolerance.RTOL, allowed).all())
