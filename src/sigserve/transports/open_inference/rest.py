"""The Open Inference Protocol under /v2, with the extensions that `calls.SERVER` lists."""

from __future__ import annotations

import functools
import io
import json
import math
import re
from collections.abc import Iterator, Mapping
from time import perf_counter
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs import open_inference as codec
from sigserve.codecs.arrays import Array
from sigserve.codecs.files.uploads import starts_as_json
from sigserve.codecs.json import json_long_output, json_output, json_scanner
from sigserve.codecs.json.json_long import LISTS
from sigserve.errors import Code, InputError
from sigserve.model import dtypes
from sigserve.serving.life_cycle import Api, ModelRequest
from sigserve.serving.limits import Limits
from sigserve.serving.sequences.turns import in_sequence, refuse_misplaced
from sigserve.serving.service import Service
from sigserve.text import quoted, shorten
from sigserve.transports import rollout_routes
from sigserve.transports.http import bodies, uploads
from sigserve.transports.http.messages import JSON, Request, Response
from sigserve.transports.http.query import read_query
from sigserve.transports.listening import Listening
from sigserve.transports.open_inference import calls
from sigserve.transports.open_inference.statistics import statistics

_INFER = Api("Predict", "REST", "infer")
_MODEL = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(/ready|/infer|/config|/stats|)")
_ALL_STATISTICS = "/v2/models/stats"  # unless a model has that name, whose metadata it then is
_REPOSITORY = re.compile(r"/v2/repository/(?:index|models/([^/]+)/(load|unload))")
_BINARY = b"Content-Type: application/octet-stream\r\nInference-Header-Content-Length: %d\r\n"
_MOST_TENSORS = 2**14
_COPIED_AT_ONCE = 2**20


class _Inference(NamedTuple):
    """What the body of an inference request says."""

    inputs: list[tuple[str, Array]]
    outputs: list[tuple[str, dict[str, Any]]]
    """The name and the parameters of each that is asked for."""
    parameters: dict[str, Any]
    request_id: str | None


class OpenInferenceRest:
    """Answers every request under /v2."""

    def __init__(self, service: Service, listening: Listening) -> None:
        self._service = service
        self._limits = service.settings.limits
        self._access = listening.access
        self._timeout = listening.rest_timeout

    async def __call__(self, request: Request, raw_path: bytes) -> Response:
        path = raw_path.decode(errors="replace").removesuffix("/")
        is_get, is_post = request.method in (b"GET", b"HEAD"), request.method == b"POST"
        if is_get and path == "/v2/health/live":
            return _json({"live": True})
        if is_get and path == "/v2/health/ready":
            return _readiness(calls.is_server_ready(self._service))
        if found := rollout_routes.ROUTE.fullmatch(path):
            self._access.admit_http_manager(request.headers)
            return await rollout_routes.answer(self._service, request, found)
        if is_post and (found := _REPOSITORY.fullmatch(path)):
            self._access.admit_http_manager(request.headers)
            return await self._manage(unquote(found[1] or ""), found[2], request)
        self._access.admit_caller(request.headers.get(b"authorization"))
        if is_get and path == "/v2":
            return _json(calls.SERVER)
        if is_get and path == _ALL_STATISTICS and "stats" not in self._service.manager.entries:
            return _json(await statistics(self._service, "", ""))
        found = _MODEL.fullmatch(path)
        if not found or not (is_post if found[3] == "/infer" else is_get):
            raise InputError(
                f"There is no route {request.method.decode()} {shorten(path)}. Inference is POST "
                f"/v2/models/NAME/infer.",
                Code.NOT_FOUND,
            )
        name, version, action = found.groups("")
        target = calls.target_of(unquote(name), unquote(version))
        if action == "/infer":
            inference = ModelRequest(
                self._service, _INFER, target, self._timeout, perf_counter(), request.caller
            )
            return await inference.answer(functools.partial(self._infer, request))
        if action == "/ready":
            return _readiness(calls.is_model_ready(self._service, target), name=target.name)
        if action == "/stats":
            return _json(await statistics(self._service, target.name, unquote(version)))
        if action == "/config":
            # With no batch size of its own, the shapes are given whole.
            return _json(calls.configuration(self._service, target, _config_type) | {"max_batch_size": 0})
        (key,) = read_query(request.target, ["signature_name"]).get("signature_name", [""])
        return _json(calls.metadata(self._service, target, key) | calls.properties(self._service, target))

    def _document(self, text: bytes) -> dict[str, Any]:
        document = bodies.parse(text, self._limits)
        if not isinstance(document, dict):
            raise InputError("The body must be a JSON object.")
        return document

    async def _manage(self, name: str, action: str | None, request: Request) -> Response:
        body = await bodies.body_of(request, self._service) or b"{}"
        parse = functools.partial(self._document, body)
        document = await self._service.codec_threads.decode(len(body), parse)
        if action is None:
            return _json(await calls.index(self._service, document.get("ready") is True))
        if action == "load":
            await calls.load(self._service, name, _parameters(document))
        else:
            await calls.unload(self._service, name)
        return _json({})

    async def _infer(self, http: Request, request: ModelRequest) -> Response:
        threads = self._service.codec_threads
        await calls.admit(request, bodies.glance_at_signature(http.body))
        body = await bodies.body_of(http, self._service)
        if not starts_as_json(body) and uploads.is_upload(http, body, request.lease()):
            _, outputs = await uploads.infer(request, http, body)
            return await self._encoded(request, _Inference([], [], {}, None), outputs)
        read_query(http.target)
        asked = await threads.decode(len(body), functools.partial(self._inference, http, body))
        async with in_sequence(request, asked.parameters, asked.inputs):
            outputs = await calls.infer(request, asked.inputs, asked.outputs, asked.parameters)
            return await self._encoded(request, asked, outputs)

    async def _encoded(self, request: ModelRequest, asked: _Inference, outputs: dict[str, Array]) -> Response:
        encode = functools.partial(_answer, request.target.name, request.lease().version, asked, outputs)
        return await self._service.codec_threads.encode(outputs.values(), encode)

    def _inference(self, request: Request, body: bytes) -> _Inference:
        written = request.headers.get(b"inference-header-content-length", b"%d" % len(body)).strip()
        if not written.isdigit() or len(written) > 18 or int(written) > len(body):
            raise InputError(
                f"Inference-Header-Content-Length must be the size of the JSON, at most {len(body):,}."
            )
        document = self._document(body[: int(written)])
        inputs = list(read_inputs(document, memoryview(body)[int(written) :], self._limits.strings))
        tensors = [*_objects(document, "inputs", None), *_objects(document, "outputs", [])]
        for elsewhere in (document, *(_parameters(each, True) for each in tensors)):
            refuse_misplaced(elsewhere)
        parameters, request_id = _parameters(document), document.get("id")
        wanted = [(each.get("name"), _parameters(each, True)) for each in _objects(document, "outputs", [])]
        if not all(isinstance(name, str) for name, _ in wanted) or not isinstance(request_id, str | None):
            raise InputError('The "id" of a request, and the "name" of each output, must be strings.')
        return _Inference(inputs, [(str(name), given) for name, given in wanted], parameters, request_id)


def check_query(request: Request, raw_path: bytes) -> None:
    """Only an upload and a model's metadata take parameters, and they check their own."""
    found = _MODEL.fullmatch(raw_path.decode(errors="replace").removesuffix("/"))
    if not found or not (found[3] == "" or (found[3] == "/infer" and uploads.may_be_upload(request))):
        read_query(request.target)


def _answer(model: str, version: int, asked: _Inference, outputs: Mapping[str, Array]) -> Response:
    listed, raws = [], []
    output_parameters = dict(asked.outputs)
    for name, value in outputs.items():
        datatype = codec.datatype(arrays.dtype_of(value))
        entry: dict[str, object] = {"name": name, "datatype": datatype, "shape": value.shape}
        if output_parameters.get(name, {}).get("binary_data", asked.parameters.get("binary_data_output")):
            raws.append(_raw(value))
            entry["parameters"] = {"binary_data_size": len(raws[-1])}
        else:
            entry["data"] = _listed(name, value)
        listed.append(entry)
    # Text that is no valid Unicode cannot be written back.
    echo = {"id": asked.request_id.encode(errors="replace").decode()} if asked.request_id else {}
    dumps = json_long_output.dumps if json_long_output.is_long(outputs.values()) else json_output.dumps
    head = dumps({"model_name": model, "model_version": str(version), **echo, "outputs": listed})
    if not raws:
        return Response(200, JSON, head)
    body = io.BytesIO()
    for part in (memoryview(head), *raws):
        for start in range(0, len(part), _COPIED_AT_ONCE):  # no other thread runs during a copy
            body.write(part[start : start + _COPIED_AT_ONCE])
    return Response(200, _BINARY % len(head), body.getvalue())


def _raw(value: Array) -> memoryview:
    return memoryview(codec.to_raw(value)) if value.dtype.hasobject else value.ravel().view(np.uint8).data


def read_inputs(
    document: dict[str, Any], binary: memoryview, most_strings: int = Limits.strings
) -> Iterator[tuple[str, Array]]:
    strings = 0
    for each in _objects(document, "inputs", None):
        head = codec.header(each.get("name"), each.get("datatype"), each.get("shape"))
        size = _parameters(each).get("binary_data_size")
        if size is None:
            yield head.name, codec.from_values(head, each.get("data"))
        elif type(size) is not int or not 0 <= size <= len(binary) or "data" in each:
            raise head.fault(
                f'has a binary_data_size beside "data", or beyond the {len(binary):,} bytes that are left.'
            )
        else:
            strings += min(math.prod(head.shape), size) if head.dtype is dtypes.STRING else 0
            if strings > most_strings:
                raise json_scanner.too_many("strings", most_strings)
            yield head.name, codec.from_raw(head, binary[:size])
            binary = binary[size:]
    if binary:
        raise InputError(
            f"The body has {len(binary):,} bytes more than its inputs' binary_data_size account for."
        )


def _objects(document: dict[str, Any], key: str, default: Any) -> list[dict[str, Any]]:
    listed = default if document.get(key) is None else document[key]
    if (
        not isinstance(listed, LISTS)
        or len(listed) > _MOST_TENSORS
        or not all(isinstance(each, dict) for each in listed)
    ):
        hint = " This body is in the form for /v1/models/NAME:predict." if "instances" in document else ""
        raise InputError(f'"{key}" must be a list of objects, each with a "name".{hint}')
    return list(listed)


def _parameters(holder: dict[str, Any], is_of_output: bool = False) -> dict[str, Any]:
    parameters = holder.get("parameters") or {}
    if not isinstance(parameters, dict):
        raise InputError('"parameters" must be an object.')
    calls.require_supported(parameters, is_of_output)
    return parameters


def _listed(name: str, value: Array) -> object:
    if not value.dtype.hasobject:
        return codec.to_numbers(value.ravel())
    try:
        return [item.decode() for item in value.flat]
    except UnicodeDecodeError as error:
        raise InputError(
            f"Output {quoted([name])} is not text, which is all that JSON holds. Set the parameter "
            f'"binary_data_output".'
        ) from error


def _config_type(datatype: str) -> str:
    return "TYPE_STRING" if datatype == "BYTES" else f"TYPE_{datatype}"


def _json(document: object) -> Response:
    return Response(200, JSON, json.dumps(document).encode())


def _readiness(is_ready: bool, **more: str) -> Response:
    """The protocol says "false" with a 4xx status, which is all that some clients read."""
    return Response(200 if is_ready else 400, JSON, json.dumps({**more, "ready": is_ready}).encode())
