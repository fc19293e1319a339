"""A frozen signature as an ONNX model for any processor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sigserve.engines.conversion.outcome import Converted
from sigserve.engines.engine import Frozen
from sigserve.engines.tensorflow import runtime

if TYPE_CHECKING:
    from onnx import ModelProto

DEFAULT_OPSET = 17
OPSETS = range(15, 19)
_BEYOND_ANY_AXIS = 2**31 - 1
# The ops that take indices, and which of their inputs those are.
_INDEX_SLOTS = {"Gather": 1, "GatherND": 1, "GatherElements": 1, "OneHot": 0, "ScatterND": 1}


def to_onnx(frozen: Frozen, opset: int = DEFAULT_OPSET) -> Converted[ModelProto]:
    """A tensor that is not fused away keeps its name in the frozen graph. Raises Unconvertible."""
    runtime.tensorflow()  # before tf2onnx imports it with all its start-up noise
    import tf2onnx

    converted, _ = tf2onnx.convert.from_graph_def(
        frozen.graph,
        input_names=frozen.inputs,
        output_names=frozen.outputs,
        opset=opset,
        custom_op_handlers={"Erfc": (_erfc, [])},
    )
    for graph in _graphs(converted.graph):
        _keep_negative_indices_invalid(graph)
    return Converted(converted)


def _erfc(graph: Any, node: Any, *_: object) -> Any:
    """ONNX has only Erf, and exact GELU uses its complement."""
    from tf2onnx import utils

    dtype = utils.map_onnx_to_numpy_type(graph.get_dtype(node.input[0]))
    one = graph.make_const(utils.make_name("one"), np.ones((), dtype))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type, node.domain = "Sub", ""
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
    return node


def _graphs(graph: Any) -> Iterator[Any]:
    """The bodies of its loops and branches, then the graph itself."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)
    yield graph


def _keep_negative_indices_invalid(graph: Any) -> None:
    """ONNX counts a negative index from the end, where TensorFlow takes it to be out of range."""
    from onnx import helper

    constants = {tensor.name for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        slot = _INDEX_SLOTS.get(node.op_type)
        if slot is not None and (index := node.input[slot]) not in constants:
            zero, beyond, low, high, is_negative, checked = (f"{node.output[0]}/index{n}" for n in range(6))
            nodes += [
                helper.make_node("Constant", [], [zero], value_int=0),
                helper.make_node("Constant", [], [beyond], value_int=_BEYOND_ANY_AXIS),
                helper.make_node("CastLike", [zero, index], [low]),
                helper.make_node("CastLike", [beyond, index], [high]),
                helper.make_node("Less", [index, low], [is_negative]),
                helper.make_node("Where", [is_negative, high, index], [checked]),
            ]
            node.input[slot] = checked
        nodes.append(type(node).FromString(node.SerializeToString()))
    del graph.node[:]
    graph.node.extend(nodes)
