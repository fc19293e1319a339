"""`sigserve convert`: write a model in another format, and say what was proved."""

from __future__ import annotations

import click

from sigserve.api.convert import QUANTIZATIONS, TARGETS, convert
from sigserve.cli import console, options
from sigserve.cli.reports.conversion import print_conversion
from sigserve.doctor.overrides import Overrides
from sigserve.errors import SigserveError


@click.command("convert")
@click.argument("model")
@click.option("--to", required=True, type=click.Choice(list(TARGETS)), help="The format to write.")
@click.option("-o", "--output", required=True, metavar="PATH", help="Where to write it.")
@click.option("--opset", type=int, metavar="N", help="The version of ONNX's operators; 17 by default.")
@click.option("--quantize", type=click.Choice(QUANTIZATIONS), help="Make it smaller and less exact.")
@click.option("--force", is_flag=True, help="Replace what is at PATH.")
@options.requests
@options.as_json
@options.model_options
@options.recipe_options
def command(
    model: str,
    to: str,
    output: str,
    opset: int | None,
    quantize: str | None,
    force: bool,
    requests: tuple[str, ...],
    as_json: bool,
    overrides: Overrides,
) -> None:
    """Convert a model to ONNX, TF Lite or Keras 3, and test the result against TensorFlow.

    The model is repaired first, as by `fix`. If the result disagrees, nothing is written.

    \b
    sigserve convert model.h5 --to onnx --output model.onnx
    sigserve convert model.h5 --to keras --output model.keras
    sigserve convert model.h5 --to bundle --output models/name
    sigserve convert saved_model/ --to tflite --output model.tflite --quantize int8 --request real.jsonl
    """
    try:
        converted = convert(
            model, output, overrides, to=to, requests=requests, opset=opset, quantize=quantize, force=force
        )
    except SigserveError as error:
        if as_json:
            console.print_json({"source": model, "to": to, "output": None, "error": error.message})
        error.advise("Nothing was written.")
        raise
    if converted.recipe is None:
        options.note_idle_recipe_flags(overrides)
    if as_json:
        console.print_json(converted)
    else:
        print_conversion(converted)
