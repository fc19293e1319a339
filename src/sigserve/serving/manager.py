"""Keep the loaded versions in step with the configuration and the disk. All its state lives on the event
loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sigserve.errors import Code, InputError, ModelError, SigserveError
from sigserve.formats.server_config import ModelConfig
from sigserve.serving.policy import State, next_step
from sigserve.serving.servable import Servable
from sigserve.serving.settings import Settings
from sigserve.serving.sources import Fingerprint, Source, fingerprint

log = logging.getLogger("sigserve")
Load = Callable[[str, int, Path], Servable]


@dataclass
class Version:
    state: State = State.START
    error: SigserveError | None = None
    failed_files: Fingerprint | None = None
    """The files as they were when loading last failed."""
    wake: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class Entry:
    source: Source | None = None
    """None once the model has left the configuration."""
    wanted: dict[int, Path] = field(default_factory=dict)
    versions: dict[int, Version] = field(default_factory=dict)
    available: dict[int, Servable] = field(default_factory=dict)

    @property
    def is_settled(self) -> bool:
        """Whether waiting longer for it to become available is pointless."""
        wanted = [self.versions[number] for number in self.wanted]
        if self.available:
            return all(version.state is State.AVAILABLE or version.error for version in wanted)
        return self.source is None or (bool(wanted) and all(version.state is State.END for version in wanted))


class ModelManager:
    def __init__(self, settings: Settings, load: Load) -> None:
        self.entries: dict[str, Entry] = {}
        self.labels: dict[tuple[str, str], int] = {}
        self._settings, self._load = settings, load
        self._loaders = ThreadPoolExecutor(settings.load_threads, "sigserve-load")
        self._scanning = asyncio.Lock()
        self._changed = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    def lease(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        """The version for a request. The caller must `release` it."""
        if not name:
            raise InputError("ModelSpec has no name specified.")
        if label is not None and (version := self.labels.get((name, label))) is None:
            raise InputError(f"Unrecognized servable version label: {label}")
        entry = self.entries.get(name)
        servable = (
            entry.available.get(max(entry.available) if version is None else version)
            if entry and entry.available
            else None
        )
        if servable is None:
            request = f"Latest({name})" if version is None else f"Specific({name}, {version})"
            raise InputError(f"Servable not found for request: {request}", Code.NOT_FOUND)
        servable.leases += 1
        return servable

    async def configure(self, configs: Sequence[ModelConfig]) -> list[str]:
        """Replace the configuration, and return the models that are new in it."""
        async with self._scanning:
            self.labels = self._validated_labels(configs)
            named = {config.name: config for config in configs}
            added = [name for name in named if name not in self.entries or self.entries[name].source is None]
            for name in named.keys() | self.entries.keys():
                entry = self.entries.setdefault(name, Entry())
                if name not in named:
                    entry.source = None
                    self._want(name, {})
                elif entry.source and entry.source.config.base_path == named[name].base_path:
                    entry.source.config = named[name]
                else:
                    entry.source = Source(named[name], self._settings.is_drop_in)
        await self.scan()
        return added

    def _validated_labels(self, configs: Sequence[ModelConfig]) -> dict[tuple[str, str], int]:
        labels = {
            (config.name, label): number for config in configs for label, number in config.labels.items()
        }
        for (name, label), number in labels.items():
            is_moved = self.labels.get((name, label), number) != number
            is_available = name in self.entries and number in self.entries[name].available
            if not is_available and (is_moved or not self._settings.allows_early_labels):
                error = ModelError(
                    f"Request to assign label to version {number} of model {name}, "
                    "which is not currently available for inference"
                )
                error.advise(
                    "Load the version first, and label it in a later reload"
                    + ("." if is_moved else "; or pass --allow_version_labels_for_unavailable_models.")
                )
                raise error
        return labels

    async def failures(self, names: Collection[str]) -> list[tuple[str, int, SigserveError]]:
        """Wait until each of these models is available or has failed for good, and return the failures."""
        while not all(self.entries[name].is_settled for name in names):
            await self._changed.wait()
        down = ((name, self.entries[name]) for name in names if not self.entries[name].available)
        return [
            (name, number, error)
            for name, entry in down
            for number in entry.wanted
            if (error := entry.versions[number].error)
        ]

    def watch(self) -> None:
        async def scan_for_ever() -> None:
            while True:
                await asyncio.sleep(self._settings.scan_period)
                await self.scan()

        if self._settings.scan_period > 0:
            self.spawn(scan_for_ever())

    async def scan(self) -> None:
        async with self._scanning:
            for name, entry in list(self.entries.items()):
                if entry.source and (wanted := await asyncio.to_thread(entry.source.wanted)) is not None:
                    await self._retry_changed(entry, wanted)
                    self._want(name, wanted)

    async def _retry_changed(self, entry: Entry, wanted: dict[int, Path]) -> None:
        for number, version in list(entry.versions.items()):
            failed = version.failed_files
            if (
                number in wanted
                and failed is not None
                and failed != await asyncio.to_thread(fingerprint, wanted[number])
            ):
                version.wake.set()
                version.state = State.START if version.state is State.END else version.state

    def _want(self, name: str, wanted: dict[int, Path]) -> None:
        entry = self.entries[name]
        for number in wanted.keys() - entry.wanted.keys():
            if number not in entry.versions or entry.versions[number].state is State.END:
                entry.versions[number] = Version()
        for number in entry.wanted.keys() - wanted.keys():
            entry.versions[number].wake.set()
        entry.wanted = wanted
        self._reconcile(name)

    def _reconcile(self, name: str) -> None:
        entry = self.entries[name]
        while step := next_step(
            entry.wanted, {number: version.state for number, version in entry.versions.items()}
        ):
            if step.action == "load":
                entry.versions[step.version].state = State.LOADING
                self.spawn(self._load_version(name, step.version))
            else:
                entry.versions[step.version].state = State.UNLOADING
                self.spawn(self._unload(name, entry.available.pop(step.version)))
        self._changed.set()
        self._changed = asyncio.Event()

    async def _load_version(self, name: str, number: int) -> None:
        entry, retries = self.entries[name], self._settings.load_retries
        version = entry.versions[number]
        while (path := entry.wanted.get(number)) is not None:
            log.info("Loading servable version {name: %s version: %d} from %s", name, number, path)
            version.failed_files = None
            files = await asyncio.to_thread(fingerprint, path)
            try:
                entry.available[number] = await asyncio.wrap_future(
                    self._loaders.submit(self._load, name, number, path)
                )
            except Exception as error:  # whatever went wrong, the versions that work must keep serving
                version.error = (
                    error
                    if isinstance(error, SigserveError)
                    else ModelError(f"{type(error).__name__}: {error}", Code.UNKNOWN)
                )
                version.failed_files = files
                log.log(
                    logging.ERROR if log.isEnabledFor(logging.INFO) or entry.available else logging.INFO,
                    "Loading servable: {name: %s version: %d} failed: %s: %s",
                    name,
                    number,
                    version.error.code.name,
                    version.error.message,
                )
            else:
                version.state, version.error = State.AVAILABLE, None
                log.info("Successfully loaded servable version {name: %s version: %d}", name, number)
                break
            if retries <= 0 or number not in entry.wanted:
                break
            self._reconcile(name)
            # A change of its files ends the pause, and that attempt is not counted.
            version.wake.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(version.wake.wait(), self._settings.retry_pause)
            retries -= not version.wake.is_set()
        if version.state is State.LOADING:
            version.state = State.END
        self._reconcile(name)

    async def _unload(self, name: str, servable: Servable) -> None:
        if servable.leases:
            idle = asyncio.Event()
            servable.when_idle = idle.set
            await idle.wait()
        await asyncio.to_thread(servable.runner.close)
        log.info("Done unloading servable version {name: %s version: %d}", name, servable.version)
        entry = self.entries[name]
        entry.versions[servable.version].state = (
            State.START if servable.version in entry.wanted else State.END
        )
        self._reconcile(name)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run something in the background until the manager is closed."""
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._loaders.shutdown(wait=False, cancel_futures=True)
        for entry in self.entries.values():
            while entry.available:
                if not (servable := entry.available.popitem()[1]).leases:
                    servable.runner.close()
