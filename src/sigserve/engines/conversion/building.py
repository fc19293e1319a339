"""Build a frozen graph anew, step by step, with only what the target format has."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence

from sigserve.analysis.effects import writes_state
from sigserve.engines.conversion import branching, halves, looping, rewrites
from sigserve.engines.conversion.call import Call, Notes
from sigserve.engines.conversion.outcome import Blocker, Difference, Unconvertible, original_name
from sigserve.engines.conversion.structure.blocks import COPY_OPS, Block, Branch, Loop, Op, Step
from sigserve.engines.conversion.structure.pruning import prune
from sigserve.engines.conversion.structure.reading import read
from sigserve.engines.conversion.target import Target, placeholder
from sigserve.engines.conversion.values import Blocked, Constant, Symbol, Value, symbol, tf
from sigserve.engines.engine import Frozen
from sigserve.model.graph import Graph, Tensor, node_name
from sigserve.text import one_line, shorten

Scope = ChainMap[str, Sequence[Value]]
"""The outputs of each step that has been built, in this block and in those around it."""
# TensorFlow raises these for an op that does not fit, and a rewrite for a value that is no tensor.
_REFUSALS = (Blocked, tf.errors.OpError, ValueError, TypeError, LookupError, AttributeError)


class Builder:
    """Builds one signature into the current TensorFlow graph."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._rewrites = (target.rewrites, rewrites.common(target))
        self._differences: dict[Difference, None] = {}
        self._ops: dict[str, str] = {}
        self._given: dict[str, Value] = {}

    @property
    def differences(self) -> list[Difference]:
        return list(self._differences)

    def build(self, frozen: Frozen, weights: Mapping[str, Value]) -> tuple[list[Symbol], list[Symbol]]:
        """The inputs and the outputs. `weights` stand for the variables that are left in the graph."""
        graph = Graph(frozen.graph)
        inputs = []
        for name in map(node_name, frozen.inputs):
            attributes = graph.nodes[name].attr
            dtype, shape = tf.as_dtype(attributes["dtype"].type), tf.TensorShape(attributes["shape"].shape)
            inputs.append(placeholder(dtype, shape, name))
        self._given = {**weights, **dict(zip(map(node_name, frozen.inputs), inputs, strict=True))}
        block, _ = prune(read(graph, frozen.outputs), range(len(frozen.outputs)))
        notes = Notes(self._differences)
        outputs = list(map(symbol, self.run(block, Scope(), notes)))
        for name, output in zip(frozen.outputs, outputs, strict=True):
            if not tf.is_tensor(output):
                raise Unconvertible(self.target.title, reason=f'"{name}" is a list or a table, not a tensor.')
        return inputs, list(map(notes.after_checks, outputs))

    def blocker(self, name: str, op: str, reason: str = "") -> Blocker:
        """Blames the node of the model that the new node `name`, with its `op`, was made for."""
        scope = name
        while scope and scope not in self._ops:
            scope = scope.rpartition("/")[0]
        return Blocker(self._ops.get(scope, op), original_name(scope or name), reason)

    def run(self, block: Block, outer: Scope, notes: Notes) -> list[Value]:
        """The block's results, with None for those that nothing needs."""
        scope = outer.new_child()
        graph = tf.compat.v1.get_default_graph()
        for step in block.steps:
            self._ops[step.name] = step.node.op if isinstance(step, Op) else _KINDS[type(step)]
            try:
                with graph.name_scope(f"{step.name}/"):
                    scope[step.name] = self._run_step(step, scope, notes)
            except _REFUSALS as error:
                reason = one_line(shorten(str(error).strip().partition("\n")[0]))
                raise Unconvertible(self.target.title, [self.blocker(step.name, "", reason)]) from error
        return [result and value_of(result, scope) for result in block.results]

    def _run_step(self, step: Step, scope: Scope, notes: Notes) -> Sequence[Value]:
        if isinstance(step, Loop):
            return looping.run_loop(self, step, scope, notes)
        values = [value_of(tensor, scope) for tensor in step.inputs]
        if isinstance(step, Branch):
            return branching.run_branch(self, step, values, scope, notes)
        assert isinstance(step, Op)
        if step.name in self._given:
            return [self._given[step.name]]
        if step.node.op in COPY_OPS:
            return values
        if step.node.op == "Const":
            tensor = step.node.attr["value"].tensor
            return [Constant(step.name, tf.make_ndarray(tensor), tf.as_dtype(tensor.dtype))]
        return self._run_op(step, values, notes)

    def _run_op(self, step: Op, values: Sequence[Value], notes: Notes) -> list[Value]:
        def run_function(arguments: Sequence[Value], inner: Notes) -> list[Value]:
            assert step.function
            block, _ = prune(step.function.block, range(len(step.function.block.results)))
            given = zip(step.function.arguments, arguments, strict=True)
            return self.run(block, Scope({name: [value] for name, value in given}), inner)

        call = Call(step, values, notes, run_function)
        outputs: Value = call.folded()
        if outputs is None and (half := halves.type_of(call)):
            floats = self._run_op(halves.for_floats(step), list(map(halves.widened, values)), notes)
            return halves.rounded(step, floats, half, self.target)
        for table in self._rewrites:
            if outputs is None and call.op in table:
                outputs = table[call.op](call)
        if outputs is None:
            if writes_state(call.op):
                raise Blocked("it changes the model's state, and a converted model has none")
            outputs = call.copy()
        return outputs if isinstance(outputs, list) else [outputs]


_KINDS: dict[type[Step], str] = {Loop: "While", Branch: "If"}


def value_of(tensor: Tensor, scope: Scope) -> Value:
    return scope[tensor.node][tensor.output]
