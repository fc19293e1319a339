"""Compute an op of 16-bit floats in 32 bits and round its results, as TensorFlow does on a processor.

The runtimes have few kernels for those types, or leave out the rounding between ops.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sigserve.engines.conversion.call import Call
from sigserve.engines.conversion.structure.blocks import Op
from sigserve.engines.conversion.target import Target
from sigserve.engines.conversion.values import Constant, Value, symbol, tf
from sigserve.model.tensors import argument_types
from sigserve.protos.core import NodeDef
from sigserve.protos.op_registry import op_definitions

_HALVES = (tf.float16, tf.bfloat16)


def type_of(call: Call) -> Any:
    """The 16-bit type that the op computes with, or casts to. None if there is none."""
    return next((dtype for dtype in map(call.attr, ("T", "Tparams", "DstT")) if _is_half(dtype)), None)


def _is_half(dtype: Any) -> bool:
    return isinstance(dtype, tf.DType) and dtype in _HALVES


def for_floats(step: Op) -> Op:
    node = NodeDef(op=step.node.op, attr=step.node.attr)
    for value in node.attr.values():
        if value.type and _is_half(tf.as_dtype(value.type)):
            value.type = tf.float32.as_datatype_enum
    return replace(step, node=node)


def widened(value: Value) -> Value:
    if isinstance(value, Constant) and _is_half(value.dtype):
        return Constant(f"{value.name}/float32", value.array, tf.float32)
    return tf.cast(value, tf.float32) if tf.is_tensor(value) and _is_half(value.dtype) else value


def rounded(step: Op, floats: list[Value], half: Any, target: Target) -> list[Value]:
    definition = op_definitions()[step.node.op]
    types = argument_types(step.node, definition, definition.output_arg)
    return [
        target.narrowed(symbol(value), half)
        if value is not None and number == half.as_datatype_enum
        else value
        for value, number in zip(floats, types, strict=True)
    ]
