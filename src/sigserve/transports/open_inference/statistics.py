"""Triton's statistics extension: for each version, its requests, their stages and its batch sizes."""

from __future__ import annotations

from typing import Any

from sigserve.errors import InputError
from sigserve.serving import stage_times
from sigserve.serving.service import Service
from sigserve.serving.stage_times import Tally
from sigserve.transports.open_inference.calls import target_of


async def statistics(service: Service, name: str, version: str) -> dict[str, Any]:
    """Summed over the workers. With no name or no version, it lists all that are available."""
    entries = service.manager.entries
    if name:
        found = service.find(*target_of(name, version))
        numbers = [found.version] if version else sorted(entries[name].available)
        listed = [(name, number) for number in numbers]
    elif version:
        raise InputError("Statistics for a version need the name of its model too.")
    else:
        listed = [(each, number) for each in sorted(entries) for number in sorted(entries[each].available)]
    tallies = (await service.all_metrics()).stages.versions
    return {
        "model_stats": [
            _of_version(each, str(number), tallies.get((each, str(number)), {})) for each, number in listed
        ]
    }


def _of_version(name: str, version: str, by_size: dict[int, Tally]) -> dict[str, Any]:
    total = stage_times.total(by_size.values())
    answered = total.answered
    return {
        "name": name,
        "version": version,
        "last_inference": int(total.last_time * 1000),
        "inference_count": total.rows,
        "execution_count": total.executions,
        "inference_stats": {
            "success": _duration(answered, total.queue + total.decode + total.engine + total.encode),
            "fail": _duration(total.failed, total.failed_seconds),
            "queue": _duration(answered, total.queue),
            "compute_input": _duration(answered, total.decode),
            "compute_infer": _duration(answered, total.engine),
            "compute_output": _duration(answered, total.encode),
            # There is no cache of responses, but Triton's own tools expect these two.
            "cache_hit": _duration(0, 0),
            "cache_miss": _duration(0, 0),
        },
        "batch_stats": [
            _of_batch_size(size, each) for size, each in sorted(by_size.items()) if each.executions
        ],
    }


def _of_batch_size(size: int, tally: Tally) -> dict[str, Any]:
    return {
        "batch_size": size,
        "compute_input": _duration(tally.executions, tally.batch_decode),
        "compute_infer": _duration(tally.executions, tally.batch_engine),
        "compute_output": _duration(tally.executions, tally.batch_encode),
    }


def _duration(count: int, seconds: float) -> dict[str, int]:
    return {"count": count, "ns": max(round(seconds * 1e9), 0)}
