"""Which calls of a lane may be joined into one batch."""

from __future__ import annotations

import asyncio
import functools

from sigserve.engines import joining
from sigserve.model import shapes
from sigserve.model.signature import Signature
from sigserve.serving.scheduling.batch_arrays import Feeds, has_row_shapes
from sigserve.serving.scheduling.threads import on_thread
from sigserve.serving.versions.servable import Fetches, Servable

InputShapes = dict[str, tuple[int, ...]]


class Joinability:
    """None may, until `examine` has found that the model keeps rows apart."""

    def __init__(self, servable: Servable, fetches: Fetches) -> None:
        self._servable = servable
        self.input_shapes: InputShapes | None = None
        """The shape that each input must have to be joined."""
        self.fetches = fetches
        """What a joined call fetches: perhaps also whether a row lies near a tie, where it must run alone."""

    def examine(self, signature: Signature) -> None:
        """On a thread. It takes some calls of the model, so only one that has a queue should pay for it."""
        servable = self._servable
        work = functools.partial(joining.joinable_shapes, servable.model, signature, servable.runner)
        examining = on_thread(servable.pool, servable, work)
        examining.add_done_callback(functools.partial(self._adopt, signature))

    def _adopt(self, signature: Signature, done: asyncio.Future[InputShapes | None]) -> None:
        if not done.cancelled() and not done.exception():
            self.fetches = joining.joined_fetches(self._servable.model, signature, self.fetches)
            self.input_shapes = done.result()

    def row_shapes(self, feeds: Feeds) -> list[tuple[int, ...]] | None:
        """The shape of one row of each input, if the call is one that may be joined."""
        if self.input_shapes is None:
            return None
        for name, value in feeds.items():
            if not shapes.compatible(self.input_shapes[name], value.shape):
                return None
        row_shapes = [value.shape[1:] for value in feeds.values()]
        return row_shapes if has_row_shapes(feeds, row_shapes) else None
