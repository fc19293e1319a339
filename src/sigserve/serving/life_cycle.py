"""The life cycle of a request, in whichever protocol it came: lease, hooks, recipe, run, log, count."""

from __future__ import annotations

import functools
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from time import perf_counter
from typing import NamedTuple, TypeVar

import numpy as np
from google.protobuf.message import Message

from sigserve.codecs import arrays, single_rows, values
from sigserve.codecs.arrays import Array
from sigserve.errors import Code, InputError, SigserveError
from sigserve.formats.server_config import RequestLogging
from sigserve.model.features import string_contents
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.probing.draws import OPTIONS, Sampling
from sigserve.serving.caller import Caller
from sigserve.serving.calls import advice, drawn
from sigserve.serving.raw_input import fitting
from sigserve.serving.raw_input.served_recipe import ServedRecipe
from sigserve.serving.rollouts.canary import Canary
from sigserve.serving.scheduling.batch_arrays import Feeds
from sigserve.serving.scheduling.jobs import Outcome
from sigserve.serving.scheduling.overload import Overloaded
from sigserve.serving.scheduling.threads import on_thread, with_deadline
from sigserve.serving.service import Service
from sigserve.serving.stages import Stages
from sigserve.serving.versions.loading import FilesReplaced
from sigserve.serving.versions.servable import Fetches, Servable
from sigserve.text import quoted

Answer = TypeVar("Answer")


class Api(NamedTuple):
    """What a kind of request is called in the request log and in the stock metrics."""

    name: str
    """Predict, Classify, Regress or MultiInference. Empty for a request that runs no model."""
    entrypoint: str
    """REST or GRPC."""
    metric_label: str | None
    """Its `API` in `request_latency`, which each protocol spells in its own way. None: it is not counted."""


class Target(NamedTuple):
    """The model that a request is for. With neither a version nor a label, that is its latest version."""

    name: str
    version: int | None = None
    label: str | None = None


class ModelRequest:
    """One request for a model, from its arrival until it is counted. Use it on the event loop only.

    A protocol passes its decoding and encoding to `answer`, which ends the request whatever happens. REST
    predictions cannot afford a task, so they take the same steps from callbacks, and call `end` or `fail`.
    """

    draw_options: Mapping[str, object] = {}
    """If there are any, the request must go through `infer`."""
    in_place_of_run: Callable[[Feeds, Fetches], Awaitable[list[Array]]] | None = None
    """Set during its turn in a sequence."""

    def __init__(
        self,
        service: Service,
        api: Api,
        target: Target,
        timeout: float | None,
        started: float,
        caller: Caller | None = None,
    ) -> None:
        self.service = service
        self.api = api
        self.target = target
        self.timeout = timeout
        self.caller = caller
        self.advise: Callable[[SigserveError], str] | None = None
        """Set by the decoder. It says how to mend the request, if that turns out to be at fault."""
        self._started = started
        self.stages = Stages()
        self._servable: Servable | None = None
        self.canary: Canary | None = None
        """Set with the lease, if a rollout has chosen the version."""

    def ask_for_draws(self, options: Mapping[str, object]) -> None:
        """Take `samples`, `quantiles` and `seed` from one of the places where a protocol has them."""
        given = {name: options[name] for name in OPTIONS if options.get(name) is not None}
        if given and self.api.name != "Predict":
            raise InputError(f"{self.api.name} does not take {quoted(given)}. Use Predict.")
        if clashing := [name for name, value in given.items() if self.draw_options.get(name, value) != value]:
            raise InputError(f"The request gives {quoted(clashing)} twice. Give it once.")
        if given:
            self.draw_options = {**self.draw_options, **given}

    def sampling(self) -> Sampling | None:
        return drawn.asked_for(self.service, self.lease(), self.draw_options) if self.draw_options else None

    async def answer(self, work: Callable[[ModelRequest], Awaitable[Answer]]) -> Answer:
        """What `work` returns. It is called again if the model's files were replaced before it could run."""
        code = Code.CANCELLED  # it stays so if the task is cancelled, which is no `Exception`
        try:
            while True:
                try:
                    answer = await work(self)
                except FilesReplaced as error:
                    await self.wait_for_new_files(error)
                else:
                    code = Code.OK
                    return answer
        except Exception as error:
            problem = advice.explained(error, self.advise)
            code = problem.code
            raise problem from None
        finally:
            self.end(code)

    def lease(self, for_many: bool = False) -> Servable:
        """The version that answers. It stays loaded until the request ends.

        Where this stands `for_many` requests and they are split, it is the version that most of them get.
        """
        if self._servable is None:
            self._servable = self.service.lease(*self.target)
            if self.service.canaries:
                self._servable = self._take_part_in_rollout(self._servable, for_many)
            if self.caller:
                self.caller.served = self._servable.name, self._servable.version
        return self._servable

    def _take_part_in_rollout(self, leased: Servable, for_many: bool) -> Servable:
        name, version, label = self.target
        if version is None and label is None and self.api.name:
            self.canary = self.service.canaries.get(name)
        if not (self.canary and self.canary.split):
            return leased
        chosen = self.canary.majority if for_many else self.canary.choose(self.caller)
        chosen.leases += 1
        leased.release()
        return chosen

    @property
    def may_stand_for_many(self) -> bool:
        """Whether a fast path may be made for the version that this request has."""
        return self.canary is None or self.canary.may_join(self.lease())

    async def admit(self, signature_key: str) -> None:
        """Refuse the request before it is decoded, if its queue is full."""
        try:
            self.service.dispatcher.require_room(self.lease(), signature_key or DEFAULT_KEY)
        except Overloaded:
            await self.service.refusals.wait_for_turn()
            raise

    def run(self, feeds: Feeds, fetches: Fetches) -> Awaitable[list[Array]]:
        """Run the graph on tensors, with no hooks."""
        if self.in_place_of_run:
            return self.in_place_of_run(feeds, fetches)
        running = self.service.run(self.lease(), self.api.name, feeds, fetches, self.timeout, self.stages)
        return self._shown_to_canary(running, feeds, fetches) if self.canary else running

    async def _shown_to_canary(
        self, running: Awaitable[list[Array]], feeds: Feeds, fetches: Fetches
    ) -> list[Array]:
        try:
            results = await running
        except InputError as error:
            self.show_to_canary(feeds, fetches, error)
            raise
        self.show_to_canary(feeds, fetches, results)
        return results

    def show_to_canary(self, feeds: Feeds, fetches: Fetches, outcome: Outcome, requests: int = 1) -> None:
        """For a protocol that has had the call run itself, in place of `run`."""
        if self.canary and isinstance(outcome, list):
            self.canary.ran(self.lease(), feeds, fetches, outcome, requests)
        elif self.canary and isinstance(outcome, InputError):
            self.canary.refused(self.lease(), feeds, fetches)

    async def infer(
        self, called: Signature | ServedRecipe, given: Mapping[str, Array], is_named: bool = True
    ) -> dict[str, Array]:
        """Run a signature or a recipe between the model's hooks. Values are converted where nothing is lost.

        `is_named` is whether the caller chose the recipe by its name, and so has said that a table is raw.
        """
        hooks, sampling = self.lease().hooks, self.sampling()
        inputs: Mapping[str, object] = given
        if hooks and hooks.before:
            inputs = await self._run_hook(functools.partial(hooks.preprocess, given))
            called = self._after_preprocess(called, inputs)
        if isinstance(called, Signature):
            outputs = await self._run_calls(called, [inputs])
        else:
            given = {key: _as_array(value) for key, value in inputs.items()}
            run = self._run_recipe_in_rollout if self.canary and not sampling else self._run_recipe
            outputs = await run(called, given, is_named)
        if hooks and hooks.after:
            return await self._run_hook(functools.partial(hooks.postprocess, outputs))
        return outputs

    def _after_preprocess(
        self, called: Signature | ServedRecipe, inputs: Mapping[str, object]
    ) -> Signature | ServedRecipe:
        """A hook may leave the rest to the recipe, by returning the recipe's inputs."""
        routing = self.lease().routing
        if not (isinstance(called, Signature) and called.key == DEFAULT_KEY and routing.signature):
            return called
        if not routing.signature.inputs.keys() <= inputs.keys():
            return called
        return routing.choose("", inputs.keys(), any(map(_holds_strings, inputs.values()))) or called

    async def _run_calls(
        self, signature: Signature, calls: Sequence[Mapping[str, object]]
    ) -> dict[str, Array]:
        sampling = self.sampling()
        if sampling is None:
            return single_rows.join_outputs([await self._run_signature(signature, call) for call in calls])
        fitted = [await self._fitted(signature, call) for call in calls]
        self.stages.submitted(fitted[0])
        outputs = await drawn.answer(self.service, self.lease(), signature, fitted, sampling, self.timeout)
        self.count_run()
        return outputs

    async def _fitted(self, signature: Signature, inputs: Mapping[str, object]) -> dict[str, Array]:
        contents = string_contents(self.lease().model, signature)
        fit = functools.partial(values.fit_inputs, signature, contents, inputs)
        return await self.service.codec_threads.decode(_bytes_to_convert(signature, inputs), fit)

    async def _run_signature(self, signature: Signature, inputs: Mapping[str, object]) -> dict[str, Array]:
        servable, fitted = self.lease(), await self._fitted(signature, inputs)
        feeds = {spec.tensor: fitted[key] for key, spec in signature.dense_inputs.items()}
        results = await self.run(feeds, servable.fetches[signature.key])
        return dict(zip(signature.dense_outputs, results, strict=True))

    async def _run_recipe_in_rollout(
        self, recipe: ServedRecipe, given: dict[str, Array], is_named: bool
    ) -> dict[str, Array]:
        """The other version gets the raw input, since its recipe may differ, and not this one's tensors."""
        canary, self.canary = self.canary, None
        assert canary
        try:
            outputs = await self._run_recipe(recipe, given, is_named)
        except InputError:
            canary.refused_recipe(self.lease(), recipe, given)
            raise
        finally:
            self.canary = canary
        canary.ran_recipe(self.lease(), recipe, given, outputs)
        return outputs

    async def _run_recipe(
        self, recipe: ServedRecipe, given: dict[str, Array], is_named: bool
    ) -> dict[str, Array]:
        """The model's call waits in the same queue as those of ready tensors, and is joined with them."""
        service, signature = self.service, recipe.pipeline.model_signature
        if service.dispatcher.crowded:
            await self.admit(signature.key)
        may_be_scaled = not (is_named or self.lease().routing.takes_all)
        most_elements = service.settings.limits.tensor_elements
        prepare = functools.partial(fitting.prepare, recipe, given, most_elements, may_be_scaled)
        if fitting.is_tiny(recipe, given):
            calls = prepare()
        else:
            preparing = service.codec_threads.beside_loop(fitting.memory_for(recipe, given), prepare)
            calls = await with_deadline(preparing, self.timeout)
        outputs = await self._run_calls(signature, calls)
        if "samples" in self.draw_options:  # they summarise the model's own outputs
            return outputs
        return await service.codec_threads.encode(outputs.values(), functools.partial(recipe.finish, outputs))

    def _run_hook(self, hook: Callable[[], Answer]) -> Awaitable[Answer]:
        servable = self.lease()
        return with_deadline(on_thread(servable.pool, servable, hook), self.timeout)

    async def wait_for_new_files(self, error: FilesReplaced) -> None:
        """Afterwards the request must be decoded anew, since the new files may have other signatures."""
        self.release()
        await self.service.manager.until_replaced(error, self.timeout)

    def logging_config(self) -> RequestLogging | None:
        source = self.service.manager.entries[self.target.name].source
        return source.config.logging if source else None

    def log(self, messages: Callable[..., tuple[Message, Message]], *arguments: object) -> None:
        """Log a sample of requests. Only for those does `messages` make the request and the response."""
        config = self.logging_config()
        if config and random.random() < config.sampling_rate and not (self.caller and self.caller.is_replay):
            self.service.request_log.add(config, self.lease(), self.api.name, *messages(*arguments))

    def release(self) -> None:
        if self._servable:
            self._servable.release()
        self._servable = self.advise = self.canary = None

    def end(self, code: Code) -> None:
        """Release the version and count the request. Call it once."""
        version = self._servable.version_text if self._servable else ""
        if self.canary and self._servable:
            self.canary.count(self._servable, code, perf_counter() - self._started)
        self.release()
        api, metrics, ended = self.api, self.service.metrics, perf_counter()
        if api.name and version and code is Code.OK:
            metrics.stages.count_answer(self.target.name, version, self.stages, self._started, ended)
        elif api.name and version:
            metrics.stages.count_failure(self.target.name, version, ended - self._started)
        if api.metric_label is None:
            return
        name = self.target.name
        if name not in self.service.manager.entries:
            name = ""  # callers choose names, and must not be able to add series without end
        if code is Code.OK:
            metrics.requests.add((name, "OK", version))
            microseconds = (ended - self._started) * 1e6
            metrics.request_latency.observe((name, api.metric_label, api.entrypoint, version), microseconds)
        else:
            metrics.requests.add((name, code.name, version))
            if api.name:
                metrics.failed_inferences.add((name,))

    def fail(self, error: Exception) -> SigserveError:
        """End the request. Returns the error to answer it with."""
        problem = advice.explained(error, self.advise)
        self.end(problem.code)
        return problem

    def count_run(self) -> None:
        """For a protocol that has submitted the call itself, in place of `run`."""
        assert self._servable
        self.service.metrics.observe_run(
            self.target.name, self._servable.version_text, self.api.name, self.stages.returned()
        )

    def count_together(
        self,
        arrivals: Sequence[float],
        rows: int,
        ran_at: float,
        ended: float,
        work: tuple[float, float, float],
    ) -> None:
        """In place of `end`, where this stands for several like requests that one run has answered.

        `work` has the seconds that it took to decode, run and encode them all.
        """
        assert self._servable
        name, version, metrics = self.target.name, self._servable.version_text, self.service.metrics
        metrics.requests.add((name, "OK", version), len(arrivals))
        metrics.observe_run(name, version, self.api.name, ended - ran_at, len(arrivals))
        latencies = len(arrivals) * ended - sum(arrivals)
        metrics.stages.count_batch(name, version, len(arrivals), rows, latencies, work)
        labels = (name, self.api.metric_label or "", self.api.entrypoint, version)
        metrics.request_latency.observe_each(labels, [(ended - arrival) * 1e6 for arrival in arrivals])
        if self.canary:
            self.canary.count(self._servable, Code.OK, ended - ran_at, len(arrivals))


def _bytes_to_convert(signature: Signature, inputs: Mapping[str, object]) -> int:
    """Numbers that have the signature's type are taken as they are."""
    size = 0
    for key, value in inputs.items():
        spec = signature.dense_inputs.get(key)
        if not spec or not isinstance(value, np.ndarray):
            continue
        if value.dtype.hasobject or arrays.dtype_of(value) is not spec.dtype:
            size += value.nbytes
    return size


def _holds_strings(value: object) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value.dtype.kind in "OSU" if isinstance(value, np.ndarray) else isinstance(value, str | bytes)


def _as_array(value: object) -> Array:
    """A hook may return lists."""
    return value if isinstance(value, np.ndarray) else np.array(value, object)
