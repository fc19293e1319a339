"""Check that an engine answers and refuses as TensorFlow does, on ordinary, extreme and invalid inputs."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.engine import Backend
from sigserve.engines.runner import Runner
from sigserve.engines.selection.guard import Guarded, is_within
from sigserve.engines.selection.tie_probes import inputs_at_ties
from sigserve.engines.ties.flags import NEAR_TIES, apart_from_ties
from sigserve.errors import SigserveError
from sigserve.probing import tolerance
from sigserve.probing.probes import Feeds, Prober
from sigserve.text import one_line, shorten

# Rounding grows with the inputs, so an engine may agree on small values only. It then gets only those.
BOUNDS = (8.0, 256.0, 1e6, 1e12)
_MOST_PROBES_OF_A_KIND = 8
_FEW_VALUES = 100
# The absolute tolerance would pass anything at all for an output whose every value is tiny.
_SHARE_OF_LARGEST = 0.01
UNNOTICED_TIE = "It did not notice that an input lay on a tie."
_MISSING_OP = re.compile(r"'tf\.(\w+)' op|No Op registered for (\w+)")


class Case(NamedTuple):
    """One input, and TensorFlow's answer to it."""

    feeds: Feeds
    values: list[Array]
    """What the engine gets, by position."""
    expected: list[Array] | None
    """None where TensorFlow refuses the input."""


class Refused(Exception):
    """The engine may not be used. The message says why, in a sentence for the user."""


def reason_for(error: Exception, what: str) -> str:
    """A sentence for the note of an engine that failed, which begins with `what` unless it was Refused."""
    if isinstance(error, Refused):
        return str(error)
    text = str(error)
    if missing := sorted({"".join(groups) for groups in _MISSING_OP.findall(text)}):
        return f"{what}: it lacks {', '.join(missing[:5])}."
    first_line = text.strip().partition("\n")[0] or type(error).__name__
    return f"{what}: {one_line(shorten(first_line))}"


class Verifier:
    """Makes up the inputs for one signature once, and checks any number of engines on them."""

    def __init__(
        self,
        reference: Runner,
        fetches: tuple[str, ...],
        prober: Prober,
        given: Sequence[Feeds],
        has_ties: bool = False,
    ) -> None:
        """With `has_ties`, an engine's last output is NEAR_TIES, and the rows that it flags do not count."""
        self._has_ties = has_ties
        self._reference, self._fetches, self._prober = reference, fetches, prober
        self.shapes = [list(shape) for shape in prober.shapes.values()]
        generated = (prober.ordinary(rows) for rows in (1, 2, 3, 5))
        self.ordinary = [self.case(feeds) for feeds in (prober.example, *given, *generated)]
        is_elastic = any(-1 in shape[1:] for shape in self.shapes)
        self._unusual = [self.case(prober.ordinary(2, longer)) for longer in (3, 32) if is_elastic]
        self._unusual += map(self.case, self._extremes())
        self._bright: list[Case] = []
        self._tied: list[Case] = []
        if has_ties:
            self._bright = [self.case(prober.spread(1, 256, False)) for _ in range(4)]
            at_ties = list(inputs_at_ties(self._on_tensorflow, prober))
            self._unusual += [*self._bright, *map(self.case, at_ties)]
            self._tied = [self.case(feeds) for feeds in at_ties if self._is_tied(feeds)]

    @property
    def cases(self) -> list[Case]:
        return [*self.ordinary, *self._unusual]

    def case(self, feeds: Feeds) -> Case:
        values = self.engine_values(feeds)
        try:
            return Case(feeds, values, self._on_tensorflow(feeds))
        except SigserveError:
            return Case(feeds, values, None)

    def engine_values(self, feeds: Feeds) -> list[Array]:
        return [feeds[name] for name in self._prober.shapes]

    def run(self, guarded: Guarded, case: Case) -> list[Array] | None:
        """The outputs with the engine at work; None where TensorFlow would answer."""
        return guarded(case.values)

    def _extremes(self) -> Iterator[Feeds]:
        prober, random = self._prober, self._prober.random
        many = 64 if sum(value.size for value in prober.example.values()) <= _FEW_VALUES else 1
        kinds: list[Iterable[Feeds]] = [
            prober.filled(2, np.zeros),
            prober.filled(2, lambda shape: random.normal(size=shape).clip(-4, 4)),
            prober.filled(2, lambda shape: random.integers(0, 8, shape)),
            prober.filled(2, lambda shape: random.integers(0, 256, shape)),
            # Round numbers, which land on thresholds and ties, and switch whole layers off.
            prober.filled(many, lambda shape: random.integers(-16, 16, shape) / 2),
            prober.filled(many, lambda shape: random.choice([-250, -100, -1, 0, 1, 10, 25.5, 100], shape)),
            prober.filled(1, lambda shape: random.uniform(-1e6, 1e6, shape)),
            *(
                prober.spiked(1, value)
                for value in (-1, -200, 5000, 1e6, 1e12, math.nan, math.inf, -math.inf)
            ),
        ]
        for kind in kinds:
            yield from itertools.islice(kind, _MOST_PROBES_OF_A_KIND)
        for rows in (1, 3):
            yield from prober.unusual(rows)

    def verified_shapes(self) -> list[list[list[int]]]:
        cases = (case for case in self.cases if case.expected is not None and case.values)
        found = {tuple(value.shape[1:] for value in case.values) for case in cases}
        return [list(map(list, shapes)) for shapes in sorted(found)]

    def admit(self, backend: Backend) -> tuple[Guarded, float]:
        """The engine behind its guard, and its largest error on ordinary inputs. Raises Refused."""
        guarded = Guarded(backend, self.shapes, BOUNDS[-1])
        for case in self.cases:
            if complaint := self.check(guarded, case):
                smaller = [b for b in BOUNDS if not all(is_within(value, b) for value in case.values)]
                if not smaller:
                    raise Refused(f"It gave {complaint}.")
                guarded.bound = smaller[-1]
        for case in self._tied:  # a converter can lose the flags, and still give the right outputs
            if self._answer(guarded, case) is not None:
                raise Refused(UNNOTICED_TIE)
        answered = self._answers(guarded, self.ordinary)
        # Values below 1 may be all but black to a model of pixels, whose classes then tie.
        if not answered and self._has_ties:
            others = self._answers(guarded, self._bright)
            answered = others if 2 * len(others) >= len(self._bright) else []
        if not answered:
            first = backend(self.ordinary[0].values)  # for its own words, if it fails
            if first and self._has_ties and first[-1].all():
                raise Refused("Every ordinary input lay near a tie or a threshold, where TensorFlow answers.")
            raise Refused("It agreed with TensorFlow on no ordinary input.")
        for index in range(len(self._fetches)):
            wanted = [expected[index] for expected, _ in answered]
            given = [found[index] for _, found in answered]
            largest = tolerance.largest_error(wanted, list(map(np.zeros_like, wanted)))
            if (error := tolerance.largest_error(wanted, given)) > _SHARE_OF_LARGEST * largest:
                raise Refused(f"It was off by {error:.2g} on an output that reaches only {largest:.2g}.")
        return guarded, max(tolerance.largest_error(*pair) for pair in answered)

    def check(self, guarded: Guarded, case: Case) -> str:
        """How the engine's answer differs, if it gives one."""
        found = self._answer(guarded, case)
        if found is None:
            return ""
        if case.expected is None:
            raise Refused(
                "It gave numbers for an input that TensorFlow refuses, such as an index out of range."
            )
        return tolerance.disagreement_on(self._on_tensorflow, case.feeds, case.expected, found)

    def _answers(self, guarded: Guarded, cases: Sequence[Case]) -> list[tuple[list[Array], list[Array]]]:
        """TensorFlow's outputs and the engine's, for the cases that both answer."""
        return [
            (case.expected, found)
            for case in cases
            if case.expected is not None and (found := self._answer(guarded, case)) is not None
        ]

    def _answer(self, guarded: Guarded, case: Case) -> list[Array] | None:
        found = self.run(guarded, case)
        if found is None or not self._has_ties:
            return found
        if found[-1].all():
            return None
        return found[:-1] if case.expected is None else apart_from_ties(case.expected, found)

    def _is_tied(self, feeds: Feeds) -> bool:
        try:
            return bool((self._reference.run(feeds, (*self._fetches, NEAR_TIES))[-1] > 0).all())
        except SigserveError:
            return False

    def _on_tensorflow(self, feeds: Feeds) -> list[Array]:
        return self._reference.run(feeds, self._fetches)
