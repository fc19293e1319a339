"""The HTTP server of one worker."""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Callable, Set

from sigserve.serving.limits import Limits
from sigserve.transports import accepting
from sigserve.transports.http.connection import TICK, Connection
from sigserve.transports.http.messages import Later, Request, Response

Handler = Callable[[Request], Response | Later | asyncio.Future[Response]]
Tagger = Callable[[Request, int, float], bytes]
"""More headers, for a request with its status and the time that it began."""
_DRAIN_STEP = 0.02


class HttpServer:
    """What the connections of one port share: the handler, the limits and a clock for their timeouts."""

    def __init__(
        self,
        handler: Handler,
        limits: Limits,
        tag: Tagger = lambda *_: b"",
        tags_all: bool = False,
        wanted_headers: Set[bytes] = frozenset(),
    ) -> None:
        """Unless `tags_all`, only a request that brings an id is tagged. `wanted_headers` may change."""
        self.handler = handler
        self.limits = limits
        self.tag = tag
        self.tags_all = tags_all
        self.wanted_headers = wanted_headers
        self.connections: set[Connection] = set()
        self.now = 0.0
        """A coarse clock, which costs a request nothing to read."""
        self.arriving_bytes = 0
        self.known_heads: dict[bytes, tuple[int, bytes, bytes, dict[bytes, bytes]]] = {}
        """For each, the size of the whole request, and its method, target and headers."""
        self.is_draining = False
        self._acceptor: accepting.Acceptor | None = None
        self._ticker: asyncio.TimerHandle | None = None

    async def start(
        self, listener: socket.socket, tls: ssl.SSLContext | None = None, turns: accepting.Turns | None = None
    ) -> None:
        self._acceptor = await accepting.accept(
            listener, turns, lambda: Connection(self), tls, self.limits.stalled_seconds
        )
        self.tick(0)

    def tick(self, seconds: float = TICK) -> None:
        self.now += seconds
        for connection in list(self.connections):
            connection.check_progress()
        if self._ticker:
            self._ticker.cancel()
        self._ticker = asyncio.get_running_loop().call_later(TICK, self.tick)

    async def drain(self, seconds: float) -> None:
        """Take no new connection, and answer every request that has begun."""
        self.is_draining = True
        if self._acceptor:
            self._acceptor.close()
            await asyncio.sleep(_DRAIN_STEP)  # a connection that was just accepted is not yet listed
        deadline = asyncio.get_running_loop().time() + seconds
        while self.connections and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(_DRAIN_STEP)  # lets requests that are already on the wire be read
            for connection in list(self.connections):
                connection.advance()
        for connection in list(self.connections):
            connection.transport.abort()
        if self._ticker:
            self._ticker.cancel()
