"""The REST and gRPC servers of one worker, which are opened together and drained together."""

from __future__ import annotations

import asyncio
import importlib
import os
import sys
import tempfile
from typing import TYPE_CHECKING

from sigserve.engines.tensorflow.runtime import is_verbose
from sigserve.page.routes import Page
from sigserve.server.port_group import grpc_listeners, ignore_new_connections
from sigserve.server.ports import Ports
from sigserve.server.relay import Relay
from sigserve.serving.service import Service
from sigserve.transports.http.connection import HttpServer
from sigserve.transports.listening import Listening, address
from sigserve.transports.router import Router

if TYPE_CHECKING:
    from sigserve.transports.grpc.server import GrpcServer

DRAIN_SECONDS = 30.0
_CLOSING_SECONDS = 0.02
_ARRIVAL_SECONDS = 0.5  # for the first call of a connection that has just been made


class Endpoints:
    """Answers on the worker's ports from `open` until `drain`. A port of None is closed."""

    def __init__(self, service: Service, listening: Listening, ports: Ports) -> None:
        if not is_verbose():
            os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it is read when grpc is imported
        self._service, self._listening, self._ports = service, listening, ports
        self.rest_port, self.grpc_port = ports.rest_port, ports.grpc_port
        self.has_tls = listening.rest_tls is not None
        self.relay: Relay | None = None
        router = Router(service, listening)
        if listening.page:
            router.page = Page(service, listening.page, lambda: self.grpc_port, listening.tls is not None)
        self._http = HttpServer(
            router, service.settings.limits, router.tag, listening.logs_requests, service.wanted_headers
        )
        service.on_headers_changed = self._http.known_heads.clear
        self._has_grpc = self.grpc_port is not None or bool(listening.grpc_socket)
        self._grpc: GrpcServer | None = None
        self._standby: asyncio.Server | None = None

    def import_libraries(self) -> None:
        """Called while the models load, which mostly leaves the interpreter free."""
        if self._has_grpc:
            importlib.import_module("sigserve.transports.grpc.server")

    async def open(self) -> None:
        if self._has_grpc:
            await self._open_grpc()
        if self._ports.rest:
            await self._http.start(self._ports.rest, self._listening.rest_tls)

    async def _open_grpc(self) -> None:
        from sigserve.transports.grpc.server import GrpcServer

        listening, standby = self._listening, self._ports.standby
        server = GrpcServer(self._service, listening, shares_port=standby is not None)
        if self.grpc_port is not None:
            self.grpc_port = server.listen(address(listening.host or "0.0.0.0", self.grpc_port))
        if listening.grpc_socket and self._service.peers.number == 0:  # a path can be bound only once
            server.listen(f"unix:{listening.grpc_socket}")
        if standby:
            self.relay = Relay(_listen_privately(server))
        await server.start()
        self._grpc = server
        if self.relay and standby:
            self._standby = await self.relay.listen(standby)

    async def drain(self) -> None:
        """Take no new request, and finish those in flight."""
        self._service.is_draining = True
        await asyncio.gather(self._http.drain(DRAIN_SECONDS), self._drain_grpc())

    async def _drain_grpc(self) -> None:
        if self._grpc:
            self._grpc.report_not_serving()
        if self._standby:
            self._standby.close()
            await asyncio.sleep(_CLOSING_SECONDS)  # the other workers' port is not this one's to shut
        if self._ports.standby:
            self._ports.standby.close()
        if self._grpc:
            if self.grpc_port:
                for listener in grpc_listeners(self.grpc_port, None):
                    ignore_new_connections(listener)  # grpcio cannot stop listening apart from stopping
                await asyncio.sleep(_ARRIVAL_SECONDS)
            await self._grpc.stop(DRAIN_SECONDS)


def _listen_privately(server: GrpcServer) -> str:
    """Open a UNIX socket for this worker's relay, and return its path."""
    name = f"sigserve-{os.urandom(8).hex()}"
    if sys.platform == "linux":  # an abstract socket leaves no file behind
        server.listen(f"unix-abstract:{name}")
        return f"\0{name}"
    path = os.path.join(tempfile.gettempdir(), name)
    server.listen(f"unix:{path}")
    return path
