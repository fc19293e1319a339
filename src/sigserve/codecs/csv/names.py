"""The names of columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

_REPEAT = re.compile(r"#\d+$")
NUMBERED = re.compile(r"(.*?)([0-9]{1,9})", re.DOTALL)
_UNNAMED = "unnamed "


def fold(name: str) -> str:
    """A name without the case, spaces and punctuation that people vary."""
    return "".join(filter(str.isalnum, _REPEAT.sub("", name).casefold())) or name.strip()


def distinct(names: Sequence[str]) -> list[str]:
    """Usable column names: `unnamed 1` for none, and `a#1` and `a#2` for repeats."""
    totals, seen = Counter(names), Counter[str]()
    result = []
    for place, name in enumerate(names, 1):
        seen[name] += 1
        repeated = f"{name}#{seen[name]}" if totals[name] > 1 else name
        result.append(repeated if name else f"{_UNNAMED}{place}")
    return result


def named(names: Iterable[str]) -> list[str]:
    """Without the columns that have no name, such as the index that pandas writes."""
    return [name for name in names if not name.lower().startswith((_UNNAMED, "unnamed: ", "__index_level_"))]


def numbered_after(key: str, names: Iterable[str]) -> tuple[str, ...]:
    """The columns `key_0`, `key_1`, ... in that order, or from 1. None of them if a number is missing."""
    stem = fold(key)
    family = []
    for name in names:
        numbered = NUMBERED.fullmatch(name.strip().rstrip("])"))  # also x[0] and x(0)
        if numbered and fold(numbered[1]) == stem:
            family.append((int(numbered[2]), name))
    family.sort()
    numbers = [number for number, _ in family]
    is_complete = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    return tuple(name for _, name in family) if is_complete else ()
