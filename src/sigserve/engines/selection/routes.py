"""Which engine takes a call of a signature, by its number of rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sigserve.engines.engine import Backend
from sigserve.engines.selection.guard import Guarded
from sigserve.engines.selection.plan import Candidate, SignaturePlan
from sigserve.engines.splitting.stages import AroundCore
from sigserve.engines.ties.flags import NEAR_TIES
from sigserve.model.signature import Signature
from sigserve.probing.probes import Feeds, fetches_of

# A split call that falls back has been parsed twice. While most do, only some calls try the engine.
_MANY_MISSES = 16
_ONE_CALL_IN = 8


class Tier(NamedTuple):
    """A fast engine behind its guard."""

    engine: str
    guarded: Guarded


@dataclass
class Route:
    """How one signature runs."""

    inputs: tuple[str, ...]
    fetches: tuple[str, ...]
    tiers: list[tuple[int, Tier | None]]
    """The fewest rows that each takes, in falling order. None stands for TensorFlow."""
    checked_shapes: set[tuple[tuple[int, ...], ...]] | None
    """Of the engine's inputs. None if only the number of rows can vary."""
    around: AroundCore | None
    """What TensorFlow runs, if the engines have only the numeric core."""
    refuses_ties: bool
    """There is one output more than `fetches`, NEAR_TIES, and a call that it flags falls back."""
    misses: int = 0
    """How many more of the recent calls fell back than did not."""
    _passed_over: int = 0

    def tier_for(self, feeds: Feeds) -> Tier | None:
        if self.misses >= _MANY_MISSES:
            self._passed_over += 1
            if self._passed_over % _ONE_CALL_IN:
                return None
        first = feeds[self.inputs[0]]
        rows = len(first) if first.ndim else 1
        for fewest, tier in self.tiers:
            if rows >= fewest:
                return tier
        return None

    def count_miss(self) -> None:
        if self.around:
            self.misses = min(self.misses + 1, _MANY_MISSES)


def routes_for(
    signature: Signature,
    plan: SignaturePlan,
    loaded: Sequence[tuple[int, Candidate, Backend | None]],
    around: AroundCore | None,
) -> list[Route]:
    """A joined call asks for NEAR_TIES and deals with ties itself, so it has a route of its own."""
    inputs, fetches = tuple(spec.tensor for spec in signature.dense_inputs.values()), fetches_of(signature)
    verified = {tuple(map(tuple, shapes)) for shapes in plan.verified}
    checked = verified if any(-1 in shape[1:] for shape in plan.shapes) else None
    tiers = [
        (fewest, Tier(each.engine, Guarded(backend, plan.shapes, each.bound)) if backend else None)
        for fewest, each, backend in loaded
    ]
    routes = [Route(inputs, fetches, tiers, checked, around, refuses_ties=plan.has_ties)]
    if plan.has_ties:
        routes.append(Route(inputs, (*fetches, NEAR_TIES), tiers, checked, around, refuses_ties=False))
    return routes
