"""Pass the bytes of a connection to a UNIX socket of this process, and back."""

from __future__ import annotations

import asyncio
import contextlib
import socket

from sigserve.transports.listening import BACKLOG


async def start_relay(listener: socket.socket, path: str) -> asyncio.Server:
    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            # uvloop would pad an abstract name, which makes it another name.
            inner = socket.socket(socket.AF_UNIX)
            inner.setblocking(False)
            inner.connect(path)
            inner_reader, inner_writer = await asyncio.open_unix_connection(sock=inner)
            await asyncio.gather(_pump(reader, inner_writer), _pump(inner_reader, writer))

    return await asyncio.start_server(relay, sock=listener, backlog=BACKLOG)


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError, RuntimeError), contextlib.closing(writer):
        while data := await reader.read(2**18):
            writer.write(data)
            await writer.drain()
