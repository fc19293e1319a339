"""TensorFlow's own words for a bad request, from the messages that were recorded with the bundle."""

from __future__ import annotations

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
    sizes = {f"axis{axis}": size for axis, size in enumerate(values[index].shape)}
    return {"rows": rows, "size": values[index].size, **sizes}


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
    wrong: list[int | None] = [None]
    if len(shape) == len(wanted):
        wrong = [axis for axis, size in enumerate(shape) if wanted[axis] not in (-1, size)]
    complaint = (
        f"{names[index]} has shape {shapes.describe(shape)}, but the model takes {shapes.describe(wanted)}."
    )
    for each in program.shape_errors:
        if (each.input, each.rank, [each.axis]) == (index, len(shape), wrong) and 0 not in shape:
            return Template(each.message).safe_substitute(sizes_of(values, index), complaint=complaint)
    return complaint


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
