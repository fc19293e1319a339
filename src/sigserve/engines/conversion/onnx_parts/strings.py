"""ONNX Runtime's Gather copies only the first string of each item, and leaves the rest empty."""

from __future__ import annotations

from typing import Any

from onnx import NodeProto, helper


def gather_singly(node: NodeProto, opset: int) -> list[NodeProto]:
    """The nodes that stand for a Gather of strings. It picks their places in the flattened tensor."""
    data, result = node.input[0], node.output[0]
    nodes: list[NodeProto] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{result}/singly_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    keeping_zeros = {"allowzero": 1} if opset >= 14 else {}
    flat_shape = add("Constant", value_ints=[-1])
    numbers = add("Range", add("Constant", value_int=0), add("Size", data), add("Constant", value_int=1))
    places = add("Reshape", numbers, add("Shape", data), **keeping_zeros)
    picking = NodeProto()
    picking.CopyFrom(node)
    picking.input[0], picking.output[0] = places, f"{result}/places"
    flat = add("Reshape", data, flat_shape)
    return [*nodes, picking, helper.make_node("Gather", [flat, picking.output[0]], [result])]
