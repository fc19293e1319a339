"""An ONNX file, drawn as its nodes."""

from __future__ import annotations

from sigserve.formats.keras import topology
from sigserve.formats.onnx.model import OnnxModel, shape_of
from sigserve.model import shapes
from sigserve.model.graph import Graph, node_name
from sigserve.model.model import Model
from sigserve.page.graph.drawing import Drawing, ends_of, plain_name
from sigserve.protos.core import GraphDef


def onnx_nodes(stored: OnnxModel, model: Model) -> Drawing:
    """The weights are left out, and a loop or a branch is one node."""
    source = stored.outline.graph
    fed = {key for signature in stored.signatures.values() for key in signature.inputs}
    steps = [(key, "Placeholder", list[str](), [key]) for key in sorted(fed)]
    for node in source.node:
        if node.output and node.op_type != "Constant":
            steps.append((node.name or node.output[0], node.op_type, node.input, node.output))
    names = topology.unique([plain_name(name).strip("/") or op for name, op, _, _ in steps])
    makers = {value: name for name, step in zip(names, steps, strict=True) for value in step[3] if value}
    sizes = {value.name: shape_of(value) for value in (*source.value_info, *source.input, *source.output)}
    proto = GraphDef()
    for name, (_, op, inputs, outputs) in zip(names, steps, strict=True):
        drawn = proto.node.add(name=name, op=op, input=[makers[each] for each in inputs if each in makers])
        drawn.attr["_output_shapes"].list.shape.append(shapes.to_proto(sizes.get(outputs[0])))
    graph = Graph(proto)
    ends = ends_of(model, lambda _, spec: makers.get(stored.value_names[spec.tensor], ""))
    aliases = {node_name(end.spec.tensor): [end.node] for end in ends}
    return Drawing(graph, graph, ends, graph.nodes.keys(), aliases=aliases)
