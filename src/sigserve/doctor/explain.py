"""The rules as a manual: by name, by a pasted stock error, or all on one page."""

from __future__ import annotations

import re
from collections.abc import Iterable

from sigserve.doctor.rule import Rule
from sigserve.doctor.rules import RULES, RULES_BY_NAME

_SHORTEST_EXCERPT = 12


def rules_for(query: str) -> list[Rule]:
    """The rule with this name, or each whose stock errors occur in the text. One message has many causes."""
    if named := RULES_BY_NAME.get(query.strip().lower().replace("_", "-")):
        return [named]
    pasted = _words(query)
    return [rule for rule in RULES if any(_matches(error, pasted) for error in rule.stock_errors)]


def _matches(stock_error: str, pasted: str) -> bool:
    position = 0
    fragments = [_words(fragment) for fragment in re.split(r"\bX\b", stock_error)]
    if len(pasted) >= _SHORTEST_EXCERPT and any(pasted in fragment for fragment in fragments):
        return True
    for fragment in fragments:
        position = pasted.find(fragment, position)
        if position < 0:
            return False
        position += len(fragment)
    return True


def _words(text: str) -> str:
    """Quotes, escapes and line breaks differ from one log to the next."""
    return " ".join(re.findall(r"[a-z0-9_]+", text.replace("\\n", " ").lower()))


def page(rules: Iterable[Rule]) -> str:
    sections = []
    for rule in rules:
        errors = "".join(
            f"\n- `` {error} ``" if "`" in error else f"\n- `{error}`" for error in rule.stock_errors
        )
        sections.append(
            f"## {rule.name}\n\n{rule.manual}\n" + (f"\nThe stock tools say:\n{errors}\n" if errors else "")
        )
    return "\n".join(sections)


def reference() -> str:
    """The text of docs/rules.md."""
    introduction = (
        "# Rules\n\n"
        "Each kind of fault that `sigserve check` reports, with the stock errors that it explains (X "
        "varies).\n"
        "This page is generated from the rules: `sigserve check --explain all` prints it.\n\n"
    )
    return introduction + page(sorted(RULES, key=lambda rule: rule.name))
