"""One connection to the native server. All of HTTP/2 is nghttp2's work: this class moves its bytes."""

from __future__ import annotations

import asyncio
import contextlib
import math
import random
import sys
from typing import TYPE_CHECKING, cast

import ngh2
from ngh2 import DataReceived, RequestReceived, Setting, StreamClosed

from sigserve.errors import Code, SigserveError
from sigserve.transports import accepting
from sigserve.transports.grpc import framing
from sigserve.transports.grpc.call import Call, StreamingCall
from sigserve.transports.grpc.framing import Headers
from sigserve.transports.grpc.options import Options

if TYPE_CHECKING:
    from sigserve.transports.grpc.server import NativeServer

# The windows only keep a distant client busy. What bounds memory is that a call may be refused at any byte.
_STREAM_WINDOW, _CONNECTION_WINDOW = 2**22, 2**26
_WRITTEN_AT_ONCE = 2**20
_PIECE_BYTES = 2**16  # a larger buffer would be fresh memory each time, which costs more than the copy
_FRAME_BYTES = 2**14
_POLL_SECONDS = 0.05
_NOTICE_SECONDS = 0.5  # an idle grpcio client reads nothing, so it does not confirm that it has the notice
_LINGER_SECONDS = 1.0
_KEEPALIVE_PING, _FAREWELL_PING = b"alive?..", b"farewell"
_NOT_HTTP2 = (
    b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"This is the gRPC port, and it speaks HTTP/2; REST has its own.\n"
)
_NOT_GRPC: Headers = (
    (b":status", b"415"),
    (b"grpc-status", b"%d" % Code.INVALID_ARGUMENT),
    (b"grpc-message", b"This is the gRPC port. It takes a POST of application/grpc."),
)


def configuration(options: Options) -> ngh2.Configuration:
    # Past the limit on metadata, a call is refused. Only far past it does the library end the connection.
    header_bytes = 2 * options.metadata_bytes + 2**20
    # Its defaults would end the connection of a busy client whose calls time out or are refused.
    burst_and_rate = (100_000, 10_000)
    return ngh2.Configuration(
        max_inbound_header_list_size=header_bytes,
        max_inbound_header_count=header_bytes,
        max_continuations=header_bytes // _FRAME_BYTES,
        stream_reset_rate_limit=burst_and_rate,
        glitch_rate_limit=burst_and_rate,
    )


class Connection(accepting.Connection):
    """What the calls send in one turn of the event loop is written together."""

    transport: asyncio.Transport

    def __init__(self, server: NativeServer) -> None:
        self.server = server
        self._http2 = ngh2.Connection(ngh2.Role.SERVER, server.configuration)
        self._calls: dict[int, Call] = {}
        self._unwanted: list[int] = []
        """The streams that have their status, and whose clients are still sending."""
        self._is_greeted = self._is_flush_due = self._is_writing_paused = self._has_ended = False
        self._made_at = self._progress_at = self._heard_at = server.now
        self._pinged_at = math.inf
        self._is_draining = False
        self._lifetime = (
            server.options.age_ms / 1000 * random.uniform(0.9, 1.1)
        )  # so that not all end at once
        self._unsent = 0
        self.is_lost = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        options = self.server.options
        if len(self.server.connections) >= options.connections:
            self._has_ended = True
            self.transport.abort()
            return
        self.server.connections.add(self)
        if sys.platform != "win32" and not transport.get_extra_info("sslcontext"):
            self.transport.set_write_buffer_limits(0)  # or uvloop keeps a small write for the end of the turn
        self._http2.initiate_connection(
            {
                Setting.MAX_CONCURRENT_STREAMS: options.streams,
                Setting.INITIAL_WINDOW_SIZE: _STREAM_WINDOW,
                Setting.MAX_HEADER_LIST_SIZE: options.metadata_bytes,
            }
        )
        self._http2.set_local_window_size(_CONNECTION_WINDOW)

    def connection_lost(self, exc: Exception | None) -> None:
        self.server.connections.discard(self)
        self.is_lost.set()
        self._cancel_calls()

    def _cancel_calls(self) -> None:
        self._has_ended = True
        while self._calls:
            self._calls.popitem()[1].cancel()

    def data_received(self, data: bytes) -> None:
        self._heard_at, self._pinged_at = self.server.now, math.inf
        if self._has_ended:
            return
        try:
            self._http2.receive_data(data)
        except ngh2.NGH2Error:
            if not self._is_greeted and b" HTTP/1." in data:
                self.transport.write(_NOT_HTTP2)
            self._close()
            return
        self._handle_events()
        self._flush_soon()

    def _handle_events(self) -> None:
        calls = self._calls
        for event in () if self._has_ended else self._http2.events():
            if type(event) is DataReceived:
                self._progress_at = self.server.now
                if call := calls.get(event.stream_id):
                    call.receive(event.data, event.end_stream)
            elif type(event) is RequestReceived:
                self._begin(event)
            elif type(event) is StreamClosed:
                self._progress_at = self.server.now
                call = calls.pop(event.stream_id, None)
                if call and call.is_wanted:
                    call.cancel()
            else:
                self._handle_rare(event)

    def _handle_rare(self, event: ngh2.Event) -> None:
        match event:
            case ngh2.SettingsReceived():
                self._is_greeted = True
            case ngh2.TrailersReceived() if event.stream_id in self._calls:
                self._calls[event.stream_id].receive(b"", is_last=True)
            case ngh2.PingAcknowledged() if event.opaque_data == _FAREWELL_PING:
                self._take_no_more_calls()
            case ngh2.ConnectionClosed():
                self._close()

    def _begin(self, event: RequestReceived) -> None:
        stream, fields = event.stream_id, event.headers
        headers = dict(fields)
        self._progress_at = self.server.now
        is_grpc = headers.get(b"content-type", b"").startswith(framing.CONTENT_TYPE)
        if not is_grpc or headers.get(b":method") != b"POST":
            with contextlib.suppress(ngh2.NGH2Error):
                self._http2.send_response(stream, _NOT_GRPC, end_stream=True)
            return
        streaming = self.server.streaming.get(headers.get(b":path", b""))
        call = self._calls[stream] = (
            StreamingCall(self, stream, streaming) if streaming else Call(self, stream)
        )
        call.begin(fields, headers)
        if event.end_stream:
            call.receive(b"", is_last=True)

    def send(self, stream: int, is_first: bool, message: bytes | None, trailers: Headers) -> None:
        """A message, the trailers that end a call, or both."""
        http2 = self._http2
        try:
            if is_first and message is None:
                http2.send_response(stream, framing.RESPONSE_HEADERS + trailers, end_stream=True)
            else:
                if is_first:
                    http2.send_response(stream, framing.RESPONSE_HEADERS)
                if message is not None:
                    http2.send_data(stream, framing.prefix(message))
                    http2.send_data(stream, message)
                if trailers:
                    http2.send_trailers(stream, trailers)
        except ngh2.NGH2Error:
            return  # the client has reset the stream, and the event that says so is yet to be handled
        if len(self._calls) == 1:  # there is nothing to wait for, and its client need not wait for metrics
            self._write()
        self._flush_soon()

    def stop_reading(self, stream: int) -> None:
        self._unwanted.append(stream)

    def unsent_bytes(self) -> int:
        return self._http2.queued_body_size() + self.transport.get_write_buffer_size()

    async def wait_for_reader(self) -> None:
        """Until the client has taken most of what it was sent."""
        while self.unsent_bytes() > _WRITTEN_AT_ONCE:
            await asyncio.sleep(_POLL_SECONDS)

    def _flush_soon(self) -> None:
        if not self._is_flush_due:
            self._is_flush_due = True
            self.server.loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._is_flush_due = False
        is_all_written = self._write()
        self._handle_events()
        if is_all_written and self._unwanted:
            self._reset_unwanted()

    def _write(self) -> bool:
        """Only so much in a turn of the event loop, since copying or encrypting it all would stop the loop.

        Returns whether that was all.
        """
        for _ in range(_WRITTEN_AT_ONCE // _PIECE_BYTES):
            if self._has_ended or self._is_writing_paused or self.transport.is_closing():
                return False
            data = self._http2.data_to_send(_PIECE_BYTES)
            if data:
                self.transport.write(data)
            if len(data) < _PIECE_BYTES:
                return True
        self._flush_soon()
        return False

    def _reset_unwanted(self) -> None:
        """Only once their statuses are written, which a reset would otherwise overtake."""
        with contextlib.suppress(ngh2.NGH2Error):
            for stream in self._calls.keys() & self._unwanted:
                self._http2.reset_stream(stream, ngh2.ErrorCode.NO_ERROR)
        self._unwanted.clear()
        self._flush_soon()

    def pause_writing(self) -> None:
        self._is_writing_paused = True
        self.transport.pause_reading()  # a client that does not read must not pile up more to be written

    def resume_writing(self) -> None:
        self._is_writing_paused = False
        self._progress_at = self.server.now
        self.transport.resume_reading()
        self._flush_soon()

    def drain(self) -> None:
        """Ask the client to go elsewhere. The calls that it sent before it heard so are still answered."""
        if self._is_draining:
            return
        self._is_draining = True
        with contextlib.suppress(ngh2.NGH2Error):
            self._http2.send_shutdown_notice()
            self._http2.ping(_FAREWELL_PING)
        self._flush_soon()
        self.server.loop.call_later(_NOTICE_SECONDS, self._take_no_more_calls)

    def _take_no_more_calls(self) -> None:
        """The library reports the connection as closed once the last call has ended."""
        with contextlib.suppress(ngh2.NGH2Error):
            self._http2.send_goaway()
        self._flush_soon()

    def _close(self) -> None:
        """Closing while the client still writes would reset the connection, and the last answers with it."""
        self._cancel_calls()
        if self.transport.is_closing():
            return
        if self.server.now - self._progress_at > _LINGER_SECONDS:
            self.transport.close()
            return
        if self.transport.can_write_eof():
            with contextlib.suppress(OSError):  # the client has gone already
                self.transport.write_eof()
        self.server.loop.call_later(_LINGER_SECONDS, self.transport.close)

    def check_progress(self) -> None:
        """Called at each tick, to end a connection that has stalled, is idle, too old or dead."""
        now, options, stalled = self.server.now, self.server.options, self.server.limits.stalled_seconds
        unsent = self.unsent_bytes()
        if unsent != self._unsent:
            self._unsent, self._progress_at = unsent, now
        quiet, age = now - self._progress_at, now - self._made_at
        if (
            (unsent and quiet > stalled)
            or (not self._is_greeted and age > options.handshake_ms / 1000)
            or age > self._lifetime + _NOTICE_SECONDS + options.age_grace_ms / 1000
            or now - self._pinged_at > options.keepalive_timeout_ms / 1000
        ):
            self.transport.abort()
            return
        if quiet > stalled:
            text = f"The request made no progress for {stalled:g} seconds."
            for call in [call for call in self._calls.values() if call.awaits_message]:
                call.fail(SigserveError(text, Code.DEADLINE_EXCEEDED))
        if age > self._lifetime or (not self._calls and quiet > options.idle_ms / 1000):
            self.drain()
        self._keep_alive()

    def _keep_alive(self) -> None:
        now, options = self.server.now, self.server.options
        is_due = now - self._heard_at > options.keepalive_ms / 1000 and self._pinged_at == math.inf
        if is_due and not self._is_writing_paused and (self._calls or options.pings_without_calls):
            self._pinged_at = now
            with contextlib.suppress(ngh2.NGH2Error):
                self._http2.ping(_KEEPALIVE_PING)
            self._flush_soon()
