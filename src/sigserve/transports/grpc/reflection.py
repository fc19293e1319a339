"""gRPC's standard service for reflection, by which tools such as `grpcurl` learn the methods."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FileDescriptor, ServiceDescriptor
from grpc_reflection.v1alpha import reflection_pb2

from sigserve.transports.grpc.methods import parsed

SERVICE: ServiceDescriptor = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]


class Reflection:
    """Describes the given services and itself."""

    def __init__(self, services: Sequence[ServiceDescriptor]) -> None:
        self._services = [*services, SERVICE]
        self._servicer: Any = None

    async def describe(
        self, requests: AsyncIterator[bytes], send: Callable[[bytes], Awaitable[None]]
    ) -> None:
        if self._servicer is None:  # only now, since it imports grpcio
            library = await asyncio.to_thread(importlib.import_module, "grpc_reflection.v1alpha.reflection")
            # In the default pool, our names would clash with those of a client library in the same process.
            pool = descriptor_pool.DescriptorPool()
            for service in self._services:
                _copy(service.file, pool)
            self._servicer = library.ReflectionServicer([each.full_name for each in self._services], pool)
        async for data in requests:
            request = parsed(reflection_pb2.ServerReflectionRequest, data)
            (response,) = self._servicer.ServerReflectionInfo([request], None)
            await send(response.SerializeToString())


def _copy(file: FileDescriptor, pool: descriptor_pool.DescriptorPool) -> None:
    try:
        pool.FindFileByName(file.name)
    except KeyError:
        for dependency in file.dependencies:
            _copy(dependency, pool)
        pool.AddSerializedFile(file.serialized_pb)
