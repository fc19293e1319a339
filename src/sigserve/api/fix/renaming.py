"""`fix --rename`: other names for signatures and their keys, and for whatever refers to them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from sigserve.errors import Code, ModelError
from sigserve.model.model import Model
from sigserve.model.signature import CLASSIFY, DEFAULT_KEY, INIT_OP_KEY, REGRESS, TRAIN_OP_KEY
from sigserve.protos.core import SignatureDef
from sigserve.recipes.choices import RECIPE_KEY
from sigserve.recipes.pipeline import Pipeline, sources_of_inputs
from sigserve.recipes.steps.naming import Pick, Rename
from sigserve.text import did_you_mean, one_line, quoted

_KINDS = ("input", "output", "signature")
_RESERVED = (INIT_OP_KEY, TRAIN_OP_KEY, RECIPE_KEY)
Item = TypeVar("Item")


@dataclass(frozen=True)
class Renames:
    """The new name for each old one."""

    inputs: dict[str, dict[str, str]] = field(default_factory=dict)
    """By the old name of the signature."""
    outputs: dict[str, dict[str, str]] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)

    def of_inputs(self, signature: str) -> Mapping[str, str]:
        return self.inputs.get(signature, {})

    def of_outputs(self, signature: str) -> Mapping[str, str]:
        return self.outputs.get(signature, {})

    def describe(self) -> list[str]:
        sides = {
            "input": self.inputs.values(),
            "output": self.outputs.values(),
            "signature": [self.signatures],
        }
        sentences = [
            f"The {kind} {quoted([old])} is renamed to {quoted([new])}, as asked."
            for kind, mappings in sides.items()
            for mapping in mappings
            for old, new in mapping.items()
        ]
        if DEFAULT_KEY in self.signatures and DEFAULT_KEY not in self.signatures.values():
            sentences.append(f"It keeps the name {quoted([DEFAULT_KEY])} too, for requests that name none.")
        return list(dict.fromkeys(sentences))


def _mistake(message: str) -> ModelError:
    return ModelError(f"--rename {message}", Code.INVALID_ARGUMENT)


def plan_renames(model: Model, asked: Mapping[str, str]) -> Renames:
    """Raises ModelError for a name that the model lacks, that is ambiguous, or that would be there twice."""
    signatures = model.signatures
    names = {
        "input": {name for each in signatures.values() for name in each.inputs},
        "output": {name for each in signatures.values() for name in each.outputs},
        "signature": set(signatures),
    }
    renames, seen = Renames(), set()
    for given, new in asked.items():
        kind, old = _meaning(given, new, names)
        if (kind, old) in seen:
            raise _mistake(f"names the {kind} {quoted([old])} twice. Name it once.")
        seen.add((kind, old))
        if not new or one_line(new) != new:
            raise _mistake(
                f"gives {quoted([old])} the name {quoted([new])}. Write OLD=NEW, with a plain name."
            )
        if kind == "signature":
            if new in _RESERVED:
                raise _mistake(f"cannot call a signature {quoted([new])}, which is reserved. Choose another.")
            renames.signatures[old] = new
            continue
        # The Classify and Regress APIs find their tensors by fixed keys.
        holders = [
            key
            for key, each in signatures.items()
            if old in (each.inputs if kind == "input" else each.outputs)
            and each.method not in (CLASSIFY, REGRESS)
        ]
        if not holders:
            raise _mistake(
                f"names {quoted([old])}, a key that the Classify or Regress API needs. Leave it out."
            )
        for key in holders:
            (renames.inputs if kind == "input" else renames.outputs).setdefault(key, {})[old] = new
    return renames


def _meaning(given: str, new: str, names: Mapping[str, set[str]]) -> tuple[str, str]:
    kinds = [kind for kind in _KINDS if given in names[kind]]
    if len(kinds) == 1:
        return kinds[0], given
    if kinds:
        choices = " or ".join(one_line(f"{kind}:{given}={new}") for kind in kinds)
        raise _mistake(f"names {quoted([given])}, which is the name of more than one thing. Write {choices}.")
    kind, _, old = given.partition(":")
    if old in names.get(kind, ()):
        return kind, old
    listed = "; ".join(f"{each}s {quoted(sorted(names[each]))}" for each in _KINDS)
    hint = did_you_mean(
        old if kind in names else given, sorted(names.get(kind) or set().union(*names.values()))
    )
    raise _mistake(f"names {quoted([given])}, which the model does not have.{hint} It has {listed}.")


def rename(model: Model, renames: Renames) -> None:
    """All at once, so that two names may be swapped."""
    stored = model.meta_graph.signature_def
    made: dict[str, SignatureDef] = {}
    for key in model.signatures:
        signature = SignatureDef(
            method_name=stored[key].method_name,
            inputs=_rekeyed(stored[key].inputs, renames.of_inputs(key), "inputs"),
            outputs=_rekeyed(stored[key].outputs, renames.of_outputs(key), "outputs"),
            defaults=_rekeyed(stored[key].defaults, renames.of_inputs(key), "inputs"),
        )
        new = renames.signatures.get(key, key)
        if made.setdefault(new, signature) != signature:
            raise _mistake(f"would give two signatures the name {quoted([new])}. Rename the other one too.")
    made.setdefault(DEFAULT_KEY, made[renames.signatures.get(DEFAULT_KEY, DEFAULT_KEY)])
    for key in model.signatures:
        del stored[key]
    for key, signature in made.items():
        stored[key].CopyFrom(signature)
    model.changed()


def _rekeyed(values: Mapping[str, Item], names: Mapping[str, str], noun: str) -> dict[str, Item]:
    renamed: dict[str, Item] = {}
    for key, value in values.items():
        new = names.get(key, key)
        if new in renamed:
            raise _mistake(f"would give two {noun} the name {quoted([new])}. Rename the other one too.")
        renamed[new] = value
    return renamed


def rename_in_recipe(pipeline: Pipeline, renames: Renames, model: Model) -> Pipeline:
    """The recipe for the renamed `model`. The results that its steps name keep their names."""
    recipe, key = pipeline.recipe, pipeline.recipe.signature
    before, after = list(recipe.before), list(recipe.after)
    if before and len(pipeline.model_signature.inputs) > 1:
        fed = sources_of_inputs(before, pipeline.model_signature)
        if names := {old: new for old, new in renames.of_inputs(key).items() if old in fed}:
            before.append(Rename(names=names))
    outputs = renames.of_outputs(key)
    first = after[0] if after else None
    if isinstance(first, Pick) and not any(isinstance(step, Pick | Rename) for step in after[1:]):
        after[0] = dataclasses.replace(first, output=outputs.get(first.output, first.output))
    elif outputs and any(isinstance(step, Pick | Rename) for step in after):
        after.insert(0, Rename(names={new: old for old, new in outputs.items()}))
    if key != DEFAULT_KEY or DEFAULT_KEY in renames.signatures.values():
        key = renames.signatures.get(key, key)
    renamed = dataclasses.replace(recipe, signature=key, before=tuple(before), after=tuple(after))
    return Pipeline(renamed, model.signatures[key])


def rename_in_warmup(folder: Path, renames: Renames) -> None:
    """Rewrite the warm-up file that was copied from the original, if there is one."""
    from sigserve.codecs.files import tfrecord
    from sigserve.probing import warmup
    from sigserve.protos.serving import PredictionLog

    records = []
    for api, request in warmup.read_warmup(folder):
        if api == "Predict":
            key = request.model_spec.signature_name or DEFAULT_KEY
            inputs = {name: copy.deepcopy(value) for name, value in request.inputs.items()}
            request.inputs.clear()
            for name, value in inputs.items():
                request.inputs[renames.of_inputs(key).get(name, name)].CopyFrom(value)
            request.output_filter[:] = [
                renames.of_outputs(key).get(name, name) for name in request.output_filter
            ]
        for call in request.tasks if api == "MultiInference" else [request]:
            if new := renames.signatures.get(call.model_spec.signature_name or DEFAULT_KEY):
                call.model_spec.signature_name = new
        log = PredictionLog()
        getattr(log, warmup.LOG_FIELDS[api]).request.CopyFrom(request)
        records.append(tfrecord.frame(log.SerializeToString(deterministic=True)))
    if records:
        (folder / warmup.PATH).write_bytes(b"".join(records))
