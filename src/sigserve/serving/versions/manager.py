"""Keep the loaded versions in step with the configuration and the disk.

All state lives on the event loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Coroutine, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sigserve.errors import Code, InputError, ModelError, SigserveError
from sigserve.formats.server_config import ModelConfig
from sigserve.serving.rollouts.record import Record
from sigserve.serving.settings import Settings
from sigserve.serving.stores.disk import Source
from sigserve.serving.stores.object_store import StoreSource
from sigserve.serving.versions.entries import Entry, Version
from sigserve.serving.versions.loading import FilesReplaced, LoadJob
from sigserve.serving.versions.policy import State, next_step
from sigserve.serving.versions.servable import Servable
from sigserve.system import machine
from sigserve.system.file_stamps import have_changed

log = logging.getLogger("sigserve")
Result = TypeVar("Result")
_MOST_ENDED_VERSIONS = 100
_OUT_OF_REACH = "the files could not be had"
"""Stands for the files of a failure that says nothing of them, so that the next scan tries again."""


class Failure(NamedTuple):
    """Why one version of a model is not available."""

    name: str
    version: int
    error: SigserveError


class ModelManager:
    """Loads and unloads versions, and lends the available ones to requests."""

    def __init__(
        self, settings: Settings, load: Callable[[LoadJob], Servable], is_restart: bool = False
    ) -> None:
        self.entries: dict[str, Entry] = {}
        self.labels: dict[tuple[str, str], int] = {}
        self.changed = asyncio.Event()
        """Set, and replaced, at each change of state."""
        self.is_serving = False
        self.record_for: Callable[[ModelConfig], Record | None] = lambda _: None
        self.on_change: Callable[[str], object] = lambda _: None
        """Called with a model's name whenever its versions may have changed."""
        self._settings, self._load, self._is_restart = settings, load, is_restart
        self._loaders = ThreadPoolExecutor(settings.load_threads, "sigserve-load")
        # A store that does not answer must not hold up the scans of the disk.
        self._scanners = {kind: ThreadPoolExecutor(4, "sigserve-scan") for kind in (Source, StoreSource)}
        self._tasks: set[asyncio.Task[None]] = set()

    def lease(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        """The version for a request. The caller must `release` it."""
        if not name:
            raise InputError("ModelSpec has no name specified.")
        if label is not None and (version := self.labels.get((name, label))) is None:
            raise InputError(f"Unrecognized servable version label: {label}")
        entry = self.entries.get(name)
        servable = None
        if entry is not None:
            servable = entry.latest if version is None else entry.available.get(version)
        if servable is None:
            request = f"Latest({name})" if version is None else f"Specific({name}, {version})"
            raise InputError(f"Servable not found for request: {request}", Code.NOT_FOUND)
        servable.leases += 1
        return servable

    async def configure(self, configs: Sequence[ModelConfig]) -> list[str]:
        """Replace the configuration, and return the models that are new in it."""
        is_drop_in = self._settings.is_drop_in
        named = {config.name: config for config in configs}
        records = {name: self.record_for(config) for name, config in named.items()}
        sources = {name: entry.source for name, entry in self.entries.items() if entry.source}
        added = [name for name in named if name not in sources]
        for name, config in named.items():
            if name not in sources or sources[name].config.place != config.place:
                kind = StoreSource if config.url else Source
                sources[name] = kind(config, is_drop_in)
        self.labels = _labels(configs)
        for name in [*named, *(self.entries.keys() - named.keys())]:
            # The stock server does not start on an earlier version, though it stays on one.
            entry = self.entries.setdefault(name, Entry(falls_back=not is_drop_in or self._is_restart))
            entry.source = sources[name] if name in named else None
            entry.record = records.get(name)
            if entry.source:
                entry.source.config = named[name]
            else:
                self.reconcile(name)
        await asyncio.gather(*map(self.scan, named))
        return added

    def validate_labels(self, configs: Sequence[ModelConfig]) -> None:
        for (name, label), number in _labels(configs).items():
            is_moved = self.labels.get((name, label), number) != number
            is_available = name in self.entries and number in self.entries[name].available
            if not is_available and (is_moved or not self._settings.allows_early_labels):
                error = ModelError(
                    f"Request to assign label to version {number} of model {name}, "
                    "which is not currently available for inference"
                )
                other_way = "" if is_moved else "; or pass --allow_version_labels_for_unavailable_models"
                error.advise(f"Load the version first, and label it in a later reload{other_way}.")
                raise error

    async def failures(self, names: Collection[str]) -> list[Failure]:
        """Wait until each of these models is available or has failed for good, and return the failures."""
        waits = self._settings.is_drop_in and not self._is_restart
        while not all(self.entries[name].is_settled(waits) for name in names):
            await self.changed.wait()
        return [failure for name in names for failure in self.why_down(name)]

    def why_down(self, name: str) -> list[Failure]:
        entry = self.entries[name]
        if entry.available or entry.source is None:
            return []
        if not entry.wanted:
            return [Failure(name, 0, ModelError(entry.source.complaint, Code.NOT_FOUND))]
        errors = ((number, entry.versions[number].error) for number in sorted(entry.wanted, reverse=True))
        return [Failure(name, number, error) for number, error in errors if error]

    async def keep_scanning(self) -> None:
        while self._settings.scan_period > 0:
            await asyncio.sleep(self._settings.scan_period)
            for name, entry in self.entries.items():
                if entry.source and not entry.is_scanning:
                    self.spawn(self.scan(name))

    async def scan(self, name: str) -> None:
        entry = self.entries[name]
        source = entry.source
        if source is None:
            return
        versions, available = dict(entry.versions), dict(entry.available)  # copies, for the thread

        def read() -> tuple[dict[int, Path] | None, list[int]]:
            found = source.versions()
            known = {number: path for number, path in (found or {}).items() if number in versions}
            return found, [n for n in known if self._changed(source, known[n], versions[n], available.get(n))]

        entry.is_scanning = True
        try:
            on_disk, changed = await self._in_thread(source, read)
        finally:
            entry.is_scanning = False
        if entry.source is not source:  # the configuration has changed meanwhile
            return
        if on_disk is not None:
            entry.on_disk = on_disk
        self.reconcile(name)
        for number in entry.wanted.keys() & changed:
            version = entry.versions[number]
            version.wake.set()
            if version.state is State.END:
                version.state = State.START
            elif version.state is State.AVAILABLE and not version.is_refreshing:
                version.is_refreshing = True
                self.spawn(self._refresh(name, number))
        if changed:
            self.reconcile(name)

    async def _in_thread(self, source: Source, work: Callable[..., Result], *arguments: object) -> Result:
        return await asyncio.wrap_future(self._scanners[type(source)].submit(work, *arguments))

    def _changed(self, source: Source, path: Path, version: Version, servable: Servable | None) -> bool:
        if version.failed_files is not None:
            return version.failed_files != source.fingerprint(path)
        if not servable or not version.loaded_from:
            return False
        if version.loaded_from[0].config.place != source.config.place:
            return True
        # The stock server never reads a version twice, and only one that may leave memory has to.
        is_watched = not self._settings.is_drop_in or bool(self._settings.max_memory)
        return is_watched and have_changed(servable.stamps)

    def reconcile(self, name: str) -> None:
        """Start every load and unload that the policy allows now."""
        entry = self.entries[name]
        entry.falls_back |= bool(entry.available)
        wanted = entry.should_have()
        for number in wanted.keys() - entry.wanted.keys():
            if number not in entry.versions or entry.versions[number].state is State.END:
                entry.versions[number] = Version()
        for number in entry.wanted.keys() - wanted.keys():
            entry.versions[number].wake.set()
        entry.wanted = wanted
        while step := next_step(
            wanted, {number: version.state for number, version in entry.versions.items()}
        ):
            if step.action == "load":
                entry.versions[step.version].state = State.LOADING
                self.spawn(self._load_version(name, step.version))
            else:
                entry.versions[step.version].state = State.UNLOADING
                self.spawn(self._unload(name, entry.available.pop(step.version)))
        ended = [n for n, version in entry.versions.items() if version.state is State.END and n not in wanted]
        for number in ended[:-_MOST_ENDED_VERSIONS]:
            del entry.versions[number]
        entry.hand_over()
        self.on_change(name)
        self.changed.set()
        self.changed = asyncio.Event()

    async def _attempt(self, name: str, number: int) -> Servable | SigserveError:
        entry = self.entries[name]
        source = entry.source
        version, path = entry.versions[number], entry.wanted[number]
        assert source
        log.info("Loading servable version {name: %s version: %d} from %s", name, number, path)
        version.failed_files = None
        files = await self._settled(source, path)
        try:
            await self._in_thread(source, source.fetch, path)
            job = LoadJob(name, number, path, entry.latest, self._needs_trial())
            servable = await asyncio.wrap_future(self._loaders.submit(self._load, job))
        except Exception as error:  # whatever went wrong, the versions that work must keep serving
            # A copy, since the error's traceback would keep the whole model in memory.
            if isinstance(error, SigserveError):
                problem = ModelError(error.message, error.code)
            else:
                problem = ModelError(f"{type(error).__name__}: {error}", Code.UNKNOWN)
            version.failed_files = _OUT_OF_REACH if problem.code is Code.UNAVAILABLE else files
            level = logging.ERROR if log.isEnabledFor(logging.INFO) or entry.available else logging.INFO
            message = "Loading servable: {name: %s version: %d} failed: %s: %s"
            log.log(level, message, name, number, problem.code.name, problem.message)
        else:
            version.loaded_from = source, path
            log.info("Successfully loaded servable version {name: %s version: %d}", name, number)
            return servable
        if number not in entry.available:
            await self._in_thread(source, source.discard, path)
        return problem

    async def _settled(self, source: Source, path: Path) -> Hashable:
        """Wait until the files have stopped changing, and return their fingerprint."""
        pause = self._settings.settle_seconds
        earlier = None
        while True:
            age = await self._in_thread(source, source.seconds_unchanged, path)
            files = await self._in_thread(source, source.fingerprint, path)
            if age >= pause or files == earlier:  # the files' clock may be ahead of ours
                return files
            earlier = files
            await asyncio.sleep(pause - age)

    def _needs_trial(self) -> bool:
        """Whether a crash would take anything else down with it. The stock server starts with all or none."""
        if self.is_serving or self._is_restart:
            return True
        return not self._settings.is_drop_in and len(self.entries) > 1

    async def _load_version(self, name: str, number: int) -> None:
        retries = self._settings.load_retries
        entry = self.entries[name]
        version = entry.versions[number]
        while number in entry.wanted:
            outcome = await self._attempt(name, number)
            if isinstance(outcome, Servable):
                entry.available[number] = outcome
                version.state = State.AVAILABLE
                version.error = None
                break
            version.error = outcome
            if retries <= 0 or number not in entry.wanted:
                break
            self.reconcile(name)
            # A change of its files ends the pause, and that attempt is not counted.
            version.wake.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(version.wake.wait(), self._settings.retry_pause)
            if not version.wake.is_set():
                retries -= 1
        if version.state is State.LOADING:
            version.state = State.END
        self.reconcile(name)

    async def until_replaced(self, error: FilesReplaced, timeout: float | None) -> None:
        """Wait until the new files of an evicted version have loaded, or have failed."""
        entry, number = self.entries[error.name], error.version
        try:
            async with asyncio.timeout(timeout):
                while (servable := entry.available.get(number)) and servable.stamps == error.stamps:
                    if not entry.versions[number].is_refreshing and number in entry.wanted:
                        entry.versions[number].is_refreshing = True
                        self.spawn(self._refresh(error.name, number, is_lost=True))
                    await self.changed.wait()
                # If they failed, an earlier version may be on its way.
                while not entry.available and entry.source and not entry.is_settled(False):
                    await self.changed.wait()
        except TimeoutError:
            raise ModelError(error.message, Code.DEADLINE_EXCEEDED) from None

    async def _refresh(self, name: str, number: int, is_lost: bool = False) -> None:
        """The files of a version that serves have been replaced. The new ones are loaded as any version is.

        A version is lost if it has left memory too. Then it cannot go on serving when the new files fail.
        """
        entry = self.entries[name]
        version = entry.versions[number]
        outcome = await self._attempt_when_settled(name, number)
        serving = entry.available.get(number)
        leaving = outcome
        if serving and isinstance(outcome, Servable):
            entry.available[number] = outcome
            leaving = serving
        elif serving and isinstance(outcome, SigserveError):
            is_lost = is_lost or await asyncio.to_thread(have_changed, serving.stamps)
            if is_lost and not serving.runner.is_resident and entry.available.get(number) is serving:
                leaving = entry.available.pop(number)
                version.state = State.END
                version.error = outcome
                version.loaded_from = None
            else:
                serving.notes = [
                    f"Its files have changed, and the earlier ones still serve: {outcome.message}"
                ]
        version.is_refreshing = False
        self.reconcile(name)
        if isinstance(leaving, Servable):
            await _close_when_idle(leaving)

    async def _attempt_when_settled(self, name: str, number: int) -> Servable | SigserveError | None:
        """A failure does not count if the files went on changing. None if the version is not wanted."""
        entry = self.entries[name]
        while (source := entry.source) and (path := entry.wanted.get(number)):
            files = await self._settled(source, path)
            if number not in entry.wanted:
                break
            outcome = await self._attempt(name, number)
            if isinstance(outcome, Servable):
                return outcome
            if files == await self._in_thread(source, source.fingerprint, path):
                return outcome
        return None

    async def _unload(self, name: str, servable: Servable) -> None:
        entry, number = self.entries[name], servable.version
        version = entry.versions[number]
        await _close_when_idle(servable)
        del servable  # so that its memory can be given back below
        if version.loaded_from:
            source, path = version.loaded_from
            await self._in_thread(source, source.discard, path)
        await asyncio.to_thread(machine.return_free_memory)
        log.info("Done unloading servable version {name: %s version: %d}", name, number)
        version.state = State.START if number in entry.wanted else State.END
        version.loaded_from = version.failed_files = None
        self.reconcile(name)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run something in the background until the manager is closed."""
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for pool in (self._loaders, *self._scanners.values()):
            pool.shutdown(wait=False, cancel_futures=True)
        for entry in self.entries.values():
            while entry.available:
                _, servable = entry.available.popitem()
                if not servable.leases:
                    servable.close()


def _labels(configs: Sequence[ModelConfig]) -> dict[tuple[str, str], int]:
    return {(config.name, label): number for config in configs for label, number in config.labels.items()}


async def _close_when_idle(servable: Servable) -> None:
    if servable.leases:
        idle = asyncio.Event()
        servable.when_idle = idle.set
        await idle.wait()
    await asyncio.to_thread(servable.close)
