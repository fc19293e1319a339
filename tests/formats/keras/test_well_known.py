"""When a custom layer counts as a well-known one. engines/keras/test_eras.py holds them to their numbers."""

import hashlib
import shutil

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.keras_files import FIXTURES, assert_outputs, edited, golden, guesses, run, stack

import sigserve

ADDONS = FIXTURES / "addons-tf2.13"
URL = "https://tfhub.dev/publisher/words/1"


def needs(path, **overrides):
    report = sigserve.check(path, overrides=sigserve.Overrides(**overrides))[0]
    return [each for each in report.findings if each.needs]


def test_only_a_layer_that_people_copy_is_a_guess():
    (guess,) = guesses(ADDONS / "copied_around")
    assert "keras-contrib" in guess.remedy
    assert needs(ADDONS / "copied_around", strict=True)
    assert not needs(ADDONS / "addons_layers", strict=True)


def test_custom_objects_that_lack_the_layer_leave_it_a_guess(tmp_path):
    (tmp_path / "mine.py").write_text("SIZE = 3")
    overrides = sigserve.Overrides(custom_objects=[str(tmp_path / "mine.py")], strict=True)
    with pytest.raises(sigserve.ModelError, match="keras-contrib"):
        sigserve.load(ADDONS / "copied_around", overrides)


@pytest.mark.parametrize("change", [{"momentum": 0.9}, {"axis": 1}, {"axis": None}, {"center": False}])
def test_a_namesake_with_other_settings_or_weights_is_unknown(tmp_path, change):
    path = edited(
        "addons-tf2.13/copied_around",
        tmp_path / "m.h5",
        lambda layers: layers["each_channel"]["config"].update(change),
    )
    (fault,) = needs(path)
    assert fault.needs == "--custom-objects"
    assert "InstanceNormalization" in fault.cause


def test_swish_needs_more_than_its_name(tmp_path):
    swish = ("Activation", {"activation": "swish"})
    assert needs(stack(tmp_path / "own.h5", swish))
    dropout = ("FixedDropout", {"rate": 0.2, "noise_shape": None, "seed": None})
    assert not needs(stack(tmp_path / "efficientnet.h5", swish, dropout))


def test_relu6_of_early_mobilenets_and_the_users_own_definition(tmp_path):
    layers = [("Activation", {"activation": name}) for name in ("relu6", "Addons>mish")]
    path = stack(tmp_path / "model.h5", *layers, version="2.1.5")
    (tmp_path / "mine.py").write_text("def mish(x): return -x")
    outputs = run(path, [[-1.0, 2.0, 9.0]], custom_objects=[str(tmp_path / "mine.py")])
    np.testing.assert_array_equal(outputs["layer_1"], [[0, -2, -6]])


def test_weight_normalization_before_its_first_batch_is_refused(tmp_path):
    path = shutil.copy(FIXTURES / "addons-tf2.4/addons_wrappers/model.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file["model_weights/weight_normalization/weight_normalization/initialized:0"][()] = False
    with pytest.raises(sigserve.ModelError, match="before its first batch"):
        sigserve.load(path)


def with_handle(folder, handle):
    folder.mkdir()
    path = shutil.copy(ADDONS / "hub_layer/model.h5", folder)
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace("modules/words", handle)
    return path


def test_a_missing_hub_module_is_told_where_to_go(tmp_path):
    path = with_handle(tmp_path / "model", URL)
    (fault,) = needs(path)
    place = tmp_path / "model" / hashlib.sha1(URL.encode()).hexdigest()
    assert URL in fault.cause
    assert str(place) in fault.remedy
    shutil.copytree(ADDONS / "hub_layer/modules/words", place)
    fixed = sigserve.fix(path, tmp_path / "fixed")
    shutil.rmtree(place)
    inputs, outputs = golden(ADDONS / "hub_layer")
    assert_outputs(sigserve.run(fixed.output, inputs), outputs)


@pytest.mark.parametrize(
    ("handle", "place", "is_guess"),
    [
        (URL, f"cache/{hashlib.sha1(URL.encode()).hexdigest()}", False),
        (URL, "model/words_1", False),
        ("/content/drive/words", "model/words", True),
    ],
)
def test_where_a_hub_module_is_found(tmp_path, monkeypatch, handle, place, is_guess):
    monkeypatch.setenv("TFHUB_CACHE_DIR", str(tmp_path / "cache"))
    path = with_handle(tmp_path / "model", handle)
    shutil.copytree(ADDONS / "hub_layer/modules/words", tmp_path / place)
    assert not needs(path)
    assert bool(guesses(path)) == is_guess


def test_a_handle_does_not_climb_out_of_the_folder(tmp_path):
    shutil.copytree(ADDONS / "hub_layer/modules/words", tmp_path / "words")
    assert needs(with_handle(tmp_path / "model", "../words"))


VALUES = (
    st.none() | st.integers(-5, 5) | st.text(max_size=3) | st.lists(st.integers(), max_size=2) | st.just({})
)


@settings(max_examples=20)
@given(st.sampled_from(["addons_layers", "quantized"]), st.data())
def test_any_setting_gives_a_report(tmp_path, case, data):
    def spoil(layers):
        own = layers[data.draw(st.sampled_from(sorted(layers)[:-1]))]["config"]
        own[data.draw(st.sampled_from(sorted(own)))] = data.draw(VALUES)

    assert sigserve.check(edited(f"addons-tf2.13/{case}", tmp_path / "model.h5", spoil))[0].findings
