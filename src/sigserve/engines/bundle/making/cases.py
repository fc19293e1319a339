"""The requests that a build is verified on: ordinary ones, and one kind of unusual one after another."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Literal

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.engines import names
from sigserve.engines.runner import Runner
from sigserve.errors import Code, SigserveError
from sigserve.model.signature import Signature
from sigserve.probing import variations
from sigserve.probing.probes import Feeds, fetches_of
from sigserve.probing.variations import Draw, Shapes, resized, with_rows
from sigserve.system.subprocess_calls import announce_stage

Kind = Literal["ordinary", "float", "integer", "non-finite", "short", "empty", "unequal", "misshapen"]
MAGNITUDES = (8.0, 256.0, 5000.0, 1e6, 2.0**31 - 1, 1e12, 1e30)
SHORT_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
CALL_SECONDS = 20.0
_LEAST_SECONDS = 1.0
_MOST_VARIED_INPUTS = 24
_FEW_VALUES = 100
_MOST_GROWTH = 500_000
_ODD_STRINGS = (b"", b" ", "Ünïcode ✓ 語".encode(), b"Two  WORDS, and: more!", b"-1", b"7", b"x" * 300)
_STRUCTURE = re.compile(r"(.*[/_])?(indices|dense_shape|row_splits_\d+)")


@dataclass
class Case:
    """A request, and TensorFlow's response to it."""

    kind: Kind
    feeds: Feeds
    level: float = 0
    """The magnitude or the length that it tries."""
    expected: list[Array] | None = None
    error: str = ""


def _size_of(case: Case) -> int:
    return sum(output.size for output in case.expected or ())


class CaseMaker:
    """Varies requests that TensorFlow took, and asks it for its response to each."""

    def __init__(
        self, reference: Runner, signature: Signature, words: Sequence[bytes], fatal: Collection[str]
    ) -> None:
        """`words` are strings that the model may know. `fatal` has the stages that ended earlier attempts."""
        self._fatal = fatal
        self._reference, self._fetches = reference, fetches_of(signature)
        self._words = arrays.strings([*words, *_ODD_STRINGS], [-1])
        self._random = np.random.default_rng(0)
        self.seconds = CALL_SECONDS
        """How long a call may take, where its values can prolong a loop."""
        self.undecided: Callable[[Sequence[Array]], Collection[int]] = lambda inputs: ()
        """The places of the outputs that depend on a tie between boxes. Freezing sets it."""
        # The parts of a sparse or ragged value have to fit each other, so only its values are varied.
        inputs = signature.dense_inputs
        has_values = any(key.endswith("values") for key in inputs)
        self.structure = {
            spec.tensor for key, spec in inputs.items() if has_values and _STRUCTURE.fullmatch(key)
        }

    def run(self, feeds: Feeds) -> list[Array]:
        return self._reference.run(feeds, self._fetches, self.seconds)

    def case(self, kind: Kind, feeds: Feeds, level: float = 0) -> Case:
        """It has neither an answer nor an error if TensorFlow ran out of time or memory, or crashed."""
        stage = f"{kind} {level:g}" if level else kind
        if stage in self._fatal:
            return Case(kind, feeds, level)
        announce_stage(names.TENSORFLOW if kind == "ordinary" else stage)
        try:
            return Case(kind, feeds, level, self.run(feeds))
        except SigserveError as error:
            is_verdict = error.code not in (Code.DEADLINE_EXCEEDED, Code.RESOURCE_EXHAUSTED, Code.CANCELLED)
            return Case(kind, feeds, level, error=error.message if is_verdict else "")
        finally:
            announce_stage(names.TENSORFLOW)

    def all_cases(self, taken: Sequence[Feeds], shapes: Shapes) -> list[Case]:
        base = taken[0] if self.structure else with_rows(taken[0], shapes, 2)
        if self.case("ordinary", base).expected is None:
            base = taken[0]
        started = perf_counter()
        cases = [self.case("ordinary", feeds) for feeds in taken]
        self.seconds = min(CALL_SECONDS, _LEAST_SECONDS + 100 * (perf_counter() - started))
        for name in [name for name in base if name not in self.structure][:_MOST_VARIED_INPUTS]:
            cases += self._other_values(base, name, shapes)
        if self.structure:
            cases += self._other_structures(base)
        else:
            cases += self._other_sizes(base, shapes)
        return [case for case in cases if case.expected is not None or case.error]

    def varied(self, feeds: Feeds) -> dict[str, Array]:
        """The same values in another order, so that no two rows are alike."""
        shuffled = {name: self._random.permutation(value.ravel()) for name, value in feeds.items()}
        for value in shuffled.values():
            if value.dtype.kind == "f":
                value *= self._random.uniform(0.5, 1, value.shape).astype(value.dtype)
        return {name: shuffled[name].reshape(value.shape) for name, value in feeds.items()}

    def _other_values(self, base: Feeds, name: str, shapes: Shapes) -> Iterator[Case]:
        value, random = base[name], self._random
        is_small = not self.structure and sum(each.size for each in base.values()) <= _FEW_VALUES
        many = with_rows(base, shapes, 64) if is_small else base

        def filled(feeds: Feeds, draw: Draw) -> Feeds:
            return variations.filled(feeds, name, draw)

        def spiked(number: float) -> Feeds:
            return variations.spiked(base, name, number, int(random.integers(value.size)))

        if not value.size:
            return
        if value.dtype.kind == "O":
            for feeds in (base, base, many, many):
                yield self.case("ordinary", filled(feeds, partial(random.choice, self._words)))
        elif value.dtype.kind == "b":
            for share in (0, 0.5, 1):
                yield self.case("ordinary", filled(base, partial(random.binomial, 1, share)))
        elif value.dtype.kind in "fiu":
            kind: Kind = "float" if value.dtype.kind == "f" else "integer"
            yield self.case(kind, filled(base, np.zeros), 0)
            plain = self.case("ordinary", base)
            yield self.case(kind, spiked(-1), 8)
            for draw, magnitude, needs_many_rows in variations.everyday_fillings(random):
                yield self.case(kind, filled(many if needs_many_rows else base, draw), magnitude)
            for magnitude in MAGNITUDES[1:]:
                yield self.case(kind, spiked(magnitude * -0.8), magnitude)
                yield (large := self.case(kind, spiked(magnitude * 0.99), magnitude))
                if large.expected is None and not large.error:  # larger values would take longer still
                    return
                # A count of each id is as long as the largest id, and would soon take gigabytes.
                if _size_of(large) - _size_of(plain) > _MOST_GROWTH:
                    break
                yield self.case(kind, filled(many, partial(random.uniform, -magnitude, magnitude)), magnitude)
            else:
                yield self.case(kind, spiked(2**32 + 1), 1e12)  # it is 1 where a converter has narrowed it
            for _, feeds in variations.non_finite(base, name, random) if kind == "float" else ():
                yield self.case("non-finite", feeds)

    def _other_sizes(self, base: Feeds, shapes: Shapes) -> Iterator[Case]:
        def lengths(size: int, only: str | None = None, more: int = 0) -> Feeds:
            """With each free size but the rows set to `size`, or else made longer by `more`."""
            feeds = dict(base)
            for name in [only] if only else base:
                free = [axis and wanted < 0 for axis, wanted in enumerate(shapes[name])]
                own = zip(base[name].shape, free, strict=True)
                shape = [(now + more if more else size) if is_free else now for now, is_free in own]
                feeds[name] = resized(base[name], shape)
            return self.varied(feeds)

        with_batch = [name for name in base if shapes[name][:1] == (-1,)]
        elastic = [name for name in base if -1 in shapes[name][1:]]
        for rows in (1, 3, 17) if with_batch else ():
            yield self.case("ordinary", self.varied(with_rows(base, shapes, rows)))
        if with_batch:
            yield self.case("empty", with_rows(base, shapes, 0))
        if elastic:
            longest = max(max(base[name].shape[1:]) for name in elastic)
            yield from (self.case("short", lengths(size), size) for size in SHORT_LENGTHS if size <= longest)
            yield from (self.case("ordinary", lengths(0, more=more)) for more in (1, 2, 3, 32, 129))
            yield self.case("empty", lengths(0))
        for name in with_batch[:_MOST_VARIED_INPUTS] if len(with_batch) > 1 else ():
            for rows in (1, 3):
                yield self.case("unequal", {**base, **with_rows({name: base[name]}, shapes, rows)})
        for name in elastic[:_MOST_VARIED_INPUTS] if len(elastic) > 1 else ():
            yield self.case("unequal", lengths(1, name))
            yield self.case("unequal", lengths(0, name, more=1))

    def _other_structures(self, base: Feeds) -> Iterator[Case]:
        """Places outside a sparse or ragged value, which TensorFlow mostly refuses."""
        for name in sorted(self.structure):
            for number in (-1, 5000) if base[name].size else ():
                yield self.case("integer", variations.spiked(base, name, number, -1), max(number, 8))
