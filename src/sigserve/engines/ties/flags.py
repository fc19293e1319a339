"""Ask a runner which rows are near a tie, and read its answer. This needs no graph."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sigserve.codecs.arrays import Array

NEAR_TIES = "sigserve_near_ties:0"
"""A runner takes this as the last of its fetches. It is above 0 for each row near a tie, or has one element
for the whole call.
"""


def rows_near_ties(flags: Array, rows: int) -> Array:
    """A boolean for each row."""
    return np.broadcast_to(flags > 0, rows)


def apart_from_ties(expected: Sequence[Array], found: Sequence[Array]) -> list[Array]:
    """The outputs of a call that fetched NEAR_TIES, with what is expected in the rows that it flags."""
    *outputs, flags = found
    if not (flags > 0).any():
        return outputs
    excused = [output.copy() for output in outputs]
    for wanted, output in zip(expected, excused, strict=True):
        if wanted.shape == output.shape:
            near = rows_near_ties(flags, len(output))
            output[near] = wanted[near]
    return excused
