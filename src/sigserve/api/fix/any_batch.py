"""`fix --any-batch`: lift the fixed batch size of a model's signatures, or say why that cannot be done."""

from __future__ import annotations

from sigserve.analysis import branches, effects, purity, training_ops
from sigserve.analysis.rows import lifting
from sigserve.analysis.rows.tracing import row_flow
from sigserve.errors import Code, ModelError
from sigserve.model import shapes, tensors
from sigserve.model.editing import add_placeholder, redirect
from sigserve.model.flattening import flatten
from sigserve.model.graph import PASS_THROUGH_OPS, PLACEHOLDER_OPS, Tensor
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.text import quoted


def lift_batch_size(model: Model) -> dict[str, int]:
    """Returns the size that each changed signature had. Raises ModelError if one cannot take any number."""
    sizes = {key: size for key, each in model.signatures.items() if (size := _fixed_size(model, each))}
    for key in sizes:
        _require_pure(model, model.signatures[key])
    for key in sizes:
        _free_first_axes(model, key)
    for key, size in sizes.items():
        signature = model.signatures[key]
        if mixing := lifting.lift(model, key, size, _ranks(signature)).mixing:
            raise _refusal(signature, f"its rows do not stay apart: {mixing}")
    return sizes


def _refusal(signature: Signature, reason: str) -> ModelError:
    return ModelError(
        f"--any-batch cannot lift the batch size of {quoted([signature.key])}, because {reason} "
        "Nothing was written. Leave the flag out, and send batches of the size that the model was built for.",
        Code.FAILED_PRECONDITION,
    )


def _fixed_size(model: Model, signature: Signature) -> int | None:
    """An input without axes, such as a rate, is the same for all rows."""
    firsts = {key: spec.shape[0] for key, spec in signature.inputs.items() if spec.shape}
    sizes = set(firsts.values()) - {-1}
    if sizes and not signature.is_dense:
        raise _refusal(signature, "it takes or gives sparse or ragged values.")
    if len(sizes) > 1:
        raise _refusal(signature, f"its inputs differ in their first axes: {signature.describe_inputs()}.")
    if sizes or not firsts or not signature.is_dense:
        return next(iter(sizes), None)
    return _size_within(model, signature)


def _size_within(model: Model, signature: Signature) -> int | None:
    """The inputs are free, as after a pipeline was cut off, and yet the graph may have a size built in."""
    if not row_flow(model, signature, _ranks(signature), allows_flat_outputs=True).mixing:
        return None
    for spec in signature.inputs.values():
        for body, use in model.graph.follow(Tensor.parse(spec.tensor), PASS_THROUGH_OPS | {"Cast"}):
            is_reshaped = use.node.op == "Reshape" and use.slot == 0
            target = tensors.constant(body, use.node.input[1]) if is_reshaped else None
            if target and target[0] > 0:
                return int(target[0])
    return next(
        (spec.shape[0] for spec in signature.outputs.values() if spec.shape and spec.shape[0] > 0), None
    )


def _ranks(signature: Signature) -> dict[str, int]:
    return {spec.tensor: len(spec.shape) for spec in signature.inputs.values() if spec.shape}


def _require_pure(model: Model, signature: Signature) -> None:
    reason = purity.impurity(model, signature)
    if not reason:
        return
    calls = branches.calls(model.graph, signature.fetched_nodes, dict.fromkeys(signature.fed_nodes))
    nodes = [node for call in calls for node in call.nodes]
    culprits = [node for node in nodes if effects.writes_state(node.op) or training_ops.is_random(node.op)]
    place = f", in {culprits[0].op} (node {quoted([culprits[0].name])})" if culprits else ""
    raise _refusal(signature, f"it {reason}{place}, so a row alone has no answer to compare with.")


def _free_first_axes(model: Model, key: str) -> None:
    signature, stored = model.signatures[key], model.meta_graph.signature_def[key]
    moves = flatten(model.meta_graph.graph_def, signature)
    for name, spec in signature.outputs.items():
        tensor = Tensor.parse(spec.tensor)
        stored.outputs[name].name = str(moves.get(tensor, tensor))
        if spec.shape:
            stored.outputs[name].tensor_shape.CopyFrom(shapes.to_proto((-1, *spec.shape[1:])))
    model.changed()
    for name, spec in signature.inputs.items():
        if spec.shape:
            free = shapes.to_proto((-1, *spec.shape[1:]))
            stored.inputs[name].tensor_shape.CopyFrom(free)
            node = model.graph.nodes[Tensor.parse(spec.tensor).node]
            node.attr.pop("_output_shapes", None)
            if node.op not in PLACEHOLDER_OPS:
                _feed_placeholder(model, key, name)
            else:
                node.attr["shape"].shape.CopyFrom(free)
    model.changed()
    lifting.forget_sizes(model.graph, model.nodes_for(model.signatures[key]))
    model.changed()


def _feed_placeholder(model: Model, key: str, name: str) -> None:
    """TensorFlow holds what is fed to a computed tensor, or to one with a default, to that tensor's shape."""
    info = model.meta_graph.signature_def[key].inputs[name]
    old = Tensor.parse(info.name)
    shape = shapes.from_proto(info.tensor_shape)
    new = add_placeholder(model.graph, f"{old.node}/any_batch", tensors.dtype_of(model.graph, old), shape)
    redirect(model.graph, {old: new})
    for other in model.meta_graph.signature_def.values():
        for each in other.inputs.values():
            if Tensor.parse(each.name) == old:
                each.name = str(new)
    model.changed()
