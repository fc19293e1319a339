"""Follow the rows of a signature's inputs through its graph. An op that is not known mixes them.

The number of rows is a symbol, so what is proven holds for all values and all sizes of batch. That finds
what a trial can miss.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sigserve.analysis import branches, thresholds
from sigserve.analysis.branches import CASE_OPS, IF_OPS, MERGE_OPS, SELECT_OPS, SWITCH_OPS
from sigserve.analysis.rows.entry_rules import with_entries
from sigserve.analysis.rows.marks import BY_ROW_COUNT, DEAD, NO_RULE, Content, Flow, Kind, Step, blame
from sigserve.analysis.rows.sizes import ROW_COUNT, Size
from sigserve.model import ports, tensors
from sigserve.model.graph import CALL_OPS, WHILE_OPS, Body, Graph, Tensor, data_inputs, node_name
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.protos.core import NodeDef
from sigserve.text import quoted

_MOST_PASSES = 8
_DEEPEST_CALL = 100
_MOST_STEPS = 500_000
_DIVISIONS = {"Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"}
_ALWAYS = Flow(Kind.FIXED)


@dataclass
class Frame:
    """The top-level graph or one call of a function, with what flows out of each of its nodes."""

    graph: Graph
    body: Body
    flows: dict[str, list[Flow]]
    known: dict[str, Any]
    """The value of each argument, as `branches.evaluate` takes them."""
    calls: tuple[str, ...] = ()
    """The nodes, and their functions, that lead here."""
    condition: Flow = _ALWAYS
    """What decides whether the function runs."""

    def flow_of(self, reference: str) -> Flow:
        tensor = ports.tensor_of(self.graph, self.body, reference)
        outputs = self.flows.get(tensor.node) or [DEAD]
        return outputs[min(tensor.output, len(outputs) - 1)]

    def value_of(self, reference: str) -> Any:
        """That of a small constant expression, or None."""
        is_fixed = self.flow_of(reference).kind is Kind.FIXED
        return branches.evaluate(self.body, reference, self.known) if is_fixed else None


@dataclass
class RowFlow:
    """What the graph of one signature does with its rows."""

    mixing: str = ""
    """Why rows are not proven to be independent; empty if they are."""
    loops_on_values: bool = False
    """How often a loop runs depends on the values of the inputs."""
    checks_values: bool = False
    """Some values of the inputs are an error: by an assertion, or as a whole-number divisor."""
    decides: bool = False
    """The last digits of a computed float can decide a class or a comparison."""
    hidden_tie: str = ""
    """The same, by an op that has no margin to show how near a tie was. It is a sentence that names it."""
    frames: dict[Body, Frame] = field(default_factory=dict)
    """For each body, its last call."""


def row_flow(
    model: Model,
    signature: Signature,
    ranks: Mapping[str, int],
    graph: Graph | None = None,
    before_each: Callable[[Frame, Step], None] | None = None,
    allows_flat_outputs: bool = False,
) -> RowFlow:
    """`ranks` has the rank of each fed tensor. `graph` is a rewritten one to follow, as far as it reaches.

    `before_each` is shown each node that runs, with what flows into it. A flat output has several entries for
    each row, one row's after the other's, as (rows * steps, classes) has.
    """
    declared = {spec.tensor: spec.shape for spec in signature.dense_inputs.values()}
    has_free_sizes = any(-1 in shape[1:] for shape in declared.values() if shape)
    fed: dict[str, list[Flow]] = {}
    for name, rank in ranks.items():
        tensor = Tensor.parse(name)
        outputs = fed.setdefault(tensor.node, [])
        # A node that is fed one output still computes its others, from what is not followed here.
        unfed = Flow(Kind.MIXED, content=Content.COMPUTED, cause=f"Only a part of {quoted([name])} is fed.")
        outputs += [unfed] * (tensor.output + 2 - len(outputs))
        outputs[tensor.output] = _fed_flow(name, rank, declared.get(name))
    names = graph.nodes.keys() if graph else model.nodes_for(signature)
    graph = graph or model.graph
    tracer = _Tracer(has_free_sizes, before_each)
    frame = Frame(graph, graph, dict(fed), dict.fromkeys(fed))
    tracer.trace(frame, names - fed.keys())
    if graph is model.graph:
        for key, spec in signature.dense_outputs.items():
            tracer.note_output(key, frame.flow_of(spec.tensor), allows_flat_outputs)
    return tracer.found


def _fed_flow(name: str, rank: int, declared: tuple[int, ...] | None) -> Flow:
    if not rank:
        return Flow(Kind.MIXED, content=Content.EXACT, cause=f"Input {quoted([name])} has no axis of rows.")
    sizes = declared if declared and len(declared) == rank else (-1,) * rank
    row = (Size(size) if size >= 0 else Size(1, (f"{name}[{axis}]",)) for axis, size in enumerate(sizes))
    return Flow(Kind.ROWS, (ROW_COUNT, *list(row)[1:]), content=Content.EXACT)


def in_order(body: Body, names: Iterable[str]) -> list[NodeDef]:
    """Each node after its sources, apart from the edges that close a loop."""
    left, ordered = set(names), []
    pending = [(name, False) for name in reversed(body.nodes) if name in left]
    while pending:
        name, is_ready = pending.pop()
        if is_ready:
            ordered.append(body.nodes[name])
        elif name in left:
            left.remove(name)
            pending.append((name, True))
            sources = body.sources[name]
            pending.extend(
                (each, False) for each in sources if not body.ops.get(each, "").endswith("NextIteration")
            )
    return ordered


def _under(flow: Flow, condition: Flow) -> Flow:
    """A value that is computed only if `condition` says so."""
    if condition.kind is Kind.FIXED or flow.kind is Kind.DEAD:
        return flow
    content = max(flow.content, min(condition.content, Content.EXACT))
    return Flow(Kind.MIXED, content=content, summary=flow.summary, cause=condition.cause)


def _as_condition(node: NodeDef, test: Flow, *outer: Flow) -> Flow:
    """What decides whether a node runs: this test, and those of the branches that it stands in."""
    varying = [flow for flow in (test, *outer) if flow.kind is not Kind.FIXED]
    if not varying:
        return _ALWAYS
    content = max(flow.content for flow in varying)
    return Flow(Kind.MIXED, content=content, cause=varying[0].cause or blame(node, BY_ROW_COUNT))


class _Tracer:
    """Walks a graph with its calls, branches and loops, and notes what it meets."""

    def __init__(self, has_free_sizes: bool, before_each: Callable[[Frame, Step], None] | None) -> None:
        self._before_each = before_each
        self._has_free_sizes, self._steps = has_free_sizes, 0
        self.found = RowFlow()

    def note_output(self, key: str, flow: Flow, may_be_flat: bool) -> None:
        first = flow.shape[0] if flow.kind is Kind.ROWS and flow.shape else None
        # Whether an unknown share is one element, the trial shows, and so does each joined call.
        if (
            first is None
            or not first.is_axis_of_rows
            or first.rounds
            or (first.factor != 1 and not may_be_flat)
        ):
            own = f"Output {quoted([key])} does not have one row for each row of the input."
            self.found.mixing = self.found.mixing or flow.cause or own
        self.found.loops_on_values |= flow.kind is Kind.DEAD

    def trace(self, frame: Frame, names: Iterable[str]) -> None:
        self.found.frames[frame.body] = frame
        ordered = in_order(frame.body, names)
        conditions: dict[str, Flow] = {}
        # A loop of TensorFlow 1 is a cycle of nodes, and each needs a pass before the next can start.
        loops = sum(node.op == "LoopCond" for node in ordered)
        place = "/".join(frame.calls)
        for _ in range(_MOST_PASSES + 2 * loops):
            before = dict(frame.flows)
            for node in ordered:
                inputs = [frame.flow_of(item) for item in data_inputs(node)]
                step = Step(node, inputs, place, self._has_free_sizes)
                frame.flows[node.name] = self._visit(frame, step, conditions)
            if not loops or frame.flows == before:
                return
        for node in ordered:
            frame.flows[node.name] = self._given_up(node)

    def _given_up(self, node: NodeDef) -> list[Flow]:
        self.found.loops_on_values = True
        return [Flow(Kind.MIXED, content=Content.COMPUTED, cause=blame(node, NO_RULE))]

    def _visit(self, frame: Frame, step: Step, conditions: dict[str, Flow]) -> list[Flow]:
        node, inputs = step.node, step.flows
        self._steps += 1
        if node.op in MERGE_OPS:
            return self._merge(step)
        awaited = [frame.flows.get(node_name(item)) for item in node.input[len(inputs) :]]
        if DEAD in inputs or [DEAD] in awaited:
            return [DEAD]
        # A constant in a branch hangs on its condition by a control edge.
        outer = [conditions[source] for source in frame.body.sources[node.name] if source in conditions]
        condition = _as_condition(node, inputs[-1] if node.op in SWITCH_OPS else _ALWAYS, *outer)
        if condition is _ALWAYS:
            return self._outputs(frame, step, frame.condition)
        conditions[node.name] = condition
        outputs = self._outputs(frame, step, _as_condition(node, condition, frame.condition))
        return [_under(flow, condition) for flow in outputs]

    def _merge(self, step: Step) -> list[Flow]:
        merged = step.either(step.flows)
        if merged.kind in (Kind.DEAD, Kind.MIXED):
            return [merged]
        return [merged, Flow(Kind.FIXED, ())]

    def _outputs(self, frame: Frame, step: Step, condition: Flow) -> list[Flow]:
        node, op = step.node, step.node.op
        if self._before_each:
            self._before_each(frame, step)
        if any(flow.content for flow in step.flows) or condition.content:
            self._note(step, condition)
        if op in SWITCH_OPS:
            return self._switch(frame, step)
        if op in SELECT_OPS and (taken := frame.value_of(node.input[0])) is not None:
            chosen = step.flows[1 if taken else 2]
            if chosen.shape or op == "Select":  # a scalar may be spread to the shape of the other operand
                return [chosen]
        functions = frame.graph.functions_of(node)
        if not functions:
            return with_entries(step, tensors.output_types(frame.graph, node), frame.value_of)
        if op in CALL_OPS or op in frame.graph.functions:
            return self._call(frame, step, functions[0], step.flows, condition)
        if op in IF_OPS | CASE_OPS:
            return self._branch(frame, step, condition)
        return self._loop(frame, step, condition) if op in WHILE_OPS else self._given_up(node)

    def _note(self, step: Step, condition: Flow) -> None:
        node, inputs, found = step.node, step.flows, self.found
        if node.op == "LoopCond":
            found.loops_on_values |= bool(inputs[0].content)
        elif node.op in ("CheckNumerics", "CheckNumericsV2"):
            found.checks_values |= bool(inputs[0].content)
        elif node.op == "Assert" and (inputs[0].content or condition.content):
            found.checks_values = True
            if inputs[0].summary != "All":
                found.mixing = found.mixing or blame(node, "may let a batch pass whose rows fail alone")
        elif node.op in _DIVISIONS and step.setting("T", "type") not in thresholds.FLOAT_TYPES:
            found.checks_values |= bool(inputs[1].content)
        found.decides |= thresholds.has_margin(node, inputs)
        if what := thresholds.without_margin(node, inputs):
            found.hidden_tie = found.hidden_tie or blame(node, what)

    def _switch(self, frame: Frame, step: Step) -> list[Flow]:
        value, (source, test) = step.flows[0], step.node.input[:2]
        if frame.body.ops.get(node_name(test)) == "LoopCond":
            # What leaves a loop is not known until its body has been followed once.
            arms = data_inputs(frame.body.nodes[node_name(source)])
            is_early = any(frame.flow_of(arm).kind is Kind.DEAD for arm in arms)
            return [DEAD if is_early else value, value]
        taken = frame.value_of(test)
        if taken is None:
            return [value, value]
        return [DEAD, value] if taken else [value, DEAD]  # a Switch gives its false side first

    def _call(
        self, frame: Frame, step: Step, name: str, inputs: Sequence[Flow], condition: Flow
    ) -> list[Flow]:
        if len(frame.calls) > _DEEPEST_CALL or self._steps > _MOST_STEPS or name not in frame.graph.functions:
            return self._given_up(step.node)
        function, body = frame.graph.functions[name], frame.graph.body(name)
        arguments = [each.name for each in function.signature.input_arg]
        known: dict[str, Any] = dict.fromkeys(arguments)
        # A loop's variable is as it came in only if the passes so far have left its elements alone.
        given = zip(data_inputs(step.node)[::-1], step.flows[::-1], inputs[::-1], strict=False)
        for argument, (reference, first, flow) in zip(arguments[::-1], given, strict=False):
            if flow.items and flow == first:
                known[argument] = frame.value_of(reference)
        flows = {argument: [flow] for argument, flow in zip(arguments, inputs, strict=False)}
        inner = Frame(frame.graph, body, flows, known, (*frame.calls, f"{step.node.name}:{name}"), condition)
        self.trace(inner, body.nodes)
        return [inner.flow_of(function.ret[each.name]) for each in function.signature.output_arg]

    def _branch(self, frame: Frame, step: Step, condition: Flow) -> list[Flow]:
        node, (test, *inputs) = step.node, step.flows
        if node.op in IF_OPS:
            names = [node.attr[side].func.name for side in ("else_branch", "then_branch")]
        else:
            names = [function.name for function in node.attr["branches"].list.func]
        if (taken := frame.value_of(node.input[0])) is not None:
            index = int(bool(taken)) if node.op in IF_OPS else int(taken)
            names = [names[index if 0 <= index < len(names) else -1]]
        inside = _as_condition(node, test, condition)
        results = [self._call(frame, step, name, inputs, inside) for name in names]
        return [_under(step.either(arms), _as_condition(node, test)) for arms in zip(*results, strict=False)]

    def _loop(self, frame: Frame, step: Step, condition: Flow) -> list[Flow]:
        node, state = step.node, list(step.flows)
        for _ in range(_MOST_PASSES):
            test = self._call(frame, step, node.attr["cond"].func.name, state, condition)[0]
            inside = _as_condition(node, test, condition)
            stepped = self._call(frame, step, node.attr["body"].func.name, state, inside)
            again = step.again()
            before = state
            state = [again.either(pair) for pair in zip(step.flows, stepped, strict=False)]
            if state == before:
                self.found.loops_on_values |= bool(test.content)
                return [_under(flow, _as_condition(node, test)) for flow in state]
        return self._given_up(node)
