"""When a call is sent again, and after how long."""

from __future__ import annotations

import random
from enum import Enum, auto

from sigserve.errors import Code, ModelError

LONGEST_RETRY_AFTER = 300.0
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 10.0


class Fate(Enum):
    """What is known of a call that got no answer from the model."""

    UNSENT = auto()
    """No connection could be made."""
    REFUSED = auto()
    """The server said that it did not run it, and when to come back."""
    TURNED_AWAY = auto()
    """It was answered as unavailable. A proxy may say that of a call that has run."""
    LOST = auto()
    """The connection broke, so it may have run."""


class Unavailable(ModelError):
    """A failure that may pass."""

    def __init__(self, message: str, fate: Fate, retry_after: float = 0) -> None:
        super().__init__(message, Code.UNAVAILABLE)
        self.fate, self.retry_after = fate, retry_after


def may_repeat(fate: Fate, has_state: bool | None) -> bool:
    """A call that runs twice changes a model's state twice. `has_state` is None if that is not known."""
    if fate is Fate.LOST:
        return has_state is False
    return fate is not Fate.TURNED_AWAY or not has_state


def seconds_before(retry: int, retry_after: float) -> float:
    """Retries count from 0. The jitter keeps callers that were refused together from returning together."""
    longest = min(_FIRST_WAIT * 2 ** min(retry, 16), _LONGEST_WAIT)
    return max(retry_after, longest / 2) + random.uniform(0, longest / 2)
