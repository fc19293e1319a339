"""Keep a number of callers busy for a time, in this process."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import gc
import sys
from collections.abc import Callable
from time import perf_counter
from urllib.parse import urlsplit

from sigserve.system import machine
from sigserve.transports.load_generator import grpc, rest
from sigserve.transports.load_generator.caller import Caller, Round, Tally, Traffic

_PAUSE_SECONDS = 0.1


def run_round(traffic: Traffic, callers: int, seconds: float) -> Tally:
    """Each caller sends at least one request. Those under way when the time is up are waited for."""
    machine.allow_many_connections()
    gc.freeze()  # a full collection would show as the server's latency
    if sys.platform == "win32":
        return asyncio.run(_Generator(traffic).run(callers, seconds))
    import uvloop

    return uvloop.run(_Generator(traffic).run(callers, seconds))


class _Generator:
    """Opens the connections, replaces those that end, and breaks off those that hang."""

    def __init__(self, traffic: Traffic) -> None:
        self._round = Round(traffic)
        self._tls = traffic.credentials.tls_context() if traffic.uses_tls else None
        address = urlsplit(f"//{traffic.authority}")
        self._host = address.hostname or ""
        self._port = address.port or (443 if traffic.uses_tls or traffic.is_grpc else 80)
        self._new_caller: Callable[[], Caller]
        if traffic.is_grpc:
            self._new_caller = functools.partial(grpc.GrpcCaller, self._round, grpc.whole_calls(traffic))
        else:
            self._new_caller = functools.partial(rest.RestCaller, self._round, rest.whole_requests(traffic))
        if self._tls:
            self._tls.set_alpn_protocols(["h2" if traffic.is_grpc else "http/1.1"])

    async def run(self, callers: int, seconds: float) -> Tally:
        connected = await asyncio.gather(*(self._connect() for _ in range(callers)))
        watching = asyncio.ensure_future(self._watch_timeouts())
        started, computed = perf_counter(), machine.busy_seconds()
        self._round.ends_at = started + seconds
        await asyncio.gather(*map(self._keep_calling, connected))
        tally = self._round.tally
        tally.seconds = perf_counter() - started
        tally.busy = min((machine.busy_seconds() - computed) / tally.seconds, 1)
        watching.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await watching
        return tally

    async def _connect(self) -> Caller | None:
        connecting = asyncio.get_running_loop().create_connection(
            self._new_caller, self._host, self._port, ssl=self._tls
        )
        try:
            return (await asyncio.wait_for(connecting, self._round.traffic.timeout))[1]
        except OSError as error:
            self._round.tally.fail("no connection", str(error) or "The server did not accept it in time.")
            return None

    async def _keep_calling(self, caller: Caller | None) -> None:
        while True:
            if caller:
                caller.begin()
                await caller.ended
            else:
                await asyncio.sleep(_PAUSE_SECONDS)
            if perf_counter() >= self._round.ends_at:
                return
            caller = await self._connect()

    async def _watch_timeouts(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE_SECONDS)
            for caller in list(self._round.callers):
                caller.check_timeout()
