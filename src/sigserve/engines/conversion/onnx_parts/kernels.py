"""Fit each node to the types that ONNX Runtime has kernels for, which are fewer than ONNX allows."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import onnx
from onnx import TensorProto, helper

from sigserve.engines.conversion.onnx_parts.native import graphs_in
from sigserve.engines.conversion.onnx_parts.strings import gather_singly
from sigserve.engines.conversion.outcome import Blocker

# Types that hold every value of the first, the cheapest first.
_WIDER = {
    "bool": ("uint8", "int32", "float"),
    "int8": ("int32", "float"),
    "uint8": ("int32", "float"),
    "int16": ("int32", "float"),
    "uint16": ("int32", "float"),
    "int32": ("int64", "double"),
    "uint32": ("int64", "double"),
    "float16": ("float",),
    "bfloat16": ("float",),
}


def fit_types(model: Any, opset: int) -> list[Blocker]:
    """Compute in a wider type where there is no kernel. It returns the nodes for which none will do."""
    types = _types(model)
    blockers = []
    for graph in graphs_in(model.graph)[::-1]:
        nodes = []
        for node in graph.node:
            if node.op_type == "Gather" and types.get(node.input[0]) == "string":
                nodes += gather_singly(node, opset)
                continue
            before, after = [], []
            for name, supported, inputs, outputs in _constraints(node, opset):
                present = [node.input[slot] for slot in inputs] + [node.output[slot] for slot in outputs]
                own = next((types[tensor] for tensor in present if tensor in types), None)
                if own is None or own in supported:
                    continue
                wider = next((each for each in _WIDER.get(own, ()) if each in supported), None)
                if wider is None or not inputs:
                    shown = "float64" if own == "double" else own
                    blockers.append(
                        Blocker(node.op_type, node.name, f"ONNX Runtime has no {node.op_type} of {shown}")
                    )
                    continue
                for slot in inputs:
                    before.append(_cast(node.input[slot], f"{node.output[0]}/{name}_{slot}", wider))
                    node.input[slot] = before[-1].output[0]
                for slot in outputs:
                    after.append(_cast(f"{node.output[slot]}/wide", node.output[slot], own))
                    node.output[slot] = after[-1].input[0]
            nodes += [*before, node, *after]
        if len(nodes) > len(graph.node):
            copies = onnx.GraphProto(node=nodes)
            del graph.node[:]
            graph.node.extend(copies.node)
    return blockers


def _cast(source: str, result: str, type_name: str) -> Any:
    return helper.make_node("Cast", [source], [result], to=TensorProto.DataType.Value(type_name.upper()))


def _types(model: Any) -> dict[str, str]:
    """Of each tensor, as ONNX Runtime writes them."""
    numbers: dict[str, int] = {}
    for graph in graphs_in(onnx.shape_inference.infer_shapes(model).graph):
        numbers |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        values = (*graph.input, *graph.value_info, *graph.output)
        numbers |= {value.name: value.type.tensor_type.elem_type for value in values}
    return {name: TensorProto.DataType.Name(number).lower() for name, number in numbers.items() if number}


def _constraints(node: Any, opset: int) -> Iterator[tuple[str, set[str], list[int], list[int]]]:
    """Each type variable of the node's op, the types it may have, and the inputs and outputs that have it."""
    if node.domain or node.op_type in ("Cast", "If", "Loop") or node.op_type not in _kernels(opset):
        return
    schema = onnx.defs.get_schema(node.op_type, opset)

    def slots(tensors: Any, formal: Any, name: str) -> list[int]:
        """The last formal parameter may stand for any number of tensors."""
        return [
            n
            for n, tensor in enumerate(tensors)
            if tensor and formal[min(n, len(formal) - 1)].type_str == name
        ]

    for name, supported in _kernels(opset)[node.op_type].items():
        yield (
            name,
            supported,
            slots(node.input, schema.inputs, name),
            slots(node.output, schema.outputs, name),
        )


@functools.cache
def _kernels(opset: int) -> Mapping[str, Mapping[str, set[str]]]:
    from sigserve.engines.onnxruntime import library

    found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for kernel in library().capi.onnxruntime_pybind11_state.get_all_opkernel_def():
        first, last = kernel.version_range
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain and first <= opset <= last:
            for name, types in kernel.type_constraints.items():
                found[kernel.op_name][name] |= {each.removeprefix("tensor(").rstrip(")") for each in types}
    return dict(found)
