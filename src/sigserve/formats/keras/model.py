"""A Keras file as a `Model`. It has a signature at once, and a graph when an engine has built it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sigserve.formats.keras.era import Era
from sigserve.formats.keras.lambdas import allowed
from sigserve.formats.keras.lambdas.expression import TensorType
from sigserve.formats.keras.lambdas.inference import MISFITS
from sigserve.formats.keras.lambdas.recovery import Surroundings, is_python_builtin
from sigserve.formats.keras.outline import Miswired, Outline, outline
from sigserve.formats.keras.source import Source, read_source
from sigserve.formats.keras.topology import unique
from sigserve.formats.keras.translation import Translation, translate
from sigserve.model import dtypes
from sigserve.model.model import SERVE_TAG, Format, Location, Model
from sigserve.model.signature import DEFAULT_KEY, PREDICT, TensorSpec, tensor_info
from sigserve.protos.core import MetaGraphDef, SignatureDef, TensorInfo
from sigserve.text import one_line, shorten


@dataclass(frozen=True)
class Choices:
    """The overrides that concern Keras files."""

    custom_objects: Sequence[str] = ()
    builder: str | None = None
    lambdas: Mapping[str, str] = field(default_factory=dict)
    backend: str | None = None
    inference_mode: bool = False


@dataclass(frozen=True)
class Study:
    choices: Choices
    era: Era
    translation: Translation = field(default_factory=Translation)
    outline: Outline = field(default_factory=Outline)
    flaw: str = ""
    """Completes the sentence "The architecture ...", if it cannot be followed."""


@dataclass(kw_only=True)
class KerasModel(Model):
    source: Source
    study: Study
    graph_files: object = None
    """Once the graph is built, keeps its files alive."""

    def choose(self, choices: Choices) -> None:
        if choices != self.study.choices:
            self.study = _study(self.source, choices)
            self.sign()

    def sign(self) -> None:
        self.meta_graph.ClearField("signature_def")
        if self.study.outline.inputs:
            self.meta_graph.signature_def[DEFAULT_KEY].CopyFrom(_signature(self.study.outline))
        self.changed()


def read(location: Location) -> KerasModel:
    source = read_source(location.file)
    graph = MetaGraphDef(meta_info_def={"tags": [SERVE_TAG]})
    model = KerasModel(location, Format.KERAS, [graph], graph, source=source, study=_study(source, Choices()))
    model.sign()
    return model


def _study(source: Source, choices: Choices) -> Study:
    era = source.era.on(choices.backend)
    if source.config is None or choices.builder:
        return Study(choices, era)

    def may_be_supplied(name: str) -> bool:
        """Looking imports nothing, so what the user's modules hold is found out when the model is built."""
        return bool(choices.custom_objects) and name not in allowed.GLOBALS and not is_python_builtin(name)

    try:
        translation = translate(source.config, era, source.index.by_path, choices.inference_mode)
        return Study(
            choices, era, translation, outline(translation, Surroundings(era.settings(), may_be_supplied))
        )
    except Miswired as error:
        return Study(choices, era, flaw=str(error))
    except KeyError as error:
        return Study(choices, era, flaw=f"lacks the entry {one_line(shorten(str(error)))}")
    except (*MISFITS, RecursionError) as error:
        return Study(choices, era, flaw=f"has an entry of the wrong kind ({one_line(shorten(str(error)))})")


def node_names(inputs: Sequence[str], outputs: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The graph node for each input and output. They are the same before and after the graph is built."""
    names = [f"inputs/{key}" for key in inputs] + [f"outputs/{key}" for key in outputs]
    nodes = unique([re.sub(r"[^A-Za-z0-9_./-]", "_", name) for name in names])
    return dict(zip(inputs, nodes, strict=False)), dict(zip(outputs, nodes[len(inputs) :], strict=True))


def _signature(found: Outline) -> SignatureDef:
    def infos(types: Mapping[str, TensorType], nodes: Mapping[str, str]) -> dict[str, TensorInfo]:
        return {key: tensor_info(_spec(nodes[key], each)) for key, each in types.items()}

    inputs, outputs = node_names(list(found.inputs), list(found.outputs))
    return SignatureDef(
        inputs=infos(found.inputs, inputs), outputs=infos(found.outputs, outputs), method_name=PREDICT
    )


def _spec(node: str, tensor: TensorType) -> TensorSpec:
    sizes = [size if isinstance(size, int) and 0 <= size < 2**63 else -1 for size in tensor.shape or ()]
    dtype = dtypes.BY_NAME.get(str(tensor.dtype), dtypes.FLOAT32)
    return TensorSpec(f"{node}:0", dtype, None if tensor.shape is None else tuple(sizes))
