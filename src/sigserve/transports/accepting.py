"""Share the connections of one port evenly among the workers.

Left to the system, the worker that wakes first takes a whole burst, and clients keep their connections.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import mmap
import socket
import ssl
from collections.abc import Awaitable, Callable

from sigserve.transports.listening import BACKLOG

_PAUSE_SECONDS, _PATIENCE_SECONDS = 0.001, 0.1
_OUT_OF_FILES_SECONDS = 1.0
_LEAD = 1.125  # so that workers with many connections need not take strict turns
_ABSENT = 2**31 - 1


class ConnectionCounts:
    """How many connections each worker has on one port, in memory that the workers inherit."""

    def __init__(self, workers: int) -> None:
        self._counts = memoryview(mmap.mmap(-1, 4 * workers)).cast("i")
        for number in range(workers):
            self.leave(number)

    def join(self, number: int) -> Turns | None:
        """For a worker that begins to accept. None if it is the only one."""
        return Turns(self._counts, number) if len(self._counts) > 1 else None

    def leave(self, number: int) -> None:
        """So that the others leave no connection to a worker that has died."""
        self._counts[number] = _ABSENT


class Turns:
    """Whether a worker is to take the next connection. `counts` is shared, with a place for each worker."""

    def __init__(self, counts: memoryview, number: int) -> None:
        self._counts, self._number = counts, number
        self._fewest = 0
        self._waiting_since = self._asked_at = -math.inf
        counts[number] = 0

    def count(self, change: int) -> None:
        self._counts[self._number] += change

    def is_ours(self, now: float) -> bool:
        """A worker with fewer connections goes first, unless it takes none: it may be stuck."""
        fewest = min(self._counts)
        if fewest != self._fewest or now - self._asked_at > _PATIENCE_SECONDS:
            self._fewest, self._waiting_since = fewest, now
        self._asked_at = now
        return self._counts[self._number] <= fewest * _LEAD or now - self._waiting_since > _PATIENCE_SECONDS


class SharedAcceptor:
    """Takes this worker's turns at `listener`. `serve` is given each connection, and lasts as long as it."""

    def __init__(
        self, listener: socket.socket, turns: Turns, serve: Callable[[socket.socket], Awaitable[object]]
    ) -> None:
        self._listener, self._turns, self._serve = listener, turns, serve
        self._loop = asyncio.get_running_loop()
        self._serving: set[asyncio.Task[None]] = set()
        self._is_closed = False
        self._pausing: asyncio.TimerHandle | None = None
        listener.setblocking(False)
        self._watch()

    def close(self) -> None:
        self._is_closed = True
        for connection in _waiting_at(self._listener):
            self._take(connection)
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()

    def _watch(self) -> None:
        if self._pausing:
            self._pausing.cancel()
            self._pausing = None
        if not self._is_closed:
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def _pause(self, seconds: float) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._pausing = self._loop.call_later(seconds, self._watch)

    def _accept(self) -> None:
        while self._turns.is_ours(self._loop.time()):
            try:
                connection, _ = self._listener.accept()
            except (BlockingIOError, ConnectionError):  # another worker has it, or its client has left
                return
            except OSError:
                self._pause(_OUT_OF_FILES_SECONDS)
                return
            self._take(connection)
        self._pause(_PAUSE_SECONDS)

    def _take(self, connection: socket.socket) -> None:
        self._turns.count(1)
        task = self._loop.create_task(self._hold(connection))
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)

    async def _hold(self, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):  # such as a failed TLS handshake
                await self._serve(connection)
        finally:
            self._turns.count(-1)
            if self._pausing:
                self._watch()


class SoleAcceptor:
    """The event loop's own server, for a listener that no other worker has."""

    def __init__(
        self,
        server: asyncio.Server,
        listener: socket.socket,
        serve: Callable[[socket.socket], Awaitable[object]],
    ) -> None:
        self._server, self._listener, self._serve = server, listener, serve
        self._last: asyncio.Future[list[object]] | None = None

    def close(self) -> None:
        self._last = asyncio.gather(*map(self._serve, _waiting_at(self._listener)), return_exceptions=True)
        self._server.close()


def _waiting_at(listener: socket.socket) -> list[socket.socket]:
    """Take these before closing, which would reset them: their clients may have sent a request already."""
    waiting: list[socket.socket] = []
    with contextlib.suppress(OSError):
        while len(waiting) < BACKLOG:
            waiting.append(listener.accept()[0])
    return waiting


class Connection(asyncio.Protocol):
    """A protocol that tells when its connection has ended."""

    is_lost: asyncio.Event


Acceptor = asyncio.Server | SharedAcceptor | SoleAcceptor


async def accept(
    listener: socket.socket,
    turns: Turns | None,
    new_connection: Callable[[], Connection],
    tls: ssl.SSLContext | None,
    handshake_seconds: float,
) -> Acceptor:
    """Accept connections until the result is closed."""
    loop, timeout = asyncio.get_running_loop(), handshake_seconds if tls else None

    async def serve(accepted: socket.socket) -> None:
        connection = new_connection()  # with TLS, uvloop would not return it
        await loop.connect_accepted_socket(
            lambda: connection, accepted, ssl=tls, ssl_handshake_timeout=timeout
        )
        await connection.is_lost.wait()

    if turns and is_shared(listener):
        return SharedAcceptor(listener, turns, serve)
    server = await loop.create_server(
        new_connection, sock=listener, backlog=BACKLOG, ssl=tls, ssl_handshake_timeout=timeout
    )
    return SoleAcceptor(server, listener, serve)


def is_shared(listener: socket.socket) -> bool:
    """A UNIX socket belongs to one worker."""
    return listener.family in (socket.AF_INET, socket.AF_INET6)
