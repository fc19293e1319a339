"""Read and write many Predict messages that differ only in the values of their tensors, without protobuf.

Values of a fixed width lie in a message as they do in an array. Other values in their place change nothing
else about the message, so one that was parsed in full vouches for all that have the same bytes around them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from sigserve.codecs import arrays, predict_wire, tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.protos.core import TensorProto

_FIELD_NAMES = {field.number: field.name for field in TensorProto.DESCRIPTOR.fields}


class TensorPattern:
    """Arrays go in and come out in the order in which `pattern_of` was given them."""

    def __init__(self, message: bytes, places: Sequence[slice], examples: Sequence[Array]) -> None:
        self._size = len(message)
        self._slots = [(place, each.dtype, each.shape) for place, each in zip(places, examples, strict=True)]
        self._order = sorted(range(len(places)), key=lambda index: places[index].start)
        starts = [0, *(places[index].stop for index in self._order)]
        ends = [*(places[index].start for index in self._order), len(message)]
        self._fixed = [(message[start:end], start) for start, end in zip(starts, ends, strict=True)]
        self._template = b"%b".join(piece.replace(b"%", b"%%") for piece, _ in self._fixed)

    def matches(self, message: bytes) -> bool:
        for piece, start in self._fixed:
            if not message.startswith(piece, start):
                return False
        return len(message) == self._size

    def read(self, messages: Sequence[bytes]) -> list[Array]:
        """The tensors of messages that match, joined along their first dimension."""
        joined = []
        for place, dtype, shape in self._slots:
            values = b"".join([message[place] for message in messages])
            whole_shape = shape if len(messages) == 1 else (len(messages) * shape[0], *shape[1:])
            joined.append(np.ndarray(whole_shape, dtype, values))
        return joined

    def write(self, joined: Sequence[Array], count: int) -> list[bytes]:
        """The reverse of `read`, for `count` messages."""
        if count == 1:
            return [self._template % tuple([joined[index].tobytes() for index in self._order])]
        columns = []
        for index in self._order:
            values = joined[index].tobytes()
            step = len(values) // count
            columns.append([values[start : start + step] for start in range(0, len(values), step)])
        return [self._template % pieces for pieces in zip(*columns, strict=True)]


def pattern_of(message: bytes, field: int, tensors: Mapping[str, Array]) -> TensorPattern | None:
    """`tensors` are what the map with the number `field` holds. None unless each lies there as it is."""
    try:
        found = predict_wire.value_fields(message, field)
    except ValueError:
        return None
    if not tensors or found.keys() != tensors.keys():
        return None
    for name, array in tensors.items():
        number, place = found[name]
        if not _is_stored_as_is(array, _FIELD_NAMES.get(number)) or message[place] != array.tobytes():
            return None
    return TensorPattern(message, [found[name][1] for name in tensors], list(tensors.values()))


def _is_stored_as_is(array: Array, field: str | None) -> bool:
    if array.dtype.hasobject or not array.size:
        return False
    if field == "tensor_content":
        return True
    return field in tensor_proto.PACKED_FIELDS and field == arrays.dtype_of(array).field
