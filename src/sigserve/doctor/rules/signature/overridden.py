"""Apply `--input-tensor`, `--output-tensor` and `--set`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

from sigserve.doctor.overrides import Overrides
from sigserve.doctor.rule import Examination, Fault, rule
from sigserve.doctor.rules.signature.unfed_placeholder import set_placeholder
from sigserve.doctor.signatures import detached
from sigserve.doctor.signatures.naming import keys_for
from sigserve.doctor.signatures.switches import find_switches, flag_reads
from sigserve.errors import Code, ModelError
from sigserve.model import dtypes, tensors
from sigserve.model.editing import add_placeholder, become_placeholder, put_signature, redirect
from sigserve.model.graph import PLACEHOLDER_OPS, Graph, Tensor
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, TensorSpec, signature_def, spec_of
from sigserve.text import did_you_mean, quoted


@rule("overrides")
def overrides(exam: Examination) -> Iterator[Fault]:
    """You chose the signature, or a placeholder's value, with a flag.

    `--output-tensor` and `--input-tensor` define the default signature. An input need not be a placeholder:
    the graph then starts at that tensor. Both also take [the name of a Keras layer](editing.md). `--set`
    gives a placeholder a constant value, and removes it from the signatures.
    """
    model, given = exam.model, exam.overrides
    for name, value in given.fixed.items():
        keyed = [s.inputs[name].tensor for s in model.signatures.values() if name in s.inputs]
        tensor = resolve(model.graph, keyed[0] if keyed else name, "--set")
        _require_fit(model.graph, tensor, value)
        cause = f"{quoted([tensor.node])} is set to {value!r}, as asked."
        yield Fault(cause, "", partial(_apply_set, model, tensor, value), severity="note")
    stored = model.signatures.get(given.signature or DEFAULT_KEY)
    if fault := _at_layers(exam):
        yield fault
        return
    inputs = {key: resolve(model.graph, name, "--input-tensor") for key, name in given.inputs.items()}
    outputs = {key: resolve(model.graph, name, "--output-tensor") for key, name in given.outputs.items()}
    if inputs and stored and not outputs:
        outputs = _tensors_of(stored.dense_outputs)
    if outputs:
        known = _tensors_of(stored.dense_inputs) if stored else {}
        cause = f"The default signature returns {quoted(map(str, outputs.values()))}, as asked."
        yield Fault(cause, "", partial(define_default, exam, inputs, outputs, known), severity="note")


def _at_layers(exam: Examination) -> Fault | None:
    """None unless a flag names a layer, or a tensor inside a function."""
    model, given = exam.model, exam.overrides
    names = [*given.inputs.values(), *given.outputs.values()]
    if not names:
        return None
    from sigserve.analysis.layers import layers_of, signature_to_cut
    from sigserve.doctor.signatures.layer_cut import cut

    stored = signature_to_cut(model, given.signature)
    if stored is None:
        return None
    outer = model.nodes_for(stored) | stored.fed_nodes
    others = [name for name in names if Tensor.parse(name).node not in outer]
    layers = layers_of(model, stored) if others else None
    if layers is None:
        return None
    # A variable that the signature does not read may have a layer's name, such as a metric's "count".
    hidden = [name for name in others if Tensor.parse(name).node not in model.graph.nodes]
    is_inner = any(Tensor.parse(name).node in layers.graph.nodes for name in hidden)
    is_layer = any(each.layer in others for each in layers.outputs)
    if not (is_layer or is_inner or (hidden and layers.outputs)):
        return None
    cut(layers, stored, given.inputs, given.outputs)  # raises if it cannot be done

    def repair() -> None:
        # `--set` may have changed the model since the check.
        current = model.signatures[stored.key]
        found = layers_of(model, current)
        assert found
        cut(found, current, given.inputs, given.outputs).apply(model)
        note_cut(exam)
        exam.signature_was_inferred = True

    return Fault(describe_cut(given), "", repair, severity="note")


def note_cut(exam: Examination) -> None:
    exam.model.starts_at_layer = bool(exam.overrides.inputs)
    exam.model.ends_at_layer = bool(exam.overrides.outputs)


def describe_cut(given: Overrides) -> str:
    ends = {"starts at": given.inputs, "returns": given.outputs}
    parts = [f"{verb} {quoted(names.values())}" for verb, names in ends.items() if names]
    return f"The default signature {' and '.join(parts)}, as asked."


def _tensors_of(specs: Mapping[str, TensorSpec]) -> dict[str, Tensor]:
    return {key: Tensor.parse(spec.tensor) for key, spec in specs.items()}


def resolve(graph: Graph, name: str, flag: str) -> Tensor:
    """The tensor that a flag names. Raises ModelError if the graph has none."""
    tensor = Tensor.parse(name)
    if not tensors.exists(graph, tensor):
        hint = did_you_mean(tensor.node, list(graph.nodes)[:20_000]) if tensor.node not in graph.nodes else ""
        raise ModelError(
            f"{flag} names {quoted([name])}, and the graph has no such tensor.{hint} "
            "`sigserve show MODEL --nodes` lists the nodes.",
            Code.INVALID_ARGUMENT,
        )
    return tensor


def _require_fit(graph: Graph, tensor: Tensor, value: object) -> None:
    dtype = tensors.dtype_of(graph, tensor)
    shape = tensors.shape_of(graph, tensor)
    fits = {
        "bool": value in (0, 1),
        "int": isinstance(value, int) and -(2 ** (8 * dtype.width - 1)) <= value < 2 ** (8 * dtype.width - 1),
        "float": isinstance(value, int | float),
        "string": isinstance(value, str),
    }
    is_settable = graph.ops[tensor.node] in PLACEHOLDER_OPS | {"PlaceholderWithDefault", "Const"}
    if not (is_settable or flag_reads(graph, {tensor.node})) or -1 in (shape or ()):
        raise ModelError(
            f"--set takes a placeholder or constant of a fixed shape, and {quoted([tensor])} is not one.",
            Code.INVALID_ARGUMENT,
        )
    if not fits.get(dtype.kind):
        raise ModelError(
            f"--set gives {value!r} for {quoted([tensor])}, which holds {dtype.name}.", Code.INVALID_ARGUMENT
        )


def _apply_set(model: Model, tensor: Tensor, value: bool | float | str) -> None:
    for key, signature in model.signatures.items():
        for name in (name for name, spec in signature.inputs.items() if spec.tensor == str(tensor)):
            del model.meta_graph.signature_def[key].inputs[name]
    model.changed()
    set_placeholder(model, tensor.node, value)


def define_default(
    exam: Examination,
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    known: Mapping[str, Tensor],
) -> None:
    """Make the default signature.

    Any other placeholder that the outputs need becomes an input too, under its key in `known` if it has one.
    """
    model = exam.model
    stored = model.signatures.get(DEFAULT_KEY)
    never_computed = detached.detached_outputs(model.graph, stored).values() if stored else ()
    model.meta_graph.signature_def.pop(DEFAULT_KEY, None)
    model.changed()
    if not model.signatures:  # cutting would break the others
        inputs = {key: _cut_at(model.graph, tensor) for key, tensor in inputs.items()}
        model.changed()
    graph = model.graph
    fed = {tensor.node for tensor in inputs.values()}
    needed = graph.upstream(map(str, outputs.values()), fed) - fed
    inputs = {key: tensor for key, tensor in known.items() if tensor.node in needed} | dict(inputs)
    settled = {tensor.node for tensor in (*inputs.values(), *never_computed)}
    skipped = find_switches(graph, needed).keys() | settled
    unfed = [Tensor(node.name) for node in graph.with_op(PLACEHOLDER_OPS, needed) if node.name not in skipped]
    # A stored input that is a fresh placeholder lends its key to the real one.
    fresh = {
        key: spec_of(graph, tensor)
        for key, tensor in known.items()
        if key not in inputs and tensor.node not in graph.dependents
    }
    inputs |= detached.pair_up(detached.candidates_for_inputs(graph, fresh, unfed))
    inputs |= keys_for(graph, [tensor for tensor in unfed if tensor not in inputs.values()], "input", inputs)
    put_signature(model, DEFAULT_KEY, signature_def(graph, inputs, outputs))
    exam.signature_was_inferred = True


def _cut_at(graph: Graph, tensor: Tensor) -> Tensor:
    """Make a placeholder of a tensor, and return it."""
    node = graph.nodes[tensor.node]
    if node.op in PLACEHOLDER_OPS:
        return tensor
    dtype, shape = tensors.dtype_of(graph, tensor), tensors.shape_of(graph, tensor)
    uses = list(graph.uses(tensor.node))
    if dtype is dtypes.INVALID:  # the op is unknown, but its readers tell the type
        stated = [
            use.node.attr["T"].type for use in uses if use.output == tensor.output and "T" in use.node.attr
        ]
        dtype = dtypes.from_number(stated[0]) if stated else dtypes.FLOAT32
    if tensor.output == 0 and all(use.output == 0 for use in uses):
        become_placeholder(node, dtype, shape)
        return tensor
    placeholder = add_placeholder(graph, f"{tensor.node}/output_{tensor.output}", dtype, shape)
    redirect(graph, {tensor: placeholder})
    return placeholder
