"""The REST and gRPC servers of one worker, which are opened together and drained together."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import os
import socket
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from sigserve.engines.tensorflow.runtime import is_verbose
from sigserve.server.ports import DRAIN_SECONDS, Ports, unix_listener
from sigserve.serving.service import Service
from sigserve.transports.accepting import Turns
from sigserve.transports.grpc import options
from sigserve.transports.http.server import HttpServer
from sigserve.transports.listening import Listening, PageSettings
from sigserve.transports.router import Router

if TYPE_CHECKING:
    from sigserve.page.routes import Page

log = logging.getLogger("sigserve")


class GrpcServer(Protocol):
    """The native server, or grpcio's."""

    async def start(self, listeners: Sequence[socket.socket], turns: Turns | None) -> None: ...

    async def drain(self, seconds: float) -> None: ...


class Endpoints:
    """Answers on the worker's ports from `open` until `drain`. A port of None is closed."""

    def __init__(self, service: Service, listening: Listening, ports: Ports) -> None:
        if not is_verbose():
            os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it is read when grpc is imported
        self._service, self._listening, self._ports = service, listening, ports
        self.rest_port, self.grpc_port = ports.rest_port, ports.grpc_port
        self.has_tls = listening.rest_tls is not None
        has_grpc = self.grpc_port is not None or bool(listening.grpc_socket)
        self._choice = options.choose(listening.grpc_options) if has_grpc else None
        router = Router(service, listening)
        router.grpc = self._choice
        if listening.page:
            page = functools.cache(functools.partial(self._make_page, listening.page))
            router.page = lambda request, path: page()(request, path)
        self._http = HttpServer(
            router, service.settings.limits, router.tag, listening.logs_requests, service.wanted_headers
        )
        service.on_headers_changed = self._http.known_heads.clear
        self._grpc: GrpcServer | None = None
        self._socket_path: str | None = None

    def _make_page(self, settings: PageSettings) -> Page:
        """On the first visit, since its imports would delay the server's start."""
        from sigserve.page.routes import Page

        has_tls = self._listening.tls is not None
        return Page(self._service, settings, lambda: self.grpc_port, has_tls, self._listening.access)

    def import_libraries(self) -> None:
        """Called while the models load, which mostly leaves the interpreter free."""
        if self._choice:
            _server_class(self._choice)

    async def open(self) -> None:
        if self._choice:
            await self._open_grpc(self._choice)
        if self._ports.rest:
            turns = self._ports.rest_counts.join(self._service.peers.number)
            await self._http.start(self._ports.rest, self._listening.rest_tls, turns)

    async def _open_grpc(self, choice: options.Choice) -> None:
        self._grpc = _server_class(choice)(self._service, self._listening)
        listeners = [self._ports.grpc] if self._ports.grpc else []
        if self._service.peers.number == 0:
            if choice.reason:
                log.info("gRPC is served by grpcio, which is slower, because %s.", choice.reason)
            if self._listening.grpc_socket:  # a path can be bound only once
                listeners.append(unix_listener(self._listening.grpc_socket))
                self._socket_path = self._listening.grpc_socket
        await self._grpc.start(listeners, self._ports.grpc_counts.join(self._service.peers.number))

    async def drain(self) -> None:
        """Take no new request, and finish those in flight."""
        self._service.is_draining = True
        if self._socket_path:
            with contextlib.suppress(OSError):
                os.unlink(self._socket_path)
        draining = [self._http.drain(DRAIN_SECONDS)]
        if self._grpc:
            draining.append(self._grpc.drain(DRAIN_SECONDS))
        await asyncio.gather(*draining)


def _server_class(choice: options.Choice) -> Callable[[Service, Listening], GrpcServer]:
    if choice.server == options.GRPCIO:
        from sigserve.transports.grpc.grpcio_server import GrpcioServer

        return GrpcioServer
    from sigserve.transports.grpc.server import NativeServer

    return NativeServer
