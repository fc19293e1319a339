"""A helper process for work that may crash or hang TensorFlow, so that one model cannot stop the rest."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing import Pipe
from typing import Any, TypeVar

from sigserve.errors import ModelError
from sigserve.system import machine
from sigserve.text import one_line, shorten

if sys.platform == "win32":
    from multiprocessing.connection import PipeConnection as Connection
else:
    from multiprocessing.connection import Connection

Result = TypeVar("Result")
TIME_LIMIT = 1800.0
_POLL_SECONDS = 0.2
# The statuses of an orderly exit, of SIGINT, SIGKILL and SIGTERM, and of Ctrl-C on Windows.
_NO_CRASH = (0, -2, -9, -15, 0xC000013A)
_EXIT_SECONDS = 5.0
_caller: Connection | None = None
"""Set only inside a helper."""


class HelperDied(ModelError):
    """A call did not return: the helper crashed, passed a limit, or the function raised an error."""

    def __init__(self, reason: str, process: int, stage: str, is_crash: bool) -> None:
        super().__init__(f"TensorFlow {reason} while it ran the model.")
        self.reason, self.process, self.stage = reason, process, stage
        self.is_crash = is_crash
        """Whether the work itself brought it down, and not a limit or somebody's signal."""


class Helper:
    """Calls functions in another process, which is started on first use and again after a crash.

    Only our own objects are pickled, over a private connection. It is no `multiprocessing.Process`, since
    that would import the user's main script again, and leave a resource tracker running.
    """

    def __init__(self, seconds: float = TIME_LIMIT, memory: int | None = None, yields: bool = False) -> None:
        """`seconds` limits each stage of a call. One that `yields` takes only the CPU time that is spare."""
        self._seconds, self._memory, self._yields = seconds, memory, yields
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        if self._running is None or self._running[0].poll() is not None:
            self._running = _start(self._yields)
        process, pipe = self._running
        stage, is_crash = "", False
        try:
            pipe.send((function, arguments))
            while not (reason := self._wait_for_message(process, pipe)):
                kind, value = pipe.recv()
                if kind == "result":
                    return value  # type: ignore[no-any-return]
                if kind == "error":
                    reason = f"failed ({value})"
                    break
                stage = value
        except (EOFError, OSError, ValueError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
            process.kill()  # if it still runs, the fault was on this side
            status = process.wait()
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            reason = f"crashed ({how})"
            is_crash = status not in _NO_CRASH
        except BaseException:  # it may be in the middle of the work, or of a message
            self.close()
            raise
        self.close()
        raise HelperDied(reason, process.pid, stage, is_crash)

    def _wait_for_message(self, process: subprocess.Popen[bytes], pipe: Connection) -> str:
        """The limit that was passed first, if one was."""
        deadline = time.monotonic() + self._seconds
        while not pipe.poll(_POLL_SECONDS):
            if time.monotonic() > deadline:
                return f"did not finish in {self._seconds:g} seconds"
            if self._memory and machine.resident_bytes(process.pid) > self._memory:
                return f"took more than {self._memory / 2**20:,.0f} MB of memory"
        return ""

    def close(self) -> None:
        running, self._running = self._running, None
        if running:
            process, pipe = running
            process.kill()
            process.wait()
            pipe.close()


def announce_stage(name: str) -> None:
    """From inside the helper: what to blame if it dies now."""
    if _caller:
        _caller.send(("stage", name))


def _start(yields: bool) -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        handle = theirs.fileno()
        code = f"from {__name__} import _serve; _serve({handle}, {yields}, {os.getpid()})"
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **_handing_over(handle),
        )
    return process, ours


def _handing_over(handle: int) -> dict[str, Any]:
    """The arguments of `Popen` that make the helper our own child, with this handle and no other."""
    if sys.platform != "win32":
        return {"pass_fds": [handle]}
    os.set_handle_inheritable(handle, True)
    # A virtual environment's python.exe only launches the real one. `multiprocessing` skips it in this way.
    return {
        "executable": getattr(sys, "_base_executable", sys.executable),
        "env": os.environ | {"__PYVENV_LAUNCHER__": sys.executable},
        "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]}),
    }


def _exit_with(parent: int) -> None:
    if sys.platform == "win32":  # where an orphan keeps the id of its parent
        import psutil

        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
    else:
        while os.getppid() == parent:
            time.sleep(1)
    os._exit(0)


def _serve(handle: int, yields: bool, parent: int) -> None:
    global _caller
    _caller = Connection(handle)
    if sys.platform == "win32":
        import psutil

        os.set_handle_inheritable(handle, False)
        if yields:
            psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        parent = os.getppid()  # which differs if `python` is a wrapper
        os.set_inheritable(handle, False)  # a child that held it open would hide this process's death
        if yields:
            os.nice(10)
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # the server shares the GPU
    gc.set_threshold(50_000)  # importing Keras and tracing graphs make many objects and little garbage
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = _caller.recv()
            try:
                answer = "result", function(*arguments)
            except Exception as error:
                answer = "error", one_line(shorten(f"{type(error).__name__}: {error}"))
            _caller.send(answer)
