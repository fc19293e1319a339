"""Cutting a model at its layers, renaming its keys, and lifting its batch size."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders import run_stock, save_functions, save_v1, v1_session
from support.common import ROOT

import sigserve
from sigserve import Overrides
from sigserve.cli.group import sigserve as commands
from sigserve.errors import ModelError
from sigserve.formats.repair_record import read_record
from sigserve.model import layer_outputs
from sigserve.probing.warmup import read_warmup
from sigserve.protos.core import MetaGraphDef

LAYERS = ROOT / "tests/keras_files/layers"
TEXT, TOWERS = LAYERS / "text-keras3.16", LAYERS / "towers-tf2.4"


def golden(folder):
    stored = json.loads((folder / "golden.json").read_text())
    return stored["inputs"], stored["layers"]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def at(*names):
    return Overrides(outputs={name: name for name in names})


def test_a_keras_file_and_its_fixed_copy_give_each_layer_as_keras_does(tmp_path):
    inputs, layers = golden(TEXT)
    fixed = sigserve.fix(TEXT / "model.keras", tmp_path, at(*layers))
    assert [proof.result for proof in fixed.proofs] == ["same"]
    found = run_stock(fixed.output, inputs)
    for name, value in layers.items():
        assert_close(found[name], value)
    # The dropout left no op of its own, and yet it is fed apart from the skip connection around it.
    tail = Overrides(inputs={"drop": "drop", "norm": "norm"}, outputs={"sum": "sum"})
    result = sigserve.run(fixed.output, {"drop": layers["drop"], "norm": np.zeros((2, 9))}, tail)
    assert_close(result["sum"], layers["dense"])


def test_the_calls_of_a_shared_layer_have_the_numbers_of_keras():
    inputs, layers = golden(TOWERS)
    found = sigserve.run(TOWERS / "model.h5", inputs, at(*layers))
    for name, value in layers.items():
        assert_close(found[name], value)


@pytest.mark.parametrize(
    ("release", "without_op"), [("text-keras3.16", "drop"), ("towers-keras3.6", "same"), ("towers-tf2.4", "")]
)
def test_a_saved_model_gives_each_layer_as_keras_does(release, without_op):
    inputs, layers = golden(LAYERS / release)
    names = [name for name in layers if name != without_op]
    found = sigserve.run(LAYERS / release / "exported.zip", inputs, at(*names))
    for name in names:
        if "@" not in name:
            assert_close(found[name], layers[name])
    calls = [name for name in names if "@" in name]  # a graph shows only the order in which they run
    assert_close(sorted(found[name].tolist() for name in calls), sorted(layers[name] for name in calls))


def test_feeding_behind_a_mask_is_refused_until_the_tokens_come_too(tmp_path):
    inputs, layers = golden(TEXT)
    with pytest.raises(ModelError, match=r"such as a mask .* adding --input-tensor tokens"):
        sigserve.run(TEXT / "exported.zip", None, Overrides(inputs={"vectors": "embedding"}))
    both = Overrides(inputs={"vectors": "embedding", "tokens": "tokens"})
    fixed = sigserve.fix(TEXT / "exported.zip", tmp_path, both)
    assert {proof.result for proof in fixed.proofs} == {"same"}
    (scores,) = run_stock(fixed.output, inputs | {"vectors": layers["embedding"]}).values()
    assert_close(scores, layers["scores"])


@pytest.mark.parametrize(
    ("path", "name", "message"),
    [
        (TOWERS / "model.h5", "shared", 'calls that layer 3 times. Choose one of "shared@0" .* from left'),
        (TOWERS / "exported.zip", "shared", "calls that layer 3 times"),
        (TOWERS / "exported.zip", "hiden", 'Did you mean "hidden"'),
        (TEXT / "model.keras", "lstm", 'several outputs. Choose one of "lstm:0"'),
        (TEXT / "model.keras", "dense:1", "no such call or output"),
        (TEXT / "exported.zip", "drop", "may have left no op"),
    ],
)
def test_a_name_that_chooses_no_single_output_is_refused(path, name, message):
    with pytest.raises(ModelError, match=message):
        sigserve.run(path, None, at(name))


def test_show_lists_the_layers_and_keeps_only_the_inputs_that_are_needed():
    for file in ("model.h5", "exported.zip"):
        listed = CliRunner().invoke(commands, ["show", str(TOWERS / file), "--nodes"]).stdout
        assert {"left", "shared@2", "inner/hidden"} <= {
            line.split()[0] for line in listed.splitlines() if line
        }
    signature = sigserve.show(TOWERS / "model.h5", at("shared@0")).signatures["serving_default"]
    assert list(signature.inputs) == ["left"]


def test_the_labels_of_a_model_are_not_put_on_a_hidden_layer(tmp_path):
    shutil.copy(TEXT / "model.keras", tmp_path)
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    assert sigserve.show(tmp_path / "model.keras").recipe.after
    assert sigserve.show(tmp_path / "model.keras", at("scores")).recipe is None


@settings(max_examples=50)
@given(st.text(":@/01ab", max_size=8), st.binary(max_size=20))
def test_any_name_is_found_or_refused_and_a_damaged_list_is_ignored(name, stored):
    outputs = [layer_outputs.LayerOutput(layer="a/b", call=call) for call in range(2)]
    try:
        assert layer_outputs.find(outputs, name, "--flag") in (None, *outputs)
    except ModelError as error:
        assert "Choose one of" in error.message
    graph = MetaGraphDef(collection_def={"sigserve_layers": {"bytes_list": {"value": [stored]}}})
    assert layer_outputs.recorded(graph) == []


@pytest.fixture(scope="module")
def adder(tf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adder") / "model"
    specs = [tf.TensorSpec([None, 2], name=name) for name in ("x", "y")]
    save_functions(folder, serving_default=(lambda x, y: {"x": x - y, "sum": x + y}, *specs))
    return folder


def test_the_recipe_the_warmup_and_old_requests_follow_a_rename(adder, tf, tmp_path):
    recipe = tmp_path / "recipe.json"
    after = [{"step": "pick", "output": "sum"}]
    recipe.write_text(json.dumps({"sigserve_recipe": 1, "before": [], "after": after}))
    first = sigserve.fix(adder, tmp_path / "first", Overrides(recipe=str(recipe)), warmup=True)
    names = {"input:x": "y", "y": "left", "sum": "total", "serving_default": "predict"}
    old_request = {"x": [[1, 5]], "y": [[2, 3]]}
    fixed = sigserve.fix(first.output, tmp_path / "second", rename=names, requests=[old_request])
    assert {proof.result for proof in fixed.proofs} == {"same"}
    assert fixed.recipe.result == "baked", fixed.recipe.reason
    found = tf.saved_model.load(str(fixed.output)).signatures["predict"](y=[[1.0, 5]], left=[[2.0, 3]])
    assert {key: value.numpy().tolist() for key, value in found.items()} == {
        "x": [[-1, 2]],
        "total": [[3, 8]],
    }
    assert_close(run_stock(fixed.output, {"y": [[1, 5]], "left": [[2, 3]]}, "recipe")["total"], [[3, 8]])
    assert [sorted(request.inputs) for _, request in read_warmup(fixed.output)] == [["left", "y"]]
    record = read_record(fixed.output)
    assert record["edits"]["renamed"]["outputs"] == {"serving_default": {"sum": "total"}}
    assert record["format_version"] == record["earlier"]["format_version"] == 1


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"x": "a"}, "Write input:x=a or output:x=a"),
        ({"y": "x"}, 'two inputs the name "x"'),
        ({"summ": "a"}, 'Did you mean "sum"'),
        ({"serving_default": "recipe"}, "reserved"),
    ],
)
def test_a_rename_that_is_unclear_is_refused(adder, tmp_path, names, message):
    with pytest.raises(ModelError, match=message):
        sigserve.fix(adder, tmp_path, rename=names)


def save_fixed(tf, folder, function, rows):
    save_functions(
        folder, serving_default=(lambda x: {"y": function(x)}, tf.TensorSpec([rows, 3, 4], name="x"))
    )
    return folder


@pytest.mark.parametrize("rows", [1, 4])
def test_any_batch_lifts_reshapes_tiles_and_states(tf, tmp_path, rows):
    kernel = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)

    def network(x):
        steps = tf.transpose(tf.concat([tf.tile(kernel[None, :1], [rows, 1, 1]), x], 1), [1, 0, 2])
        steps = tf.reshape(tf.reshape(steps, [4 * rows, 4]) @ kernel, [4, rows, 4])
        step = lambda time, state: (time + 1, tf.tanh(steps[time] + state @ kernel))  # noqa: E731
        return tf.while_loop(lambda time, _: time < 4, step, (0, tf.zeros([rows, 4])))[1]

    fixed = sigserve.fix(save_fixed(tf, tmp_path / "model", network, rows), tmp_path / "out", any_batch=True)
    assert fixed.proofs[0].result == "same" and "row by row" in fixed.proofs[0].detail
    x = np.random.default_rng(0).normal(size=(5, 3, 4))
    state = np.zeros((5, 4))
    for step in (kernel[0], *x.transpose(1, 0, 2)):
        state = np.tanh(step @ kernel + state @ kernel)
    assert_close(run_stock(fixed.output, {"x": x})["y"], state)


def test_any_batch_lifts_masked_steps_of_any_number(tmp_path):
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [4, None, 3], "x")
        kept = v1.where(x[:, 0, 0] > 0, x[:, 0], v1.zeros([4, 3]))  # as dynamic_rnn masks its steps
        steps = v1.reshape(v1.reshape(x, [-1, 3]) @ np.ones((3, 2), "float32"), [4, -1, 2])
        save_v1(v1, session, tmp_path / "model", {"x": x}, {"kept": kept, "steps": steps})
    x = np.random.default_rng(0).normal(size=(5, 6, 3))
    found = run_stock(sigserve.fix(tmp_path / "model", tmp_path / "out", any_batch=True).output, {"x": x})
    assert_close(found["kept"], x[:, 0] * (x[:, 0, :1] > 0))
    assert_close(found["steps"], x @ np.ones((3, 2)))


def test_any_batch_lifts_an_output_that_is_flattened_row_after_row(tf, tmp_path):
    model = save_fixed(tf, tmp_path / "model", lambda x: tf.tanh(tf.reshape(x, [6, 4])), 2)
    x = np.random.default_rng(0).normal(size=(5, 3, 4))
    found = run_stock(sigserve.fix(model, tmp_path / "out", any_batch=True).output, {"x": x})
    assert_close(found["y"], np.tanh(x).reshape(15, 4))
    by_step = save_fixed(
        tf, tmp_path / "by_step", lambda x: tf.reshape(tf.transpose(x, [1, 0, 2]), [6, 4]), 2
    )
    with pytest.raises(ModelError, match="rows do not stay apart"):
        sigserve.fix(by_step, tmp_path / "refused", any_batch=True)


def test_any_batch_names_the_op_that_is_in_the_way(tf, tmp_path):
    by_place = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    for op, function in {"Mean": lambda x: x - tf.reduce_mean(x, 0), "AddV2": lambda x: x + by_place}.items():
        with pytest.raises(ModelError, match=f"rows do not stay apart: {op} "):
            sigserve.fix(save_fixed(tf, tmp_path / op, function, 2), tmp_path / "out", any_batch=True)
    module = tf.Module()
    module.total = tf.Variable([0.0])
    save_functions(
        tmp_path / "state",
        module,
        serving_default=(lambda x: module.total.assign_add(x) + x, tf.TensorSpec([1])),
    )
    with pytest.raises(ModelError, match="changes the model's state, in AssignAddVariableOp"):
        sigserve.fix(tmp_path / "state", tmp_path / "out", any_batch=True)
    assert not (tmp_path / "out").exists()


def test_any_batch_lifts_a_size_that_only_the_graph_has(tf, tmp_path):
    model = save_fixed(tf, tmp_path / "model", lambda x: tf.reshape(x, [2, 12]), None)
    fixed = sigserve.fix(model, tmp_path / "out", any_batch=True)
    assert read_record(fixed.output)["edits"]["batch_sizes"] == {"serving_default": 2}
    assert run_stock(fixed.output, {"x": np.ones((5, 3, 4))})["y"].shape == (5, 12)
