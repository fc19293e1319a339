"""Hold a model that takes any number of rows to an original that takes a fixed number."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines import runner
from sigserve.engines.runner import Runner
from sigserve.errors import ModelError, SigserveError
from sigserve.model.model import Model
from sigserve.model.signature import Signature
from sigserve.probing import agreement
from sigserve.probing.feeds import made_up
from sigserve.proving import trial
from sigserve.proving.reference import Expected, Reference
from sigserve.text import quoted

BATCH_SIZES = (1, 2, 3, 7)


def row_by_row(
    reference: Reference, signature: Signature, inputs: Mapping[str, Array], size: int
) -> Expected:
    """Each row is run alone, in a batch of `size` copies of itself. All the copies must get one answer."""
    rows = next(len(value) for value in inputs.values() if value.ndim)
    answers = []
    for row in range(rows):
        alone = {key: value[[row] * size] if value.ndim else value for key, value in inputs.items()}
        answers.append(reference(signature, alone))
        for key, value in answers[-1].outputs.items():
            if not _has_equal_shares(value, size):
                raise ModelError(
                    f"in its output {quoted([key])}, a row's answer depends on the row's place in the batch."
                )
    first = answers[0]
    outputs = {
        key: np.concatenate([np.split(each.outputs[key], size)[0] for each in answers])
        for key in first.outputs
    }
    return dataclasses.replace(first, outputs=outputs, description=f"{first.description}, row by row")


def _has_equal_shares(value: Array, rows: int) -> bool:
    """A row's share is one entry of the first axis, or several if that was flattened with the next."""
    if not value.ndim or len(value) % rows:
        return False
    return agreement.difference(value, np.concatenate([value[: len(value) // rows]] * rows)).same


def batches(written: Runner, model: Model, signature: Signature) -> Iterator[dict[str, Array]]:
    """Made-up requests of several sizes. There are none if the model takes no such request of one row."""
    for large in (False, True):
        try:
            runner.call(written, signature, made_up(model, signature, 0, 1, large), trial.TIMEOUT)
        except SigserveError:
            continue
        yield from (made_up(model, signature, rows, rows, large) for rows in BATCH_SIZES)
        return


def resized(inputs: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """A real request, and its rows in batches of several sizes."""
    yield dict(inputs)
    for rows in BATCH_SIZES:
        yield {
            key: value[np.arange(rows) % len(value)] if value.ndim else value for key, value in inputs.items()
        }
