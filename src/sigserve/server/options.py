"""The options that `sigserve serve` and the drop-in share, as users write them."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sigserve.engines import names
from sigserve.engines.gpu.finding import gpus_for
from sigserve.errors import InputError
from sigserve.formats import rollout_plan
from sigserve.formats.server_config import model_at
from sigserve.serving import limits
from sigserve.serving.settings import Settings
from sigserve.system import machine
from sigserve.text import did_you_mean, quoted
from sigserve.transports.access import ADMIN_TOKEN_VARIABLE, TOKEN_VARIABLE, Access, read_tokens
from sigserve.transports.hosts import allowed_names
from sigserve.transports.listening import Listening
from sigserve.transports.tls import read_tls

log = logging.getLogger("sigserve")
MOST_WORKERS = 256
_LEAST_MEMORY = 2**20


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """One field for each flag, not yet checked."""

    engine: str | None = None
    device: str | None = None
    workers: int = 1
    max_memory: str | None = None
    refuse_breaking_changes: bool = False
    hooks: Sequence[str] = ()
    rollouts: Sequence[str] = ()
    limits: Sequence[str] = ()
    roots: Sequence[str] = ()
    allowed_hosts: Sequence[str] = ()
    token_file: str | None = None
    admin_token_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_client_ca: str | None = None
    log_format: str = "text"

    def applied(
        self, settings: Settings, listening: Listening, models: Sequence[str]
    ) -> tuple[Settings, Listening]:
        """Check the options, and add them to a command's own settings. `models` are the models' names."""
        if not 1 <= self.workers <= MOST_WORKERS:
            raise InputError(f"The number of workers must be from 1 to {MOST_WORKERS}.")
        roots = tuple(model_at("", root).place for root in self.roots)
        engine = names.chosen(self.engine)
        settings = replace(
            settings,
            engine=engine,
            device=self._device(engine),
            workers=self.workers,
            max_memory=self._memory(),
            refuses_breaking_changes=self.refuse_breaking_changes,
            hooks=_hooks(self.hooks, models),
            rollouts=_rollouts(self.rollouts, models),
            limits=limits.adjusted(settings.limits, self.limits),
            roots=(*settings.roots, *roots),
        )
        access = replace(
            listening.access,
            allowed_hosts=allowed_names(self.allowed_hosts),
            tokens=read_tokens(self.token_file, TOKEN_VARIABLE),
            admin_tokens=read_tokens(self.admin_token_file, ADMIN_TOKEN_VARIABLE),
        )
        self._note_idle_options(access)
        listening = replace(listening, access=access, logs_requests=self.log_format == "json")
        if self.tls_cert and self.tls_key:
            for_grpc, for_rest = read_tls(self.tls_cert, self.tls_key, self.tls_client_ca)
            return settings, replace(listening, tls=listening.tls or for_grpc, rest_tls=for_rest)
        if (self.tls_cert, self.tls_key, self.tls_client_ca) != (None, None, None):
            raise InputError("TLS needs both a certificate and its key.")
        return settings, listening

    def _device(self, engine: str) -> str:
        device = names.chosen_device(self.device, engine)
        if device == names.GPU:
            gpus_for(device)  # so that the lack of one stops the server, and not each model
            if self.workers > 1:
                log.warning(
                    "Each of the %d workers keeps its own copy of every model on the GPU, and joins only its "
                    "own requests. Use more than one only if decoding requests keeps a processor busy.",
                    self.workers,
                )
        return device

    def _note_idle_options(self, access: Access) -> None:
        if self.allowed_hosts and access.tokens:
            log.warning("The allowed hosts have no effect: a server with a token answers under any name.")
        if self.roots and not access.admin_tokens and not access.is_open_to_management(is_reload=True):
            log.warning(
                "The roots have no effect: management is closed. To open it, set %s.", ADMIN_TOKEN_VARIABLE
            )

    def _memory(self) -> int | None:
        if self.max_memory is None:
            return None
        try:
            size = machine.parse_size(self.max_memory)
        except ValueError as error:
            raise InputError(f"The memory limit {error}") from error
        if size < _LEAST_MEMORY:
            raise InputError(f"The memory limit is {size:,} bytes. Give it a unit, as in 512MB or 2GB.")
        return size


def _rollouts(texts: Sequence[str], models: Sequence[str]) -> dict[str, rollout_plan.Plan]:
    """Each model's plan. One with no `model=NAME` is for all the others."""
    plans = {}
    for text in texts:
        items = rollout_plan.items_of(text)
        name = items.pop("model", "")
        if name and name not in models:
            raise InputError(
                f"There is a rollout for {quoted([name])}, and the models are {quoted(models, 20)}."
                + did_you_mean(name, models)
            )
        if name in plans:
            raise InputError(
                f"There are two rollouts for {quoted([name]) if name else 'every model'}. Join their "
                "settings with a comma, or give each its model=NAME."
            )
        plans[name] = rollout_plan.plan_of(items)
    return plans


def _hooks(items: Sequence[str], models: Sequence[str]) -> dict[str, str]:
    """Each model's module, from items `MODEL=MODULE`. With one model, `MODEL=` may be left out."""
    hooks: dict[str, str] = {}
    for item in items:
        if "=" in item:
            name, module = item.split("=", 1)
        elif len(models) == 1:
            name, module = models[0], item
        else:
            raise InputError(f"Say which model the hooks {quoted([item])} are for, as MODEL={item}.")
        if module.endswith(".py"):
            module = os.path.abspath(os.path.expanduser(module))
        if hooks.setdefault(name, module) != module:
            raise InputError(
                f"The model {quoted([name])} is given two modules of hooks, {quoted([hooks[name], module])}. "
                "It takes one, which may define both preprocess and postprocess."
            )
    return hooks
