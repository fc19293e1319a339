"""The messages of sigserve-runtime, against those that TensorFlow and TensorFlow Serving ship."""

import random

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, text_format

from sigserve.protos import core, serving
from sigserve.protos.declared import MESSAGES

# Neither a caller nor a warm-up file that the server replays has these.
PARTIAL = {"tensorflow.RunOptions", "tensorflow.serving.SessionRunResponse"}
UNUSED_VALUE = "DO_NOT_USE_RESERVED_FOR_FUTURE_EXPANSION_USE_DEFAULT_IN_SWITCH_INSTEAD_"
TRAVELLING = [
    *(
        message.name
        for service in (serving.MODEL_SERVICE, serving.PREDICTION_SERVICE)
        for method in service.methods
        for message in (method.input_type, method.output_type)
    ),
    *("SignatureDefMap", "PredictionLog"),
]


def real(descriptor):
    return descriptor_pool.Default().FindMessageTypeByName(descriptor.full_name)


def reachable(*descriptors):
    found, pending = {}, list(descriptors)
    while pending:
        descriptor = pending.pop()
        if descriptor.full_name not in found:
            found[descriptor.full_name] = descriptor
            pending += [field.message_type for field in descriptor.fields if field.message_type]
    return list(found.values())


def facts(field):
    enum = field.enum_type
    return {
        "name": (field.name, field.json_name),
        "type": (field.type, field.message_type and field.message_type.full_name, enum and enum.full_name),
        "values": enum and {each.name: each.number for each in enum.values if each.name != UNUSED_VALUE},
        "form": (field.is_repeated, field.is_packed, field.has_presence),
        "is_map": field.message_type and field.message_type.GetOptions().map_entry,
        "oneof": field.containing_oneof and field.containing_oneof.name,
    }


def test_every_message_that_the_source_names_is_declared():
    for module in (core, serving):
        for value in vars(module).values():
            if hasattr(value, "FromString") and value.DESCRIPTOR.file.name != "declared":
                assert getattr(MESSAGES, value.__name__).DESCRIPTOR.full_name == value.DESCRIPTOR.full_name


def test_each_declared_field_is_the_real_one():
    classes = [each for each in vars(MESSAGES).values() if hasattr(each, "FromString")]
    for declared in reachable(*(each.DESCRIPTOR for each in classes)):
        for field in declared.fields:
            assert facts(field) == facts(real(declared).fields_by_number[field.number]), field.full_name


def test_what_travels_lacks_no_field():
    for declared in reachable(*(getattr(MESSAGES, name).DESCRIPTOR for name in TRAVELLING)):
        if declared.full_name not in PARTIAL:
            assert set(declared.fields_by_name) == set(real(declared).fields_by_name), declared.full_name


@pytest.mark.parametrize("service", [serving.MODEL_SERVICE, serving.PREDICTION_SERVICE], ids=lambda s: s.name)
def test_the_services_have_the_real_methods(service):
    def methods(described):
        return [(m.full_name, m.input_type.full_name, m.output_type.full_name) for m in described.methods]

    assert methods(MESSAGES.DESCRIPTOR.services_by_name[service.name]) == methods(service)


def test_reflection_tells_messages_from_enums():
    """Some clients do not work out the kind of a field from the name of its type."""
    for file in (MESSAGES.DESCRIPTOR, *MESSAGES.DESCRIPTOR.dependencies):
        described = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
        assert all(field.HasField("type") for message in described.message_type for field in message.field)


def random_value(field, draw):
    if field.enum_type:
        return draw.choice(field.enum_type.values).number
    return {
        field.TYPE_BOOL: True,
        field.TYPE_BYTES: draw.randbytes(3),
        field.TYPE_STRING: f"é{draw.random()}",
        field.TYPE_FLOAT: draw.random(),
        field.TYPE_DOUBLE: draw.random(),
        field.TYPE_UINT32: draw.getrandbits(32),
        field.TYPE_UINT64: draw.getrandbits(64),
    }.get(field.type, draw.randint(-(2**31), 2**31 - 1))


def fill(message, draw, depth=0):
    """Set most fields of a declared message."""
    for field in message.DESCRIPTOR.fields:
        kind, place = field.message_type, getattr(message, field.name)
        if draw.random() < 0.2 or (kind and (depth > 5 or kind.full_name == "google.protobuf.Any")):
            continue
        if kind and kind.GetOptions().map_entry:
            if (value := kind.fields_by_name["value"]).message_type is None:
                place["key"] = random_value(value, draw)
            elif value.message_type.full_name != "google.protobuf.Any":
                fill(place["key"], draw, depth + 1)
        elif kind:
            fill(place.add() if field.is_repeated else place, draw, depth + 1)
        elif field.is_repeated:
            place.extend(random_value(field, draw) for _ in range(3))
        else:
            setattr(message, field.name, random_value(field, draw))
    return message


@pytest.mark.parametrize("name", TRAVELLING)
def test_the_wire_text_and_json_forms_are_the_real_ones(name):
    declared_class = getattr(MESSAGES, name)
    real_class = message_factory.GetMessageClass(real(declared_class.DESCRIPTOR))
    for seed in range(5):
        ours = fill(declared_class(), random.Random(seed))
        theirs = text_format.Parse(text_format.MessageToString(ours), real_class())
        assert ours.SerializeToString(deterministic=True) == theirs.SerializeToString(deterministic=True)
        assert json_format.MessageToDict(ours) == json_format.MessageToDict(theirs)
