"""Closed-loop load on loopback. It is lean, since it shares the processors with the server, and it keeps each
distinct answer to each request so that all can be checked afterwards.
"""

import contextlib
import selectors
import socket
import statistics
import struct
from time import perf_counter, sleep
from typing import NamedTuple

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW = 0, 1, 3, 4, 6, 7, 8
_END_STREAM, _END_HEADERS, _ACK = 1, 4, 1


class Round(NamedTuple):
    rate: float
    p50: float
    p99: float
    answers: set
    """Pairs of a request's index and an answer to it."""


def summary(latencies, seconds, answers):
    ordered = sorted(latencies)
    return Round(
        len(ordered) / seconds, statistics.median(ordered), ordered[int(len(ordered) * 0.99)], answers
    )


def _connected(port):
    connection = socket.create_connection(("127.0.0.1", port), 120)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.settimeout(None)
    return connection


def post(path, body):
    head = (
        b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    )
    return head % (path.encode(), len(body)) + body


def _answer(connection, whole_answers):
    """`whole_answers` spares the parsing of one that has been seen before, byte for byte."""
    data = connection.recv(1 << 16)
    if body := whole_answers.get(data):
        return body
    head, _, body = data.partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"The server answered {data[:300]!r}")
    missing = int(head.lower().partition(b"\ncontent-length:")[2].partition(b"\r")[0]) - len(body)
    if missing:
        return body + connection.recv(missing, socket.MSG_WAITALL)
    whole_answers[data] = body
    return body


def rest(port, requests, connections, seconds):
    latencies, answers, whole = [], set(), {}
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        sockets = [stack.enter_context(_connected(port)) for _ in range(connections)]
        started = perf_counter()
        for number, connection in enumerate(sockets):
            selector.register(connection, selectors.EVENT_READ, [number % len(requests), perf_counter()])
            connection.sendall(requests[number % len(requests)])
        waiting, only = connections, [(key, 0) for key in selector.get_map().values()]
        while waiting:
            for key, _ in only if connections == 1 else selector.select():
                state = key.data
                answers.add((state[0], _answer(key.fileobj, whole)))
                latencies.append((now := perf_counter()) - state[1])
                if now - started < seconds:
                    state[:] = (state[0] + 1) % len(requests), now
                    key.fileobj.sendall(requests[state[0]])
                else:
                    waiting -= 1
        return summary(latencies, perf_counter() - started, answers)


def paced(port, requests, pause, seconds):
    """One caller that pauses between calls, so that it meets the server's stalls as often as real ones do."""
    latencies, answers, whole = [], set(), {}
    with _connected(port) as connection:
        started = perf_counter()
        while (before := perf_counter()) - started < seconds:
            index = len(latencies) % len(requests)
            connection.sendall(requests[index])
            answers.add((index, _answer(connection, whole)))
            latencies.append(perf_counter() - before)
            sleep(pause)
    return summary(latencies, perf_counter() - started, answers)


def _frame(kind, flags, stream, payload):
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def grpc_streams(port, requests, streams, seconds):
    """Small Predict calls on one HTTP/2 connection. A grpcio client would cost more than the server does."""
    fields = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", "/tensorflow.serving.PredictionService/Predict"),
    ]
    fields += [(":authority", "localhost"), ("content-type", "application/grpc"), ("te", "trailers")]
    # The first call enters the headers in the connection's table, and later ones refer to them.
    block = b"".join(
        b"\x40%c%b%c%b" % (len(key), key.encode(), len(value), value.encode()) for key, value in fields
    )
    later_block = bytes(0x80 | 61 + len(fields) - place for place in range(len(fields)))
    messages = [struct.pack(">BI", 0, len(request)) + request for request in requests]
    latencies, answers, flying, pending, stream, window, room = [], set(), {}, b"", 1, 65535, streams
    with _connected(port) as connection:
        # Python's own timeout would cost each read a second system call.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 60, 0))
        sending = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", _frame(_SETTINGS, 0, 0, b"")]
        sending.append(_frame(_WINDOW, 0, 0, struct.pack(">I", 2**31 - 2**17)))
        started = now = perf_counter()
        while flying or now - started < seconds:
            while (
                room
                and now - started < seconds
                and window > len(message := messages[stream // 2 % len(messages)])
            ):
                sending += (
                    _frame(_HEADERS, _END_HEADERS, stream, block),
                    _frame(_DATA, _END_STREAM, stream, message),
                )
                flying[stream] = [stream // 2 % len(messages), now, b""]
                block, stream, room, window = later_block, stream + 2, room - 1, window - len(message)
            connection.sendall(b"".join(sending))
            if not (data := connection.recv(1 << 16)):
                raise RuntimeError("The gRPC server stopped answering.")
            sending, pending, position, now = [], pending + data, 0, perf_counter()
            while position + 9 <= len(pending):
                sized, flags, number = struct.unpack_from(">IBI", pending, position)
                if (end := position + 9 + (sized >> 8)) > len(pending):
                    break
                kind, payload, position = sized & 255, pending[position + 9 : end], end
                if kind == _DATA:
                    flying[number][2] += payload
                elif kind == _HEADERS and flags & _END_STREAM:
                    index, sent_at, answer = flying.pop(number)
                    answers.add((index, answer[5:]))
                    latencies.append(now - sent_at)
                    room += 1
                elif kind == _WINDOW and not number:
                    window += int.from_bytes(payload)
                elif kind in (_SETTINGS, _PING) and not flags & _ACK:
                    sending.append(_frame(kind, _ACK, 0, payload * (kind == _PING)))
                elif kind == _GO_AWAY or (kind == _RESET and number in flying):
                    raise RuntimeError(f"The gRPC server broke off: {payload!r}")
            pending = pending[position:]
    return summary(latencies, perf_counter() - started, answers)


def one_by_one(call, requests, seconds):
    latencies, answers, started = [], [], perf_counter()
    while (before := perf_counter()) - started < seconds:
        index = len(latencies) % len(requests)
        answers.append((index, call(requests[index])))
        latencies.append(perf_counter() - before)
    return summary(latencies, perf_counter() - started, set(answers))
