"""The fast path for small REST predictions that differ from an earlier one only in their numbers."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter

from sigserve.codecs.arrays import Array
from sigserve.codecs.json import json_long_output, json_output, predict_json
from sigserve.codecs.json.predict_bulk import Decoded
from sigserve.codecs.json.predict_pattern import Pattern
from sigserve.serving.life_cycle import ModelRequest
from sigserve.serving.scheduling import batch_arrays
from sigserve.serving.scheduling.batch_arrays import Feeds
from sigserve.transports.http.messages import Later, Request, Response
from sigserve.transports.joined_path import JoinedPath

Ordinary = Callable[[Request], Response | Later]


class _Ticket(Later):
    """A request that waits for the end of this turn of the loop."""

    __slots__ = ("caller", "is_wanted", "numbers", "request", "rerouted", "started")

    def __init__(self, request: Request, numbers: bytes) -> None:
        self.request = request
        self.caller = request.caller
        self.numbers = numbers
        self.started = perf_counter()
        self.is_wanted = True
        self.rerouted: Later | None = None

    def cancel(self) -> None:
        self.is_wanted = False
        if self.rerouted:
            self.rerouted.cancel()


class FastPath(JoinedPath[_Ticket]):
    """For one URL."""

    def __init__(
        self, first: ModelRequest, decoded: Decoded, pattern: Pattern, headers: bytes, ordinary: Ordinary
    ) -> None:
        """`first` is the request that `decoded` and `pattern` come from."""
        (self._tensor,) = (spec.tensor for spec in decoded.signature.inputs.values())
        super().__init__(first, {self._tensor: pattern.example}, first.lease().fetches[decoded.signature.key])
        self._pattern = pattern
        self._signature = decoded.signature
        self._by_row = decoded.by_row
        self._headers = headers
        self._ordinary = ordinary
        self._template = b'{"predictions":%b}' if decoded.by_row else b'{"outputs":%b}'

    def take(self, request: Request) -> Later | None:
        """None if the request must go the ordinary way."""
        if not self.is_open or request.method != b"POST" or b"content-encoding" in request.headers:
            return None
        numbers = self._pattern.numbers_of(request.body)
        if numbers is None:
            return None
        ticket = _Ticket(request, numbers)
        self._add(ticket)
        return ticket

    def _read(self, tickets: list[_Ticket]) -> Feeds | None:
        rows = self._pattern.read([ticket.numbers for ticket in tickets])  # parsed as one, so already joined
        return None if rows is None else {self._tensor: rows}

    def _deliver(self, tickets: list[_Ticket], results: list[Array]) -> bool:
        bodies = self._bodies(results, len(tickets))
        if not bodies:
            return False
        for ticket, body in zip(tickets, bodies, strict=True):
            ticket.deliver(Response(200, self._headers, body))
        return True

    def _bodies(self, results: list[Array], count: int) -> list[bytes] | None:
        if json_long_output.values_in(results) > count * json_long_output.PIECE_VALUES:
            return None
        first = results[0]
        is_plain = (
            len(results) == 1 and first.ndim and first.dtype.char in "fdil" and first.flags.c_contiguous
        )
        try:
            if is_plain:  # one array of numbers, which the JSON library writes as it is
                return [
                    self._template % json_output.dumps(each) for each in batch_arrays.cut_evenly(first, count)
                ]
            shares = zip(*(batch_arrays.cut_evenly(result, count) for result in results), strict=True)
            named = (dict(zip(self._signature.dense_outputs, share, strict=True)) for share in shares)
            return [predict_json.encode(outputs, self._signature, self._by_row) for outputs in named]
        except Exception:  # the ordinary way says what is wrong
            return None

    def _reroute(self, ticket: _Ticket) -> None:
        answer = self._ordinary(ticket.request)
        if isinstance(answer, Response):
            ticket.deliver(answer)
        else:
            ticket.rerouted = answer
            answer.deliver = ticket.deliver
