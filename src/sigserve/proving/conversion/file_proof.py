"""Compare a converted file with TensorFlow on valid requests, and say what that showed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from sigserve.errors import ModelError
from sigserve.probing import agreement, tolerance
from sigserve.proving.conversion.cases import Case, Cases, Values
from sigserve.proving.conversion.judge import Judge, largest_value
from sigserve.proving.conversion.stock_runtimes import Failure, StockFile
from sigserve.proving.proof import Proof, has_values
from sigserve.text import count, quoted

# An output counts as random if one of so many more calls gives another answer.
_REPEATS = 20
_RANDOM_CASES = 2


class Disagreement(ModelError):
    """The file fails on a request that TensorFlow answers, or answers it otherwise."""

    def __init__(self, case: Case, what: str, keys: Sequence[str], has_failed: bool = False) -> None:
        """`keys` has the outputs that were compared."""
        super().__init__(f"On {case.describe()}, the converted model {what}.")
        self.case, self.keys, self.has_failed = case, keys, has_failed


def random_outputs(cases: Cases) -> list[str]:
    example = cases.example
    repeats = [cases.answer(example.inputs) for _ in range(_REPEATS)]
    return [
        key
        for key, first in example.expected.items()
        if not all(agreement.difference(first, again[key]).same for again in repeats)
    ]


class FileProver:
    """Goes through the requests for one file."""

    def __init__(
        self,
        cases: Cases,
        file: StockFile,
        random: Sequence[str],
        is_degenerate: Callable[[Values], bool],
        undecided: Callable[[Values], Sequence[str]] = lambda inputs: (),
    ) -> None:
        """`random` has the keys of the random outputs. `is_degenerate` is that of `InnerValues`.

        `undecided` gives the keys of the outputs that depend on a tie between boxes.
        """
        self._undecided = undecided
        self._cases, self._file, self._random, self._is_degenerate = cases, file, random, is_degenerate
        self.judge = Judge(cases, [key for key in cases.signature.dense_outputs if key not in random])
        self._agreed: list[Case] = []
        self._largest = self._largest_of_wide = 0.0
        self._ties = 0
        self._rounded: list[float] = []
        self.outside: list[Case] = []
        """Made-up requests that turned out to be bad input, and on which the two differ."""

    def prove(self, chosen: Sequence[Case], zeros: Sequence[Case]) -> Proof:
        """`zeros` must agree too, but prove nothing. Raises Disagreement."""
        for case in chosen:
            self._check(case)
        for case in zeros:
            self._check(case, counts=False)
        # A converter can leave the state of a recurrent layer behind for the next call.
        self._check(self._cases.example, counts=False)
        for case in chosen[:_RANDOM_CASES]:
            self._check_draws(case)
        if self._ties > len(self._agreed):
            raise ModelError(
                "Most made-up requests lie on a tie or a threshold of the model, where the converted model "
                "answers otherwise than TensorFlow. Give real ones with --request FILE."
            )
        if not any(has_values(value) for case in self._agreed for value in case.expected.values()):
            raise ModelError(
                "The model's answers are all empty or NaN, which proves nothing. "
                "Give a real request with --request FILE."
            )
        key = self._cases.signature.key
        return Proof(signature=key, result="same", detail=self._detail(), largest_difference=self._largest)

    def _check(self, case: Case, counts: bool = True) -> None:
        try:
            found = self._file(case.inputs)
        except Failure as error:
            if not self._is_bad_input(case, has_failed=True):
                raise Disagreement(case, error.message, self.judge.keys, has_failed=True) from error
            self.outside += [case] * counts
            return
        judge = self.judge
        complaint = judge.complaint(case, found)
        if not complaint and case.kind != "wide":
            complaint = judge.complaint_of_tiny(case, found)
        if not complaint:
            self._agreed += [case] * counts
            if case.kind == "wide":
                scale = max(1.0, *map(largest_value, case.expected.values()))
                self._largest_of_wide = max(self._largest_of_wide, self._error(case, found) / scale)
            else:
                self._largest = max(self._largest, self._error(case, found))
        elif judge.is_rounding(case, found):
            self._agreed += [case] * counts
            self._rounded += [self._error(case, found)] * counts
        elif judge.is_tie(case, found) or self._is_tie_of_boxes(case, found):
            self._ties += counts
        elif self._is_bad_input(case, has_failed=False):
            self.outside += [case] * counts
        else:
            raise Disagreement(case, f"disagrees with TensorFlow: {complaint}", judge.keys)

    def _is_tie_of_boxes(self, case: Case, found: Values) -> bool:
        """Only the outputs that depend on such a tie are excused."""
        excused = {key: case.expected[key] for key in self._undecided(case.inputs)}
        return bool(excused) and not self.judge.complaint(case, {**found, **excused})

    def _error(self, case: Case, found: Values) -> float:
        keys = self.judge.keys
        return tolerance.largest_error([case.expected[key] for key in keys], [found[key] for key in keys])

    def _is_bad_input(self, case: Case, has_failed: bool) -> bool:
        """A made-up value may lie outside what an op is defined for, as a negative one does for a root."""
        if case.kind != "wide":
            return False
        # A refusal is no wrong number. But a size that the signature leaves open has to work.
        agreed_sizes = {_sizes(each) for each in self._agreed}
        if has_failed and _sizes(case) in agreed_sizes:
            return True
        floats = [value for value in case.expected.values() if value.dtype.kind == "f"]
        return not all(np.isfinite(value).all() for value in floats) or self._is_degenerate(case.inputs)

    def _check_draws(self, case: Case) -> None:
        for key in self._random:
            draws = agreement.in_distribution(
                lambda: self._cases.answer(case.inputs), lambda: self._file(case.inputs), key
            )
            if not draws.same:
                raise ModelError(
                    f"On {case.describe()}, the converted model disagrees with TensorFlow in output "
                    f"{quoted([key])}: {draws.detail}."
                )

    def _detail(self) -> str:
        given = sum(case.kind == "given" for case in self._agreed)
        requests = count(len(self._agreed) - given, "made-up request")
        if given:
            requests = f"{given:,} of your requests and {requests}"
        largest = f"largest difference {self._largest:.2g}"
        if self._largest_of_wide > self._largest:
            largest += f", and a relative {self._largest_of_wide:.2g} on wider inputs"
        sentences = [
            f"It gives TensorFlow's answers in {self._file.runtime} "
            f"({largest}), on {requests}{self._sizes_tried()}."
        ]
        if self._random:
            sentences.append(f"{quoted(self._random)} is random, and agrees in mean and spread.")
        if self._rounded:
            reason = "as TensorFlow's own answer does if the input changes in its last digits"
            if self.judge.coarse_type:
                reason = f"since the model itself computes in {self.judge.coarse_type}"
            rounded = count(len(self._rounded), "request")
            sentences.append(f"On {rounded} it differs by up to {max(self._rounded):.2g}, {reason}.")
        if self._ties:
            sentences.append(
                f"On {count(self._ties, 'further request')}, rows that lie on a tie or a threshold fall to "
                "the other side."
            )
        return " ".join(sentences)

    def _sizes_tried(self) -> str:
        rows: set[int] = set()
        lengths: set[int] = set()
        for case in self._agreed:
            for key, spec in self._cases.signature.inputs.items():
                if spec.parts:
                    continue
                sizes = case.inputs[key].shape
                rows.update(sizes[:1] if not spec.shape or spec.shape[0] < 0 else ())
                free = zip(sizes[1:], (spec.shape or ())[1:], strict=False)
                lengths.update(size for size, declared in free if declared < 0)
        ranges = [
            f"{name} from {min(sizes):,} to {max(sizes):,}"
            for name, sizes in (("batches", rows), ("lengths", lengths))
            if len(sizes) > 1
        ]
        return f", with {' and '.join(ranges)}" if ranges else ""


def _sizes(case: Case) -> tuple[tuple[int, ...], ...]:
    return tuple(value.shape for value in case.inputs.values())
