"""Run what one version was asked on another. Hooks, queues, logs and counts are left out."""

from __future__ import annotations

import random
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from sigserve.analysis import cost
from sigserve.codecs import arrays, single_rows, values
from sigserve.codecs.arrays import Array
from sigserve.errors import InputError
from sigserve.model.features import string_contents
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.serving.raw_input import fitting
from sigserve.serving.raw_input.served_recipe import ServedRecipe
from sigserve.serving.scheduling.batch_arrays import Feeds
from sigserve.serving.versions.servable import Fetches, Servable
from sigserve.text import quoted

Named = Mapping[str, Array]
_LONGEST_CALL = 30.0


class Sample(NamedTuple):
    """A request and its answer, by the signature's names, since two versions share no tensors."""

    by_new: bool
    """Whether it was the new version that took it."""
    key: str
    inputs: Named
    outputs: Named | None
    """None if that version refused it."""
    recipe: ServedRecipe | None = None
    """Set for raw input, which each version prepares with its own recipe."""


def signature_called(servable: Servable, fed: Collection[str], fetches: Fetches) -> Signature | None:
    """The signature that a call stands for. A MultiInference has several, and each gets its turn."""
    fitting_ones = [
        signature
        for key, signature in servable.signatures.items()
        if not set(servable.fetches[key]).isdisjoint(fetches)
        and all(spec.tensor in fed for spec in signature.dense_inputs.values())
    ]
    whole = [each for each in fitting_ones if set(fetches) <= set(servable.fetches[each.key])]
    if whole:
        return max(
            whole, key=lambda each: (len(each.dense_inputs), -len(each.outputs), each.key == DEFAULT_KEY)
        )
    return random.choice(fitting_ones) if fitting_ones else None


def run(servable: Servable, sample: Sample, most_elements: int) -> Named:
    """This waits for the model, so it is for a thread."""
    if sample.recipe is None:
        signature = servable.signature(sample.key)
        if signature is None:
            raise InputError(f"Version {servable.version} has no signature {quoted([sample.key])}.")
        # A server takes shapes that a signature does not declare, so what needs no conversion is not checked.
        inputs = (
            sample.inputs if _takes(signature, sample.inputs) else _fitted(servable, signature, sample.inputs)
        )
        return _run_signature(servable, signature, inputs, sample.outputs)
    if servable.routing.recipe is None:
        raise InputError(f"Version {servable.version} has no recipe for raw input.")
    recipe = replace(servable.routing.recipe, gives_details=sample.recipe.gives_details)
    calls = fitting.prepare(recipe, dict(sample.inputs), most_elements, may_be_scaled=False)
    signature = recipe.pipeline.model_signature
    answers = [
        _run_signature(servable, signature, _fitted(servable, signature, call), None) for call in calls
    ]
    return recipe.finish(single_rows.join_outputs(answers))


def _takes(signature: Signature, inputs: Named) -> bool:
    types = {name: arrays.dtype_of(value) for name, value in inputs.items()}
    return types == {name: spec.dtype for name, spec in signature.dense_inputs.items()}


def _fitted(servable: Servable, signature: Signature, inputs: Named) -> Named:
    return values.fit_inputs(signature, string_contents(servable.model, signature), inputs)


def _run_signature(
    servable: Servable, signature: Signature, inputs: Named, wanted: Collection[str] | None
) -> dict[str, Array]:
    names, feeds, fetches = _call(signature, inputs, wanted)
    results = servable.runner.run(feeds, fetches, _LONGEST_CALL) if names else []
    return dict(zip(names, results, strict=True))


def _call(
    signature: Signature, inputs: Named, wanted: Collection[str] | None
) -> tuple[list[str], Feeds, Fetches]:
    outputs = signature.dense_outputs
    names = [name for name in outputs if wanted is None or name in wanted]
    feeds = {spec.tensor: inputs[name] for name, spec in signature.dense_inputs.items()}
    return names, feeds, tuple(outputs[name].tensor for name in names)


def run_now(servable: Servable, sample: Sample) -> Named | None:
    """On the event loop, for a sample like one that `may_run_now`. None if it needs a thread after all."""
    names, feeds, fetches = _call(servable.signatures[sample.key], sample.inputs, sample.outputs)
    results = servable.runner.run_now(feeds, fetches, True)
    return None if results is None else dict(zip(names, results, strict=True))


def may_run_now(servable: Servable, sample: Sample) -> bool:
    """Whether the version takes the inputs as they are, and their values cannot make it slow."""
    signature = None if sample.recipe else servable.signatures.get(sample.key)
    if signature is None or not _takes(signature, sample.inputs):
        return False
    _, feeds, fetches = _call(signature, sample.inputs, sample.outputs)
    profile = servable.profile(feeds, fetches)
    if profile.may_never_finish or profile.changes_state:
        return False
    return cost.goes_by_shapes(servable.model, frozenset(feeds), fetches)
