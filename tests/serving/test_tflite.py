"""TensorFlow Lite files under the stock command line. TensorFlow's own results are the reference."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders import v1_session
from support.common import opened
from support.servers import config_text, refused, stock_server

from sigserve.engines.open import open_runner
from sigserve.errors import InputError, UnreadableModel

ROWS = [
    {"pair": [1.0, 2.0], "count": [7], "ids": [4, 5, 6], "steps": [0.5], "word": [b"a\0"]},
    {"pair": [3.0, 4.0]},
    {"pair": [5.0, 6.0], "ids": [9], "steps": [1.0, 2.0], "word": [b"\xff"]},
]


def record(tf, row):
    example = tf.train.Example()
    for name, values in row.items():
        kind = {float: "float_list", int: "int64_list", bytes: "bytes_list"}[type(values[0])]
        getattr(example.features.feature[name], kind).value.extend(values)
    return example.SerializeToString()


def parse(tf, records):
    parsed = tf.io.parse_example(
        records,
        {
            "pair": tf.io.FixedLenFeature([2], tf.float32),
            "count": tf.io.FixedLenFeature([], tf.int64, 3),
            "word": tf.io.FixedLenFeature([1], tf.string, ["none"]),
            "steps": tf.io.FixedLenSequenceFeature([], tf.float32, allow_missing=True),
            "ids": tf.io.VarLenFeature(tf.int64),
        },
    )
    return {
        "score": parsed["pair"] * 2 + tf.cast(parsed["count"], tf.float32)[:, None],
        "word": parsed["word"],
        "steps": parsed["steps"] + 1,
        "ids": parsed["ids"].values * 10,
        "places": parsed["ids"].indices,
    }


def write(base, content):
    (base / "1").mkdir(parents=True)
    (base / "1/model.tflite").write_bytes(content)
    return base


def converted(tf, folder, uses_flex=False, **signatures):
    module = tf.Module()
    functions = {
        key: tf.function(call).get_concrete_function(*specs) for key, (call, *specs) in signatures.items()
    }
    tf.saved_model.save(module, str(folder), functions)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), signature_keys=list(signatures))
    converter.allow_custom_ops = not uses_flex
    if uses_flex:
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    return converter.convert()


@pytest.fixture(scope="module")
def parsing(tmp_path_factory, tf):
    root = tmp_path_factory.mktemp("parsing")
    call = (lambda records: parse(tf, records), tf.TensorSpec([None], tf.string, "records"))
    return write(root / "m", converted(tf, root / "saved", serving_default=call))


@pytest.fixture(scope="module")
def lite(tmp_path_factory, parsing, tf):
    root = tmp_path_factory.mktemp("lite")
    specs = [tf.TensorSpec([None], name=name) for name in "ab"]
    one = converted(tf, root / "saved-1", serving_default=(lambda a, b: {"y": a - b}, *specs))
    two = converted(tf, root / "saved-2", serving_default=(lambda a: {"u": a + 1, "v": a * 3}, specs[0]))
    models = {"one": write(root / "one", one), "two": write(root / "two", two), "parsing": parsing}
    (root / "config").write_text(config_text(**models))
    with stock_server(f"--model_config_file={root}/config", "--prefer_tflite_model") as server:
        yield server


def test_the_keys_are_the_tensors_names_as_in_the_stock_server(lite):
    metadata = json.loads(lite.http("GET", "/v1/models/one/metadata").body)["metadata"]
    ((name, signature),) = metadata["signature_def"]["signature_def"].items()
    keys = [sorted(signature[side]) for side in ("inputs", "outputs")]
    assert (name, keys) == (
        "serving_default",
        [["serving_default_a", "serving_default_b"], ["PartitionedCall"]],
    )
    sent = {"serving_default_a": [5.0], "serving_default_b": [2.0]}
    assert lite.predict("one", sent)["PartitionedCall"].tolist() == [3]
    assert lite.post("one:predict", {"inputs": sent}) == {"outputs": [3]}
    outputs = lite.post("two:predict", {"inputs": [2]})["outputs"]
    assert outputs == {"PartitionedCall:0": [3], "PartitionedCall": [6]}


def test_grpc_takes_either_set_of_keys(lite, server):
    assert lite.predict("two", {"a": [2.0]}) == {"u": 3, "v": 6}
    assert lite.predict("two", {"a": [2.0]}, output_filter=["u"]) == {"u": 3}
    with refused("INVALID_ARGUMENT", "serving_default_b"):
        lite.predict("one", {"serving_default_a": [5.0], "b": [2.0]})
    assert server.predict("lite", {"x": [1.0]}) == {"y": 8}


def test_rest_takes_either_set_of_keys(lite):
    assert lite.post("two:predict", {"inputs": {"a": [2]}}) == {"outputs": {"u": [3], "v": [6]}}
    assert lite.post("two:predict", {"instances": [{"a": 2}]}) == {"predictions": [{"u": 3, "v": 6}]}
    assert lite.post("one:predict", {"instances": [{"b": 2, "a": 5}]}) == {"predictions": [3]}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        assert (found[key].shape, found[key].tolist()) == (value.shape, np.array(value).tolist()), key


def test_a_model_that_parses_examples_is_served(lite, tf):
    for rows in (ROWS, ROWS[1:2], ROWS[::-1] * 3):
        records = [record(tf, row) for row in rows]
        assert_same(lite.predict("parsing", {"records": records}), parse(tf, records))
    with refused("INVALID_ARGUMENT", "pair (data type: float) is required"):
        lite.predict("parsing", {"records": [b""]})
    plain = lite.post("parsing:predict", {"inputs": [{"pair": [1, 2]}]})
    assert [[5, 7]] in plain["outputs"].values()


def answers(path, key="serving_default", **inputs):
    model = opened(path)
    signature = model.signatures[key]
    feeds = {signature.inputs[name].tensor: np.array(value, object) for name, value in inputs.items()}
    results = open_runner(model).run(feeds, tuple(spec.tensor for spec in signature.outputs.values()))
    return dict(zip(signature.outputs, results, strict=True))


@pytest.mark.parametrize("uses_flex", [False, True])
def test_parsers_anywhere_in_any_signature(tf, tmp_path, uses_flex):
    def nested(records):
        outer = {"inner": tf.io.FixedLenFeature([1], tf.string)}
        return parse(tf, tf.reshape(tf.io.parse_example(records, outer)["inner"], [-1]))

    def single(records):
        features = {"pair": tf.io.FixedLenFeature([2], tf.float32), "ids": tf.io.RaggedFeature(tf.int64)}
        return tf.io.parse_single_example(records, features)

    listed, one = tf.TensorSpec([None], tf.string, "records"), tf.TensorSpec([], tf.string, "records")
    signatures = {"nested": (nested, listed), "serving_default": (single, one)}
    base = write(tmp_path / "m", converted(tf, tmp_path / "saved", uses_flex, **signatures))
    records = [record(tf, {"inner": [record(tf, row)]}) for row in ROWS]
    assert_same(answers(base, "nested", records=records), nested(records))
    assert_same(answers(base, records=record(tf, ROWS[0])), single(record(tf, ROWS[0])))
    with pytest.raises(InputError, match="Could not parse example"):
        answers(base, records=b"\xff")


def test_the_first_form_of_the_op(tf, tmp_path):
    records = [record(tf, row) for row in ROWS]
    with v1_session() as (v1, session):
        fed = v1.placeholder(tf.string, [None], "records")
        parsed = tf.raw_ops.ParseExample(
            serialized=fed,
            names=[],
            sparse_keys=["ids"],
            dense_keys=["pair", "count"],
            dense_defaults=[tf.constant([]), tf.constant([3], tf.int64)],
            sparse_types=[tf.int64],
            dense_shapes=[[2], [1]],
        )
        named = {"ids": parsed.sparse_values[0], "pair": parsed.dense_values[0], "n": parsed.dense_values[1]}
        outputs = {name: tf.add(value, value, name) for name, value in named.items()}
        converter = v1.lite.TFLiteConverter.from_session(session, [fed], list(outputs.values()))
        converter.allow_custom_ops = True
        base, expected = write(tmp_path, converter.convert()), session.run(outputs, {fed: records})
    assert_same(answers(base, records=records), expected)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_file_is_read_or_refused(parsing, changes):
    content = bytearray((parsing / "1/model.tflite").read_bytes())
    for place, value in changes:
        content[8 + int(place * (len(content) - 8))] = value
    (damaged := parsing.parent / "damaged.tflite").write_bytes(content)
    try:
        assert opened(damaged).format.name == "tflite"
    except UnreadableModel as error:
        assert "damaged" in error.message
