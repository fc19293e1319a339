"""The row and columnar forms of REST's predict requests and responses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from sigserve.codecs import composite, json_output, json_tensor
from sigserve.codecs.arrays import Array
from sigserve.codecs.json_bytes import is_base64
from sigserve.codecs.json_document import invalid, shown
from sigserve.errors import InputError
from sigserve.model import shapes
from sigserve.model.signature import Signature, TensorSpec

_SEVERAL = "as multiple input tensors required as per tensorinfo_map"


def signature_name(document: Any) -> str:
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
    if type(rows) is not list:
        raise invalid(document, "Expecting 'instances' to be an list/array")
    if not rows:
        raise invalid(document, "No values in 'instances' array")
    return rows, True


def _is_named(value: Any, specs: Mapping[str, TensorSpec]) -> bool:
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


def _from_rows(rows: list[Any], specs: Mapping[str, TensorSpec]) -> dict[str, Array]:
    named = _is_named(rows[0], specs)
    if not named and len(specs) != 1:
        raise InputError(f"instances is a plain list, but expecting list of objects {_SEVERAL}")
    if named and not all(type(row) is dict and row.keys() == specs.keys() for row in rows):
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


def rows_one_by_one(rows: list[Any], specs: Mapping[str, TensorSpec], named: bool) -> dict[str, Array]:
    """The stock algorithm, whose errors name the row."""
    columns: dict[str, list[Array]] = {key: [] for key in specs}
    for index, row in enumerate(rows):
        if named != _is_named(row, specs):
            wanted, got = ("object", "list") if named else ("value/list", "object")
            raise InputError(f"Expecting {wanted} but got {got} at item {index} of input list")
        for key, value in row.items() if named else [(next(iter(specs)), row)]:
            try:
                if key not in specs:
                    raise InputError(f"JSON object: does not have named input: {key}")
                if not specs[key].parts:
                    _append_row(columns[key], json_tensor.carefully(value, specs[key].dtype))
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
    try:
        return {key: np.stack(column) for key, column in columns.items()}
    except (ValueError, IndexError) as error:
        raise InputError(f"tensor parsing error: {error}") from error


def _append_row(column: list[Array], row: Array) -> None:
    if column and row.size != column[0].size:
        raise InputError(f"Expecting tensor size: {column[0].size} but got: {row.size}")
    if column and row.shape != column[0].shape:
        raise InputError(
            f"Expecting shape {shapes.stock_text(column[0].shape)} but got: {shapes.stock_text(row.shape)}"
        )
    column.append(row)


def encode(outputs: Mapping[str, Array], signature: Signature | None, by_row: bool) -> bytes:
    if not outputs:
        raise InputError("Cannot convert empty tensor map to JSON")
    if signature is None or signature.is_dense:
        values = {key: json_output.jsonable(array, key) for key, array in outputs.items()}
    else:
        values = composite.gather(signature.outputs, outputs, json_output.jsonable)
    if by_row:
        _require_equal_rows(values)
    if len(values) == 1:
        (answer,) = values.values()
    else:
        answer = (
            [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
            if by_row
            else values
        )
    return json_output.dumps({"predictions" if by_row else "outputs": answer})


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
