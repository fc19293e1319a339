"""Read labelled examples a batch at a time, and get the model's answers for them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sigserve.api.evaluate.data import Data, label_text, lots, place_of
from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.engines.joining import EachRowAlone, joinable_shapes
from sigserve.engines.runner import Runner
from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.model.features import string_contents
from sigserve.model.model import Model
from sigserve.recipes.pipeline import Pipeline, apply_steps
from sigserve.recipes.recipe import Recipe
from sigserve.recipes.step import RecipeError, Step, Values
from sigserve.recipes.steps.images import ReadImage
from sigserve.recipes.steps.labels import Classify
from sigserve.scoring.calling import Caller
from sigserve.scoring.chunks import Chunk, as_list
from sigserve.scoring.columns.cells import Converter
from sigserve.scoring.columns.group import Group
from sigserve.scoring.pieces import Piece, Position, read_pieces
from sigserve.scoring.plan import Plan
from sigserve.scoring.routes import steps
from sigserve.scoring.routes.halving import without_bad_rows
from sigserve.text import count

_MOST_SCORES = 1 << 22
"""In one batch."""
_NO_LABEL = "It has no label."


@dataclass
class Batch:
    """Examples, which are known by their positions in the chunk."""

    chunk: Chunk
    numbers: Array
    """Among all examples."""
    labels: list[str]
    targets: Array
    """The labels as numbers, for a regression."""
    groups: list[Group]
    faults: dict[int, str]
    is_prepared: bool = False
    without_window: int = 0
    photos: dict[tuple[Step, bytes], Values] = field(default_factory=dict)
    """The last pixels of each photo, which the next recipe may share."""

    def place(self, row: int) -> str:
        return (
            self.chunk.files[row] if self.chunk.files else f"{self.chunk.file}, line {self.chunk.lines[row]}"
        )


class Examiner:
    """Runs recipes that read the same columns on one loaded model."""

    def __init__(
        self,
        model: Model,
        engine: Runner,
        plan: Plan,
        data: Data,
        after: Sequence[Step],
        say: Callable[[str], None],
    ) -> None:
        signature = plan.route.model_signature
        self.data, self.plan, self.after = data, plan, tuple(after)
        self.classify = after[-1] if after and isinstance(after[-1], Classify) else None
        self.width = len(self.classify.labels) if self.classify else 1
        self._contents = {} if plan.route.before else string_contents(model, signature)
        joinable = joinable_shapes(model, signature, engine)
        self._caller = Caller(model, engine, EachRowAlone(model, signature, engine), plan, joinable)
        self._reading = replace(
            plan, batch_rows=min(plan.batch_rows, max(_MOST_SCORES // 32 // self.width, 1))
        )
        self._say, self._topics = say, set[str]()

    def batches(self, numbers: Array | None = None) -> Iterator[Batch]:
        """All examples, or those with these numbers."""
        if self.data.files:
            yield from self._from_files(numbers)
            return
        done = 0
        for piece in read_pieces(dict(enumerate(self.data.tables)), Position(), self._reading):
            own = np.arange(done, done + len(piece.chunk))
            done += len(own)
            is_chosen = np.ones(len(own), bool) if numbers is None else np.isin(own, numbers)
            if is_chosen.any():
                labels = list(map(label_text, as_list(piece.chunk.columns[self.data.label_column])))
                yield self._batch(piece, own, labels, is_chosen)

    def _from_files(self, numbers: Array | None) -> Iterator[Batch]:
        for lot in lots(self.data, None if numbers is None else numbers.tolist(), self.plan.reading.encoding):
            for piece in read_pieces({0: lot.source}, Position(), self._reading):
                rows = (piece.chunk.lines - 1).tolist()
                own = [lot.numbers[row] for row in rows]
                files = [self.data.files[number] for number in own]
                piece.chunk.files = list(map(place_of, files))
                piece.chunk.faults = {at: lot.faults[row] for at, row in enumerate(rows) if row in lot.faults}
                yield self._batch(
                    piece, np.array(own), [file.label for file in files], np.ones(len(own), bool)
                )

    def _batch(self, piece: Piece, numbers: Array, labels: list[str], is_chosen: Array) -> Batch:
        read = piece.prepared or steps.read_rows(self.plan, self._contents, piece.chunk)
        for topic, note in (*piece.chunk.notes, *read.notes):
            if topic not in self._topics:
                self._topics.add(topic)
                self._say(note)
        faults = {row: _NO_LABEL for row, label in enumerate(labels) if not label}
        targets = np.empty(0)
        if not self.classify:
            targets, problems = Converter(dtypes.BY_NAME["float64"], piece.chunk.marks).scalars(labels)
            problems = {int(row): "is not finite" for row in np.flatnonzero(~np.isfinite(targets))} | problems
            faults = {row: f"Its label {problem}." for row, problem in problems.items()} | faults
        faults = {row: why for row, why in (faults | read.faults).items() if row not in read.unscored}
        is_chosen[list(faults)] = False
        groups = [
            _rows_of(group, is_chosen[group.rows]) for group in read.groups if is_chosen[group.rows].any()
        ]
        return Batch(
            piece.chunk, numbers, labels, targets, groups, faults, bool(piece.prepared), len(read.unscored)
        )

    def answers(self, batch: Batch, before: tuple[Step, ...], faults: dict[int, str]) -> tuple[Array, Array]:
        """The rows that have an answer, and for each the scores of all classes, or the predicted number."""
        groups = batch.groups
        if before and not batch.is_prepared:
            signature = self.plan.route.model_signature
            pipeline = _SharingPhotos(Recipe(signature=signature.key, before=before), signature)
            pipeline.photos = batch.photos
            groups = steps.prepared(replace(self.plan.route, pipeline=pipeline), groups, faults)
        rows, values = [np.empty(0, int)], [np.empty((0, self.width), np.float32)]
        for answer in (answer for group in groups for answer in self._caller.answers(group, faults)):
            # An answer has each row's own tensor, so the batch axis, if there is one, is the second.
            outputs = {
                key: each[:, 0] if each.shape[1:2] == (1,) else each for key, each in answer.outputs.items()
            }
            for part, result in without_bad_rows(
                Group(answer.rows, outputs, frozenset()), self._result, faults
            ):
                rows.append(part.rows)
                values.append(result)
        order = np.argsort(np.concatenate(rows))
        return np.concatenate(rows)[order], np.concatenate(values)[order]

    def _result(self, outputs: Group) -> Array:
        if self.classify:
            (output,) = apply_steps(self.after[:-1], outputs.inputs).values()
            return self.classify.class_scores(output)
        (output,) = apply_steps(self.after, outputs.inputs).values()
        predicted: Array = arrays.plain(output).astype(np.float64).reshape(len(output), -1)
        if predicted.shape[1] != 1:
            raise RecipeError(
                f"The model gives {count(predicted.shape[1], 'number')} for a row, which is no regression. "
                "Pass --task classification."
            )
        if not np.isfinite(predicted).all():
            raise InputError("The model gave NaN or infinity. Look for missing values in the input.")
        return predicted

    def content(self, batch: Batch, row: int) -> tuple[bytes | None, str]:
        """An example's photo, and its text with its kept columns."""
        slots = self.plan.slots
        cells = []
        if len(slots) == 1 and len(slots[0].columns) == 1:
            with contextlib.suppress(KeyError):
                cells = as_list(batch.chunk.columns[slots[0].columns[0]][row : row + 1])
        words = [cell for cell in cells if isinstance(cell, str)]
        for name in self.plan.kept:
            if name != self.data.label_column:
                words.insert(0, f"{name}={as_list(batch.chunk.columns[name][row : row + 1])[0]}")
        return next((cell for cell in cells if isinstance(cell, bytes)), None), " ".join(words)


def _rows_of(group: Group, is_kept: Array) -> Group:
    return Group(
        group.rows[is_kept], {key: array[is_kept] for key, array in group.inputs.items()}, group.whole
    )


class _SharingPhotos(Pipeline):
    """Decodes a photo once for a run of recipes that read it in the same way. It gets one photo at a time."""

    photos: dict[tuple[Step, bytes], Values]

    def before(self, raw: Values) -> dict[str, Array]:
        reader, *later = self.recipe.before
        if not isinstance(reader, ReadImage):
            return super().before(raw)
        if self.photos and next(iter(self.photos))[0] != reader:
            self.photos.clear()
        (data,) = raw["image"]
        if (reader, data) not in self.photos:
            self.photos[reader, data] = reader.apply(raw)
        return self.as_inputs(apply_steps(later, self.photos[reader, data]))
