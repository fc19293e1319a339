"""TensorFlow Serving's REST API."""

from __future__ import annotations

import asyncio
import functools
import json
import traceback
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import NoReturn

from google.protobuf import json_format
from google.protobuf.message import Message

from sigserve.codecs.arrays import Array
from sigserve.codecs.json import json_long_output
from sigserve.codecs.json.json_scanner import PIECE_BYTES
from sigserve.codecs.json.predict_bulk import LARGEST_BODY, BulkReader, Decoded
from sigserve.codecs.json.predict_pattern import pattern_of
from sigserve.errors import Code, InputError, SigserveError
from sigserve.model.signature import DEFAULT_KEY
from sigserve.serving.calls import advice, hooked
from sigserve.serving.life_cycle import Api, ModelRequest, Target
from sigserve.serving.profile import profile_of
from sigserve.serving.scheduling.codec_threads import SMALL_BYTES
from sigserve.serving.scheduling.jobs import Outcome
from sigserve.serving.scheduling.overload import Overloaded
from sigserve.serving.service import Cancellable, Service, signature_map
from sigserve.serving.versions.loading import FilesReplaced
from sigserve.serving.versions.memory_budget import OnDemand
from sigserve.serving.versions.servable import Servable
from sigserve.transports.http import answers, bodies, uploads
from sigserve.transports.http.messages import JSON, Later, Request, Response
from sigserve.transports.joined_path import may_have_fast_path
from sigserve.transports.listening import Listening
from sigserve.transports.tf_serving import openapi, rest_advice, rest_routes
from sigserve.transports.tf_serving.fast_path import FastPath
from sigserve.transports.tf_serving.rest_decoding import Decoding, HookedCall, JsonCall
from sigserve.transports.tf_serving.rest_routes import Route
from sigserve.transports.tf_serving.string_path import StringPath, string_path_for

_CORS = (
    b"Access-Control-Allow-Origin: *\r\nAccess-Control-Allow-Methods: POST, GET\r\n"
    b"Access-Control-Allow-Headers: Content-Type%b\r\n"
)
_INFERENCES = {verb: Api(verb.capitalize(), "REST", verb) for verb in ("predict", "classify", "regress")}
_NO_INFERENCE = Api("", "REST", "")
_NO_ROUTE = Route("status", "", None, None)
_MOST_FAST_PATHS = 1024
_FAST_PATH_PAUSE = 0.02


class RestApi:
    """Answers every request under /v1: on the fast path of its URL if there is one, or else by itself."""

    def __init__(self, service: Service, listening: Listening) -> None:
        self.service = service
        self.timeout = listening.rest_timeout
        self.needs_token = bool(listening.access.tokens)
        self.headers = JSON
        if listening.allows_cors:
            self.headers += _CORS % (b", Authorization" if self.needs_token else b"")
        self.bulk = BulkReader(service.settings.limits.json_depth)
        self._fast_paths: dict[bytes, FastPath | StringPath] = {}
        self._next_considered: dict[bytes, float] = {}
        self._has_read_in_this_turn = False

    def __call__(self, request: Request, path: bytes) -> Response | Later:
        fast_path = self._fast_paths.get(path)
        if fast_path and b"?" in request.target and uploads.draw_options(request.target):
            fast_path = None
        if fast_path and (ticket := fast_path.take(request)):
            return ticket
        if request.method == b"OPTIONS":
            origin = request.headers.get(b"origin", b"")
            return Response(200 if b"http://" in origin or b"https://" in origin else 400, self.headers, b"")
        return self._begin(path, request)

    def _begin(self, path: bytes, request: Request) -> Response | Later:
        try:
            route = rest_routes.route(request.method, path)
        except InputError as error:
            error.advise(rest_advice.on_route(self.service.manager, path))
            return _Exchange(self, _NO_ROUTE, path).refuse(error)
        return _Exchange(self, route, path).begin(request)

    def may_read_in_bulk(self, size: int) -> bool:
        """Whether a body may be read on the event loop.

        A picture costs a quarter less there than on a thread. To keep turns short, each takes only one.
        """
        if size <= PIECE_BYTES:
            return True
        if size > LARGEST_BODY or self._has_read_in_this_turn:
            return False
        self._has_read_in_this_turn = True
        asyncio.get_running_loop().call_soon(setattr, self, "_has_read_in_this_turn", False)
        return True

    def consider_fast_path(
        self, path: bytes, request: ModelRequest, call: JsonCall, decoded: Decoded | None, body: bytes
    ) -> None:
        """At most every so often, so that requests of many forms do not each pay for it.

        `decoded` is what the bulk reader made of the body, if it took it.
        """
        now = perf_counter()
        if now < self._next_considered.get(path, 0) or not request.may_stand_for_many:
            return
        if len(self._next_considered) >= _MOST_FAST_PATHS:
            self._next_considered.clear()
            self._fast_paths.clear()
        self._next_considered[path] = now + _FAST_PATH_PAUSE
        if not call.feeds or not may_have_fast_path(request.lease(), call.feeds, call.fetches):
            return
        ordinary = functools.partial(self._begin, path)
        if decoded is None:
            if found := string_path_for(request, call, body, self.headers, ordinary):
                self._fast_paths[path] = found
        elif pattern := pattern_of(body, decoded):
            self._fast_paths[path] = FastPath(request, decoded, pattern, self.headers, ordinary)


class _Exchange(ModelRequest, Later):
    """One request and its response.

    An ordinary prediction needs no task and no future: `_infer` decodes it, `_submit` queues it, and the
    lane calls `_conclude`. Whatever would hold up the event loop goes through `_await`.
    """

    def __init__(self, rest: RestApi, route: Route, path: bytes) -> None:
        api = _INFERENCES.get(route.action, _NO_INFERENCE)
        ModelRequest.__init__(self, rest.service, api, _target(route), rest.timeout, perf_counter())
        self._rest = rest
        self._action = route.action
        self._path = path
        self._http: Request | None = None
        """Kept for as long as the request may have to begin again."""
        self._call: JsonCall | None = None
        self._running: Cancellable | None = None
        self._body_bytes = 0

    def begin(self, http: Request) -> Response | Later:
        self._http, self.caller = http, http.caller
        try:
            if http.method == b"GET":
                self._await(self._describe)
            else:
                self._infer(http)
        except Overloaded as error:
            refusal = self.refuse(error)
            if self.service.refusals.may_go_now():
                return refusal
            self.service.refusals.hold(lambda: self.deliver(refusal))
        except Exception as error:
            return self.refuse(error)
        return self

    def cancel(self) -> None:
        if self._running:
            self._running.cancel()
            self._running = self._call = self._http = None
            self.end(Code.CANCELLED)

    def refuse(self, error: Exception) -> Response:
        self._running = self._call = self._http = None
        return answers.refusal(self.fail(error), self._rest.headers)

    def _succeed(self, body: bytes) -> None:
        self._running = self._call = self._http = None
        self.end(Code.OK)
        self.deliver(Response(200, self._rest.headers, body))

    def _infer(self, http: Request) -> None:
        dispatcher, body = self.service.dispatcher, http.body
        try:
            found: Servable | SigserveError = self.lease()
        except SigserveError as error:
            found = error
        if dispatcher.crowded and isinstance(found, Servable):
            dispatcher.require_room(found, bodies.glance_at_signature(body) or DEFAULT_KEY)
        if b"?" in http.target:
            self.ask_for_draws(uploads.draw_options(http.target))
        decoding = Decoding(self, found)
        self._body_bytes = len(body)
        if not uploads.may_be_upload(http) and self._rest.may_read_in_bulk(len(body)):
            if decoded := decoding.in_bulk(self._rest.bulk, body):
                self._submit(prediction := decoding.prediction(*decoded))
                self._rest.consider_fast_path(self._path, self, prediction, decoded, body)
                return
            if len(body) <= SMALL_BYTES:
                self._submit(call := decoding.in_full(body))
                if isinstance(call, JsonCall):
                    self._rest.consider_fast_path(self._path, self, call, None, body)
                return
        self._await(functools.partial(self._infer_beside_loop, http, found, decoding))

    async def _infer_beside_loop(
        self, http: Request, found: Servable | SigserveError, decoding: Decoding
    ) -> bytes | None:
        body = await bodies.body_of(http, self.service)
        if self._action == "predict" and uploads.is_upload(http, body, found):
            return await hooked.as_json(self, *await uploads.infer(self, http, body), by_row=False)
        uploads.refuse_options(http.target)

        def decode() -> JsonCall | HookedCall:
            decoded = decoding.in_bulk(self._rest.bulk, body)
            return decoding.prediction(*decoded) if decoded else decoding.in_full(body)

        self._body_bytes = len(body)
        try:
            call = await self.service.codec_threads.decode(len(body), decode)
        except InputError as error:
            await self._raise_with_advice(error)
        self._submit(call)
        return None

    async def _raise_with_advice(self, error: InputError) -> NoReturn:
        """Advice reads the body again, which for a large one is no work for the loop."""
        explain = functools.partial(advice.explained, error, self.advise)
        self.advise = None  # or `fail` would add it again
        raise await self.service.codec_threads.decode(min(self._body_bytes, PIECE_BYTES), explain)

    def _submit(self, call: JsonCall | HookedCall) -> None:
        servable = self.lease()
        if not isinstance(servable.runner, OnDemand):  # then it is never read again, and its memory is free
            self._http = None
        if isinstance(call, HookedCall):
            self._await(functools.partial(hooked.on_json, self, *call, self._body_bytes))
        else:
            self._call = call
            self._running = self.service.submit(
                servable, call.feeds, call.fetches, self.timeout, self._conclude, self.stages
            )

    def _conclude(self, outcome: Outcome) -> None:
        if self.canary and self._call:
            self.show_to_canary(self._call.feeds, self._call.fetches, outcome)
        if isinstance(outcome, InputError) and self._body_bytes > SMALL_BYTES:
            self._await(functools.partial(self._raise_with_advice, outcome))
            return
        if isinstance(outcome, Exception):
            self._deliver_failure(outcome)
            return
        assert self._call
        self.count_run()
        if json_long_output.is_long(outcome):
            self._await(functools.partial(self._answer_beside_loop, self._call, outcome))
            return
        try:
            body = self._call.answer(outcome)
            self.log(self._call.messages, outcome)
        except Exception as error:
            self._conclude(error)
        else:
            self._succeed(body)

    async def _answer_beside_loop(self, call: JsonCall, results: list[Array]) -> bytes:
        try:
            body = await self.service.codec_threads.encode(results, functools.partial(call.answer, results))
        except InputError as error:
            await self._raise_with_advice(error)
        self.log(call.messages, results)
        return body

    def _await(self, work: Callable[[], Awaitable[bytes | None]]) -> None:
        """The work gives the body of the answer, or None if it has handed the request on."""

        async def conclude() -> None:
            try:
                body = await work()
            except Exception as error:
                self._deliver_failure(error)
                traceback.clear_frames(error.__traceback__)  # or a large body waits for the cycle collector
            else:
                if body is not None:
                    self._succeed(body)

        self._running = asyncio.ensure_future(conclude())

    def _deliver_failure(self, error: Exception) -> None:
        if isinstance(error, FilesReplaced) and self._http:
            self._await(functools.partial(self._begin_again, self._http, error))
        else:
            self.deliver(self.refuse(error))

    async def _begin_again(self, http: Request, error: FilesReplaced) -> None:
        self._call = None
        await self.wait_for_new_files(error)
        answer = self.begin(http)
        if isinstance(answer, Response):
            self.deliver(answer)

    async def _describe(self) -> bytes:
        if self._action == "status":
            status = await self.service.status(self.target.name, self.target.version)
            return json.dumps(_as_json(status), indent=1).encode() + b"\n"
        servable = self.lease()
        if self._action == "openapi.json":
            url = self._path.rpartition(b"/")[0].decode(errors="replace")
            document = openapi.document(servable, url, self._rest.needs_token)
            return json.dumps(document | {"x-sigserve": await profile_of(servable)}).encode()
        spec = {"name": servable.name, "signature_name": "", "version": str(servable.version)}
        metadata = {"model_spec": spec, "metadata": {"signature_def": _as_json(signature_map(servable))}}
        return json.dumps(metadata, indent=1).encode() + b"\n"


@functools.lru_cache(1024)  # looking it up is quicker than making it
def _target(route: Route) -> Target:
    return Target(route.name, route.version, route.label)


def _as_json(message: Message) -> object:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
