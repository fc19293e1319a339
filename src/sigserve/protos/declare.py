"""Build message classes for formats whose generated code no installed package ships."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FileDescriptor

_Described = descriptor_pb2.FieldDescriptorProto
_NUMBERS = ("double", "float", "int32", "int64", "sint64", "uint32", "uint64")
_SCALARS = {
    name: getattr(_Described, f"TYPE_{name.upper()}") for name in ("bool", "bytes", "string", *_NUMBERS)
}


class Field(NamedTuple):
    """A field whose type is a scalar, a message or an enum."""

    name: str
    number: int
    type: str
    """A name in the schema's package, or a full name that starts with a dot."""
    repeated: bool = False
    is_map: bool = False
    """Whether it maps strings to values of its type."""
    one_of: str = ""
    """The oneof that it is an alternative of. An optional field has its own: `_` and the field's name."""
    json_name: str | None = None
    """If it is not the name in camel case."""


class Schema:
    """What one .proto file would say. It gets a pool of its own, so that its names clash with nobody's.

    The name of a nested message or enum has a dot. Add it after the message that it is in.
    """

    def __init__(self, name: str, package: str, imports: Iterable[FileDescriptor] = ()) -> None:
        self._file = descriptor_pb2.FileDescriptorProto(name=name, package=package, syntax="proto3")
        self._imports = list(imports)
        self._file.dependency.extend(file.name for file in self._imports)
        self._messages: dict[str, descriptor_pb2.DescriptorProto] = {}

    def add_enum(self, name: str, values: Mapping[str, int]) -> None:
        outer, _, own_name = name.rpartition(".")
        enum = (self._messages[outer] if outer else self._file).enum_type.add(name=own_name)
        for value, number in values.items():
            enum.value.add(name=value, number=number)

    def add_message(self, name: str, fields: Iterable[Field]) -> None:
        outer, _, own_name = name.rpartition(".")
        siblings = self._messages[outer].nested_type if outer else self._file.message_type
        message = self._messages[name] = siblings.add(name=own_name)
        for field in fields:
            if field.is_map:
                entry = f"{name}.{field.name.title().replace('_', '')}Entry"
                self.add_message(entry, [Field("key", 1, "string"), Field("value", 2, field.type)])
                self._messages[entry].options.map_entry = True
                field = Field(field.name, field.number, entry, repeated=True)
            self._add_field(message, field)

    def _add_field(self, message: descriptor_pb2.DescriptorProto, field: Field) -> None:
        label = _Described.LABEL_REPEATED if field.repeated else _Described.LABEL_OPTIONAL
        added = message.field.add(
            name=field.name, number=field.number, label=label, json_name=field.json_name
        )
        if field.type in _SCALARS:
            added.type = _SCALARS[field.type]
        else:  # the pool finds out whether it is a message or an enum
            added.type_name = self._full_name(field.type)
        if field.one_of:
            if all(each.name != field.one_of for each in message.oneof_decl):
                message.oneof_decl.add(name=field.one_of)
            added.oneof_index = [each.name for each in message.oneof_decl].index(field.one_of)
            if field.one_of == f"_{field.name}":
                added.proto3_optional = True

    def _full_name(self, name: str) -> str:
        return name if name.startswith(".") else f".{self._file.package}.{name}"

    def add_service(self, name: str, methods: Mapping[str, str], streams: Mapping[str, str] = {}) -> None:
        """A method with the stem S takes an SRequest and returns an SResponse.

        A method of `streams` takes many such requests, and returns many of a response named after itself.
        """
        service = self._file.service.add(name=name)
        for method, stem in methods.items():
            stem = self._full_name(stem)
            service.method.add(name=method, input_type=f"{stem}Request", output_type=f"{stem}Response")
        for method, stem in streams.items():
            service.method.add(
                name=method,
                input_type=f"{self._full_name(stem)}Request",
                output_type=f"{self._full_name(method)}Response",
                client_streaming=True,
                server_streaming=True,
            )

    def build(self) -> FileDescriptor:
        pool = descriptor_pool.DescriptorPool()
        for file in self._imports:
            copy_file(file, pool)
        built: FileDescriptor = pool.AddSerializedFile(self._file.SerializeToString())
        return built

    def classes(self) -> dict[str, Any]:
        return classes_of(self.build())


def copy_file(file: FileDescriptor, pool: descriptor_pool.DescriptorPool) -> None:
    """With the files that it imports, unless the pool has them."""
    try:
        pool.FindFileByName(file.name)
    except KeyError:
        for dependency in file.dependencies:
            copy_file(dependency, pool)
        pool.AddSerializedFile(file.serialized_pb)


def classes_of(file: FileDescriptor) -> dict[str, Any]:
    messages = file.message_types_by_name
    return {name: message_factory.GetMessageClass(message) for name, message in messages.items()}


def declare(**messages: list[Field]) -> dict[str, Any]:
    """Classes by name, for messages of TensorFlow Serving."""
    schema = Schema("declared", "tensorflow.serving")
    for name, fields in messages.items():
        schema.add_message(name, fields)
    return schema.classes()
