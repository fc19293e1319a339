"""Which checkpoint entry each variable is restored from, and restore ops built to order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sigserve.model import dtypes, tensors
from sigserve.model.editing import add_constant, add_node, type_attr, types_attr
from sigserve.model.graph import PASS_THROUGH_OPS, VARIABLE_OPS, Body, Graph, Tensor
from sigserve.model.model import Model
from sigserve.protos.core import NodeDef

ASSIGN_OPS = frozenset({"Assign", "AssignVariableOp"})
RESTORE_OPS = frozenset({"Restore", "RestoreSlice", "RestoreV2"})
SAVER_V2 = 2


class Binding(NamedTuple):
    """The checkpoint entry that a variable is restored from."""

    key: str
    slice: str = ""
    """Which part of a partitioned variable, in the restore op's notation."""


def restored_variables(model: Model, restore_op: str | None = None) -> dict[str, Binding | None]:
    """The variables that the restore op assigns; with None for one whose source is not a plain entry."""
    restore_op = restore_op or model.restore_op
    if not restore_op:
        return {}
    known: dict[str, dict[str, Binding | None]] = model.derived.setdefault("restored", {})
    if restore_op not in known:
        known[restore_op] = _assigned_by(model.graph, restore_op)
    return known[restore_op]


def _assigned_by(graph: Graph, restore_op: str) -> dict[str, Binding | None]:
    restoring = graph.upstream([restore_op])
    constant = functools.cache(tensors.constant)  # one constant lists the keys of all variables
    found: dict[str, Binding | None] = {}
    for variable in graph.with_op(VARIABLE_OPS, restoring):
        for body, use in graph.follow(Tensor(variable.name), running=restoring):
            if use.node.op in ASSIGN_OPS and use.slot == 0:
                found[variable.name] = _binding(body, use.node.input[1], constant)
    return found


def _binding(body: Body, value: str, constant: Callable[[Body, str], list[Any] | None]) -> Binding | None:
    source = body.origin(value, PASS_THROUGH_OPS | {"_CopyFromHostToGpu"})
    node = body.nodes.get(source.node)
    if node is None or node.op not in RESTORE_OPS or len(node.input) < 2:
        return None
    keys = constant(body, node.input[1])
    slices = [b""] if node.op == "Restore" else constant(body, node.input[2])
    if not keys or not slices or source.output >= min(len(keys), len(slices)):
        return None
    key, part = keys[source.output], slices[source.output]
    return Binding(key.decode(errors="replace"), part.decode(errors="replace"))


def keys_read(model: Model) -> set[str]:
    """The checkpoint entries that the restore op asks for."""
    restoring = model.graph.upstream([model.restore_op] if model.restore_op else [])
    return {
        key.decode(errors="replace")
        for body, node in model.graph.within(restoring, RESTORE_OPS)
        for key in tensors.constant(body, node.input[1]) or []
    }


def identity(variable: NodeDef) -> str:
    """Nodes that agree in this are one and the same variable at run time."""
    shared = variable.attr["shared_name"].s if "shared_name" in variable.attr else b""
    return shared.decode(errors="replace") or variable.name


def needed_bindings(model: Model) -> dict[str, Binding] | None:
    """The part of the restore that signatures rely on; None if it does more for them than fill variables."""
    graph = model.graph
    needed = model.serving_nodes() | model.init_nodes()
    identities = {identity(variable) for variable in graph.with_op(VARIABLE_OPS, needed)}
    restored = {n: b for n, b in restored_variables(model).items() if identity(graph.nodes[n]) in identities}
    shared = needed & graph.upstream([model.restore_op] if model.restore_op else [])
    if not all(restored.values()) or any(graph.ops[name] != "Const" for name in shared - restored.keys()):
        return None
    return {name: binding for name, binding in restored.items() if binding}


def restore_only(model: Model, bindings: Mapping[str, Binding]) -> None:
    """Replace the saver, so that what no signature reads (optimizer slots, say) is not restored."""
    model.meta_graph.ClearField("saver_def")
    add_restore(model, bindings)


def add_restore(model: Model, bindings: Mapping[str, Binding]) -> None:
    """Restore these variables too. A model with no saver gets one."""
    if not bindings:
        return
    graph, saver = model.graph, model.meta_graph.saver_def
    earlier = [f"^{model.restore_op}"] if model.restore_op else []
    if not earlier:
        saver.filename_tensor_name = add_constant(graph, "sigserve/filename", dtypes.STRING, [b""], []) + ":0"
        saver.version = SAVER_V2
    variables = [graph.nodes[name] for name in bindings]
    keys = [binding.key.encode() for binding in bindings.values()]
    slices = [binding.slice.encode() for binding in bindings.values()]
    arguments = [
        saver.filename_tensor_name,
        add_constant(graph, "sigserve/keys", dtypes.STRING, keys, [len(keys)]),
        add_constant(graph, "sigserve/slices", dtypes.STRING, slices, [len(slices)]),
    ]
    types = types_attr(variable_dtype(variable).number for variable in variables)
    read = add_node(graph, "sigserve/read_checkpoint", "RestoreV2", arguments, dtypes=types)
    assignments = [
        "^" + _assign(model, variable, f"{read.name}:{index}") for index, variable in enumerate(variables)
    ]
    saver.restore_op_name = add_node(graph, "sigserve/restore", "NoOp", earlier + assignments).name
    if not earlier:
        values = [_read(model, variable) for variable in variables]
        save = add_node(graph, "sigserve/write_checkpoint", "SaveV2", arguments + values, dtypes=types)
        inputs = [saver.filename_tensor_name, f"^{save.name}"]
        saved = add_node(graph, "sigserve/save", "Identity", inputs, T=type_attr(dtypes.STRING))
        saver.save_tensor_name = f"{saved.name}:0"
    model.changed()


def variable_dtype(variable: NodeDef) -> dtypes.DType:
    return dtypes.from_number(variable.attr["dtype"].type)


def _assign(model: Model, variable: NodeDef, value: str) -> str:
    dtype = type_attr(variable_dtype(variable))
    name, inputs = f"sigserve/assign/{variable.name}", [variable.name, value]
    if variable.op == "VarHandleOp":
        return add_node(model.graph, name, "AssignVariableOp", inputs, dtype=dtype).name
    return add_node(model.graph, name, "Assign", inputs, T=dtype).name


def _read(model: Model, variable: NodeDef) -> str:
    if variable.op != "VarHandleOp":
        return variable.name
    dtype = type_attr(variable_dtype(variable))
    name = f"sigserve/read/{variable.name}"
    return add_node(model.graph, name, "ReadVariableOp", [variable.name], dtype=dtype).name
