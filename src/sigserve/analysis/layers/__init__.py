"""Find the Keras layers in a graph, whose nodes are named after them: `model/dense/Relu`.

`scopes` tells which name scopes are layers, and `outputs` which of their tensors are their outputs.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from sigserve.analysis.layers.outputs import outputs_by_scope
from sigserve.model import layer_outputs, tensors
from sigserve.model.flattening import computed_from, flatten, written_out
from sigserve.model.graph import CALL_OPS, PLACEHOLDER_OPS, Graph, Tensor
from sigserve.model.layer_outputs import INPUT_KIND, LayerOutput
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.protos.core import GraphDef


class Layers(NamedTuple):
    """The layers that one signature runs."""

    graph: Graph
    """A copy of the model's, with the signature's functions written out."""
    moves: dict[Tensor, Tensor]
    """What stands there for each result of a call."""
    outputs: list[LayerOutput]


def signature_to_cut(model: Model, key: str | None) -> Signature | None:
    if key is None and len(model.signatures) == 1:
        return next(iter(model.signatures.values()))
    return model.signatures.get(key or DEFAULT_KEY)


def layers_of(model: Model, signature: Signature) -> Layers | None:
    """None for a graph that has neither functions nor a list of its layers. The model is not changed."""
    recorded = layer_outputs.recorded(model.meta_graph)
    if not recorded and not model.graph.with_op(CALL_OPS, model.nodes_for(signature)):
        return None
    proto = GraphDef()
    proto.CopyFrom(model.graph.proto)
    moves = flatten(proto, signature)
    graph = Graph(proto)
    unfed = {node.name for node in graph.with_op(PLACEHOLDER_OPS)} - signature.fed_nodes
    lost = computed_from(graph, unfed)  # by an earlier cut
    found = []
    for each in recorded:
        tensor = written_out(graph, Tensor.parse(each.tensor))
        if tensors.exists(graph, tensor) and tensor.node not in lost:
            found.append(replace(each, tensor=str(tensor)))
    if not found:
        results = [Tensor.parse(spec.tensor) for spec in signature.dense_outputs.values()]
        found = outputs_by_scope(graph, signature, [moves.get(each, each) for each in results])
    names = {each.layer for each in found}
    inputs = [
        LayerOutput(layer=key, kind=INPUT_KIND, tensor=spec.tensor, dtype=spec.dtype, shape=spec.shape)
        for key, spec in signature.dense_inputs.items()
        if found and key not in names
    ]
    return Layers(graph, moves, inputs + found)


def layer_outputs_of(model: Model, key: str | None = None) -> list[LayerOutput]:
    """For a list of what the flags can name. It is empty for a model without layers."""
    if (declared := model.declared_layers()) is not None:
        return declared
    signature = signature_to_cut(model, key)
    try:
        layers = layers_of(model, signature) if signature else None
    except LookupError:  # a damaged graph, which can still be listed and drawn
        return []
    return layers.outputs if layers else []
