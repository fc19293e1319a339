"""Call a random signature with a seed, or summarise many draws. For `run`, `score` and servers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import perf_counter

import numpy as np

from sigserve.codecs import arrays, single_rows
from sigserve.codecs.arrays import Array
from sigserve.engines import runner
from sigserve.engines.drawing.call import COUNT, KEY, input_name
from sigserve.engines.drawing.programs import Program, programs_of
from sigserve.engines.drawing.repeating import Method
from sigserve.engines.drawing.seeding import key_for
from sigserve.engines.runner import Runner
from sigserve.engines.tensorflow import cancellation
from sigserve.engines.tensorflow.session import SessionRunner
from sigserve.errors import Code, InputError, SigserveError
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.probing import draws
from sigserve.probing.draws import Sampling
from sigserve.text import quoted

Inputs = Mapping[str, Array]
Position = tuple[int, int]
"""The number of a row's file, and that of the row in it. Both count from 0."""
MOST_VALUES = 250_000_000
_METHODS: tuple[Method, ...] = ("vectorized", "loop")
# These three decide which numbers a seed gives, so they must not depend on the machine.
_WORK_IN_A_CALL = 2**24
_MOST_DRAWS_IN_A_CALL = 8192
_WORK_FOR_AN_INPUT = 64


def require_seedable(model: Model, signature: Signature) -> None:
    programs = programs_of(model, signature)
    if programs.is_steady:
        return
    try:
        if not (why := programs.obstacle):
            programs.program(None, is_seeded=True)
            return
    except InputError as error:
        why = error.message
    raise InputError(
        f"Signature {quoted([signature.key])} cannot follow a seed, since {why}. Leave out the seed.",
        Code.FAILED_PRECONDITION,
    )


class Drawer:
    """Draws from one signature as `sampling` asks. It may be used from several threads."""

    def __init__(
        self,
        model: Model,
        signature: Signature,
        engine: Runner,
        sampling: Sampling,
        most_values: int = MOST_VALUES,
        deadline: float = math.inf,
    ) -> None:
        """`most_values` bounds the numbers that are held for one summary. `deadline` is by `perf_counter`."""
        self._signature, self._engine, self._sampling = signature, engine, sampling
        self._most_values, self._deadline = most_values, deadline
        self._programs = programs_of(model, signature)
        self._keys = draws.summarised_keys(signature)
        if sampling.samples and not self._keys:
            raise InputError(f"Signature {quoted([signature.key])} has no dense numeric output to summarise.")
        if sampling.seed is not None:
            require_seedable(model, signature)

    def answer(self, calls: Sequence[Inputs]) -> dict[str, Array]:
        """For one request, which takes several calls if the model takes one row at a time."""
        file, first_row = self._sampling.seed_position or (0, 0)
        if len(calls) == 1 and not self._sampling.seed_position and self._is_drawn_by_row(calls[0]):
            (whole,) = calls
            rows = range(len(next(iter(whole.values()))))
            calls = [{key: value[row : row + 1] for key, value in whole.items()} for row in rows]
        most_values = self._most_values // len(calls)
        return single_rows.join_outputs(
            [self._at(each, (file, first_row + row), most_values) for row, each in enumerate(calls)]
        )

    def answer_at(self, inputs: Inputs, position: Position) -> dict[str, Array]:
        """The signature's outputs, or with samples their statistics under the names that `Sampling` gives."""
        return self._at(inputs, position, self._most_values)

    def _is_drawn_by_row(self, inputs: Inputs) -> bool:
        """A summary says nothing of how rows vary together, so each may have draws of its own."""
        if self._sampling.seed is None or not self._sampling.samples or self._programs.is_steady:
            return False
        lengths = {value.shape[:1] for value in inputs.values()}
        if len(lengths) != 1 or lengths <= {(), (0,), (1,)} or not self._signature.is_dense:
            return False
        if any(spec.shape and spec.shape[0] != -1 for spec in self._signature.inputs.values()):
            return False
        return self._programs.keeps_rows_apart({key: value.ndim for key, value in inputs.items()})

    def _at(self, inputs: Inputs, position: Position, most_values: int) -> dict[str, Array]:
        if not self._sampling.samples:
            return self._one(inputs, position, 0)
        if self._programs.is_steady:
            outputs = self._one(inputs, position, 0)
            stacks = {
                key: arrays.plain(np.stack([outputs[key]] * 2)).astype(np.float64) for key in self._keys
            }
        else:
            stacks = self._stacks(inputs, position, most_values)
        return self._sampling.statistics(stacks)

    def _stacks(self, inputs: Inputs, position: Position, most_values: int) -> dict[str, Array]:
        for method in () if self._programs.obstacle else _METHODS:
            if program := self._programs.program(method, self._sampling.seed is not None):
                try:
                    return self._gathered(self._in_blocks(program, inputs, position), most_values)
                except InputError as error:
                    # A shape may differ from draw to draw. If the input is at fault, single calls say so.
                    if error.code in (Code.DEADLINE_EXCEEDED, Code.CANCELLED) or isinstance(error, TooMany):
                        raise
        singles = (self._one(inputs, position, draw) for draw in range(self._sampling.samples or 0))
        return self._gathered(
            ({key: each[key][np.newaxis] for key in self._keys} for each in singles), most_values
        )

    def _gathered(self, blocks: Iterator[dict[str, Array]], most_values: int) -> dict[str, Array]:
        samples, done = self._sampling.samples or 0, 0
        stacks: dict[str, Array] = {}
        for block in blocks:
            if not stacks:
                if samples * sum(block[key][0].size for key in self._keys) > most_values:
                    raise TooMany(
                        f"{samples:,} samples would be more than {self._most_values:,} numbers. "
                        "Ask for fewer, or send fewer rows."
                    )
                stacks = {key: np.empty((samples, *block[key].shape[1:])) for key in self._keys}
            for key, stack in stacks.items():
                if block[key].shape[1:] != stack.shape[1:]:
                    raise InputError(
                        f"Output {quoted([key])} changes its shape from call to call, "
                        "so its draws have no mean."
                    )
                stack[done : done + len(block[key])] = arrays.plain(block[key])
            done += len(block[self._keys[0]])
        return stacks

    def _in_blocks(self, program: Program, inputs: Inputs, position: Position) -> Iterator[dict[str, Array]]:
        samples, step = self._sampling.samples or 0, self._draws_in_a_call(inputs)
        for first in range(0, samples, step):
            count = {f"{program.prefix}/{COUNT}:0": np.array(min(step, samples - first), np.int32)}
            yield self._run(program, inputs, count | self._key(program, position, first), self._keys)

    def _draws_in_a_call(self, inputs: Inputs) -> int:
        """Few enough that a call takes little memory, and that it is not long until one can be stopped."""
        rows = max((len(value) for value in inputs.values() if value.ndim), default=1)
        shapes = [self._signature.outputs[key].shape or () for key in self._keys]
        row_work = self._programs.weights + sum(math.prod(map(abs, shape)) for shape in shapes)
        work = rows * row_work + _WORK_FOR_AN_INPUT * sum(value.size for value in inputs.values())
        return min(max(_WORK_IN_A_CALL // max(work, 1), 1), _MOST_DRAWS_IN_A_CALL)

    def _one(self, inputs: Inputs, position: Position, draw: int) -> dict[str, Array]:
        if self._sampling.seed is None or self._programs.is_steady:
            return runner.call(self._engine, self._signature, inputs, self._time_left())
        program = self._programs.program(None, is_seeded=True)
        assert program
        return self._run(
            program, inputs, self._key(program, position, draw), list(self._signature.dense_outputs)
        )

    def _key(self, program: Program, position: Position, draw: int) -> dict[str, Array]:
        if self._sampling.seed is None:
            return {}
        return {
            f"{program.prefix}/{KEY}:0": np.array(key_for(self._sampling.seed, *position, draw), np.int64)
        }

    def _run(
        self, program: Program, inputs: Inputs, feeds: dict[str, Array], keys: list[str]
    ) -> dict[str, Array]:
        for index, key in enumerate(self._signature.dense_inputs):
            if key in inputs:
                feeds[f"{program.prefix}/{input_name(index)}:0"] = inputs[key]
        outputs = list(self._signature.dense_outputs)
        fetches = tuple(f"{program.outputs[outputs.index(key)]}:0" for key in keys)
        session = _session_of(self._engine)
        session.extend(program.nodes, program.reads, program.outputs)
        try:
            return dict(zip(keys, session.run(feeds, fetches, self._time_left()), strict=True))
        except InputError as error:
            raise InputError(error.message.replace(f"{program.prefix}/", ""), error.code) from error

    def _time_left(self) -> float | None:
        """Raises if nobody waits for the answer any more."""
        if (stop := cancellation.current.get()) and stop.is_cancelled:
            raise SigserveError("The request was cancelled.", Code.CANCELLED)
        if (left := self._deadline - perf_counter()) <= 0:
            raise SigserveError("Timed out waiting for notification", Code.DEADLINE_EXCEEDED)
        return left if math.isfinite(left) else None


class TooMany(InputError):
    """The draws would take too much memory."""


def _session_of(engine: Runner) -> SessionRunner:
    """A runner that chooses among engines has TensorFlow as its reference."""
    reference: Callable[[], Runner] = getattr(engine, "reference", lambda: engine)
    session = reference()
    assert isinstance(session, SessionRunner)
    return session
