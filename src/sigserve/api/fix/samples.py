"""`fix --samples`: add the signature of statistics to a written model, and prove it in stock TensorFlow."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.codecs.files.request_files import Request
from sigserve.engines import runner
from sigserve.engines.drawing import baking
from sigserve.engines.drawing.programs import programs_of
from sigserve.errors import InputError, ModelError
from sigserve.formats import saved_model
from sigserve.formats.finding.locate import locate
from sigserve.formats.read import read_model
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.probing import agreement
from sigserve.probing.draws import Sampling, summarised_keys
from sigserve.probing.feeds import fit_calls, made_up
from sigserve.protos.core import SavedModel
from sigserve.proving import stock_loader
from sigserve.proving.proof import Proof
from sigserve.text import quoted


def require_bakeable(model: Model) -> None:
    signature = model.signatures[DEFAULT_KEY]
    programs = programs_of(model, signature)
    if programs.is_steady:
        why = "the model draws no random numbers"
    elif programs.changes_state:
        why = "each call changes the model's state"
    elif not summarised_keys(signature):
        why = "the model has no dense numeric output to summarise"
    elif baking.KEY in model.signatures and not baking.is_baked(model):
        why = f"the model has a signature {quoted([baking.KEY])} of its own"
    else:
        return
    raise InputError(f"--samples cannot be baked in, since {why}. Leave it out.")


def write_samples(folder: Path, sampling: Sampling, requests: Sequence[Request]) -> Proof:
    """Add the signature to the SavedModel in `folder`, or raise ModelError."""
    assert sampling.samples
    model = read_model(locate(folder))
    # No function of the object graph can stand for the new signature. Without one, `tf.saved_model.load`
    # goes by the SignatureDefs.
    model.meta_graph.ClearField("object_graph_def")
    for name in ("fingerprint.pb", "keras_metadata.pb"):
        (folder / name).unlink(missing_ok=True)
    signature, problem = model.signatures[DEFAULT_KEY], ""
    own = [request for request in requests if request.signature in (None, DEFAULT_KEY)]
    inputs = fit_calls(model, signature, own[0].body)[0] if own else made_up(model, signature, seed=0)
    for method in baking.methods_for(model, signature, sampling.samples):
        baking.remove(model)
        try:
            stacks = baking.add_signature(model, signature, sampling, method)
            proto = SavedModel(saved_model_schema_version=1, meta_graphs=[model.meta_graph])
            (folder / saved_model.BINARY_NAME).write_bytes(proto.SerializeToString(deterministic=True))
            with contextlib.closing(stock_loader.StockRunner(folder)) as written:
                _Trial(written, signature, model.signatures[baking.KEY], stacks, inputs).run(sampling)
        except (InputError, ModelError) as error:
            problem = error.message.rstrip(".")
        else:
            detail = (
                f"its statistics are NumPy's of its {sampling.samples:,} draws, which have the mean and "
                f"spread of {agreement.DRAWS} calls of {quoted([DEFAULT_KEY])}."
            )
            return Proof(signature=baking.KEY, result="same", detail=detail)
    raise ModelError(
        f"--samples cannot be baked in, so nothing was kept: {problem}. If the model needs real inputs, give "
        "--request. `sigserve serve` takes `samples` in a request, with nothing baked in."
    )


class _Trial:
    """Holds the baked statistics to NumPy's, and their draws to those of the model's own signature."""

    def __init__(
        self,
        written: runner.Runner,
        own: Signature,
        baked: Signature,
        stacks: Mapping[str, str],
        inputs: Mapping[str, Array],
    ) -> None:
        self._written, self._own, self._baked, self._stacks, self._inputs = (
            written,
            own,
            baked,
            stacks,
            inputs,
        )

    def run(self, sampling: Sampling) -> None:
        statistics, stacks = self._call()
        expected = sampling.statistics({key: arrays.plain(x).astype(np.float64) for key, x in stacks.items()})
        for name, difference in agreement.differences(expected, statistics).items():
            if not difference.same:
                raise ModelError(f"{quoted([name])} is not that of its draws")
        # With few samples in a call, it takes several calls to have enough draws.
        calls = [stacks, *(self._call()[1] for _ in range((agreement.DRAWS - 1) // (sampling.samples or 1)))]
        singles = [runner.call(self._written, self._own, self._inputs) for _ in range(agreement.DRAWS)]
        for key in stacks:
            drawn = ({key: np.asarray(draw)} for call in calls for draw in call[key])
            if not agreement.in_distribution(iter(singles).__next__, drawn.__next__, key).same:
                raise ModelError(f"the draws of {quoted([key])} have another mean or spread than the model's")

    def _call(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """The statistics, and the draws that they are of."""
        feeds = {self._baked.inputs[key].tensor: value for key, value in self._inputs.items()}
        named = {key: spec.tensor for key, spec in self._baked.outputs.items()}
        results = iter(self._written.run(feeds, (*named.values(), *self._stacks.values())))
        return {key: next(results) for key in named}, {key: next(results) for key in self._stacks}
