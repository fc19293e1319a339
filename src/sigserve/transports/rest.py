"""The stock REST API."""

from __future__ import annotations

import asyncio
import functools
import json
import zlib
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
from google.protobuf import json_format

from sigserve.codecs import examples, json_document, json_output, predict_json, tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.errors import Code, InputError, SigserveError
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.protos import serving
from sigserve.serving import advice, calls
from sigserve.serving.calls import Call
from sigserve.serving.example_calls import BUILDERS
from sigserve.serving.servable import Servable
from sigserve.serving.service import Service, signature_map
from sigserve.transports import openapi, rest_advice, rest_routes
from sigserve.transports.http import JSON, Request, Response
from sigserve.transports.rest_routes import Route

MOST_INFLATED_BYTES = 100 * 2**20
_CORS = (
    b"Access-Control-Allow-Origin: *\r\nAccess-Control-Allow-Methods: POST, "
    b"GET\r\nAccess-Control-Allow-Headers: Content-Type\r\n"
)
_HTTP_STATUS = {
    **dict.fromkeys((Code.INVALID_ARGUMENT, Code.FAILED_PRECONDITION, Code.OUT_OF_RANGE), 400),
    **dict.fromkeys((Code.ALREADY_EXISTS, Code.ABORTED), 409),
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.CANCELLED: 499,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
    Code.DEADLINE_EXCEEDED: 504,
}
_NOT_FOUND = Response(
    404,
    b"Content-Type: text/html\r\n",
    b"<!doctype html><title>404 Not Found</title><h1>Not Found</h1><p>Models are under "
    b"/v1/models/NAME.</p>\n",
)


class RestApi:
    def __init__(
        self, service: Service, timeout: float | None, allows_cors: bool, metrics_path: str | None
    ) -> None:
        self.service, self.timeout = service, timeout
        self.headers = JSON + _CORS * allows_cors
        self._metrics_path = metrics_path.encode() if metrics_path else None
        self.page: Callable[[Request, bytes], Response | asyncio.Future[Response]] | None = None

    def __call__(self, request: Request) -> Response | asyncio.Future[Response]:
        path = request.target.partition(b"?")[0]
        if path == self._metrics_path:
            return Response(200, b"Content-Type: text/plain\r\n", self.service.metrics.page())
        if not rest_routes.is_api(path):
            is_page = path == b"/ui" or path.startswith(b"/ui/")
            return self.page(request, path) if self.page and is_page else _NOT_FOUND
        if request.method == b"OPTIONS":
            origin = request.headers.get(b"origin", b"")
            return Response(200 if b"http://" in origin or b"https://" in origin else 400, self.headers, b"")
        return _Exchange(self).begin(request, path)


class _Exchange:
    """One request. It needs no task or future unless the model runs on a thread."""

    __slots__ = ("_advise", "_api", "_route", "_servable", "_service", "_started")

    def __init__(self, api: RestApi) -> None:
        self._api, self._service, self._started = api, api.service, perf_counter()
        self._route = Route("status", "", None, None)
        self._servable: Servable | None = None
        self._advise: Callable[[SigserveError], str] | None = None

    def begin(self, request: Request, path: bytes) -> Response | asyncio.Future[Response]:
        try:
            try:
                route = self._route = rest_routes.route(request.method, path)
            except InputError as error:
                error.advise(rest_advice.on_route(self._service.manager, path))
                raise
            if request.method == b"GET":
                return self._end(Code.OK, self._describe(route, path))
            body = (
                _inflated(request.body)
                if b"gzip" in request.headers.get(b"content-encoding", b"")
                else request.body
            )
            document = json_document.parse(body)
            key = predict_json.signature_name(document)
            servable, call = (
                self._predict(document, key, len(body))
                if route.action == "predict"
                else self._with_examples(document, key)
            )
            results = self._service.run(
                servable, route.action.capitalize(), call, len(body), self._api.timeout
            )
            if isinstance(results, list):
                return self._end(Code.OK, call.answer(results))
        except Exception as error:
            return self._fail(error)
        response: asyncio.Future[Response] = results.get_loop().create_future()
        results.add_done_callback(functools.partial(self._conclude, call, response))
        response.add_done_callback(lambda _: results.cancel())
        return response

    def _conclude(
        self, call: Call, response: asyncio.Future[Response], results: asyncio.Future[list[Array]]
    ) -> None:
        try:
            if results.cancelled():
                raise SigserveError("The request was cancelled.", Code.CANCELLED)
            answer = self._end(Code.OK, call.answer(results.result()))
        except Exception as error:
            answer = self._fail(error)
        if not response.done():
            response.set_result(answer)

    def _lease(self) -> Servable:
        self._servable = self._service.lease(*self._route[1:])
        return self._servable

    def _end(self, code: Code, body: bytes) -> Response:
        if self._servable:
            self._servable.release()
        action = self._route.action
        self._service.count(
            self._route.name,
            "" if action in ("status", "metadata", "openapi.json") else action,
            "REST",
            code,
            self._started,
        )
        return Response(200 if code is Code.OK else _HTTP_STATUS.get(code, 500), self._api.headers, body)

    def _fail(self, error: Exception) -> Response:
        problem = advice.explained(error, self._advise)
        return self._end(problem.code, json.dumps({"error": problem.message}).encode())

    def _describe(self, route: Route, path: bytes) -> bytes:
        if route.action == "status":
            return (
                json.dumps(_as_json(self._service.status(route.name, route.version)), indent=1).encode()
                + b"\n"
            )
        servable = self._lease()
        if route.action == "openapi.json":
            url = path.rpartition(b"/")[0].decode(errors="replace")
            return json.dumps(openapi.document(servable.model, servable.name, servable.version, url)).encode()
        spec = {"name": servable.name, "signature_name": "", "version": str(servable.version)}
        return (
            json.dumps(
                {"model_spec": spec, "metadata": {"signature_def": _as_json(signature_map(servable))}},
                indent=1,
            ).encode()
            + b"\n"
        )

    def _predict(self, document: dict[str, Any], key: str, size: int) -> tuple[Servable, Call]:
        servable = self._lease()
        self._advise = lambda error: rest_advice.on_predict(servable, document, size, error.message)
        signature = servable.signature(key or DEFAULT_KEY)
        if signature is None:
            raise InputError(f'Serving signature name: "{key or DEFAULT_KEY}" not found in signature def')
        if not signature.inputs:
            raise InputError(f"Failed to get input map for signature: {key or 'DEFAULT'}")
        inputs = predict_json.decode(document, signature)
        calls.check_predict_method(signature, self._service.settings)
        specs = signature.dense_inputs

        def answer(results: list[Array]) -> bytes:
            outputs = dict(zip(signature.dense_outputs, results, strict=True))
            body = predict_json.encode(outputs, signature, "instances" in document)
            if config := self._service.sampled(servable.name):
                self._service.request_log.add(
                    config, servable, "Predict", *_as_messages(servable, signature, inputs, outputs)
                )
            return body

        return servable, Call(
            {specs[name].tensor: value for name, value in inputs.items()},
            servable.fetches[signature.key],
            answer,
        )

    def _with_examples(self, document: dict[str, Any], key: str) -> tuple[Servable, Call]:
        api = self._route.action.capitalize()
        request = serving.ClassificationRequest() if api == "Classify" else serving.RegressionRequest()
        if "examples" not in document and document.keys() & {"instances", "inputs"}:
            self._advise = lambda _: (
                f"This body is in the form for POST {advice.model_url(self._route.name)}:predict."
            )
        examples.fill_input(document, request.input)
        request.model_spec.name, request.model_spec.signature_name = (
            self._route.name,
            key.encode(errors="replace"),
        )
        servable = self._lease()
        self._advise = functools.partial(advice.on_message, servable, api, request)
        call = BUILDERS[api](servable, request, self._service.settings)

        def answer(results: list[Array]) -> bytes:
            response = call.answer(results)
            if config := self._service.sampled(servable.name):
                self._service.request_log.add(config, servable, api, request, response)
            if api == "Regress":
                return json_output.dumps(
                    {"results": np.array([row.value for row in response.result.regressions], np.float32)}
                )
            rows = response.result.classifications
            return json_output.dumps(
                {"results": [[[item.label, np.float32(item.score)] for item in row.classes] for row in rows]}
            )

        return servable, call._replace(answer=answer)


def _inflated(body: bytes) -> bytes:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        inflated = inflater.decompress(body, MOST_INFLATED_BYTES + 1)
    except zlib.error as error:
        reason = f"it is not valid gzip ({error})"
    else:
        if inflater.eof and len(inflated) <= MOST_INFLATED_BYTES:
            return inflated
        reason = (
            "it inflates to more than 100 MiB" if len(inflated) > MOST_INFLATED_BYTES else "it is cut short"
        )
    raise InputError(f"JSON Parse error: The document is empty\nThe body is marked as gzip, and {reason}.")


def _as_json(message: Any) -> Any:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def _as_messages(
    servable: Servable, signature: Signature, inputs: dict[str, Array], outputs: dict[str, Array]
) -> tuple[Any, Any]:
    request = serving.PredictRequest(model_spec={"name": servable.name, "signature_name": signature.key})
    response = serving.PredictResponse(model_spec=servable.spec(signature.key))
    for named, protos in ((inputs, request.inputs), (outputs, response.outputs)):
        for key, value in named.items():
            tensor_proto.encode(value, protos[key])
    return request, response
