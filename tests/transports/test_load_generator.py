"""The load generator counts an answer as an answer, and nothing else."""

import asyncio
import concurrent.futures
import itertools

import grpc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sigserve.engines.remote.credentials import Credentials
from sigserve.transports.load_generator.caller import Payload, Traffic
from sigserve.transports.load_generator.rounds import _Generator

ANSWER = b'{"outputs": [1]}'


def response(status, body, more=b""):
    return b"HTTP/1.1 %d X\r\n%bContent-Length: %d\r\n\r\n%b" % (status, more, len(body), body)


def load(port, is_grpc=False, body=b"{}", seconds=0, timeout=30):
    traffic = Traffic(f"127.0.0.1:{port}", is_grpc, False, Credentials(), [Payload("/s/Call", body)], timeout)
    return _Generator(traffic).run(1, seconds)


def against(replies, **options):
    """The tally of a server that sends the next reply on each connection, and closes it. None never ends."""
    replies = itertools.cycle(replies)

    async def answer(reader, writer):
        await reader.readuntil(b"{}")
        if (reply := next(replies)) is None:
            await reader.read()
        else:
            writer.write(reply)
        writer.close()

    async def main():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            return await load(server.sockets[0].getsockname()[1], **options)

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (response(200, ANSWER), None),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + response(200, ANSWER), None),
        (b"HTTP/1.0 200 OK\r\n\r\n" + ANSWER, None),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n10\r\n%b\r\n0\r\n\r\n" % ANSWER, None),
        (response(503, b'{"error": "full"}'), "HTTP 503"),
        (response(302, ANSWER), "HTTP 302"),
        (response(200, b'{"error": "no \\"outputs\\": here"}'), "no outputs"),
        (response(200, b"<html>Log in</html>"), "no outputs"),
        (response(200, ANSWER)[:-2], "connection lost"),
        (b"", "connection lost"),
        (b"SSH-2.0\r\n", "not HTTP"),
    ],
)
def test_what_counts_over_rest(reply, failure):
    tally = against([reply])
    assert (len(tally.latencies), list(tally.failures.items())) == (
        (0, [(failure, 1)]) if failure else (1, [])
    )


def test_a_server_that_hangs_or_is_no_grpc_server_fails():
    assert against([None], timeout=0.2).failures == {"timeout": 1}
    tally = against([response(400, b"")], is_grpc=True)
    assert not tally.latencies and tally.failures.total() == 1


def test_a_connection_that_the_server_closes_is_replaced():
    closing = b"Connection: close\r\n"
    tally = against(
        [response(200, ANSWER, closing), response(429, b'{"error": "slow"}', closing)], seconds=0.2
    )
    assert len(tally.latencies) - tally.failures.total() in (0, 1)
    assert tally.messages == {"HTTP 429": "slow"}


@settings(max_examples=30)
@given(st.integers(0, 50), st.binary(max_size=20), st.booleans())
def test_any_bytes_are_one_failure(kept, noise, is_grpc):
    tally = against([response(200, ANSWER)[:kept] + noise.replace(b":", b"")], is_grpc=is_grpc)
    assert not tally.latencies and tally.failures.total() == 1


def test_what_counts_over_grpc():
    def call(request, context):
        if request == b"busy":
            context.abort(grpc.StatusCode.UNAVAILABLE, "trop occupé")
        return request

    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
    server.add_registered_method_handlers("s", {"Call": grpc.unary_unary_rpc_method_handler(call)})
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        large, busy, empty = (asyncio.run(load(port, True, body)) for body in (bytes(2**21), b"busy", b""))
    finally:
        server.stop(0).wait()
    assert (len(large.latencies), large.failures) == (1, {})
    assert (len(busy.latencies), busy.messages) == (0, {"UNAVAILABLE": "trop occupé"})
    assert (len(empty.latencies), empty.failures) == (0, {"no outputs": 1})
