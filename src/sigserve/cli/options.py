"""The flags that several commands share."""

from __future__ import annotations

import dataclasses
import functools
import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from sigserve.cli import console
from sigserve.doctor.overrides import Overrides
from sigserve.engines import names
from sigserve.engines.remote.address import FORMS, is_url
from sigserve.engines.remote.options import MOST_CONCURRENCY, ClientOptions
from sigserve.model.graph import Tensor
from sigserve.recipes.choices import ALLOWED, RecipeChoices, flag_for

Command = Callable[..., Any]

as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
device = click.option(
    "--device",
    type=click.Choice(names.DEVICES),
    help="Where the model runs. auto, the default, uses a GPU if there is one and it is faster.",
)
pixel_range = click.option(
    "--pixel-range",
    type=click.Choice(["0..1", "0..255", "-1..1"]),
    help="Scale image pixels to this range for a float input.",
)
requests = click.option(
    "--request",
    "requests",
    multiple=True,
    metavar="PATH",
    help="Real requests to test with: a file, folder or pattern of JSON, JSON Lines, .npz or PredictionLog "
    "records. Repeatable.",
)
samples = click.option(
    "--samples",
    type=click.IntRange(2),
    metavar="N",
    help="Draw N times from a random model, and report the mean, standard deviation and quantiles.",
)
quantiles = click.option(
    "--quantiles", metavar="SHARES", help="With --samples, the quantiles to give, such as 0.025,0.975."
)
seed = click.option(
    "--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", help="Make a random model's draws repeatable."
)


def repeatable(*names: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, multiple=True, metavar=metavar, help=f"{help} Repeatable.")


# But for --verbose, each of these has the parameter name of the field of `Overrides` that it sets.
_OPTIONS = (
    click.option("--signature", metavar="KEY", help="Use this signature or tf.function as the default."),
    click.option("--tags", metavar="A,B", help="Use the graph with this tag-set; '' means no tags."),
    repeatable("--input-tensor", "inputs", metavar="[KEY=]TENSOR", help="Take this tensor or layer."),
    repeatable("--output-tensor", "outputs", metavar="[KEY=]TENSOR", help="Give this tensor or layer."),
    repeatable("--set", "fixed", metavar="TENSOR=VALUE", help="Give a placeholder a constant value."),
    repeatable("--op-library", "op_libraries", metavar="FILE", help="Load custom ops from a shared library."),
    repeatable(
        "--custom-objects", metavar="MODULE", help="Take custom Keras layers from this module or script."
    ),
    click.option(
        "--builder",
        metavar="MODULE:NAME",
        help="Take the Keras model from this function, class or variable of a module, script or notebook.",
    ),
    repeatable(
        "--input-shape",
        "input_shapes",
        metavar="[NAME=]SIZES[:TYPE]",
        help="An input of a subclassed Keras model, without the batch, such as 28,28,1.",
    ),
    repeatable("--lambda", "lambdas", metavar="LAYER=MODULE:FUNCTION", help="Replace a Keras Lambda layer."),
    click.option(
        "--keras-backend",
        metavar="NAME",
        help="The backend that Keras ran on: theano, tensorflow, or a release such as tensorflow-1.14.",
    ),
    click.option("--keras-version", metavar="RELEASE", help="The Keras that saved the file, such as 3.6."),
    click.option(
        "--architecture",
        metavar="FILE",
        help="The JSON, YAML or script (train.py:42) of Keras weights, or a call such as 'VGG16(classes=2)'.",
    ),
    click.option(
        "--weight-order",
        type=click.Choice(["trainable-first", "unfrozen", "by-layer"]),
        help="The order in which the weights of a nested Keras model are stored.",
    ),
    click.option("--checkpoint-key", metavar="KEY", help="The model within a TensorFlow 2 checkpoint."),
    click.option(
        "--inference-mode", is_flag=True, help="Take dropout and batch normalization out of training mode."
    ),
    click.option("--strict", is_flag=True, help="Fail if a repair would need a guess."),
    click.option("--verbose", is_flag=True, help="Show TensorFlow's logs, and tracebacks."),
)


def _one_of(name: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag_for(name), type=click.Choice(ALLOWED[name]), help=help)


_RECIPE_FIELDS = [field.name for field in dataclasses.fields(RecipeChoices)]
_RECIPE_OPTIONS = (
    click.option(
        "--recipe", metavar="FILE", help="Take the steps before and after the model from this file."
    ),
    click.option("--no-recipe", is_flag=True, help="Use no recipe, and read no side files."),
    click.option("--labels", metavar="FILE", help="The names of the classes, or `none`."),
    click.option("--tokenizer", metavar="FILE", help="The tokenizer or vocabulary, or `none`."),
    click.option("--scaler", metavar="FILE", help="The scaler or pipeline for a table, or `none`."),
    click.option("--target-scaler", metavar="FILE", help="The scaler of a regression's target, or `none`."),
    click.option("--fit-on", metavar="FILE", help="Fit a script's unsaved scaler or tokenizer on this data."),
    click.option("--skip-unknown", is_flag=True, help="Leave out a script's steps that a recipe cannot do."),
    click.option("--no-scripts", is_flag=True, help="Take no step of the recipe from a script."),
    _one_of("pixel_range", "The range of the pixels, or the mode of Keras's preprocess_input."),
    _one_of("resize", "Resize photos with this filter of Pillow, or as this library does."),
    _one_of("colors", "The colours that the model was trained on."),
    _one_of("padding", "Pad a short text at its start or its end."),
    _one_of("truncating", "Cut a long text at its start or its end."),
    click.option("--length", type=click.IntRange(1), metavar="N", help="Pad and cut texts to N tokens."),
    click.option("--window", type=click.IntRange(1), metavar="ROWS", help="Slide a window over the rows."),
    click.option("--time-column", metavar="NAME", help="The column whose times must rise, or `none`."),
    click.option("--time-format", metavar="FORMAT", help="The form of its times, such as %d/%m/%Y."),
    click.option("--group-by", "--group", metavar="COLUMNS", help="The columns that tell series apart."),
    _one_of("activation", "What turns the model's output into scores."),
    click.option("--top", type=click.IntRange(1), metavar="N", help="Give the N best labels."),
    click.option("--raw", is_flag=True, help="The numbers are raw: apply the scaler."),
    click.option("--scaled", is_flag=True, help="The numbers are scaled already: do not apply the scaler."),
)


def model_options(command: Command) -> Command:
    """Add the flags that override guesses, and pass them on as one `overrides` argument."""

    @functools.wraps(command)
    def with_overrides(**given: Any) -> Any:
        if given.pop("verbose"):
            console.be_verbose()
        names = [field.name for field in dataclasses.fields(Overrides) if field.name not in _RECIPE_FIELDS]
        chosen = {name: given.pop(name) for name in names}
        if chosen["tags"] is not None:
            chosen["tags"] = tuple(tag.strip() for tag in chosen["tags"].split(",") if tag.strip())
        chosen["inputs"] = _bindings(chosen["inputs"], "--input-tensor")
        chosen["outputs"] = _bindings(chosen["outputs"], "--output-tensor")
        chosen["fixed"] = _settings(chosen["fixed"])
        chosen["lambdas"] = _replacements(chosen["lambdas"])
        return command(overrides=Overrides(**chosen), **given)

    decorated: Command = with_overrides
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def recipe_options(command: Command) -> Command:
    """Add the flags of the recipe to the `overrides` argument. It goes below `model_options`."""

    @functools.wraps(command)
    def with_recipe(overrides: Overrides, **given: Any) -> Any:
        chosen = {name: given.pop(name) for name in _RECIPE_FIELDS}
        if chosen["raw"] and chosen["scaled"]:
            raise click.UsageError("--raw does not go with --scaled. Give one of them.")
        return command(overrides=dataclasses.replace(overrides, **chosen), **given)

    decorated: Command = with_recipe
    for option in reversed(_RECIPE_OPTIONS):
        decorated = option(decorated)
    return decorated


_CREDENTIALS = {
    name: click.option(flag_for(name), metavar="FILE", help=help)
    for name, help in {
        "token_file": "The bearer token for a server. Or set SIGSERVE_TOKEN.",
        "tls_ca": "Trust this PEM authority for a server's certificate.",
        "tls_cert": "Show this PEM client certificate to a server.",
        "tls_key": "The key of the client certificate.",
    }.items()
}
_LIMITS = {
    name: click.option(
        flag_for(name), type=kind, default=getattr(ClientOptions, name), show_default=True, help=help
    )
    for name, kind, help in (
        ("timeout", click.FloatRange(0, min_open=True), "The seconds to wait for each answer of a server."),
        ("retries", click.IntRange(0, 1000), "How often to send a call again while a server is unavailable."),
        ("concurrency", click.IntRange(1, MOST_CONCURRENCY), "The most calls to a server at once."),
    )
}


def _as_client(added: Mapping[str, Callable[[Command], Command]]) -> Callable[[Command], Command]:
    """These flags are passed on as one `client` argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_client(**given: Any) -> Any:
            chosen = {name: given.pop(name) for name in added}
            return command(client=ClientOptions(**chosen), **given)

        decorated: Command = with_client
        for option in reversed(list(added.values())):
            decorated = option(decorated)
        return decorated

    return decorate


credentials = _as_client(_CREDENTIALS)
client = _as_client(_CREDENTIALS | {name: _LIMITS[name] for name in ("timeout", "retries")})
concurrent_client = _as_client(_CREDENTIALS | _LIMITS)


def require_server_for_client_flags(*places: str) -> None:
    given = list(filter(is_given, _CREDENTIALS | _LIMITS))
    if given and not any(map(is_url, places)):
        raise click.UsageError(f"{flag_for(given[0])} is for a server's address, such as {FORMS}.")


def note_idle_recipe_flags(overrides: Overrides) -> None:
    """For a model that has no recipe."""
    for flag in sorted(map(flag_for, overrides.given().keys() - {"no_recipe", "no_scripts"})):
        console.note(f"{flag} did nothing: the model has no recipe.")


def _bindings(items: Sequence[str], flag: str) -> dict[str, str]:
    bound = {}
    for item in items:
        key, _, name = item.rpartition("=")
        key = key or Tensor.parse(name).node.rpartition("/")[2].partition("@")[0]
        if key in bound:
            raise click.BadParameter(
                f'two tensors would be called "{key}". Write KEY=TENSOR.', param_hint=flag
            )
        bound[key] = name
    return bound


def _replacements(items: Sequence[str]) -> dict[str, str]:
    functions: dict[str, str] = {}
    for item in items:
        layer, _, function = item.rpartition("=")
        if not layer or ":" not in function:
            raise click.BadParameter(
                f'"{item}" is not of the form LAYER=MODULE:FUNCTION.', param_hint="--lambda"
            )
        if layer in functions:
            raise click.BadParameter(f'"{layer}" is given twice. Give it once.', param_hint="--lambda")
        functions[layer] = function
    return functions


def _settings(items: Sequence[str]) -> dict[str, bool | int | float | str]:
    values: dict[str, bool | int | float | str] = {}
    for name, value in map(_setting, items):
        if Tensor.parse(name) in map(Tensor.parse, values):
            raise click.BadParameter(f'"{name}" is given twice. Give it once.', param_hint="--set")
        values[name] = value
    return values


def _setting(item: str) -> tuple[str, bool | int | float | str]:
    name, equals, text = item.partition("=")
    if not equals or not name:
        raise click.BadParameter(f'"{item}" is not of the form TENSOR=VALUE.', param_hint="--set")
    try:
        value = json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except (ValueError, RecursionError):
        try:
            return name, float(text)
        except ValueError:
            return name, text
    return name, value if isinstance(value, bool | int | float | str) else text


def is_given(name: str) -> bool:
    """Whether the user typed the option with this parameter name, and did not leave it at its default."""
    return click.get_current_context().get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE


def suggest(*words: object) -> str:
    return shlex.join(["sigserve", *map(str, words)])
