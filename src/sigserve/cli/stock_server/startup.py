"""Start the drop-in server, and keep it in step with its configuration file."""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING, NoReturn

from sigserve.cli import server_log
from sigserve.cli.stock_server import options
from sigserve.cli.stock_server.flags import Parsed
from sigserve.errors import ModelError, SigserveError
from sigserve.formats.server_config import model_configs, read_model_config
from sigserve.protos.serving import ModelServerConfig
from sigserve.server.foreground import serve_until_signalled
from sigserve.text import did_you_mean, quoted

if TYPE_CHECKING:
    from sigserve.server.endpoints import Endpoints
    from sigserve.serving.service import Service

log = logging.getLogger("sigserve")


def start(flag: Parsed) -> NoReturn:
    options.validate(flag)
    file = flag("model_config_file")
    period = flag("model_config_file_poll_wait_seconds")
    if file:
        first = read_model_config(file)
    else:
        first = ModelServerConfig()
        first.model_config_list.config.add(name=flag("model_name"), base_path=flag("model_base_path"))
    configs = model_configs(first)

    async def load(service: Service) -> None:
        from sigserve.serving.versions.catalog import unavailable  # see `lifecycle.import_server`

        names = await service.catalog.start(configs)
        if file and period > 0 and not service.peers.number:
            service.manager.spawn(_poll(service, file, period))
        if (failures := await service.manager.failures(names)) and not service.peers.is_restart:
            raise unavailable(failures, "servable")

    def ready(service: Service, endpoints: Endpoints) -> None:
        if endpoints.grpc_port:
            log.info("Running gRPC ModelServer at %s:%d ...", flag("host") or "0.0.0.0", endpoints.grpc_port)
        if flag("grpc_socket_path"):
            log.info("Running gRPC ModelServer at UNIX socket %s ...", flag("grpc_socket_path"))
        if endpoints.rest_port:
            log.info("Exporting HTTP/REST API at:localhost:%d ...", endpoints.rest_port)

    names = [config.name for config in configs]
    settings, listening = options.own_options(flag).applied(
        options.settings(flag), options.listening(flag), names
    )
    if not configs and not settings.roots:
        log.warning("No model is configured, so a reload can load none. --roots=FOLDER allows a place.")
    if unknown := sorted(settings.hooks.keys() - set(names)):
        log.warning(
            "--hooks has no effect on %s until a model of that name is configured.%s",
            quoted(unknown),
            did_you_mean(unknown[0], names),
        )
    serve_until_signalled(settings, listening, load, ready, server_log.become_worker)


async def _poll(service: Service, file: str, period: float) -> None:
    """A file that cannot be applied leaves the running models as they are."""
    complaint = ""
    while True:
        await asyncio.sleep(period)
        try:
            async with service.catalog.reloading(file):
                config = await asyncio.to_thread(read_model_config, file)
                has_models = any(entry.source for entry in service.manager.entries.values())
                if has_models and config.WhichOneof("config") is None:
                    raise ModelError(
                        "Cannot transition to requested config. The file is empty; to unload every model, "
                        "write model_config_list {}."
                    )
                await service.configure(model_configs(config))
            complaint = ""
        except SigserveError as error:
            if error.message != complaint:
                log.error("The model config file was not applied: %s: %s", error.code.name, error.message)
            complaint = error.message
