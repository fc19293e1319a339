"""Call a model in this process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from sigserve.api.run_routes import Router
from sigserve.codecs import composite, single_rows
from sigserve.codecs.arrays import Array
from sigserve.doctor.diagnosis import Diagnosis, announce
from sigserve.doctor.findings import Finding
from sigserve.doctor.overrides import Overrides
from sigserve.engines import runner
from sigserve.engines.open import open_runner, open_with_signatures
from sigserve.engines.remote.address import is_address
from sigserve.engines.remote.options import ClientOptions
from sigserve.errors import InputError, ModelError
from sigserve.formats.finding.locate import PathLike, locate
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.probing.draws import Distribution, Sampling, sampling_of
from sigserve.probing.feeds import fit_calls
from sigserve.recipes.raw_values import unwrapped
from sigserve.text import did_you_mean, quoted

if TYPE_CHECKING:
    from sigserve.serving.calls.hooks import Hooks

__all__ = ["Distribution", "LoadedModel", "load", "pick_signature", "run"]


class LoadedModel:
    """A model that was repaired in memory and is ready for calls. Get one from `load`."""

    def __init__(
        self, diagnosis: Diagnosis, router: Router | None = None, hooks: Hooks | None = None
    ) -> None:
        self._model = diagnosis.model
        self._router = router
        self._hooks = hooks
        self._runner = open_runner(self._model)
        self.findings: tuple[Finding, ...] = tuple(diagnosis.findings)

    def run(
        self, inputs: Any = None, *, signature: str | None = None, seed: int | None = None
    ) -> dict[str, Any]:
        """Outputs by key: arrays, nested lists for a ragged one, and a dict of parts for a sparse one.

        `inputs` maps keys to arrays or lists; with one input, it may be just the value. A tf.Example input
        takes dicts of features. With None, fitting inputs are made up. A photo, a text or a raw row goes
        through the model's recipe, which gives "labels" and "scores" if it knows the classes. With a `seed`,
        a random model makes the same draw each time.
        """
        sampling = sampling_of(seed=seed)
        if inputs is None and self._model.shares_state and pick_signature(self._model, signature).inputs:
            raise InputError(
                f"{self._model.location} has state, so made-up inputs would change the answers that its "
                "callers get. Nothing was sent. Give inputs."
            )
        if self._hooks and self._hooks.before:
            inputs = self._hooks.preprocess(_for_hook(inputs, pick_signature(self._model, None)))
        if route := self._router and self._router.route(inputs, signature):
            results: dict[str, Any] = route.pipeline.after(
                self._call(route.pipeline.model_signature, route.calls, sampling)
            )
        else:
            chosen = pick_signature(self._model, signature)
            outputs = self._call(chosen, fit_calls(self._model, chosen, inputs), sampling)
            if self._hooks and self._hooks.after:
                return self._hooks.postprocess(outputs)
            results = composite.gather(chosen.outputs, outputs, lambda array, key: array)
        return self._hooks.postprocess(results) if self._hooks and self._hooks.after else results

    def sample(
        self,
        inputs: Any = None,
        *,
        samples: int,
        quantiles: Sequence[float] | str | None = None,
        seed: int | None = None,
        signature: str | None = None,
    ) -> dict[str, Distribution]:
        """Draw `samples` times, and summarise each numeric output, before any steps after it."""
        sampling = sampling_of(samples, quantiles, seed)
        if sampling is None or not sampling.samples:
            raise InputError("`samples` takes the number of draws, such as 1000.")
        if self._hooks:
            raise InputError("--samples does not go with --hooks.")
        route = self._router and self._router.route(inputs, signature)
        chosen = route.pipeline.model_signature if route else pick_signature(self._model, signature)
        calls = route.calls if route else fit_calls(self._model, chosen, inputs)
        statistics = self._call(chosen, calls, sampling)
        keys = [name.removesuffix("_mean") for name in statistics if name.endswith("_mean")]
        return {key: sampling.distribution(statistics, key) for key in sorted(keys)}

    def _call(
        self, signature: Signature, calls: list[dict[str, Array]], sampling: Sampling | None
    ) -> dict[str, Array]:
        if sampling:
            from sigserve.engines.remote.draws import drawer_for

            return drawer_for(self._model, signature, self._runner, sampling).answer(calls)
        return single_rows.join_outputs([runner.call(self._runner, signature, inputs) for inputs in calls])

    def close(self) -> None:
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _for_hook(inputs: Any, signature: Signature) -> dict[str, Array]:
    """As the server gives them to `preprocess`: a value with no name takes that of the only input."""
    from sigserve.serving.calls.hooks import as_array

    if inputs is None:
        raise InputError("Inputs cannot be made up for a preprocess hook. Give some.")
    value = unwrapped(inputs, ())
    if not isinstance(value, Mapping):
        value = {next(iter(signature.inputs)) if len(signature.inputs) == 1 else "inputs": value}
    return {key: as_array(key, item) for key, item in value.items()}


def load_hooks(reference: str | None) -> Hooks | None:
    if reference is None:
        return None
    from sigserve.serving.calls.hooks import Hooks

    return Hooks(reference)


def pick_signature(model: Model, key: str | None) -> Signature:
    key = key or DEFAULT_KEY
    if key not in model.signatures:
        hint = did_you_mean(key, model.signatures) if key != DEFAULT_KEY else " Choose one with --signature."
        raise InputError(
            f"{model.location} has no signature {quoted([key])}. It has {quoted(model.signatures, 20)}.{hint}"
        )
    if key in model.broken_signatures:
        raise ModelError(f"Signature {quoted([key])} cannot be run: {model.broken_signatures[key]}")
    return model.signatures[key]


def open_for_calls(
    path: PathLike, overrides: Overrides, client: ClientOptions | None
) -> tuple[Diagnosis, Router]:
    """A model's files, or a server's address."""
    if not is_address(path):
        diagnosis = open_with_signatures(locate(path), overrides)
        return diagnosis, Router(diagnosis.model, overrides)
    from sigserve.api.served_routes import ServedRouter
    from sigserve.engines.remote.served import open_served, require_known_outputs

    model = open_served(str(path), overrides, client)
    require_known_outputs(model)
    recipe = model.recipe_for(overrides)
    return Diagnosis(model, []), ServedRouter(model, overrides, recipe) if recipe else Router(
        model, overrides
    )


def load(
    path: PathLike,
    overrides: Overrides | None = None,
    *,
    hooks: str | None = None,
    client: ClientOptions | None = None,
) -> LoadedModel:
    """Repair a model in memory and load it. Repairs are logged as warnings to the logger `sigserve`.

    `hooks` is a module or a .py file with `preprocess` and `postprocess` functions, which go around a call.
    If `path` is a server's address, calls go to that server, as `client` says.
    """
    diagnosis, router = open_for_calls(path, overrides or Overrides(), client)
    announce(diagnosis.findings)
    return LoadedModel(diagnosis, router, load_hooks(hooks))


def run(
    path: PathLike,
    inputs: Any = None,
    overrides: Overrides | None = None,
    *,
    hooks: str | None = None,
    client: ClientOptions | None = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """Load a model, call its default signature once, and close it. See `LoadedModel.run`."""
    with load(path, overrides, hooks=hooks, client=client) as model:
        return model.run(inputs, seed=seed)
