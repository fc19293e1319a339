"""A server for one benchmark: that of `sigserve serve`, in a process that cannot outlive this one."""

from __future__ import annotations

import asyncio
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from sigserve.doctor.overrides import Overrides
from sigserve.errors import Code, ModelError, SigserveError
from sigserve.transports.access import ADMIN_TOKEN_VARIABLE, TOKEN_VARIABLE

if TYPE_CHECKING:
    from sigserve.server.endpoints import Endpoints
    from sigserve.server.options import ServerOptions
    from sigserve.serving.service import Service

_NAME = "model"
_STOP_SECONDS = 10
_POLL_SECONDS = 0.1


class Ready(NamedTuple):
    """What the server says once its ports are open."""

    rest_url: str
    grpc_url: str
    engine: str
    device: str
    engine_note: str
    threads: int


@contextlib.contextmanager
def running_server(path: str, overrides: Overrides, options: ServerOptions) -> Iterator[Ready]:
    """It listens on free ports of loopback, and stops when its standard input is closed."""
    variables = {k: v for k, v in os.environ.items() if k not in (TOKEN_VARIABLE, ADMIN_TOKEN_VARIABLE)}
    with subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=variables,
        start_new_session=True,  # Ctrl-C is for this process, which then stops the server once
    ) as process:
        assert process.stdin and process.stdout
        try:
            try:
                pickle.dump((path, overrides, options), process.stdin)
                process.stdin.flush()
                answer = pickle.load(process.stdout)
            except (EOFError, OSError) as error:
                raise ModelError(
                    f"The server for {path} ended while it started. `sigserve serve` shows why."
                ) from error
            if not isinstance(answer, Ready):
                raise ModelError(*answer)
            yield answer
        finally:
            with contextlib.suppress(OSError):
                process.stdin.close()
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


def _serve() -> None:
    """In the server's process. The pipes are moved aside, since a model's own code may use the usual ones."""
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    try:
        _serve_model(*pickle.load(orders), orders=orders, answers=answers)
    except SigserveError as error:
        pickle.dump((error.message, error.code), answers)
    except Exception as error:
        pickle.dump((f"The server cannot start: {type(error).__name__}: {error}", Code.INTERNAL), answers)


def _serve_model(
    path: str, overrides: Overrides, options: ServerOptions, *, orders: BinaryIO, answers: BinaryIO
) -> None:
    from sigserve.api import serve
    from sigserve.server.foreground import serve_until_signalled
    from sigserve.serving.stores.discovery import Fleet

    fleet, supervisor = Fleet([path], _NAME), os.getpid()
    settings, listening = serve.for_fleet(fleet, options, *serve.arrange("127.0.0.1", 0, 0, overrides))

    def stop_when_abandoned() -> None:
        os.read(orders.fileno(), 1)
        os.kill(supervisor, signal.SIGTERM)

    async def load(service: Service) -> None:
        if service.peers.number == 0:  # not before the fork, which a process with threads must not do
            threading.Thread(target=stop_when_abandoned, daemon=True).start()
        await serve.load_all(fleet, service)
        await _settled(service)

    def ready(service: Service, endpoints: Endpoints) -> None:
        rest_url, grpc_address = serve.addresses("127.0.0.1", endpoints)
        status = serve.loaded_models(service)[_NAME].runner.status
        urls = f"{rest_url}/v1/models/{_NAME}", f"grpc://{grpc_address}/{_NAME}"
        device = status.device_name or status.device
        pickle.dump(Ready(*urls, status.name, device, status.note, settings.engine_threads), answers)

    serve_until_signalled(settings, listening, load, ready, lambda *_: None)


async def _settled(service: Service) -> None:
    """Wait for a new server's background work: trying engines, and loading TensorFlow for checks."""
    from sigserve.api.serve import loaded_models
    from sigserve.engines.adaptive import AdaptiveRunner

    runner = loaded_models(service)[_NAME].runner
    while not runner.status.is_settled:
        await asyncio.sleep(_POLL_SECONDS)
    if isinstance(runner, AdaptiveRunner):
        await asyncio.to_thread(runner.reference)
