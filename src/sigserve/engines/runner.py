"""What every engine offers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from sigserve.codecs.arrays import Array
from sigserve.errors import InputError
from sigserve.model.signature import Signature

_TRIAL_TIMEOUT = 60.0


class Runner(Protocol):
    """A loaded model. It is safe to call from several threads, and raises only sigserve's errors."""

    def run(
        self, feeds: Mapping[str, Array], fetches: tuple[str, ...], timeout: float | None = None
    ) -> list[Array]:
        """The values of the tensors `fetches`. A graph that could run for ever is stopped after `timeout`
        seconds.
        """

    def close(self) -> None: ...


def call(
    runner: Runner, signature: Signature, inputs: Mapping[str, Array], timeout: float | None = None
) -> dict[str, Array]:
    """Run a signature, with its sparse and ragged values in parts."""
    feeds = {signature.dense_inputs[key].tensor: value for key, value in inputs.items()}
    outputs = signature.dense_outputs
    results = runner.run(feeds, tuple(spec.tensor for spec in outputs.values()), timeout)
    return dict(zip(outputs, results, strict=True))


def takes(runner: Runner, feeds: Mapping[str, Array], fetches: tuple[str, ...]) -> bool:
    """Whether the model answers a made-up input."""
    try:
        runner.run(feeds, fetches, _TRIAL_TIMEOUT)
    except InputError:
        return False
    return True
