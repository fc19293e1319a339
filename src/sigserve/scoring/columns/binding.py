"""Which columns feed which inputs, and which are kept."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from sigserve.codecs.csv.names import NUMBERED, fold, named, numbered_after
from sigserve.codecs.csv.numerals import is_number
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.errors import InputError
from sigserve.model import dtypes, shapes
from sigserve.model.dtypes import DType
from sigserve.model.features import Content
from sigserve.model.shapes import Shape
from sigserve.model.signature import PREPROCESSED_KEY, Layout, Signature
from sigserve.scoring.chunks import Chunk, as_list
from sigserve.scoring.columns import fitting
from sigserve.scoring.readers.records import RECORD
from sigserve.text import count, did_you_mean, quoted

_SAMPLE_ROWS = 50


@dataclass(frozen=True)
class Slot:
    """Something that each row gives a value for: an input, or a feature of a tf.Example input."""

    name: str
    key: str
    """The input's."""
    dtype: DType
    shape: Shape
    is_feature: bool = False
    is_required: bool = True
    layout: Layout = "dense"
    columns: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{'feature' if self.is_feature else 'input'} {quoted([self.name])}"

    def describe(self) -> str:
        shape = "list" if self.is_feature and self.shape is None else shapes.describe(self.shape)
        return f"{self} ({self.dtype.name} {shape})"

    def takes(self, scalars: int) -> bool:
        """Whether so many single values make up one row."""
        found = () if scalars == 1 else (scalars,)
        if self.is_feature:
            return fitting.reshaped(found, self.shape) is not None
        arranged = fitting.arrange(found, self.shape)
        return arranged is not None and not (arranged.is_whole and -1 in (self.shape or ()))


def continuations(slots: Sequence[Slot], first: Chunk) -> list[str]:
    """For each slot that takes `name_0` to `name_N`, the name that would come next, if the chunk lacks it."""
    following = []
    for slot in slots:
        last = NUMBERED.fullmatch(slot.columns[-1])
        if last and fold(last[1]) == fold(slot.name):
            following.append(f"{last[1]}{int(last[2]) + 1:0{len(last[2])}}")
    return [name for name in following if fold(name) not in map(fold, first.columns)]


def find_column(name: str, names: Collection[str], file: str) -> str | None:
    if name in names:
        return name
    close = [other for other in names if fold(other) == fold(name)]
    if len(close) > 1:
        raise InputError(
            f"{file} has several columns that could be {quoted([name])}: {quoted(close)}. "
            "Name the one that is meant, as it is spelled here."
        )
    return next(iter(close), None)


def select(patterns: Iterable[str], chunk: Chunk, flag: str) -> tuple[str, ...]:
    """Columns by names, comma-separated lists, ranges `first..last` and patterns with `*`."""
    names = list(chunk.columns)

    def one(name: str) -> str:
        if (found := find_column(name, names, chunk.file)) is None:
            raise InputError(
                f"{flag}: {chunk.file} has no column {quoted([name])}. It has {quoted(names, 20)}."
                f"{did_you_mean(name, names)}"
            )
        return found

    def several(pattern: str) -> list[str]:
        if pattern in names:
            return [pattern]
        if "," in pattern:
            return [name for part in pattern.split(",") if part.strip() for name in several(part.strip())]
        if ".." in pattern:
            first, last = (names.index(one(end)) for end in pattern.split("..", 1))
            return names[first : last + 1] or names[last : first + 1][::-1]
        if "*" in pattern:
            found = [name for name in names if fnmatchcase(name.casefold(), pattern.casefold())]
            if not found:
                listed = quoted(names, 20)
                raise InputError(f"{flag}: no column fits {quoted([pattern])}. There are {listed}.")
            return found
        return [one(pattern)]

    return tuple(name for pattern in patterns for name in several(pattern))


def expected_names(
    signature: Signature, contents: Mapping[str, Content], patterns: Iterable[str]
) -> frozenset[str]:
    features = [feature.name for content in contents.values() for feature in content.features]
    given = [part for pattern in patterns for part in re.split(r",|\.\.", pattern)]
    return frozenset(map(fold, [*signature.inputs, *features, *given]))


def bind(
    signature: Signature,
    contents: Mapping[str, Content],
    chunk: Chunk,
    mapping: Mapping[str, Sequence[str]],
    kept: Collection[str],
    reading: ReadOptions,
    notes: list[Note],
) -> list[Slot]:
    """The slots that have columns. An input that is left out has a default."""
    slots = [
        slot
        for key in signature.inputs
        for slot in _slots_of(key, signature, contents.get(key, Content()), chunk, mapping)
    ]
    names = [slot.name for slot in slots]
    for name in mapping:
        if name not in names:
            raise InputError(
                f"--column: signature {quoted([signature.key])} reads no {quoted([name])}. "
                f"It reads {quoted(names, 30)}.{did_you_mean(name, names)}"
            )
    slots = [dataclasses.replace(slot, columns=_by_name(slot, chunk, mapping)) for slot in slots]
    needed = [slot for slot in slots if slot.is_required] or slots
    may_go_by_order = len(needed) == 1 and needed[0].name not in (*mapping, PREPROCESSED_KEY)
    if may_go_by_order and not _fits(needed[0], chunk):
        taken = {name for slot in slots if slot is not needed[0] for name in slot.columns}
        if columns := _by_order(needed[0], chunk, kept, taken):
            slots[slots.index(needed[0])] = dataclasses.replace(needed[0], columns=columns)
            notes += _order_notes(needed[0], columns, chunk, kept, reading)
    _require_fitting(slots, chunk)
    if absent := [slot.name for slot in slots if not slot.columns]:
        text = f"No column feeds {quoted(absent, 20)}, which the model takes as optional."
        notes.append(Note("absent", text))
    # A later row may still have the key of an optional feature.
    return [
        slot if slot.columns else dataclasses.replace(slot, columns=(slot.name,))
        for slot in slots
        if slot.columns or (slot.is_feature and chunk.is_keyed)
    ]


def _slots_of(
    key: str, signature: Signature, content: Content, chunk: Chunk, mapping: Mapping[str, Sequence[str]]
) -> list[Slot]:
    """A tf.Example input is fed feature by feature, unless a column holds whole records."""
    spec = signature.inputs[key]
    is_required = key not in signature.defaults
    whole = Slot(key, key, spec.dtype, spec.shape, is_required=is_required, layout=spec.layout)
    features = [
        Slot(feature.name, key, feature.dtype, feature.shape, is_feature=True, is_required=feature.required)
        for feature in content.features
    ]
    if not features or (key in mapping and key not in (slot.name for slot in features)):
        return [whole]
    if any(slot.name in mapping for slot in features):
        return features
    if RECORD in chunk.columns:
        return [dataclasses.replace(whole, columns=(RECORD,))]
    has_own_column = find_column(key, chunk.columns, chunk.file)
    if has_own_column and not any(_by_name(slot, chunk, {}) for slot in features):
        return [whole]
    return features


def _by_name(slot: Slot, chunk: Chunk, mapping: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    if slot.name in mapping:
        return select(mapping[slot.name], chunk, "--column")
    if slot.columns:
        return slot.columns
    if found := find_column(slot.name, chunk.columns, chunk.file):
        return (found,)
    return numbered_after(slot.name, chunk.columns)


def sample(chunk: Chunk, name: str) -> list[Any]:
    """The first few cells of a column that are not empty."""
    column = chunk.columns[name]
    for rows in (1, _SAMPLE_ROWS):  # one is enough of a column of images
        cells = [cell for cell in as_list(column[:rows]) if not is_empty(cell)]
        if cells and not isinstance(cells[0], str | int | float):
            break
    return cells


def is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def holds_several(slot: Slot, chunk: Chunk, name: str) -> bool:
    """Whether a cell of the column can be more than one value: a list, or an image's pixels."""
    return any(
        (isinstance(cell, bytes) and slot.dtype is not dtypes.STRING)
        or isinstance(cell, list | tuple | dict)
        or getattr(cell, "ndim", 0)
        or (isinstance(cell, str) and cell.lstrip().startswith(("[", '{"')))
        for cell in sample(chunk, name)
    )


def _fits(slot: Slot, chunk: Chunk) -> bool:
    if len(slot.columns) == 1:
        (name,) = slot.columns
        if slot.layout != "dense" or not sample(chunk, name) or holds_several(slot, chunk, name):
            return True
    return bool(slot.columns) and slot.takes(len(slot.columns))


def _by_order(slot: Slot, chunk: Chunk, kept: Collection[str], taken: Collection[str]) -> tuple[str, ...]:
    """The columns that are left, or those of them that are of the slot's kind, if their count fits."""
    free = [name for name in named(chunk.columns) if name not in taken]
    free = [name for name in free if name not in kept] or free
    if RECORD in free:
        free = [RECORD] if slot.dtype is dtypes.STRING else [name for name in free if name != RECORD]
    several = [name for name in free if holds_several(slot, chunk, name)]
    if slot.dtype is not dtypes.STRING and several:
        return tuple(several) if len(several) == 1 else ()
    are_numbers = {name: [is_number(str(cell)) for cell in sample(chunk, name)] for name in free}
    if slot.dtype is dtypes.STRING:
        candidates = [free, [name for name in free if not all(are_numbers[name])]]
    else:
        candidates = [[name for name in free if not are_numbers[name] or any(are_numbers[name])]]
    for columns in candidates:
        if columns and _fits(dataclasses.replace(slot, columns=tuple(columns)), chunk):
            return tuple(columns)
    return ()


def _order_notes(
    slot: Slot, columns: Sequence[str], chunk: Chunk, kept: Collection[str], reading: ReadOptions
) -> list[Note]:
    feed = f"The column {quoted(columns)} feeds {slot}"
    if len(columns) == 1 and len(chunk.columns.keys() - kept) == 1:  # the only choice, and so no guess
        is_nameless = columns[0] in ("1", "array", "value", "image", RECORD)  # names that readers make up
        return [] if is_nameless else [Note("order", f"{feed}.")]
    if len(columns) > 1:
        feed = f"The {len(columns)} columns {quoted(columns, 6)} feed {slot}, in file order"
    sentence = f"{feed}. To choose, pass --column {slot.name}=NAME,NAME,..."
    return [Note("order", reading.guess(sentence))]


def _require_fitting(slots: Sequence[Slot], chunk: Chunk) -> None:
    names = list(chunk.columns)
    missing = [slot for slot in slots if slot.is_required and not slot.columns]
    if not missing and not any(slot.columns for slot in slots):
        missing = list(slots)
    if missing:
        wanted = ", ".join(slot.describe() for slot in missing[:8])
        hint = " It takes the data after preprocessing." if missing[0].name == PREPROCESSED_KEY else ""
        raise InputError(
            f"No column of {chunk.file} feeds {wanted}. It has {count(len(names), 'column')}: "
            f"{quoted(names, 20)}.{did_you_mean(missing[0].name, names)} Name the columns with --column "
            f"{missing[0].name}=NAME,NAME,..., and those that are only to pass through with --keep.{hint}"
        )
    for slot in slots:
        if slot.columns and not _fits(slot, chunk):
            raise InputError(
                f"{chunk.file} has {count(len(slot.columns), 'value')} in a row for {slot.describe()}, from "
                f"{quoted(slot.columns)}, and that does not fit. Name the columns with "
                f"--column {slot.name}=NAME,NAME,..."
            )
