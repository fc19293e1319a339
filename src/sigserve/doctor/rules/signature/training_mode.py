"""Dropout, noise and batch statistics that were left on, and how to switch each off."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from sigserve.analysis import branches, noise_layers, randomness, seeds, training_ops
from sigserve.doctor.findings import NodeName
from sigserve.doctor.rule import Examination, Fault, rule
from sigserve.model import tensors
from sigserve.model.editing import add_node, become, become_copy
from sigserve.model.graph import VARIABLE_OPS, Body, Graph
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.protos.core import NodeDef
from sigserve.text import quoted

Repair = Callable[[], None] | None
"""None for a form of the layer that cannot be switched off safely."""
# The causes, in the order in which they are reported.
_DROPOUT = "Dropout is active, at {}, so the same row gets different answers."
_NOISE = "A noise layer is active, at {}, so the same row gets different answers."
_AUGMENTATION = "Random augmentation is active, at {}, so the same row gets different answers."
_NORM = "Batch normalization uses each batch's own statistics, at {}, so an answer depends on the other rows."


@rule("training-mode")
def training_mode(exam: Examination) -> Iterator[Fault]:
    """Dropout, noise, random augmentation or batch normalization was exported in training mode.

    No tool reports an error. With the first three, the same row gets different answers. With batch
    normalization, a row's answer depends on the other rows of its request. Some models are random on purpose,
    so sigserve switches these off only with `--inference-mode`. Of the augmentations, it can switch off only
    `RandomFlip`.
    """
    model, graph = exam.model, exam.model.graph
    if not randomness.may_draw(graph) and not _may_use_batch_statistics(graph):
        return
    found: dict[str, dict[NodeName, Repair]] = {_DROPOUT: {}, _NOISE: {}, _AUGMENTATION: {}, _NORM: {}}
    for signature in model.signatures.values():
        for cause, place, repair in _training_nodes(model, signature):
            found[cause][place] = repair
    for cause, places in found.items():
        if places:
            names = [f"{function}/{node}" if function else node for function, node in places]
            fault = _fault(exam, cause.format(quoted(names, 3)), list(places.values()))
            fault.nodes = list(places)
            yield fault


def _may_use_batch_statistics(graph: Graph) -> bool:
    """Whether any node does, which is far quicker to tell than whether it runs."""
    ops = {op for op in graph.all_ops() if op.startswith("FusedBatchNorm") or op == "Mean"}
    nodes = ((body, node) for body in graph.bodies() for node in body.with_op(ops))
    return any(training_ops.uses_batch_statistics(body, node) for body, node in nodes)


def _training_nodes(model: Model, signature: Signature) -> Iterator[tuple[str, NodeName, Repair]]:
    """The cause, the name and the repair of each node that is in training mode on every call."""
    graph = model.graph
    seeded = seeds.seeded_draws(graph, model.nodes_for(signature))
    fed = dict.fromkeys(signature.fed_nodes)
    for body, known, nodes in branches.calls(graph, signature.fetched_nodes, fed, certain=True):
        function = body.function.signature.name if body.function else ""
        for node in nodes:
            place = (function, node.name)
            dropout = training_ops.as_dropout(body, node)
            if dropout and dropout.is_idle(body, known) is False:
                repair = _dropout_repair(body, dropout, known)
                choices = noise_layers.random_choices(body, node, known)
                if choices and repair is None:
                    yield _AUGMENTATION, place, _flip_repair(body, node, choices)
                else:
                    yield _DROPOUT, place, repair
            elif layer := noise_layers.as_gaussian_layer(body, node, known, (body, node.name) in seeded):
                yield _NOISE, place, partial(become_copy, body, *layer)
            elif training_ops.uses_batch_statistics(body, node) and _has_moving_averages(graph, body, node):
                yield _NORM, place, _norm_repair(graph, body, node)


def _fault(exam: Examination, cause: str, repairs: list[Repair]) -> Fault:
    if not all(repairs):
        remedy = "Export the model again with training off: sigserve cannot safely switch this off."
        return Fault(cause, remedy, severity="error" if exam.overrides.inference_mode else "warning")
    if not exam.overrides.inference_mode:
        return Fault(
            cause, "Unless that is intended, switch it off with --inference-mode.", severity="warning"
        )
    repair = partial(_switch_off, exam.model, repairs)
    return Fault(cause, "sigserve switches it off, as asked.", repair, severity="warning")


def _switch_off(model: Model, repairs: list[Repair]) -> None:
    _apply(repairs)
    model.changed()
    randomness.stop_idle_seeds(model)


def _apply(repairs: list[Repair]) -> None:
    for repair in filter(None, repairs):
        repair()


def _dropout_repair(body: Body, dropout: training_ops.Dropout, known: branches.Known) -> Repair:
    if layer := noise_layers.as_alpha_dropout(body, dropout.mask, known):
        return partial(become_copy, body, *layer)
    applied = training_ops.masked(body, dropout.mask)
    if applied is None:
        return None
    result, activations = applied
    source = training_ops.unscaled(body, dropout, activations, known)
    return partial(become_copy, body, result, source) if source else None


def _flip_repair(body: Body, mask: NodeDef, choices: list[NodeDef]) -> Repair:
    """One mask may flip along several axes. If it does anything else too, there is no repair."""
    flips = [noise_layers.as_flip(body, choice) for choice in choices]
    repairs: list[Repair] = [partial(become_copy, body, *flip) for flip in flips if flip]
    return partial(_apply, repairs) if len(repairs) == len(list(body.uses(mask.name))) else None


def _moving_averages(graph: Graph, node: NodeDef) -> list[NodeDef]:
    scope = node.name.partition("/moments/")[0] if "/moments/" in node.name else node.name.rpartition("/")[0]
    names = (f"{scope}/moving_mean", f"{scope}/moving_variance")
    return [graph.nodes[name] for name in names if graph.ops.get(name) in VARIABLE_OPS | {"Const"}]


def _has_moving_averages(graph: Graph, body: Body, node: NodeDef) -> bool:
    """Layer and instance normalization borrow the fused op, with no averages to fall back on."""
    if node.op == "Mean":
        return "variance" not in node.name.rpartition("/")[2]
    if any(word in node.name.lower() for word in ("layer_norm", "layernorm", "instance", "group_norm")):
        return False
    has_fills = all(body.ops.get(source) in ("Fill", "Const") for source in body.sources[node.name][1:5])
    is_named_so = "atch" in node.name.rpartition("/")[0]  # "Batch" or "batch"
    return not has_fills or is_named_so or len(_moving_averages(graph, node)) == 2


def _moments_repair(body: Body, mean: NodeDef) -> Repair:
    """Replace the batch's mean and variance with the moving averages that are updated from them."""
    scope = mean.name.rpartition("/")[0]
    swaps: list[Repair] = []
    for name in (f"{scope}/Squeeze", f"{scope}/Squeeze_1"):
        averages = {
            body.origin(use.node.input[0]).node: use.node.input[0]
            for use in body.uses(name)
            if use.node.op == "Sub" and use.slot == 1 and "AssignMovingAvg" in use.node.name
        }
        if len(averages) != 1 or not _is_plain_read(body, *averages):
            return None
        swaps.append(partial(become_copy, body, body.nodes[name], *averages.values()))
    return partial(_apply, swaps)


def _is_plain_read(body: Body, name: str) -> bool:
    """A debiased average is kept in several variables, and a read may wait for an update."""
    node = body.nodes[name]
    variable = body.nodes.get(body.sources[name][0]) if node.op == "ReadVariableOp" else node
    is_average = variable is not None and variable.op in VARIABLE_OPS and "biased" not in variable.name
    return is_average and len(node.input) <= 1


def _norm_repair(graph: Graph, body: Body, node: NodeDef) -> Repair:
    if node.op == "Mean":
        return _moments_repair(body, node)
    # In training mode, the inputs for the mean and the variance may be empty constants.
    takes_averages = tensors.constant(body, node.input[3]) != []
    averages = [] if takes_averages or body is not graph else _moving_averages(graph, node)
    if not takes_averages and len(averages) != 2:
        return None

    def repair() -> None:
        node.attr["is_training"].b = False
        for slot, average in enumerate(averages, 3):
            read = average
            if average.op == "VarHandleOp":
                dtype = average.attr["dtype"]
                read = add_node(graph, f"{average.name}/read", "ReadVariableOp", [average.name], dtype=dtype)
            node.input[slot] = read.name
        _stop_updates(body, node.name.rpartition("/")[0])

    return repair


def _stop_updates(body: Body, layer: str) -> None:
    """Keras writes the moving averages back on every call, so that the model would still have state."""
    for node in body.with_op({"AssignVariableOp", "AssignSubVariableOp"}):
        if node.name.startswith((f"{layer}/AssignNewValue", f"{layer}/AssignMovingAvg")):
            become(node, "NoOp", [item for item in node.input if item.startswith("^")])
