"""The vocabularies in which a model looks up its inputs."""

from __future__ import annotations

import contextlib
import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from sigserve.analysis import effects
from sigserve.analysis.lookups import Field, Lookup, Table, find_lookups
from sigserve.engines.table_keys import keys_of
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.recipes.steps.tables import EMPTY_WORDS, Columns

# White space, and the characters that take no room: soft hyphens, zero-width spaces and direction marks.
_SPACING = re.compile(r"[\s\xad\u200b\u200e\u200f\u2060\ufeff]+")
_MOST_ENTRIES_TO_RANK = 10_000


def folded(text: str) -> str:
    """Text without its case, spacing and Unicode form."""
    without_case = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", _SPACING.sub("", without_case))


@dataclass(frozen=True)
class Vocabulary:
    """The values of one column that a model knows."""

    entries: frozenset[bytes]
    is_only_use: bool
    """Whether the model does nothing with a value but look it up. Only then is one ever respelled."""
    empty_words: frozenset[bytes] = frozenset()
    """The values that stand for an empty cell, and so are neither respelled nor unknown."""

    @cached_property
    def _by_folded_text(self) -> Mapping[str, list[bytes]]:
        found = defaultdict(list)
        for entry in sorted(self.entries):
            with contextlib.suppress(UnicodeDecodeError):
                found[folded(entry.decode())].append(entry)
        return dict(found)

    def entry_for(self, value: bytes) -> bytes | None:
        """The one entry that differs from the value only by case, spacing or Unicode form."""
        if not value or not self.is_only_use:
            return None
        try:
            alike = self._by_folded_text.get(folded(value.decode()), [])
        except UnicodeDecodeError:
            return None
        return alike[0] if len(alike) == 1 else None

    def nearest(self, text: str) -> str | None:
        """In a large vocabulary, only an entry that is close: ranking all would take minutes."""
        choices = [choice for choice in self._by_folded_text if choice]
        least_likeness = 0 if len(choices) <= _MOST_ENTRIES_TO_RANK else 0.7
        close = difflib.get_close_matches(folded(text), choices, 1, least_likeness) if text else []
        return self._by_folded_text[close[0]][0].decode() if close else None


Vocabularies = Mapping[Field, tuple[Vocabulary | None, ...]]
"""For each field: one vocabulary for all its values, or one for each value of a row."""


def read_vocabularies(model: Model, signature: Signature) -> Vocabularies:
    if not model.graph.nodes or effects.changes_state(model.graph, model.nodes_for(signature)):
        return {}  # a model with state may learn entries as it goes
    lookups = find_lookups(model, signature)
    distinct = {lookup for listed in lookups.values() for lookup in listed}
    tables = {table for lookup in distinct for table in lookup.tables}
    keys = keys_of(model, tables) if distinct else {}
    vocabularies = {lookup: _vocabulary(lookup, keys) for lookup in distinct}
    return {field: tuple(vocabularies[lookup] for lookup in listed) for field, listed in lookups.items()}


def vocabularies_of_table(table: Columns) -> Vocabularies:
    """Those of the columns that a recipe encodes, with the spellings of an empty cell."""
    entries: dict[str, frozenset[bytes]] = defaultdict(frozenset)
    for column in table.columns:
        if isinstance(column.name, str) and column.is_text and column.categories:
            words = [word for word in (*column.categories, column.empty) if isinstance(word, str)]
            entries[column.name] |= {word.encode(errors="replace") for word in words}
    empty = frozenset(word.encode() for word in EMPTY_WORDS)
    return {Field(name): (Vocabulary(known, True, empty),) for name, known in entries.items()}


def _vocabulary(lookup: Lookup, keys: Mapping[Table, frozenset[bytes]]) -> Vocabulary | None:
    if not lookup.tables or not lookup.tables <= keys.keys():
        return None
    entries = lookup.special_values.union(*(keys[table] for table in lookup.tables))
    return Vocabulary(entries, lookup.is_only_use)
