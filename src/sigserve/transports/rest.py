"""The stock REST API."""

from __future__ import annotations

import asyncio
import functools
import json
from collections.abc import Awaitable, Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np
from google.protobuf import json_format

from sigserve.codecs import examples, json_document, json_output, predict_json, raw_bodies, tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.codecs.predict_bulk import BulkReader, Decoded
from sigserve.codecs.predict_pattern import pattern_of
from sigserve.errors import Code, InputError, SigserveError
from sigserve.model.signature import DEFAULT_KEY, Signature
from sigserve.protos import serving
from sigserve.serving import advice, calls, hooked
from sigserve.serving.dispatch import Feeds, Outcome
from sigserve.serving.example_calls import BUILDERS
from sigserve.serving.servable import Fetches, Servable
from sigserve.serving.service import Cancellable, Service, signature_map
from sigserve.transports import answers, openapi, rest_advice, rest_files, rest_routes
from sigserve.transports.express import ExpressLane
from sigserve.transports.http_messages import JSON, Later, Request, Response
from sigserve.transports.listening import Listening
from sigserve.transports.rest_routes import Route

_CORS = (
    b"Access-Control-Allow-Origin: *\r\nAccess-Control-Allow-Methods: POST, GET\r\n"
    b"Access-Control-Allow-Headers: Content-Type%b\r\n"
)
_APIS = {"predict": "Predict", "classify": "Classify", "regress": "Regress"}
_NO_ROUTE = Route("status", "", None, None)
_MOST_EXPRESS_LANES = 1024
_EXPRESS_PAUSE = 0.02


class RestApi:
    def __init__(self, service: Service, listening: Listening) -> None:
        self.service, self.timeout, self.limits = service, listening.rest_timeout, service.settings.limits
        self.needs_token = bool(listening.access.tokens)
        self.headers = JSON + _CORS % (b", Authorization" * self.needs_token) * listening.allows_cors
        self.bulk = BulkReader(self.limits.json_depth)
        self._express: dict[bytes, ExpressLane] = {}
        self._considered: dict[bytes, float] = {}

    def __call__(self, request: Request, path: bytes) -> Response | Later:
        lane = self._express.get(path)
        is_plain = (
            lane and lane.is_open and request.method == b"POST" and b"content-encoding" not in request.headers
        )
        if is_plain and lane and (ticket := lane.take(request)):
            return ticket
        if request.method == b"OPTIONS":
            origin = request.headers.get(b"origin", b"")
            return Response(200 if b"http://" in origin or b"https://" in origin else 400, self.headers, b"")
        return _Exchange(self).begin(request, path)

    def consider_express(
        self, path: bytes, route: Route, servable: Servable, decoded: Decoded, body: bytes
    ) -> None:
        """At most every so often, so that requests of many forms do not each pay for it."""
        if (now := perf_counter()) < self._considered.get(path, 0):
            return
        if len(self._considered) >= _MOST_EXPRESS_LANES:
            self._considered, self._express = {}, {}
        self._considered[path] = now + _EXPRESS_PAUSE
        feeds = {spec.tensor: None for spec in decoded.signature.inputs.values()}
        # A request that the lane gives up on is run again, which only a model with no state can bear.
        if (
            servable.batching
            or servable.profile(feeds, servable.fetches[decoded.signature.key]).changes_state
        ):
            return
        if pattern := pattern_of(body, decoded):
            ordinary = lambda request: _Exchange(self).begin(request, path)  # noqa: E731
            self._express[path] = ExpressLane(
                self.service, route, servable, decoded, pattern, self.headers, ordinary
            )


class _Exchange(Later):
    """One request. An ordinary prediction needs no task and no future."""

    __slots__ = (
        "_advise",
        "_answer",
        "_api",
        "_route",
        "_running",
        "_servable",
        "_service",
        "_started",
        "_submitted",
    )

    def __init__(self, api: RestApi) -> None:
        self._api, self._service, self._started, self._route = api, api.service, perf_counter(), _NO_ROUTE
        self._servable: Servable | None = None
        self._advise: Callable[[SigserveError], str] | None = None
        self._running: Cancellable | None = None

    def begin(self, request: Request, path: bytes) -> Response | Later:
        try:
            try:
                route = self._route = rest_routes.route(request.method, path)
            except InputError as error:
                error.advise(rest_advice.on_route(self._service.manager, path))
                raise
            if request.method == b"GET":
                self._await(functools.partial(self._describe, route, path))
                return self
            body = (
                answers.body_of(request, self._api.limits)
                if b"content-encoding" in request.headers
                else request.body
            )
            if route.action != "predict":
                self._with_examples(json_document.parse(body, self._api.limits.json_depth))
            elif body.startswith(raw_bodies.MAGIC):
                on_file = functools.partial(
                    rest_files.on_file, self._service, self._lease(), request.target, body
                )
                self._await(functools.partial(on_file, self._api.timeout))
            elif not self._predict_in_bulk(body, path):
                self._predict(body)
        except Exception as error:
            return self._fail(error)
        return self

    def cancel(self) -> None:
        if self._running:
            self._running.cancel()
            self._end(Code.CANCELLED)

    def _submit(
        self, servable: Servable, feeds: Feeds, fetches: Fetches, answer: Callable[[list[Array]], bytes]
    ) -> None:
        self._answer, self._submitted = answer, perf_counter()
        self._running = self._service.submit(servable, feeds, fetches, self._api.timeout, self._conclude)

    def _conclude(self, outcome: Outcome) -> None:
        if isinstance(outcome, Exception):
            self.deliver(self._fail(outcome))
            return
        assert self._servable
        self._service.observe_run(self._servable, _APIS[self._route.action], self._submitted)
        try:
            response = Response(200, self._api.headers, self._answer(outcome))
        except Exception as error:
            response = self._fail(error)
        else:
            self._end(Code.OK)
        self.deliver(response)

    def _await(self, work: Callable[[], Awaitable[bytes]]) -> None:
        async def conclude() -> None:
            try:
                response = Response(200, self._api.headers, await work())
            except Exception as error:
                response = self._fail(error)
            else:
                self._end(Code.OK)
            self.deliver(response)

        self._running = asyncio.ensure_future(conclude())

    def _lease(self) -> Servable:
        if self._servable is None:
            self._servable = self._service.lease(*self._route[1:])
        return self._servable

    def _end(self, code: Code) -> None:
        if self._servable:
            self._servable.release()
        self._servable = self._running = self._advise = None
        action = self._route.action
        self._service.count(self._route.name, action if action in _APIS else "", "REST", code, self._started)

    def _fail(self, error: Exception) -> Response:
        problem = advice.explained(error, self._advise)
        self._end(problem.code)
        return answers.refusal(problem, self._api.headers)

    async def _describe(self, route: Route, path: bytes) -> bytes:
        if route.action == "status":
            return (
                json.dumps(_as_json(await self._service.status(route.name, route.version)), indent=1).encode()
                + b"\n"
            )
        servable = self._lease()
        if route.action == "openapi.json":
            url = path.rpartition(b"/")[0].decode(errors="replace")
            document = openapi.document(
                servable.model, servable.name, servable.version, url, self._api.needs_token, servable.hooks
            )
            return json.dumps(document).encode()
        spec = {"name": servable.name, "signature_name": "", "version": str(servable.version)}
        metadata = {"model_spec": spec, "metadata": {"signature_def": _as_json(signature_map(servable))}}
        return json.dumps(metadata, indent=1).encode() + b"\n"

    def _predict_in_bulk(self, body: bytes, path: bytes) -> bool:
        """False if the plain way must take the request, which also gives the errors in the stock order."""
        try:
            servable = self._lease()
        except SigserveError:
            return False
        if servable.hooks or not (decoded := self._api.bulk.read(body, servable.signatures)):
            return False
        servable.signature(decoded.signature.key)
        self._advise = functools.partial(_advice_on_body, servable, body)
        self._run_prediction(servable, *decoded)
        self._api.consider_express(path, self._route, servable, decoded, body)
        return True

    def _predict(self, body: bytes) -> None:
        document = json_document.parse(body, self._api.limits.json_depth)
        key, servable = predict_json.signature_name(document), self._lease()
        self._advise = lambda error: rest_advice.on_predict(servable, document, len(body), error.message)
        signature = servable.signature(key or DEFAULT_KEY)
        if signature is None:
            raise InputError(f'Serving signature name: "{key or DEFAULT_KEY}" not found in signature def')
        if not signature.inputs:
            raise InputError(f"Failed to get input map for signature: {key or 'DEFAULT'}")
        if servable.hooks:
            self._advise = None  # the signature does not say what the hooks take
            self._await(
                functools.partial(
                    hooked.on_json, self._service, servable, signature, document, self._api.timeout
                )
            )
            return
        try:
            inputs = predict_json.decode(document, signature)
        except InputError:
            if not (records := rest_files.as_examples(servable, signature, document)):
                raise
            inputs = records
        self._run_prediction(servable, signature, inputs, "instances" in document)

    def _run_prediction(
        self, servable: Servable, signature: Signature, inputs: Mapping[str, Array], by_row: bool
    ) -> None:
        service, specs = self._service, signature.dense_inputs
        calls.check_predict_method(signature, service.settings)

        def answer(results: list[Array]) -> bytes:
            outputs = dict(zip(signature.dense_outputs, results, strict=True))
            body = predict_json.encode(outputs, signature, by_row)
            if config := service.sampled(servable.name):
                service.request_log.add(
                    config, servable, "Predict", *_as_messages(servable, signature, inputs, outputs)
                )
            return body

        feeds = {specs[name].tensor: value for name, value in inputs.items()}
        self._submit(servable, feeds, servable.fetches[signature.key], answer)

    def _with_examples(self, document: dict[str, Any]) -> None:
        api, key, service, name = (
            _APIS[self._route.action],
            predict_json.signature_name(document),
            self._service,
            self._route.name,
        )
        request = serving.ClassificationRequest() if api == "Classify" else serving.RegressionRequest()
        if "examples" not in document and document.keys() & {"instances", "inputs"}:
            self._advise = lambda _: f"This body is in the form for POST {advice.model_url(name)}:predict."
        examples.fill_input(document, request.input)
        request.model_spec.name, request.model_spec.signature_name = name, key.encode(errors="replace")
        servable = self._lease()
        hooked.require_none(servable, api)
        self._advise = functools.partial(advice.on_message, servable, api, request)
        call = BUILDERS[api](servable, request, service.settings)

        def answer(results: list[Array]) -> bytes:
            response = call.answer(results)
            if config := service.sampled(servable.name):
                service.request_log.add(config, servable, api, request, response)
            if api == "Regress":
                return json_output.dumps(
                    {"results": np.array([row.value for row in response.result.regressions], np.float32)}
                )
            rows = response.result.classifications
            return json_output.dumps(
                {"results": [[[item.label, np.float32(item.score)] for item in row.classes] for row in rows]}
            )

        self._submit(servable, call.feeds, call.fetches, answer)


def _advice_on_body(servable: Servable, body: bytes, error: SigserveError) -> str:
    return rest_advice.on_predict(servable, json_document.parse(body), len(body), error.message)


def _as_json(message: Any) -> Any:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def _as_messages(
    servable: Servable, signature: Signature, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
) -> tuple[Any, Any]:
    request = serving.PredictRequest(model_spec={"name": servable.name, "signature_name": signature.key})
    response = serving.PredictResponse(model_spec=servable.spec(signature.key))
    for named, protos in ((inputs, request.inputs), (outputs, response.outputs)):
        for key, value in named.items():
            tensor_proto.encode(value, protos[key])
    return request, response
