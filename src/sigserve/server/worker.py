"""A worker's end of its connection to the supervisor. The messages are listed in `supervisor`.

Only our own objects are pickled, over a private socket.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Coroutine, Sequence
from multiprocessing.connection import Connection
from typing import Any

from sigserve.errors import SigserveError
from sigserve.server.lifecycle import PortHolder
from sigserve.serving.peers import Change, Peers
from sigserve.serving.sequences.store import Step


class SupervisedPeers(Peers):
    """Reaches the other workers through the supervisor, and answers them.

    A reply is a value or a `SigserveError`. `stop` is set when the supervisor has gone.
    """

    def __init__(self, connection: Connection, number: int, is_restart: bool, past: Sequence[Change]) -> None:
        super().__init__(number, is_restart, past)
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count()
        self._tasks: set[asyncio.Task[None]] = set()
        self._changing = asyncio.Lock()
        self.may_open, self.is_loaded, self.stop = asyncio.Event(), asyncio.Event(), asyncio.Event()
        threading.Thread(target=self._listen, name="sigserve-line", daemon=True).start()

    def send(self, *message: object) -> None:
        with contextlib.suppress(OSError):
            self._connection.send(message)

    async def ask(self, operation: str, *arguments: Any) -> list[Any]:
        return await self._through_supervisor("ask", Change(operation, arguments, None))

    async def change(self, change: Change) -> list[Any]:
        return await self._through_supervisor("change", change)

    def tell_sequences(self, step: Step) -> asyncio.Future[Any]:
        return self._reply_to("sequence", step)

    def _reply_to(self, kind: str, content: object) -> asyncio.Future[Any]:
        number = next(self._numbers)
        reply = self._asked[number] = self._loop.create_future()
        reply.add_done_callback(lambda _: self._asked.pop(number))
        self.send(kind, number, content)
        return reply

    async def _through_supervisor(self, kind: str, change: Change) -> list[Any]:
        replies: list[Any] = await self._reply_to(kind, change)
        for reply in replies:
            if isinstance(reply, SigserveError):
                raise reply
        return replies

    def _listen(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            with contextlib.suppress(EOFError, OSError):
                while True:
                    self._loop.call_soon_threadsafe(self._receive, *self._connection.recv())
            self._loop.call_soon_threadsafe(self.stop.set)

    def _receive(self, kind: str, number: int = 0, content: Any = None) -> None:
        if kind == "open":
            self.may_open.set()
        elif kind == "replies":
            if (asked := self._asked.get(number)) and not asked.done():
                asked.set_result(content)
        else:
            self._spawn(self._reply(kind, number, content))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _reply(self, kind: str, number: int, change: Change) -> None:
        try:
            async with self._changing if kind == "change" else contextlib.nullcontext():
                if kind == "change" and self.is_restart:
                    await self.is_loaded.wait()  # its history comes first
                reply = await self.operations[change.operation](*change.arguments)
        except Exception as error:
            from sigserve.serving.calls import advice  # see `lifecycle.import_server`

            problem = advice.explained(error, None)
            reply = SigserveError(problem.message, problem.code)  # not every subclass can be unpickled
        self.send("reply", number, reply)


class SupervisedPortHolder(PortHolder):
    """The supervisor opens the ports, once every worker has loaded its models."""

    peers: SupervisedPeers

    async def have_ports_opened(self) -> None:
        self.peers.is_loaded.set()
        self.peers.send("loaded")
        await self.peers.may_open.wait()
