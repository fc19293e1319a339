"""Everything that is decided once for a job, from the model and the first rows of the input."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sigserve.codecs.csv.names import fold
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.codecs.files.images import PixelRange
from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.model.model import Model
from sigserve.probing.draws import QUANTILES, Sampling
from sigserve.scoring import idle_flags
from sigserve.scoring.chunks import MOST_CHUNK_ROWS, Chunk
from sigserve.scoring.columns import binding, filling
from sigserve.scoring.columns.binding import Slot
from sigserve.scoring.columns.filling import Fill, Fills
from sigserve.scoring.columns.vocabularies import Vocabularies, read_vocabularies, vocabularies_of_table
from sigserve.scoring.hooks import Hooks, Preprocessor
from sigserve.scoring.routes.route import Recipes, Route
from sigserve.scoring.routes.sample import Sample
from sigserve.scoring.sources import Source
from sigserve.text import quoted

PLAIN_PIXEL_RANGES: tuple[PixelRange, ...] = ("0..1", "0..255", "-1..1")
"""Those that need no recipe."""
_BATCHES_PER_PIECE = 32
_ENCODED_IMAGE_VALUES = 1 << 16


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the user asked for. All of it bears on the result, so a resumed job must ask for the same.

    The names of the fields go into the digest that --resume compares, so they are part of a stored format.
    """

    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    keep: Sequence[str] = ()
    samples: int | None = None
    quantiles: tuple[float, ...] = QUANTILES
    seed: int | None = None
    sequence_by: Sequence[str] = ()
    fill: Fill | None = None
    pixel_range: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.samples, self.quantiles, self.seed)


@dataclass(frozen=True, kw_only=True)
class Extras:
    """What else bears on the result. Each has a digest of its own, which a journal of release 0.1 lacks."""

    recipes: Recipes = field(default_factory=Recipes)
    hooks: Hooks | None = None
    keeps_rejects: bool = False


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How every piece of a job is read and fed."""

    choices: Choices
    reading: ReadOptions
    route: Route
    kept: Sequence[str]
    beyond: Sequence[str]
    """The names that would continue a run of numbered columns, which later rows must not have."""
    fills: Fills
    vocabularies: Vocabularies
    decodes_images: bool
    batch_rows: int
    is_batch_size_given: bool
    expected_rows: int
    """An estimate, from the first chunk."""
    notes: Sequence[Note]
    sequence_columns: Sequence[str] = ()
    """Rows that differ in these do not share the model's state."""
    preprocessor: Preprocessor | None = None
    postprocessing: Hooks | None = None
    keeps_rejects: bool = False
    """Whether a rejected row has its place in the output."""
    batches_per_piece: int = _BATCHES_PER_PIECE

    @property
    def signature(self) -> str:
        return self.route.model_signature.key

    @property
    def slots(self) -> Sequence[Slot]:
        return self.route.slots

    @property
    def numeric_columns(self) -> list[str]:
        return [name for slot in self.slots if slot.dtype is not dtypes.STRING for name in slot.columns]

    @property
    def piece_rows(self) -> int:
        """Rows are scored, recorded and counted in pieces of this many."""
        rows = self.batch_rows * self.batches_per_piece // (self.choices.samples or 1)
        batches = min(rows, MOST_CHUNK_ROWS) // self.batch_rows
        return max(batches, 1) * self.batch_rows


def make_plan(
    sample: Sample, route: Route, sources: Sequence[Source], choices: Choices, batch_rows: int | None
) -> Plan:
    first, kept, slots = sample.chunk, sample.kept, route.slots
    notes = list(route.notes)
    image_slots = [slot for slot in slots if takes_pixels(slot, first)]
    if not route.before:
        _check_pixel_range(image_slots, choices, notes)
    numeric = [slot for slot in slots if slot.dtype is not dtypes.STRING and slot not in image_slots]
    fills = filling.resolve(choices.fill, numeric, first, notes)
    vocabularies = {} if route.before else read_vocabularies(sample.model, route.model_signature)
    if route.table:
        vocabularies = vocabularies_of_table(route.table)
        route, fills = filling.in_recipe(route, fills)
    notes += idle_flags.of_reading(sample.reading, sources)
    if sample.reading.decimal:
        notes += idle_flags.of_decimal_mark(numeric, first, len(sources) == 1)
    beyond = binding.continuations([slot for slot in slots if slot.name not in choices.columns], first)
    needed = frozenset(map(fold, [*kept, *beyond, *(name for slot in slots for name in slot.columns)]))
    as_written = [*kept, *(name for slot in slots if slot.dtype.kind != "float" for name in slot.columns)]
    floats = needed - set(map(fold, as_written))
    for key in route.written.outputs:
        if (name := output_name(key, kept)) != key:
            text = f"The output {quoted([key])} is named {quoted([name])}, since a kept column has its name."
            notes.append(Note(f"renamed {key}", text))
    return Plan(
        choices=choices,
        reading=dataclasses.replace(sample.reading, needed=needed, floats=floats),
        route=route,
        kept=kept,
        beyond=beyond,
        fills=fills,
        vocabularies=vocabularies,
        decodes_images=bool(image_slots),
        batch_rows=batch_rows or _batch_rows(sample.model, route, first),
        is_batch_size_given=batch_rows is not None,
        expected_rows=_expected_rows(first, sources),
        notes=notes,
    )


def _expected_rows(first: Chunk, sources: Sequence[Source]) -> int:
    if sources[0].table is not None:
        return len(sources[0].table)
    read_bytes = max(first.share * sources[0].size, 1)
    return round(len(first) * sum(source.size for source in sources) / read_bytes)


def _check_pixel_range(image_slots: Sequence[Slot], choices: Choices, notes: list[Note]) -> None:
    scaled = [slot for slot in image_slots if slot.dtype.kind == "float"]
    if scaled and choices.pixel_range not in PLAIN_PIXEL_RANGES:
        raise InputError(
            f"The model does not say what range of pixel values {scaled[0]} takes, and a wrong one gives "
            "wrong scores. Choose with --pixel-range: 0..1, 0..255 or -1..1."
        )
    if choices.pixel_range and not scaled:
        why = "it scales image files for a float input, and all other values reach the model as they are"
        notes.append(idle_flags.idle("--pixel-range", why))


def takes_pixels(slot: Slot, chunk: Chunk) -> bool:
    if slot.dtype is dtypes.STRING or slot.is_feature or len(slot.columns) > 1:
        return False
    return any(map(is_file_content, binding.sample(chunk, slot.columns[0])))


def is_file_content(cell: object) -> bool:
    return isinstance(cell, bytes) or (isinstance(cell, dict) and list(cell) == ["b64"])


def output_name(key: str, kept: Sequence[str]) -> str:
    """An output gives way to a kept column of its name."""
    name = key
    while any(re.fullmatch(rf"{re.escape(name)}(_(mean|stddev|q?\d+)|/\w+)*", other) for other in kept):
        name += "_predicted"
    return name


def _batch_rows(model: Model, route: Route, first: Chunk) -> int:
    """By the sizes of the model and of a row. A clock would make runs differ in their last bits."""
    files = [model.location.file, *(model.checkpoint.files if model.checkpoint else ())]
    weights = sum(os.path.getsize(file) for file in set(files) if os.path.isfile(file))
    values = sum(_row_values(slot, first) for slot in route.slots)
    if route.before:  # what the steps make of a row can be far larger than the row
        made = [(spec.shape or ())[1:] for spec in route.model_signature.inputs.values()]
        known = sum(math.prod(map(abs, shape)) for shape in made)
        values = max(values, known) if any(-1 in shape for shape in made) else known
    # Fewer rows for a heavier model, but 32 at least; and at most 2**19 input values in a call.
    rows = min(max(2**29 // max(weights, 1), 32), 2**19 // max(values, 1), 4096)
    return 1 << max(rows.bit_length() - 1, 0)  # rounded down to a power of two


def _row_values(slot: Slot, first: Chunk) -> int:
    if len(slot.columns) > 1 or slot.columns[0] not in first.columns:
        return len(slot.columns)
    known = math.prod(abs(size) for size in slot.shape or ())
    cell = next(iter(binding.sample(first, slot.columns[0])), None)
    if takes_pixels(slot, first):
        return known if known > 4 else 4 * _ENCODED_IMAGE_VALUES
    if isinstance(cell, bytes) and len(cell) > 4096:
        return _ENCODED_IMAGE_VALUES
    return max(known, _size(cell))


def _size(cell: object) -> int:
    if isinstance(cell, list | tuple):
        return len(cell) * _size(cell[0]) if cell else 1
    return len(cell) if isinstance(cell, str | bytes) else int(getattr(cell, "size", 1))
