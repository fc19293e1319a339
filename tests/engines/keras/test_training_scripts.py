"""--builder and --custom-objects on scripts and notebooks that would train if they were run."""

import ast
import json
import re
import shlex

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from support.keras_files import lambda_layer, outputs_of_layers, run, stack

import sigserve
from sigserve.api.show import builder_template
from sigserve.cli.group import sigserve as commands
from sigserve.engines.keras.training_scripts.slicing import Slicer

X = np.array([[1.0, -2.0, 3.0]], "float32")
TOP = """
import argparse, sys
import no_such_cv2
import matplotlib.no_such_pyplot as plt
from pathlib import Path
from keras.layers.core import Dense, NoSuchLayer
from keras.models import Sequential
from parts.widths import *

x = no_such_cv2.read_csv("train.csv")
Path(__file__).with_name("trained").touch()
parser = argparse.ArgumentParser()
parser.add_argument("--classes", type=int, default=2)
args = parser.parse_args()
"""
LAYERS = 'Sequential([Dense(HIDDEN, "tanh", input_shape=(3,)), Dense(2)])'
TANH = '"tanh"'
SCRIPTS = {
    "a variable": (
        "model",
        """
def add_output(network, width):
    network.add(Dense(width))

model = Sequential()
for x in (HIDDEN, 99):
    if x > 10:
        break
    model.add(Dense(x, "relu", input_shape=(3,)))
first = model.layers[0]
first.activation = Dense(1, "tanh").activation
add_output(model, args.classes)
model.compile(no_such_cv2.optimizer)
history = model.fit(x)
plt.plot(history)
model = load_model("best.h5")
""",
    ),
    "under __main__": ("model", f"if __name__ == '__main__':\n    model = {LAYERS}\n    model.fit(x)"),
    "a function that trains": (
        "train",
        f"def train(epochs=3):\n    rows = no_such_cv2.read()\n    model = {LAYERS}\n"
        "    history = model.fit(rows)\n    return model, history\ntrain()",
    ),
    "a main function": (
        "main",
        f"def main():\n    net = {LAYERS}\n    net.compile('sgd')\n    net.fit(x)\n    print('done')\nmain()",
    ),
    "cross-validation": ("model", f"for rows in x.split():\n    model = {LAYERS}\n    model.fit(rows)"),
    "a loop of its own": (
        "model",
        f"model = {LAYERS}\nwhile True:\n    model.layers[0].rate = x\n    agent.train(model)",
    ),
    "episodes": (
        "model",
        f"model = {LAYERS}\ndef play(net):\n    net.remember(x)\n    net.fit(x)\n    return 1\n"
        "for episode in range(3):\n    score = play(model)",
    ),
    "a file beside it": (
        "model",
        "from keras import backend as K\nK.set_image_dim_ordering('tf')\n"
        f"HIDDEN = open('parts/base.py').read().count('2') * 2\nmodel = {LAYERS}",
    ),
    "a call": (
        "make(HIDDEN, shape=(3,))",
        "def make(width, shape):\n    return Sequential([Dense(width, 'tanh', input_shape=shape), Dense(2)])",
    ),
    "options from a dictionary": (
        "model",
        f"args.act = 'relu'\nvars(args).update(act='tanh')\nmodel = {LAYERS.replace(TANH, 'args.act')}",
    ),
    "a setting of another module": (
        "model",
        "import parts.widths as widths\nwidths.HIDDEN = 'tanh'\n"
        "def act():\n    import parts.widths as same\n    return same.HIDDEN\n"
        f"model = {LAYERS.replace(TANH, 'act()')}",
    ),
    "as it is saved": ("model", f"model = {LAYERS}\nmodel.save_weights('w.h5')\nmodel.pop()"),
    "the one that is saved": (
        "model",
        f"model = {LAYERS}\nmodel.save_weights('out/w.h5')\nmodel = {LAYERS.replace('tanh', 'relu')}",
    ),
}
SUBCLASS = """
import {library} as keras

class Net(keras.Model):
    def __init__(self, classes=2):
        super().__init__()
        self.conv, self.pool = keras.layers.Conv2D(2, 3, activation="tanh"), keras.layers.MaxPooling2D(4)
        self.flatten, self.scores = keras.layers.Flatten(), keras.layers.Dense(classes)

    def call(self, x):
        return self.scores(self.flatten(self.pool(self.conv(x))))

    def train(self):
        return no_such_cv2.imread("cat.jpg")

class Pair(keras.Model):
    def __init__(self):
        super().__init__()
        self.words, self.scores = keras.layers.Embedding(5, 3), keras.layers.Dense(2)

    def call(self, x):
        return self.scores(self.words(x["word"]) + x["numbers"])
"""


@pytest.fixture(scope="module")
def network():
    import tf_keras as keras

    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(2)])


@pytest.fixture
def weights(tmp_path, network):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/widths.py").write_text(
        "import no_such_torch\nfrom .base import BASE\nHIDDEN = 2 * BASE"
    )
    (tmp_path / "parts/base.py").write_text("BASE = 2\nopen('no such file')\nprint 'Python 2'")
    network.save_weights(str(tmp_path / "w.h5"))
    return tmp_path / "w.h5"


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def follow(remedy, *arguments):
    """Run the command that a remedy prints."""
    words = shlex.split(re.search("`sigserve (.+?)`", remedy)[1])
    result = CliRunner().invoke(commands, [*words, *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def remedy_for(path):
    return " ".join(
        each.remedy for each in sigserve.check(path)[0].findings if each.repair is None or "`" in each.remedy
    )


@pytest.mark.parametrize("case", SCRIPTS)
def test_only_what_the_model_needs_is_run(case, weights, network, tmp_path):
    name, code = SCRIPTS[case]
    (tmp_path / "train.py").write_text(TOP + code)
    output, decisions = outputs_of_layers(weights, X, builder=f"{tmp_path}/train.py:{name}")
    assert_close(output, network(X))
    assert not decisions
    assert not (tmp_path / "trained").exists()


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("model", f"model = {LAYERS}\nmodel.add(NoSuchLayer())", r"train.py:6 fails with ImportError"),
        ("make", "def make():\n    return Dense(x.shape[1])", r"train.py:3 .*no_such_cv2.*Install"),
        ("make", "def make(width): pass", r"--builder '\S+train.py:make\(width=\.\.\.\)'"),
        ("make(1 + open('x'))", "def make(width): pass", "Give a plain value"),
        ("modle", "model = 3", 'Did you mean "model"'),
        ("model", "model = 3", "gives a int"),
        ("", "", "--builder takes module:function"),
    ],
)
def test_a_builder_that_fails_is_explained(name, code, message, weights, tmp_path):
    (tmp_path / "train.py").write_text(TOP + code)
    with pytest.raises(sigserve.ModelError, match=message):
        outputs_of_layers(weights, X, builder=f"{tmp_path}/train.py:{name}")


def test_the_last_of_several_models_is_a_guess(weights, tmp_path):
    (tmp_path / "train.py").write_text(f"{TOP}model = {LAYERS}\nmodel = {LAYERS}")
    (decision,) = outputs_of_layers(weights, X, builder=f"{tmp_path}/train.py:model")[1]
    assert decision.chosen.endswith("train.py:16")


def test_a_loop_over_settings_is_a_guess(weights, tmp_path):
    (tmp_path / "train.py").write_text(f"{TOP}for act in ['relu', 'tanh']:\n    model = {LAYERS}")
    (decision,) = outputs_of_layers(weights, X, builder=f"{tmp_path}/train.py:model")[1]
    assert "in each round of a loop" in decision.question


def test_a_notebook_that_was_run_in_another_order_is_a_guess(weights, tmp_path):
    runs = {TOP + "act = 'tanh'": 1, f"model = {LAYERS.replace(TANH, 'act')}": 3, "act = 'relu'": 2}
    cells = [{"cell_type": "code", "source": code, "execution_count": run} for code, run in runs.items()]
    (tmp_path / "train.ipynb").write_text(json.dumps({"cells": cells}))
    (decision,) = outputs_of_layers(weights, X, builder=f"{tmp_path}/train.ipynb:model")[1]
    assert "was not run from top to bottom" in decision.question


def test_a_subclassed_model_may_hold_a_sequential_that_is_not_built(tmp_path):
    code = (
        "import tf_keras as keras\nclass Net(keras.Model):\n    def __init__(self):\n"
        "        super().__init__()\n        self.inner = keras.Sequential([keras.layers.Dense(2)])\n"
        "    def call(self, x):\n        return self.inner(x)\nmodel = Net()"
    )
    (tmp_path / "train.py").write_text(code)
    exec(code, script := {})
    wanted = script["model"](X)
    script["model"].save_weights(str(tmp_path / "w.h5"))
    assert_close(outputs_of_layers(tmp_path / "w.h5", X, builder=f"{tmp_path}/train.py:model")[0], wanted)


def test_training_that_is_hidden_in_a_method_does_not_happen(weights, network, tmp_path):
    (tmp_path / "train.py").write_text(
        f"{TOP}class Trainer:\n    def __init__(self):\n        self.model = {LAYERS}\n"
        "        self.model.fit(None)\n        self.model.save(__file__ + '.h5')\nmodel = Trainer().model"
    )
    assert_close(outputs_of_layers(weights, X, builder=f"{tmp_path}/train.py:model")[0], network(X))
    assert not (tmp_path / "train.py.h5").exists()


def test_the_remedy_names_the_notebook_that_makes_the_model(weights, network, tmp_path):
    model = f"def make(*used):\n    return eval('''{LAYERS}''')\nmodel = make(Sequential, Dense, HIDDEN)"
    cells = ["!pip install keras\n%matplotlib inline", TOP, model, "model.save_weights('w.h5')"]
    notebook = {"cells": [{"cell_type": "code", "source": cell} for cell in cells]}
    (tmp_path / "my notes.ipynb").write_text(json.dumps(notebook))
    remedy = remedy_for(weights)
    assert "my notes.ipynb:cell3:3" in remedy
    assert_close(*json.loads(follow(remedy, json.dumps(X.tolist()), "--json")).values(), network(X))


def test_the_remedy_names_the_script_that_defines_a_layer_and_a_global(tmp_path):
    layers = [("Doubled", {}), lambda_layer("f = lambda x: x * factor")]
    path = stack(tmp_path / "model.h5", *layers)
    (tmp_path / "train.py").write_text(
        TOP + "import json\nfrom keras.engine.topology import Layer\nfactor = json.loads('3')\n"
        "class Doubled(Layer):\n    def call(self, x):\n        return x * json.loads('2')"
    )
    printed = follow(remedy_for(path), json.dumps(X.tolist()), "--json")
    assert_close(*json.loads(printed).values(), 6 * X)
    assert not (tmp_path / "trained").exists()


def subclass(tmp_path, library, name, inputs, file):
    (tmp_path / "net.py").write_text(SUBCLASS.format(library=library))
    exec(SUBCLASS.format(library=library), own := {"__name__": "own"})
    model = own[name]()
    wanted = model(inputs)
    model.save_weights(str(tmp_path / file))
    return tmp_path / file, wanted


@pytest.mark.parametrize(("library", "file"), [("tf_keras", "w.h5"), ("keras", "w.weights.h5")])
def test_the_weights_show_the_input_of_a_subclassed_model(tmp_path, library, file):
    x = np.random.default_rng(0).random((2, 28, 28, 1), "float32")
    path, wanted = subclass(tmp_path, library, "Net", x, file)
    output, (decision,) = outputs_of_layers(path, x, builder=f"{tmp_path}/net.py:Net")
    assert_close(output, wanted)
    assert decision.chosen == "--input-shape 28,28,1"


def test_a_flag_gives_the_inputs_of_a_subclassed_model(tmp_path):
    inputs = {"word": np.array([4], "int32"), "numbers": X}
    path, wanted = subclass(tmp_path, "tf_keras", "Pair", inputs, "w.h5")
    builder = f"{tmp_path}/net.py:Pair"
    shapes = ["word=():int32", "numbers=3"]
    assert_close(run(path, inputs, builder=builder, input_shapes=shapes, strict=True)["output_1"], wanted)
    with pytest.raises(sigserve.ModelError, match="cannot be called with the input shape 3"):
        run(path, None, builder=builder, input_shapes=["3"])
    with pytest.raises(sigserve.ModelError, match="Give the sizes without the batch"):
        run(path, None, builder=builder, input_shapes=["3,wide"])


def test_a_builder_gets_the_defaults_of_the_keras_that_wrote_the_weights(tmp_path):
    import h5py
    import tf_keras as keras

    model = keras.Sequential([keras.Input((1, 3)), keras.layers.LSTM(2, recurrent_activation="hard_sigmoid")])
    model.save_weights(str(path := tmp_path / "w.h5"))
    (tmp_path / "old.py").write_text(
        "import keras\nmodel = keras.Sequential([keras.Input((1, 3)), keras.layers.LSTM(2)])"
    )
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = "2.2.4-tf"
    (doubt,) = outputs_of_layers(path, X[None], builder=f"{tmp_path}/old.py:model")[1]
    backend = doubt.alternatives[0].removeprefix("--keras-backend ")
    output, decisions = outputs_of_layers(path, X[None], builder=f"{tmp_path}/old.py:model", backend=backend)
    assert_close(output, model(X[None]))
    assert not decisions


def test_a_template_runs_only_when_each_unknown_is_filled_in(weights, network, tmp_path):
    template = follow(remedy_for(weights))
    unknowns = re.findall(r"unknown\('[^']*'\)", template)
    for value in ("", "'tanh'", "None"):
        (tmp_path / "mine.py").write_text(template)
        with pytest.raises(sigserve.ModelError, match=r"mine.py:1\d fails .* Replace unknown"):
            outputs_of_layers(weights, X, builder=f"{tmp_path}/mine.py:build")
        template = template.replace(unknowns.pop(0), value, 1)
    (tmp_path / "mine.py").write_text(template)
    assert_close(outputs_of_layers(weights, X, builder=f"{tmp_path}/mine.py:build")[0], network(X))


def test_a_template_has_the_stored_layers_and_keeps_their_names_as_text(tmp_path):
    name = "a\"'''\n{b}\\"
    layers = [("Activation", {"activation": "relu", "name": name}), ("Own\nclass", {"not a name": 1})]
    template = builder_template(stack(tmp_path / "model.h5", *layers))
    texts = [node.value for node in ast.walk(ast.parse(template)) if isinstance(node, ast.Constant)]
    assert {name, "relu", "not a name", "the class Own\nclass"} <= set(texts)


_NAMES = st.sampled_from("abc")
_STATEMENTS = st.sampled_from(
    [
        "{0} = [len({1})]",
        "{0} = {1} + {2}",
        "{0}.append(len({1}))",
        "{0} += [len({1})]",
        "{0} = [len({1}) for _ in {2}[:2]]",
        "if len({0}) % 2:\n    {1} = [7]\nelse:\n    {2}.append(8)",
        "for n in range(3):\n {0} = [len({1}), n]\n if len({2}) > 3: break\n {1} = {2} + [n]",
        "def f():\n    return len({0})",
        "{0} = [f()]",
        "def g(items):\n    items.append(f())",
        "g({0})",
    ]
).flatmap(lambda form: st.builds(form.format, _NAMES, _NAMES, _NAMES))


@given(st.lists(_STATEMENTS, max_size=8))
@settings(max_examples=60)
def test_a_slice_computes_what_the_whole_script_does(statements):
    source = "\n".join(["a, b, c = [1], [2, 2], []", "def f(): return 0", "def g(items): pass", *statements])
    exec(source, whole := {})
    kept = Slicer(ast.parse(source).body).needed_for(["a"])
    exec(compile(ast.Module(kept, []), "slice", "exec"), sliced := {})
    assert sliced["a"] == whole["a"]


def test_a_layer_with_arguments_that_the_file_lacks_is_left_to_the_builder(tmp_path):
    code = (
        "import tf_keras as keras\nclass Scaled(keras.layers.Layer):\n"
        "    def __init__(self, by=1, **more):\n        super().__init__(**more)\n        self.by = by\n"
        "    def get_config(self):\n        return super().get_config()\n"
        "    def call(self, x):\n        return x * self.by\n"
        "model = keras.Sequential([keras.Input((3,)), Scaled(2), keras.layers.Dense(2), Scaled(3)])"
    )
    (tmp_path / "train.py").write_text(code)
    exec(code, script := {})
    script["model"].save(tmp_path / "model.h5")
    findings = sigserve.check(tmp_path / "model.h5")[0].findings
    (remedy,) = [each.remedy for each in findings if each.rule == "keras-custom-layer"]
    builder = re.search(r"--builder (\S+),", remedy)[1]
    assert_close(outputs_of_layers(tmp_path / "model.h5", X, builder=builder)[0], script["model"](X))
