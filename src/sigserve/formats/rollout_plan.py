"""How a new version is to be rolled out. A flag, a config file and the management API all say it alike."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sigserve.errors import InputError
from sigserve.text import did_you_mean, quoted

_USUAL_SHADOW = 0.1
_USUAL_MAX_ERRORS = 0.01
_LONGEST_VALUE = 100
_ON_ANSWERS = {"max_differ", "max_top_label", "max_top_k"}
_THRESHOLDS = {"max_errors", "max_latency", "max_p99", *_ON_ANSWERS}


class LatencyLimit(NamedTuple):
    """Milliseconds, or a multiple of the old version's latency."""

    amount: float
    is_multiple: bool


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A rollout's settings. Shares are from 0 to 1, and a threshold of None is not looked at."""

    text: str
    """What `parse` reads as this plan."""
    shadow: float = _USUAL_SHADOW
    """The share of requests that also run on the version that did not answer them."""
    split: float = 0.0
    """The share of requests that the new version answers."""
    sticky: str = "x-rollout-key"
    old: int | None = None
    max_errors: float | None = None
    max_differ: float | None = None
    max_top_label: float | None = None
    max_top_k: float | None = None
    max_latency: LatencyLimit | None = None
    max_p99: LatencyLimit | None = None
    min_requests: int = 500
    min_seconds: float = 0.0
    auto_promote: bool = True
    allow_state: bool = False
    rtol: float | None = None
    atol: float | None = None

    @property
    def mode(self) -> str:
        return "split" if self.split else "shadow"

    @property
    def has_thresholds(self) -> bool:
        return self.max_errors is not None


def _amount(text: str) -> float:
    amount = float(text)
    if not 0 <= amount < math.inf:
        raise ValueError(text)
    return amount


def _share(text: str) -> float:
    share = _amount(text[:-1]) / 100 if text.endswith("%") else _amount(text)
    if share > 1:
        raise ValueError(text)
    return share


def _latency(text: str) -> LatencyLimit:
    if text.endswith("x"):
        return LatencyLimit(_amount(text[:-1]), is_multiple=True)
    if not text.endswith("ms"):
        raise ValueError(text)
    return LatencyLimit(_amount(text[:-2]), is_multiple=False)


def _matching(pattern: str, convert: Callable[[str], object]) -> Callable[[str], object]:
    def read(text: str) -> object:
        if not re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE):
            raise ValueError(text)
        return convert(text)

    return read


_SHARE = _share, "a share, such as 10% or 0.1"
_LATENCY = _latency, "a multiple of the old version's latency, such as 1.5x, or a time, such as 20ms"
_SWITCH = _matching("true|false", lambda text: text.lower() == "true"), "true or false"
_NUMBER = _amount, "a number that is not negative"
_SETTINGS: dict[str, tuple[Callable[[str], object], str]] = {
    "shadow": _SHARE,
    "split": _SHARE,
    "sticky": (_matching(r"[\w.-]+", str.lower), "the name of a header, such as x-user-id"),
    "old": (_matching(r"\d{1,19}", int), "the number of a version"),
    "max_errors": _SHARE,
    "max_differ": _SHARE,
    "max_top_label": _SHARE,
    "max_top_k": _SHARE,
    "max_latency": _LATENCY,
    "max_p99": _LATENCY,
    "min_requests": (_matching(r"[1-9]\d{0,11}", int), "a whole number above 0"),
    "min_seconds": _NUMBER,
    "auto_promote": _SWITCH,
    "allow_state": _SWITCH,
    "rtol": _NUMBER,
    "atol": _NUMBER,
}


def items_of(text: str) -> dict[str, str]:
    """From `NAME=VALUE,NAME=VALUE`. `shadow` alone has its usual share."""
    items: dict[str, str] = {}
    for item in filter(str.strip, text.split(",")):
        name, equals, value = (part.strip() for part in item.partition("="))
        if name in items:
            raise InputError(f"The rollout has {quoted([name])} twice. Give it once.")
        items[name] = f"{_USUAL_SHADOW:.0%}" if name == "shadow" and not equals else value
    return items


def parse(text: str) -> Plan:
    return plan_of(items_of(text))


def plan_of(items: Mapping[str, object]) -> Plan:
    """The values are texts, or those of a JSON object."""
    texts = {name: str(value).strip() for name, value in sorted(items.items())}
    values: dict[str, Any] = {name: _value(name, text) for name, text in texts.items()}
    if not values.get("shadow") and not values.get("split"):
        raise InputError("A rollout needs a share above 0 to shadow or split, as in shadow=10% or split=5%.")
    if values.get("allow_state"):  # a call that is shadowed changes the other version's state too
        values.setdefault("shadow", 0.0)
    if values.get("shadow") == 0 and (idle := sorted(_ON_ANSWERS & values.keys())):
        raise InputError(f"The rollout has {idle[0]}, and compares no answers. Add shadow=10%.")
    if _THRESHOLDS & values.keys():  # a version that fails must not pass by agreeing on the rest
        values.setdefault("max_errors", _USUAL_MAX_ERRORS)
    return Plan(text=",".join(f"{name}={text}" for name, text in texts.items()), **values)


def _value(name: str, text: str) -> object:
    if name not in _SETTINGS:
        raise InputError(
            f"A rollout has no setting {quoted([name])}.{did_you_mean(name[:_LONGEST_VALUE], _SETTINGS)} "
            f"It has {', '.join(_SETTINGS)}."
        )
    read, wanted = _SETTINGS[name]
    try:
        if len(text) > _LONGEST_VALUE:
            raise ValueError(text)
        return read(text)
    except ValueError:
        raise InputError(f"The rollout's {name} is {quoted([text])}, and must be {wanted}.") from None
