"""Load one version: repair it in memory, hand it to an engine, and warm it up. This runs on a
loader thread.
"""

from __future__ import annotations

import time
from pathlib import Path

from sigserve.doctor.diagnosis import announce, diagnose
from sigserve.engines.open import open_runner
from sigserve.errors import Code, ModelError, SigserveError, UnreadableModel
from sigserve.formats.locate import locate
from sigserve.formats.read import read_model
from sigserve.model.model import Format, Location, Model
from sigserve.serving import batch_settings, warmup
from sigserve.serving.example_calls import BUILDERS
from sigserve.serving.metrics import Metrics
from sigserve.serving.servable import Servable
from sigserve.serving.settings import Settings

_WARMUP_TIMEOUT = 600.0


def load_servable(name: str, version: int, path: Path, settings: Settings, metrics: Metrics) -> Servable:
    started, outcome = time.perf_counter(), "fail"
    try:
        servable = _load(name, version, path, settings)
        try:
            _warm_up(servable, path, settings, metrics)
        except SigserveError:
            servable.runner.close()
            raise
        outcome = "success"
        return servable
    finally:
        with metrics.loading_lock:
            metrics.load_attempts.add((str(path), outcome))
            if outcome == "success":
                metrics.load_latency.add((str(path),), round((time.perf_counter() - started) * 1e6))


def _load(name: str, version: int, path: Path, settings: Settings) -> Servable:
    model = _read(path, settings)
    is_stock_model = settings.is_drop_in and model.format is Format.SAVED_MODEL and bool(model.signatures)
    diagnosis = diagnose(model, settings.overrides, skip=["no-default-signature"] if is_stock_model else [])
    diagnosis.require_usable()
    announce(diagnosis.findings, f"{name} version {version}: ")
    batching = batch_settings.for_version(settings, model.location.folder)
    servable = Servable(name, version, model, open_runner(model, settings.session_config), batching)
    servable.findings = diagnosis.findings
    return servable


def _read(path: Path, settings: Settings) -> Model:
    try:
        lite = path / "model.tflite"
        return read_model(
            Location(path, lite) if settings.prefers_tflite and lite.is_file() else locate(path),
            settings.overrides.tags,
        )
    except UnreadableModel as error:
        is_absent = error.code is Code.NOT_FOUND and error.rule != "wrong-tags"
        stock = (
            "Specified file path does not appear to contain a SavedModel bundle (should have a file "
            "called `saved_model.pb`)\n"
        )
        raise ModelError(
            f"{stock if is_absent and settings.is_drop_in else ''}{error.message}", error.code
        ) from error


def _warm_up(servable: Servable, path: Path, settings: Settings, metrics: Metrics) -> None:
    folder = servable.model.location.folder
    if not settings.warmup_rounds or not (folder / warmup.PATH).is_file():
        return
    started, records, status = time.perf_counter(), 0, Code.OK
    try:
        for api, request in warmup.read_warmup(folder):
            records += 1
            for _ in range(settings.warmup_rounds):
                call = BUILDERS[api](servable, request, settings)
                call.answer(servable.runner.run(call.feeds, call.fetches, _WARMUP_TIMEOUT))
    except SigserveError as error:
        status = error.code
        error.advise(
            f"This came from replaying {folder / warmup.PATH}. `sigserve fix --warmup` writes one that works."
        )
        raise
    finally:
        with metrics.loading_lock:
            metrics.warmup_latency.observe((str(path), status.name), (time.perf_counter() - started) * 1e6)
            metrics.warmup_records.add((str(path), status.name), records)
