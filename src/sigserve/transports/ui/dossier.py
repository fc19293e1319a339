"""What is known of one version, loaded or not. It reads files, so it is used on the page's threads only."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from sigserve.doctor.diagnosis import Diagnosis, diagnose, finding_for
from sigserve.doctor.findings import BrokenModel, Finding, verdict
from sigserve.doctor.overrides import Overrides
from sigserve.errors import ModelError
from sigserve.formats.locate import locate
from sigserve.formats.read import read_model
from sigserve.model import shapes
from sigserve.model.features import Content, string_contents
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature, TensorSpec
from sigserve.serving.servable import Servable
from sigserve.transports.ui.graph.atlas import Atlas
from sigserve.transports.ui.graph.drawing import drawing_of
from sigserve.transports.ui.settings import PageSettings

_FACTS = ("format", "written_by", "tag_sets", "ops", "layers", "assets", "init_op")


class Dossier:
    def __init__(
        self,
        name: str,
        version: int,
        path: Path,
        overrides: Overrides,
        settings: PageSettings,
        servable: Servable | None,
    ) -> None:
        self.name, self.version, self.path, self.overrides = name, version, path, overrides
        self._summarise = settings.summarise
        self.hooks = servable.hooks if servable else None
        self._served = Diagnosis(servable.model, list(servable.findings)) if servable else None

    def _read(self) -> Model:
        return read_model(locate(self.path), self.overrides.tags)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        if self._served:
            return self._served
        diagnosis = diagnose(self._read(), self.overrides)
        with contextlib.suppress(BrokenModel):  # this marks the signatures that cannot run
            diagnosis.require_usable()
        return diagnosis

    @cached_property
    def atlas(self) -> Atlas:
        return Atlas(drawing_of(self._read(), self.diagnosis.model), self.diagnosis.findings)

    @cached_property
    def details(self) -> dict[str, Any]:
        try:
            diagnosis, summary = self.diagnosis, self._summarise(self.path, self.overrides)
        except ModelError as error:
            return {"path": str(self.path), "signatures": [], **_findings([finding_for(error)])}
        model = diagnosis.model
        repaired = {key for key, signature in summary.signatures.items() if signature.repaired}
        return {
            "path": summary.path,
            **{fact: getattr(summary, fact) for fact in _FACTS},
            **_findings(diagnosis.findings),
            "signatures": [
                _signature(model, signature) | {"is_repaired": key in repaired}
                for key, signature in sorted(
                    model.signatures.items(), key=lambda pair: pair[0] != DEFAULT_KEY
                )
            ],
            "lambdas": [dataclasses.asdict(each) for each in summary.lambdas],
            "variables": [
                {"name": name.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"), **variable}
                for name, variable in summary.variables.items()
            ],
        }


def _findings(findings: Sequence[Finding]) -> dict[str, Any]:
    return {"verdict": verdict(findings), "findings": [dataclasses.asdict(each) for each in findings]}


def _signature(model: Model, signature: Signature) -> dict[str, Any]:
    return {
        "key": signature.key,
        "method": signature.method.rpartition("/")[2],
        "broken": model.broken_signatures.get(signature.key, ""),
        "inputs": _tensors(signature.inputs, string_contents(model, signature)),
        "outputs": _tensors(signature.outputs, {}),
    }


def _tensors(specs: Mapping[str, TensorSpec], contents: Mapping[str, Content]) -> list[dict[str, Any]]:
    return [
        {
            "key": key,
            "type": spec.dtype.name if spec.layout == "dense" else f"{spec.layout} {spec.dtype.name}",
            "shape": shapes.describe(spec.shape),
            "tensors": [part.tensor for part in spec.parts.values()] or [spec.tensor],
            "holds": "tf.Example" if content.features else "image" if content.decodes_image else "",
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
        for key, spec in specs.items()
        for content in [contents.get(key, Content())]
    ]
