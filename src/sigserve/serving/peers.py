"""How a worker reaches all workers, itself among them. `server.worker` has the form for several."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from sigserve.serving.sequences.store import SequenceStore, Step

METRICS = "metrics"
"""The question whose last answer still counts after its worker has died, so that no counter runs backwards.
"""


class Change(NamedTuple):
    """A call of one of `Peers.operations`."""

    operation: str
    arguments: tuple[Any, ...]
    topic: str | None
    """A later change on the same topic replaces this one; one on the topic None replaces all before it."""
    is_lasting: bool = False
    """Whether it outlasts one on the topic None."""

    def replaces(self, earlier: Change) -> bool:
        return self.topic == earlier.topic or (self.topic is None and not earlier.is_lasting)


class Peers:
    """Calls an operation, by name, in every worker. `history` has the changes from before this one began."""

    def __init__(self, number: int = 0, is_restart: bool = False, history: Sequence[Change] = ()) -> None:
        self.number, self.is_restart, self.history = number, is_restart, history
        self.operations: dict[str, Callable[..., Awaitable[Any]]] = {}
        self._sequences = SequenceStore()

    async def ask(self, operation: str, *arguments: Any) -> list[Any]:
        """The answer of each worker that is serving. If one raises an error of ours, so does this."""
        return [await self.operations[operation](*arguments)]

    async def change(self, change: Change) -> list[Any]:
        """As `ask`, but every worker applies changes in the same order, and so does one that starts later."""
        return [await self.operations[change.operation](*change.arguments)]

    def tell_sequences(self, step: Step) -> asyncio.Future[Any]:
        """The reply of the server's one `SequenceStore`, which gets the steps in the order of these calls."""
        reply = asyncio.get_running_loop().create_future()

        def answer(value: object) -> None:
            if not reply.cancelled():
                reply.set_result(value)

        self._sequences.handle(step, answer)
        return reply
