"""Print or save what `sigserve run` computed."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sigserve.cli.console import say
from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.codecs.json import json_output
from sigserve.errors import InputError
from sigserve.model import shapes
from sigserve.probing.draws import Distribution
from sigserve.text import count, one_line, quoted

_SUFFIXES = (".npz", ".npy", ".json")


def statistics(distributions: Mapping[str, Distribution]) -> dict[str, Any]:
    return {
        key: {
            "mean": found.mean,
            "stddev": found.stddev,
            "quantiles": {str(share): value for share, value in found.quantiles.items()},
        }
        for key, found in distributions.items()
    }


def print_readably(results: Mapping[str, Any], samples: int | None) -> None:
    for key, value in results.items():
        if samples:
            shape = shapes.describe(value["mean"].shape)
            say(f"{one_line(key)}: {count(samples, 'sample')} of shape {shape}", "bold")
            rows = {"mean": value["mean"], "standard deviation": value["stddev"]}
            rows |= {f"{100 * float(share):.10g}% quantile": row for share, row in value["quantiles"].items()}
            for label, row in rows.items():
                say(f"  {label:<20}{_text(row, 22)}")
        elif isinstance(value, list):
            say(f"{one_line(key)}: ragged, {count(len(value), 'row')}", "bold")
            say("\n".join(f"  {_nested_text(row)}" for row in value))
        else:
            for name, array in _flat({key: value}):
                say(f"{one_line(name)}: {arrays.dtype_of(array).name} {shapes.describe(array.shape)}", "bold")
                say(f"  {_text(array, 2)}")


def _text(array: Array, indent: int) -> str:
    return np.array2string(
        arrays.plain(array), 110, separator=", ", prefix=" " * indent, formatter={"object": _string_text}
    )


def _string_text(data: Any) -> str:
    text = json_output.text_or_encoded(data)
    return repr(text) if isinstance(text, str) else repr(data)


def _nested_text(row: Any) -> str:
    return f"[{', '.join(map(_nested_text, row))}]" if isinstance(row, list) else _text(row, 2)


def _flat(results: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    for key, value in results.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}/")
        elif isinstance(value, list):
            raise InputError(
                f"Output {quoted([key])} is ragged, which NumPy's files cannot hold. Save as .json."
            )
        else:
            yield prefix + key, value


def to_json(results: Mapping[str, Any]) -> bytes:
    def plain(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: plain(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [plain(item, key) for item in value]
        return json_output.jsonable(value, key)

    return json_output.dumps(plain(dict(results), "")) + b"\n"


def require_writable(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"--output {path} must end in one of {', '.join(_SUFFIXES)}.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Add --overwrite to replace it.")


def save(results: Mapping[str, Any], path: Path) -> None:
    if path.suffix.lower() == ".json":
        write_whole(path, to_json(results))
        return
    # Object arrays would need a pickle.
    flat = {
        name: array.astype(bytes) if array.dtype == object else arrays.plain(array)
        for name, array in _flat(results)
    }
    buffer = io.BytesIO()
    if path.suffix.lower() == ".npy":
        if len(flat) != 1:
            raise InputError(f"A .npy file holds one array, and there are {quoted(flat)}. Save as .npz.")
        np.save(buffer, next(iter(flat.values())))
    else:
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, array in flat.items():
                # A key must not lead out of the folder that the archive is unpacked into.
                file = name.replace("..", "__").lstrip("/")
                with archive.open(f"{file}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    write_whole(path, buffer.getvalue())


def write_whole(path: Path, data: bytes) -> None:
    """Write under another name first, so that no half-written file is ever left at `path`."""
    partial = path.with_name(f".{os.urandom(4).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
