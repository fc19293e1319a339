"""The graph models of TensorFlow.js, as its converters wrote them and against what it computed."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.builders import run_stock
from support.common import ROOT, assert_golden, model_path, to_array
from support.faulty import LFS_STUB

import sigserve
from sigserve.formats.finding.locate import locate
from sigserve.formats.read import read_model

FIXTURES = ROOT / "tests/formats/tfjs_graphs"
CASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(FIXTURES.glob("*/case.json"))}
SHARD = "group1-shard1of1.bin"


def inputs_of(call):
    return {key: to_array(entry) for key, entry in call["inputs"].items()}


def assert_answers(name, path):
    with sigserve.load(path) as model:
        for call in (CASES[name], *CASES[name]["more_calls"]):
            outputs = model.run(inputs_of(call))
            assert outputs.keys() == call["outputs"].keys()
            for key, entry in call["outputs"].items():
                np.testing.assert_allclose(outputs[key], entry["value"], 1e-4, 1e-5)


def copy_of(name, tmp_path):
    return shutil.copytree(FIXTURES / name / "model", tmp_path / "model")


def edit(folder, change):
    document = json.loads((folder / "model.json").read_text())
    change(document)
    (folder / "model.json").write_text(json.dumps(document))


def refusal(path):
    (report,) = sigserve.check(path)
    (finding,) = report.findings
    assert finding.repair == "none"
    return finding


@pytest.mark.parametrize("name", CASES)
def test_it_answers_as_tensorflow_js_does_without_a_guess(name):
    (report,) = sigserve.check(FIXTURES / name)
    assert report.verdict == "repairable"
    assert "guess" not in {finding.repair for finding in report.findings}
    assert_answers(name, FIXTURES / name)


@pytest.mark.parametrize(
    "name", ["fused", "control_flow_v2", "control_flow_lowered", "tables_v2", "tables_v1"]
)
def test_fix_writes_what_stock_tensorflow_runs(name, tmp_path, tf):
    fixed = sigserve.fix(FIXTURES / name, tmp_path)
    (proof,) = fixed.proofs
    assert proof.result == "ran" and "TensorFlow.js itself was not run" in proof.detail
    inputs = inputs_of(CASES[name])
    assert_golden(CASES[name], lambda: run_stock(fixed.output, inputs))
    loaded = tf.saved_model.load(str(fixed.output))
    results = loaded.signatures["serving_default"](**{key: tf.constant(v) for key, v in inputs.items()})
    assert_golden(CASES[name], lambda: {key: value.numpy() for key, value in results.items()})


@pytest.mark.parametrize(
    "name, part", [("odd_sums", SHARD), ("odd_sums", "model.json"), ("early", "weights_manifest.json")]
)
def test_any_of_its_files_stands_for_the_model(name, part):
    assert sigserve.show(FIXTURES / name / "model" / part).format == "tfjs_graph"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_from_an_editor_gives_the_same_answers(encoding, tmp_path):
    path = copy_of("tables_v1", tmp_path) / "model.json"
    pretty = json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True)
    path.write_text(f"{pretty}\n\n", encoding, newline="\r\n")
    assert_answers("tables_v1", path)


def test_strings_may_be_written_as_lists_of_bytes(tmp_path):
    def as_bytes(document):
        for node in document["modelTopology"]["node"]:
            if "data_format" in node.get("attr", ()):
                node["attr"]["data_format"]["s"] = list(b"NHWC")

    folder = copy_of("fused", tmp_path)
    edit(folder, as_bytes)
    assert_answers("fused", folder)


@pytest.mark.parametrize("new_name", ["group1-shard1of1", "Group1-shard1of1 (1).bin", "weights.bin"])
def test_a_renamed_shard_is_a_guess_until_the_manifest_names_it(new_name, tmp_path):
    folder = copy_of("odd_sums", tmp_path)
    (folder / SHARD).rename(folder / new_name)
    assert_answers("odd_sums", folder)
    with pytest.raises(sigserve.ModelError, match='under "paths"'):
        sigserve.load(folder, sigserve.Overrides(strict=True))
    edit(folder, lambda document: document["weightsManifest"][0].update(paths=[new_name]))
    sigserve.load(folder, sigserve.Overrides(strict=True)).close()


def test_the_shard_of_another_model_is_not_taken(tmp_path):
    folder = copy_of("odd_sums", tmp_path)
    shutil.copy(folder / "model.json", folder / "other.json")
    edit(folder, lambda document: document["weightsManifest"][0].update(paths=["lost.bin"]))
    assert refusal(folder / "model.json").rule == "half-copied"


def test_a_second_download_goes_with_its_own_shard(tmp_path):
    folder = copy_of("odd_sums", tmp_path)
    shutil.copy(folder / SHARD, folder / "group1-shard1of1 (1).bin")
    (folder / SHARD).write_bytes(bytes((folder / SHARD).stat().st_size))
    assert_answers("odd_sums", shutil.copy(folder / "model.json", folder / "model (1).json"))


@pytest.mark.parametrize(
    "spoil, rule, said",
    [
        (lambda data: data[:-1], "damaged-file", "cut short"),
        (lambda data: data + bytes(4), "damaged-file", "another model"),
        (lambda data: LFS_STUB.encode(), "lfs-pointer", "Git LFS"),
        (lambda data: b"<!DOCTYPE html>", "damaged-file", "web page"),
    ],
)
@pytest.mark.parametrize("name", ["odd_sums", "tables_v1"])
def test_a_spoilt_shard_is_named(name, spoil, rule, said, tmp_path):
    shard = copy_of(name, tmp_path) / SHARD
    shard.write_bytes(spoil(shard.read_bytes()))
    finding = refusal(shard.parent)
    assert finding.rule == rule and said in finding.cause and SHARD in finding.cause


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_no_shard_is_read_from_outside_the_folder(way, tmp_path):
    folder = copy_of("odd_sums", tmp_path)
    outside = (folder / SHARD).rename(tmp_path / SHARD)
    if way == "link":
        (folder / SHARD).symlink_to(outside)
    else:
        name = f"../{SHARD}" if way == "relative" else str(outside)
        edit(folder, lambda document: document["weightsManifest"][0].update(paths=[name]))
    assert refusal(folder).remedy == f'Put that file beside it, as "{SHARD}".'
    outside.replace(folder / SHARD)
    assert_answers("odd_sums", folder)


def test_a_constant_without_its_weight_is_not_taken_for_zeros(tmp_path):
    folder = copy_of("odd_sums", tmp_path)
    edit(folder, lambda document: document["weightsManifest"][0]["weights"][0].update(name="other"))
    assert "lists no weight for the constant" in refusal(folder).cause


def test_an_early_graph_is_never_taken_for_a_frozen_one(tmp_path):
    folder = copy_of("early", tmp_path)
    (folder / "tensorflowjs_model.pb").rename(folder / "model.pb")
    manifest = (folder / "weights_manifest.json").rename(tmp_path / "weights_manifest.json")
    (folder / "manifest.json").write_text('{"name": "a web page"}')
    assert refusal(folder).remedy == "Put its weights_manifest.json and its shards beside it."
    shutil.copy(manifest, folder)
    assert_answers("early", folder)


def test_a_frozen_graph_beside_its_conversion_stays_a_frozen_graph(tmp_path):
    folder = copy_of("early", tmp_path)
    frozen = shutil.copy(locate(model_path("frozen_pb")).file, folder / "frozen.pb")
    assert sigserve.show(frozen).format == "frozen_graph"


def places_in(value):
    """Every container within a JSON value, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


@given(
    name=st.sampled_from(["odd_sums", "tables_v2"]),
    place=st.integers(0, 10_000),
    value=st.sampled_from([None, True, -1, 2**70, 0.5, "", "x", "^x", "\0", "\ud800", "Prelu", [], [[]], {}]),
)
def test_any_edit_is_read_or_refused(name, place, value, tmp_path_factory):
    def replace(document):
        places = list(places_in(document))
        container, key = places[place % len(places)]
        container[key] = value

    folder = copy_of(name, tmp_path_factory.mktemp("edited"))
    edit(folder, replace)
    try:
        assert read_model(locate(folder)).graph.nodes
    except sigserve.ModelError as error:
        assert str(folder) in error.message
