"""Signatures whose tensors cannot be split into rows."""

from __future__ import annotations

from collections.abc import Iterator

from sigserve.doctor.rule import Examination, Fault, rule
from sigserve.model.signature import Signature
from sigserve.text import quoted


@rule(
    "not-batchable",
    "Batched output tensor's 0th dimension does not equal the sum of the 0th dimension sizes of the "
    "input tensors",
    "input tensors must have equal 0th-dimension size",
    "has inconsistent batch size",
    "has no shape information",
    "input tensors must have at least one dimension",
)
def not_batchable(exam: Examination) -> Iterator[Fault]:
    """An input or output has no leading batch dimension.

    The row form of REST (`instances`) and `--enable_batching` both split tensors along their first
    dimension. For such a model, send the columnar form (`inputs`) and leave batching off. `check --run` also
    tests whether a row gets the same answer alone as in a batch. To lift a fixed batch size, use
    [`fix --any-batch`](editing.md#lift-a-fixed-batch-size).
    """
    for signature in exam.model.signatures.values():
        if fixed := unbatchable_keys(signature):
            cause = f"In signature {quoted([signature.key])}, {quoted(fixed)} has no batch dimension."
            remedy = 'Send requests as "inputs", not as "instances".'
            yield Fault(cause, remedy, severity="note", signatures=[signature.key])


def unbatchable_keys(signature: Signature) -> list[str]:
    specs = [*signature.inputs.items(), *signature.outputs.items()]
    return [
        key for key, spec in specs if not spec.parts and spec.shape is not None and spec.shape[:1] != (-1,)
    ]
