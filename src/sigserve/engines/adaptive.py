"""A runner that uses the fastest engine that has agreed with TensorFlow, and TensorFlow for all else."""

from __future__ import annotations

import functools
import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import NamedTuple, cast

from sigserve.codecs.arrays import Array
from sigserve.engines import names
from sigserve.engines.engine import Backend, OutOfDeviceMemory
from sigserve.engines.gpu.finding import Gpu
from sigserve.engines.runner import Runner
from sigserve.engines.selection import backends
from sigserve.engines.selection.plan import Candidate, SignaturePlan
from sigserve.engines.selection.planner import Planned, Planner
from sigserve.engines.selection.routes import Route, Tier, routes_for
from sigserve.engines.splitting.stages import AroundCore, Session, Split
from sigserve.engines.ties.flags import NEAR_TIES, apart_from_ties
from sigserve.errors import Code, InputError, ModelError, SigserveError
from sigserve.model.model import Model
from sigserve.probing import tolerance
from sigserve.probing.probes import Feeds
from sigserve.system import cache
from sigserve.text import one_line, shorten

log = logging.getLogger("sigserve")
# Loading TensorFlow takes a processor for a while, which the first requests should not have to share.
REFERENCE_DELAY = 2.0
# Beside a longer call, TensorFlow's C library is no slower than its Python package, which takes more memory.
_SHORT_CALL = 0.0004
_FIRST_CHECKS = 3
_SHORTEST_PAUSE = 1.0
_PAUSE_FOR_EACH_SECOND_SPENT = 100
_MOST_CHECKED_SHAPES = 4096
_MOST_LOOKUPS = 256
_checker = ThreadPoolExecutor(1, "sigserve-check")


class EngineStatus(NamedTuple):
    """Which engine runs a model, as `/status` reports it."""

    name: str = names.TENSORFLOW
    speed_up: float = 1.0
    note: str = ""
    is_settled: bool = True
    """False while other engines are still being tried."""
    device: str = names.CPU
    device_name: str = ""
    batch_rows: Mapping[str, int] = {}
    """For each signature that runs on a GPU, the batch size that was best there."""


class AdaptiveRunner:
    """Routes each call to a fast engine or to TensorFlow, and keeps checking one against the other."""

    is_resident = True

    def __init__(
        self, model: Model, open_reference: Callable[[bool], Runner], planner: Planner | None
    ) -> None:
        """`open_reference` is told whether TensorFlow will be busy with many short calls."""
        self.model, self.planner = model, planner
        self.reference_name = model.engine or names.TENSORFLOW
        self.reference_title = "the processor" if model.format.engine else "TensorFlow"
        self._status = EngineStatus(self.reference_name)
        self.tensorflow_gpu = ""
        """The GPU that TensorFlow itself has, once it is loaded."""
        self.is_closed = False
        self.callers = 1
        """How many threads call all the time. Each then gets a copy of the engine, on one processor."""
        self._open_reference = open_reference
        self._reference: Runner | None = None
        self._opening = threading.Lock()
        self._routes: list[Route] = []
        self._found: dict[tuple[tuple[str, ...], tuple[str, ...]], Route | None] = {}
        self._next_check, self._checks = 0.0, 0

    @property
    def status(self) -> EngineStatus:
        if self.tensorflow_gpu and self._status.name == names.TENSORFLOW:
            return self._status._replace(device=names.GPU, device_name=f"{self.tensorflow_gpu} (TensorFlow)")
        return self._status

    @status.setter
    def status(self, status: EngineStatus) -> None:
        self._status = (
            status._replace(name=self.reference_name) if status.name == names.TENSORFLOW else status
        )

    @property
    def has_fast_routes(self) -> bool:
        """Whether any call may be answered by an engine other than TensorFlow."""
        return bool(self._routes)

    def wait_for_checks(self) -> None:
        """Return when the live checks that have begun have ended, and `status` shows what they found."""
        _checker.submit(lambda: None).result()

    def reference(self, is_busy: bool | None = None) -> Runner:
        """By default, TensorFlow is taken to be busy if it is to get every call, for good."""
        with self._opening:
            if self.is_closed:
                raise ModelError("The model has been unloaded.", Code.UNAVAILABLE)
            if self._reference is None:
                if is_busy is None:
                    is_busy = self.status.is_settled and not self._routes
                self._reference = self._open_reference(is_busy)
            return self._reference

    def run(self, feeds: Feeds, fetches: tuple[str, ...], timeout: float | None = None) -> list[Array]:
        route = self._route(feeds, fetches)
        if route and (tier := route.tier_for(feeds)):
            results = self._on_route(route, tier, feeds, fetches, True)
            if results is not None:
                return results
            route.count_miss()
        return (self._reference or self.reference()).run(feeds, fetches, timeout)

    def run_now(self, feeds: Feeds, fetches: tuple[str, ...], is_bounded: bool) -> list[Array] | None:
        """The results, unless they would take a wait or a slower engine. `is_bounded` says whether the
        graph is sure to finish on TensorFlow.
        """
        route = self._route(feeds, fetches)
        if route and (tier := route.tier_for(feeds)):
            return self._on_route(route, tier, feeds, fetches, False)
        if self._reference is None or not is_bounded:
            return None
        run_now = getattr(self._reference, "run_now", self._reference.run)  # one that may be busy has its own
        return run_now(feeds, fetches)

    def _route(self, feeds: Feeds, fetches: tuple[str, ...]) -> Route | None:
        if not self._routes:
            return None
        found, key = self._found, (tuple(feeds), fetches)
        try:
            return found[key]
        except KeyError:
            fitting = (
                r for r in self._routes if feeds.keys() == set(r.inputs) and set(fetches) <= set(r.fetches)
            )
            route = next(fitting, None)
            if len(found) < _MOST_LOOKUPS:
                found[key] = route
            return route

    def _on_route(
        self, route: Route, tier: Tier, feeds: Feeds, fetches: tuple[str, ...], may_wait: bool
    ) -> list[Array] | None:
        around, known = route.around, None
        if around is None:
            values = [feeds[name] for name in route.inputs]
        elif known := around.before(feeds):
            values = around.for_core(known)
        else:
            return None
        shapes = None
        if (checked := route.checked_shapes) is not None:
            shapes = tuple(value.shape[1:] for value in values)
            if shapes in checked:
                shapes = None
            elif not may_wait or len(checked) >= _MOST_CHECKED_SHAPES:
                return None
        results = tier.guarded(values, may_wait)
        if around and known and results:
            results = around.after(known, results)
        if results is None or (route.refuses_ties and results.pop().any()):
            return None
        if shapes and checked is not None:  # the first call of each length is checked before it is answered
            if not self._agrees(tier.engine, route, feeds, results):
                return None
            checked.add(shapes)
        elif perf_counter() > self._next_check:
            self._next_check = float("inf")  # one check at a time
            copies = {name: value.copy() for name, value in feeds.items()}
            _checker.submit(self._check, tier.engine, route, copies, [result.copy() for result in results])
        if route.misses:
            route.misses -= 1
        if fetches == route.fetches:
            return results
        return [results[route.fetches.index(name)] for name in fetches]

    def _check(self, engine: str, route: Route, feeds: Feeds, results: list[Array]) -> None:
        try:
            self.reference()
        except SigserveError as error:
            if not self.is_closed:
                log.warning("Answers of %s cannot be checked against TensorFlow's: %s", engine, error.message)
            return
        started = perf_counter()
        if self.planner and (note := self.planner.why_forbidden()):
            self._stay_on_tensorflow(note)
        self._agrees(engine, route, feeds, results)
        self._checks += 1
        pause = max(_SHORTEST_PAUSE, _PAUSE_FOR_EACH_SECOND_SPENT * (perf_counter() - started))
        self._next_check = perf_counter() + (pause if self._checks >= _FIRST_CHECKS else 0)

    def _agrees(self, engine: str, route: Route, feeds: Feeds, results: list[Array]) -> bool:
        outputs = tuple(name for name in route.fetches if name != NEAR_TIES)
        on_tensorflow = functools.partial(self.reference().run, fetches=outputs)
        try:
            expected = on_tensorflow(feeds)
            found = results if outputs == route.fetches else apart_from_ties(expected, results)
            complaint = tolerance.disagreement_on(on_tensorflow, feeds, expected, found)
        except InputError as error:
            if self.is_closed or error.code is Code.RESOURCE_EXHAUSTED:
                return False
            complaint = f"numbers where {self.reference_title} says {one_line(shorten(error.message))}"
        if complaint:
            note = f"{engine} gave {complaint} on a live request, so it is no longer used."
            log.warning("%s: %s", self.model.location, note)
            self._stay_on_tensorflow(note)
            if self.planner:
                self.planner.forbid(note)
        return not complaint

    def _stay_on_tensorflow(self, note: str) -> None:
        self._routes, self._found, self.status = [], {}, EngineStatus(note=note)

    def adopt(self, planned: Planned, engine: str, rows: int | None = None) -> bool:
        """Switch to what the plan found fastest. False if a converted model has gone from the cache."""
        plan, routes, statuses = planned.plan, [], []
        note = plan.note
        if not note and self.planner and plan.signatures[0].candidates:
            note = self.planner.why_forbidden()
        if note:
            self._stay_on_tensorflow(note)
            return True
        device, gpus = (self.planner.device, self.planner.gpus) if self.planner else (names.CPU, {})
        if device == names.GPU and plan.memory_note:
            raise OutOfDeviceMemory(plan.memory_note)
        batch_rows = {}
        for each in plan.signatures:
            tiers = each.shared_by(self.callers).tiers_on(device, engine, rows)
            statuses.append(_on_device(_status(each, tiers, engine), each, tiers, gpus))
            if tiers and tiers[0][1].gpu:
                batch_rows[each.key] = tiers[0][1].best_rows
            loaded: list[tuple[int, Candidate, Backend | None]] = []
            for fewest, candidate in reversed(tiers):
                backend = None
                if candidate.content:
                    content = planned.contents.get(candidate.content) or cache.read(candidate.content)
                    if not content:
                        return False
                    if not (backend := self._loaded(each, candidate, content)):
                        return self.adopt(planned, engine, rows)  # the plan now has it as refused
                loaded.append((fewest, candidate, backend))
            if any(backend for _, _, backend in loaded):
                around = None
                if each.split:
                    if not (stored := planned.contents.get(each.split) or cache.read(each.split)):
                        return False
                    is_busy = min(tiers[0][1].seconds.values()) < _SHORT_CALL
                    around = AroundCore(Split.load(stored), cast(Session, self.reference(is_busy)))
                routes += routes_for(self.model.signatures[each.key], each, loaded, around)
        if self._reference is None:
            self._next_check = perf_counter() + REFERENCE_DELAY
        if not self.is_closed:
            self._routes, self._found, self.status = routes, {}, statuses[0]._replace(batch_rows=batch_rows)
        return True

    def _loaded(self, plan: SignaturePlan, candidate: Candidate, content: bytes) -> Backend | None:
        """None if it is for a GPU, and does not load there now."""
        if not (candidate.gpu and self.planner):
            return backends.load(candidate.engine, content, candidate.threads, self.callers)
        reference = self.reference() if self.model.format.engine else None
        gpu = self.planner.gpus[candidate.gpu]
        return backends.on_gpu(plan, candidate, content, gpu, self.planner.device, reference)

    def close(self) -> None:
        with self._opening:
            self.is_closed, self._routes, self._found = True, [], {}
            if self._reference:
                self._reference.close()
            self._reference = None


def _status(plan: SignaturePlan, tiers: list[tuple[int, Candidate]], engine: str) -> EngineStatus:
    if not tiers:
        return EngineStatus(note=plan.note)
    chosen = tiers[0][1]
    if chosen.content:
        note = f"{plan.split_note} {chosen.restriction}".strip()
        return EngineStatus(chosen.engine, round(plan.speed_up(chosen), 2), note)
    if later := [(rows, each) for rows, each in tiers if each.content and not each.gpu]:
        rows, first = later[0]
        return EngineStatus(
            note=f"{first.engine} takes calls of {rows} rows or more. {plan.split_note}".strip()
        )
    asked: Mapping[str, str] = {
        each.engine: each.note or "It was no faster."
        for each in plan.candidates[1:]
        if engine in (names.AUTO, each.engine) and not each.gpu
    }
    return EngineStatus(note=" ".join(f"{name}: {note}" for name, note in asked.items()))


def _on_device(
    status: EngineStatus, plan: SignaturePlan, tiers: list[tuple[int, Candidate]], gpus: Mapping[str, Gpu]
) -> EngineStatus:
    """The device is that of the smallest calls. The note says what became of any other."""
    if tiers and (gpu := gpus.get(tiers[0][1].gpu)):
        return status._replace(device=gpu.device, device_name=gpu.title)
    used = {candidate.gpu: fewest for fewest, candidate in tiers}
    notes = [status.note]
    for each in plan.candidates:
        if gpu := gpus.get(each.gpu):
            outcome = f"It takes calls of {used[each.gpu]} rows or more." if each.gpu in used else each.note
            notes.append(f"{gpu.title}: {outcome or 'It was no faster.'}")
    return status._replace(note=" ".join(filter(None, notes)))
