"""Files from each old release must give the numbers that it gave."""

import json

import numpy as np
import pytest
from support.keras_files import CORPUS, FIXTURES, assert_outputs, finding, golden, lambda_layer, stack

import sigserve
from sigserve.model import shapes

CASES = sorted(path.parent.relative_to(FIXTURES).as_posix() for path in FIXTURES.glob("*/*/golden.json"))
UNDATED = ("keras3.6/undated", "tf1.15/resized_bare", "tf2.0/resized_bare")
"""These need a flag, and are held to their numbers in test_dating.py."""


@pytest.mark.parametrize("case", [case for case in CASES if case not in UNDATED])
def test_same_numbers_as_the_writer(case):
    inputs, outputs = golden(FIXTURES / case)
    with sigserve.load(FIXTURES / case) as model:
        assert_outputs(model.run(inputs), outputs)


@pytest.mark.parametrize("case", CASES)
def test_the_signature_is_known_without_building(case):
    signature = sigserve.show(FIXTURES / case).signatures["serving_default"]
    for shown, real in zip((signature.inputs, signature.outputs), golden(FIXTURES / case), strict=True):
        assert shown.keys() == real.keys()
        assert all(shapes.compatible(shown[key].shape, np.shape(value)) for key, value in real.items())
        assert sum(spec.shape is None for spec in shown.values()) <= 2


@pytest.mark.parametrize("name", ["keras21_lambda_py27", "keras3_file", "relations_weights_json"])
def test_corpus(name):
    case = json.loads((CORPUS / name / "case.json").read_text())
    inputs, outputs = (
        {key: each["value"] for key, each in case[side].items()} for side in ("inputs", "outputs")
    )
    assert_outputs(sigserve.run(CORPUS / name / case["path"], inputs), outputs)


@pytest.mark.parametrize(("version", "wanted"), [("2.2.4", [0, 1, 2]), ("2.15.0", [0, 2, 2])])
def test_tensors_were_compared_by_identity_in_tensorflow_1(tmp_path, version, wanted):
    path = stack(
        tmp_path / "model.h5", lambda_layer("f = lambda x: x + tf.cast(x == 1, 'float32')"), version=version
    )
    assert sigserve.run(path, [[0, 1, 2]])["layer_0"].tolist() == [wanted]


def test_dropout_that_is_forced_on_is_reported_and_can_be_switched_off(tmp_path):
    import h5py

    from sigserve.engines.keras.libraries import keras_2

    keras = keras_2()
    x = keras.Input((64,), name="x")
    keras.Model(x, keras.layers.Dropout(0.5, name="y")(x, training=True)).save(tmp_path / "model.h5")
    assert h5py.is_hdf5(tmp_path / "model.h5")
    assert finding(sigserve.check(tmp_path)[0], "training-mode").severity == "warning"
    ones = np.ones((1, 64))
    assert set(sigserve.run(tmp_path, ones)["y"].ravel()) == {0, 2}
    with sigserve.load(tmp_path, sigserve.Overrides(inference_mode=True)) as model:
        assert set(model.run(ones)["y"].ravel()) == {1}


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("lambda x: tf.map_fn(lambda row: row / K.sum(row) + K.max(x), x)", [[4.25, 4.75], [4.2, 4.8]]),
        ("lambda x: K.map_fn(lambda pair: K.sum(pair[0] * pair[1]), (x, x + 1), dtype='float32')", [14, 22]),
        ("lambda x: keras.losses.mse(x, keras.layers.add([x, x]))", [5, 8.5]),
    ],
)
def test_lambdas_that_map_rows_or_call_keras(tmp_path, source, wanted):
    path = stack(tmp_path / "model.h5", lambda_layer(f"f = {source}"), shape=(None, 2))
    assert sigserve.show(path).signatures["serving_default"].outputs["layer_0"].dtype == "float32"
    np.testing.assert_allclose(sigserve.run(path, [[1, 3], [1, 4]])["layer_0"], wanted, 1e-6)


def test_preprocess_input_comes_from_the_application_that_the_user_names(tmp_path):
    path = stack(tmp_path / "model.h5", lambda_layer("f = lambda x: preprocess_input(x)"))
    assert "tensorflow.keras.applications." in finding(sigserve.check(path)[0], "keras-lambda").remedy
    named = sigserve.Overrides(custom_objects=("tensorflow.keras.applications.xception",))
    assert sigserve.run(path, [[0, 127.5, 255]], named)["layer_0"].tolist() == [[-1, 0, 1]]


def test_a_lambda_may_know_keras_itself_as_k(tmp_path):
    layer = lambda_layer("f = lambda x: K.activations.relu(K.backend.cumsum(x, axis=1))")
    (found,) = sigserve.run(stack(tmp_path / "model.h5", layer), [[1, -3, 5]]).values()
    assert found.tolist() == [[1, 0, 3]]
