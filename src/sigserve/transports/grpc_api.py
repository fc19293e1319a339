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

from sigserve.errors import Code, InputError, SigserveError
from sigserve.formats.server_config import model_configs
from sigserve.protos import serving
from sigserve.serving import advice
from sigserve.serving.example_calls import BUILDERS
from sigserve.serving.service import Service, signature_map

log = logging.getLogger("sigserve")
SERVICES = (serving.PREDICTION_SERVICE, serving.MODEL_SERVICE)
_LONGEST_ERROR = 1024
_USUAL_CLIENT_LIMIT = 4 * 2**20
_FARTHEST_DEADLINE = 1e7
_STATUS_CODES = {Code[status.name]: status for status in grpc.StatusCode}

Method = Callable[[Any, int, float | None], Awaitable[Any]]


class GrpcApi:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._has_warned_of_size = False

    def handlers(self) -> list[Any]:
        methods: dict[str, Method] = {api: functools.partial(self._infer, api) for api in BUILDERS}
        methods |= {
            "GetModelMetadata": self._metadata,
            "GetModelStatus": self._status,
            "HandleReloadConfigRequest": self._reload,
        }
        return [
            grpc.method_handlers_generic_handler(
                service.full_name,
                {
                    m.name: self._handler(methods[m.name], message_factory.GetMessageClass(m.input_type))
                    for m in service.methods
                    if m.name in methods
                },
            )
            for service in SERVICES
        ]

    def _handler(self, method: Method, request_type: Any) -> Any:
        async def handle(data: bytes, context: Any) -> bytes:
            try:
                try:
                    request = request_type.FromString(data)
                except DecodeError as error:
                    raise InputError(
                        f"The request is no valid {request_type.DESCRIPTOR.full_name}."
                    ) from error
                remaining = context.time_remaining()
                response = await method(
                    request,
                    len(data),
                    None if remaining is None or remaining > _FARTHEST_DEADLINE else remaining,
                )
                return self._serialized(response)
            except Exception as error:
                problem = advice.explained(error, None)
            text = problem.message.encode(errors="replace")
            context.set_code(_STATUS_CODES[problem.code])
            context.set_details(
                text[:_LONGEST_ERROR].decode(errors="ignore") + "...TRUNCATED" * (len(text) > _LONGEST_ERROR)
            )
            return b""

        return grpc.unary_unary_rpc_method_handler(handle)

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

    async def _infer(self, api: str, request: Any, size: int, timeout: float | None) -> Any:
        service, started, code = self._service, perf_counter(), Code.CANCELLED
        holder = (
            request
            if api != "MultiInference"
            else serving.PredictRequest(model_spec=request.tasks[0].model_spec if request.tasks else {})
        )
        servable = None
        try:
            servable = service.lease_for(holder)
            call = BUILDERS[api](servable, request, service.settings)
            results = service.run(servable, api, call, size, timeout)
            response = call.answer(results if isinstance(results, list) else await results)
            if config := service.sampled(servable.name):
                service.request_log.add(config, servable, api, request, response)
            if api == "MultiInference":
                examples = len(next(iter(call.feeds.values())))
                service.metrics.example_counts.observe((servable.name,), examples)
                service.metrics.example_total.add((servable.name,), examples)
            code = Code.OK
            return response
        except Exception as error:
            problem = advice.explained(
                error, functools.partial(advice.on_message, servable, api, request) if servable else None
            )
            code = problem.code
            raise problem from None
        finally:
            if servable:
                servable.release()
            if api != "MultiInference":
                service.count(holder.model_spec.name, api, "GRPC", code, started)

    async def _metadata(self, request: Any, size: int, timeout: float | None) -> Any:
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

    async def _status(self, request: Any, size: int, timeout: float | None) -> Any:
        if not request.HasField("model_spec"):
            raise InputError("Missing ModelSpec")
        spec = request.model_spec
        return self._service.status(spec.name, spec.version.value if spec.HasField("version") else None)

    async def _reload(self, request: Any, size: int, timeout: float | None) -> Any:
        if not self._service.settings.allows_reload:
            raise SigserveError(
                "This server listens beyond loopback, so callers may not choose what it loads.",
                Code.PERMISSION_DENIED,
            )
        if not request.config.HasField("model_config_list"):
            raise InputError(
                "ServerModelConfig type not supported by HandleReloadConfigRequest. "
                "Only ModelConfigList is currently supported"
            )
        metrics = self._service.metrics
        before = [metrics.total(name) for name in request.metric_names]
        # A caller that gives up must not leave the configuration half applied.
        await asyncio.shield(self._service.reload(model_configs(request.config)))
        response = serving.ReloadConfigResponse(status={})
        for name, earlier in zip(request.metric_names, before, strict=True):
            response.metric.add(name=name, int64_value_increase=metrics.total(name) - earlier)
        return response
