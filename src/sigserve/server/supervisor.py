"""The process that holds the ports, starts the workers, replaces one that dies, and carries their messages.

It has no threads and never imports TensorFlow or gRPC, which is what makes it safe to fork.

A message is a tuple that starts with its kind. A worker sends "loaded" or "failed", and is told to "open".
To reach all workers it sends "ask" or "change"; each sends a "reply", and it gets their "replies".
It gets "replies" to a "sequence" too, from the store of sequences that is kept here.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

from sigserve.errors import Code, ModelError
from sigserve.server.lifecycle import SIGNALS
from sigserve.server.ports import DRAIN_SECONDS, Ports
from sigserve.serving.peers import METRICS, Change
from sigserve.serving.sequences.store import SequenceStore

assert sys.platform != "win32"  # which cannot fork

log = logging.getLogger("sigserve")
Work = Callable[[Connection, int, bool, Sequence[Change]], NoReturn]
# A worker that dies within this many seconds is restarted after a pause, which doubles each time.
_SHORT_LIFE = 10.0
_LONGEST_PAUSE = 30.0
# One worker that is stuck must not stop the others from telling how they are.
_REPLY_SECONDS = {METRICS: 10.0, "states": 10.0}


@dataclass(eq=False)
class _Worker:
    """A worker process, as the supervisor knows it."""

    number: int
    process: int
    connection: Connection
    scratch: str | None
    pause: float
    """How long its successor is to wait, should it die young."""
    started: float = field(default_factory=time.monotonic)
    is_loaded: bool = False
    last_metrics: Any = None


@dataclass
class _Broadcast:
    """A question or a change that has gone to the workers, and their replies so far."""

    asker: _Worker
    number: int
    """The asker's own number for it."""
    operation: str
    awaited: set[_Worker]
    deadline: float
    replies: list[Any] = field(default_factory=list)


class Supervisor:
    """Keeps `count` forked processes running `work`, until a signal stops them."""

    def __init__(self, count: int, ports: Ports, work: Work) -> None:
        self._count, self._ports, self._work = count, ports, work
        self._workers: list[_Worker] = []
        self._due: dict[int, tuple[float, float]] = {}
        """When each missing worker is to be started, and the pause after that."""
        self._broadcasts: dict[int, _Broadcast] = {}
        self._numbers = itertools.count()
        self._history: list[Change] = []
        self._metrics_of_dead: list[Any] = []
        """The last metrics of each worker that has died, so that no counter runs backwards."""
        self._sequences = SequenceStore()
        self._is_open = False
        self._stop_by: float | None = None
        self._signal_reader, self._signal_writer = socket.socketpair()

    def run(self) -> int:
        """The exit status. Raises the error of a worker that cannot start."""
        self._signal_writer.setblocking(False)
        signal.set_wakeup_fd(self._signal_writer.fileno())
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)  # only a signal with a handler is written to the socket
        try:
            for index in range(self._count):
                self._start(index, 0)
            while self._workers or self._stop_by is None:
                ready = wait([self._signal_reader, *(worker.connection for worker in self._workers)], 0.25)
                if self._signal_reader in ready and self._signal_reader.recv(1):
                    if self._stop_by is not None:  # a second signal does not wait
                        return 1
                    self._stop()
                for worker in [each for each in self._workers if each.connection in ready]:
                    self._receive(worker)
                if self._stop_by and time.monotonic() > self._stop_by:
                    return 1
                self._finish_broadcasts()
                self._restart_due_workers()
            return 0
        finally:
            for worker in list(self._workers):
                self._reap(worker)

    def _start(self, number: int, pause: float) -> None:
        ours, theirs = Pipe()
        scratch = None
        with contextlib.suppress(OSError):
            scratch = tempfile.mkdtemp(prefix="sigserve-")
        sys.stdout.flush()  # or the worker would print what is buffered again
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until the worker has handlers of its own
        process = os.fork()
        if process == 0:
            signal.set_wakeup_fd(-1)
            held: list[Connection | socket.socket] = [ours, self._signal_reader, self._signal_writer]
            held += [worker.connection for worker in self._workers]
            for each in held:
                each.close()
            if scratch:  # so that what a killed worker leaves behind can be deleted
                tempfile.tempdir = os.environ["TMPDIR"] = scratch
            self._work(theirs, number, self._is_open, list(self._history))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        theirs.close()
        self._workers.append(_Worker(number, process, ours, scratch, pause))

    def _stop(self) -> None:
        log.info("Stopping, once the requests in flight are answered.")
        self._stop_by = time.monotonic() + DRAIN_SECONDS + 5
        self._due.clear()
        self._ports.turn_away_grpc()
        self._ports.close()
        for worker in self._workers:
            os.kill(worker.process, signal.SIGTERM)

    def _receive(self, worker: _Worker) -> None:
        try:
            kind, *content = worker.connection.recv()
        except (EOFError, OSError):
            self._replace(worker)
            return
        if kind == "loaded":
            self._loaded(worker)
        elif kind == "failed":
            error, is_restart = content
            if not is_restart:
                raise error
            log.error("Worker %d cannot start: %s", worker.number, error.message)
        elif kind == "reply":
            self._note_reply(worker, *content)
        elif kind == "sequence":
            number, step = content
            self._sequences.handle(step, functools.partial(_send, worker, "replies", number))
        else:
            self._broadcast(worker, kind, *content)

    def _note_reply(self, worker: _Worker, key: int, reply: Any) -> None:
        broadcast = self._broadcasts.get(key)
        if broadcast and worker in broadcast.awaited:
            broadcast.awaited.remove(worker)
            broadcast.replies.append(reply)
            if broadcast.operation == METRICS:
                worker.last_metrics = reply

    def _loaded(self, worker: _Worker) -> None:
        worker.is_loaded = True
        if self._is_open:
            log.info("Worker %d is serving again, as process %d.", worker.number, worker.process)
            _send(worker, "open")
        elif all(each.is_loaded for each in self._workers) and self._stop_by is None:
            self._ports.listen()
            self._is_open = True
            for each in self._workers:
                _send(each, "open")

    def _broadcast(self, asker: _Worker, kind: str, number: int, change: Change) -> None:
        serving = {worker for worker in self._workers if worker.is_loaded or worker is asker}
        deadline = time.monotonic() + _REPLY_SECONDS.get(change.operation, float("inf"))
        key = next(self._numbers)
        self._broadcasts[key] = _Broadcast(asker, number, change.operation, serving, deadline)
        if kind == "change":
            kept = [each for each in self._history if not change.replaces(each)]
            self._history = [*kept, change]
        for worker in self._workers:
            if worker in serving or kind == "change":
                _send(worker, kind, key, change)

    def _finish_broadcasts(self) -> None:
        for key, broadcast in list(self._broadcasts.items()):
            if not broadcast.awaited or time.monotonic() > broadcast.deadline:
                if broadcast.operation == METRICS:
                    silent = [each.last_metrics for each in broadcast.awaited if each.last_metrics]
                    broadcast.replies += self._metrics_of_dead + silent
                _send(broadcast.asker, "replies", broadcast.number, broadcast.replies)
                del self._broadcasts[key]

    def _restart_due_workers(self) -> None:
        for number, (due, pause) in list(self._due.items()):
            if time.monotonic() >= due:
                del self._due[number]
                self._start(number, pause)

    def _replace(self, worker: _Worker) -> None:
        status = self._reap(worker)
        if self._stop_by is not None:
            return
        how = f"exited with status {status}"
        if status < 0:
            how = f"was ended by a signal ({signal.strsignal(-status)})"
        if not self._is_open:
            raise ModelError(
                f"The server {how} while it loaded its models. `sigserve check --run` tries each one safely.",
                Code.ABORTED,
            )
        died_young = time.monotonic() - worker.started < _SHORT_LIFE or not worker.is_loaded
        pause = worker.pause if died_young else 0
        log.error("Worker %d (process %d) %s, and is started again.", worker.number, worker.process, how)
        self._due[worker.number] = time.monotonic() + pause, min(max(2 * pause, 0.5), _LONGEST_PAUSE)

    def _reap(self, worker: _Worker) -> int:
        self._workers.remove(worker)
        os.kill(worker.process, signal.SIGKILL)  # one that is already leaving keeps its own status
        status = os.waitstatus_to_exitcode(os.waitpid(worker.process, 0)[1])
        worker.connection.close()
        self._ports.rest_counts.leave(worker.number)
        self._ports.grpc_counts.leave(worker.number)
        self._sequences.forget_worker(worker.number)
        if worker.last_metrics:
            self._metrics_of_dead.append(worker.last_metrics)
        for broadcast in self._broadcasts.values():
            broadcast.awaited.discard(worker)
        if worker.scratch:
            shutil.rmtree(worker.scratch, ignore_errors=True)
        return status


def _send(worker: _Worker, *message: object) -> None:
    with contextlib.suppress(OSError):  # its death is noticed when its connection is read
        worker.connection.send(message)
