"""Prove what was written: load it, run it, and compare it with the model that it came from."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.codecs.files.request_files import Request
from sigserve.engines import runner
from sigserve.engines.runner import Runner
from sigserve.errors import InputError, ModelError, SigserveError
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.probing import agreement
from sigserve.probing.feeds import fit_calls, made_up
from sigserve.proving import trial
from sigserve.proving.reference import Reference
from sigserve.text import quoted, shorten

# An output counts as random if one of so many more calls gives another answer.
_REPEATS = 20


@dataclass(frozen=True, kw_only=True)
class Proof:
    """What was shown of one signature of a written model."""

    signature: str
    result: Literal["same", "ran", "loaded"]
    """same: it gave the answers of a reference that does not depend on the repair. ran: it gave answers, but
    there is no such reference; `detail` says what it was compared with, if anything. loaded: it was not run.
    """
    detail: str
    largest_difference: float | None = None


class Prover:
    """Calls each signature of a written model, and compares its answers with a reference."""

    def __init__(self, model: Model, written: Runner, reference: Reference | str) -> None:
        """`reference` may be the reason why there is none."""
        self._model = model
        self._written = written
        self._reference = reference
        self.accepted: list[tuple[Signature, dict[str, Array]]] = []
        """The requests that the model answered, for a warm-up file."""

    def prove(self, requests: Sequence[Request] = ()) -> list[Proof]:
        """Raises if a signature fails, or disagrees with the reference."""
        named = {request.signature or DEFAULT_KEY for request in requests}
        if unknown := named - self._model.signatures.keys():
            raise InputError(
                f"A request names the signature {quoted(sorted(unknown))}, "
                f"and the model has {quoted(self._model.signatures)}."
            )
        proofs = []
        for key, signature in self._model.signatures.items():
            bodies = [request.body for request in requests if (request.signature or DEFAULT_KEY) == key]
            calls = [inputs for body in bodies for inputs in fit_calls(self._model, signature, body)]
            proofs.append(self.prove_calls(signature, calls) if calls else self._prove_made_up(signature))
        return proofs

    def prove_calls(self, signature: Signature, calls: Sequence[dict[str, Array]]) -> Proof:
        """The weakest of the proofs on these inputs."""
        results = [self._compare(signature, inputs, self._call(signature, inputs)) for inputs in calls]
        return max(results, key=_weakness)

    def _call(self, signature: Signature, inputs: dict[str, Array]) -> agreement.Outputs:
        return runner.call(self._written, signature, inputs, trial.TIMEOUT)

    def _prove_made_up(self, signature: Signature) -> Proof:
        try:
            inputs, outputs = trial.first_accepted(self._written, self._model, signature)
        except SigserveError as error:
            reason = first_line(error)
            if not trial.blames_inputs(error) or self._reference_takes_made_up(signature):
                raise ModelError(
                    f"The written model fails in signature {quoted([signature.key])}, "
                    f"so nothing was kept: {reason}"
                ) from error
            detail = (
                f"It loads, but was not run: it rejects made-up inputs ({reason}). "
                "Give a real request to prove it."
            )
            return Proof(signature=signature.key, result="loaded", detail=detail)
        return self._compare(signature, inputs, outputs)

    def _reference_takes_made_up(self, signature: Signature) -> bool:
        if isinstance(self._reference, str):
            return False
        try:
            self._reference(signature, made_up(self._model, signature, seed=None, rows=1))
        except SigserveError:
            return False
        return True

    def _compare(self, signature: Signature, inputs: dict[str, Array], outputs: agreement.Outputs) -> Proof:
        self.accepted.append((signature, inputs))
        reference = self._reference
        if isinstance(reference, str):
            return Proof(
                signature=signature.key, result="ran", detail=f"It runs, but was not compared: {reference}."
            )
        try:
            expected = reference(signature, inputs)
        except SigserveError as error:
            detail = f"It runs, but was not compared, because the original cannot be run: {first_line(error)}"
            return Proof(signature=signature.key, result="ran", detail=detail)

        found = agreement.differences(outputs, expected.outputs)
        again = functools.partial(self._call, signature, inputs)
        random = []
        for key, item in found.items():
            if item.same or all(
                agreement.difference(outputs[key], again()[key]).same for _ in range(_REPEATS)
            ):
                continue
            random.append(key)
        for key in random:
            found[key] = agreement.in_distribution(again, lambda: reference(signature, inputs).outputs, key)
        for key, item in found.items():
            if not item.same:
                raise ModelError(
                    f"The written model disagrees with {expected.description} in output {quoted([key])} of "
                    f"{quoted([signature.key])}: {item.detail}. Nothing was kept."
                )
        largest = max((item.largest or 0.0 for key, item in found.items() if key not in random), default=0.0)
        how = f"largest difference {largest:.2g}"
        if random:
            how = f"{quoted(random)} is random and agrees in mean and spread"
        unproven = expected.unproven
        if not any(has_values(outputs[key]) for key in found):
            unproven = "But they are all empty or NaN, which proves nothing. Give a real request."
        detail = f"It gives {expected.description} ({how})."
        if unproven:
            return Proof(signature=signature.key, result="ran", detail=f"{detail} {unproven}")
        return Proof(signature=signature.key, result="same", detail=detail, largest_difference=largest)


def _weakness(proof: Proof) -> tuple[bool, float]:
    return proof.result != "same", proof.largest_difference or 0


def has_values(output: Array) -> bool:
    if arrays.dtype_of(output).kind == "float":
        return not np.isnan(arrays.plain(output)).all()
    return output.size > 0


def first_line(error: SigserveError) -> str:
    """TensorFlow lists the nodes after `[[`."""
    return shorten(" ".join(error.message.partition("[[")[0].split()), 300)
