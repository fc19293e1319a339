"""Build message classes for formats whose generated code no installed package ships."""

from __future__ import annotations

from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_PACKAGE = "tensorflow.serving"
_Described = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    name: getattr(_Described, f"TYPE_{name.upper()}")
    for name in ("bool", "bytes", "double", "float", "int32", "int64", "string", "uint32", "uint64")
}


class Field(NamedTuple):
    name: str
    number: int
    type: str
    repeated: bool = False


def declare(**messages: list[Field]) -> dict[str, Any]:
    """Classes by name. They live in a pool of their own, so that they clash with nobody's."""
    file = descriptor_pb2.FileDescriptorProto(name="declared", package=_PACKAGE, syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field in fields:
            label = _Described.LABEL_REPEATED if field.repeated else _Described.LABEL_OPTIONAL
            added = message.field.add(name=field.name, number=field.number, label=label)
            if field.type in _SCALARS:
                added.type = _SCALARS[field.type]
            else:
                added.type = _Described.TYPE_MESSAGE
                added.type_name = f".{_PACKAGE}.{field.type}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.{name}"))
        for name in messages
    }
