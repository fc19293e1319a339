"""The model's answers as Arrow columns, in the order of the rows."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.errors import ModelError
from sigserve.model.signature import Signature, TensorSpec
from sigserve.probing.draws import summarised_keys
from sigserve.scoring.calling import Answer
from sigserve.scoring.plan import Plan, output_name
from sigserve.scoring.writers import arrow_types
from sigserve.text import quoted

REASON = "reject_reason"


def output_rows(
    plan: Plan,
    size: int,
    kept: Mapping[str, pa.Array],
    answers: Sequence[Answer],
    faults: Mapping[int, str],
    unscored: Mapping[int, str],
) -> pa.RecordBatch:
    """The kept columns and the results of a chunk. The `unscored` rows are no rejects, and stay in place."""
    reasons = {**unscored, **faults}
    shown = np.delete(np.arange(size), [] if plan.keeps_rejects else list(faults))
    columns = {name: column.take(shown) if len(shown) < size else column for name, column in kept.items()}
    results = _output_columns(plan, _written(plan, answers), answers)
    if len(shown) > size - len(reasons):
        is_blank = np.isin(shown, list(reasons))
        places = pa.array(np.cumsum(~is_blank) - 1, mask=is_blank)
        results = {name: column.take(places) for name, column in results.items()}
    if not answers and len(shown):  # the types of a column without values are mere guesses
        results = {name: _blank(column, plan) for name, column in results.items()}
    columns |= results
    if plan.keeps_rejects:
        name = REASON
        while name in columns:
            name += "_"
        texts = [reasons.get(row) for row in range(size)] if reasons else [None] * size
        columns[name] = pa.array(texts, pa.string())
    return pa.record_batch(columns)


def _written(plan: Plan, answers: Sequence[Answer]) -> Signature:
    """What a hook returns is known only once it has."""
    if not plan.postprocessing:
        return plan.route.written
    returned = answers[0].outputs if answers else {}
    if other := next((each.outputs for each in answers if each.outputs.keys() != returned.keys()), None):
        raise ModelError(
            f"postprocess returned {quoted(returned)} for some rows, and {quoted(other)} for others. "
            "Return the same keys for all."
        )
    outputs = {key: TensorSpec("", arrays.dtype_of(array), None) for key, array in returned.items()}
    return dataclasses.replace(plan.route.written, outputs=outputs)


def _blank(column: pa.Array, plan: Plan) -> pa.Array:
    specs = plan.route.written.outputs.values()
    is_known = all(spec.shape and -1 not in spec.shape[1:] for spec in specs) and not plan.choices.samples
    return column if is_known else pa.nulls(len(column))


def _output_columns(plan: Plan, signature: Signature, answers: Sequence[Answer]) -> dict[str, pa.Array]:
    columns = {}
    for key, name, spec in _outputs(plan, signature):
        alike = defaultdict(list)
        for answer in answers:
            alike[answer.outputs[key].shape[1:]].append(answer)
        runs = list(alike.values())
        pieces = [_column(np.concatenate([answer.outputs[key] for answer in run]), spec) for run in runs]
        column = arrow_types.concatenate(pieces or [_column(_no_rows(spec), spec)])
        if runs:
            order = np.concatenate([answer.rows for run in runs for answer in run])
            if (np.diff(order) < 0).any():
                column = column.take(np.argsort(order))
        columns[name] = column
    return columns


def _outputs(plan: Plan, signature: Signature) -> Iterator[tuple[str, str, TensorSpec]]:
    """Each column's key in an answer, its name, and what it holds."""
    for key, spec in signature.outputs.items():
        name = output_name(key, plan.kept)
        if plan.choices.samples:
            if key in summarised_keys(signature):
                yield from (
                    (f"{key}_{suffix}", f"{name}_{suffix}", spec) for suffix in plan.choices.sampling.suffixes
                )
        elif spec.parts and spec.layout != "ragged":
            for part, inner in spec.parts.items():
                rank = 2 if part == "indices" else 1
                yield f"{key}/{part}", f"{name}/{part}", TensorSpec("", inner.dtype, (-1,) * rank, "sparse")
        else:
            yield key, name, spec


def _no_rows(spec: TensorSpec) -> Array:
    shape = () if spec.layout == "ragged" else [abs(size) for size in spec.shape or ()]
    return np.empty((0, *shape), arrays.numpy_type(spec.dtype))


def _column(values: Array, spec: TensorSpec) -> pa.Array:
    if spec.layout == "ragged":
        return _ragged(values.tolist(), spec)
    declared = spec.shape if spec.shape and len(spec.shape) == values.ndim - 1 else ()
    first = 1 if spec.layout == "sparse" else 2  # axis 1 is the batch, with one row in it
    varying = [axis for axis, size in enumerate(declared, 1) if size == -1 and axis >= first]
    values = arrays.plain(values)
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], -1)
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    if values.dtype == object:
        flat = _as_text(pa.array(values.ravel(), pa.binary()), pa.string())
    else:
        flat = pa.array(values.ravel())
    return arrow_types.nest(flat, values.shape, varying)


def _as_text(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Bytes stay bytes unless all of them are UTF-8."""
    with contextlib.suppress(pa.ArrowInvalid):
        return column.cast(kind)
    return column


def _ragged(rows: list[Any], spec: TensorSpec) -> pa.Array:
    is_string = spec.dtype.kind == "string"
    plain = arrays.plain(np.empty(0, arrays.numpy_type(spec.dtype))).dtype
    try:
        stored = pa.binary() if is_string else pa.from_numpy_dtype(plain)
        text = pa.string()
        for _ in range(len(spec.parts) - 1 + len((spec.parts["values"].shape or (0,))[1:])):
            stored, text = pa.list_(stored), pa.list_(text)
        column = pa.array(rows, stored)
    except (pa.ArrowException, TypeError):
        return arrow_types.to_arrow(rows)
    wrapped = _as_text(column, text) if is_string else column
    return pa.FixedSizeListArray.from_arrays(wrapped, 1)
