"""A caller over gRPC. A grpcio client would cost ten times what a small model's server does."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from urllib.parse import unquote

import ngh2
from ngh2 import DataReceived, ResponseReceived, StreamClosed, TrailersReceived

from sigserve.errors import Code
from sigserve.transports.grpc import framing
from sigserve.transports.load_generator.caller import Caller, Round, Traffic

Call = tuple[list[tuple[bytes, bytes]], bytes]
_WINDOW = 2**30
_CODE_NAMES = {b"%d" % code: code.name for code in Code}


def whole_calls(traffic: Traffic) -> list[Call]:
    """The headers of each, and its message with the prefix."""
    calls = []
    for path, message in traffic.payloads:
        headers = {
            ":method": "POST",
            ":scheme": "https" if traffic.uses_tls else "http",
            ":path": path,
            ":authority": traffic.authority,
            "content-type": "application/grpc",
            "te": "trailers",
            **traffic.headers,
        }
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        calls.append((encoded, framing.prefix(message) + message))
    return calls


class GrpcCaller(Caller):
    """It has one stream open at a time."""

    def __init__(self, shared: Round, calls: Sequence[Call]) -> None:
        super().__init__(shared)
        self._calls = calls
        self._http2 = ngh2.Connection(ngh2.Role.CLIENT)
        self._stream = self._received = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._http2.initiate_connection(
            {ngh2.Setting.INITIAL_WINDOW_SIZE: _WINDOW, ngh2.Setting.ENABLE_PUSH: 0}
        )
        self._http2.set_local_window_size(_WINDOW)
        self._flush()

    def _send(self, turn: int) -> None:
        if not self._http2.can_send_request:  # the server has said goodbye, so another connection takes over
            self.close()
            return
        headers, data = self._calls[turn]
        self._stream, self._received = self._http2.send_request(headers), 0
        self._http2.send_data(self._stream, data, end_stream=True)
        self._flush()

    def _flush(self) -> None:
        if not self.ended.done() and (data := self._http2.data_to_send()):
            self.transport.write(data)

    def data_received(self, data: bytes) -> None:
        try:
            self._http2.receive_data(data)
            for event in self._http2.events():
                self._handle(event)
            self._flush()
        except ngh2.NGH2Error as error:
            self._break_off("not gRPC", f"The server's answer is not HTTP/2: {error}.")

    def _handle(self, event: ngh2.Event) -> None:
        if getattr(event, "stream_id", 0) != self._stream:
            return
        if type(event) is DataReceived:
            self._received += len(event.data)
            if event.end_stream:
                self._conclude({})
        elif type(event) is TrailersReceived or (type(event) is ResponseReceived and event.end_stream):
            self._conclude(dict(event.headers))
        elif type(event) is StreamClosed:
            if event.error_code == ngh2.ErrorCode.REFUSED_STREAM and not self._http2.can_send_request:
                self.close()  # it crossed the server's goodbye, and any client would send it again
            else:
                self._failed("stream reset", f"The call was reset, with HTTP/2's code {event.error_code}.")

    def _conclude(self, trailers: dict[bytes, bytes]) -> None:
        status = trailers.get(b"grpc-status")
        if status is None:
            self._failed("not gRPC", "The response has no gRPC status.")
        elif status != b"0":
            message = unquote(trailers.get(b"grpc-message", b"").decode(errors="replace"))
            self._failed(_CODE_NAMES.get(status, "UNKNOWN"), message)
        elif self._received > framing.PREFIX_BYTES:
            self._answered()
        else:
            self._failed("no outputs", "The response is empty.")
