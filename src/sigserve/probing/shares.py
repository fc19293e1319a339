"""How often two models answer differently: the shares that differ, and whose top label or top k changed.

A row is one vector along the last axis. Floats are scores, and are ranked. Integers, booleans and strings are
labels: one for each row, or a list with the best first. A lone float has no label.
"""

from __future__ import annotations

from dataclasses import dataclass, field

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

    def __add__(self, other: Shares) -> Shares:
        gaps = [gap for gap in (self.largest, other.largest) if gap is not None]
        return Shares(
            self.differ + other.differ,
            self.top_label + other.top_label,
            self.top_k + other.top_k,
            max(gaps, default=None),
        )


@dataclass
class Tally:
    """The shares of many requests, and for each output those of its rows."""

    requests: Shares = field(default_factory=Shares)
    rows: dict[str, Shares] = field(default_factory=dict)

    def add(
        self, first: Outputs, second: Outputs, rtol: float = RTOL, atol: float = ATOL
    ) -> dict[str, Shares]:
        """Count two answers to one request, by the outputs that both have. Returns this request's rows."""
        found = {key: of_rows(first[key], second[key], rtol, atol) for key in first if key in second}
        for key, shares in found.items():
            self.rows[key] = self.rows.get(key, Shares()) + shares
        whole = sum(found.values(), Shares())
        self.requests += Shares(_any(whole.differ), _any(whole.top_label), _any(whole.top_k), whole.largest)
        return found


def _any(rows: Share) -> Share:
    return Share(min(rows.count, 1), min(rows.total, 1))


def of_rows(first: Array, second: Array, rtol: float = RTOL, atol: float = ATOL) -> Shares:
    """One output. A row that agrees within the tolerances has not changed, even if it lies on a tie."""
    kinds = {arrays.dtype_of(first).kind, arrays.dtype_of(second).kind}
    one, other = _as_rows(first), _as_rows(second)
    if first.shape != second.shape:
        return Shares(Share(max(len(one), 1), max(len(one), 1)))
    close, largest = agreement.elements(one, other, kinds, rtol, atol)
    differs = ~np.asarray(close.all(axis=1))
    shares = Shares(Share(int(differs.sum()), len(differs)))
    width = one.shape[1]
    if kinds <= {"int", "bool", "string"}:
        has_labels = width > 0
    else:
        shares.largest = largest
        has_labels = kinds == {"float"} and width > 1
        if has_labels:  # only the rows that differ are worth sorting
            one, other = _best(one[differs]), _best(other[differs])
    if has_labels:
        changed = np.asarray(one != other)
        shares.top_label = Share(int(changed[:, 0].sum()), len(differs))
        if width > 1:
            shares.top_k = Share(int(changed.any(axis=1).sum()), len(differs))
    return shares


def _as_rows(value: Array) -> Array:
    plain = arrays.plain(value)
    if plain.ndim < 2:
        return plain.reshape(plain.size, 1)
    return plain.reshape(int(np.prod(plain.shape[:-1])), plain.shape[-1])


def _best(scores: Array) -> Array:
    return np.argsort(-scores.astype(np.float64), axis=1, kind="stable")[:, :TOP_K]
