"""The state of every model, as JSON for the management routes and the page."""

from __future__ import annotations

from typing import Any

from sigserve.serving.manager import Entry, ModelManager
from sigserve.serving.metrics import Metrics
from sigserve.text import printable


def overview(manager: ModelManager, metrics: Metrics) -> list[dict[str, Any]]:
    """Counts only grow, so a rate or a recent latency is the difference between two readings."""
    return [
        {
            "name": name,
            "versions": [_version(entry, number) for number in sorted(entry.versions, reverse=True)],
            **metrics.traffic(name),
        }
        for name, entry in sorted(manager.entries.items())
    ]


def _version(entry: Entry, number: int) -> dict[str, Any]:
    version = entry.versions[number]
    engine = {"name": "tensorflow", "speed_up": 1.0, "note": ""}
    return {
        "version": number,
        "state": version.state.name,
        "reason": printable(version.error.message) if version.error else "",
        "engine": engine if number in entry.available else None,
    }
