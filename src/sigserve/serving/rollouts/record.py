"""What has been decided about a model's versions. All workers have the same, and it outlasts the server."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sigserve.errors import InputError, ModelError
from sigserve.formats import rollout_plan
from sigserve.formats.rollout_plan import Plan

FOLDER_VARIABLE = "SIGSERVE_STATE_DIR"
_FORMAT = 1
PROMOTED, ROLLED_BACK = "promoted", "rolled_back"


@dataclass(frozen=True)
class Decision:
    """How the last rollout ended."""

    outcome: str
    old: int
    new: int
    run: int
    by: str
    """Who decided: a request, or the thresholds."""
    reason: str
    time: str
    report: dict[str, Any] | None
    """As it was then, with none of the callers' data."""


@dataclass(frozen=True)
class Record:
    """For one model at one base path."""

    name: str
    place: str
    serial: int = 0
    """Of two records that follow the same one, the first counts."""
    run: int = 0
    """Evidence counts only for the run in which it was gathered."""
    plan_text: str = ""
    configured: str = ""
    """The plan of the flags or the config file. One from the management API holds until this changes."""
    old: int | None = None
    """The version that is trusted."""
    rejected: tuple[int, ...] = ()
    decision: Decision | None = None

    @functools.cached_property
    def plan(self) -> Plan | None:
        return rollout_plan.parse(self.plan_text) if self.plan_text else None

    def under(self, configured: Plan | None) -> Record:
        """With the plan of the flags or the config file, if that has changed."""
        text = configured.text if configured else ""
        if text == self.configured:
            return self
        old, earlier = self.old, rollout_plan.parse(self.configured).old if self.configured else None
        if configured and configured.old not in (None, earlier):
            old = configured.old
        return replace(self, plan_text=text, configured=text, old=old, run=self.run + 1)

    def holds_back(self, newest: int | None) -> bool:
        """Whether the newest version does not simply take over, as it does on the stock server."""
        return newest is None or bool(self.plan_text) or newest in self.rejected

    def trusted(self, newest: int | None, usable: Set[int], answering: int | None) -> int | None:
        """The version for requests that name none. `newest` is the one that the version policy would take."""
        if not self.holds_back(newest):
            return newest
        allowed = {each for each in usable - set(self.rejected) if newest is None or each <= newest}
        before = self.decision.old if self.decision else None
        for known in (self.old, answering, before):
            if known in allowed:
                return known
        if self.old is not None and newest is not None and self.old > newest:  # it has been withdrawn
            return max(allowed, default=None)
        return max(allowed - {newest} or allowed, default=None)


def file_for(name: str, place: str) -> Path:
    """Not in the cache, since losing it costs more than time."""
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder:
        home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        folder = os.path.join(home, "sigserve")
    digest = hashlib.sha256(json.dumps([name, place]).encode()).hexdigest()
    return Path(folder, f"rollout-{digest[:24]}.json")


def read(name: str, place: str) -> Record | None:
    """One that cannot be read is an error: passing over it could bring back a version that was rejected."""
    file = file_for(name, place)
    if not os.path.isfile(file):
        return None
    try:
        stored = json.loads(file.read_bytes())
        if stored.pop("format") != _FORMAT:
            raise ValueError("another release of sigserve wrote it")
        record = Record(**stored)
        for text in filter(None, (record.plan_text, record.configured)):
            rollout_plan.parse(text)
        return replace(
            record,
            name=name,
            place=place,
            serial=int(record.serial),
            run=int(record.run),
            old=None if record.old is None else int(record.old),
            rejected=tuple(map(int, record.rejected)),
            decision=Decision(**stored["decision"]) if record.decision else None,
        )
    except (OSError, ValueError, TypeError, KeyError, AttributeError, InputError) as error:
        raise ModelError(
            f"{file} says which versions of {name} were rolled back, and cannot be read: {error}. "
            "Remove those versions from the base path, and then delete the file."
        ) from error


def write(record: Record) -> None:
    """No reader sees half a file."""
    file = file_for(record.name, record.place)
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    partial = file.with_suffix(f".{os.urandom(6).hex()}.partial")
    try:
        with partial.open("w", encoding="utf-8") as opened:
            json.dump({"format": _FORMAT, **dataclasses.asdict(record)}, opened, indent=1)
            opened.flush()
            os.fsync(opened.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
