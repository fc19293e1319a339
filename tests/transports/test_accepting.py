"""Which worker takes the next connection."""

import array
import asyncio
import socket

import pytest

from sigserve.transports.accepting import Connection, ConnectionCounts, Turns, accept


def two_workers():
    counts = memoryview(array.array("i", [7, 7]))  # left by workers that have died
    return counts, Turns(counts, 0), Turns(counts, 1)


def test_the_worker_that_wakes_first_does_not_take_a_whole_burst():
    counts, *workers = two_workers()
    now = 0
    while sum(counts) < 24:
        for worker in workers:
            now += 0.001
            while sum(counts) < 24 and worker.is_ours(now):
                worker.count(1)
    assert min(counts) >= 11


def test_a_worker_that_takes_none_is_not_waited_for_long():
    _, ours, _ = two_workers()
    ours.count(5)
    assert [ours.is_ours(now) for now in (0, 0.06, 0.12, 0.13)] == [False, False, True, True]
    assert not ours.is_ours(10)  # by the next burst, it may be back


def test_a_worker_that_has_died_or_not_begun_is_not_waited_for():
    counts = ConnectionCounts(2)
    ours = counts.join(0)
    ours.count(5)
    assert ours.is_ours(0)
    counts.join(1)
    assert not ours.is_ours(1)
    counts.leave(1)
    assert ours.is_ours(1)


class Echo(Connection):
    def connection_made(self, transport):
        self.transport, self.is_lost = transport, asyncio.Event()

    def data_received(self, data):
        self.transport.write(data)
        self.transport.close()

    def connection_lost(self, error):
        self.is_lost.set()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_request_that_waits_at_the_port_is_answered_when_it_closes(workers):
    async def answer():
        listener = socket.create_server(("127.0.0.1", 0))
        acceptor = await accept(listener, ConnectionCounts(workers).join(0), Echo, None, 1)
        with socket.create_connection(listener.getsockname(), timeout=10) as client:
            client.sendall(b"sent")
            acceptor.close()
            return await asyncio.to_thread(client.recv, 4)

    assert asyncio.run(answer()) == b"sent"
