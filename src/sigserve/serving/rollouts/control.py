"""Start, promote and roll back, on request or by the thresholds, and say how a rollout stands."""

from __future__ import annotations

import asyncio
import dataclasses
import datetime
import functools
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any, ParamSpec

from sigserve.errors import Code, InputError, ModelError, SigserveError
from sigserve.formats.rollout_plan import Plan
from sigserve.serving import overview
from sigserve.serving.calls import advice
from sigserve.serving.metrics import Metrics
from sigserve.serving.rollouts import evidence, verdict
from sigserve.serving.rollouts.canary import Canary
from sigserve.serving.rollouts.record import PROMOTED, ROLLED_BACK, Decision, Record, file_for
from sigserve.serving.rollouts.standing import Standing
from sigserve.serving.versions.entries import Entry
from sigserve.text import quoted

if TYPE_CHECKING:
    from sigserve.serving.service import Service

log = logging.getLogger("sigserve")
Arguments = ParamSpec("Arguments")
_PERIOD = 1.0
_RETRIES = 3


def _retried(change: Callable[Arguments, Awaitable[None]]) -> Callable[Arguments, Awaitable[None]]:
    """A request that another change has come before is worked out again, from the record that it left."""

    @functools.wraps(change)
    async def attempts(*arguments: Arguments.args, **named: Arguments.kwargs) -> None:
        for _ in range(_RETRIES):
            try:
                return await change(*arguments, **named)
            except InputError as error:
                if error.code is not Code.ABORTED:
                    raise
        return await change(*arguments, **named)

    return attempts


class Rollouts:
    """Any worker takes a request. The first one also applies the thresholds, to the evidence of them all."""

    def __init__(self, service: Service) -> None:
        self._service, self._manager = service, service.manager
        self._standing = Standing(service)
        self._watched: dict[str, tuple[tuple[str, ...], int, int]] = {}
        self._is_judging = False
        self._manager.on_change = self._follow
        service.peers.operations["settle_rollout"] = self._settle

    def _follow(self, name: str) -> None:
        self._standing.follow(name)
        if self._manager.entries[name].record and not self._is_judging and not self._service.peers.number:
            self._is_judging = True
            self._manager.spawn(self._keep_judging())

    @_retried
    async def start(self, name: str, plan: Plan, version: int | None) -> None:
        """Set the plan, for the newest version and those to come. Naming a rejected `version` retries it."""
        entry, record = await self._current(name)
        if version not in (None, entry.newest):
            raise _refusal(
                f"Only the newest version is rolled out, which is {entry.newest} and not {version}."
            )
        old = record.old if plan.old is None else plan.old
        if plan.old is not None:
            self._require_usable(entry, record, plan.old)
        rejected = tuple(each for each in record.rejected if each != version)
        await self._publish(
            replace(record, plan_text=plan.text, old=old, rejected=rejected, run=record.run + 1)
        )
        await self._service.peers.ask("settle_rollout", name)

    @_retried
    async def stop(self, name: str) -> None:
        """From now on a new version takes over at once."""
        entry, record = await self._current(name)
        if _awaits_decision(entry, record):
            raise _refusal(f"Version {entry.newest} would get all traffic. Promote it or roll it back first.")
        await self._publish(replace(record, plan_text="", run=record.run + 1))

    @_retried
    async def promote(self, name: str, version: int | None) -> None:
        """Naming the `version` guards against a newer one that has just come, and overrules a roll back."""
        entry, record = await self._current(name)
        new, old = entry.newest, entry.answering
        if new is None or version not in (None, new):
            raise _refusal(f"Only the newest version can be promoted, which is {new} and not {version}.")
        if new in record.rejected and version is None:
            raise _refusal(
                f'Version {new} was rolled back. To promote it all the same, send {{"version": {new}}}.'
            )
        if new == old and new not in record.rejected:
            if (highest := max(entry.wanted)) > new and version is None:
                raise _refusal(f"Version {highest} did not load. /status says why.")
            return
        await self._service.peers.ask("settle_rollout", name)
        if not await self._is_available(name, new):
            raise _refusal(f"Version {new} is not available. /status says why.")
        await self._decide(record, PROMOTED, new if old is None else old, new, "request")

    @_retried
    async def roll_back(self, name: str, version: int | None) -> None:
        """Reject the version that is being rolled out, or else the one that answers."""
        entry, record = await self._current(name)
        highest = max(entry.wanted, default=None)  # even one that failed, or the call would hit a good one
        new = highest if version is None else version
        if new in record.rejected:
            return  # a call that is repeated must not go back further
        last = entry.answering if entry.newest in record.rejected else entry.newest
        if new is None or new not in (highest, last):
            raise _refusal(f"The version that can be rolled back is {last}, and not {version}.")
        old = entry.answering
        if old is None or old == new or old in record.rejected:
            earlier = {each for each in entry.usable - set(record.rejected) if each < new}
            before = record.decision.old if record.decision and record.decision.new == new else None
            old = before if before in earlier else max(earlier, default=None)
        if old is None:
            raise _refusal(f"There is no version before {new} to go back to. Put one into {record.place}.")
        await self._decide(record, ROLLED_BACK, old, new, "request")
        await self._service.peers.ask("settle_rollout", name)
        if entry.answering != old:
            raise ModelError(f"Version {new} is rolled back, but {old} did not load. /status says why.")

    async def _current(self, name: str) -> tuple[Entry, Record]:
        """With what is in the base path now, and the version that answers as the old one."""
        entry = self._entry(name)
        await self._manager.scan(name)
        assert self._entry(name) and entry.source
        record = entry.record or Record(name, entry.source.config.place)
        if entry.answering is not None and entry.answering not in record.rejected:
            record = replace(record, old=entry.answering)
        return entry, record

    def _entry(self, name: str) -> Entry:
        entry = self._manager.entries.get(name)
        if entry is None or entry.source is None:
            known = advice.on_lookup(self._manager, name)
            raise InputError(f"There is no model {quoted([name])}. {known}", Code.NOT_FOUND)
        return entry

    def _require_usable(self, entry: Entry, record: Record, old: int) -> None:
        usable = sorted(each for each in entry.usable - set(record.rejected) if each <= (entry.newest or 0))
        if old not in usable:
            raise _refusal(f"The old version must be one of {usable}, which {old} is not.")

    async def _settle(self, name: str) -> None:
        if name in self._manager.entries:
            await self._manager.scan(name)
            await self._manager.failures([name])

    async def _is_available(self, name: str, version: int) -> bool:
        """In every worker."""
        states = overview.merged(await self._service.peers.ask("states", name))
        return bool(states.get(name, {}).get(version, {}).get("state") == "AVAILABLE")

    async def _publish(self, record: Record) -> None:
        if not await self._standing.publish(record):
            raise InputError(
                "The rollout was changed at the same moment. Look at it, and try again.", Code.ABORTED
            )

    async def _decide(
        self, record: Record, outcome: str, old: int, new: int, by: str, reason: str = ""
    ) -> None:
        labels = evidence.labels_of(record.name, old, new, record.run)
        report = evidence.report(await self._service.all_metrics(), labels)
        now = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        rejected = set(record.rejected) - {new} if outcome == PROMOTED else {*record.rejected, new}
        await self._publish(
            replace(
                record,
                old=new if outcome == PROMOTED else old,
                rejected=tuple(sorted(rejected)),
                run=record.run + 1,
                decision=Decision(outcome, old, new, record.run, by, reason, now, report),
            )
        )
        self._service.metrics.rollout_decisions.add((record.name, outcome, by))

    async def _keep_judging(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD)
            if not self._manager.is_serving:
                continue
            canaries = list(self._service.canaries.values())
            # Asking also leaves each worker's evidence with the supervisor, should that worker die.
            metrics = await self._service.all_metrics() if canaries else None
            try:
                for name in [name for name, entry in self._manager.entries.items() if entry.record]:
                    await self._write_down(name)
                for canary in canaries:
                    await self._judge(canary, metrics or Metrics())
            except SigserveError as error:
                log.debug("A rollout is judged again later: %s", error.message)

    async def _write_down(self, name: str) -> None:
        """Publish what this worker has worked out from the files, so that all agree on it, and it lasts."""
        entry, canary = self._manager.entries[name], self._service.canaries.get(name)
        if entry.record and entry.record.old != entry.answering:
            await self._manager.scan(name)  # another worker may have seen more
        if (record := entry.record) is None or entry.answering != entry.trusted:
            return
        has_only_failed = record.old in entry.on_disk.keys() - entry.usable
        if entry.answering not in (None, record.old) and not has_only_failed:
            record = replace(record, old=entry.answering)
        if canary:
            now = canary.labels, canary.old.serial, canary.new.serial
            before = self._watched.get(name, now)
            self._watched[name] = now
            if before[0] == now[0] and before != now:  # other files under the same number
                record = replace(record, run=record.run + 1)
        if record != self._standing.published.get(name):
            await self._standing.publish(record)

    async def _judge(self, canary: Canary, metrics: Metrics) -> None:
        name, old, new = canary.new.name, canary.old.version, canary.new.version
        if not canary.plan.has_thresholds:
            return
        faults, awaited = _verdict(canary, evidence.report(metrics, canary.labels))
        if not faults and (awaited or not await self._is_available(name, new)):
            return
        record = self._manager.entries[name].record
        if record and self._service.canaries.get(name) is canary:
            outcome, reason = (
                (ROLLED_BACK, " ".join(faults)) if faults else (PROMOTED, "It met every threshold.")
            )
            await self._decide(record, outcome, old, new, "thresholds", reason)

    def view(self, name: str, metrics: Metrics, with_examples: bool) -> dict[str, Any] | None:
        """As `/status` has it. None for a model that has never had a rollout."""
        entry, canary = self._manager.entries.get(name), self._service.canaries.get(name)
        if entry is None or (record := entry.record) is None:
            return None
        view: dict[str, Any] = {
            "state": "waiting" if record.plan else "off",
            "mode": record.plan.mode if record.plan else None,
            "plan": record.plan_text,
            "answering": entry.answering,
            "old": entry.answering,
            "new": None,
            "rejected": list(record.rejected),
            "notes": [*entry.doubts(), *filter(None, [self._standing.unsaved.get(name)])],
            "waiting_for": [],
            "decision": None,
            "report": None,
        }
        if decision := record.decision:
            view["decision"] = {
                key: value
                for key, value in dataclasses.asdict(decision).items()
                if key not in ("run", "report")
            }
        if entry.newest in record.rejected:
            file = file_for(name, record.place)
            view["notes"].append(
                f"Version {entry.newest} is still in the base path, and only {file} says "
                "that it was rolled back. Remove it before another server starts from that path."
            )
        if canary:
            report = evidence.report(metrics, canary.labels, with_examples)
            view["notes"] += canary.notes()
            if canary.plan.has_thresholds and not canary.is_held:
                view["waiting_for"] = _verdict(canary, report).awaited
            state = "running" if canary.shadow or canary.split else "held"
            view |= {"state": state, "new": canary.new.version, "report": report}
        elif _awaits_decision(entry, record):
            view |= {"state": "loading", "new": entry.newest}
        elif decision and entry.newest in (decision.new, *record.rejected):
            report = evidence.report(
                metrics, evidence.labels_of(name, decision.old, decision.new, decision.run), with_examples
            )
            view |= {"state": decision.outcome, "old": decision.old, "new": decision.new}
            view["report"] = (
                report if report["errors"]["of"] else decision.report
            )  # it may be from before a restart
        return view

    async def describe(self, name: str) -> dict[str, Any]:
        """For the management API."""
        self._entry(name)
        return self.view(name, await self._service.all_metrics(), with_examples=True) or {"state": "off"}


def _verdict(canary: Canary, report: dict[str, Any]) -> verdict.Verdict:
    found = verdict.judge(canary.plan, report, monotonic() - canary.started)
    if canary.breaks or not canary.plan.auto_promote:
        found.awaited.append("It is promoted only on request.")
    return found


def _awaits_decision(entry: Entry, record: Record) -> bool:
    return bool(record.plan) and entry.newest not in (None, entry.trusted, *record.rejected)


def _refusal(message: str) -> InputError:
    return InputError(message, Code.FAILED_PRECONDITION)
