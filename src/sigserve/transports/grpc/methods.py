"""What every gRPC method shares: who may call it, and how its request, response and errors travel."""

from __future__ import annotations

import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from enum import Enum, auto
from typing import NamedTuple, Protocol, TypeVar

from google.protobuf.message import DecodeError, Message

from sigserve.errors import InputError
from sigserve.serving.caller import Caller

log = logging.getLogger("sigserve")
FARTHEST_DEADLINE = 1e7
"""In seconds. One beyond it is taken as none."""
_LONGEST_ERROR = 1024
_USUAL_CLIENT_LIMIT = 4 * 2**20

Request = TypeVar("Request", bound=Message)
Method = Callable[[bytes, float | None, Caller | None], Awaitable[Message]]
"""From the request as it arrived, the seconds until its deadline and its metadata, to the response."""
Send = Callable[[bytes], Awaitable[None]]
StreamingMethod = Callable[[AsyncIterator[bytes], Send, Caller], Awaitable[None]]
"""It is given the requests, the function that sends a response, and the call's metadata."""


class Role(Enum):
    """Who may call a method. `Access` has the rules for each."""

    ANYONE = auto()
    CALLER = auto()
    MANAGER = auto()
    RELOADER = auto()


class Pending(Protocol):
    """A call whose request has arrived, as a fast path sees it."""

    request: bytes
    started: float
    is_wanted: bool
    caller: Caller | None

    def reply(self, response: bytes) -> None: ...

    def run(self) -> None:
        """Have its method answer it."""


class Offer(NamedTuple):
    """A method, and who may call it."""

    method: Method
    role: Role = Role.CALLER
    fast_path: Callable[[Pending], bool] | None = None
    """It is offered each call first, and says whether it takes it."""


class Stream(NamedTuple):
    """A method with many requests and responses, and who may call it."""

    method: StreamingMethod
    role: Role


def parsed(request_type: type[Request], data: bytes) -> Request:
    try:
        return request_type.FromString(data)
    except DecodeError as error:
        raise InputError(f"The request is no valid {request_type.DESCRIPTOR.name}.") from error


def unary(
    request_type: type[Request], answer: Callable[[Request], Awaitable[Message]], role: Role = Role.CALLER
) -> Offer:
    """For a method that needs only its parsed request."""
    return Offer(lambda data, *_: answer(parsed(request_type, data)), role)


def serialized(response: Message) -> bytes:
    data = response.SerializeToString()
    if len(data) > _USUAL_CLIENT_LIMIT:
        _warn_of_size()
    return data


def truncated(message: str) -> str:
    """An error travels as metadata, whose size clients limit."""
    text = message.encode(errors="replace")
    if len(text) <= _LONGEST_ERROR:
        return text.decode()
    return text[:_LONGEST_ERROR].decode(errors="ignore") + "...TRUNCATED"


@functools.cache  # so that it warns once
def _warn_of_size() -> None:
    log.warning(
        "A gRPC response is larger than 4 MiB. A client that reports 'Received message larger than max' "
        "needs the channel option ('grpc.max_receive_message_length', -1)."
    )
