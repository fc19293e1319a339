"""The routes under /ui. Files need no token; whatever tells of a model is under /ui/api/."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import parse_qs, unquote

from sigserve._version import __version__
from sigserve.errors import Code, InputError
from sigserve.serving import advice
from sigserve.serving.service import Service
from sigserve.text import quoted
from sigserve.transports.http_messages import JSON, Request, Response
from sigserve.transports.ui import files
from sigserve.transports.ui.dossier import Dossier
from sigserve.transports.ui.settings import PageSettings
from sigserve.transports.ui.topics import TOPICS, Question

MOST_BODY_BYTES = 64 * 2**20
_MODEL = re.compile(r"models/([^/]+)/([0-9]{1,19})/([a-z]+)")
_HEADERS = JSON + b"Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n"
_STATUS = {Code.NOT_FOUND: 404, Code.DEADLINE_EXCEEDED: 504, Code.INTERNAL: 500}
_KEPT_DOSSIERS, _KEPT_SECONDS = 3, 300


class Page:
    def __init__(
        self, service: Service, settings: PageSettings, grpc_port: Callable[[], int | None], has_tls: bool
    ) -> None:
        """`grpc_port` and `has_tls` say how a copied request reaches the gRPC front."""
        self._service, self._settings = service, settings
        self._grpc_port, self._has_tls = grpc_port, has_tls
        self._threads = ThreadPoolExecutor(2, "sigserve-page")
        self._dossiers: dict[tuple[object, ...], tuple[Dossier, asyncio.TimerHandle]] = {}

    def __call__(self, request: Request, path: bytes) -> Response | asyncio.Future[Response]:
        if not path.startswith(b"/ui/api/"):
            return files.answer(request.method, path)
        route = path.removeprefix(b"/ui/api/").decode(errors="replace")
        return asyncio.ensure_future(self._answer(request, route))

    async def _answer(self, request: Request, route: str) -> Response:
        try:
            return Response(200, _HEADERS, await self._route(request, route))
        except Exception as error:
            problem = advice.explained(error, None)
            return Response(_STATUS.get(problem.code, 400), _HEADERS, _encoded({"error": problem.message}))

    async def _route(self, request: Request, route: str) -> bytes:
        if (request.method, route) == (b"GET", "fleet"):
            return _encoded({"sigserve": __version__, "models": await self._fleet()})
        # Unlike a POST, a PUT cannot come from another site's page without this server's consent.
        if (request.method, route) == (b"PUT", "loaded") and self._settings.resting:
            await self._service.configure([self._settings.resting.config])
            return b"{}"
        found = _MODEL.fullmatch(route)
        topic = found and TOPICS.get((request.method, found[3]))
        if not found or not topic:
            raise InputError(f"The page has no route {quoted([route])} for this method.", Code.NOT_FOUND)
        if len(request.body) > MOST_BODY_BYTES:
            raise InputError(f"The form holds more than {MOST_BODY_BYTES >> 20} MiB. Choose a smaller file.")
        query = parse_qs(request.target.partition(b"?")[2].decode(errors="replace"))
        question = Question(query, request.body, self._grpc_port(), self._has_tls)
        dossier = self._dossier(unquote(found[1]), int(found[2]))
        return await asyncio.wrap_future(self._threads.submit(lambda: _encoded(topic(dossier, question))))

    async def _fleet(self) -> list[dict[str, Any]]:
        models, resting = await self._service.overview(), self._settings.resting
        if resting and not any(model["versions"] for model in models):
            version = {"version": resting.version, "state": "RESTING", "reason": "", "engine": None}
            traffic = {"answered": 0, "failed": 0, "answer_seconds": 0}
            return [{"name": resting.config.name, "versions": [version], **traffic}]
        return models

    def _dossier(self, name: str, version: int) -> Dossier:
        """A dossier holds whole graphs, so only the last few are kept, and not for long."""
        entry, resting = self._service.manager.entries.get(name), self._settings.resting
        servable = entry.available.get(version) if entry else None
        if entry and version in entry.wanted:
            path, failure = entry.wanted[version], entry.versions[version].error
        elif resting and (resting.config.name, resting.version) == (name, version):
            path, failure = resting.path, None
        else:
            raise InputError(f"This server has no version {version} of {quoted([name])}.", Code.NOT_FOUND)
        key = (name, version, path, failure, servable)
        if key in self._dossiers:
            dossier = self._forget(key)
        else:
            dossier = Dossier(name, version, path, self._service.settings.overrides, self._settings, servable)
        expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget, key)
        self._dossiers[key] = dossier, expiry
        if len(self._dossiers) > _KEPT_DOSSIERS:
            self._forget(next(iter(self._dossiers)))
        return dossier

    def _forget(self, key: tuple[object, ...]) -> Dossier:
        dossier, expiry = self._dossiers.pop(key)
        expiry.cancel()
        return dossier


def _encoded(document: Any) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()
