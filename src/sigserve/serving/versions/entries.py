"""What a server knows of one model and its versions."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sigserve.errors import SigserveError
from sigserve.serving.rollouts.record import Record
from sigserve.serving.stores.disk import Source
from sigserve.serving.versions.policy import State
from sigserve.serving.versions.servable import Servable


@dataclass
class Version:
    """The state of one version, loaded or not."""

    state: State = State.START
    error: SigserveError | None = None
    failed_files: Hashable | None = None
    """The files as they were when loading last failed."""
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    """Ends the pause between two attempts to load it."""
    loaded_from: tuple[Source, Path] | None = None
    is_refreshing: bool = False
    """Whether other files are being loaded under its number, while the earlier ones serve."""


@dataclass
class Entry:
    """One model: its versions on disk, those that it should have, and those that answer."""

    source: Source | None = None
    """None once the model has left the configuration."""
    on_disk: dict[int, Path] = field(default_factory=dict)
    wanted: dict[int, Path] = field(default_factory=dict)
    versions: dict[int, Version] = field(default_factory=dict)
    available: dict[int, Servable] = field(default_factory=dict)
    falls_back: bool = True
    """Whether an earlier version stands in for one that failed."""
    is_scanning: bool = False
    record: Record | None = None
    """Set once the model has had a rollout."""
    answering: int | None = None
    """The version for requests that name none, as `hand_over` last chose it."""

    @property
    def latest(self) -> Servable | None:
        return None if self.answering is None else self.available.get(self.answering)

    @property
    def usable(self) -> set[int]:
        """The versions that are loaded, or could be."""
        failed = {number for number, version in self.versions.items() if version.error}
        return (self.on_disk.keys() | self.available.keys()) - failed

    @property
    def newest(self) -> int | None:
        """The version that would answer with no rollout."""
        return max(self._by_policy() & self.usable, default=None)

    @property
    def trusted(self) -> int | None:
        """The version that is to answer."""
        return self.record.trusted(self.newest, self.usable, self.answering) if self.record else self.newest

    @property
    def candidate(self) -> Servable | None:
        """The version that waits to be promoted or rolled back, once it is loaded beside the trusted one."""
        if not self.record or self.answering != self.trusted:
            return None
        newest = self.newest
        if newest is None or newest == self.answering or newest in self.record.rejected:
            return None
        return self.available.get(newest)

    def hand_over(self) -> None:
        """The version that answers goes on doing so until the next one is available."""
        if self.record is None:
            self.answering = max(self.available, default=None)
        elif (trusted := self.trusted) in self.available:
            self.answering = trusted
        elif self.answering not in self.available:
            self.answering = None

    def doubts(self) -> Iterator[str]:
        """Where the version that a rollout trusts cannot answer."""
        if self.record is None or not self.record.holds_back(self.newest):
            return
        if self.trusted is None and self.newest is not None:
            yield (
                f"Version {self.newest} was rolled back, and no earlier one is left to answer. Put one into "
                f'{self.record.place}, or promote it with {{"version": {self.newest}}}.'
            )
        elif self.record.old in self.on_disk.keys() - self.usable:
            yield f"Version {self.record.old} does not load, so version {self.trusted} answers in its place."

    def should_have(self) -> dict[int, Path]:
        paths = {number: self.on_disk[number] for number in self._by_policy()}
        if self.record is None or not paths:
            return paths
        kept = {self.trusted}
        if self.trusted not in self.available:
            kept.add(self.answering)
        if self.record.old in self.on_disk.keys() - self.usable and self.record.holds_back(self.newest):
            kept.add(self.record.old)  # so that it is tried again
        for number in kept - paths.keys():
            if number in self.on_disk:
                paths[number] = self.on_disk[number]
            elif number in self.available and (loaded_from := self.versions[number].loaded_from):
                paths[number] = loaded_from[1]  # deleting the old version's files promotes nothing
        return paths

    def _by_policy(self) -> set[int]:
        if self.source is None:
            return set()
        policy = self.source.config.policy
        numbers = policy.wanted(self.on_disk)
        if self.falls_back and policy.specific is None:
            failed = {number for number, version in self.versions.items() if version.error}
            sound = policy.wanted(self.on_disk.keys() - failed)
            # Those that failed stay wanted, so that they are tried again when their files change.
            numbers |= sound | {n for n in failed & self.on_disk.keys() if n > min(sound, default=-1)}
        return numbers

    def is_settled(self, waits_for_versions: bool) -> bool:
        """Whether waiting longer for it to become available, or to leave, is pointless."""
        if self.source is None:
            return all(version.state is State.END for version in self.versions.values())
        wanted = [self.versions[number] for number in self.wanted]
        if self.available:
            return all((v.state is State.AVAILABLE and not v.is_refreshing) or v.error for v in wanted)
        if not wanted:
            return not waits_for_versions
        return all(version.state is State.END for version in wanted)
