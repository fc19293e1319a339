"""Whether a signature's outputs depend on nothing but its inputs."""

from __future__ import annotations

import re

from sigserve.analysis import branches, effects, seeds, training_ops
from sigserve.model.model import Model, Traits
from sigserve.model.signature import Signature
from sigserve.protos import op_registry

DRAWS = "draws random numbers"
# TensorFlow marks these as stateful, though they only read, or keep state within one call.
_HARMLESS = re.compile(
    r"Variable(V2)?|VarHandleOp|VarIsInitializedOp|ReadVariableOp|ResourceGather(Nd)?|VariableShape"
    r"|StatefulPartitionedCall|If|Case|While|Assert|CheckNumerics(V2)?|TensorArray.*|Stack.*"
    r"|(Mutable)?HashTable(V2)?|LookupTable(Find|Size)(V2)?"
)


def is_harmless(op: str) -> bool:
    return _HARMLESS.fullmatch(op) is not None


def impurity(model: Model, signature: Signature) -> str:
    """Why the same inputs may give other outputs, to complete "The signature ...". Empty if they cannot."""
    if effects.changes_state(model.graph, model.nodes_for(signature)):
        return "changes the model's state"
    if model.traits.get(signature.key, Traits()).is_random:
        return DRAWS
    calls = branches.calls(model.graph, signature.fetched_nodes, dict.fromkeys(signature.fed_nodes))
    ops = sorted({op for call in calls for op in _effective_ops(call)} - model.graph.functions.keys())
    if any(map(training_ops.is_random, ops)) or seeds.seeded_draws(model.graph, model.nodes_for(signature)):
        return DRAWS
    for op in ops:
        defined = op_registry.op_definitions()  # it takes TensorFlow, and a converted model has no ops
        if (op not in defined or defined[op].is_stateful) and not is_harmless(op):
            return f"runs {op}, which may have state or side effects"
    return ""


def _effective_ops(call: branches.Call) -> set[str]:
    """The draw of a dropout that keeps everything is left out, for this call of its function alone."""
    dropouts = filter(None, (training_ops.as_dropout(call.body, node) for node in call.nodes))
    idle = {dropout.draw for dropout in dropouts if dropout.is_idle(call.body, call.known)}
    return {node.op for node in call.nodes if node.name not in idle}


def holds_state(model: Model) -> bool:
    """Whether any call leaves something behind that a second copy of the model would not have."""
    return model.has_hidden_state or effects.changes_state(model.graph, model.serving_nodes())
