"""Which models a server is to have: those it was started with or found, and what callers changed since."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import datetime
from collections.abc import AsyncIterator, Sequence
from time import perf_counter

from sigserve.errors import Code, InputError, ModelError, SigserveError
from sigserve.formats.server_config import ModelConfig, model_at
from sigserve.serving.peers import Change, Peers
from sigserve.serving.settings import Settings
from sigserve.serving.stores.discovery import Fleet
from sigserve.serving.versions.manager import Failure, ModelManager
from sigserve.serving.versions.roots import Roots
from sigserve.text import did_you_mean, printable, quoted, shorten

# So that searching a large folder takes about a tenth of the time at most.
_PAUSE_FOR_EACH_SECOND_SEARCHING = 10
_REFUSAL_TOPIC = "/refusal"  # the other topics are the names of models


class Catalog:
    """The models to serve. `replace`, `reload`, `load` and `unload` act on every worker."""

    def __init__(self, manager: ModelManager, peers: Peers, settings: Settings) -> None:
        self._manager, self._peers, self._settings = manager, peers, settings
        self._listed: Sequence[ModelConfig] = ()
        self._roots = Roots(settings, ())
        self._is_replaced = False
        self._edits: dict[str, ModelConfig | None] = {}
        """The models that callers have loaded, and with None those that they have unloaded."""
        self._known: dict[str, ModelConfig] = {}
        peers.operations |= {"validate": self._validate, "replace": self._replace, "edit": self._edit}
        self.refused_reload: dict[str, str] | None = None
        """The latest configuration that was not applied, until one from the same source is."""
        peers.operations |= {"settle": self._settle, "refusal": self._note_refusal}

    async def start(self, configs: Sequence[ModelConfig]) -> list[str]:
        """Begin to load in this worker, and return the names of the models."""
        self._listed = configs
        self._roots = Roots(self._settings, configs)
        if not self._peers.is_restart:
            self._manager.validate_labels(configs)
        for operation, arguments, *_ in self._peers.history:
            if operation == "replace":
                self._record_replacement(*arguments)
            elif operation == "edit":
                name, config = arguments
                self._edits[name] = config
            elif operation == "refusal":
                (self.refused_reload,) = arguments
        return await self._apply()

    def watch(self, fleet: Fleet) -> None:
        async def look_for_ever() -> None:
            spent = 0.0
            while not self._is_replaced:
                await asyncio.sleep(max(self._settings.scan_period, spent * _PAUSE_FOR_EACH_SECOND_SEARCHING))
                started = perf_counter()
                is_changed = await asyncio.to_thread(fleet.look_again)
                spent = min(perf_counter() - started, 1)
                if (is_changed or self._listed != fleet.configs()) and not self._is_replaced:
                    self._listed = fleet.configs()
                    await self._apply()

        if fleet.is_watched:
            self._manager.spawn(look_for_ever())

    async def replace(self, configs: Sequence[ModelConfig]) -> list[str]:
        """The operator's new configuration. Serve just these from now on, and return the new names."""
        return await self._change_to(configs, Roots(self._settings, configs))

    async def reload(self, configs: Sequence[ModelConfig]) -> None:
        """A caller's new configuration. This waits for the models that are new in it."""
        for config in configs:
            await asyncio.to_thread(self._roots.require, config)
        await self._peers.ask(
            "settle", await self._change_to(list(map(self._with_rollout, configs)), self._roots)
        )

    def _with_rollout(self, config: ModelConfig) -> ModelConfig:
        """A caller has no field for one, so its silence must not end that of the config file."""
        known = self._known.get(config.name)
        return dataclasses.replace(config, rollout=known.rollout) if known else config

    @contextlib.asynccontextmanager
    async def reloading(self, source: str) -> AsyncIterator[None]:
        """If the configuration that is read and applied within this is refused, `/status` says so."""
        shown = self.refused_reload or {}
        try:
            yield
        except SigserveError as error:
            refusal = {"source": source, "error": printable(shorten(error.message, 2000))}
            if not refusal.items() <= shown.items():
                refusal["time"] = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
                await self._peers.change(Change("refusal", (refusal,), _REFUSAL_TOPIC, is_lasting=True))
            raise
        if shown.get("source") == source:
            await self._peers.change(Change("refusal", (None,), _REFUSAL_TOPIC, is_lasting=True))

    async def _note_refusal(self, refusal: dict[str, str] | None) -> None:
        self.refused_reload = refusal

    async def _change_to(self, configs: Sequence[ModelConfig], roots: Roots) -> list[str]:
        """The roots travel with the change, so that a worker that is started again has them too."""
        await self._peers.ask("validate", configs)
        added: list[list[str]] = await self._peers.change(Change("replace", (configs, roots), None))
        return sorted({name for names in added for name in names})

    async def load(self, name: str, place: str | None) -> None:
        """With no place, a model that was served before, or one of that name in a root."""
        if place is None and name in self._known:
            config = self._known[name]
        else:
            place = place or await asyncio.to_thread(self._roots.find, name)
            if not place:
                raise InputError(
                    f"There is no model {quoted([name])} to load.{did_you_mean(name, self._known)} "
                    'For a new one, give the parameter "base_path".',
                    Code.NOT_FOUND,
                )
            config = self._with_rollout(model_at(name, place))
            await asyncio.to_thread(self._roots.require, config)
            if not config.url and not config.base_path.exists():
                raise InputError(f"{place} does not exist on the server.", Code.NOT_FOUND)
        await self._peers.change(Change("edit", (name, config), name))
        await self._peers.ask("settle", [name])

    async def unload(self, name: str) -> None:
        if name not in self._known:
            raise InputError(
                f"There is no model {quoted([name])}.{did_you_mean(name, self._known)}", Code.NOT_FOUND
            )
        await self._peers.change(Change("edit", (name, None), name))
        await self._peers.ask("settle", [name])

    def _record_replacement(self, configs: Sequence[ModelConfig], roots: Roots) -> None:
        self._listed, self._roots = configs, roots
        self._is_replaced = True
        self._edits = {}

    async def _apply(self) -> list[str]:
        listed = {config.name: config for config in self._listed}
        wanted = {name: config for name, config in (listed | self._edits).items() if config}
        self._known |= listed | wanted
        return await self._manager.configure(list(wanted.values()))

    async def _validate(self, configs: Sequence[ModelConfig]) -> None:
        self._manager.validate_labels(configs)

    async def _replace(self, configs: Sequence[ModelConfig], roots: Roots) -> list[str]:
        self._record_replacement(configs, roots)
        return await self._apply()

    async def _edit(self, name: str, config: ModelConfig | None) -> None:
        self._edits[name] = config
        await self._apply()

    async def _settle(self, names: Sequence[str]) -> None:
        if failures := await self._manager.failures(names):
            raise unavailable(failures, "model")


def unavailable(failures: Sequence[Failure], noun: str) -> ModelError:
    """In the stock server's words."""
    listed = "".join(
        f"{{{{name: {name} version: {number}}} due to error: {error.code.name}: {error.message}}}, "
        for name, number, error in failures
    )
    return ModelError(f"{len(failures)} {noun}(s) did not become available: {{{listed}}}", Code.UNKNOWN)
