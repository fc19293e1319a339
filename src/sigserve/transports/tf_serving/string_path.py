"""The fast path for small REST requests whose one input is strings: texts, records, or their features."""

from __future__ import annotations

from typing import Any

from sigserve.codecs import arrays, examples
from sigserve.codecs.arrays import Array
from sigserve.codecs.json import json_bytes, json_document, predict_json
from sigserve.errors import InputError
from sigserve.model.signature import CLASSIFY, DEFAULT_KEY, REGRESS
from sigserve.serving.calls import example_calls
from sigserve.serving.life_cycle import ModelRequest
from sigserve.serving.scheduling.batch_arrays import Feeds
from sigserve.serving.scheduling.codec_threads import SMALL_BYTES
from sigserve.transports.tf_serving.fast_path import Ordinary, RestPath, Ticket
from sigserve.transports.tf_serving.rest_decoding import JsonCall

_NAME = "signature_name"
_METHODS = {"Classify": CLASSIFY, "Regress": REGRESS}


class StringPath(RestPath[list[bytes]]):
    """For requests with the signature, the keys and the number of rows of an earlier one."""

    _uses_threads = True  # parsing and lookups alone bring a batch near what the loop may run

    def __init__(
        self,
        first: ModelRequest,
        call: JsonCall,
        document: dict[str, Any],
        headers: bytes,
        ordinary: Ordinary,
    ) -> None:
        """The ordinary way has made `call` of `document`, which has one key besides the signature's name."""
        super().__init__(first, call.feeds, call.fetches, headers, ordinary)
        ((self._tensor, example),) = call.feeds.items()
        (self._key,) = document.keys() - {_NAME}
        self._name, self._key_count = document.get(_NAME), len(document)
        self._signature = first.lease().signatures[self._name or DEFAULT_KEY]
        self._method = _METHODS.get(first.api.name)
        self._shape = example.shape
        self._deepest = first.service.settings.limits.json_depth

    def _taken(self, body: bytes) -> list[bytes] | None:
        if len(body) > SMALL_BYTES:
            return None
        try:
            document = json_document.parse(body, self._deepest)
            if type(document) is not dict or len(document) != self._key_count:
                return None
            rows = document.get(self._key)
            is_named_alike = document.get(_NAME) == self._name and (_NAME in document) == (
                self._key_count > 1
            )
            if not is_named_alike or type(rows) is not list or len(rows) != self._shape[0]:
                return None
            return list(map(examples.record_of if self._method else self._string, rows))
        except InputError:
            return None

    def _string(self, row: Any) -> bytes:
        if len(self._shape) == 2:
            row = row[0] if type(row) is list and len(row) == 1 else None
        return json_bytes.to_bytes(row)

    def _flush(self) -> None:
        # The lane says how many calls fit in one by the size of an example, and strings differ in size.
        longest = max((ticket.content for ticket in self._waiting), key=lambda each: sum(map(len, each)))
        self._example = {self._tensor: arrays.strings(longest, self._shape)}
        super()._flush()

    def _read(self, tickets: list[Ticket[list[bytes]]]) -> Feeds:
        strings = [string for ticket in tickets for string in ticket.content]
        return {self._tensor: arrays.strings(strings, (len(strings), *self._shape[1:]))}

    def _encoded(self, results: list[Array], count: int) -> list[bytes]:
        if self._method:
            return example_calls.each_as_json(self._signature, self._method, results, self._shape[0], count)
        return predict_json.encode_each(results, self._signature, self._key == "instances", count)


def string_path_for(
    first: ModelRequest, call: JsonCall, body: bytes, headers: bytes, ordinary: Ordinary
) -> StringPath | None:
    """None unless it reads this request just as the ordinary way has."""
    example, *others = call.feeds.values()
    if others or not example.dtype.hasobject or not example.ndim or example.shape[1:] not in ((), (1,)):
        return None
    document = json_document.parse(body)
    if len(document.keys() - {_NAME}) != 1:
        return None
    path = StringPath(first, call, document, headers, ordinary)
    return path if path._taken(body) == example.ravel().tolist() else None
