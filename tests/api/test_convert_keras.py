"""`convert --to keras`. Each written file is loaded here by stock Keras 3, in safe mode."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.keras_files import FIXTURES, assert_outputs, golden, lambda_layer, stack

import sigserve
from sigserve.api.convert import keras_file
from sigserve.engines.keras.stock import layers
from sigserve.formats.finding.locate import locate
from sigserve.formats.read import read_model
from sigserve.proving.conversion import cases


@pytest.fixture(scope="module", autouse=True)
def no_processes():
    """The manual's example proves a file in a process of its own. Here that would take most of the time."""
    here = SimpleNamespace(call=lambda function, *arguments: function(*arguments), close=lambda: None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keras_file, "converting_helper", lambda yields: here)
        patch.setattr(cases.Cases, "answers_apart", lambda self, requests: list(map(self.probe, requests)))
        yield


@pytest.fixture(scope="module")
def keras(tf):
    import keras

    return keras


@pytest.fixture(scope="module")
def old(tf):
    import tf_keras

    return tf_keras


def converted(keras, source, folder):
    report = sigserve.convert(source, folder / "new.keras", to="keras")
    return keras.saving.load_model(report.output), report


def rebuilt(keras, source, folder):
    """Without the proof, for a file that has golden values."""
    assembly, model = keras_file.rebuilt(read_model(locate(source)))
    model.save(folder / "new.keras")
    return keras.saving.load_model(folder / "new.keras"), assembly.recording


@pytest.mark.parametrize(
    "case",
    ["keras1.0-theano/early/weights.h5", "tf2.8/unmasked/model.h5", "addons-tf2.4/quantized/model.h5"],
)
def test_gives_the_answers_of_the_keras_that_wrote_the_file(keras, tmp_path, case):
    model, recording = rebuilt(keras, FIXTURES / case, tmp_path)
    inputs, wanted = golden((FIXTURES / case).parent)
    values = [np.array(inputs[each.name], each.dtype) for each in model.inputs]
    outputs = keras.tree.flatten(model(values if len(values) > 1 else values[0]))
    assert_outputs(dict(zip(recording.outputs, map(np.asarray, outputs), strict=True)), wanted)


def test_keeps_what_training_needs(keras, old, tmp_path):
    base = old.Sequential([old.Input((3,)), old.layers.Dense(4), old.layers.BatchNormalization()], "base")
    base.trainable = False
    head = old.layers.Dense(
        2,
        kernel_initializer="he_normal",
        kernel_regularizer=old.regularizers.L2(0.25),
        bias_constraint=old.constraints.MaxNorm(3),
        name="head/logits",
    )
    original = old.Sequential([old.Input((3,)), base, old.layers.Dropout(0.5, name="drop"), head])
    loss = old.losses.SparseCategoricalCrossentropy(from_logits=True)
    original.compile(old.optimizers.legacy.SGD(0.5, 0.9, decay=1.0), loss, ["accuracy", lambda y, p: p])
    original.save(tmp_path / "old.h5")

    model, report = converted(keras, tmp_path / "old.h5", tmp_path)
    x = np.random.default_rng(0).normal(size=(16, 3)).astype("float32")
    np.testing.assert_allclose(model(x), original(x), atol=1e-6)
    assert isinstance(model, keras.Sequential)
    assert [each.name for each in model.layers] == ["base", "drop", "head_logits"]
    assert [each.trainable for each in model.get_layer("base").layers] == [False, False]
    new = model.layers[-1]
    assert isinstance(new.kernel_initializer, keras.initializers.HeNormal)
    assert (new.kernel_regularizer.l2, new.bias_constraint.max_value) == (0.25, 3)
    assert not np.allclose(model(x, training=True), model(x))
    assert model.loss.get_config()["from_logits"]
    assert model.optimizer.momentum == pytest.approx(0.9)
    model.run_eagerly = True
    assert model.train_on_batch(x, np.zeros(16), return_dict=True).keys() == {"loss", "accuracy"}
    assert float(model.optimizer.learning_rate) == 0.25
    assert 'Keras 3 lacks the metric "<lambda>", which it is compiled without.' in report.notes


def test_keeps_the_losses_and_the_metrics_names_of_a_dictionary_of_outputs(keras, old, tmp_path):
    x = old.Input((3,))
    original = old.Model(x, {"z": old.layers.Dense(1, name="p")(x), "b": old.layers.Dense(2, name="q")(x)})
    metrics = {"z": ["mae", old.metrics.RootMeanSquaredError("rmse")], "b": ["accuracy"]}
    original.compile("sgd", {"z": "mae", "b": "mse"}, metrics, {"z": 3.0, "b": 0.5}, run_eagerly=True)
    values = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
    targets = {"z": values[:, :1], "b": values[:, 1:]}
    wanted = original.test_on_batch(values, targets, return_dict=True)
    original.save(tmp_path / "old.h5")
    model, _ = converted(keras, tmp_path / "old.h5", tmp_path)
    model.run_eagerly = True
    # Keras 3 names an output by its key, where Keras 2 named it by its layer.
    wanted = {name.replace("p_", "z_").replace("q_", "b_"): value for name, value in wanted.items()}
    assert model.test_on_batch(values, targets, return_dict=True) == pytest.approx(wanted, rel=1e-5)


def test_a_mode_that_one_call_forces_does_not_reach_the_others(keras, old, tmp_path):
    x = old.Input((None, 3))
    steps = old.layers.TimeDistributed(old.layers.Dense(4, activation=old.layers.LeakyReLU()))(x)
    held = old.layers.BatchNormalization(name="held")(steps, training=False)
    original = old.Model(x, old.layers.Dropout(0.5)(held))
    original.save(tmp_path / "old.h5")
    model, _ = rebuilt(keras, tmp_path / "old.h5", tmp_path)
    values = np.random.default_rng(0).normal(size=(2, 9, 3)).astype("float32")
    np.testing.assert_allclose(model(values), original(values), atol=1e-6)
    assert not np.allclose(model(values, training=True), model(values))
    assert not model.get_layer("held").moving_mean.numpy().any()


def test_takes_the_training_settings_of_keras_1(keras, tmp_path):
    settings = {
        "init": "he_uniform",
        "W_regularizer": {"name": "WeightRegularizer", "l1": 0.0, "l2": 0.5},
        "U_constraint": {"name": "MaxNorm", "m": 4, "axis": 0},
        "dropout_U": 0.25,
        "b_regularizer": {"name": "EigenvalueRegularizer", "k": 1},
    }
    made, lost = layers.training_settings(settings, "LSTM")
    assert isinstance(made["kernel_initializer"], keras.initializers.HeUniform)
    assert (made["kernel_regularizer"].l2, made["recurrent_constraint"].max_value) == (0.5, 4)
    assert (made["recurrent_dropout"], lost) == (0.25, ["b_regularizer"])


@pytest.fixture(scope="module")
def stateful(old, tmp_path_factory):
    path = tmp_path_factory.mktemp("stateful") / "old.h5"
    gru = old.layers.GRU(2, recurrent_activation="hard_sigmoid", stateful=True, unroll=True)
    old.Sequential([old.Input((2, 3), batch_size=1), gru]).save(path)
    return path


def test_proves_a_stateful_layer_with_the_old_hard_sigmoid(keras, stateful, tmp_path):
    model, report = converted(keras, stateful, tmp_path)
    assert model.layers[0].stateful
    assert "4 calls in a row" in report.proofs[0].detail


def test_writes_nothing_that_gives_other_numbers(stateful, tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "_SLOPE_RATIO", 1.0)
    with pytest.raises(sigserve.ModelError, match="disagrees with TensorFlow"):
        sigserve.convert(stateful, tmp_path / "new.keras", to="keras")
    assert not list(tmp_path.iterdir())


def test_takes_the_layers_and_the_vocabulary_of_a_saved_model(keras, old, tf, tmp_path):
    words = old.layers.TextVectorization(output_mode="tf_idf", name="words")
    words.adapt(["the cat sat", "the dog", "café"])
    original = old.Sequential([old.Input((1,), dtype="string", name="text"), words, old.layers.Dense(1)])
    spec = tf.TensorSpec((None, 1), tf.string, "text")
    serve = tf.function(lambda text: {original.output_names[0]: original(text)}, [spec], autograph=False)
    original.save(tmp_path / "saved", signatures=serve, save_traces=False)
    model, report = converted(keras, tmp_path / "saved", tmp_path)
    assert report.proofs[0].result == "same"
    assert model.get_layer("words").get_vocabulary() == words.get_vocabulary()
    texts = tf.constant([["the café"], ["a cat"]])
    np.testing.assert_allclose(model(texts), original(texts), atol=1e-6)


@pytest.mark.parametrize("release", [2, 3])
def test_bins_are_those_that_predict_gave(keras, old, tf, tmp_path, release):
    library = old if release == 2 else keras
    bins = library.layers.Discretization([-0.5, 0.5], dtype="int64")
    original = library.Sequential([library.Input((3,)), bins])
    original.save(tmp_path / "old.keras")
    model, _ = converted(keras, tmp_path / "old.keras", tmp_path)
    values = tf.constant([[0.7, -0.7, 1.2]])
    np.testing.assert_array_equal(tf.function(model)(values), tf.function(original)(values))


CELL = """
import keras

class Cell(keras.layers.Layer):
    state_size = 2

    def build(self, shape):
        self.kernel = self.add_weight("kernel", (2, 2))

    def call(self, x, states):
        state = keras.backend.tanh(x + states[0] @ self.kernel)
        return state, [state]
"""


def test_unrolls_a_recurrent_cell_of_the_users_own(keras, old, tmp_path):
    (tmp_path / "cell.py").write_text(CELL)
    defined = {}
    exec(CELL.replace("import keras", "import tf_keras as keras"), defined)
    original = old.Sequential([old.Input((3, 2)), old.layers.RNN(defined["Cell"]())])
    original.save(tmp_path / "old.h5")
    overrides = sigserve.Overrides(custom_objects=[str(tmp_path / "cell.py")])
    report = sigserve.convert(tmp_path / "old.h5", tmp_path / "new.keras", overrides, to="keras")
    model = keras.saving.load_model(report.output)
    values = np.random.default_rng(0).normal(size=(4, 3, 2)).astype("float32")
    np.testing.assert_allclose(model(values), original(values), atol=1e-6)
    assert len(model.trainable_weights) == 1


def test_names_the_layer_that_keras_3_cannot_express(tmp_path):
    source = stack(tmp_path / "old.h5", lambda_layer("def f(x): return tf.math.digamma(x)"))
    with pytest.raises(sigserve.ModelError, match='layer "layer_0" uses TensorFlow\'s op Digamma'):
        sigserve.convert(source, tmp_path / "new.keras", to="keras")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("name", "message"), [("new.keras", "no list of Keras layers"), ("new.h5", "Give --output new.keras")]
)
def test_refuses_a_bare_graph_and_another_ending(tmp_path, name, message):
    with pytest.raises(sigserve.SigserveError, match=message):
        sigserve.convert(FIXTURES.parents[1] / "corpus/keras3_export/model", tmp_path / name, to="keras")
