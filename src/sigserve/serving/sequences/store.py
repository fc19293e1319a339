"""The states of all sequences. The supervisor has them, so they outlive a worker and reach every other."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from sigserve.errors import Code, SigserveError
from sigserve.serving.limits import Limits

_MOST_REMEMBERED = 10_000
_ADVICE = 'End each sequence with "sequence_end", or raise the limit.'
Reply = Callable[[Any], object]


class Turn(NamedTuple):
    """One request's claim on a sequence. An integer and a string are never the same id."""

    model: str
    sequence_id: int | str
    worker: int
    number: int

    @property
    def key(self) -> tuple[str, int | str]:
        return self.model, self.sequence_id


class Kept(NamedTuple):
    """A sequence between two of its calls."""

    version: int
    digest: str
    """Of the version's files, which may be replaced under the same number."""
    state: bytes


class Take(NamedTuple):
    """Wait for the earlier turns. The reply is a `Kept`, or a sentence on why there is none, or an error."""

    turn: Turn
    is_start: bool
    limits: Limits


class Keep(NamedTuple):
    """Replace the sequence's state, or with None end it. The reply is None, or an error."""

    turn: Turn
    kept: Kept | None
    limits: Limits


class Leave(NamedTuple):
    """End the turn, or stop waiting for it. The reply is None."""

    turn: Turn


Step = Take | Keep | Leave


class SequenceStore:
    """A request takes its turn, keeps the next state only if it has an answer, and then leaves."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._open: OrderedDict[object, tuple[Kept, float]] = OrderedDict()
        """Each with the time at which it expires, the earliest first."""
        self._bytes = 0
        self._closed: OrderedDict[object, str] = OrderedDict()
        self._lines: dict[object, dict[Turn, tuple[Take, Reply]]] = {}
        """The first in each line has its turn."""

    def handle(self, step: Step, reply: Reply) -> None:
        self._expire()
        if isinstance(step, Take):
            self._take(step, reply)
        elif isinstance(step, Keep):
            reply(self._keep(step))
        else:
            self._leave(step.turn)
            reply(None)

    def forget_worker(self, worker: int) -> None:
        """Its requests have died with it."""
        for turn in [turn for line in self._lines.values() for turn in reversed(line)]:
            if turn.worker == worker:
                self._leave(turn)

    def _take(self, take: Take, reply: Reply) -> None:
        line = self._lines.setdefault(take.turn.key, {})
        if len(line) > take.limits.queue_length:
            text = f"{len(line):,} requests are waiting for this sequence. Wait for their answers."
            reply(SigserveError(text, Code.UNAVAILABLE))
            return
        line[take.turn] = take, reply
        if len(line) == 1:
            self._begin(take, reply)

    def _begin(self, take: Take, reply: Reply) -> None:
        key = take.turn.key
        if take.is_start:  # even if it fails, or the next call would go on with the earlier sequence
            self._close(key, "Its start failed, or was on a version with no state.")
        if key in self._open:
            reply(self._open[key][0])
        else:
            reply(self._closed.get(key, "It was never started, or the server has restarted since."))

    def _leave(self, turn: Turn) -> None:
        line = self._lines.get(turn.key, {})
        if turn not in line:
            return
        was_first = turn == next(iter(line))
        take, _ = line.pop(turn)
        if turn.key in self._open:
            self._open[turn.key] = self._open[turn.key][0], self._clock() + take.limits.sequence_seconds
            self._open.move_to_end(turn.key)
        if not line:
            del self._lines[turn.key]
        elif was_first:
            self._begin(*next(iter(line.values())))

    def _keep(self, keep: Keep) -> SigserveError | None:
        key, limits = keep.turn.key, keep.limits
        if keep.kept is None:
            self._close(key, "It has ended.")
            return None
        if key not in self._open and len(self._open) >= limits.sequences:
            text = f"{len(self._open):,} sequences are open, which is the limit sequences. {_ADVICE}"
            return SigserveError(text, Code.RESOURCE_EXHAUSTED)
        growth = len(keep.kept.state) - (len(self._open[key][0].state) if key in self._open else 0)
        if self._bytes + growth > limits.sequence_bytes:
            text = (
                f"With this state of {len(keep.kept.state):,} bytes, the open sequences would take more "
                f"than {limits.sequence_bytes:,}, the limit sequence_bytes. {_ADVICE}"
            )
            return SigserveError(text, Code.RESOURCE_EXHAUSTED)
        self._bytes += growth
        self._open[key] = keep.kept, self._clock() + limits.sequence_seconds
        self._open.move_to_end(key)
        self._closed.pop(key, None)
        return None

    def _expire(self) -> None:
        now, expired = self._clock(), []
        for key, (_, deadline) in self._open.items():
            if deadline > now:
                break
            if key not in self._lines:
                expired.append(key)
        for key in expired:
            self._close(key, "It expired, being idle for longer than the limit sequence_seconds.")

    def _close(self, key: object, why: str) -> None:
        if key in self._open:
            self._bytes -= len(self._open.pop(key)[0].state)
        self._closed[key] = why
        self._closed.move_to_end(key)
        if len(self._closed) > _MOST_REMEMBERED:
            self._closed.popitem(last=False)
