"""Forms of request that the HTTP standards allow, and that few clients send."""

import asyncio
import os
import socket

import pytest
import uvloop

from sigserve.serving.limits import Limits
from sigserve.transports.http.messages import Response
from sigserve.transports.http.server import HttpServer


def exchange(sent, body=b""):
    """The requests that the handler got, and all that the client read."""
    handled = []

    def handler(request):
        handled.append(request)
        return Response(200, b"", body)

    async def scenario():
        server, listener = HttpServer(handler, Limits()), socket.create_server(("127.0.0.1", 0))
        await server.start(listener)
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(sent)
        writer.write_eof()
        answer = await reader.read()
        writer.close()
        await server.drain(0)
        return answer

    return handled, uvloop.run(scenario())


@pytest.mark.parametrize(
    ("target", "path", "host"),
    [
        (b"http://localhost:8501/v1/models/m?a=b", b"/v1/models/m?a=b", b"localhost:8501"),
        (b"HTTPS://[::1]:1/livez", b"/livez", b"[::1]:1"),
        (b"http://localhost", b"/", b"localhost"),
        (b"http://localhost?a=/b", b"/?a=/b", b"localhost"),
        (b"/http://localhost/livez", b"/http://localhost/livez", b"header"),
    ],
)
def test_a_target_in_absolute_form_gives_the_path_and_the_host(target, path, host):
    (request,), _ = exchange(b"GET %b HTTP/1.1\r\nHost: header\r\n\r\n" % target)
    assert (request.target, request.headers[b"host"]) == (path, host)


def test_trailers_are_not_headers():
    head = b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n"
    trailers = b"Host: b\r\nAuthorization: Bearer t\r\nContent-Encoding: gzip\r\n\r\n"
    (request,), _ = exchange(head + trailers)
    assert (request.headers, request.body) == ({b"host": b"a", b"transfer-encoding": b"chunked"}, b"x")
    for endless in (b"A: b\r\n" * 20_000 + b"\r\n", b"A: " + b"b" * 1_000_000):
        handled, answer = exchange(head + endless)
        assert not handled and answer.startswith(b"HTTP/1.1 431")


def test_two_hosts_are_refused():
    handled, answer = exchange(b"GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n")
    assert not handled and answer.startswith(b"HTTP/1.1 400")


def test_large_answers_to_pipelined_requests_arrive_whole():
    body = os.urandom(5_000_001)
    _, answer = exchange(b"GET / HTTP/1.1\r\n\r\n" * 3, body)
    assert answer == 3 * (b"HTTP/1.1 200 OK\r\nContent-Length: 5000001\r\n\r\n" + body)
