"""Record TensorFlow's words for a wrong shape and for an index out of range.

The numbers of one request are taken out of its message. What is left is kept only if it gives TensorFlow's
message for other such requests too.
"""

from __future__ import annotations

import itertools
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
_Try = tuple[tuple[int, ...], int]
"""The shape of one input, and the rows of the others."""
_PRIMES = (7, 11, 13, 17, 19, 23, 29, 31)
_ROWS = (37, 1, 2)
# The rows of a request, and a wrong size as so many times the right one and so many more.
_WRONG_SIZES = ((7, 1, 37), (7, 6, 0), (7, 0, 1), (2, 2, 0), (1, 1, -1), (2, 1, 1), (3, 0, 1))
_UNEQUAL_ROWS = ((7, 37), (3, 2), (74, 37), (6, 2), (1, 37), (1, 2))
_MOST_COMBINED_AXES = 3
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
        tries = [*_other_sizes(example[name].shape, shapes[name]), *_other_ranks(example[name].shape)]
        if shapes[name][:1] == (-1,) and sum(shape[:1] == (-1,) for shape in shapes.values()) > 1:
            tries += [((own, *example[name].shape[1:]), others) for own, others in _UNEQUAL_ROWS]
        # By the rank with the wrong axes, and by the kind of their sizes.
        faults: dict[tuple[int, ...], dict[str, list[tuple[str, Numbers]]]] = {}
        for shape, rows in tries:
            if math.prod(shape) > _MOST_VALUES:
                continue
            feeds = {**with_rows(example, shapes, rows), name: resized(example[name], shape)}
            wanted = (rows, *shapes[name][1:]) if shapes[name][:1] == (-1,) else shapes[name]
            kinds = faults.setdefault((len(shape), *refusals.wrong_axes(shape, wanted)), {})
            seen = maker.case("misshapen", feeds).error, refusals.sizes_of(list(feeds.values()), index)
            kinds.setdefault(refusals.kind_of_size(shape, wanted), []).append(seen)
        for (rank, *axes), kinds in faults.items():
            axis = axes[0] if axes else None
            for size, message in _words_by_size(kinds).items():
                yield ShapeError(
                    input=index, rank=rank, axis=axis, more_axes=axes[1:], size=size, message=message
                )


def _words_by_size(kinds: Mapping[str, Sequence[tuple[str, Numbers]]]) -> dict[str, str]:
    """One message for all kinds of size if there is one, and else one for each kind that has one."""
    everything = [seen for each in kinds.values() for seen in each]
    if len(everything) > 1 and (message := _template(everything)):
        return {"": message}
    words = {
        size: _template(seen) or _opening([message for message, _ in seen])
        for size, seen in kinds.items()
        if len(seen) > 1
    }
    return {size: message for size, message in words.items() if message}


def _other_sizes(shape: tuple[int, ...], wanted: tuple[int, ...]) -> Iterator[_Try]:
    """For each fixed axis, and for several at once. The sizes of the first of each kind are easy to find."""
    fixed = [axis for axis, size in enumerate(wanted) if size > 0]
    most = len(fixed) if len(fixed) <= _MOST_COMBINED_AXES else 1
    for axes in (each for count in range(most) for each in itertools.combinations(fixed, count + 1)):
        for rows, times, more in _WRONG_SIZES:
            sizes = [rows, *shape[1:]] if wanted[0] == -1 else list(shape)
            for place, axis in enumerate(axes):
                sizes[axis] = max(wanted[axis] * (times and times + place) + more, 1)
            if all(sizes[axis] != wanted[axis] for axis in axes):
                yield tuple(sizes), rows


def _other_ranks(shape: tuple[int, ...]) -> Iterator[_Try]:
    for rank in range(min(len(shape) + 3, len(_PRIMES))):
        if rank < len(shape):
            yield from zip([_PRIMES[:rank], shape[len(shape) - rank :], shape[:rank]], _ROWS, strict=True)
        elif ones := (1,) * (rank - len(shape)):
            yield from zip([_PRIMES[:rank], (*ones, *shape), (*shape, *ones)], _ROWS, strict=True)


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
