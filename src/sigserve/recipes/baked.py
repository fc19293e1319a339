"""What a signature named `recipe` takes, where its steps are in a graph and only the signature is known."""

from __future__ import annotations

from sigserve.model import dtypes
from sigserve.model.signature import Signature
from sigserve.recipes.discovery import RawKind
from sigserve.recipes.steps.tables import ROW


def baked_input(signature: Signature) -> RawKind | None:
    """None if it takes no raw input, and so is a signature like any other."""
    if not signature.is_dense or not signature.inputs:
        return None
    (key, spec), *others = signature.inputs.items()
    is_cells = all(
        len(each.shape or ()) == 1 and each.dtype.name in ("string", "float64")
        for each in signature.inputs.values()
    )
    if not others and spec.dtype is dtypes.STRING and is_cells and key in ("image", "text"):
        return "image" if key == "image" else "text"
    return "table" if is_cells or (not others and key == ROW) else None
