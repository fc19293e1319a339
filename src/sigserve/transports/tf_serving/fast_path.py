"""The fast paths of REST: what they share, and the one for small predictions from numbers."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Generic, TypeVar

from sigserve.codecs.arrays import Array
from sigserve.codecs.json import json_long_output, json_output, predict_json
from sigserve.codecs.json.predict_bulk import Decoded
from sigserve.codecs.json.predict_pattern import Pattern
from sigserve.serving.life_cycle import ModelRequest
from sigserve.serving.scheduling.batch_arrays import Feeds
from sigserve.serving.versions.servable import Fetches
from sigserve.transports.http.messages import Later, Request, Response
from sigserve.transports.joined_path import JoinedPath

Ordinary = Callable[[Request], Response | Later]
Content = TypeVar("Content")


class Ticket(Later, Generic[Content]):
    """A request that waits for the end of this turn of the loop."""

    __slots__ = ("caller", "content", "is_wanted", "request", "rerouted", "started")

    def __init__(self, request: Request, content: Content) -> None:
        self.request = request
        self.caller = request.caller
        self.content = content
        self.started = perf_counter()
        self.is_wanted = True
        self.rerouted: Later | None = None

    def cancel(self) -> None:
        self.is_wanted = False
        if self.rerouted:
            self.rerouted.cancel()


class RestPath(JoinedPath[Ticket[Content]]):
    """For one URL. A subclass says what it takes of a body, and how the answers are written."""

    def __init__(
        self, first: ModelRequest, example: Feeds, fetches: Fetches, headers: bytes, ordinary: Ordinary
    ) -> None:
        super().__init__(first, example, fetches)
        self._headers = headers
        self._ordinary = ordinary

    def _taken(self, body: bytes) -> Content | None:
        """None if the body is not of this path's form."""
        raise NotImplementedError

    def _encoded(self, results: list[Array], count: int) -> list[bytes]:
        """The answer to each of `count` requests. It may raise anything."""
        raise NotImplementedError

    def take(self, request: Request) -> Later | None:
        """None if the request must go the ordinary way."""
        if not self.is_open or request.method != b"POST" or b"content-encoding" in request.headers:
            return None
        content = self._taken(request.body)
        if content is None:
            return None
        ticket = Ticket(request, content)
        self._add(ticket)
        return ticket

    def _answers(self, results: list[Array], count: int) -> list[bytes] | None:
        if json_long_output.values_in(results) > count * json_long_output.PIECE_VALUES:
            return None
        try:
            return self._encoded(results, count)
        except Exception:  # the ordinary way says what is wrong
            return None

    def _deliver(self, tickets: list[Ticket[Content]], answers: list[bytes]) -> None:
        for ticket, body in zip(tickets, answers, strict=True):
            ticket.deliver(Response(200, self._headers, body))

    def _reroute(self, ticket: Ticket[Content]) -> None:
        answer = self._ordinary(ticket.request)
        if isinstance(answer, Response):
            ticket.deliver(answer)
        else:
            ticket.rerouted = answer
            answer.deliver = ticket.deliver


class FastPath(RestPath[bytes]):
    """For predictions that differ from an earlier one only in their numbers."""

    def __init__(
        self, first: ModelRequest, decoded: Decoded, pattern: Pattern, headers: bytes, ordinary: Ordinary
    ) -> None:
        """`first` is the request that `decoded` and `pattern` come from."""
        (self._tensor,) = (spec.tensor for spec in decoded.signature.inputs.values())
        fetches = first.lease().fetches[decoded.signature.key]
        super().__init__(first, {self._tensor: pattern.example}, fetches, headers, ordinary)
        self._pattern = pattern
        self._taken = pattern.numbers_of  # type: ignore[method-assign]  # which spares each request a call
        self._signature = decoded.signature
        self._by_row = decoded.by_row
        self._template = b'{"predictions":%b}' if decoded.by_row else b'{"outputs":%b}'

    def _read(self, tickets: list[Ticket[bytes]]) -> Feeds | None:
        rows = self._pattern.read([ticket.content for ticket in tickets])  # parsed as one, so already joined
        return None if rows is None else {self._tensor: rows}

    def _encoded(self, results: list[Array], count: int) -> list[bytes]:
        first = results[0]
        is_plain = first.ndim and first.size and first.dtype.char in "fdil" and first.flags.c_contiguous
        if len(results) > 1 or not is_plain:
            return predict_json.encode_each(results, self._signature, self._by_row, count)
        if count == 1:
            return [self._template % json_output.dumps(first)]
        return json_output.dumps_each(first.reshape(count, -1, *first.shape[1:]), self._template)
