"""The routes under /ui. Files need no token; whatever tells of a model is under /ui/api/."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable

from sigserve.serving.service import Service
from sigserve.transports.http import JSON, Request, Response
from sigserve.transports.ui.settings import PageSettings


class Page:
    def __init__(
        self, service: Service, settings: PageSettings, grpc_port: Callable[[], int | None], has_tls: bool
    ) -> None:
        """`grpc_port` and `has_tls` say how a copied request reaches the gRPC front."""
        self._service = service

    def __call__(self, request: Request, path: bytes) -> Response | asyncio.Future[Response]:
        return asyncio.ensure_future(self._fleet())

    async def _fleet(self) -> Response:
        return Response(200, JSON, json.dumps({"models": await self._service.overview()}).encode())
