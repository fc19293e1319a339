"""The steps of an input pipeline, which the doctor keeps as dataset ops over a request's rows, as loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sigserve.engines.conversion.call import Call, Notes, Rewrites
from sigserve.engines.conversion.target import Repetition, Target, new_graph, placeholder
from sigserve.engines.conversion.values import Blocked, Symbol, symbol, tf

Element = Callable[[Symbol, Notes], list[Symbol]]
"""It builds the tensors of the element with this number."""
_ENDLESS = 2**30


@dataclass(frozen=True)
class Dataset:
    """Its elements are built where they are needed."""

    count: Symbol
    element: Element


def _source(call: Call) -> Dataset:
    if not isinstance(call.values[0], Dataset):
        raise Blocked("its dataset comes from an op that cannot be converted")
    return call.values[0]


def _number(tensor: Symbol) -> Symbol:
    """A count, for which -1 means no end."""
    return tf.cast(
        tf.where(tensor < 0, tf.cast(_ENDLESS, tensor.dtype), tf.minimum(tensor, _ENDLESS)), tf.int32
    )


def _rows(columns: Sequence[Symbol]) -> Dataset:
    return Dataset(
        tf.shape(columns[0])[0], lambda number, notes: [tf.gather(each, number) for each in columns]
    )


def _slices(call: Call) -> Dataset:
    rows = _rows(call.inputs)
    for column in call.inputs[1:]:
        call.notes.require(tf.equal(tf.shape(column)[0], rows.count), "rows_differ")
    return rows


def _map(call: Call) -> Dataset:
    source = _source(call)

    def element(number: Symbol, notes: Notes) -> list[Symbol]:
        return list(map(symbol, call.run_function([*source.element(number, notes), *call.values[1:]], notes)))

    return Dataset(source.count, element)


def _repeat(call: Call) -> Dataset:
    source = _source(call)
    if call.constant(1) != -1:
        raise Blocked("it repeats a set number of times")

    def element(number: Symbol, notes: Notes) -> list[Symbol]:
        return source.element(number - number // source.count * source.count, notes)

    return Dataset(tf.constant(_ENDLESS), element)


def _take(call: Call) -> Dataset:
    return replace(_source(call), count=tf.minimum(_source(call).count, _number(call.inputs[1])))


def _stacked(target: Target, count: Symbol, element: Element, notes: Notes) -> list[Symbol]:
    """The first `count` elements, along a new axis."""
    with new_graph().as_default():
        specs = [
            tf.TensorSpec(each.shape, each.dtype)
            for each in element(placeholder(tf.int32, []), notes.inner())
        ]

    def step(number: Symbol, state: Sequence[Symbol]) -> tuple[list[Symbol], list[Symbol]]:
        inner = notes.inner()
        return [], list(map(inner.after_checks, element(number, inner)))

    repetition = Repetition(state=[], state_shapes=[], emitted=specs, test=lambda n, _: n < count, step=step)
    return target.loop(repetition).emitted


def _batch(target: Target, call: Call) -> Dataset:
    source, size = _source(call), _number(call.inputs[1])

    def element(number: Symbol, notes: Notes) -> list[Symbol]:
        start = number * size
        count = tf.minimum(size, source.count - start)

        def row(place: Symbol, inner: Notes) -> list[Symbol]:
            return source.element(start + place, inner)

        is_padded = call.op == "PaddedBatchDataset"
        return _stacked(target, count, _padded(target, call, count, row, notes) if is_padded else row, notes)

    return Dataset((source.count - 1 + size) // size, element)


def _padded(target: Target, call: Call, count: Symbol, row: Element, notes: Notes) -> Element:
    """The rows are computed twice: first to find the largest of them."""
    columns = call.attr("N")
    stated, fills = call.values[2 : 2 + columns], call.values[2 + columns :]
    shapes = _stacked(target, count, lambda place, inner: list(map(tf.shape, row(place, inner))), notes)
    wanted = []
    for found, sizes in zip(shapes, stated, strict=True):
        given = tf.cast(symbol(sizes), tf.int32)
        wanted.append(tf.where(given < 0, tf.reduce_max(found, 0), given))

    def padded_row(place: Symbol, inner: Notes) -> list[Symbol]:
        tensors = row(place, inner)
        for column, tensor in enumerate(tensors):
            if tensor.shape.rank != 0:
                missing = wanted[column] - tf.shape(tensor)
                inner.require(missing >= 0, "too_long_to_pad")
                paddings = tf.stack([tf.zeros_like(missing), missing], 1)
                tensors[column] = tf.pad(tensor, paddings, constant_values=symbol(fills[column]))
        return tensors

    return padded_row


def _unbatch(target: Target, call: Call) -> Dataset:
    source = _source(call)
    first = source.element(tf.constant(0), call.notes)

    def step(number: Symbol, state: Sequence[Symbol]) -> tuple[list[Symbol], list[Symbol]]:
        inner = call.notes.inner()
        pairs = zip(state, source.element(number + 1, inner), strict=True)
        return [inner.after_checks(tf.concat(pair, 0)) for pair in pairs], []

    shapes = [tf.TensorShape([None]).concatenate(column.shape[1:]) for column in first]
    repetition = Repetition(
        state=first, state_shapes=shapes, emitted=[], test=lambda n, _: n + 1 < source.count, step=step
    )
    return _rows(target.loop(repetition).state)


def _only_element(call: Call) -> list[Symbol]:
    source = _source(call)
    call.notes.require(tf.equal(source.count, 1), "not_one_element")
    return source.element(tf.constant(0), call.notes)


def rewrites_for(target: Target) -> Rewrites:
    return {
        "TensorSliceDataset": _slices,
        "MapDataset": _map,
        "RepeatDataset": _repeat,
        "TakeDataset": _take,
        "BatchDataset": functools.partial(_batch, target),
        "PaddedBatchDataset": functools.partial(_batch, target),
        "UnbatchDataset": functools.partial(_unbatch, target),
        "DatasetToSingleElement": _only_element,
    }
