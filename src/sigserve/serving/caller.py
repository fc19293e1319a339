"""What a transport and the life cycle of a request tell each other, beside the request's body."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Callable, Iterable

SAMPLING_METADATA = (b"samples", b"quantiles", b"seed", b"seed_position")
"""A gRPC call that has any of these needs a `Caller`, and takes no fast path."""
REPLAY = b"sigserve-replay"


class Caller:
    """One request's headers on the way in, and the version that took it on the way out.

    A transport makes one only for a replay, if it logs requests, or while `Service.wanted_headers` has any.
    """

    __slots__ = ("_draw", "_header", "served")

    def __init__(self, header: Callable[[bytes], bytes | None]) -> None:
        """`header` gives a header or an item of gRPC metadata, by its name in lower case."""
        self._header = header
        self._draw: float | None = None
        self.served: tuple[str, int] | None = None
        """The model's name and version."""

    def texts(self, headers: Iterable[bytes]) -> dict[str, str]:
        """Those of the headers that were sent."""
        sent = {name: self._header(name) for name in headers}
        return {
            name.decode(): value.decode(errors="replace") for name, value in sent.items() if value is not None
        }

    @property
    def is_replay(self) -> bool:
        """It keeps a request out of the sample of PredictionLog records, and never out of the access log."""
        return self._header(REPLAY) is not None

    def draw(self, header: bytes, salt: bytes) -> float:
        """A number from 0 to 1. It is the same on every server for one value of the header, if it is sent."""
        if self._draw is None:
            if value := (self._header(header) or b"").strip():
                digest = hashlib.blake2b(salt + value, digest_size=6).digest()
                self._draw = int.from_bytes(digest) / 2**48
            else:
                self._draw = random.random()
        return self._draw
