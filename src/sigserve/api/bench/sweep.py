"""Measure one number of callers after another, until more of them gain nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sigserve.api.bench.results import Failure, Latency, Level, StageShares
from sigserve.protos.open_inference import ModelStatisticsResponse
from sigserve.transports.load_generator.caller import Tally, Traffic
from sigserve.transports.load_generator.processes import LoadGenerator

Statistics = Callable[[], ModelStatisticsResponse | None]
_LEVELS = tuple(2**power for power in range(9))
_ALWAYS_TRIED = 8  # requests are joined only once several wait
_WORTHWHILE_GAIN = 1.05
_TOLERATED_FAILURES = 0.01
_WARM_UP_SHARE = 0.25
_BUSY_CLIENT = 0.9
_STAGES = {"decode": "compute_input", "queue": "queue", "engine": "compute_infer", "encode": "compute_output"}


def measure_levels(
    generator: LoadGenerator, traffic: Traffic, statistics: Statistics, given: Sequence[int], seconds: float
) -> Iterator[Level]:
    """Levels that were `given` are all measured, unless the server has stopped answering."""
    levels: list[Level] = []
    for callers in given or _LEVELS:
        generator.run(traffic, callers, seconds * _WARM_UP_SHARE)
        before = statistics()
        tallies = generator.run(traffic, callers, seconds)
        levels.append(level_of(callers, tallies, stage_shares(before, statistics() if before else None)))
        yield levels[-1]
        if not levels[-1].answered or (not given and has_peaked(levels)):
            return


def has_peaked(levels: Sequence[Level]) -> bool:
    last = levels[-1]
    if last.failed > _TOLERATED_FAILURES * (last.answered + last.failed):
        return True
    rates = [level.requests_a_second for level in levels]
    return last.concurrency >= _ALWAYS_TRIED and max(rates[-2:]) < _WORTHWHILE_GAIN * max(rates[:-2])


def level_of(callers: int, tallies: Sequence[Tally], stages: StageShares | None) -> Level:
    milliseconds = np.concatenate([np.asarray(each.latencies, np.float64) for each in tallies]) * 1000
    failures = sum((each.failures for each in tallies), Counter[str]())
    messages = {kind: message for each in tallies for kind, message in each.messages.items()}
    seconds, busy = max(each.seconds for each in tallies), max(each.busy for each in tallies)
    latency = None
    if len(milliseconds):
        p50, p90, p95, p99, most = np.percentile(
            milliseconds, [50, 90, 95, 99, 100], method="inverted_cdf"
        ).tolist()
        latency = Latency(mean=float(milliseconds.mean()), p50=p50, p90=p90, p95=p95, p99=p99, max=most)
    return Level(
        concurrency=callers,
        seconds=seconds,
        answered=len(milliseconds),
        failed=failures.total(),
        requests_a_second=len(milliseconds) / seconds,
        latency=latency,
        stages=stages,
        failures=tuple(
            Failure(kind=kind, requests=number, message=messages[kind])
            for kind, number in failures.most_common()
        ),
        client_busy=busy,
        client_was_limit=busy > _BUSY_CLIENT,
    )


def stage_shares(
    before: ModelStatisticsResponse | None, after: ModelStatisticsResponse | None
) -> StageShares | None:
    """None unless both readings are of one server's counters, and these have grown."""
    if before is None or after is None:
        return None
    grown = _totals(after)
    grown.subtract(_totals(before))
    total = sum(grown[stage] for stage in _STAGES)
    if min(grown.values(), default=0) < 0 or not (total and grown["requests"] and grown["executions"]):
        return None
    return StageShares(
        milliseconds=total / grown["requests"] / 1e6,
        batch_rows=grown["rows"] / grown["executions"],
        requests=grown["requests"],
        **{stage: grown[stage] / total for stage in _STAGES},
    )


def _totals(reading: ModelStatisticsResponse) -> Counter[str]:
    """Over its versions, since a rollout may share the requests between two."""
    totals: Counter[str] = Counter()
    for each in reading.model_stats:
        times = each.inference_stats
        totals.update(
            requests=times.success.count, rows=each.inference_count, executions=each.execution_count
        )
        totals.update({stage: getattr(times, field).ns for stage, field in _STAGES.items()})
    return totals
