"""TensorFlow's own words for a bad request, from the messages that were recorded with the bundle."""

from __future__ import annotations

import math
from collections.abc import Sequence
from string import Template

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.bundle.builds import fits
from sigserve.formats.bundle.manifest import IndexRange, Program
from sigserve.model import shapes
from sigserve.text import one_line, shorten


def sizes_of(values: Sequence[Array], index: int) -> dict[str, int]:
    """What the message of a `ShapeError` may name: the sizes of one input, and the rows of the others."""
    rows = next((len(each) for at, each in enumerate(values) if at != index and each.ndim), 1)
    leading = math.prod(values[index].shape[:-1])  # the rows of a dense layer over a sequence
    sizes = {f"axis{axis}": size for axis, size in enumerate(values[index].shape)}
    return {"rows": rows, "size": values[index].size, "leading": leading, **sizes}


def place_of(value: Array, flat: int) -> dict[str, object]:
    """What the messages of an `IndexRange` may name."""
    place = np.unravel_index(flat, value.shape)
    return {"place": ",".join(map(str, place)), "flat": flat, "value": int(value.flat[flat])}


def shape_error(program: Program, values: Sequence[Array], names: Sequence[str]) -> str:
    """Empty if some build takes these shapes. `names` says how to call each input."""
    if any(all(map(fits, (value.shape for value in values), build.shapes)) for build in program.builds):
        return ""
    usual = program.builds[0].shapes
    index = next(index for index, value in enumerate(values) if not fits(value.shape, usual[index]))
    shape, wanted = values[index].shape, usual[index]
    complaint = (
        f"{names[index]} has shape {shapes.describe(shape)}, but the model takes {shapes.describe(wanted)}."
    )
    if len(shape) == len(wanted) and len(set(_rows(program, values).values())) > 1:
        return complaint  # the words were recorded for one fault at a time
    return _recorded(program, values, index, wanted, complaint) or complaint


def _rows(program: Program, values: Sequence[Array]) -> dict[int, int]:
    """By the number of each input that takes any."""
    usual = program.builds[0].shapes
    return {at: len(value) for at, value in enumerate(values) if value.ndim and -1 in usual[at][:1]}


def rows_error(program: Program, values: Sequence[Array], names: Sequence[str]) -> str:
    """For a request that could not be answered. Empty unless one input has other rows than the rest."""
    usual, rows = program.builds[0].shapes, _rows(program, values)
    for index in rows:
        others = {count for at, count in rows.items() if at != index}
        if len(others) != 1 or rows[index] in others:
            continue
        complaint = f"{names[index]} has {rows[index]:,} rows, and the other inputs have {min(others):,}."
        if min(others) > 1 and (
            message := _recorded(program, values, index, [*others, *usual[index][1:]], complaint)
        ):
            return message
    return ""


def wrong_axes(shape: Sequence[int], wanted: Sequence[int]) -> list[int]:
    """None are listed for another rank."""
    pairs = zip(shape, wanted, strict=True) if len(shape) == len(wanted) else ()
    return [axis for axis, (size, right) in enumerate(pairs) if right not in (-1, size)]


def kind_of_size(shape: Sequence[int], wanted: Sequence[int]) -> str:
    """A size of one may be broadcast, and a multiple may be taken for groups, so those get other words."""
    axes = wrong_axes(shape, wanted)
    if any(shape[axis] == 1 for axis in axes):
        return "one"
    is_multiple = any(wanted[axis] > 1 and shape[axis] % wanted[axis] == 0 for axis in axes)
    return "multiple" if is_multiple else "other"


def _recorded(
    program: Program, values: Sequence[Array], index: int, wanted: Sequence[int], complaint: str
) -> str:
    shape = values[index].shape
    fault = (index, len(shape), wrong_axes(shape, wanted))
    for each in () if 0 in shape else program.shape_errors:
        axes = [] if each.axis is None else [each.axis, *each.more_axes]
        if (each.input, each.rank, axes) == fault and each.size in ("", kind_of_size(shape, wanted)):
            return Template(each.message).safe_substitute(sizes_of(values, index), complaint=complaint)
    return ""


def engine_error(error: Exception) -> str:
    """For a failure that no recorded message fits."""
    message = one_line(shorten(str(error), 600))
    # Only TensorFlow's manner of naming a node ends so.
    return message if message.endswith("}}]]") else f"The model cannot run on these inputs: {message}"


def index_error(ranges: Sequence[IndexRange], values: Sequence[Array]) -> str:
    """Empty if no value is known to be out of range."""
    for each in ranges:
        value = values[each.input]
        if each.column is not None:
            if value.ndim != 2 or each.column >= value.shape[1]:
                continue
            value = value[:, each.column]
        # A float is cut to a whole number, so -0.5 is in range.
        is_outside = (value >= each.size) | ((value <= -1) & bool(each.below))
        if (found := np.flatnonzero(is_outside & np.isfinite(value))).size:
            message = each.above if value.flat[found[0]] > 0 else each.below
            return Template(message).safe_substitute(place_of(value, int(found[0])))
    return ""
