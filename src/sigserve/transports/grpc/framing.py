"""What gRPC adds to HTTP/2: a prefix on each message, compression, a timeout, and a status in the trailers.

The specification is `doc/PROTOCOL-HTTP2.md` in gRPC's repository.
"""

from __future__ import annotations

import io
import zlib
from typing import NamedTuple
from urllib.parse import quote

from sigserve.errors import Code, SigserveError
from sigserve.transports.grpc.methods import truncated

Headers = tuple[tuple[bytes, bytes], ...]
PREFIX_BYTES = 5
"""A flag for compression, and the length in four bytes."""
CONTENT_TYPE = b"application/grpc"
RESPONSE_HEADERS: Headers = (
    (b":status", b"200"),
    (b"content-type", CONTENT_TYPE),
    (b"grpc-accept-encoding", b"identity,deflate,gzip"),
)
OK_TRAILERS: Headers = ((b"grpc-status", b"0"),)

_SECONDS_IN_UNIT = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_LONGEST_TIMEOUT = 20  # the specification allows eight digits, and some clients send more
_WINDOW_BITS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")


class Packed(NamedTuple):
    """A message as it arrived."""

    data: bytes
    is_compressed: bool


class MessageReader:
    """Cuts the bytes of one call into messages. One that is too long is refused by its prefix, unread."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._prefix = b""
        self._missing = 0
        self._body = io.BytesIO()

    @property
    def is_in_message(self) -> bool:
        return bool(self._prefix)

    def feed(self, data: bytes) -> list[Packed]:
        messages, rest = [], memoryview(data)
        while rest:
            if wanted := PREFIX_BYTES - len(self._prefix):
                self._prefix += rest[:wanted]
                rest = rest[wanted:]
                if len(self._prefix) < PREFIX_BYTES:
                    break
                self._missing = self._announced_length()
            taken = self._body.write(rest[: self._missing])
            self._missing -= taken
            rest = rest[taken:]
            if not self._missing:
                messages.append(Packed(self._body.getvalue(), self._prefix[0] == 1))
                self._prefix, self._body = b"", io.BytesIO()
        return messages

    def _announced_length(self) -> int:
        if self._prefix[0] > 1:
            raise malformed("a message must begin with the byte 0 or 1")
        length = int.from_bytes(self._prefix[1:])
        if length > self._most_bytes:
            raise _too_long(f"{length} vs. {self._most_bytes}")
        return length


def prefix(message: bytes) -> bytes:
    """Of a message that is not compressed, so its first byte is zero."""
    return len(message).to_bytes(PREFIX_BYTES)


def inflated(data: bytes, encoding: bytes, most_bytes: int) -> bytes:
    if encoding in (b"", b"identity"):
        raise malformed("the message is compressed, and no grpc-encoding says how")
    name = encoding.decode(errors="replace")
    if encoding not in _WINDOW_BITS:
        raise SigserveError(
            f"Compression with {name} is not supported. Use gzip or deflate.", Code.UNIMPLEMENTED
        )
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        message = inflater.decompress(data, most_bytes + 1)
    except zlib.error as error:
        raise malformed(f"the message is not in {name}, as its grpc-encoding says") from error
    if len(message) > most_bytes:
        raise _too_long(f"over {most_bytes} once it is decompressed")
    if not inflater.eof or inflater.unused_data:
        raise malformed(f"the message does not end where its {name} data does")
    return message


def seconds_of(timeout: bytes) -> float:
    """The value of the header `grpc-timeout`."""
    amount, unit = timeout[:-1], timeout[-1:]
    if not amount.isdigit() or len(amount) > _LONGEST_TIMEOUT or unit not in _SECONDS_IN_UNIT:
        raise malformed("grpc-timeout must be a number and a unit, such as 500m")
    return int(amount) * _SECONDS_IN_UNIT[unit]


def error_trailers(error: SigserveError) -> Headers:
    text = quote(truncated(error.message), _UNESCAPED)
    # HTTP/2 forbids a space at either end of a value.
    if text.startswith(" "):
        text = "%20" + text[1:]
    if text.endswith(" "):
        text = text[:-1] + "%20"
    return (b"grpc-status", b"%d" % error.code), (b"grpc-message", text.encode())


def malformed(why: str) -> SigserveError:
    return SigserveError(f"Malformed gRPC request: {why}.", Code.INTERNAL)


def _too_long(sizes: str) -> SigserveError:
    return SigserveError(
        f"Received message larger than max ({sizes})\n"
        "Send fewer rows at a time, or raise the server's limit body_bytes.",
        Code.RESOURCE_EXHAUSTED,
    )
