"""The ends of a TensorFlow graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sigserve.analysis.value_flow import Call, Reading, Value, ValueFlow
from sigserve.model import tensors
from sigserve.model.graph import CALL_OPS, SHAPE_OPS, Graph, Tensor, data_inputs
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.recipes.discovery.ends import Ending, Ends

_ENDINGS: dict[str, Ending] = {
    "Softmax": "softmax",
    "Sigmoid": "sigmoid",
    "LogSoftmax": "log_softmax",
    "BiasAdd": "linear",
    "MatMul": "linear",
    "Add": "linear",
    "AddV2": "linear",
    "TopK": "sorted",
    "TopKV2": "sorted",
}
_RESHAPES = frozenset({"Reshape", "Squeeze", "ExpandDims", "Cast"})
_KEEPS_RANGE = frozenset({"Cast", "ResizeBilinear", "ResizeBicubic", "ResizeArea", "ResizeNearestNeighbor"})
_LOOKUPS = frozenset({"ResourceGather", "Gather", "GatherV2"})
_MOST_STEPS = 100


def graph_ends(model: Model, signature: Signature) -> Ends:
    graph = model.graph
    flow = ValueFlow(graph, model.nodes_for(signature))
    endings = {key: _ending(graph, flow, spec.tensor) for key, spec in signature.outputs.items()}
    ends = Ends(endings={key: ending for key, ending in endings.items() if ending})
    if len(signature.inputs) != 1:
        return ends
    (spec,) = signature.inputs.values()
    readings = list(_first_readings(flow, Value((), Tensor.parse(spec.tensor))))
    for reading in readings:
        if reading.node.op in _LOOKUPS and reading.slot == 1:
            table = flow.origin(reading.value.calls, reading.node.input[0])
            shape = None if table.calls else tensors.weight_shape(graph, str(table.tensor))
            return replace(ends, embedding_rows=shape[0] if shape and shape[0] > 0 else None)
    return _with_arithmetic(ends, flow, readings[0]) if len(readings) == 1 else ends


def _ending(graph: Graph, flow: ValueFlow, reference: str) -> Ending | None:
    calls: tuple[Call, ...] = ()
    for _ in range(_MOST_STEPS):
        calls, tensor, _ = flow.origin(calls, reference)
        node = flow.body(calls).nodes.get(tensor.node)
        if node is None:
            return None
        if node.op in CALL_OPS and (names := graph.functions_of(node)):
            function = graph.functions[names[0]]
            if tensor.output >= len(function.signature.output_arg):
                return None
            calls = (*calls, Call(node.name, names[0]))
            reference = function.ret.get(function.signature.output_arg[tensor.output].name, "")
        elif (node.op in _RESHAPES or node.op == "IdentityN") and tensor.output < len(node.input):
            reference = node.input[tensor.output]
        else:
            return _ENDINGS.get(node.op)
    return None


def _first_readings(flow: ValueFlow, start: Value) -> Iterator[Reading]:
    """The ops that first do more to the input than to move, cast or resize it."""
    values = [start]
    for _ in range(_MOST_STEPS):
        readings = flow.readings(values, stop_at=_LOOKUPS)
        passed = [each for each in readings if each.node.op in _KEEPS_RANGE and each.slot == 0]
        yield from (each for each in readings if each not in passed and each.node.op not in SHAPE_OPS)
        values = [Value(each.value.calls, Tensor(each.node.name)) for each in passed]
        if not values:
            return


def _with_arithmetic(ends: Ends, flow: ValueFlow, reading: Reading) -> Ends:
    op, operands = reading.node.op, data_inputs(reading.node)
    if len(operands) != 2 or (reading.slot == 1 and op != "Mul"):
        return ends
    source = flow.origin(reading.value.calls, operands[1 - reading.slot])
    body = flow.body(source.calls)
    numbers = tensors.constant(body, body.origin(source.tensor.node, {"Cast", "Identity"}).node)
    if not numbers or len(numbers) > 4 or not all(isinstance(each, int | float) for each in numbers):
        return ends
    if op == "Mul":
        return replace(ends, factor=max(numbers))
    if op in ("RealDiv", "Div") and min(numbers) > 0:
        return replace(ends, factor=1 / min(numbers))
    if op == "Sub":
        return replace(ends, subtracted=max(numbers))
    return replace(ends, subtracted=-min(numbers)) if op in ("BiasAdd", "Add", "AddV2") else ends
