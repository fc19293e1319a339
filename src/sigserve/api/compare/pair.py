"""Send one signature's requests to both sides, and sum up how the answers differ."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sigserve.analysis import effects
from sigserve.api.compare.sides import Side
from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.codecs.files.request_files import Request
from sigserve.engines.remote.connection import Connection
from sigserve.errors import Code, InputError, ModelError
from sigserve.model.model import Model
from sigserve.model.signature import TensorSpec
from sigserve.probing import agreement
from sigserve.probing.feeds import fit_calls, made_up
from sigserve.probing.shares import Shares, Tally
from sigserve.recipes.discovery.ends import sigmoid_outputs
from sigserve.scoring.threads import overlapped
from sigserve.serving.rollouts import examples
from sigserve.text import shorten

_REPEATS = 5


@dataclass(frozen=True, kw_only=True)
class Example:
    """The value that differs most, or for labels the first that differs."""

    request: int
    """Its number among the signature's calls, from 1."""
    index: tuple[int, ...]
    first: Any
    second: Any
    inputs: Mapping[str, Any]
    """As JSON. A long tensor is cut to its first 256 values."""


@dataclass(frozen=True, kw_only=True)
class OutputComparison:
    """How one output compared, over all the requests."""

    signature: str
    output: str
    """Empty if the calls themselves failed."""
    same: bool
    requests: int
    largest_difference: float | None
    detail: str
    rows: Shares = field(default_factory=Shares)
    """What changed among its rows. A random output is not counted."""
    example: Example | None = None


class _Answered(NamedTuple):
    """What became of one request."""

    differences: dict[str, agreement.Difference]
    first: agreement.Outputs
    """Without the random outputs."""
    second: agreement.Outputs


def _partners(first: Mapping[str, TensorSpec], second: Mapping[str, TensorSpec]) -> dict[str, str]:
    """The key in `second` for each in `first`: the same, that of the same tensor, or the only one left."""
    pairs = {key: key for key in first if key in second}
    for key in sorted(first.keys() - pairs.keys()):
        free = [other for other in second if other not in pairs.values()]
        matches = [other for other in free if second[other].tensor == first[key].tensor]
        if matches:
            pairs[key] = matches[0]
        elif len(free) == len(first) - len(pairs) == 1:
            pairs[key] = free[0]
    return pairs


def _varies(call: Callable[[], agreement.Outputs], answer: agreement.Outputs, keys: Sequence[str]) -> bool:
    """Whether a few more calls give another value for one of these outputs."""
    repeats = (call() for _ in range(_REPEATS))
    return any(not agreement.difference(answer[key], again[key]).same for again in repeats for key in keys)


class Pair:
    """One signature on both sides."""

    def __init__(self, sides: Sequence[Side], key: str, rtol: float, atol: float, has_state: bool) -> None:
        self._sides = sides
        self._key = key
        self._tolerances = (rtol, atol)
        self._has_state = has_state
        self._old, self._new = (side.model.signatures[key] for side in sides)
        self._inputs = _partners(self._old.dense_inputs, self._new.dense_inputs)
        self._outputs = _partners(self._old.dense_outputs, self._new.dense_outputs)
        of_old, of_new = (sigmoid_outputs(side.model, side.model.signatures[key]) for side in sides)
        self._probabilities = {old for old, new in self._outputs.items() if old in of_old or new in of_new}
        self.tally = Tally()
        self.failed = self.rejected = 0
        self._examples: dict[str, tuple[float, Example]] = {}
        """By output, with the size of its difference."""

    def _model_for_inputs(self) -> Model:
        """A server tells nothing of its graph, so a side that has one knows better what to send."""
        first, second = (side.model for side in self._sides)
        if (
            not first.graph.nodes
            and second.graph.nodes
            and self._old.inputs.keys() == self._new.inputs.keys()
        ):
            return second
        return first

    def compare(self, given: Sequence[Request], count: int, workers: int) -> list[OutputComparison]:
        model = self._model_for_inputs()
        signature = model.signatures[self._key]
        batches = [call for request in given for call in fit_calls(model, signature, request.body)]
        batches += [made_up(model, signature, seed, rows=1 + seed % 3) for seed in range(count)]
        results: dict[str, list[agreement.Difference]] = {}
        rejected = ""
        with contextlib.closing(overlapped(iter(batches), self._compare_one, workers)) as answers:
            for number, (inputs, found) in enumerate(zip(batches, answers, strict=True), 1):
                if isinstance(found, str):
                    rejected = found
                    self.rejected += 1
                    continue
                self._count(number, inputs, found)
                for key, item in found.differences.items():
                    results.setdefault(key, []).append(item)
        if rejected and not results:
            detail = f"nothing was compared, since both reject the requests ({rejected}); give real ones"
            results[""] = [agreement.Difference(False, detail=detail)]
        return [self._summary(key, items) for key, items in results.items()]

    def _count(self, number: int, inputs: Mapping[str, Array], found: _Answered) -> None:
        self.failed += "" in found.differences
        differing = [key for key in found.first if not found.differences[key].same]
        # An output that agrees by a wider tolerance than the plain one has not changed.
        second = {**found.first, **{key: found.second[key] for key in differing}}
        for key, rows in self.tally.add(found.first, second, *self._tolerances, self._probabilities).items():
            size = np.inf if rows.not_finite else rows.largest or 0
            is_largest = key not in self._examples or size > self._examples[key][0]
            if key in differing and is_largest and found.first[key].shape == second[key].shape:
                self._examples[key] = size, self._example(number, inputs, found.first[key], second[key])

    def _example(self, number: int, inputs: Mapping[str, Array], first: Array, second: Array) -> Example:
        kinds = {arrays.dtype_of(first).kind, arrays.dtype_of(second).kind}
        one, other = arrays.plain(first).ravel(), arrays.plain(second).ravel()
        close, _ = agreement.elements(one, other, kinds, *self._tolerances)
        place = int(np.argmin(close))
        if kinds == {"float"}:
            with np.errstate(all="ignore"):
                gaps = np.abs(one.astype(np.float64) - other)
            place = int(np.argmax(np.where(close, -1, gaps)))
        pick = slice(place, place + 1)
        shown = json.loads(examples.of_difference(self._key, inputs, one[pick], other[pick], 0))
        index = tuple(map(int, np.unravel_index(place, first.shape)))
        (old,), (new,) = shown["old"], shown["new"]
        return Example(request=number, index=index, first=old, second=new, inputs=shown["inputs"])

    def _compare_one(self, inputs: Mapping[str, Array]) -> _Answered | str:
        """The difference in each output, or the reason if both sides reject the inputs."""

        def first() -> agreement.Outputs:
            return self._sides[0].call(self._old, inputs)

        def second() -> agreement.Outputs:
            renamed = {self._inputs[key]: value for key, value in inputs.items() if key in self._inputs}
            outputs = self._sides[1].call(self._new, renamed)
            return {key: outputs[other] for key, other in self._outputs.items()}

        answers, errors = [], {}
        for name, side in (("first", first), ("second", second)):
            try:
                answers.append(side())
            except InputError as error:
                errors[name] = shorten(" ".join(error.message.split()))
        if len(errors) == 2:
            return errors["first"]
        if errors:
            name, message = errors.popitem()
            return _Answered(
                {"": agreement.Difference(False, detail=f"only the {name} fails: {message}")}, {}, {}
            )
        found = agreement.differences(answers[0], answers[1], *self._tolerances)
        steady = {key: answers[0][key] for key in found}
        if not self._changes_state():  # else a second call's other answer would pass for randomness
            may_be_random = self._may_be_random(found, answers, (first, second))
            if self._tolerances == (agreement.RTOL, agreement.ATOL):  # a user's own tolerances are exact
                reference = functools.partial(self._sides[0].call, self._old)
                found = agreement.differences_on(reference, inputs, answers[0], answers[1])
            for key in [key for key, item in found.items() if not item.same]:
                if may_be_random and _varies(first, answers[0], [key]):
                    found[key] = agreement.in_distribution(first, second, key)
                    del steady[key]
        return _Answered(found, steady, answers[1])

    def _may_be_random(
        self,
        found: Mapping[str, agreement.Difference],
        answers: Sequence[agreement.Outputs],
        calls: Sequence[Callable[[], agreement.Outputs]],
    ) -> bool:
        """Where a server does not tell, an answer that varies may come of state as well as of chance."""
        differing = [key for key, item in found.items() if not item.same]
        silent = [isinstance(side, Connection) and side.profile.has_state is None for side in self._sides]
        if not differing or not any(silent):
            return True
        # A side that has no state and varies shows that the model is random.
        for place in sorted(range(2), key=silent.__getitem__):
            if not _varies(calls[place], answers[place], differing):
                continue
            if not silent[place]:
                return True
            raise ModelError(
                f"The {'second' if place else 'first'} server gave two answers to the same request, so its "
                "model has state or draws random numbers, and it does not say which. If it has state, these "
                "calls have changed that. Give that model's files as one side, or pass --stateless if you "
                "know that it has none.",
                Code.FAILED_PRECONDITION,
            )
        return False

    def _changes_state(self) -> bool:
        graphs = [side.model for side in self._sides if side.model.graph.nodes]
        if not graphs:
            return self._has_state
        return any(effects.changes_state(m.graph, m.nodes_for(m.signatures[self._key])) for m in graphs)

    def _summary(self, output: str, items: list[agreement.Difference]) -> OutputComparison:
        gaps = [item.largest for item in items if item.largest is not None]
        worst = min(items, key=lambda item: (item.same, not item.detail))
        return OutputComparison(
            signature=self._key,
            output=output,
            same=worst.same,
            requests=len(items),
            largest_difference=max(gaps, default=None),
            detail=worst.detail,
            rows=self.tally.rows.get(output, Shares()),
            example=self._examples[output][1] if output in self._examples else None,
        )
