"""A worker's life: load, listen, and drain when told to stop."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple

from sigserve.server.ports import Ports
from sigserve.serving.peers import Peers
from sigserve.serving.settings import Settings
from sigserve.transports.listening import Listening

if TYPE_CHECKING:
    from sigserve.server.endpoints import Endpoints
    from sigserve.serving.service import Service

SIGNALS = (signal.SIGTERM, signal.SIGINT)
"""Those that stop a server."""


class Program(NamedTuple):
    """What each worker of a server is to do."""

    settings: Settings
    listening: Listening
    load: Callable[[Service], Awaitable[None]]
    """Each worker runs this. No port opens before it is done, so an open port means that models answer."""
    ready: Callable[[Service, Endpoints], None]
    """The first worker runs this once."""


def import_server() -> None:
    """Import what answers requests, and NumPy with it.

    Nothing that runs before the fork imports that by itself, since it would double a supervisor's memory.
    """
    importlib.import_module("sigserve.server.endpoints")


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    if sys.platform == "win32":
        from sigserve.server.windows_loop import new_loop

        with asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(main)
    else:
        import uvloop

        uvloop.run(main)


class PortHolder:
    """Opens the ports for a worker. Without a supervisor, the worker holds them itself."""

    def __init__(self, ports: Ports, peers: Peers | None = None) -> None:
        self.ports, self.peers = ports, peers or Peers()

    async def have_ports_opened(self) -> None:
        self.ports.listen()


async def serve_until(stop: asyncio.Event, program: Program, holder: PortHolder) -> None:
    """Load the models, open the ports, and answer until `stop` is set, which may be during the load."""
    from sigserve.server.endpoints import Endpoints
    from sigserve.serving.service import Service

    service = Service(program.settings, holder.peers)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(service.close)
        endpoints = Endpoints(service, program.listening, holder.ports)
        stack.push_async_callback(endpoints.drain)
        service.manager.spawn(service.manager.keep_scanning())

        async def prepare() -> None:
            await asyncio.gather(program.load(service), asyncio.to_thread(endpoints.import_libraries))
            await holder.have_ports_opened()

        preparing, stopping = asyncio.ensure_future(prepare()), asyncio.ensure_future(stop.wait())
        stack.callback(preparing.cancel)
        stack.callback(stopping.cancel)
        await asyncio.wait([preparing, stopping], return_when=asyncio.FIRST_COMPLETED)
        if not stop.is_set():
            preparing.result()
            await endpoints.open()
            service.manager.is_serving = True
            if holder.peers.number == 0 and not holder.peers.is_restart:
                program.ready(service, endpoints)
            await stopping
