from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from sigserve.doctor.inference import branches
from sigserve.doctor.inference.roles import in_loss_scope, is_layer_op
from sigserve.doctor.rule import Examination, Fault, rule
from sigserve.model import dtypes, shapes, tensors
from sigserve.model.editing import (
    add_constant,
    add_placeholder,
    become,
    become_placeholder,
    redirect,
    type_attr,
)
from sigserve.model.graph import Graph, Tensor, attr, data_inputs, node_name
from sigserve.model.shapes import Shape
from sigserve.protos.core import NodeDef
from sigserve.text import quoted

_DEQUEUE_OPS = {f"QueueDequeue{kind}{version}" for kind in ("", "Many", "UpTo") for version in ("", "V2")}
_READER_OPS = _DEQUEUE_OPS | {"IteratorGetNext", "IteratorGetNextSync"}
_FILLING_OPS = {"MakeIterator", "QueueEnqueue", "QueueEnqueueV2", "QueueEnqueueMany", "QueueEnqueueManyV2"}
_FOLDED_SHAPE = re.compile(r"(.*/)(Shape|dense_shape)(_\d+)?")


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
    delivered = {use.output: _shape(graph, reader, use.output) for use in graph.uses(reader.name)}
    after = graph.downstream([reader.name]) - {reader.name}
    batches = {shape[0] for shape in delivered.values() if shape and shape[0] > 0}
    is_free = "Many" in reader.op and len(batches) == 1
    folded = _folded_shapes(graph, after, min(batches)) if is_free else {}
    is_free = is_free and None not in folded.values() and _free_batch_size(graph, after, min(batches))
    measured = {name: tensor for name, tensor in folded.items() if tensor and is_free}
    moves = {}
    for output, shape in sorted(delivered.items()):
        tensor = Tensor(reader.name, output)
        dtype, shape = tensors.dtype_of(graph, tensor), (-1, *shape[1:]) if shape and is_free else shape
        users = [use.node for use in graph.uses(reader.name) if use.output == output]
        if len(users) == 1 and users[0].op == "PlaceholderWithDefault":
            become_placeholder(users[0], dtype, tensors.shape_of(graph, Tensor(users[0].name)))
        else:
            moves[tensor] = add_placeholder(graph, f"{reader.name}/output_{output}", dtype, shape)
    redirect(graph, moves)
    for node in graph.with_op({"Const"}, measured):
        source = moves.get(measured[node.name], measured[node.name])
        element, size = tensors.dtype_of(graph, source), dtypes.from_number(node.attr["dtype"].type)
        become(node, "Shape", [str(source)], T=type_attr(element), out_type=type_attr(size))
    for name in after:  # these record the training batch size
        graph.nodes[name].attr.pop("_output_shapes", None)


def _shape(graph: Graph, reader: NodeDef, output: int) -> Shape:
    shape = tensors.shape_of(graph, Tensor(reader.name, output))
    queue = graph.nodes.get(node_name(reader.input[0]))
    listed = attr(queue, "shapes") if queue is not None and reader.op in _DEQUEUE_OPS else None
    if shape is None and listed is not None and output < len(listed.list.shape):
        shape = shapes.from_proto(listed.list.shape[output])
        if shape is not None and ("Many" in reader.op or "UpTo" in reader.op):
            shape = (tensors.scalar(graph, reader.input[1]) or -1, *shape)
    return shape


def _folded_shapes(graph: Graph, after: set[str], batch: int) -> dict[str, Tensor | None]:
    """TensorFlow writes the shape of a fixed batch as a constant. For each, the tensor that it measured."""
    forward = {name for name in after if "gradients" not in name and not in_loss_scope(name)}
    needed, order = graph.upstream(forward), {name: place for place, name in enumerate(graph.nodes)}
    read_in: dict[str, list[Tensor]] = defaultdict(list)
    for name in sorted(forward, key=order.__getitem__):
        read_in[name[: name.rfind("/") + 1]] += map(Tensor.parse, data_inputs(graph.nodes[name]))
    found = {}
    for node in graph.with_op({"Const"}, needed):
        named = _FOLDED_SHAPE.fullmatch(node.name)
        if not named or node.input or "gradients" in node.name or in_loss_scope(node.name):
            continue
        shape = tuple(tensors.constant(graph, node.name) or ())
        if shape[:1] == (batch,):
            earlier = (each for each in read_in[named[1]] if order.get(each.node, 0) < order[node.name])
            found[node.name] = next((t for t in earlier if tensors.shape_of(graph, t) == shape), None)
    # Those that are not traced and reach no layer belong to the labels.
    before_layers = graph.upstream(name for name in forward if is_layer_op(graph.ops[name]))
    return {name: tensor for name, tensor in found.items() if tensor or name in before_layers}


def _free_batch_size(graph: Graph, after: set[str], batch: int) -> bool:
    """Let the reshapes that spell out the batch size take any. False if the graph still depends on it."""
    forward = {name for name in after if "gradients" not in name}
    for name in {source for reader in forward for source in graph.sources[reader]} - after:
        shape = tensors.shape_of(graph, Tensor(name)) or ()
        if len(shape) > 1 and shape[0] == batch and name.rpartition("/")[2].startswith("zeros"):
            return False  # the first state of an RNN
    targets, nested = {}, branches.unfetchable(graph)
    for node in graph.with_op({"Reshape"}, forward):
        before = tensors.shape_of(graph, Tensor.parse(node.input[0])) or (-1,)
        result = tensors.shape_of(graph, Tensor(node.name)) or (-1,)
        stated = tensors.constant(graph, node.input[1]) or result
        if stated[0] == batch and before[0] == batch and -1 not in result and node.name not in nested:
            targets[node.name] = [-1, *result[1:]]
        elif stated[0] == batch:
            return False  # it would mix the rows of any other batch size
    for name, target in targets.items():
        node = graph.nodes[name]
        node.input[1] = add_constant(graph, f"{name}/any_batch", dtypes.INT32, target, [len(target)])
        node.attr["Tshape"].type = dtypes.INT32.number
    return True
