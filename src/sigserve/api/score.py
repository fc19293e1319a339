"""Score a table, or files of rows."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from sigserve.analysis import effects
from sigserve.api.run import pick_signature
from sigserve.api.run_routes import FOR_RESULTS, NO_RECIPE, Router
from sigserve.codecs.csv.options import Note, ReadOptions
from sigserve.doctor.diagnosis import Diagnosis, announce
from sigserve.doctor.findings import Finding
from sigserve.doctor.overrides import Overrides
from sigserve.engines import names
from sigserve.engines.gpu.finding import gpus_for
from sigserve.engines.keras.cache import ensure_cached_graph
from sigserve.engines.open import open_with_signatures
from sigserve.engines.remote.address import is_address, parse
from sigserve.engines.remote.options import ClientOptions
from sigserve.engines.remote.served import ServedModel, open_served, require_known_outputs
from sigserve.errors import Code, InputError, ModelError
from sigserve.formats.finding.locate import PathLike, locate
from sigserve.model.model import Model
from sigserve.probing.draws import Sampling, sampling_of
from sigserve.recipes.choices import ALLOWED, RECIPE_KEY, flag_for
from sigserve.recipes.steps.windows import windows_in
from sigserve.scoring import idle_flags
from sigserve.scoring.cluster.ray_session import LOCAL
from sigserve.scoring.columns.categories import Categories
from sigserve.scoring.hooks import load_hooks
from sigserve.scoring.job import SERVED_VERSION, Execution, Job
from sigserve.scoring.pieces import Counts, Reject
from sigserve.scoring.plan import Choices, Extras
from sigserve.scoring.readers.arrow import pandas_names
from sigserve.scoring.routes.route import Recipes
from sigserve.scoring.served import require_states_for_groups
from sigserve.scoring.sources import Source, find_sources
from sigserve.scoring.writers.output import Output
from sigserve.text import quoted

__all__ = ["Reject", "Scored", "score"]


@dataclass(frozen=True, kw_only=True)
class Scored:
    """What became of the rows."""

    scored: int
    rejected: int
    filled: int = 0
    """The scored rows in which an empty cell got a fill value."""
    without_window: int = 0
    """The rows that have no score, since too few rows of their group come before them."""
    output: str | None = None
    rejects_file: str | None = None
    """Set if rows were rejected on their way to an `output`."""
    table: Any = field(default=None, repr=False)
    """Without an `output`, the results: for a DataFrame, one with the same index; else an Arrow table."""
    rejects: tuple[Reject, ...] = field(default=(), repr=False)
    """Without an `output`, the rows that were rejected."""
    categories: tuple[Categories, ...] = field(default=(), repr=False)
    """For each column with values that the model's vocabulary lacks: those respelled, and those unknown."""


def score(
    path: PathLike,
    data: Any,
    output: PathLike | None = None,
    overrides: Overrides | None = None,
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    keep: str | Sequence[str] = (),
    samples: int | None = None,
    quantiles: Sequence[float] | str | None = None,
    seed: int | None = None,
    fill: float | Mapping[str, float] | None = None,
    pixel_range: str | None = None,
    hooks: str | None = None,
    sheet: str | None = None,
    header: int | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    rejects: PathLike | None = None,
    keep_rejects: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    engine: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    ray: bool | str = False,
    client: ClientOptions | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> Scored:
    """Score each row of `data`: a pandas or Arrow table, or one or more paths, patterns or URLs.

    The keyword arguments are the flags of `sigserve score`. `progress` is called with the rows that are done
    and their share of all. Repairs, guesses and the first reject are warnings of the logger `sigserve`.
    If `path` is a server's address, one version there scores all rows, and is called as `client` says.
    """
    overrides = overrides or Overrides()
    overrides = replace(overrides, pixel_range=pixel_range or overrides.pixel_range)
    if delimiter in ("tab", r"\t"):
        delimiter = "\t"
    reading = ReadOptions(sheet, header, delimiter, decimal, encoding, overrides.strict)
    sampling = sampling_of(samples, quantiles, seed) or Sampling()
    choices = Choices(
        columns={name: listed(given) for name, given in (columns or {}).items()},
        keep=listed(keep),
        samples=sampling.samples,
        quantiles=sampling.quantiles,
        seed=sampling.seed,
        fill=dict(fill) if isinstance(fill, Mapping) else fill,
        pixel_range=overrides.pixel_range,
        reading=reading,
    )
    if is_address(path):
        _refuse_for_server({"--engine": engine, "--device": device, "--ray": ray or None})
        engine, device = names.AUTO, names.CPU
    engine = names.chosen(engine)
    execution = Execution(
        engine=engine,
        device=_device(names.chosen_device(device, engine), bool(ray)),
        batch_rows=batch_size,
        ray=LOCAL if ray is True else ray or None,
        progress=progress,
    )
    validate(choices, execution)
    if samples and hooks:
        raise InputError("--samples does not go with --hooks.")
    table = as_table(data)
    if output is None and (resume or rejects):
        raise InputError("`resume` and `rejects` need an `output` file.")
    if table is not None and resume:
        raise InputError(
            "A job on a table in memory cannot be resumed. Write the table to a file, and score that."
        )
    with contextlib.ExitStack() as cleanup:
        notes: list[Note] = []
        files = None
        if overwrite and output is None:
            notes.append(idle_flags.idle("`overwrite`", "there is no `output` file"))
        if output is not None:
            paths = os.fspath(output), os.fspath(rejects or "")
            files = Output(*paths, resume=resume, overwrite=overwrite, keeps_rejects=keep_rejects)
        location = None if is_address(path) else locate(path)
        sources = [Source(table=table)] if table is not None else find_sources(as_paths(data), cleanup, notes)
        if files:
            files.require_apart_from(sources)
            cleanup.enter_context(files.claimed())
        if location:
            diagnosis = open_with_signatures(location, overrides)
        else:
            served = _on_server(str(path), overrides, client, files.earlier(SERVED_VERSION) if files else "")
            cleanup.callback(served.connection.close)
            diagnosis = Diagnosis(served, [])
        key = pick_signature(diagnosis.model, None).key
        _announce(diagnosis.findings, key, bool(samples) or seed is not None)
        if overrides.group_by and isinstance(diagnosis.model, ServedModel):
            require_states_for_groups(diagnosis.model, batch_size)
        if overrides.group_by and _has_state(diagnosis.model, key):
            if samples:
                raise InputError(
                    "--samples does not go with --group, since each draw would change the state."
                )
            choices = replace(choices, sequence_by=(overrides.group_by,))
            overrides = _for_sequences(diagnosis.model, overrides)
        extras = Extras(
            recipes=_recipes(diagnosis.model, overrides, notes),
            hooks=load_hooks(hooks) if hooks else None,
            keeps_rejects=keep_rejects,
        )
        job = Job(diagnosis.model, key, sources, choices, extras, execution, notes)
        if files is None:
            return _in_memory(job, table, keep_rejects)
        job.to_files(files)
    scored, rejected = files.counts
    return Scored(
        scored=scored,
        rejected=rejected,
        filled=files.special.filled,
        without_window=files.special.without_window,
        output=files.name,
        rejects_file=files.rejects_name if rejected and files.lists_rejects else None,
        categories=job.categories,
    )


def _has_state(model: Model, key: str) -> bool:
    if model.shares_state:
        return True
    ensure_cached_graph(model)
    return model.has_hidden_state or effects.changes_state(
        model.graph, model.nodes_for(model.signatures[key])
    )


def _for_sequences(model: Model, overrides: Overrides) -> Overrides:
    """Here the groups alone ask for no windows. If something else does, they are its groups too."""
    ungrouped = replace(overrides, group_by=None)
    found = Router(model, ungrouped).found
    return overrides if found and found.pipeline and windows_in(found.pipeline.recipe.before) else ungrouped


def _refuse_for_server(flags: Mapping[str, object]) -> None:
    for flag, value in flags.items():
        if value is not None:
            raise InputError(
                f"{flag} is for a model that runs here, and does not go with a server's address."
            )


def _on_server(url: str, overrides: Overrides, client: ClientOptions | None, begun_on: str) -> ServedModel:
    """`begun_on` is the version that has scored the rows before a stop."""
    address = parse(url)
    is_resumed = bool(begun_on) and address.version is None
    overrides = replace(overrides, group_by=None)  # the groups may be for sequences, and not for the recipe
    try:
        model = open_served(str(address.at(int(begun_on))) if is_resumed else url, overrides, client)
    except ModelError as error:
        if is_resumed and error.code is Code.NOT_FOUND:
            error.advise(
                f"The job was begun on version {begun_on}. Load it, or start again with --overwrite."
            )
        raise
    require_known_outputs(model)
    if model.connection.version is None:
        model.connection.close()
        raise ModelError(f"{address} names no version, so rows could get the scores of two models.")
    logging.getLogger("sigserve").warning("Version %d scores the rows.", model.connection.version)
    return ServedModel(model.connection.pinned(), overrides.signature)


def _recipes(model: Model, overrides: Overrides, notes: list[Note]) -> Recipes:
    if isinstance(model, ServedModel) and (recipe := model.recipe_for(overrides)):
        is_raw = overrides.raw or overrides.signature == RECIPE_KEY
        return Recipes(
            whole=model.discovery(recipe), on_server=recipe, is_raw=is_raw, is_scaled=overrides.scaled
        )
    router = Router(model, overrides)
    asks_for_recipe = overrides.signature == RECIPE_KEY
    if asks_for_recipe and RECIPE_KEY in model.signatures:  # baked into the model, and called as it is
        return Recipes()
    if overrides.raw and overrides.scaled:
        raise InputError("--raw does not go with --scaled. Give one of them.")
    if router.found is None:
        if asks_for_recipe or overrides.raw:
            raise InputError(NO_RECIPE)
        unused = sorted(overrides.given().keys() - {"no_recipe", "pixel_range", "scaled"})
        notes += [idle_flags.idle(flag_for(name), "the model has no recipe") for name in unused]
        return Recipes()
    return Recipes(
        whole=router.found,
        for_prepared_input=router.for_prepared_input,
        may_need_scaling=router.found.pipeline is None and router.may_need_scaling(router.found),
        is_raw=overrides.raw,
        is_scaled=overrides.scaled,
        wants_results=asks_for_recipe or bool(FOR_RESULTS & overrides.given().keys()),
    )


def _announce(findings: Sequence[Finding], key: str, is_aware: bool) -> None:
    """Only what concerns the signature that is used. A user who `is_aware` has asked for draws."""
    for finding in findings:
        if finding.rule != "random-output":
            if finding.repair != "none" or not finding.signatures or key in finding.signatures:
                announce([finding])
        elif key in finding.signatures and not is_aware:
            remedy = "For its mean, standard deviation and quantiles, pass --samples 1000."
            announce([replace(finding, remedy=remedy)])


def listed(given: str | int | Sequence[str]) -> tuple[str, ...]:
    return (str(given),) if isinstance(given, str | int) else tuple(map(str, given))


def _device(device: str, is_on_ray: bool) -> str:
    if device == names.GPU:
        if is_on_ray:
            raise InputError("--device gpu does not go with --ray, whose actors get no GPU. Leave one out.")
        gpus_for(device)  # so that the lack of one stops the job before it has written anything
    return names.CPU if is_on_ray else device


def validate(choices: Choices, execution: Execution) -> None:
    reading = choices.reading
    for name, value, allowed in (
        ("pixel range", choices.pixel_range, ALLOWED["pixel_range"]),
        ("decimal mark", reading.decimal, (".", ",")),
    ):
        if value is not None and value not in allowed:
            raise InputError(f"There is no {name} {quoted([value])}. Choose from {quoted(allowed)}.")
    for name, number, least in (
        ("batch_size", execution.batch_rows, 1),
        ("header", reading.header, 0),
    ):
        if number is not None and (not isinstance(number, int) or number < least):
            raise InputError(f"`{name}` takes a whole number from {least}, and not {number!r}.")
    fills = choices.fill.values() if isinstance(choices.fill, Mapping) else [choices.fill or 0]
    for fill in fills:
        if not isinstance(fill, int | float):
            raise InputError(f"`fill` takes a number, or a dict of numbers by column, and not {fill!r}.")
    mark = reading.delimiter
    if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
        raise InputError(f"The delimiter must be one ASCII character, or `tab`, and not {quoted([mark])}.")
    try:
        "a".encode(reading.encoding or "utf-8")
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"There is no encoding {quoted([reading.encoding])}. Give one such as utf-8, cp1252 or shift_jis."
        ) from error


def _is_frame(data: object) -> bool:
    """pandas is optional, and whoever has a DataFrame has imported it."""
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def as_table(data: Any) -> Any:
    """None for what is no table, and so may be paths."""
    if _is_frame(data):
        return data
    try:
        return pa.table(data) if hasattr(data, "__arrow_c_stream__") else None
    except (pa.ArrowException, TypeError):
        return None


def as_paths(data: Any) -> list[str]:
    items = data if isinstance(data, list | tuple) else [data]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise InputError(
            f"`data` must be a pandas DataFrame, an Arrow table or paths, and is a {type(data).__name__}."
        )
    return list(map(os.fspath, items))


def _in_memory(job: Job, given: Any, keeps_rejects: bool) -> Scored:
    table, parts = job.to_memory()
    rejects = tuple(
        Reject(*fields)
        for part in parts
        for fields in zip(*(column.to_pylist() for column in part.rejects.columns[:3]), strict=True)
    )
    if _is_frame(given):
        left_out = [] if keeps_rejects else [(reject.line or 0) - 1 for reject in rejects]
        rows = np.delete(np.arange(len(given)), left_out)
        kept = given.iloc[rows, list(map(pandas_names(given).index, job.kept))]
        outputs = table.drop_columns(list(job.kept)).to_pandas().set_axis(kept.index)
        table = sys.modules["pandas"].concat([kept, outputs], axis=1)
    special = functools.reduce(Counts.plus, (part.counts for part in parts))
    return Scored(
        scored=len(table) - special.without_window - special.rejected_in_place,
        rejected=len(rejects),
        filled=special.filled,
        without_window=special.without_window,
        table=table,
        rejects=rejects,
        categories=job.categories,
    )
