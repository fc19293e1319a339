"""The overrides that concern Keras files alone."""

from __future__ import annotations

from collections.abc import Iterator

from sigserve.doctor.overrides import Overrides
from sigserve.formats.keras import OBJECT_CHECKPOINT, is_keras
from sigserve.model.model import Model


def apply(model: Model, overrides: Overrides) -> None:
    """Interpret a Keras file as the flags say. Any other model is left as it is."""
    if not is_keras(model):
        return
    from sigserve.formats.keras.input_shapes import parse_input_shape
    from sigserve.formats.keras.model import Choices

    choices = Choices(
        custom_objects=tuple(overrides.custom_objects),
        builder=overrides.builder,
        input_shapes=tuple(map(parse_input_shape, overrides.input_shapes)),
        lambdas=overrides.lambdas,
        backend=overrides.keras_backend,
        inference_mode=overrides.inference_mode,
        version=overrides.keras_version,
        architecture=overrides.architecture,
        weight_order=overrides.weight_order,
        checkpoint_key=overrides.checkpoint_key,
        strict=overrides.strict,
        inputs=overrides.inputs,
        outputs=overrides.outputs,
    )
    model.choose(choices)


def idle(model: Model, overrides: Overrides) -> Iterator[tuple[str, str]]:
    """Each flag that does nothing for the model, and why."""
    given = {
        "--architecture": overrides.architecture,
        "--builder": overrides.builder,
        "--checkpoint-key": overrides.checkpoint_key,
        "--custom-objects": overrides.custom_objects,
        "--input-shape": overrides.input_shapes,
        "--keras-backend": overrides.keras_backend,
        "--keras-version": overrides.keras_version,
        "--lambda": overrides.lambdas,
        "--weight-order": overrides.weight_order,
    }
    for flag, value in given.items():
        if value and (reason := _why_idle(flag, model)):
            yield flag, reason


def _why_idle(flag: str, model: Model) -> str | None:
    if flag == "--checkpoint-key" and model.format != OBJECT_CHECKPOINT:
        return f"it is not a {OBJECT_CHECKPOINT.title}"
    if not is_keras(model):
        return "it is not a Keras file"
    from sigserve.formats.keras.idle_choices import why_idle

    return why_idle(flag, model)
