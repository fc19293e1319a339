"""The parts of one worker that all requests share: its models, queues, threads and metrics."""

from __future__ import annotations

import asyncio
import functools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

from sigserve.codecs.arrays import Array
from sigserve.engines.tensorflow import cancellation
from sigserve.errors import Code, InputError, SigserveError
from sigserve.formats.server_config import ModelConfig
from sigserve.model.signature import tensor_info
from sigserve.protos import serving
from sigserve.serving import overview
from sigserve.serving.calls import advice
from sigserve.serving.metrics import Metrics, Snapshot
from sigserve.serving.peers import METRICS, Peers
from sigserve.serving.request_log import RequestLog
from sigserve.serving.rollouts.canary import Canary
from sigserve.serving.rollouts.control import Rollouts
from sigserve.serving.scheduling.batch_arrays import Feeds, size_of
from sigserve.serving.scheduling.codec_threads import CodecThreads
from sigserve.serving.scheduling.jobs import Job, Outcome
from sigserve.serving.scheduling.lanes import Dispatcher
from sigserve.serving.scheduling.overload import Overloaded, Refusals
from sigserve.serving.scheduling.stock_batcher import Batcher
from sigserve.serving.settings import Settings
from sigserve.serving.stages import Stages
from sigserve.serving.versions.catalog import Catalog
from sigserve.serving.versions.loading import Loader
from sigserve.serving.versions.manager import ModelManager
from sigserve.serving.versions.policy import State
from sigserve.serving.versions.servable import Fetches, Servable
from sigserve.text import printable

Cancellable = Job | asyncio.Future[Any]


class Service:
    """Make it on the event loop. A request uses it through `life_cycle.ModelRequest`."""

    def __init__(self, settings: Settings, peers: Peers | None = None) -> None:
        self.settings = settings
        self.peers = peers or Peers()
        cancellation.is_enabled = True
        # oneDNN's own allocator waits ten seconds for memory that it cannot get, and holds a lock meanwhile
        # that every call of every model needs. TensorFlow reads this when it first allocates.
        os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")
        self.metrics = Metrics()
        self._loader = Loader(settings, self.metrics)
        self.manager = ModelManager(settings, self._loader.load, self.peers.is_restart)
        self.catalog = Catalog(self.manager, self.peers, settings)
        self.request_log = RequestLog()
        self.is_draining = False
        self.wanted_headers: set[bytes] = set()
        """Those that choose a version. While there are any, each request needs a `Caller`."""
        self.on_headers_changed: Callable[[], object] = lambda: None
        self._loop = asyncio.get_running_loop()
        self.dispatcher = Dispatcher(settings, self.metrics)
        self.refusals = Refusals()
        self.codec_threads = CodecThreads(self.dispatcher)
        self._batcher = Batcher(settings.batching, self.metrics) if settings.batching else None
        self.canaries: dict[str, Canary] = {}
        """By the name of their model, the rollouts that have both versions loaded."""
        self.rollouts = Rollouts(self)
        self.peers.operations |= {"states": self._own_states, METRICS: self._own_metrics}

    async def configure(self, configs: Sequence[ModelConfig]) -> list[str]:
        """Serve just these, and return the names that are new."""
        return await self.catalog.replace(configs)

    def lease(self, name: str, version: int | None, label: str | None) -> Servable:
        """The caller must `release` it."""
        try:
            return self.manager.lease(name, version, label)
        except SigserveError as error:
            error.advise(advice.on_lookup(self.manager, name))
            raise

    def find(self, name: str, version: int | None, label: str | None) -> Servable:
        """With no lease, for a caller that is done with it before it next awaits."""
        servable = self.lease(name, version, label)
        servable.release()
        return servable

    def submit(
        self,
        servable: Servable,
        feeds: Feeds,
        fetches: Fetches,
        timeout: float | None,
        on_done: Callable[[Outcome], object],
        stages: Stages,
    ) -> Cancellable:
        """Run the graph. `on_done` is called later, unless this raises or what it returns is cancelled."""
        stages.submitted(feeds)
        if self._batcher and servable.batching:
            size = size_of(feeds)
            self.dispatcher.require_bytes(size)
            batched = self._batcher.run(servable, feeds, fetches, servable.batching, timeout, stages)
            self.dispatcher.hold(size, batched)
            batched.add_done_callback(functools.partial(_pass_on, on_done))
            return batched
        job = Job(feeds, math.inf if timeout is None else perf_counter() + timeout, on_done, stages)
        self.dispatcher.lane(servable, feeds, fetches).add(job)
        return job

    async def run(
        self,
        servable: Servable,
        api: str,
        feeds: Feeds,
        fetches: Fetches,
        timeout: float | None,
        stages: Stages | None = None,
    ) -> list[Array]:
        """`submit`, for a caller that can await."""
        stages = stages or Stages()
        done: asyncio.Future[Outcome] = self._loop.create_future()

        def on_done(outcome: Outcome) -> None:
            if not done.done():
                done.set_result(outcome)

        try:
            work = self.submit(servable, feeds, fetches, timeout, on_done, stages)
        except Overloaded:
            await self.refusals.wait_for_turn()
            raise
        try:
            outcome = await done
        except asyncio.CancelledError:
            work.cancel()
            raise
        if isinstance(outcome, Exception):
            raise outcome
        self.metrics.observe_run(servable.name, servable.version_text, api, stages.returned())
        return outcome

    def down(self) -> list[str]:
        """The models that this worker should serve and cannot."""
        return sorted(
            name for name, entry in self.manager.entries.items() if entry.source and not entry.available
        )

    def is_ready(self) -> bool:
        """One broken model must not take a replica out of service, but one with no model is of no use."""
        return not self.is_draining and any(entry.available for entry in self.manager.entries.values())

    async def _own_states(self, name: str | None) -> overview.States:
        if name is None:
            await overview.examine_graphs(self.manager)
        return overview.states(self.manager, name)

    async def _own_metrics(self) -> Snapshot:
        def is_loaded(name: str, version: int) -> bool:
            return version in self.manager.entries[name].available

        self.metrics.fold_versions(is_loaded)
        self.metrics.forget_stages(is_loaded)
        return self.metrics.snapshot()

    async def all_metrics(self) -> Metrics:
        return Metrics.summed(await self.peers.ask(METRICS))

    async def overview(self, with_examples: bool = False) -> list[dict[str, Any]]:
        """Counts only grow, so a rate or a recent latency is the difference between two readings.

        The examples of a rollout are callers' data, and only for those who may manage the server.
        """
        states = overview.merged(await self.peers.ask("states", None))
        metrics = await self.all_metrics()
        labels: dict[str, dict[str, int]] = {}
        for (name, label), number in self.manager.labels.items():
            labels.setdefault(name, {})[label] = number
        return [
            {
                "name": name,
                "reason": self._complaint(name),
                "versions": list(versions.values()),
                "labels": labels.get(name, {}),
                "rollout": self.rollouts.view(name, metrics, with_examples),
                **metrics.traffic(name),
            }
            for name, versions in states.items()
        ]

    def _complaint(self, name: str) -> str:
        entry = self.manager.entries.get(name)
        return printable(entry.source.complaint) if entry and entry.source else ""

    async def status(self, name: str, version: int | None) -> serving.GetModelStatusResponse:
        versions = overview.merged(await self.peers.ask("states", name)).get(name, {})
        listed = [each for number, each in versions.items() if version in (None, number)]
        if not listed:
            found = "any versions" if version is None else f"version {version}"
            error = InputError(f"Could not find {found} of model {name}", Code.NOT_FOUND)
            error.advise(advice.on_lookup(self.manager, name))
            raise error
        response = serving.GetModelStatusResponse()
        for each in listed:
            status = {"error_code": Code[each["code"]], "error_message": each["reason"]}
            response.model_version_status.add(
                version=each["version"], state=State[each["state"]], status=status
            )
        return response

    async def close(self) -> None:
        await self.manager.close()
        self._loader.close()
        self.codec_threads.close()
        if self._batcher:
            self._batcher.close()
        self.request_log.close()


def _pass_on(on_done: Callable[[Outcome], object], done: asyncio.Future[list[Array]]) -> None:
    if not done.cancelled():
        error = done.exception()
        on_done(error if isinstance(error, Exception) else done.result())


def signature_map(servable: Servable) -> serving.SignatureDefMap:
    described = serving.SignatureDefMap(signature_def=servable.model.meta_graph.signature_def)
    recipe = servable.routing.signature
    if recipe and recipe.key not in described.signature_def:
        added = described.signature_def[recipe.key]
        added.method_name = recipe.method
        for specs, infos in ((recipe.inputs, added.inputs), (recipe.outputs, added.outputs)):
            for key, spec in specs.items():
                infos[key].CopyFrom(tensor_info(replace(spec, tensor="")))  # it is not in the graph
    return described
