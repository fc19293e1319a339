"""What the SavedModel that was made of a Keras file is compared with.

The library that wrote the file is seldom the one installed. Where today's Keras reads the file as we do, it
is the reference. Otherwise only our own layers are left, which shows that saving them changed nothing, and
no more than that.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.doctor.findings import Finding
from sigserve.engines.keras import taps
from sigserve.engines.keras.build import Built, build, explaining
from sigserve.engines.keras.libraries import tf
from sigserve.errors import ModelError
from sigserve.formats.keras.model import KerasModel
from sigserve.model.signature import Signature
from sigserve.probing import agreement
from sigserve.proving import stock_keras
from sigserve.proving.reference import Expected


class KerasReference:
    """Calls the layers one by one, with no graph."""

    def __init__(self, model: KerasModel, findings: Sequence[Finding]) -> None:
        self._model = model
        self._keras = f"stock Keras {stock_keras.release(model)}"
        self._stock: Built | None = None
        self._why_not_stock = self._obstacle(findings)
        with explaining(model):
            self._ours = build(model)
        if not self._why_not_stock:
            try:
                with explaining(model):
                    self._stock = dataclasses.replace(self._ours, keras_model=stock_keras.load(model))
            except ModelError:
                self._why_not_stock = f"{self._keras} cannot load the file"

    def _obstacle(self, findings: Sequence[Finding]) -> str:
        """Why stock Keras is no reference for this file, even if it loads it."""
        reading, source = self._model.interpretation, self._model.source
        if reading.era.release < (2,) or reading.era.is_theano or source.era.is_theano:
            return f"{self._keras} does not compute what {source.era} did"
        if reading.era != source.era or any(finding.repair == "guess" for finding in findings):
            return f"the file leaves something open, which {self._keras} would have to assume too"
        if source.container == "tfjs":
            return "TensorFlow.js was not run, and Keras does not read its files"
        if reading.choices.builder:
            return ""
        if source.container == "checkpoint" and source.architecture in (None, source.file):
            return f"{self._keras} cannot build a model from the config in a checkpoint"
        if source.holds_only_weights:
            return "the weights and the architecture are two files, which sigserve paired"
        if reading.translation.in_training:
            return "it has layers in training mode"
        if not stock_keras.has_only_plain_layers(self._model):
            return f"{self._keras} would have to run code that the file names"
        return ""

    def __call__(self, signature: Signature, inputs: Mapping[str, Array]) -> Expected:
        ours = self._call(self._ours, inputs)
        why_not_stock = self._why_not_stock
        if self._stock:
            try:
                stock = self._call(self._stock, inputs)
            except ModelError:
                why_not_stock = f"{self._keras} cannot call it"
            else:
                found = agreement.differences(ours, stock)
                if found.keys() == ours.keys() and all(item.same for item in found.values()):
                    return Expected(stock, f"the answers of the original file in {self._keras}")
                era = self._model.interpretation.era
                why_not_stock = f"{self._keras} gives other numbers for it, where sigserve follows {era}"
        return Expected(
            ours,
            "the answers of the layers that sigserve rebuilt from the file",
            f"Whether those are the original's was not checked: {why_not_stock}. "
            "Try it on an input whose answer you know.",
        )

    def _call(self, built: Built, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with explaining(self._model):
            choices = self._model.interpretation.choices
            if choices.cuts:
                results = taps.call_part(built, choices, inputs)
            else:
                results = built(
                    {key: tf.constant(each, built.inputs[key].dtype) for key, each in inputs.items()}
                )
            return {key: arrays.from_tensorflow(value.numpy()) for key, value in results.items()}
