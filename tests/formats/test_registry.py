"""A format is added with one new file and one changed line, here to a copy of the package."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.common import cli
from support.forked_commands import python_path
from support.servers import own_server

import sigserve

LAYER = {"dense_kernel": [[1, 2], [3, 4], [5, 6]], "bias": [0.5, -1]}
ROWS, ANSWERS = [[1, 0, 2]], [[11.5, 13]]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    root = tmp_path_factory.mktemp("package")
    formats = shutil.copytree(Path(sigserve.__file__).parent, root / "sigserve") / "formats"
    shutil.copy(Path(__file__).with_name("dense_json.py"), formats)
    registry = formats / "registry.py"
    line = '    "sigserve.formats.dense_json:DenseReader",\n'
    registry.write_text(registry.read_text().replace("READERS = (\n", "READERS = (\n" + line))
    return os.environ | {"PYTHONPATH": python_path(root)}


@pytest.fixture
def tree(tmp_path):
    for place in ("tree/a/layer.json", "tree/more/b/3/weights.txt"):
        (tmp_path / place).parent.mkdir(parents=True)
        (tmp_path / place).write_text(json.dumps(LAYER))
    return tmp_path / "tree"


def test_a_new_format_is_found_as_a_file_in_a_folder_and_in_a_tree(environment, tree):
    assert "dense layer in JSON" in cli("show", tree / "a/layer.json", env=environment).stdout
    assert json.loads(cli("show", tree / "more", "--json", env=environment).stdout)["format"] == "dense_json"
    checked = json.loads(cli("check", tree, "--json", status=1, env=environment).stdout)["models"]
    assert [(each["format"], each["verdict"]) for each in checked] == [("dense_json", "repairable")] * 2


def test_a_new_format_is_run_and_scored(environment, tree, tmp_path):
    cli("run", tree / "a/layer.json", f"x={ROWS}", "-o", tmp_path / "y.json", env=environment)
    assert json.loads((tmp_path / "y.json").read_text())["y"] == ANSWERS
    (tmp_path / "in.jsonl").write_text(json.dumps({"x": ROWS[0]}))
    cli("score", tree / "a", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl", env=environment)
    assert json.loads((tmp_path / "out.jsonl").read_text()) == {"y": ANSWERS[0]}


def test_a_new_format_is_fixed_for_stock_tensorflow(environment, tree, tmp_path, tf):
    cli("fix", tree / "a", "-o", tmp_path / "fixed", env=environment)
    loaded = tf.saved_model.load(str(tmp_path / "fixed/1"))
    outputs = loaded.signatures["serving_default"](x=tf.constant(ROWS, tf.float32))
    assert outputs["y"].numpy().tolist() == ANSWERS


def test_a_tree_of_a_new_format_is_served(environment, tree):
    with own_server(tree, env=environment) as server:
        for name in ("a", "more_b"):
            assert server.post(f"{name}:predict", {"instances": ROWS}) == {"predictions": ANSWERS}
