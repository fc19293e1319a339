"""The calls of the Open Inference Protocol, as far as they are the same over REST and gRPC."""

from __future__ import annotations

import asyncio
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sigserve._version import __version__
from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.codecs.open_inference import datatype
from sigserve.errors import Code, InputError, SigserveError
from sigserve.model.model import version_number
from sigserve.model.signature import Signature, TensorSpec
from sigserve.serving.caller import SAMPLING_METADATA
from sigserve.serving.calls import advice
from sigserve.serving.life_cycle import ModelRequest, Target
from sigserve.serving.raw_input.served_recipe import CLASS_SCORES, ServedRecipe, signature_of
from sigserve.serving.service import Service
from sigserve.serving.versions.servable import Servable
from sigserve.text import did_you_mean, quoted
from sigserve.transports.open_inference import classification

PLATFORM = "tensorflow_savedmodel"
SERVER: dict[str, Any] = {
    "name": "sigserve",
    "version": __version__,
    "extensions": [
        "binary_tensor_data",
        "classification",
        "model_configuration",
        "model_repository",
        "sequence",
        "sequence(string_id)",
        "statistics",
    ],
}
# Each of these changes what an answer means, so none may be passed over.
_UNSUPPORTED = ("shared_memory_region",)
_STATES = {"AVAILABLE": "READY", "START": "LOADING", "END": "UNAVAILABLE"}


def target_of(name: str, version: str) -> Target:
    """An empty version is the latest, and one that is no number is a label."""
    number = version_number(version)
    if version and number is None:
        return Target(name, label=version)
    return Target(name, number)


def require_supported(parameters: Mapping[str, object], is_of_output: bool = False) -> None:
    if parameters.get(classification.PARAMETER) and not is_of_output:
        raise InputError('The parameter "classification" belongs to an output. Set it on the one to rank.')
    if found := [name for name in _UNSUPPORTED if parameters.get(name)]:
        raise InputError(
            f"The parameter {quoted(found)} belongs to an extension that this server lacks.",
            Code.UNIMPLEMENTED,
        )


async def admit(request: ModelRequest, signature_key: str) -> None:
    """Refuse a request before it is decoded, if its queue is full."""
    if request.service.dispatcher.crowded:
        await request.admit(signature_key or request.lease().default_key)


async def infer(
    request: ModelRequest,
    inputs: Sequence[tuple[str, Array]],
    asked: Sequence[tuple[str, Mapping[str, object]]],
    parameters: Mapping[str, object],
) -> dict[str, Array]:
    """The outputs that are asked for, each with its parameters, or else all."""
    wanted = [name for name, _ in asked]
    counts = {name: count for name, given in asked if (count := classification.asked_count(name, given))}
    require_supported(parameters)
    request.ask_for_draws(parameters)
    if request.caller and request.api.entrypoint == "GRPC":
        request.ask_for_draws(request.caller.texts(SAMPLING_METADATA))
    if counts and "samples" in request.draw_options:
        raise InputError('The parameter "classification" does not go with "samples". Leave one out.')
    named = dict(inputs)
    if len(named) < len(inputs) or len(set(wanted)) < len(wanted):
        raise InputError("The request names an input, or an output, twice.")
    servable = request.lease()
    key = str(parameters.get("signature_name") or "")
    called = _called(servable, key, named, is_ranked=bool(counts))
    if isinstance(called, Signature) and not (servable.hooks and servable.hooks.before):
        _require_types(called, named)
    outputs = await request.infer(called, named, bool(key))
    if unknown := [key for key in wanted if key not in outputs]:
        known = [name for name in outputs if name != CLASS_SCORES]
        raise InputError(
            f"There is no output {quoted(unknown)}. There are "
            f"{quoted(known)}.{did_you_mean(unknown[0], known)}"
        )
    answer = {name: outputs[name] for name in wanted or outputs}
    for name, count in counts.items():
        rank = functools.partial(classification.classified, servable, called, outputs, name, count)
        answer[name] = await request.service.codec_threads.encode(outputs.values(), rank)
    return answer


def _called(
    servable: Servable, key: str, inputs: Mapping[str, Array], is_ranked: bool
) -> Signature | ServedRecipe:
    has_strings = any(array.dtype.hasobject for array in inputs.values())
    recipe = servable.recipe_for(key, inputs.keys(), has_strings)
    if recipe is None:
        return _signature(servable, key)
    if not is_ranked or (servable.hooks and servable.hooks.after):
        return recipe
    return replace(recipe, gives_details=True)


def is_server_ready(service: Service) -> bool:
    """As the protocol defines it: every model is ready."""
    return service.is_ready() and not service.down()


def is_model_ready(service: Service, target: Target) -> bool:
    try:
        service.find(*target)
    except SigserveError:
        return False
    return not service.is_draining


def metadata(service: Service, target: Target, key: str = "") -> dict[str, Any]:
    servable = service.find(*target)
    signature = signature_of(servable.recipe_for(key, (), False) or _signature(servable, key))
    versions = service.manager.entries[target.name].available
    return {
        "name": target.name,
        "versions": list(map(str, sorted(versions))),
        "platform": PLATFORM,
        **_tensors(signature),
    }


def properties(service: Service, target: Target) -> dict[str, Any]:
    """The protocol describes one signature of a model, so the recipe's is a property, which is text."""
    signature = service.find(*target).routing.signature
    return {"properties": {signature.key: json.dumps(_tensors(signature))}} if signature else {}


def _tensors(signature: Signature) -> dict[str, object]:
    return {
        "inputs": [_describe(key, spec) for key, spec in signature.dense_inputs.items()],
        "outputs": [_describe(key, spec) for key, spec in signature.dense_outputs.items()],
    }


def configuration(service: Service, target: Target, spell_type: Callable[[str], object]) -> dict[str, object]:
    """Triton's model configuration. REST and gRPC spell its types differently."""
    described = metadata(service, target)
    config: dict[str, object] = {"name": target.name, "platform": PLATFORM}
    for side in ("input", "output"):
        config[side] = [
            {"name": each["name"], "data_type": spell_type(each["datatype"]), "dims": each["shape"]}
            for each in described[f"{side}s"]
        ]
    return config


async def index(service: Service, only_ready: bool) -> list[dict[str, str]]:
    entries = []
    for model in await service.overview():
        # A model with no version is listed too, with the reason.
        for each in model["versions"] or [{"version": "", "state": "END", "reason": model["reason"]}]:
            state = _STATES.get(each["state"], each["state"])
            reason = each["reason"]
            if each["state"] == "END" and not reason:
                reason = "unloaded"
            entries.append(
                {"name": model["name"], "version": str(each["version"]), "state": state, "reason": reason}
            )
    return [entry for entry in entries if entry["state"] == "READY" or not only_ready]


async def load(service: Service, name: str, parameters: Mapping[str, object]) -> None:
    place = parameters.get("base_path")
    if not name or parameters.keys() - {"base_path"} or not isinstance(place, str | None):
        raise InputError(
            'Loading takes the name of a model, and one parameter at most: "base_path", a string.'
        )
    # A caller that gives up must not leave the change half applied.
    await asyncio.shield(service.catalog.load(name, place))


async def unload(service: Service, name: str) -> None:
    await asyncio.shield(service.catalog.unload(name))


def _describe(key: str, spec: TensorSpec) -> dict[str, object]:
    shape = [-1] if spec.shape is None else list(spec.shape)
    return {"name": key, "datatype": datatype(spec.dtype), "shape": shape}


def _signature(servable: Servable, key: str) -> Signature:
    key = key or servable.default_key
    if (signature := servable.signature(key)) is None:
        raise InputError(
            f"There is no signature {quoted([key])}. {advice.on_signature(servable, key)} "
            'The request parameter "signature_name" chooses one.'
        )
    return signature


def _require_types(signature: Signature, inputs: Mapping[str, Array]) -> None:
    for key, spec in signature.dense_inputs.items():
        if key in inputs and (found := arrays.dtype_of(inputs[key])) is not spec.dtype:
            raise InputError(
                f"Input {quoted([key])} is {datatype(found)}, and the model takes {datatype(spec.dtype)}."
            )
