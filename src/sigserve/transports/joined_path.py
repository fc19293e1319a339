"""What the fast paths of REST and gRPC share.

Small predictions of a quick model that arrive in one turn of the event loop, and look like one that was
answered before, are decoded, run and encoded together. On any doubt, each of them goes the ordinary way.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from time import perf_counter
from typing import Generic, Protocol, TypeVar

from sigserve.codecs.arrays import Array
from sigserve.errors import SigserveError
from sigserve.serving.caller import Caller
from sigserve.serving.life_cycle import ModelRequest
from sigserve.serving.rollouts.canary import Canary
from sigserve.serving.scheduling import batch_arrays
from sigserve.serving.scheduling.batch_arrays import Feeds
from sigserve.serving.scheduling.jobs import Outcome
from sigserve.serving.scheduling.lanes import Lane
from sigserve.serving.settings import CPUS
from sigserve.serving.stages import rows_of
from sigserve.serving.versions.servable import Fetches, Servable

_AWAKE_SECONDS = 0.0003


class _Waiting(Protocol):
    """A request that waits for the end of this turn of the loop."""

    started: float
    is_wanted: bool
    caller: Caller | None


Ticket = TypeVar("Ticket", bound=_Waiting)


def may_have_fast_path(servable: Servable, fed: Iterable[str], fetches: Fetches) -> bool:
    """A request that a fast path gives up on is run again, which only a model with no state can bear."""
    return not servable.batching and not servable.profile(dict.fromkeys(fed), fetches).changes_state


class JoinedPath(Generic[Ticket]):
    """For requests of one form. A protocol says how they are read, answered, and sent the ordinary way.

    It does not keep its version in memory, and closes when another takes that one's place.
    """

    _uses_threads = False
    """Whether requests that take too long for the loop are run together too, while a thread is free."""

    def __init__(self, first: ModelRequest, example: Feeds, fetches: Fetches) -> None:
        """`example` has the inputs of the request `first`. Those of all others have the same shapes."""
        self.is_open = True
        self._service = first.service
        self._group = ModelRequest(first.service, first.api, first.target, None, 0)
        """It stands for the requests of each turn, which share one lease and are counted together."""
        self._serial = first.lease().serial
        self._served = first.lease().name, first.lease().version
        self._example = example
        self._rows_of_each = rows_of(example)
        self._fetches = fetches
        self._waiting: list[Ticket] = []
        self._loop = asyncio.get_running_loop()
        self._is_polling = False
        self._answered_at = 0.0

    def _read(self, tickets: list[Ticket]) -> Feeds | None:
        """The inputs of them all, joined. None sends them the ordinary way."""
        raise NotImplementedError

    def _answers(self, results: list[Array], count: int) -> list[bytes] | None:
        """Each one's share of the results, encoded. None sends them the ordinary way."""
        raise NotImplementedError

    def _deliver(self, tickets: list[Ticket], answers: list[bytes]) -> None:
        raise NotImplementedError

    def _reroute(self, ticket: Ticket) -> None:
        """Send it the ordinary way."""
        raise NotImplementedError

    def _add(self, ticket: Ticket) -> None:
        if not self._waiting:
            self._loop.call_soon(self._flush)
        self._waiting.append(ticket)
        if ticket.caller:
            ticket.caller.served = self._served

    def _flush(self) -> None:
        tickets, self._waiting = self._waiting, []
        try:
            servable = self._group.lease(for_many=True)
        except SigserveError:
            self._give_up(tickets)
            return
        lane, room, canary = None, 0, self._group.canary
        is_current = servable.serial == self._serial and not self._group.logging_config()
        if is_current and canary and canary.split:
            is_current = canary.may_join(servable)
            if is_current and not (tickets := self._kept_by_split(tickets, canary)):
                self._group.release()
                return
        if is_current:
            lane = self._service.dispatcher.lane(servable, self._example, self._fetches)
            room = lane.room_now(self._example, len(tickets))
        self.is_open = room > 0
        if lane and room:
            for start in range(0, len(tickets), room):
                self._answer(lane, tickets[start : start + room])
            self._stay_awake(tickets[0].started)
        elif lane and self._uses_threads and not canary and self._start_on_thread(lane, tickets):
            self.is_open = True
        else:
            self._give_up(tickets)
        self._group.release()

    def _kept_by_split(self, tickets: list[Ticket], canary: Canary) -> list[Ticket]:
        """Those for the other version go the ordinary way, where their callers get the same choice again."""
        kept = []
        for ticket in tickets:
            if ticket.caller and canary.choose(ticket.caller) is canary.majority:
                kept.append(ticket)
            else:
                self._give_up([ticket])
        return kept

    def _answer(self, lane: Lane, tickets: list[Ticket]) -> None:
        began = perf_counter()
        feeds = self._read(tickets)
        read_at = perf_counter()
        results = None if feeds is None else lane.run_now(feeds, len(tickets))
        self._conclude(self._group, tickets, began, read_at, feeds, results)

    def _start_on_thread(self, lane: Lane, tickets: list[Ticket]) -> bool:
        began = perf_counter()
        feeds = self._read(tickets)
        read_at = perf_counter()
        group = ModelRequest(self._service, self._group.api, self._group.target, None, 0)

        def conclude(outcome: Outcome) -> None:
            self._conclude(
                group, tickets, began, read_at, feeds, outcome if isinstance(outcome, list) else None
            )
            group.release()

        if feeds is None or not lane.start_joined(feeds, len(tickets), conclude, group.stages):
            return False
        group.lease(for_many=True)  # in this turn, so it is the version that runs them
        return True

    def _conclude(
        self,
        group: ModelRequest,
        tickets: list[Ticket],
        began: float,
        read_at: float,
        feeds: Feeds | None,
        results: list[Array] | None,
    ) -> None:
        ran_at = perf_counter()
        count = len(tickets)
        if results and self._can_be_cut(results, count) and (answers := self._answers(results, count)):
            ended, on_thread = perf_counter(), group.stages.executions
            self._deliver(tickets, answers)
            engine = on_thread[0].seconds if on_thread else ran_at - read_at
            work = read_at - began, engine, ended - ran_at
            arrivals = [ticket.started for ticket in tickets]
            group.count_together(arrivals, count * self._rows_of_each, began, ended, work)
            if group.canary and feeds:
                group.show_to_canary(feeds, self._fetches, results, count)
        else:
            self._give_up(tickets)

    def _can_be_cut(self, results: list[Array], count: int) -> bool:
        if count == 1:
            return True
        rows_of_each = len(next(iter(self._example.values())))
        return batch_arrays.have_rows(results, count * rows_of_each)

    def _give_up(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            if ticket.is_wanted:
                self._reroute(ticket)

    def _stay_awake(self, arrived_at: float) -> None:
        """While requests follow each other closely, the loop polls for the next and does not go to sleep.

        Waking a processor takes longer than such a model does.
        """
        is_dense = arrived_at - self._answered_at < _AWAKE_SECONDS
        self._answered_at = perf_counter()
        if is_dense and not self._is_polling and self._service.settings.workers < CPUS:
            self._poll()

    def _poll(self) -> None:
        self._is_polling = not self._waiting and perf_counter() - self._answered_at < _AWAKE_SECONDS
        if self._is_polling:
            self._loop.call_soon(self._poll)
