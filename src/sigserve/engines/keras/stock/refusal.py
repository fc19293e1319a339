"""The error for what stock Keras 3 cannot express."""

from __future__ import annotations


class Inexpressible(Exception):
    """`reason` completes a sentence about the layer. Where that is not known yet, a caller adds it."""

    def __init__(self, reason: str, layer: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.layer = reason, layer
