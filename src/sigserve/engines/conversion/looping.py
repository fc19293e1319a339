"""Build a loop over plain tensors.

Of its variables, those that never change are read from around it, and those that count the steps share one
counter. A list that gets one item in each step is put together after the loop, which saves copying it in
every step. The rest are the loop's state.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sigserve.engines.conversion import carrying
from sigserve.engines.conversion.call import Notes
from sigserve.engines.conversion.carrying import Form
from sigserve.engines.conversion.rewrites import lists
from sigserve.engines.conversion.structure import variables
from sigserve.engines.conversion.structure.blocks import Loop
from sigserve.engines.conversion.target import Repetition, new_graph, placeholder
from sigserve.engines.conversion.values import Constant, Symbol, TensorList, Value, known, symbol, tf
from sigserve.model.graph import Tensor

if TYPE_CHECKING:
    from sigserve.engines.conversion.building import Builder, Scope


def run_loop(builder: Builder, loop: Loop, scope: Scope, notes: Notes) -> list[Value]:
    return _Looping(builder, loop, scope, notes).run()


class _Looping:
    """Sorts the variables of one loop, each of which is known by its place."""

    def __init__(self, builder: Builder, loop: Loop, scope: Scope, notes: Notes) -> None:
        self._builder, self._loop, self._notes = builder, loop, notes
        self._first = {
            place: scope[tensor.node][tensor.output]
            for place, tensor in enumerate(loop.inputs)
            if loop.body.results[place]
        }
        self._unchanged = [place for place in self._first if variables.is_unchanged(loop, place)]
        self._scope = scope.new_child(
            {loop.variables[place]: [self._first[place]] for place in self._unchanged}
        )
        self._counters = [place for place in self._first if self._is_counter(place)]
        self._filled: list[int] = []
        """The lists that get an item at the counter."""
        self._overwritten: list[int] = []
        """The lists of one item, which each step replaces. Keras keeps its last output so."""
        changes: dict[int, Tensor | None] = dict.fromkeys([*self._unchanged, *self._counters])
        counters = [Tensor(loop.variables[place]) for place in self._counters]
        for place, value in self._first.items():
            write = variables.only_write(loop, place)
            if write and isinstance(value, Constant):  # before TensorFlow 1.0, a flow began as a plain 0
                value = self._first[place] = scope[write.handle.node][0]
            if not write or not isinstance(value, TensorList) or value.items is not None:
                continue
            if write.position in counters:
                self._filled.append(place)
                self._first[place] = replace(value, can_grow=value.can_grow or write.may_resize)
                changes[place] = write.item
            elif variables.number_in(loop.body, write.position, self._number) == 0 and known(value.size) == 1:
                self._overwritten.append(place)
                changes[place] = write.item
        self._carried = [place for place in self._first if place not in changes]
        self._body, _ = variables.with_results(loop.body, changes)
        self._forms = [Form.of(self._first[place]) for place in self._carried]
        self._item_specs: dict[int, Any] = {}
        self._has_checks = False

    def _number(self, tensor: Tensor) -> Any:
        value = self._scope[tensor.node][tensor.output] if tensor.node in self._scope else None
        return value.array.item() if isinstance(value, Constant) and value.shape.rank == 0 else None

    def _is_counter(self, place: int) -> bool:
        first = self._first[place]
        if not isinstance(first, Constant) or first.dtype not in (tf.int32, tf.int64) or first.shape.rank:
            return False
        return first.array.item() == 0 and variables.counts_up(self._loop, place, self._number)

    def run(self) -> list[Value]:
        notes = self._notes
        self._settle_forms()
        specs = carrying.specs_of(self._forms)
        state = carrying.pack(self._forms, [self._first[place] for place in self._carried])
        carried = len(state)
        for place in self._overwritten:
            spec = self._item_specs[place]
            specs.append(spec)
            sizes = [] if spec.shape.rank is None else [size or 1 for size in spec.shape]
            state.append(tf.zeros(sizes, spec.dtype))
        if self._has_checks:
            specs.append(tf.TensorSpec([], tf.int32))
            state.append(tf.constant(0))
        repetition = Repetition(
            state=state,
            state_shapes=[spec.shape for spec in specs],
            emitted=[self._item_specs[place] for place in self._filled],
            test=self._test,
            step=self._step,
        )
        steps, state, emitted = self._builder.target.loop(repetition)
        if self._has_checks:
            notes.checks.append(state.pop())

        last = {place: self._first[place] for place in self._unchanged}
        last |= {place: tf.cast(steps, self._first[place].dtype) for place in self._counters}
        last |= zip(self._carried, carrying.unpack(self._forms, state[:carried]), strict=True)
        for place, item in zip(self._overwritten, state[carried:], strict=True):
            items = tf.expand_dims(item, 0)
            last[place] = replace(self._first[place], items=items, item_shape=item.shape)
        for place, items in zip(self._filled, emitted, strict=True):
            last[place] = lists.filled_from_start(self._first[place], items, notes)
        if any(not spec.shape.is_fully_defined() for spec in self._item_specs.values()):
            notes.require(self._takes_a_step(), "no_steps")  # nothing would give the items their shape
        return [last.get(place) for place in range(len(self._loop.inputs))]

    def _takes_a_step(self) -> Value:
        first: dict[str, Sequence[Value]] = {
            self._loop.variables[place]: [value] for place, value in self._first.items()
        }
        return self._builder.run(self._loop.test, self._scope.new_child(first), self._notes)[0]

    def _settle_forms(self) -> None:
        """Try the body until the forms of the state fit what it returns."""
        while True:
            notes = self._notes.inner()
            with new_graph().as_default():
                state = [placeholder(spec.dtype, spec.shape) for spec in carrying.specs_of(self._forms)]
                results = self._builder.run(
                    self._body, self._bound(placeholder(tf.int32, []), state, notes), notes
                )
            forms = [
                form.widened(results[place]) for form, place in zip(self._forms, self._carried, strict=True)
            ]
            if repr(forms) == repr(self._forms):  # an unknown size is not equal to itself
                break
            self._forms = forms
        self._has_checks = bool(notes.checks)
        for place in (*self._filled, *self._overwritten):
            self._item_specs[place] = tf.TensorSpec(results[place].shape, results[place].dtype)

    def _bound(self, step: Symbol, state: Sequence[Symbol], notes: Notes) -> Scope:
        values = dict(zip(self._carried, carrying.unpack(self._forms, state), strict=True))
        for place in self._counters:
            values[place] = tf.cast(step, self._first[place].dtype)
            notes.counters.append(values[place])
        return self._scope.new_child(
            {self._loop.variables[place]: [value] for place, value in values.items()}
        )

    def _test(self, step: Symbol, state: Sequence[Symbol]) -> Symbol:
        notes = self._notes.inner()
        goes_on = symbol(self._builder.run(self._loop.test, self._bound(step, state, notes), notes)[0])
        goes_on = goes_on if goes_on.shape.rank == 0 else tf.reshape(goes_on, [])
        return notes.after_checks(tf.cast(goes_on, tf.bool))

    def _step(self, step: Symbol, state: Sequence[Symbol]) -> tuple[list[Symbol], list[Symbol]]:
        notes = self._notes.inner()
        results = self._builder.run(self._body, self._bound(step, state, notes), notes)
        following = carrying.pack(self._forms, [results[place] for place in self._carried])
        following += [symbol(results[place]) for place in self._overwritten]
        if self._has_checks:
            following.append(sum(notes.checks, state[-1]))
        return following, [symbol(results[place]) for place in self._filled]
