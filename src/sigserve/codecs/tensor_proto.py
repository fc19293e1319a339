"""TensorProto to and from arrays, by TensorFlow's own rules."""

from __future__ import annotations

import math

import numpy as np

from sigserve.codecs import arrays
from sigserve.codecs.arrays import Array
from sigserve.errors import Code, InputError
from sigserve.model import dtypes, shapes, tensors
from sigserve.model.dtypes import DType
from sigserve.protos.core import TensorProto
from sigserve.protos.wire import varint

# A short list is filled with its last value, so a tiny message can claim any size.
MOST_FILLED_ELEMENTS = 2**27
# These lists are packed fixed-width numbers on the wire, which is the array's own memory.
PACKED_FIELDS = {
    name: varint(TensorProto.DESCRIPTOR.fields_by_name[name].number << 3 | 2)  # the field's tag
    for name in ("float_val", "double_val", "scomplex_val", "dcomplex_val")
}


def decode(
    proto: TensorProto, content: memoryview | None = None, most_filled: int = MOST_FILLED_ELEMENTS
) -> Array:
    """`content` stands for `tensor_content`. Raises ValueError, with the reason, if that is no tensor."""
    dtype = dtypes.from_number(proto.dtype)
    shape = [dim.size for dim in proto.tensor_shape.dim]
    if dtype.kind == "opaque" or proto.dtype >= dtypes.REF_OFFSET:
        raise ValueError(f"its dtype is {dtypes.enum_name(proto.dtype)}")
    if proto.tensor_shape.unknown_rank or len(shape) > arrays.MOST_DIMENSIONS or min(shape, default=0) < 0:
        raise ValueError(f"its shape, {shapes.stock_text(shape[:8])}, is not that of a value")
    size = math.prod(shape)
    if not (data := content or proto.tensor_content):
        return _from_list(proto, dtype, size, most_filled).reshape(shape)
    if dtype is dtypes.STRING:
        return arrays.strings(tensors.unpack_strings(bytes(data), size), shape)
    if len(data) != size * dtype.width:
        raise ValueError(f"tensor_content has {len(data)} bytes, and its shape needs {size * dtype.width}")
    return np.ndarray(shape, arrays.numpy_type(dtype), data)


def _from_list(proto: TensorProto, dtype: DType, size: int, most_filled: int) -> Array:
    listed, target = getattr(proto, dtype.field), arrays.numpy_type(dtype)
    if dtype is dtypes.STRING:
        values = arrays.strings(list(listed), [len(listed)])
    elif dtype.kind == "complex":
        values = np.array(listed, f"f{dtype.width // 2}")[: len(listed) // 2 * 2].view(target)
    elif dtype.field == "half_val":
        values = np.array(listed, np.int32).astype(np.uint16).view(target)
    elif dtype.field == "int_val":
        values = np.array(listed, np.int32).astype(dtype.name.removeprefix("q")).view(target)
    else:
        values = np.array(listed, target)
    if len(values) >= size:
        return values[:size]
    filler = values[-1:]
    # Each string is copied once TensorFlow has it, so long ones count for more.
    weight = 1
    if dtype is dtypes.STRING:
        if not len(values):
            filler = arrays.strings([b""], [1])
        weight = 3 + len(filler[0]) // 8
    if (size - len(values)) * weight > most_filled:
        raise ValueError(f"its shape claims {size:,} elements, and it holds {len(values):,}")
    filled = np.zeros(size, target)
    filled[: len(values)] = values
    if len(filler):
        filled[len(values) :] = filler
    return filled


def encode(array: Array, proto: TensorProto, as_content: bool = False) -> None:
    """Fill the empty `proto`: its typed list, which clients read, or else `tensor_content`."""
    dtype = arrays.dtype_of(array)
    if dtype.kind == "opaque":
        raise InputError(f"An output of type {array.dtype} cannot be returned.", Code.UNIMPLEMENTED)
    proto.dtype = dtype.number
    proto.tensor_shape.SetInParent()
    for size in array.shape:
        proto.tensor_shape.dim.add().size = size
    if dtype is dtypes.STRING and as_content:
        proto.tensor_content = b"".join([*(varint(len(item)) for item in array.flat), *array.flat])
    elif as_content:
        proto.tensor_content = array.tobytes()
    elif dtype.field in PACKED_FIELDS:
        proto.MergeFromString(PACKED_FIELDS[dtype.field] + varint(array.nbytes) + array.tobytes())
    else:
        flat = array.ravel()
        listed = flat.view(np.uint16) if dtype.field == "half_val" else arrays.plain(flat)
        getattr(proto, dtype.field).extend(listed.tolist())
