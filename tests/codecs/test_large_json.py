"""A body that is read in pieces gives the arrays, or the error, that it gives when it is read whole.

The pieces are a few bytes here, so that small documents are cut in every possible place.
"""

import base64
import gzip
import json
import tracemalloc
import zlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from sigserve.codecs import examples
from sigserve.codecs.json import json_document, json_long_output, json_scanner, predict_json
from sigserve.codecs.json.json_long import LongList, LongString
from sigserve.errors import InputError, TooLarge
from sigserve.model import dtypes
from sigserve.model.signature import PREDICT, Signature, TensorSpec
from sigserve.protos.core import Example
from sigserve.transports.http.bodies import inflate

PIECE_BYTES = st.integers(8, 80)
TEXTS = st.text('ab"\\[]{},: \n\0é€😀', max_size=30)
NAMES = st.text('ab"]', max_size=2)
DOCUMENTS = st.recursive(
    TEXTS | st.integers() | st.floats() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(NAMES, inner, max_size=3),
)
NOISE = st.sampled_from(
    [*"[]{},:\" -.e0\\\n'", "", "[]", "1e39", "2.5", "300", "null", "true", "Inf", '"a"', "],["]
)
TYPES = st.sampled_from(
    ["float32", "float64", "float16", "bfloat16", "int32", "uint8", "uint64", "bool", "string"]
)


def in_pieces(body, piece_bytes):
    return json_scanner.parse(body, 100, 10**6, piece_bytes)


def whole(value):
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    if isinstance(value, LongList | list):
        items = [whole(item) for item in value]
        assert len(value) == len(items)
        return items
    return "".join(value.pieces()) if isinstance(value, LongString) else value


def assert_same(read, body, piece_bytes):
    """`read` takes a document."""

    def outcome(parse):
        try:
            return repr(read(parse()))
        except InputError as error:
            return error

    found, expected = (
        outcome(lambda: in_pieces(body, piece_bytes)),
        outcome(lambda: json_document.parse(body)),
    )
    if isinstance(found, TooLarge):  # noise has made a name longer than these small pieces
        assert "a name longer" in found.message
    else:
        assert (type(found), str(found)) == (type(expected), str(expected))


@st.composite
def written(draw, documents):
    """As JSON, often with a fault or two."""
    options = {"indent": draw(st.sampled_from([None, None, 9])), "ensure_ascii": draw(st.booleans())}
    text = json.dumps(draw(documents), **options)
    for _ in range(draw(st.integers(0, 2))):
        place = draw(st.integers(0, len(text)))
        text = text[:place] + draw(NOISE) + text[place + draw(st.sampled_from([0, 1, 2, 1000])) :]
    return text.encode()


def signature(**specs):
    return Signature("serving_default", PREDICT, specs, {})


def dense(name):
    return TensorSpec("x:0", dtypes.BY_NAME[name], None)


def exactly(inputs):
    return [(key, value.dtype, value.shape, value.tolist()) for key, value in inputs.items()]


def decoded_for(wanted):
    def read(document):
        predict_json.signature_name(document)
        return exactly(predict_json.decode(document, wanted))

    return read


def encoded(data):
    return {"b64": base64.b64encode(data).decode()}


def values_of(name, shape):
    elements = {"string": TEXTS | st.binary(max_size=40).map(encoded), "bool": st.booleans()}.get(
        name, st.floats(width=32) if "float" in name else st.integers(0, 255)
    )
    for size in reversed(shape):
        elements = st.lists(elements, min_size=size, max_size=size)
    return elements


@settings(max_examples=300)
@given(written(DOCUMENTS), PIECE_BYTES)
def test_any_document(body, piece_bytes):
    assert_same(whole, body, piece_bytes)


@settings(max_examples=250)
@given(st.dictionaries(st.sampled_from("ab"), TYPES, min_size=1), PIECE_BYTES, st.data())
def test_predict_requests(types, piece_bytes, data):
    shapes = {
        key: data.draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3)) for key in types
    }
    row = st.fixed_dictionaries({key: values_of(name, shapes[key]) for key, name in types.items()})
    rows = data.draw(st.lists(row, min_size=1, max_size=5))
    columns = {key: [row[key] for row in rows] for key in types}
    forms = [{"instances": rows}, {"inputs": columns}, {"inputs": rows[0]}]
    forms += [{form: column} for form in ("instances", "inputs") for column in columns.values()]
    wanted = signature(**{key: dense(name) for key, name in types.items()})
    assert_same(decoded_for(wanted), data.draw(written(st.sampled_from(forms))), piece_bytes)


NUMBERS = st.lists(st.integers(0, 999), max_size=8)
RAGGED = TensorSpec(
    "",
    dtypes.FLOAT32,
    None,
    layout="ragged",
    parts={"values": dense("float32"), "row_splits_0": dense("int64"), "row_splits_1": dense("int32")},
)
SPARSE = TensorSpec(
    "",
    dtypes.FLOAT32,
    None,
    layout="sparse",
    parts={"indices": dense("int64"), "values": dense("float32"), "dense_shape": dense("int64")},
)


@settings(max_examples=60)
@given(st.lists(st.lists(NUMBERS, max_size=3), min_size=1, max_size=5), PIECE_BYTES)
def test_ragged_and_sparse_inputs(rows, piece_bytes):
    flat = [[number for inner in row for number in inner] for row in rows]
    sparse = [{"indices": [[number] for number in row], "values": row, "dense_shape": [1000]} for row in flat]
    both = [{"a": row, "b": other, "c": 1} for row, other in zip(rows, sparse, strict=True)]
    for wanted, document in [
        (signature(a=RAGGED), {"inputs": rows}),
        (signature(a=RAGGED), {"instances": rows}),
        (signature(a=SPARSE), {"instances": sparse}),
        (signature(a=RAGGED, b=SPARSE, c=dense("int32")), {"instances": both}),
    ]:
        assert decoded_for(wanted)(document)
        assert_same(decoded_for(wanted), json.dumps(document).encode(), piece_bytes)


LEAVES = [st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), TEXTS, st.binary().map(encoded)]
FEATURES = st.dictionaries(
    NAMES, st.one_of(*LEAVES, *(st.lists(leaf, max_size=6) for leaf in LEAVES)), max_size=3
)


@given(st.lists(FEATURES, min_size=1, max_size=3), FEATURES, PIECE_BYTES)
def test_examples(rows, context, piece_bytes):
    def parsed(document):
        records = [*examples.records_of(document), *map(examples.serialize, document["examples"])]
        return list(map(Example.FromString, records))

    body = json.dumps({"context": context, "examples": rows}).encode()
    assert parsed(in_pieces(body, piece_bytes)) == parsed(json.loads(body))


@given(st.lists(TYPES, min_size=1, max_size=2), st.booleans(), st.integers(1, 9), st.data())
def test_an_answer_in_pieces_is_the_same_text(types, by_row, piece_values, data):
    def output(name):
        shape = (3, *data.draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=4)))
        return predict_json.decode({"inputs": data.draw(values_of(name, shape))}, signature(a=dense(name)))[
            "a"
        ]

    outputs = dict(zip(["a", "b_bytes"], map(output, types), strict=False))
    expected = predict_json.encode(outputs, None, by_row)
    with mock.patch.multiple(json_long_output, PIECE_VALUES=piece_values, _PIECE_BYTES=3 * piece_values):
        assert predict_json.encode(outputs, None, by_row) == expected


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[" * 101 + "]" * 101, "json_depth"),
        ('{"a":' * 101 + "1" + "}" * 101, "json_depth"),
        (json.dumps([{"name": "a"}] * 11), "more than 10 strings"),
    ],
    ids=["lists", "objects", "strings"],
)
@pytest.mark.parametrize("piece_bytes", [16, 300])
def test_limits(text, complaint, piece_bytes):
    padding = b" " * 300
    assert (
        len(json_scanner.parse(json.dumps([{"name": "a"}] * 10).encode() + padding, 100, 10, piece_bytes))
        == 10
    )
    with pytest.raises(InputError, match=complaint):
        json_scanner.parse(b"[%b]%b" % (text.encode(), padding), 100, 10, piece_bytes)


def test_numbers_never_become_python_objects_all_at_once():
    body = b'{"instances": [%b]}' % b",".join([b"[%b]" % b",".join([b"1"] * 1000)] * 3000)
    tracemalloc.start()
    try:
        (found,) = predict_json.decode(in_pieces(body, 2**16), signature(a=dense("float32"))).values()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert np.array_equal(found, np.ones((3000, 1000))) and peak < 1.2 * found.nbytes


@settings(max_examples=40)
@given(
    st.lists(
        st.binary(max_size=9) | st.randoms(use_true_random=True).map(lambda r: r.randbytes(5000)),
        min_size=1,
        max_size=40,
    )
)
def test_gzip_of_any_number_of_members(members):
    data, expected = b"".join(map(gzip.compress, members)), b"".join(members)
    assert inflate(data, len(expected)) == inflate(zlib.compress(expected), len(expected)) == expected
    with pytest.raises(EOFError):
        inflate(data[:-1], len(expected))
    with pytest.raises(OverflowError):
        inflate(data, len(expected) - 1)
