"""Load one version: try it in a helper process, hand it to an engine, and warm it up.

This runs on a thread.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sigserve.analysis import purity
from sigserve.doctor.diagnosis import announce
from sigserve.engines import names
from sigserve.engines.adaptive import AdaptiveRunner
from sigserve.engines.keras.cache import ensure_cached_graph
from sigserve.engines.selection.choice import Accelerator
from sigserve.engines.tensorflow import c_api, runtime
from sigserve.errors import Code, ModelError, SigserveError
from sigserve.formats.finding.folder import Folder
from sigserve.formats.registry import identify
from sigserve.model.changes import changes
from sigserve.model.model import Model
from sigserve.probing import warmup
from sigserve.serving.calls.example_calls import BUILDERS
from sigserve.serving.calls.hooks import Hooks
from sigserve.serving.metrics import Metrics
from sigserve.serving.raw_input import served_recipe
from sigserve.serving.scheduling import batch_settings
from sigserve.serving.sequences.engine import SequenceEngine
from sigserve.serving.settings import Settings
from sigserve.serving.versions import memory_budget
from sigserve.serving.versions.memory_budget import Budget, OnDemand
from sigserve.serving.versions.reading import Reading, read_version
from sigserve.serving.versions.servable import Servable, ServingRunner
from sigserve.serving.versions.trial import Trials, Verdict, try_signatures
from sigserve.system.file_stamps import Stamps, have_changed, stamps_of, stamps_under
from sigserve.text import quoted

log = logging.getLogger("sigserve")
_WARMUP_TIMEOUT = 600.0
# Another engine keeps two more copies of the weights, which only a model that is small for its budget gets.
_COPIES_WITH_AN_ENGINE = 3
_SHARE_FOR_AN_ENGINE = 0.25


class LoadJob(NamedTuple):
    """One version that the manager wants loaded."""

    name: str
    version: int
    path: Path
    previous: Servable | None
    """The version that callers get now."""
    needs_trial: bool


class FilesReplaced(ModelError):
    """An evicted version cannot come back, since other files are in its place.

    The model has not run. So the request can wait for `ModelManager.until_replaced`, and then begin again.
    """

    def __init__(self, name: str, version: int, stamps: Stamps) -> None:
        super().__init__(
            f"The files of {name} version {version} have changed, and the new ones are not loaded yet.",
            Code.UNAVAILABLE,
        )
        self.name, self.version, self.stamps = name, version, stamps


class Loader:
    """Turns a version's files into a `Servable`, or raises an error that says why not."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._reading = Reading(settings.overrides, settings.is_drop_in, settings.prefers_tflite)
        self._hooks = {name: Hooks(reference) for name, reference in settings.hooks.items()}
        self._trials = Trials(self._reading)
        self._accelerator = Accelerator(settings.engine_threads, settings.session_config, settings.device)
        self._budget = Budget(settings.max_memory // settings.workers) if settings.max_memory else None

    def load(self, job: LoadJob) -> Servable:
        metrics = self._metrics
        started = time.perf_counter()
        outcome = "fail"
        try:
            servable = self._load(job)
            outcome = "success"
            return servable
        finally:
            with metrics.loading_lock:
                metrics.load_attempts.add((str(job.path), outcome))
                if outcome == "success":
                    metrics.load_latency.add((str(job.path),), round((time.perf_counter() - started) * 1e6))

    def _load(self, job: LoadJob) -> Servable:
        settings = self._settings
        stamps = stamps_under(job.path)
        preload = runtime.tensorflow if settings.engine == names.TENSORFLOW else c_api.library
        trial: dict[str, str] = {}
        if job.needs_trial:
            trial = self._trials.require_pass(job.path, stamps, lambda: _is_converted(job.path) or preload())
        diagnosis = read_version(job.path, self._reading)
        model = diagnosis.model
        title = f"{job.name} version {job.version}"
        own_stamps = _own_stamps(model)
        announce(diagnosis.findings, f"{title}: ")
        ensure_cached_graph(model)
        routing = served_recipe.routing_of(model, settings.overrides)
        served_recipe.announce(routing, title)
        notes = self._check_compatibility(job, model, routing, trial)
        batching = batch_settings.for_version(settings, model.location.folder)
        runner: ServingRunner
        size = memory_budget.memory_for(model) if self._budget else 0
        if self._budget:
            runner = self._on_demand(self._budget, job, model, size, own_stamps, title)
            model = memory_budget.without_weights(model)
        else:
            runner = self._accelerator.open(model, settings.engine, title)
        servable = Servable(job.name, job.version, model, runner, settings.run_threads)
        servable.batching = batching
        servable.hooks = self._hooks.get(job.name)
        servable.routing = routing
        servable.findings = diagnosis.findings
        servable.stamps = own_stamps
        servable.notes = notes
        servable.sequences = self._sequence_engine(job, model, size, own_stamps, title)
        try:
            trial = self._warm_up(servable, job.path) or trial
            if have_changed(own_stamps):
                raise ModelError(f"The files of {job.path} changed while it loaded.", Code.UNAVAILABLE)
        except BaseException:
            servable.close()
            raise
        servable.answered_trial = frozenset(key for key, error in trial.items() if not error)
        if not job.needs_trial:
            self._trials.remember(stamps, Verdict(trial))
        return servable

    def _check_compatibility(
        self, job: LoadJob, model: Model, routing: served_recipe.Routing, trial: Mapping[str, str]
    ) -> list[str]:
        """What would break the callers of the version before. A rollback is not checked."""
        previous = job.previous
        if previous is None or job.version < previous.version:
            return []
        breaks = [text for is_breaking, text in changes(previous.signatures, model.signatures) if is_breaking]
        failing = sorted(key for key in previous.answered_trial if trial.get(key))
        if failing and not breaks and not self._settings.is_drop_in:
            raise ModelError(
                f"Signature {quoted(failing[:1])} failed on inputs like those that version "
                f"{previous.version} answers: {trial[failing[0]]}"
            )
        worked = previous.signatures.keys() - previous.model.broken_signatures.keys()
        broken = worked & model.broken_signatures.keys()
        breaks += [f"Signature {quoted([key])} can no longer be run." for key in sorted(broken)]
        if old := previous.routing.signature:
            new = {old.key: routing.signature} if routing.signature else {}
            differences = changes({old.key: old}, new)
            breaks += [text for is_breaking, text in differences if is_breaking and text not in breaks]
        if not breaks:
            return []
        note = f"It may break callers of version {previous.version}. {' '.join(breaks[:10])}"
        if self._settings.refuses_breaking_changes:
            raise ModelError(f"{note} It is refused, as the server was told to refuse breaking changes.")
        log.warning("%s version %d: %s", job.name, job.version, note)
        return [note]

    def _sequence_engine(
        self, job: LoadJob, model: Model, size: int, stamps: Stamps, title: str
    ) -> SequenceEngine:
        title = f"The copy of {title} for sequences"
        reopen = functools.partial(self._reopen, job._replace(previous=None), stamps, names.TENSORFLOW, title)
        copy = OnDemand(self._budget or Budget(size), size, reopen, title)
        return SequenceEngine(model, job.version, stamps, copy)

    def _on_demand(
        self, budget: Budget, job: LoadJob, model: Model, size: int, stamps: Stamps, title: str
    ) -> OnDemand:
        engine = self._settings.engine
        if size > budget.limit:
            raise ModelError(
                f"It needs about {size / 2**20:,.0f} MB, and --max-memory leaves a worker "
                f"{budget.limit / 2**20:,.0f} MB. Raise that, or use fewer workers.",
                Code.RESOURCE_EXHAUSTED,
            )
        is_small = size * _COPIES_WITH_AN_ENGINE <= budget.limit * _SHARE_FOR_AN_ENGINE
        if engine != names.TENSORFLOW and is_small:
            size *= _COPIES_WITH_AN_ENGINE
        elif self._settings.device != names.GPU:  # where the copies are in the device's memory
            engine = names.TENSORFLOW
        # The previous version must not be kept alive by this one.
        reopen = functools.partial(self._reopen, job._replace(previous=None), stamps, engine, title)
        runner = OnDemand(budget, size, reopen, title)
        runner.is_pinned = purity.holds_state(model)
        # A version that has had no trial must be seen to load, and one that fits costs nobody anything.
        if not job.needs_trial or size <= budget.room():
            runner.load()
        return runner

    def _reopen(self, job: LoadJob, stamps: Stamps, engine: str, title: str) -> AdaptiveRunner:
        """Only the files that passed the trial may come back into memory."""
        replaced = FilesReplaced(job.name, job.version, stamps)
        if have_changed(stamps):
            raise replaced
        try:
            model = read_version(job.path, self._reading).model
            ensure_cached_graph(model)
            runner = self._accelerator.open(model, engine, title)
        except SigserveError as error:
            if have_changed(stamps):
                raise replaced from error
            raise ModelError(f"{title} cannot be loaded now. {error.message}", Code.UNAVAILABLE) from error
        if _own_stamps(model) != stamps:
            runner.close()
            raise replaced
        return runner

    def _warm_up(self, servable: Servable, path: Path) -> dict[str, str]:
        """The errors on made-up inputs, if those were used."""
        settings, runner = self._settings, servable.runner
        if not settings.warmup_rounds or not runner.is_resident:
            return {}
        if (servable.model.location.folder / warmup.PATH).is_file():
            self._replay(servable, path)
            return {}
        # The other engines have nothing to compile, and a signature that needs TensorFlow would wait for it.
        if runner.status.name != names.TENSORFLOW:
            return {}
        return dict(try_signatures(servable.model, runner))

    def _replay(self, servable: Servable, path: Path) -> None:
        settings, metrics = self._settings, self._metrics
        folder = servable.model.location.folder
        started = time.perf_counter()
        records = 0
        status = Code.OK
        try:
            for api, request in warmup.read_warmup(folder):
                records += 1
                for _ in range(settings.warmup_rounds):
                    call = BUILDERS[api](servable, request, settings)
                    call.answer(servable.runner.run(call.feeds, call.fetches, _WARMUP_TIMEOUT))
        except SigserveError as error:
            status = error.code
            error.advise(
                f"This came from replaying {folder / warmup.PATH}. `sigserve fix --warmup` writes one that "
                f"works."
            )
            raise
        finally:
            with metrics.loading_lock:
                metrics.warmup_latency.observe(
                    (str(path), status.name), (time.perf_counter() - started) * 1e6
                )
                metrics.warmup_records.add((str(path), status.name), records)

    def close(self) -> None:
        with contextlib.closing(self._trials):
            self._accelerator.close()


def _is_converted(path: Path) -> bool:
    """Whether the version runs without TensorFlow, whose library would then only take memory."""
    try:
        files = [each.file for each in Folder(path, path).models()] if path.is_dir() else [path]
        readers = [identify(file).reader for file in files]
    except (OSError, SigserveError):
        return False
    return bool(readers) and all(reader and reader.formats[0].engine for reader in readers)


def _own_stamps(model: Model) -> Stamps:
    """Of the files that the model was read from, and not of all in its folder."""
    if model.location.archive:
        return stamps_of([model.location.archive])
    return stamps_of(model.source_files())
