"""Symbolic sizes: a whole number times some unknowns, of which one may be the number of rows."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

_ROWS = "rows"
_LONGEST = "the longest of "


@dataclass(frozen=True, slots=True)
class Size:
    """The length of an axis, or an element of a shape that the graph computes.

    Each unknown is the same for all the requests that are joined, but for the number of rows, and the length
    of the longest row of a sparse tensor. That is never the length of an axis.
    """

    factor: int
    unknowns: tuple[str, ...] = ()
    rounds: Size | None = None
    """How often the rows come round along an axis, if more than once, as in a flattened (time, rows)."""

    @classmethod
    def of_longest(cls, name: str) -> Size:
        return cls(1, (_LONGEST + name,))

    @property
    def has_longest(self) -> bool:
        return any(name.startswith(_LONGEST) for name in self.unknowns)

    @property
    def varies(self) -> bool:
        """Whether it depends on which requests are joined."""
        return self.counts_rows or self.has_longest

    @property
    def number(self) -> int | None:
        return None if self.unknowns else self.factor

    @property
    def counts_rows(self) -> bool:
        return _ROWS in self.unknowns

    @property
    def is_axis_of_rows(self) -> bool:
        """Whether it gives each row an equal share, which the square of their number would not."""
        return self.factor > 0 and self.unknowns.count(_ROWS) == 1

    @property
    def length(self) -> Size:
        """The size alone, without the order in which the rows lie."""
        return replace(self, rounds=None) if self.rounds else self

    def in_rounds(self, rounds: Size | None) -> Size:
        return replace(self, rounds=None if rounds == ONE else rounds)

    def __mul__(self, other: Size) -> Size:
        factor = self.factor * other.factor
        return Size(factor, tuple(sorted(self.unknowns + other.unknowns)) if factor else ())

    def divided_by(self, other: Size) -> Size | None:
        """None unless the division is sure to leave no remainder."""
        own, others = Counter(self.unknowns), Counter(other.unknowns)
        if not other.factor or self.factor % other.factor or not others <= own:
            return None
        return Size(self.factor // other.factor, tuple(sorted((own - others).elements())))


Sizes = tuple[Size, ...]
ZERO, ONE, REST = Size(0), Size(1), Size(-1)
ROW_COUNT = Size(1, (_ROWS,))


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes, start=ONE)


def row_axes(shape: Sizes) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size.counts_rows]
