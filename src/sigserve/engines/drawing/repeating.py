"""Give a call's outputs a first axis of COUNT independent draws.

Each draw is as a call of its own: weights that the rows of a call share are drawn anew for each. So the
inputs are not tiled. TensorFlow's `vectorized_map` rewrites each op for a stack of draws, and runs what comes
before the first random op only once. Where that cannot be done, a loop in the graph draws once in each turn.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from typing import Any, Literal

from sigserve.engines.drawing.call import COUNT, Call, output_name
from sigserve.engines.tensorflow import runtime
from sigserve.errors import InputError
from sigserve.model import editing
from sigserve.model.graph import WHILE_OPS, Graph, Tensor, node_name
from sigserve.protos.core import GraphDef
from sigserve.text import one_line, shorten

Method = Literal["vectorized", "loop"]
_CONTROL_FLOW = {*WHILE_OPS, "If", "StatelessIf", "Case", "StatelessCase", "Switch", "RefSwitch", "Merge"}
_SIZED_BY_VALUES = {"Where", "Unique", "UniqueV2", "UniqueWithCounts", "DynamicPartition"}
_ON_REFERENCES = {"RefSwitch", "RefEnter", "RefIdentity"}


def repeated(call: Call, method: Method) -> Call:
    """Raises InputError, whose message is a clause that says why it cannot be done."""
    graph = Graph(call.graph)
    if method == "vectorized" and graph.all_ops() & (_CONTROL_FLOW | _SIZED_BY_VALUES):
        raise InputError("it has loops, branches or sizes that depend on values")
    try:
        with _without_warnings():
            return call._replace(graph=_traced(graph, call.outputs, method))
    except Exception as error:  # each op's rewrite runs Python of its own, with errors of every kind
        raise InputError(f"TensorFlow cannot repeat its ops: {shorten(one_line(str(error)))}") from error


def _traced(graph: Graph, outputs: int, method: Method) -> GraphDef:
    tf = runtime.tensorflow()
    sources = {name for name, node in graph.nodes.items() if not node.input}
    inner = editing.subgraph(graph, graph.nodes.keys() - sources)
    for node in inner.node:
        if node.op in _ON_REFERENCES:  # they get the variable's value
            node.op = node.op.removeprefix("Ref")
    reads = sorted(
        {str(Tensor.parse(x)) for node in inner.node for x in node.input if node_name(x) in sources}
    )
    results = [f"{output_name(index)}:0" for index in range(outputs)]
    with tf.Graph().as_default() as whole:
        tf.import_graph_def(editing.subgraph(graph, sources), name="")
        outside = {name: whole.get_tensor_by_name(name) for name in reads}
        outside |= {name: tf.identity(x) for name, x in outside.items() if x.dtype != x.dtype.base_dtype}

        def one_draw(_: Any) -> Any:
            mapped = outside if method == "vectorized" else {k: tf.identity(x) for k, x in outside.items()}
            return tf.import_graph_def(inner, mapped, results, name="draw")

        turns = tf.range(tf.compat.v1.placeholder(tf.int32, (), COUNT))
        if method == "vectorized":
            stacks = tf.vectorized_map(one_draw, turns, warn=False)
        else:
            types = [tf.as_dtype(graph.nodes[node_name(name)].attr["T"].type) for name in results]
            stacks = tf.map_fn(one_draw, turns, fn_output_signature=types, parallel_iterations=1)
        for index, stack in enumerate(stacks):
            tf.identity(stack, output_name(index))
    return GraphDef.FromString(whole.as_graph_def().SerializeToString())


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """TensorFlow warns of each random op that a stack of draws has other numbers than a loop would."""
    logger = runtime.tensorflow().get_logger()
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
