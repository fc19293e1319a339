"""One call to the native server, from its headers to its status."""

from __future__ import annotations

import asyncio
import functools
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from itertools import chain
from time import perf_counter
from typing import TYPE_CHECKING

from sigserve.errors import Code, SigserveError
from sigserve.serving.caller import REPLAY, SAMPLING_METADATA, Caller
from sigserve.serving.calls import advice
from sigserve.serving.scheduling.overload import overloaded
from sigserve.transports.grpc import framing
from sigserve.transports.grpc.framing import PREFIX_BYTES, Headers, MessageReader, Packed
from sigserve.transports.grpc.methods import FARTHEST_DEADLINE, Offer, Role, Stream, serialized
from sigserve.transports.http import request_ids

if TYPE_CHECKING:
    from sigserve.transports.grpc.connection import Connection

_OPEN_REQUEST_BYTES = 2**14  # for health checks and reflection, which take a request from anyone
_BYTES_FOR_A_FIELD = 32  # as HTTP/2 counts the size of headers
_EXPLAINING_SECONDS = 0.01  # so long after its deadline, a method may still say why it missed it
_REQUEST_ID = request_ids.HEADER.encode()


class Call:
    """A unary call. Whatever can be refused by its headers is refused before any of its message is kept.

    Most calls never change the defaults below, and so are quick to make.
    """

    request = b""
    is_wanted = True
    """Until it has its status, or its client has left."""
    is_arriving = True
    caller: Caller | None = None
    _deadline = math.inf
    _encoding = b""
    _is_compressed = False
    _asks_for_draws = False
    _reader: MessageReader | None = None
    _message: Packed | None = None
    _held_bytes = 0
    _has_responded = False
    _task: asyncio.Task[None] | None = None
    _timer: asyncio.TimerHandle | None = None
    _logged_as: tuple[str, str] | None = None
    """Its id and its method."""
    _offer: Offer
    _role: Role
    _most_bytes: int

    def __init__(self, connection: Connection, stream: int) -> None:
        self.started = perf_counter()
        self._connection = connection
        self._server = connection.server
        self._stream = stream

    def begin(self, fields: Headers, headers: dict[bytes, bytes]) -> None:
        """The `headers` are the `fields` by their names."""
        try:
            size = sum(map(len, chain.from_iterable(fields))) + _BYTES_FOR_A_FIELD * len(fields)
            if size > (limit := self._server.options.metadata_bytes):
                raise SigserveError(
                    f"The metadata is longer than {limit:,} bytes, the limit header_bytes.",
                    Code.RESOURCE_EXHAUSTED,
                )
            if timeout := headers.get(b"grpc-timeout"):
                seconds = framing.seconds_of(timeout)
                self._deadline = self.started + seconds if seconds < FARTHEST_DEADLINE else math.inf
            self._encoding = headers.get(b"grpc-encoding", b"")
            self._open(headers)
        except SigserveError as error:
            self.fail(error)

    def _open(self, headers: dict[bytes, bytes]) -> None:
        server, path = self._server, headers.get(b":path", b"")
        offer = server.offers.get(path)
        if offer is None:
            raise SigserveError("Method not found!", Code.UNIMPLEMENTED)
        self._offer = offer
        self._asks_for_draws = not headers.keys().isdisjoint(SAMPLING_METADATA)
        if server.logs_requests or server.service.wanted_headers or self._asks_for_draws or REPLAY in headers:
            self.caller = Caller(headers.get)
        if server.logs_requests and not path.startswith(b"/grpc.health."):
            self._logged_as = request_ids.chosen(headers.get(_REQUEST_ID)), path.rpartition(b"/")[2].decode()
        self._admit(offer.role, headers)

    def _admit(self, role: Role, headers: dict[bytes, bytes]) -> None:
        self._role = role
        self._most_bytes = _OPEN_REQUEST_BYTES if role is Role.ANYONE else self._server.options.request_bytes
        self._server.services.admit(role, headers.get(b"authorization"))

    def receive(self, data: bytes, is_last: bool) -> None:
        if is_last:
            self.is_arriving = False
        if not self.is_wanted:
            return
        try:
            self._read(data, is_last)
        except (SigserveError, MemoryError) as error:
            self.fail(advice.explained(error, None))

    def _read(self, data: bytes, is_last: bool) -> None:
        length = len(data) - PREFIX_BYTES
        is_whole = is_last and self._reader is None and int.from_bytes(data[:PREFIX_BYTES]) == length
        if is_whole and length <= self._most_bytes:
            self.request = data[PREFIX_BYTES:]
        else:
            self._hold(len(data))
            for message in self._cut(data, is_last):
                if self._message:
                    raise SigserveError("This method takes one message, and got more.", Code.UNIMPLEMENTED)
                self._message = message
            if not is_last:
                return
            if not self._message:
                raise SigserveError("This method takes one message, and got none.", Code.UNIMPLEMENTED)
            self.request, self._is_compressed = self._message
            self._let_go()
        if self._deadline < math.inf and perf_counter() > self._deadline:
            raise _too_late()
        if self._connection.unsent_bytes() > self._server.limits.buffered_bytes:
            raise overloaded("this client has not read its earlier responses")
        fast_path = self._offer.fast_path
        if self._is_compressed or self._asks_for_draws or not (fast_path and fast_path(self)):
            self.run()

    def _cut(self, data: bytes, is_last: bool) -> list[Packed]:
        self._reader = self._reader or MessageReader(self._most_bytes)
        messages = self._reader.feed(data)
        if is_last and self._reader.is_in_message:
            raise framing.malformed("it ends in the middle of a message")
        return messages

    def _hold(self, size: int) -> None:
        """Count bytes that are arriving. A message that is alone always fits, however large it is."""
        if self._role is Role.ANYONE:  # or callers with no token could take the room of the others
            return
        server = self._server
        self._held_bytes += size
        server.arriving_bytes += size
        if server.arriving_bytes > max(server.limits.buffered_bytes, self._held_bytes):
            raise overloaded("too many large messages are arriving")

    def _let_go(self) -> None:
        self._server.arriving_bytes -= self._held_bytes
        self._held_bytes = 0
        self._reader = self._message = None

    @property
    def awaits_message(self) -> bool:
        return self.is_arriving and self.is_wanted

    def run(self) -> None:
        self._start(self._answer)

    async def _answer(self) -> None:
        request, self.request = self.request, b""
        if self._is_compressed:
            inflate = functools.partial(framing.inflated, request, self._encoding, self._most_bytes)
            request = await self._server.service.codec_threads.decode(len(request), inflate)
        timeout = max(self._deadline - perf_counter(), 0) if self._deadline < math.inf else None
        response = await self._offer.method(request, timeout, self.caller)
        self._task = None
        self.reply(serialized(response))

    def _start(self, work: Callable[[], Awaitable[None]]) -> None:
        loop = self._server.loop
        self._task = loop.create_task(self._guard(work))
        if self._deadline < math.inf:
            seconds = max(self._deadline - perf_counter(), 0) + _EXPLAINING_SECONDS
            self._timer = loop.call_later(seconds, lambda: self.fail(_too_late()))

    async def _guard(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            self._task = None
            self.fail(advice.explained(error, None))
        except asyncio.CancelledError:  # perhaps not by us, but by something that the method waited for
            self.fail(SigserveError("The server cancelled the call.", Code.CANCELLED))
            raise

    def reply(self, response: bytes) -> None:
        if len(response) > (limit := self._server.options.response_bytes):
            text = f"Sent message larger than max ({len(response)} vs. {limit})"
            self.fail(SigserveError(text, Code.RESOURCE_EXHAUSTED))
        else:
            self._end(Code.OK, response, framing.OK_TRAILERS)

    def fail(self, error: SigserveError) -> None:
        self._end(error.code, None, framing.error_trailers(error))

    def cancel(self) -> None:
        """Its client has left."""
        self._end(Code.CANCELLED, None, ())

    def _end(self, code: Code, response: bytes | None, trailers: Headers) -> None:
        if not self.is_wanted:
            return
        self.is_wanted = False
        if self._reader or self._held_bytes:
            self._let_go()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._task:
            self._task.cancel()
            self._task = None
        if self._logged_as:
            request_id, method = self._logged_as
            seconds = perf_counter() - self.started
            request_ids.record(request_id, "grpc", method, code.name, seconds, self.caller)
            if trailers:
                trailers += ((_REQUEST_ID, request_id.encode()),)
        if trailers:
            self._connection.send(self._stream, not self._has_responded, response, trailers)
            if self.is_arriving:
                self._connection.stop_reading(self._stream)


class StreamingCall(Call):
    """A call that may have many requests and responses, and that lasts for as long as its client likes."""

    def __init__(self, connection: Connection, stream: int, offered: Stream) -> None:
        super().__init__(connection, stream)
        self._offered = offered
        self._unread: asyncio.Queue[Packed | None] = asyncio.Queue()
        self._unread_bytes = 0

    @property
    def awaits_message(self) -> bool:
        return False

    def _open(self, headers: dict[bytes, bytes]) -> None:
        self.caller = Caller(headers.get)
        self._admit(self._offered.role, headers)
        self._start(self._answer)

    def _read(self, data: bytes, is_last: bool) -> None:
        self._hold(len(data))
        for message in self._cut(data, is_last):
            if self._unread_bytes > self._most_bytes:
                raise SigserveError("Too many requests of this call are waiting.", Code.RESOURCE_EXHAUSTED)
            self._unread_bytes += PREFIX_BYTES + len(message.data)
            self._unread.put_nowait(message)
        if is_last:
            self._unread.put_nowait(None)

    async def _answer(self) -> None:
        assert self.caller
        await self._offered.method(self._requests(), self._respond, self.caller)
        self._task = None
        self._end(Code.OK, None, framing.OK_TRAILERS)

    async def _requests(self) -> AsyncIterator[bytes]:
        while message := await self._unread.get():
            await self._connection.wait_for_reader()
            data, size = message.data, PREFIX_BYTES + len(message.data)
            self._unread_bytes -= size
            if self._held_bytes:
                self._held_bytes -= size
                self._server.arriving_bytes -= size
            if message.is_compressed:
                inflate = functools.partial(framing.inflated, data, self._encoding, self._most_bytes)
                data = await self._server.service.codec_threads.decode(len(data), inflate)
            yield data
            await asyncio.sleep(0)  # a long stream of quick requests must not hold up other callers

    async def _respond(self, response: bytes) -> None:
        self._connection.send(self._stream, not self._has_responded, response, ())
        self._has_responded = True


def _too_late() -> SigserveError:
    return SigserveError("Deadline Exceeded", Code.DEADLINE_EXCEEDED)
