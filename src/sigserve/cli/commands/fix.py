"""`sigserve fix`: write repaired copies, and say what was done."""

from __future__ import annotations

import click

from sigserve.api.check import Report, subjects
from sigserve.api.fix import Fixed, FixOptions, fix_location
from sigserve.api.fix.recipe import FixedRecipe
from sigserve.api.fix.tree import fix_each
from sigserve.cli import console, options
from sigserve.cli.console import say
from sigserve.cli.reports.findings import PLANNED, REPAIRED, print_findings, verdict_text
from sigserve.cli.reports.recipes import print_recipe
from sigserve.doctor.findings import BrokenModel, blocks
from sigserve.doctor.overrides import Overrides
from sigserve.formats.baked_signature import RECIPE_PATH
from sigserve.formats.finding.locate import as_path, holds_several, locate
from sigserve.recipes.choices import RECIPE_KEY
from sigserve.text import count, one_line

_PROOF_RESULTS = {
    "same": "same answers",
    "ran": "runs, not compared with the original",
    "loaded": "loads, not run",
}


@click.command("fix")
@click.argument("model")
@click.option("-o", "--output", metavar="DIR", help="Write the repaired model as the next version in DIR.")
@click.option("--dry-run", is_flag=True, help="Show what would be repaired, and write nothing.")
@click.option("--warmup", is_flag=True, help="Also write a warm-up file for TensorFlow Serving.")
@click.option("--force", is_flag=True, help="Add the version even if DIR holds a different model.")
@options.repeatable("--rename", "renames", metavar="OLD=NEW", help="Rename an input, output or signature.")
@click.option("--any-batch", is_flag=True, help="Lift a fixed batch size, and prove that row by row.")
@click.option(
    "--samples",
    type=click.IntRange(2),
    metavar="N",
    help="Give a random model the signature `samples`, with the mean and spread of N draws.",
)
@options.quantiles
@options.requests
@options.as_json
@options.model_options
@options.recipe_options
def command(
    model: str,
    output: str | None,
    dry_run: bool,
    warmup: bool,
    force: bool,
    renames: tuple[str, ...],
    any_batch: bool,
    samples: int | None,
    quantiles: str | None,
    requests: tuple[str, ...],
    as_json: bool,
    overrides: Overrides,
) -> None:
    """Convert a model to a repaired SavedModel, and test it against the original.

    The copy works in TensorFlow and TensorFlow Serving. MODEL may be a folder of models. The original is
    never changed. Its recipe becomes a further signature, which takes photos, text or raw rows.

    \b
    sigserve fix frozen_graph.pb --output models/classifier
    sigserve fix old_models/ --output repaired/
    """
    if output is None and not dry_run:
        raise click.UsageError("Give --output DIR, or --dry-run.")
    if dry_run and (warmup or requests):
        console.note("A dry run writes and proves nothing, so --warmup and --request did nothing.")
    if output is None:  # a dry run, which then has no folder to look into
        output = "repaired"
        force = True
    chosen = FixOptions(
        dry_run=dry_run,
        warmup=warmup,
        force=force,
        samples=samples,
        quantiles=quantiles,
        rename=_new_names(renames),
        any_batch=any_batch,
    )
    if holds_several(model):
        if requests:
            raise click.UsageError("--request fits one model, and this is a tree of them.")
        _fix_tree(model, output, chosen, as_json, overrides)
        return
    try:
        fixed = fix_location(locate(model), as_path(output), overrides, chosen, requests)
    except BrokenModel as error:
        if as_json:
            console.print_json({"fixed": [], "failed": [{"path": model, "findings": error.findings}]})
        error.advise("Nothing was written.")
        raise
    if as_json:
        console.print_json({"fixed": [fixed], "failed": []})
        return
    say(one_line(fixed.source), "bold")
    shown = [finding for finding in fixed.findings if finding.severity != "note" or finding.repair != "none"]
    print_findings(shown, PLANNED if dry_run else REPAIRED)
    if not shown:
        say("  It needs no repair.")
    if fixed.recipe:
        _print_recipe(fixed.recipe, dry_run)
    else:
        options.note_idle_recipe_flags(overrides)
    if samples:
        is_ = "would be" if dry_run else "is"
        say(f'The summary of {samples:,} draws {is_} baked in as the signature "samples".')
    for proof in fixed.proofs:
        say(
            f'Proof of "{one_line(proof.signature)}" in stock TensorFlow: {proof.detail}',
            "green" if proof.result == "same" else "yellow",
        )
    say("This was a dry run: nothing was written." if dry_run else f"Wrote {fixed.output}", "bold")


def _new_names(items: tuple[str, ...]) -> dict[str, str]:
    names: dict[str, str] = {}
    for item in items:
        old, _, new = item.rpartition("=")
        if not (old and new):
            raise click.BadParameter(f'"{one_line(item)}" is not of the form OLD=NEW.', param_hint="--rename")
        if old in names:
            raise click.BadParameter(
                f'"{one_line(old)}" is given twice. Give it once.', param_hint="--rename"
            )
        names[old] = new
    return names


def _print_recipe(recipe: FixedRecipe, dry_run: bool) -> None:
    is_ = "would be" if dry_run else "is"
    if recipe.result == "left-out":
        say(f"The recipe {is_} left out, so the copy takes only prepared input.", "yellow")
    else:
        print_recipe(recipe.summary)
    if recipe.result == "baked":
        say(f'The recipe {is_} baked in as the signature "{RECIPE_KEY}", and copied to {RECIPE_PATH}.')
    elif recipe.result == "copied":
        say(
            f"The recipe {is_} copied to {RECIPE_PATH}, and not baked in. sigserve applies it; "
            "TensorFlow Serving does not.",
            "yellow",
        )
    for line in recipe.reason.splitlines():
        say(f"  {line}", "yellow")


def _fix_tree(tree: str, output: str, chosen: FixOptions, as_json: bool, overrides: Overrides) -> None:
    found = list(subjects(tree))
    attempts = fix_each(as_path(tree), found, as_path(output), overrides, chosen)
    results = list(console.with_progress(attempts, len(found), "Repairing"))
    fixed = [result for result in results if isinstance(result, Fixed)]
    failed = [result for result in results if isinstance(result, Report)]
    if as_json:
        failures = [{"path": report.path, "findings": report.findings} for report in failed]
        console.print_json({"fixed": fixed, "failed": failures})
    else:
        for item in fixed:
            target = f" -> {item.output}" if item.output else ""
            say(f"{one_line(item.source)}{target}\n    {_summary(item)}")
        for report in failed:
            say(f"{one_line(report.path)}: {verdict_text(report)}", "red")
            print_findings(list(filter(blocks, report.findings)))
        written = "would be written" if chosen.dry_run else "written"
        say(f"\n{count(len(fixed), 'model')} {written}, {len(failed)} not.", "bold")
    raise SystemExit(1 if failed else 0)


def _summary(fixed: Fixed) -> str:
    """The repairs, warnings and proofs of one model of a tree, each once."""
    repairs = [f for f in fixed.findings if f.repair != "none" and f.severity != "note"]
    notes = [f"{f.rule} (a guess)" if f.repair == "guess" else f.rule for f in repairs]
    if not repairs:
        notes.append("no repair needed")
    notes += [f"warning: {f.rule}" for f in fixed.findings if f.severity == "warning" and f.repair == "none"]
    if fixed.recipe:
        guess = " (with a guess)" if fixed.recipe.summary.guesses else ""
        reason = f": {one_line(fixed.recipe.reason).rstrip('.')}" if fixed.recipe.reason else ""
        notes.append(f"recipe {fixed.recipe.result.replace('-', ' ')}{guess}{reason}")
    notes += [_PROOF_RESULTS[proof.result] for proof in fixed.proofs]
    return "; ".join(dict.fromkeys(notes))
