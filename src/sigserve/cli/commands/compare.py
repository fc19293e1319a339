"""`sigserve compare`: whether two models give the same answers."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from sigserve.cli import console, options
from sigserve.cli.console import say
from sigserve.doctor.overrides import Overrides
from sigserve.text import count, shorten

if TYPE_CHECKING:
    from sigserve.api.compare import Comparison
    from sigserve.probing.shares import Shares

_EXAMPLES = 5


@click.command("compare")
@click.argument("first")
@click.argument("second")
@options.requests
@click.option(
    "--count",
    type=click.IntRange(1, 10_000),
    default=3,
    show_default=True,
    help="How many test requests to make up for each signature.",
)
@click.option(
    "--rtol", type=click.FloatRange(0), default=1e-4, show_default=True, help="Relative tolerance for floats."
)
@click.option(
    "--atol", type=click.FloatRange(0), default=1e-5, show_default=True, help="Absolute tolerance for floats."
)
@click.option(
    "--allow-state-changes",
    is_flag=True,
    help="Send requests to a stateful model on a server, although they change its state for other callers.",
)
@click.option(
    "--stateless",
    is_flag=True,
    help="The model on TensorFlow Serving has no state, so an answer that varies is random.",
)
@click.option("--first-token-file", metavar="FILE", help="The bearer token for FIRST alone.")
@click.option("--second-token-file", metavar="FILE", help="The bearer token for SECOND alone.")
@options.concurrent_client
@options.as_json
@options.model_options
def command(first: str, second: str, as_json: bool, overrides: Overrides, **flags: Any) -> None:
    """Tell whether two models, or a model and a server, give the same answers.

    FIRST and SECOND are models, or URLs of served models. The exit status is 0 if the outputs agree and no
    signature has a breaking change. Flags that override a guess apply to FIRST.

    \b
    sigserve compare model/1 model/2
    sigserve compare model http://127.0.0.1:8501/v1/models/model --request requests.jsonl
    sigserve compare model grpc://127.0.0.1:8500/model
    """
    from sigserve.api.compare import compare

    if flags["requests"] and options.is_given("count"):
        raise click.UsageError("--count is for made-up requests, and does not go with --request.")
    options.require_server_for_client_flags(first, second)
    found = compare(first, second, overrides, **flags)
    if as_json:
        console.print_json(found)
    else:
        _print(found)
    raise SystemExit(0 if found.same else 1)


def _of_rows(rows: Shares) -> str:
    from sigserve.probing.shares import TOP_K

    if not rows.differ.count:
        return ""
    changes = {"top label": rows.top_label, f"top {TOP_K}": rows.top_k}
    ranked = [f"{name} changed in {share.count:,}" for name, share in changes.items() if share.total]
    if rows.not_finite:
        ranked.append(f"NaN or infinity on one side in {rows.not_finite:,}")
    return ", ".join([f"{rows.differ.count:,} of {count(rows.differ.total, 'row')} differ", *ranked])


def _print_shares(found: Comparison) -> None:
    from sigserve.probing.shares import TOP_K

    shares = found.requests
    lines = []
    if shares.differ.count:
        named = {
            "Requests that differ": shares.differ,
            "Top label changed": shares.top_label,
            f"Top {TOP_K} changed": shares.top_k,
        }
        lines = [[name, str(share)] for name, share in named.items() if share.total]
    failures = {"Only one answers": found.failed, "Both refuse": found.rejected}
    lines += [[name, count(number, "request")] for name, number in failures.items() if number]
    largest = sorted(found.outputs, key=lambda each: (-each.rows.not_finite, -(each.largest_difference or 0)))
    for each in [each for each in largest if each.example][:_EXAMPLES]:
        assert each.example
        first, second, inputs = map(
            json.dumps, (each.example.first, each.example.second, each.example.inputs)
        )
        place = f"{each.output}{list(each.example.index) or ''}"
        lines.append([f"Example {place}", f"{first} and {second}, in request {each.example.request:,}"])
        lines.append(["", shorten(inputs, 80)])
    if lines:
        say("")
        console.table(lines, indent="")


def _print(found: Comparison) -> None:
    for change in found.breaking_changes:
        say(f"{change} This can break callers.", "red")
    for change in found.other_changes:
        say(change)
    if not found.outputs:
        say("The two have no output in common.", "red")
        return
    rows = [["signature", "output", "result", "requests", "largest difference", ""]]
    for each in found.outputs:
        result = "same" if each.same else "DIFFERENT"
        gap = "" if each.largest_difference is None else f"{each.largest_difference:.3g}"
        detail = _of_rows(each.rows) or each.detail
        if each.rows.differ.count and each.example is None:  # the shapes differ
            detail = each.detail
        rows.append([each.signature, each.output, result, str(each.requests), gap, detail])
    console.table(rows, indent="")
    _print_shares(found)
    if found.same:
        say("The two agree.", "green")
    else:
        say("The two differ.", "red")
