"""Classes of Keras 3 that give other numbers than the writer did, or wrong ones once loaded or traced."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sigserve.engines.keras.libraries import Mixin, keras_3, tf
from sigserve.formats.keras import dating
from sigserve.formats.keras.era import Era


def restore_masking(model: Any, era: Era) -> None:
    """Until Keras 3.16 these layers passed a mask on, as to the second of two LSTMs.

    This changes built layers and is no row of the table, because it must reach a builder's layers too.
    """
    if era.release >= (3, 16):
        return
    layers = keras_3().layers
    for layer in model._flatten_layers():
        if isinstance(layer, layers.RNN | layers.Bidirectional | layers.TimeDistributed):
            layer.supports_masking = True


def passes_masks(model: Any) -> bool:
    """Whether `restore_masking` may change the model's numbers."""
    has_mask = has_passed = False
    for layer in _in_order(model):
        kind = type(layer).__name__
        if has_passed and kind in dating.HEED_MASKS:
            return True
        gives_steps = kind == "TimeDistributed" or getattr(layer, "return_sequences", False)
        has_passed |= has_mask and gives_steps
        has_mask |= kind == "Masking" or getattr(layer, "mask_zero", False)
    return False


def _in_order(model: Any) -> Iterator[Any]:
    for layer in model.layers:
        if isinstance(layer, keras_3().Model):
            yield from _in_order(layer)
        else:
            yield layer


class MaskBlindMerge(Mixin):
    """It saw no mask on a list of inputs, and so gave none."""

    def call(self, inputs: Any) -> Any:
        # A mask is an attribute of its tensor, so a copy has none.
        return super().call([tf.identity(each) for each in inputs])

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None


class ResizingCrop(Mixin):
    """Outside training it resized the centre, where it now does nothing."""

    def call(self, data: Any, training: Any = None) -> Any:
        size = (self.height, self.width)
        return keras_3().ops.image.resize(data, size, crop_to_aspect_ratio=True, data_format=self.data_format)


class CornerCrop(Mixin):
    """Keras 3.6 and 3.7 took the top left of that centre, and resized only what was too small."""

    def call(self, data: Any, training: Any = None) -> Any:
        is_last = self.data_format == "channels_last"
        height, width = tf.unstack(tf.shape(data)[-3:-1] if is_last else tf.shape(data)[-2:], 2)
        top = (height - tf.clip_by_value(width * self.height // self.width, 1, height)) // 2
        left = (width - tf.clip_by_value(height * self.width // self.height, 1, width)) // 2
        rows, columns = slice(top, top + self.height), slice(left, left + self.width)
        part = data[..., rows, columns, :] if is_last else data[..., rows, columns]
        return keras_3().ops.image.resize(part, (self.height, self.width), data_format=self.data_format)


class CastBins(Mixin):
    """`fit` and `predict` cast the input to the layer's type, once int64. An eager call must do the same."""

    def call(self, inputs: Any) -> Any:
        return super().call(keras_3().ops.cast(inputs, self.compute_dtype))


class StepsAsRows(Mixin):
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


def _steps_as_rows(tensor: Any) -> Any:
    sizes = tf.shape(tensor)
    rows = tf.reshape(tensor, tf.concat([[sizes[0] * sizes[1]], sizes[2:]], 0))
    return tf.ensure_shape(rows, [None, *tensor.shape[2:]])


def corrected_model(base: Any) -> type:
    """A config numbers a layer's calls within one graph, but Keras counts those of inner graphs too.

    With a layer that several graphs share, it would wire the next graph to the wrong call.
    """

    class Loader:
        """Stands in for the model's class, of which Keras calls only `from_config`."""

        @staticmethod
        def from_config(config: dict[str, Any]) -> Any:
            shared = {each["config"].get("name") for each in config["layers"] if "shared_object_id" in each}
            outputs = config.get("output_layers")
            if isinstance(outputs, list) and len(outputs) == 1:
                # Keras stored a lone output in a list, and unpacked it. TimeDistributed takes no list.
                config = {**config, "output_layers": outputs[0]}
            built = base.from_config(config)
            build = built.build_from_config

            def forget_calls() -> None:
                for layer in built.layers:
                    if layer.name in shared:
                        layer._inbound_nodes.clear()

            def build_and_forget(build_config: Any) -> None:
                build(build_config)  # only now does a Sequential call its layers
                forget_calls()

            forget_calls()
            built.build_from_config = build_and_forget
            return built

    return Loader
