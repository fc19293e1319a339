"""Which nodes run, given what is known of the conditions in a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sigserve.model import tensors
from sigserve.model.graph import PASS_THROUGH_OPS, Body, Graph, Tensor, data_inputs, node_name, reachable
from sigserve.protos.core import NodeDef

SWITCH_OPS = frozenset({"Switch", "RefSwitch"})
MERGE_OPS = frozenset({"Merge", "RefMerge"})
IF_OPS = frozenset({"If", "StatelessIf"})
SELECT_OPS = frozenset({"Select", "SelectV2"})
CARRYING_OPS = PASS_THROUGH_OPS | {"Cast", "Squeeze", "Enter", "PlaceholderWithDefault"} | SWITCH_OPS
ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": lambda a, b: a + b,
    "AddV2": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Equal": lambda a, b: a == b,
    "NotEqual": lambda a, b: a != b,
    "Greater": lambda a, b: a > b,
    "Less": lambda a, b: a < b,
    "LogicalAnd": lambda a, b: a and b,
    "LogicalOr": lambda a, b: a or b,
}
_DEEPEST_EXPRESSION = 6
_FRAME_STEPS = {"Enter": 1, "Exit": -1}


def evaluate(body: Body, reference: str, known: dict[str, Any], depth: int = 0) -> Any:
    """The value of a small scalar expression over constants and `known` nodes; else None.

    A known value of None marks a node that callers may feed.
    """
    name = node_name(reference)
    for _ in range(len(body.nodes)):
        if name in known or body.ops.get(name) not in CARRYING_OPS:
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
    if node.op in ("StridedSlice", "Unpack"):  # a known value fills its whole tensor
        return evaluate(body, node.input[0], known, depth + 1)
    if node.op != "LogicalNot" and node.op not in ARITHMETIC:
        return None
    operands = [evaluate(body, item, known, depth + 1) for item in data_inputs(node)]
    if None in operands:
        return None
    return not operands[0] if node.op == "LogicalNot" else ARITHMETIC[node.op](*operands)


def _chosen_arm(body: Body, node: NodeDef, decide: Callable[[str], Any]) -> str | None:
    """The input that a Select or a Merge passes on, if `decide` knows its condition."""
    if node.op in SELECT_OPS:
        taken = decide(node.input[0])
        return None if taken is None else str(node.input[1 if taken else 2])
    arms = data_inputs(node)
    # A constant in a branch waits for its Switch by a control input.
    ports = [body.origin(arm, PASS_THROUGH_OPS | ARITHMETIC.keys() | {"Const"}) for arm in arms]
    if [port.output for port in ports] != [0, 1] or any(
        body.ops.get(p.node) not in SWITCH_OPS for p in ports
    ):
        return None
    tests = {body.origin(body.nodes[port.node].input[1]) for port in ports}
    taken = decide(str(tests.pop())) if len(tests) == 1 else None
    return None if taken is None else arms[bool(taken)]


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
                if any(
                    arm not in dead and not body.ops.get(arm, "").endswith("NextIteration") for arm in arms
                ):
                    continue
            dead.add(reader)
            pending.append(reader)
    return dead


def untaken(body: Body, decide: Callable[[str], Any]) -> set[str]:
    """The nodes in branches that are not taken, where `decide` gives a predicate's value or None."""
    first: list[str] = []
    for switch in body.with_op(SWITCH_OPS):
        if (taken := decide(switch.input[1])) is not None:
            readers = (use.node for use in body.uses(switch.name) if use.output != int(bool(taken)))
            first.extend(reader.name for reader in readers if reader.op not in MERGE_OPS)
    return starved(body, first)


def unfetchable(body: Body) -> set[str]:
    """The nodes inside a loop or a branch, which a Session cannot return."""

    def side(value: bool) -> set[str]:
        return untaken(body, lambda test: None if body.ops.get(node_name(test)) == "LoopCond" else value)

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


def effective(
    graph: Graph, roots: Iterable[str], known: dict[str, Any], certain: bool = False
) -> Iterator[tuple[Body, NodeDef]]:
    """The nodes that can affect `roots`, functions included; if `certain`, only those that always do."""
    pending: list[tuple[Body, list[str], dict[str, Any]]] = [(graph, list(roots), known)]
    visited: set[str] = set()
    while pending:
        body, starts, values = pending.pop()
        assumptions = (False, True) if certain else (None,)
        live = set.intersection(*(_effective_in(body, starts, values, assumed) for assumed in assumptions))
        for node in (node for name, node in body.nodes.items() if name in live):
            yield body, node
            callees = graph.functions_of(node)
            if node.op in IF_OPS:
                taken = evaluate(body, node.input[0], values)
                if taken is not None or certain:
                    callees = (
                        []
                        if taken is None
                        else [node.attr["then_branch" if taken else "else_branch"].func.name]
                    )
            for callee in (name for name in callees if name in graph.functions and name not in visited):
                visited.add(callee)
                function, inner = graph.functions[callee], graph.body(callee)
                passed = {
                    argument.node: evaluate(body, item, values)
                    for slot, item in enumerate(data_inputs(node))
                    for place, argument in graph.arguments_bound(node, slot)
                    if place is inner and not node.op.endswith("While")
                }
                pending.append((inner, [*function.ret.values(), *function.control_ret.values()], passed))


def _effective_in(body: Body, roots: list[str], known: dict[str, Any], otherwise: bool | None) -> set[str]:
    """`otherwise` is the value assumed for each condition that is not known."""

    def decide(predicate: str) -> Any:
        value = evaluate(body, predicate, known)
        is_loop = body.ops.get(Tensor.parse(predicate).node) == "LoopCond"
        return otherwise if value is None and not is_loop else value

    def is_untaken_port(reference: str) -> bool:
        port = Tensor.parse(reference)
        taken = decide(body.nodes[port.node].input[1]) if body.ops.get(port.node) in SWITCH_OPS else None
        return taken is not None and port.output != int(bool(taken))

    dead = untaken(body, decide)

    def sources(name: str) -> list[str]:
        if name in known or name not in body.nodes:
            return []
        found = body.sources[name]
        if body.ops[name] in SELECT_OPS and (taken := evaluate(body, found[0], known)) is not None:
            return [found[1 if taken else 2]]
        if body.ops[name] in MERGE_OPS:
            found = [node_name(item) for item in body.nodes[name].input if not is_untaken_port(item)]
        return [source for source in found if source not in dead]

    return reachable(map(node_name, roots), sources) - known.keys()
