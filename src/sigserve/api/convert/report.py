"""The parts of a converted file's report that do not depend on its format."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sigserve.api.convert.job import Converted, Job
from sigserve.api.fix import is_unchanged, reference_for
from sigserve.codecs.arrays import Array
from sigserve.doctor.findings import Finding
from sigserve.engines.runner import Runner
from sigserve.formats import baked_signature
from sigserve.model import shapes
from sigserve.model.shapes import Shape
from sigserve.model.signature import DEFAULT_KEY
from sigserve.proving.conversion.quantization import Quantization
from sigserve.proving.proof import Proof, Prover
from sigserve.recipes import recipe_file
from sigserve.text import quoted

_MOST_REPAIR_CASES = 8


def of_file(job: Job, path: Path, size: int, proof: Proof, repair_proof: Proof | None) -> Converted:
    """What every written file reports. Its format adds the rest."""
    return Converted(
        source=str(job.model.location),
        to=job.to,
        output=path,
        size=size,
        findings=tuple(findings(job)),
        proofs=(proof,),
        repair_proof=repair_proof,
    )


def findings(job: Job) -> list[Finding]:
    """Without those that concern only other signatures."""
    own = {DEFAULT_KEY, job.overrides.signature}
    return [each for each in job.diagnosis.findings if not each.signatures or own & set(each.signatures)]


def prove_repairs(job: Job, runner: Runner, calls: Sequence[Mapping[str, Array]]) -> Proof | None:
    """Compare the model that is converted with the original, as `fix` does. None if they are one."""
    if is_unchanged(job.diagnosis):
        return None
    signature, few = job.model.signatures[DEFAULT_KEY], list(map(dict, calls[:_MOST_REPAIR_CASES]))
    with reference_for(job.diagnosis, job.overrides) as reference:
        return Prover(job.model, runner, reference).prove_calls(signature, few)


def quantized_proof(plain: Proof, measured: Quantization) -> Proof:
    detail = f"The quantized file was measured, and is not exact. Before quantizing: {plain.detail}"
    return dataclasses.replace(plain, result="ran", detail=detail, largest_difference=measured.largest_error)


def notes(job: Job, path: Path, declared: Mapping[str, Shape], size: int) -> Iterator[str]:
    """Where the file is not all that the model was. `declared` has its inputs' shapes by tensor."""
    model = job.model
    signature = model.signatures[DEFAULT_KEY]
    baked = [baked_signature.KEY] if baked_signature.is_baked(model) else []
    others = [
        key
        for key, each in model.signatures.items()
        if key not in baked and (each.inputs, each.outputs) != (signature.inputs, signature.outputs)
    ]
    if others:
        yield f"The file has one signature. Convert {quoted(others)} to files of their own, with --signature."
    for key, spec in signature.dense_inputs.items():
        if spec.shape != declared[spec.tensor]:
            shape = shapes.describe(declared[spec.tensor])
            yield f"Input {quoted([key])} had no declared shape, and now takes {shape}."
    if not signature.is_dense:
        parts = [key for key in (*signature.dense_inputs, *signature.dense_outputs) if "/" in key]
        yield f"Sparse and ragged values go in parts: {quoted(parts)}."
    if signature.defaults:
        yield f"The file has no default for {quoted(signature.defaults)}, so each request must give it."
    if size > path.stat().st_size:
        yield f"The weights are in {path.name}.data. Keep it beside the file, under that name."
    if os.path.isfile(beside := path.with_name(f"{path.stem}.{recipe_file.NAME}")):
        yield f"{beside} was there already, and sigserve takes the file's recipe from it."
