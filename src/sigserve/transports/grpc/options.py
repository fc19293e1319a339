"""The options of the gRPC port, and which of the two servers is to serve it."""

from __future__ import annotations

import importlib.util
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from sigserve.errors import InputError
from sigserve.serving.limits import STOCK_BODY_BYTES, Limits
from sigserve.text import quoted

VARIABLE = "SIGSERVE_GRPC"
AUTO, NATIVE, GRPCIO = "auto", "native", "grpcio"
ChannelArguments = Mapping[str, int | str]

_FEWEST_STREAMS = 4096
# The channel arguments that the native server follows, and their fields of `Options`. A later one wins.
_FOLLOWED = {
    "grpc.max_receive_message_length": "request_bytes",
    "grpc.max_send_message_length": "response_bytes",
    "grpc.max_metadata_size": "metadata_bytes",
    "grpc.absolute_max_metadata_size": "metadata_bytes",
    "grpc.max_concurrent_streams": "streams",
    "grpc.max_allowed_incoming_connections": "connections",
    "grpc.server_handshake_timeout_ms": "handshake_ms",
    "grpc.max_connection_idle_ms": "idle_ms",
    "grpc.max_connection_age_ms": "age_ms",
    "grpc.max_connection_age_grace_ms": "age_grace_ms",
    "grpc.keepalive_time_ms": "keepalive_ms",
    "grpc.keepalive_timeout_ms": "keepalive_timeout_ms",
}
_PINGS_WITHOUT_CALLS = "grpc.keepalive_permit_without_calls"
# Arguments that begin so ask nothing of it: they tune grpcio's own transport or excuse a client's pings, all
# of which it answers, or no server reads them.
_NEEDLESS = (
    "grpc.http2.",
    "grpc.so_reuseport",
    "grpc.optimization_target",
    "grpc.max_message_length",
    "grpc.enable_retries",
    "grpc.lb_policy_name",
)


class Choice(NamedTuple):
    """Which server answers gRPC, as `/status` reports it."""

    server: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the native server holds its connections to. The defaults are those of grpcio."""

    request_bytes: int
    response_bytes: int = STOCK_BODY_BYTES
    metadata_bytes: int
    streams: int
    """Calls at once on one connection. The client holds back any more."""
    connections: int
    handshake_ms: float
    idle_ms: float
    age_ms: float = math.inf
    age_grace_ms: float = math.inf
    keepalive_ms: float = 7_200_000
    keepalive_timeout_ms: float = 20_000
    pings_without_calls: bool = False


def choose(arguments: ChannelArguments) -> Choice:
    wanted = os.environ.get(VARIABLE) or AUTO
    if wanted not in (AUTO, NATIVE, GRPCIO):
        raise InputError(f"{VARIABLE} is {quoted([wanted])}. Set it to {AUTO}, {NATIVE} or {GRPCIO}.")
    if wanted == GRPCIO:
        return Choice(GRPCIO, f"{VARIABLE} asks for it")
    obstacle = _obstacle(arguments)
    if obstacle and wanted == NATIVE:
        raise InputError(f"{VARIABLE} asks for the native gRPC server, but {obstacle}. Unset {VARIABLE}.")
    return Choice(GRPCIO, obstacle) if obstacle else Choice(NATIVE, "")


def _obstacle(arguments: ChannelArguments) -> str:
    if importlib.util.find_spec("ngh2") is None:
        return "the package ngh2 is not installed"
    for key, value in arguments.items():
        if key in _FOLLOWED:
            is_understood = isinstance(value, int) and (value > 0 or _means_no_limit(key, value))
        else:
            is_understood = key.startswith((*_NEEDLESS, _PINGS_WITHOUT_CALLS)) or not key.startswith("grpc.")
        if not is_understood:
            return f"only grpcio takes the channel argument {key}={value}"
    return ""


def _means_no_limit(key: str, value: int | str) -> bool:
    return value == -1 and key.endswith("_message_length")


def for_native(limits: Limits, arguments: ChannelArguments) -> Options:
    options = Options(
        request_bytes=limits.body_bytes,
        metadata_bytes=limits.header_bytes,
        # More than fit in a queue, so that a client hears of an overload and does not hide it.
        streams=max(4 * limits.queue_length, _FEWEST_STREAMS),
        connections=limits.connections,
        handshake_ms=limits.stalled_seconds * 1000,
        idle_ms=limits.idle_seconds * 1000,
        pings_without_calls=arguments.get(_PINGS_WITHOUT_CALLS) == 1,
    )
    for key, field in _FOLLOWED.items():
        if key in arguments:
            value = STOCK_BODY_BYTES if _means_no_limit(key, arguments[key]) else arguments[key]
            options = replace(options, **{field: value})  # type: ignore[arg-type]
    return options


def for_grpcio(limits: Limits, arguments: ChannelArguments) -> list[tuple[str, int | str]]:
    defaults = for_native(limits, {})
    own = {key: getattr(defaults, field) for key, field in _FOLLOWED.items()}
    return list({**{key: value for key, value in own.items() if value < math.inf}, **arguments}.items())
