"""`sigserve show`: print what a model is."""

from __future__ import annotations

import dataclasses
import json
import math
import shlex
from collections.abc import Mapping

import click

from sigserve.api.sample_request import curl_command
from sigserve.api.show import ServerSummary, Summary, TensorSummary, builder_template, show, show_stored
from sigserve.cli import console, options
from sigserve.cli.console import say, table
from sigserve.cli.reports.findings import print_findings
from sigserve.cli.reports.recipes import print_recipe
from sigserve.doctor import keras_flags
from sigserve.doctor.overrides import Overrides, as_flags
from sigserve.engines.remote.address import is_address
from sigserve.engines.remote.options import ClientOptions
from sigserve.errors import ModelError
from sigserve.formats.finding.locate import locate
from sigserve.formats.read import read_model
from sigserve.formats.registry import title_of
from sigserve.model import shapes, tensors
from sigserve.model.graph import Tensor
from sigserve.text import count, one_line

_ORIGIN = "http://127.0.0.1:8501"
_RAW_REQUESTS = {"image": "file=@photo.jpg", "text": "'text=great film'", "table": "file=@rows.csv"}

_HAS_STATE = "It has state: a call changes what later calls answer, for all callers"
_LISTED = 12


@click.command("show")
@click.argument("model")
@click.option("--all", "everything", is_flag=True, help="List every op and variable.")
@click.option("--nodes", is_flag=True, help="List every layer and node, with its type and shape.")
@click.option("--request", is_flag=True, help="Print only the JSON body of an example request.")
@click.option(
    "--builder-template", "template", is_flag=True, help="Print a module for --builder to complete."
)
@click.option("--web", is_flag=True, help="View the graph and try the model in a browser.")
@click.option(
    "--rest-port", type=click.IntRange(0, 65535), help="The port for --web. By default, a free one."
)
@options.repeatable("--allow-host", "allowed_hosts", metavar="NAME", help="Accept this host name for --web.")
@click.option("--write-recipe", metavar="FILE", help="Write the recipe to a new file, for editing.")
@options.client
@options.as_json
@options.model_options
@options.recipe_options
def command(
    model: str,
    everything: bool,
    nodes: bool,
    request: bool,
    template: bool,
    web: bool,
    rest_port: int | None,
    allowed_hosts: tuple[str, ...],
    write_recipe: str | None,
    client: ClientOptions,
    as_json: bool,
    overrides: Overrides,
) -> None:
    """Show a model's signatures, inputs and outputs, and an example request.

    \b
    sigserve show model/1
    sigserve show frozen_graph.pb --json
    sigserve show model.ckpt-1000 --web
    sigserve show http://127.0.0.1:8501/v1/models/model
    """
    options.require_server_for_client_flags(model)
    views = {"--web": web, "--nodes": nodes, "--request": request, "--json": as_json, "--all": everything}
    views["--builder-template"] = template
    chosen = [flag for flag, is_given in views.items() if is_given]
    # The JSON form lists everything, and a request is JSON.
    if len(chosen) > 1 and chosen not in (["--json", "--all"], ["--request", "--json"]):
        raise click.UsageError(f"{chosen[0]} does not go with {chosen[1]}: each chooses what is shown.")
    if is_address(model) and (web or nodes or template):
        raise click.UsageError(f"{chosen[0]} needs the model's files, and a server does not give them out.")
    if nodes and (overrides.inputs or overrides.outputs or overrides.fixed or overrides.inference_mode):
        console.note("--nodes lists the model as it is stored, so the flags that edit it did nothing.")
    if (rest_port is not None or allowed_hosts) and not web:
        raise click.UsageError("--rest-port and --allow-host are for --web.")
    if write_recipe and (web or nodes):
        raise click.UsageError(f"--write-recipe does not go with {chosen[0]}.")
    if web:
        from sigserve.cli.web import explore

        explore(model, rest_port or 0, overrides, allowed_hosts)
    if nodes:
        _print_nodes(model, overrides)
        return
    if template:
        print(builder_template(model, overrides), end="")
        return
    if is_address(model):
        summary = show(model, overrides, write_recipe=write_recipe, client=client)
    else:
        summary = show_stored(model, overrides, write_recipe, only_for_curl=not (request or as_json))
    if write_recipe:
        console.note(f"Wrote {write_recipe}")
    if request:
        if summary.request is None:
            raise ModelError(
                f"No request works on {summary.path}. `{options.suggest('check', model)}` says why."
            )
        print(json.dumps(summary.request.body, separators=(",", ":")))
    elif as_json:
        console.print_json(summary)
    elif summary.server:
        _print_served(summary, summary.server)
    else:
        _print_summary(summary, everything)
        if summary.request:
            arguments = [model, *as_flags(overrides)]
            say("\nServe it, then call it", "bold")
            say(f"  {options.suggest('serve', *arguments)}")
            if summary.recipe and not summary.recipe.problem and summary.recipe.takes in _RAW_REQUESTS:
                url = shlex.quote(_ORIGIN + summary.request.path)
                say(f"  curl -F {_RAW_REQUESTS[summary.recipe.takes]} {url}")
            say(f"  {curl_command(summary.request, _ORIGIN, arguments)}")


def _print_nodes(path: str, overrides: Overrides) -> None:
    from sigserve.analysis.layers import layer_outputs_of
    from sigserve.model.layer_outputs import by_label

    model = read_model(locate(path), overrides.tags)
    keras_flags.apply(model, dataclasses.replace(overrides, inputs={}, outputs={}))
    graph = model.graph
    if layers := by_label(layer_outputs_of(model, overrides.signature)):
        say("Layers, for --output-tensor and --input-tensor", "bold")
        table([label, each.kind, each.describe(), " ".join(each.reads)] for label, each in layers.items())
        if graph.nodes:
            say("\nNodes", "bold")
    elif model.needs_build:
        console.note(
            "Its layers are known only once it is built. The copy that `sigserve fix` writes lists them."
        )
    rows = []
    for name, node in graph.nodes.items():
        dtype = tensors.dtype_of(graph, Tensor(name)).name.replace("invalid", "-")
        shape = tensors.shape_of(graph, Tensor(name))
        rows.append(
            [name, node.op, dtype, "" if shape is None else shapes.describe(shape), " ".join(node.input)]
        )
    table(rows, indent="")


def _print_summary(summary: Summary, everything: bool) -> None:
    say(one_line(summary.path), "bold")
    facts = [
        ["Format", title_of(summary.format)],
        ["Written by", summary.written_by],
        ["Tag-sets", "; ".join(", ".join(tags) or "(none)" for tags in summary.tag_sets)],
    ]
    if summary.init_op:
        facts.append(["Init op", summary.init_op])
    facts.append(["Verdict", summary.verdict])
    if summary.has_state:
        facts.append(["State", _HAS_STATE])
    if summary.repair_record:
        release = summary.repair_record.get("sigserve")
        facts.append(["Repaired", f"by sigserve {release}; see assets.extra/sigserve_repair.json"])
    table(facts)
    for entry in summary.manifest:
        name = "Default" if entry["name"] is None else f'Named "{one_line(entry["name"])}":'
        say(f"\n{name} {entry['kind']} signature", "bold")
        table([role, "->", tensor] for role, tensor in entry["bindings"].items())
    _print_signatures(summary)
    if summary.recipe:
        print_recipe(summary.recipe)
    _print_contents(summary, None if everything else _LISTED)
    if summary.findings:
        say("\nFindings", "bold")
        print_findings(summary.findings)


def _print_served(summary: Summary, server: ServerSummary) -> None:
    say(one_line(summary.path), "bold")
    state = {True: _HAS_STATE, False: "none", None: "The server does not tell"}[server.has_state]
    facts = [["Version", "unknown" if server.version is None else str(server.version)], ["State", state]]
    if server.recipe_takes:
        facts.append(
            ["Recipe", server.recipe_problem or f"The server applies one to each {server.recipe_takes}"]
        )
    table(facts)
    _print_signatures(summary)
    say("\nCall it", "bold")
    say(f"  {options.suggest('run', summary.path)} KEY=VALUE")
    if summary.request and summary.path.startswith("http"):
        say(f"  {curl_command(summary.request, summary.path.rpartition('/v1/models/')[0], [summary.path])}")


def _print_signatures(summary: Summary) -> None:
    for key, signature in summary.signatures.items():
        remarks = one_line(signature.method.rpartition("/")[2]) or "no method"
        if signature.repaired:
            remarks += ", made or repaired by sigserve"
        elif summary.manifest:
            remarks += ", converted"
        say(f'\nSignature "{one_line(key)}" ({remarks})', "bold")
        table([*_tensor_rows("input", signature.inputs), *_tensor_rows("output", signature.outputs)])


def _tensor_rows(side: str, specs: Mapping[str, TensorSummary]) -> list[list[str]]:
    rows = []
    for key, spec in specs.items():
        kind = spec.dtype if spec.layout == "dense" else f"{spec.layout} {spec.dtype}"
        holds = f"  (each an encoded {spec.holds})" if spec.holds else ""
        rows.append([side, key, kind, shapes.describe(spec.shape), spec.tensor + holds])
        for name, feature in spec.features.items():
            shape = "a list" if feature.shape is None else shapes.describe(feature.shape)
            presence = "required" if feature.required else "optional"
            rows.append(["  feature", name, feature.dtype, shape, presence])
    return rows


def _print_contents(summary: Summary, limit: int | None) -> None:
    def rest(total: int) -> str:
        return f"... and {total - limit} more (--all lists them)" if limit and total > limit else ""

    if summary.ops:
        say(f"\nOps: {count(sum(summary.ops.values()), 'node')} of {count(len(summary.ops), 'kind')}", "bold")
        listed = ", ".join(f"{one_line(op)} x{number}" for op, number in list(summary.ops.items())[:limit])
        say(f"  {listed} {rest(len(summary.ops))}".rstrip())
    if summary.layers:
        say(f"\nLayers: {sum(summary.layers.values()):,}", "bold")
        say("  " + ", ".join(f"{one_line(name)} x{number}" for name, number in summary.layers.items()))
    if summary.lambdas:
        say("\nLambda layers", "bold")
        table(
            [each.layer, each.expression + ("" if each.is_whole else "  (in part)")]
            for each in summary.lambdas
        )
    if summary.objects:
        say("\nObjects", "bold")
        names = ["| " * each.depth + each.path.rpartition("/")[2] for each in summary.objects]
        table([name, each.holds] for name, each in zip(names[:limit], summary.objects, strict=False))
        if more := rest(len(names)):
            say(f"  {more}")
    if summary.variables:
        values = sum(math.prod(variable["shape"]) for variable in summary.variables.values())
        say(f"\nVariables: {len(summary.variables):,}, with {count(values, 'value')}", "bold")
        rows = [
            [name.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"), v["dtype"], shapes.describe(v["shape"])]
            for name, v in summary.variables.items()
        ]
        table(rows[:limit])
        if more := rest(len(rows)):
            say(f"  {more}")
    if summary.assets:
        say("\nAssets", "bold")
        table(
            [asset["name"], f"-> {asset['tensor']}", "" if asset["present"] else "missing"]
            for asset in summary.assets
        )
