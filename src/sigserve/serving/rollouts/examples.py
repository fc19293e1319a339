"""A request and its answers as JSON text, short enough to keep. It is callers' data."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Mapping

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.text import shorten

MOST_VALUES = 256
_MOST_TENSORS = 64
_LONGEST_STRING = 300


def of_difference(key: str, inputs: Mapping[str, Array], old: Array, new: Array, start: int) -> str:
    """`start` is where in the flat outputs to begin, should they be too long to show whole."""
    return json.dumps(_request(key, inputs) | {"old": _shown(old, start), "new": _shown(new, start)})


def of_error(key: str, inputs: Mapping[str, Array], message: str) -> str:
    return json.dumps(_request(key, inputs) | {"error": shorten(message, 1000)})


def _request(key: str, inputs: Mapping[str, Array]) -> dict[str, object]:
    shown = {name: _shown(value) for name, value in list(inputs.items())[:_MOST_TENSORS]}
    return {"signature_name": key, "inputs": shown}


def _shown(value: Array, start: int = 0) -> object:
    """Nested lists, as in a request. A long tensor becomes its shape and some of its values."""
    plain = arrays.plain(value)
    if plain.size <= MOST_VALUES:
        return _as_json(plain)
    values = _as_json(plain.flat[start : start + MOST_VALUES])
    return {"shape": plain.shape, "from": start, "values": values}


def _as_json(value: object) -> object:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.ndarray):
        return list(map(_as_json, value))
    if isinstance(value, bytes):
        return _text(value)
    if isinstance(value, np.floating | float):
        return float(str(value)) if math.isfinite(value) else json.dumps(float(value))
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    return value if isinstance(value, int | None) else shorten(str(value), _LONGEST_STRING)


def _text(value: bytes) -> object:
    try:
        return shorten(value.decode(), _LONGEST_STRING)
    except UnicodeDecodeError:
        encoded = {"b64": base64.b64encode(value[:_LONGEST_STRING]).decode()}
        return encoded if len(value) <= _LONGEST_STRING else encoded | {"of_bytes": len(value)}
