"""One loaded version of a model."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, ParamSpec, Protocol, TypeVar

from sigserve.analysis import effects
from sigserve.codecs.arrays import Array
from sigserve.doctor.findings import Finding
from sigserve.engines.adaptive import EngineStatus
from sigserve.engines.runner import Runner
from sigserve.errors import Code, ModelError
from sigserve.model.graph import node_name
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.protos.serving import ModelSpec
from sigserve.serving.calls.hooks import Hooks
from sigserve.serving.raw_input.served_recipe import Routing, ServedRecipe
from sigserve.serving.sequences.engine import SequenceEngine
from sigserve.serving.settings import BatchSettings
from sigserve.serving.versions.memory_budget import OnDemand
from sigserve.system.file_stamps import Stamps
from sigserve.text import quoted

Fetches = tuple[str, ...]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_MOST_PROFILES = 256
_serials = itertools.count()


class ServingRunner(Runner, Protocol):
    """What a server needs of an engine, beyond running a model."""

    @property
    def status(self) -> EngineStatus: ...

    @property
    def is_resident(self) -> bool: ...

    def run_now(self, feeds: Mapping[str, Array], fetches: Fetches, is_bounded: bool) -> list[Array] | None:
        """The results, unless they would take a wait, a load or a slower engine."""


class Profile:
    """What the graph says of running one set of outputs."""

    def __init__(self, model: Model, feeds: Mapping[str, object], fetches: Fetches) -> None:
        fed = set(map(node_name, feeds))
        nodes = model.graph.upstream(fetches, fed) - fed
        self.may_never_finish = effects.may_never_finish(model.graph, nodes)
        self.may_never_finish |= any(each.may_never_finish for each in model.traits_of(fetches))
        self.changes_state = effects.changes_state(model.graph, nodes)


class RunThreads(Executor):
    """A pool whose threads can be let go. Later work starts new ones."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._pool: ThreadPoolExecutor | None = None

    def submit(
        self, fn: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Result]:
        with self._lock:
            self._pool = self._pool or ThreadPoolExecutor(self._most, "sigserve-run")
            return self._pool.submit(fn, *args, **kwargs)

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.shutdown(wait, cancel_futures=cancel_futures)


class Servable:
    """A loaded version, with its runner and its threads.

    A request holds a lease on it, and it is not unloaded while any is held. Leases live on the event loop.
    """

    def __init__(self, name: str, version: int, model: Model, runner: ServingRunner, threads: int) -> None:
        self.name, self.version, self.model, self.runner = name, version, model, runner
        self.version_text = str(version)
        """As the metrics have it."""
        self.serial = next(_serials)
        self.signatures = model.signatures
        self.fetches = {
            key: tuple(spec.tensor for spec in s.dense_outputs.values()) for key, s in self.signatures.items()
        }
        self.batching: BatchSettings | None = None
        self.hooks: Hooks | None = None
        self.sequences: SequenceEngine | None = None
        self.routing = Routing()
        self.findings: Sequence[Finding] = ()
        self.stamps: Stamps = frozenset()
        """Of the files that it was read from."""
        self.answered_trial: frozenset[str] = frozenset()
        """The signatures that took made-up inputs."""
        self.notes: list[str] = []
        self.pool = RunThreads(threads)
        """Its own, so that a slow model cannot hold the threads that a quick one needs."""
        self.drawing_pool = RunThreads(max(threads // 2, 1))
        """For requests with `samples` or a `seed`, which may be long and must not hold up the others."""
        self.drawing_requests = 0
        if isinstance(runner, OnDemand):
            runner.on_evicted = self.pool.shutdown
        self.lanes: dict[object, Any] = {}
        self.leases = 0
        self.when_idle: Callable[[], object] | None = None
        self._profiles: dict[Fetches, Profile] = {}

    @property
    def default_key(self) -> str:
        """Outside the stock API, a model's only signature needs no name."""
        return next(iter(self.signatures)) if len(self.signatures) == 1 else DEFAULT_KEY

    @property
    def offered(self) -> dict[str, Signature]:
        """The model's own signatures, and that of its recipe."""
        recipe = self.routing.signature
        return {**self.signatures, recipe.key: recipe} if recipe else dict(self.signatures)

    def release(self) -> None:
        self.leases -= 1
        if self.when_idle and not self.leases:
            self.when_idle()

    def signature(self, key: str) -> Signature | None:
        if key in self.model.broken_signatures:
            raise ModelError(
                f"Signature {quoted([key])} cannot be run: {self.model.broken_signatures[key]}",
                Code.INVALID_ARGUMENT,
            )
        return self.signatures.get(key)

    def recipe_for(self, key: str, names: Collection[str], has_strings: bool) -> ServedRecipe | None:
        """As `Routing.choose`. A request that names no signature goes to any preprocess hook."""
        if not key and self.hooks and self.hooks.before:
            return None
        return self.routing.choose(key, names, has_strings)

    def profile(self, feeds: Mapping[str, object], fetches: Fetches) -> Profile:
        key = (*feeds, "", *fetches)
        if key not in self._profiles:
            if len(self._profiles) >= _MOST_PROFILES:
                self._profiles.clear()
            self._profiles[key] = Profile(self.model, feeds, fetches)
        return self._profiles[key]

    def spec(self, signature: str = "") -> ModelSpec:
        return ModelSpec(name=self.name, version={"value": self.version}, signature_name=signature)

    def close(self) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)
        self.drawing_pool.shutdown(wait=False, cancel_futures=True)
        self.runner.close()
        if self.sequences:
            self.sequences.close()
        self.lanes.clear()
