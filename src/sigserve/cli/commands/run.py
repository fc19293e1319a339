"""`sigserve run`: call a model once."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sigserve.cli import console, options
from sigserve.cli.reports.recipes import print_labels
from sigserve.doctor.diagnosis import announce
from sigserve.doctor.overrides import Overrides
from sigserve.engines.remote.options import ClientOptions
from sigserve.errors import InputError, SigserveError
from sigserve.recipes.choices import RECIPE_KEY, flag_for

if TYPE_CHECKING:
    from sigserve.api.run_routes import Router
    from sigserve.model.model import Model
    from sigserve.model.signature import Signature

_IDLE_PIXEL_RANGE = "--pixel-range did nothing: no image file was given for a float input."


@click.command("run")
@click.argument("model")
@click.argument("values", nargs=-1, metavar="[[KEY=]VALUE]...")
@options.repeatable("-i", "--input", "flagged", metavar="[KEY=]VALUE", help="An input, as a flag.")
@click.option("--request", metavar="FILE", help="A REST request body: a file, JSON text, or - for stdin.")
@options.samples
@options.quantiles
@options.seed
@click.option("--hooks", metavar="MODULE", help="Call this module's preprocess and postprocess functions.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Save the outputs as .npz, .npy or .json.",
)
@click.option("--overwrite", is_flag=True, help="Replace the --output file if it exists.")
@options.client
@options.as_json
@options.model_options
@options.recipe_options
def command(
    model: str,
    values: tuple[str, ...],
    flagged: tuple[str, ...],
    request: str | None,
    samples: int | None,
    quantiles: str | None,
    seed: int | None,
    hooks: str | None,
    output: Path | None,
    overwrite: bool,
    client: ClientOptions,
    as_json: bool,
    overrides: Overrides,
) -> None:
    """Run inference once, and print the outputs.

    Each VALUE is JSON, a NumPy expression, plain text, or a file: .npy, .npz, JSON, text or an image.
    With no values, inputs of the right type and shape are made up. A photo, a sentence or a row goes through
    the model's recipe, which `show` prints.

    \b
    sigserve run model photo.jpg --top 3
    sigserve run model 'great film'
    sigserve run model 'x=[[1, 2, 3]]'
    sigserve run model image=cat.jpg 'ids=np.ones((1, 8))' --output result.npz
    sigserve run model --samples 1000 --seed 7
    sigserve run http://127.0.0.1:8501/v1/models/model photo.jpg
    """
    from sigserve.api.run import LoadedModel, load_hooks, open_for_calls, pick_signature
    from sigserve.cli.reports import outputs
    from sigserve.probing import requests
    from sigserve.probing.draws import sampling_of
    from sigserve.probing.feeds import fit_calls

    if request and (values or flagged):
        raise click.UsageError("Give either --request or values.")
    if overwrite and not output:
        raise click.UsageError("--overwrite is for --output. Give --output FILE, or leave it out.")
    sampling = sampling_of(samples, quantiles, seed)
    if output:
        outputs.require_writable(output, overwrite)
    options.require_server_for_client_flags(model)
    diagnosis, router = open_for_calls(model, overrides, client)
    announce([f for f in diagnosis.findings if not (sampling and f.rule == "random-output")])
    given = requests.gather([request]) if request else []
    if len(given) > 1:
        raise InputError(
            f"{request} holds {len(given)} requests, and `run` makes one call. Put the rows into one request."
        )
    user_hooks = load_hooks(hooks)
    key = given[0].signature if given else None
    signature = pick_signature(diagnosis.model, None if key == RECIPE_KEY and router.found else key)
    inputs = given[0].body if given else None
    items = [*values, *flagged]
    is_hooked = bool(user_hooks and user_hooks.before)
    if items:
        inputs = _read(items, diagnosis.model, signature, router, overrides, is_hooked)
    elif not given and signature.inputs and not (is_hooked or diagnosis.model.shares_state):
        console.note(f"No inputs were given, so these are made up: {signature.describe_inputs()}.")
    if router.found is None:
        for flag in map(flag_for, overrides.given().keys() - {"no_recipe", "pixel_range"}):
            console.note(f"{flag} did nothing: the model has no recipe.")
    if overrides.pixel_range and not items:
        console.note(_IDLE_PIXEL_RANGE)
    # Bad inputs are refused before TensorFlow's slow import.
    route = None if is_hooked else router.route(inputs, key)
    if not (route or is_hooked):
        fit_calls(diagnosis.model, signature, inputs)
    if seed is not None and not route:
        _note_idle_seed(diagnosis.model, signature)
    with LoadedModel(diagnosis, router, user_hooks) as loaded:
        if samples:
            found = loaded.sample(inputs, samples=samples, quantiles=quantiles, seed=seed, signature=key)
            results = outputs.statistics(found)
        else:
            results = loaded.run(inputs, signature=key, seed=seed)
    if output:
        outputs.save(results, output)
        console.note(f"Wrote {output}")
    if as_json:
        sys.stdout.buffer.write(outputs.to_json(results))
    elif not output:
        if (route or is_hooked) and not samples and _has_labels(results):
            print_labels(results, items)
            return
        outputs.print_readably(results, samples)
        if inputs is not None and not (route or samples or hooks or key):
            _print_meaning(results, router)


def _note_idle_seed(model: Model, signature: Signature) -> None:
    from sigserve.engines.drawing.programs import programs_of

    if not model.needs_build and programs_of(model, signature).is_steady:
        console.note("--seed did nothing: the model draws no random numbers.")


def _read(
    items: list[str],
    model: Model,
    signature: Signature,
    router: Router,
    overrides: Overrides,
    is_hooked: bool,
) -> Any:
    from sigserve.cli import raw_inputs
    from sigserve.cli.run_inputs import InputReader

    if is_hooked:
        return raw_inputs.read_untyped(items, signature)
    raw = raw_inputs.read_raw(items, router.found, signature, overrides.strict) if router.found else None
    if raw is not None:
        return raw
    reader = InputReader(model, signature, overrides.pixel_range, overrides.strict)
    inputs = {"inputs": reader.read(items)}
    if overrides.pixel_range and not reader.has_scaled_pixels:
        console.note(_IDLE_PIXEL_RANGE)
    return inputs


def _has_labels(results: dict[str, Any]) -> bool:
    labels = results.get("labels")
    return (
        "scores" in results and getattr(labels, "ndim", 0) == 2 and getattr(labels, "dtype", "") == "object"
    )


def _print_meaning(results: dict[str, Any], router: Router) -> None:
    """Below the model's own outputs, what the steps after it make of them."""
    from sigserve.cli.reports import outputs

    found = router.for_prepared_input
    if found is None:
        return
    try:
        meaning = router.use(found).after(results)
    except SigserveError as error:
        console.note(f"The recipe cannot be used. {error.message}")
        return
    if _has_labels(meaning):
        print_labels(meaning)
    else:
        console.say("After the recipe's steps:")
        outputs.print_readably(meaning, None)
