"""The state of every model, as plain data that the workers of a server can put together."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from sigserve.engines import joining
from sigserve.model.signature import Signature
from sigserve.serving.versions.entries import Entry
from sigserve.serving.versions.manager import ModelManager
from sigserve.serving.versions.policy import State
from sigserve.serving.versions.servable import Servable
from sigserve.text import printable

Versions = dict[int, dict[str, Any]]
States = dict[str, Versions]
_LONGEST_WAIT = 2.0
_STOCK_BATCHING = "With --enable_batching, the stock batcher takes its place."
_examiner = ThreadPoolExecutor(1, "sigserve-rows")
_examinations: weakref.WeakKeyDictionary[Servable, Future[None]] = weakref.WeakKeyDictionary()


async def examine_graphs(manager: ModelManager) -> None:
    servables = [each for entry in manager.entries.values() for each in entry.available.values()]
    await examine(servables, _LONGEST_WAIT)


async def examine(servables: Sequence[Servable], timeout: float | None = None) -> None:
    """Find out which signatures can be joined. That is left until somebody asks, so no load waits for it."""
    for servable in servables:
        if servable not in _examinations:
            _examinations[servable] = _examiner.submit(_examine, weakref.ref(servable))
    examinations = [_examinations[servable] for servable in servables]
    if pending := [asyncio.wrap_future(each) for each in examinations if not each.done()]:
        await asyncio.wait(pending, timeout=timeout)


def _examine(weak: weakref.ref[Servable]) -> None:
    if servable := weak():
        for signature in _working(servable):
            joining.joining_of(servable.model, signature)


def _working(servable: Servable) -> list[Signature]:
    return [each for each in servable.signatures.values() if each.key not in servable.model.broken_signatures]


def states(manager: ModelManager, name: str | None) -> States:
    entries = manager.entries
    names = entries.keys() if name is None else entries.keys() & {name}
    return {
        name: {number: _version(entries[name], number) for number in entries[name].versions} for name in names
    }


def _version(entry: Entry, number: int) -> dict[str, Any]:
    version, servable = entry.versions[number], entry.available.get(number)
    view = {
        "version": number,
        "state": version.state.name,
        "code": version.error.code.name if version.error else "OK",
        "reason": printable(version.error.message) if version.error else "",
    }
    if servable is None:
        return view | {"notes": [], "in_memory": False, "engine": None, "joining": {}}
    engine = servable.runner.status
    return view | {
        "notes": list(map(printable, servable.notes)),
        "in_memory": servable.runner.is_resident,
        "engine": {
            "name": engine.name,
            "speed_up": engine.speed_up,
            "note": engine.note,
            "settled": engine.is_settled,
            "device": engine.device,
            "device_name": printable(engine.device_name),
            "batch_rows": dict(engine.batch_rows),
        },
        "joining": {each.key: _joining(servable, each) for each in _working(servable)},
    }


def _joining(servable: Servable, signature: Signature) -> dict[str, Any]:
    reason = _STOCK_BATCHING if servable.batching else joining.why_not_joined(servable.model, signature)
    # None means that it is not known yet, and "" that requests are joined.
    return {"joined": None if reason is None else not reason, "reason": printable(reason or "")}


def merged(workers: Sequence[States]) -> States:
    """A version is available, or at its end, only once that is so in every worker."""
    result: States = {}
    for name in sorted({name for worker in workers for name in worker}):
        models = [worker.get(name, {}) for worker in workers]
        numbers = sorted({number for model in models for number in model}, reverse=True)
        result[name] = {number: _agreed([model.get(number) for model in models]) for number in numbers}
    return result


def _progress(view: dict[str, Any]) -> tuple[bool, bool]:
    """A version is settled, or on a GPU, only if that is so in every worker."""
    engine = view["engine"]
    return (engine["settled"], bool(engine["device_name"])) if engine else (False, False)


def _agreed(views: list[dict[str, Any] | None]) -> dict[str, Any]:
    known = [view for view in views if view]
    found = {State[view["state"]] for view in known}
    if failed := next((view for view in known if view["reason"]), None):
        return failed
    if found == {State.END} or (len(found) == 1 and len(known) == len(views)):
        least_settled = min(known, key=_progress)
        # Only a worker that has had a queue has run a trial.
        joinings = (view["joining"] for view in known)
        fewest = max(joinings, key=lambda keys: sum(bool(each["reason"]) for each in keys.values()))
        return least_settled | {"joining": fewest}
    state = State.UNLOADING if max(found) > State.AVAILABLE else State.LOADING
    return known[0] | {"state": state.name}
