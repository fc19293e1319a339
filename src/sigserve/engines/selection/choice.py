"""Open a model on the fastest engine: at once for a job, or in the background for a server."""

from __future__ import annotations

import contextlib
import logging
import os
import queue
import threading
import weakref

from sigserve.engines import names
from sigserve.engines.adaptive import REFERENCE_DELAY, AdaptiveRunner, EngineStatus
from sigserve.engines.engine import OutOfDeviceMemory
from sigserve.engines.gpu import finding
from sigserve.engines.keras.cache import ensure_cached_graph
from sigserve.engines.open import open_runner
from sigserve.engines.runner import Runner
from sigserve.engines.selection.planner import Planned, Planner, converting_helper, trim_cache
from sigserve.engines.tensorflow import runtime
from sigserve.errors import Code, ModelError, SigserveError
from sigserve.model.model import Model
from sigserve.protos.serving import ConfigProto
from sigserve.system import machine
from sigserve.system.file_stamps import stamps_of
from sigserve.system.subprocess_calls import Helper
from sigserve.text import one_line, shorten

log = logging.getLogger("sigserve")


def fastest_runner(
    model: Model,
    engine: str | None = None,
    rows: int | None = None,
    callers: int = 1,
    device: str | None = None,
) -> AdaptiveRunner:
    """Convert, verify and time now, unless the cache has the result. `rows` is the size of most calls."""
    engine = names.chosen(engine)
    runner = _unloaded(
        model, engine, names.chosen_device(device, engine), machine.cpus(), None, is_served=False
    )
    runner.callers = callers
    with contextlib.closing(converting_helper(yields=False)) as helper:
        _improve(runner, engine, rows, helper)
    if model.format.engine or runner.status.name == names.TENSORFLOW:
        runner.reference()
    return runner


def _unloaded(
    model: Model, engine: str, device: str, threads: int, config: ConfigProto | None, is_served: bool
) -> AdaptiveRunner:
    ensure_cached_graph(model)
    stamps = stamps_of(model.files_to_load())
    config = finding.session_config(device, config)

    def open_reference(has_all_calls: bool) -> Runner:
        callers = found.callers if (found := weak()) else 1
        reference = open_runner(
            model, config, is_busy=is_served and has_all_calls, threads=threads, callers=callers
        )
        if stamps_of(model.files_to_load()) != stamps:
            reference.close()
            raise ModelError(f"The files of {model.location} changed while it loaded.", Code.UNAVAILABLE)
        if device != names.CPU and not model.format.engine and found:
            found.tensorflow_gpu = runtime.gpu_name()
        return reference

    has_choice = engine != names.TENSORFLOW
    if model.format.engine:  # it is converted already, so the only other choice is a GPU
        has_choice = engine in (names.AUTO, names.GPU_ENGINE) and bool(finding.gpus_for(device))
    runner = AdaptiveRunner(model, open_reference, Planner(model, threads, device) if has_choice else None)
    weak = weakref.ref(runner)  # a cycle would keep the model in memory after it is unloaded
    if runner.planner and runner.planner.gpus:
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or TensorFlow takes all of its memory
    return runner


def _improve(runner: AdaptiveRunner, engine: str, rows: int | None, helper: Helper | None) -> bool:
    """Whether the choice is made. With no helper, only the cache is asked."""
    if runner.planner is None:
        return True
    if runner.model.format.engine:  # to name its engine is not to ask for a GPU
        engine = names.AUTO
    try:
        known: Planned | None = runner.planner.known()
        if known and runner.adopt(known, engine, rows):
            return True
        if helper is None:
            return False
        planned = runner.planner.try_engines(helper, known)
        if runner.planner.gpus:
            helper.close()  # which frees its share of the device's memory
        if not runner.adopt(planned, engine, rows):
            runner.status = EngineStatus(note="The converted model was deleted from the cache.")
    except OutOfDeviceMemory:
        raise
    except Exception as error:  # whatever else fails here, TensorFlow serves
        reason = error.message if isinstance(error, SigserveError) else f"{type(error).__name__}: {error}"
        runner.status = EngineStatus(note=f"No other engine could be set up: {one_line(shorten(reason))}")
    return True


class Accelerator:
    """Opens models for a server. One thread and one helper then try other engines, a model at a time."""

    def __init__(self, threads: int, session_config: ConfigProto | None, device: str = names.AUTO) -> None:
        self._threads, self._config, self._device = threads, session_config, device
        self._helper = converting_helper(yields=True)
        self._waiting: queue.SimpleQueue[tuple[weakref.ref[AdaptiveRunner], str, str] | None] = (
            queue.SimpleQueue()
        )
        self._is_closed = False
        trim_cache()
        threading.Thread(target=self._work, name="sigserve-engines", daemon=True).start()

    def open(self, model: Model, engine: str, title: str) -> AdaptiveRunner:
        runner = _unloaded(model, engine, self._device, self._threads, self._config, is_served=True)
        if self._device == names.GPU:  # the version must not take over before it is known to fit
            with contextlib.closing(converting_helper(yields=True)) as helper:
                _improve(runner, engine, None, helper)
            warn_if_off_gpu(runner, title)
        elif not _improve(runner, engine, None, None):
            runner.status = EngineStatus(note="Other engines are being tried.", is_settled=False)
            runner.reference()
            self._waiting.put((weakref.ref(runner), engine, title))
            return runner
        if model.format.engine or runner.status.name == names.TENSORFLOW:
            runner.reference()  # a bundle replays its samples as it loads
            if runner.status.device_name:
                _announce(runner, title)
        else:
            _announce(runner, title)
            # It is loaded while its files are still there, and before a request needs it.
            timer = threading.Timer(REFERENCE_DELAY, _load_reference, [weakref.ref(runner)])
            timer.daemon = True
            timer.start()
        return runner

    def _work(self) -> None:
        while (item := self._waiting.get()) and not self._is_closed:
            weak, engine, title = item
            if (runner := weak()) and not runner.is_closed:
                _improve(runner, engine, None, self._helper)
                if not runner.is_closed and not self._is_closed:
                    _announce(runner, title)
            del runner  # so that waiting for the next does not keep this model in memory
            if self._waiting.empty():
                self._helper.close()
                machine.return_free_memory()

    def close(self) -> None:
        self._is_closed = True
        self._waiting.put(None)
        self._helper.close()


def _load_reference(weak: weakref.ref[AdaptiveRunner]) -> None:
    if runner := weak():
        with contextlib.suppress(SigserveError):  # the request that needs it is told why
            runner.reference()


def _announce(runner: AdaptiveRunner, title: str) -> None:
    status = runner.status
    place = f" on {status.device_name}" if status.device_name else ""
    gain = (
        f", {status.speed_up:.3g} times as fast as {runner.reference_title}" if status.speed_up != 1 else ""
    )
    log.info("%s runs on %s%s%s. %s", title, status.name, place, gain, status.note)


def warn_if_off_gpu(runner: AdaptiveRunner, title: str) -> None:
    """For --device gpu."""
    if not runner.status.device_name:
        log.warning("%s runs on the processor, and not on a GPU. %s", title, runner.status.note)
