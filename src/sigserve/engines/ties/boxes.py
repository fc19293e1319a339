"""Ties in non-max suppression. Boxes with all but equal scores may be picked in either order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.engine import Frozen
from sigserve.engines.tensorflow.inner_values import InnerValues
from sigserve.model.graph import Graph, node_name

_SUPPRESSION = "NonMaxSuppression"
COMBINED = "CombinedNonMaxSuppression"
# The runtimes' sigmoids are off by about half of this.
_GAP = 1e-6


def undecided_outputs(frozen: Frozen, inner: InnerValues, inputs: Sequence[Array]) -> set[int]:
    """The places of the outputs that depend on a box which was kept, and whose score another box shares."""
    if not any(_SUPPRESSION in node.op for node in frozen.graph.node):
        return set()
    suppressions = {tensor.op for tensor in inner.tensors if _SUPPRESSION in tensor.op.type}
    tied = [op.name for op in suppressions if _has_tie(op, inner, inputs)]
    reached = Graph(frozen.graph).downstream(tied)
    return {place for place, name in enumerate(frozen.outputs) if node_name(name) in reached}


def _has_tie(op: Any, inner: InnerValues, inputs: Sequence[Array]) -> bool:
    values = inner.value(inputs, [tensor.name for tensor in (op.inputs[1], *op.outputs)])
    if values is None:
        return False
    scores, *results = values
    if op.type == COMBINED:
        images = zip(scores, results[1], results[3], strict=True)
        return any(_is_shared(kept[:count], offered) for offered, kept, count in images)
    count = int(results[-1]) if len(results) > 1 else None  # the rest is padding
    return _is_shared(scores[results[0][:count]], scores)


def _is_shared(kept: Array, offered: Array) -> bool:
    """Each score that was kept is among those offered, so a tie makes it two."""
    ordered, gaps = np.sort(offered, axis=None), _GAP * np.maximum(np.abs(kept), 1)
    return bool((ordered.searchsorted(kept + gaps, "right") - ordered.searchsorted(kept - gaps) > 1).any())
