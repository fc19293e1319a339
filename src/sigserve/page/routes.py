"""The routes under /ui. Files need no token; whatever tells of a model is under /ui/api/."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sigserve._version import __version__
from sigserve.errors import Code, InputError
from sigserve.page import files
from sigserve.page.api_routes import ROUTES, ApiRequest
from sigserve.page.forms import culprits
from sigserve.page.model_details import ModelDetails
from sigserve.serving.calls import advice
from sigserve.serving.service import Service
from sigserve.serving.stores.object_store import StoreSource
from sigserve.text import quoted
from sigserve.transports.access import Access
from sigserve.transports.http.messages import JSON, Request, Response
from sigserve.transports.http.query import read_query
from sigserve.transports.listening import PageSettings

MOST_BODY_BYTES = 64 * 2**20
_MODEL = re.compile(r"models/([^/]+)/([0-9]{1,19})/([a-z]+)")
_HEADERS = JSON + b"Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n"
_STATUS = {Code.NOT_FOUND: 404, Code.DEADLINE_EXCEEDED: 504, Code.INTERNAL: 500}
_KEPT_VERSIONS = 3
_KEPT_SECONDS = 300


class Page:
    """Answers a request for a path under /ui. What reads a model's files runs on its own threads."""

    def __init__(
        self,
        service: Service,
        settings: PageSettings,
        grpc_port: Callable[[], int | None],
        has_tls: bool,
        access: Access,
    ) -> None:
        """`grpc_port` and `has_tls` say how a copied request reaches the gRPC server."""
        self._service, self._settings, self._access = service, settings, access
        self._grpc_port, self._has_tls = grpc_port, has_tls
        self._threads = ThreadPoolExecutor(2, "sigserve-page")
        self._kept: dict[tuple[object, ...], tuple[ModelDetails, asyncio.TimerHandle]] = {}

    def __call__(self, request: Request, path: bytes) -> Response | asyncio.Future[Response]:
        if not path.startswith(b"/ui/api/"):
            read_query(request.target)
            return files.answer(request.method, path)
        name = path.removeprefix(b"/ui/api/").decode(errors="replace")
        return asyncio.ensure_future(self._answer(request, name))

    async def _answer(self, request: Request, name: str) -> Response:
        try:
            return Response(200, _HEADERS, await self._dispatch(request, name))
        except Exception as error:
            problem = advice.explained(error, None)
            return Response(_STATUS.get(problem.code, 400), _HEADERS, _encoded({"error": problem.message}))

    async def _dispatch(self, request: Request, name: str) -> bytes:
        if (request.method, name) == (b"GET", "fleet"):
            read_query(request.target)
            models = await self._fleet(self._access.is_http_manager(request.headers))
            refusal = self._service.catalog.refused_reload
            return _encoded({"sigserve": __version__, "refused_reload": refusal, "models": models})
        # Unlike a POST, a PUT cannot come from another site's page without this server's consent.
        if (request.method, name) == (b"PUT", "loaded") and self._settings.unloaded:
            read_query(request.target)
            await self._service.configure([self._settings.unloaded.config])
            return b"{}"
        found = _MODEL.fullmatch(name)
        route = ROUTES.get((request.method, found[3])) if found else None
        if not found or not route:
            raise InputError(f"The page has no route {quoted([name])} for this method.", Code.NOT_FOUND)
        if len(request.body) > MOST_BODY_BYTES:
            raise InputError(f"The form holds more than {MOST_BODY_BYTES >> 20} MiB. Choose a smaller file.")
        query = read_query(request.target, route.parameters, route.repeatable)
        details = self._details_of(unquote(found[1]), int(found[2]))
        arguments: list[object] = [details]
        if request.method == b"POST":
            arguments.append(ApiRequest(request.body, self._grpc_port(), self._has_tls))
        arguments += [query.get(parameter, [""])[-1] for parameter in route.parameters]
        arguments += [query.get(parameter, []) for parameter in route.repeatable]
        answer = await asyncio.wrap_future(self._threads.submit(route.answer, *arguments))
        if not isinstance(answer, culprits.Trials):
            return await asyncio.wrap_future(self._threads.submit(_encoded_with_url, answer, details))
        # This route alone goes on to run the model.
        servable = self._service.lease(details.name, details.version, None)
        try:
            return _encoded(await culprits.find(self._service, servable, answer))
        finally:
            servable.release()

    async def _fleet(self, is_manager: bool) -> list[dict[str, Any]]:
        """The server remembers models and versions that have left, but has nothing to show of them."""
        entries, unloaded = self._service.manager.entries, self._settings.unloaded
        models = []
        for model in await self._service.overview(with_examples=is_manager):
            name = model["name"]
            versions = [each for each in model["versions"] if self._path_of(name, each["version"])]
            if versions or (name in entries and entries[name].source):
                models.append(model | {"versions": versions})
        if unloaded and not any(model["versions"] for model in models):
            version = {"version": unloaded.version, "state": "NOT_LOADED", "reason": "", "engine": None}
            traffic = {"answered": 0, "failed": 0, "answer_seconds": 0}
            return [{"name": unloaded.config.name, "versions": [version], **traffic}]
        return models

    def _path_of(self, name: str, version: int) -> Path | None:
        entry = self._service.manager.entries.get(name)
        if entry is None or version not in entry.versions:
            return None
        # A version that is no longer wanted serves until its successor is up.
        loaded_from = entry.versions[version].loaded_from
        return entry.wanted.get(version) or (loaded_from[1] if loaded_from else None)

    def _details_of(self, name: str, version: int) -> ModelDetails:
        """These hold whole graphs, so only the last few are kept, and not for long."""
        entry, unloaded = self._service.manager.entries.get(name), self._settings.unloaded
        servable = entry.available.get(version) if entry else None
        url = ""
        if entry and (path := self._path_of(name, version)):
            failure = entry.versions[version].error
            loaded_from = entry.versions[version].loaded_from
            source = loaded_from[0] if loaded_from else entry.source
            url = source.urls[path] if isinstance(source, StoreSource) else ""
        elif unloaded and (unloaded.config.name, unloaded.version) == (name, version):
            path, failure = unloaded.path, None
        else:
            raise InputError(f"This server has no version {version} of {quoted([name])}.", Code.NOT_FOUND)
        if url and not servable:
            why = failure.message.replace(str(path), url) if failure else ""
            raise InputError(f"The server keeps a copy of {url} only while it serves it.\n{why}".strip())
        key = (name, version, path, failure, servable)
        if key in self._kept:
            details = self._forget(key)
        else:
            overrides = self._service.settings.overrides
            details = ModelDetails(name, version, path, overrides, self._settings, servable, url)
        expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget, key)
        self._kept[key] = details, expiry
        if len(self._kept) > _KEPT_VERSIONS:
            self._forget(next(iter(self._kept)))
        return details

    def _forget(self, key: tuple[object, ...]) -> ModelDetails:
        details, expiry = self._kept.pop(key)
        expiry.cancel()
        return details


def _encoded_with_url(answer: object, details: ModelDetails) -> bytes:
    """The user knows a version in a store by its URL, and not by the server's temporary download."""
    if not details.url:
        return _encoded(answer)
    download, url = (_encoded(text)[1:-1] for text in (str(details.path), details.url))
    return _encoded(answer).replace(download, url)


def _encoded(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()
