"""Where a call runs: on the event loop if it has been seen to be quick, else on a thread."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import TypeVar

from sigserve.codecs.arrays import Array
from sigserve.errors import Code, SigserveError
from sigserve.serving.calls import Call
from sigserve.serving.servable import Servable

Result = TypeVar("Result")
# A hop to a thread and back costs more than a small model does; a long call on the loop stalls everyone.
CHEAP_SECONDS = 0.001
_STALL_SECONDS = 5 * CHEAP_SECONDS
_GREATEST_EXTRAPOLATION = 4


class Dispatcher:
    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, "sigserve-run")

    def run(
        self, servable: Servable, call: Call, size: int, timeout: float | None
    ) -> list[Array] | asyncio.Future[list[Array]]:
        """The results if they are ready at once. `size` is the request's, in bytes."""
        profile = servable.profile(call.feeds, call.fetches)
        if size <= profile.cheap_up_to:
            started = perf_counter()
            try:
                return servable.runner.run(call.feeds, call.fetches)
            finally:
                if perf_counter() - started > _STALL_SECONDS:
                    profile.cheap_up_to = -1

        def work() -> list[Array]:
            started = perf_counter()
            results = servable.runner.run(call.feeds, call.fetches, timeout)
            headroom = CHEAP_SECONDS / max(perf_counter() - started, 1e-9)
            if headroom > 1 and not profile.may_never_finish:
                profile.cheap_up_to = max(profile.cheap_up_to, size * min(headroom, _GREATEST_EXTRAPOLATION))
            return results

        return with_deadline(on_thread(self._pool, servable, work), timeout)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def on_thread(
    pool: ThreadPoolExecutor, servable: Servable, work: Callable[[], Result]
) -> asyncio.Future[Result]:
    """The work holds a lease of its own, since it may outlast the request that gave up on it."""
    loop = asyncio.get_running_loop()
    servable.leases += 1
    running = pool.submit(work)
    running.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(servable.release))
    return asyncio.wrap_future(running)


def with_deadline(inner: asyncio.Future[Result], timeout: float | None) -> asyncio.Future[Result]:
    """Fail after `timeout`. Work that has not started by then is dropped."""
    if timeout is None:
        return inner
    outer: asyncio.Future[Result] = inner.get_loop().create_future()

    def expire() -> None:
        if not outer.done():
            outer.set_exception(SigserveError("Timed out waiting for notification", Code.DEADLINE_EXCEEDED))

    def forward(_: object) -> None:
        if inner.cancelled():
            outer.cancel()
        elif (error := inner.exception()) is None and not outer.done():
            outer.set_result(inner.result())
        elif error and not outer.done():
            outer.set_exception(error)

    def tidy(_: object) -> None:
        timer.cancel()
        inner.cancel()

    timer = inner.get_loop().call_later(timeout, expire)
    inner.add_done_callback(forward)
    outer.add_done_callback(tidy)
    return outer
