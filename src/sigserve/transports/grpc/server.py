"""The native gRPC server of one worker. It runs on the event loop, so its calls can be joined like REST's."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Sequence

from sigserve.serving.service import Service
from sigserve.transports.accepting import Acceptor, Turns, accept
from sigserve.transports.grpc import options
from sigserve.transports.grpc.connection import Connection, configuration
from sigserve.transports.grpc.services import Services
from sigserve.transports.listening import Listening
from sigserve.transports.tls import http2_context

_TICK = 1.0
_POLL_SECONDS = 0.02


class NativeServer:
    """What the connections share: the methods, the limits and a clock for their timeouts."""

    def __init__(self, service: Service, listening: Listening) -> None:
        self.service = service
        self.limits = service.settings.limits
        self.options = options.for_native(self.limits, listening.grpc_options)
        self.configuration = configuration(self.options)
        self.services = Services(service, listening)
        self.offers = {path.encode(): offer for path, offer in self.services.unary.items()}
        self.streaming = {path.encode(): method for path, method in self.services.streaming.items()}
        self.logs_requests = listening.logs_requests
        self.loop = asyncio.get_running_loop()
        self.connections: set[Connection] = set()
        self.now = 0.0
        """A coarse clock, which costs a call nothing to read."""
        self.arriving_bytes = 0
        self._tls = http2_context(listening.tls) if listening.tls else None
        self._acceptors: list[Acceptor] = []
        self._ticker: asyncio.TimerHandle | None = None

    async def start(self, listeners: Sequence[socket.socket], turns: Turns | None) -> None:
        handshake_seconds = self.options.handshake_ms / 1000
        for listener in listeners:
            acceptor = await accept(listener, turns, lambda: Connection(self), self._tls, handshake_seconds)
            self._acceptors.append(acceptor)
        self.tick(0)

    def tick(self, seconds: float = _TICK) -> None:
        self.now += seconds
        if self._ticker:
            self._ticker.cancel()
        self._ticker = self.loop.call_later(_TICK, self.tick)
        for connection in list(self.connections):
            connection.check_progress()

    async def drain(self, seconds: float) -> None:
        """Take no new connection, and give the calls that have begun so long to end."""
        deadline = self.loop.time() + seconds
        await self.services.announce_stop()
        for acceptor in self._acceptors:
            acceptor.close()
        while self.connections and self.loop.time() < deadline:
            for connection in list(self.connections):
                connection.drain()
            await asyncio.sleep(_POLL_SECONDS)
        for connection in list(self.connections):
            connection.transport.abort()
        if self._ticker:
            self._ticker.cancel()
