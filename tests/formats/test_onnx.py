"""ONNX files, as the `onnx` package writes them."""

import json

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from support.common import opened

import sigserve
from sigserve.engines.open import open_runner
from sigserve.errors import Code, InputError, ModelError, UnreadableModel
from sigserve.page.graph.onnx_nodes import onnx_nodes

KERNEL = np.arange(600, dtype=np.float32).reshape(2, 300)
FLOAT, STRING, INT64 = TensorProto.FLOAT, TensorProto.STRING, TensorProto.INT64
value = helper.make_tensor_value_info


def build(nodes, inputs, outputs, **weights):
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, stored)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8, producer_name="tests")


def dense():
    nodes = [
        helper.make_node("MatMul", ["onnx::x", "kernel"], ["y:0"]),
        helper.make_node("Neg", ["y:0"], ["y"]),
    ]
    inputs = [value("onnx::x", FLOAT, ["batch", 2]), value("kernel", FLOAT, [2, 300])]
    return build(nodes, inputs, [value("y:0", FLOAT, ["batch", 300]), value("y", FLOAT, None)], kernel=KERNEL)


def saved(model, folder, **options):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


@pytest.mark.parametrize("is_external", [False, True])
def test_a_version_is_shown_drawn_and_run_under_the_names_of_its_file(tmp_path, is_external):
    saved(dense(), tmp_path / "3", save_as_external_data=is_external, location="weights")
    summary = sigserve.show(tmp_path)
    signature = summary.signatures["serving_default"]
    assert {key: each.shape for key, each in signature.inputs.items()} == {"onnx::x": (-1, 2)}
    assert (summary.written_by, summary.ops) == ("tests, opset 17", {"MatMul": 1, "Neg": 1})
    found = sigserve.run(tmp_path, {"onnx::x": [[0, 1]]})
    assert (found["y:0"].tolist(), found["y"].tolist()) == (KERNEL[1:].tolist(), (-KERNEL[1:]).tolist())
    model = opened(tmp_path)
    assert onnx_nodes(model, model).graph.nodes["y"].input == ["y_0"]


def test_a_table_is_scored(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,0\n0,1\n")
    sigserve.score(saved(dense(), tmp_path / "m"), tmp_path / "rows.csv", output=tmp_path / "out.jsonl")
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["y:0"] for line in lines] == KERNEL.tolist()


@pytest.mark.parametrize("name", ["../weights", "ABSOLUTE", "link", "absent"])
def test_external_data_is_read_only_from_the_models_folder(tmp_path, name):
    file = saved(dense(), tmp_path / "m", save_as_external_data=True, location="weights")
    outside = (tmp_path / "m/weights").rename(tmp_path / "weights")
    (tmp_path / "m/link").symlink_to(outside)
    model = onnx.load(file, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = name.replace("ABSOLUTE", str(outside))
    file.write_bytes(model.SerializeToString())
    with pytest.raises(
        UnreadableModel, match="is missing" if name == "absent" else "leads out of its folder"
    ):
        sigserve.show(file)


def test_strings_arrive_as_text(tmp_path):
    nodes = [
        helper.make_node(
            "CategoryMapper", ["word"], ["id"], domain="ai.onnx.ml", cats_strings=["é"], cats_int64s=[7]
        ),
        helper.make_node("Identity", ["word"], ["same"]),
    ]
    outputs = [value("id", INT64, [None]), value("same", STRING, [None])]
    file = saved(build(nodes, [value("word", STRING, [None])], outputs), tmp_path)
    found = sigserve.run(file, {"word": ["é", "x"]})
    assert (found["id"].tolist(), found["same"].tolist()) == ([7, -1], ["é".encode(), b"x"])
    with pytest.raises(InputError, match="not UTF-8"):
        sigserve.run(file, {"word": [b"\xff"]})


def test_a_map_of_scores_is_a_table_and_a_sequence_is_left_out_or_refused(tmp_path):
    nodes = [
        helper.make_node("ZipMap", ["x"], ["scores"], domain="ai.onnx.ml", classlabels_strings=["z", "a"]),
        helper.make_node("SequenceConstruct", ["x"], ["listed"]),
    ]
    scores = helper.make_map_type_proto(STRING, helper.make_tensor_type_proto(FLOAT, []))
    listed = helper.make_tensor_sequence_value_info("listed", FLOAT, None)
    outputs = [helper.make_value_info("scores", helper.make_sequence_type_proto(scores)), listed]
    file = saved(build(nodes, [value("x", FLOAT, [None, 2])], outputs), tmp_path)
    assert {key: each.tolist() for key, each in sigserve.run(file, [[1, 2]]).items()} == {"scores": [[1, 2]]}
    said = " ".join(each.cause + each.remedy for each in sigserve.show(file).findings)
    assert '"z", "a", in that order' in said and 'gives "listed" as a sequence' in said
    with pytest.raises(UnreadableModel, match='takes "listed" as a sequence'):
        sigserve.show(saved(build([], [listed], [listed]), tmp_path))


def test_an_endless_loop_is_stopped(tmp_path):
    flag = [value(name, TensorProto.BOOL, []) for name in ("go", "on")]
    steps = [helper.make_node("Identity", ["go"], ["on"]), helper.make_node("Neg", ["a"], ["b"])]
    body = helper.make_graph(
        steps,
        "body",
        [value("i", INT64, []), flag[0], value("a", FLOAT, [])],
        [flag[1], value("b", FLOAT, [])],
    )
    loop = helper.make_node("Loop", ["", "yes", "x"], ["y"], body=body)
    file = saved(
        build([loop], [value("x", FLOAT, [])], [value("y", FLOAT, [])], yes=np.array(True)), tmp_path
    )
    with pytest.raises(ModelError) as caught:
        open_runner(opened(file)).run({"x:0": np.array(1, np.float32)}, ("y:0",), 0.02)
    assert caught.value.code is Code.DEADLINE_EXCEEDED


def test_an_empty_batch_does_not_reach_a_recurrent_op(tmp_path):
    node = helper.make_node("GRU", ["x", "w", "r"], ["y"], hidden_size=1)
    weights = dict.fromkeys("wr", np.ones((1, 3, 1), np.float32))
    model = build([node], [value("x", FLOAT, [2, None, 1])], [value("y", FLOAT, None)], **weights)
    with pytest.raises(InputError, match="is empty"):
        sigserve.run(saved(model, tmp_path), np.zeros((2, 0, 1), np.float32))


@settings(max_examples=60)
@given(st.integers(0, 2700), st.binary(max_size=3), st.booleans())
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, place, noise, is_cut):
    whole = dense().SerializeToString()
    place = place if place % 2 else place % 120  # most of the file is weights
    file = tmp_path_factory.getbasetemp() / "damaged.onnx"
    file.write_bytes(whole[:place] + noise + (b"" if is_cut else whole[place + len(noise) :]))
    try:
        assert opened(file).signatures["serving_default"].outputs
    except UnreadableModel as error:
        assert str(file) in error.cause
