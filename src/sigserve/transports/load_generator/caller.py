"""What the callers of both protocols share: the requests, the clock, and the count of what came back."""

from __future__ import annotations

import asyncio
import itertools
import math
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple, cast

from sigserve.engines.remote.credentials import Credentials
from sigserve.engines.remote.options import REPLAY_HEADER


class Payload(NamedTuple):
    """One request."""

    path: str
    body: bytes


class Traffic(NamedTuple):
    """What to send, and where."""

    authority: str
    """The host, with its port if the URL has one."""
    is_grpc: bool
    uses_tls: bool
    credentials: Credentials
    payloads: Sequence[Payload]
    timeout: float

    @property
    def headers(self) -> dict[str, str]:
        """The token, and the mark that keeps the load out of a server's request log."""
        return {**self.credentials.headers, REPLAY_HEADER: "1"}


@dataclass
class Tally:
    """What one process has seen in one round."""

    latencies: array[float] = field(default_factory=lambda: array("f"))
    """The seconds of each request that was answered. A failure has none."""
    failures: Counter[str] = field(default_factory=Counter)
    """By their kind, such as "HTTP 503"."""
    messages: dict[str, str] = field(default_factory=dict)
    """What the first of each kind said."""
    seconds: float = 0.0
    busy: float = 0.0
    """The share of that time in which this process was computing."""

    def fail(self, kind: str, message: str) -> None:
        self.failures[kind] += 1
        self.messages.setdefault(kind, message)


class Round:
    """The state that the callers of one process share."""

    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.tally = Tally()
        self.turns = itertools.cycle(range(len(traffic.payloads)))
        """Which payload is sent next."""
        self.ends_at = math.inf
        self.callers: set[Caller] = set()


class Caller(asyncio.Protocol):
    """One connection. A protocol implements `_send`, and calls `_answered` or `_failed` for each request."""

    transport: asyncio.Transport

    def __init__(self, shared: Round) -> None:
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._round = shared
        self._sent_at: float | None = None
        """Set while a request is under way."""
        self._may_go_on = True

    def _send(self, turn: int) -> None:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._round.callers.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._break_off(
            "connection lost", f"The server closed the connection before it answered. {exc or ''}"
        )

    def begin(self) -> None:
        if not self.ended.done():
            self._sent_at = perf_counter()
            self._send(next(self._round.turns))

    def check_timeout(self) -> None:
        timeout = self._round.traffic.timeout
        if self._sent_at is not None and perf_counter() - self._sent_at > timeout:
            self._break_off("timeout", f"There was no answer in {timeout:g} seconds.")

    def _answered(self) -> None:
        if self._sent_at is not None:
            self._round.tally.latencies.append(perf_counter() - self._sent_at)
            self._go_on()

    def _failed(self, kind: str, message: str) -> None:
        if self._sent_at is not None:
            self._round.tally.fail(kind, message)
            self._go_on()

    def _go_on(self) -> None:
        self._sent_at = now = perf_counter()
        if self._may_go_on and now < self._round.ends_at:
            self._send(next(self._round.turns))
        else:
            self.close()

    def _break_off(self, kind: str, message: str) -> None:
        self._may_go_on = False
        self._failed(kind, message.strip())
        self.close()

    def close(self) -> None:
        self._sent_at = None
        if not self.ended.done():
            self.ended.set_result(None)
            self._round.callers.discard(self)
            self.transport.abort()
