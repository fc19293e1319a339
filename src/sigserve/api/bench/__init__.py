"""Measure how many requests a model answers, how fast, and where the time goes."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, urlsplit

from sigserve.api.bench.own_server import Ready, running_server
from sigserve.api.bench.results import Benchmark, Level
from sigserve.api.bench.sweep import measure_levels
from sigserve.api.bench.workload import Workload, Workloads
from sigserve.doctor.diagnosis import announce, open_model
from sigserve.doctor.overrides import Overrides
from sigserve.engines.keras.cache import ensure_cached_graph
from sigserve.engines.profiling.profile import Profile, profile
from sigserve.engines.remote.address import is_url, uses_tls
from sigserve.engines.remote.connection import connect
from sigserve.engines.remote.options import ClientOptions
from sigserve.errors import Code, InputError, ModelError
from sigserve.formats.finding.locate import PathLike, locate
from sigserve.probing.requests import gather
from sigserve.server.options import ServerOptions
from sigserve.system import machine
from sigserve.system.subprocess_calls import Helper, HelperDied
from sigserve.text import one_line, shorten
from sigserve.transports.load_generator.caller import Traffic
from sigserve.transports.load_generator.processes import LoadGenerator

__all__ = ["Benchmark", "bench"]
_MOST_CALLERS, _MOST_PROCESSES, _MOST_SECONDS, _MOST_ROWS = 4096, 64, 600, 2**20
_PROFILE_SECONDS = 600
_REFUSALS = ("HTTP 400", "INVALID_ARGUMENT")


def bench(
    target: PathLike,
    overrides: Overrides | None = None,
    *,
    requests: Iterable[Any] = (),
    batch_size: int | None = None,
    concurrency: Sequence[int] = (),
    seconds: float = 2.0,
    timeout: float = 60.0,
    processes: int | None = None,
    protocol: str | None = None,
    engine: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    layers: bool = True,
    client: ClientOptions | None = None,
    allow_state_changes: bool = False,
    progress: Callable[[str], object] = lambda text: None,
) -> Benchmark:
    """Measure a model, on a server of its own, or a URL such as `http://host:8501/v1/models/m`.

    Each number of callers in `concurrency` runs for `seconds`. With none, it doubles until the rate stops
    rising. `requests` are inputs, or files of them; with none, they are made up. `protocol` ("rest" or
    "grpc"), `engine`, `device`, `workers` and `layers` are for a model, and the token and certificates of
    `client` for a URL. `progress` is told of each step.
    """
    overrides, place = overrides or Overrides(), os.fspath(target)
    client = client or ClientOptions()
    processes = min(max(machine.cpus() // 4, 1), 4) if processes is None else processes
    _require_ranges(concurrency, seconds, timeout, processes, batch_size, protocol)
    given = gather(requests)
    with contextlib.ExitStack() as stack:
        model = ready = None
        if is_url(place):
            _require_no_model_options(place, overrides, protocol, engine, device, workers)
            url = place
        else:
            if client != ClientOptions():
                raise InputError(f"A token and certificates are for a URL, and {place} is a model.")
            diagnosis = open_model(locate(target), overrides)
            announce(diagnosis.findings)
            progress("Starting a server, and waiting for it to choose an engine.")
            options = ServerOptions(engine=engine, device=device, workers=1 if workers is None else workers)
            ready = stack.enter_context(running_server(place, overrides, options))
            model, url = diagnosis.model, ready.grpc_url if protocol == "grpc" else ready.rest_url
            ensure_cached_graph(model)
        server = stack.enter_context(contextlib.closing(connect(url, client)))
        if not ready:
            server = server.pinned()  # or a rollout would take the load for evidence, and promote on it
        if not ready and not allow_state_changes and server.has_state():
            raise InputError(
                f"The model has state, so requests to {url} would change the answers that its real callers "
                "get. Nothing was sent. Measure a local copy, or pass --allow-state-changes if nobody else "
                "uses that server.",
                Code.FAILED_PRECONDITION,
            )
        generator = stack.enter_context(contextlib.closing(LoadGenerator(processes)))
        parts, is_grpc = urlsplit(str(server.address)), server.address.is_grpc
        traffic = Traffic(parts.netloc, is_grpc, uses_tls(url), server.credentials, (), timeout)
        key = None if ready else overrides.signature
        workloads = Workloads(model or server.model, server, quote(parts.path, safe="/%:"), key)
        candidates: Iterable[Workload]
        if given:
            candidates = [workloads.given(given, batch_size)]
        else:  # sizes that the signature leaves open are first those of real photos and texts
            candidates = (workloads.made_up(batch_size, large) for large in (True, False))
        workload = _first_answered(candidates, generator, traffic, is_made_up=not given)
        traffic = traffic._replace(payloads=workload.payloads)
        levels = []
        for level in measure_levels(generator, traffic, server.statistics, concurrency, seconds):
            progress(f"Concurrency {level.concurrency}: {level.requests_a_second:,.0f} requests a second.")
            levels.append(level)
    notes = list(_notes(levels, is_own=ready is not None))
    found = None
    if ready and layers:  # once the server has stopped, so that neither slows the other
        progress("Profiling the layers.")
        found, note = _profile(place, overrides, workload, ready)
        notes += filter(None, [note])
    return Benchmark(
        target=place,
        protocol="grpc" if is_grpc else "rest",
        engine=ready.engine if ready else None,
        device=ready.device if ready else None,
        requests=workload.description,
        levels=tuple(levels),
        profile=found,
        notes=tuple(filter(None, [ready.engine_note if ready else "", *notes])),
    )


def _require_ranges(
    concurrency: Sequence[int],
    seconds: float,
    timeout: float,
    processes: int,
    rows: int | None,
    protocol: str | None,
) -> None:
    counts = [("--concurrency", each, _MOST_CALLERS) for each in concurrency]
    counts += [
        ("--processes", processes, _MOST_PROCESSES),
        ("--batch-size", 1 if rows is None else rows, _MOST_ROWS),
    ]
    for flag, number, most in counts:
        if not 1 <= number <= most:
            raise InputError(f"{flag} must be from 1 to {most:,}, and is {number:,}.")
    for flag, time in (("--seconds", seconds), ("--timeout", timeout)):
        if not 0 < time <= _MOST_SECONDS:
            raise InputError(f"{flag} must be above 0 and at most {_MOST_SECONDS}, and is {time:g}.")
    if protocol not in (None, "rest", "grpc"):
        raise InputError(f'The protocol is "rest" or "grpc", and not {protocol!r}.')


def _require_no_model_options(url: str, overrides: Overrides, *options: object) -> None:
    if any(each is not None for each in options) or overrides != Overrides(signature=overrides.signature):
        raise InputError(
            f"{url} is a running server, so --protocol, --engine, --device, --workers and the flags that "
            "repair a model cannot apply. Leave them out, or give the model's path."
        )


def _first_answered(
    candidates: Iterable[Workload], generator: LoadGenerator, traffic: Traffic, is_made_up: bool
) -> Workload:
    """One request goes first, so that a server is never loaded with what it refuses."""
    for workload in candidates:
        (tally,) = generator.run(traffic._replace(payloads=workload.payloads[:1]), 1, 0)
        if tally.latencies:
            return workload
        kind, message = next(iter(tally.messages.items()), ("connection lost", "The server closed it."))
        if kind not in _REFUSALS:
            break
    problem = f"The first request failed ({kind}), so nothing was measured: {shorten(message, 2000)}"
    if kind not in _REFUSALS:
        raise ModelError(problem, Code.UNAVAILABLE)
    advice = "\nIt was made up. Give a real one with --request FILE." if is_made_up else ""
    raise InputError(problem + advice)


def _notes(levels: Sequence[Level], is_own: bool) -> Iterator[str]:
    if limited := [str(level.concurrency) for level in levels if level.client_was_limit]:
        yield (
            f"The load generator was the limit at concurrency {', '.join(limited)}, so the server can do "
            "more. Raise --processes if there are processors to spare, or run it on another machine."
        )
    if not any(level.stages for level in levels):
        yield "The server reports no statistics, so the shares of the stages are unknown."
    elif any(
        each.stages and not math.isclose(each.stages.requests, each.answered, rel_tol=0.05) for each in levels
    ):
        yield (
            "The server counted other requests than those that were sent, so the stages are not of these "
            "alone. It has other callers, or several servers are behind this address."
        )
    if few := [str(level.concurrency) for level in levels if 0 < level.answered < 100]:
        yield f"At concurrency {', '.join(few)}, p99 rests on fewer than 100 answers. Raise --seconds."
    if not is_own:
        yield "For the slowest layers, give the model's path."


def _profile(path: str, overrides: Overrides, workload: Workload, ready: Ready) -> tuple[Profile | None, str]:
    """The profile, and a note on it."""
    if workload.example is None:
        return None, "The layers were not profiled: the first request is not the model's own input."
    try:
        with contextlib.closing(Helper(_PROFILE_SECONDS)) as helper:
            found = helper.call(profile, path, overrides, *workload.example, ready.engine, ready.threads)
    except HelperDied as error:
        return None, f"The layers were not profiled: the profiler {one_line(error.reason)}."
    if found is None:
        return (
            None,
            "The layers were not profiled: only LiteRT runs this model, and it has no profiler for Python.",
        )
    if found.engine != ready.engine:
        return (
            found,
            f"The layers were profiled on {found.engine}, and their shares on {ready.engine} may differ.",
        )
    return found, ""
