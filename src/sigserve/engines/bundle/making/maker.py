"""Convert one signature, verify and time what comes of it, and record all that a runtime has to know."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sigserve.analysis import cost, nan_order, purity
from sigserve.analysis.rows.tracing import row_flow
from sigserve.engines import joining, names, registry
from sigserve.engines.bundle import builds
from sigserve.engines.bundle.builds import Loaded
from sigserve.engines.bundle.making import forms, judging, messages, parsing, recording, tiers
from sigserve.engines.bundle.making.cases import Case, CaseMaker
from sigserve.engines.bundle.making.converting import CONVERTERS, may_crash_on_empty_input
from sigserve.engines.engine import Frozen
from sigserve.engines.selection.freezing import freeze
from sigserve.engines.selection.portable import Portable
from sigserve.engines.selection.verification import Refused, reason_for
from sigserve.engines.tensorflow.inner_values import InnerValues
from sigserve.engines.tensorflow.session import SessionRunner
from sigserve.engines.ties import boxes
from sigserve.engines.ties.inlining import NoMargin
from sigserve.engines.ties.watching import Watch, watch
from sigserve.errors import SigserveError
from sigserve.formats.bundle.manifest import Build, EngineName, Program, StoredTensor
from sigserve.formats.bundle.model import tensors_of
from sigserve.model.graph import Graph
from sigserve.model.model import Model
from sigserve.probing import probes
from sigserve.probing.probes import Feeds
from sigserve.probing.variations import Shapes
from sigserve.system.subprocess_calls import announce_stage

_MOST_BYTES_FOR_MORE_FORMS = 2**22  # each form is another copy of the weights
_MOST_ROWS_OF_BOXES = 256  # in ONNX, combined suppression takes memory by the square of the rows


@dataclass
class Made:
    """A program whose files have been written."""

    program: Program
    tensors: dict[str, StoredTensor]
    requests: int
    """How many it was compared on."""
    largest_error: float
    refused: dict[str, str] = field(default_factory=dict)
    """Why each of these engines has no file."""


def make_program(
    portable: Portable, key: str, given: Sequence[Feeds], folder: Path, stem: str, excluded: Mapping[str, str]
) -> Made | str:
    """A string says why the signature cannot be converted. The names of its files begin with `stem`.

    `excluded` has the engines, and the kinds of request, that ended an earlier attempt.
    """
    model = portable.unpack()
    announce_stage(names.TENSORFLOW)
    try:
        with contextlib.closing(ProgramMaker(model, key, folder, stem, excluded)) as maker:
            return maker.make(given)
    except OSError:
        raise
    except Exception as error:  # TensorFlow's graph tools raise errors of every kind
        return (
            error.message if isinstance(error, SigserveError) else reason_for(error, "It could not be frozen")
        )


def _fits(feeds: Feeds, shapes: Shapes) -> bool:
    return all(builds.fits(value.shape, shapes[name]) for name, value in feeds.items())


class ProgramMaker:
    """`_signature` is what gets converted: the model's own, or what is left of it after its parser."""

    def __init__(self, model: Model, key: str, folder: Path, stem: str, excluded: Mapping[str, str]) -> None:
        self._model, self._folder, self._stem = model, folder, stem
        self._whole = model.signatures[key]
        self._excluded, self._words = excluded, forms.known_words(model, self._whole)
        self._parser, signature = parsing.without_parser(model, self._whole)
        distinct = {spec.tensor: (name, spec) for name, spec in signature.dense_inputs.items()}
        self._signature = replace(signature, inputs=dict(distinct.values()))
        self._inputs = list(distinct)
        self._reference = SessionRunner(model)
        self._maker = CaseMaker(self._reference, self._signature, self._words, excluded)
        self._refused: dict[str, str] = {}
        self._errors: dict[str, float] = {}
        self._may_never_finish = False
        self._most_rows = math.inf

    def close(self) -> None:
        self._reference.close()

    def make(self, given: Sequence[Feeds]) -> Made:
        model, whole, maker = self._model, self._whole, self._maker
        # An op that only might have state is left to the converters, which know no such op.
        if (problem := purity.impurity(model, whole)) and not problem.startswith("runs "):
            raise Refused(f"It {problem}, so no copy of it can be held to TensorFlow's answers.")
        requests = forms.accepted_requests(model, whole, self._reference, given, self._parser, self._words)
        shapes = forms.usual_shapes(self._signature, list(map(self._as_converted, requests)), maker)
        unusual = [feeds for feeds in requests if not _fits(self._as_converted(feeds), shapes)]
        requests = [feeds for feeds in requests if _fits(self._as_converted(feeds), shapes)]
        taken = list(map(self._as_converted, requests))
        ranks = probes.ranks_of(probes.free_axes(whole, requests[0]))
        self._may_never_finish = row_flow(model, whole, ranks).loops_on_values
        cases = maker.all_cases(taken, shapes)
        if self._parser:
            no_records = {name: value[:0] if value.ndim else value for name, value in requests[0].items()}
            cases.append(maker.case("empty", self._as_converted(no_records)))
        ties = self._ties(shapes)

        self._refused = {name: self._excluded[name] for name in CONVERTERS if name in self._excluded}
        engines = [name for name in CONVERTERS if name not in self._excluded]
        admitted = self._admitted(engines, self._stem, shapes, cases, ties)
        if not admitted and ties:
            admitted = self._admitted(engines, self._stem, shapes, cases, None)
        if not admitted:
            raise Refused(
                " ".join(f"{registry.engine_named(name).title}: {why}" for name, why in self._refused.items())
            )
        announce_stage(names.TENSORFLOW)
        kept, chosen, speed_up = tiers.choose_tiers(
            self._folder, admitted, maker, taken[0], shapes, self._most_rows
        )
        fetches = probes.fetches_of(whole)
        program = Program(
            signatures=[whole.key],
            inputs=self._inputs,
            outputs=list(fetches),
            parser=self._parser,
            builds=kept,
            tiers=chosen,
            speed_up=speed_up,
            why_not_joined=self._why_not_joined(kept[0]),
            goes_by_shapes=cost.goes_by_shapes(model, list(requests[0]), fetches),
            may_never_finish=self._may_never_finish,
        )
        if not maker.structure:
            program.index_ranges = list(messages.index_ranges(maker, taken[0], shapes))
        if not maker.structure and not self._parser:
            program.shape_errors = list(messages.shape_errors(maker, taken[0], shapes))
            program.answers_no_rows = forms.answers_no_rows(maker, taken[0], shapes)
            cases += self._add_other_forms(program, [taken[0], *unusual], shapes)
        loaded = [(build, self._load(build)) for build in program.builds]
        recording.record_samples(
            self._folder, self._stem, program, loaded, list(self._to_record(requests, cases))
        )
        largest_error = max(self._errors[build.file] for build in program.builds)
        return Made(program, tensors_of(self._signature), len(cases), largest_error, self._refused)

    def _ties(self, shapes: Shapes) -> Watch | None:
        """The nodes that flag rows near a tie. Without them, every answer must agree."""
        ranks = probes.ranks_of(shapes)
        try:
            return watch(self._model, self._signature, ranks, row_flow(self._model, self._signature, ranks))
        except NoMargin:
            return None

    def _as_converted(self, feeds: Feeds) -> Feeds:
        """The inputs of the builds for a request, in their order."""
        if self._parser:
            parsed = self._reference.run(feeds, tuple(self._parser.tensors))
            feeds = {**feeds, **dict(zip(self._parser.tensors, parsed, strict=True))}
        return {name: feeds[name] for name in self._inputs}

    def _load(self, build: Build) -> Loaded:
        return builds.load(build, self._folder / build.file, 1)

    def _admitted(
        self,
        engines: Sequence[EngineName],
        stem: str,
        shapes: Shapes,
        cases: Sequence[Case],
        ties: Watch | None,
    ) -> list[Build]:
        frozen = freeze(self._model, self._signature, shapes, self._reference, ties)
        if any(node.op == boxes.COMBINED for node in frozen.graph.node):
            self._most_rows = _MOST_ROWS_OF_BOXES
        self._maker.undecided = partial(boxes.undecided_outputs, frozen, InnerValues(frozen))
        specs = (*self._signature.dense_inputs.values(), *self._signature.dense_outputs.values())
        is_plain = not self._may_never_finish and all(spec.dtype.kind != "string" for spec in specs)
        own_outputs = frozen.outputs[:-1] if ties else frozen.outputs
        picking = nan_order.first_picking(Graph(frozen.graph), frozen.inputs, own_outputs)
        admitted = []
        for engine in engines:
            converter = CONVERTERS[engine]
            if converter.is_general or is_plain:
                announce_stage(engine)
                build = Build(
                    engine=engine,
                    file=f"models/{stem}{converter.suffix}",
                    shapes=[list(shapes[name]) for name in self._inputs],
                    has_ties=ties is not None,
                    takes_non_finite=picking is None,
                    takes_empty=converter.is_general and "empty" not in self._excluded,
                    takes_no_rows=bool(self._maker.structure or self._parser),
                )
                try:
                    self._errors[build.file] = self._verified(build, frozen, cases)
                    self._refused.pop(engine, None)
                    admitted.append(build)
                except OSError:
                    raise
                except Exception as error:  # so do the converters
                    reason = reason_for(error, "It cannot run this model")
                    self._refused[engine] = parsing.in_models_terms(
                        error.message if isinstance(error, SigserveError) else reason
                    )
        return admitted

    def _verified(self, build: Build, frozen: Frozen, cases: Sequence[Case]) -> float:
        differences = CONVERTERS[build.engine].write(frozen, self._folder / build.file)
        if silent := [each.text for each in differences if each.is_silent]:
            raise Refused(f"It would give numbers where TensorFlow gives an error. {silent[0]}")
        if build.takes_empty and may_crash_on_empty_input(self._folder / build.file):
            build.takes_empty = False
        return judging.admit(build, self._load(build), cases, self._maker)

    def _why_not_joined(self, build: Build) -> str:
        model, whole = self._model, self._whole
        if joining.joinable_shapes(model, whole, self._reference) is None:
            return joining.why_not_joined(model, whole) or "Its rows were not shown to be independent."
        has_ties = joining.joining_of(model, whole).has_ties
        # With sparse features, there is one flag for all rows.
        if has_ties and (not build.has_ties or self._maker.structure):
            return "The converted model cannot tell which rows lie near a tie."
        return ""

    def _add_other_forms(self, program: Program, taken: Sequence[Feeds], shapes: Shapes) -> list[Case]:
        """TensorFlow does not hold callers to the signature's shapes. Returns the cases that were tried."""
        tried: list[Case] = []
        refused = dict(self._refused)
        if (self._folder / program.builds[0].file).stat().st_size <= _MOST_BYTES_FOR_MORE_FORMS:
            for number, (other, feeds) in enumerate(forms.other_forms(self._maker, taken, shapes), 1):
                cases = self._maker.all_cases([feeds], other)
                with contextlib.suppress(Exception):  # the signature does not promise them
                    added = self._admitted(["onnxruntime"], f"{self._stem}-{number}", other, cases, None)
                    program.builds += added
                    tried += cases if added else []
        self._refused = refused
        return tried

    def _to_record(self, requests: Sequence[Feeds], cases: Sequence[Case]) -> Iterator[tuple[Feeds, Case]]:
        """One request of each form and kind, and then more ordinary ones."""
        ordinary = [(feeds, self._maker.case("ordinary", self._as_converted(feeds))) for feeds in requests]
        yield from ordinary[:2]
        firsts: dict[object, Case] = {}
        for case in [] if self._parser else cases:
            ranks = tuple(value.ndim for value in case.feeds.values())
            if case.kind == "empty":
                firsts.setdefault(tuple(value.shape for value in case.feeds.values()), case)
            elif case.level == 256 or (case.kind == "integer" and case.error):
                firsts.setdefault((ranks, bool(case.error)), case)
        yield from ((case.feeds, case) for case in firsts.values())
        yield from ordinary[2:]
