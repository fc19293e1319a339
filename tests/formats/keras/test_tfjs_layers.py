"""Layers models of TensorFlow.js, against the numbers of TensorFlow.js itself."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.keras_files import FIXTURES, guesses, only_output

import sigserve
from sigserve.formats.keras.era import dictionaries_in

MODELS = Path(__file__).parents[2] / "tfjs_layers"


def assert_answers(folder, golden="golden.json", **overrides):
    answer, wanted = only_output(folder, folder / golden, **overrides)
    np.testing.assert_allclose(answer, wanted, rtol=1e-4, atol=1e-5)


def edited(case, folder, edit):
    shutil.copytree(MODELS / case, folder, dirs_exist_ok=True)
    document = json.loads((folder / "model.json").read_text())
    edit(document)
    (folder / "model.json").write_text(json.dumps(document))
    return folder


def weights_of(document):
    return document["weightsManifest"][0]["weights"]


@pytest.mark.parametrize(
    "case",
    [
        *(f"javascript/{name}" for name in ("teachable_image", "activations", "recurrent", "convolutions")),
        *(f"keras2/{name}" for name in ("branches", "uint8", "uint16", "float16")),
    ],
)
def test_it_gives_the_numbers_of_tensorflow_js(case):
    assert_answers(MODELS / case, strict=True)


@pytest.mark.parametrize("case", ["keras2/archive", "keras3/branches", "keras3/archive"])
def test_what_tensorflow_js_cannot_load_gives_the_numbers_of_keras(case):
    assert_answers(MODELS / case, "python.json", strict=True)


def test_where_the_two_differ_it_says_so_and_the_flag_gives_those_of_keras():
    folder = MODELS / "keras2/differing"
    (guess,) = guesses(folder)
    assert "negative_slope of ReLU" in guess.cause
    assert guess.alternatives == ("--keras-backend tensorflow",)
    assert_answers(folder)
    assert_answers(folder, "python.json", keras_backend="tensorflow", strict=True)


def test_fix_says_that_tensorflow_js_was_not_run(tmp_path):
    folder = MODELS / "javascript/teachable_audio"
    (proof,) = sigserve.fix(folder, tmp_path / "fixed").proofs
    assert "TensorFlow.js was not run" in proof.detail
    np.testing.assert_allclose(*only_output(tmp_path / "fixed", folder / "golden.json"), atol=1e-5)


@pytest.mark.parametrize("part", ["", "model.json", "weights.bin"])
def test_show_takes_the_folder_or_any_file(part):
    summary = sigserve.show(MODELS / "javascript/teachable_image" / part)
    assert (summary.format, summary.written_by) == ("tfjs_layers", "TensorFlow.js 4.22.0")
    (image,) = summary.signatures["serving_default"].inputs.values()
    assert image.shape == (-1, 8, 8, 3)


def test_weights_that_were_numbered_anew_and_edited_inputs_are_understood(tmp_path):
    def renumber(document):
        for weight in weights_of(document):
            weight["name"] = weight["name"].replace("/", "_1/")

    assert_answers(edited("keras2/uint8", tmp_path / "renumbered", renumber))

    def rename(document):
        for entry in dictionaries_in(document):
            if "batch_shape" in entry:
                entry["batchInputShape"] = entry.pop("batch_shape")

    summary = sigserve.show(edited("keras3/branches", tmp_path / "renamed", rename))
    assert summary.signatures["serving_default"].inputs["x"].shape == (-1, 4)


def test_a_weight_of_no_layer_is_named(tmp_path):
    edited("keras2/uint8", tmp_path, lambda document: weights_of(document)[0].update(name="other/kernel"))
    with pytest.raises(sigserve.ModelError, match=r'named after none of its layers.*"other/kernel"'):
        sigserve.run(tmp_path)


def test_a_mask_that_tensorflow_js_hands_on_by_mistake_stops_the_model(tmp_path):
    def insert_reshape(document):
        reshape = {"class_name": "Reshape", "config": {"name": "reshape", "target_shape": [5, 4]}}
        document["modelTopology"]["config"]["layers"].insert(2, reshape)

    edited("javascript/recurrent", tmp_path, insert_reshape)
    assert "--keras-backend" in [each.needs for each in sigserve.show(tmp_path).findings]
    assert sigserve.show(tmp_path, sigserve.Overrides(keras_backend="tensorflow")).request


def test_the_keras_file_that_was_converted_in_its_folder_stays_the_model(tmp_path):
    shutil.copytree(MODELS / "keras2/uint8", tmp_path, dirs_exist_ok=True)
    shutil.copy(next(FIXTURES.glob("tf2.15/*/model.h5")), tmp_path)
    assert sigserve.show(tmp_path).format == "keras"


@settings(max_examples=40)
@given(st.data())
def test_any_damage_to_the_json_is_explained(tmp_path_factory, data):
    def spoil(document):
        entry = data.draw(st.sampled_from([each for each in dictionaries_in(document) if each]))
        wrong = st.sampled_from([None, 0, -1, "", "Model", [], [1], [[]], {}, {"config": 1}, True])
        entry[data.draw(st.sampled_from(sorted(entry)))] = data.draw(wrong)

    case = data.draw(st.sampled_from(["javascript/teachable_audio", "keras2/branches"]))
    with contextlib.suppress(sigserve.ModelError):
        assert sigserve.show(edited(case, tmp_path_factory.mktemp("spoiled"), spoil)).format
