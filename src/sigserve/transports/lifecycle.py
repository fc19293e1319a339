"""A server's life: load, listen, and drain when told to stop."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from sigserve.serving.service import Service
from sigserve.serving.settings import Settings
from sigserve.transports.fronts import Fronts, Listening

Result = TypeVar("Result")


def run_loop(main: Coroutine[Any, Any, Result]) -> Result:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


async def serve_until(
    stop: asyncio.Event,
    settings: Settings,
    listening: Listening,
    load: Callable[[Service], Awaitable[None]],
    ready: Callable[[Service, Fronts], None],
) -> None:
    """No port opens before `load` is done, so an open port means that the models are available."""
    service = Service(settings)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(service.close)
        fronts = Fronts(service, listening)
        stack.push_async_callback(fronts.drain)
        service.manager.watch()
        loading, stopping = asyncio.ensure_future(load(service)), asyncio.ensure_future(stop.wait())
        stack.callback(loading.cancel)
        stack.callback(stopping.cancel)
        await asyncio.wait([loading, stopping], return_when=asyncio.FIRST_COMPLETED)
        if not stop.is_set():
            loading.result()
            await fronts.open()
            ready(service, fronts)
            await stopping
