"""Build a signature for ONNX, and make a whole model of its graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import ModelProto, helper

from sigserve.engines.conversion.building import Builder
from sigserve.engines.conversion.onnx_parts.kernels import fit_types
from sigserve.engines.conversion.onnx_parts.native import graphs_in, rename
from sigserve.engines.conversion.onnx_parts.target import ML_DOMAIN, OnnxTarget
from sigserve.engines.conversion.onnx_parts.translating import Untranslatable, translate
from sigserve.engines.conversion.outcome import CHECK, Converted, Difference, Unconvertible, original_name
from sigserve.engines.conversion.target import new_graph, placeholder
from sigserve.engines.conversion.values import tf
from sigserve.engines.engine import Frozen

_ML_OPSET = 2


def assemble(frozen: Frozen, opset: int) -> Converted[ModelProto]:
    target = OnnxTarget(opset)
    builder = Builder(target)
    try:
        with new_graph().as_default():
            # Large weights are inputs until the end, since each tool on the way serializes the graph.
            weights = {
                name: placeholder(value.dtype, value.shape, name)
                for name, value in frozen.large_weights.items()
            }
            inputs, results = builder.build(frozen, weights)
            outputs = [tf.identity(result, "result") for result in results]
        graph = translate([*inputs, *weights.values()], outputs, opset, target.natives)
        model = _model(graph, opset)
        if blockers := fit_types(model, opset):
            raise Untranslatable(blockers)
    except Untranslatable as error:
        blockers = [builder.blocker(node, op, reason) for op, node, reason in error.blockers if node]
        reason = "" if blockers else f"tf2onnx failed with: {error.blockers[0].reason}"
        raise Unconvertible(target.title, blockers, reason) from error
    names = {name: f"{name}/inner" for name in frozen.outputs if name not in frozen.inputs}
    names |= {output.name: name for output, name in zip(outputs, frozen.outputs, strict=True)}
    rename(model.graph, names)
    for declared, value in zip(model.graph.input[len(inputs) :], frozen.large_weights.values(), strict=True):
        data_type = declared.type.tensor_type.elem_type
        model.graph.initializer.add(
            name=declared.name, data_type=data_type, dims=value.shape, raw_data=value.tobytes()
        )
    del model.graph.input[len(inputs) :]
    _name_checks(model.graph, builder.differences)
    return Converted(model, builder.differences)


def _name_checks(graph: Any, differences: Sequence[Difference]) -> None:
    """ONNX Runtime's error has the name of the node that failed, and so can carry TensorFlow's message."""
    messages = {each.node: each.stock_error for each in differences if each.stock_error}
    for node in (node for each in graphs_in(graph) for node in each.node):
        if message := messages.get(original_name(node.name).rpartition(f"/{CHECK}")[0]):
            node.name += f" {message}"


def _model(graph: Any, opset: int) -> ModelProto:
    opsets = [helper.make_opsetid("", opset)]
    if any(node.domain == ML_DOMAIN for each in graphs_in(graph) for node in each.node):
        opsets.append(helper.make_opsetid(ML_DOMAIN, _ML_OPSET))
    return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="sigserve")
