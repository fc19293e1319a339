"""A helper process for work that may crash or hang TensorFlow, so that one model cannot stop the rest."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from sigserve.errors import ModelError

Result = TypeVar("Result")
TIME_LIMIT = 1800.0


class HelperDied(ModelError):
    def __init__(self, reason: str, process: int) -> None:
        super().__init__(f"TensorFlow {reason} while it ran the model.")
        self.process = process


class Helper:
    """Started on first use, and again after a crash. Only our own objects are pickled, over private pipes."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        if self._process is None:
            command = [sys.executable, "-P", "-m", __name__]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            if os.name != "posix" or select.select([process.stdout], [], [], TIME_LIMIT)[0]:
                result: Result = pickle.load(process.stdout)
                return result
            reason = f"did not finish in {TIME_LIMIT:.0f} seconds"
        except (EOFError, OSError, pickle.UnpicklingError):
            status = process.wait()
            reason = f"crashed ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"
        self.close()
        raise HelperDied(reason, process.pid)

    def close(self) -> None:
        if self._process is not None:
            self._process.terminate()
            with contextlib.suppress(OSError):
                self._process.communicate()
            self._process = None


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a model may print
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        call: tuple[Callable[..., Any], tuple[object, ...]] = pickle.load(sys.stdin.buffer)
        pickle.dump(call[0](*call[1]), answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
