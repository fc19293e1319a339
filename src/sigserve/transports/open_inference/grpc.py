"""The Open Inference Protocol over gRPC."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from time import perf_counter

from google.protobuf.message import Message

from sigserve.codecs import arrays
from sigserve.codecs import open_inference as codec
from sigserve.codecs.arrays import Array
from sigserve.errors import InputError, SigserveError
from sigserve.protos import open_inference as messages
from sigserve.serving.caller import Caller
from sigserve.serving.life_cycle import Api, ModelRequest
from sigserve.serving.sequences.turns import in_sequence, refuse_misplaced
from sigserve.serving.service import Service
from sigserve.transports.grpc.methods import Offer, Role, Send, parsed, serialized, unary
from sigserve.transports.open_inference import calls
from sigserve.transports.open_inference.calls import target_of
from sigserve.transports.open_inference.statistics import statistics

_INFER = Api("Predict", "GRPC", "infer")
_TYPE_NUMBERS = {name: number for number, name in enumerate(codec.DATATYPES, 1)}
# By type, the field of InferTensorContents that holds its values.
_LISTS = {
    **dict.fromkeys(("int8", "int16", "int32"), "int_contents"),
    **dict.fromkeys(("uint8", "uint16", "uint32"), "uint_contents"),
    **{name: f"{name}_contents" for name in ("bool", "int64", "uint64")},
    "float32": "fp32_contents",
    "float64": "fp64_contents",
    "string": "bytes_contents",
}


class OpenInferenceGrpc:
    """The methods of GRPCInferenceService."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def methods(self) -> dict[str, Offer]:
        return {
            "ServerLive": unary(messages.ServerLiveRequest, self._server_live, Role.ANYONE),
            "ServerReady": unary(messages.ServerReadyRequest, self._server_ready, Role.ANYONE),
            "ServerMetadata": unary(messages.ServerMetadataRequest, self._server_metadata),
            "ModelReady": unary(messages.ModelReadyRequest, self._model_ready),
            "ModelMetadata": unary(messages.ModelMetadataRequest, self._model_metadata),
            "ModelConfig": unary(messages.ModelConfigRequest, self._model_config),
            "ModelInfer": Offer(self._infer),
            "ModelStatistics": unary(messages.ModelStatisticsRequest, self._statistics),
            "RepositoryIndex": unary(messages.RepositoryIndexRequest, self._index, Role.MANAGER),
            "RepositoryModelLoad": unary(messages.RepositoryModelLoadRequest, self._load, Role.MANAGER),
            "RepositoryModelUnload": unary(messages.RepositoryModelUnloadRequest, self._unload, Role.MANAGER),
        }

    async def _server_live(self, _: Message) -> Message:
        return messages.ServerLiveResponse(live=True)

    async def _server_ready(self, _: Message) -> Message:
        return messages.ServerReadyResponse(ready=calls.is_server_ready(self._service))

    async def _server_metadata(self, _: Message) -> Message:
        return messages.ServerMetadataResponse(**calls.SERVER)

    async def _model_ready(self, asked: messages.ModelReadyRequest) -> Message:
        is_ready = calls.is_model_ready(self._service, target_of(asked.name, asked.version))
        return messages.ModelReadyResponse(ready=is_ready)

    async def _model_metadata(self, asked: messages.ModelMetadataRequest) -> Message:
        metadata = calls.metadata(self._service, target_of(asked.name, asked.version))
        return messages.ModelMetadataResponse(**metadata)

    async def _model_config(self, asked: messages.ModelConfigRequest) -> Message:
        target = target_of(asked.name, asked.version)
        config = calls.configuration(self._service, target, _TYPE_NUMBERS.__getitem__)
        return messages.ModelConfigResponse(config=config)

    def _infer(self, data: bytes, timeout: float | None, caller: Caller | None) -> Awaitable[Message]:
        return self._inference(parsed(messages.ModelInferRequest, data), timeout, caller)

    async def stream(self, requests: AsyncIterator[bytes], send: Send, caller: Caller) -> None:
        """ModelStreamInfer answers its requests one after another. An error does not end it."""
        async for data in requests:
            message = parsed(messages.ModelInferRequest, data)
            response = messages.ModelStreamInferResponse(infer_response={"id": message.id})
            try:
                response.infer_response.CopyFrom(await self._inference(message, None, caller))
            except SigserveError as error:
                response.error_message = error.message.encode(errors="replace").decode()
            await send(serialized(response))

    def _inference(
        self, message: messages.ModelInferRequest, timeout: float | None, caller: Caller | None
    ) -> Awaitable[messages.ModelInferResponse]:
        target = target_of(message.model_name, message.model_version)
        request = ModelRequest(self._service, _INFER, target, timeout, perf_counter(), caller)
        return request.answer(functools.partial(_answer, message))

    async def _statistics(self, asked: messages.ModelStatisticsRequest) -> Message:
        return messages.ModelStatisticsResponse(**await statistics(self._service, asked.name, asked.version))

    async def _index(self, asked: messages.RepositoryIndexRequest) -> Message:
        return messages.RepositoryIndexResponse(models=await calls.index(self._service, asked.ready))

    async def _load(self, asked: messages.RepositoryModelLoadRequest) -> Message:
        await calls.load(self._service, asked.model_name, _parameters(asked.parameters))
        return messages.RepositoryModelLoadResponse()

    async def _unload(self, asked: messages.RepositoryModelUnloadRequest) -> Message:
        await calls.unload(self._service, asked.model_name)
        return messages.RepositoryModelUnloadResponse()


async def _answer(message: messages.ModelInferRequest, request: ModelRequest) -> messages.ModelInferResponse:
    for tensor in message.inputs:
        calls.require_supported(given := _parameters(tensor.parameters))
        refuse_misplaced(given)
    wanted = [(each.name, _parameters(each.parameters)) for each in message.outputs]
    for _, given in wanted:
        calls.require_supported(given, is_of_output=True)
        refuse_misplaced(given)
    parameters = _parameters(message.parameters)
    await calls.admit(request, str(parameters.get("signature_name") or ""))
    inputs = list(read_inputs(message))
    async with in_sequence(request, parameters, inputs):
        outputs = await calls.infer(request, inputs, wanted, parameters)
        return _response(message, str(request.lease().version), outputs)


def _response(
    message: messages.ModelInferRequest, version: str, outputs: Mapping[str, Array]
) -> messages.ModelInferResponse:
    response = messages.ModelInferResponse(
        model_name=message.model_name, model_version=version, id=message.id
    )
    for name, value in outputs.items():
        response.outputs.add(name=name, datatype=codec.datatype(arrays.dtype_of(value)), shape=value.shape)
        response.raw_output_contents.append(codec.to_raw(value))
    return response


def read_inputs(request: messages.ModelInferRequest) -> Iterator[tuple[str, Array]]:
    raws = request.raw_input_contents
    has_contents = any(each.HasField("contents") for each in request.inputs)
    if raws and (has_contents or len(raws) != len(request.inputs)):
        raise InputError(
            "raw_input_contents must have one entry for each input, and then none may have contents."
        )
    for index, each in enumerate(request.inputs):
        head = codec.header(each.name, each.datatype, list(each.shape))
        if raws:
            yield head.name, codec.from_raw(head, raws[index])
        elif head.dtype.name not in _LISTS:
            raise head.fault("can be sent only in raw_input_contents.")
        else:
            values = list(getattr(each.contents, _LISTS[head.dtype.name]))
            convert = codec.from_strings if head.dtype.kind == "string" else codec.from_values
            yield head.name, convert(head, values)


def _parameters(parameters: Mapping[str, Message]) -> dict[str, object]:
    values = {}
    for key, parameter in parameters.items():
        field = parameter.WhichOneof("parameter_choice")
        values[key] = getattr(parameter, field) if field else None
    return values
