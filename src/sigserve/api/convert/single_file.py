"""Convert one signature to one file: freeze it, write it, prove it, quantize it, and publish it."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sigserve.analysis import effects, purity
from sigserve.api.convert import advice, output, report
from sigserve.api.convert.file_format import Content, FileFormat
from sigserve.api.convert.job import Converted, Job
from sigserve.api.convert.recipe import packed_recipe
from sigserve.api.convert.requests import given_calls
from sigserve.codecs.arrays import Array
from sigserve.engines.conversion.outcome import Blocker, Unconvertible
from sigserve.engines.engine import Frozen
from sigserve.engines.selection.freezing import freeze
from sigserve.engines.selection.planner import converting_helper
from sigserve.engines.tensorflow import runtime
from sigserve.engines.tensorflow.inner_values import InnerValues
from sigserve.engines.tensorflow.session import SessionRunner
from sigserve.engines.ties import boxes
from sigserve.errors import InputError, ModelError, SigserveError
from sigserve.model.shapes import Shape
from sigserve.model.signature import DEFAULT_KEY
from sigserve.proving.conversion import bad_input, parting, quantization
from sigserve.proving.conversion.bad_input import Departure
from sigserve.proving.conversion.cases import Case, Cases
from sigserve.proving.conversion.file_proof import Disagreement, FileProver, random_outputs
from sigserve.proving.conversion.quantization import Quantization
from sigserve.proving.conversion.stock_runtimes import CALL_SECONDS, Failure, StockFile
from sigserve.proving.proof import Proof
from sigserve.system.subprocess_calls import Helper
from sigserve.text import one_line, shorten

Shapes = Mapping[str, Shape]


def convert(job: Job, file_format: FileFormat) -> Converted:
    path = output.file_path(job)
    _require_no_state(job)
    given, recipe = given_calls(job), packed_recipe(job)
    if job.quantize == "int8" and not given:
        raise InputError(
            "--quantize int8 learns the range of each layer's values from real data. "
            "Give some hundred rows with --request FILE, or use --quantize dynamic, which needs none."
        )
    with (
        output.staging_for(path) as scratch,
        contextlib.closing(SessionRunner(job.model)) as tensorflow,
        contextlib.closing(Helper(CALL_SECONDS)) as helper,
        contextlib.closing(converting_helper(yields=False)) as tensorflow_helper,
    ):
        cases = Cases(job.model, job.model.signatures[DEFAULT_KEY], tensorflow, tensorflow_helper, given)
        repair_proof = report.prove_repairs(job, tensorflow, given or [cases.example.inputs])
        conversion = _Conversion(
            job, file_format, cases, tensorflow, helper, scratch, path.name, recipe.content
        )
        written = conversion.plain()
        proof, measured = written.proof, None
        if job.quantize:
            written, measured = conversion.quantized(written, job.quantize)
            proof = report.quantized_proof(proof, measured)
        departures = conversion.departures(written)
        size = _size(written.path)
        output.publish(written.path, path, job)
    return dataclasses.replace(
        report.of_file(job, path, size, proof, repair_proof),
        recipe=recipe.outcome,
        departures=tuple(departures),
        quantization=measured,
        notes=tuple(report.notes(job, path, written.shapes, size)),
    )


def _require_no_state(job: Job) -> None:
    model = job.model
    if effects.changes_state(model.graph, model.nodes_for(model.signatures[DEFAULT_KEY])):
        training = (each for each in job.diagnosis.findings if each.rule == "training-mode")
        remedies = (f"{finding.cause} {finding.remedy}" for finding in training)
        remedy = next(remedies, "Choose another signature with --signature.")
        raise ModelError(
            f"{model.location} cannot be converted: each call changes its state, which a converted file "
            f"would not keep. {remedy} {advice.KEEP_TENSORFLOW}"
        )


def _size(path: Path) -> int:
    """Of a staged file, with those beside it."""
    return sum(file.stat().st_size for file in path.parent.iterdir())


@dataclass(frozen=True)
class _Written:
    """A staged file that has been proved."""

    path: Path
    content: Content
    shapes: Shapes
    file: StockFile
    prover: FileProver
    proof: Proof
    known_departures: list[Departure]


@dataclass
class _Conversion:
    """The steps for one signature."""

    job: Job
    file_format: FileFormat
    cases: Cases
    tensorflow: SessionRunner
    helper: Helper
    scratch: Path
    name: str
    recipe: str | None

    def plain(self) -> _Written:
        """An input of unknown rank stays so if the converter gets that right."""
        if self.cases.takes_other_ranks and self.file_format.takes_any_rank:
            declared = {spec.tensor: spec.shape for spec in self.cases.signature.dense_inputs.values()}
            with contextlib.suppress(ModelError):
                return self._proved(declared, explains=False)
        try:
            return self._proved(self.cases.prober.shapes, explains=True)
        except Unconvertible as error:
            raise advice.unconvertible(error, self.job) from error

    def _proved(self, shapes: Shapes, explains: bool) -> _Written:
        cases, signature = self.cases, self.cases.signature
        chosen = cases.fitting(shapes)
        with self._converter():
            frozen = freeze(self.job.model, signature, shapes, self.tensorflow)
        content = Content(
            frozen=frozen,
            inputs=list(signature.dense_inputs),
            outputs={key: _output_shape(key, chosen) for key in signature.dense_outputs},
            recipe=self.recipe,
            opset=self.job.opset,
        )
        path = self._new_path()
        with self._converter():
            known = bad_input.from_converter(self.file_format.write(content, path))
        file = self._open(path, content)
        inner = InnerValues(frozen)
        random = random_outputs(cases) if purity.impurity(self.job.model, signature) else []

        def in_order(inputs: Mapping[str, Array]) -> list[Array]:
            return [inputs[key] for key in content.inputs]

        def undecided(inputs: Mapping[str, Array]) -> list[str]:
            places = boxes.undecided_outputs(frozen, inner, in_order(inputs))
            return [key for place, key in enumerate(content.outputs) if place in places]

        prover = FileProver(
            cases, file, random, lambda inputs: inner.is_degenerate(in_order(inputs)), undecided
        )
        zeros = [] if inner.normalises else cases.of_zeros()
        known += bad_input.from_graph(frozen)
        try:
            return _Written(path, content, shapes, file, prover, prover.prove(chosen, zeros), known)
        except Disagreement as error:
            if explains:
                error.advise(self._where_they_part(content, error))
            raise

    def _where_they_part(self, content: Content, error: Disagreement) -> str:
        def run_piece(frozen: Frozen) -> Array | None:
            piece = dataclasses.replace(content, frozen=frozen, outputs={"piece": None})
            with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as folder:
                path = Path(folder, self.name)
                with self._converter():
                    self.file_format.write(piece, path)
                try:
                    return self._open(path, piece)(error.case.inputs)["piece"]
                except Failure:
                    if error.has_failed:
                        return None
                    raise

        inputs = [error.case.inputs[key] for key in content.inputs]
        tensors = dict(zip(content.outputs, content.frozen.outputs, strict=True))
        found = parting.first_parting(content.frozen, inputs, [tensors[key] for key in error.keys], run_piece)
        if found is None:
            return f"No single op could be blamed. {advice.remedy(self.job, [])}"
        when = "first part" if found.is_first else "have parted by the time they are"
        remedy = advice.remedy(self.job, [Blocker("", found.node)])
        return f"The two {when} at {advice.place(found.op, found.node)}.\n{remedy}"

    def quantized(self, plain: _Written, mode: str) -> tuple[_Written, Quantization]:
        path = self._new_path()
        try:
            with self._converter():
                samples = [case.inputs for case in self.cases.given]
                self.file_format.quantize(plain.content, plain.path, path, mode, samples)
        except Unconvertible as error:
            raise ModelError(
                f"The model converts, but --quantize {mode} fails: {error.reason or error.message} "
                "Try another mode, or leave it out."
            ) from error
        file = self._open(path, plain.content)
        usual = [case for case in self.cases.fitting(plain.shapes) if case.kind != "wide"]
        measured = quantization.measure(mode, plain.file, file, (_size(plain.path), _size(path)), usual)
        return dataclasses.replace(plain, path=path, file=file), measured

    def departures(self, written: _Written) -> list[Departure]:
        prover, is_exact = written.prover, not self.job.quantize
        tried = bad_input.departures(self.cases, written.file, prover.judge, prover.outside, is_exact)
        return list(dict.fromkeys([*tried, *written.known_departures]))

    def _new_path(self) -> Path:
        """In a folder of its own, under its final name, by which external weights are found."""
        return Path(tempfile.mkdtemp(dir=self.scratch), self.name)

    def _open(self, path: Path, content: Content) -> StockFile:
        return StockFile(self.helper, self.file_format.runtime, path, list(content.outputs))

    @contextlib.contextmanager
    def _converter(self) -> Iterator[None]:
        """The converters print and log as they please, and may raise anything."""
        try:
            with _silence():
                yield
        except (SigserveError, OSError, MemoryError):
            raise
        except Exception as error:
            reason = one_line(shorten(" ".join(str(error).split()) or type(error).__name__, 400))
            raise Unconvertible(self.file_format.title, reason=f"The converter says: {reason}") from error


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    if runtime.is_verbose():
        yield
        return
    # Without a handler, the first message to the root logger would install one for good.
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        with runtime.native_logs_off(), contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.root.removeHandler(handler)


def _output_shape(key: str, cases: list[Case]) -> Shape:
    ranks = {case.expected[key].ndim for case in cases}
    return (-1,) * ranks.pop() if len(ranks) == 1 else None
