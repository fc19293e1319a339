"""A frozen signature as a TF Lite file."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from sigserve.engines.conversion.outcome import Converted
from sigserve.engines.engine import Frozen
from sigserve.engines.tensorflow import runtime
from sigserve.protos.core import GraphDef

_conversions = itertools.count()


def to_tflite(frozen: Frozen, configure: Callable[[Any], None] | None = None) -> Converted[bytes]:
    """With built-in ops only. `configure` may set options of the TFLiteConverter. Raises Unconvertible."""
    tf = runtime.tensorflow()
    graph = _with_new_function_names(frozen.graph)
    # The TensorFlow 1 converter would fix the batch size at 1.
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    function = imported.prune(frozen.inputs, frozen.outputs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    if configure:
        configure(converter)
    return Converted(bytes(converter.convert()))


def _with_new_function_names(source: GraphDef) -> GraphDef:
    """An imported function is known to the whole process, where another model may have had its name."""
    if not source.library.function:
        return source
    graph = GraphDef.FromString(source.SerializeToString())
    suffix = f"_{next(_conversions)}"
    own = {function.signature.name for function in graph.library.function}
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    for function in graph.library.function:
        function.signature.name += suffix
    for node in nodes:
        if node.op in own:
            node.op += suffix
        for value in node.attr.values():
            if value.HasField("func"):
                value.func.name += suffix
            for called in value.list.func:
                called.name += suffix
    return graph
