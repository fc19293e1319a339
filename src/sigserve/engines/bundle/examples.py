"""Parse tf.Example records as TensorFlow's ParseExample does, with its words for a bad one."""

from __future__ import annotations

import base64
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from sigserve.codecs.arrays import Array
from sigserve.errors import InputError
from sigserve.formats.bundle.manifest import Parser, StoredFeature
from sigserve.model import dtypes, shapes
from sigserve.protos.core import Example
from sigserve.text import shorten

# For each type: the list of a Feature that holds it, its name in messages, and NumPy's type.
_LISTS = {
    "float32": ("float_list", "float", np.float32),
    "int64": ("int64_list", "int64", np.int64),
    "string": ("bytes_list", "bytes", object),
}
_TYPE_OF_LIST = {name: dtypes.BY_NAME[dtype].stock_name for dtype, (name, _, _) in _LISTS.items()}
_MOST_PADDED_VALUES = 2**28


class ExampleParser:
    """Turns a vector of records into the tensors that a bundle's builds take."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._defaults = [
            [base64.b64decode(value) if isinstance(value, str) else value for value in feature.default]
            for feature in parser.features
        ]

    def parse(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        records = feeds[self._parser.input]
        if records.ndim != 1:
            raise InputError(
                f"Expected serialized to be a vector, got shape: {shapes.stock_text(records.shape)}"
            )
        examples = [_features_of(record) for record in records]
        tensors: list[Array] = []
        for feature, default in zip(self._parser.features, self._defaults, strict=True):
            # They are read one by one, so that the first fault is the one that is reported.
            rows = (_values_of(example, feature, index) for index, example in enumerate(examples))
            if feature.shape is None:
                tensors += _sparse(feature, [row or () for row in rows])
            elif feature.shape[:1] == [-1]:
                tensors.append(_padded(feature, feature.shape[1:], [row or () for row in rows], default))
            else:
                tensors.append(_dense(feature, feature.shape, rows, default))
        return dict(zip(self._parser.tensors, tensors, strict=True))


def _features_of(record: bytes) -> Any:
    try:
        return Example.FromString(record).features.feature
    except DecodeError as error:
        shown = shorten(record[:1000].decode(errors="backslashreplace"))
        raise InputError(f"Could not parse example input, value: '{shown}'") from error


def _error(feature: StoredFeature, index: int, text: str) -> InputError:
    return InputError(f"Name: <unknown>, Key: {feature.name}, Index: {index}.  {text}")


def _values_of(example: Any, feature: StoredFeature, index: int) -> Sequence[Any] | None:
    """None if the record lacks the feature."""
    stored = example.get(feature.name)
    if stored is None or (kind := stored.WhichOneof("kind")) is None:
        return None
    if kind != _LISTS[feature.dtype][0]:
        found, wanted = _TYPE_OF_LIST[kind], dtypes.BY_NAME[feature.dtype].stock_name
        if feature.shape is None:
            raise _error(
                feature, index, f"Data types don't match. Expected type: {wanted}, Actual type: {found}"
            )
        raise _error(
            feature, index, f"Data types don't match. Data type: {found} but expected type: {wanted}"
        )
    return list(getattr(stored, kind).value)


def _array(feature: StoredFeature, rows: Sequence[Sequence[Any]]) -> Array:
    return np.array([value for row in rows for value in row], _LISTS[feature.dtype][2])


def _sparse(feature: StoredFeature, rows: Sequence[Sequence[Any]]) -> list[Array]:
    places = [(index, place) for index, row in enumerate(rows) for place in range(len(row))]
    size = [len(rows), max(map(len, rows), default=0)]
    return [np.array(places, np.int64).reshape(-1, 2), _array(feature, rows), np.array(size, np.int64)]


def _dense(
    feature: StoredFeature, shape: list[int], rows: Iterable[Sequence[Any] | None], default: Sequence[Any]
) -> Array:
    size, filled = math.prod(shape), []
    for index, row in enumerate(rows):
        if row is None and not default:
            stock_name = dtypes.BY_NAME[feature.dtype].stock_name
            raise InputError(
                f"Name: <unknown>, Feature: {feature.name} (data type: {stock_name}) is required but "
                "could not be found."
            )
        if row is not None and len(row) > size and feature.dtype == "string":
            raise _error(feature, index, "Can't parse serialized Example.")
        if row is not None and len(row) != size:
            counts = f"Values size: {len(row)} but output shape: {shapes.stock_text(shape)}"
            raise _error(
                feature, index, f"Number of {_LISTS[feature.dtype][1]} values != expected.  {counts}"
            )
        filled.append(default if row is None else row)
    return _array(feature, filled).reshape(len(filled), *shape)


def _padded(
    feature: StoredFeature, step: list[int], rows: Sequence[Sequence[Any]], default: Sequence[Any]
) -> Array:
    padded_shape = shapes.stock_text([-1, *step]).replace("-1", "?")
    stride, longest = math.prod(step), max(map(len, rows), default=0)
    for index, row in enumerate(rows):
        if len(row) % stride:
            counts = f"Saw {len(row)} values but output shape is: {padded_shape}"
            name = _LISTS[feature.dtype][1]
            raise _error(
                feature, index, f"Number of {name} values is not a multiple of stride length. {counts}"
            )
    if longest * len(rows) > _MOST_PADDED_VALUES:
        raise InputError(
            f"Padding feature {feature.name} takes over {_MOST_PADDED_VALUES:,} values. Send fewer examples."
        )
    filled = [[*row, *[default[0]] * (longest - len(row))] for row in rows]
    return _array(feature, filled).reshape(len(rows), longest // stride, *step)
