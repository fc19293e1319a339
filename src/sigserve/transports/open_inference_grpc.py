"""The Open Inference Protocol over gRPC."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from sigserve.codecs import arrays
from sigserve.codecs import open_inference as codec
from sigserve.codecs.arrays import Array
from sigserve.errors import InputError
from sigserve.protos.open_inference import MESSAGES
from sigserve.serving.service import Service
from sigserve.transports.grpc_methods import Method, Offer, Role, parsed
from sigserve.transports.open_inference import PLATFORM, SERVER, OpenInference, Target, require_supported

_LISTS = {
    **dict.fromkeys(("int8", "int16", "int32"), "int32s"),
    **dict.fromkeys(("uint8", "uint16", "uint32"), "uint32s"),
    **{name: f"{name}s" for name in ("bool", "int64", "uint64")},
    "float32": "floats",
    "float64": "doubles",
    "string": "bytess",
}


def offers(service: Service) -> dict[str, Offer]:
    api = OpenInference(service)

    def answering(message: str, fields: Any) -> Method:
        async def method(data: bytes, timeout: float | None) -> Any:
            request = parsed(MESSAGES["ModelName"], data)
            return MESSAGES[message](**fields(Target(request.name, request.version)))

        return method

    async def infer(data: bytes, timeout: float | None) -> Any:
        request = parsed(MESSAGES["InferRequest"], data)
        with api.counted(request.model_name, "GRPC"):
            for each in (*request.inputs, *request.outputs):
                require_supported(_parameters(each.parameters))
            target, wanted = (
                Target(request.model_name, request.model_version),
                [each.name for each in request.outputs],
            )
            inputs, parameters = list(read_inputs(request)), _parameters(request.parameters)
            version, outputs = await api.infer(target, inputs, wanted, parameters, timeout)
            response = MESSAGES["InferResponse"](
                model_name=target.name, model_version=str(version), id=request.id
            )
            for name, value in outputs.items():
                response.outputs.add(
                    name=name, datatype=codec.datatype(arrays.dtype_of(value)), shape=value.shape
                )
                response.raw.append(codec.to_raw(value))
            return response

    async def index(data: bytes, timeout: float | None) -> Any:
        return MESSAGES["Index"](models=await api.index(parsed(MESSAGES["IndexRequest"], data).ready))

    async def load(data: bytes, timeout: float | None) -> Any:
        request = parsed(MESSAGES["LoadRequest"], data)
        await asyncio.shield(api.load(request.model_name, _parameters(request.parameters)))
        return MESSAGES["Truth"]()

    async def unload(data: bytes, timeout: float | None) -> Any:
        await asyncio.shield(api.unload(parsed(MESSAGES["LoadRequest"], data).model_name))
        return MESSAGES["Truth"]()

    return {
        "ServerLive": Offer(answering("Truth", lambda _: {"value": True}), Role.ANYONE),
        "ServerReady": Offer(answering("Truth", lambda _: {"value": api.is_server_ready()}), Role.ANYONE),
        "ServerMetadata": Offer(answering("ServerMetadata", lambda _: SERVER)),
        "ModelReady": Offer(answering("Truth", lambda target: {"value": api.is_model_ready(target)})),
        "ModelMetadata": Offer(answering("ModelMetadata", api.metadata)),
        "ModelConfig": Offer(
            answering("ConfigResponse", lambda target: _configuration(api.metadata(target)))
        ),
        "ModelInfer": Offer(infer),
        "RepositoryIndex": Offer(index, Role.MANAGER),
        "RepositoryModelLoad": Offer(load, Role.MANAGER),
        "RepositoryModelUnload": Offer(unload, Role.MANAGER),
    }


def read_inputs(request: Any) -> Iterator[tuple[str, Array]]:
    if request.raw and (
        len(request.raw) != len(request.inputs) or any(each.HasField("contents") for each in request.inputs)
    ):
        raise InputError(
            "raw_input_contents must have one entry for each input, and then none may have contents."
        )
    for index, each in enumerate(request.inputs):
        head = codec.header(each.name, each.datatype, list(each.shape))
        if request.raw:
            yield head.name, codec.from_raw(head, request.raw[index])
        elif head.dtype.name not in _LISTS:
            raise head.fault("can be sent only in raw_input_contents.")
        else:
            values = list(getattr(each.contents, _LISTS[head.dtype.name]))
            yield (
                head.name,
                (codec.from_strings if head.dtype.kind == "string" else codec.from_values)(head, values),
            )


def _parameters(entries: Iterable[Any]) -> dict[str, Any]:
    return {entry.key: entry.value.text or entry.value.number or entry.value.flag for entry in entries}


def _configuration(metadata: dict[str, Any]) -> dict[str, Any]:
    numbers = {name: number for number, name in enumerate(codec.DATATYPES, 1)}
    sides = {
        side: [
            {"name": each["name"], "data_type": numbers[each["datatype"]], "dims": each["shape"]}
            for each in metadata[f"{side}s"]
        ]
        for side in ("input", "output")
    }
    return {"config": {"name": metadata["name"], "platform": PLATFORM, **sides}}
