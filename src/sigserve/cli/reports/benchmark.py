"""A benchmark in words and tables, for the terminal and for the page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from sigserve.api.bench.results import Benchmark, Level
from sigserve.cli import console
from sigserve.cli.console import say
from sigserve.engines.profiling.profile import Profile
from sigserve.text import count, one_line, shorten

STAGES = ("decode", "queue", "engine", "encode")
SLOWEST_LAYERS = 10
Rows = list[list[str]]


def print_report(result: Benchmark) -> None:
    say(setting(result))
    say()
    console.table(level_rows(result))
    say()
    say(headline(result), "bold")
    for line in failure_lines(result):
        say(line, "red")
    if rows := stage_rows(result):
        say("\nWhere the server's time goes, for the mean request:")
        console.table(rows)
    if result.profile and result.profile.layers:
        say(f"\n{layers_title(result.profile)}:")
        console.table(layer_rows(result.profile))
    if result.notes:
        say("\n" + "\n".join(result.notes))


def figure(value: float) -> str:
    """Three digits, or all those before the point."""
    if value >= 99.95 or not value:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value >= 0.001 else f"{value:.4f}"


def setting(result: Benchmark) -> str:
    protocol = "gRPC" if result.protocol == "grpc" else "REST"
    engine = f", on {result.engine} ({result.device})" if result.engine else ""
    return one_line(f"{result.target} over {protocol}{engine}: {result.requests}.")


def headline(result: Benchmark) -> str:
    best = result.best
    if best.latency is None:
        return "No request was answered."
    rate = f"{'at least ' if best.client_was_limit else ''}{figure(best.requests_a_second)}"
    return (
        f"The highest rate is {rate} requests a second, at concurrency {best.concurrency}, "
        f"with a p99 of {figure(best.latency.p99)} ms."
    )


def failure_lines(result: Benchmark) -> Iterator[str]:
    counts: Counter[str] = Counter()
    messages: dict[str, str] = {}
    for failure in (each for level in result.levels for each in level.failures):
        counts[failure.kind] += failure.requests
        messages.setdefault(failure.kind, failure.message)
    for kind, number in counts.most_common():
        yield f"{count(number, 'request')} failed ({kind}): {one_line(shorten(messages[kind], 400))}"


def level_rows(result: Benchmark) -> Rows:
    heading = ["concurrency", "requests/s", "p50 ms", "p90 ms", "p99 ms", "max ms", "failed", "client busy"]
    return [heading, *map(_level_row, result.levels)]


def _level_row(level: Level) -> list[str]:
    times = ["-"] * 4
    if latency := level.latency:
        times = list(map(figure, (latency.p50, latency.p90, latency.p99, latency.max)))
    busy = f"{level.client_busy:.0%}{', the limit' if level.client_was_limit else ''}"
    return [str(level.concurrency), figure(level.requests_a_second), *times, f"{level.failed:,}", busy]


def stage_rows(result: Benchmark) -> Rows:
    """Empty if the server has no statistics."""
    rows = [
        [
            str(level.concurrency),
            figure(stages.milliseconds),
            *(f"{getattr(stages, stage):.0%}" for stage in STAGES),
            f"{stages.batch_rows:,.1f}",
        ]
        for level in result.levels
        if (stages := level.stages)
    ]
    return [["concurrency", "server ms", *STAGES, "rows a batch"], *rows] if rows else []


def layers_title(profile: Profile) -> str:
    return (
        f"The slowest layers, of {figure(profile.milliseconds)} ms in all, profiled on {profile.engine} (cpu)"
    )


def layer_rows(profile: Profile) -> Rows:
    rows = [
        [each.name, f"{each.share:.0%}", figure(each.milliseconds), ", ".join(each.ops[:3])]
        for each in profile.layers[:SLOWEST_LAYERS]
    ]
    return [["layer", "share", "ms", "ops"], *rows]
