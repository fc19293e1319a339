"""Record TensorFlow's words for a wrong shape and for an index out of range.

The numbers of one request are taken out of its message. What is left is kept only if it gives TensorFlow's
message for other such requests too.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from string import Template

from sigserve.engines.bundle import refusals
from sigserve.engines.bundle.making import parsing
from sigserve.engines.bundle.making.cases import CaseMaker
from sigserve.formats.bundle.manifest import IndexRange, ShapeError
from sigserve.probing.probes import Feeds
from sigserve.probing.variations import Shapes, resized, with_rows

Numbers = Mapping[str, object]
_PRIMES = (7, 11, 13, 17, 19, 23, 29, 31)
_ROWS_OF_OTHERS = (37, 1, 2, 3)
_MOST_INPUTS = 24
_MOST_COLUMNS = 128
_MOST_VALUES = 2**24
_OUT_OF_RANGE = re.compile(r"is not in \[0, (\d+)\)")
_FUNCTION = re.compile(r"\{\{function_node \S+\}\} ")
_FAR_INDEX = 2**24 - 3  # a float32 holds it


def _template(seen: Sequence[tuple[str, Numbers]]) -> str:
    """Empty if no message gives the others, or TensorFlow took one of the requests."""
    for template in (_with_names(*each) for each in seen):
        if all(
            message and Template(template).safe_substitute(numbers) == message for message, numbers in seen
        ):
            return template
    return ""


def _with_names(message: str, numbers: Numbers) -> str:
    names = {str(number): name for name, number in numbers.items()}
    pattern = "|".join(sorted(map(re.escape, names), key=len, reverse=True))
    whole_number = rf"(?<![\w/-])({pattern})(?![\w/])"
    return re.sub(whole_number, lambda found: f"${{{names[found[1]]}}}", message.replace("$", "$$"))


def _opening(messages: Sequence[str]) -> str:
    """The first words that all have, for messages whose numbers the model has computed."""
    found = {re.split(r"[:\d\[\n]", _FUNCTION.sub("", message))[0].strip() for message in messages}
    words = found.pop() if len(found) == 1 else ""
    return words and f"{words.replace('$', '$$')}: $complaint"


def shape_errors(maker: CaseMaker, example: Feeds, shapes: Shapes) -> Iterator[ShapeError]:
    for index, name in enumerate(list(example)[:_MOST_INPUTS]):
        for axis, tries in _wrong_shapes(example[name].shape, shapes[name]):
            seen = []
            for shape, rows in zip(tries, _ROWS_OF_OTHERS, strict=False):
                if math.prod(shape) <= _MOST_VALUES:
                    feeds = with_rows(example, shapes, shape[0] if axis else rows)
                    feeds[name] = resized(example[name], shape)
                    sizes = refusals.sizes_of(list(feeds.values()), index)
                    seen.append((maker.case("misshapen", feeds).error, sizes))
            if len(seen) > 1 and (message := _template(seen) or _opening([each for each, _ in seen])):
                yield ShapeError(input=index, rank=len(tries[0]), axis=axis, message=message)


def _wrong_shapes(
    shape: tuple[int, ...], wanted: tuple[int, ...]
) -> Iterator[tuple[int | None, list[tuple[int, ...]]]]:
    """For each fixed axis and each nearby rank, some shapes. The sizes of the first are easy to find."""
    has_rows = wanted[:1] == (-1,)
    for axis, fixed in enumerate(wanted):
        if fixed > 0:
            tries = []
            for rows, size in ((7, fixed + 37), (2, 2 * fixed), (1, max(fixed - 1, 1)), (3, 1)):
                sizes = [rows, *shape[1:]] if has_rows else list(shape)
                sizes[axis] = size
                tries += [tuple(sizes)] * (size != fixed)
            yield axis, tries
    for natural in ([shape[1:], shape[:-1]], [(1, *shape), (*shape, 1)]):
        if (rank := len(natural[0])) != len(shape) and rank < len(_PRIMES):
            yield None, [_PRIMES[:rank], *natural]


def index_ranges(maker: CaseMaker, example: Feeds, shapes: Shapes) -> Iterator[IndexRange]:
    feeds = with_rows(example, shapes, 7)
    for index, (name, value) in enumerate(list(feeds.items())[:_MOST_INPUTS]):
        if value.dtype.kind not in "fi" or value.dtype.itemsize < 4 or not value.size:
            continue
        if whole := _index_range(maker, feeds, index, None):
            yield whole
        elif value.ndim == 2 and shapes[name][1] <= _MOST_COLUMNS:  # each may have a table of its own
            yield from filter(None, (_index_range(maker, feeds, index, at) for at in range(shapes[name][1])))


def _index_range(maker: CaseMaker, feeds: Feeds, index: int, column: int | None) -> IndexRange | None:
    name = list(feeds)[index]

    def refusal(flat: int, number: int) -> tuple[str, Numbers]:
        value = feeds[name].copy()
        part = value if column is None else value[:, column]
        part.flat[flat] = number
        error = maker.case("integer", {**feeds, name: value}, abs(number)).error
        return parsing.in_models_terms(error), refusals.place_of(part, flat)

    count = feeds[name].size if column is None else len(feeds[name])
    places = (count - 1, 0, count // 2)
    far = refusal(places[0], _FAR_INDEX)
    if not (found := _OUT_OF_RANGE.search(far[0])):
        return None
    size = int(found[1])
    # With several tables, or with arithmetic on the way, these values have no one range.
    if any(refusal(place, size - 1)[0] for place in places):
        return None
    above = _template([far, refusal(places[2], _FAR_INDEX), *(refusal(at, size) for at in places)])
    if not above:
        return None
    below = _template([*(refusal(at, -_FAR_INDEX) for at in places), refusal(0, -1)])
    return IndexRange(input=index, column=column, size=size, below=below, above=above)
