"""Sparse and ragged values, whole and as the dense parts that a graph is fed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.errors import InputError
from sigserve.model.dtypes import DType
from sigserve.model.signature import TensorSpec
from sigserve.text import quoted

Convert = Callable[[Any, DType], Array]


def to_parts(key: str, spec: TensorSpec, value: Any, convert: Convert) -> dict[str, Array]:
    """A ragged value is nested lists; any composite may be an object of its parts."""
    if isinstance(value, Mapping) and value.keys() == spec.parts.keys():
        parts = {name: convert(value[name], part.dtype) for name, part in spec.parts.items()}
        if spec.layout == "sparse":
            _require_consistent(key, parts)
    elif spec.layout == "ragged" and isinstance(value, list | tuple | np.ndarray):
        parts = _from_nested(key, spec, list(value), convert)
    else:
        whole = "nested lists, or " if spec.layout == "ragged" else ""
        raise InputError(
            f"Input {quoted([key])} is {spec.layout}. Give {whole}an object with the keys "
            f"{quoted(spec.parts)}."
        )
    return {f"{key}/{name}": part for name, part in parts.items()}


def _require_consistent(key: str, parts: dict[str, Array]) -> None:
    values, shape = parts["values"], parts["dense_shape"]
    if not values.size:
        parts["indices"] = (
            parts["indices"].reshape(-1, max(shape.size, 1))
            if parts["indices"].size
            else parts["indices"].reshape(0, shape.size)
        )
    indices = parts["indices"]
    if values.ndim != 1 or shape.ndim != 1 or indices.shape != (values.size, shape.size):
        raise InputError(
            f"Sparse input {quoted([key])} needs one row of indices for each value, "
            "with one index for each size in dense_shape."
        )
    if ((indices < 0) | (indices >= shape)).any():
        raise InputError(
            f"Sparse input {quoted([key])} has an index outside its dense_shape, {shape.tolist()}."
        )


def _from_nested(key: str, spec: TensorSpec, rows: list[Any], convert: Convert) -> dict[str, Array]:
    parts = {}
    for name, part in list(spec.parts.items())[1:]:
        if not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
            raise InputError(f"Ragged input {quoted([key])} needs lists nested {len(spec.parts)} deep.")
        parts[name] = np.array([0, *accumulate(map(len, rows))], arrays.numpy_type(part.dtype))
        rows = list(chain.from_iterable(rows))
    values = convert(rows, spec.dtype)
    inner = (spec.parts["values"].shape or (0,))[1:]
    return {"values": values if rows or -1 in inner else values.reshape(0, *inner), **parts}


def stack_rows(key: str, spec: TensorSpec, rows: list[Any], convert: Convert) -> dict[str, Array]:
    """The parts of a batch that was given row by row."""
    if spec.layout != "sparse":
        return to_parts(key, spec, rows, convert)
    pieces = [list(to_parts(key, spec, row, convert).values()) for row in rows]
    if len({tuple(shape.tolist()) for _, _, shape in pieces}) > 1:
        raise InputError(f"The rows of sparse input {quoted([key])} differ in dense_shape.")
    return {
        f"{key}/indices": np.concatenate(
            [np.insert(indices, 0, row, axis=1) for row, (indices, _, _) in enumerate(pieces)]
        ),
        f"{key}/values": np.concatenate([values for _, values, _ in pieces]),
        f"{key}/dense_shape": np.insert(pieces[0][2], 0, len(rows)),
    }


def gather(
    specs: Mapping[str, TensorSpec], dense: Mapping[str, Array], leaf: Callable[[Array, str], Any]
) -> dict[str, Any]:
    """Whole outputs from their parts: nested lists for a ragged one, and an object of parts for the
    others.
    """
    whole: dict[str, Any] = {}
    for key, spec in specs.items():
        if not spec.parts:
            whole[key] = leaf(dense[key], key)
        elif spec.layout == "ragged":
            rows = leaf(dense[f"{key}/values"], key)
            for name in reversed(list(spec.parts)[1:]):
                rows = [rows[start:end] for start, end in pairwise(dense[f"{key}/{name}"].tolist())]
            whole[key] = rows
        else:
            whole[key] = {name: leaf(dense[f"{key}/{name}"], key) for name in spec.parts}
    return whole
