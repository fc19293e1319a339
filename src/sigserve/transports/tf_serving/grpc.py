"""TensorFlow Serving's PredictionService and ModelService."""

from __future__ import annotations

import asyncio
import functools
import json
from collections.abc import Awaitable
from time import perf_counter

from google.protobuf.message import DecodeError, Message
from google.protobuf.wrappers_pb2 import BoolValue, StringValue

from sigserve.analysis import purity
from sigserve.codecs import predict_wire
from sigserve.errors import InputError
from sigserve.formats.server_config import model_configs
from sigserve.protos import serving
from sigserve.serving.caller import SAMPLING_METADATA, Caller
from sigserve.serving.calls import advice, hooked, predict_calls
from sigserve.serving.calls.example_calls import BUILDERS
from sigserve.serving.life_cycle import Api, ModelRequest, Target
from sigserve.serving.profile import profile_of
from sigserve.serving.service import Service, signature_map
from sigserve.transports.grpc.methods import Offer, Role, parsed, unary
from sigserve.transports.tf_serving.grpc_fast_path import FastPaths

_PREDICT = Api("Predict", "GRPC", "Predict")
_MULTI_INFERENCE = Api("MultiInference", "GRPC", None)
_ExampleRequest = serving.ClassificationRequest | serving.RegressionRequest | serving.MultiInferenceRequest


class GrpcApi:
    """The methods of both services."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._fast_paths = FastPaths()

    def prediction_methods(self) -> dict[str, Offer]:
        def on_examples(api: Api, message_type: type[_ExampleRequest]) -> Offer:
            return Offer(functools.partial(self._on_examples, api, message_type))

        return {
            "Predict": Offer(self._predict, fast_path=self._fast_paths.take),
            "Classify": on_examples(Api("Classify", "GRPC", "Classify"), serving.ClassificationRequest),
            "Regress": on_examples(Api("Regress", "GRPC", "Regress"), serving.RegressionRequest),
            "MultiInference": on_examples(_MULTI_INFERENCE, serving.MultiInferenceRequest),
            "GetModelMetadata": unary(serving.GetModelMetadataRequest, self._metadata),
        }

    def model_methods(self) -> dict[str, Offer]:
        return {
            "GetModelStatus": unary(serving.GetModelStatusRequest, self._status),
            "HandleReloadConfigRequest": unary(serving.ReloadConfigRequest, self._reload, Role.RELOADER),
        }

    def _predict(self, data: bytes, timeout: float | None, caller: Caller | None) -> Awaitable[Message]:
        started = perf_counter()
        try:
            message, contents = predict_wire.parse(data)
        except DecodeError:
            message, contents = parsed(serving.PredictRequest, data), {}

        async def work(request: ModelRequest) -> Message:
            _require_model_spec(message)
            servable = request.lease()
            if self._service.dispatcher.crowded:
                await request.admit(message.model_spec.signature_name)
            if caller:
                request.ask_for_draws(caller.texts(SAMPLING_METADATA))
            if request.draw_options or servable.hooks or hooked.recipe_for(servable, message):
                return await hooked.on_message(request, message, contents)
            request.advise = functools.partial(advice.on_predict, servable, message)
            call = predict_calls.predict(servable, message, self._service.settings, contents)
            response = call.answer(await request.run(call.feeds, call.fetches))
            # The log needs the contents that were kept out of the message.
            request.log(lambda: (parsed(serving.PredictRequest, data) if contents else message, response))
            self._fast_paths.consider(request, data, message, call)
            return response

        request = ModelRequest(self._service, _PREDICT, _target(message.model_spec), timeout, started, caller)
        return request.answer(work)

    def _on_examples(
        self,
        api: Api,
        message_type: type[_ExampleRequest],
        data: bytes,
        timeout: float | None,
        caller: Caller | None,
    ) -> Awaitable[Message]:
        started = perf_counter()
        message = parsed(message_type, data)
        if isinstance(message, serving.MultiInferenceRequest):
            spec = message.tasks[0].model_spec if message.tasks else serving.ModelSpec()
        else:
            spec = message.model_spec
        work = functools.partial(self._run_examples, message, spec.signature_name)
        return ModelRequest(self._service, api, _target(spec), timeout, started, caller).answer(work)

    async def _run_examples(self, message: Message, signature_key: str, request: ModelRequest) -> Message:
        if request.api is not _MULTI_INFERENCE:
            _require_model_spec(message)
        servable, api = request.lease(), request.api.name
        if self._service.dispatcher.crowded:
            await request.admit(signature_key)
        if request.caller:
            request.ask_for_draws(request.caller.texts(SAMPLING_METADATA))
        hooked.require_none(servable, api)
        request.advise = functools.partial(advice.on_examples, servable, api, signature_key)
        call = BUILDERS[api](servable, message, self._service.settings)
        response = call.answer(await request.run(call.feeds, call.fetches))
        request.log(lambda: (message, response))
        if request.api is _MULTI_INFERENCE:
            self._service.metrics.observe_examples(servable.name, len(next(iter(call.feeds.values()))))
        return response

    async def _metadata(self, message: serving.GetModelMetadataRequest) -> Message:
        if not message.metadata_field:
            raise InputError("GetModelMetadataRequest must specify at least one metadata_field")
        for field in message.metadata_field:
            if field not in ("signature_def", "has_state", "sigserve"):
                raise InputError(f"Metadata field {field} is not supported")
        _require_model_spec(message)
        servable = self._service.find(*_target(message.model_spec))
        response = serving.GetModelMetadataResponse(model_spec=servable.spec())
        if "signature_def" in message.metadata_field:
            response.metadata["signature_def"].Pack(signature_map(servable))
        if "has_state" in message.metadata_field:  # ours, for `sigserve compare`
            response.metadata["has_state"].Pack(BoolValue(value=purity.holds_state(servable.model)))
        if "sigserve" in message.metadata_field:
            response.metadata["sigserve"].Pack(StringValue(value=json.dumps(await profile_of(servable))))
        return response

    async def _status(self, message: serving.GetModelStatusRequest) -> Message:
        _require_model_spec(message)
        target = _target(message.model_spec)
        return await self._service.status(target.name, target.version)

    async def _reload(self, message: serving.ReloadConfigRequest) -> Message:
        if not message.config.HasField("model_config_list"):
            raise InputError(
                "ServerModelConfig type not supported by HandleReloadConfigRequest. "
                "Only ModelConfigList is currently supported"
            )
        before = await self._service.all_metrics()
        # A caller that gives up must not leave the configuration half applied.
        async with self._service.catalog.reloading("HandleReloadConfigRequest"):
            await asyncio.shield(self._service.catalog.reload(model_configs(message.config)))
        after = await self._service.all_metrics()
        response = serving.ReloadConfigResponse(status={})
        for name in message.metric_names:
            response.metric.add(name=name, int64_value_increase=after.total(name) - before.total(name))
        return response


def _require_model_spec(message: Message) -> None:
    if not message.HasField("model_spec"):
        raise InputError("Missing ModelSpec")


def _target(spec: serving.ModelSpec) -> Target:
    version = spec.version.value if spec.HasField("version") else None
    label = spec.version_label if spec.HasField("version_label") else None
    return Target(spec.name, version, label)
