"""One HTTP/1.1 connection. The parsing is llhttp's."""

from __future__ import annotations

import asyncio
import contextlib
import io
import json
import re
import socket
from collections import deque
from http import HTTPStatus
from time import perf_counter
from typing import TYPE_CHECKING, cast

import httptools

from sigserve.serving.caller import REPLAY, Caller
from sigserve.transports import accepting
from sigserve.transports.http.messages import JSON, Later, Request, Response

if TYPE_CHECKING:
    from sigserve.transports.http.server import HttpServer

_STATUS_LINES = {
    status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus
}
_STATUS_LINES[499] = b"HTTP/1.1 499 Client Closed Request\r\n"
_KEPT_HEADERS = frozenset(
    b"authorization content-encoding content-length content-type expect host inference-header-content-length "
    b"origin sigserve-replay transfer-encoding user-agent x-request-id".split()
)
_ABSOLUTE_TARGET = re.compile(rb"(?is)https?://([^/?#]*)/?(.*)")
_WRITTEN_AT_ONCE = 2**20
_JOINED_AT_ONCE = 2**23
_RESPONSE = b"%b%b%bContent-Length: %d\r\n\r\n%b"
TICK = 1.0
_LINGER_TICKS = 5
_CLOSE, _KEEP = b"Connection: close\r\n", b"Connection: keep-alive\r\n"
_GONE = Response(499, JSON, b'{"error": "The request was cancelled."}')
_RESET_CHECK_SECONDS = 0.02
_MOST_KNOWN_HEADS = 1024
_LONGEST_KNOWN_HEAD = 2048


class _Awaited(Later):
    """The response that a future will give."""

    __slots__ = ("_future",)

    def __init__(self, future: asyncio.Future[Response]) -> None:
        self._future = future
        future.add_done_callback(lambda _: self.deliver(_GONE if future.cancelled() else future.result()))

    def cancel(self) -> None:
        self._future.cancel()


class Connection(accepting.Connection):
    """Requests are answered one at a time and in order. Reading pauses while any wait their turn."""

    transport: asyncio.Transport

    def __init__(self, server: HttpServer) -> None:
        self._server = server
        self.is_lost = asyncio.Event()
        self._parser = httptools.HttpRequestParser(self)
        self._waiting: deque[Request | Response] = deque()
        self._answering: Later | None = None
        self._request: Request | None = None
        self._started = 0.0
        self._progress_at = server.now
        self._sent_early = self._unsent = 0
        self._in_request = self._in_headers = self._owes_continue = False
        self._reading_paused = self._writing_paused = self._ended = self._lingering = self._saw_eof = False
        self._target = b""
        self._header_bytes = self._header_reads = self._body_bytes = 0
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self._huge_body: io.BytesIO | None = None
        """It takes the place of the chunks where joining them at the end would stop the loop."""
        self._unwritten: memoryview | None = None
        """The rest of a large answer."""
        self._local_address = ""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._local_address = (transport.get_extra_info("sockname") or [""])[0]
        server = self._server
        if len(server.connections) >= server.limits.connections:
            self._refuse(
                503, f"The server has {server.limits.connections:,} connections, which is its limit."
            )
            self.advance()
            # It is not counted, so it may not stay for long.
            asyncio.get_running_loop().call_later(TICK, self.transport.abort)
        else:
            server.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        self.is_lost.set()
        self._waiting.clear()
        self._drop_body()
        self._ended = True
        self._unwritten = None
        if answering := self._answering:
            self._answering = None
            answering.cancel()
            if self._server.tags_all and self._request:
                self._server.tag(self._request, _GONE.status, self._started)

    def _drop_body(self) -> None:
        self._server.arriving_bytes -= self._body_bytes
        self._body_bytes = 0
        self._chunks = []
        self._huge_body = None

    def data_received(self, data: bytes) -> None:
        if self._ended:
            return
        is_between_requests = not (
            self._in_request or self._waiting or self._answering or self._writing_paused or self._unwritten
        )
        # Clients send the same head again and again, and what llhttp made of it then holds now.
        head = data[: data.find(b"\r\n\r\n", 0, _LONGEST_KNOWN_HEAD) + 4] if is_between_requests else b""
        known = self._server.known_heads.get(head)
        if known and known[0] == len(data):
            _, method, target, headers = known
            self._begin(Request(method, target, headers, data[len(head) :], b"", self._local_address))
            if self._server.is_draining:
                self.advance()
            return
        if self._in_request:  # what has come since the last of the body, if any, is headers or trailers
            self._header_reads += len(data)
        if not self._in_headers:
            self._progress_at = self._server.now
        self._feed(data)
        if self._in_request and self._header_reads > self._server.limits.header_bytes:
            self._refuse_headers()
        if head.endswith(b"\r\n\r\n") and len(self._waiting) == 1 and not self._in_request:
            self._remember(head, len(data), self._waiting[0])
        self.advance()

    def _remember(self, head: bytes, size: int, request: Request | Response) -> None:
        if isinstance(request, Response) or request.connection or not head.startswith(b"POST "):
            return
        length = size - len(head)
        has_only_body = (
            request.headers.get(b"content-length") == b"%d" % length and len(request.body) == length
        )
        if has_only_body and b"upgrade" not in head.lower():
            known = self._server.known_heads
            if len(known) >= _MOST_KNOWN_HEADS:
                known.clear()
            known[head] = size, request.method, request.target, request.headers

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
                hint = ""
                if data.startswith(b"PRI *"):  # how HTTP/2 begins
                    hint = " This is the REST port, and it speaks HTTP/1.1; gRPC has its own."
                elif data.startswith(b"\x16\x03"):  # how TLS begins
                    hint = " This port speaks plain HTTP, not HTTPS."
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
        self._target = b""
        self._headers = {}
        self._header_bytes = self._header_reads = 0

    def on_url(self, url: bytes) -> None:
        self._target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._header_bytes += len(name) + len(value) + 4
        if not self._in_headers:  # a trailer, which no proxy in front has checked as it does a header
            if self._header_bytes > self._server.limits.header_bytes:
                self._refuse_headers()
        elif (name := name.lower()) in _KEPT_HEADERS or name in self._server.wanted_headers:
            if name == b"host" and name in self._headers:
                self._refuse(400, "Malformed HTTP request: it has two Host headers.")
            self._headers[name] = value

    def on_headers_complete(self) -> None:
        self._in_headers = False
        self._header_reads = 0
        if self._target[:1] != b"/" and (absolute := _ABSOLUTE_TARGET.fullmatch(self._target)):
            # RFC 9112, section 3.2.2: the host that the target names takes the place of the header's.
            self._headers[b"host"], self._target = absolute[1], b"/" + absolute[2]
        self._progress_at = self._server.now
        limits, length = self._server.limits, self._headers.get(b"content-length")
        if len(self._target) + self._header_bytes > limits.header_bytes:
            self._refuse_headers()
        elif length and int(length if len(length) < 20 else length.lstrip(b"0 ") or 0) > limits.body_bytes:
            self._refuse_body()
        elif b"expect" in self._headers:
            self._owes_continue = (
                self._headers[b"expect"].strip().lower() == b"100-continue"
                and self._parser.get_http_version() == "1.1"
            )

    def on_body(self, body: bytes) -> None:
        if self._ended:
            return
        server = self._server
        self._body_bytes += len(body)
        server.arriving_bytes += len(body)
        self._chunks.append(body)
        if self._body_bytes > _JOINED_AT_ONCE:
            self._huge_body = self._huge_body or io.BytesIO()
            self._huge_body.writelines(self._chunks)
            self._chunks.clear()
        self._header_reads = 0
        if self._body_bytes > server.limits.body_bytes:
            self._refuse_body()
        elif server.arriving_bytes > server.limits.buffered_bytes:
            self._refuse(
                503, "The server is overloaded: too many large bodies are arriving. Try again later."
            )

    def on_message_complete(self) -> None:
        parser = self._parser
        if self._ended or parser.should_upgrade():
            return
        self._in_request = self._owes_continue = False
        self._ended = not parser.should_keep_alive()
        connection = _CLOSE
        if not self._ended:
            connection = _KEEP if parser.get_http_version() == "1.0" else b""
        body = self._huge_body.getvalue() if self._huge_body else b"".join(self._chunks)
        self._waiting.append(
            Request(parser.get_method(), self._target, self._headers, body, connection, self._local_address)
        )
        self._drop_body()

    def _refuse_headers(self) -> None:
        self._refuse(
            431, f"The request's line and headers are longer than {self._server.limits.header_bytes:,} bytes."
        )

    def _refuse_body(self) -> None:
        self._refuse(
            413,
            f"The body is longer than {self._server.limits.body_bytes:,} bytes, the limit body_bytes. "
            "Send fewer rows at a time.",
        )

    def _refuse(self, status: int, message: str) -> None:
        """Answer what came before, then this, and read no more."""
        if not self._ended:
            self._ended = True
            self._in_request = self._owes_continue = False
            self._drop_body()
            self._waiting.append(Response(status, JSON, json.dumps({"error": message}).encode()))

    def eof_received(self) -> bool:
        self._saw_eof = True
        if self._in_request:
            self._refuse(400, "The connection was closed before the request was complete.")
        self._ended = True
        self._lingering = False
        self.advance()
        if self._answering and self.transport.can_write_eof():
            asyncio.get_running_loop().call_later(_RESET_CHECK_SECONDS, self._find_out_if_gone)
        return self.transport.can_write_eof()  # a client that has stopped writing may still be reading

    def _find_out_if_gone(self) -> None:
        """Only a write tells such a client from one that has left, so the answer's first byte goes early."""
        if not self._answering or self.transport.is_closing():
            return
        with contextlib.suppress(OSError):
            if self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                self.transport.abort()
                return
        pause = TICK if self._sent_early else _RESET_CHECK_SECONDS
        if not self._sent_early:
            self._sent_early = 1
            self.transport.write(b"H")  # of "HTTP/1.1"
        asyncio.get_running_loop().call_later(pause, self._find_out_if_gone)

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        # Closing a transport from inside its own write callback upsets the standard event loop.
        asyncio.get_running_loop().call_soon(self.advance)

    def advance(self) -> None:
        """Do whatever is next: write more, begin a request that waits, pause or resume reading, or close."""
        waiting = self._waiting
        if self._unwritten:
            self._write_more(self._unwritten)
        while waiting and not (
            self._answering or self._writing_paused or self._unwritten or self.transport.is_closing()
        ):
            request = waiting.popleft()
            if isinstance(request, Response):
                self._request = None
                self._send(request)
                # Closing with unread input would reset the connection, and the answer with it.
                self._lingering = not self._saw_eof
                if self.transport.can_write_eof():
                    self.transport.write_eof()
                continue
            self._begin(request)
        if self.transport.is_closing():
            return
        if bool(waiting) != self._reading_paused and not self._saw_eof:
            self._reading_paused = bool(waiting)
            if waiting:
                self.transport.pause_reading()
            else:
                self.transport.resume_reading()
        if waiting or self._answering or self._unwritten:
            return
        if self._owes_continue:
            self._owes_continue = False
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        elif (self._ended and not self._lingering) or (self._server.is_draining and not self._in_request):
            self.transport.close()

    def _begin(self, request: Request) -> None:
        server = self._server
        if server.tags_all or server.wanted_headers or REPLAY in request.headers:
            request = request._replace(caller=Caller(request.headers.get))
        self._request, self._started = request, perf_counter()
        if isinstance(response := server.handler(request), Response):
            self._send(response)
        else:
            self._answering = response if isinstance(response, Later) else _Awaited(response)
            self._answering.deliver = self._answered
            if len(request.body) > _WRITTEN_AT_ONCE:  # so that its memory is free once it is decoded
                self._request = request._replace(body=b"")

    def _answered(self, response: Response) -> None:
        self._answering = None
        if not self.transport.is_closing():
            self._send(response)
            if self._waiting or self._ended or self._owes_continue or self._server.is_draining:
                self.advance()

    def _send(self, response: Response) -> None:
        server, request = self._server, self._request
        self._request = None
        self._progress_at = server.now
        status, headers, body = response
        connection = request.connection if request else _CLOSE
        if server.is_draining and not self._waiting and not self._in_request:
            connection = _CLOSE
        if request and (server.tags_all or b"x-request-id" in request.headers):
            headers += server.tag(request, status, self._started)
        length = len(body)
        if request and request.method == b"HEAD":
            body = b""
        elif length > _WRITTEN_AT_ONCE:
            self._unwritten = memoryview(body)
            body = b""
            asyncio.get_running_loop().call_soon(self.advance)
        whole = _RESPONSE % (_STATUS_LINES[status], headers, connection, length, body)
        self.transport.write(whole[self._sent_early :])
        self._sent_early = 0

    def _write_more(self, unwritten: memoryview) -> None:
        """A piece in each turn of the event loop, since copying or encrypting it all would stop the loop."""
        if self._writing_paused or self.transport.is_closing():
            return
        self._unwritten = unwritten[_WRITTEN_AT_ONCE:] or None
        self._progress_at = self._server.now
        self.transport.write(unwritten[:_WRITTEN_AT_ONCE])
        if self._unwritten:
            asyncio.get_running_loop().call_soon(self.advance)

    def check_progress(self) -> None:
        """Called at each tick, to end a connection that has stalled or been idle for too long."""
        unsent, limits = self.transport.get_write_buffer_size(), self._server.limits
        if unsent != self._unsent or self._answering:
            self._unsent = unsent
            self._progress_at = self._server.now
        quiet = self._server.now - self._progress_at
        if (unsent and quiet > limits.stalled_seconds) or (self._lingering and quiet > _LINGER_TICKS):
            self.transport.abort()
        elif self._in_request and quiet > limits.stalled_seconds:
            self._refuse(408, f"The request made no progress for {limits.stalled_seconds:g} seconds.")
            self.advance()
        elif quiet > limits.idle_seconds:
            self.transport.close()
