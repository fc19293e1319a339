"""What `convert` wrote and showed, as people read it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sigserve.api.convert import Converted
from sigserve.api.fix.recipe import FixedRecipe
from sigserve.cli.console import say, table
from sigserve.cli.reports.findings import REPAIRED, print_findings
from sigserve.cli.reports.recipes import print_recipe
from sigserve.text import count, one_line, quoted

if TYPE_CHECKING:
    from sigserve.proving.conversion.bad_input import Departure
    from sigserve.proving.conversion.quantization import Quantization
    from sigserve.proving.proof import Proof


def print_conversion(converted: Converted) -> None:
    say(one_line(converted.source), "bold")
    shown = [each for each in converted.findings if each.severity != "note" or each.repair != "none"]
    print_findings(shown, REPAIRED)
    if converted.recipe:
        _print_recipe(converted.recipe)
    if converted.repair_proof:
        _print_proof("the model that was converted", converted.repair_proof)
    for proof in converted.proofs:
        _print_proof(quoted([proof.signature]), proof)
    if converted.quantization:
        _print_quantization(converted.quantization)
    if converted.departures is not None:
        _print_departures(converted.departures)
    for note in converted.notes:
        say(note)
    say(f"Wrote {converted.output} ({_size(converted.size)})", "bold")


def _print_recipe(recipe: FixedRecipe) -> None:
    if recipe.result == "left-out":
        say("The recipe is left out, so the result takes only prepared input, and has no labels.", "yellow")
    else:
        print_recipe(recipe.summary)
        say("The recipe goes with it. sigserve applies it; other programs must do these steps themselves.")
    for line in recipe.reason.splitlines():
        say(f"  {line}", "yellow")


def _print_proof(subject: str, proof: Proof) -> None:
    say(f"Proof of {subject}: {proof.detail}", "green" if proof.result == "same" else "yellow")


def _print_quantization(measured: Quantization) -> None:
    requests = count(measured.requests, "made-up request" if measured.is_made_up else "request")
    say(f"Quantized to {measured.mode}, and measured on {requests}:", "bold")
    plain_time, time = (f"{seconds * 1000:.3g} ms" for seconds in (measured.plain_seconds, measured.seconds))
    rows = [
        ["size", f"{_size(measured.size)}, from {_size(measured.plain_size)}"],
        ["speed", f"{time} a call, from {plain_time}"],
    ]
    for key, loss in measured.outputs.items():
        if loss.largest_error is not None:
            rows.append(["largest error", f"{loss.largest_error:.2g} in {quoted([key])}"])
        if loss.changed_top_labels.total:
            rows.append(["changed top labels", f"{loss.changed_top_labels} in {quoted([key])}"])
    table(rows)
    if measured.size >= measured.plain_size:
        say("  It is no smaller: the model has too few weights that this mode can shrink.", "yellow")
    if measured.is_made_up:
        say("  Made-up requests say little about accuracy. Give real ones with --request FILE.", "yellow")
    elif measured.mode == "int8":
        say("  It was calibrated on the same requests. `sigserve compare` measures it on others.")


def _print_departures(departures: Sequence[Departure]) -> None:
    if not departures:
        say("On the bad input that was tried, it refuses and answers as TensorFlow does.")
        return
    say("On bad input it behaves otherwise than TensorFlow:", "bold")
    for departure in departures:
        say(f"  {departure.text}", "yellow" if departure.is_silent else None)


def _size(size: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return count(size, "byte")
