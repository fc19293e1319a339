"""What the SavedModel that was made of a Hugging Face folder is compared with."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.engines.hugging_face import build, library
from sigserve.engines.keras.libraries import tf
from sigserve.formats.hugging_face import SHARD_INDEX, WEIGHTS
from sigserve.formats.hugging_face.model import HuggingFaceModel
from sigserve.model.decision import Support
from sigserve.model.signature import Signature
from sigserve.proving.reference import Expected
from sigserve.system import files


class TransformersReference:
    """Loads the weights with `from_pretrained`, and calls the model with no graph."""

    def __init__(self, model: HuggingFaceModel) -> None:
        self._model = model
        with build.explaining(model):
            self._network = build.as_network(_from_pretrained(model), model)

    def __call__(self, signature: Signature, inputs: Mapping[str, Array]) -> Expected:
        with build.explaining(self._model):
            specs = self._network.inputs
            results = self._network(
                {key: tf.constant(value, specs[key].dtype) for key, value in inputs.items()}
            )
        decision = self._model.head.decision
        is_guess = decision is not None and decision.support is not Support.CERTAIN
        return Expected(
            {key: arrays.from_tensorflow(value.numpy()) for key, value in results.items()},
            f"the answers of the original in Transformers {library.transformers().__version__}",
            "Which head the model has is a guess, which Transformers was given too." if is_guess else "",
        )


def _from_pretrained(model: HuggingFaceModel) -> Any:
    network_class, main = library.class_of(model), model.location.file
    # Transformers goes by the names of the files, and would prefer other weights that lie beside these.
    names = {main: SHARD_INDEX if main.name == SHARD_INDEX else WEIGHTS}
    originals = {names.get(file, file.name): file for file in (main, *model.weights.by_file)}
    with files.aliases(originals) as scratch:
        config = build.config_of(model, network_class)
        return network_class.from_pretrained(str(scratch), config=config, local_files_only=True)
