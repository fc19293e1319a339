"""The management routes of rollouts, beside those of the Open Inference Protocol's model repository."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Awaitable
from typing import Any
from urllib.parse import unquote

from sigserve.errors import Code, InputError
from sigserve.formats import rollout_plan
from sigserve.serving.service import Service
from sigserve.text import quoted
from sigserve.transports.http import bodies
from sigserve.transports.http.messages import JSON, Request, Response

ROUTE = re.compile(r"/v2/repository/models/([^/]+)/(rollout|promote|rollback)")
_LARGEST_BODY = 2**13


async def answer(service: Service, request: Request, route: re.Match[str]) -> Response:
    """For a caller that may manage the server. Each route answers with how the rollout stands afterwards."""
    name, action = unquote(route[1]), route[2]
    if (request.method, action) != (b"GET", "rollout"):
        document = await _document(service, request)
        # A caller that gives up must not leave the change half applied.
        await asyncio.shield(_change(service, name, request.method, action, document))
    view = await service.rollouts.describe(name)
    return Response(200, JSON + b"Cache-Control: no-store\r\n", json.dumps(view, indent=1).encode() + b"\n")


async def _document(service: Service, request: Request) -> dict[str, Any]:
    body = await bodies.body_of(request, service) or b"{}"
    document = bodies.parse(body, service.settings.limits) if len(body) <= _LARGEST_BODY else None
    if not isinstance(document, dict):
        raise InputError('The body must be a JSON object of at most 8 kB, such as {"shadow": "10%"}.')
    return document


def _change(
    service: Service, name: str, method: bytes, action: str, given: dict[str, Any]
) -> Awaitable[None]:
    rollouts, version = service.rollouts, given.pop("version", None)
    if not re.fullmatch(r"None|[0-9]{1,19}", str(version)):
        raise InputError(f'"version" is {quoted([version])}, and must be the number of a version.')
    version = None if str(version) == "None" else int(version)
    if action == "rollout" and method == b"DELETE":
        return rollouts.stop(name)
    if method != b"POST":
        raise InputError(f"The route {action} takes POST, and not {method.decode()}.", Code.NOT_FOUND)
    if action == "rollout":
        return rollouts.start(name, rollout_plan.plan_of(given), version)
    if given:
        raise InputError(f'The route {action} takes "version" at most, and not {quoted(given)}.')
    return rollouts.promote(name, version) if action == "promote" else rollouts.roll_back(name, version)
