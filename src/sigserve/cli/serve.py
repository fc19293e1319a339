from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING

import click

from sigserve.cli import console, options
from sigserve.cli.console import say
from sigserve.doctor.overrides import Overrides

if TYPE_CHECKING:
    from sigserve.serving.service import Service
    from sigserve.transports.fronts import Fronts

_PORT = click.IntRange(0, 65535)


@click.command("serve")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="The address to listen on; 0.0.0.0 for all."
)
@click.option("--rest-port", type=_PORT, default=8501, show_default=True, help="0 picks a free port.")
@click.option("--grpc-port", type=_PORT, default=8500, show_default=True, help="0 picks a free port.")
@click.option("--name", help="The model's name in URLs. By default, that of its folder or file.")
@options.model_options
def command(
    paths: tuple[str, ...], host: str, rest_port: int, grpc_port: int, name: str | None, overrides: Overrides
) -> None:
    """Serve models over REST and gRPC, repairing them in memory.

    Each PATH is a model, a base path whose new versions are picked up, or a folder of models.

    \b
    sigserve serve model/
    sigserve serve frozen_graph.pb --name classifier --rest-port 9000
    """
    from sigserve.api import serve
    from sigserve.api.show import curl_command, sample_request
    from sigserve.cli.signals import serve_until_signalled
    from sigserve.serving.advice import model_url

    configs = serve.configs_for(paths, name)

    def ready(service: Service, fronts: Fronts) -> None:
        rest_url, grpc_address = serve.addresses(host, fronts)
        loaded = serve.loaded_models(service)
        for model_name, servable in loaded.items():
            say(
                f"Serving {model_name} version {servable.version} at {rest_url}{model_url(model_name)}",
                "green",
            )
        say(f"REST: {rest_url}\ngRPC: {grpc_address}\nPage: {rest_url}/ui/")
        first = next(iter(loaded.values()))
        if request := sample_request(first.model, first.name):
            arguments = [str(first.model.location.given), *options.as_flags(overrides)]
            say(f"Try it:\n  {curl_command(request, rest_url, arguments)}")
        sys.stdout.flush()
        console.log_as_a_server()

    serve_until_signalled(
        *serve.arrange(host, rest_port, grpc_port, overrides),
        functools.partial(serve.load_all, configs),
        ready,
    )
