"""Each quick way of reading a request gives what the plain way gives, or leaves the request to it."""

import json

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from sigserve.codecs import predict_wire, tensor_proto
from sigserve.codecs.json import json_document, predict_json
from sigserve.codecs.json.predict_bulk import BulkReader
from sigserve.codecs.json.predict_pattern import pattern_of
from sigserve.errors import InputError
from sigserve.model import dtypes
from sigserve.model.signature import PREDICT, Signature, TensorSpec
from sigserve.protos.serving import PredictRequest

TYPES = st.sampled_from(
    ["float32", "float64", "int32", "int64", "uint8", "uint64", "bool", "string", "float16"]
)
SHAPES = hnp.array_shapes(min_dims=0, max_dims=3, max_side=3)
PIECES = st.sampled_from(
    [
        *'[]{},:" -.e0\\',
        "",
        "[]",
        "1e39",
        "1e999",
        "-0",
        "2.0",
        "300",
        "9" * 20,
        "null",
        "true",
        "NaN",
        '"a"',
        "],[",
    ]
)


def signatures(**types):
    specs = {key: TensorSpec(f"{key}:0", dtypes.BY_NAME[name], None) for key, name in sorted(types.items())}
    return {key: Signature(key, PREDICT, specs, {}) for key in ("serving_default", "other")}


def values_of(name, shape):
    if name == "string":
        return hnp.arrays(object, shape, elements=st.text("ab", max_size=2)).map(np.ndarray.tolist)
    finite = {"allow_nan": False, "allow_infinity": False} if name.startswith("float") else {}
    highest = {"max_value": 2**63 - 1} if name == "uint64" else {}
    return hnp.arrays(name, shape, elements=finite | highest).map(np.ndarray.tolist)


@st.composite
def requests(draw):
    types = draw(st.dictionaries(st.sampled_from("abc"), TYPES, min_size=1))
    named = {key: draw(values_of(name, draw(SHAPES))) for key, name in types.items()}
    only = next(iter(named.values()))
    forms = [{"inputs": named}, {"instances": [named]}]
    forms += [{"instances": [only, only]}, {"inputs": [only]}] * (len(named) == 1)
    document = draw(st.sampled_from(forms)) | draw(st.sampled_from([{}, {"signature_name": "other"}]))
    members = draw(st.permutations(list(document.items())))
    return json.dumps(dict(members), indent=draw(st.sampled_from([None, 1]))), signatures(**types)


@st.composite
def spoiled(draw, text):
    for _ in range(draw(st.integers(1, 2))):
        place = draw(st.integers(0, len(text)))
        text = text[:place] + draw(PIECES) + text[place + draw(st.integers(0, 3)) :]
    return text.encode()


def exactly(inputs):
    return [(key, value.dtype, value.shape, repr(value.tolist())) for key, value in inputs.items()]


def plainly(body, known):
    document = json_document.parse(body)
    key = predict_json.signature_name(document) or "serving_default"
    return key, "instances" in document, exactly(predict_json.decode(document, known[key]))


def assert_as_plain(body, known):
    if decoded := BulkReader(100).read(body, known):
        assert (decoded.signature.key, decoded.by_row, exactly(decoded.inputs)) == plainly(body, known)
    return decoded


@given(requests())
def test_ordinary_requests_are_read_in_bulk(request):
    assert assert_as_plain(request[0].encode(), request[1])


@settings(max_examples=500)
@given(requests(), st.data())
def test_whatever_is_read_in_bulk_is_what_the_plain_reader_takes(request, data):
    assert_as_plain(data.draw(spoiled(request[0])), request[1])


@pytest.mark.parametrize(
    "text",
    [
        '{"instances": [[1, 2], [3], [4, 5, 6]]}',
        '{"instances": [[1], [[2]]]}',
        '{"instances": [[1], []]}',
        '{"instances": [1], "instances": [2]}',
        '{"inputs": {"a": [1], "a": [2]}}',
        '{"instances": [1], "inputs": [2]}',
        '{"instances": [1, true]}',
    ],
)
def test_what_simdjson_would_misread_is_left_alone(text):
    assert BulkReader(100).read(text.encode(), signatures(a="float32")) is None


def test_long_named_rows_are_read_in_bulk():
    rows = [{"a": [0.123456789 * row] * 300, "b": row} for row in range(1, 4)]
    assert assert_as_plain(json.dumps({"instances": rows}).encode(), signatures(a="float32", b="int64"))


@settings(max_examples=400)
@given(
    st.sampled_from(["float32", "uint8", "int64"]),
    st.sampled_from(['{"instances": %s}', '{"inputs": {"a": %s}}', '{"instances": [{"a": %s}]}']),
    st.data(),
)
def test_requests_that_fit_a_pattern_are_read_as_each_would_be(name, form, data):
    shape, known = data.draw(hnp.array_shapes(max_dims=2, max_side=2)), signatures(a=name)
    first, second = (form % json.dumps(data.draw(values_of(name, shape))) for _ in range(2))
    pattern = pattern_of(first.encode(), BulkReader(100).read(first.encode(), known))
    for body in (second.encode(), data.draw(spoiled(second))):
        numbers = pattern.numbers_of(body)
        rows = numbers and pattern.read([pattern.numbers_of(first.encode()), numbers])
        assert rows is not None or body != second.encode()
        if rows is not None:
            assert exactly({"a": rows[len(rows) // 2 :]}) == plainly(body, known)[2]


NESTED = st.recursive(
    st.text('[]{}"\\a', max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text('["', max_size=2), inner, max_size=2),
)


@given(NESTED, st.integers(1, 4))
def test_the_depth_limit_counts_nesting_and_not_text(document, deepest):
    def depth(value):
        inner = value.values() if isinstance(value, dict) else value
        return 0 if isinstance(value, str) else 1 + max(map(depth, inner), default=0)

    if depth(document) <= deepest:
        assert json_document.parse(json.dumps(document).encode(), deepest) == document
    else:
        with pytest.raises(InputError, match="json_depth"):
            json_document.parse(json.dumps(document).encode(), deepest)


def large_request(small):
    request = PredictRequest(model_spec={"name": "m"}, output_filter=["y"])
    tensor_proto.encode(np.arange(9000, dtype="float32"), request.inputs["large"], as_content=True)
    tensor_proto.encode(small, request.inputs["small"])
    return request.SerializeToString(deterministic=True)


@given(
    hnp.arrays("int32", SHAPES),
    st.lists(st.tuples(st.integers(-60, 60), st.integers(0, 255)), max_size=2),
    st.booleans(),
)
def test_contents_stay_in_place_and_the_rest_is_what_protobuf_parses(small, changes, is_repeated):
    data = bytearray(large_request(small) * (1 + is_repeated))
    for place, byte in changes:
        data[place] = byte
    data = bytes(data)
    try:
        expected = PredictRequest.FromString(data)
    except DecodeError:
        with pytest.raises(DecodeError):
            predict_wire.parse(data)
        return
    request, contents = predict_wire.parse(data)
    assert changes or is_repeated or contents["large"].obj is data
    for key, content in contents.items():
        request.inputs[key].tensor_content = bytes(content)
    assert request == expected
