"""Classes of Keras 3 that give wrong numbers once they are loaded from a config or traced."""

from __future__ import annotations

from typing import Any

from sigserve.engines.keras.libraries import tf


def corrected_layer(name: str, base: Any) -> Any:
    if name != "TimeDistributed":
        return base

    class TimeDistributed(base):
        """With an open number of steps Keras uses `tf.vectorized_map`, which can mix up the axes."""

        def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
            if inputs.shape[1] is not None:
                return super().call(inputs, training=training, mask=mask)
            options = {"training": training} if self.layer._call_has_training_arg else {}
            if mask is not None and self.layer._call_has_mask_arg:
                options["mask"] = _steps_as_rows(mask)
            rows = self.layer.call(_steps_as_rows(inputs), **options)
            outputs = tf.reshape(rows, tf.concat([tf.shape(inputs)[:2], tf.shape(rows)[1:]], 0))
            return tf.ensure_shape(outputs, [*inputs.shape[:2], *rows.shape[1:]])

    return TimeDistributed


def _steps_as_rows(tensor: Any) -> Any:
    sizes = tf.shape(tensor)
    rows = tf.reshape(tensor, tf.concat([[sizes[0] * sizes[1]], sizes[2:]], 0))
    return tf.ensure_shape(rows, [None, *tensor.shape[2:]])


def corrected_model(base: Any) -> type:
    """A config numbers a layer's calls within one graph, but Keras counts those of inner graphs too.

    With a layer that several graphs share, it would wire the next graph to the wrong call.
    """

    class Loader:
        @staticmethod
        def from_config(config: dict[str, Any]) -> Any:
            shared = {each["config"].get("name") for each in config["layers"] if "shared_object_id" in each}
            built = base.from_config(config)
            build = built.build_from_config

            def forget_calls() -> None:
                for layer in (layer for layer in built.layers if layer.name in shared):
                    layer._inbound_nodes.clear()

            def build_and_forget(build_config: Any) -> None:
                build(build_config)  # only now does a Sequential call its layers
                forget_calls()

            forget_calls()
            built.build_from_config = build_and_forget
            return built

    return Loader
