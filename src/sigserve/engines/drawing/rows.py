"""Whether each row of a random signature has the same distribution alone as it has in a batch."""

from __future__ import annotations

from collections.abc import Mapping

from sigserve.analysis.flow import Place, follow_values
from sigserve.analysis.rows.tracing import row_flow
from sigserve.engines.drawing.call import Call, input_name, output_name
from sigserve.engines.drawing.generators import become_plain_noise
from sigserve.engines.drawing.stateless_ops import REWRITES
from sigserve.model import editing
from sigserve.model.graph import Graph, Tensor
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature, signature_def
from sigserve.protos.core import MetaGraphDef


def rows_stay_apart(model: Model, signature: Signature, call: Call, ranks: Mapping[str, int]) -> bool:
    """`ranks` is by input key."""
    meta_graph = MetaGraphDef(graph_def=call.graph)
    graph = Graph(meta_graph.graph_def)
    draws = [Place(body, node.name) for body, node in graph.within(graph.nodes.keys(), REWRITES)]
    # A stateless op with a random seed is noise like any other. With a fixed seed, it tells the rows apart.
    for _, use in list(follow_values(graph, draws, lambda body, use: True).uses):
        if use.slot == 1:
            become_plain_noise(use.node)
    inputs = {key: Tensor(input_name(index)) for index, key in enumerate(signature.dense_inputs)}
    outputs = {key: Tensor(output_name(index)) for index, key in enumerate(signature.dense_outputs)}
    plain = Model(model.location, model.format, [meta_graph], meta_graph)
    editing.put_signature(plain, DEFAULT_KEY, signature_def(plain.graph, inputs, outputs))
    by_tensor = {str(inputs[key]): rank for key, rank in ranks.items()}
    return not row_flow(plain, plain.signatures[DEFAULT_KEY], by_tensor).mixing
