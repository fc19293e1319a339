"""Pass the bytes of each connection to a private socket of this process, and back.

grpcio can neither take over a listening socket, such as the one that the workers share, nor a connection.
"""

from __future__ import annotations

import asyncio
import contextlib
import socket
import sys

from sigserve.transports.grpc.accepting import SharedAcceptor, Turns, is_shared
from sigserve.transports.listening import BACKLOG


class Relay:
    """Connects clients to `target`, the path of a UNIX socket, or on Windows a port on loopback."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._acceptors: list[asyncio.Server | SharedAcceptor] = []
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
            with contextlib.closing(writer):
                inner_reader, inner_writer = await self._connect()
                await asyncio.gather(_pump(reader, inner_writer), _pump(inner_reader, writer))
            await writer.wait_closed()
        self._clients.discard(writer)

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if sys.platform == "win32":
            return await asyncio.open_connection("127.0.0.1", int(self._target))
        # uvloop would pad an abstract name, which makes it another name.
        inner = socket.socket(socket.AF_UNIX)
        inner.setblocking(False)
        inner.connect(self._target)
        return await asyncio.open_unix_connection(sock=inner)


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError, RuntimeError), contextlib.closing(writer):
        while data := await reader.read(2**18):
            writer.write(data)
            await writer.drain()
