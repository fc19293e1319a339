"""gRPC's standard service for health checks."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from grpc_health.v1 import health_pb2

from sigserve.errors import Code, InputError
from sigserve.transports.grpc.methods import parsed

SERVICE: ServiceDescriptor = health_pb2.DESCRIPTOR.services_by_name["Health"]
_Status = health_pb2.HealthCheckResponse


class Health:
    """One status, under the empty name and under each service's name, with or without its package."""

    def __init__(self, services: Sequence[ServiceDescriptor]) -> None:
        self._names = {"", *(each.name for each in services), *(each.full_name for each in services)}
        self._status = _Status.NOT_SERVING
        self._changed = asyncio.Event()

    def report(self, is_serving: bool) -> None:
        self._status = _Status.SERVING if is_serving else _Status.NOT_SERVING
        self._changed.set()
        self._changed = asyncio.Event()

    async def check(self, request: bytes, *_: object) -> Message:
        if parsed(health_pb2.HealthCheckRequest, request).service not in self._names:
            raise InputError("The server has no service of that name.", Code.NOT_FOUND)
        response: Message = _Status(status=self._status)
        return response

    async def watch(self, requests: AsyncIterator[bytes], send: Callable[[bytes], Awaitable[None]]) -> None:
        name = parsed(health_pb2.HealthCheckRequest, await anext(requests, b"")).service
        sent = None
        while True:
            changed = self._changed
            status = self._status if name in self._names else _Status.SERVICE_UNKNOWN
            if status != sent:
                await send(_Status(status=status).SerializeToString())
                sent = status
            await changed.wait()
