"""The ends of a model that was saved as Keras layers, which has no graph until it is built."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from sigserve.formats.keras import topology
from sigserve.formats.keras.catalog import MODELS
from sigserve.formats.keras.lambdas.inference import MISFITS
from sigserve.formats.keras.model import KerasModel
from sigserve.formats.keras.topology import Entry
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.recipes.discovery.ends import Ending, Ends

_ENDINGS: dict[str, Ending] = {
    "softmax": "softmax",
    "softmax_v2": "softmax",
    "sigmoid": "sigmoid",
    "hard_sigmoid": "sigmoid",
    "log_softmax": "log_softmax",
    "linear": "linear",
}
_RESHAPES = ("Reshape", "Flatten", "Dropout")
# These leave the range of the input as it is. Augmentation does nothing outside training.
_KEEPS_RANGE = re.compile(
    r"InputLayer|Resizing|CenterCrop|Cropping2D|Reshape|Flatten|Permute|Random\w+|GetItem|Stack"
)
_MOVES = re.compile(r"getitem|strided_slice|StridedSlice|cast|Cast")
_NUMBER = r"(\d+\.?\d*(?:e-?\d+)?)"


def layer_ends(model: Model, signature: Signature) -> Ends | None:
    """None if the layers are not known, as with `--builder`."""
    if not isinstance(model, KerasModel) or not model.source.config or model.interpretation.choices.builder:
        return None
    try:
        endings = {} if model.ends_at_layer else dict(_endings(model.source.config, signature))
        ends = Ends(endings=endings, is_keras=True)
        return _with_start(ends, model) if len(signature.inputs) == 1 and not model.starts_at_layer else ends
    except (*MISFITS, RecursionError):  # the doctor reports a malformed architecture
        return None


def _in_order(entry: Entry) -> list[Entry]:
    """Keras lists a layer after all that it reads."""
    if entry["class_name"] not in MODELS:
        return [entry]
    return [inner for layer in topology.layers_of(entry) for inner in _in_order(layer)]


def _endings(config: Entry, signature: Signature) -> Iterator[tuple[str, Ending]]:
    by_name = {topology.name_of(layer): layer for layer in topology.layers_of(config)}
    for key in signature.outputs:
        producer = config if len(signature.outputs) == 1 else by_name.get(key)
        layers = _in_order(producer) if producer else []
        last = next((layer for layer in reversed(layers) if layer["class_name"] not in _RESHAPES), None)
        if last and (ending := _ending(last)):
            yield key, ending


def _ending(layer: Entry) -> Ending | None:
    kind = layer["class_name"]
    if kind == "Softmax":
        return "softmax"
    activation = layer["config"].get("activation")
    if kind in ("Dense", "Conv2D", "Conv1D", "Activation") and isinstance(activation, str):
        # An Activation("linear") only casts what came before.
        return None if (kind, activation) == ("Activation", "linear") else _ENDINGS.get(activation)
    return None


def _with_start(ends: Ends, model: KerasModel) -> Ends:
    layers = _in_order(model.source.config or {})
    first = next((layer for layer in layers if not _keeps_range(layer)), None)
    if first is None:
        return ends
    kind, settings = first["class_name"], first["config"]
    if kind == "Embedding":
        return replace(
            ends, embedding_rows=int(settings["input_dim"]), masks_zero=bool(settings.get("mask_zero"))
        )
    if kind == "Rescaling" and isinstance(settings["scale"], int | float):
        return replace(ends, factor=settings["scale"])
    if kind == "Lambda":
        texts = [each.expression for each in model.layer_summary().lambdas if each.layer == settings["name"]]
        divisor = re.search(rf"/ {_NUMBER}", "".join(texts))
        return replace(ends, factor=1 / float(divisor[1])) if divisor and float(divisor[1]) else ends
    # An op as a layer, such as `preprocess_input` leaves, has its constant among its arguments.
    numbers = list(_floats([first.get("inbound_nodes"), settings.get("constants")]))
    operation = _operation(first).lower()
    if numbers and min(numbers) > 0 and re.search("truediv|realdiv", operation):
        return replace(ends, factor=1 / min(numbers))
    if numbers and re.search(r"add(v2)?$|subtract$|sub$", operation):
        return replace(ends, subtracted=max(map(abs, numbers)))
    return ends


def _operation(layer: Entry) -> str:
    settings = layer["config"]
    return str(settings.get("function") or settings.get("node_def", {}).get("op") or layer["class_name"])


def _keeps_range(layer: Entry) -> bool:
    kind = layer["class_name"]
    return bool(_KEEPS_RANGE.fullmatch(kind) or (kind != "Lambda" and _MOVES.search(_operation(layer))))


def _floats(value: object) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _floats(item)
