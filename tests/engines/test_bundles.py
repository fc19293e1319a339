"""Bundles: the stored one of version 1, with what TensorFlow said of its model, and one that is made here."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import json_format
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.bundled_model import LABELS, WORDS, save_model
from support.common import opened
from support.servers import Client, eventually

import sigserve
from sigserve.doctor.diagnosis import open_model
from sigserve.engines import joining
from sigserve.engines.bundle.examples import ExampleParser
from sigserve.engines.bundle.making.cases import CaseMaker
from sigserve.engines.bundle.making.maker import make_program
from sigserve.engines.open import open_runner
from sigserve.engines.runner import call
from sigserve.engines.selection.portable import Portable
from sigserve.errors import InputError, ModelError, UnreadableModel
from sigserve.formats.bundle import CHECKSUMS, MANIFEST
from sigserve.formats.bundle.checksums import write_checksums
from sigserve.formats.bundle.manifest import Parser, StoredFeature
from sigserve.formats.finding.locate import locate
from sigserve.page.graph.onnx_nodes import bundle_nodes
from sigserve.probing.probes import fetches_of
from sigserve.protos.core import Example
from sigserve.protos.serving import PredictionLog
from sigserve.system.subprocess_calls import Helper, HelperDied

STORED = Path(__file__).parent / "bundle_v1/1"
EXPECTED = json.loads((STORED.parent / "expected.json").read_text())
FILES = sorted(path.relative_to(STORED).as_posix() for path in STORED.rglob("*") if path.is_file())


def copied(folder):
    return Path(shutil.copytree(STORED, folder))


def with_other_answers(folder):
    """As if this machine computed something else than the one that wrote the bundle."""
    sample = copied(folder) / "samples/0-0.pb"
    log = PredictionLog.FromString(sample.read_bytes())
    for tensor in log.predict_log.response.outputs.values():
        tensor.tensor_content = tensor.tensor_content[::-1]
    sample.write_bytes(log.SerializeToString())
    write_checksums(folder)
    return folder


def test_version_1_is_served_as_its_model_was_and_outlasts_a_version_that_fails_its_replay(tmp_path):
    copied(tmp_path / "m/1")
    with sigserve.serve(tmp_path / "m", rest_port=0, grpc_port=0) as running:
        server = Client(*(int(each.rpartition(":")[2]) for each in (running.rest_url, running.grpc_address)))
        for golden in EXPECTED["predict"]:
            found = server.post("m:predict", {"inputs": golden["inputs"]})["outputs"]
            assert found["top"] == golden["outputs"]["top"]
            np.testing.assert_allclose(found["scores"], golden["outputs"]["scores"], 1e-4, 1e-5)
        labelled = server.post("m:predict", {"signature_name": "recipe", "inputs": golden["inputs"]})
        assert LABELS[golden["outputs"]["top"][0]] in json.dumps(labelled)
        regressed = server.post("m:regress", {"signature_name": "regress", "examples": [{"x": [1.0, 2.0]}]})
        assert regressed["results"] == [pytest.approx(EXPECTED["regress"], 1e-5)]
        outside = {"inputs": {"ids": [[1, WORDS]], "x": [[0, 0]]}}
        assert "indices[0,1] = 10 is not in [0, 10)" in server.post("m:predict", outside, 400)["error"]
        left_out = server.post("m:predict", {"signature_name": "noise", "inputs": [1.0]}, 400)
        assert "draws random numbers" in left_out["error"]

        with_other_answers(tmp_path / "new").rename(tmp_path / "m/2")
        eventually(lambda: "does not give TensorFlow's answers" in json.dumps(server.versions("m")))
        assert server.post("m:predict", {"inputs": EXPECTED["predict"][0]["inputs"]})["outputs"]


def test_version_1_keeps_the_signatures_and_what_the_graph_showed():
    model = opened(STORED)
    stored = model.meta_graph.signature_def
    assert {key: json_format.MessageToDict(stored[key]) for key in model.signatures} == EXPECTED["signatures"]
    assert joining.joining_of(model, model.signatures["serving_default"]) == joining.Joining(has_ties=True)
    assert "Gather" in bundle_nodes(model, model).graph.ops.values()


def test_another_default_signature_keeps_what_was_recorded_for_it():
    model = open_model(locate(STORED), sigserve.Overrides(signature="regress")).model
    signature, runner = model.signatures["serving_default"], open_runner(model)
    assert joining.joinable_shapes(model, signature, runner) == {signature.inputs["inputs"].tensor: (-1,)}
    record = Example(features={"feature": {"x": {"float_list": {"value": [1, 2]}}}}).SerializeToString()
    found = call(runner, signature, {"inputs": np.array([record], object)})
    assert found["outputs"].item() == pytest.approx(EXPECTED["regress"], 1e-5)


def test_a_bundle_runs_without_importing_tensorflow():
    code = f"import sigserve, sys; sigserve.run({str(STORED)!r}); print('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_a_newer_version_asks_for_an_upgrade(tmp_path):
    (copied(tmp_path / "b") / MANIFEST).write_text('{"sigserve_bundle": 2}')
    with pytest.raises(UnreadableModel, match=r"bundle of version 2.*Upgrade"):
        sigserve.show(tmp_path / "b")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_line_ends_and_encodings_are_no_damage(tmp_path, encoding):
    folder = copied(tmp_path / "b")
    for path in (folder / name for name in (MANIFEST, CHECKSUMS, "assets.extra/recipe.json")):
        path.write_text(path.read_text() + "\n", encoding, newline="\r\n")
    (folder / CHECKSUMS).write_text((folder / CHECKSUMS).read_text(encoding).replace("\n", " \n"), encoding)
    open_runner(opened(tmp_path / "b")).close()


@settings(max_examples=60)
@given(st.sampled_from(FILES), st.floats(0, 0.99), st.sampled_from(["changed", "cut", "missing"]))
def test_any_damage_is_refused_with_the_name_of_a_file(tmp_path_factory, name, share, damage):
    path = copied(tmp_path_factory.mktemp("damaged") / "b") / name
    content = path.read_bytes()
    place = int(share * len(content))
    path.write_bytes(
        content[:place] + (bytes([content[place] ^ 1]) + content[place + 1 :]) * (damage == "changed")
    )
    if damage == "missing":
        path.unlink()
    with pytest.raises(UnreadableModel, match="Copy the whole folder again") as caught:
        opened(path.parents[name.count("/")])
    assert name in caught.value.cause or name == CHECKSUMS


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([None, -1, 99, "x", "../x", [], {}, [[]], 0.5, True]))
@example(482949, None)  # a dense feature becomes a sparse one, which is three tensors
@example(14283, "x")  # as the type of a feature
def test_a_manifest_that_another_program_wrote_runs_or_is_refused(tmp_path_factory, choice, value):
    folder = copied(tmp_path_factory.mktemp("edited") / "b")
    document = json.loads((folder / MANIFEST).read_text())
    places = list(places_in(document))
    holder, key = places[choice % len(places)]
    holder[key] = value
    (folder / MANIFEST).write_text(json.dumps(document))
    write_checksums(folder)
    golden = EXPECTED["predict"][0]
    try:
        found = sigserve.run(folder, golden["inputs"], sigserve.Overrides(no_recipe=True))
    except sigserve.SigserveError:
        return
    assert found["top"].tolist() == golden["outputs"]["top"]


def response(runner, feeds, fetches):
    try:
        return runner.run(feeds, fetches)
    except InputError as error:
        return error.message.splitlines()[0]


def test_a_new_bundle_answers_and_refuses_as_tensorflow_does(tf, tmp_path, monkeypatch):
    def in_this_process(_, function, *arguments):
        if "misshapen" not in arguments[-1] and arguments[1] == "noise":  # it is tried again after a crash
            raise HelperDied("crashed", 0, "misshapen", True)
        return function(*arguments)

    monkeypatch.setattr(Helper, "call", in_this_process)
    source = save_model(tf, tmp_path / "source", ["serving_default", "noise"])
    converted = sigserve.convert(source, tmp_path / "out", to="bundle")
    assert converted.output == tmp_path / "out/1" and "draws random numbers" in converted.notes[0]
    original, bundle = opened(source), opened(converted.output)
    assert bundle.signatures == original.signatures
    signature = original.signatures["serving_default"]
    runners, random = [open_runner(original), open_runner(bundle)], np.random.default_rng(1)
    ids, x = random.integers(0, WORDS, (300, 5)), random.normal(size=(300, 2)).astype(np.float32)
    valid = [(ids, x), (ids[:9, :1], x[:9] * 1e5), (ids[:0], x[:0]), (ids[:2, :0], x[:2]), (ids[:4], x[:1])]
    invalid = [(ids[:1] * 0 + [1, 2, 3, bad, 4], x[:1]) for bad in (WORDS, -1, 2**32 + 1)]
    invalid += [(ids[:4], x[:6].reshape(4, 3)), (ids[:4], x[0]), (ids[:4], x[0, 0, ...]), (ids[:4], x[:9])]
    for number, values in enumerate([*valid, *invalid]):
        feeds = dict(zip((spec.tensor for spec in signature.inputs.values()), values, strict=True))
        expected, found = (response(each, feeds, fetches_of(signature)) for each in runners)
        assert isinstance(expected, list) == (number < len(valid))
        if isinstance(expected, str):
            assert found == expected
        else:
            np.testing.assert_allclose(found[0], expected[0], 1e-4, 1e-5, strict=True)
            np.testing.assert_array_equal(found[1], expected[1], strict=True)


def test_nan_before_a_maximum_an_assertion_and_a_table_for_each_column(tf, tmp_path, monkeypatch):
    monkeypatch.setattr(Helper, "call", lambda _, function, *arguments: function(*arguments))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x, ids = tf.compat.v1.placeholder("float32", [None, 4]), tf.compat.v1.placeholder("int32", [None, 2])
        found = tf.gather(np.float32([1, 2, 3]), ids[:, 0]) + tf.gather(np.arange(9.0, dtype="f"), ids[:, 1])
        with tf.control_dependencies([tf.debugging.assert_none_equal(x, 0.3, message="It's no 0.3")]):
            outputs = {"y": tf.reduce_max(x, 1) + found}
        tf.compat.v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x, "ids": ids}, outputs)
    with sigserve.load(sigserve.convert(tmp_path / "m", tmp_path / "out", to="bundle").output) as bundle:
        assert bundle.run({"x": [[1, 0, 0, 0]], "ids": [[2, 8]]})["y"].tolist() == [12]
        for value, pair, message in [
            (np.nan, [0, 0], "The request has NaN or infinity"),
            (0.3, [0, 0], "assertion failed: [It's no 0.3] [Condition x != y"),
            (1, [3, 0], "indices[1] = 3 is not in [0, 3)"),
            (1, [0, -1], "indices[1] = -1 is not in [0, 9)"),
        ]:
            with pytest.raises(InputError) as caught:
                bundle.run({"x": [[1, value, 3, 4]] * 2, "ids": [[0, 0], pair]})
            assert caught.value.message.startswith(message)


def test_nothing_is_written_of_a_model_with_state(tf, tmp_path, monkeypatch):
    monkeypatch.setattr(Helper, "call", lambda _, function, *arguments: function(*arguments))
    with pytest.raises(ModelError, match="changes the model's state"):
        sigserve.convert(
            STORED.parents[2] / "corpus/counter_ref_variable/model", tmp_path / "out", to="bundle"
        )
    assert not (tmp_path / "out").exists()


def program_of(tf, folder, function, *spec):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(*spec)
        tf.compat.v1.saved_model.simple_save(session, str(folder / "m"), {"x": x}, {"y": function(x)})
    for name in ("models", "samples"):
        (folder / name).mkdir()
    return make_program(Portable(opened(folder / "m")), "serving_default", [], folder, "0", {"litert": ""})


def test_a_detector_is_bundled_though_its_scores_tie(tf, tmp_path):
    def detect(x):
        boxes, scores = tf.sigmoid(x[:, :, None, :4]), tf.sigmoid(3 * x[..., 4:])
        return tf.image.combined_non_max_suppression(boxes, scores, 4, 6, 0.5, 0.25).nmsed_boxes

    assert program_of(tf, tmp_path, detect, "float32", [None, 16, 7]).largest_error < 1e-5


def test_no_request_is_made_up_whose_answer_takes_gigabytes(tf, tmp_path, monkeypatch):
    def run(self, feeds, real=CaseMaker.run):
        assert all(value.max(initial=0) <= 2**24 for value in feeds.values())
        return real(self, feeds)

    monkeypatch.setattr(CaseMaker, "run", run)
    monkeypatch.setattr("sigserve.engines.bundle.making.tiers._TIMED_ROWS", (1,))
    assert program_of(tf, tmp_path, tf.math.bincount, "int32", [None]).largest_error == 0


LISTS = st.one_of(
    st.lists(st.floats(-9, 9, width=32), max_size=4).map(lambda values: {"float_list": {"value": values}}),
    st.lists(st.integers(-9, 2**40), max_size=4).map(lambda values: {"int64_list": {"value": values}}),
    st.lists(st.binary(max_size=2), max_size=2).map(lambda values: {"bytes_list": {"value": values}}),
    st.just({}),
)
FEATURES = [
    ("float32", [2], []),
    ("int64", [], [7]),
    ("string", [1], ["AA=="]),
    ("int64", [-1, 2], [0]),
    ("string", None, []),
    ("float32", None, []),
]


@settings(max_examples=150)
@given(st.sampled_from(FEATURES), st.lists(st.dictionaries(st.sampled_from("ffg"), LISTS), max_size=2))
def test_examples_are_parsed_as_tensorflow_parses_them(tf, feature, rows):
    dtype, shape, default = feature
    records = np.array([Example(features={"feature": row}).SerializeToString() for row in rows], object)
    if shape is None:
        wanted = tf.io.VarLenFeature(dtype)
    elif -1 in shape:
        wanted = tf.io.FixedLenSequenceFeature(shape[1:], dtype, allow_missing=True)
    else:
        wanted = tf.io.FixedLenFeature(shape, dtype, {"string": [b"\0"], "int64": 7}.get(dtype))
    stored = StoredFeature(name="f", dtype=dtype, shape=shape, default=default)
    parser = ExampleParser(
        Parser(input="in", features=[stored], tensors=list("abc" if shape is None else "a"))
    )
    try:
        parsed = tf.io.parse_example(tf.constant(records, tf.string), {"f": wanted})["f"]
    except tf.errors.InvalidArgumentError as error:
        with pytest.raises(InputError) as caught:
            parser.parse({"in": records})
        assert caught.value.message in error.message or len(rows) > 1  # both may be at fault
    else:
        expected = [parsed.indices, parsed.values, parsed.dense_shape] if shape is None else [parsed]
        for found, tensor in zip(parser.parse({"in": records}).values(), expected, strict=True):
            assert (found.shape, found.tolist()) == (tensor.shape, np.asarray(tensor).tolist())
