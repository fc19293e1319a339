"""What a repository's script did decides over a well-known name. Keras itself runs each script first."""

import numpy as np
import pytest
import tf_keras
from support.keras_files import guesses, outputs_of_layers

import sigserve

X = np.array([[1.0, -2.0, 3.0]], "float32")
HEAD = "import tensorflow as tf\nfrom tensorflow import keras\nfrom tensorflow.keras import layers\n"
OWN = "def swish(x): return x * tf.sigmoid(3.0 * x)\n"
DROPOUT = "class FixedDropout(layers.Dropout):\n    def call(self, x, training=None): return {}\n"


def trained(folder, code, layer, file="model.h5", method="save", script="train.py"):
    """Run a script that saves a model, and return the file with the model's answer."""
    code += f"model = keras.Sequential([keras.Input((3,)), layers.Dense(3, name='d'), {layer}])\n"
    (folder / ".git").mkdir(exist_ok=True)
    if script:
        (folder / script).write_text(f"{HEAD}{code}model.{method}({file!r})\n")
    scope = {"keras": tf_keras, "layers": tf_keras.layers}
    with tf_keras.utils.custom_object_scope({}):
        exec(f"import tensorflow as tf\n{code}", scope)
        getattr(scope["model"], method)(str(folder / file))
    tf_keras.utils.get_custom_objects().pop("swish", None)
    return folder / file, scope["model"](X).numpy()


def assert_answers(path, wanted, **choices):
    np.testing.assert_allclose(outputs_of_layers(path, X, **choices)[0], wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("code", "layer"),
    [
        (OWN, "layers.Dense(2, activation=swish)"),
        (OWN.replace("swish", "gelu") + "chosen = gelu\n", "layers.Activation(chosen)"),
        (OWN.replace("swish", "relu6"), "layers.Activation(relu6)"),
        (OWN.replace("swish", "relu"), "layers.Dense(2, activation=relu)"),
        ("def softmax(x): return tf.nn.softmax(x / 4)\n", "layers.Activation(softmax)"),
        (OWN + "keras.utils.get_custom_objects().update({'swish': swish})\n", "layers.Dense(2, 'swish')"),
        (DROPOUT.format("x * (1 - self.rate)"), "FixedDropout(0.25)"),
    ],
)
def test_a_definition_that_the_model_was_given_wins(tmp_path, code, layer):
    path, wanted = trained(tmp_path, code, layer)
    assert_answers(path, wanted)
    assert any("train.py" in each.remedy for each in guesses(path))


@pytest.mark.parametrize("given", ["parts.swish", "lambda x: x * tf.sigmoid(3.0 * x)"])
def test_custom_objects_of_a_script_that_loads_the_model(tmp_path, given):
    path, wanted = trained(tmp_path, OWN, "layers.Activation(swish)", script=None)
    (tmp_path / "parts.py").write_text(HEAD + OWN)
    loading = f"keras.models.load_model('model.h5', custom_objects={{'swish': {given}}})"
    (tmp_path / "predict.py").write_text(f"{HEAD}import parts\n{loading}")
    assert_answers(path, wanted)


@pytest.mark.parametrize("activation", ["'swish'", "tf.nn.swish"])
def test_an_unrelated_function_does_not_win(tmp_path, activation):
    path, wanted = trained(tmp_path, OWN + "curve = swish(1.0)\n", f"layers.Dense(2, {activation})")
    (tmp_path / "other.py").write_text(f"{HEAD}{OWN}layers.Dense(2, activation=swish)")
    assert_answers(path, wanted)
    assert not guesses(path)


@pytest.mark.parametrize(
    ("code", "layer"),
    [
        (OWN, "layers.Dense(3, swish), layers.Dense(3, 'swish')"),
        (
            "def tanh(x): return 2 * tf.tanh(x)\n",
            "layers.Reshape((3, 1)), layers.SimpleRNN(2), layers.Activation(tanh)",
        ),
        (DROPOUT.format("2 * super().call(x)"), "FixedDropout(0.25)"),
    ],
)
def test_what_cannot_be_told_needs_the_script_to_run(tmp_path, code, layer):
    path, wanted = trained(tmp_path, code, layer)
    assert sigserve.check(path)[0].verdict == "needs"
    assert_answers(path, wanted, builder=f"{tmp_path}/train.py:model")


def test_a_sigmoid_for_a_network_written_by_hand_does_not_win(tmp_path):
    by_hand = "def sigmoid(x): return 1 / (1 + 2**-x)\nclass Layer(tuple): ...\nfirst = Layer([sigmoid])\n"
    path, wanted = trained(tmp_path, by_hand, "layers.Activation('sigmoid')")
    assert_answers(path, wanted)
    assert not guesses(path)


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    import no_such_module\n    act = 'relu'\nexcept ImportError:\n    act = 'tanh'\n",
        "act = 'tanh'\ntry:\n    open('no such file')\n    act = 'relu'\nexcept OSError:\n    pass\n",
        "try:\n    import no_such_module\nexcept ImportError:\n    act = 'tanh'\nelse:\n    act = 'relu'\n",
    ],
)
def test_a_builder_takes_the_branch_that_the_script_took(tmp_path, code):
    path, wanted = trained(tmp_path, code, "layers.Activation(act)", method="save_weights")
    assert_answers(path, wanted, builder=f"{tmp_path}/train.py:model")


def test_a_script_settles_a_tie_of_whole_models(tmp_path):
    for name in ("relu", "tanh"):
        trained(tmp_path, "", f"layers.Activation('{name}')", f"{name}.h5", script=None)
    path, wanted = trained(tmp_path, "", "layers.Activation('tanh')", "w.h5", "save_weights")
    assert_answers(path, wanted)
    script = tmp_path / "train.py"
    script.write_text(script.read_text().replace("w.h5", "another.h5"))
    assert sigserve.check(path)[0].verdict == "needs"
    script.write_text(f"{HEAD}keras.models.load_model('tanh.h5').load_weights('w.h5')")
    assert_answers(path, wanted)


def test_fix_is_not_judged_by_the_function_that_keras_would_load(tmp_path):
    path, wanted = trained(tmp_path, OWN, "layers.Activation(swish)")
    fixed = sigserve.fix(path, tmp_path / "fixed")
    (output,) = sigserve.run(fixed.output, X).values()
    np.testing.assert_allclose(output, wanted, rtol=1e-5, atol=1e-6)
