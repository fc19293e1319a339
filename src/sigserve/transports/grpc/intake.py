"""Take many calls of one method in a turn of the event loop, through private parts of grpcio.

By itself, grpc.aio asks for one call at a time, and reads one wake-up in a turn. So calls are never queued
together, and beside a busy REST port, whose turns are long, they starve. Without this they are only slower.
"""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import socket
from collections.abc import Callable, Iterator
from typing import Any

from grpc._cython import cygrpc  # type: ignore[attr-defined]

_AT_ONCE = 64
_EXPECTED = {
    "_handle_stream_unary_rpc": ["method_handler", "rpc_state", "loop"],
    "_schedule_rpc_coro": ["rpc_coro", "rpc_state", "loop", "method_name"],
}


def is_available() -> bool:
    """Whether the installed grpcio has those parts, with the parameters that are passed here."""
    try:
        found = {name: list(inspect.signature(getattr(cygrpc, name)).parameters) for name in _EXPECTED}
        requester = inspect.signature(cygrpc.AioServer._request_registered_call)
        return found == _EXPECTED and len(requester.parameters) == 2
    except (AttributeError, TypeError, ValueError):
        return False


@contextlib.contextmanager
def wake_ups_in_bulk() -> Iterator[None]:
    """Around the making of a server. Its thread writes a byte for each event, and stops when they pile up."""
    loop: Any = asyncio.get_running_loop()
    add_reader = loop.add_reader

    def add_draining_reader(source: Any, callback: Callable[..., object], *arguments: object) -> None:
        def drain() -> None:
            with contextlib.suppress(BlockingIOError):
                if (waiting := len(source.recv(_AT_ONCE * 16, socket.MSG_PEEK))) > 1:
                    source.recv(waiting - 1)  # the callback reads the last, and handles every event
            callback(*arguments)

        if is_available() and isinstance(source, socket.socket) and not source.getblocking():
            add_reader(source, drain)
        else:
            add_reader(source, callback, *arguments)

    loop.add_reader = add_draining_reader
    try:
        yield
    finally:
        del loop.add_reader


class Intake:
    """Make it before the server starts, start it afterwards, and stop it before the server stops."""

    def __init__(self, server: Any, service: str, method: str, handler: object) -> None:
        self._server = server
        self._path = f"/{service}/{method}"
        self._handler = handler
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_open = is_available()
        if self._is_open:
            server.add_registered_method_handlers(service, {method: handler})

    def start(self) -> None:
        if self._is_open:
            for _ in range(_AT_ONCE):
                self._keep(asyncio.ensure_future(self._take_calls()))

    def stop(self) -> None:
        self._is_open = False

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _take_calls(self) -> None:
        loop, path = asyncio.get_running_loop(), self._path.encode()
        with contextlib.suppress(cygrpc._RequestCallError):  # the server has stopped
            while self._is_open:
                call = await self._server._server._request_registered_call(path)
                handling = cygrpc._handle_stream_unary_rpc(self._handler, call, loop)
                self._keep(loop.create_task(cygrpc._schedule_rpc_coro(handling, call, loop, self._path)))
