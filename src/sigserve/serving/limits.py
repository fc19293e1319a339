"""What a caller may ask of a server. Beyond each limit comes a quick refusal."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from sigserve.errors import InputError
from sigserve.system import machine
from sigserve.text import did_you_mean, quoted

STOCK_BODY_BYTES = 2**31 - 1
_HIGHEST = {"body_bytes": STOCK_BODY_BYTES, "header_bytes": 2**24, "json_depth": 500, "connections": 2**30}


@dataclass(frozen=True)
class Limits:
    """The limits of one worker."""

    body_bytes: int = 256 * 2**20
    inflated_bytes: int = 100 * 2**20
    header_bytes: int = 2**16
    json_depth: int = 100
    tensor_elements: int = 2**27
    """How many elements the shape of a gRPC tensor may claim beyond those that were sent."""
    strings: int = 2**21
    """In a REST body, and examples likewise. Each takes many times the memory of a short text."""
    samples: int = 100_000
    """The draws that one request may ask for."""
    drawn_values: int = 2**24
    """Those draws times the numbers in the request's outputs. Each takes 16 bytes while it is summarised."""
    connections: int = 10_000
    queue_length: int = 1024
    """Requests that wait for one signature of one version."""
    queue_seconds: int = 2
    """How long those requests may be expected to take."""
    buffered_bytes: int = 2 * 2**30
    """Of all bodies that are arriving, and again of all inputs that wait for a model."""
    stalled_seconds: int = 60
    """For the headers to arrive, and between any two pieces of a body or of a response."""
    idle_seconds: int = 600
    sequences: int = 10_000
    """Those that are open. This limit and the next are for all workers together."""
    sequence_bytes: int = 2**30
    sequence_seconds: int = 600
    """Between two requests of a sequence."""


def adjusted(limits: Limits, settings: Iterable[str]) -> Limits:
    """Each setting is `name=value`."""
    known = [field.name for field in dataclasses.fields(Limits)]
    seen = set()
    for setting in settings:
        written, equals, text = setting.partition("=")
        name = written.strip().replace("-", "_")
        if not equals or name not in known:
            hint = did_you_mean(name, known) if equals else ""
            raise InputError(
                f"{quoted([setting])} is not LIMIT=VALUE with one of the limits {quoted(known, 30)}.{hint}"
            )
        if name in seen:
            raise InputError(f"The limit {name} is given more than once. Give it once.")
        seen.add(name)
        try:
            value = machine.parse_size(text) if name.endswith("_bytes") else int(text)
        except ValueError as error:
            wanted = "a size such as 64MB" if name.endswith("_bytes") else "a whole number"
            raise InputError(f"The limit {name} takes {wanted}, and not {quoted([text])}.") from error
        is_amount = name.endswith(("_bytes", "_elements", "_values", "strings"))
        highest = _HIGHEST.get(name, 2**62 if is_amount else 2 * 10**6)
        if not 1 <= value <= highest:
            raise InputError(f"The limit {name} must be from 1 to {highest:,}.")
        limits = dataclasses.replace(limits, **{name: value})
    return limits
