"""One harness holds every rule to the same promises."""

import json

import numpy as np
import pytest
from support.builders import editing, run_stock, save_functions, save_v1, v1_session
from support.common import GRAPH_CASES, digest, model_path
from support.faulty import EXPECTED, FAULTY, X, healthy, layer

import sigserve
from sigserve import Overrides
from sigserve.doctor import explain
from sigserve.doctor.rules import RULES

# Python's loader lets these pass. The stock server lacks PyFunc, and drops an unknown attribute unchecked.
STOCK_PYTHON_ACCEPTS = {"unused_py_func", "new_attribute_at_its_default", "new_attribute_in_use"}
TOO_SLOW_FOR_STOCK = {"oversized"}  # it reads all 2 GiB before it fails
TESTED_BELOW = {"overrides", "remote-fs", "runtime-drift", "trial-failed"}
TESTED_IN_THE_RUNTIME = {"needs-tensorflow"}


def named(outcome):
    return [name for name, case in FAULTY.items() if case.outcome == outcome]


def findings_of(path, rule, **options):
    return [f for report in sigserve.check(path, **options) for f in report.findings if f.rule == rule]


def build(name, folder):
    case = FAULTY[name]
    path = case.build(folder)
    found = findings_of(path, case.rule)
    assert any(case.named in f"{f.cause} {f.remedy} {f.alternatives}" for f in found), sigserve.check(path)
    if case.outcome != "reported" and name not in STOCK_PYTHON_ACCEPTS | TOO_SLOW_FOR_STOCK:
        with pytest.raises(Exception):  # noqa: B017
            run_stock(path, {"x": X})
    return path


def only(outputs):
    (value,) = outputs.values()
    return value


@pytest.mark.parametrize("name", named("repaired"))
def test_a_repair_gives_the_right_numbers_and_settles(name, tmp_path):
    (tmp_path / "source").mkdir()
    path = build(name, tmp_path / "source")
    before = digest(tmp_path / "source")
    assert sigserve.check(path)[0].verdict == "repairable"
    np.testing.assert_allclose(only(sigserve.run(path, X)), EXPECTED, 1e-5, 1e-5)
    fixed = sigserve.fix(path, tmp_path / "fixed")
    (key,) = sigserve.show(fixed.output).signatures["serving_default"].inputs
    np.testing.assert_allclose(only(run_stock(fixed.output, {key: X})), EXPECTED, 1e-5, 1e-5)
    assert [f for f in sigserve.check(fixed.output)[0].findings if f.repair != "none"] == []
    assert digest(tmp_path / "source") == before


@pytest.mark.parametrize("name", named("refused"))
def test_what_cannot_be_repaired_is_named_and_nothing_is_written(name, tmp_path):
    (tmp_path / "source").mkdir()
    path = build(name, tmp_path / "source")
    assert sigserve.check(path)[0].verdict in ("needs", "lost")
    with pytest.raises(sigserve.ModelError):
        sigserve.fix(path, tmp_path / "fixed")
    assert not (tmp_path / "fixed").exists()


@pytest.mark.parametrize("name", named("reported"))
def test_a_silent_fault_is_reported_and_blocks_nothing(name, tmp_path):
    path = build(name, tmp_path)
    assert "error" not in {f.severity for f in findings_of(path, FAULTY[name].rule)}
    assert sigserve.run(path)


def test_every_rule_has_a_faulty_model():
    in_corpus = {f.rule for name in GRAPH_CASES for f in sigserve.check(model_path(name))[0].findings}
    tested = in_corpus | {case.rule for case in FAULTY.values()} | TESTED_BELOW | TESTED_IN_THE_RUNTIME
    assert {rule.name for rule in RULES if not rule.name.startswith("keras")} == tested


def test_a_healthy_model_is_left_alone(tmp_path):
    source = healthy(tmp_path / "source/4")
    assert sigserve.check(source, run=True)[0].findings == ()
    fixed = sigserve.fix(source, tmp_path / "fixed")
    assert fixed.output.name == "4"
    copied = {
        path.relative_to(fixed.output): value
        for path, value in digest(fixed.output).items()
        if path.suffix != ".json"
    }
    assert copied == {path.relative_to(source): value for path, value in digest(source).items()}
    assert sigserve.fix(source, tmp_path / "fixed").output.name == "5"


@pytest.mark.parametrize(
    "name", ["dropout_left_on", "dropout_left_on_in_a_function", "batch_statistics_left_on"]
)
def test_training_mode_is_switched_off_only_on_request(name, tmp_path):
    path = FAULTY[name].build(tmp_path)
    assert not np.allclose(sigserve.run(path, X)["y"], EXPECTED, 1e-3)
    fixed = sigserve.fix(path, tmp_path / "fixed", Overrides(inference_mode=True))
    np.testing.assert_allclose(run_stock(fixed.output, {"x": X})["y"], EXPECTED, 1e-4, 1e-5)
    assert findings_of(fixed.output, "training-mode") == []


def test_layer_normalization_is_not_taken_for_training_mode(tmp_path, tf):
    import tf_keras

    model = tf_keras.Sequential(
        [tf_keras.layers.LayerNormalization(name="ln", input_shape=(4,)), tf_keras.layers.Dropout(0.5)]
    )
    tf.saved_model.save(model, str(tmp_path / "1"))
    assert findings_of(tmp_path / "1", "training-mode") == findings_of(tmp_path / "1", "random-output") == []


def test_a_pin_in_a_function_that_is_never_called_is_no_fault(tmp_path, tf):
    module, spec = tf.Module(), tf.TensorSpec([None, 4], name="x")
    module.train = tf.function(lambda x: tf.sin(x), input_signature=[spec], autograph=False)
    with editing(save_functions(tmp_path / "1", module, serving_default=(lambda x: -x, spec))) as graph:
        (sine,) = (n for f in graph.graph_def.library.function for n in f.node_def if n.op == "Sin")
        sine.device = "/device:GPU:0"
    np.testing.assert_array_equal(only(run_stock(tmp_path / "1", {"x": X})), -X)
    assert sigserve.check(tmp_path / "1")[0].findings == ()


def test_a_network_that_needs_large_images_is_proved(tmp_path, tf):
    spec = tf.TensorSpec([None, None, None, 1], name="x")
    save_functions(tmp_path / "1", serving_default=(lambda x: tf.reshape(x, [2, 224 * 224]), spec))
    assert sigserve.fix(tmp_path / "1", tmp_path / "fixed").proofs[0].result == "same"


def test_all_faults_are_reported_at_once(tmp_path):
    def tangled(v1, y):
        with v1.device("/job:worker/task:3"):
            return v1.py_func(np.sort, [v1.nn.dropout(y, v1.placeholder("float32", name="k"))], "float32")

    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [None, 4], "x")
        y = layer(v1, x)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, f"{tmp_path}/model", write_meta_graph=False)
        tangled(v1, y)
        v1.train.export_meta_graph(f"{tmp_path}/model.meta")
    errors = {f.rule for f in sigserve.check(tmp_path)[0].findings if f.severity == "error"}
    assert errors >= {"bare-checkpoint", "no-signature", "unfed-placeholder", "py-func", "device-pinned"}


def test_overrides_replace_guesses():
    path = model_path("checkpoint_training")
    with pytest.raises(sigserve.BrokenModel, match="--strict refuses"):
        sigserve.load(path, Overrides(strict=True))
    chosen = Overrides(strict=True, outputs={"logits": "logits/BiasAdd"}, fixed={"keep_prob": 1})
    logits, probs = sigserve.run(path, X, chosen)["logits"], sigserve.run(path, X)["probs"]
    np.testing.assert_allclose(np.exp(logits) / np.exp(logits).sum(1, keepdims=True), probs, 1e-5)
    tail = Overrides(inputs={"logits": "logits/BiasAdd:0"}, outputs={"probs": "probs"})
    np.testing.assert_allclose(sigserve.run(path, logits, tail)["probs"], probs, 1e-5)
    with pytest.raises(sigserve.ModelError, match='Did you mean "probs"'):
        sigserve.load(path, Overrides(outputs={"p": "prob"}))


def test_a_graph_can_be_cut_around_a_py_func(tmp_path):
    fixed = sigserve.fix(model_path("py_func"), tmp_path, Overrides(outputs={"probs": "probs"}))
    np.testing.assert_allclose(run_stock(fixed.output, {"x": X})["probs"].sum(1), 1, 1e-5)


def test_one_broken_signature_does_not_stop_the_others(tmp_path):
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [None, 4], "x")
        y = layer(v1, x)
        outputs = {"serving_default": y, "sorted": v1.py_func(np.sort, [y], "float32")}
        save_v1(
            v1,
            session,
            tmp_path / "1",
            signatures={
                key: v1.saved_model.predict_signature_def({"x": x}, {"y": t}) for key, t in outputs.items()
            },
        )
    with sigserve.load(tmp_path / "1") as model:
        np.testing.assert_allclose(model.run(X)["y"], EXPECTED, 1e-5)
        with pytest.raises(sigserve.ModelError, match="py_func"):
            model.run(X, signature="sorted")
    with pytest.raises(sigserve.BrokenModel):
        sigserve.fix(tmp_path / "1", tmp_path / "fixed")
    fixed = sigserve.fix(tmp_path / "1", tmp_path / "fixed", Overrides(signature="serving_default"))
    assert list(sigserve.show(fixed.output).signatures) == ["serving_default"]


def test_a_url_is_explained():
    assert sigserve.check("s3://bucket/model")[0].needs == ("a local copy",)


def test_a_trial_finds_what_files_do_not_show(tmp_path, tf):
    spec = tf.TensorSpec([None, 4], name="x")
    save_functions(tmp_path / "nan/1", serving_default=(lambda x: tf.math.log(-x), spec))
    save_functions(tmp_path / "mixed/1", serving_default=(lambda x: x - tf.reduce_max(x, 0), spec))
    # Constant folding regroups the sum, which changes what is rounded away.
    healthy(tmp_path / "drift/1", lambda v1, y: v1.add(v1.add(y, 1e8), -1e8))
    assert {report.findings for report in sigserve.check(tmp_path)} == {()}
    rules = [[f.rule for f in report.findings] for report in sigserve.check(tmp_path, run=True)]
    assert rules == [["runtime-drift"], ["not-batchable"], ["trial-failed"]]


def test_a_repair_that_changes_the_numbers_is_not_kept(tmp_path, monkeypatch):
    from sigserve.doctor.rules.packaging import wrong_tags

    def botched(model):
        model.graph.nodes["hidden/Relu"].op = "Tanh"

    monkeypatch.setattr(wrong_tags, "tag_for_serving", botched)
    with pytest.raises(sigserve.ModelError, match="disagrees with the original"):
        sigserve.fix(model_path("tag_train_only"), tmp_path / "fixed")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("relations_no_tags", "same"),
        ("tf2_no_signatures", "same"),
        ("edward_linear_regression", "same"),
        ("bundle_sharded_v1", "same"),
        ("table_no_init", "ran"),
        ("frozen_batchnorm_updates", "ran"),
    ],
)
def test_the_record_says_whether_the_original_could_be_compared(name, result, tmp_path):
    output = sigserve.fix(model_path(name), tmp_path).output
    record = json.loads((output / "assets.extra/sigserve_repair.json").read_text())
    assert (record["format_version"], record["proofs"][0]["result"]) == (1, result)
    assert ("the original cannot be run" in record["proofs"][0]["detail"]) == (result == "ran")
    assert sigserve.show(sigserve.fix(output, tmp_path).output).repair_record["earlier"] == record


def test_a_real_request_proves_a_model_that_rejects_made_up_ones(tmp_path, tf):
    path = save_functions(
        tmp_path / "1",
        serving_default=(lambda n: tf.strings.to_number(n), tf.TensorSpec([None], tf.string, "n")),
    )
    assert sigserve.fix(path, tmp_path / "a").proofs[0].result == "loaded"
    assert sigserve.fix(path, tmp_path / "b", requests=[{"n": ["2.5"]}]).proofs[0].result == "same"


def test_a_stock_error_leads_to_its_rules():
    pasted = (
        "2021 E util.cc:40] Loading servable failed: Not found: "
        "Op type not registered 'CaseFoldUTF8' in binary\n running on a1."
    )
    assert [rule.name for rule in explain.rules_for(pasted)] == ["missing-op"]
    tags = "Could not find meta graph def matching supplied tags: { serve }"
    assert {rule.name for rule in explain.rules_for(tags)} == {"frozen-graph", "hub-module", "wrong-tags"}
    assert explain.rules_for("all is well") == []
    assert all(rule in explain.rules_for(error) for rule in RULES for error in rule.stock_errors)


def test_a_deep_graph_needs_no_recursion(tmp_path):
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [None, 4], "x")
        graph = session.graph.as_graph_def()
    for index in range(20_000):
        graph.node.add(name=f"n{index}", op="Neg", input=[graph.node[-1].name]).attr[
            "T"
        ].type = x.dtype.as_datatype_enum
    (tmp_path / "deep.pb").write_bytes(graph.SerializeToString())
    assert (
        sigserve.show(tmp_path / "deep.pb").signatures["serving_default"].outputs["n19999"].tensor
        == "n19999:0"
    )


def test_of_the_signatures_for_training_on_a_device_infer_is_the_default(tmp_path):
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [None, 4], "x")
        y = layer(v1, x)
        outputs = {"train": -y, "infer": y}
        signatures = {
            key: v1.saved_model.predict_signature_def({"x": x}, {"y": t}) for key, t in outputs.items()
        }
        save_v1(v1, session, tmp_path / "1", signatures=signatures)
    np.testing.assert_allclose(sigserve.run(tmp_path / "1", X)["y"], EXPECTED, 1e-5)
