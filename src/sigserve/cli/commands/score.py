"""`sigserve score`: score files of rows, with a progress bar."""

from __future__ import annotations

import dataclasses
import os
import sys
from typing import Any

import click

from sigserve.cli import console, options, tables
from sigserve.cli.progress import progress_display
from sigserve.doctor.overrides import Overrides
from sigserve.engines import names
from sigserve.text import count


@click.command("score")
@click.argument("model")
@click.argument("data", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    help="The .csv, .tsv, .jsonl, .parquet or .xlsx file to write, or its URL.",
)
@tables.column
@options.repeatable("--keep", metavar="COLUMNS", help="Copy these columns to the output; '*' for all.")
@tables.fill
@options.samples
@options.quantiles
@options.seed
@click.option("--hooks", metavar="MODULE", help="Call this module's preprocess and postprocess functions.")
@tables.reading_options
@click.option(
    "--rejects", metavar="FILE", help="The file for bad rows. By default, NAME.rejects.csv beside the output."
)
@click.option("--keep-rejects", is_flag=True, help="Leave bad rows in the output, each with its reason.")
@click.option("--resume", is_flag=True, help="Continue a job that was interrupted.")
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
@click.option(
    "--engine",
    type=click.Choice(names.CHOICES),
    help="The inference engine. auto, the default, picks a faster one if the job is long enough.",
)
@options.device
@click.option(
    "--batch-size", type=click.IntRange(1), metavar="ROWS", help="The number of rows in each model call."
)
@click.option(
    "--ray",
    is_flag=False,
    flag_value="local",
    metavar="[ADDRESS]",
    help="Run on Ray Data: on this machine, or on the cluster at HOST:PORT or `auto`.",
)
@options.concurrent_client
@options.as_json
@options.model_options
@options.recipe_options
def command(
    model: str,
    data: tuple[str, ...],
    output: str,
    mapping: tuple[str, ...],
    fills: tuple[str, ...],
    as_json: bool,
    overrides: Overrides,
    **choices: Any,
) -> None:
    """Run batch inference on every row of a table, or every image in a folder.

    INPUT is CSV, TSV, Parquet, JSON Lines, .npy, .npz, TFRecord, Excel or images: as files, folders,
    patterns, URLs, or - for standard input. A bad row goes to a rejects file, and makes the exit status 1.
    Photos, text and raw rows go through the model's recipe, which `show` prints.

    \b
    sigserve score model customers.csv --keep id --output scores.csv
    sigserve score model 'logs/*.parquet' --column x=age..income --output scores.parquet
    sigserve score model photos/ --top 3 --output labels.jsonl
    sigserve score grpc://127.0.0.1:8500/model customers.csv --output scores.csv
    """
    # NumPy's threads would otherwise spin for a tenth of a second after its import.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    from sigserve.api.score import score
    from sigserve.scoring import pandas_import

    if not (choices["hooks"] or choices["ray"] or overrides.builder or overrides.custom_objects):
        pandas_import.spare()
    options.require_server_for_client_flags(model)
    choices |= {"columns": tables.parse_columns(mapping), "fill": tables.parse_fill(fills)}
    # Otherwise a worker can wait 5 ms for the interpreter after each call of native code.
    sys.setswitchinterval(0.0005)
    try:
        with progress_display() as progress:
            done = score(model, data, output, overrides, progress=progress, **choices)
    except KeyboardInterrupt:
        console.note("Stopped. To finish, run the same command with --resume.")
        raise
    if as_json:
        summary = {key: getattr(done, key) for key in ("scored", "rejected", "output", "rejects_file")}
        summary |= {key: rows for key in ("filled", "without_window") if (rows := getattr(done, key))}
        if done.categories:
            summary["categories"] = list(map(dataclasses.asdict, done.categories))
        console.print_json(summary)
    else:
        console.say(f"Scored {count(done.scored, 'row')} into {done.output}.")
        if done.filled:
            console.say(f"Filled empty cells in {count(done.filled, 'row')}.")
        if done.without_window:
            console.say(f"Left {count(done.without_window, 'row')} unscored, for lack of a full window.")
        if done.rejected:
            place = done.rejects_file or "the last column"
            console.say(f"Rejected {count(done.rejected, 'row')}: {place} says why.", "yellow")
    sys.exit(1 if done.rejected else 0)
