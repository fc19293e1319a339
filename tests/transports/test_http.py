"""The HTTP protocol, over real sockets."""

import asyncio
import contextlib
import itertools
import json
import re
import socket

import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st

from sigserve.serving.limits import Limits
from sigserve.transports.http.messages import Response
from sigserve.transports.http.server import HttpServer

PREDICT = b"POST /v1/models/adder:predict HTTP/1.1\r\nHost: x\r\n"


def request(value, head=PREDICT):
    body = json.dumps({"instances": [value]}).encode()
    return head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def connect(server):
    connection = socket.create_connection(("127.0.0.1", server.rest_port), 30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def exchange(server, *pieces):
    """Send, close the writing half, and read to the end."""
    with connect(server) as connection:
        for piece in pieces:
            connection.sendall(piece)
        connection.shutdown(socket.SHUT_WR)
        return read_all(connection)


def predictions(answer):
    return [float(value) for value in re.findall(rb'"predictions":\[([\d.]+)\]', answer)]


def statuses(answer):
    return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", answer)]


CHUNKED = (
    PREDICT
    + b'Transfer-Encoding: chunked\r\n\r\n5\r\n{"ins\r\nD;x=1\r\ntances": [2]}\r\n0\r\nTrailer: 1\r\n\r\n'
)
UPGRADE = PREDICT + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
SLOW = request(20_000, PREDICT.replace(b"adder", b"looping"))
STREAM = SLOW + request(1) + CHUNKED + request(3, UPGRADE) + request(4)


@settings(max_examples=25)
@given(st.lists(st.integers(0, len(STREAM)), max_size=8))
def test_pipelined_requests_are_answered_in_order_however_they_are_cut(server, cuts):
    edges = [0, *sorted(cuts), len(STREAM)]
    assert predictions(exchange(server, *(STREAM[a:b] for a, b in itertools.pairwise(edges)))) == [
        20_000,
        8,
        9,
        10,
        11,
    ]


@settings(max_examples=60)
@given(st.integers(0, 80), st.binary(max_size=6))
def test_any_bytes_get_an_http_answer_or_none(server, position, noise):
    sent = request(1)
    assert set(statuses(exchange(server, sent[:position] + noise + sent[position:]))) <= {200, 400, 404}


def test_expect_continue(server):
    head, _, body = request(1, PREDICT + b"Expect: 100-Continue\r\nConnection: close\r\n").partition(
        b"\r\n\r\n"
    )
    with connect(server) as connection:
        connection.sendall(head + b"\r\n\r\n")
        assert connection.recv(1000) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert predictions(read_all(connection)) == [8]


def test_head_has_no_body_and_old_clients_get_what_they_ask_for(server):
    answer = exchange(server, b"HEAD /v1/models/adder HTTP/1.1\r\n\r\n" + request(1))
    assert statuses(answer) == [400, 200] and b"Malformed" not in answer
    old = PREDICT.replace(b"1.1", b"1.0")
    answer = exchange(server, request(1, old + b"Connection: keep-alive\r\n") + request(2, old) + request(3))
    assert predictions(answer) == [8, 9] and re.findall(rb"Connection: (\S+)", answer) == [
        b"keep-alive",
        b"close",
    ]


@pytest.mark.parametrize(
    ("sent", "status", "text"),
    [
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, b"gRPC has its own"),
        (request(1)[:-3], 400, b"before the request was complete"),
        (PREDICT + b"Content-Length: 99999999999\r\n\r\n" + bytes(100_000), 413, b"Send fewer rows"),
        (PREDICT + b"X: " + b"a" * 1_000_000, 431, b"headers are longer"),
        (PREDICT + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400, b"Malformed HTTP"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_refusals_reach_the_client(server, sent, status, text):
    answer = exchange(server, sent)
    assert statuses(answer) == [status] and text in answer


@contextlib.asynccontextmanager
async def bare_server(handler):
    """The protocol alone, whose clock a test can turn."""
    server, listener = HttpServer(handler, Limits()), socket.create_server(("127.0.0.1", 0))
    await server.start(listener)
    reader, writer = await asyncio.open_connection(*listener.getsockname())
    yield server, reader, writer
    writer.close()
    await server.drain(0)


def test_a_client_that_does_not_read_is_not_answered_ahead():
    handled = []

    def handler(request):
        handled.append(request.target)
        return Response(200, b"", bytes(1 << 20))

    async def scenario():
        async with bare_server(handler) as (_, reader, writer):
            writer.write(b"GET / HTTP/1.1\r\n\r\n" * 200)
            writer.write_eof()
            while not handled:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.3)
            assert 0 < len(handled) < 30
            assert (await reader.read()).count(b"200 OK") == 200

    uvloop.run(scenario())


@pytest.mark.parametrize(
    ("sent", "seconds", "answer"),
    [(b"GET / HT", 61, [408]), (PREDICT + b"Content-Length: 9\r\n\r\n1", 61, [408]), (b"", 601, [])],
)
def test_a_stalled_or_idle_client_is_let_go(sent, seconds, answer):
    async def scenario():
        async with bare_server(None) as (server, reader, writer):
            writer.write(sent)
            while not server.connections:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.1)
            server.tick(seconds - 10)
            assert not reader.at_eof() and server.connections
            server.tick(10)
            assert statuses(await reader.read()) == answer

    uvloop.run(scenario())
