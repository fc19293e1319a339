"""A new version beside the old one: which of them answers a request, and which requests run on both."""

from __future__ import annotations

import functools
import logging
import math
import random
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import TYPE_CHECKING, ParamSpec

from sigserve.analysis import purity
from sigserve.codecs.arrays import Array
from sigserve.errors import Code
from sigserve.formats.rollout_plan import Plan
from sigserve.model.changes import changes
from sigserve.model.signature import Signature
from sigserve.serving.caller import Caller
from sigserve.serving.raw_input.served_recipe import ServedRecipe
from sigserve.serving.rollouts import replay
from sigserve.serving.rollouts.evidence import Evidence, labels_of
from sigserve.serving.rollouts.replay import Named, Sample
from sigserve.serving.rollouts.shadows import Shadows
from sigserve.serving.scheduling.batch_arrays import Feeds
from sigserve.serving.versions.servable import Fetches, Servable

if TYPE_CHECKING:
    from sigserve.serving.service import Service

log = logging.getLogger("sigserve")
Arguments = ParamSpec("Arguments")
_MODEL_FAULTS = {Code.INTERNAL, Code.UNKNOWN, Code.DATA_LOSS}
# These are the new version's fault only while the old one has none, since load or a caller may cause them.
_OVERLOADS = {Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.RESOURCE_EXHAUSTED}
_CALM_SECONDS = 5.0
_MOST_BREAKS_SHOWN = 5


def _harmless(sampling: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """For what runs before a caller has its answer. A sample that cannot be taken must not cost it that."""

    @functools.wraps(sampling)
    def guarded(*arguments: Arguments.args, **named: Arguments.kwargs) -> None:
        try:
            sampling(*arguments, **named)
        except Exception:
            log.debug("A request could not be shadowed.", exc_info=True)

    return guarded


class Canary:
    """For one pair of loaded versions in one worker. It sees no request that names a version or label."""

    def __init__(self, service: Service, old: Servable, new: Servable, plan: Plan, run: int) -> None:
        self.old, self.new, self.plan, self.run = old, new, plan, run
        self.labels = labels_of(old.name, old.version, new.version, run)
        self.evidence = Evidence(service.metrics, self.labels, plan)
        self.started = monotonic()
        self.seen = 0
        """The requests that have ended."""
        self.header = plan.sticky.encode()
        self._salt = f"{new.name} {new.version} ".encode(errors="replace")  # so that callers take turns

        differences = changes(_working(old), _working(new))
        self.breaks = [text for is_breaking, text in differences if is_breaking][:_MOST_BREAKS_SHOWN]
        has_state = purity.holds_state(old.model) or purity.holds_state(new.model)
        self.is_held = has_state and not plan.allow_state
        self.split = 0.0 if self.is_held or self.breaks else plan.split
        self.shadow = 0.0 if self.is_held else plan.shadow
        self.times_in_pairs = bool(self.shadow) and not has_state
        self.majority = new if self.split > 0.5 else old

        self._shadows = Shadows(service, self)
        self._until_sample = self._gap()
        self._old_overloaded_at = -math.inf
        self._signatures: dict[object, Signature | None] = {}

    @property
    def is_settled(self) -> bool:
        return self.old.runner.status.is_settled and self.new.runner.status.is_settled

    @property
    def is_resident(self) -> bool:
        return self.old.runner.is_resident and self.new.runner.is_resident

    def notes(self) -> Iterator[str]:
        """Where the plan is not followed, and why."""
        if self.is_held:
            yield (
                "The model holds state, which each version has its own copy of, so it is neither shadowed "
                "nor split. Promote the new version, or add allow_state=true."
            )
        if self.breaks:
            yield (
                f"Version {self.new.version} would break callers, so it answers none of them until you "
                f"promote it. {' '.join(self.breaks)}"
            )
        if self.shadow and not self.is_resident:
            yield "A version is not in memory, and no shadow call loads it. Raise --max-memory."

    def close(self) -> None:
        self.shadow, self._until_sample = 0.0, math.inf
        self._shadows.clear()
        del self._shadows  # it refers back, which would keep both models until the cycle collector comes

    def choose(self, caller: Caller | None) -> Servable:
        """Raising the split only ever moves sticky callers from the old version to the new one."""
        draw = caller.draw(self.header, self._salt) if caller else random.random()
        return self.new if draw < self.split else self.old

    def may_join(self, servable: Servable) -> bool:
        """A fast path is for one version. Where callers' own latencies are compared, it would favour that."""
        return not self.split or (servable is self.majority and self.times_in_pairs)

    def count(self, servable: Servable, code: Code, seconds: float, requests: int = 1) -> None:
        """Requests that have ended."""
        self.seen += requests
        is_new = servable is self.new
        if code is Code.OK:
            self.evidence.count("new_answers" if is_new else "old_answers", requests)
            if not self.times_in_pairs:
                self.evidence.time(servable.version_text, seconds, self.is_settled)
        is_fault = code in _MODEL_FAULTS
        if code in _OVERLOADS:
            if not is_new:
                self._old_overloaded_at = monotonic()
            is_fault = monotonic() - self._old_overloaded_at > _CALM_SECONDS
        if is_new and (code is Code.OK or is_fault):
            self.evidence.count("new_calls", requests)
            if is_fault:
                self.evidence.count("new_errors", requests)

    @_harmless
    def ran(
        self, servable: Servable, feeds: Feeds, fetches: Fetches, results: list[Array], requests: int = 1
    ) -> None:
        """One call has answered so many requests, each with as many rows."""
        for index in self._sampled(requests):
            if requests == 1:
                self._add_tensors(servable, feeds, fetches, [result.copy() for result in results])
            else:
                own = {name: _part(value, index, requests) for name, value in feeds.items()}
                self._add_tensors(servable, own, fetches, [_part(each, index, requests) for each in results])

    @_harmless
    def ran_recipe(self, servable: Servable, recipe: ServedRecipe, inputs: Named, outputs: Named) -> None:
        for _ in self._sampled(1):
            copies = {name: value.copy() for name, value in outputs.items()}  # a hook may change them
            self._shadows.add(Sample(servable is self.new, recipe.signature.key, inputs, copies, recipe))

    @_harmless
    def refused(self, servable: Servable, feeds: Feeds, fetches: Fetches) -> None:
        """The model found fault with a request. Only the old version can tell whose fault that is."""
        if self._is_worth_asking(servable):
            self._add_tensors(servable, feeds, fetches, None)

    @_harmless
    def refused_recipe(self, servable: Servable, recipe: ServedRecipe, inputs: Named) -> None:
        if self._is_worth_asking(servable):
            self._shadows.add(Sample(True, recipe.signature.key, inputs, None, recipe))

    def _is_worth_asking(self, servable: Servable) -> bool:
        if servable is not self.new:
            return False
        if not self.times_in_pairs:  # the old version may not be run for it, so the doubt counts against it
            self.evidence.count("new_calls")
            self.evidence.count("new_errors")
        return self.times_in_pairs and bool(self.shadow) and self._shadows.has_room()

    def _gap(self) -> float:
        """How many requests pass before the next sample. Drawing that once spares each of them a draw."""
        if self.shadow in (0, 1):
            return 0 if self.shadow else math.inf
        return math.log(1 - random.random()) // math.log1p(-self.shadow)

    def _sampled(self, requests: int) -> Sequence[int]:
        """Which of the next requests are to be shadowed."""
        chosen = []
        while self._until_sample < requests:
            if self._shadows.has_room():
                chosen.append(int(self._until_sample))
            self._until_sample += 1 + self._gap()
        self._until_sample -= requests
        return chosen

    def _add_tensors(
        self, servable: Servable, feeds: Feeds, fetches: Fetches, results: list[Array] | None
    ) -> None:
        key = (servable.version, tuple(feeds), fetches)
        signature = self._signatures.get(key) or replay.signature_called(servable, feeds, fetches)
        if signature is None:
            return
        if fetches == servable.fetches[signature.key]:
            self._signatures[key] = signature
        inputs = {name: feeds[spec.tensor] for name, spec in signature.dense_inputs.items()}
        outputs = None
        if results is not None:
            fetched = dict(zip(fetches, results, strict=True))
            specs = signature.dense_outputs.items()
            outputs = {name: fetched[spec.tensor] for name, spec in specs if spec.tensor in fetched}
        self._shadows.add(Sample(servable is self.new, signature.key, inputs, outputs))


def _working(servable: Servable) -> dict[str, Signature]:
    return {
        key: each for key, each in servable.offered.items() if key not in servable.model.broken_signatures
    }


def _part(joined: Array, index: int, requests: int) -> Array:
    rows = len(joined) // requests
    return joined[index * rows : (index + 1) * rows].copy()
