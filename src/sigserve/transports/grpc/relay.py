"""Pass the bytes of each connection to a private socket of this process, and back.

grpcio can neither take over a listening socket, such as the one that the workers share, nor a connection.
"""

from __future__ import annotations

import asyncio
import contextlib
import socket
import sys

from sigserve.transports.accepting import Acceptor, SharedAcceptor, Turns, is_shared
from sigserve.transports.listening import BACKLOG

_PIECE_BYTES = 2**18
# For a client to hang up. Bytes that reach a closed socket reset it, which can cost the client its answers.
_LINGER_SECONDS = 2.0


class Relay:
    """Connects clients to `target`, the path of a UNIX socket, or on Windows a port on loopback."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._acceptors: list[Acceptor] = []
        self._clients: set[asyncio.StreamWriter] = set()

    @property
    def is_busy(self) -> bool:
        """Whether some client has yet to be sent all that it is owed."""
        return bool(self._clients)

    async def listen(self, listener: socket.socket, turns: Turns | None) -> None:
        if turns and is_shared(listener):
            self._acceptors.append(SharedAcceptor(listener, turns, self._serve))
        else:
            self._acceptors.append(await asyncio.start_server(self._carry, sock=listener, backlog=BACKLOG))

    async def _serve(self, accepted: socket.socket) -> None:
        await self._carry(*await asyncio.open_connection(sock=accepted))

    def stop_listening(self) -> None:
        for acceptor in self._acceptors:
            acceptor.close()

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(writer)
        with contextlib.suppress(OSError, asyncio.CancelledError):
            with contextlib.closing(writer), await self._connect() as inner:
                requests = asyncio.create_task(_pass_requests(reader, inner))
                try:
                    await _pass_answers(inner, writer)
                    await asyncio.wait([requests], timeout=_LINGER_SECONDS)
                finally:
                    requests.cancel()
                    await asyncio.wait([requests])
            await writer.wait_closed()
        self._clients.discard(writer)

    async def _connect(self) -> socket.socket:
        """A bare socket, since a transport whose write fails drops what it has not yet read."""
        if sys.platform == "win32":
            inner = await asyncio.to_thread(socket.create_connection, ("127.0.0.1", int(self._target)))
            inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            inner.setblocking(False)
            return inner
        inner = socket.socket(socket.AF_UNIX)
        inner.setblocking(False)
        inner.connect(self._target)
        return inner


async def _pass_requests(client: asyncio.StreamReader, inner: socket.socket) -> None:
    """Until the client hangs up. It may still send a ping's reply after grpcio has answered and closed."""
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        while data := await client.read(_PIECE_BYTES):
            with contextlib.suppress(OSError):
                await loop.sock_sendall(inner, data)
    with contextlib.suppress(OSError):
        inner.shutdown(socket.SHUT_RDWR)


async def _pass_answers(inner: socket.socket, client: asyncio.StreamWriter) -> None:
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError, RuntimeError):
        while data := await loop.sock_recv(inner, _PIECE_BYTES):
            client.write(data)
            await client.drain()
    with contextlib.suppress(OSError, RuntimeError):
        client.write_eof()
