"""The row and columnar forms of REST's predict requests and responses."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sigserve.codecs import composite
from sigserve.codecs.arrays import Array
from sigserve.codecs.json import json_long_output, json_output, json_tensor
from sigserve.codecs.json.json_bytes import is_base64
from sigserve.codecs.json.json_document import invalid, shown
from sigserve.codecs.json.json_long import LISTS, LongList, Piece, first_of
from sigserve.errors import InputError
from sigserve.model import shapes
from sigserve.model.signature import Signature, TensorSpec

_SEVERAL = "as multiple input tensors required as per tensorinfo_map"


def signature_name(document: object) -> str:
    """The checks that come before the model is looked up."""
    if type(document) is not dict:
        raise invalid(document, "Is not object")
    name = document.get("signature_name", "")
    if type(name) is not str:
        raise invalid(document, "not formatted correctly. 'signature_name' key must be a string value.")
    return name


def decode(document: dict[str, Any], signature: Signature) -> dict[str, Array]:
    """The arrays for `signature.dense_inputs`."""
    value, by_row = payload(document)
    return _from_rows(value, signature.inputs) if by_row else _from_columns(value, signature)


def payload(document: dict[str, Any]) -> tuple[Any, bool]:
    """The values of a request, and whether they are rows."""
    if "instances" not in document:
        if "inputs" not in document:
            raise InputError("Missing 'inputs' or 'instances' key")
        return document["inputs"], False
    if "inputs" in document:
        raise invalid(
            document, "Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist "
        )
    rows = document["instances"]
    if not isinstance(rows, LISTS):
        raise invalid(document, "Expecting 'instances' to be an list/array")
    if not rows:
        raise invalid(document, "No values in 'instances' array")
    return rows, True


def _is_named(value: object, specs: Mapping[str, TensorSpec]) -> bool:
    """Whether it is an object of inputs by key, and not base64 or the parts of the only input."""
    if type(value) is not dict or is_base64(value):
        return False
    return len(specs) != 1 or not value or value.keys() != next(iter(specs.values())).parts.keys()


def _from_columns(value: Any, signature: Signature) -> dict[str, Array]:
    specs = signature.inputs
    if not _is_named(value, specs):
        if len(specs) != 1:
            raise InputError(f"inputs is a plain value/list, but expecting an object {_SEVERAL}")
        value = dict.fromkeys(specs, value)
    decoded = {}
    for key, spec in specs.items():
        parts = {name: value[f"{key}/{name}"] for name in spec.parts if f"{key}/{name}" in value}
        if key not in value and not parts:
            raise InputError(f"Missing named input: {key} in 'inputs' object.")
        if spec.parts:
            decoded.update(composite.to_parts(key, spec, value.get(key, parts), json_tensor.to_array))
        else:
            decoded[key] = json_tensor.to_array(value[key], spec.dtype)
    return decoded


def _from_rows(rows: list[Any] | LongList, specs: Mapping[str, TensorSpec]) -> dict[str, Array]:
    named = _is_named(first_of(rows), specs)
    if not named and len(specs) != 1:
        raise InputError(f"instances is a plain list, but expecting list of objects {_SEVERAL}")
    if isinstance(rows, LongList):
        return _from_long_rows(rows, specs, named)
    if named and not _have_all_keys(rows, specs):
        return rows_one_by_one(rows, specs, named)
    decoded = {}
    for key, spec in specs.items():
        column = [row[key] for row in rows] if named else rows
        if spec.parts:
            decoded.update(composite.stack_rows(key, spec, column, json_tensor.to_array))
            continue
        try:
            decoded[key] = json_tensor.to_array(column, spec.dtype)
        except InputError:
            return rows_one_by_one(rows, specs, named)
    return decoded


def _have_all_keys(rows: list[Any], specs: Mapping[str, TensorSpec]) -> bool:
    return all(type(row) is dict and row.keys() == specs.keys() for row in rows)


def _from_long_rows(rows: LongList, specs: Mapping[str, TensorSpec], named: bool) -> dict[str, Array]:
    """A piece at a time, so that only the piece with a fault is gone through row by row."""
    builders: dict[str, json_tensor.ArrayBuilder] = {}
    row_shapes: dict[str, tuple[int, ...]] = {}
    start = 0
    for piece in rows.pieces:
        found = _piece_in_bulk(piece, specs, named)
        if found is None or any(found[key].shape[1:] != shape for key, shape in row_shapes.items()):
            columns = _checked_rows(piece.load(), specs, named, start, row_shapes)
            found = {key: _stacked(column) for key, column in columns.items() if column}
        for key, array in found.items():
            if key not in builders:
                row_shapes[key] = array.shape[1:]
                shape = (len(rows), *row_shapes[key])
                builders[key] = json_tensor.ArrayBuilder(shape, specs[key].dtype, rows.text_bytes)
            builders[key].add(array)
        start += piece.length
    decoded = {}
    for key, spec in specs.items():
        if spec.parts:
            column = rows.column(key) if named else rows
            decoded.update(composite.stack_rows(key, spec, column, json_tensor.to_array))
        else:
            decoded[key] = builders[key].array()
    return decoded


def _piece_in_bulk(piece: Piece, specs: Mapping[str, TensorSpec], named: bool) -> dict[str, Array] | None:
    """The dense inputs of some short rows, unless they have a fault."""
    dense = {key: spec.dtype for key, spec in specs.items() if not spec.parts}
    if not named and not dense:
        return {}
    if not named:
        ((key, dtype),) = dense.items()
        if (found := json_tensor.piece_in_bulk(piece, dtype)) is not None:
            return {key: found}
    if piece.text is None:
        return None
    rows = piece.load()
    if named and not _have_all_keys(rows, specs):
        return None
    try:
        return {
            key: json_tensor.to_array([row[key] for row in rows] if named else rows, dtype)
            for key, dtype in dense.items()
        }
    except InputError:
        return None


def rows_one_by_one(rows: list[Any], specs: Mapping[str, TensorSpec], named: bool) -> dict[str, Array]:
    return {key: _stacked(column) for key, column in _checked_rows(rows, specs, named, 0, {}).items()}


def _checked_rows(
    rows: list[Any],
    specs: Mapping[str, TensorSpec],
    named: bool,
    start: int,
    earlier_shapes: Mapping[str, tuple[int, ...]],
) -> dict[str, list[Array]]:
    """The stock algorithm, whose errors name the row. `start` rows came before these."""
    columns: dict[str, list[Array]] = {key: [] for key in specs}
    row_shapes = dict(earlier_shapes)
    for index, row in enumerate(rows, start):
        if named != _is_named(row, specs):
            wanted, got = ("object", "list") if named else ("value/list", "object")
            raise InputError(f"Expecting {wanted} but got {got} at item {index} of input list")
        by_key = row if named else {next(iter(specs)): row}
        for key, value in by_key.items():
            try:
                if key not in specs:
                    raise InputError(f"JSON object: does not have named input: {key}")
                if not specs[key].parts:
                    array = json_tensor.to_array(value, specs[key].dtype)
                    _require_shape(array, row_shapes.setdefault(key, array.shape))
                    columns[key].append(array)
            except InputError as error:
                place = f"{index} key: {key}" if named else index
                raise InputError(
                    f"Failed to process element: {place} of 'instances' list. Error: "
                    f"{error.code.name}: {error.message}"
                ) from error
        if named and row.keys() != specs.keys():
            raise InputError(
                f"Failed to process element: {index} of 'instances' list. JSON object: "
                f"{shown(row)} keys must be equal to: {','.join(sorted(specs))}"
            )
    return columns


def _stacked(rows: list[Array]) -> Array:
    try:
        return rows[0][np.newaxis] if len(rows) == 1 else np.stack(rows)
    except (ValueError, IndexError) as error:
        raise InputError(f"tensor parsing error: {error}") from error


def _require_shape(row: Array, shape: tuple[int, ...]) -> None:
    if row.size != math.prod(shape):
        raise InputError(f"Expecting tensor size: {math.prod(shape)} but got: {row.size}")
    if row.shape != shape:
        raise InputError(
            f"Expecting shape {shapes.stock_text(shape)} but got: {shapes.stock_text(row.shape)}"
        )


def encode(outputs: Mapping[str, Array], signature: Signature | None, by_row: bool) -> bytes:
    if not outputs:
        raise InputError("Cannot convert empty tensor map to JSON")
    is_long = json_long_output.is_long(outputs.values())
    jsonable = json_long_output.jsonable if is_long else json_output.jsonable
    if signature is None or signature.is_dense:
        values = {key: jsonable(array, key) for key, array in outputs.items()}
    else:
        values = composite.gather(signature.outputs, outputs, jsonable)
    if by_row:
        _require_equal_rows(values)
    if len(values) == 1:
        (answer,) = values.values()
    elif by_row:
        rows = (dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True))
        answer = rows if is_long else list(rows)
    else:
        answer = values
    dumps = json_long_output.dumps if is_long else json_output.dumps
    return dumps({"predictions" if by_row else "outputs": answer})


def encode_each(results: Sequence[Array], signature: Signature, by_row: bool, count: int) -> list[bytes]:
    """As `encode`, for `count` short requests of one size that were joined."""
    outputs = dict(zip(signature.dense_outputs, results, strict=True))
    if count == 1:
        return [encode(outputs, signature, by_row)]
    values = {key: json_output.jsonable(array, key) for key, array in outputs.items()}
    total = len(results[0])
    shares = [slice(start, start + total // count) for start in range(0, total, total // count)]
    if len(values) == 1:
        (whole,) = values.values()
        answers = [whole[share] for share in shares]
    elif by_row:
        rows = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
        answers = [rows[share] for share in shares]
    else:
        answers = [{key: value[share] for key, value in values.items()} for share in shares]
    name = "predictions" if by_row else "outputs"
    return [json_output.dumps({name: answer}) for answer in answers]


def _require_equal_rows(values: Mapping[str, Any]) -> None:
    expected = None
    for key, value in values.items():
        if not isinstance(value, list | np.ndarray):
            raise InputError(f"Tensor name: {key} has no shape information ")
        if expected is not None and len(value) != expected:
            raise InputError(
                f"Tensor name: {key} has inconsistent batch size: {len(value)} expecting: {expected}"
            )
        expected = len(value)
