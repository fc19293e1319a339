"""`sigserve bench`: load a model or a server, and print its rate, its latency and where the time goes."""

from __future__ import annotations

import sys
from typing import Any

import click

from sigserve.cli import console, options
from sigserve.cli.console import say
from sigserve.doctor.overrides import Overrides
from sigserve.engines import names


def _numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int]:
    try:
        return [] if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 1,8,64.") from None


@click.command("bench")
@click.argument("target", metavar="MODEL|URL")
@options.requests
@click.option("--batch-size", type=int, metavar="ROWS", help="The rows in each request.")
@click.option(
    "--concurrency",
    metavar="N,...",
    callback=_numbers,
    help="The numbers of callers to try. By default, it doubles until the rate stops rising.",
)
@click.option("--seconds", type=float, default=2, show_default=True, help="The time for each concurrency.")
@click.option(
    "--timeout", type=float, default=60, show_default=True, help="A request fails after so many seconds."
)
@click.option("--processes", type=int, metavar="N", help="The processes that send the requests.")
@click.option(
    "--protocol", type=click.Choice(["rest", "grpc"]), help="How to call a MODEL. The default is rest."
)
@click.option("--engine", type=click.Choice(names.CHOICES), help="The engine for a MODEL, as in serve.")
@options.device
@click.option("--workers", type=click.IntRange(1), help="The worker processes for a MODEL, as in serve.")
@click.option("--no-layers", is_flag=True, help="Do not profile the layers.")
@options.credentials
@click.option("--allow-state-changes", is_flag=True, help="Call a URL even if its model has state.")
@click.option("--html", metavar="FILE", help="Write the result as a page with charts.")
@options.as_json
@options.model_options
@options.recipe_options
def command(
    target: str,
    no_layers: bool,
    html: str | None,
    as_json: bool,
    overrides: Overrides,
    **more: Any,
) -> None:
    """Measure the throughput and latency of a model or a server, and where the time goes.

    A MODEL gets a server of its own. A URL is a running server that speaks TensorFlow Serving's protocol. The
    exit status is 1 if any request failed.

    \b
    sigserve bench model/
    sigserve bench model/ --protocol grpc --batch-size 32 --html bench.html
    sigserve bench http://localhost:8501/v1/models/NAME --request request.json
    sigserve bench grpc://localhost:8500/NAME --concurrency 1,8,64
    """
    from sigserve.api.bench import bench
    from sigserve.cli.reports import benchmark, benchmark_page, pages

    if html is not None:
        pages.require_writable(html)
    if sys.stderr.isatty():
        more["progress"] = console.note
    result = bench(target, overrides, layers=not no_layers, **more)
    if as_json:
        console.print_json(result)
    else:
        benchmark.print_report(result)
    if html is not None:
        benchmark_page.write_page(result, html)
        if not as_json:
            say(f"Wrote {html}.")
    if result.failed:
        sys.exit(1)
