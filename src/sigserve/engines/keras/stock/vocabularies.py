"""The words that a SavedModel's lookup layers have learnt. They are in its tables, not in its config."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from sigserve.engines.keras.libraries import keras_2, tf
from sigserve.engines.tensorflow import runtime
from sigserve.errors import ModelError
from sigserve.text import one_line, quoted, shorten


class SavedTables:
    """Loads the SavedModel when first asked. Unlike Keras's loader, TensorFlow's runs no stored Python."""

    def __init__(self) -> None:
        self._root: Any = None

    def settings(self, folder: Path, path: str, stored: dict[str, Any]) -> dict[str, Any]:
        """What completes the `stored` settings of the layer at a `path` such as `root.layer-1`."""
        try:
            if self._root is None:
                keras_2()  # TensorFlow loads an optimizer of Keras 2 only with its library
                with runtime.native_logs_off():
                    self._root = tf.saved_model.load(str(folder))
            layer = self._root
            for step in path.split(".")[1:]:
                layer = tf.train.TrackableView.children(layer)[step]
            return _learnt(getattr(layer, "_lookup_layer", layer), stored)
        except Exception as error:  # the loader runs much Python of its own, with errors of every kind
            raise ModelError(
                f"The vocabulary of {quoted([stored.get('name')])} cannot be read from {folder} "
                f"({one_line(shorten(str(error)))}). Set it in the model's code, and pass --builder."
            ) from error


def _learnt(lookup: Any, stored: dict[str, Any]) -> dict[str, Any]:
    is_of_numbers = isinstance(stored.get("oov_token"), int)
    keys, indices = tf.raw_ops.LookupTableExportV2(
        table_handle=lookup.lookup_table.resource_handle,
        Tkeys=tf.int64 if is_of_numbers else tf.string,
        Tvalues=tf.int64,
    )
    words = keys.numpy()[indices.numpy().argsort()].tolist()
    if not is_of_numbers:
        words = [word.decode(stored.get("encoding") or "utf-8") for word in words]
    if stored.get("output_mode") != "tf_idf":
        return {"vocabulary": words}
    weights = lookup.idf_weights.numpy().tolist()
    unknown = [stored.get("oov_token", "[UNK]")] * int(indices.numpy().min())
    return {"vocabulary": unknown + words, "idf_weights": weights[: len(unknown) + len(words)]}
