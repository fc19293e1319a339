"""The state of every model, as plain data that the workers of a server can put together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sigserve.serving.entries import Entry
from sigserve.serving.manager import ModelManager
from sigserve.serving.policy import State
from sigserve.text import printable

Versions = dict[int, dict[str, Any]]
States = dict[str, Versions]


def states(manager: ModelManager, name: str | None) -> States:
    entries = manager.entries
    names = entries.keys() if name is None else entries.keys() & {name}
    return {
        name: {number: _version(entries[name], number) for number in entries[name].versions} for name in names
    }


def _version(entry: Entry, number: int) -> dict[str, Any]:
    version, servable = entry.versions[number], entry.available.get(number)
    engine = servable and servable.runner.status
    return {
        "version": number,
        "state": version.state.name,
        "code": version.error.code.name if version.error else "OK",
        "reason": printable(version.error.message) if version.error else "",
        "notes": list(map(printable, servable.notes)) if servable else [],
        "in_memory": bool(servable and servable.runner.is_resident),
        "engine": engine
        and {
            "name": engine.name,
            "speed_up": engine.speed_up,
            "note": engine.note,
            "settled": engine.is_settled,
        },
    }


def merged(workers: Sequence[States]) -> States:
    """A version is available, or at its end, only once that is so in every worker."""
    result: States = {}
    for name in sorted({name for worker in workers for name in worker}):
        models = [worker.get(name, {}) for worker in workers]
        numbers = sorted({number for model in models for number in model}, reverse=True)
        result[name] = {number: _agreed([model.get(number) for model in models]) for number in numbers}
    return result


def _agreed(views: list[dict[str, Any] | None]) -> dict[str, Any]:
    known = [view for view in views if view]
    found = {State[view["state"]] for view in known}
    if failed := next((view for view in known if view["reason"]), None):
        return failed
    if found == {State.END} or (len(found) == 1 and len(known) == len(views)):
        return min(known, key=lambda view: bool(view["engine"] and view["engine"]["settled"]))
    return known[0] | {"state": (State.UNLOADING if max(found) > State.AVAILABLE else State.LOADING).name}
