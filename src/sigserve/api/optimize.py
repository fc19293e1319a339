"""Try every engine on a model now, so that a server or a job later finds the result in the cache."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from sigserve.doctor.diagnosis import announce, open_model
from sigserve.doctor.overrides import Overrides
from sigserve.engines import joining, names
from sigserve.engines.gpu.finding import session_config
from sigserve.engines.keras.cache import ensure_cached_graph
from sigserve.engines.open import open_runner
from sigserve.engines.selection.plan import Candidate, SignaturePlan
from sigserve.engines.selection.planner import Planner, converting_helper
from sigserve.formats.finding.locate import PathLike, locate
from sigserve.model.model import Model
from sigserve.system import cache, machine


@dataclass(frozen=True)
class EngineTrial:
    """How fast and how exact one engine is, with one number of threads."""

    engine: str
    threads: int | None
    milliseconds: dict[int, float]
    """For one call, by its number of rows. Empty for an engine that was refused."""
    error: float | None
    """The largest difference from TensorFlow on ordinary inputs."""
    from_rows: int | None
    """It serves calls of this many rows or more, up to those of the next; None if it serves none."""
    note: str
    device: str = names.CPU
    device_name: str = ""
    provider: str = ""
    """That of a GPU: "cuda", "webgpu" or "coreml"."""
    best_rows: int | None = None
    """On a GPU, the batch size up to which requests are joined."""
    rows_a_second: float | None = None
    """In batches of that size."""


@dataclass(frozen=True)
class SignatureTrials:
    """The engines that were tried on one signature."""

    signature: str
    engines: tuple[EngineTrial, ...]
    note: str
    """Why no engine was tried."""
    split: str = ""
    """If the engines run only the numeric core, a sentence that says what TensorFlow runs around it."""


@dataclass(frozen=True)
class Optimized:
    """What `optimize` found. These are the fields of `optimize --json`."""

    signatures: tuple[SignatureTrials, ...]
    note: str
    """Why the whole model stays on TensorFlow."""
    cache: str | None
    """The folder that holds the result; None if it could not be stored."""
    joining: dict[str, str]
    """For each signature, why its requests are not joined; empty if they are."""


def optimize(
    path: PathLike, overrides: Overrides | None = None, *, workers: int = 1, device: str | None = None
) -> Optimized:
    """Convert, verify and time each engine. `workers` is that of the server, which divides the processors."""
    device = names.chosen_device(device)
    diagnosis = open_model(locate(path), overrides or Overrides())
    announce(diagnosis.findings)
    ensure_cached_graph(diagnosis.model)
    planner = Planner(diagnosis.model, max(machine.cpus() // max(workers, 1), 1), device)
    with contextlib.closing(converting_helper(yields=False)) as helper:
        planned = planner.try_engines(helper, stale=planner.known())
    note = planned.plan.note or planner.why_forbidden()
    return Optimized(
        tuple(_trials(each, diagnosis.model, planner, is_used=not note) for each in planned.plan.signatures),
        note,
        str(cache.folder()) if planned.is_stored else None,
        _joining(diagnosis.model, device, may_run=not planned.plan.note),
    )


def _joining(model: Model, device: str, may_run: bool) -> dict[str, str]:
    """A model that the helper did not run, and may have died of, is judged by its graph alone."""
    working = [each for key, each in model.signatures.items() if key not in model.broken_signatures]
    proven = [each for each in working if not joining.joining_of(model, each).reason]
    if proven and may_run:
        with contextlib.closing(open_runner(model, session_config(device))) as runner:
            for signature in proven:
                joining.joinable_shapes(model, signature, runner)
    return {each.key: joining.why_not_joined(model, each) or "" for each in working}


def _trials(plan: SignaturePlan, model: Model, planner: Planner, is_used: bool) -> SignatureTrials:
    tiers = plan.tiers_on(planner.device, names.AUTO) if is_used else plan.tiers(names.TENSORFLOW)

    def trial(candidate: Candidate) -> EngineTrial:
        gpu = planner.gpus.get(candidate.gpu)
        return EngineTrial(
            candidate.engine if gpu else model.engine or candidate.engine,
            candidate.threads or None,
            {size: seconds * 1000 for size, seconds in candidate.seconds.items()},
            candidate.error if candidate.seconds else None,
            next((max(size, 1) for size, chosen in tiers if chosen is candidate), None),
            candidate.note or candidate.restriction,
            gpu.device if gpu else names.CPU,
            gpu.title if gpu else "",
            candidate.gpu,
            candidate.best_rows or None,
            candidate.rows_a_second or None,
        )

    return SignatureTrials(plan.key, tuple(map(trial, plan.candidates)), plan.note, plan.split_note)
