"""The tensors within a frozen graph, as TensorFlow computes them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.engines.engine import Frozen
from sigserve.engines.tensorflow import runtime
from sigserve.model.graph import Graph, data_inputs, node_name

_COPIES = {"Identity", "IdentityN", "Placeholder", "Switch", "Enter", "NextIteration"}
_DIVIDING = {"Rsqrt", "Reciprocal", "Div", "RealDiv", "DivNoNan"}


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
