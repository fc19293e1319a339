"""What the HTTP server and its routes pass to each other."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from sigserve.serving.caller import Caller

JSON = b"Content-Type: application/json\r\n"


class Request(NamedTuple):
    """A whole request. It has only the headers that some route reads, by their names in lower case."""

    method: bytes
    target: bytes
    headers: dict[bytes, bytes]
    body: bytes
    connection: bytes
    """The Connection header to answer with, if one is needed."""
    local_address: str = ""
    """The address of this machine that the connection arrived at."""
    caller: Caller | None = None


class Response(NamedTuple):
    """A whole response. Its headers are lines as they are sent, without Content-Length."""

    status: int
    headers: bytes
    body: bytes


class Later:
    """A response that is not ready. Unlike a future's, its delivery waits for no turn of the event loop."""

    __slots__ = ("deliver",)
    deliver: Callable[[Response], None]

    def cancel(self) -> None:
        raise NotImplementedError
