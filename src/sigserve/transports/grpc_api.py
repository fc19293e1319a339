"""The stock gRPC services, on grpcio."""

from __future__ import annotations

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.message import DecodeError

from sigserve.codecs import predict_wire
from sigserve.errors import Code, InputError
from sigserve.formats.server_config import model_configs
from sigserve.protos import serving
from sigserve.serving import advice, calls, hooked
from sigserve.serving.example_calls import BUILDERS
from sigserve.serving.service import Service, signature_map
from sigserve.transports import request_ids
from sigserve.transports.listening import Listening

log = logging.getLogger("sigserve")
SERVICES = (serving.PREDICTION_SERVICE, serving.MODEL_SERVICE)
_REQUESTS = {
    method.name: message_factory.GetMessageClass(method.input_type)
    for service in SERVICES
    for method in service.methods
}
_LONGEST_ERROR = 1024
_USUAL_CLIENT_LIMIT = 4 * 2**20
_FARTHEST_DEADLINE = 1e7
_STATUS_CODES = {Code[status.name]: status for status in grpc.StatusCode}

Method = Callable[[bytes, float | None], Awaitable[Any]]
"""It takes the request as it arrived, and the seconds until its deadline."""
Admission = Callable[[bytes | None], None]


def parsed(request_type: Any, data: bytes) -> Any:
    try:
        return request_type.FromString(data)
    except DecodeError as error:
        raise InputError(f"The request is no valid {request_type.DESCRIPTOR.full_name}.") from error


class GrpcApi:
    def __init__(self, service: Service, listening: Listening) -> None:
        self._service, self._access, self._logs_requests = service, listening.access, listening.logs_requests
        self._has_warned_of_size = False

    def handlers(self) -> list[Any]:
        access = self._access
        caller = access.admit_caller if access.tokens else None
        methods: dict[str, tuple[Method, Admission | None]] = {
            **{api: (functools.partial(self._infer, api), caller) for api in BUILDERS},
            "GetModelMetadata": (self._metadata, caller),
            "GetModelStatus": (self._status, caller),
            "HandleReloadConfigRequest": (
                self._reload,
                functools.partial(access.admit_manager, is_reload=True),
            ),
        }
        return [
            grpc.method_handlers_generic_handler(
                service.full_name,
                {
                    m.name: self.handler(m.name, *methods[m.name])
                    for m in service.methods
                    if m.name in methods
                },
            )
            for service in SERVICES
        ]

    def handler(self, name: str, method: Method, admit: Admission | None) -> Any:
        async def handle(data: bytes, context: Any) -> bytes:
            try:
                if admit:
                    admit(_metadata_value(context, "authorization"))
                remaining = context.time_remaining()
                timeout = None if remaining is None or remaining > _FARTHEST_DEADLINE else remaining
                return self._serialized(await method(data, timeout))
            except Exception as error:
                problem = advice.explained(error, None)
            text = problem.message.encode(errors="replace")
            context.set_code(_STATUS_CODES[problem.code])
            context.set_details(
                text[:_LONGEST_ERROR].decode(errors="ignore") + "...TRUNCATED" * (len(text) > _LONGEST_ERROR)
            )
            return b""

        async def handle_and_log(data: bytes, context: Any) -> bytes:
            started, status = perf_counter(), Code.CANCELLED.name
            request_id = request_ids.chosen(_metadata_value(context, request_ids.HEADER))
            context.set_trailing_metadata(((request_ids.HEADER, request_id),))
            try:
                answer = await handle(data, context)
                status = getattr(context.code(), "name", Code.OK.name)
                return answer
            finally:
                request_ids.record(request_id, "grpc", name, status, perf_counter() - started)

        return grpc.unary_unary_rpc_method_handler(handle_and_log if self._logs_requests else handle)

    def _serialized(self, response: Any) -> bytes:
        data: bytes = response.SerializeToString()
        if len(data) > _USUAL_CLIENT_LIMIT and not self._has_warned_of_size:
            self._has_warned_of_size = True
            log.warning(
                "A gRPC response has %d bytes. A client that reports 'Received message larger than max' "
                "needs the channel option ('grpc.max_receive_message_length', -1).",
                len(data),
            )
        return data

    async def _infer(self, api: str, data: bytes, timeout: float | None) -> Any:
        service, started, code = self._service, perf_counter(), Code.CANCELLED
        try:
            request, contents = (
                predict_wire.parse(data) if api == "Predict" else (parsed(_REQUESTS[api], data), {})
            )
        except DecodeError:
            request, contents = parsed(serving.PredictRequest, data), {}
        holder = (
            request
            if api != "MultiInference"
            else serving.PredictRequest(model_spec=request.tasks[0].model_spec if request.tasks else {})
        )
        servable = None
        try:
            servable = service.lease_for(holder)
            if servable.hooks:
                hooked.require_none(servable, api)
                response = await hooked.on_message(service, servable, request, contents, timeout)
                code = Code.OK
                return response
            if contents:
                call = calls.predict(servable, request, service.settings, contents)
            else:
                call = BUILDERS[api](servable, request, service.settings)
            response = call.answer(await service.run(servable, api, call.feeds, call.fetches, timeout))
            if config := service.sampled(servable.name):
                whole = parsed(serving.PredictRequest, data) if contents else request
                service.request_log.add(config, servable, api, whole, response)
            if api == "MultiInference":
                examples = len(next(iter(call.feeds.values())))
                service.metrics.example_counts.observe((servable.name,), examples)
                service.metrics.example_total.add((servable.name,), examples)
            code = Code.OK
            return response
        except Exception as error:
            advise = (
                functools.partial(advice.on_message, servable, api, request)
                if servable and not servable.hooks
                else None
            )
            problem = advice.explained(error, advise)
            code = problem.code
            raise problem from None
        finally:
            if servable:
                servable.release()
            if api != "MultiInference":
                service.count(holder.model_spec.name, api, "GRPC", code, started)

    async def _metadata(self, data: bytes, timeout: float | None) -> Any:
        request = parsed(_REQUESTS["GetModelMetadata"], data)
        if not request.metadata_field:
            raise InputError("GetModelMetadataRequest must specify at least one metadata_field")
        for field in request.metadata_field:
            if field != "signature_def":
                raise InputError(f"Metadata field {field} is not supported")
        servable = self._service.lease_for(request)
        servable.release()  # nothing below waits
        response = serving.GetModelMetadataResponse(model_spec=servable.spec())
        response.metadata["signature_def"].Pack(signature_map(servable))
        return response

    async def _status(self, data: bytes, timeout: float | None) -> Any:
        request = parsed(_REQUESTS["GetModelStatus"], data)
        if not request.HasField("model_spec"):
            raise InputError("Missing ModelSpec")
        spec = request.model_spec
        return await self._service.status(spec.name, spec.version.value if spec.HasField("version") else None)

    async def _reload(self, data: bytes, timeout: float | None) -> Any:
        request = parsed(_REQUESTS["HandleReloadConfigRequest"], data)
        if not request.config.HasField("model_config_list"):
            raise InputError(
                "ServerModelConfig type not supported by HandleReloadConfigRequest. "
                "Only ModelConfigList is currently supported"
            )
        before = await self._service.all_metrics()
        # A caller that gives up must not leave the configuration half applied.
        await asyncio.shield(self._service.catalog.reload(model_configs(request.config)))
        response, after = serving.ReloadConfigResponse(status={}), await self._service.all_metrics()
        for name in request.metric_names:
            response.metric.add(name=name, int64_value_increase=after.total(name) - before.total(name))
        return response


def _metadata_value(context: Any, key: str) -> bytes | None:
    return next((value.encode() for name, value in context.invocation_metadata() or () if name == key), None)
