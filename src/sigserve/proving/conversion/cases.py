"""The valid requests that a converted file is proved on, each with TensorFlow's answer."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines import runner
from sigserve.engines.runner import Runner
from sigserve.errors import InputError, ModelError, SigserveError
from sigserve.model import shapes
from sigserve.model.model import Model
from sigserve.model.shapes import Shape
from sigserve.model.signature import Signature
from sigserve.probing.feeds import made_up
from sigserve.probing.probes import Feeds, Prober
from sigserve.probing.variations import everyday_fillings
from sigserve.proving import trial
from sigserve.proving.conversion.apart import PROBE_SECONDS, tensorflow_answers
from sigserve.proving.proof import first_line
from sigserve.system.subprocess_calls import Helper
from sigserve.text import quoted

Values = Mapping[str, Array]
Kind = Literal["given", "ordinary", "wide"]
_BATCH_SIZES = (1, 2, 3, 5)
_LARGE_BATCH = 33
_SMALL_ROW = 10_000  # elements
_LONGER = (1, 3, 32)
_VALUE_LIMITS = (2, 4, 8, 32, 256, 5000)
_MOST_PROBES_OF_A_KIND = 8


@dataclass(frozen=True)
class Case:
    """One request by key, and TensorFlow's answer."""

    inputs: Values
    expected: Values
    kind: Kind
    """A wide one has values or sizes that the model may never have been meant for."""
    title: str = "a made-up request"

    def describe(self) -> str:
        listed = [_describe(key, value) for key, value in itertools.islice(self.inputs.items(), 3)]
        return f"{self.title} ({'; '.join(listed)})" if listed else self.title


def _describe(key: str, value: Array) -> str:
    text = f"{quoted([key])} of shape {shapes.describe(value.shape)}"
    if value.size and value.dtype.kind in "fiu":
        text += f", from {value.min():.3g} to {value.max():.3g}"
    return text


class Cases:
    """Makes the requests for one signature. Those that TensorFlow refuses are left out."""

    def __init__(
        self, model: Model, signature: Signature, tensorflow: Runner, helper: Helper, given: Sequence[Values]
    ) -> None:
        self.model, self.signature, self.tensorflow = model, signature, tensorflow
        self._helper = helper
        self.given = [self._given(number, inputs) for number, inputs in enumerate(given, 1)]
        self.example = self.given[0] if given else self._first_made_up()
        self.prober = Prober(signature, self.by_tensor(self.example.inputs))
        # The parts of a sparse value have to fit each other, and a string may have to hold a record.
        self._is_plain = signature.is_dense and all(
            value.dtype.kind in "fiub" for value in self.example.inputs.values()
        )
        self._open_keys = [key for key, spec in signature.dense_inputs.items() if spec.shape is None]
        self._find_free_axes()
        self.made_up = [] if given else [self.example]
        if signature.inputs:
            self.made_up += self._ordinary()
            wide = [*self._wide(), *self._with_other_ranks()]
            answered = zip(wide, self.answers_apart(wide), strict=True)
            self.made_up += [Case(inputs, outputs, "wide") for inputs, outputs in answered if outputs]

    @property
    def takes_other_ranks(self) -> bool:
        example = self.example.inputs
        return any(case.inputs[key].ndim != example[key].ndim for case in self.made_up for key in example)

    def answers_apart(self, requests: Sequence[Values]) -> list[Values | None]:
        """As `probe`, for requests that might bring TensorFlow down."""
        return tensorflow_answers(self._helper, self.model, self.signature.key, requests)

    def answer(self, inputs: Values, timeout: float = trial.TIMEOUT) -> Values:
        return runner.call(self.tensorflow, self.signature, inputs, timeout)

    def probe(self, inputs: Values) -> Values | None:
        """TensorFlow's answer to a made-up request; None if it refuses."""
        try:
            return self.answer(inputs, PROBE_SECONDS)
        except SigserveError:
            return None

    def by_tensor(self, inputs: Values) -> Feeds:
        return {spec.tensor: inputs[key] for key, spec in self.signature.dense_inputs.items()}

    def fitting(self, declared: Mapping[str, Shape]) -> list[Case]:
        """All the given ones, and the made-up ones that a file with these shapes by tensor should take."""

        def fits(case: Case) -> bool:
            feeds = self.by_tensor(case.inputs)
            return all(shapes.compatible(value.shape, declared[name]) for name, value in feeds.items())

        return [*self.given, *filter(fits, self.made_up)]

    def of_zeros(self) -> list[Case]:
        """Each input as nothing but zeros, and all at once: a black photo, or a text that is all padding."""
        if not self._is_plain:
            return []
        example = self.example.inputs
        zeros = {key: np.zeros_like(value) for key, value in example.items()}
        alone = itertools.islice(zeros if len(zeros) > 1 else (), _MOST_PROBES_OF_A_KIND)
        requests = [zeros, *({**example, key: zeros[key]} for key in alone)]
        answered = zip(requests, self.answers_apart(requests), strict=True)
        return [Case(inputs, outputs, "wide") for inputs, outputs in answered if outputs]

    def _given(self, number: int, inputs: Values) -> Case:
        try:
            return Case(inputs, self.answer(inputs), "given", f"request {number}")
        except SigserveError as error:
            raise InputError(f"TensorFlow refuses request {number}: {first_line(error)}") from error

    def _first_made_up(self) -> Case:
        try:
            inputs, outputs = trial.first_accepted(self.tensorflow, self.model, self.signature)
        except SigserveError as error:
            raise ModelError(
                f"The model takes no made-up request, so a conversion cannot be proved: {first_line(error)} "
                "Give a real one with --request FILE."
            ) from error
        return Case(inputs, outputs, "ordinary")

    def _by_key(self, feeds: Feeds) -> Values:
        return {key: feeds[spec.tensor] for key, spec in self.signature.dense_inputs.items()}

    def _ordinary(self) -> Iterator[Case]:
        is_small = sum(value.size for value in self.example.inputs.values()) <= _SMALL_ROW
        for rows in (*_BATCH_SIZES, _LARGE_BATCH) if is_small else _BATCH_SIZES:
            for inputs in self._of_rows(rows):
                if outputs := self.probe(inputs):
                    yield Case(inputs, outputs, "ordinary")
                    break

    def _of_rows(self, rows: int) -> Iterator[Values]:
        """Like the example. Or else from the signature alone, which knows of inputs that belong together."""
        if self._is_plain:
            yield self._by_key(self.prober.ordinary(rows))
        with contextlib.suppress(InputError):
            yield made_up(self.model, self.signature, seed=rows, rows=rows)

    def _wide(self) -> Iterator[Values]:
        if not self._is_plain:
            with contextlib.suppress(InputError):
                yield made_up(self.model, self.signature, seed=0, rows=2, large=True)
            return
        prober, random = self.prober, self.prober.random
        lengths = [
            size
            for name, declared in prober.shapes.items()
            for size, fixed in zip(prober.example[name].shape[1:], declared[1:], strict=True)
            if fixed < 0
        ]
        changes = {*_LONGER, 1 - min(lengths), -(min(lengths) // 2)} - {0} if lengths else set()
        yield from (self._by_key(prober.ordinary(2, longer)) for longer in sorted(changes))
        yield from (self._by_key(prober.spread(2, limit, limit <= 8)) for limit in _VALUE_LIMITS)
        for filling in everyday_fillings(random):
            requests = itertools.islice(prober.filled(2, filling.draw), _MOST_PROBES_OF_A_KIND)
            yield from map(self._by_key, requests)

    def _find_free_axes(self) -> None:
        """For inputs with no declared shape: the axes that TensorFlow lets grow, together or each alone."""
        inputs = self.example.inputs
        for axis in range(1, max((inputs[key].ndim for key in self._open_keys), default=0)):
            keys = [key for key in self._open_keys if inputs[key].ndim > axis]
            for group in {tuple(keys), *((key,) for key in keys)}:
                if self.probe({**inputs, **{key: inputs[key].repeat(2, axis) for key in group}}) is None:
                    continue
                for tensor in (self.signature.dense_inputs[key].tensor for key in group):
                    shape = self.prober.shapes[tensor]
                    self.prober.shapes[tensor] = (*shape[:axis], -1, *shape[axis + 1 :])

    def _with_other_ranks(self) -> Iterator[Values]:
        """Where the signature leaves even the number of axes open."""
        inputs = self.example.inputs
        open_keys = self._open_keys
        if open_keys and self.signature.is_dense:
            yield {**inputs, **{key: np.stack([inputs[key]] * 3, axis=-1) for key in open_keys}}
            if all(inputs[key].ndim and inputs[key].size for key in open_keys):
                yield {**inputs, **{key: inputs[key][0, ...] for key in open_keys}}
