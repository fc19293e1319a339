"""TensorFlow's C library. It holds the kernels, and loads several times sooner than the Python package."""

from __future__ import annotations

import ctypes
import functools
import importlib
import io
import itertools
import os
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from sigserve.codecs import arrays, tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.engines.tensorflow import runtime
from sigserve.errors import Code
from sigserve.model import dtypes
from sigserve.protos import wire
from sigserve.protos.core import GraphDef, TensorProto
from sigserve.protos.loader import package_folder
from sigserve.protos.serving import RunOptions

_STRING_BYTES = 24  # sizeof(TF_TString)
_MEMORY: Any = ctypes.c_char * 2**46  # one type for all sizes, since ctypes keeps each that it makes
_MANY_STRINGS = 2**18
_PLUGIN_VARIABLE = "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"
_ACCELERATORS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


class Buffer(ctypes.Structure):
    """TF_Buffer: a serialized message."""

    _fields_ = (("data", c_char_p), ("length", c_size_t), ("deallocator", c_void_p))


class Endpoint(ctypes.Structure):
    """TF_Output: one output of an op."""

    _fields_ = (("operation", c_void_p), ("index", c_int))


# Each function's result, and then its parameters.
_P, _BUFFER = c_void_p, ctypes.POINTER(Buffer)
_DEALLOCATOR = ctypes.CFUNCTYPE(None, _P, c_size_t, _P)
_QUICK: dict[str, tuple[Any, ...]] = {
    "TF_NewStatus": (_P,),
    "TF_DeleteStatus": (None, _P),
    "TF_GetCode": (c_int, _P),
    "TF_Message": (c_char_p, _P),
    "TF_AllocateTensor": (_P, c_int, _P, c_int, c_size_t),
    "TF_DeleteTensor": (None, _P),
    "TF_TensorType": (c_int, _P),
    "TF_NumDims": (c_int, _P),
    "TF_Dim": (c_int64, _P, c_int),
    "TF_TensorData": (_P, _P),
    "TF_NewTensor": (_P, c_int, _P, c_int, _P, c_size_t, _DEALLOCATOR, _P),
    "TF_StringGetDataPointer": (_P, _P),
    "TF_StringGetSize": (c_size_t, _P),
    "TF_NewGraph": (_P,),
    "TF_DeleteGraph": (None, _P),
    "TF_GraphOperationByName": (_P, _P, c_char_p),
    "TF_OperationNumOutputs": (c_int, _P),
    "TF_NewImportGraphDefOptions": (_P,),
    "TF_ImportGraphDefOptionsSetValidateColocationConstraints": (None, _P, ctypes.c_ubyte),
    "TF_ImportGraphDefOptionsAddInputMapping": (None, _P, c_char_p, c_int, Endpoint),
    "TF_DeleteImportGraphDefOptions": (None, _P),
    "TF_NewSessionOptions": (_P,),
    "TF_SetConfig": (None, _P, c_char_p, c_size_t, _P),
    "TF_DeleteSessionOptions": (None, _P),
}
_SLOW: dict[str, tuple[Any, ...]] = {
    "TF_GraphImportGraphDef": (None, _P, _BUFFER, _P, _P),
    "TF_TensorFromProto": (None, _BUFFER, _P, _P),
    "TF_NewSession": (_P, _P, _P, _P),
    "TF_SessionRun": (None, _P, _BUFFER, _P, _P, c_int, _P, _P, c_int, _P, c_int, _P, _P),
    "TF_CloseSession": (None, _P, _P),
    "TF_DeleteSession": (None, _P, _P),
}


class Refusal(Exception):
    """An error from the C library. It has the attributes of TensorFlow's own OpError."""

    def __init__(self, message: str, error_code: int) -> None:
        super().__init__(message)
        self.message, self.error_code = message, error_code


@functools.cache
def library() -> Any:
    """None where only the Python package is known to set TensorFlow up, as with a GPU or a plug-in."""
    package = package_folder("tensorflow")
    has_plugins = (package.parent / "tensorflow-plugins").exists() or os.getenv(_PLUGIN_VARIABLE)
    if sys.platform != "linux" or has_plugins or any(map(os.path.exists, _ACCELERATORS)):
        return None
    importlib.import_module("ssl")  # before TensorFlow's own copy of OpenSSL, as its package has it
    try:
        with runtime.quiet_start():
            path = str(package / "libtensorflow_cc.so.2")
            # Unlike CDLL, this lets threads run, and does not look up 100,000 functions that few models call.
            ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_LAZY)
            # Only the slow functions let other threads run, since getting the interpreter back takes a while.
            loaded, holding = ctypes.CDLL(path), ctypes.PyDLL(path)
        for source, declared in ((holding, _QUICK), (loaded, _SLOW)):
            for name, (result, *parameters) in declared.items():
                function = source[name]
                function.restype, function.argtypes = result, parameters
                setattr(loaded, name, function)
    except (OSError, AttributeError):
        return None
    return loaded


def checked(function: Any, *arguments: object) -> Any:
    """Call a function whose last parameter is a status."""
    native = library()
    status = native.TF_NewStatus()
    try:
        result = function(*arguments, status)
        if code := native.TF_GetCode(status):
            raise Refusal(native.TF_Message(status).decode(errors="replace"), code)
        return result
    finally:
        native.TF_DeleteStatus(status)


def buffer_of(message: GraphDef | RunOptions) -> Buffer:
    data = message.SerializeToString()
    return Buffer(data, len(data))


_lent: dict[int, Array] = {}
"""The arrays whose memory TensorFlow is using. A model may keep an input beyond its call."""
_loans = itertools.count(1)
_release = _DEALLOCATOR(lambda data, size, loan: _lent.pop(loan))


def _stored_strings(value: Array) -> bytes:
    """As a serialized TensorProto."""
    stored = TensorProto()
    if value.size < _MANY_STRINGS and sum(map(len, value.flat)) < arrays.LARGE_BYTES:
        tensor_proto.encode(value, stored)
        return stored.SerializeToString()
    stored.dtype = dtypes.STRING.number
    for size in value.shape:
        stored.tensor_shape.dim.add(size=size)
    data = io.BytesIO()
    data.write(stored.SerializeToString())
    wire.write_strings(TensorProto.DESCRIPTOR.fields_by_name["string_val"].number, value.flat, data)
    return data.getvalue()


def to_tensor(value: Array) -> int:
    """The caller deletes it. It is a copy, unless the array is large."""
    native, dtype = library(), arrays.dtype_of(value)
    if dtype is dtypes.STRING:  # only a tensor that TensorFlow has filled frees its own strings
        stored, filled = _stored_strings(value), to_tensor(np.empty(0, np.uint8))
        checked(native.TF_TensorFromProto, Buffer(stored, len(stored)), filled)
        return filled
    kind, sizes = arrays.numpy_type(dtype), (c_int64 * value.ndim)(*value.shape)
    if value.nbytes >= arrays.LARGE_BYTES and value.dtype == kind:
        loan = next(_loans)
        lent = _lent[loan] = arrays.aligned(value)
        address = lent.ctypes.data
        return int(native.TF_NewTensor(dtype.number, sizes, lent.ndim, address, lent.nbytes, _release, loan))
    tensor: int = native.TF_AllocateTensor(dtype.number, sizes, value.ndim, value.nbytes)
    if value.size:
        if not (data := tensor and native.TF_TensorData(tensor)):
            raise Refusal(f"There is no memory for {value.nbytes:,} bytes of input.", Code.RESOURCE_EXHAUSTED)
        np.ndarray(value.shape, kind, _MEMORY.from_address(data))[...] = value
    return tensor


def to_array(tensor: int) -> Array:
    native = library()
    dtype, data = dtypes.from_number(native.TF_TensorType(tensor)), native.TF_TensorData(tensor)
    shape = [native.TF_Dim(tensor, axis) for axis in range(native.TF_NumDims(tensor))]
    result = np.empty(shape, arrays.numpy_type(dtype))
    if result.size and dtype is dtypes.STRING:
        result.reshape(-1)[:] = [
            ctypes.string_at(native.TF_StringGetDataPointer(place), native.TF_StringGetSize(place))
            for place in range(data, data + result.size * _STRING_BYTES, _STRING_BYTES)
        ]
    elif result.size:
        result[...] = np.ndarray(shape, result.dtype, _MEMORY.from_address(data))
    return result
