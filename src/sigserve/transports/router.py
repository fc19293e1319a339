"""Which routes a request is for, and whether it may use them."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from time import perf_counter

from sigserve._version import __version__
from sigserve.errors import SigserveError
from sigserve.serving.service import Service
from sigserve.transports.grpc.options import Choice
from sigserve.transports.hosts import HostCheck
from sigserve.transports.http import answers, request_ids, uploads
from sigserve.transports.http.messages import JSON, Later, Request, Response
from sigserve.transports.http.query import read_query
from sigserve.transports.listening import Listening
from sigserve.transports.open_inference.rest import OpenInferenceRest, check_query
from sigserve.transports.tf_serving import rest_routes
from sigserve.transports.tf_serving.rest import RestApi

Answer = Response | Later | asyncio.Future[Response]
_NOT_FOUND = Response(
    404,
    b"Content-Type: text/html\r\n",
    b"<!doctype html><title>404 Not Found</title><h1>Not Found</h1><p>Models are under "
    b"/v1/models/NAME.</p>\n",
)


class Router:
    """Every REST request passes through here, those that the fast path takes included."""

    def __init__(self, service: Service, listening: Listening) -> None:
        self._service = service
        self._access = listening.access
        self._rest = RestApi(service, listening)
        self._open_inference = OpenInferenceRest(service, listening)
        self._metrics_path = listening.metrics_path.encode() if listening.metrics_path else None
        self._logs_requests = listening.logs_requests
        self._hosts: HostCheck | None = None
        if not self._access.tokens:
            flag = "--allowed_hosts" if service.settings.is_drop_in else "--allow-host"
            self._hosts = HostCheck(
                self._access.allowed_hosts, self._access.is_local, listening.host, listening.allows_cors, flag
            )
        self.page: Callable[[Request, bytes], Answer] | None = None
        self.grpc: Choice | None = None

    def __call__(self, request: Request) -> Answer:
        path, _, query = request.target.partition(b"?")
        try:
            if self._hosts:
                self._hosts.admit(request, path)
            if path != self._metrics_path and rest_routes.is_api(path):
                # A browser's CORS preflight carries no token.
                if self._access.tokens and request.method != b"OPTIONS":
                    self._admit(request)
                if query:
                    _check_api_query(request, path)
                return self._rest(request, path)
            return self._other(request, path)
        except SigserveError as error:
            return answers.refusal(error, self._rest.headers if rest_routes.is_api(path) else JSON)

    def _admit(self, request: Request) -> None:
        self._access.admit_caller(request.headers.get(b"authorization"))

    def _other(self, request: Request, path: bytes) -> Answer:
        if path == self._metrics_path:
            self._admit(request)
            return answers.in_time(self._metrics())
        if path == b"/v2" or path.startswith(b"/v2/"):
            if b"?" in request.target:
                check_query(request, path)
            return answers.in_time(self._open_inference(request, path))
        if self.page and (path == b"/ui" or path.startswith(b"/ui/")):
            if path.startswith(b"/ui/api/"):
                self._admit(request)
            return self.page(request, path)
        if request.method not in (b"GET", b"HEAD"):
            return _NOT_FOUND
        if path in (b"/livez", b"/readyz", b"/status"):
            read_query(request.target)  # refuses any parameter
        if path == b"/livez":
            return Response(200, JSON, b'{"live": true}')
        if path == b"/readyz":
            is_ready = self._service.is_ready()
            counts = {"ready": is_ready, "models_down": len(self._service.down())}
            return Response(200 if is_ready else 503, JSON, json.dumps(counts).encode())
        if path == b"/status":
            self._admit(request)
            return answers.in_time(self._status(request))
        return _NOT_FOUND

    async def _metrics(self) -> Response:
        return Response(200, b"Content-Type: text/plain\r\n", (await self._service.all_metrics()).page())

    async def _status(self, request: Request) -> Response:
        grpc = self.grpc._asdict() if self.grpc else None
        status = {
            "sigserve": __version__,
            "refused_reload": self._service.catalog.refused_reload,
            "grpc": grpc,
            "models": await self._service.overview(self._access.is_http_manager(request.headers)),
        }
        return Response(200, JSON, json.dumps(status, indent=1).encode() + b"\n")

    def tag(self, request: Request, status: int, started: float) -> bytes:
        """The header with the request's id, once the request is logged under it."""
        request_id = request_ids.chosen(request.headers.get(b"x-request-id"))
        if self._logs_requests:
            call = (request.method + b" " + request.target.partition(b"?")[0]).decode(errors="replace")
            request_ids.record(request_id, "http", call, status, perf_counter() - started, request.caller)
        return b"X-Request-Id: %b\r\n" % request_id.encode()


def _check_api_query(request: Request, path: bytes) -> None:
    """The stock routes ignore a query, which a proxy may have added. What is ours under /v1 does not."""
    if path.lower().endswith(b"/openapi.json"):
        read_query(request.target)
    elif request.method == b"POST" and not uploads.may_be_upload(request):
        uploads.refuse_options(request.target)
