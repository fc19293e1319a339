"""Write out the functions that a signature calls, so that what they compute can be fed and fetched."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from sigserve.errors import ModelError
from sigserve.model import ports
from sigserve.model.editing import add_node, redirect
from sigserve.model.graph import CALL_OPS, Body, Graph, Tensor, data_inputs, node_name, reachable
from sigserve.model.signature import Signature
from sigserve.protos.core import AttrValue, GraphDef, NodeDef

_DEEPEST_CALL = 100
_MOST_NODES = 2_000_000


def flatten(proto: GraphDef, signature: Signature) -> dict[Tensor, Tensor]:
    """Add the functions' nodes to the top level. Returns what stands for each result of a call.

    A node keeps its name, under the name scope of its call. The calls stay, for the other signatures.
    Loops and branches keep their functions.
    """
    graph = Graph(proto)
    needed = graph.upstream(signature.fetched_nodes, signature.fed_nodes) - signature.fed_nodes
    if graph.with_op({"Switch", "Enter"}, needed):  # a call's constants would leave its branch or loop
        return {}
    calls = [node for node in graph.with_op(CALL_OPS, needed) if _callee(graph, node)]
    writer = _Writer(graph)
    results = {call.name: writer.add_results(call, call.name) for call in calls}
    moves = {
        Tensor(name, index): Tensor(result.name)
        for name, (_, outputs) in results.items()
        for index, result in enumerate(outputs)
    }
    redirect(graph, moves)
    for call in calls:
        writer.write_out(call, call.name, list(call.input), *results[call.name], depth=0)
    return moves


def written_out(graph: Graph, tensor: Tensor) -> Tensor:
    """What stands for a tensor of a function, which may be the result of a call in there."""
    result = f"{tensor.node}/{tensor.output}"
    return Tensor(result) if graph.ops.get(tensor.node) == "NoOp" and result in graph.nodes else tensor


def _callee(graph: Graph, node: NodeDef) -> Body | None:
    is_call = node.op in CALL_OPS and "f" in node.attr and node.attr["f"].func.name in graph.functions
    return graph.body(node.attr["f"].func.name) if is_call else None


class _Writer:
    """Copies the bodies of functions into the top-level graph, in their stored order."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def add_results(self, call: NodeDef, name: str) -> tuple[NodeDef, list[NodeDef]]:
        """A node that waits for the call's effects, and one for each result. They have no inputs yet."""
        done = add_node(self._graph, name, "NoOp")
        recorded = call.attr["_output_shapes"].list.shape if "_output_shapes" in call.attr else []
        results = []
        for index, number in enumerate(call.attr["Tout"].list.type):
            results.append(
                add_node(self._graph, f"{done.name}/{index}", "Identity", T=AttrValue(type=number))
            )
            if index < len(recorded):
                results[-1].attr["_output_shapes"].list.shape.append(recorded[index])
        return done, results

    def write_out(
        self,
        call: NodeDef,
        name: str,
        inputs: Sequence[str],
        done: NodeDef,
        results: Sequence[NodeDef],
        depth: int,
    ) -> None:
        graph, body = self._graph, _callee(self._graph, call)
        assert body and body.function
        if depth > _DEEPEST_CALL or len(graph.nodes) > _MOST_NODES:
            raise ModelError("The model's functions call each other too often to be written out.")
        declared = body.function.signature
        arguments = dict(zip((each.name for each in declared.input_arg), inputs, strict=False))
        awaited = [item for item in inputs if item.startswith("^")]
        scope = name[: name.rfind("/") + 1]
        copies, inner_results = {}, {}
        for node in body.nodes.values():
            if _callee(graph, node):
                copies[node.name], inner_results[node.name] = self.add_results(node, scope + node.name)
            else:
                copies[node.name] = _copy(graph, node, scope + node.name)

        def renamed(reference: str) -> str:
            source, output = ports.tensor_of(graph, body, reference)
            if reference.startswith("^"):
                return "^" + (copies[source].name if source in copies else node_name(arguments[source]))
            if source in inner_results:
                return inner_results[source][output].name
            return f"{copies[source].name}:{output}" if source in copies else arguments[source]

        for node in body.nodes.values():
            sources = [*map(renamed, node.input), *awaited]
            if node.name in inner_results:
                place = scope + node.name
                self.write_out(node, place, sources, copies[node.name], inner_results[node.name], depth + 1)
            else:
                copies[node.name].input.extend(sources)
        done.input.extend(renamed(f"^{each}") for each in sorted(body.function.control_ret.values()))
        for result, output in zip(results, declared.output_arg, strict=False):
            result.input.append(renamed(body.function.ret[output.name]))
            if done.input:
                result.input.append(f"^{done.name}")


def _copy(graph: Graph, node: NodeDef, name: str) -> NodeDef:
    copy = add_node(graph, name, node.op)
    for key in set(node.attr) - {"_class"}:  # a colocation goes by the names within the function
        copy.attr[key].CopyFrom(node.attr[key])
    return copy


def read_by(graph: Graph, roots: Collection[str]) -> set[str]:
    """The nodes whose values `roots` are computed from. Unlike `upstream`, it follows no control edge."""

    def sources(name: str) -> list[str]:
        return [node_name(item) for item in data_inputs(graph.nodes[name])] if name in graph.nodes else []

    return reachable(roots, sources) & graph.nodes.keys()


def computed_from(graph: Graph, starts: Collection[str]) -> set[str]:
    """The nodes that read the values of `starts`, however indirectly, and `starts` themselves."""
    return reachable(starts, lambda name: (use.node.name for use in graph.uses(name)))
