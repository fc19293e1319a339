"""The ends of a bundle, which were read from the model that it was made from."""

from __future__ import annotations

from sigserve.formats.bundle.model import Bundle
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.recipes.discovery.ends import Ends


def recorded_ends(model: Bundle, signature: Signature) -> Ends:
    return Ends(**vars(model.stored.ends)) if signature.key == DEFAULT_KEY else Ends()
