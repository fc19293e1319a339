"""One shadow call: which versions it runs on, and what its outcome adds to the evidence."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from sigserve.errors import SigserveError
from sigserve.serving.raw_input.fitting import bytes_in
from sigserve.serving.rollouts.evidence import Answers
from sigserve.serving.rollouts.replay import Named, Sample
from sigserve.serving.versions.servable import Servable
from sigserve.text import quoted

if TYPE_CHECKING:
    from sigserve.serving.rollouts.canary import Canary

_ALL_TIMED_UP_TO, _TIMED_ONE_IN = 30, 5
_GATHERING_SECONDS, _GATHERED_BYTES, _MOST_GATHERED = 0.1, 2**14, 128


class Outcome(NamedTuple):
    """What the other version made of a sample."""

    sample: Sample
    outputs: Named | str
    """Or else its error."""
    seconds: dict[Servable, float]

    @property
    def answers(self) -> Answers | None:
        sample, outputs = self.sample, self.outputs
        if sample.outputs is None or isinstance(outputs, str):
            return None
        if sample.by_new:
            return Answers(sample, old=outputs, new=sample.outputs)
        return Answers(sample, old=sample.outputs, new=outputs)


class ShadowCalls:
    """Those of one canary. Only `attempt` may be called off the event loop."""

    def __init__(self, canary: Canary) -> None:
        self._canary, self._evidence = canary, canary.evidence
        self._turns = 0
        self.is_settled = False
        """Whether both versions have their final engines."""
        self._gathered: list[Answers] = []
        self._gathered_bytes = 0

    def other(self, sample: Sample) -> Servable:
        return self._canary.old if sample.by_new else self._canary.new

    def versions_for(self, sample: Sample) -> list[Servable]:
        """Now and then the version that answered runs again, so that both are timed under like conditions."""
        canary = self._canary
        if not self.is_settled and canary.is_settled:
            self.is_settled, self._turns = True, 0
        self._turns += 1
        is_due = self._turns <= _ALL_TIMED_UP_TO or self._turns % _TIMED_ONE_IN == 0
        if is_due and canary.times_in_pairs and sample.outputs is not None and canary.is_resident:
            return [canary.old, canary.new] if self._turns % 2 else [canary.new, canary.old]
        return [self.other(sample)]

    def attempt(
        self, sample: Sample, versions: list[Servable], run: Callable[[Servable, Sample], Named | None]
    ) -> Outcome | None:
        """None if `run` declines."""
        outputs: Named | str = ""
        seconds = {}
        for servable in versions:
            started = perf_counter()
            try:
                found: Named | str | None = run(servable, sample)
                seconds[servable] = perf_counter() - started
            except Exception as error:
                found = error.message if isinstance(error, SigserveError) else repr(error)
            if found is None:
                return None
            if servable is self.other(sample):
                outputs = found
        is_answer_of_new = not sample.by_new and not isinstance(outputs, str)
        if is_answer_of_new and sample.outputs and (lost := sample.outputs.keys() - outputs):
            outputs = f"Version {self._canary.new.version} has no output {quoted(sorted(lost))}."
        return Outcome(sample, outputs, seconds)

    def count(self, outcome: Outcome) -> None:
        """Its errors and times. Its answers are compared apart from that."""
        evidence, (sample, outputs, seconds) = self._evidence, outcome
        if not sample.by_new:
            evidence.count("new_calls")
            if isinstance(outputs, str):
                evidence.count_error(sample, outputs)
        elif sample.outputs is None and not isinstance(outputs, str):
            evidence.count("new_calls")
            evidence.count_error(sample, "The new version refused this request, which the old one answers.")
        if len(seconds) == 2 or not self._canary.times_in_pairs:
            for servable, taken in seconds.items():
                evidence.time(servable.version_text, taken, self.is_settled)

    def compare_soon(self, answers: Answers) -> None:
        """For small answers, many of which cost little more to compare than one."""
        if not self._gathered:
            asyncio.get_running_loop().call_later(_GATHERING_SECONDS, self._compare_gathered)
        self._gathered.append(answers)
        self._gathered_bytes += bytes_in(answers.new)
        if self._gathered_bytes > _GATHERED_BYTES or len(self._gathered) >= _MOST_GATHERED:
            self._compare_gathered()

    def _compare_gathered(self) -> None:
        gathered, self._gathered, self._gathered_bytes = self._gathered, [], 0
        self._evidence.add(self._evidence.compare(gathered))
