"""Ask TensorFlow about odd input in a helper process, since some of its kernels abort on it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from sigserve.codecs.arrays import Array
from sigserve.engines import runner
from sigserve.engines.open import open_runner
from sigserve.engines.selection.portable import Portable
from sigserve.errors import SigserveError
from sigserve.model.model import Model
from sigserve.system.subprocess_calls import Helper, HelperDied, announce_stage

Values = Mapping[str, Array]
PROBE_SECONDS = 10.0


def tensorflow_answers(
    helper: Helper, model: Model, key: str, requests: Sequence[Values]
) -> list[Values | None]:
    """None for each request that the signature `key` refuses or crashes on."""
    portable = Portable(model)
    remaining = {str(number): dict(inputs) for number, inputs in enumerate(requests)}
    while True:
        try:
            answers = helper.call(_answers, portable, key, remaining)
            return [answers.get(str(number)) for number in range(len(requests))]
        except HelperDied as error:
            if remaining.pop(error.stage, None) is None:  # it did not get as far as a request
                raise


def _answers(portable: Portable, key: str, requests: Mapping[str, Values]) -> dict[str, Values]:
    model = portable.unpack()
    answers: dict[str, Values] = {}
    with contextlib.closing(open_runner(model)) as tensorflow:
        for name, inputs in requests.items():
            announce_stage(name)
            with contextlib.suppress(SigserveError):
                found = runner.call(tensorflow, model.signatures[key], inputs, PROBE_SECONDS)
                answers[name] = {output: value.copy() for output, value in found.items()}
    return answers
