"""The first rows of a job's input, and the attempts to bind their columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sigserve.codecs.csv.names import named
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.errors import InputError
from sigserve.model.features import Content, string_contents
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.recipes.pipeline import Pipeline
from sigserve.scoring.chunks import Chunk
from sigserve.scoring.columns import binding
from sigserve.scoring.routes.route import Route, raw_signature

ColumnFlags = Mapping[str, Sequence[str]]
"""The patterns of --column, by input."""


@dataclass(frozen=True, kw_only=True)
class Sample:
    """What a route is chosen from."""

    model: Model
    signature: Signature
    chunk: Chunk
    columns: ColumnFlags
    kept: Sequence[str]
    reading: ReadOptions

    @property
    def own_key(self) -> str | None:
        """The model's input, if it has just one."""
        return next(iter(self.signature.inputs)) if len(self.signature.inputs) == 1 else None

    @property
    def free_columns(self) -> list[str]:
        """Those that are not kept, or else all."""
        names = named(self.chunk.columns)
        return [name for name in names if name not in self.kept] or names

    def own_route(self) -> Route:
        """Straight to the model's inputs."""
        return self.bound(self.signature, self.columns, string_contents(self.model, self.signature))

    @cached_property
    def own_slots(self) -> Sequence[binding.Slot]:
        """None at all if the columns do not fit the model's inputs."""
        try:
            return replace(self, reading=replace(self.reading, strict=False)).own_route().slots
        except InputError:
            return ()

    def raw_route(self, pipeline: Pipeline, columns: ColumnFlags) -> Route:
        return replace(self.bound(raw_signature(pipeline), columns, {}), pipeline=pipeline)

    def bound(self, signature: Signature, columns: ColumnFlags, contents: Mapping[str, Content]) -> Route:
        notes: list[Note] = []
        slots = binding.bind(signature, contents, self.chunk, columns, self.kept, self.reading, notes)
        return Route(model_signature=self.signature, slots=slots, notes=notes)

    def columns_for(self, key: str) -> ColumnFlags:
        """For a recipe with one input, which --column may also call by the model's name for it."""
        return {key if name == self.own_key else name: listed for name, listed in self.columns.items()}
