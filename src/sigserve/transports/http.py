"""HTTP/1.1 on one small protocol class. The parsing is llhttp's."""

from __future__ import annotations

import asyncio
import functools
import json
import socket
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

import httptools

JSON = b"Content-Type: application/json\r\n"
_STATUS_LINES = {
    status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus
}
_STATUS_LINES[499] = b"HTTP/1.1 499 Client Closed Request\r\n"
_KEPT_HEADERS = {b"content-length", b"transfer-encoding", b"content-encoding", b"expect", b"origin"}
_TICK = 1.0
_LINGER_TICKS = 5


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 2**31 - 1
    header_bytes: int = 65536
    stalled_seconds: float = 60
    """For the headers to arrive, and between any two pieces of a body or of a response."""
    idle_seconds: float = 600


class Request(NamedTuple):
    method: bytes
    target: bytes
    headers: dict[bytes, bytes]
    body: bytes
    connection: bytes
    """The Connection header to answer with, if one is needed."""


class Response(NamedTuple):
    status: int
    headers: bytes
    body: bytes


Handler = Callable[[Request], Response | asyncio.Future[Response]]
_CLOSE, _KEEP = b"Connection: close\r\n", b"Connection: keep-alive\r\n"


class HttpServer:
    def __init__(self, handler: Handler, limits: Limits | None = None) -> None:
        self.handler, self.limits = handler, limits or Limits()
        self.connections: set[Connection] = set()
        self.now = 0.0
        """A coarse clock, which costs a request nothing to read."""
        self.is_draining = False
        self._server: asyncio.Server | None = None
        self._ticker: asyncio.TimerHandle | None = None

    async def start(self, listener: socket.socket) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self), sock=listener, backlog=2048
        )
        self.tick(0)

    def tick(self, seconds: float = _TICK) -> None:
        self.now += seconds
        for connection in list(self.connections):
            connection.check_progress()
        if self._ticker:
            self._ticker.cancel()
        self._ticker = asyncio.get_running_loop().call_later(_TICK, self.tick)

    async def drain(self, seconds: float) -> None:
        """Take no new connection, and answer every request that has begun."""
        self.is_draining = True
        if self._server:
            self._server.close()
        deadline = asyncio.get_running_loop().time() + seconds
        while self.connections and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.02)  # lets requests that are already on the wire be read
            for connection in list(self.connections):
                connection.advance()
        for connection in list(self.connections):
            connection.transport.abort()
        if self._ticker:
            self._ticker.cancel()


class Connection(asyncio.Protocol):
    """Requests are answered one at a time and in order. Reading pauses while any wait their turn."""

    transport: asyncio.Transport

    def __init__(self, server: HttpServer) -> None:
        self._server = server
        self._parser = httptools.HttpRequestParser(self)
        self._waiting: deque[Request | Response] = deque()
        self._answering: asyncio.Future[Response] | None = None
        self._progress_at, self._unsent = server.now, 0
        self._in_request = self._in_headers = self._owes_continue = False
        self._reading_paused = self._writing_paused = self._ended = self._lingering = self._saw_eof = False
        self._target, self._header_bytes, self._body_bytes = b"", 0, 0
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]
        self._server.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        self._waiting.clear()
        self._ended = True
        if self._answering:
            self._answering.cancel()

    def data_received(self, data: bytes) -> None:
        if self._ended:
            return
        if self._in_headers:
            self._header_bytes += len(data)
        else:
            self._progress_at = self._server.now
        self._feed(data)
        if self._in_headers and self._header_bytes > self._server.limits.header_bytes:
            self._refuse_headers()
        self.advance()

    def _feed(self, data: bytes) -> None:
        while True:
            try:
                self._parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade() + data[upgrade.args[0] :]
                if self._ended:
                    return
            except httptools.HttpParserError as error:
                hint = (
                    " This is the REST port, and it speaks HTTP/1.1; gRPC has its own."
                    if data.startswith(b"PRI *")
                    else ""
                )
                hint = " This port speaks plain HTTP, not HTTPS." if data.startswith(b"\x16\x03") else hint
                self._refuse(400, f"Malformed HTTP request: {error}.{hint}")
                return

    def _without_upgrade(self) -> bytes:
        """Java's client and `curl --http2` offer HTTP/2 with each request, and llhttp then skips the body."""
        method, keeps_alive = self._parser.get_method(), self._parser.should_keep_alive()
        if method in (b"CONNECT", b"PRI"):
            self._refuse(400, f"Malformed request: {method.decode()}")
        self._parser = httptools.HttpRequestParser(self)
        headers = b"".join(b"%s: %s\r\n" % pair for pair in self._headers.items())
        return b"%s %s HTTP/1.1\r\n%s%s\r\n" % (method, self._target, headers, b"" if keeps_alive else _CLOSE)

    def on_message_begin(self) -> None:
        self._in_request = self._in_headers = True
        self._target, self._headers, self._header_bytes, self._body_bytes = b"", {}, 0, 0

    def on_url(self, url: bytes) -> None:
        self._target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) in _KEPT_HEADERS:
            self._headers[name] = value

    def on_headers_complete(self) -> None:
        self._in_headers = False
        self._progress_at = self._server.now
        if len(self._target) > self._server.limits.header_bytes:
            self._refuse_headers()
        elif (
            int(self._headers.get(b"content-length", b"0").strip().lstrip(b"0") or 0)
            > self._server.limits.body_bytes
        ):
            self._refuse_body()
        elif b"expect" in self._headers:
            self._owes_continue = (
                self._headers[b"expect"].strip().lower() == b"100-continue"
                and self._parser.get_http_version() == "1.1"
            )

    def on_body(self, body: bytes) -> None:
        self._body_bytes += len(body)
        if self._body_bytes > self._server.limits.body_bytes:
            self._refuse_body()
        elif not self._ended:
            self._chunks.append(body)

    def on_message_complete(self) -> None:
        parser = self._parser
        if self._ended or parser.should_upgrade():
            return
        self._in_request = self._owes_continue = False
        self._ended = not parser.should_keep_alive()
        connection = _CLOSE if self._ended else _KEEP if parser.get_http_version() == "1.0" else b""
        self._waiting.append(
            Request(parser.get_method(), self._target, self._headers, b"".join(self._chunks), connection)
        )
        self._chunks = []

    def _refuse_headers(self) -> None:
        self._refuse(
            431, f"The request's line and headers are longer than {self._server.limits.header_bytes:,} bytes."
        )

    def _refuse_body(self) -> None:
        self._refuse(
            413,
            f"The body is longer than {self._server.limits.body_bytes:,} bytes. Send fewer rows at a time.",
        )

    def _refuse(self, status: int, message: str) -> None:
        """Answer what came before, then this, and read no more."""
        if not self._ended:
            self._ended, self._in_request, self._owes_continue, self._chunks = True, False, False, []
            self._waiting.append(Response(status, JSON, json.dumps({"error": message}).encode()))

    def eof_received(self) -> bool:
        self._saw_eof = True
        if self._in_request:
            self._refuse(400, "The connection was closed before the request was complete.")
        self._ended, self._lingering = True, False
        self.advance()
        return True  # a client that has stopped writing may still be reading

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        # Closing a transport from inside its own write callback upsets the standard event loop.
        asyncio.get_running_loop().call_soon(self.advance)

    def advance(self) -> None:
        waiting = self._waiting
        while (
            waiting and not self._answering and not self._writing_paused and not self.transport.is_closing()
        ):
            request = waiting.popleft()
            if isinstance(request, Response):
                self._send(b"", _CLOSE, request)
                # Closing with unread input would reset the connection, and the answer with it.
                self._lingering = not self._saw_eof
                self.transport.write_eof()
            elif isinstance(response := self._server.handler(request), Response):
                self._send(request.method, request.connection, response)
            else:
                self._answering = response
                response.add_done_callback(
                    functools.partial(self._answered, request.method, request.connection)
                )
        if self.transport.is_closing():
            return
        if bool(waiting) != self._reading_paused and not self._saw_eof:
            self._reading_paused = bool(waiting)
            (self.transport.pause_reading if waiting else self.transport.resume_reading)()
        if waiting or self._answering:
            return
        if self._owes_continue:
            self._owes_continue = False
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        elif (self._ended and not self._lingering) or (self._server.is_draining and not self._in_request):
            self.transport.close()

    def _answered(self, method: bytes, connection: bytes, answer: asyncio.Future[Response]) -> None:
        self._answering = None
        if answer.cancelled():
            self.transport.abort()
        elif not self.transport.is_closing():
            self._send(method, connection, answer.result())
            self.advance()

    def _send(self, method: bytes, connection: bytes, response: Response) -> None:
        self._progress_at = self._server.now
        status, headers, body = response
        if self._server.is_draining and not self._waiting and not self._in_request:
            connection = _CLOSE
        head = b"%b%b%bContent-Length: %d\r\n\r\n" % (_STATUS_LINES[status], headers, connection, len(body))
        self.transport.write(head if method == b"HEAD" else head + body)

    def check_progress(self) -> None:
        unsent, limits = self.transport.get_write_buffer_size(), self._server.limits
        if unsent != self._unsent or self._answering:
            self._unsent, self._progress_at = unsent, self._server.now
        quiet = self._server.now - self._progress_at
        if (unsent and quiet > limits.stalled_seconds) or (self._lingering and quiet > _LINGER_TICKS):
            self.transport.abort()
        elif self._in_request and quiet > limits.stalled_seconds:
            self._refuse(408, f"The request made no progress for {limits.stalled_seconds:g} seconds.")
            self.advance()
        elif quiet > limits.idle_seconds:
            self.transport.close()
