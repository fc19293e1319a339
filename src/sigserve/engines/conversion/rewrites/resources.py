"""Reads of lookup tables, and of the variables that are too large to be constants."""

from __future__ import annotations

import functools

import numpy as np

from sigserve.engines.conversion.call import Call, Rewrites
from sigserve.engines.conversion.target import Target
from sigserve.engines.conversion.values import Blocked, Constant, Symbol, Table, Value, known, tf


def _fill(call: Call) -> list[Symbol] | None:
    table, keys, values = call.values
    if table.keys is not None or not (isinstance(keys, Constant) and isinstance(values, Constant)):
        return None
    order = np.argsort(keys.array)
    table.keys = Constant(keys.name, keys.array[order], keys.dtype)
    table.values = Constant(values.name, values.array[order], values.dtype)
    return []


def _contents(table: Value) -> tuple[Constant, Constant]:
    if not isinstance(table, Table) or table.keys is None or table.values is None:
        raise Blocked("the contents of its table are not known")
    return table.keys, table.values


def _find(target: Target, call: Call) -> Symbol:
    keys, values = _contents(call.values[0])
    _, wanted, default = call.inputs
    if not keys.array.size:
        return tf.broadcast_to(default, tf.shape(wanted))
    positions = target.positions(keys, wanted)
    fixed = known(call.values[2])
    if fixed is not None and fixed.size == 1:
        return tf.gather(tf.constant(np.append(values.array, fixed), values.dtype), positions)
    last = len(keys.array) - 1
    return tf.where(positions > last, default, tf.gather(values.symbol(), tf.minimum(positions, last)))


def _size(call: Call) -> Constant:
    return Constant(call.name, len(_contents(call.values[0])[0].array), tf.int64)


def _variable(call: Call) -> Value:
    if call.inputs[0].dtype == tf.resource:
        raise Blocked("the value of its variable is not known")
    return call.inputs[0]


def _gather(call: Call) -> Symbol:
    axis, indices = call.attr("batch_dims"), call.notes.never_negative(call.inputs[1])
    return tf.gather(_variable(call), indices, axis=axis, batch_dims=axis)


def rewrites_for(target: Target) -> Rewrites:
    return {
        "MutableHashTableV2": lambda call: Table(),
        "LookupTableImportV2": _fill,
        "LookupTableFindV2": functools.partial(_find, target),
        "LookupTableSizeV2": _size,
        "ReadVariableOp": _variable,
        "ResourceGather": _gather,
        "ResourceGatherNd": lambda call: tf.gather_nd(
            _variable(call), call.notes.never_negative(call.inputs[1])
        ),
        "VariableShape": lambda call: tf.shape(_variable(call), call.attr("out_type")),
    }
