"""How often two models answer differently: the shares that differ, and whose top label or top k changed.

A row is one vector along the last axis. Floats are scores, and are ranked. Integers, booleans and strings are
labels: one for each row, or a list with the best first. A lone float has a label only if it is known to
be a probability: whether it is above 0.5.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.probing import agreement
from sigserve.probing.agreement import ATOL, RTOL, Outputs

TOP_K = 5


@dataclass
class Share:
    """So many of so many."""

    count: int = 0
    total: int = 0

    @property
    def fraction(self) -> float | None:
        return self.count / self.total if self.total else None

    def __add__(self, other: Share) -> Share:
        return Share(self.count + other.count, self.total + other.total)

    def __str__(self) -> str:
        return f"{self.count:,} of {self.total:,} ({self.count / max(self.total, 1):.1%})"


@dataclass
class Shares:
    """What changed, among rows or among requests. A total is 0 where there is nothing to rank."""

    differ: Share = field(default_factory=Share)
    top_label: Share = field(default_factory=Share)
    top_k: Share = field(default_factory=Share)
    """The best `TOP_K` scores, in their order, or a whole list of labels."""
    largest: float | None = None
    """The largest finite difference between floats."""
    not_finite: int = 0
    """In how many of those that differ a value is NaN or infinite, which `largest` cannot show."""

    def __add__(self, other: Shares) -> Shares:
        gaps = [gap for gap in (self.largest, other.largest) if gap is not None]
        return Shares(
            self.differ + other.differ,
            self.top_label + other.top_label,
            self.top_k + other.top_k,
            max(gaps, default=None),
            self.not_finite + other.not_finite,
        )


@dataclass
class Tally:
    """The shares of many requests, and for each output those of its rows."""

    requests: Shares = field(default_factory=Shares)
    rows: dict[str, Shares] = field(default_factory=dict)

    def add(
        self,
        first: Outputs,
        second: Outputs,
        rtol: float = RTOL,
        atol: float = ATOL,
        probabilities: Container[str] = (),
    ) -> dict[str, Shares]:
        """Count two answers to one request, by the outputs that both have. Returns this request's rows."""
        found = {
            key: of_rows(first[key], second[key], rtol, atol, key in probabilities)
            for key in first
            if key in second
        }
        for key, shares in found.items():
            self.rows[key] = self.rows.get(key, Shares()) + shares
        whole = sum(found.values(), Shares())
        changes = _any(whole.differ), _any(whole.top_label), _any(whole.top_k)
        self.requests += Shares(*changes, whole.largest, min(whole.not_finite, 1))
        return found


def _any(rows: Share) -> Share:
    return Share(min(rows.count, 1), min(rows.total, 1))


class Marks(NamedTuple):
    """What changed in each row of each request, as arrays of the shape (requests, rows)."""

    differ: Array
    top_label: Array | None = None
    top_k: Array | None = None
    gaps: Array | None = None
    """The largest difference between floats. It is infinite where only one side is NaN."""
    largest: float | None = None
    """The largest finite difference of all."""


def of_rows(
    first: Array, second: Array, rtol: float = RTOL, atol: float = ATOL, is_probability: bool = False
) -> Shares:
    """One output of one request."""
    marks = marks_of([first], [second], rtol, atol, is_probability)
    not_finite = 0 if marks.gaps is None else int(np.isinf(marks.gaps).sum())
    changes = _share(marks.differ), _share(marks.top_label), _share(marks.top_k)
    return Shares(*changes, marks.largest, not_finite)


def marks_of(
    firsts: Sequence[Array], seconds: Sequence[Array], rtol: float, atol: float, is_probability: bool = False
) -> Marks:
    """One output of requests that are alike in shape and type.

    A row that agrees within the tolerances has not changed, even if it lies on a tie.
    """
    kinds = {arrays.dtype_of(firsts[0]).kind, arrays.dtype_of(seconds[0]).kind}
    one, other = _as_rows(firsts), _as_rows(seconds)
    requests, rows, width = one.shape
    if firsts[0].shape != seconds[0].shape:
        return Marks(np.ones((requests, max(rows, 1)), bool))
    close, largest = agreement.elements(one, other, kinds, rtol, atol)
    differ = ~np.asarray(close.all(axis=2))
    marks, changed = Marks(differ), None
    if kinds <= {"int", "bool", "string"}:
        changed = ~close if width else None
    elif "string" not in kinds:
        with np.errstate(all="ignore"):
            gaps = np.abs(one.astype(np.result_type(one, other, np.float64)) - other)
        gaps[np.isnan(gaps)] = np.inf
        marks = marks._replace(gaps=gaps.max(axis=2, initial=0, where=~close), largest=largest)
        if kinds == {"float"} and width > 1:
            changed = np.zeros((requests, rows, min(width, TOP_K)), bool)
            changed[differ] = _best(one[differ]) != _best(other[differ])  # no other row is worth sorting
            # A NaN has no rank, and callers' argmax takes it for the best.
            changed[(np.isnan(one) != np.isnan(other)).any(axis=2)] = True
        elif kinds == {"float"} and width == 1 and is_probability:
            changed = ~close & (((one > 0.5) != (other > 0.5)) | np.isinf(gaps))
    if changed is None:
        return marks
    top_k = np.asarray(changed.any(axis=2)) if width > 1 else None
    return marks._replace(top_label=changed[:, :, 0], top_k=top_k)


def _as_rows(values: Sequence[Array]) -> Array:
    shape = values[0].shape
    rows = (math.prod(shape), 1) if len(shape) < 2 else (math.prod(shape[:-1]), shape[-1])
    joined = values[0] if len(values) == 1 else np.concatenate([value.ravel() for value in values])
    return arrays.plain(joined).reshape(len(values), *rows)


def _share(marks: Array | None) -> Share:
    return Share() if marks is None else Share(int(marks.sum()), marks.size)


def _best(scores: Array) -> Array:
    return np.argsort(-scores.astype(np.float64), axis=1, kind="stable")[:, :TOP_K]
