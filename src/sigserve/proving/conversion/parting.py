"""Find the first op at which a converted file and TensorFlow part.

The graph is cut short at one tensor after another, by bisection, and each piece is converted and run.
Asking one conversion for all its inner tensors would be quicker, but would switch off the fusions that may
be at fault.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.engines.conversion.outcome import original_name
from sigserve.engines.engine import Frozen
from sigserve.engines.tensorflow import runtime
from sigserve.errors import ModelError
from sigserve.model.graph import Graph, data_inputs, node_name
from sigserve.probing import tolerance
from sigserve.proving.conversion.judge import largest_value

_MOST_SECONDS = 180.0
_COPIES = {"Identity", "IdentityN", "Placeholder", "Switch", "Enter", "NextIteration"}
_DIVIDING = {"Rsqrt", "Reciprocal", "Div", "RealDiv", "DivNoNan"}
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


class InnerValues:
    """Runs a frozen graph in TensorFlow, for the tensors between its inputs and its outputs."""

    def __init__(self, frozen: Frozen) -> None:
        self._frozen = frozen

    @cached_property
    def _imported(self) -> Any:
        tf = runtime.tensorflow()
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(self._frozen.graph, name="")
        return graph

    @cached_property
    def tensors(self) -> list[Any]:
        """Those that depend on the inputs and that a converted file can give, sources first."""
        varying = Graph(self._frozen.graph).downstream(map(node_name, self._frozen.inputs))
        operations = [each for each in self._imported.get_operations() if each.name in varying]
        return [
            tensor
            for operation in operations
            for tensor in operation.outputs
            if operation.type not in _COPIES and tensor.consumers() and tensor.dtype.is_numpy_compatible
        ]

    def value(self, inputs: Sequence[Array], tensors: Sequence[str]) -> list[Array] | None:
        """None if TensorFlow does not give them, as for a tensor inside a loop."""
        tf = runtime.tensorflow()
        weights = {f"{node_name(name)}:0": value for name, value in self._frozen.large_weights.items()}
        feeds = dict(zip(self._frozen.inputs, inputs, strict=True)) | weights
        try:
            with tf.compat.v1.Session(graph=self._imported) as session:
                return list(map(arrays.from_tensorflow, session.run(list(tensors), feeds)))
        except (tf.errors.OpError, ValueError):
            return None

    @cached_property
    def normalises(self) -> bool:
        """Whether it divides by the spread or the size of values that the request leads to.

        Given a constant input, such a model magnifies its rounding errors without limit.
        """
        graph = Graph(self._frozen.graph)
        varying = graph.downstream(map(node_name, self._frozen.inputs))
        for body, node in graph.within(varying):
            if node.op.startswith("FusedBatchNorm") and node.attr["is_training"].b:
                return True
            if node.op in _DIVIDING and (body is not graph or node_name(data_inputs(node)[-1]) in varying):
                return True
        return False

    def is_degenerate(self, inputs: Sequence[Array]) -> bool:
        """Whether a NaN or an empty tensor arises on the way, which runtimes treat each in their own way."""
        values = self.value(inputs, [tensor.name for tensor in self.tensors if tensor.dtype.is_floating])
        return any(not value.size or np.isnan(arrays.plain(value)).any() for value in values or ())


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
