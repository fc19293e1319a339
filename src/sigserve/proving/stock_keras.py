"""Load a Keras file with Keras's own loader, as a reference that shares no code with our reader."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from sigserve.engines.keras import builders
from sigserve.engines.keras.libraries import keras_for, tf
from sigserve.errors import ModelError
from sigserve.formats.keras import catalog, checkpoints
from sigserve.formats.keras.model import KerasModel
from sigserve.system import files

# These layers hold code, or the name of a function, which Keras's loader would look up and run.
_CODE_LAYERS = {
    "Lambda",
    "TFOpLambda",
    "SlicingOpLambda",
    "TensorFlowOpLayer",
    "InstanceMethod",
    "InstanceProperty",
    "DenseFeatures",
}
_DATA_CLASSES = {"__tuple__", "__keras_tensor__", "__numpy__", "DTypePolicy", "FloatDTypePolicy", "Policy"}
_PLAIN_MODULE = re.compile(
    r"keras(\.(layers|initializers|regularizers|constraints|(src\.)?(models|engine)\.functional))?"
)


def release(model: KerasModel) -> str:
    """The installed Keras that would load this file."""
    return str(keras_for(model.interpretation.era).__version__)


def has_only_plain_layers(model: KerasModel) -> bool:
    """Whether Keras's loader can be given the file without running anything that the file names."""
    reading = model.interpretation
    keras = keras_for(reading.era)
    if model.source.config is None or reading.translation.custom or reading.translation.lambdas:
        return False
    if reading.translation.scripted:  # Keras would take its own `swish` for the script's
        return False
    allowed = (catalog.all_layers(reading.era.release) - _CODE_LAYERS) | _DATA_CLASSES
    for module in (keras.initializers, keras.regularizers, keras.constraints):
        allowed |= {name for name, value in vars(module).items() if isinstance(value, type)}

    # A model that is not compiled never reads its optimizer's settings.
    architecture = {key: value for key, value in model.source.config.items() if key != "compile_config"}
    for entry in _class_entries(architecture):
        name, module_name = entry["class_name"], entry.get("module") or "keras"
        if not isinstance(name, str) or name not in allowed:
            return False
        if not _PLAIN_MODULE.fullmatch(str(module_name)) or entry.get("registered_name") not in (None, name):
            return False
    return True


def _class_entries(config: object) -> Iterator[dict[str, Any]]:
    pending = [config]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending.extend(value.values())
            if "class_name" in value:
                yield value
        elif isinstance(value, list | tuple):
            pending.extend(value)


def load(model: KerasModel) -> Any:
    """The `keras.Model`. With `--builder`, Keras loads only the weights."""
    builder = model.interpretation.choices.builder
    if builder and model.source.index.tree:
        return _restored(builders.make(model).keras_model, model)
    name = f"model{_suffix(model)}"  # Keras tells formats by their names, and we by their content
    with files.aliases({name: model.source.file}) as scratch:
        alias = scratch / name
        if builder is None:
            return keras_for(model.interpretation.era).models.load_model(
                str(alias), compile=False, safe_mode=True
            )
        built = builders.make(model).keras_model
        built.load_weights(str(alias))
        return built


def _restored(built: Any, model: KerasModel) -> Any:
    """Restored by TensorFlow itself, from the root or from the one key where it finds every variable."""
    index = model.source.index
    assert index.tree and index.objects
    key = model.interpretation.choices.checkpoint_key
    for stored in [index.objects] if key else checkpoints.top_models(index.tree):
        holder = built
        for name in reversed(stored.path.split("/") if stored.path else []):
            holder = tf.train.Checkpoint(**{name: holder})
        with contextlib.suppress(AssertionError, ValueError):
            status = tf.train.Checkpoint(holder).read(index.tree.checkpoint.prefix).expect_partial()
            status.assert_existing_objects_matched()
            return built
    raise ModelError("TensorFlow does not restore every variable.")


def _suffix(model: KerasModel) -> str:
    if model.source.container == "archive":
        return ".keras"
    return ".weights.h5" if model.source.index.by_path else ".h5"
