"""From a Keras file that has been read to a live Keras model with its weights."""

from __future__ import annotations

import contextlib
import copy
import logging
import re
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sigserve.engines.keras import builders, user_code
from sigserve.engines.keras.classes import class_table
from sigserve.engines.keras.eras.keras_3 import passes_masks, restore_masking
from sigserve.engines.keras.lambda_layer import Evaluator
from sigserve.engines.keras.libraries import keras_for, tf
from sigserve.engines.keras.saved_graph import SavedGraph
from sigserve.engines.keras.subclass_inputs import packed_inputs
from sigserve.engines.keras.weights import load_weights
from sigserve.engines.tensorflow import runtime
from sigserve.errors import ModelError, SigserveError
from sigserve.formats.keras import dating, outline, repack, topology
from sigserve.formats.keras.era import Era
from sigserve.formats.keras.model import Interpretation, KerasModel, interpret
from sigserve.formats.keras.source import Source
from sigserve.formats.keras.well_known import recognition
from sigserve.model.decision import Decision
from sigserve.text import one_line, quoted, shorten

keras_lock = threading.RLock()  # Keras keeps its custom objects and name counters in globals


@dataclass
class Built:
    """A live Keras model, called by the keys of its signature."""

    keras_model: Any
    inputs: dict[str, Any]
    """A TensorFlow type specification for each."""
    output_names: list[str] | None
    """None where only a call shows how many outputs there are."""
    decisions: list[Decision] = field(default_factory=list)
    """What loading the weights had to choose."""
    takes_dictionary: bool | None = None
    """For a subclassed model, which does not say itself how it takes several inputs."""

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        flat = [inputs[key] for key in self.inputs]
        try:
            structure = self.keras_model.input
        except (AttributeError, ValueError):  # it was not built as a graph
            structure = None
        packed = tf.nest.pack_sequence_as(structure, flat) if tf.nest.is_nested(structure) else flat[0]
        if self.takes_dictionary is not None:
            packed = packed_inputs(dict(zip(self.inputs, flat, strict=True)), self.takes_dictionary)
        results = self.keras_model(packed, training=False)
        outputs = tf.nest.flatten(results)
        names = self.output_names
        if names and len(names) != len(outputs):  # the last layer of a Sequential has several outputs
            names = topology.unique([names[0]] * len(outputs))
        elif not names and isinstance(results, Mapping) and len(results) == len(outputs):
            names = sorted(results)  # the order in which `flatten` gives them
        elif not names:
            names = [f"output_{number + 1}" for number in range(len(outputs))]
        return dict(zip(names, outputs, strict=True))


@contextlib.contextmanager
def explaining(model: KerasModel, runs_user_code: bool = True) -> Iterator[None]:
    """The surroundings in which to build or call the layers. Whatever they raise becomes a ModelError."""
    with keras_lock, contextlib.ExitStack() as stack:
        if not runtime.is_verbose():
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            logging.getLogger("absl").setLevel(logging.ERROR)
        if runs_user_code and model.interpretation.choices.names_user_code:
            stack.enter_context(user_code.keras_of_the_time(model.interpretation.era))
        try:
            yield
        except Exception as error:  # Keras and the user's layers raise errors of every kind
            raise _explained(model, error) from error


def build(model: KerasModel) -> Built:
    """Call this within `explaining`."""
    if model.interpretation.choices.builder:
        return _from_builder(model)
    if model.source.saved_model:
        graph = SavedGraph(model)
        return Built(graph, graph.input, graph.output_names, graph.decisions)
    return _from_config(model.source, model.interpretation)


def _own_cause(error: BaseException) -> BaseException:
    """Keras wraps what a layer raises in errors of its own."""
    cause: BaseException | None = error
    found = error
    while cause is not None:
        if isinstance(cause, SigserveError):
            found = cause
        cause = cause.__cause__ or cause.__context__
    return found


def _explained(model: KerasModel, error: BaseException) -> ModelError:
    error = _own_cause(error)
    if isinstance(error, SigserveError):
        reason = model.location.in_user_terms(error.message)
        return ModelError(f"{model.location} cannot be built: {reason}", error.code)
    # Keras colours its message, and wraps it once for each layer on the way. The innermost comes last.
    message = re.sub(r"\x1b\[\d*m", "", str(error))
    layers = re.findall(r"""when calling layer ["']([^"']+)["']|deserializing class '(\w+)'""", message)
    place = f", at {quoted([''.join(layers[-1])])}" if layers else ""
    innermost = message.rpartition("Exception encountered")[2]
    reason = re.split(r"\n\s*(?:Call arguments|Arguments) received", innermost)[0]
    return ModelError(
        f"{model.location}, written by {model.interpretation.era}, cannot be built{place}: "
        f"{type(error).__name__}: {one_line(shorten(' '.join(reason.split()), 600))} "
        "If you have the model's code, pass --builder module:function."
    )


def _from_config(source: Source, interpretation: Interpretation) -> Built:
    era, choices, translation = interpretation.era, interpretation.choices, interpretation.translation
    replacements = {name: user_code.function_named(to, "--lambda") for name, to in choices.lambdas.items()}
    supplied = user_code.Supplied(choices.custom_objects, [*translation.custom, *translation.known])
    decisions = []
    if choices.custom_objects:  # only now is it known what those leave to the scripts
        announced = interpretation.decisions
        interpretation = interpret(source, choices, supplied.__contains__)
        era, translation, supply = interpretation.era, interpretation.translation, interpretation.supply
        decisions = [each for each in (supply.decisions if supply else ()) if each not in announced]
    evaluator = Evaluator(translation.lambdas, era, supplied, replacements)
    if interpretation.supply:
        from sigserve.engines.keras.script_layer import KerasWorkshop

        evaluator.workshop = KerasWorkshop(era, choices.inference_mode)
    keras, classes = keras_for(era), class_table(interpretation, evaluator)
    config = copy.deepcopy(translation.config)  # Keras changes the one that it is given
    if source.index.by_path:
        with tempfile.TemporaryDirectory(prefix="sigserve-") as scratch:
            archive = str(repack.write_archive(source, config, Path(scratch)))
            built = keras.saving.load_model(archive, custom_objects=classes, compile=False, safe_mode=True)
    else:
        with keras.utils.custom_object_scope(classes):
            if era.is_keras_3:
                built = keras.saving.deserialize_keras_object(config, classes, safe_mode=True)
            else:
                built = keras.layers.deserialize(config, classes, use_legacy_format=True)
        decisions += load_weights(built, source, interpretation)
    if evaluator.workshop:
        evaluator.workshop.check_weights(built, source.index)
    if choices.custom_objects:  # only now is it known which well-known layers those leave to us
        decisions += recognition.guesses([name for name in translation.known if name not in supplied])
    _finalize(built, era)
    declared = interpretation.outline.inputs
    specs = [tf.TensorSpec(each.shape, each.dtype) for each in declared.values()]
    if len(getattr(built, "inputs", None) or ()) == len(specs):
        specs = [_spec(each) for each in built.inputs]
    names = outline.output_names(translation.config, 1) if "layers" in translation.config["config"] else None
    takes_dictionary = False if names is None and len(specs) > 1 else None
    return Built(built, dict(zip(declared, specs, strict=True)), names, decisions, takes_dictionary)


def _finalize(built: Any, era: Era) -> None:
    if era.is_keras_3:
        restore_masking(built, era)
        return
    # Keras 2 loads what an adapted Discretization has seen, but does not work out its bins again.
    for layer in built._flatten_layers():
        if isinstance(layer, keras_for(era).layers.Discretization):
            layer.finalize_state()


def _from_builder(model: KerasModel) -> Built:
    era, source = model.interpretation.era, model.source
    made = builders.make(model)
    built, decisions = made.keras_model, made.decisions
    if source.index.by_path:
        with tempfile.TemporaryDirectory(prefix="sigserve-") as scratch:
            repack.write_weights(source, Path(scratch, "model.weights.h5"))
            built.load_weights(str(Path(scratch, "model.weights.h5")))
    else:
        decisions += load_weights(built, source, model.interpretation)
    if era.is_keras_3 and passes_masks(built):
        decisions += dating.of_passed_masks(era)
    _finalize(built, era)
    if made.inputs is not None:
        return Built(built, made.inputs.specs, None, decisions, made.inputs.as_dictionary)
    inputs = [each._keras_history[0].name for each in built.inputs]  # the layer that made the tensor
    outputs = [each._keras_history[0].name for each in built.outputs]
    specs = dict(zip(inputs, map(_spec, built.inputs), strict=True))
    return Built(built, specs, topology.unique(outputs), decisions)


def _spec(tensor: Any) -> Any:
    """Sparse and ragged inputs are served dense, which every client can send."""
    return tf.TensorSpec(tuple(tensor.shape), tensor.dtype)
