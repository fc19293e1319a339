"""Protobuf's varint, which TensorFlow's own file formats use too."""

from __future__ import annotations


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """The value at `position` and the position after it. Raises ValueError if there is none."""
    value = 0
    for offset, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * offset)
        if byte < 0x80:
            return value, position + offset + 1
    raise ValueError(f"no complete number at byte {position}")


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
