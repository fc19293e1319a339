"""One request's turn in its sequence, by the parameters of Triton's sequence extension."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from time import perf_counter
from typing import NamedTuple

from sigserve.codecs.arrays import Array
from sigserve.engines.tensorflow.cancellation import Cancellation
from sigserve.errors import Code, InputError, ModelError, SigserveError
from sigserve.probing import draws
from sigserve.serving.life_cycle import ModelRequest, Target
from sigserve.serving.scheduling.batch_arrays import Feeds, size_of
from sigserve.serving.scheduling.overload import overloaded
from sigserve.serving.scheduling.threads import cancel_soon, on_thread, with_deadline
from sigserve.serving.sequences.engine import SequenceEngine
from sigserve.serving.sequences.store import Keep, Kept, Leave, Take, Turn
from sigserve.serving.service import Service
from sigserve.serving.stages import Execution
from sigserve.serving.versions.loading import FilesReplaced
from sigserve.serving.versions.policy import State
from sigserve.serving.versions.servable import Fetches
from sigserve.text import quoted, shorten

PARAMETERS = ("sequence_id", "sequence_start", "sequence_end")
_LONGEST_ID = 256
_START_AGAIN = 'Start it again, with "sequence_start".'
_numbers = itertools.count()


class Position(NamedTuple):
    """Where a request says that it stands."""

    sequence_id: int | str
    is_start: bool
    is_end: bool

    def __str__(self) -> str:
        return quoted([self.sequence_id]) if isinstance(self.sequence_id, str) else str(self.sequence_id)


def refuse_misplaced(elsewhere: Mapping[str, object]) -> None:
    """To pass over an id in another part of the request would give its caller the shared state."""
    if found := [name for name in PARAMETERS if elsewhere.get(name)]:
        raise InputError(f'Put {quoted(found)} among the "parameters" of the request itself.')


def position_in(parameters: Mapping[str, object]) -> Position | None:
    """None for a request outside any sequence, which an id of 0 or "" also says."""
    sequence_id, is_start, is_end = (parameters.get(name) for name in PARAMETERS)
    if not isinstance(is_start, bool | None) or not isinstance(is_end, bool | None):
        raise InputError('The parameters "sequence_start" and "sequence_end" must be true or false.')
    is_number = type(sequence_id) is int and 0 <= sequence_id < 2**64
    is_text = isinstance(sequence_id, str) and len(sequence_id) <= _LONGEST_ID
    if not (is_number or is_text or sequence_id is None):
        raise InputError(
            f'The parameter "sequence_id" is {shorten(ascii(sequence_id), 40)}. It must be an unsigned '
            f"integer of 64 bits, or a string of at most {_LONGEST_ID} characters."
        )
    if isinstance(sequence_id, int | str) and sequence_id:
        return Position(sequence_id, bool(is_start), bool(is_end))
    if is_start or is_end:
        raise InputError('To start or end a sequence, give a "sequence_id" other than 0 or "".')
    return None


@contextlib.asynccontextmanager
async def in_sequence(
    request: ModelRequest, parameters: Mapping[str, object], inputs: Sequence[tuple[str, Array]]
) -> AsyncIterator[None]:
    """Inside, the request has its sequence's version and state. An error discards the next state."""
    position = position_in(parameters)
    if position is None:
        yield
        return
    service, peers, limits = request.service, request.service.peers, request.service.settings.limits
    deadline = perf_counter() + (math.inf if request.timeout is None else request.timeout)
    turn = Turn(request.target.name, position.sequence_id, peers.number, next(_numbers))
    size = size_of(dict(inputs))
    service.dispatcher.require_bytes(size)
    service.dispatcher.waiting_bytes += size
    try:
        taking = peers.tell_sequences(Take(turn, position.is_start, limits))
        found = await with_deadline(taking, request.timeout)
        if isinstance(found, SigserveError):
            raise found
        kept = found if isinstance(found, Kept) else None
        if kept:
            await with_deadline(_go_to_version(request, position, kept.version), request.timeout)
        engine = request.lease().sequences
        if not (engine and engine.has_state):
            peers.tell_sequences(Leave(turn))
            yield
            return
        if not (kept or position.is_start):
            raise InputError(
                f'Sequence {position} is not open. {found} Its first request must set "sequence_start".',
                Code.FAILED_PRECONDITION,
            )
        if given := [name for name in draws.OPTIONS if parameters.get(name) is not None]:
            raise InputError(f"A request in a sequence takes no {quoted(given)}.")
        calls = _Calls(request, engine, kept, deadline)
        # A rollout counts the request, and must not shadow it: the other version has no such state.
        canary, request.canary, request.in_place_of_run = request.canary, None, calls.run
        try:
            yield
        finally:
            request.canary, request.in_place_of_run = canary, None
        if refusal := await peers.tell_sequences(Keep(turn, None if position.is_end else calls.kept, limits)):
            raise refusal
    finally:
        service.dispatcher.waiting_bytes -= size
        peers.tell_sequences(Leave(turn))


async def _go_to_version(request: ModelRequest, position: Position, version: int) -> None:
    """Whatever the latest version, a label or a split would choose now."""
    asked, service = request.target, request.service
    if asked.version not in (None, version):
        raise InputError(
            f"Sequence {position} began on version {version}, and cannot go on with version {asked.version}. "
            "Name no version, or give this sequence another id.",
            Code.FAILED_PRECONDITION,
        )
    if not await _is_available(service, asked.name, version):
        raise ModelError(
            f"Sequence {position} began on version {version}, which is no longer served. {_START_AGAIN}",
            Code.FAILED_PRECONDITION,
        )
    request.release()
    request.target = Target(asked.name, version)
    servable, canary = request.lease(), service.canaries.get(asked.name)
    if canary and servable in (canary.old, canary.new) and asked == Target(asked.name):
        request.canary = canary


async def _is_available(service: Service, name: str, version: int) -> bool:
    """Another worker may have been quicker to load it."""
    manager = service.manager
    if (entry := manager.entries.get(name)) is None:
        return False
    if version not in entry.versions:
        await manager.scan(name)
    while version in entry.wanted and entry.versions[version].state in (State.START, State.LOADING):
        await manager.changed.wait()
    return version in entry.available


class _Calls:
    """The calls of one request, which are several if a recipe cuts up its rows."""

    def __init__(
        self, request: ModelRequest, engine: SequenceEngine, kept: Kept | None, deadline: float
    ) -> None:
        self._request, self._engine, self.kept, self._deadline = request, engine, kept, deadline

    def _time_left(self) -> float | None:
        return None if self._deadline == math.inf else max(self._deadline - perf_counter(), 0)

    async def run(self, feeds: Feeds, fetches: Fetches) -> list[Array]:
        request, servable, engine = self._request, self._request.lease(), self._engine
        if engine.waiting >= request.service.settings.limits.queue_length:
            raise overloaded(f"{engine.waiting:,} requests of sequences are waiting for this model")
        stop = Cancellation()
        request.stages.submitted(feeds)
        engine.waiting += 1
        try:
            running = on_thread(engine.pool, servable, functools.partial(self._work, stop, feeds, fetches))
            results, self.kept = await with_deadline(running, self._time_left())
        except FilesReplaced as error:
            raise ModelError(
                f"The files of version {servable.version} have changed since it was loaded, so its saved "
                "state cannot be read. Try again once the new files are served.",
                Code.UNAVAILABLE,
            ) from error
        except asyncio.CancelledError:
            cancel_soon(stop)
            raise
        finally:
            engine.waiting -= 1
        request.count_run()
        return results

    def _work(self, stop: Cancellation, feeds: Feeds, fetches: Fetches) -> tuple[list[Array], Kept]:
        stages, started = self._request.stages, perf_counter()
        with stop.applied():
            outcome = self._engine.run(self.kept, feeds, fetches, self._time_left())
        stages.executions.append(Execution(stages.call_rows, perf_counter() - started))
        return outcome
