"""Try a new version in a helper process first, where a crash or an endless load harms nothing that serves."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from sigserve.analysis import purity
from sigserve.engines.open import open_runner
from sigserve.engines.runner import Runner
from sigserve.engines.selection.planner import cache_name
from sigserve.errors import Code, ModelError, SigserveError
from sigserve.model.model import Model
from sigserve.probing import probes
from sigserve.serving.versions.reading import Reading, read_version
from sigserve.system import cache, installation
from sigserve.system.file_stamps import Stamps
from sigserve.system.subprocess_calls import Helper, HelperDied

_TRIAL_SECONDS = 300.0
_CALL_SECONDS = 10.0
# Without TensorFlow a helper starts at once, so it is kept only for versions that arrive together.
_IDLE_SECONDS = 30.0 if installation.has_tensorflow() else 1.0
_LONGEST_WAIT = 15.0
_MOST_TRIED_SIGNATURES = 16


def try_signatures(model: Model, runner: Runner) -> Iterator[tuple[str, str]]:
    """Each signature that is safe to call unasked, with its error on made-up inputs if there is one."""
    for key, signature in list(model.signatures.items())[:_MOST_TRIED_SIGNATURES]:
        if key not in model.broken_signatures and not purity.impurity(model, signature):
            try:
                runner.run(probes.sampled(model, signature), probes.fetches_of(signature), _CALL_SECONDS)
                yield key, ""
            except SigserveError as error:
                yield key, error.message


def _trial(path: Path, reading: Reading) -> dict[str, str] | None:
    """None if the version does not load in an orderly way. The server's own attempt then says why."""
    try:
        model = read_version(path, reading).model
        with contextlib.closing(open_runner(model)) as runner:
            return dict(try_signatures(model, runner))
    except SigserveError:
        return None


class Verdict(NamedTuple):
    """What a trial found. It is cached as a JSON list."""

    errors: dict[str, str]
    """By signature; empty for one that answered."""
    crash: str = ""
    """How the helper died, if it did."""


class Trials:
    """Runs trials, and caches their results by the stamps of the files. Any thread may call it."""

    def __init__(self, reading: Reading) -> None:
        self._reading, overrides = reading, reading.overrides
        # The user's own code may have changed since a verdict, and may import anything.
        has_user_code = (
            overrides.custom_objects or overrides.builder or overrides.lambdas or overrides.op_libraries
        )
        # Without TensorFlow a trial is quick, and naming its verdict would only slow the server's start.
        self._keeps_verdicts = installation.has_tensorflow() and not has_user_code
        if self._keeps_verdicts:
            cache.code_digest()  # of the code that runs, before an upgrade can replace its files
        self._idle: dict[Helper, threading.Timer] = {}
        self._busy: set[Helper] = set()
        self._lock = threading.Condition()

    def _name(self, stamps: Stamps) -> str:
        return cache_name("trial", sorted(stamps), self._reading)

    def require_pass(self, path: Path, stamps: Stamps, meanwhile: Callable[[], object]) -> dict[str, str]:
        """Each signature's error on made-up inputs. Raises ModelError if the version crashes or hangs.

        `meanwhile` loads TensorFlow, and is started if a trial is needed.
        """
        if self._keeps_verdicts and (stored := cache.read(self._name(stamps))):
            verdict = Verdict(*json.loads(stored))
        else:
            if installation.has_tensorflow():
                threading.Thread(target=meanwhile, daemon=True).start()
            verdict = self._try(path, stamps)
        if verdict.crash:
            culprit = "TensorFlow" if installation.has_tensorflow() else "The engine"
            raise ModelError(
                f"{culprit} {verdict.crash} in a trial of {path}, so the server has not loaded it. "
                "It is tried again when its files change.",
                Code.ABORTED,
            )
        return verdict.errors

    def remember(self, stamps: Stamps, verdict: Verdict) -> None:
        if self._keeps_verdicts:
            cache.write(self._name(stamps), json.dumps(verdict).encode())

    def _try(self, path: Path, stamps: Stamps) -> Verdict:
        with self._lock:
            # A second helper costs a second TensorFlow, which only a trial that drags on is worth.
            self._lock.wait_for(lambda: self._idle or not self._busy, _LONGEST_WAIT)
            if self._idle:
                helper, timer = self._idle.popitem()
                timer.cancel()
            else:
                helper = Helper(_TRIAL_SECONDS)
            self._busy.add(helper)
        try:
            errors = helper.call(_trial, path, self._reading)
            verdict, is_lasting = Verdict(errors or {}), errors is not None
        except HelperDied as error:
            verdict, is_lasting = Verdict({}, error.reason), error.is_crash
        with self._lock:
            self._busy.discard(helper)
            self._idle[helper] = timer = threading.Timer(_IDLE_SECONDS, self._close_if_idle, [helper])
            timer.daemon = True
            timer.start()
            self._lock.notify_all()
        if is_lasting:
            self.remember(stamps, verdict)
        return verdict

    def _close_if_idle(self, helper: Helper) -> None:
        """It holds TensorFlow's half gigabyte, which is worth keeping only while versions keep coming."""
        with self._lock:
            if self._idle.pop(helper, None):
                helper.close()

    def close(self) -> None:
        with self._lock:
            for helper in (*self._idle, *self._busy):
                helper.close()
