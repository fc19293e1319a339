"""Follow the rows of a signature's inputs through its graph. An op that is not known mixes them.

This finds what a trial can miss: rows that affect each other only for some values or some batch sizes.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress

from sigserve.doctor.inference import branches
from sigserve.doctor.inference.branches import MERGE_OPS, SWITCH_OPS
from sigserve.engines.row_marks import CLEAN, MIXED, SIZED, Flow, Rows, Step, holds_values, joined
from sigserve.engines.row_rules import through
from sigserve.model import dtypes
from sigserve.model.graph import CALL_OPS, PASS_THROUGH_OPS, Body, Graph, Tensor, attr, data_inputs, node_name
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.protos.core import NodeDef

_MOST_PASSES = 8
_DEEPEST_CALL = 100
_DIVISIONS = {"Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"}
_FLOAT_TYPES = (1, 2, 14, 19)
_ROUNDING = re.compile(r"Floor|Ceil|Round|Rint|(Floor|Truncate)(Div|Mod)|Mod|Bucketize|Cast")
_QUANTIZING = re.compile(r"FakeQuant.*|Quantize.*")
_REARRANGING = PASS_THROUGH_OPS | {"Reshape", "StridedSlice", "Slice", "ExpandDims", "Squeeze", "Transpose"}
# For each kind of op, the inputs that say how large its result is.
_SIZING = {
    re.compile(r"Range|LinSpace|Decode(Jpeg|Png|Gif|Bmp|Image|Compressed)|DecodeAndCropJpeg"): slice(None),
    re.compile(r"Fill|Empty|Random.*|TruncatedNormal|Stateless(Random|Truncated).*"): slice(0, 1),
    re.compile(r"Tile|BroadcastTo|(Mirror)?Pad(V2)?|Resize.*|OneHot|SparseToDense|(Dense)?Bincount"): slice(
        1, 2
    ),
    re.compile(r"ScatterNd|UnsortedSegment.*|CropAndResize|Multinomial"): slice(-1, None),
}


@dataclass
class RowFlow:
    keeps_rows_apart: bool = False
    loops_on_values: bool = False
    """How often a loop runs depends on the values of the inputs."""
    checks_values: bool = False
    """Some values of the inputs are an error: by an assertion, or as a whole-number divisor."""
    rounds_values: bool = False
    """A float that was computed from the inputs is rounded, so its last digit can decide a whole step."""
    sizes_on_values: bool = False
    """The values of the inputs set the size of a tensor, and so the time that a call takes."""


def row_flow(model: Model, signature: Signature, ranks: Mapping[str, int]) -> RowFlow:
    """`ranks` has the rank of each fed tensor."""
    tracer = _Tracer(model.graph)
    fed: dict[str, list[Flow]] = {
        Tensor.parse(name).node: [Rows(0, rank) if rank else MIXED] for name, rank in ranks.items()
    }
    live = branches.effective(model.graph, signature.fetched_nodes, dict.fromkeys(fed))
    flows = tracer.trace(
        model.graph, [node.name for body, node in live if body is model.graph], fed, set(fed), 0
    )
    outputs = [_flow_of(flows, spec.tensor) for spec in signature.dense_outputs.values()]
    tracer.found.keeps_rows_apart = all(isinstance(flow, Rows) and not flow.axis for flow in outputs)
    return tracer.found


def _flow_of(flows: Mapping[str, list[Flow]], reference: str) -> Flow:
    tensor = Tensor.parse(reference)
    outputs = flows.get(tensor.node) or [CLEAN]
    return outputs[min(tensor.output, len(outputs) - 1)]


def _in_order(body: Body, names: Iterable[str]) -> list[NodeDef]:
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


def _rounds(node: NodeDef, is_as_given: bool) -> bool:
    """An input as it was given, such as ids that Keras takes as floats, is the same on every engine."""
    if not _ROUNDING.fullmatch(node.op):
        return bool(_QUANTIZING.fullmatch(node.op))
    source, target = (getattr(attr(node, name), "type", 0) for name in ("SrcT", "DstT"))
    if node.op == "Cast":
        is_rounding = source in _FLOAT_TYPES and target not in (*_FLOAT_TYPES, dtypes.BOOL.number)
    else:
        is_rounding = getattr(attr(node, "T"), "type", 0) in _FLOAT_TYPES
    return is_rounding and (node.op in _DIVISIONS or not is_as_given)


def _condition(body: Body, node: NodeDef, inputs: list[Flow], conditions: Mapping[str, Flow]) -> Flow:
    """What decides whether the node runs at all. A constant in a branch hangs on it by a control edge."""
    if node.op in MERGE_OPS:
        return CLEAN
    found = [conditions.get(source, CLEAN) for source in body.sources[node.name]]
    found += inputs[1:2] if node.op in SWITCH_OPS else []
    return MIXED if any(map(holds_values, found)) else CLEAN if set(found) <= {CLEAN} else SIZED


class _Tracer:
    def __init__(self, graph: Graph) -> None:
        self._graph, self.found = graph, RowFlow()
        self._calls: dict[tuple[str, tuple[Flow, ...], tuple[bool, ...]], list[Flow]] = {}

    def trace(
        self, body: Body, names: Iterable[str], given: dict[str, list[Flow]], unchanged: set[str], depth: int
    ) -> dict[str, list[Flow]]:
        """`unchanged` has those of `given` that hold an input's own values."""
        ordered, flows, conditions = _in_order(body, names), dict(given), dict[str, Flow]()
        has_loop = any(node.op == "LoopCond" for node in ordered)
        for _ in range(_MOST_PASSES):
            before = dict(flows)
            for node in ordered:
                inputs = [_flow_of(flows, item) for item in data_inputs(node)]
                as_given = tuple(node_name(item) in unchanged for item in data_inputs(node))
                if node.op in _REARRANGING and any(as_given[:1]):
                    unchanged.add(node.name)
                conditions[node.name] = condition = _condition(body, node, inputs, conditions)
                outputs = self._outputs(body, node, inputs, as_given, depth)
                flows[node.name] = [condition if flow is CLEAN else flow for flow in outputs]
            if not has_loop or flows == before:
                return flows
        self.found.loops_on_values = True
        return {name: [MIXED] for name in flows}

    def _outputs(
        self, body: Body, node: NodeDef, inputs: list[Flow], as_given: tuple[bool, ...], depth: int
    ) -> list[Flow]:
        op = node.op
        if any(map(holds_values, inputs)):
            self._note_checks(node, inputs)
            self.found.rounds_values |= _rounds(node, as_given[0])
            sizes = (flow for kind, slots in _SIZING.items() if kind.fullmatch(op) for flow in inputs[slots])
            self.found.sizes_on_values |= any(map(holds_values, sizes))
        if op == "IdentityN":
            return inputs
        if op in CALL_OPS or op in self._graph.functions:
            return self._call(node.attr["f"].func.name if op in CALL_OPS else op, inputs, depth, as_given)
        if op in ("While", "StatelessWhile"):
            return self._loop(node, inputs, depth)
        if functions := self._graph.functions_of(node):
            if op not in ("If", "StatelessIf", "Case", "StatelessCase"):
                self.found.loops_on_values = True
                return [MIXED]
            branches = [self._call(name, inputs[1:], depth) for name in functions]
            return list(map(joined, zip(*branches, strict=False))) if inputs[0] is CLEAN else [MIXED]
        try:
            flow = through(Step(body, node, inputs))
        except (LookupError, ValueError, TypeError):  # a node that no op definition allows
            return [MIXED]
        recorded = attr(node, "_output_shapes")
        if isinstance(flow, Rows) and flow.rank is None and recorded and len(recorded.list.shape) == 1:
            flow = Rows(flow.axis, len(recorded.list.shape[0].dim) or None)
        return [flow]

    def _note_checks(self, node: NodeDef, inputs: list[Flow]) -> None:
        if node.op == "LoopCond":
            self.found.loops_on_values |= holds_values(inputs[0])
        elif node.op in ("Assert", "CheckNumerics", "CheckNumericsV2"):
            self.found.checks_values |= any(map(holds_values, inputs))
        elif node.op in _DIVISIONS and node.attr["T"].type not in _FLOAT_TYPES:
            self.found.checks_values |= holds_values(inputs[1])

    def _call(self, name: str, inputs: list[Flow], depth: int, as_given: tuple[bool, ...] = ()) -> list[Flow]:
        if depth > _DEEPEST_CALL or name not in self._graph.functions:
            self.found.loops_on_values = True
            return [MIXED]
        key = (name, tuple(inputs), as_given)
        if key not in self._calls:
            function, body = self._graph.functions[name], self._graph.body(name)
            arguments = [each.name for each in function.signature.input_arg]
            given = {each: [flow] for each, flow in zip(arguments, inputs, strict=False)}
            flows = self.trace(body, body.nodes, given, set(compress(arguments, as_given)), depth + 1)
            self._calls[key] = [
                _flow_of(flows, function.ret[each.name]) for each in function.signature.output_arg
            ]
        return self._calls[key]

    def _loop(self, node: NodeDef, state: list[Flow], depth: int) -> list[Flow]:
        for _ in range(_MOST_PASSES):
            stepped = self._call(node.attr["body"].func.name, state, depth)
            before, state = state, list(map(joined, zip(state, stepped, strict=False)))
            if state == before:
                goes_on = self._call(node.attr["cond"].func.name, state, depth)[0]
                self.found.loops_on_values |= holds_values(goes_on)
                return state if goes_on is CLEAN else [MIXED]
        self.found.loops_on_values = True
        return [MIXED]
