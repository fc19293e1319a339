"""Read a bundle's signatures and what it records of them, and write both."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from sigserve.formats.bundle import BUNDLE, CHECKSUMS, MANIFEST, SIGNATURES
from sigserve.formats.bundle.checksums import Checksums, damaged, write_checksums
from sigserve.formats.bundle.manifest import (
    Manifest,
    Parser,
    Program,
    StoredTensor,
    read_manifest,
    write_manifest,
)
from sigserve.model import dtypes
from sigserve.model.decision import Decision, Support
from sigserve.model.features import Content, Feature
from sigserve.model.model import SERVE_TAG, Location, Model, OnnxForm, Traits
from sigserve.model.signature import Signature, TensorSpec
from sigserve.protos.core import MetaGraphDef
from sigserve.text import quoted


@dataclass(kw_only=True)
class Bundle(Model):
    """A bundle, of which only the description is held."""

    stored: Manifest
    checksums: Checksums
    is_verified: bool = False

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        declared = Model(self.location, BUNDLE, [], self.meta_graph).signatures
        return {
            key: replace(each, inputs=self._as_in_graph(each.inputs), outputs=self._as_in_graph(each.outputs))
            for key, each in declared.items()
        }

    def _as_in_graph(self, specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
        found = {}
        for key, spec in specs.items():
            if spec.parts:
                found[key] = replace(spec, parts=self._as_in_graph(spec.parts))
            else:
                tensor = self.stored.tensors[spec.tensor]
                shape = None if tensor.shape is None else tuple(tensor.shape)
                found[key] = TensorSpec(spec.tensor, dtypes.BY_NAME.get(tensor.dtype, spec.dtype), shape)
        return found

    @cached_property
    def derived(self) -> dict[str, dict[str, Any]]:
        """There is no graph to work out the contents of the string inputs from, so they are filled in."""
        parsed = {each.parser.input: _content(each.parser) for each in self.stored.programs if each.parser}
        contents = {}
        for name, signature in self.signatures.items():
            strings = {key: spec for key, spec in signature.inputs.items() if spec.dtype is dtypes.STRING}
            contents[name] = {key: parsed.get(spec.tensor, Content()) for key, spec in strings.items()}
        return {"contents": contents}

    @property
    def engine(self) -> str:
        first = self.stored.programs[0]
        return first.builds[first.tiers[0].build].engine

    def files_to_load(self) -> list[Path]:
        return [self.location.folder / name for name in (CHECKSUMS, *self.checksums.names)]

    @property
    def source_format(self) -> str:
        return self.stored.source_format

    def onnx_forms(self) -> dict[str, OnnxForm]:
        forms = {}
        for key, signature in self.signatures.items():
            program = self.program_of(signature)
            if program is None or program.parser or program.builds[0].engine != BUNDLE.engine:
                continue
            build = program.builds[0]
            inputs = [program.inputs.index(each.tensor) for each in signature.dense_inputs.values()]
            outputs = [program.outputs.index(each.tensor) for each in signature.dense_outputs.values()]
            outputs += [len(program.outputs)] * build.has_ties
            names = [f"in{index}:0" for index in inputs], [f"out{index}:0" for index in outputs]
            forms[key] = OnnxForm(self.location.folder / build.file, *names, build.has_ties)
        return forms

    def program_of(self, signature: Signature) -> Program | None:
        """By its tensors and not by its key, since --signature makes another one the default."""
        tensors = _bound_tensors(signature)
        return next(
            (each for each in self.stored.programs if tensors == (set(each.fed), set(each.outputs))), None
        )

    def changed(self) -> None:
        """Give each signature what was recorded for it."""
        super().changed()
        self.traits, self.broken_signatures = {}, {}
        for key, signature in self.signatures.items():
            if program := self.program_of(signature):
                self.traits[key] = _traits(program)
            else:
                reason = self.stored.left_out.get(key, "")
                self.broken_signatures[key] = (
                    f"It is not in the bundle. {reason} Serve the original model for it."
                )

    def written_by(self) -> str:
        return self.stored.written_by

    def verify_files(self) -> None:
        if not self.is_verified:
            for name in self.checksums.names:
                self.checksums.verified(name)
            self.is_verified = True


def _bound_tensors(signature: Signature) -> tuple[set[str], set[str]]:
    inputs, outputs = signature.dense_inputs.values(), signature.dense_outputs.values()
    return {spec.tensor for spec in inputs}, {spec.tensor for spec in outputs}


def _content(parser: Parser) -> Content:
    features = []
    for each in sorted(parser.features, key=lambda each: each.name):
        shape = None if each.shape is None else tuple(each.shape)
        is_required = shape is not None and -1 not in shape and not each.default
        features.append(Feature(each.name, dtypes.BY_NAME[each.dtype], shape, is_required))
    return Content(tuple(features))


def read_bundle(location: Location) -> Bundle:
    stored = read_manifest(location.file)  # first, since a later version may have other files
    checksums = Checksums(location.folder)
    checksums.verified(MANIFEST)
    try:
        graph = MetaGraphDef.FromString(checksums.verified(SIGNATURES).read_bytes())
        model = Bundle(location, BUNDLE, [graph], graph, stored=stored, checksums=checksums)
        for program in stored.programs:
            _check(program, model)
        model.changed()
        if not stored.programs or model.broken_signatures.keys() != stored.left_out.keys():
            raise ValueError("it does not account for each signature")
    except (DecodeError, LookupError, ValueError) as error:
        raise damaged(location.file, f"does not fit the other files of the bundle ({error})") from error
    for key, reason in stored.left_out.items():
        note = Decision(
            rule="missing-op",
            question=f"Signature {quoted([key])} is not in the bundle. {reason}",
            support=Support.CERTAIN,
            chosen="the other signatures",
            evidence="they were converted",
            remedy="Serve the original model for this one.",
        )
        model.decisions.append(note)
    return model


def _check(program: Program, model: Bundle) -> None:
    """Raises ValueError if its parts do not refer to each other."""
    files = {each.file for each in program.builds} | {each.file for each in program.samples}
    if unlisted := files - set(model.checksums.names):
        raise ValueError(f"{CHECKSUMS} does not list {quoted(sorted(unlisted))}")
    inputs = range(len(program.inputs))
    is_whole = (
        bool(program.tiers and program.samples and program.signatures)
        and set(program.signatures) <= model.signatures.keys()
        and all(tier.build in range(len(program.builds)) for tier in program.tiers)
        and all(len(build.shapes) == len(inputs) for build in program.builds)
        and all(each.input in inputs and (each.column or 0) >= 0 for each in program.index_ranges)
        and all(sample.error or len(sample.scales) == len(program.outputs) for sample in program.samples)
        and all(model.stored.tensors[name].dtype in dtypes.BY_NAME for name in program.fed)
        and (program.parser is None or program.parser.is_whole)
    )
    if not is_whole:
        raise ValueError(f"the program of {quoted(program.signatures)} is not whole")


def _traits(program: Program) -> Traits:
    shapes = {
        name: tuple(shape) for name, shape in zip(program.inputs, program.builds[0].shapes, strict=True)
    }
    if program.parser:
        shapes = {name: shape for name, shape in shapes.items() if name not in program.parser.tensors}
        shapes[program.parser.input] = (-1,)
    return Traits(
        goes_by_shapes=program.goes_by_shapes,
        may_never_finish=program.may_never_finish,
        why_not_joined=program.why_not_joined,
        has_ties=program.builds[0].has_ties,
        input_shapes=shapes,
    )


def tensors_of(signature: Signature) -> dict[str, StoredTensor]:
    return {
        spec.tensor: StoredTensor(
            dtype=spec.dtype.name, shape=None if spec.shape is None else list(spec.shape)
        )
        for spec in (*signature.dense_inputs.values(), *signature.dense_outputs.values())
    }


def write_bundle(folder: Path, model: Model, manifest: Manifest) -> None:
    """Complete a folder that has all the other files."""
    graph = MetaGraphDef(meta_info_def={"tags": [SERVE_TAG]}, signature_def=model.meta_graph.signature_def)
    (folder / SIGNATURES).write_bytes(graph.SerializeToString(deterministic=True))
    write_manifest(manifest, folder / MANIFEST)
    write_checksums(folder)
