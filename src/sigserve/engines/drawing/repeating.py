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
from sigserve.engines.drawing.generators import skip_lone_seeds
from sigserve.engines.drawing.stateless_ops import may_vary
from sigserve.engines.tensorflow import runtime
from sigserve.errors import InputError
from sigserve.model import editing
from sigserve.model.graph import PLACEHOLDER_OPS, WHILE_OPS, Graph, Tensor, node_name
from sigserve.protos.core import GraphDef
from sigserve.text import one_line, shorten

Method = Literal["vectorized", "loop"]
_OLD_CONTROL_FLOW = {"Switch", "RefSwitch", "Merge", "RefMerge", "Enter", "RefEnter", "Exit", "RefExit"}
_CONTROL_FLOW = {*WHILE_OPS, "If", "StatelessIf", "Case", "StatelessCase", *_OLD_CONTROL_FLOW}
_SIZED_BY_VALUES = {"Where", "Unique", "UniqueV2", "UniqueWithCounts", "DynamicPartition"}
_ON_REFERENCES = {"RefSwitch", "RefEnter", "RefIdentity"}


def repeated(call: Call, method: Method) -> Call:
    """Raises InputError, whose message is a clause that says why it cannot be done."""
    try:
        with _without_warnings():
            inlined = _inlined(call)
            skip_lone_seeds(Graph(inlined))
            graph = Graph(inlined)
            varying = _varying(graph, call.outputs)
            ops = {node.op for _, node in graph.within(varying)}
            if method == "loop" or not ops & (_CONTROL_FLOW | _SIZED_BY_VALUES):
                return call._replace(graph=_traced(graph, varying, call.outputs, method))
    except Exception as error:  # each op's rewrite runs Python of its own, with errors of every kind
        raise InputError(f"TensorFlow cannot repeat its ops: {shorten(one_line(str(error)))}") from error
    raise InputError("it has loops, branches or sizes that depend on values")


def _inlined(call: Call) -> GraphDef:
    """`vectorized_map` cannot look into the functions of a saved graph."""
    graph = Graph(call.graph)
    if not graph.functions:
        return GraphDef.FromString(call.graph.SerializeToString())
    from sigserve.engines.selection.freezing import optimized  # it brings the converters along

    runtime.tensorflow()
    kept = [*map(output_name, range(call.outputs)), *(node.name for node in graph.with_op(PLACEHOLDER_OPS))]
    inlined = optimized(call.graph, kept, ["function"])
    for node in inlined.node:
        node.attr.pop("_class", None)
    return inlined


def _varying(graph: Graph, outputs: int) -> set[str]:
    """The nodes that run for each draw."""
    draws = [name for name, node in graph.nodes.items() if node.input and may_vary(graph, node)]
    found = graph.downstream([*draws, *map(output_name, range(outputs))])
    if graph.with_op(_OLD_CONTROL_FLOW, found):  # a loop or a branch of TensorFlow 1 cannot be cut
        return {name for name, node in graph.nodes.items() if node.input}
    return found


def _traced(graph: Graph, varying: set[str], outputs: int, method: Method) -> GraphDef:
    tf = runtime.tensorflow()
    sources = graph.nodes.keys() - varying
    inner = editing.subgraph(graph, varying)
    checks = {x for node in inner.node for x in node.input if x.startswith("^") and x[1:] in sources}
    for node in inner.node:
        node.input[:] = [each for each in node.input if each not in checks]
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

        count = tf.compat.v1.placeholder(tf.int32, (), COUNT)
        with tf.control_dependencies([whole.get_operation_by_name(name[1:]) for name in sorted(checks)]):
            turns = tf.range(tf.identity(count))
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
