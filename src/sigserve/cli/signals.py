"""Run a server in the foreground, and drain it on SIGTERM or Ctrl-C."""

from __future__ import annotations

import asyncio
import atexit
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import NoReturn

from sigserve.serving.service import Service
from sigserve.serving.settings import Settings
from sigserve.transports.fronts import Fronts, Listening
from sigserve.transports.lifecycle import run_loop, serve_until


def serve_until_signalled(
    settings: Settings,
    listening: Listening,
    load: Callable[[Service], Awaitable[None]],
    ready: Callable[[Service, Fronts], None],
) -> NoReturn:
    async def main() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def on_signal(*_: object) -> None:
            if stop.is_set():  # a second signal does not wait
                _leave(1)
            logging.getLogger("sigserve").info("Stopping, once the requests in flight are answered.")
            stop.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            if sys.platform == "win32":
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(on_signal))
            else:
                loop.add_signal_handler(number, on_signal)
        await serve_until(stop, settings, listening, load, ready)

    run_loop(main())
    _leave(0)


def _leave(status: int) -> NoReturn:
    """An ordinary exit would wait for any thread that is stuck inside a model."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
