"""`sigserve serve`: start a server, and print how to call it."""

from __future__ import annotations

import functools
import logging
import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from sigserve.cli import options
from sigserve.cli.console import say
from sigserve.doctor.overrides import Overrides, as_flags
from sigserve.engines import names

if TYPE_CHECKING:
    from sigserve.server.endpoints import Endpoints
    from sigserve.serving.service import Service
    from sigserve.transports.listening import Listening

_PORT = click.IntRange(0, 65535)
_FILE = click.Path(dir_okay=False)


@click.command("serve")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="The address to listen on; 0.0.0.0 for all."
)
@click.option("--rest-port", type=_PORT, default=8501, show_default=True, help="The HTTP port; 0 for any.")
@click.option("--grpc-port", type=_PORT, default=8500, show_default=True, help="The gRPC port; 0 for any.")
@click.option("--name", help="The model's name in URLs. By default, that of its folder or file.")
@click.option(
    "--engine",
    type=click.Choice(names.CHOICES),
    help="The inference engine. auto, the default, picks the fastest that gives TensorFlow's answers.",
)
@options.device
@click.option(
    "--workers",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="The number of worker processes. Each loads every model.",
)
@click.option("--max-memory", metavar="SIZE", help="The memory limit for loaded models, such as 4GB.")
@click.option(
    "--refuse-breaking-changes",
    is_flag=True,
    help="Reject a new version whose signatures would break clients.",
)
@options.repeatable(
    "--hooks", metavar="[MODEL=]MODULE", help="Pre- and post-process with this Python module."
)
@options.repeatable(
    "--rollout",
    "rollouts",
    metavar="NAME=VALUE,...",
    help="Try new versions on real traffic first, as in shadow=10% or model=NAME,split=5%,max_errors=1%.",
)
@options.repeatable("--limit", "limits", metavar="NAME=VALUE", help="Set a limit, such as body_bytes=1GB.")
@options.repeatable(
    "--root", "roots", metavar="PATH", help="Let the management API load models from here too."
)
@options.repeatable(
    "--allow-host", "allowed_hosts", metavar="NAME", help="Accept this Host header on loopback with no token."
)
@click.option(
    "--token-file", type=_FILE, help="Require a bearer token from this file. Or set SIGSERVE_TOKEN."
)
@click.option(
    "--admin-token-file", type=_FILE, help="The tokens for the management API. Or set SIGSERVE_ADMIN_TOKEN."
)
@click.option("--tls-cert", type=_FILE, help="The PEM certificate for HTTPS and gRPC over TLS.")
@click.option("--tls-key", type=_FILE, help="The private key for --tls-cert.")
@click.option("--tls-client-ca", type=_FILE, help="Require client certificates from this CA (mutual TLS).")
@click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", help="json also logs each request."
)
@options.model_options
@options.recipe_options
def command(
    paths: tuple[str, ...],
    host: str,
    rest_port: int,
    grpc_port: int,
    name: str | None,
    overrides: Overrides,
    **more: Any,
) -> None:
    """Serve models over REST and gRPC, repairing them in memory.

    Each PATH is a model, a folder of numbered versions or a folder of models, on disk or at an s3:// or gs://
    URL. New versions and new models are loaded with no restart.

    \b
    sigserve serve model/
    sigserve serve pets.h5 --labels labels.txt --pixel-range 0..1
    sigserve serve frozen_graph.pb --name classifier --rest-port 9000
    sigserve serve models/ --host 0.0.0.0 --workers 4 --token-file tokens.txt
    """
    from sigserve.api import serve
    from sigserve.cli import server_log
    from sigserve.server.foreground import serve_until_signalled
    from sigserve.server.options import ServerOptions
    from sigserve.serving.stores.discovery import Fleet

    chosen = ServerOptions(**more)
    server_log.set_up(chosen.log_format)
    fleet = Fleet(paths, name)
    settings, listening = serve.for_fleet(
        fleet, chosen, *serve.arrange(host, rest_port, grpc_port, overrides)
    )

    def ready(service: Service, endpoints: Endpoints) -> None:
        for line in _greeting(service, endpoints, listening):
            if chosen.log_format == "json":
                logging.getLogger("sigserve").info("%s", line)
            else:
                say(line, "green" if line.startswith("Serving") else None)
        sys.stdout.flush()
        server_log.log_routine_events()

    serve_until_signalled(
        settings, listening, functools.partial(serve.load_all, fleet), ready, server_log.become_worker
    )


def _greeting(service: Service, endpoints: Endpoints, listening: Listening) -> Iterator[str]:
    from sigserve.api import serve
    from sigserve.api.sample_request import curl_command, sample_request
    from sigserve.serving.calls.advice import model_url
    from sigserve.serving.raw_input.examples import raw_arguments

    rest_url, grpc_address = serve.addresses(listening.host or "", endpoints)
    loaded = serve.loaded_models(service)
    for name, servable in loaded.items():
        yield f"Serving {name} version {servable.version} at {rest_url}{model_url(name)}"
        if device := servable.runner.status.device_name:
            yield f"  It runs on {device}."
    yield from (f"REST: {rest_url}", f"gRPC: {grpc_address}", f"Page: {rest_url}/ui/")
    first = next((each for each in loaded.values() if not (each.hooks and each.hooks.before)), None)
    token = ' -H "Authorization: Bearer $SIGSERVE_TOKEN"' if listening.access.tokens else ""
    if first and (raw := raw_arguments(first.routing.recipe)):
        yield f"Try it:\n  {shlex.join(['curl', *raw, f'{rest_url}{model_url(first.name)}:predict'])}{token}"
    elif first and (request := sample_request(first.model, first.name, only_for_curl=True)):
        arguments = [str(first.model.location.given), *as_flags(service.settings.overrides)]
        yield f"Try it:\n  {curl_command(request, rest_url, arguments)}{token}"
