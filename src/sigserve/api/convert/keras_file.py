"""`convert --to keras`: rebuild the model in stock Keras 3, and prove that it answers alike and trains."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sigserve.analysis import effects, purity
from sigserve.api.convert import keras_notes, output, report
from sigserve.api.convert.job import Converted, Job
from sigserve.api.convert.requests import given_calls
from sigserve.doctor.diagnosis import diagnose
from sigserve.engines import runner
from sigserve.engines.keras.build import build, explaining
from sigserve.engines.keras.stock.assembly import Assembly
from sigserve.engines.keras.stock.compiling import Compilation, compilation
from sigserve.engines.keras.stock.layers import Layers
from sigserve.engines.keras.stock.recording import Recording
from sigserve.engines.keras.stock.refusal import Inexpressible
from sigserve.engines.keras.stock.training_settings import stored_settings
from sigserve.engines.keras.stock.vocabularies import SavedTables
from sigserve.engines.open import ensure_graph
from sigserve.engines.selection.planner import converting_helper
from sigserve.engines.tensorflow.session import SessionRunner
from sigserve.errors import InputError, ModelError
from sigserve.formats.keras import for_training
from sigserve.formats.keras.model import KerasModel
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY
from sigserve.probing import agreement
from sigserve.probing.feeds import made_up
from sigserve.proving.conversion.cases import Cases
from sigserve.proving.conversion.file_proof import FileProver, random_outputs
from sigserve.proving.conversion.stock_runtimes import Failure, StockFile
from sigserve.proving.conversion.stock_training import TrainingStep, keras_runtime, training_step
from sigserve.proving.proof import Proof
from sigserve.system.subprocess_calls import Helper
from sigserve.text import quoted

_OTHER_WAYS = (
    "Write that layer for Keras 3 by hand, or serve the model as it is, or convert it with --to onnx."
)
_CALLS_WITH_STATE = 4


def convert(job: Job) -> Converted:
    path = output.file_path(job)
    if path.suffix != ".keras":
        raise InputError(
            f"Keras loads only a file whose name ends in .keras. Give --output {path.stem}.keras."
        )
    layered = _with_layers(job)
    assembly, model = rebuilt(layered)
    recording = assembly.recording
    reference = _reference(job, layered, recording)
    stored = for_training.compile_settings(job.model)
    settings = compilation(stored, list(recording.outputs), recording.calls[0].outputs)
    with (
        output.staging_for(path) as scratch,
        contextlib.closing(SessionRunner(reference)) as tensorflow,
        contextlib.closing(converting_helper(yields=False)) as helper,
    ):
        given = given_calls(job) if reference is job.model else []
        cases = Cases(reference, reference.signatures[DEFAULT_KEY], tensorflow, helper, given)
        staged = scratch / path.name
        example = [cases.example.inputs[key] for key in recording.inputs]
        step = _write(layered, model, settings, staged, helper, example)
        file = StockFile(helper, keras_runtime(list(recording.inputs)), staged, list(recording.outputs))
        proof = _prove(cases, file, recording)
        repair_proof = None
        if reference is job.model and not _has_state(reference):
            repair_proof = report.prove_repairs(job, tensorflow, given or [cases.example.inputs])
        size = staged.stat().st_size
        output.publish(staged, path, job)
    if reference is not job.model:
        proof = dataclasses.replace(proof, result="ran", detail=f"{proof.detail} {keras_notes.OWN_SIGNATURE}")
    return dataclasses.replace(
        report.of_file(job, path, size, proof, repair_proof),
        notes=tuple(keras_notes.notes(job, layered, assembly, model, settings, step)),
    )


def _with_layers(job: Job) -> KerasModel:
    overrides = job.overrides
    if overrides.inputs or overrides.outputs:
        raise InputError(
            "--input-tensor and --output-tensor do not go with --to keras, which keeps the whole model. "
            "Cut the written one in Keras: keras.Model(model.inputs, model.get_layer(NAME).output)."
        )
    layered = for_training.with_layers(job.model, bool(overrides.builder), SavedTables())
    if layered is None:
        raise ModelError(
            f"{job.model.location} holds a graph, but no list of Keras layers: it is not from Keras 2, or is "
            "of a subclassed model. Convert the .h5 or .keras file that it came from, or its checkpoint with "
            "--builder module:function. To run it elsewhere, use --to onnx."
        )
    if layered is not job.model:
        diagnose(layered, dataclasses.replace(overrides, signature=None)).require_usable()
    return layered


def rebuilt(layered: KerasModel) -> tuple[Assembly, Any]:
    with explaining(layered):
        built = build(layered)
        recording = Recording(built, layered.interpretation.era)
    with explaining(layered, runs_user_code=False):
        is_from_config = not layered.interpretation.choices.builder
        stored = stored_settings(layered.source.config, built.keras_model) if is_from_config else {}
        assembly = Assembly(recording, Layers(stored))
        try:
            return assembly, assembly.model()
        except Inexpressible as error:
            refusal = error
    raise ModelError(
        f"{layered.location} cannot be written for Keras 3: the layer {quoted([refusal.layer])} "
        f"{refusal.reason}. {_OTHER_WAYS}"
    ) from refusal


def _reference(job: Job, layered: KerasModel, recording: Recording) -> Model:
    """The model itself, unless it is a SavedModel whose signature does more than call the layers."""
    signature = job.model.signatures[DEFAULT_KEY]
    types = {key: spec.dtype.name for key, spec in signature.inputs.items()}
    has_same_inputs = types == {key: each.dtype.name for key, each in recording.inputs.items()}
    if has_same_inputs and signature.outputs.keys() == recording.outputs.keys():
        return job.model
    if job.requests:
        raise InputError(
            f"The signature of {job.model.location} is not that of its Keras layers, so its requests cannot "
            "prove them. Leave out --request."
        )
    ensure_graph(layered)
    return layered


def _write(
    layered: KerasModel, model: Any, settings: Compilation, path: Path, helper: Helper, example: list[Any]
) -> TrainingStep:
    """A model that does not train as it was compiled is written uncompiled."""
    with explaining(layered, runs_user_code=False):
        if settings.arguments:
            settings.apply(model)
        model.save(path)
    step = helper.call(training_step, path, example)
    if step.failure:
        raise ModelError(
            f"{layered.location} was rebuilt, but Keras 3 cannot load or train that: {step.failure}. "
            "Serve the model as it is, or convert it with --to onnx."
        )
    if step.trainable != len(model.trainable_weights):
        raise ModelError(f"Keras 3 does not keep which layers of {layered.location} are frozen.")
    if step.failure_as_compiled:
        model.compiled, model.optimizer = False, None
        with explaining(layered, runs_user_code=False):
            model.save(path)
    return step


def _has_state(model: Model) -> bool:
    return effects.changes_state(model.graph, model.nodes_for(model.signatures[DEFAULT_KEY]))


def _prove(cases: Cases, file: StockFile, recording: Recording) -> Proof:
    if _has_state(cases.model):
        return _prove_in_sequence(cases, file)
    random = random_outputs(cases) if purity.impurity(cases.model, cases.signature) else []
    shapes = {
        cases.signature.inputs[key].tensor: tuple(-1 if size is None else size for size in each.shape)
        for key, each in recording.inputs.items()
    }
    prover = FileProver(cases, file, random, lambda inputs: False)
    return prover.prove(cases.fitting(shapes), cases.of_zeros())


def _prove_in_sequence(cases: Cases, file: StockFile) -> Proof:
    """For a stateful model: both sides start afresh, and get the same calls in the same order."""
    model, signature = cases.model, cases.signature
    requests: list[Mapping[str, Any]] = [case.inputs for case in cases.given]
    requests += [made_up(model, signature, seed=seed, rows=1) for seed in range(_CALLS_WITH_STATE)]
    largest = 0.0
    with contextlib.closing(SessionRunner(model)) as tensorflow:
        for number, inputs in enumerate(requests, 1):
            try:
                found = agreement.differences(file(inputs), runner.call(tensorflow, signature, inputs))
            except Failure as error:
                raise ModelError(f"At call {number}, the converted model {error.message}.") from error
            for key, each in found.items():
                if not each.same:
                    raise ModelError(
                        f"At call {number}, the converted model disagrees with TensorFlow in output "
                        f"{quoted([key])}: {each.detail}."
                    )
                largest = max(largest, each.largest or 0.0)
    detail = (
        f"It gives TensorFlow's answers in {file.runtime} (largest difference {largest:.2g}), on "
        f"{len(requests)} calls in a row, through which both keep their state."
    )
    return Proof(signature=signature.key, result="same", detail=detail, largest_difference=largest)
