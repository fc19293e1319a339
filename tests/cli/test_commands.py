"""The commands, as a user types them."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.builders import editing, save_adder
from support.common import BIN, CASES, CORPUS, as_bytes, cli, copy_of, model_path
from support.faulty import FAULTY, X
from support.servers import process

import sigserve
from sigserve.cli.run_inputs import InputReader
from sigserve.doctor.diagnosis import open_model
from sigserve.formats.finding.locate import locate
from sigserve.system.subprocess_calls import Helper, HelperDied

EDWARD = model_path("edward_linear_regression")


@pytest.mark.parametrize(
    "command", [["show"], ["check"], ["fix", "--dry-run"], ["saved_model_cli", "show", "--all", "--dir"]]
)
def test_looking_imports_no_tensorflow(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sigserve", *command, model_path("tf2_keras")],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "sigserve" in imported and "tensorflow" not in imported
    assert "sigserve.formats.keras.model" not in done.stderr
    assert command == ["check"] or command[0] == "fix" or "numpy" not in imported


SLOW_IMPORTS = {
    "hashlib",
    "tempfile",
    "zipfile",
    "sigserve.codecs.examples",
    "sigserve.doctor.pipelines.bypass",
    "sigserve.doctor.rewrites",
    "sigserve.doctor.signatures.roles",
    "sigserve.doctor.signatures.traced_call",
    "sigserve.formats.scripts.parsing",
    "sigserve.formats.tflite_parsers",
    "sigserve.protos.serving",
    "sigserve.recipes.discovery.assembly",
    "sigserve.recipes.from_script.search",
    "sigserve.recipes.side_files",
    "sigserve.recipes.steps",
}


def test_showing_a_plain_saved_model_imports_no_repairs_and_no_recipe_readers(tmp_path):
    model = shutil.copytree(model_path("tf2_keras"), tmp_path / "project" / "model")
    (model.parent / ".git").mkdir()  # nothing is sought above it
    command = [sys.executable, "-X", "importtime", "-m", "sigserve", "show", model]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sigserve.recipes.discovery" in imported and not imported & SLOW_IMPORTS
    assert all(map(importlib.util.find_spec, SLOW_IMPORTS))


def test_a_bundle_is_shown_in_its_own_terms():
    shown = cli("show", model_path("bundle_v2_checkpoint")).stdout
    assert "Default regression signature" in shown and 'Named "kind": classification signature' in shown
    shown = cli("show", model_path("bundle_assets_table")).stdout
    assert "words.txt  -> words_file:0" in shown and "Init op     init_op" in shown


def test_example_features_are_shown():
    summary = json.loads(cli("show", model_path("estimator_classifier"), "--json").stdout)
    assert set(summary["signatures"]["serving_default"]["inputs"]["inputs"]["features"]) == set(
        CASES["estimator_classifier"]["examples"][0]
    )


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.usefixtures("cold_start")
def test_the_printed_request_works_in_a_shell(size, tmp_path, tf):
    key = "it's $(echo x)"
    sigserve.export(lambda x: x * 2, tmp_path / "my model", inputs=tf.TensorSpec([None, size], name="x"))
    with editing(tmp_path / "my model/1") as graph:
        inputs = graph.signature_def["serving_default"].inputs
        inputs[key].CopyFrom(inputs.pop("x"))
    shown = cli("show", tmp_path / "my model").stdout.splitlines()[-1]
    with process(
        [BIN / "sigserve", "serve", tmp_path / "my model", "--rest-port=0", "--grpc-port=0"], "curl -d"
    ) as server:
        lines = server.log().splitlines()
        origin = lines[1].removeprefix("REST: ")
        assert origin.startswith("http://127.0.0.1:")
        assert lines[0].startswith("Serving") and len(lines) <= 6, "TensorFlow's noise is off"
        assert lines[-1].replace("model/1'", "model'") == shown.replace("http://127.0.0.1:8501", origin)
        path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        answer = subprocess.run(lines[-1], shell=True, capture_output=True, env=os.environ | path).stdout
        server.send_signal(signal.SIGINT)
        assert server.wait(30) == 0
    assert json.loads(answer) == {"outputs": [[1.0] * size]}


def test_names_from_a_model_stay_text(tmp_path):
    with editing(save_adder(tmp_path / "1", 1)) as graph:
        graph.signature_def["\x1b[2Jgone\rx"].CopyFrom(graph.signature_def["serving_default"])
    for command in (["show"], ["saved_model_cli", "show", "--all", "--dir"]):
        assert "\\x1b[2Jgone\\rx" in cli(*command, tmp_path / "1").stdout


def test_samples_summarise_a_random_output():
    golden = CASES["edward_linear_regression"]["outputs"]["y"]
    y = json.loads(
        cli("run", EDWARD, "X=np.arange(1, 11).reshape(1, 10)", "--samples", 2000, "--json").stdout
    )["y"]
    assert abs(y["mean"][0] - golden["mean"][0]) < 5 * golden["stddev"][0] / 2000**0.5
    assert y["stddev"][0] == pytest.approx(golden["stddev"][0], rel=0.1)
    assert y["quantiles"]["0.05"] < y["quantiles"]["0.5"] < y["quantiles"]["0.95"]


@pytest.mark.usefixtures("cold_start")
def test_run_prints_and_saves(tmp_path):
    case = CASES["jpeg_bytes"]
    (tmp_path / "photo.jpg").write_bytes(as_bytes(case["inputs"]["image_bytes"]["value"][0]))
    done = cli("run", model_path("jpeg_bytes"), "photo.jpg", "--output", "out.npz", cwd=tmp_path)
    assert done.stderr == "sigserve: Wrote out.npz\n"
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npz")["scores"], case["outputs"]["scores"]["value"][:1], 1e-4
    )
    assert "--overwrite" in cli("run", model_path("jpeg_bytes"), "-o", tmp_path / "out.npz", status=1).stderr
    done = cli("run", model_path("tf2_ragged_signature"))
    assert (
        done.stdout == "count: int64 (1)\n  [1]\ntokens: ragged, 1 row\n  ['example']\n"
        and "made up" in done.stderr
    )


def read_inputs(name, *items, pixel_range=None, strict=False):
    model = open_model(locate(model_path(name)), sigserve.Overrides()).model
    return InputReader(model, model.signatures["serving_default"], pixel_range, strict).read(
        list(map(str, items))
    )


@pytest.mark.parametrize("file", ["x.npy", "x.npz", "x.json", "rows.json", "x.csv", "x.txt"])
def test_every_kind_of_input_file(file, tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "x.npz", x=X)
    (tmp_path / "x.json").write_text(json.dumps(X.tolist()), "utf-16")
    (tmp_path / "rows.json").write_text(
        json.dumps({"instances": [{"x": row} for row in X.tolist()]}), "utf-8-sig"
    )
    np.savetxt(tmp_path / "x.csv", X, delimiter=",", newline="\r\n")
    np.savetxt(tmp_path / "x.txt", X)
    np.testing.assert_array_equal(read_inputs("gpu_pinned", tmp_path / file)["x"], X)
    np.testing.assert_array_equal(read_inputs("gpu_pinned", f"x={tmp_path / file}")["x"], X)


@pytest.mark.parametrize("row", ["#N/A,2,3,4", "#DIV/0!,2,3,4", "#####,2,3,4", "1,000.5,2,3,4"])
def test_a_spoiled_row_is_named_and_not_skipped(row, tmp_path):
    (tmp_path / "x.csv").write_text(f"# a,b,c,d\n1,2,3,4\n{row}\n5,6,7,8\n")
    with pytest.raises(sigserve.InputError, match="line 3"):
        read_inputs("gpu_pinned", tmp_path / "x.csv")


def test_text_and_images_as_inputs(tmp_path):
    (tmp_path / "note.txt").write_text("café", "utf-16")
    assert read_inputs("tf2_ragged_strings", tmp_path / "note.txt") == {"text": ["café".encode()]}
    assert read_inputs("tf2_ragged_strings", "text=a = b") == {"text": ["a = b"]}
    Image.new("RGB", (20, 30), "white").save(tmp_path / "white.png")
    for pixel_range, top in (("0..255", 255), ("-1..1", 1)):
        image = read_inputs("frozen_pb", tmp_path / "white.png", pixel_range=pixel_range)["image"]
        np.testing.assert_array_equal(image, np.full((1, 6, 6, 1), top))
    with pytest.raises(sigserve.InputError, match="--pixel-range"):
        read_inputs("frozen_pb", tmp_path / "white.png", strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", CORPUS / "gpu_pined"], 'does not exist. Did you mean "gpu_pinned"?'),
        (["serve", "."], "is empty"),
        (["fix", CORPUS / "gpu_pinned/case.json", "-o", "out"], "in no format that TensorFlow writes"),
        (["fix", model_path("missing_asset"), "-o", "out"], "Nothing was written"),
        (["fix", model_path("gpu_pinned"), "-o", CORPUS / "gpu_pinned/case.json/out"], "Cannot write to"),
        (["run", EDWARD, "x=[[1]]"], 'has no input "x". It takes "X": float32 (-1, 10). Did you mean "X"?'),
        (
            ["run", EDWARD, "X=np.ones(10)"],
            "has shape (10), but the signature takes (-1, 10). Add a batch axis",
        ),
        (["run", EDWARD, "X=missing.npy"], "missing.npy cannot be read"),
        (["run", EDWARD, "--signature", "serve_default"], 'Did you mean "serving_default"?'),
    ],
)
def test_bad_input_gets_one_clear_message(arguments, message, tmp_path):
    stderr = cli(*arguments, status=1, cwd=tmp_path).stderr
    assert message in stderr and stderr.count("error: ") == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["fix", EDWARD],
        ["check"],
        ["run", EDWARD, "--set", "x"],
        ["serve", EDWARD, "--rest-port", "x"],
        ["nothing"],
    ],
)
def test_a_wrong_command_line_exits_with_2(arguments):
    assert "Usage:" in cli(*arguments, status=2).stderr


def test_a_tree_is_checked_and_fixed(tmp_path):
    tree = tmp_path / "tree"
    copy_of("tf2_keras", tree / "team/healthy/1")
    copy_of("tag_train_only", tree / "team/tagged")
    copy_of("contrib_op", tree / "contrib")
    FAULTY["graph_truncated"].build(tree / "cut")
    for name in ("frozen_pb", "frozen_pbtxt"):
        shutil.copy(model_path(name), tree)
    shown = cli("check", tree, status=1).stdout
    assert (
        "repairable: frozen-graph, no-signature (2)" in shown
        and "needs the op Resampler: missing-op (1)" in shown
    )
    assert "6 models: 1 serves, 3 repairable, 1 needs, 1 lost" in shown
    assert cli("fix", tree, "--dry-run", status=1) and not (tmp_path / "out").exists()
    report = json.loads(cli("fix", tree, "--output", tmp_path / "out", "--json", status=1).stdout)
    written = sorted(os.path.relpath(item["output"], tmp_path / "out") for item in report["fixed"])
    assert (written, len(report["failed"])) == (
        ["frozen_graph/1", "graph/1", "team/healthy/1", "team/tagged/1"],
        2,
    )
    assert {
        model["verdict"] for model in json.loads(cli("check", tmp_path / "out", "--json").stdout)["models"]
    } == {"serves"}
    with sigserve.serve(tree, rest_port=0, grpc_port=0) as server:
        assert server.models == ("frozen_graph", "graph", "team_healthy", "team_tagged")


@pytest.mark.usefixtures("cold_start")
def test_a_crash_in_the_helper_stops_nothing():
    helper = Helper()
    with pytest.raises(HelperDied, match="crashed"):
        helper.call(os._exit, 3)
    assert helper.call(abs, -2) == 2
    helper.close()
