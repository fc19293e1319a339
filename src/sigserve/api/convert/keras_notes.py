"""What the report of `convert --to keras` says about training the written file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sigserve.api.convert.job import Job
from sigserve.engines.keras.stock import kinds
from sigserve.engines.keras.stock.assembly import Assembly
from sigserve.engines.keras.stock.compiling import Compilation
from sigserve.engines.keras.stock.recording import mask_of
from sigserve.formats.keras.era import dictionaries_in
from sigserve.formats.keras.model import KerasModel
from sigserve.proving.conversion.stock_training import TrainingStep
from sigserve.text import count, quoted

OWN_SIGNATURE = (
    "Those are the answers of the layers that sigserve rebuilt. The SavedModel's signature has other inputs "
    "or outputs, so it was not compared, and its own steps are not in the file."
)
_LISTED = 6


def notes(
    job: Job, layered: KerasModel, assembly: Assembly, model: Any, settings: Compilation, step: TrainingStep
) -> Iterator[str]:
    yield _gradients(step)
    yield from _compiled(settings, step)
    yield from _changes(assembly)
    yield from _modes(assembly)
    yield from _losses(assembly, model)
    if _lacks_training_settings(layered):
        yield (
            "The layers were worked out from a script or from the weights, for their answers alone. Their "
            "dropout rates, regularizers, constraints and initializers may not be the original's."
        )
    if job.recipe:
        yield "The recipe is not in the file, so prepare its input as for the original."


def _lacks_training_settings(layered: KerasModel) -> bool:
    if layered.interpretation.choices.builder or not layered.source.holds_only_weights:
        return False
    keys = {str(key) for each in dictionaries_in(layered.source.config) for key in each}
    return not any(key.endswith(("init", "initializer")) for key in keys)


def _gradients(step: TrainingStep) -> str:
    if not step.trainable:
        return "It has no trainable weights."
    weights = count(step.trainable, "trainable weight")
    if not step.without_gradient:
        return f"A training step has gradients for all of its {weights}."
    return (
        f"Of its {weights}, these get no gradient from the outputs: {quoted(step.without_gradient, _LISTED)}."
    )


def _compiled(settings: Compilation, step: TrainingStep) -> Iterator[str]:
    lost = ", ".join(dict.fromkeys(settings.lost))
    if step.failure_as_compiled:
        yield f"Call compile() before fit(): its settings fail in Keras 3 ({step.failure_as_compiled})."
    elif settings.arguments:
        optimizer = type(settings.arguments["optimizer"]).__name__
        yield f"It is compiled as it was, with {optimizer}. The optimizer's state is not carried over."
        if lost:
            yield f"Keras 3 lacks {lost}, which it is compiled without."
    elif lost:
        yield f"Call compile() before fit(): Keras 3 lacks {lost}."
    else:
        yield "Call compile() before fit(): the model stores no loss."


def _changes(assembly: Assembly) -> Iterator[str]:
    layers = assembly.layers
    if layers.rescaled:
        yield (
            f"The weights of the gates of {quoted(layers.rescaled, _LISTED)} are 1.2 times the original's, "
            "since hard_sigmoid is that much flatter in Keras 3."
        )
    if assembly.followed:
        yield (
            f"{quoted(assembly.followed, _LISTED)} became operations of keras.ops, as computed outside "
            "training. Layers of Keras within are kept, and terms of add_loss() are not."
        )
    if assembly.holders:
        names = [each.name for each in assembly.holders.values()]
        yield f"Custom weights are Embeddings, with no regularizer or constraint: {quoted(names, _LISTED)}."
    if layers.names.changed:
        yield f"Keras 3 allows no / in a name, so {quoted(layers.names.changed, 3)} has _ in its place."
    for key, names in layers.lost.items():
        yield f"The {key} of {quoted(names, _LISTED)} is not carried over: Keras 3 lacks it."


def _modes(assembly: Assembly) -> Iterator[str]:
    calls = [call for call in assembly.recording.calls if call.is_stock and kinds.heeds_mode(call.layer)]
    if held := {call.layer.name: None for call in calls if call.training is False}:
        yield (
            f"The model calls {quoted(held, _LISTED)} with training=False. Dropout and noise layers "
            "among them are left out, and each BatchNormalization is frozen."
        )
    others = {call.layer.name: None for call in calls if assembly.stored_mode(call) is False}
    if others:
        yield (
            f"{quoted(others, _LISTED)} stays in inference mode even in "
            "fit(). Keras 3 would otherwise give it the training=True with which another layer is called."
        )


def _losses(assembly: Assembly, model: Any) -> Iterator[str]:
    recording = assembly.recording
    if any(kinds.library_class(call.layer).__name__ == "AddLoss" for call in recording.idle):
        yield "The terms of add_loss() are not carried over: a model of Keras 3 cannot store them."
    pairs = zip(recording.outputs.items(), model.outputs, strict=True)
    if unmasked := [key for (key, old), new in pairs if mask_of(old) is not None and mask_of(new) is None]:
        yield f"The loss no longer skips the masked steps of {quoted(unmasked)}. Give fit() a sample_weight."
