"""Findings and verdicts, as people read them."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sigserve.cli.console import say
from sigserve.cli.reports.recipes import print_recipe
from sigserve.doctor.findings import Finding, blocks
from sigserve.text import count, one_line

if TYPE_CHECKING:
    from sigserve.api.check import Report

_STYLES = {
    "error": "red",
    "warning": "yellow",
    "note": "dim",
    "serves": "green",
    "repairable": "yellow",
    "needs": "red",
    "lost": "red",
}
_VERDICTS = ("serves", "repairable", "needs", "lost")
# What a finding's repair is called: after it was made, in a dry run, and in `check`.
REPAIRED = {"auto": "repaired", "guess": "repaired by a guess"}
PLANNED = {"auto": "to be repaired", "guess": "to be repaired by a guess"}
_POSSIBLE = {"auto": "repairable", "guess": "repairable by a guess"}


def print_findings(findings: Sequence[Finding], repairs: dict[str, str] = REPAIRED) -> None:
    for finding in findings:
        heading = f"  {finding.severity}: {finding.rule}"
        if blocks(finding):
            heading += " (cannot be repaired here)"
        elif finding.repair == "guess" or (finding.repair == "auto" and finding.severity != "note"):
            heading += f" ({repairs[finding.repair]})"
        say(heading, _STYLES[finding.severity])
        _field("Cause", finding.cause)
        _field("Stock error", finding.stock_error)
        _field("Remedy", finding.remedy)
        _field("Alternatives", "; ".join(finding.alternatives))


def _field(label: str, text: str) -> None:
    import shutil  # it is slow to import, and most models have no findings

    # Output that is not for a terminal stays unbroken, so that it can be searched.
    width = shutil.get_terminal_size((0, 0)).columns
    lines = text.strip().splitlines()
    if width > 60:
        wrapper = textwrap.TextWrapper(min(width, 130) - 19, break_long_words=False, break_on_hyphens=False)
        lines = [part for line in lines for part in wrapper.wrap(line)]
    for index, line in enumerate(lines):
        say(f"    {'' if index else label + ':':<14}{line}")


def print_report(report: Report) -> None:
    say(f"{one_line(report.path)}: {verdict_text(report)}", _STYLES[report.verdict])
    print_findings(report.findings, _POSSIBLE)
    if report.recipe:
        print_recipe(report.recipe)


def verdict_text(report: Report) -> str:
    return f"needs {', '.join(report.needs)}" if report.verdict == "needs" else report.verdict


def print_triage(reports: Sequence[Report]) -> None:
    """Each model once, under its verdict and its causes."""
    for verdict in _VERDICTS:
        groups: dict[str, list[Report]] = {}
        for report in reports:
            if report.verdict == verdict:
                groups.setdefault(_heading(report), []).append(report)
        for heading, members in sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])):
            say(f"{heading} ({len(members)})", _STYLES[verdict])
            for report in members:
                warnings = ", ".join(
                    dict.fromkeys(f.rule for f in report.findings if f.severity == "warning")
                )
                say(f"  {one_line(report.path)}" + (f"  [warning: {warnings}]" if warnings else ""))
                for finding in filter(blocks, report.findings):
                    say(f"      {finding.cause.splitlines()[0]}", "dim")
    tally = ", ".join(f"{sum(r.verdict == verdict for r in reports)} {verdict}" for verdict in _VERDICTS)
    advice = "Check one model's path for its causes and remedies."
    say(f"\n{count(len(reports), 'model')}: {tally}. {advice}", "bold")


def _heading(report: Report) -> str:
    rules = ", ".join(dict.fromkeys(finding.rule for finding in causes(report)))
    return f"{verdict_text(report)}: {rules}" if rules else verdict_text(report)


def causes(report: Report) -> list[Finding]:
    """The findings behind the verdict: those that cannot be repaired, or else the errors."""
    return list(filter(blocks, report.findings)) or [f for f in report.findings if f.severity == "error"]
