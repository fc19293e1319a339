"""The references for a signature that starts or ends at layers."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping

from sigserve.analysis import purity
from sigserve.analysis.layers import layers_of, signature_to_cut
from sigserve.codecs.arrays import Array
from sigserve.doctor.overrides import Overrides
from sigserve.doctor.signatures.layer_cut import choose
from sigserve.engines.open import open_runner
from sigserve.errors import ModelError
from sigserve.formats.read import read_model
from sigserve.model.editing import put_signature
from sigserve.model.graph import Tensor
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature, signature_def
from sigserve.probing import agreement, probes
from sigserve.proving.reference import Expected
from sigserve.proving.trial import TIMEOUT


def inside_original(
    repaired: Model, overrides: Overrides, signature: Signature, inputs: Mapping[str, Array]
) -> Expected:
    """Feed and fetch the layers' tensors in the stored graph, with its functions written out but not cut.

    The stored calls are still there, and the written-out ones must give their answers.
    """
    model = read_model(repaired.location, overrides.tags)
    model = dataclasses.replace(model, op_modules=repaired.op_modules, op_libraries=repaired.op_libraries)
    stored = signature_to_cut(model, overrides.signature)
    layers = layers_of(model, stored) if stored else None
    if stored is None or layers is None or purity.holds_state(model):
        raise ModelError("its layers cannot be run apart from the model's other calls")
    ends = choose(layers, stored, overrides.inputs, overrides.outputs)
    rows = next((len(value) for value in inputs.values() if value.ndim), 1)
    whole = probes.sampled(model, stored, seed=0, rows=rows)
    own = {key: spec.tensor for key, spec in stored.dense_inputs.items()}
    fed = own | {key: str(tensor) for key, tensor in ends.inputs.items()}
    is_repeatable = not purity.impurity(model, stored)
    results = [Tensor.parse(name) for name in probes.fetches_of(stored)]
    copies = [layers.moves.get(tensor, tensor) for tensor in results]

    model.meta_graph.graph_def.CopyFrom(layers.graph.proto)
    model.changed()
    fetched = {str(tensor): tensor for tensor in (*results, *copies, *ends.outputs.values())}
    feeds = {name: Tensor.parse(name) for name in whole}
    put_signature(model, DEFAULT_KEY, signature_def(model.graph, feeds, fetched))
    with contextlib.closing(open_runner(model)) as runner:
        before = runner.run(whole, tuple(map(str, results)), TIMEOUT)
        after = runner.run(whole, tuple(map(str, copies)), TIMEOUT)
        given = whole | {fed[key]: value for key, value in inputs.items()}
        values = runner.run(given, tuple(map(str, ends.outputs.values())), TIMEOUT)
    is_same = all(agreement.difference(*pair).same for pair in zip(before, after, strict=True))
    return Expected(
        dict(zip(ends.outputs, values, strict=True)),
        "the original's values at the same layers",
        "" if is_same and is_repeatable else "The original's own answers vary, so it cannot vouch for these.",
    )
