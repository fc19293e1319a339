"""From the model and the first rows of the input to a plan."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

from sigserve.codecs.csv.names import fold
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.errors import InputError
from sigserve.model.features import string_contents
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.recipes.raw_or_scaled import FLAGS, scaling_steps
from sigserve.scoring.chunks import Chunk
from sigserve.scoring.columns import binding
from sigserve.scoring.hooks import Preprocessor, preprocessor_for
from sigserve.scoring.plan import Choices, Extras, Plan, make_plan
from sigserve.scoring.readers import detect, image_files, text_lines
from sigserve.scoring.routes.choosing import choose_route
from sigserve.scoring.routes.route import SCALING, Recipes, Route
from sigserve.scoring.routes.sample import Sample
from sigserve.scoring.sources import Source

_ROWS_TO_PREPROCESS = 1000
_MOST_FILES_TO_JUDGE = 32


def plan_job(
    model: Model,
    signature: Signature,
    sources: Sequence[Source],
    choices: Choices,
    extras: Extras,
    batch_rows: int | None,
    notes: list[Note],
) -> Plan:
    reading = _reading_for(model, signature, choices, extras.recipes)
    sample = _sample_of(sources[0], model, signature, choices, reading, notes)
    first_rows, preprocessor = sample.chunk, None
    if extras.hooks and extras.hooks.function("preprocess"):
        preprocessor = preprocessor_for(extras.hooks, sample.chunk, reading, _wholes(sample, extras.recipes))
        sample = _preprocessed(sample, preprocessor)

    def planner(rows: Sample) -> Callable[[Route], Plan]:
        return functools.partial(make_plan, rows, sources=sources, choices=choices, batch_rows=batch_rows)

    plan_for = planner(sample)
    route = choose_route(sample, extras.recipes, plan_for)
    if not preprocessor and any(note.topic == SCALING for note in route.notes):
        for source in _some_of(sources[1:]):
            try:
                other = _sample_of(source, model, signature, choices, reading, [])
                other_route = choose_route(other, extras.recipes, planner(other))
            except InputError:
                continue  # its rows do not tell, or its fault is reported when its turn comes
            if len(other.chunk):
                _require_same_scaling(route, sample, other_route, other)
    if choices.samples:  # it summarises the model's own outputs
        route = dataclasses.replace(route.with_steps(route.before, ()), keeps_outputs=False)
    plan = dataclasses.replace(plan_for(route), keeps_rejects=extras.keeps_rejects)
    if choices.sequence_by:  # these are read as kept columns are, and are written only if they are kept
        groups = binding.select(choices.sequence_by, first_rows, "--group")
        plan = dataclasses.replace(plan, kept=_kept(first_rows, choices), sequence_columns=groups)
    if preprocessor:  # it is given every column
        plan = dataclasses.replace(plan, preprocessor=preprocessor, reading=reading)
    if extras.hooks and extras.hooks.function("postprocess"):
        if any(spec.parts for spec in signature.outputs.values()):
            raise InputError("In a job, a postprocess hook cannot take sparse or ragged outputs.")
        plan = dataclasses.replace(plan, postprocessing=extras.hooks)
    notes += plan.notes
    return plan


def _sample_of(
    source: Source,
    model: Model,
    signature: Signature,
    choices: Choices,
    reading: ReadOptions,
    notes: list[Note],
) -> Sample:
    with contextlib.closing(detect.read(source, reading)) as chunks:
        first = next(chunks)
    notes += first.notes
    if first.faults and len(first.faults) == len(first) and not first.columns:
        raise InputError(f"{first.file}, line {first.lines[0]}: {first.faults[0]}")
    kept = tuple(dict.fromkeys(_kept(first, choices) + binding.select(choices.sequence_by, first, "--group")))
    return Sample(
        model=model, signature=signature, chunk=first, columns=choices.columns, kept=kept, reading=reading
    )


def _kept(first: Chunk, choices: Choices) -> tuple[str, ...]:
    kept = tuple(dict.fromkeys(binding.select(choices.keep, first, "--keep")))
    return (image_files.PATH,) if first.files and not kept else kept


def _some_of(sources: Sequence[Source]) -> Sequence[Source]:
    return sources[:: max(math.ceil(len(sources) / _MOST_FILES_TO_JUDGE), 1)]


def _require_same_scaling(route: Route, sample: Sample, other_route: Route, other: Sample) -> None:
    is_raw, is_other_raw = (bool(scaling_steps(each.before)) for each in (route, other_route))
    if is_raw != is_other_raw:
        raw, scaled = (sample, other) if is_raw else (other, sample)
        raise InputError(
            f"The numbers of {raw.chunk.file} seem to be raw, and those of {scaled.chunk.file} scaled. "
            f"Score them in separate jobs. If all are of one kind: {FLAGS}"
        )


def _wholes(sample: Sample, recipes: Recipes) -> dict[str, Sequence[str]]:
    """The columns that a hook gets when it asks for an input of the model, or of the recipe."""
    raw = recipes.whole.pipeline.signature.inputs if recipes.whole and recipes.whole.pipeline else {}
    wholes: dict[str, Sequence[str]] = {}
    for keys in (raw, sample.signature.inputs):
        if len(keys) == 1:
            wholes |= dict.fromkeys(keys, sample.free_columns)
    wholes |= {slot.name: slot.columns for slot in sample.own_slots}
    return wholes | {
        key: binding.select(names, sample.chunk, "--column") for key, names in sample.columns.items()
    }


def _preprocessed(sample: Sample, preprocessor: Preprocessor) -> Sample:
    first = sample.chunk
    chunk = preprocessor.apply(first.cut(0, _ROWS_TO_PREPROCESS), sample.kept)
    if not chunk.columns:
        why = f"Line {chunk.lines[0]}: {chunk.faults[0]}" if len(chunk) else "It has no rows."
        raise InputError(f"preprocess gave nothing for the first rows of {first.file}. {why}")
    chunk.share = first.share * len(chunk) / len(first)
    columns = {key: names for key, names in sample.columns.items() if key not in chunk.columns}
    if len(chunk.columns) == 1:  # whatever it is called
        columns = {}
    return dataclasses.replace(sample, chunk=chunk, columns=columns)


def _reading_for(model: Model, signature: Signature, choices: Choices, recipes: Recipes) -> ReadOptions:
    patterns = [*choices.keep, *choices.sequence_by]
    patterns += [pattern for listed in choices.columns.values() for pattern in listed]
    expected = binding.expected_names(signature, string_contents(model, signature), patterns)
    if recipes.whole and recipes.whole.pipeline:
        expected |= frozenset(map(fold, recipes.whole.pipeline.signature.inputs))
    names_columns = not set(patterns) <= {"*", text_lines.TEXT}
    is_table = names_columns or choices.reading.delimiter or choices.reading.header is not None
    takes_text = recipes.whole is not None and recipes.whole.takes == "text" and not is_table
    return dataclasses.replace(choices.reading, expected=expected, takes_text=takes_text)
