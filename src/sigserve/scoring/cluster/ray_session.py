"""Start Ray or join a cluster, without letting Ray talk to anyone else."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
from collections.abc import Iterator
from typing import Any
from unittest import mock

from sigserve.engines.tensorflow.runtime import is_verbose, native_logs_off
from sigserve.errors import Code, InputError
from sigserve.system import installation, machine
from sigserve.text import shorten

LOCAL = "local"
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_NO_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0"}
_QUIET = {"RAY_BACKEND_LOG_LEVEL": "fatal", "RAY_DATA_DISABLE_PROGRESS_BARS": "1"}
# Otherwise Ray listens on the address that has a route to a public name server.
_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextlib.contextmanager
def without_api_server() -> Iterator[None]:
    """Ray starts this process even with the dashboard and the statistics off, and it then asks the metadata
    addresses of three clouds where it runs. No setting prevents that, and Ray Data does not need it.
    """
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield


@contextlib.contextmanager
def connected(address: str) -> Iterator[Any]:
    """The module `ray`. A connection that the caller has made is used as it is, and left open."""
    settings = dict(_NO_STATISTICS)
    if not is_verbose():
        settings |= _QUIET
    if address == LOCAL or address.rpartition(":")[0] in _LOOPBACK:
        settings |= _ON_LOOPBACK
    with mock.patch.dict(os.environ, settings):
        try:
            with native_logs_off():
                import ray
                import ray.data
        except ImportError as error:
            raise InputError(
                f"--ray needs Ray. Run `{installation.install_command('ray')}`.", Code.UNIMPLEMENTED
            ) from error
        if ray.is_initialized():
            yield ray
            return
        try:
            with native_logs_off():
                _connect(ray, address)
            yield ray
        finally:
            ray.shutdown()


def _connect(ray: Any, address: str) -> None:
    level = logging.INFO if is_verbose() else logging.CRITICAL
    options = {"logging_level": level, "log_to_driver": is_verbose()}
    logging.getLogger("ray.data").setLevel(level)
    try:
        if address == LOCAL:
            # The constant, since the caller may have imported Ray before the variable was set.
            with without_api_server(), mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
                ray.init(LOCAL, num_cpus=machine.cpus(), include_dashboard=False, **options)
            return
        if address != "auto":
            _require_listening(address)
        ray.init(address, **options)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(
            f"--ray {address}: {shorten(str(error).strip().rstrip('.'), 300)}. Run this on a node of the "
            "cluster, with the HOST:PORT that `ray start --head` printed.",
            Code.UNAVAILABLE,
        ) from error


def _require_listening(address: str) -> None:
    """Ray itself would try for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise ValueError("this is not of the form HOST:PORT")
    socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
