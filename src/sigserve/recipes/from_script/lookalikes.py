"""Find the scripts that train a model with this one's layers, for a model that no script names."""

from __future__ import annotations

import re

from sigserve.model.model import Model

_LAYER = r"\b(?:Dense|Embedding|LSTM|GRU|SimpleRNN|(?:Separable)?Conv[123]D)\(([^()]{0,80})"
_NUMBER = r"(?<![\w.])[0-9]{1,6}(?![\w.])"
_LITERAL_START = re.compile(r"\s*((units|filters) ?= ?)?[0-9]")
_GATES = {"GRU(": 3, "LSTM(": 4}
"""How many columns of weights these layers have for each unit."""


def hidden_sizes(model: Model) -> frozenset[int]:
    """The widths of its kernels, but for those of its outputs, which scripts often compute."""
    shapes: list[object] = []
    if layers := model.layer_summary():
        shapes = [each["shape"] for each in layers.variables.values()]
    elif model.checkpoint:
        shapes = [each.shape for each in model.checkpoint.tensors.values()]
    outputs = (spec for signature in model.signatures.values() for spec in signature.outputs.values())
    last = {spec.shape[-1] for spec in outputs if spec.shape}
    return frozenset(each[-1] for each in shapes if isinstance(each, tuple | list) and len(each) > 1) - last


def trains_alike(text: str, sizes: frozenset[int]) -> bool:
    """Whether the script fits a model, and has a layer of each of these widths."""
    arguments = re.findall(_LAYER, text) if sizes and ".fit" in text else []
    # A width that is given by name may be any number in the script.
    has_names = not all(map(_LITERAL_START.match, arguments))
    numbers = set(map(int, re.findall(_NUMBER, text if has_names else " ".join(arguments))))
    factors = [1, *(gates for layer, gates in _GATES.items() if layer in text)]
    return bool(arguments) and sizes <= {number * factor for number in numbers for factor in factors}
