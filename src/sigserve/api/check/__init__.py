"""`check`: every fault of a model, or of each model in a tree.

This module finds the models and reports on each. `server_config` checks a model server's config file.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sigserve.doctor.diagnosis import Diagnosis, diagnose, finding_for
from sigserve.doctor.findings import BrokenModel, Finding, Verdict, needs, verdict
from sigserve.doctor.overrides import Overrides
from sigserve.errors import ModelError, SigserveError, UnreadableModel
from sigserve.formats.finding import sniff
from sigserve.formats.finding.locate import PathLike, as_path, beside_export, discover, locate
from sigserve.formats.read import read_model
from sigserve.formats.scripts import nearby
from sigserve.model.model import Location
from sigserve.recipes.discovery import find_recipe
from sigserve.recipes.summary import RecipeSummary, summarise
from sigserve.system.subprocess_calls import Helper, HelperDied


@dataclass(frozen=True, kw_only=True)
class Report:
    """The verdict on one model, and the findings behind it."""

    path: str
    format: str | None
    verdict: Verdict
    """serves: the stock tools take it. repairable: sigserve does. needs: see `needs`. lost: nothing here can
    run it.
    """
    needs: tuple[str, ...]
    findings: tuple[Finding, ...]
    recipe: RecipeSummary | None = None
    """The steps from raw input to labels. They bear on the verdict only if a flag asks for them."""


Subject = Location | Report
"""A model to check, or the finished report on something that cannot be opened."""


def check(*paths: PathLike, run: bool = False, overrides: Overrides | None = None) -> list[Report]:
    """A report for each model at or under `paths`. Unless `run` asks for a trial, no model is run."""
    found = [subject for path in paths for subject in subjects(path)]
    return list(check_each(found, run, overrides or Overrides()))


def subjects(path: PathLike) -> Iterator[Subject]:
    """The models at a path, and a finished report for each thing there that cannot be opened."""
    try:
        root = as_path(path)
        if root.is_file() and sniff.sniff(root) is sniff.Content.SERVER_CONFIG:
            from sigserve.api.check.server_config import config_subjects

            yield from config_subjects(root)
            return
        found = list(discover(root)) or [locate(root)]
        if root.is_dir():
            found += [other for item in found if isinstance(item, Location) for other in beside_export(item)]
    except (UnreadableModel, OSError) as error:
        yield failure(path, error)
        return
    for item in found:
        if not isinstance(item, Location):
            yield failure(*item)
        else:
            yield dataclasses.replace(item, given=root) if len(found) == 1 else item


def check_each(found: Iterable[Subject], run: bool, overrides: Overrides) -> Iterator[Report]:
    """A trial runs in a helper process, so that a model which crashes TensorFlow stops no other."""
    searches: nearby.Searches = {}
    with contextlib.closing(Helper()) as helper:
        for subject in found:
            with nearby.reusing(searches):
                report = subject if isinstance(subject, Report) else examine(subject, overrides, False)
            if run and isinstance(subject, Location) and report.format and _has_a_chance(report):
                try:
                    report = helper.call(examine, subject, overrides, True)
                except HelperDied as error:
                    crash = Finding(
                        rule="trial-failed", severity="error", cause=error.message, remedy="Do not serve it."
                    )
                    report = report_of(report.path, report.format, [*report.findings, crash])
            yield report


def _has_a_chance(report: Report) -> bool:
    """Whether a signature may still run: a finding that names signatures breaks only those."""
    return report.verdict in ("serves", "repairable") or any(f.signatures for f in report.findings)


def examine(location: Location, overrides: Overrides, run: bool) -> Report:
    try:
        diagnosis = diagnose(read_model(location, overrides.tags), overrides)
        findings = diagnosis.findings
        if run:
            from sigserve.proving.trial import try_out

            with contextlib.suppress(BrokenModel):
                diagnosis.require_usable()
                _build(diagnosis)
                is_random = any(f.rule in ("training-mode", "random-output") for f in findings)
                findings += try_out(diagnosis.model, explained=is_random)
        found = find_recipe(diagnosis.model, overrides, overrides.strict)
    except Exception as error:  # one bad file never stops the rest
        return failure(location, error)
    if found and found.problem and overrides.given():
        findings.append(finding_for(ModelError(found.problem)))
    report = report_of(str(location), diagnosis.model.format.name, findings)
    return dataclasses.replace(report, recipe=summarise(found) if found else None)


def _build(diagnosis: Diagnosis) -> None:
    """Add what building a Keras file has to choose. Any other failure is for the trial to report."""
    from sigserve.engines.open import ensure_graph

    try:
        diagnosis.findings += ensure_graph(diagnosis.model)
    except BrokenModel as error:
        diagnosis.findings += error.findings
        raise
    except ModelError:
        return


def failure(place: PathLike | Location, error: Exception) -> Report:
    """The report on a model that could not be examined."""
    name = str(place)
    if not isinstance(place, Location) and "://" not in name:  # Path would drop a slash of a URL
        name = str(Path(place))
    if isinstance(error, BrokenModel):
        return report_of(name, None, list(error.findings))
    if isinstance(error, ModelError):
        return report_of(name, None, [finding_for(error)])
    cause = f"{name} cannot be examined: {type(error).__name__}: {error}."
    if isinstance(error, SigserveError):
        cause = error.message
    damage = Finding(rule="damaged-file", severity="error", cause=cause, remedy="Copy it again.")
    return report_of(name, None, [damage])


def report_of(path: str, format: str | None, findings: list[Finding]) -> Report:
    return Report(
        path=path, format=format, verdict=verdict(findings), needs=needs(findings), findings=tuple(findings)
    )
