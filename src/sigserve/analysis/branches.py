"""Which nodes run, given what is known of the conditions in a graph."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from sigserve.model import dtypes, shapes, tensors
from sigserve.model.graph import (
    PASS_THROUGH_OPS,
    WHILE_OPS,
    Body,
    Graph,
    Tensor,
    data_inputs,
    node_name,
    reachable,
)
from sigserve.protos.core import NodeDef

SWITCH_OPS = frozenset({"Switch", "RefSwitch"})
MERGE_OPS = frozenset({"Merge", "RefMerge"})
IF_OPS = frozenset({"If", "StatelessIf"})
SELECT_OPS = frozenset({"Select", "SelectV2"})
CASE_OPS = frozenset({"Case", "StatelessCase"})
# A known value fills its whole tensor, so it outlasts any change of shape.
_RESHAPING_OPS = {"Squeeze", "Reshape", "ExpandDims", "StridedSlice", "Unpack", "Tile", "BroadcastTo"}
CARRYING_OPS = PASS_THROUGH_OPS | SWITCH_OPS | _RESHAPING_OPS | {"Cast", "Enter", "PlaceholderWithDefault"}
Known = Mapping[str, float | None]
"""The values of some nodes, which may be ints or bools too. None marks a node that callers may feed."""
Decide = Callable[[str], float | None]
"""Gives the value of a condition, or None if it is not known."""
ARITHMETIC: dict[str, Callable[[float, float], float | None]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "RealDiv": lambda a, b: a / b if b else None,
    "Div": lambda a, b: a / b if b and isinstance(a, float) else None,
    "DivNoNan": lambda a, b: a / b if b else 0.0,
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Greater": operator.gt,
    "Less": operator.lt,
    "LogicalAnd": lambda a, b: a and b,
    "LogicalOr": lambda a, b: a or b,
}
_DEEPEST_EXPRESSION = 8
# A function that calls itself may get new values for ever.
_MOST_DISTINCT_CALLS = 64
_FRAME_STEPS = {"Enter": 1, "Exit": -1}


def evaluate(body: Body, reference: str, known: Known, depth: int = 0) -> float | None:
    """The value of a small scalar expression over constants and `known` nodes; else None."""
    name = node_name(reference)
    for _ in range(len(body.nodes)):  # bounded, since a damaged graph may have a cycle
        if name in known or body.ops.get(name) not in CARRYING_OPS or body.ops[name] == "Cast":
            break
        name = node_name(body.nodes[name].input[0])
    if name in known:
        return known[name]
    node = body.nodes.get(name)
    if node is None or depth > _DEEPEST_EXPRESSION:
        return None
    if node.op == "Const":
        value = tensors.scalar(body, name)
        return None if isinstance(value, bytes) else value
    if node.op in SELECT_OPS | MERGE_OPS:
        arm = _chosen_arm(body, node, lambda test: evaluate(body, test, known, depth + 1))
        return None if arm is None else evaluate(body, arm, known, depth + 1)
    if node.op == "Cast":
        value = evaluate(body, node.input[0], known, depth + 1)
        if value is None or "DstT" not in node.attr or not math.isfinite(value):
            return None
        return as_type(dtypes.from_number(node.attr["DstT"].type), value)
    if node.op != "LogicalNot" and node.op not in ARITHMETIC:
        return None
    operands = [evaluate(body, item, known, depth + 1) for item in data_inputs(node)]
    values = [operand for operand in operands if operand is not None]
    if len(values) < len(operands):
        return None
    return not values[0] if node.op == "LogicalNot" else ARITHMETIC[node.op](*values)


def as_type(dtype: dtypes.DType, value: float) -> float:
    """A number as the Python type that goes with `dtype`."""
    if dtype.kind == "bool":
        return bool(value)
    return int(value) if dtype.kind == "int" else float(value)


def _chosen_arm(body: Body, node: NodeDef, decide: Decide) -> str | None:
    """The input that a Select or a Merge passes on, if `decide` knows its condition."""
    if node.op in SELECT_OPS:
        taken = decide(node.input[0])
        if taken is None:
            return None
        return node.input[1] if taken else node.input[2]
    arms = data_inputs(node)
    # A constant in a branch waits for its Switch by a control input.
    ports = [body.origin(arm, PASS_THROUGH_OPS | ARITHMETIC.keys() | {"Const"}) for arm in arms]
    are_switches = all(body.ops.get(port.node) in SWITCH_OPS for port in ports)
    if not are_switches or [port.output for port in ports] != [0, 1]:
        return None
    tests = {body.origin(body.nodes[port.node].input[1]) for port in ports}
    taken = decide(str(tests.pop())) if len(tests) == 1 else None
    return None if taken is None else arms[_switch_output(taken)]


def _switch_output(condition: float) -> int:
    """The output to which a Switch sends its data."""
    return 1 if condition else 0


def starved(body: Body, first: Iterable[str], by_control: bool = True) -> set[str]:
    """`first`, and all that cannot run without them. A Merge needs only one of its inputs."""
    dead = set(first)
    pending = list(dead)
    while pending:
        name = pending.pop()
        readers = body.dependents.get(name, ()) if by_control else [use.node.name for use in body.uses(name)]
        for reader in readers:
            if reader in dead:
                continue
            if body.ops[reader] in MERGE_OPS:
                arms = map(node_name, data_inputs(body.nodes[reader]))
                # A loop cannot start on its own next iteration.
                if any(
                    arm not in dead and not body.ops.get(arm, "").endswith("NextIteration") for arm in arms
                ):
                    continue
            dead.add(reader)
            pending.append(reader)
    return dead


def untaken(body: Body, decide: Decide) -> set[str]:
    """The nodes in branches that are not taken, where `decide` gives a predicate's value or None."""
    first: list[str] = []
    for switch in body.with_op(SWITCH_OPS):
        if (taken := decide(switch.input[1])) is not None:
            readers = (use.node for use in body.uses(switch.name) if use.output != _switch_output(taken))
            first.extend(reader.name for reader in readers if reader.op not in MERGE_OPS)
    return starved(body, first)


def unfetchable(body: Body) -> set[str]:
    """The nodes inside a loop or a branch, which a Session cannot return."""

    def side(value: bool) -> set[str]:
        return untaken(body, lambda test: None if body.ops.get(node_name(test)) == "LoopCond" else value)

    # How many loops each node is in.
    depths = dict.fromkeys((name for name, sources in body.sources.items() if not sources), 0)
    pending = list(depths)
    while pending:
        name = pending.pop()
        for reader in body.dependents.get(name, ()):
            if reader not in depths:
                depths[reader] = depths[name] + _FRAME_STEPS.get(body.ops[reader].removeprefix("Ref"), 0)
                pending.append(reader)
    switches = {node.name for node in body.with_op(SWITCH_OPS)}
    return side(True) | side(False) | switches | {name for name, depth in depths.items() if depth}


class Call(NamedTuple):
    """The top-level graph, or one function as it runs for one set of arguments."""

    body: Body
    known: Known
    """What `evaluate` needs for this body: the value of each argument, or None."""
    nodes: list[NodeDef]
    """Those that can affect the results."""


def effective(
    graph: Graph, roots: Iterable[str], known: Known, certain: bool = False
) -> Iterator[tuple[Body, NodeDef]]:
    """The nodes that can affect `roots`, functions included; if `certain`, only those that always do."""
    seen: set[tuple[Body, str]] = set()
    for call in calls(graph, roots, known, certain):
        for node in call.nodes:
            if (call.body, node.name) not in seen:
                seen.add((call.body, node.name))
                yield call.body, node


def calls(graph: Graph, roots: Iterable[str], known: Known, certain: bool = False) -> Iterator[Call]:
    """As `effective`, call by call: a function comes once for each distinct set of known arguments."""
    pending: list[tuple[Body, list[str], Known]] = [(graph, list(roots), known)]
    analysed: dict[str, list[Known]] = defaultdict(list)
    while pending:
        body, starts, values = pending.pop()
        # A node always runs if it runs both when all unknown conditions are false and when all are true.
        assumptions = (False, True) if certain and body.with_op(SWITCH_OPS | SELECT_OPS) else (None,)
        live = set.intersection(*(_effective_in(body, starts, values, assumed) for assumed in assumptions))
        call = Call(body, values, [node for name, node in body.nodes.items() if name in live])
        yield call
        for node in call.nodes:
            for callee in _callees(graph, call, node, certain):
                passed = _passed_values(graph, call, node, callee)
                if len(analysed[callee]) >= _MOST_DISTINCT_CALLS:
                    passed = dict.fromkeys(passed)
                if passed not in analysed[callee]:
                    analysed[callee].append(passed)
                    function = graph.functions[callee]
                    results = [*function.ret.values(), *function.control_ret.values()]
                    pending.append((graph.body(callee), results, passed))


def _callees(graph: Graph, call: Call, node: NodeDef, certain: bool) -> list[str]:
    if node.op not in IF_OPS and node.op not in CASE_OPS:
        return graph.functions_of(node)
    taken = evaluate(call.body, node.input[0], call.known)
    if taken is None:
        return [] if certain else graph.functions_of(node)
    if node.op in IF_OPS:
        name = node.attr["then_branch" if taken else "else_branch"].func.name
    else:
        listed = node.attr["branches"].list.func
        index = int(taken) if 0 <= taken < len(listed) else -1  # the last branch is the default
        name = listed[index].name
    return [name] if name in graph.functions else []


def _passed_values(graph: Graph, call: Call, node: NodeDef, callee: str) -> Known:
    passed = {}
    for slot, item in enumerate(data_inputs(node)):
        for place, argument in graph.arguments_bound(node, slot):
            if place is graph.body(callee):
                varies = node.op in WHILE_OPS and not _is_loop_invariant(graph, node, slot)
                passed[argument.node] = None if varies else evaluate(call.body, item, call.known)
    return passed


def _is_loop_invariant(graph: Graph, loop: NodeDef, slot: int) -> bool:
    function = graph.functions.get(loop.attr["body"].func.name)
    if function is None or slot >= len(function.signature.output_arg):
        return False
    returned = function.ret.get(function.signature.output_arg[slot].name, "")
    source = graph.body(function.signature.name).origin(returned)
    return source.node == function.signature.input_arg[slot].name


def _is_callers_flag(body: Body, reference: str) -> bool:
    """Whether a condition is one value that callers give, and so chooses between whole tensors."""
    name = body.origin(reference, CARRYING_OPS - {"PlaceholderWithDefault"} | {"LogicalNot"}).node
    declared = []
    if body.ops.get(name, "").startswith("Placeholder") and "shape" in body.nodes[name].attr:
        condition = body.nodes[node_name(reference)]
        if condition.op == "Reshape" and tensors.constant(body, condition.input[1]) in ([], [1]):
            return True
        declared = [body.nodes[name].attr["shape"].shape]
    elif body.function is not None:
        for index, argument in enumerate(body.function.signature.input_arg):
            notes = body.function.arg_attr.get(index)
            if argument.name == name and notes is not None and "_output_shapes" in notes.attr:
                declared = list(notes.attr["_output_shapes"].list.shape)
    return any(shapes.from_proto(shape) in ((), (1,)) for shape in declared)


def _is_flag_as_number(body: Body, reference: str) -> bool:
    """Whether this is `cast(flag)` or `1 - cast(flag)`, the weights with which a blend picks one side."""
    node = body.nodes.get(body.origin(reference, PASS_THROUGH_OPS | _RESHAPING_OPS).node)
    if node is not None and node.op == "Sub":
        return _is_flag_as_number(body, node.input[1])
    if node is None or node.op != "Cast" or "SrcT" not in node.attr:
        return False
    return node.attr["SrcT"].type == dtypes.BOOL.number


def _effective_in(body: Body, roots: list[str], known: Known, otherwise: bool | None) -> set[str]:
    """`otherwise` is the value assumed for each condition that is not known."""

    def decide(predicate: str) -> float | None:
        value = evaluate(body, predicate, known)
        is_loop = body.ops.get(Tensor.parse(predicate).node) == "LoopCond"
        return otherwise if value is None and not is_loop else value

    def is_untaken_port(reference: str) -> bool:
        port = Tensor.parse(reference)
        if body.ops.get(port.node) not in SWITCH_OPS:
            return False
        taken = decide(body.nodes[port.node].input[1])
        return taken is not None and port.output != _switch_output(taken)

    dead = untaken(body, decide)

    def sources(name: str) -> list[str]:
        if name in known or name not in body.nodes:
            return []
        found = body.sources[name]
        if body.ops[name] in SELECT_OPS:
            is_flag = _is_callers_flag(body, found[0])
            taken = decide(found[0]) if is_flag else evaluate(body, found[0], known)
            if taken is not None:
                return [found[1] if taken else found[2]]
        if body.ops[name] == "Mul":
            for factor in body.nodes[name].input[:2]:
                if _is_flag_as_number(body, factor) and evaluate(body, factor, known) == 0:
                    return [node_name(factor)]
        if body.ops[name] in MERGE_OPS:
            found = [node_name(item) for item in body.nodes[name].input if not is_untaken_port(item)]
        return [source for source in found if source not in dead]

    return reachable(map(node_name, roots), sources) - known.keys()
