"""Keep one worker's records, and have its versions and canaries follow them."""

from __future__ import annotations

import asyncio
import logging
import os
from dataclasses import replace
from typing import TYPE_CHECKING

from sigserve.formats.server_config import ModelConfig
from sigserve.serving.peers import Change
from sigserve.serving.rollouts import record as records
from sigserve.serving.rollouts.canary import Canary
from sigserve.serving.rollouts.evidence import labels_of
from sigserve.serving.rollouts.record import Record

if TYPE_CHECKING:
    from sigserve.serving.service import Service

log = logging.getLogger("sigserve")
_OPERATION = "rollout"
EVERY_MODEL = ""


class Standing:
    """A record changes only through `publish`, or when the configuration does. Both reach every worker."""

    def __init__(self, service: Service) -> None:
        self._service, self._manager = service, service.manager
        self._records: dict[tuple[str, str], Record | None] = {}
        self.published: dict[str, Record] = {}
        self.unsaved: dict[str, str] = {}
        """By model, why its record will not outlast the server."""
        self._doubts: dict[str, str] = {}
        self._saving = asyncio.Lock()
        for change in service.peers.history:
            if change.operation == _OPERATION:
                self._accept(*change.arguments)
        service.peers.operations[_OPERATION] = self._apply
        self._manager.record_for = self._record_for

    def _record_for(self, config: ModelConfig) -> Record | None:
        key = config.name, config.place
        if key not in self._records:
            self._records[key] = found = records.read(*key)
            if found and found.rejected:
                message = "%s: version %s was rolled back, and stays so. %s has the record."
                log.warning(message, config.name, max(found.rejected), records.file_for(*key))
        flags = self._service.settings.rollouts
        plan = config.rollout or flags.get(config.name) or flags.get(EVERY_MODEL)
        record = self._records[key]
        if record and record.configured and not plan:
            log.warning(
                "%s has no rollout any more. Its newest version answers, unless rolled back.", config.name
            )
        if record or plan:
            self._records[key] = (record or Record(*key)).under(plan)
        return self._records[key]

    async def publish(self, record: Record) -> bool:
        """Make a changed record that of every worker. False if another change came first."""
        record = replace(record, serial=record.serial + 1)
        # A worker that starts later needs all that were sent, to find the same one first.
        topic = f"{_OPERATION} {os.urandom(8).hex()}"
        return any(await self._service.peers.change(Change(_OPERATION, (record,), topic, is_lasting=True)))

    def _accept(self, record: Record) -> bool:
        earlier = self._records.get((record.name, record.place))
        if earlier and earlier.serial >= record.serial:
            return False
        self._records[record.name, record.place] = self.published[record.name] = record
        return True

    async def _apply(self, record: Record) -> bool:
        earlier = self._records.get((record.name, record.place))
        if not self._accept(record):
            return False
        if (decision := record.decision) and decision != (earlier and earlier.decision):
            level = logging.WARNING if decision.outcome == records.ROLLED_BACK else logging.INFO
            outcome, reason = decision.outcome.replace("_", " "), decision.reason or "That was asked for."
            log.log(level, "%s: version %d is %s. %s", record.name, decision.new, outcome, reason)
        entry = self._manager.entries.get(record.name)
        if entry and entry.source:
            entry.record = self._record_for(entry.source.config)
            self._manager.reconcile(record.name)
            self._manager.spawn(self._manager.scan(record.name))
        try:
            async with self._saving:
                await asyncio.to_thread(records.write, record)
            self.unsaved.pop(record.name, None)
        except OSError as error:
            file = records.file_for(record.name, record.place)
            note = (
                f"A restart will forget this rollout and what it rolls back, since {file} cannot be written: "
                f"{error.strerror}. Set {records.FOLDER_VARIABLE} to a folder that can."
            )
            if self.unsaved.get(record.name) != note:
                log.error("%s: %s", record.name, note)
            self.unsaved[record.name] = note
        return True

    def follow(self, name: str) -> None:
        """Called whenever a model's versions may have changed."""
        service, entry = self._service, self._manager.entries[name]
        record, earlier = entry.record, service.canaries.get(name)
        old, new = entry.latest, entry.candidate
        if (doubts := " ".join(entry.doubts())) != self._doubts.get(name, ""):
            self._doubts[name] = doubts
            if doubts:
                log.error("%s: %s", name, doubts)
        if not (record and record.plan and old and new):
            if earlier is None:
                return
            del service.canaries[name]
        elif earlier and (earlier.old, earlier.new, earlier.run) == (old, new, record.run):
            return
        else:
            canary = service.canaries[name] = Canary(service, old, new, record.plan, record.run)
            last = record.decision
            kept = [canary.labels, labels_of(name, last.old, last.new, last.run)] if last else [canary.labels]
            service.metrics.forget_rollouts(name, kept)
            log.info(
                "%s: rolling out version %d beside %d (%s).", name, new.version, old.version, record.plan_text
            )
            if record.old != old.version and not self._manager.is_serving:
                message = (
                    "%s: version %d is taken as the old one, being the one before %d. To choose, add old=N."
                )
                log.warning(message, name, old.version, new.version)
            for note in canary.notes():
                log.warning("%s: %s", name, note)
        if earlier:
            earlier.close()
        headers = {each.header for each in service.canaries.values() if each.split}
        if headers != service.wanted_headers:
            service.wanted_headers.clear()
            service.wanted_headers.update(headers)
            service.on_headers_changed()
