"""Write an ONNX node in the midst of TensorFlow code. A marker stands for it until it is translated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import NodeProto, helper

from sigserve.engines.conversion.values import Symbol, tf

MARKER = "PyFunc"
"""It takes and gives any tensors, and tf2onnx knows nothing of it."""


class Natives:
    """The nodes that the markers of one model stand for."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []

    def add(
        self, op: str, inputs: Sequence[Symbol | None], specs: Sequence[Any], **attributes: Any
    ) -> list[Symbol]:
        """`specs` has a TensorSpec for each output. An optional input that is left out is None."""
        given = [tensor for tensor in inputs if tensor is not None]
        slots = ["" if tensor is None else "given" for tensor in inputs]
        token = str(len(self._nodes))
        self._nodes.append(helper.make_node(op, slots, [], **attributes))
        outputs = tf.raw_ops.PyFunc(input=given, token=token, Tout=[spec.dtype for spec in specs], name=op)
        for output, spec in zip(outputs, specs, strict=True):
            output.set_shape(spec.shape)
        return list(outputs)

    def like(self, result: Symbol, op: str, inputs: Sequence[Symbol | None], **attributes: Any) -> Symbol:
        """A node with one output, which has the type and the shape of `result`."""
        return self.add(op, inputs, [result], **attributes)[0]

    def replace(self, marker: NodeProto) -> None:
        """The graphs of a loop or a branch call the marker's inputs `outer_0`, `outer_1` and so on."""
        token = next(each.s for each in marker.attribute if each.name == "token")
        node, given = self._nodes[int(token)], list(marker.input)
        marker.op_type, marker.domain = node.op_type, node.domain
        del marker.attribute[:]
        marker.attribute.extend(node.attribute)
        remaining = iter(given)
        marker.input[:] = [slot and next(remaining) for slot in node.input]
        bodies = [each.g for each in marker.attribute if each.HasField("g")]
        for body in bodies:
            rename(body, {outer_name(place): name for place, name in enumerate(given)})
        if bodies:  # the other inputs were there only to be read from within
            own = len(bodies[0].input) if node.op_type == "Loop" else 1
            del marker.input[own:]


def outer_name(place: int) -> str:
    return f"outer_{place}"


def graphs_in(graph: Any) -> list[Any]:
    """The graph, and the bodies of its loops and branches, however deep."""
    bodies = (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
    return [graph, *(inner for body in bodies for inner in graphs_in(body))]


def rename(graph: Any, names: dict[str, str]) -> None:
    """Give tensors other names, also within loops and branches."""
    for each in graphs_in(graph):
        for value in (*each.input, *each.output, *each.value_info, *each.initializer):
            value.name = names.get(value.name, value.name)
        for node in each.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
