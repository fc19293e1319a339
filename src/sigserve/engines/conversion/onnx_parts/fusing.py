"""Turn a loop that computes an LSTM or a GRU into ONNX's op for it, which runs several times as fast.

The loop is recognised by what it computes, so it does not matter which library wrote it. Any other loop,
such as one with a mask, stays a loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.conversion.call import Notes
from sigserve.engines.conversion.onnx_parts.affine import Affine, Algebra, NoMatch, operands
from sigserve.engines.conversion.onnx_parts.native import Natives
from sigserve.engines.conversion.target import Repeated, Repetition, new_graph, placeholder
from sigserve.engines.conversion.values import Symbol, known, tf


class _Cell(NamedTuple):
    """An ONNX op with its settings."""

    op: str
    state: list[int]
    """Where the loop has the output, and for an LSTM the cell."""
    results: list[Symbol]
    """Their next values."""
    of_input: list[Affine]
    """The gates in ONNX's order. These give the weights of the input, and the bias."""
    of_output: list[Array]
    attributes: dict[str, Any]
    output_bias: Array | None = None


def fuse(repetition: Repetition, natives: Natives) -> Repeated | None:
    if not repetition.state or any(tensor.dtype != tf.float32 for tensor in repetition.state):
        return None
    with new_graph().as_default() as graph:
        number = placeholder(tf.int32, [])
        state = [placeholder(tf.float32, shape) for shape in repetition.state_shapes]
        goes_on = repetition.test(number, state)
        following, emitted = repetition.step(number, state)
    outer = {inner.name: tensor for tensor, inner in graph.captures}
    algebra = Algebra(number, state, outer)
    try:
        limits = _limits(goes_on, number, outer)
        cell = _cell(algebra, following)
        # Any other part of the state only keeps the latest output.
        roles = [_place(cell.results, tensor) for tensor in following]
        if any(_place(cell.results, tensor) for tensor in emitted) or algebra.sequence is None:
            raise NoMatch
    except NoMatch:
        return None

    steps = tf.convert_to_tensor(limits[0], tf.int32)
    for limit in limits[1:]:
        steps = tf.minimum(steps, limit)
    # Without steps ONNX Runtime would forget the first state, and without rows it would crash.
    notes = Notes({})
    notes.require((steps > 0) & (tf.size(algebra.sequence) > 0), "no_steps_or_rows")
    sequence = tf.gather(algebra.sequence, tf.range(sum(notes.checks, steps)))
    units = len(cell.of_output[0])
    weights = np.concatenate([gate.part("input") for gate in cell.of_input], 1).T
    recurrent = np.concatenate(cell.of_output, 1).T
    second_bias = np.zeros(len(recurrent)) if cell.output_bias is None else cell.output_bias
    bias = np.concatenate([*(gate.bias for gate in cell.of_input), second_bias])
    constants = [tf.constant(array[None], tf.float32) for array in (weights, recurrent, bias)]
    first = [tf.expand_dims(repetition.state[place], 0) for place in cell.state]
    rows = sequence.shape[1]
    specs = [tf.TensorSpec([known(steps), 1, rows, units]), *[tf.TensorSpec([1, rows, units])] * len(first)]
    inputs = [sequence, *constants, None, *first]
    outputs, *last = natives.add(cell.op, inputs, specs, hidden_size=units, **cell.attributes)
    return Repeated(
        steps, [tf.squeeze(last[role], 0) for role in roles], [tf.squeeze(outputs, 1)] * len(emitted)
    )


def _limits(goes_on: Symbol, number: Symbol, outer: dict[str, Symbol]) -> list[Any]:
    """The numbers that the step must stay below."""
    op = goes_on.op
    if op.type == "LogicalAnd":
        return [limit for part in op.inputs for limit in _limits(part, number, outer)]
    if op.type != "Less" or op.inputs[0] is not number or op.inputs[1].shape.rank != 0:
        raise NoMatch
    limit = known(op.inputs[1])
    if limit is None and op.inputs[1].name not in outer:
        raise NoMatch
    return [outer[op.inputs[1].name] if limit is None else limit]


def _place(tensors: Sequence[Symbol], wanted: Symbol) -> int:
    for place, tensor in enumerate(tensors):
        if tensor is wanted:
            return place
    raise NoMatch


def _cell(algebra: Algebra, following: Sequence[Symbol]) -> _Cell:
    for place, result in enumerate(following):
        for recognise in (_lstms, _grus):
            for cell in recognise(algebra, place, result, following):
                return cell
    raise NoMatch


def _products(total: Symbol) -> Iterator[tuple[Symbol, ...]]:
    """Each way to read it as `a * b + c * d`."""
    for first, second in operands(total, "Add", "AddV2"):
        for a, b in operands(first, "Mul"):
            for c, d in operands(second, "Mul"):
                yield a, b, c, d


def _lstms(algebra: Algebra, place: int, result: Symbol, following: Sequence[Symbol]) -> Iterator[_Cell]:
    """`cell = forget * cell + input * candidate`, and `output = gate * tanh(cell)`."""
    for output_gate, squashed in operands(result, "Mul"):
        if squashed.op.type != "Tanh":
            continue
        cell = squashed.op.inputs[0]
        for forget_gate, before, input_gate, candidate in _products(cell):
            try:
                cell_place = _place(algebra.state, before)
                gates = [algebra.inside(gate, "Sigmoid") for gate in (input_gate, output_gate, forget_gate)]
                gates.append(algebra.inside(candidate, "Tanh"))
                recurrent = [gate.only("input", place).part(place) for gate in gates]
            except NoMatch:
                continue
            if following[cell_place] is cell:
                yield _Cell("LSTM", [place, cell_place], [result, cell], gates, recurrent, {})


def _grus(algebra: Algebra, place: int, result: Symbol, following: Sequence[Symbol]) -> Iterator[_Cell]:
    """`output = update * output + (1 - update) * candidate`."""
    for update_gate, before, rest, candidate in _products(result):
        if before is not algebra.state[place] or rest.op.type != "Sub" or candidate.op.type != "Tanh":
            continue
        one = known(rest.op.inputs[0])
        if one is None or one.shape or one != 1 or rest.op.inputs[1] is not update_gate:
            continue
        try:
            update = algebra.inside(update_gate, "Sigmoid").only("input", place)
            mixed = algebra.inside(candidate, "Tanh").only("input", "product")
            cell = _gru(algebra, place, result, update, mixed)
        except NoMatch:
            continue
        yield cell


def _gru(algebra: Algebra, place: int, result: Symbol, update: Affine, mixed: Affine) -> _Cell:
    """The candidate has one product, of the reset gate and the output before or after that is weighted."""
    for reset_gate, factor in operands(algebra.product, "Mul"):
        if reset_gate.op.type == "Sigmoid" or reset_gate.op.type == "Split":
            try:
                reset = algebra.inside(reset_gate, "Sigmoid").only("input", place)
                scaled = algebra.of(factor).only(place)
            except NoMatch:
                continue
            gates, recurrent = [update, reset, mixed], [update.part(place), reset.part(place)]
            units = len(update.bias)
            if factor is algebra.state[place]:
                return _Cell("GRU", [place], [result], gates, [*recurrent, mixed.part("product")], {})
            if np.array_equal(mixed.part("product"), np.eye(units)):
                bias = np.concatenate([np.zeros(2 * units), scaled.bias])
                recurrent.append(scaled.part(place))
                return _Cell("GRU", [place], [result], gates, recurrent, {"linear_before_reset": 1}, bias)
    raise NoMatch
