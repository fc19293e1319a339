"""REST predict on one keep-alive connection to loopback, with every answer checked."""

import contextlib
import functools
import json
import re
import socket
import subprocess
import time

import numpy as np

from benchmarks.measuring import BIN, Result, interleaved, model

ROUND_SECONDS = 1.0
ROWS = {"tiny": [1.5], "mlp": [np.random.default_rng(0).random(100).round(6).tolist()]}


@contextlib.contextmanager
def listening(program, *arguments):
    """Start a server whose last argument is its port, and yield the port once it is open."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [BIN / program, *arguments, str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            for _ in range(1200):
                with socket.socket() as probe:
                    if server.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def ask(connection, request):
    connection.sendall(request)
    head, _, body = connection.recv(1 << 16).partition(b"\r\n\r\n")
    length = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
    return body + connection.recv(length - len(body), socket.MSG_WAITALL) if len(body) < length else body


def rate(port, rows, answers):
    body = json.dumps({"instances": rows}).encode()
    request = b"POST /v1/models/m:predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (
        len(body),
        body,
    )
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        count, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < ROUND_SECONDS:
            answers.add(ask(connection, request))
            count += 1
    return count / elapsed


def rest(folder):
    for name, rows in ROWS.items():
        version, answers = model(folder, name) / "1", set()
        with (
            listening("sigserve", "serve", version, "--name=m", "--grpc-port=0", "--rest-port") as ours,
            listening("python", "-m", "benchmarks.fastapi_peer", version) as peer,
        ):
            found = interleaved(
                7,
                ours=functools.partial(rate, ours, rows, answers),
                peer=functools.partial(rate, peer, rows, answers),
            )
        first, *others = (json.loads(answer)["predictions"] for answer in answers)
        for other in others:
            np.testing.assert_allclose(other, first, 1e-5)
        figures = f"{found['ours']:,.0f} against {found['peer']:,.0f} requests/s"
        yield Result(
            f"REST predict of `{name}`, one connection: rate over FastAPI's",
            figures,
            found["ours"] / found["peer"],
            4,
        )
