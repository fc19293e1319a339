"""Serve models over REST and gRPC."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from sigserve.doctor.overrides import Overrides
from sigserve.errors import InputError, ModelError
from sigserve.formats.finding.locate import PathLike
from sigserve.server.lifecycle import PortHolder, Program, run_loop, serve_until
from sigserve.server.options import ServerOptions
from sigserve.server.ports import Ports
from sigserve.serving.settings import Settings
from sigserve.serving.stores.discovery import Fleet
from sigserve.text import did_you_mean, quoted
from sigserve.transports.access import Access
from sigserve.transports.hosts import allowed_names, is_loopback
from sigserve.transports.listening import Listening, PageSettings, address

if TYPE_CHECKING:
    from sigserve.api.show import Summary
    from sigserve.server.endpoints import Endpoints
    from sigserve.serving.service import Service
    from sigserve.serving.versions.servable import Servable

log = logging.getLogger("sigserve")
METRICS_PATH = "/monitoring/prometheus/metrics"
# Once some models answer, the ports wait no longer than this for the next one.
_SECONDS_FOR_NEXT_MODEL = 20.0


class Server:
    """A server that runs on a thread of this process. Get one from `serve`."""

    rest_url: str
    grpc_address: str
    models: tuple[str, ...]
    """The names of the models that loaded."""

    def __init__(self, fleet: Fleet, settings: Settings, listening: Listening) -> None:
        self._fleet = fleet
        self._host = listening.host or ""
        self._started: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._request_stop: Callable[[], object] = lambda: None
        self._thread = threading.Thread(
            target=self._run, args=(settings, listening), name="sigserve", daemon=True
        )
        self._thread.start()
        try:
            self._started.result()
        except KeyboardInterrupt:
            self._request_stop()
            raise

    def _run(self, settings: Settings, listening: Listening) -> None:
        async def main() -> None:
            stop, loop = asyncio.Event(), asyncio.get_running_loop()
            self._request_stop = lambda: loop.is_closed() or loop.call_soon_threadsafe(stop.set)
            program = Program(settings, listening, functools.partial(load_all, self._fleet), self._ready)
            with contextlib.closing(Ports(listening)) as ports:
                await serve_until(stop, program, PortHolder(ports))

        try:
            run_loop(main())
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)

    def _ready(self, service: Service, endpoints: Endpoints) -> None:
        self.rest_url, self.grpc_address = addresses(self._host, endpoints)
        self.models = tuple(loaded_models(service))
        self._started.set_result(None)

    def wait(self) -> None:
        """Block until the server has stopped."""
        self._thread.join()

    def stop(self) -> None:
        """Answer the requests in flight, and stop."""
        self._request_stop()
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def serve(
    *paths: PathLike,
    host: str = "127.0.0.1",
    rest_port: int = 8501,
    grpc_port: int = 8500,
    name: str | None = None,
    overrides: Overrides | None = None,
    engine: str | None = None,
    device: str | None = None,
    allowed_hosts: Sequence[str] = (),
    rollout: str | Sequence[str] = (),
) -> Server:
    """Serve each model, base path or folder of models, and return once they answer. A port of 0 picks a free
    one. The engine and the device are "auto" unless SIGSERVE_ENGINE or SIGSERVE_DEVICE names another. With
    no token, a request on loopback must be for localhost, or for one of the `allowed_hosts`.

    `rollout` takes what `--rollout` does, such as "shadow=10%".
    """
    fleet = Fleet(paths, name)
    rollouts = [rollout] if isinstance(rollout, str) else rollout
    options = ServerOptions(rollouts=rollouts, engine=engine, device=device, allowed_hosts=allowed_hosts)
    settings, listening = arrange(host, rest_port, grpc_port, overrides or Overrides())
    return Server(fleet, *for_fleet(fleet, options, settings, listening))


async def load_all(fleet: Fleet, service: Service) -> None:
    """One broken model does not stop the others, and nor does a slow one."""
    manager = service.manager
    names = await service.catalog.start(fleet.configs())
    service.catalog.watch(fleet)
    with contextlib.suppress(TimeoutError):
        while not all(manager.entries[name].is_settled(False) for name in names):
            await asyncio.wait_for(
                manager.changed.wait(), _SECONDS_FOR_NEXT_MODEL if service.is_ready() else None
            )
    failures = [failure for name in names for failure in manager.why_down(name)[:1]]
    if not service.is_ready() and not service.peers.is_restart:
        if len(failures) == 1:
            raise failures[0].error
        raise ModelError(f"None of the {len(failures)} models can be served. `sigserve check` says why.")
    for name, _, error in failures:
        log.warning("%s is not served: %s", name, error.message)


def loaded_models(service: Service) -> dict[str, Servable]:
    return {name: entry.latest for name, entry in sorted(service.manager.entries.items()) if entry.latest}


def addresses(host: str, endpoints: Endpoints) -> tuple[str, str]:
    """The REST URL and the gRPC address by which this machine reaches the server."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if endpoints.has_tls else "http"
    return f"{scheme}://{address(host, endpoints.rest_port or 0)}", address(host, endpoints.grpc_port or 0)


def arrange(
    host: str, rest_port: int, grpc_port: int, overrides: Overrides, allowed_hosts: Sequence[str] = ()
) -> tuple[Settings, Listening]:
    """A server that nobody may manage, until `for_fleet` says who may."""
    access = Access(is_local=is_loopback(host), allowed_hosts=allowed_names(allowed_hosts), is_managed=False)
    listening = Listening(
        host=host,
        rest_port=rest_port,
        grpc_port=grpc_port,
        access=access,
        metrics_path=METRICS_PATH,
        page=PageSettings(_show),
    )
    # With two, a model that takes long to load holds up no other.
    return Settings(overrides=overrides, load_threads=2), listening


def _show(path: PathLike, overrides: Overrides) -> Summary:
    from sigserve.api.show import show  # only for the page, and slow to import

    return show(path, overrides)


def for_fleet(
    fleet: Fleet, options: ServerOptions, settings: Settings, listening: Listening
) -> tuple[Settings, Listening]:
    """Apply the options to the settings of `arrange`, and turn the management routes on."""
    names = [config.name for config in fleet.configs()]
    access = replace(listening.access, is_managed=True)
    settings, listening = options.applied(
        replace(settings, roots=fleet.roots), replace(listening, access=access), names
    )
    if unknown := sorted(settings.hooks.keys() - set(names)):
        raise InputError(
            f"There are hooks for {quoted(unknown)}, and the models are {quoted(names, 20)}."
            + did_you_mean(unknown[0], names)
        )
    return settings, listening
