"""Run a server in the foreground, and drain it on SIGTERM or Ctrl-C."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import gc
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, NoReturn

from sigserve.engines.tensorflow import runtime
from sigserve.errors import InputError, SigserveError
from sigserve.server.lifecycle import SIGNALS, PortHolder, Program, import_server, run_loop, serve_until
from sigserve.server.ports import Ports
from sigserve.server.worker import SupervisedPeers, SupervisedPortHolder
from sigserve.serving.peers import Change
from sigserve.serving.settings import Settings
from sigserve.system import machine
from sigserve.transports.listening import Listening

if TYPE_CHECKING:
    from sigserve.server.endpoints import Endpoints
    from sigserve.serving.service import Service


def serve_until_signalled(
    settings: Settings,
    listening: Listening,
    load: Callable[[Service], Awaitable[None]],
    ready: Callable[[Service, Endpoints], None],
    become_worker: Callable[[int, int, bool], None],
) -> NoReturn:
    """End the process when the server has stopped. Raises the error of a server that cannot start.

    `become_worker` is called first in each worker, with its number, the count, and whether it is a restart.
    The other arguments are those of `Program`.
    """
    program = Program(settings, listening, load, ready)
    is_supervised = _wants_supervisor(settings.workers)
    machine.allow_many_connections()
    # NumPy's threads would otherwise spin for a tenth of a second after its import, and slow the start.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    if settings.workers > 1:
        import_server()  # once, into memory that the workers share

    def work(connection: Connection, number: int, is_restart: bool, history: Sequence[Change]) -> NoReturn:
        async def main() -> None:
            peers = SupervisedPeers(connection, number, is_restart, history)
            await _serve_until_signal(peers.stop, program, SupervisedPortHolder(ports, peers))

        become_worker(number, settings.workers, is_restart)
        try:
            _prepare_interpreter()
            run_loop(main())
        except BaseException as error:  # nothing may return into the supervisor's code
            logging.getLogger("sigserve").debug("The worker failed.", exc_info=True)
            if not isinstance(error, SigserveError):
                error = SigserveError(f"{type(error).__name__}: {error}")
            with contextlib.suppress(OSError):
                connection.send(("failed", SigserveError(error.message, error.code), is_restart))
            _exit(1)
        _exit(0)

    with contextlib.closing(Ports(listening, settings.workers)) as ports:
        if sys.platform != "win32" and is_supervised:
            from sigserve.server.supervisor import Supervisor

            _exit(Supervisor(settings.workers, ports, work).run())
        _prepare_interpreter()
        run_loop(_serve_until_signal(asyncio.Event(), program, PortHolder(ports)))
        _exit(0)


def _wants_supervisor(workers: int) -> bool:
    """It forks, which Windows cannot do, and which Apple's libraries do not always survive."""
    system: str = sys.platform
    if system == "win32" and workers > 1:
        raise InputError("Windows cannot fork, so a server has one worker. Start several servers.")
    if system == "darwin" and workers > 1:
        logging.getLogger("sigserve").warning(
            "Workers are forked, which the libraries of macOS do not always survive. If they crash, use one."
        )
    return workers > 1 or system not in ("win32", "darwin")


async def _serve_until_signal(stop: asyncio.Event, program: Program, holder: PortHolder) -> None:
    loop = asyncio.get_running_loop()
    machine.prefer_quick_wakeups()  # so that a large model does not keep the requests of a small one waiting
    if sys.platform == "win32":
        for number in (*SIGNALS, signal.SIGBREAK):  # Ctrl-Break is the one that can be sent to a process
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    else:
        for number in SIGNALS:
            loop.add_signal_handler(number, stop.set)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])  # the supervisor blocked it to fork
    await serve_until(stop, program, holder)


def _prepare_interpreter() -> None:
    import_server()
    gc.set_threshold(20_000)
    # A full collection would go through all the modules, and stall each request meanwhile.
    gc.freeze()
    runtime.after_import.append(gc.freeze)
    sys.setswitchinterval(0.001)  # so long may a thread that loads a model keep the event loop waiting


def _exit(status: int) -> NoReturn:
    """An ordinary exit would wait for any thread that is stuck inside a model."""
    try:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)
