"""The listening sockets, which outlive any one worker."""

from __future__ import annotations

import contextlib
import ctypes
import os
import socket
import struct
import sys
from pathlib import Path

from sigserve.errors import InputError
from sigserve.transports.accepting import ConnectionCounts
from sigserve.transports.listening import BACKLOG, Listening, address

DRAIN_SECONDS = 30.0
"""How long the requests in flight have, once the ports are closed."""
_GRPC = "Failed to BuildAndStart gRPC server: it"  # the stock server's words
_NO_UNIX_SOCKETS = f"{_GRPC} cannot listen on a UNIX socket on Windows. Give it a port."
_SO_ATTACH_FILTER = 26


class Ports:
    """Bound at once, so that a taken port is reported early, but open only after `listen`.

    Workers inherit the sockets, so a connection that a dying worker has not accepted waits for another.
    """

    def __init__(self, listening: Listening, workers: int = 1) -> None:
        self.rest_port, self.grpc_port = listening.rest_port, listening.grpc_port
        self.rest: socket.socket | None = None
        self.grpc: socket.socket | None = None
        self.rest_counts, self.grpc_counts = ConnectionCounts(workers), ConnectionCounts(workers)
        if self.rest_port and self.rest_port == self.grpc_port:
            raise InputError(f"REST and gRPC cannot share port {self.rest_port}. Give each its own.")
        if listening.grpc_socket and sys.platform == "win32":
            raise InputError(_NO_UNIX_SOCKETS)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            if self.grpc_port is not None:
                # To gRPC servers, 0.0.0.0 means the IPv6 addresses too.
                host = None if listening.host == "0.0.0.0" else listening.host
                self.grpc = _bound(host, self.grpc_port, _GRPC)
                self.grpc_port = self.grpc.getsockname()[1]
            if self.rest_port is not None:
                self.rest = _bound(listening.host, self.rest_port, "REST")
                self.rest_port = self.rest.getsockname()[1]
            on_failure.pop_all()

    def listen(self) -> None:
        for listener in filter(None, (self.rest, self.grpc)):
            try:
                listener.listen(BACKLOG)
            except OSError as error:
                port = listener.getsockname()[1]
                raise InputError(f"Port {port} cannot be opened: {error.strerror}.") from error

    def turn_away_grpc(self) -> None:
        """Drop each SYN, while the workers take the connections that have only just been made.

        Closing would reset those, and a proxy cannot repeat a call that it has begun to send. A client whose
        SYN is dropped tries again in a second, and has lost nothing.
        """
        if self.grpc is None or sys.platform != "linux":
            return
        # Classic BPF: an operation, two jumps and an operand.
        load_tcp_flags, skip_one_unless_syn = (0x30, 0, 0, 13), (0x45, 0, 1, 0x02)
        drop, keep = (0x06, 0, 0, 0), (0x06, 0, 0, 2**32 - 1)
        steps = [struct.pack("HBBI", *step) for step in (load_tcp_flags, skip_one_unless_syn, drop, keep)]
        program = ctypes.create_string_buffer(b"".join(steps))
        with contextlib.suppress(OSError):  # some sandboxes have no filters
            self.grpc.setsockopt(
                socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(steps), ctypes.addressof(program))
            )

    def close(self) -> None:
        for listener in filter(None, (self.rest, self.grpc)):
            listener.close()


def unix_listener(path: str) -> socket.socket:
    """It replaces a socket that an earlier server has left there, but no other file."""
    if sys.platform == "win32":
        raise InputError(_NO_UNIX_SOCKETS)
    listener = socket.socket(socket.AF_UNIX)
    try:
        if Path(path).is_socket():
            os.unlink(path)
        listener.bind(path)
        listener.listen(BACKLOG)
    except OSError as error:
        listener.close()
        reason = error.strerror or error
        raise InputError(f"{_GRPC} cannot listen on unix:{path}: {reason}. Choose another path.") from error
    return listener


def _bound(host: str | None, port: int, what: str) -> socket.socket:
    listener = None
    try:
        family, name = _resolved(host, port)
        listener = socket.socket(family, proto=socket.IPPROTO_TCP)  # named, or asyncio sets no TCP_NODELAY
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.bind((name, port))
    except (OSError, OverflowError, UnicodeError) as error:
        if listener:
            listener.close()
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"{what} cannot listen on {address(host or '0.0.0.0', port)}: {reason}. "
            "Choose another port, or stop what holds this one."
        ) from error
    return listener


def _resolved(host: str | None, port: int) -> tuple[socket.AddressFamily, str]:
    """The family and the address to bind. A name that has both kinds of address gets its IPv4 one."""
    if host is None:
        return (socket.AF_INET6, "::") if socket.has_dualstack_ipv6() else (socket.AF_INET, "0.0.0.0")
    family, *_, found = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    return family, str(found[0])
