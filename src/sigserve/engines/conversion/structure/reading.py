"""Read a graph into blocks. Nothing recurses along edges, so a graph may be of any depth."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sigserve.engines.conversion.structure.blocks import Block, Branch, Function, Loop, Op, Step, copy_of
from sigserve.engines.conversion.structure.frames import Frames, Side, Variable, role
from sigserve.model import ports
from sigserve.model.graph import CALL_OPS, WHILE_OPS, Body, Graph, Tensor, data_inputs, node_name
from sigserve.protos.core import NodeDef

# The other inputs of these only make a message, of which the constant parts are kept.
_READ_ONE_INPUT = {"Assert", "Print"}
_READ_NO_INPUT = {"PrintV2", "Placeholder"}


class _Found(NamedTuple):
    """A step, and the names of all that must come before it."""

    step: Step
    sources: list[str]


def read(graph: Graph, outputs: Sequence[str]) -> Block:
    reader = _Reader(graph, graph, "")
    return reader.block(outputs)[0]


class _Reader:
    """Reads the top-level graph, or one use of a function, whose steps are named with `prefix`."""

    def __init__(self, graph: Graph, body: Body, prefix: str) -> None:
        self._graph, self._body, self._prefix = graph, body, prefix
        self._frames = Frames(body, self._local)
        self._found: dict[str, _Found] = {}
        self._loops: dict[str, _Found] = {}

    def block(
        self,
        results: Sequence[str],
        effects: Iterable[str] = (),
        is_inside: Callable[[str], bool] | None = None,
    ) -> tuple[Block, list[str]]:
        """The block that computes `results`, and the nodes outside of it that it reads."""
        steps, outside, seen = [], [], set()
        pending = [(node_name(reference), False) for reference in (*effects, *reversed(results))]
        while pending:
            name, is_ready = pending.pop()
            if is_ready:
                steps.append(self._step(name).step)
            elif name not in seen:
                seen.add(name)
                is_known = name in self._body.nodes or name in self._loops
                if is_known and (is_inside is None or is_inside(name)):
                    pending.append((name, True))
                    pending += [(source, False) for source in reversed(self._step(name).sources)]
                else:
                    outside.append(name)
        return Block(steps, list(map(self._tensor, results))), outside

    def _local(self, reference: str) -> Tensor:
        return ports.tensor_of(self._graph, self._body, reference)

    def _tensor(self, reference: str) -> Tensor:
        name, output = self._local(reference)
        return Tensor(self._prefix + name, output)

    def _step(self, name: str) -> _Found:
        if name not in self._found:
            self._found[name] = self._loops.get(name) or self._read_node(self._body.nodes[name])
        return self._found[name]

    def _read_node(self, node: NodeDef) -> _Found:
        name, sources = self._prefix + node.name, self._body.sources[node.name]
        inputs = list(map(self._tensor, data_inputs(node)))
        if role(node) == "Switch":
            return _Found(copy_of(name, inputs[0], inputs[0]), sources)
        if role(node) in ("Enter", "LoopCond", "NextIteration") or (
            role(node) == "Merge" and len(inputs) == 1
        ):
            return _Found(copy_of(name, *inputs), sources)
        if role(node) == "Merge":
            return self._read_merge(node)
        if role(node) == "Exit":
            return self._read_exit(node)
        if self._graph.functions_of(node) and (step := self._read_caller(name, node, inputs)):
            return _Found(step, sources)
        if node.op in _READ_ONE_INPUT:
            inputs = [inputs[0], *map(self._tensor, filter(self._is_constant, data_inputs(node)[1:]))]
        return _Found(Op(name, [] if node.op in _READ_NO_INPUT else inputs, node), sources)

    def _is_constant(self, reference: str) -> bool:
        return self._body.ops.get(node_name(reference)) == "Const"

    def _read_caller(self, name: str, node: NodeDef, inputs: Sequence[Tensor]) -> Step | None:
        """None for an op that runs functions in some other way."""
        if node.op == "MapDataset":
            called = node.attr["f"].func.name
            arguments = [
                f"{name}/given_{each.name}" for each in self._graph.functions[called].signature.input_arg
            ]
            block = self._function(called, name, list(map(Tensor, arguments)))
            return Op(name, inputs, node, function=Function(arguments, block))
        if node.op in self._graph.functions:
            return Branch(name, [], [self._function(node.op, name, inputs)])
        if node.op in CALL_OPS:
            return Branch(name, [], [self._function(node.attr["f"].func.name, name, inputs)])
        if node.op in WHILE_OPS:
            variables = [f"{name}/variable_{place}" for place in range(len(inputs))]
            test, body = (
                self._function(node.attr[key].func.name, f"{name}/{key}", list(map(Tensor, variables)))
                for key in ("cond", "body")
            )
            return Loop(name, inputs, variables, test, body)
        if node.op in ("If", "StatelessIf"):
            functions = [node.attr["else_branch"].func, node.attr["then_branch"].func]
        elif node.op in ("Case", "StatelessCase"):
            functions = list(node.attr["branches"].list.func)
        else:
            return None
        blocks = [
            self._function(function.name, f"{name}/branch_{place}", inputs[1:])
            for place, function in enumerate(functions)
        ]
        return Branch(name, inputs[:1], blocks)

    def _function(self, name: str, scope: str, given: Sequence[Tensor]) -> Block:
        function = self._graph.functions[name]
        arguments = zip(function.signature.input_arg, given, strict=True)
        bindings = [copy_of(f"{scope}/{argument.name}", tensor) for argument, tensor in arguments]
        results = [function.ret[output.name] for output in function.signature.output_arg]
        reader = _Reader(self._graph, self._graph.body(name), f"{scope}/")
        block, _ = reader.block(results, sorted(function.control_ret.values()))
        return Block([*bindings, *block.steps], block.results)

    def _read_merge(self, merge: NodeDef) -> _Found:
        """Each Merge becomes a branch of its own, since nothing says which of them belong together."""
        name = self._prefix + merge.name
        decided = self._frames.predicate_of(merge)
        if decided is None:  # the rewrites will say that it cannot be converted
            return _Found(Op(name, [], merge), [])
        predicate, inputs = decided
        blocks, sources = [], [predicate.node]
        for value, reference in enumerate(inputs):
            block, outside = self._read_side(reference, Side(predicate, value))
            blocks.append(block)
            sources += outside
        sources += [node_name(item) for item in merge.input if item.startswith("^")]
        return _Found(Branch(name, [self._tensor(str(predicate))], blocks), sources)

    def _read_side(self, reference: str, side: Side) -> tuple[Block, list[str]]:
        def is_inside(name: str) -> bool:
            return name in self._loops or side in self._frames.sides_of(f"^{name}")

        return self.block([reference], is_inside=is_inside)

    def _read_exit(self, node: NodeDef) -> _Found:
        condition, variables, place = self._frames.loop_of(node)
        loop = f"{condition.name}/loop"
        if loop not in self._loops:
            self._loops[loop] = self._read_frame(self._prefix + loop, condition, variables)
        return _Found(copy_of(self._prefix + node.name, Tensor(self._prefix + loop, place)), [loop])

    def _read_frame(self, name: str, condition: NodeDef, variables: Sequence[Variable]) -> _Found:
        merges = [variable.merge.name for variable in variables]
        enters = [variable.enter.name for variable in variables]

        def is_inside(name: str) -> bool:
            return name in self._loops or (name not in merges and role(self._body.nodes[name]) != "Enter")

        test, read_by_test = self.block([condition.name], is_inside=is_inside)
        body, read_by_body = self.block([each.next_iteration.name for each in variables], is_inside=is_inside)
        sources = [source for source in (*enters, *read_by_test, *read_by_body) if source not in merges]
        names = [self._prefix + merge for merge in merges]
        return _Found(Loop(name, list(map(self._tensor, enters)), names, test, body), sources)
