"""Run an ONNX file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from sigserve.codecs.arrays import Array
from sigserve.engines.onnx_session import CRASH_ON_EMPTY_INPUT, OnnxSession
from sigserve.errors import InputError, ModelError
from sigserve.formats.onnx.model import OnnxModel, read_onnx
from sigserve.model.model import Model
from sigserve.system import machine
from sigserve.text import quoted


class OnnxRunner:
    """One session, which takes any number of calls at once."""

    def __init__(self, given: Model) -> None:
        # A model that was sent to a helper process has only its place and its signatures.
        model = given if isinstance(given, OnnxModel) else read_onnx(given.location)
        self._names, self._classes = model.value_names, model.classes
        self._may_never_finish = any(each.may_never_finish for each in model.traits.values())
        self._takes_empty = CRASH_ON_EMPTY_INPUT.isdisjoint(model.op_counts())
        try:
            self._session = OnnxSession(model.location.file, machine.cpus())
        except ModelError as error:
            raise ModelError(f"ONNX Runtime cannot load {model.location}: {error.message}") from error

    def run(
        self, feeds: Mapping[str, Array], fetches: tuple[str, ...], timeout: float | None = None
    ) -> list[Array]:
        names = self._names
        if unknown := {*feeds, *fetches} - names.keys():
            raise InputError(f"The ONNX file has no input or output {quoted(sorted(unknown))}.")
        inputs = {names[tensor]: value for tensor, value in feeds.items()}
        if not self._takes_empty and (empty := [name for name, value in inputs.items() if not value.size]):
            raise InputError(f"Input {quoted(empty)} is empty, and the model's recurrent layers need values.")
        distinct = list(dict.fromkeys(fetches))
        limit = timeout if self._may_never_finish else None
        try:
            results = self._session.run(inputs, [names[tensor] for tensor in distinct], limit)
        except InputError as error:
            message = f"ONNX Runtime cannot run the model on these inputs: {error.message}"
            raise InputError(message, error.code) from error
        outputs = {tensor: self._array(tensor, each) for tensor, each in zip(distinct, results, strict=True)}
        return [outputs[tensor] for tensor in fetches]

    def _array(self, tensor: str, result: Any) -> Array:
        if (classes := self._classes.get(tensor)) is None:
            return np.asarray(result)
        scores = np.array([[row[name] for name in classes] for row in result], np.float32)
        return scores.reshape(len(result), len(classes))

    def close(self) -> None:
        """The session is freed with the runner, once the calls that use it have ended."""
