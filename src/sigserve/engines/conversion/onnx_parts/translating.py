"""Have tf2onnx translate one graph that has no control flow, and find out which node it fails on."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from sigserve.engines.conversion.onnx_parts.native import MARKER, Natives
from sigserve.engines.conversion.outcome import Blocker
from sigserve.engines.conversion.target import new_graph
from sigserve.engines.conversion.values import Symbol
from sigserve.text import one_line, shorten

# isort: split
# TensorFlow has been imported quietly by now.
from tf2onnx import handler, optimizer, tfonnx

_FAILED_NODE = "Failed to convert node"
# These are no ops of tf2onnx's table, but it finds them in patterns.
_IN_PATTERNS = {"QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4"}
# tf2onnx would compute these in float32 whatever their type. It would write a selection as a sum of
# products, which lets a NaN through from the side that is not taken.
_SAME_MEANING = {
    "SelectV2": "Where",
    "Log": "Log",
    "Maximum": "Max",
    "Minimum": "Min",
    "Greater": "Greater",
    "GreaterEqual": "GreaterOrEqual",
    "Less": "Less",
    "LessEqual": "LessOrEqual",
}


class Untranslatable(Exception):
    """The blockers have the names and the ops of the new graph, not of the model."""

    def __init__(self, blockers: Sequence[Blocker]) -> None:
        self.blockers = blockers


def translate(inputs: Sequence[Symbol], outputs: Sequence[Symbol], opset: int, natives: Natives) -> Any:
    """The GraphProto. Each output must be a tensor of its own."""
    ops = _needed_ops(outputs)
    known = {*handler.tf_op.create_mapping(opset, []), *_HANDLERS, *_IN_PATTERNS}
    if missing := [Blocker(op.type, op.name) for op in ops if op.type not in known]:
        raise Untranslatable(missing)
    # tf2onnx would stumble over nodes that nothing needs, so it is shown a graph with only the others.
    needed = {op.name for op in ops} | {tensor.op.name for tensor in inputs}
    graph = new_graph()
    graph.get_operations = [op for op in outputs[0].graph.get_operations() if op.name in needed].copy
    names = [tensor.name for tensor in inputs], [tensor.name for tensor in outputs]
    with _failures() as failures:
        try:
            try:
                proto = _translated(graph, *names, opset, is_careful=False)
            except _OptimizerFailed:
                proto = _translated(graph, *names, opset, is_careful=True)
        except Exception as error:  # tf2onnx raises errors of every kind
            raise Untranslatable(failures or [Blocker("", "", _reason(error))]) from error
    del proto.value_info[:]  # tf2onnx notes the markers' types, and has none for bfloat16
    for node in proto.node:
        if node.op_type == MARKER:
            natives.replace(node)
    return proto


class _OptimizerFailed(Exception):
    """One of tf2onnx's optimizers has left its graph half changed."""


def _translated(graph: Any, inputs: list[str], outputs: list[str], opset: int, is_careful: bool) -> Any:
    """Being careful costs a copy of the graph for each pass of each optimizer."""
    handlers: dict[str, Any] = {op: (function, []) for op, function in _HANDLERS.items()}
    translated = tfonnx.process_tf_graph(
        graph, opset=opset, input_names=inputs, output_names=outputs, custom_op_handlers=handlers
    )
    try:
        optimized = optimizer.optimize_graph(translated, catch_errors=is_careful)
    except Exception as error:
        raise _OptimizerFailed from error
    return optimized.make_graph("", "sigserve")


def _needed_ops(outputs: Sequence[Symbol]) -> list[Any]:
    found = {tensor.op.name: tensor.op for tensor in outputs}
    pending = list(found.values())
    while pending:
        for tensor in pending.pop().inputs:
            if tensor.op.name not in found:
                found[tensor.op.name] = tensor.op
                pending.append(tensor.op)
    return list(found.values())[::-1]


def _keep(graph: Any, node: Any, *_: object) -> None:
    node.domain = "sigserve"


def _rename(graph: Any, node: Any, *_: object) -> None:
    node.type = _SAME_MEANING[node.type]


_HANDLERS = {MARKER: _keep, **dict.fromkeys(_SAME_MEANING, _rename)}


def _reason(error: BaseException | None) -> str:
    return one_line(shorten(str(error).strip().partition("\n")[0] or type(error).__name__))


@contextlib.contextmanager
def _failures() -> Iterator[list[Blocker]]:
    """tf2onnx names the node that it fails on only in its log, which is otherwise of no use to anyone."""
    failures: list[Blocker] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (
                str(record.msg).startswith(_FAILED_NODE)
                and record.exc_info
                and isinstance(record.args, tuple)
            ):
                failures.append(Blocker("", str(record.args[0]), _reason(record.exc_info[1])))

    logger, collector = logging.getLogger("tf2onnx"), Collector()
    propagated, logger.propagate = logger.propagate, False
    logger.addHandler(collector)
    try:
        yield failures
    finally:
        logger.removeHandler(collector)
        logger.propagate = propagated
