"""Find the first op at which a converted file and TensorFlow part.

The graph is cut short at one tensor after another, by bisection, and each piece is converted and run.
Asking one conversion for all its inner tensors would be quicker, but would switch off the fusions that may
be at fault.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.conversion.outcome import original_name
from sigserve.engines.engine import Frozen
from sigserve.engines.tensorflow.inner_values import InnerValues
from sigserve.errors import ModelError
from sigserve.model.graph import Graph
from sigserve.probing import tolerance
from sigserve.proving.conversion.judge import largest_value

_MOST_SECONDS = 180.0
RunPiece = Callable[[Frozen], Array | None]
"""Converts a graph with one output, and runs it. Gives None where it fails as the whole file did, and raises
ModelError where it fails in another way.
"""


class Parting(NamedTuple):
    """The node whose result is the first to differ."""

    op: str
    node: str
    is_first: bool
    """False if the search ran out of time, so that an earlier node may differ too."""


def first_parting(
    frozen: Frozen, inputs: Sequence[Array], outputs: Sequence[str], run_piece: RunPiece
) -> Parting | None:
    """`outputs` has those of the frozen graph that may differ. None if no piece of the graph does."""
    inner, graph = InnerValues(frozen), Graph(frozen.graph)
    deadline = time.monotonic() + _MOST_SECONDS
    needed = graph.upstream(outputs)
    suspects = [tensor for tensor in inner.tensors if tensor.op.name in needed]
    first = None
    while suspects and time.monotonic() < deadline:
        tensor = suspects.pop(len(suspects) // 2)
        before = graph.upstream([tensor.name]) - {tensor.op.name}
        differs = _differs(frozen, inner, inputs, tensor.name, run_piece)
        if differs:
            first = tensor.op
            suspects = [each for each in suspects if each.op.name in before]
        elif differs is not None:
            # What leads to a right value may still be wrong in a way that shows on another path.
            elsewhere = graph.upstream([each.name for each in suspects if each.op.name not in before], before)
            shared = {source for name in elsewhere - before for source in graph.sources[name]}
            suspects = [each for each in suspects if each.op.name not in before or each.op.name in shared]
    return first and Parting(first.type, original_name(first.name), is_first=not suspects)


def _differs(
    frozen: Frozen, inner: InnerValues, inputs: Sequence[Array], tensor: str, run_piece: RunPiece
) -> bool | None:
    """None if it cannot be told."""
    expected = inner.value(inputs, [tensor])
    if expected is None:
        return None
    try:
        found = run_piece(frozen._replace(outputs=[tensor]))
    except ModelError:
        return None
    if found is None:
        return True
    return bool(tolerance.disagreement(expected, [found], {0: np.asarray(largest_value(expected[0]))}))
