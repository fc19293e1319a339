"""`convert` to ONNX and TF Lite. Each written file is opened here with the stock runtime."""

import json
import re
import shutil
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner
from support.common import CASES, assert_golden, model_path, to_array

import sigserve
from sigserve.api.convert import onnx_file, single_file
from sigserve.cli.group import sigserve as commands
from sigserve.engines.conversion.outcome import Converted
from sigserve.system.subprocess_calls import Helper

RANDOM = np.random.default_rng(0)
FIRST, SECOND, TABLE = (RANDOM.normal(size=shape).astype("float32") for shape in [(64, 64), (64, 3), (9, 2)])
ROWS = RANDOM.normal(size=(50, 64)).astype("float32")
FORMATS = ["onnx", "tflite"]


def scores_of(x):
    powers = np.exp(np.tanh(x @ FIRST / 8) @ SECOND)
    return powers / powers.sum(1, keepdims=True)


@pytest.fixture(scope="module", autouse=True)
def lasting_helpers():
    """Starting two processes for each conversion would take most of these tests' time."""

    def lent(helper):
        return SimpleNamespace(call=helper.call, close=lambda: None)

    with (
        closing(Helper()) as runtimes,
        closing(Helper()) as tensorflow,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(single_file, "Helper", lambda seconds: lent(runtimes))
        patch.setattr(single_file, "converting_helper", lambda yields: lent(tensorflow))
        yield


@pytest.fixture(scope="module")
def saved(tf, tmp_path_factory):
    """Saves a function of placeholders as a SavedModel of TensorFlow 1, which is quick."""

    def save(function, **inputs):
        folder = tmp_path_factory.mktemp("source") / "model"
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            fed = {key: tf.compat.v1.placeholder(*spec) for key, spec in inputs.items()}
            tf.compat.v1.saved_model.simple_save(session, str(folder), fed, function(**fed))
        return folder

    return save


@pytest.fixture(scope="module")
def classifier(tf, saved):
    def layers(features):
        with tf.name_scope("first"):
            product = features @ FIRST / 8
        with tf.name_scope("hidden"):
            hidden = tf.tanh(product)
        return {"scores": tf.nn.softmax(hidden @ SECOND)}

    folder = saved(layers, features=("float32", [None, 64]))
    (folder / "labels.txt").write_text("cat\ndog\nbird\n")
    return folder


def stock(path, **inputs):
    if path.suffix == ".tflite":
        return Interpreter(str(path)).get_signature_runner("serving_default")(**inputs)
    session = onnxruntime.InferenceSession(path)
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True))


def invoke(*words):
    return CliRunner().invoke(commands, ["convert", *map(str, words)])


def refusal(source, output, **options):
    """The message. Nothing is left behind."""
    before = sorted(output.parent.iterdir())
    with pytest.raises(sigserve.SigserveError) as caught:
        sigserve.convert(source, output, **{"to": output.suffix[1:], **options})
    assert sorted(output.parent.iterdir()) == before
    return caught.value.message


@pytest.mark.parametrize("to", FORMATS)
def test_a_broken_model_gives_its_golden_answers(to, tmp_path):
    case = CASES["checkpoint_text_classifier"]
    converted = sigserve.convert(model_path(case["name"]), tmp_path / f"new/1/model.{to}", to=to)
    assert converted.proofs[0].result == converted.repair_proof.result == "same"
    assert "batches from 1 to 33 and lengths from 1 to 40" in converted.proofs[0].detail
    inputs = {key: to_array(entry) for key, entry in case["inputs"].items()}
    assert_golden(case, lambda: stock(converted.output, **inputs))
    assert [path.name for path in tmp_path.rglob("*")] == ["new", "1", f"model.{to}"]


@pytest.mark.parametrize("to", FORMATS)
def test_the_file_alone_has_the_names_and_the_labels(to, classifier, tmp_path):
    result = invoke(classifier, "--to", to, "--output", tmp_path, "--json")
    path = tmp_path / f"model.{to}"
    assert json.loads(result.stdout)["size"] == path.stat().st_size
    np.testing.assert_allclose(stock(path, features=ROWS)["scores"], scores_of(ROWS), atol=1e-5)
    with sigserve.load(path) as model:
        labels = model.run({"features": ROWS}, signature="recipe")["labels"]
    assert list(labels[:, 0]) == [[b"cat", b"dog", b"bird"][best] for best in scores_of(ROWS).argmax(1)]


def test_open_ranks_shared_names_and_the_opset(saved, tmp_path):
    source = saved(lambda x: {"x": x * 2}, x=("float32", None))
    path = sigserve.convert(source, tmp_path / "m.onnx", to="onnx", opset=15).output
    assert {each.domain: each.version for each in onnx.load(path).opset_import}[""] == 15
    assert stock(path, x=np.ones((2, 1, 3), "float32"))["x_output"].tolist() == [[[2, 2, 2]]] * 2
    for each in (path, sigserve.convert(source, tmp_path, to="tflite").output):
        assert sigserve.run(each, {"x": [1.5]})["x"].tolist() == [3]


def test_a_random_output_is_proved_by_its_spread(tf, saved, tmp_path):
    source = saved(lambda x: {"y": x + tf.random.uniform(tf.shape(x))}, x=("float32", [None]))
    converted = sigserve.convert(source, tmp_path, to="onnx")
    assert '"y" is random, and agrees in mean and spread' in converted.proofs[0].detail
    assert 0.4 < stock(converted.output, x=np.zeros(1000, "float32"))["y"].mean() < 0.6


def test_a_detector_converts_though_its_scores_tie_on_wide_inputs(tf, saved, tmp_path):
    def detect(x):
        boxes, scores = tf.sigmoid(x[:, :, None, :4]), tf.sigmoid(3 * x[..., 4:])
        return {"boxes": tf.image.combined_non_max_suppression(boxes, scores, 4, 6, 0.5, 0.25).nmsed_boxes}

    converted = sigserve.convert(
        saved(detect, x=("float32", [None, 16, 7])), tmp_path / "boxes.onnx", to="onnx"
    )
    assert "lie on a tie" in converted.proofs[-1].detail


def test_a_disagreement_names_its_first_op(classifier, tmp_path, monkeypatch):
    def faulty(frozen, opset, real=onnx_file.to_onnx):
        converted = real(frozen, opset)
        for node in converted.content.graph.node:
            node.op_type = node.op_type.replace("Tanh", "Softsign")
        return converted

    monkeypatch.setattr(onnx_file, "to_onnx", faulty)
    message = refusal(classifier, tmp_path / "m.onnx")
    assert 'first part at Tanh at node "hidden/Tanh", in layer "hidden"' in message
    tensor = re.search(r"--output-tensor (\S+),", message)[1]
    sigserve.convert(classifier, tmp_path / "m.onnx", sigserve.Overrides(outputs={"y": tensor}), to="onnx")
    np.testing.assert_allclose(stock(tmp_path / "m.onnx", features=ROWS)["y"], ROWS @ FIRST / 8, atol=1e-5)


@pytest.fixture
def plain_tf2onnx(monkeypatch):
    """It rounds a negative quotient upwards, and counts a negative index from the end."""
    import tf2onnx

    def convert(frozen, opset):
        names = {"input_names": frozen.inputs, "output_names": frozen.outputs}
        return Converted(tf2onnx.convert.from_graph_def(frozen.graph, opset=opset, **names)[0])

    monkeypatch.setattr(onnx_file, "to_onnx", convert)


def test_a_fault_that_shows_only_on_negative_values_is_found(tf, saved, plain_tf2onnx, tmp_path):
    source = saved(lambda x: {"y": tf.cast(x, "int32") // 3}, x=("float32", [None, 4]))
    assert "first part at FloorDiv" in refusal(source, tmp_path / "m.onnx")


def test_a_fault_that_shows_only_on_zeros_is_found(tf, saved, tmp_path, monkeypatch):
    def faulty(frozen, opset, real=onnx_file.to_onnx):
        converted = real(frozen, opset)
        for node in converted.content.graph.node:
            node.op_type = node.op_type.replace("Greater", "GreaterOrEqual")
        return converted

    monkeypatch.setattr(onnx_file, "to_onnx", faulty)
    source = saved(lambda x: {"is_used": tf.reduce_sum(x * x, 1) > 0}, x=("float32", [None, 64]))
    assert "from 0 to 0), the converted model disagrees" in refusal(source, tmp_path / "m.onnx")


def test_the_remedies_for_state_and_for_an_op_that_a_format_lacks(tf, tmp_path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder("float32", [None, 4])
        calls = tf.compat.v1.Variable(0.0)
        session.run(calls.initializer)
        outputs = {"serving_default": x + calls.assign_add(1), "plain": tf.math.cumprod(x, 1)}
        builder = tf.compat.v1.saved_model.Builder(str(source := tmp_path / "source"))
        signature = tf.compat.v1.saved_model.predict_signature_def
        signatures = {key: signature({"x": x}, {"y": y}) for key, y in outputs.items()}
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    assert "Choose another signature with --signature" in refusal(source, tmp_path / "m.tflite")
    plain = sigserve.Overrides(signature="plain")
    assert "Try --to onnx" in refusal(source, tmp_path / "m.tflite", overrides=plain)
    path = sigserve.convert(source, tmp_path / "m.onnx", plain, to="onnx").output
    np.testing.assert_allclose(stock(path, x=ROWS[:, :4])["y"], ROWS[:, :4].cumprod(1), rtol=1e-5)


def test_the_remedy_for_batch_statistics_that_are_still_updated(tf, tmp_path):
    import tf_keras

    def in_training(*shape):
        layer = tf_keras.layers.BatchNormalization(epsilon=3.0)
        layer.build(shape)
        serve = tf.function(lambda x: {"y": layer(x, training=True)}, [tf.TensorSpec(shape)], autograph=False)
        tf.saved_model.save(tf.train.Checkpoint(kept=layer.weights), str(tmp_path / "source"), serve)
        return tmp_path / "source"

    assert "--inference-mode" not in refusal(in_training(None, 4), tmp_path / "m.onnx")  # it would not help
    source, images = in_training(None, 4, 4, 4), ROWS.reshape(-1, 4, 4, 4)
    assert "--inference-mode" in refusal(source, tmp_path / "m.onnx")
    path = sigserve.convert(source, tmp_path, sigserve.Overrides(inference_mode=True), to="onnx").output
    np.testing.assert_allclose(stock(path, x=images)["y"], images / 2, atol=1e-6)


def test_a_nan_is_reported_where_its_place_decides(tf, saved, tmp_path):
    def layers(x):
        known = tf.where(tf.math.is_nan(x), 0.0, x)
        return {"filled": tf.reduce_max(known, 1, name="filled"), "raw": tf.reduce_max(x, 1, name="raw")}

    converted = sigserve.convert(saved(layers, x=("float32", [None, 4])), tmp_path, to="onnx")
    assert 'If a NaN reaches Max at "raw"' in converted.departures[-1].text


def test_a_nan_is_reported_in_whichever_column_the_file_loses_it(tf, saved, tmp_path):
    source = saved(lambda x: {"y": tf.exp(x[:, 37])}, x=("float32", [None, 64]))
    converted = sigserve.convert(source, tmp_path, to="tflite")
    is_kept = np.isnan(stock(converted.output, x=ROWS[:1] * np.nan)["y"]).all()  # by this processor's kernel
    assert any(each.text.startswith('Given NaN in "x", ') for each in converted.departures) != is_kept


def test_an_index_that_only_tensorflow_refuses_is_reported(tf, saved, plain_tf2onnx, tmp_path):
    source = saved(lambda ids: {"y": tf.gather(TABLE, ids)}, ids=("int32", [None]))
    printed = invoke(source, "--to", "onnx", "--output", tmp_path).stdout
    assert 'index (-1) in "ids", TensorFlow refuses, and the file answers.' in printed
    assert "out of range" not in printed  # both refuse that
    assert (stock(tmp_path / "model.onnx", ids=np.array([-1], "int32"))["y"] == TABLE[-1]).all()


@pytest.mark.parametrize("to", FORMATS)
def test_an_op_that_cannot_be_converted_is_named_with_its_layer(to, tf, saved, tmp_path):
    def layers(x):
        with tf.name_scope("spectrum"):
            return {"y": tf.linalg.svd(x * 2, compute_uv=False)}

    message = refusal(saved(layers, x=("float32", [None, 3, 3])), tmp_path / f"m.{to}")
    assert 'Svd at node "spectrum/Svd", in layer "spectrum"' in message
    assert "--output-tensor spectrum/mul:0" in message


def test_the_part_after_a_decoder_converts(tf, saved, tmp_path):
    def layers(record):
        values = tf.io.parse_example(record, {"x": tf.io.FixedLenFeature([64], "float32")})["x"]
        return {"y": tf.identity(values, "parsed") @ SECOND}

    source = saved(layers, record=("string", [None]))
    assert "--input-tensor" in refusal(source, tmp_path / "m.onnx")
    path = sigserve.convert(source, tmp_path, sigserve.Overrides(inputs={"x": "parsed"}), to="onnx").output
    np.testing.assert_allclose(stock(path, x=ROWS)["y"], ROWS @ SECOND, atol=1e-5)


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize(("mode", "share"), [("float16", 0.65), ("dynamic", 0.5), ("int8", 0.6)])
def test_quantizing_reports_what_the_file_really_does(to, mode, share, classifier, tmp_path):
    converted = sigserve.convert(classifier, tmp_path, to=to, quantize=mode, requests=[{"features": ROWS}])
    found, expected = stock(converted.output, features=ROWS)["scores"], scores_of(ROWS)
    measured = converted.quantization
    assert measured.size == converted.output.stat().st_size < share * measured.plain_size
    assert measured.largest_error == pytest.approx(np.abs(found - expected).max(), abs=1e-5)
    assert 1e-5 < measured.largest_error < 0.2
    assert measured.changed_top_labels == (found.argmax(1) != expected.argmax(1)).mean()
    assert converted.proofs[0].result == "ran"
    assert sigserve.show(converted.output).recipe.outputs.keys() == {"labels", "scores"}


def test_a_lone_probability_changes_its_label_at_one_half(tf, saved, tmp_path):
    source = saved(lambda x: {"p": tf.sigmoid(x @ SECOND[:, :1])}, x=("float32", [None, 64]))
    weights = SECOND[:, 0]
    rows = ROWS - np.outer(ROWS @ weights, weights) / (weights @ weights) * 0.999  # all close to the border
    converted = sigserve.convert(source, tmp_path, to="onnx", quantize="dynamic", requests=[{"x": rows}])
    changed = (stock(converted.output, x=rows)["p"][:, 0] > 0.5) != (rows @ weights > 0)
    assert converted.quantization.changed_top_labels == changed.mean() > 0


def test_photos_calibrate_through_the_recipe(tf, saved, tmp_path):
    from PIL import Image

    def layers(image):
        return {"scores": tf.nn.softmax(tf.reshape(image, [-1, 64]) @ SECOND)}

    source = saved(layers, image=("float32", [None, 8, 8, 1]))
    (source / "labels.txt").write_text("cat\ndog\nbird\n")
    photos = tmp_path / "photos"
    photos.mkdir()
    for shade in (0, 100, 255):
        Image.new("L", (9, 9), shade).save(photos / f"{shade}.png")
    assert "--pixel-range" in refusal(source, tmp_path / "m.onnx", quantize="int8", requests=[photos])
    flags = ["--quantize", "int8", "--request", photos, "--pixel-range", "0..1"]
    printed = invoke(source, "--to", "onnx", "--output", tmp_path / "m.onnx", *flags).stdout
    assert re.search(r"on 3 requests:\n  size .*\n  speed .*\n  largest error .*\n  changed top", printed)

    # Without the range, the labels still go with it, and the range can be given later.
    path = sigserve.convert(source, tmp_path / "labels.onnx", to="onnx").output
    best = ["cat", "dog", "bird"][SECOND.sum(0).argmax()]
    result = CliRunner().invoke(
        commands, ["run", str(path), str(photos / "255.png"), "--pixel-range", "0..1"]
    )
    assert result.stdout.startswith(best)


def test_large_weights_go_beside_the_file(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "MOST_INLINE_BYTES", 1000)
    converted = sigserve.convert(classifier, tmp_path / "a/big.onnx", to="onnx")
    assert "big.onnx.data" in converted.notes[0]
    moved = shutil.move(tmp_path / "a", tmp_path / "b") / "big.onnx"
    assert moved.stat().st_size < FIRST.nbytes
    assert moved.with_suffix(".onnx.data").stat().st_mode == moved.stat().st_mode
    onnx.checker.check_model(moved, full_check=True)
    np.testing.assert_allclose(stock(moved, features=ROWS)["scores"], scores_of(ROWS), atol=1e-5)


def test_a_file_is_replaced_only_when_forced(classifier, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_text("mine")
    assert "--force" in refusal(classifier, path)
    assert "part of the model itself" in refusal(
        classifier, classifier / "saved_model.pb", to="onnx", force=True
    )
    assert path.read_text() == "mine"
    sigserve.convert(classifier, path, to="onnx", force=True)
    assert "is converted already" in refusal(path, tmp_path / "m.tflite")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.onnx", {"opset": 3}, "--opset is 3"),
        ("m.tflite", {"opset": 17}, "--opset does not go with --to tflite"),
        ("m.tflite", {"to": "onnx"}, "Make the two agree"),
        ("m.onnx", {"quantize": "int8"}, "--request FILE"),
        ("m.onnx", {"requests": [{"signature_name": "other", "inputs": [1]}]}, "--signature"),
    ],
)
def test_options_that_do_not_fit_are_refused(name, options, message, classifier, tmp_path):
    assert message in refusal(classifier, tmp_path / name, **options)


def test_bad_input_that_aborts_tensorflow_is_survived(tmp_path):
    """SparseTensorDenseMatMul aborts on a negative size."""
    converted = sigserve.convert(model_path("sparse_input"), tmp_path, to="onnx")
    assert "batches from 1 to" in converted.proofs[0].detail


def test_a_signature_that_saves_a_checkpoint_is_refused(tf, saved, tmp_path):
    def save(path):
        with tf.control_dependencies([tf.raw_ops.Save(filename=path, tensor_names=["w"], data=[TABLE])]):
            return {"saved": tf.identity(path)}

    assert "changes its state" in refusal(saved(save, path=("string", [])), tmp_path / "m.onnx")


def test_a_model_with_state_is_refused(tmp_path):
    result = invoke(model_path("tf2_counter"), "--to", "onnx", "--output", tmp_path, "--json")
    assert "each call changes its state" in json.loads(result.stdout)["error"]
    assert result.exception.message.endswith("Nothing was written.")
