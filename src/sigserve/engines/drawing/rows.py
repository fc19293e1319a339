"""Whether each row of a random signature has the same distribution alone as it has in a batch."""

from __future__ import annotations

from collections.abc import Mapping

from sigserve.analysis.rows.tracing import row_flow
from sigserve.engines.drawing.call import Call, input_name, output_name
from sigserve.engines.drawing.stateless_ops import result_type
from sigserve.model import dtypes, editing
from sigserve.model.graph import Graph, Tensor
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature, signature_def
from sigserve.protos.core import AttrValue, MetaGraphDef

_BY_SHAPE = {
    **dict.fromkeys(("RandomUniform", "RandomStandardNormal", "TruncatedNormal", "RandomUniformInt"), "T"),
    **dict.fromkeys(("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"), "T"),
    **dict.fromkeys(("StatelessRandomUniformV2", "StatelessRandomNormalV2"), "Tshape"),
    "StatelessTruncatedNormalV2": "Tshape",
}
"""The ops whose elements are independent and alike, with the attribute that has the type of their shape."""


def rows_stay_apart(model: Model, signature: Signature, call: Call, ranks: Mapping[str, int]) -> bool:
    """`ranks` is by input key. It is proven as for any other model, with constants for the noise."""
    meta_graph = MetaGraphDef(graph_def=call.graph)
    graph = Graph(meta_graph.graph_def)
    for body in graph.bodies():
        for node in body.with_op(_BY_SHAPE):
            dtype = dtypes.from_number(result_type(node, dtypes.FLOAT32))
            sizes = AttrValue(type=node.attr[_BY_SHAPE[node.op]].type or dtypes.INT32.number)
            value = editing.add_constant(body, f"{node.name}/value", dtype, [1], [])
            editing.become(node, "Fill", [node.input[0], value], T=editing.type_attr(dtype), index_type=sizes)
    inputs = {key: Tensor(input_name(index)) for index, key in enumerate(signature.dense_inputs)}
    outputs = {key: Tensor(output_name(index)) for index, key in enumerate(signature.dense_outputs)}
    steady = Model(model.location, model.format, [meta_graph], meta_graph)
    editing.put_signature(steady, DEFAULT_KEY, signature_def(steady.graph, inputs, outputs))
    by_tensor = {str(inputs[key]): rank for key, rank in ranks.items()}
    return not row_flow(steady, steady.signatures[DEFAULT_KEY], by_tensor).mixing
