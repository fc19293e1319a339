"""What is known of one version, loaded or not. It reads files, so it is used on the page's threads only."""

from __future__ import annotations

import contextlib
import dataclasses
import pkgutil
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from sigserve.analysis.layers import layer_outputs_of
from sigserve.doctor import keras_flags
from sigserve.doctor.diagnosis import Diagnosis, diagnose, finding_for
from sigserve.doctor.findings import BrokenModel, Finding, as_dict, verdict
from sigserve.doctor.overrides import Overrides
from sigserve.errors import ModelError
from sigserve.formats.finding.locate import locate
from sigserve.formats.read import read_model
from sigserve.model import shapes
from sigserve.model.features import Content, string_contents
from sigserve.model.layer_outputs import LayerOutput, by_label
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature, TensorSpec
from sigserve.page.forms import recipe_form
from sigserve.page.graph.levels import GraphLevels
from sigserve.serving.calls.hooks import Hooks
from sigserve.serving.raw_input.served_recipe import Routing, routing_of
from sigserve.serving.versions.servable import Servable
from sigserve.transports.listening import PageSettings

# These are named, not imported, so that a server starts without the code that reads Keras files.
_DRAWERS = {
    "keras": "sigserve.page.graph.keras_layers:keras_layers",
    "bundle": "sigserve.page.graph.onnx_nodes:bundle_nodes",
    "onnx": "sigserve.page.graph.onnx_nodes:onnx_nodes",
    "tflite": "sigserve.page.graph.tflite_ops:tflite_ops",
}
_USUAL_DRAWER = "sigserve.page.graph.drawing:tensorflow_nodes"
_FACTS = ("format", "written_by", "tag_sets", "ops", "layers", "assets", "init_op")


@dataclasses.dataclass(eq=False)
class ModelDetails:
    """One version's diagnosis, graph and overview, each worked out when it is first asked for.

    `url` is where the version lies in a store, if `path` is only its download.
    """

    name: str
    version: int
    path: Path
    overrides: Overrides
    settings: PageSettings
    servable: Servable | None
    url: str = ""

    @property
    def hooks(self) -> Hooks | None:
        return self.servable.hooks if self.servable else None

    def _read(self) -> Model:
        return read_model(locate(self.path), self.overrides.tags)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        if self.servable:
            return Diagnosis(self.servable.model, list(self.servable.findings))
        diagnosis = diagnose(self._read(), self.overrides)
        with contextlib.suppress(BrokenModel):  # this marks the signatures that cannot run
            diagnosis.require_usable()
        return diagnosis

    @cached_property
    def routing(self) -> Routing:
        return self.servable.routing if self.servable else routing_of(self.diagnosis.model, self.overrides)

    def _recipe(self) -> dict[str, Any]:
        signature = self.routing.signature
        return {
            "recipe": recipe_form.described(self.routing),
            "recipe_signature": signature and _signature(signature, {}),
        }

    @cached_property
    def levels(self) -> GraphLevels:
        model = self.diagnosis.model
        draw = pkgutil.resolve_name(_DRAWERS.get(model.format.name, _USUAL_DRAWER))
        return GraphLevels(draw(self._read(), model), self.diagnosis.findings)

    @cached_property
    def layers(self) -> dict[str, LayerOutput]:
        """Those of the model as it is stored, by the names that the flags take."""
        model = self._read()
        keras_flags.apply(model, dataclasses.replace(self.overrides, inputs={}, outputs={}))
        return by_label(layer_outputs_of(model, self.overrides.signature))

    @cached_property
    def overview(self) -> dict[str, Any]:
        try:
            diagnosis = self.diagnosis
            summary = self.settings.summarise(self.path, self.overrides)
        except ModelError as error:
            return self._without_files(error)
        repaired = {key for key, signature in summary.signatures.items() if signature.repaired}
        return {
            "path": summary.path,
            "is_readable": True,
            **{fact: getattr(summary, fact) for fact in _FACTS},
            **_findings(diagnosis.findings),
            **self._recipe(),
            "signatures": _signatures(diagnosis.model, repaired),
            "lambdas": [dataclasses.asdict(each) for each in summary.lambdas],
            "variables": [
                {"name": name.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"), **variable}
                for name, variable in summary.variables.items()
            ],
        }

    def _without_files(self, error: ModelError) -> dict[str, Any]:
        """A version that is loaded goes on answering after its files have gone."""
        known = {"path": str(self.path), "is_readable": False}
        if self.servable is None:
            return known | {"signatures": [], **_findings([finding_for(error)])}
        return known | {
            "signatures": _signatures(self.servable.model, ()),
            "file_error": error.message,
            **_findings(self.servable.findings),
            **self._recipe(),
        }


def _signatures(model: Model, repaired: Collection[str]) -> list[dict[str, Any]]:
    return [
        {
            **_signature(each, string_contents(model, each)),
            "broken": model.broken_signatures.get(each.key, ""),
            "is_repaired": each.key in repaired,
        }
        for each in sorted(model.signatures.values(), key=lambda signature: signature.key != DEFAULT_KEY)
    ]


def _signature(signature: Signature, contents: Mapping[str, Content]) -> dict[str, Any]:
    return {
        "key": signature.key,
        "method": signature.method.rpartition("/")[2],
        "inputs": _tensors(signature.inputs, contents),
        "outputs": _tensors(signature.outputs, {}),
    }


def _findings(findings: Sequence[Finding]) -> dict[str, Any]:
    return {"verdict": verdict(findings), "findings": [as_dict(each) for each in findings]}


def _tensors(specs: Mapping[str, TensorSpec], contents: Mapping[str, Content]) -> list[dict[str, Any]]:
    return [_tensor(key, spec, contents.get(key, Content())) for key, spec in specs.items()]


def _tensor(key: str, spec: TensorSpec, content: Content) -> dict[str, Any]:
    holds = "image" if content.decodes_image else ""
    return {
        "key": key,
        "type": spec.dtype.name if spec.layout == "dense" else f"{spec.layout} {spec.dtype.name}",
        "shape": shapes.describe(spec.shape),
        "tensors": [part.tensor for part in spec.parts.values()] or [spec.tensor],
        "holds": "tf.Example" if content.features else holds,
        "features": [
            {
                "name": feature.name,
                "type": feature.dtype.name,
                "shape": "list" if feature.shape is None else shapes.describe(feature.shape),
                "required": feature.required,
            }
            for feature in content.features
        ],
    }
