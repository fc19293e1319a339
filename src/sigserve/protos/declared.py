"""The messages of TensorFlow and TensorFlow Serving, for where their packages are not installed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import SimpleNamespace

from google.protobuf import any_pb2, wrappers_pb2
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from sigserve.errors import Code
from sigserve.protos import declared_fields
from sigserve.protos.declare import Field, Schema, classes_of

_REFERENCE_OFFSET = 100  # from the number of a dtype to that of its reference type
# These keep their underscores in JSON.
_PLAIN_JSON_NAMES = ("model_version_status", "error_code", "error_message")
# The stem of each method's request and response.
_SERVICES = {
    "ModelService": {"GetModelStatus": "GetModelStatus", "HandleReloadConfigRequest": "ReloadConfig"},
    "PredictionService": {
        "Classify": "Classification",
        "Regress": "Regression",
        "Predict": "Predict",
        "MultiInference": "MultiInference",
        "GetModelMetadata": "GetModelMetadata",
    },
}


def _fields(written: str) -> Iterator[Field]:
    for text in filter(None, written.split(", ")):
        declaration, _, one_of = text.partition(" in ")
        number, kind, name = declaration.split()
        yield Field(
            name,
            int(number),
            kind.rstrip("[]{}?"),
            repeated=kind.endswith("[]"),
            is_map=kind.endswith("{}"),
            one_of=f"_{name}" if kind.endswith("?") else one_of,
            json_name=name if name in _PLAIN_JSON_NAMES else None,
        )


def _values(written: str) -> dict[str, int]:
    return {name: int(number) for number, name in map(str.split, written.split(", "))}


def _with_references(dtypes: Mapping[str, int]) -> dict[str, int]:
    return {**dtypes, **{f"{name}_REF": n + _REFERENCE_OFFSET for name, n in dtypes.items() if n}}


def _codes() -> FileDescriptor:
    schema = Schema("tensorflow_error.proto", "tensorflow.error")
    schema.add_enum("Code", {code.name: code.value for code in Code})
    return schema.build()


def _core() -> FileDescriptor:
    schema = Schema("tensorflow.proto", "tensorflow")
    for name, written in declared_fields.CORE_MESSAGES.items():
        schema.add_message(name, _fields(written))
    for name, written in declared_fields.CORE_ENUMS.items():
        values = _values(written)
        schema.add_enum(name, _with_references(values) if name == "DataType" else values)
    return schema.build()


def _serving() -> FileDescriptor:
    imports = (_core(), _codes(), any_pb2.DESCRIPTOR, wrappers_pb2.DESCRIPTOR)
    schema = Schema("tensorflow_serving.proto", "tensorflow.serving", imports)
    for name, written in declared_fields.SERVING_MESSAGES.items():
        schema.add_message(name, _fields(written))
    for name, written in declared_fields.SERVING_ENUMS.items():
        schema.add_enum(name, _values(written))
    for name, methods in _SERVICES.items():
        schema.add_service(name, methods)
    return schema.build()


def _as_one_module() -> SimpleNamespace:
    serving = _serving()
    core = serving.dependencies[0]  # the copy in the same pool, whose messages fit into the serving ones
    data_type = EnumTypeWrapper(core.enum_types_by_name["DataType"])
    return SimpleNamespace(**classes_of(core), **classes_of(serving), DataType=data_type, DESCRIPTOR=serving)


MESSAGES = _as_one_module()
"""Stands in for each of the generated `*_pb2` modules."""
