"""A caller over HTTP/1.1."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

import httptools

from sigserve.transports.load_generator.caller import Caller, Round, Traffic

# A proxy may send an error, or a page to log in on, with the status 200.
_ANSWER = re.compile(rb'"(outputs|predictions|results)"\s*:')
_LONGEST_MESSAGE = 2000


def whole_requests(traffic: Traffic) -> list[bytes]:
    headers = {"host": traffic.authority, "content-type": "application/json", **traffic.headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return [
        f"POST {path} HTTP/1.1\r\n{lines}content-length: {len(body)}\r\n\r\n".encode() + body
        for path, body in traffic.payloads
    ]


class RestCaller(Caller):
    """The parser calls the methods whose names start with `on_`."""

    def __init__(self, shared: Round, requests: Sequence[bytes]) -> None:
        super().__init__(shared)
        self._requests = requests
        self._parser = httptools.HttpResponseParser(self)
        self._pieces: list[bytes] = []

    def _send(self, turn: int) -> None:
        self.transport.write(self._requests[turn])

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._break_off("not HTTP", f"The server's answer is not HTTP/1.1: {error}.")

    def eof_received(self) -> None:
        """A response with no length ends with its connection."""
        if self._pieces and _is_json(b"".join(self._pieces)):
            self._may_go_on = False
            self.on_message_complete()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        status, body = self._parser.get_status_code(), b"".join(self._pieces)
        self._pieces.clear()
        if status < 200:  # the response itself is still to come
            return
        if not self._parser.should_keep_alive():
            self._may_go_on = False
        if status != 200:
            self._failed(f"HTTP {status}", _message(body))
        elif _ANSWER.search(body):
            self._answered()
        else:
            self._failed("no outputs", _message(body))


def _is_json(body: bytes) -> bool:
    try:
        json.loads(body)
    except (ValueError, RecursionError):
        return False
    return True


def _message(body: bytes) -> str:
    try:
        return str(json.loads(body)["error"])[:_LONGEST_MESSAGE]
    except (ValueError, LookupError, TypeError, RecursionError):
        return body[:200].decode(errors="replace")
