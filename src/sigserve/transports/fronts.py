"""The listening sockets of a server: opened together, and drained together."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sigserve.engines.runtime import is_verbose
from sigserve.errors import InputError
from sigserve.serving.service import Service
from sigserve.transports.http import HttpServer
from sigserve.transports.rest import RestApi
from sigserve.transports.ui.page import Page
from sigserve.transports.ui.settings import PageSettings

DRAIN_SECONDS = 30.0
_GRPC_DEFAULTS: dict[str, int | str] = {
    "grpc.max_receive_message_length": 2**31 - 1,
    "grpc.max_send_message_length": 2**31 - 1,
    # With it on, a second server on the same port would silently take a share of the calls.
    "grpc.so_reuseport": 0,
}


@dataclass(frozen=True, kw_only=True)
class Listening:
    """A port of None is closed, and 0 picks a free one."""

    host: str | None
    """None for every interface."""
    rest_port: int | None
    grpc_port: int | None
    grpc_socket: str | None = None
    rest_timeout: float | None = 30.0
    allows_cors: bool = False
    metrics_path: str | None = None
    tls: Any = None
    """An SSLConfig message, for gRPC."""
    grpc_options: Mapping[str, int | str] = field(default_factory=dict)
    has_health_service: bool = True
    page: PageSettings | None = None
    """None for a server with no page at /ui."""


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def reserve(host: str | None, port: int, what: str) -> socket.socket:
    """Bind without listening: a taken port is reported at once, and an open port still means "ready"."""
    try:
        if host is None:
            is_dual = socket.has_dualstack_ipv6()
            family, place = (
                (socket.AF_INET6, ("::", port)) if is_dual else (socket.AF_INET, ("0.0.0.0", port))
            )
        else:
            family, *_, found = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
            place = (str(found[0]), port)
        listener = socket.socket(family)
        try:
            if os.name == "posix":
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if family == socket.AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            listener.bind(place)
        except OSError:
            listener.close()
            raise
    except (OSError, OverflowError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"{what} cannot listen on {address(host or '0.0.0.0', port)}: {reason}. "
            "Choose another port, or stop what holds this one."
        ) from error
    return listener


class Fronts:
    def __init__(self, service: Service, listening: Listening) -> None:
        if not is_verbose():
            os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it is read when grpc is imported
        self._service, self._listening = service, listening
        self.rest_port, self.grpc_port = listening.rest_port, listening.grpc_port
        if self.rest_port and self.rest_port == self.grpc_port:
            raise InputError(f"REST and gRPC cannot share port {self.rest_port}. Give each its own.")
        if self.grpc_port:
            reserve(listening.host, self.grpc_port, "Failed to BuildAndStart gRPC server: it").close()
        self._rest_socket = (
            None if self.rest_port is None else reserve(listening.host, self.rest_port, "REST")
        )
        rest = RestApi(service, listening.rest_timeout, listening.allows_cors, listening.metrics_path)
        if listening.page:
            rest.page = Page(service, listening.page, lambda: self.grpc_port, listening.tls is not None)
        self._http = HttpServer(rest)
        self._grpc: Any = None
        self._health: Any = None

    async def open(self) -> None:
        if self.grpc_port is not None or self._listening.grpc_socket:
            await self._open_grpc()
        if self._rest_socket:
            self.rest_port = self._rest_socket.getsockname()[1]
            try:
                self._rest_socket.listen()
            except OSError as error:
                raise InputError(f"REST cannot listen on port {self.rest_port}: {error.strerror}.") from error
            await self._http.start(self._rest_socket)

    async def _open_grpc(self) -> None:
        import grpc
        from grpc_health.v1 import health, health_pb2, health_pb2_grpc
        from grpc_reflection.v1alpha import reflection

        from sigserve.transports.grpc_api import SERVICES, GrpcApi

        listening, tls = self._listening, self._listening.tls
        server = grpc.aio.server(
            handlers=GrpcApi(self._service).handlers(),
            options=list((_GRPC_DEFAULTS | dict(listening.grpc_options)).items()),
        )
        names = [service.full_name for service in SERVICES]
        if listening.has_health_service:
            self._health = health.aio.HealthServicer()
            health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
            for name in ("", *names, *(service.name for service in SERVICES)):
                await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
            names.append(health.SERVICE_NAME)
        reflection.enable_server_reflection([*names, reflection.SERVICE_NAME], server)

        def listen(place: str) -> int:
            try:
                if tls is None:
                    return server.add_insecure_port(place)
                pair = (tls.server_key.encode(), tls.server_cert.encode())
                authority = tls.custom_ca.encode() if tls.client_verify else None
                return server.add_secure_port(
                    place, grpc.ssl_server_credentials([pair], authority, tls.client_verify)
                )
            except RuntimeError as error:
                hint = " Check that server_key belongs to server_cert." if tls else ""
                raise InputError(
                    f"Failed to BuildAndStart gRPC server: it cannot listen on {place}.{hint}"
                ) from error

        if self.grpc_port is not None:
            self.grpc_port = listen(address(listening.host or "0.0.0.0", self.grpc_port))
        if listening.grpc_socket:
            listen(f"unix:{listening.grpc_socket}")
        await server.start()
        self._grpc = server

    async def drain(self) -> None:
        if self._health:
            await self._health.enter_graceful_shutdown()
        await asyncio.gather(
            self._http.drain(DRAIN_SECONDS), *([self._grpc.stop(DRAIN_SECONDS)] if self._grpc else [])
        )
        if self._rest_socket:
            self._rest_socket.close()
