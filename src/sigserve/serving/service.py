"""The one inference service that REST and gRPC both decode for and encode from."""

from __future__ import annotations

import asyncio
import functools
import random
from collections.abc import Sequence
from time import perf_counter
from typing import Any

from sigserve.codecs.arrays import Array
from sigserve.errors import Code, InputError, ModelError, SigserveError
from sigserve.formats.server_config import ModelConfig, RequestLogging
from sigserve.protos import serving
from sigserve.serving import advice
from sigserve.serving.batching import Batcher
from sigserve.serving.calls import Call
from sigserve.serving.dispatch import Dispatcher
from sigserve.serving.loading import load_servable
from sigserve.serving.manager import ModelManager
from sigserve.serving.metrics import Metrics
from sigserve.serving.overview import overview
from sigserve.serving.request_log import RequestLog
from sigserve.serving.servable import Servable
from sigserve.serving.settings import Settings
from sigserve.text import printable


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.manager = ModelManager(
            settings, functools.partial(load_servable, settings=settings, metrics=self.metrics)
        )
        self.request_log = RequestLog()
        self._dispatcher = Dispatcher(settings.run_threads)
        self._batcher = Batcher(settings.batching, self.metrics) if settings.batching else None
        self._logging: dict[str, RequestLogging] = {}

    async def configure(self, configs: Sequence[ModelConfig]) -> list[str]:
        added = await self.manager.configure(configs)
        self._logging = {config.name: config.logging for config in configs if config.logging}
        return added

    async def reload(self, configs: Sequence[ModelConfig]) -> None:
        """Apply a new configuration, and wait for the models that are new in it."""
        if failures := await self.manager.failures(await self.configure(configs)):
            raise unavailable(failures, "model")

    def lease(self, name: str, version: int | None, label: str | None) -> Servable:
        try:
            return self.manager.lease(name, version, label)
        except SigserveError as error:
            error.advise(advice.on_lookup(self.manager, name))
            raise

    def lease_for(self, holder: Any) -> Servable:
        """The version that the `model_spec` of a request message names."""
        if not holder.HasField("model_spec"):
            raise InputError("Missing ModelSpec")
        spec = holder.model_spec
        label = spec.version_label if spec.HasField("version_label") else None
        return self.lease(spec.name, spec.version.value if spec.HasField("version") else None, label)

    def run(
        self, servable: Servable, api: str, call: Call, size: int, timeout: float | None
    ) -> list[Array] | asyncio.Future[list[Array]]:
        started = perf_counter()
        if self._batcher and servable.batching:
            results: list[Array] | asyncio.Future[list[Array]] = self._batcher.run(
                servable, call, servable.batching, timeout
            )
        else:
            results = self._dispatcher.run(servable, call, size, timeout)

        def observe(done: asyncio.Future[list[Array]] | None = None) -> None:
            if done is None or not (done.cancelled() or done.exception()):
                self.metrics.runtime_latency.observe(
                    (servable.name, api, "TF1"), (perf_counter() - started) * 1e6
                )

        if isinstance(results, list):
            observe()
        else:
            results.add_done_callback(observe)
        return results

    def sampled(self, name: str) -> RequestLogging | None:
        """How to log this request, if it is to be."""
        config = self._logging.get(name)
        return config if config and random.random() < config.sampling_rate else None

    def count(self, name: str, api: str, entrypoint: str, code: Code, started: float) -> None:
        # Callers choose names, and must not be able to add series without end.
        name = name if name in self.manager.entries else ""
        self.metrics.requests.add((name, code.name))
        if code is Code.OK:
            self.metrics.request_latency.observe((name, api, entrypoint), (perf_counter() - started) * 1e6)

    def status(self, name: str, version: int | None) -> Any:
        entry = self.manager.entries.get(name)
        numbers = [number for number in (entry.versions if entry else ()) if version in (None, number)]
        if not entry or not numbers:
            found = "any versions" if version is None else f"version {version}"
            error = InputError(f"Could not find {found} of model {name}", Code.NOT_FOUND)
            error.advise(advice.on_lookup(self.manager, name))
            raise error
        response = serving.GetModelStatusResponse()
        for number in sorted(numbers, reverse=True):
            state, failure = entry.versions[number].state, entry.versions[number].error
            status = (
                {"error_code": failure.code, "error_message": printable(failure.message)} if failure else {}
            )
            response.model_version_status.add(version=number, state=state, status=status)
        return response

    async def overview(self) -> list[dict[str, Any]]:
        return overview(self.manager, self.metrics)

    async def close(self) -> None:
        await self.manager.close()
        self._dispatcher.close()
        if self._batcher:
            self._batcher.close()
        self.request_log.close()


def signature_map(servable: Servable) -> Any:
    return serving.SignatureDefMap(signature_def=servable.model.meta_graph.signature_def)


def unavailable(failures: Sequence[tuple[str, int, SigserveError]], noun: str) -> ModelError:
    listed = "".join(
        f"{{{{name: {name} version: {number}}} due to error: {error.code.name}: {error.message}}}, "
        for name, number, error in failures
    )
    return ModelError(f"{len(failures)} {noun}(s) did not become available: {{{listed}}}", Code.UNKNOWN)
