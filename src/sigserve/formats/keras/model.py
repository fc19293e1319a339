"""A Keras file as a `Model`. It has a signature at once, and a graph when an engine has built it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from sigserve.errors import Code, ModelError
from sigserve.formats.checkpoint.object_summary import summarise
from sigserve.formats.keras import KERAS, dating
from sigserve.formats.keras.era import Era
from sigserve.formats.keras.from_script import names_script
from sigserve.formats.keras.input_shapes import InputShape
from sigserve.formats.keras.lambdas import allowed
from sigserve.formats.keras.lambdas.expression import TensorType
from sigserve.formats.keras.lambdas.inference import MISFITS
from sigserve.formats.keras.lambdas.recovery import Recovery, Surroundings, is_python_builtin
from sigserve.formats.keras.outline import Miswired, Outline, as_spec, outline
from sigserve.formats.keras.source import Source, read_source, with_input_shapes
from sigserve.formats.keras.topology import unique
from sigserve.formats.keras.translation import Translation, translate
from sigserve.formats.keras.well_known import hub_modules, recognition
from sigserve.formats.keras.well_known.table import KNOWN_LAYERS
from sigserve.model.decision import Decision, Support
from sigserve.model.format import Format
from sigserve.model.layers import LambdaSummary, LayerSummary
from sigserve.model.model import SERVE_TAG, Location, Model
from sigserve.model.signature import DEFAULT_KEY, PREDICT, TensorSpec, tensor_info
from sigserve.protos.core import MetaGraphDef, SignatureDef, TensorInfo
from sigserve.text import one_line, quoted, shorten

if TYPE_CHECKING:
    from sigserve.formats.keras.from_script.tensor_code.supply import Supply
    from sigserve.formats.keras.own_activations import Uses
    from sigserve.model.layer_outputs import LayerOutput

WEIGHT_ORDERS = ("trainable-first", "unfrozen", "by-layer")


@dataclass(frozen=True)
class Choices:
    """The overrides that concern Keras files."""

    custom_objects: Sequence[str] = ()
    builder: str | None = None
    lambdas: Mapping[str, str] = field(default_factory=dict)
    backend: str | None = None
    inference_mode: bool = False
    # A scoring job's journal holds a digest of the repr, which must stay the same for the same flags.
    version: str | None = field(default=None, repr=False)
    architecture: str | None = field(default=None, repr=False)
    weight_order: str | None = field(default=None, repr=False)
    checkpoint_key: str | None = field(default=None, repr=False)
    input_shapes: tuple[InputShape, ...] = field(default=(), repr=False)
    strict: bool = field(default=False, repr=False)
    inputs: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The layers at which the signature starts, by key."""
    outputs: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def cuts(self) -> bool:
        return bool(self.inputs or self.outputs)

    @property
    def names_user_code(self) -> bool:
        return bool(self.custom_objects or self.builder or self.lambdas)


@dataclass(frozen=True)
class Interpretation:
    """What a file means under the user's overrides."""

    choices: Choices
    era: Era
    translation: Translation = field(default_factory=Translation)
    outline: Outline = field(default_factory=Outline)
    flaw: str = ""
    """Completes the sentence "The architecture ...", if it cannot be followed."""
    decisions: tuple[Decision, ...] = ()
    supply: Supply | None = None
    """What the scripts near the file gave, if it lacks any code."""

    def own_lambdas(self) -> dict[int, Recovery]:
        """The Lambdas that the user has not replaced, by their places in the translation's list."""
        return {
            number: recovery
            for number, recovery in sorted(self.outline.recoveries.items())
            if self.translation.lambdas[number].name not in self.choices.lambdas
        }


@dataclass(kw_only=True)
class KerasModel(Model):
    """A model whose `meta_graph` holds only a signature until it is built."""

    source: Source
    interpretation: Interpretation
    graph_files: object = None
    """Once the graph is built, keeps its files alive."""

    @property
    def needs_build(self) -> bool:
        return self.graph_files is None

    def source_files(self) -> list[Path]:
        places = self.interpretation.translation.hub_modules.values()
        in_modules = [file for place in places if place for file in hub_modules.files_of(place.folder)]
        scripts = self.interpretation.supply.files if self.interpretation.supply else {}
        return list(dict.fromkeys([*self.source.files, *in_modules, *scripts]))

    def build_options(self) -> list[str]:
        choices = self.interpretation.choices
        options: tuple[str | None, ...] = (
            repr(choices),
            choices.version,
            choices.weight_order,
            choices.checkpoint_key,
        )
        if choices.architecture and names_script(Path(choices.architecture)):  # it may name one of several
            options += (choices.architecture,)
        if choices.cuts:
            options += (repr((choices.inputs, choices.outputs)),)
        return [option for option in (*options, *map(str, choices.input_shapes)) if option]

    def declared_layers(self) -> list[LayerOutput]:
        from sigserve.formats.keras.layer_calls import LayerCalls

        return LayerCalls(self.interpretation).outputs

    def layer_summary(self) -> LayerSummary:
        translation = self.interpretation.translation
        lambdas = []
        for number, found in sorted(self.interpretation.outline.recoveries.items()):
            name, is_whole = translation.lambdas[number].name, found.result is not None
            lambdas.append(
                LambdaSummary(layer=name, python=found.python, expression=found.text, is_whole=is_whole)
            )
        variables = {}
        for weight in self.source.index.weights:
            path = weight.path.removeprefix("/model_weights").lstrip("/")
            variables[path] = {"dtype": weight.dtype, "shape": weight.shape}
        return LayerSummary(
            written_by=str(self.interpretation.era),
            has_state=translation.has_state,
            layers=dict(translation.counts.most_common()),
            lambdas=tuple(lambdas),
            variables=variables,
            objects=summarise(self.source.index.tree.root) if self.source.index.tree else (),
        )

    def choose(self, choices: Choices) -> None:
        """Interpret the file again, under these overrides."""
        if choices == self.interpretation.choices:
            return
        if choices.weight_order not in (None, *WEIGHT_ORDERS):
            raise ModelError(
                f"--weight-order is {quoted([choices.weight_order])}. Give one of {quoted(WEIGHT_ORDERS)}.",
                Code.INVALID_ARGUMENT,
            )
        earlier = self.own_decisions()
        before = self.interpretation.choices
        if (choices.architecture, choices.checkpoint_key) != (before.architecture, before.checkpoint_key):
            named = Path(choices.architecture).expanduser() if choices.architecture else None
            self.source = read_source(self.location.file, named, choices.checkpoint_key)
        if choices.input_shapes and not (choices.builder or choices.architecture):
            self.source = with_input_shapes(self.source, choices.input_shapes)
        self.interpretation = interpret(self.source, choices)
        self.decisions = self.own_decisions() + [each for each in self.decisions if each not in earlier]
        self.update_signature()

    def own_decisions(self) -> list[Decision]:
        """Those that were made in reading this file, without those made in finding it."""
        decisions = [*self.source.file_choices, *self.interpretation.decisions]
        needs_no_pair = self.interpretation.choices.builder and self.source.file == self.location.file
        if needs_no_pair:
            return decisions
        return [*filter(None, (self.source.key_choice, self.source.pairing)), *decisions]

    def update_signature(self) -> None:
        self.meta_graph.ClearField("signature_def")
        found = self.interpretation.outline
        signature = signature_of(found) if found.inputs else None
        if signature and self.interpretation.choices.cuts:
            from sigserve.formats.keras.layer_calls import LayerCalls

            signature = LayerCalls(self.interpretation).cut(signature)
        if signature:
            self.meta_graph.signature_def[DEFAULT_KEY].CopyFrom(signature)
        self.changed()


def read(location: Location, stored_as: Format = KERAS) -> KerasModel:
    return from_source(location, read_source(location.file), stored_as)


def from_source(location: Location, source: Source, stored_as: Format) -> KerasModel:
    interpretation = interpret(source, Choices())
    graph = MetaGraphDef(meta_info_def={"tags": [SERVE_TAG]})
    model = KerasModel(location, stored_as, [graph], graph, source=source, interpretation=interpretation)
    model.decisions = model.own_decisions()
    model.update_signature()
    return model


def interpret(
    source: Source, choices: Choices, is_supplied: Callable[[str], bool] | None = None
) -> Interpretation:
    """`is_supplied` tells what the modules of `--custom-objects` hold, once they have been imported."""

    def may_be_supplied(name: str) -> bool:
        """Looking imports nothing, so what the user's modules hold is found out when the model is built."""
        return bool(choices.custom_objects) and name not in allowed.GLOBALS and not is_python_builtin(name)

    def followed(era: Era) -> Interpretation:
        found = _followed(source, choices, era, is_supplied or may_be_supplied, {})
        own = _own_activations(source, found)
        is_refused = any(each.refusal for each in found.outline.recoveries.values())
        if found.translation.custom or found.translation.known or is_refused or own:
            return _followed(source, choices, era, is_supplied or may_be_supplied, own, reads_scripts=True)
        return found

    interpretation = followed(source.era_as_told(choices.version, choices.backend))
    # The Lambdas and the masks can date a file more closely, but only following it shows them.
    era = dating.narrowed(interpretation)
    if era != interpretation.era:
        interpretation = followed(era)
    known = recognition.decisions(
        interpretation.translation, source.file.parent, bool(choices.custom_objects)
    )
    decisions = (*dating.decisions(source, interpretation), *_altered_numbers(interpretation), *known)
    if interpretation.supply:
        decisions += tuple(interpretation.supply.decisions)
    return replace(interpretation, decisions=decisions)


def _own_activations(source: Source, found: Interpretation) -> Mapping[str, list[Uses]]:
    known = [name for name in found.translation.known if KNOWN_LAYERS[name].is_function]
    # An architecture that was read from a script already says which function each layer has.
    is_from_script = any(map(names_script, source.files))
    names = [*known, *(() if is_from_script else sorted(found.translation.built_in_activations))]
    if not names:
        return {}
    from sigserve.formats.keras.own_activations import own_activations

    own = own_activations(names, source.file, found.era.is_keras_3)
    is_recurrent = any(re.search("RNN|LSTM|GRU", name) for name in found.translation.classes)
    for name in own.keys() & ({"linear", "tanh", "sigmoid", "hard_sigmoid"} if is_recurrent else {"linear"}):
        for uses in own[name]:  # a layer has these by default, without the script naming them
            uses.uses_built_in = not uses.is_registered
    return own


def _altered_numbers(interpretation: Interpretation) -> Iterator[Decision]:
    for number, recovery in interpretation.own_lambdas().items():
        if recovery.may_be_altered and not recovery.refusal:
            name = interpretation.translation.lambdas[number].name
            flag = shlex.quote(f"{one_line(shorten(name))}=module:function")
            yield Decision(
                rule="keras-lambda",
                question="Keras on Windows stored each byte 92 of a function as 47, and a number in the "
                f"Lambda layer {quoted([name])} has a 47: {shorten(recovery.text, 600)}.",
                support=Support.NONE,
                remedy=f"Write the function again, with the right numbers, and pass --lambda {flag}.",
                needs="--lambda",
            )


def _followed(
    source: Source,
    choices: Choices,
    era: Era,
    is_supplied: Callable[[str], bool],
    own: Mapping[str, list[Uses]],
    reads_scripts: bool = False,
) -> Interpretation:
    if source.saved_model and not choices.builder:
        inputs, outputs = map(_tensor_types, (source.saved_model.inputs, source.saved_model.outputs))
        return Interpretation(choices, era, outline=Outline(inputs, outputs))
    if source.config is None or choices.builder:
        return Interpretation(choices, era)
    try:
        translation = translate(source.config, era, source.index.by_path, choices.inference_mode, own)
        recognition.by_settings(translation, era, source.file.parent)
        surroundings, supply = Surroundings(era.settings(), is_supplied), None
        if reads_scripts:
            from sigserve.formats.keras.from_script.tensor_code.supply import Supply

            supply = Supply(source, translation, era, is_supplied, choices.lambdas, own)
        found = supply.outline(surroundings) if supply else outline(translation, surroundings)
        recognition.by_weights(translation, found.known_calls, source.index)
        return Interpretation(choices, era, translation, found, supply=supply)
    except Miswired as error:
        flaw = str(error)
    except KeyError as error:
        flaw = f"lacks the entry {one_line(shorten(str(error)))}"
    except (*MISFITS, RecursionError) as error:
        flaw = f"has an entry of the wrong kind ({one_line(shorten(str(error)))})"
    return Interpretation(choices, era, flaw=flaw)


def node_names(inputs: Sequence[str], outputs: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The graph node for each input and output. They are the same before and after the graph is built."""
    names = [f"inputs/{key}" for key in inputs] + [f"outputs/{key}" for key in outputs]
    nodes = unique([re.sub(r"[^A-Za-z0-9_./-]", "_", name) for name in names])
    return dict(zip(inputs, nodes, strict=False)), dict(zip(outputs, nodes[len(inputs) :], strict=True))


def _tensor_types(specs: Mapping[str, TensorSpec]) -> dict[str, TensorType]:
    types = {}
    for key, spec in sorted(specs.items()):
        shape = None if spec.shape is None else tuple(None if size < 0 else size for size in spec.shape)
        types[key] = TensorType(shape=shape, dtype=spec.dtype.name)
    return types


def signature_of(found: Outline) -> SignatureDef:
    input_nodes, output_nodes = node_names(list(found.inputs), list(found.outputs))
    inputs = {key: _tensor_info(input_nodes[key], each) for key, each in found.inputs.items()}
    outputs = {key: _tensor_info(output_nodes[key], each) for key, each in found.outputs.items()}
    return SignatureDef(inputs=inputs, outputs=outputs, method_name=PREDICT)


def _tensor_info(node: str, tensor: TensorType) -> TensorInfo:
    return tensor_info(as_spec(f"{node}:0", tensor))
