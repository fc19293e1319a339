"""The changes that `fix` makes only when asked, after the repairs, and how its proof follows them."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sigserve.api.fix import renaming
from sigserve.api.fix.recipe import RecipePlan
from sigserve.api.fix.renaming import Renames
from sigserve.doctor.diagnosis import Diagnosis
from sigserve.doctor.findings import Finding
from sigserve.errors import InputError, ModelError, SigserveError
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.recipes.discovery import Discovery
from sigserve.recipes.summary import summarise
from sigserve.text import count, quoted

if TYPE_CHECKING:
    from sigserve.codecs.arrays import Array
    from sigserve.codecs.files.request_files import Request
    from sigserve.engines.runner import Runner
    from sigserve.proving.reference import Expected, Reference


@dataclass(frozen=True)
class Edits:
    """What was changed in a repaired model."""

    before: Diagnosis
    """The model as it was, which the references know how to run."""
    renames: Renames = field(default_factory=Renames)
    batch_sizes: dict[str, int] = field(default_factory=dict)
    """The size that each signature was fixed to, by its old name."""

    def old_name(self, signature: str) -> str:
        return next((old for old, new in self.renames.signatures.items() if new == signature), signature)

    def as_record(self) -> dict[str, Any]:
        return {"renamed": dataclasses.asdict(self.renames), "batch_sizes": self.batch_sizes}

    def follow(self, reference: Reference | str) -> Reference | str:
        """A reference for the edited model, from one for the model as it was."""
        if isinstance(reference, str) or not (self.batch_sizes or self.renames.describe()):
            return reference
        from sigserve.proving.row_by_row import row_by_row

        def answer(signature: Signature, inputs: Mapping[str, Array]) -> Expected:
            key = self.old_name(signature.key)
            old = self.before.model.signatures[key]
            input_keys = _dense_names(old.dense_inputs, old.inputs, self.renames.of_inputs(key))
            output_keys = _dense_names(old.dense_outputs, old.outputs, self.renames.of_outputs(key))
            fed = {name: inputs[new] for name, new in input_keys.items() if new in inputs}
            size = self.batch_sizes.get(key)
            expected = row_by_row(reference, old, fed, size) if size else reference(old, fed)
            outputs = {output_keys[name]: value for name, value in expected.outputs.items()}
            return dataclasses.replace(expected, outputs=outputs)

        return answer

    def in_new_terms(self, request: Request, signatures: Mapping[str, Signature]) -> Request:
        """A request may be one of the original's callers, with the old names."""
        from sigserve.codecs.files.request_files import Request, to_inputs

        key = request.signature or DEFAULT_KEY
        if key not in signatures:
            key = self.renames.signatures.get(key, key)
        names = self.renames.of_inputs(self.old_name(key))
        if key not in signatures or not names:
            return Request(key, request.body)
        old = self.before.model.signatures[self.old_name(key)]
        for signature, keys in ((signatures[key], {}), (old, names)):
            try:
                inputs = to_inputs(request.body, signature)
            except InputError:
                continue
            if inputs.keys() <= signature.inputs.keys():
                return Request(key, {"inputs": {keys.get(name, name): each for name, each in inputs.items()}})
        return Request(key, request.body)


def _dense_names(
    dense: Mapping[str, object], keys: Mapping[str, object], names: Mapping[str, str]
) -> dict[str, str]:
    """The new name for each dense key. A part of a sparse or ragged value is `key/part`."""
    renamed = {}
    for name in dense:
        key = name if name in keys else name.rpartition("/")[0]
        renamed[name] = names.get(key, key) + name.removeprefix(key)
    return renamed


def edit(diagnosis: Diagnosis, rename: Mapping[str, str], any_batch: bool) -> Edits:
    """Change the model in memory, and add a finding for each change."""
    model = diagnosis.model
    if not (rename or any_batch):
        return Edits(diagnosis)
    renames = renaming.plan_renames(model, rename)
    before = dataclasses.replace(model, meta_graph=copy.deepcopy(model.meta_graph))
    edits = Edits(Diagnosis(before, list(diagnosis.findings)), renames)
    if any_batch:
        from sigserve.api.fix.any_batch import lift_batch_size

        edits.batch_sizes.update(lift_batch_size(model))
        if not edits.batch_sizes:
            cause = f"--any-batch does nothing for {model.location}: it has no fixed batch size."
            remedy = "Leave it out, unless it is meant for another model."
            diagnosis.findings.append(
                Finding(rule="overrides", severity="warning", cause=cause, remedy=remedy)
            )
    renaming.rename(model, renames)
    lifted = [
        f"Signature {quoted([key])} took {count(size, 'row')}, and now takes any number, as asked."
        for key, size in edits.batch_sizes.items()
    ]
    diagnosis.findings += [
        Finding(rule="overrides", severity="note", cause=cause, remedy="", repair="auto")
        for cause in (*lifted, *renames.describe())
    ]
    return edits


def follow_recipe(plan: RecipePlan | None, edits: Edits, diagnosis: Diagnosis) -> RecipePlan | None:
    """The recipe was found for the model as it was, whose keys its files name."""
    if plan is None or plan.pipeline is None or edits.before is diagnosis:
        return plan
    pipeline = renaming.rename_in_recipe(plan.pipeline, edits.renames, diagnosis.model)
    found = summarise(Discovery(takes="tensor", pipeline=pipeline))
    summary = dataclasses.replace(
        found,
        takes=plan.outcome.summary.takes,
        guesses=plan.outcome.summary.guesses,
        idle_flags=plan.outcome.summary.idle_flags,
    )
    return RecipePlan(dataclasses.replace(plan.outcome, summary=summary), pipeline)


def prove_batch_sizes(
    edits: Edits, model: Model, written: Runner, requests: Sequence[Request]
) -> dict[str, str]:
    """Hold each lifted signature to the model as it was. Returns a sentence for each, or raises."""
    if not edits.batch_sizes:
        return {}
    from sigserve.engines import runner
    from sigserve.engines.open import open_runner
    from sigserve.probing.feeds import fit_calls
    from sigserve.proving import row_by_row, trial
    from sigserve.proving.proof import Prover
    from sigserve.proving.reference import Expected

    sentences = {}
    with contextlib.closing(open_runner(edits.before.model)) as fixed:
        reference = edits.follow(lambda old, inputs: Expected(runner.call(fixed, old, inputs, trial.TIMEOUT)))
        prover = Prover(model, written, reference)
        for key, signature in model.signatures.items():
            if edits.old_name(key) not in edits.batch_sizes:
                continue
            bodies = [each.body for each in requests if (each.signature or DEFAULT_KEY) == key]
            real = [inputs for body in bodies for inputs in fit_calls(model, signature, body)]
            calls = [each for inputs in real for each in row_by_row.resized(inputs)]
            calls = calls or list(row_by_row.batches(written, model, signature))
            problem = "It rejects made-up inputs. Give a real request with --request."
            try:
                proof = prover.prove_calls(signature, calls) if calls else None
            except SigserveError as error:
                proof, problem = None, error.message
            if proof is None or proof.result != "same":
                raise ModelError(
                    f"--any-batch cannot prove {quoted([key])} row by row, so nothing was written. "
                    f"{proof.detail if proof else problem}"
                )
            sizes = ", ".join(map(str, row_by_row.BATCH_SIZES))
            sentences[key] = f" In batches of {sizes} rows, each row gets the answer that it had before."
    return sentences
