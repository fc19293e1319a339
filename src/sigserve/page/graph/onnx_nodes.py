"""An ONNX file or a bundle, drawn as its nodes."""

from __future__ import annotations

from collections.abc import Mapping

from sigserve.formats.bundle.model import Bundle
from sigserve.formats.keras import topology
from sigserve.formats.onnx import ONNX
from sigserve.formats.onnx.model import OnnxModel, read_onnx, shape_of
from sigserve.formats.read import read_model
from sigserve.model import shapes
from sigserve.model.graph import Graph, node_name
from sigserve.model.model import Location, Model
from sigserve.page.graph.drawing import Drawing, ends_of, plain_name
from sigserve.page.graph.tflite_ops import tflite_ops
from sigserve.protos.core import GraphDef


def onnx_nodes(stored: OnnxModel, model: Model) -> Drawing:
    return _drawn(stored, model, stored.value_names)


def bundle_nodes(stored: Bundle, model: Model) -> Drawing:
    """The ONNX file of its first signature, or else the TF Lite file."""
    program = stored.stored.programs[0]
    names = {tensor: f"in{index}:0" for index, tensor in enumerate(program.inputs)}
    names |= {tensor: f"out{index}:0" for index, tensor in enumerate(program.outputs)}
    file = stored.location.folder / program.builds[0].file
    if program.builds[0].engine == ONNX.engine:
        return _drawn(read_onnx(Location(file, file)), model, names)
    lite = read_model(Location(file, file))
    return tflite_ops(lite, lite)


def _drawn(stored: OnnxModel, model: Model, value_names: Mapping[str, str]) -> Drawing:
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
    ends = ends_of(model, lambda _, spec: makers.get(value_names.get(spec.tensor, ""), ""))
    ends = [end for end in ends if end.node]
    aliases = {node_name(end.spec.tensor): [end.node] for end in ends}
    return Drawing(graph, graph, ends, graph.nodes.keys(), aliases=aliases)
