"""Text as the model's vocabularies spell it, and the count of what they lack."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from google.protobuf.message import DecodeError

from sigserve.analysis.lookups import Field
from sigserve.codecs.arrays import Array
from sigserve.codecs.csv.options import Note
from sigserve.protos.core import Example
from sigserve.scoring.columns.binding import Slot
from sigserve.scoring.columns.vocabularies import Vocabularies, Vocabulary
from sigserve.text import count, quoted, shorten

_MOST_EXAMPLES = 5
Key = TypeVar("Key")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Categories:
    """The values of one column that are not in the model's vocabulary as they are written."""

    column: str
    respelled: int = 0
    """How many were taken as the entry that differs only by case, spacing or Unicode form."""
    respellings: Mapping[str, str] = field(default_factory=dict)
    """The first few of those, each with its entry."""
    unknown: int = 0
    """How many were scored as unknown."""
    nearest: Mapping[str, str | None] = field(default_factory=dict)
    """The first few of those, each with the entry that is most like it."""


class Target(NamedTuple):
    """A column, under the name by which it is reported, and its vocabulary."""

    column: str
    vocabulary: Vocabulary | None
    is_optional: bool = False
    """Whether an empty cell leaves the feature out."""


def targets_of(slot: Slot, vocabularies: Vocabularies, feature: str | None = None) -> list[Target]:
    """One for all the values of a row, or one for each. `feature` is for a column of whole records."""
    found = vocabularies.get(Field(slot.key, slot.name if slot.is_feature else feature), ())
    is_optional = slot.is_feature and not slot.is_required
    if feature is None and len(slot.columns) > 1 and len(found) in (1, len(slot.columns)):
        pairs = zip(slot.columns, cycle(found))
        return [Target(name, vocabulary, is_optional) for name, vocabulary in pairs]
    name = slot.columns[0] if feature is None else feature
    return [
        Target(f"{name}[{place}]" if len(found) > 1 else name, vocabulary, is_optional)
        for place, vocabulary in enumerate(found)
    ]


def _record_targets(slot: Slot, vocabularies: Vocabularies) -> dict[str, list[Target]]:
    """By feature, for a column that holds serialized tf.Example records."""
    features = [each.feature for each in vocabularies if each.key == slot.key and not slot.is_feature]
    return {name: targets_of(slot, vocabularies, name) for name in features if name is not None}


class Speller:
    """Respells the text of one chunk, and keeps what it met by row, since rejected rows do not count."""

    def __init__(self, vocabularies: Vocabularies, trims: bool) -> None:
        """With `trims`, spaces around a value are strays unless the vocabulary has them."""
        self._vocabularies, self._trims = vocabularies, trims
        self._misses: list[tuple[int, str, bytes, bytes | None]] = []
        self._entries: dict[tuple[Vocabulary, bytes], bytes | None] = {}

    def respells(self, slot: Slot) -> bool:
        """Whether all the text of a slot may be respelled."""
        targets = targets_of(slot, self._vocabularies)
        return bool(targets) and all(each.vocabulary and each.vocabulary.is_only_use for each in targets)

    def respelled(self, slot: Slot, values: Array | list[Array]) -> Array | list[Array]:
        """`values` has an array of bytes for each row."""
        if by_feature := _record_targets(slot, self._vocabularies):
            rows = [
                self._in_records(row, np.asarray(cell, object), by_feature) for row, cell in enumerate(values)
            ]
            return rows if isinstance(values, list) else np.stack(rows)
        if not (targets := targets_of(slot, self._vocabularies)):
            return values
        if isinstance(values, list):
            return [self._in_array(cell[np.newaxis], targets, row)[0, ...] for row, cell in enumerate(values)]
        return self._in_array(values, targets, 0)

    def respelled_cell(self, slot: Slot, row: int, cell: Any) -> Any:
        """For a ragged input's nested lists, or a sparse one's object of parts."""
        targets = targets_of(slot, self._vocabularies)
        if targets and isinstance(cell, str | bytes):
            value = cell if isinstance(cell, bytes) else cell.encode(errors="surrogatepass")
            spelled = self._spelled(row, value, targets[0], may_trim=False)
            return cell if spelled == value else spelled
        if targets and isinstance(cell, dict) and "values" in cell:
            return cell | {"values": self.respelled_cell(slot, row, cell["values"])}
        if targets and isinstance(cell, list | tuple | np.ndarray):
            return [self.respelled_cell(slot, row, item) for item in cell]
        return cell

    def _in_array(self, values: Array, targets: Sequence[Target], first_row: int) -> Array:
        flat = values.ravel().tolist()
        row_size = len(flat) // max(len(values), 1)
        if row_size % len(targets):  # the row does not fit, and will be rejected
            return values
        result = values.flatten()
        for place, target in enumerate(targets):
            own = flat[place :: len(targets)]
            if target.vocabulary is None or target.vocabulary.entries.issuperset(own):
                continue
            for index in range(place, len(flat), len(targets)):
                result[index] = self._spelled(first_row + index // row_size, flat[index], target)
        return result.reshape(values.shape)

    def _in_records(self, row: int, records: Array, by_feature: Mapping[str, Sequence[Target]]) -> Array:
        result = records.copy()
        for place, record in np.ndenumerate(records):
            try:
                example = Example.FromString(record)
            except DecodeError:
                continue  # the model refuses it
            features = example.features.feature
            is_changed = False
            for name in by_feature.keys() & features.keys():
                texts, targets = features[name].bytes_list.value, by_feature[name]
                for index, text in enumerate(texts):
                    spelled = self._spelled(row, text, targets[index % len(targets)], may_trim=False)
                    if spelled != text:
                        texts[index] = spelled
                        is_changed = True
            if is_changed:
                result[place] = example.SerializeToString()
        return result

    def _spelled(self, row: int, value: bytes, target: Target, may_trim: bool = True) -> bytes:
        vocabulary = target.vocabulary
        if vocabulary is None or value in vocabulary.entries:
            return value
        trimmed = value.strip(b" ") if self._trims and may_trim else value
        is_empty_word = trimmed in vocabulary.empty_words and trimmed not in vocabulary.entries
        if is_empty_word or (target.is_optional and not trimmed):
            return trimmed
        entry = trimmed if trimmed in vocabulary.entries else self._entry_for(vocabulary, trimmed)
        # An entry of None is an unknown category.
        self._misses.append((row, target.column, value, entry))
        return trimmed if entry is None else entry

    def _entry_for(self, vocabulary: Vocabulary, value: bytes) -> bytes | None:
        if (vocabulary, value) not in self._entries:
            self._entries[vocabulary, value] = vocabulary.entry_for(value)
        return self._entries[vocabulary, value]

    def tally(self, left_out: Collection[int]) -> list[Categories]:
        """Of all but the rows that are left out."""
        by_column: dict[str, list[tuple[bytes, bytes | None]]] = {miss[1]: [] for miss in self._misses}
        for row, column, value, entry in self._misses:
            if row not in left_out:
                by_column[column].append((value, entry))
        return [_tally_of(column, found) for column, found in by_column.items() if found]


def _tally_of(column: str, found: Sequence[tuple[bytes, bytes | None]]) -> Categories:
    respelled = [(value, entry) for value, entry in found if entry is not None]
    unknown = [value for value, entry in found if entry is None]
    respellings = {_shown(value): _shown(entry) for value, entry in _first_few(dict(respelled)).items()}
    nearest = dict.fromkeys(map(_shown, _first_few(dict.fromkeys(unknown))))  # see `with_nearest`
    return Categories(column, len(respelled), respellings, len(unknown), nearest)


def _shown(value: bytes) -> str:
    return shorten(value.decode(errors="backslashreplace"), 100)


def _first_few(examples: Mapping[Key, Value]) -> dict[Key, Value]:
    return dict(islice(examples.items(), _MOST_EXAMPLES))


def combined(tallies: Iterable[Categories]) -> list[Categories]:
    """One for each column."""
    totals: dict[str, Categories] = {}
    for more in tallies:
        total = totals.get(more.column, Categories(more.column))
        totals[more.column] = Categories(
            more.column,
            total.respelled + more.respelled,
            _first_few({**total.respellings, **more.respellings}),
            total.unknown + more.unknown,
            _first_few({**total.nearest, **more.nearest}),
        )
    return sorted(totals.values(), key=lambda total: total.column)


def vocabularies_by_column(slots: Sequence[Slot], vocabularies: Vocabularies) -> dict[str, Vocabulary]:
    targets: list[Target] = []
    for slot in slots:
        targets += targets_of(slot, vocabularies)
        targets += (each for listed in _record_targets(slot, vocabularies).values() for each in listed)
    return {target.column: target.vocabulary for target in targets if target.vocabulary}


def with_nearest(total: Categories, vocabulary: Vocabulary) -> Categories:
    return dataclasses.replace(total, nearest={text: vocabulary.nearest(text) for text in total.nearest})


def announcements(total: Categories, vocabulary: Vocabulary) -> Iterator[Note]:
    column = f"Column {quoted([total.column])}"
    if total.respelled:
        examples = ", ".join(
            f"{_visible(text)} as {_visible(entry)}" for text, entry in total.respellings.items()
        )
        yield Note(
            f"respelled {total.column}",
            f"{column}: {count(total.respelled, 'value')} differed from an entry of the model's vocabulary "
            f"only by case, spacing or Unicode form, and got that entry's score: {examples}.",
        )
    if total.unknown:
        examples = ", ".join(
            _visible(text) + (f" (nearest: {_visible(entry)})" if entry else "")
            for text, entry in total.nearest.items()
        )
        why = ""
        if not vocabulary.is_only_use:
            why = " Nothing is respelled, since the model also uses the text itself."
        yield Note(
            f"unknown {total.column}",
            f"{column}: {count(total.unknown, 'value')} not in the model's vocabulary got the score of an "
            f"unknown category: {examples}.{why}",
        )


def _visible(text: str) -> str:
    """Quoted, with invisible characters written out."""
    return quoted(["".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)])
