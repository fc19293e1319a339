from __future__ import annotations

from collections.abc import Iterator

from sigserve.doctor.rule import Examination, Fault, rule
from sigserve.model import shapes, tensors
from sigserve.model.editing import add_placeholder, become_placeholder, redirect
from sigserve.model.graph import Graph, Tensor, attr, node_name
from sigserve.model.shapes import Shape
from sigserve.protos.core import NodeDef
from sigserve.text import quoted

_DEQUEUE_OPS = {f"QueueDequeue{kind}{version}" for kind in ("", "Many", "UpTo") for version in ("", "V2")}
_READER_OPS = _DEQUEUE_OPS | {"IteratorGetNext", "IteratorGetNextSync"}
_FILLING_OPS = {"MakeIterator", "QueueEnqueue", "QueueEnqueueV2", "QueueEnqueueMany", "QueueEnqueueManyV2"}


@rule(
    "input-pipeline",
    "GetNext() failed because the iterator has not been initialized",
    "is closed and has insufficient elements",
)
def input_pipeline(exam: Examination) -> Iterator[Fault]:
    """The model still reads from its training input pipeline: a dataset iterator or a queue.

    With a queue, the stock tools hang. sigserve makes inputs of what the pipeline delivered.
    Any preprocessing inside the pipeline is cut off with it, so callers have to do that themselves.
    """
    model, graph = exam.model, exam.model.graph
    running = exam.needed() | model.init_nodes()
    filled = (
        {graph.sources[node.name][node.op == "MakeIterator"] for node in graph.with_op(_FILLING_OPS, running)}
        if model.signatures
        else set()
    )
    readers = [
        node for node in graph.with_op(_READER_OPS, exam.needed()) if node_name(node.input[0]) not in filled
    ]
    # An earlier stage of the pipeline feeds only a later one.
    stages = graph.upstream(node.name for node in graph.with_op(_FILLING_OPS))
    readers = [node for node in readers if any(use.node.name not in stages for use in graph.uses(node.name))]
    if readers:
        yield Fault(
            f"The model reads from a training input pipeline, at {quoted(node.name for node in readers)}.",
            "sigserve makes inputs of what it delivered, so callers must do any preprocessing that it did. "
            "Cut elsewhere with --input-tensor.",
            lambda: _replace_all(graph, readers),
            guess=not exam.overrides.inputs,
        )


def _replace_all(graph: Graph, readers: list[NodeDef]) -> None:
    for reader in readers:
        _replace(graph, reader)


def _replace(graph: Graph, reader: NodeDef) -> None:
    moves = {}
    for output in sorted({use.output for use in graph.uses(reader.name)}):
        tensor = Tensor(reader.name, output)
        dtype, shape = tensors.dtype_of(graph, tensor), _shape(graph, reader, output)
        users = [use.node for use in graph.uses(reader.name) if use.output == output]
        if len(users) == 1 and users[0].op == "PlaceholderWithDefault":
            become_placeholder(users[0], dtype, tensors.shape_of(graph, Tensor(users[0].name)))
        else:
            moves[tensor] = add_placeholder(graph, f"{reader.name}/output_{output}", dtype, shape)
    redirect(graph, moves)
    for name in graph.downstream([reader.name]) - {reader.name}:  # these record the training batch size
        graph.nodes[name].attr.pop("_output_shapes", None)


def _shape(graph: Graph, reader: NodeDef, output: int) -> Shape:
    shape = tensors.shape_of(graph, Tensor(reader.name, output))
    queue = graph.nodes.get(node_name(reader.input[0]))
    listed = attr(queue, "shapes") if queue is not None and reader.op in _DEQUEUE_OPS else None
    if shape is None and listed is not None and output < len(listed.list.shape):
        shape = shapes.from_proto(listed.list.shape[output])
        if shape is not None and ("Many" in reader.op or "UpTo" in reader.op):
            shape = (tensors.scalar(graph, reader.input[1]) or -1, *shape)
    if not shape or shape[0] == -1 or "Many" not in reader.op:
        return shape
    # A reshape that spells out the batch size would mix the rows of any other.
    reshapes = [node for node in graph.with_op({"Reshape"}) if "gradients" not in node.name]
    is_built_in = any((tensors.constant(graph, node.input[1]) or [-1])[0] == shape[0] for node in reshapes)
    return shape if is_built_in else (-1, *shape[1:])
