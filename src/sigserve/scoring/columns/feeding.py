"""From a chunk's columns to the model's inputs, in groups of rows that have the same shapes."""

from __future__ import annotations

import base64
import contextlib
import json
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.codecs.csv.options import Note
from sigserve.codecs.files import images
from sigserve.codecs.json import json_bytes
from sigserve.errors import InputError
from sigserve.model import dtypes, shapes
from sigserve.model.features import Content
from sigserve.model.signature import Signature
from sigserve.protos.core import Example
from sigserve.scoring.arrow_kinds import is_binary, is_list, is_text
from sigserve.scoring.chunks import Chunk, Column, as_list
from sigserve.scoring.columns import fitting
from sigserve.scoring.columns.binding import Slot
from sigserve.scoring.columns.categories import Speller
from sigserve.scoring.columns.cells import EMPTY, Converter, Problems, Values
from sigserve.scoring.columns.group import Group
from sigserve.scoring.plan import PLAIN_PIXEL_RANGES, Plan, is_file_content, takes_pixels
from sigserve.text import quoted, shorten

# Outer spaces, no-break and zero-width spaces, and combining accents.
_ODD_TEXT = r"^ | $|[\x{a0}\x{200b}\x{feff}\x{300}-\x{36f}]"
_FEATURE_LISTS = {"float": "float_list", "int": "int64_list", "string": "bytes_list"}


class Feeder:
    """Turns one chunk into groups. Afterwards `faults`, `notes` and `speller` say what was wrong in it."""

    def __init__(
        self, plan: Plan, signature: Signature, contents: Mapping[str, Content], chunk: Chunk
    ) -> None:
        self._plan, self._signature, self._contents, self._chunk = plan, signature, contents, chunk
        self.faults = dict(chunk.faults)
        self.notes: list[Note] = []
        self.speller = Speller(plan.vocabularies, trims=chunk.is_typed_in)
        self._lengths: list[Sequence[Any]] = []

    def groups(self) -> list[Group]:
        values: dict[str, Values] = {}
        for key in dict.fromkeys(slot.key for slot in self._plan.slots):
            slots = [slot for slot in self._plan.slots if slot.key == key]
            values[key] = self._examples(slots) if slots[0].is_feature else self._input(slots[0])
        self._lengths += [[row.shape for row in rows] for rows in values.values() if isinstance(rows, list)]
        good = np.delete(np.arange(len(self._chunk)), list(self.faults))
        alike: Mapping[Any, Any] = {(): good}
        if self._lengths:  # padding rows to one length would change their scores
            alike = defaultdict(list)
            keys = list(zip(*self._lengths, strict=True))
            for row in good:
                alike[keys[row]].append(row)
        found = (self._group(np.asarray(rows), values) for rows in alike.values() if len(rows))
        return [group for group in found if group]

    def _group(self, rows: Array, values: Mapping[str, Values]) -> Group | None:
        inputs, whole = {}, set()
        for key, every in values.items():
            spec = self._signature.inputs[key]
            if isinstance(every, list):
                array = np.stack([every[row] for row in rows])
            else:
                array = every if len(rows) == len(every) else every[rows]
            arranged = fitting.arrange(array.shape[1:], None if spec.parts else spec.shape)
            if arranged is None or (arranged.is_whole and self._plan.route.before):
                reason = _misfit(array.shape[1:], f"input {quoted([key])} ({spec.describe()})")
                self.faults |= dict.fromkeys(rows.tolist(), reason)
                return None
            inputs[key] = array.reshape(len(rows), *arranged.shape)
            if arranged.is_whole:
                whole.add(key)
        return Group(rows, inputs, frozenset(whole))

    def _reject(self, name: str, problems: Problems) -> None:
        for row, problem in problems.items():
            self.faults.setdefault(row, f"Column {quoted([name])} {problem}.")

    def _converter(self, slot: Slot, column: str) -> Converter:
        chunk = self._chunk
        takes_one = not slot.takes(2) and slot.takes(1) and all(size == 1 for size in (slot.shape or ())[1:])
        is_text_slot = slot.dtype is dtypes.STRING
        is_for_table = self._plan.route.table is not None
        return Converter(
            slot.dtype,
            chunk.marks_of(column),
            self._plan.fills.get((slot.name, column)),
            trims=chunk.is_typed_in and not self.speller.respells(slot),  # an entry may have spaces
            null_is_empty_text=(chunk.is_table or is_for_table) and self._takes_empty_text(slot, column),
            reads_lists=not is_text_slot or (chunk.is_typed_in and not takes_one),
            takes_many=len(slot.columns) == 1 and not takes_one,
            is_for_recipe=bool(self._plan.route.before),
        )

    def _takes_empty_text(self, slot: Slot, name: str) -> bool:
        """A missing optional feature is left out, and a missing list or file is no text at all."""
        if slot.dtype is not dtypes.STRING or (slot.is_feature and not slot.is_required):
            return False
        column = self._chunk.columns[name]
        if isinstance(column, list):
            return not any(isinstance(cell, bytes | list | tuple | np.ndarray) for cell in column)
        return not is_binary(column.type) and not is_list(column.type)

    def _input(self, slot: Slot) -> Values:
        name = slot.columns[0]
        if slot.layout != "dense":
            return self._composite(slot)
        if takes_pixels(slot, self._chunk):
            return self._pixels(slot, name)
        values, _ = self._values(slot)
        if self._contents.get(slot.key, Content()).decodes_base64 and isinstance(values, np.ndarray):
            encoded = [
                base64.urlsafe_b64encode(data) if images.is_image(data) else data for data in values.flat
            ]
            return arrays.strings(encoded, values.shape)
        return values

    def _values(self, slot: Slot) -> tuple[Values, set[int]]:
        """With the rows that leave an optional feature out."""
        columns = [self._chunk.columns[name] for name in slot.columns]
        is_free_text = bool(self._plan.route.before) and self._plan.route.table is None
        if slot.dtype is dtypes.STRING and not (is_free_text or self.speller.respells(slot)):
            for name, column in zip(slot.columns, columns, strict=True):
                self._note_odd_text(name, column)
        if len(columns) > 1:
            matrix = self._converter(slot, slot.columns[0]).matrix(columns)
            if matrix is not None:
                return matrix, set()
        read = Converter.values if len(columns) == 1 else Converter.scalars
        found = [read(self._converter(slot, name), self._chunk.columns[name]) for name in slot.columns]
        absent: set[int] = set()
        if slot.is_feature and not slot.is_required:
            empty = [{row for row, why in problems.items() if why == EMPTY} for _, problems in found]
            absent = set.intersection(*empty)
        for name, (_, problems) in zip(slot.columns, found, strict=True):
            self._reject(name, {row: why for row, why in problems.items() if row not in absent})
        values = found[0][0] if len(found) == 1 else np.stack([values for values, _ in found], 1)
        return self.speller.respelled(slot, values), absent

    def _note_odd_text(self, name: str, column: Column) -> None:
        """Text that looks like another to a person, and not to a vocabulary."""
        if isinstance(column, list):
            texts = [cell.encode(errors="replace") for cell in column if type(cell) is str]
            column = pa.array(texts, pa.string())
        if not is_text(column.type):
            return
        for text in column.filter(pc.match_substring_regex(column, _ODD_TEXT))[:20].to_pylist():
            where = f"{self._chunk.file}, column {quoted([name])}"
            if text != text.strip(" "):
                how = "without" if self._chunk.is_typed_in else "with"
                said = f"{where}: the model gets {quoted([shorten(text, 40)])} {how} its outer spaces."
                self.notes.append(Note("spaces", said))
            if text != unicodedata.normalize("NFC", text) or not set(text).isdisjoint("\xa0\u200b\ufeff"):
                said = (
                    f"{where}: text such as {shorten(text, 40)!a} has invisible spaces or separate accents. "
                    "The model gets it as it is."
                )
                self.notes.append(Note("invisible", said))

    def _pixels(self, slot: Slot, name: str) -> Values:
        rows = []
        for row, cell in enumerate(as_list(self._chunk.columns[name])):
            try:
                rows.append(self._decoded(slot, name, cell))
            except InputError as error:
                self.faults.setdefault(row, error.message)
                rows.append(np.empty(0))
        return rows

    def _decoded(self, slot: Slot, name: str, cell: Any) -> Array:
        place = "The file" if self._chunk.files else f"Column {quoted([name])}"
        data = b""
        if is_file_content(cell):
            data = cell if isinstance(cell, bytes) else json_bytes.to_bytes(cell)
        if not images.is_image(data):
            raise InputError(f"{place} holds no image.")
        pixels = images.to_pixels(data, slot.shape, place)
        if pixels.ndim == 4 or (slot.shape or (0,))[-1] not in (1, 3, 4):
            pixels = pixels[0]
        if slot.dtype.kind == "float":
            pixel_range = self._plan.choices.pixel_range
            if pixel_range not in PLAIN_PIXEL_RANGES:
                raise InputError(
                    f"{place} holds an image. Say what range its pixels take with --pixel-range."
                )
            pixels = images.scale(pixels, pixel_range)
        elif np.iinfo(arrays.plain(np.empty(0, arrays.numpy_type(slot.dtype))).dtype).max < 255:
            raise InputError(f"{place} holds an image, whose pixels {slot.dtype.name} cannot hold.")
        return pixels.astype(arrays.numpy_type(slot.dtype))

    def _composite(self, slot: Slot) -> Array:
        """Nested lists for a ragged input, and an object of parts for a sparse one, as a request has them."""
        cells: list[Any] = as_list(self._chunk.columns[slot.columns[0]])
        if len(slot.columns) > 1:
            cells = list(self._values(slot)[0])
        rows = np.empty(len(cells), object)
        for row, cell in enumerate(cells):
            if isinstance(cell, str):
                with contextlib.suppress(ValueError, RecursionError):
                    cell = json.loads(cell)
            if slot.layout == "sparse" and isinstance(cell, list | np.ndarray):
                try:
                    dense = self._converter(slot, slot.columns[0]).nested(cell)
                except ValueError as error:
                    self._reject(slot.columns[0], {row: str(error)})
                    continue
                cell = {
                    "indices": np.argwhere(dense),
                    "values": dense[dense.nonzero()],
                    "dense_shape": dense.shape,
                }
            rows[row] = cell if len(slot.columns) > 1 else self.speller.respelled_cell(slot, row, cell)
        return rows

    def _examples(self, slots: Sequence[Slot]) -> Array:
        features = [(slot.name, _FEATURE_LISTS[slot.dtype.kind], self._feature(slot)) for slot in slots]
        records = []
        for row in range(len(self._chunk)):
            example = Example()
            stored = example.features.feature
            for name, kind, rows in features:
                if rows[row] is not None and row not in self.faults:
                    getattr(stored[name], kind).value.extend(rows[row])
            records.append(example.SerializeToString())
        return arrays.strings(records, (len(records),))

    def _feature(self, slot: Slot) -> list[list[Any] | None]:
        values, absent = self._values(slot)
        if isinstance(values, np.ndarray):
            rows: list[Any] = values.reshape(len(values), -1).tolist()
            found = [values.shape[1:]] * len(values)
        else:
            rows = [value.ravel().tolist() for value in values]
            found = [value.shape for value in values]
        misfits = {shape for shape in set(found) if fitting.reshaped(shape, slot.shape) is None}
        is_optional_text = slot.dtype is dtypes.STRING and not slot.is_required and self._chunk.is_typed_in
        for row, shape in enumerate(found):
            if row in absent or (is_optional_text and rows[row] == [b""]):
                rows[row] = None
            elif shape in misfits:
                self.faults.setdefault(row, _misfit(shape, slot.describe()))
        if -1 in (slot.shape or ()):  # the parser pads these to the longest of a batch
            self._lengths.append([len(row or ()) for row in rows])
        return rows


def _misfit(shape: Sequence[int], target: str) -> str:
    return f"The row has values of shape {shapes.describe(shape)}, which do not fit {target}."
