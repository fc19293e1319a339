"""What the layers of a Keras file need, and what they meant to the Keras that wrote them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from sigserve.doctor.rule import Examination, Fault, top_level
from sigserve.doctor.rules.keras.code_remedies import custom_objects_remedies, with_builders
from sigserve.doctor.rules.keras.keras_files import keras_rule
from sigserve.doctor.rules.location.layout import already_done
from sigserve.doctor.rules.signature import overridden, training_mode
from sigserve.doctor.rules.warnings import random_output
from sigserve.formats.keras import is_keras
from sigserve.text import count, did_you_mean, one_line, quoted, shorten

if TYPE_CHECKING:
    from sigserve.formats.keras.lambdas.recovery import Recovery
    from sigserve.formats.keras.model import KerasModel


@keras_rule(
    "keras-version-config",
    "Unrecognized keyword arguments passed to X",
    "Unrecognized keyword arguments: ['batch_shape']",
    "Unknown layer: 'TFOpLambda'",
    "Unknown layer: Functional",
    "Unknown layer: 'TrueDivide'",
    "Keyword argument not understood",
    "Could not deserialize class 'X' because its parent module X cannot be imported",
    "Error when deserializing class 'InputLayer'",
)
def keras_version_config(model: KerasModel) -> Iterator[Fault]:
    """The layers' settings are those of another Keras, and some of them have changed their meaning.

    sigserve builds files of Keras 1 and 2 with tf-keras, and later ones with Keras 3. It keeps what the
    writer meant by `hard_sigmoid`, GRU's `reset_after`, masks and bilinear upsampling, converts the weights
    of Keras 1, Theano and cuDNN, and restores `Merge`. Where the numbers depend on a backend or a release
    that the file does not state, it goes by what the settings and the Lambdas show. If they show nothing it
    stops, and `--keras-backend` or `--keras-version` settles the matter.
    """
    translation, era = model.interpretation.translation, model.interpretation.era
    if translation.config and not era.is_keras_3:
        changes = "".join(f"; {change}" for change in translation.changes)
        cause = (
            f"{era} wrote the file, and today's Keras reads some of its settings differently or not at all."
        )
        yield Fault(cause, f"sigserve builds it as that release did{changes}.", already_done, severity="note")


@keras_rule(
    "keras-custom-layer",
    "Unknown layer: X",
    "Unknown activation function",
    "Could not locate class 'X'",
    "Error when deserializing class",
    "could not be deserialized properly",
)
def keras_custom_layer(model: KerasModel) -> Iterator[Fault]:
    """The file names a class or a function whose code it does not hold.

    If a script near the file defines them in plain tensor code, sigserve reads that without running it, as a
    guess. `--custom-objects MODULE` takes them from a module, a script or a notebook. Nothing is
    imported without that flag, whatever module the file names. Custom losses, metrics, initializers,
    regularizers and constraints are not needed. A name counts as custom if the Keras that wrote the file did
    not have it.
    """
    translation, era = model.interpretation.translation, model.interpretation.era
    library = "Keras 3" if era.is_keras_3 else "tf_keras"
    located = custom_objects_remedies(model) if translation.custom else {}
    for name, layers in translation.custom.items():
        cause = (
            f"{quoted([name])}, used by the layer {quoted(dict.fromkeys(layers), 3)}, is no part of {era}."
        )
        kind = "layer" if name.rpartition(">")[2] in translation.counts else "activation function"
        fault = partial(
            Fault, stock_error=f"Unknown {kind}: {one_line(shorten(name))}", nodes=top_level(layers)
        )
        if modules := model.interpretation.choices.custom_objects:
            remedy = f"sigserve looks for it in {quoted(modules)} when it loads the model."
            yield fault(cause, remedy, already_done)
        elif not _is_left_to_builder(model, name):
            remedy = (
                f"Pass --custom-objects MODULE, naming a module or a .py file that defines it for {library}."
            )
            yield fault(cause, located.get(name, remedy + _hint(name)), needs="--custom-objects")
    remedy = "sigserve cannot run that layer. Build the model yourself, and pass --builder module:function."
    if translation.refusals:
        remedy = with_builders(model, remedy)
    for layer, reason in translation.refusals:
        cause = f"The layer {quoted([layer])} {reason}."
        yield Fault(cause, remedy, needs="--builder", stock_error="", nodes=top_level([layer]))


def _is_left_to_builder(model: KerasModel, name: str) -> bool:
    """Whether another finding says that the class's code is not enough, for want of its arguments."""
    decisions = model.interpretation.decisions
    return any(each.needs == "--builder" and quoted([name]) in each.question for each in decisions)


def _hint(name: str) -> str:
    """The author's own function of this name may differ from TensorFlow's, so only the user can choose."""
    from sigserve.formats.keras.lambdas import allowed

    homes = [home for home in ("nn", "math") if allowed.is_function(f"tf.{home}.{name}")]
    return f" If it is tf.{homes[0]}.{name}, pass --custom-objects tensorflow.{homes[0]}." if homes else ""


def _recoveries(model: KerasModel) -> list[tuple[str, Recovery]]:
    """The Lambdas that the user has not replaced, with their names."""
    layers = model.interpretation.translation.lambdas
    return [(layers[number].name, found) for number, found in model.interpretation.own_lambdas().items()]


@keras_rule(
    "keras-lambda",
    "bad marshal data (unknown type code)",
    "SystemError: unknown opcode",
    "Requested the deserialization of a `Lambda` layer",
    "We could not automatically infer the shape of the Lambda's output",
    "NameError: name 'X' is not defined",
)
def keras_lambda(model: KerasModel) -> Iterator[Fault]:
    """A Lambda layer holds bytecode, which only the Python that wrote it can load, and which Keras would run.

    sigserve never runs it. It reads the bytecode of Python 2.7 and 3.5 to 3.14, and works out the expression,
    which `sigserve show` prints. Only arithmetic and the pure tensor functions of `K`, `tf`, `np` and `ops`
    may occur in it. Anything else is refused, and `--lambda LAYER=module:function` supplies a replacement.
    """
    from sigserve.formats.keras.lambdas.recovery import explain_refusal

    names = [layer.name for layer in model.interpretation.translation.lambdas]
    for name in model.interpretation.choices.lambdas:
        if names and name not in names:
            # It is no refusal, since the flag may be meant for another model of a tree.
            cause = f"--lambda does nothing for {quoted([name])}: the Lambda layers are {quoted(names)}."
            hint = did_you_mean(name, names).strip()
            remedy = hint or "Correct the flag, unless it is meant for another model."
            yield Fault(cause, remedy, severity="warning", stock_error="", nodes=top_level(names))
    located = custom_objects_remedies(model) if any(found.missing for _, found in _recoveries(model)) else {}
    for name, found in dict(_recoveries(model)).items():
        if found.refusal:
            cause, remedy = explain_refusal(name, found)
            if found.missing and all(each in located for each in found.missing):
                remedy = located[found.missing[0]]
            needs = "--custom-objects" if found.missing else "--lambda"
            yield Fault(cause, remedy, needs=needs, nodes=top_level([name]))
    recovered = {name: found for name, found in _recoveries(model) if not found.refusal}
    if pythons := sorted({found.python for found in recovered.values() if found.python}):
        yield Fault(
            f"Bytecode of Python {' and '.join(pythons)} is in {count(len(recovered), 'Lambda layer')}: "
            f"{quoted(recovered, 4)}.",
            "sigserve recovers what it computes, without running it.",
            already_done,
            nodes=top_level(recovered),
        )


def _random_output(exam: Examination) -> Iterator[Fault]:
    assert is_keras(exam.model)
    drawing = [name for name, found in _recoveries(exam.model) if found.draws_random_numbers()]
    if supply := exam.model.interpretation.supply:
        drawing += supply.random_layers
    if drawing:
        yield Fault(
            f"The layer {quoted(drawing)} draws random numbers, so each call gives other values.",
            "For their mean, standard deviation and quantiles, use `sigserve run MODEL --samples 1000`.",
            severity="warning",
        )


def _training_mode(exam: Examination) -> Iterator[Fault]:
    assert is_keras(exam.model)
    if layers := exam.model.interpretation.translation.in_training:
        cause = f"The layer {quoted(layers, 3)} is called with training=True, so its answers can vary."
        warning = partial(Fault, cause, severity="warning", nodes=top_level(layers))
        if exam.overrides.inference_mode:
            yield warning("sigserve switches it off, as asked.", already_done)
        else:
            yield warning("Unless that is intended, switch it off with --inference-mode.")


def _overrides(exam: Examination) -> Iterator[Fault]:
    if exam.overrides.fixed:
        yield Fault(
            "--set names a placeholder of a graph, and a Keras file has none.",
            "Leave it out, or use it on the SavedModel that `sigserve fix` writes.",
            needs="other flags",
        )
    if exam.overrides.inputs or exam.overrides.outputs:
        cause = overridden.describe_cut(exam.overrides)
        yield Fault(cause, "", partial(overridden.note_cut, exam), severity="note")


# The usual checks of these rules look at a graph, which a Keras file does not have yet.
WITHOUT_A_GRAPH = (
    dataclasses.replace(overridden.overrides, check=_overrides),
    dataclasses.replace(training_mode.training_mode, check=_training_mode),
    dataclasses.replace(random_output.random_output, check=_random_output),
)
