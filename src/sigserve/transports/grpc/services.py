"""Every gRPC method that one worker offers, by its path."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable

from sigserve.errors import Code, SigserveError
from sigserve.protos import open_inference, serving
from sigserve.serving.caller import Caller
from sigserve.serving.service import Service
from sigserve.transports.grpc import health, reflection
from sigserve.transports.grpc.methods import Offer, Role, Send, Stream, StreamingMethod
from sigserve.transports.listening import Listening
from sigserve.transports.open_inference.grpc import OpenInferenceGrpc
from sigserve.transports.tf_serving.grpc import GrpcApi

_ARRIVAL_SECONDS = 0.5  # for the first call of a connection that has just been made


class Services:
    """Make it on the event loop. A path is `/package.Service/Method`."""

    def __init__(self, service: Service, listening: Listening) -> None:
        self._service = service
        self._access = listening.access
        tf_serving, inference = GrpcApi(service), OpenInferenceGrpc(service)
        offered = {
            serving.PREDICTION_SERVICE: tf_serving.prediction_methods(),
            serving.MODEL_SERVICE: tf_serving.model_methods(),
            open_inference.SERVICE: inference.methods(),
        }
        self._health = health.Health(list(offered))
        streaming = {
            f"/{open_inference.SERVICE.full_name}/ModelStreamInfer": Stream(inference.stream, Role.CALLER)
        }
        if listening.has_health_service:
            offered[health.SERVICE] = {"Check": Offer(self._health.check, Role.ANYONE)}
            streaming[f"/{health.SERVICE.full_name}/Watch"] = _for_anyone(self._health.watch)
            service.manager.spawn(self._keep_reporting())
        describe = reflection.Reflection(list(offered)).describe
        streaming[f"/{reflection.SERVICE.full_name}/ServerReflectionInfo"] = _for_anyone(describe)

        self.unary: dict[str, Offer] = {
            f"/{descriptor.full_name}/{name}": offer
            for descriptor, offers in offered.items()
            for name, offer in offers.items()
        }
        self.streaming = {
            path: Stream(functools.partial(self._until_stop, method), role)
            for path, (method, role) in streaming.items()
        }
        self._open_streams: set[asyncio.Timeout] = set()
        self._have_streams_ended = False

    def admit(self, role: Role, authorization: bytes | None) -> None:
        """Raises the refusal of a caller without the right token."""
        if role is Role.CALLER:
            self._access.admit_caller(authorization)
        elif role is not Role.ANYONE:
            self._access.admit_manager(authorization, is_reload=role is Role.RELOADER)

    async def announce_stop(self) -> None:
        """Fail health checks, answer for a moment more, and end the streams, which would hold up the stop."""
        self._health.report(is_serving=False)
        await asyncio.sleep(_ARRIVAL_SECONDS)
        self._have_streams_ended = True
        while self._open_streams:
            self._open_streams.pop().reschedule(0)

    async def _until_stop(
        self,
        method: StreamingMethod,
        requests: AsyncIterator[bytes],
        send: Send,
        caller: Caller,
    ) -> None:
        limit = asyncio.timeout(0 if self._have_streams_ended else None)
        try:
            async with limit:
                self._open_streams.add(limit)
                await method(requests, send, caller)
        except TimeoutError:
            raise SigserveError("The server is stopping.", Code.UNAVAILABLE) from None
        finally:
            self._open_streams.discard(limit)

    async def _keep_reporting(self) -> None:
        service = self._service
        while not service.is_draining:
            self._health.report(service.is_ready() or service.settings.is_drop_in)
            await service.manager.changed.wait()


def _for_anyone(method: Callable[[AsyncIterator[bytes], Send], Awaitable[None]]) -> Stream:
    return Stream(lambda requests, send, _: method(requests, send), Role.ANYONE)
