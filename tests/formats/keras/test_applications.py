"""The networks of keras.applications: traced without TensorFlow, and recognised from their weights."""

import gzip
import json
import shlex
import subprocess
import sys

import h5py
import numpy as np
import pytest
from generators.keras_applications_eras import PICTURE, values
from generators.keras_applications_table import digest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.keras_files import FIXTURES, finding, lambda_layer, outputs_of_layers

import sigserve
from sigserve.formats.finding.locate import locate
from sigserve.formats.keras.applications import tracing
from sigserve.formats.keras.applications.calling import network_config
from sigserve.formats.keras.applications.catalog import NETWORKS
from sigserve.formats.keras.applications.clues import Clues
from sigserve.formats.keras.applications.graph import in_model_order
from sigserve.formats.keras.applications.matching import matches
from sigserve.formats.keras.applications.recognition import application_in
from sigserve.formats.keras.weight_index import Index
from sigserve.formats.read import read_model

RECORDS = FIXTURES.parent / "applications"
DIGESTS = json.loads((RECORDS / "digests.json").read_text())


def record_of(case):
    return json.loads(gzip.decompress((RECORDS / f"{case}.json.gz").read_bytes()))


def saved(record, path):
    """The file that the record's library wrote. Without an output to compare with, it takes no space."""
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version=record["version"], backend="tensorflow")
        file.attrs["layer_names"] = list(record["layers"])
        for layer, weights in record["layers"].items():
            group = file.require_group(layer)
            group.attrs["weight_names"] = list(weights)
            for name, shape in weights.items():
                group.create_dataset(
                    name, shape, "float32", values(name, shape) if "output" in record else None
                )
    return path


def report_on(path, **overrides):
    return sigserve.check(path, overrides=sigserve.Overrides(**overrides))[0]


@pytest.mark.parametrize("name", DIGESTS)
def test_tracing_gives_the_weights_of_the_real_network_in_their_order(name):
    """This fails if a release of tf-keras does something that the stand-ins do not know."""
    graph = tracing.trace(NETWORKS[name], {"weights": None}, "channels_last")
    shapes = [layer.weight_shapes() for layer in in_model_order(graph.layers)]
    assert digest([own for own in shapes if own]) == DIGESTS[name]


@pytest.mark.parametrize(
    ("case", "call"),
    [
        ("keras2.1-MobileNet", None),
        ("tf2.4-MobileNetV3Small", "MobileNetV3Small(input_shape=(None, None, 3))"),
    ],
)
def test_weights_alone_give_the_outputs_of_their_release(case, call, tmp_path):
    record = record_of(case)
    output, _ = outputs_of_layers(saved(record, tmp_path / "w.h5"), PICTURE, architecture=call)
    np.testing.assert_allclose(output[:, :16], record["output"], rtol=1e-4, atol=1e-6)


def test_weights_of_keras_3_show_the_classes_the_width_and_the_channels(tmp_path):
    import keras

    arguments = {"alpha": 0.25, "minimalistic": True, "classes": 2, "input_shape": (40, 40, 1)}
    model = keras.applications.MobileNetV3Small(weights=None, **arguments)
    names = [each.path.replace("depthwise/", "depthwise_") for each in model.weights]
    model.set_weights([values(name, each.shape) for name, each in zip(names, model.weights, strict=True)])
    model.save_weights(path := tmp_path / "w.weights.h5")
    picture = 255 * PICTURE[..., :1]
    np.testing.assert_allclose(outputs_of_layers(path, picture)[0], model(picture), rtol=1e-4)


def test_a_bare_preprocess_input_is_that_of_the_application(tmp_path):
    path = saved(record_of("keras2.0-ResNet50"), tmp_path / "w.h5")
    kind, settings = lambda_layer("f = lambda x: preprocess_input(x)", batch_input_shape=[None, 224, 224, 3])
    layers = [
        {"class_name": kind, "config": {"name": "scale", **settings}},
        read_model(locate(path)).source.config,
    ]
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": layers})
    guesses = [each.remedy for each in report_on(path).findings if each.repair == "guess"]
    assert any("takes that of keras.applications.resnet," in remedy for remedy in guesses)


def test_a_builder_that_calls_an_application_gets_that_of_the_release(tmp_path):
    record = record_of("keras2.1-MobileNet")
    (tmp_path / "train.py").write_text(
        "from keras.applications.mobilenet import MobileNet\nfrom keras.layers import Input\n"
        "model = MobileNet(alpha=0.25, classes=3, input_tensor=Input((40, 40, 3)))"
    )
    path = saved(record, tmp_path / "w.h5")
    output, _ = outputs_of_layers(path, PICTURE, builder=f"{tmp_path}/train.py:model")
    np.testing.assert_allclose(output, record["output"], rtol=1e-4, atol=1e-6)


def test_an_early_resnet_has_the_layers_of_its_release(tmp_path):
    record = record_of("keras2.0-ResNet50")
    model = read_model(locate(saved(record, tmp_path / "w.h5")))
    called = network_config("ResNet50", kwargs={"classes": 3}, index=model.source.index)
    for config in (model.source.config, called):
        assert [layer["class_name"] for layer in config["config"]["layers"]] == record["classes"]
    assert application_in(model)[:4] == ("ResNet50", "resnet", "caffe", 224)


def test_the_top_is_a_guess_that_a_flag_settles(tmp_path):
    path = saved(record_of("keras2.0-ResNet50"), tmp_path / "w.h5")
    guess = finding(report_on(path), "keras-weights-only")
    assert guess.repair == "guess"
    assert "keras.applications.ResNet50(classes=3)" in guess.cause
    assert report_on(path, strict=True).verdict == "needs"
    call = shlex.split(guess.alternatives[0])[1]
    assert report_on(path, strict=True, architecture=call).verdict == "repairable"
    for wrong, message in [
        ("VGG16", r"They fit ResNet50\(classes=3\)"),
        ("ResNet5()", 'Did you mean "ResNet50"'),
        ("ResNet50(open('x'))", "Give plain values by keyword"),
        ("ResNet50(colour=1)", "wrong argument"),
    ]:
        with pytest.raises(sigserve.ModelError, match=message):
            sigserve.show(path, sigserve.Overrides(architecture=wrong))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda layers: {"input_1": {}, "lambda_1": {}} | layers, 'also has the layers "lambda_1"'),
        (
            lambda layers: {name.replace("fc1000", "dense_1"): own for name, own in layers.items()},
            "any activation",
        ),
    ],
)
def test_a_model_that_only_has_the_same_shapes_is_not_taken_for_one(change, reason, tmp_path):
    record = record_of("keras2.0-ResNet50")
    layers = change(record["layers"])
    if "dense_1" in layers:
        layers["dense_1"] = {"dense_1/kernel:0": (2048, 3), "dense_1/bias:0": (3,)}
    report = report_on(saved(record | {"layers": layers}, tmp_path / "w.h5"))
    assert report.needs == ("--architecture",)
    assert reason in finding(report, "keras-weights-only").cause


def test_looking_imports_no_tensorflow(tmp_path):
    path = saved(record_of("keras2.0-ResNet50"), tmp_path / "w.h5")
    code = "import sigserve, sys; print(sigserve.show(sys.argv[1]).verdict, 'tensorflow' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == ["repairable", "False"]


@given(
    st.lists(
        st.lists(st.sampled_from([1, 3, 64, 3, 64, 512]), min_size=4, max_size=4), min_size=13, max_size=29
    )
)
@settings(max_examples=15)
def test_other_shapes_match_no_network(shapes):
    assert not list(matches(list(map(tuple, shapes)), Clues(Index(list))))
