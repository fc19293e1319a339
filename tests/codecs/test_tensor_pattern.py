"""Patterns of Predict messages, against protobuf's own parser."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sigserve.codecs import predict_wire, tensor_proto
from sigserve.codecs.tensor_pattern import pattern_of
from sigserve.protos.serving import PredictRequest

TENSORS = st.tuples(
    st.sampled_from(["float32", "float64", "float16", "int64", "uint8", "complex64"]),
    st.lists(st.integers(1, 3), min_size=1, max_size=3),
    st.booleans(),
)


def decoded(data):
    return {
        name: tensor_proto.decode(proto) for name, proto in PredictRequest.FromString(data).inputs.items()
    }


def drawn(forms, random):
    request = PredictRequest(model_spec={"name": "100%b"})
    for index, (dtype, shape, as_content) in enumerate(forms):
        array = random.integers(0, 100, shape).astype(dtype)
        tensor_proto.encode(
            array, request.inputs[f"x{index}"], as_content or dtype in ("int64", "uint8", "float16")
        )
    return request.SerializeToString(deterministic=True)


@given(st.lists(TENSORS, min_size=1, max_size=3), st.integers(1, 3), st.integers(0, 999), st.integers(0, 255))
def test_a_pattern_reads_and_writes_what_protobuf_does(forms, count, place, byte):
    random = np.random.default_rng(place)
    example = drawn(forms, random)
    names = sorted(decoded(example), reverse=True)
    pattern = pattern_of(example, predict_wire.INPUTS, {name: decoded(example)[name] for name in names})
    messages = [drawn(forms, random) for _ in range(count)]
    assert all(map(pattern.matches, messages)) and not pattern.matches(example + b"\x1a\x01y")
    damaged = bytearray(example)
    damaged[place % len(damaged)] = byte
    if pattern.matches(bytes(damaged)):
        messages.append(bytes(damaged))
    joined = pattern.read(messages)
    for name, found in zip(names, joined, strict=True):
        expected = np.concatenate([decoded(message)[name] for message in messages])
        assert (found.dtype, found.shape, found.tobytes()) == (
            expected.dtype,
            expected.shape,
            expected.tobytes(),
        )
    assert pattern.write(joined, len(messages)) == messages


@pytest.mark.parametrize(
    "tensor",
    [
        {"dtype": "DT_FLOAT", "float_val": [0]},  # filled with its last value
        {"dtype": "DT_FLOAT", "float_val": [0] * 5},
        {"dtype": "DT_FLOAT", "float_val": [0] * 4, "tensor_content": bytes(16)},
        {"dtype": "DT_FLOAT", "double_val": [0] * 2},  # which is not read
        {"dtype": "DT_UINT8", "int_val": [0] * 4},  # the same bytes, but 200 would take two
        {"dtype": "DT_STRING", "tensor_content": bytes(4)},
    ],
)
def test_values_that_do_not_lie_as_in_an_array_have_no_pattern(tensor):
    data = PredictRequest(inputs={"x": tensor | {"tensor_shape": {"dim": [{"size": 4}]}}}).SerializeToString()
    assert pattern_of(data, predict_wire.INPUTS, decoded(data)) is None
