"""Join requests along their first dimension, and cut the results apart again.

The lanes and the fast REST path join only what fits as it is. `--enable_batching` also pads, and has the
stock server's errors for what does not fit.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.errors import Code, InputError

Feeds = Mapping[str, Array]
_MOST_MEASURED_STRINGS = 2**16
_SHORT_STRING = 1024
# Padding small requests to the shape of a long and a wide one must not exhaust memory.
MOST_PADDED_ELEMENTS = 2**28
_ADVICE = (
    "This server was started with --enable_batching, which needs one leading batch dimension on every "
    "input and output."
)


def size_of(feeds: Feeds) -> int:
    """In bytes, and never zero. Of very many strings, only a sample is measured."""
    size = 1
    for value in feeds.values():
        size += value.nbytes
        if value.dtype.hasobject:
            step = 1 + value.size // _MOST_MEASURED_STRINGS
            size += step * sum(map(len, value.flat[::step] if step > 1 else value.flat))
    return size


def layout_of(feeds: Feeds) -> Hashable:
    """What calls have in common when only their number of rows differs.

    The bytes of a call say little beyond that: inputs may be broadcast against each other, and an empty one
    may claim any number of rows. One long string may have every other row padded to its length.
    """
    layout, rows = [], None
    for value in feeds.values():
        shape = value.shape
        if shape:
            rows = rows or shape[0]
            if not value.size or shape[0] != rows:
                return "whole", *(each.shape for each in feeds.values())
        layout.append(shape[1:] if shape else None)
        if value.dtype.hasobject and value.size <= _MOST_MEASURED_STRINGS:
            layout.append(((max(map(len, value.flat)) // _SHORT_STRING).bit_length(),))
    return tuple(layout)


def has_row_shapes(feeds: Feeds, row_shapes: list[tuple[int, ...]]) -> bool:
    """Whether the inputs have rows of these shapes: at least one, and all as many."""
    rows = None
    for value, row_shape in zip(feeds.values(), row_shapes, strict=False):
        shape = value.shape
        if not shape or not shape[0] or shape[1:] != row_shape:
            return False
        rows = rows or shape[0]
        if shape[0] != rows:
            return False
    return True


def join(requests: Sequence[Feeds]) -> Feeds:
    if len(requests) == 1:
        return requests[0]
    return {name: np.concatenate([request[name] for request in requests]) for name in requests[0]}


def have_rows(results: Sequence[Array], rows: int) -> bool:
    """Only results with one row for each row that was fed can be cut."""
    return all(result.shape[:1] == (rows,) for result in results)


def cut(results: Sequence[Array], sizes: Sequence[int]) -> list[list[Array]]:
    """The share of each request, whose rows `sizes` counts. Filler rows at the end are dropped."""
    return [[result[start:end] for result in results] for start, end in pairwise([0, *accumulate(sizes)])]


def cut_evenly(result: Array, requests: int) -> Sequence[Array] | Array:
    """The same for one result, and requests of one size. It takes one step, however many they are."""
    if requests == 1:
        return [result]
    return result.reshape(requests, len(result) // requests, *result.shape[1:])


def _refusal(message: str, code: Code = Code.INVALID_ARGUMENT) -> InputError:
    return InputError(f"{message}\n{_ADVICE}", code)


def count_rows(feeds: Feeds) -> int:
    if not feeds:
        raise _refusal("Batching Run() must have at least one input tensor")
    if any(value.ndim == 0 for value in feeds.values()):
        raise _refusal("Batching Run() input tensors must have at least one dimension")
    sizes = {len(value) for value in feeds.values()}
    if len(sizes) > 1:
        raise _refusal("Batching Run() input tensors must have equal 0th-dimension size")
    return sizes.pop()


def pad(requests: Sequence[Feeds], rows: int) -> list[Feeds]:
    """The requests with rows of one shape, and after them the filler that brings the batch to `rows` rows.

    As upstream, the filler repeats the first row of the last request.
    """
    widest = {}
    for name in requests[0]:
        row_shapes = {request[name].shape[1:] for request in requests}
        widest[name] = tuple(map(max, zip(*row_shapes, strict=True)))
        if len(row_shapes) > 1 and rows * math.prod(widest[name]) > MOST_PADDED_ELEMENTS:
            raise InputError("The padded batch would be too large.")
    padded: list[Feeds] = [{name: _padded(each[name], widest[name]) for name in widest} for each in requests]
    first_name = next(iter(widest))
    if missing := rows - sum(len(request[first_name]) for request in requests):
        padded.append({name: np.repeat(value[:1], missing, axis=0) for name, value in padded[-1].items()})
    return padded


def _padded(piece: Array, inner: tuple[int, ...]) -> Array:
    """As upstream, the filler is the request's own first element, and not zero."""
    if piece.shape[1:] == inner:
        return piece
    if not piece.size:
        raise InputError("Got empty tensor in batch of non-empty tensors.")
    padded = np.empty((len(piece), *inner), piece.dtype)
    padded[...] = piece.ravel()[:1]
    padded[tuple(map(slice, piece.shape))] = piece
    return padded


def require_rows(results: Sequence[Array], rows: int) -> None:
    if any(result.ndim == 0 for result in results):
        raise _refusal("Batched output tensor has 0 dimensions", Code.FAILED_PRECONDITION)
    if not have_rows(results, rows):
        raise _refusal(
            "Batched output tensor's 0th dimension does not equal the sum of the 0th dimension sizes "
            "of the input tensors",
            Code.FAILED_PRECONDITION,
        )


def rejoin(pieces: Sequence[list[Array]]) -> list[Array]:
    """The results of a request that was split over several batches."""
    try:
        return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]
    except ValueError as error:
        raise _refusal(
            f"The parts of a split request gave outputs of different shapes: {error}",
            Code.FAILED_PRECONDITION,
        ) from error
