"""Samples and seeds for a served model. A sigserve server draws by itself; any other gets a call a draw."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sigserve.codecs import single_rows
from sigserve.codecs.arrays import Array
from sigserve.engines.drawing.drawer import Drawer, Inputs, Position
from sigserve.engines.remote.served import ServedModel, ServedRunner
from sigserve.engines.runner import Runner
from sigserve.errors import Code, InputError
from sigserve.model import dtypes
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature, TensorSpec
from sigserve.probing.draws import Sampling, summarised_keys
from sigserve.recipes.choices import RECIPE_KEY

_STATISTIC = TensorSpec("", dtypes.BY_NAME["float64"], None)


def drawer_for(model: Model, signature: Signature, engine: Runner, sampling: Sampling) -> Drawer | OnServer:
    if not isinstance(model, ServedModel):
        return Drawer(model, signature, engine, sampling)
    profile = model.connection.profile
    if profile.has_state:
        why = "the model has state, which each draw would change for all callers"
    elif profile.makes_draws:
        return OnServer(model, signature, sampling)
    elif sampling.seed is not None:
        why = "only a sigserve server follows a seed"
    elif signature.key == RECIPE_KEY:
        why = "its recipe gives results, and not the model's own outputs"
    else:
        return Drawer(model, signature, ServedRunner(model.pinned()), sampling)
    raise InputError(f"{model.location} cannot make these draws: {why}.", Code.FAILED_PRECONDITION)


class OnServer:
    """Sends `samples`, `quantiles` and `seed` with each call."""

    def __init__(self, model: ServedModel, signature: Signature, sampling: Sampling) -> None:
        self._connection, self._sampling = model.connection, sampling
        self._signature = model.as_served[model.keys[signature.key]]
        self._options = {} if sampling.seed is None else {"seed": str(sampling.seed)}
        if sampling.samples:
            self._options["samples"] = str(sampling.samples)
            self._options["quantiles"] = ",".join(map(repr, sampling.quantiles))
            is_wrapped = signature.key == RECIPE_KEY and RECIPE_KEY not in self._connection.model.signatures
            drawn = model.as_served[DEFAULT_KEY] if is_wrapped else signature
            names = [f"{key}_{suffix}" for key in summarised_keys(drawn) for suffix in sampling.suffixes]
            self._signature = replace(self._signature, outputs=dict.fromkeys(names, _STATISTIC))

    def answer(self, calls: Sequence[Inputs]) -> dict[str, Array]:
        if len(calls) > 1 and self._sampling.seed is not None:
            raise InputError("The served model takes one row at a time, so with a seed, give one row.")
        answers = [self._connection.call(self._signature, inputs, self._options) for inputs in calls]
        return single_rows.join_outputs(answers)

    def answer_at(self, inputs: Inputs, position: Position) -> dict[str, Array]:
        options = self._options
        if self._sampling.seed is not None:
            options = {**options, "seed_position": f"{position[0]},{position[1]}"}
        return self._connection.call(self._signature, inputs, options)
