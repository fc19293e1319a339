"""Hold a rollout's report against its thresholds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sigserve.formats.rollout_plan import LatencyLimit, Plan

_TIMINGS_FOR_A_MEDIAN, _TIMINGS_FOR_P99 = 20, 100
_NOISE_MS = {"p50_ms": 0.1, "p99_ms": 1.0}  # a quick call's time doubles for reasons that are not the model's
_SHARES = {
    "errors": "failed on",
    "differ": "answered differently on",
    "top_label": "changed the top label of",
    "top_k": "changed the top k of",
}


class Verdict(NamedTuple):
    """With neither faults nor anything to wait for, the new version has passed."""

    faults: list[str]
    awaited: list[str]


def judge(plan: Plan, report: Mapping[str, Any], seconds: float) -> Verdict:
    """`seconds` is how long the rollout has run. No threshold is looked at before it has enough requests."""
    verdict = Verdict([], [])
    for measure, verb in _SHARES.items():
        limit, found = getattr(plan, f"max_{measure}"), report[measure]
        if limit is None:
            continue
        if not found["of"] and report["compared"]:
            verdict.awaited.append(f"max_{measure} cannot be judged: the outputs have nothing to rank.")
        elif found["of"] < plan.min_requests:
            verdict.awaited.append(f"max_{measure} has {found['of']:,} of {plan.min_requests:,} requests.")
        elif found["share"] > limit:
            verdict.faults.append(
                f"The new version {verb} {found['count']:,} of {found['of']:,} requests "
                f"({found['share']:.1%}), and max_{measure} is {limit * 100:g}%."
            )
    if plan.max_latency or plan.max_p99:
        latency = report["latency"]
        fewest = min(_TIMINGS_FOR_P99 if plan.max_p99 else _TIMINGS_FOR_A_MEDIAN, plan.min_requests)
        timings = min(latency["old"]["count"], latency["new"]["count"])
        if timings and not latency["engines_chosen"]:
            verdict.awaited.append("Latency is judged on requests that come once the engines are chosen.")
        elif timings < fewest:
            verdict.awaited.append(f"Latency has {timings} of {fewest} timings.")
        elif report["errors"]["of"] >= plan.min_requests:
            verdict.faults.extend(_too_slow("max_latency", plan.max_latency, "p50_ms", latency))
            verdict.faults.extend(_too_slow("max_p99", plan.max_p99, "p99_ms", latency))
    if seconds < plan.min_seconds:
        verdict.awaited.append(f"It has run for {seconds:,.0f} of {plan.min_seconds:,g} seconds.")
    return verdict


def _too_slow(
    setting: str, limit: LatencyLimit | None, key: str, latency: Mapping[str, Any]
) -> Iterator[str]:
    if limit is None:
        return
    old, new = latency["old"][key], latency["new"][key]
    most, written = limit.amount, f"{limit.amount:g}ms"
    if limit.is_multiple:
        most, written = max(old * limit.amount, old + _NOISE_MS[key]), f"{limit.amount:g}x"
    if new > most:
        yield (
            f"At {key.removesuffix('_ms')} the new version takes {new:g} ms and the old one {old:g} ms, "
            f"and {setting} is {written}."
        )
