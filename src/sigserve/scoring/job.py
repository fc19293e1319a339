"""A scoring job from start to end: plan it, score its pieces here or on Ray, and collect the parts."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
import operator
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

from sigserve.analysis import effects, purity
from sigserve.codecs.csv.options import Note
from sigserve.engines import names
from sigserve.engines.drawing.drawer import require_seedable
from sigserve.engines.drawing.programs import programs_of
from sigserve.engines.keras.cache import ensure_cached_graph
from sigserve.engines.open import load_library
from sigserve.engines.remote.served import ServedModel
from sigserve.engines.selection import portable
from sigserve.engines.selection.planner import Planner
from sigserve.errors import Code, InputError, ModelError
from sigserve.model.model import Model
from sigserve.probing.draws import QUANTILES, summarised_keys
from sigserve.scoring import idle_flags, served, threads
from sigserve.scoring.columns import categories
from sigserve.scoring.columns.categories import Categories
from sigserve.scoring.pieces import Part, Position, read_pieces, reading_tasks
from sigserve.scoring.plan import Choices, Extras
from sigserve.scoring.planning import plan_job
from sigserve.scoring.readers import detect
from sigserve.scoring.scorer import EngineMismatch, open_scorer
from sigserve.scoring.sources import Source, fingerprint
from sigserve.scoring.writers import arrow_types, file_writers
from sigserve.scoring.writers.output import Output
from sigserve.system import machine
from sigserve.system.file_stamps import stamps_of
from sigserve.text import count, quoted

log = logging.getLogger("sigserve")
SERVED_VERSION = "served version"
"""The topic of a job's identity that holds the version on a server."""
_HAS_STATE = "Each call changes the model's state"
Progress = Callable[[int, float], None]
"""Is told the rows that are done, and their share of all."""


@dataclass(frozen=True, kw_only=True)
class Execution:
    """How the work gets done. None of it bears on the result."""

    engine: str
    device: str = names.AUTO
    batch_rows: int | None = None
    ray: str | None = None
    progress: Progress | None = None


class Job:
    """Scores some sources with one signature of a model, into files or into memory."""

    def __init__(
        self,
        model: Model,
        key: str,
        sources: Sequence[Source],
        choices: Choices,
        extras: Extras,
        execution: Execution,
        notes: list[Note],
    ) -> None:
        ensure_cached_graph(model)
        self._model, self._sources, self._execution = model, sources, execution
        self._hooks_digest = extras.hooks.digest if extras.hooks else ""
        self._model_stamps = stamps_of(model.files_to_load())
        self.categories: tuple[Categories, ...] = ()
        """Once the job has run: what the model's vocabularies lacked."""
        self._warned_topics: set[str] = set()
        signature = model.signatures[key]
        if choices.samples and not summarised_keys(signature):
            raise InputError(f"Signature {quoted([key])} has no dense numeric output to summarise.")
        if not signature.inputs:
            raise InputError(f"Signature {quoted([key])} takes no inputs, so rows mean nothing to it.")
        self._changes_state = model.shares_state or effects.changes_state(
            model.graph, model.nodes_for(signature)
        )
        is_sampled = bool(choices.samples and purity.impurity(model, signature))
        self._is_order_dependent = self._changes_state and not is_sampled
        if choices.samples and not is_sampled:
            why = "the model draws no random numbers, so all samples of a row are the same"
            notes.append(idle_flags.idle("--samples", why))
        if choices.seed is not None:
            if isinstance(model, ServedModel):
                served.require_seed_positions(model)
            else:
                require_seedable(model, signature)
            if programs_of(model, signature).is_steady:
                notes.append(idle_flags.idle("--seed", "the model draws no random numbers"))
        if self._is_order_dependent:
            if execution.ray:
                raise InputError(f"{_HAS_STATE}, so its rows cannot be spread over Ray.")
            if not choices.sequence_by:
                remedy = "With the model's files, --group" if model.shares_state else "--group"
                text = f"so a row's score can depend on those before it. {remedy} keeps series apart."
                notes.append(Note("state", f"{_HAS_STATE}, {text}"))
        try:
            self._plan = plan_job(model, signature, sources, choices, extras, execution.batch_rows, notes)
        finally:
            self._warn_once(notes)
        if isinstance(model, ServedModel):
            self._plan = served.planned(self._plan)
        self._starts = [0, *itertools.accumulate(source.size for source in sources)]

    def to_files(self, output: Output) -> None:
        if file_writers.is_workbook(output.name):
            self._require_room_in_a_sheet(output.name)
        if not output.begin(self._identity(), len(self._plan.kept)):
            log.warning("There is nothing to resume: %s is complete.", output.name)
            self._report(output.categories)
            return
        if dropped := output.rewind(self._is_still_valid):
            rows = count(dropped, "row")
            log.warning("Scoring %s again, since their scores from before the stop are in doubt.", rows)
        if output.last and self._is_order_dependent:
            raise InputError(
                f"{_HAS_STATE}, which was lost when the job stopped. Start again with --overwrite."
            )
        if output.last and isinstance(self._model, ServedModel):
            served.require_resumable(self._model, self._plan)
        try:
            self._score_rest(output)
        except EngineMismatch as mismatch:
            self._fall_back_to_tensorflow(mismatch)
            output.rewind(operator.attrgetter("is_from_tensorflow"))
            self._score_rest(output)
        self._warn_once(output.finish())
        self._report(output.categories)

    def _require_room_in_a_sheet(self, name: str) -> None:
        """Counting the rows takes far less time than scoring them."""
        most = file_writers.MOST_SHEET_ROWS
        if self._plan.expected_rows < most // 4:
            return
        rows = 0
        for source in self._sources:
            with contextlib.closing(detect.read(source, self._plan.reading)) as chunks:
                for chunk in chunks:
                    rows += len(chunk)
                    if rows > most:
                        raise InputError(
                            f"The input has more than the {most:,} rows that a sheet of {name} holds, so "
                            "nothing was scored. Write .csv or .parquet instead, or split the input."
                        )

    def _score_rest(self, output: Output) -> None:
        done = sum(output.counts) + output.special.without_window
        with contextlib.closing(self._parts(output.last, done)) as parts:
            for part in parts:
                output.add(part)

    def _is_still_valid(self, part: Part) -> bool:
        """Whether a part from before a stop is what this job would make of its rows."""
        # Release 0.1 recorded no categories. It neither respelled them nor laid images on white.
        if part.categories is None and (self._plan.vocabularies or self._plan.decodes_images):
            return False
        return part.is_from_tensorflow or not self._has_failed_engine

    @functools.cached_property
    def _has_failed_engine(self) -> bool:
        if isinstance(self._model, ServedModel):
            return False
        return bool(Planner(self._model, machine.cpus(), self._execution.device).why_forbidden())

    def _fall_back_to_tensorflow(self, mismatch: EngineMismatch) -> None:
        log.warning("%s The rows that it scored are scored again, on TensorFlow.", mismatch.message)
        self._execution = dataclasses.replace(self._execution, engine=names.TENSORFLOW)

    def _report(self, totals: Iterable[Categories]) -> None:
        vocabularies = categories.vocabularies_by_column(self._plan.slots, self._plan.vocabularies)
        self.categories = tuple(
            categories.with_nearest(total, vocabularies[total.column]) for total in totals
        )
        for total in self.categories:
            self._warn_once(categories.announcements(total, vocabularies[total.column]))

    def to_memory(self) -> tuple[pa.Table, list[Part]]:
        """An Arrow table of the results, and the parts that it was made of."""
        try:
            parts = list(self._parts(None, 0))
        except EngineMismatch as mismatch:
            self._fall_back_to_tensorflow(mismatch)
            parts = list(self._parts(None, 0))
        self._report(categories.combined(total for part in parts for total in part.categories or ()))
        batches = [part.rows for part in parts if len(part.rows)] or [parts[0].rows]
        schema = functools.reduce(arrow_types.common_schema, (batch.schema for batch in batches))
        whole = pa.concat_batches([arrow_types.conform(batch, schema) for batch in batches])
        presented = file_writers.presented(whole, len(self._plan.kept))
        return pa.table(file_writers.without_mixed(presented)), parts

    @property
    def kept(self) -> Sequence[str]:
        return self._plan.kept

    def _parts(self, last: Part | None, done: int) -> Generator[Part]:
        start = last.end if last else Position()
        if self._execution.progress:
            self._execution.progress(done, self._share(last) if last else 0)
        if self._execution.ray:
            from sigserve.scoring.cluster.ray_job import score_on_ray

            parts = score_on_ray(
                self._model, self._plan, self._sources, start, self._execution.engine, self._execution.ray
            )
        else:
            parts = self._score_here(start)
        with contextlib.closing(parts):
            for part in parts:
                if self._execution.ray:  # an actor may load the model at any time
                    self._require_same_model()
                self._warn_once(part.notes)
                if len(part.rejects):
                    file, line, reason = (column[0].as_py() for column in part.rejects.columns[:3])
                    place = f"{file}, line {line}" if line else file
                    self._warn_once([Note("reject", f"First reject: {place}: {reason}")])
                yield part
                done += part.size
                if self._execution.progress:
                    self._execution.progress(done, self._share(part))

    def _score_here(self, start: Position) -> Generator[Part]:
        tasks = reading_tasks(self._sources, start, self._plan)
        pieces = (piece for sources in tasks for piece in read_pieces(sources, start, self._plan))
        with contextlib.closing(pieces):
            with ThreadPoolExecutor(1, "sigserve-load") as loader:
                if not self._plan.preprocessor:  # what the hook prints would be lost
                    loader.submit(load_library, self._model)  # `open_scorer` reports a failure
                first = next(pieces, None)
            if first is None:
                return
            scorer = open_scorer(
                self._model, self._plan, self._execution.engine, first, device=self._execution.device
            )
            with contextlib.closing(scorer):
                self._require_same_model()
                workers = 1 if self._changes_state else scorer.workers
                yield from threads.overlapped(itertools.chain([first], pieces), scorer.score, workers)

    def _require_same_model(self) -> None:
        if stamps_of(self._model.files_to_load()) != self._model_stamps:
            raise ModelError(
                f"The files of {self._model.location} changed during the job, so its rows could get the "
                "scores of two models. Start again with --overwrite.",
                Code.ABORTED,
            )

    def _share(self, part: Part) -> float:
        index = part.end.source
        return (self._starts[index] + min(part.share, 1) * self._sources[index].size) / self._starts[-1]

    def _warn_once(self, notes: Iterable[Note]) -> None:
        for topic, text in notes:
            if topic not in self._warned_topics:
                self._warned_topics.add(topic)
                log.warning("%s", text)

    def _identity(self) -> dict[str, str]:
        """The digests that a resumed job must match. --strict changes no result, so it is left out."""
        reading = dataclasses.replace(self._plan.choices.reading, strict=False)
        choices = dataclasses.asdict(dataclasses.replace(self._plan.choices, reading=reading))
        del choices["reading"]["takes_text"]
        for name, default in (("quantiles", QUANTILES), ("seed", None), ("sequence_by", ())):
            if choices[name] == default:  # earlier journals know of none of these
                del choices[name]
        asked = json.dumps([self._plan.signature, choices], sort_keys=True, default=sorted)
        version = self._model.connection.version if isinstance(self._model, ServedModel) else None
        return ({} if version is None else {SERVED_VERSION: str(version)}) | {
            "model": _model_digest(self._model),
            "input": fingerprint(self._sources),
            "options": hashlib.sha256(asked.encode()).hexdigest(),
            "recipe": self._plan.route.digest(),
            "hooks": self._hooks_digest,
            "place of rejects": "output" if self._plan.keeps_rejects else "",
        }


def _model_digest(model: Model) -> str:
    if isinstance(model, ServedModel):
        return model.digest()
    options = model.build_options()
    if options is None:
        return portable.content_name(model)
    # Its graph may be built anew for a job, and its bytes are not the same each time.
    return portable.digest_of(model.location, model.source_files(), *map(str.encode, options))
