"""The ends of an ONNX model."""

from __future__ import annotations

from sigserve.formats.onnx.model import OnnxModel
from sigserve.model.signature import Signature
from sigserve.recipes.discovery.ends import Ending, Ends

_ENDINGS: dict[str, Ending] = {
    "Softmax": "softmax",
    "Sigmoid": "sigmoid",
    "LogSoftmax": "log_softmax",
    "Gemm": "linear",
    "MatMul": "linear",
    "TopK": "sorted",
}
_CONVERSIONS = ("Identity", "Reshape", "Squeeze", "Flatten", "Cast", "QuantizeLinear", "DequantizeLinear")


def onnx_ends(model: OnnxModel, signature: Signature) -> Ends:
    graph = model.outline.graph
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}
    # A converted value stands for the one that it was converted from, and a sum with a bias for the product.
    origins: dict[str, str] = {}
    producers: dict[str, str] = {}
    rows = None
    for node in graph.node:
        if not node.input or not node.output:
            continue
        inputs = [origins.get(name, name) for name in node.input]
        adds_bias = node.op_type == "Add" and inputs[-1] in weights and producers.get(inputs[0]) == "MatMul"
        if node.op_type in _CONVERSIONS or adds_bias:
            origins[node.output[0]] = inputs[0]
            continue
        producers[node.output[0]] = node.op_type
        if node.op_type == "Gather" and inputs[1:] == list(signature.inputs) and weights.get(inputs[0]):
            rows = weights[inputs[0]][0]
    outputs = {key: model.value_names[spec.tensor] for key, spec in signature.outputs.items()}
    last_ops = {key: producers.get(origins.get(name, name), "") for key, name in outputs.items()}
    return Ends(
        endings={key: _ENDINGS[op] for key, op in last_ops.items() if op in _ENDINGS}, embedding_rows=rows
    )
