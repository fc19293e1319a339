"""Find out, by trying it, where a converted file treats bad input otherwise than TensorFlow does."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sigserve.analysis import nan_order
from sigserve.codecs.arrays import Array
from sigserve.engines.conversion.outcome import Difference, original_name
from sigserve.engines.engine import Frozen
from sigserve.model.graph import Graph
from sigserve.probing import variations
from sigserve.proving.conversion.cases import Case, Cases, Values
from sigserve.proving.conversion.judge import Judge
from sigserve.proving.conversion.stock_runtimes import Failure, StockFile
from sigserve.text import count, quoted

_MOST_INPUTS = 32
_FAR = 1_000_000
_WRONG_SHAPE = "a wrong shape"
_ANY_NUMBER = {-1: "a negative value or index (-1)", _FAR: f"a value or index out of range ({_FAR:,})"}


@dataclass(frozen=True)
class Departure:
    """One way in which the file and TensorFlow treat bad input differently."""

    text: str
    is_silent: bool
    """Whether the file gives an answer that TensorFlow does not give. If not, it fails."""


class _BadRequest(NamedTuple):
    """What is wrong with a request, and the input in which that is."""

    what: str
    key: str
    inputs: Values


def departures(
    cases: Cases, file: StockFile, judge: Judge, outside: Sequence[Case], is_exact: bool
) -> list[Departure]:
    """`outside` has the made-up requests that the proof found to be bad input. Unless the file `is_exact`,
    its numbers may differ from TensorFlow's on any input.
    """
    compare = functools.partial(_compare, file, judge, is_exact)
    requests = list(_bad_requests(cases))
    answers = cases.answers_apart([request.inputs for request in requests])
    keys_by_finding: dict[tuple[str, Departure], list[str]] = {}
    for (what, key, inputs), expected in zip(requests, answers, strict=True):
        if found := compare(inputs, expected, is_valid_shape=what != _WRONG_SHAPE):
            keys_by_finding.setdefault((what, found), []).append(key)
    listed = []
    for (what, found), keys in keys_by_finding.items():
        place = f" in {quoted(dict.fromkeys(keys))}" if any(keys) else ""
        listed.append(Departure(f"Given {what}{place}, {found.text}.", found.is_silent))
    first_of_each: dict[Departure, Case] = {}
    for case in outside:
        if found := compare(case.inputs, case.expected, is_valid_shape=True):
            first_of_each.setdefault(found, case)
    for found, case in first_of_each.items():
        listed.append(Departure(f"Given {case.describe()}, {found.text}.", found.is_silent))
    return listed


def from_converter(differences: Sequence[Difference]) -> list[Departure]:
    """What the converter knows of, once for each kind of op."""
    by_op: dict[tuple[str, bool], list[Difference]] = {}
    for difference in dict.fromkeys(differences):
        by_op.setdefault((difference.op, difference.is_silent), []).append(difference)
    listed = []
    for first, *others in by_op.values():
        more = f" Likewise at {count(len(others), f'more {first.op} node')}." if others else ""
        listed.append(Departure(first.text + more, first.is_silent))
    return listed


def from_graph(frozen: Frozen) -> list[Departure]:
    """What a few requests may fail to show."""
    node = nan_order.first_picking(Graph(frozen.graph), frozen.inputs, frozen.outputs)
    if node is None:
        return []
    place = f"{node.op} at {quoted([original_name(node.name)])}"
    return [Departure(f"If a NaN reaches {place}, the file may pick another value than TensorFlow.", True)]


def _compare(
    file: StockFile,
    judge: Judge,
    is_exact: bool,
    inputs: Values,
    expected: Values | None,
    is_valid_shape: bool,
) -> Departure | None:
    try:
        found = file(inputs)
    except Failure as error:
        if error.is_crash:
            return Departure(f"the file {error.message}", is_silent=False)
        if expected is not None and is_valid_shape:
            return Departure("TensorFlow answers, and the file refuses", is_silent=False)
        return None
    if expected is None:
        is_empty = not any(value.size for value in found.values())
        return None if is_empty else Departure("TensorFlow refuses, and the file answers", is_silent=True)
    case = Case(inputs, expected, "wide")
    if any(_hides_nan(expected[key], found[key]) for key in judge.keys):
        return Departure("TensorFlow gives NaN or infinity, and the file gives numbers", is_silent=True)
    if any(_hides_nan(found[key], expected[key]) for key in judge.keys):
        return Departure("TensorFlow gives numbers, and the file gives NaN or infinity", is_silent=True)
    if not is_exact or not judge.complaint(case, found):
        return None
    if judge.is_rounding(case, found) or judge.is_tie(case, found):
        return None
    return Departure("the file gives another answer than TensorFlow", is_silent=True)


def _hides_nan(one: Array, other: Array) -> bool:
    """Whether `other` has a number where `one` has none."""
    if one.dtype.kind != "f" or one.shape != other.shape:
        return False
    return bool((np.isfinite(other) & ~np.isfinite(one)).any())


def _bad_requests(cases: Cases) -> Iterator[_BadRequest]:
    example, specs = cases.example.inputs, cases.signature.dense_inputs
    # Integers come first, as the likeliest to be indices.
    keys = sorted(example, key=lambda key: example[key].dtype.kind == "f")[:_MOST_INPUTS]
    for key in keys:
        value = example[key]
        for what, element in _bad_elements(value):
            yield _BadRequest(what, key, variations.spiked(example, key, element, 0))
        if value.dtype.kind == "f":
            for number, inputs in variations.non_finite(example, key, cases.prober.random):
                yield _BadRequest("NaN" if math.isnan(number) else "infinity", key, inputs)
        if value.dtype.kind in "fiu":
            yield _BadRequest("nothing but zeros", key, {**example, key: np.zeros_like(value)})
        if (declared := specs[key].shape) and declared[-1] > 0:
            yield _BadRequest(_WRONG_SHAPE, key, {**example, key: np.concatenate([value, value], axis=-1)})
    if cases.signature.is_dense and example and all((specs[key].shape or (0,))[0] < 0 for key in example):
        yield _BadRequest("a batch of no rows", "", {key: value[:0] for key, value in example.items()})


def _bad_elements(value: Array) -> Iterator[tuple[str, bytes | int]]:
    if not value.size:
        return
    if value.dtype.kind == "O":
        yield "an empty string", b""
        yield "an unknown word", "unknöwn".encode()
        yield "bytes that are not UTF-8", b"\xff"
    elif value.dtype.kind == "f":
        yield from ((what, n) for n, what in _ANY_NUMBER.items() if n != _FAR or value.itemsize > 2)
    elif value.dtype.kind in "iu":
        limits = np.iinfo(value.dtype)
        yield from ((what, n) for n, what in _ANY_NUMBER.items() if limits.min <= n <= limits.max)
