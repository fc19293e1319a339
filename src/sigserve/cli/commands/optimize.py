"""`sigserve optimize`: time the engines, and print a table of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from sigserve.cli import console, options
from sigserve.cli.console import say
from sigserve.doctor.overrides import Overrides
from sigserve.text import count, quoted

if TYPE_CHECKING:
    from sigserve.api.optimize import EngineTrial, SignatureTrials


@click.command("optimize")
@click.argument("model")
@click.option("--workers", type=click.IntRange(1), default=1, help="The --workers that you will serve with.")
@options.device
@options.as_json
@options.model_options
def command(model: str, workers: int, device: str | None, as_json: bool, overrides: Overrides) -> None:
    """Find the fastest engine for a model, and cache the result.

    It converts the model for each engine, compares the answers with TensorFlow's, and times it. `serve` and
    `score` then start on the fastest engine at once. The model's files are not changed.

    \b
    sigserve optimize model/
    """
    from sigserve.api.optimize import optimize

    found = optimize(model, overrides, workers=workers, device=device)
    if as_json:
        console.print_json(found)
        return
    for trials in found.signatures:
        _print(trials)
    if found.note:
        say(f"The model stays where it is. {found.note}")
    for key, reason in found.joining.items():
        say(f"Requests for {quoted([key])} are " + (f"not joined. {reason}" if reason else "joined."))
    if found.cache is None:
        console.note("The result was not stored. If the cache is read-only, set SIGSERVE_CACHE_DIR.")
    elif any(trials.engines for trials in found.signatures):
        say(f"Stored in {found.cache}.")


def _print(trials: SignatureTrials) -> None:
    say(f"Signature {quoted([trials.signature])}", "bold")
    if not trials.engines:
        say(f"  It stays where it is. {trials.note}")
        return
    sizes = list(trials.engines[0].milliseconds)
    rows = [["engine", "threads", *(f"ms, {count(size, 'row')}" for size in sizes), "largest error", ""]]
    for each in trials.engines:
        if not each.milliseconds:
            continue
        times = (f"{each.milliseconds[size]:.3f}" if size in each.milliseconds else "fails" for size in sizes)
        use = {None: "", 1: "chosen"}.get(each.from_rows, f"chosen from {each.from_rows} rows")
        rows.append([_label(each), str(each.threads or "all"), *times, f"{each.error:.1g}", use])
    console.table(rows)
    if trials.split:
        say(f"  {trials.split}")
    for line in dict.fromkeys(f"  {_label(each)}: {each.note}" for each in trials.engines if each.note):
        say(line)
    for each in trials.engines:
        if each.device_name:
            say(f"  {_label(each)} is on {each.device_name}.")
        if each.milliseconds and each.best_rows:
            rate = f"{each.rows_a_second:,.0f} rows a second"
            say(f"  Its best batch has {count(each.best_rows, 'row')}: {rate}.")


def _label(trial: EngineTrial) -> str:
    return f"{trial.engine} ({trial.provider})" if trial.provider else trial.engine
