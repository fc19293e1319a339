"""A second way to run a signature, which also says which rows lie within the tolerance of a tie.

TensorFlow runs it for requests that are joined, and the other engines are converted from it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from sigserve.analysis import thresholds
from sigserve.analysis.branches import MERGE_OPS, SWITCH_OPS
from sigserve.analysis.rows.marks import DEAD, Flow, Kind, blame
from sigserve.analysis.rows.sizes import ROW_COUNT
from sigserve.analysis.rows.tracing import Frame, RowFlow, in_order, row_flow
from sigserve.engines.ties import carrying, margins
from sigserve.engines.ties.flags import NEAR_TIES
from sigserve.engines.ties.inlining import NoMargin, inline, name_outputs_by_group
from sigserve.engines.ties.nodes import Nodes
from sigserve.engines.ties.slack import Slack
from sigserve.model import dtypes
from sigserve.model.graph import Body, Graph, Tensor, data_inputs
from sigserve.model.model import Model
from sigserve.model.signature import Signature, TensorSpec
from sigserve.probing.probes import fetches_of
from sigserve.protos.core import AttrValue, GraphDef, NodeDef

_FLAGS_IN, _FLAGS_OUT = "flags", "sigserve_flags"
_Branches = tuple[Tensor | None, ...]
"""The sides of the Switches that a node stands behind, from the outermost. None stands for a loop."""


class Watch(NamedTuple):
    """Nodes to add to the model's graph."""

    nodes: GraphDef
    reads: list[str]
    """The tensors of the model that they read."""
    tensors: dict[str, str]
    """What to fetch for each output of the signature, and for NEAR_TIES."""


def watch(
    model: Model, signature: Signature, ranks: Mapping[str, int], flow: RowFlow, label: str = "ties"
) -> Watch | None:
    """None if no tie can change the signature's answers. Raises NoMargin if one can, and goes unseen.

    `label` goes into the names of the nodes, so that a session can take two sets of them.
    """
    if flow.hidden_tie:
        raise NoMargin(flow.hidden_tie)
    if not flow.decides:
        return None
    prefix = _prefix(model, signature, label)
    graph, outputs = inline(model.graph, signature.fed_nodes, fetches_of(signature), prefix)
    rows = None if flow.mixing else next(iter(signature.dense_inputs.values()))
    writer = _Writer(graph, row_flow(model, signature, ranks, graph).frames, prefix, rows)
    top = Nodes(graph, prefix)
    if not (flags := writer.flags_of(graph, outputs)):
        return None
    near_ties = top.op("Reshape", flags, top.indices([-1]))
    tensors = dict(zip(fetches_of(signature), outputs, strict=True)) | {NEAR_TIES: f"{near_ties}:0"}
    return _finished(graph, tensors)


def plain_copy(model: Model, signature: Signature, label: str) -> Watch:
    """The signature's nodes as `watch` writes them out, with none added."""
    fetches = fetches_of(signature)
    graph, outputs = inline(model.graph, signature.fed_nodes, fetches, _prefix(model, signature, label))
    return _finished(graph, dict(zip(fetches, outputs, strict=True)))


def _prefix(model: Model, signature: Signature, label: str) -> str:
    return f"sigserve_{label}_{list(model.signatures).index(signature.key)}"


def _finished(graph: Graph, tensors: dict[str, str]) -> Watch:
    name_outputs_by_group(graph)
    for body in graph.bodies():
        for node in body.stored:
            if "_output_shapes" in node.attr:  # old releases recorded shapes that the importer rejects
                del node.attr["_output_shapes"]
    own = {node.name for node in graph.proto.node}
    inputs = (Tensor.parse(item) for node in graph.proto.node for item in data_inputs(node))
    reads = sorted({str(tensor) for tensor in inputs if tensor.node not in own})
    return Watch(graph.proto, reads, tensors)


class _Writer:
    """Adds the margins of all decisions, and carries their flags out of branches and loops."""

    def __init__(
        self, graph: Graph, frames: Mapping[Body, Frame], prefix: str, rows: TensorSpec | None
    ) -> None:
        """`rows` is any input of a signature that keeps rows apart. Without it there is one flag for all."""
        self._graph, self._frames, self._prefix, self._rows = graph, frames, prefix, rows
        self._slack = Slack(graph, frames)

    def _row_count(self, nodes: Nodes) -> str:
        """As a vector of one element."""
        if nodes.body is not self._graph:
            return nodes.op("Shape", self._no_flags(nodes))
        assert self._rows
        shape = nodes.of_type(self._rows.dtype).op("Shape", self._rows.tensor)
        return nodes.of_type(dtypes.INT32).cut(shape, None, 1)

    def _no_flags(self, nodes: Nodes) -> str:
        """What a branch or a loop starts from."""
        if nodes.body is not self._graph:
            return carrying.argument_name(nodes.body, _FLAGS_IN)
        return nodes.op("Fill", self._row_count(nodes), 0) if self._rows else nodes.constant(0)

    def flags_of(self, body: Body, results: list[str]) -> str | None:
        """None if the body decides nothing."""
        if (frame := self._frames.get(body)) is None:  # a branch that is never taken
            return None
        nodes, leaving = Nodes(body, self._prefix), set(map(Tensor.parse, results))
        ordered = in_order(body, (node.name for node in body.stored if node.name in frame.flows))
        ordered = [node for node in ordered if frame.flows[node.name] != [DEAD]]
        behind = branches_of(body, ordered)
        total = None
        for node in ordered:
            inputs = [frame.flow_of(item) for item in data_inputs(node)]
            if thresholds.has_margin(node, inputs) and not margins.is_seamless(body, node, leaving):
                near = nodes.flags(margins.near_tie(node, nodes, self._slack))
                shaped_as = inputs[0] if node.op in thresholds.RANKINGS else frame.flows[node.name][0]
                flags = self._reduced(nodes, near, shaped_as)
            elif not (flags := self._carried_out(node, nodes)):
                continue
            flags = _out_of_branches(nodes, node, flags, behind[node.name])
            total = nodes.op("Maximum", total, flags) if total else flags
        return total

    def _reduced(self, nodes: Nodes, flags: str, flow: Flow) -> str:
        """One for each row where the rows are known, and else one for all."""
        shape = flow.shape if self._rows and flow.kind is Kind.ROWS else None
        if shape is None or any(size.rounds for size in shape):
            return nodes.reduce("Max", nodes.op("Reshape", flags, nodes.indices([-1])), nodes.indices(0))
        if others := [axis for axis, size in enumerate(shape) if not size.counts_rows]:
            flags = nodes.reduce("Max", flags, nodes.indices(others))
        if ROW_COUNT in shape:
            return flags
        by_row = nodes.of_type(dtypes.INT32).joined(self._row_count(nodes), nodes.indices([-1]))
        return nodes.reduce("Max", nodes.op("Reshape", flags, by_row), nodes.indices(1))

    def _carried_out(self, node: NodeDef, outer: Nodes) -> str:
        """Give a branch or a loop one more output for its flags. It is empty if there are none."""
        found = {}
        for name in self._graph.functions_of(node):
            results = list(self._graph.functions[name].ret.values())
            found[name] = self.flags_of(self._graph.body(name), results)
        if not any(found.values()):
            return ""
        carrying.add_argument(self._graph, node, _FLAGS_IN, dtypes.FLOAT32, self._no_flags(outer))
        for name in carrying.returning(self._graph, node):
            inner = outer.within(self._graph.body(name))
            so_far = inner.op("Maximum", self._no_flags(inner), found[name] or 0)
            self._graph.functions[name].ret[_FLAGS_OUT] = so_far
        return carrying.add_result(self._graph, node, _FLAGS_OUT, dtypes.FLOAT32, (-1,) if self._rows else ())


def branches_of(body: Body, ordered: list[NodeDef]) -> dict[str, _Branches]:
    """TensorFlow 1 builds its branches and loops from nodes of the graph itself."""
    found: dict[str, _Branches] = {}

    def behind(reference: str) -> _Branches:
        tensor = Tensor.parse(reference)
        outer = found.get(tensor.node, ())
        if body.ops.get(tensor.node) not in SWITCH_OPS or reference.startswith("^") or None in outer:
            return outer
        return (*outer, tensor)

    for node in ordered:
        deepest = max(map(behind, node.input), key=len, default=())
        op = node.op.removeprefix("Ref")
        if op == "Enter":
            deepest = (*deepest, None)
        elif op == "Exit" or (op in MERGE_OPS and None not in deepest):
            deepest = deepest[:-1]
        found[node.name] = deepest
    return found


def _out_of_branches(nodes: Nodes, node: NodeDef, flags: str, sides: _Branches) -> str:
    """Where a branch of TensorFlow 1 is not taken, zero stands in for its flags."""
    for side in reversed(sides):
        if side is None:
            node = NodeDef(op=node.op, name=node.name.partition("/")[2])
            what = "decides by computed values in a TensorFlow 1 loop, which gives no margin"
            raise NoMargin(blame(node, what))
        otherwise = nodes.op("Switch", 0, nodes.body.nodes[side.node].input[1])
        flags = nodes.op("Merge", flags, f"{otherwise}:{1 - side.output}", N=AttrValue(i=2))
    return flags
