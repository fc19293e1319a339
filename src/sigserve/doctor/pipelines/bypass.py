"""Let a model's signatures read from the request, where they read from a pipeline."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from sigserve.doctor.pipelines import carrying, cutting, readers
from sigserve.doctor.pipelines.plan import Plan, plan_for
from sigserve.doctor.pipelines.steps import Obstacle
from sigserve.doctor.signatures.naming import keys_for
from sigserve.model import shapes, tensors
from sigserve.model.editing import become, put_signature
from sigserve.model.graph import PLACEHOLDER_OPS, Graph, Tensor
from sigserve.model.model import Model
from sigserve.model.shapes import Shape
from sigserve.model.signature import PREPROCESSED_KEY, Signature, spec_of, tensor_info
from sigserve.protos.core import NodeDef


@dataclass
class Bypass:
    """What the repair did, from which the rule words its finding."""

    obstacles: list[str] = field(default_factory=list)
    """Why steps were not carried."""
    notes: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    """`added` and `removed` hold input keys."""
    has_steps: bool = False
    """Whether a carried step changes the rows."""
    is_a_guess: bool = False
    was_started_by_each_call: bool = False


def faulty_readers(model: Model) -> list[str]:
    """The readers that signatures need, apart from those that work as they are."""
    needed = model.serving_nodes() if model.signatures else None
    return [node.name for node in readers.find_readers(model.graph, needed) if _is_faulty(model, node)]


def _is_faulty(model: Model, reader: NodeDef) -> bool:
    graph = model.graph
    fed = _fed_nodes(model, reader)
    fillers = {node.name for node in readers.fillers(graph, readers.handle_of(graph, reader))}
    at_load = fillers & model.init_nodes()
    in_a_call = fillers & model.serving_nodes()
    if not model.signatures or not (at_load or in_a_call):
        return True
    if graph.upstream(at_load | in_a_call).isdisjoint(fed):
        return False  # it hands out data of its own, or what another signature gave it
    if not in_a_call:
        return True
    # Each call starts the pipeline on its own request, but answers only the first batch of it.
    plan = plan_for(graph, reader, _needed_outputs(model, reader), fed)
    return isinstance(plan, Plan) and plan.is_batched and plan.regroupings[-1].size is not None


def _fed_nodes(model: Model, reader: NodeDef) -> set[str]:
    keys = model.signatures_needing({reader.name})
    return {name for key in keys for name in model.signatures[key].fed_nodes}


def _needed_outputs(model: Model, reader: NodeDef) -> set[int]:
    needed = model.serving_nodes() if model.signatures else model.graph.nodes.keys()
    returned = [
        Tensor.parse(spec.tensor) for s in model.signatures.values() for spec in s.dense_outputs.values()
    ]
    read = {use.output for use in model.graph.uses(reader.name) if use.node.name in needed}
    return read | {tensor.output for tensor in returned if tensor.node == reader.name}


def bypass_pipelines(
    model: Model, names: list[str], is_inferred: bool, given_keys: Collection[str]
) -> Bypass:
    """Replace the readers `names`, and give the signatures the inputs that take their place.

    `is_inferred` says that sigserve chose the signatures' inputs, apart from the user's `given_keys`.
    """
    done = Bypass()
    before = Graph(model.meta_graph.graph_def)
    keys = model.signatures_needing(set(names))
    connected = set(before.dependents)
    handles = {name: readers.handle_of(before, before.nodes[name]) for name in names}
    inputs: set[str] = set()
    for name, handle in handles.items():
        is_shared = list(handles.values()).count(handle) > 1
        inputs |= _bypass(model, name, is_shared, done)
    _drop_unread_datasets(model)
    for key in keys:
        _rebind_inputs(model, model.signatures[key], inputs, connected, is_inferred, given_keys, done)
    return done


def _bypass(model: Model, name: str, is_shared: bool, done: Bypass) -> set[str]:
    """Returns the nodes that callers have to feed in the pipeline's place."""
    graph = model.graph
    reader = graph.nodes[name]
    outputs = _needed_outputs(model, reader)
    fed = _fed_nodes(model, reader)
    plan = plan_for(graph, reader, outputs, fed)
    is_fed = isinstance(plan, Plan) and plan.is_fed_by(fed)
    is_default = any(cutting.default_reader(graph, Tensor(name, output)) is not None for output in outputs)
    if is_shared:
        plan = Obstacle("hands its batches to several readers in turn")
    elif not model.signatures:
        plan = Obstacle("serves no signature")
    elif is_default and not is_fed:
        plan = Obstacle("is only the default of a placeholder")
    fillers = readers.fillers(graph, readers.handle_of(graph, reader))
    done.was_started_by_each_call |= any(node.name in model.serving_nodes() for node in fillers)
    running = model.serving_nodes() | model.init_nodes()
    recorded = _output_shapes(model)
    batch_sizes = {shape[0] for each in outputs if (shape := cutting.delivered_shape(graph, reader, each))}
    if isinstance(plan, Obstacle):
        done.obstacles.append(plan.reason)
        moves = cutting.cut(graph, reader, outputs)
    else:
        done.notes += _notes(plan)
        done.has_steps |= not all(map(plan.column_behind, outputs))
        done.is_a_guess |= plan.passed_over_another
        moves = carrying.carry(plan, reader, fed)
    for node in fillers:
        if node.name in running or (node.op == "MakeIterator" and not is_shared):
            become(node, "NoOp")
    for key in model.signatures:
        for info in model.meta_graph.signature_def[key].outputs.values():
            if Tensor.parse(info.name) in moves:
                info.name = str(moves[Tensor.parse(info.name)])
    model.changed()
    _free_outputs(model, recorded, batch_sizes)
    if isinstance(plan, Obstacle):
        return {tensor.node for tensor in moves.values()}
    return _inputs_behind(model.graph, plan, moves.values(), fed)


def _output_shapes(model: Model) -> dict[tuple[str, str], Shape]:
    """As the graph records them, by the keys of the signature and the output."""
    return {
        (key, name): tensors.shape_of(model.graph, Tensor.parse(spec.tensor))
        for key, signature in model.signatures.items()
        for name, spec in signature.outputs.items()
        if spec.tensor
    }


def _free_outputs(
    model: Model, before: Mapping[tuple[str, str], Shape], batch_sizes: Collection[int]
) -> None:
    """Where the graph has lost the training batch size, the signatures must not declare it either."""
    for (key, name), shape in _output_shapes(model).items():
        old = before.get((key, name))
        if old and shape != old:
            free = shape or (-1, *(-1 if size in batch_sizes else size for size in old[1:]))
            model.meta_graph.signature_def[key].outputs[name].tensor_shape.CopyFrom(shapes.to_proto(free))
    model.changed()


def _drop_unread_datasets(model: Model) -> None:
    """Some dataset ops of early releases no longer load, even where nothing runs them."""
    graph = model.graph
    datasets = {name for name, op in graph.ops.items() if "Dataset" in op}
    for name in datasets - graph.upstream((graph.nodes.keys() - datasets) | model.serving_nodes()):
        become(graph.nodes[name], "NoOp")
    model.changed()


def _notes(plan: Plan) -> list[str]:
    notes = []
    if plan.passed_over_another:
        notes.append("Of the iterator's pipelines, it follows the one without random augmentation.")
    if not plan.is_batched and any(column.is_sliced for column in plan.columns.values()):
        notes.append("The pipeline makes no batches, so a request holds one of its elements.")
    return notes


def _inputs_behind(graph: Graph, plan: Plan, values: Collection[Tensor], fed: Collection[str]) -> set[str]:
    """A placeholder that a step captured is left to the rule for unfed ones, since it may be a switch."""
    sources = [column.source for column in plan.columns.values() if column.source]
    captured = graph.upstream(tensor.node for tensor in plan.steps.captured.values())
    captured -= graph.upstream(sources)
    behind = graph.upstream(map(str, values), fed)
    defaulted = {graph.origin(source).node for source in sources} & behind
    inputs = graph.with_op(PLACEHOLDER_OPS, behind - captured)
    inputs += graph.with_op({"PlaceholderWithDefault"}, defaulted)
    return {node.name for node in inputs}


def _rebind_inputs(
    model: Model,
    signature: Signature,
    inputs: set[str],
    connected: Collection[str],
    is_inferred: bool,
    given_keys: Collection[str],
    done: Bypass,
) -> None:
    """Add those of `inputs` that the signature needs, and remove the inputs that they replace.

    `connected` holds the nodes that something read before the repair.
    """
    graph = model.graph
    reached = graph.upstream(signature.fetched_nodes, signature.fed_nodes)
    unfed = (inputs & reached) - signature.fed_nodes
    new = [Tensor(name) for name in graph.nodes if name in unfed]
    nodes = {key: Tensor.parse(spec.tensor).node for key, spec in signature.inputs.items() if spec.tensor}
    unread = [key for key, name in nodes.items() if name not in reached]
    done.is_a_guess |= bool(new)
    if not is_inferred and not done.obstacles and any(nodes[key] not in connected for key in unread):
        return  # it is made of fresh placeholders, which the rule for unfed ones binds
    removed = unread if new or is_inferred else []
    # Clients may know these keys, so none is used again for an input that means something else.
    promised = [key for key in removed if key in given_keys or not is_inferred]
    taken = (signature.inputs.keys() - removed).union(promised)
    added = keys_for(graph, new, _fallback_key(graph, done, promised), taken)
    is_sole_cut = len(new) == 1 and new[0].node not in connected
    if done.obstacles and promised and is_sole_cut and PREPROCESSED_KEY not in signature.inputs:
        added = {PREPROCESSED_KEY: new[0]}  # whatever the reader was called
    proto = model.meta_graph.signature_def[signature.key]
    for key in removed:
        del proto.inputs[key]
    for key, tensor in added.items():
        proto.inputs[key].CopyFrom(tensor_info(spec_of(graph, tensor)))
    put_signature(model, signature.key, proto)
    done.added += [key for key in added if key not in done.added]
    done.removed += [key for key in promised if key not in done.removed]


def _fallback_key(graph: Graph, done: Bypass, removed: Collection[str]) -> str:
    """The key of a new input that has no name of its own. It says on which side of the steps it is."""
    if done.obstacles:
        return PREPROCESSED_KEY if removed or "input" in graph.nodes else "input"
    return "raw_input" if done.has_steps else "input"
