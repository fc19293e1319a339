"""The same methods on grpcio's server, for what the native one cannot do. It is far slower."""

from __future__ import annotations

import asyncio
import functools
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from time import perf_counter
from typing import TypeAlias

import grpc

from sigserve.errors import Code, InputError, SigserveError
from sigserve.serving.caller import Caller
from sigserve.serving.calls import advice
from sigserve.serving.service import Service
from sigserve.transports.accepting import Turns
from sigserve.transports.grpc import methods, options
from sigserve.transports.grpc.intake import Intake, wake_ups_in_bulk
from sigserve.transports.grpc.methods import Offer, Stream
from sigserve.transports.grpc.relay import Relay
from sigserve.transports.grpc.services import Services
from sigserve.transports.http import request_ids
from sigserve.transports.listening import Listening
from sigserve.transports.tls import BAD_PAIR

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
_POLL_SECONDS = 0.02
_BUSIEST_METHODS = ("Predict", "ModelInfer")


class GrpcioServer:
    """It listens on a private socket, to which the `Relay` brings the clients."""

    def __init__(self, service: Service, listening: Listening) -> None:
        self._listening = listening
        self._services = Services(service, listening)
        with wake_ups_in_bulk():
            self._server = grpc.aio.server(
                options=options.for_grpcio(service.settings.limits, listening.grpc_options)
            )
        self._intakes: list[Intake] = []
        for path, offer in self._services.unary.items():
            is_logged = listening.logs_requests and not path.startswith("/grpc.health.")
            handle = functools.partial(self._handle, offer, path.rpartition("/")[2] if is_logged else None)
            # As a stream of requests, since grpcio would read a single one before the token is checked.
            self._add(path, grpc.stream_unary_rpc_method_handler(handle))
        for path, stream in self._services.streaming.items():
            self._add(path, grpc.stream_stream_rpc_method_handler(functools.partial(self._stream, stream)))
        self._relay = Relay(self._listen_privately())

    def _add(self, path: str, handler: grpc.RpcMethodHandler[bytes, bytes]) -> None:
        _, service, name = path.split("/")
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service, {name: handler})]
        )
        if name in _BUSIEST_METHODS:
            self._intakes.append(Intake(self._server, service, name, handler))

    def _listen_privately(self) -> str:
        name = f"sigserve-{os.urandom(8).hex()}"
        if sys.platform == "win32":
            return str(self._listen("127.0.0.1:0"))
        if sys.platform == "linux":  # an abstract socket leaves no file behind
            self._listen(f"unix-abstract:{name}")
            return f"\0{name}"
        path = os.path.join(tempfile.gettempdir(), name)
        self._listen(f"unix:{path}")
        return path

    def _listen(self, address: str) -> int:
        tls = self._listening.tls
        if tls is None:
            return self._server.add_insecure_port(address)
        pair = (tls.server_key.encode(), tls.server_cert.encode())
        authority = tls.custom_ca.encode() if tls.client_verify else None
        try:
            credentials = grpc.ssl_server_credentials([pair], authority, tls.client_verify)
            return self._server.add_secure_port(address, credentials)
        except RuntimeError as error:
            raise InputError(BAD_PAIR) from error

    async def start(self, listeners: Sequence[socket.socket], turns: Turns | None) -> None:
        await self._server.start()
        for intake in self._intakes:
            intake.start()
        for listener in listeners:
            await self._relay.listen(listener, turns)

    async def drain(self, seconds: float) -> None:
        """Take no new connection, and give the calls that have begun so long to end."""
        deadline = perf_counter() + seconds
        await self._services.announce_stop()
        self._relay.stop_listening()
        for intake in self._intakes:
            intake.stop()
        await self._server.stop(seconds)
        while self._relay.is_busy and perf_counter() < deadline:
            await asyncio.sleep(_POLL_SECONDS)

    async def _handle(
        self, offer: Offer, logged_as: str | None, requests: AsyncIterator[bytes], context: Context
    ) -> bytes:
        metadata = _metadata(context)
        caller = Caller(metadata.get)
        answering = self._answer(offer, metadata.get(b"authorization"), caller, context)
        if not logged_as:
            return await answering
        started = perf_counter()
        status = Code.CANCELLED.name
        request_id = request_ids.chosen(metadata.get(request_ids.HEADER.encode()))
        context.set_trailing_metadata(((request_ids.HEADER, request_id),))
        try:
            answer = await answering
            status = getattr(context.code(), "name", Code.OK.name)
            return answer
        finally:
            request_ids.record(request_id, "grpc", logged_as, status, perf_counter() - started, caller)

    async def _answer(
        self, offer: Offer, authorization: bytes | None, caller: Caller, context: Context
    ) -> bytes:
        try:
            self._services.admit(offer.role, authorization)
            request = await context.read()
            if not isinstance(request, bytes):
                raise SigserveError("This method takes one message, and got none.", Code.UNIMPLEMENTED)
            timeout: float | None = context.time_remaining()
            if timeout is not None and timeout > methods.FARTHEST_DEADLINE:
                timeout = None
            return methods.serialized(await offer.method(request, timeout, caller))
        except Exception as error:
            _fail(context, error)
            return b""

    async def _stream(self, stream: Stream, requests: AsyncIterator[bytes], context: Context) -> None:
        metadata = _metadata(context)
        try:
            self._services.admit(stream.role, metadata.get(b"authorization"))
            await stream.method(aiter(requests), context.write, Caller(metadata.get))
        except SigserveError as error:
            _fail(context, error)


def _fail(context: Context, error: Exception) -> None:
    problem = advice.explained(error, None)
    context.set_code(grpc.StatusCode[problem.code.name])
    context.set_details(methods.truncated(problem.message))


def _metadata(context: Context) -> dict[bytes, bytes]:
    items = context.invocation_metadata() or ()
    return {name.encode(): value.encode() for name, value in items if isinstance(value, str)}
