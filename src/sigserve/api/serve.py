"""Serve models over REST and gRPC."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import ipaddress
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

from sigserve.api.show import show
from sigserve.doctor.overrides import Overrides
from sigserve.errors import InputError, ModelError
from sigserve.formats.locate import PathLike, as_path, discover, holds_several, locate, model_name
from sigserve.formats.server_config import ModelConfig
from sigserve.model.model import Location
from sigserve.serving.servable import Servable
from sigserve.serving.service import Service
from sigserve.serving.settings import Settings
from sigserve.text import quoted
from sigserve.transports.fronts import Fronts, Listening, address
from sigserve.transports.lifecycle import run_loop, serve_until
from sigserve.transports.ui.settings import PageSettings

log = logging.getLogger("sigserve")
METRICS_PATH = "/monitoring/prometheus/metrics"


class Server:
    """A server that runs on a thread of this process. Get one from `serve`."""

    rest_url: str
    grpc_address: str
    models: tuple[str, ...]
    """The names of the models that loaded."""

    def __init__(self, configs: Sequence[ModelConfig], settings: Settings, listening: Listening) -> None:
        self._configs, self._host = configs, listening.host or ""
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
            await serve_until(
                stop, settings, listening, functools.partial(load_all, self._configs), self._ready
            )

        try:
            run_loop(main())
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)

    def _ready(self, service: Service, fronts: Fronts) -> None:
        self.rest_url, self.grpc_address = addresses(self._host, fronts)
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

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop()


def serve(
    *paths: PathLike,
    host: str = "127.0.0.1",
    rest_port: int = 8501,
    grpc_port: int = 8500,
    name: str | None = None,
    overrides: Overrides | None = None,
) -> Server:
    """Serve each model, base path or folder of models, and return once they answer. A port of 0 picks a free
    one.
    """
    return Server(configs_for(paths, name), *arrange(host, rest_port, grpc_port, overrides or Overrides()))


async def load_all(configs: Sequence[ModelConfig], service: Service) -> None:
    """One broken model does not stop the others."""
    failures = await service.manager.failures(await service.configure(configs))
    if len(failures) == len(configs):
        raise (
            failures[0][2]
            if len(failures) == 1
            else ModelError(f"None of the {len(failures)} models can be served. `sigserve check` says why.")
        )
    for name, _, error in failures:
        log.warning("%s is not served: %s", name, error.message)


def loaded_models(service: Service) -> dict[str, Servable]:
    entries = sorted(service.manager.entries.items())
    return {name: entry.available[max(entry.available)] for name, entry in entries if entry.available}


def addresses(host: str, fronts: Fronts) -> tuple[str, str]:
    """The REST URL and the gRPC address by which this machine reaches the server."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{address(host, fronts.rest_port or 0)}", address(host, fronts.grpc_port or 0)


def arrange(host: str, rest_port: int, grpc_port: int, overrides: Overrides) -> tuple[Settings, Listening]:
    try:
        is_loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = False
    return (
        Settings(overrides=overrides, allows_reload=is_loopback),
        Listening(
            host=host,
            rest_port=rest_port,
            grpc_port=grpc_port,
            metrics_path=METRICS_PATH,
            page=PageSettings(show),
        ),
    )


def configs_for(paths: Sequence[PathLike], name: str | None) -> list[ModelConfig]:
    configs: dict[str, ModelConfig] = {}
    found = [pair for path in paths for pair in _models_at(path)]
    if not found or (name is not None and (len(found) > 1 or not name)):
        raise InputError(
            f"A name is for one model, and there are {len(found)}."
            if found and name
            else "Give a model to serve, and a name that is not empty."
        )
    for own_name, base in found:
        if configs.setdefault(name or own_name, ModelConfig(name or own_name, base)).base_path != base:
            raise InputError(
                f"{configs[own_name].base_path} and {base} would both be called {quoted([own_name])}. "
                "Rename one, or give a folder above both."
            )
    return list(configs.values())


def _models_at(path: PathLike) -> Iterator[tuple[str, Path]]:
    root = Path(os.path.abspath(as_path(path)))
    if not holds_several(path) or not root.is_dir():
        location = locate(path)
        # A base path further down is watched for new versions too.
        is_nested_base = (
            location.version is not None
            and not location.archive
            and root in location.folder.absolute().parents
        )
        yield model_name(location), location.folder.absolute().parent if is_nested_base else root
        return
    bases: dict[Path, None] = {}
    for item in discover(root):
        if isinstance(item, Location):
            bases[item.archive or _base_of(item, root)] = None
        else:
            log.warning("%s", item[1].message)
    for base in bases:
        relative = base.relative_to(root).as_posix() if base != root else root.name
        stem = relative.removesuffix("".join(base.suffixes)) if base.is_file() else relative
        is_unique = (
            sum(
                other.parent == base.parent and other.name.partition(".")[0] == base.name.partition(".")[0]
                for other in bases
            )
            == 1
        )
        yield re.sub(r"[^A-Za-z0-9._-]+", "_", stem if is_unique else relative), base


def _base_of(location: Location, root: Path) -> Path:
    if location.version is not None and location.folder != root:
        return location.folder.parent
    return location.file if holds_several(location.folder) or location.folder == root else location.folder
