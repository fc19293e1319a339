"""The recurrent cells that TensorFlow computes in one op."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from sigserve.engines.conversion.call import Call, Rewrites
from sigserve.engines.conversion.rewrites.lists import filled_from_start
from sigserve.engines.conversion.target import Repetition, Target
from sigserve.engines.conversion.values import Symbol, TensorList, symbol, tf

_CELL, _OUTPUT = 1, 6  # among the seven outputs of an LSTM op


def _lstm_step(call: Call, x: Symbol, cell: Symbol, output: Symbol) -> list[Symbol]:
    """The weights are the last five inputs of each of the ops."""
    kernel, input_peephole, forget_peephole, output_peephole, bias = map(symbol, call.values[-5:])
    gates = tf.split(tf.matmul(tf.concat([x, output], 1), kernel) + bias, 4, axis=1)
    if call.op == "BlockLSTMV2":
        input_gate, forget_gate, candidate, output_gate = gates
    else:
        input_gate, candidate, forget_gate, output_gate = gates
        forget_gate += call.attr("forget_bias")
    if call.attr("use_peephole"):
        input_gate += cell * input_peephole
        forget_gate += cell * forget_peephole
    input_gate, forget_gate, candidate = tf.sigmoid(input_gate), tf.sigmoid(forget_gate), tf.tanh(candidate)
    cell = forget_gate * cell + input_gate * candidate
    if (limit := call.attr("cell_clip")) > 0:
        cell = tf.clip_by_value(cell, -limit, limit)
    if call.attr("use_peephole"):
        output_gate += cell * output_peephole
    output_gate, squashed = tf.sigmoid(output_gate), tf.tanh(cell)
    return [input_gate, cell, forget_gate, output_gate, candidate, squashed, output_gate * squashed]


def _block_lstm(target: Target, call: Call) -> list[Symbol | None]:
    length, x, cell, output = map(symbol, call.values[:4])
    length = tf.cast(length, tf.int32)
    shape = tf.TensorShape([None, call.values[-1].shape[0] // 4])
    places = sorted(call.wanted)

    def step(number: Symbol, state: Sequence[Symbol]) -> tuple[list[Symbol], list[Symbol]]:
        results = _lstm_step(call, tf.gather(x, number), *state)
        return [results[_CELL], results[_OUTPUT]], [results[place] for place in places]

    repetition = Repetition(
        state=[cell, output],
        state_shapes=[shape] * 2,
        emitted=[tf.TensorSpec(shape, x.dtype)] * len(places),
        test=lambda number, state: number < length,
        step=step,
    )
    call.notes.require(length > 0, "no_steps")
    # The steps from `length` on give zeros.
    whole = TensorList(x.dtype, tf.shape(x)[0], shape)
    emitted = dict(zip(places, target.loop(repetition).emitted, strict=True))
    return [
        filled_from_start(whole, emitted[n], call.notes).items if n in emitted else None for n in range(7)
    ]


def _gru_cell(call: Call) -> list[Symbol]:
    x, state, gates_kernel, candidate_kernel, gates_bias, candidate_bias = call.inputs
    gates = tf.matmul(tf.concat([x, state], 1), gates_kernel) + gates_bias
    reset, update = tf.split(tf.sigmoid(gates), 2, axis=1)
    candidate = tf.tanh(tf.matmul(tf.concat([x, reset * state], 1), candidate_kernel) + candidate_bias)
    return [reset, update, candidate, update * state + (1 - update) * candidate]


def rewrites_for(target: Target) -> Rewrites:
    return {
        "BlockLSTM": functools.partial(_block_lstm, target),
        "BlockLSTMV2": functools.partial(_block_lstm, target),
        "LSTMBlockCell": lambda call: _lstm_step(call, *call.inputs[:3]),
        "GRUBlockCell": _gru_cell,
    }
