"""Custom layers, subclassed models and the globals of Lambdas, read from scripts that never run."""

import json
import runpy
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import script_projects
from support.keras_files import assert_outputs, golden, guesses, lambda_layer, run, stack

import sigserve
from sigserve.engines.keras.build import build, explaining
from sigserve.engines.keras.cache import ensure_cached_graph
from sigserve.formats.finding.locate import locate
from sigserve.formats.keras.definitions import builders_for
from sigserve.formats.keras.lambdas.allowed import words
from sigserve.formats.read import read_model

ROOT = Path(__file__).parents[2] / "keras_files/tensor_code"
CASES = [
    "keras2.2/pasted/model.h5",
    "tf2.4/blocks/model.h5",
    "keras3/blocks/model.keras",
    "tf2.4/subclassed/weights.h5",
    "tf2.4/subclassed/ckpt.index",
    "keras3/subclassed/model.weights.h5",
    "keras3/subclassed/model.keras",
]
HEAD = "import numpy as np, tensorflow as tf\nfrom tensorflow.keras import backend as K, layers\n"


def project(folder, case, *edits):
    """The case's file and its script, in which each pair of `edits` is an old and a new text."""
    file = ROOT / case
    (folder / ".git").mkdir(parents=True, exist_ok=True)
    for each in file.parent.glob(f"{file.stem}.*" if file.suffix == ".index" else file.name):
        shutil.copy(each, folder)
    code = (ROOT / f"scripts/{file.parent.name}.py").read_text()
    for old, new in edits:
        assert old in code
        code = code.replace(old, new)
    (folder / "train.py").write_text(code)
    return folder / file.name


def layer_code(body, init="pass"):
    return (
        f"{HEAD}class Mine(layers.Layer):\n"
        f"    def __init__(self, **kwargs):\n        super().__init__(**kwargs)\n        {init}\n"
        f"    def call(self, x):\n        {body}\n"
    )


def with_scripts(folder, layer=("Mine", {}), **scripts):
    (folder / ".git").mkdir(exist_ok=True)
    for name, code in scripts.items():
        (folder / f"{name}.py").write_text(code)
    return stack(folder / "model.h5", layer, version="2.4.0")


def refusal(path, **overrides):
    report = sigserve.check(path, overrides=sigserve.Overrides(**overrides))[0]
    assert report.verdict == "needs"
    return " ".join(f"{each.cause} {each.remedy}" for each in report.findings)


def answers(path, inputs):
    """The built layers are called without tracing a graph, which is most of the time that `run` takes."""
    model = read_model(locate(path))
    with explaining(model):
        built = build(model)
        given = {key: np.array(inputs[key], spec.dtype.name) for key, spec in built.inputs.items()}
        return {key: np.array(value) for key, value in built(given).items()}


def answer(path):
    return answers(path, {"layer_0_input": [[1, 2, 3]]})["layer_0"].tolist()[0]


@pytest.mark.parametrize("case", CASES)
def test_same_numbers_as_the_script_gave(tmp_path, case):
    path, (inputs, outputs) = project(tmp_path, case), golden((ROOT / case).parent)
    assert any("train.py:" in each.remedy for each in guesses(path))
    signature = sigserve.show(path).signatures["serving_default"]
    assert (signature.inputs.keys(), signature.outputs.keys()) == (inputs.keys(), outputs.keys())
    assert_outputs(run(path, inputs) if case == CASES[0] else answers(path, inputs), outputs)
    assert "train.py" in refusal(path, strict=True)


def test_looking_imports_no_tensorflow_and_runs_nothing(tmp_path):
    mark = tmp_path / "mark"
    paths = [
        str(project(tmp_path / str(number), case, ("def make(", f"open({str(mark)!r}, 'w')\ndef make(")))
        for number, case in enumerate((CASES[1], CASES[3]))
    ]
    code = (
        f"import sys, sigserve\nprint([sigserve.check(each)[0].verdict for each in {paths}])\n"
        "assert not {'tensorflow', 'keras', 'tf_keras'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "['repairable', 'repairable']"
    assert not mark.exists()


@pytest.mark.parametrize(
    ("case", "edit", "reason"),
    [
        (CASES[1], ("layers.Dense(3, ", "layers.Dense(7, "), "7), which the file lacks"),
        (CASES[1], ("x + self.dense(x)", "x"), "has no use for the file's weight"),
        (
            CASES[1],
            ("self.tokens(x) +", "self.tokens(x) + layers.Dense(4)(self.tokens(x)) +"),
            "does not save",
        ),
        (CASES[2], ("layers.Dense(3, ", "layers.Dense(7, "), "7), which the file lacks"),
        (CASES[0], ("Attention(STEPS, ", "Attention(measure(), "), "needs measure()"),
        (CASES[4], ("self.head", "self.top"), "has no attribute head"),
    ],
)
def test_code_that_does_not_fit_the_weights_is_refused(tmp_path, case, edit, reason):
    assert reason in refusal(project(tmp_path, case, edit))


def test_weights_of_one_shape_may_not_change_places(tmp_path):
    edits = (", trainable=False)", ")"), ('initializer="ones"', "trainable=False")
    assert "makes its weight shift where the file has gain" in refusal(project(tmp_path, CASES[1], *edits))


def test_the_settings_in_the_file_override_those_of_a_script_that_has_moved_on(tmp_path):
    path = project(tmp_path, CASES[1], ("Patches(2)", "Patches(4)"))
    inputs, outputs = golden((ROOT / CASES[1]).parent)
    assert_outputs(answers(path, inputs), outputs)


def test_a_layer_may_be_defined_in_a_function_that_has_no_parameters(tmp_path):
    inner = textwrap.indent(layer_code("return x * scale").removeprefix(HEAD), "    ")
    code = f"{HEAD}def objects():\n    scale = 2\n{inner}    return dict(Mine=Mine)\n"
    assert answer(with_scripts(tmp_path, app=code)) == [2, 4, 6]
    code = code.replace("objects():\n    scale = 2", "objects(scale=2):")
    assert "Mine" in refusal(with_scripts(tmp_path, app=code))


def called_model(folder, parameters, calls):
    """Its kernel and bias are ones, so it answers 7 for [1, 2, 3]."""
    code = f"""
        class Mine(Model):
            def __init__(self):
                super().__init__()
                self.dense = Dense(1)
            def call(self, x, {parameters}):
                return self.dense(x)
        model = Mine()
        {calls}
    """
    return script_projects.project(folder, {"dense": [(3, 1), (1,)]}, train=code)


@pytest.mark.parametrize(
    ("parameters", "calls"),
    [
        ("training, mask", "model(x, True, None)"),
        ("padding", "model.call(x, padding=None)"),
        ("mask=None", "model(x, mask=x > 0); model.fit(x, y)"),
        ("state=None, is_training=False, scale=2", "model(x, state, True, 2)"),
    ],
)
def test_a_model_does_without_the_arguments_that_its_script_does_without(tmp_path, parameters, calls):
    path = called_model(tmp_path, parameters, calls)
    assert answers(path, {"input_1": [[1, 2, 3]]})["output_1"].tolist() == [[7]]


@pytest.mark.parametrize(
    ("parameters", "calls", "name"),
    [
        ("mask=None", "model(x, mask=x > 0)", "mask"),
        ("training, mask", "model(x, False, x > 0)", "mask"),
        ("temperature=1.0", "model.call(x, 0.5)", "temperature"),
    ],
)
def test_a_model_that_always_gets_a_further_argument_is_refused(tmp_path, parameters, calls, name):
    assert f'always called with a value for "{name}"' in refusal(called_model(tmp_path, parameters, calls))


def test_a_builder_does_not_run_a_model_without_the_mask_that_it_always_gets(tmp_path):
    path = called_model(tmp_path, "mask=None", "model(x, mask=x > 1)")
    script = tmp_path / "train.py"
    code = script.read_text().replace("dense(x)", "dense(x if mask is None else tf.where(mask, x, 0.0))")
    script.write_text(code)
    with pytest.raises(sigserve.ModelError, match=r'value for "mask".*class Served\(Mine\)'):
        sigserve.run(path, [[1, 2, 3]], sigserve.Overrides(builder=f"{script}:model"))
    script.write_text(f"{code}\nclass Served(Mine):\n  def call(self, x): return super().call(x, mask=x > 1)")
    assert sigserve.run(path, [[1, 2, 3]], sigserve.Overrides(builder=f"{script}:Served"))["output_1"] == 6


def test_a_base_class_without_layers_is_not_offered_as_a_builder(tmp_path):
    code = "class Base(Model):\n  def load(self): pass\nclass Mine(Model):\n  def call(self, x): return x"
    found = builders_for(script_projects.project(tmp_path, train=code))
    assert [each.flag.rpartition(":")[2] for each in found] == ["Mine"]


def test_a_layer_follows_the_file_of_settings_that_its_script_loads(tmp_path):
    code = "import json\nc = json.load(open('config.json'))\n" + layer_code("return x * c['scale']")
    path = with_scripts(tmp_path, train=code)
    for scale in (2, 3):
        (tmp_path / "config.json").write_text(json.dumps({"scale": scale}))
        assert answer(path) == [scale, 2 * scale, 3 * scale]


def test_a_refusal_is_not_about_a_class_that_lacks_the_stored_attributes(tmp_path):
    other = "class Other(tf.keras.Model):\n  def __init__(self, part): pass\n  def call(self, x): pass\n"
    edits = ("Conv2D(filters, 3", "Conv2D(filters, 2"), ("def make(", f"{other}def make(")
    assert "The code at " + str(tmp_path / "train.py:22") in refusal(project(tmp_path, CASES[4], *edits))


def test_the_input_of_a_subclassed_model_can_be_stated(tmp_path):
    path = project(tmp_path, CASES[3])
    assert "--input-shape" in guesses(path)[0].remedy
    overrides = sigserve.Overrides(input_shapes=["6,5,3"])
    assert not any(
        "Leave it out" in each.remedy for each in sigserve.check(path, overrides=overrides)[0].findings
    )
    assert sigserve.show(path, overrides).signatures["serving_default"].inputs["input_1"].shape == (
        -1,
        6,
        5,
        3,
    )


@pytest.mark.parametrize(
    ("body", "init", "reason"),
    [
        ("return x * float(open('scale').read())", "pass", "uses open, which is not tensor code"),
        ("return tf.py_function(np.sort, [x], x.dtype)", "pass", "uses tf.py_function"),
        ("return x.numpy() * 2", "pass", "uses .numpy"),
        ("return x if K.sum(x) > 0 else -x", "pass", "branches on the values of a tensor"),
        ("self.w.assign_add(1.0); return x", "self.w = tf.Variable(0.0)", "uses .assign_add"),
        ("self.n += 1; return x * self.n", "self.n = 0", "keeps self.n from one call for the next"),
        ("return x @ self.r", "self.r = tf.random.normal((3, 3))", "keeps random numbers"),
        ("while True: x = x + 1", "pass", "steps"),
        ("return x * SCALE", "pass", "needs SCALE"),
    ],
)
def test_what_is_not_plain_tensor_code_is_refused_with_its_line(tmp_path, body, init, reason):
    said = refusal(with_scripts(tmp_path, train=layer_code(body, init)))
    assert reason in said
    assert f"--custom-objects {tmp_path / 'train.py'}" in said
    assert f"train.py:8: `{body}`" in said


def test_the_flag_in_a_refusal_runs_the_code_and_leaves_the_rest_to_the_scripts(tmp_path):
    with_scripts(tmp_path, train=layer_code("return x * int(bin(2)[2:])"))
    (tmp_path / "other.py").write_text(layer_code("return x + 1").replace("Mine", "Other"))
    path = stack(tmp_path / "model.h5", ("Mine", {}), ("Other", {}), version="2.4.0")
    assert f"--custom-objects {tmp_path / 'train.py'}" in refusal(path)
    assert run(path, [[1, 2, 3]], custom_objects=[str(tmp_path / "train.py")])["layer_1"].tolist() == [
        [11, 21, 31]
    ]


def test_an_attribute_that_the_script_changes_later_is_not_trusted(tmp_path):
    code = layer_code("return x / self.heat", "self.heat = 1.0") + "layer = Mine()\nlayer.heat = 0.5\n"
    assert "which the script changes after" in refusal(with_scripts(tmp_path, train=code))


def test_definitions_that_differ_are_listed_and_equal_ones_are_not(tmp_path):
    path = with_scripts(tmp_path, first=layer_code("return x * 2"), second=layer_code("y = x * 2; return y"))
    assert len(guesses(path)) == 1
    (tmp_path / "second.py").write_text(layer_code("return x * 3"))
    said = refusal(path)
    assert "2 versions that differ" in said
    assert "first.py:3" in said
    assert "second.py:3" in said
    (tmp_path / "second.py").write_text(layer_code("return x * 3") + "model.save('model.h5')\n")
    assert answer(path) == [3, 6, 9]


def test_an_edited_script_is_not_served_from_the_cache(tmp_path):
    def constants():
        model = read_model(locate(path))
        ensure_cached_graph(model)
        return model.meta_graph.graph_def.SerializeToString()

    path = with_scripts(
        tmp_path, sizes="SCALE = 1.25", train="from sizes import *\n" + layer_code("return x * SCALE")
    )
    assert np.float32(1.25).tobytes() in constants()
    (tmp_path / "sizes.py").write_text("SCALE = 17.25")
    assert np.float32(17.25).tobytes() in constants()


def test_a_global_with_several_values_is_settled_by_shapes_or_not_at_all(tmp_path):
    def notebook(source):
        cells = [HEAD, "size = 3", f"{source}\nlayers.Lambda(f)", "size = 2"]
        cells = [{"cell_type": "code", "source": each} for each in cells]
        (tmp_path / "train.ipynb").write_text(json.dumps({"cells": cells}))
        return with_scripts(tmp_path, lambda_layer(source))

    path = notebook("def f(x): return x + K.ones((1, size))")
    assert "train.ipynb:cell3:1" in guesses(path)[0].remedy
    assert answer(path) == [2, 3, 4]
    assert "2 versions that differ" in refusal(notebook("def f(x): return x * size"))


def test_a_global_is_not_taken_from_a_script_that_lacks_the_lambda(tmp_path):
    path = with_scripts(tmp_path, lambda_layer("f = lambda x: x * scale"), plots="scale = 100")
    assert 'refers to "scale", which the file does not hold' in refusal(path)


def test_dropout_that_the_code_forces_on_is_reported_and_can_be_switched_off(tmp_path):
    path = with_scripts(
        tmp_path, train=layer_code("return self.d(x, training=True)", "self.d = layers.Dropout(0.5)")
    )
    assert "training-mode" in [each.rule for each in sigserve.check(path)[0].findings]
    assert run(path, [[1, 2, 3]], inference_mode=True)["layer_0"].tolist() == [[1, 2, 3]]


def test_a_definition_in_the_repository_wins_over_a_well_known_one(tmp_path):
    layer = "Activation", {"activation": "swish"}
    (tmp_path / ".git").mkdir()
    (tmp_path / "train.py").write_text("def swish(x): return 2 * x")
    path = stack(tmp_path / "model.h5", layer, version="2.2.4")
    assert answer(path) == [2, 4, 6]


def test_a_bare_preprocess_input_is_the_one_that_the_script_imports(tmp_path):
    code = "from keras.applications.mobilenet import preprocess_input"
    layer = "Lambda", {"function": "preprocess_input", "function_type": "function"}
    wanted = np.array([1, 2, 3]) / 127.5 - 1
    np.testing.assert_allclose(answer(with_scripts(tmp_path, layer, train=code)), wanted, rtol=1e-6)


def test_a_model_whose_call_takes_several_tensors(tmp_path):
    code = (
        "import os, tensorflow as tf, tf_keras as keras\n"
        "class Critic(keras.Model):\n"
        "    def __init__(self, name):\n"
        "        super().__init__()\n"
        "        self.file, self.value = os.path.join('runs', 'critic'), keras.layers.Dense(2)\n"
        "    def call(self, state, action):\n"
        "        return self.value(tf.concat([state, -action], 1))\n"
        "model = Critic(name='critic')\n"
        "result = model(tf.ones((1, 3)), tf.ones((1, 2)))\n"
    )
    (tmp_path / ".git").mkdir()
    (tmp_path / "train.py").write_text(code)
    made = runpy.run_path(str(tmp_path / "train.py"))
    made["model"].save_weights(tmp_path / "critic.h5")
    inputs = {"input_1": np.ones((1, 3)), "input_2": np.ones((1, 2))}
    assert_outputs(answers(tmp_path / "critic.h5", inputs), {"output_1": made["result"].numpy()})


def test_a_class_that_cannot_be_tried_is_a_rival_of_one_that_fits(tmp_path):
    path = project(tmp_path, CASES[5])
    code = (tmp_path / "train.py").read_text()
    critic = code.replace("Network", "Critic").replace("x, training=False):", "x, action, training=False):")
    (tmp_path / "critic.py").write_text(critic)
    assert "versions that differ" in refusal(path)


def test_the_arguments_are_those_of_the_main_script(tmp_path):
    parts = layer_code("return x * self.scale", "self.scale = kwargs['scale']")
    agent = "from parts import Mine\ndef make(scale=2):\n    return Mine(scale=scale)"
    path = with_scripts(tmp_path, parts=parts, agent=agent, main="import agent\nagent.make(5)")
    assert answer(path) == [5, 10, 15]


def test_k_rnn_is_unrolled(tmp_path):
    body = (
        "step = lambda now, states: (now + states[0], [now + states[0]]); "
        "return K.rnn(step, x[..., None], [x[:, :1] * 0])[1][..., 0]"
    )
    assert answer(with_scripts(tmp_path, train=layer_code(body))) == [1, 3, 6]


WORDS = words("x self self.d self.w tf K np layers.Dense super() len getattr open [x] {} 3 None 'a' Mine")
FORMS = ("{}({})", "{}[{}]", "({} + {})", "({} % {})", "({}, {})", "({}).shape or {}", "f'{{{}}}' in {}")


@settings(max_examples=30)
@given(
    st.recursive(
        st.sampled_from(sorted(WORDS)),
        lambda parts: st.builds(str.format, st.sampled_from(FORMS), parts, parts),
        max_leaves=4,
    )
)
def test_any_code_gets_a_verdict(tmp_path_factory, expression):
    init = "self.d = layers.Dense(2); self.w = self.add_weight(shape=(3,))"
    code = layer_code(f"return {expression}", init)
    report = sigserve.check(with_scripts(tmp_path_factory.mktemp("any"), train=code))[0]
    assert report.verdict == "needs"  # the file has no weights
    assert "entry of the wrong kind" not in " ".join(each.cause for each in report.findings)


def test_a_model_may_compute_in_a_method_forward(tmp_path):
    edit = ("def call(self, x, training=False)", "def forward(self, x, training=False)")
    use = ("return Network(len(labels))", "Network(len(labels)).forward(tf.ones((1, 6, 5, 3)))")
    path = project(tmp_path, CASES[3], edit, use)
    assert sigserve.show(path).signatures["serving_default"].inputs["input_1"].shape == (-1, 6, 5, 3)
    inputs, outputs = golden((ROOT / CASES[3]).parent)
    assert_outputs(answers(path, inputs), outputs)


def test_the_model_that_loads_the_file_wins_over_its_like(tmp_path):
    edits = [("(self, classes)", "(self, classes, last)"), ('activation="softmax"', "activation=last")]
    both = "first, second = Network(len(labels), 'tanh'), Network(len(labels), 'softmax')"
    path = project(tmp_path, CASES[3], *edits, ("return Network(len(labels))", both))
    assert sigserve.check(path)[0].verdict == "needs"
    project(
        tmp_path,
        CASES[3],
        *edits,
        ("return Network(len(labels))", f"{both}; second.load_weights('weights.h5')"),
    )
    inputs, outputs = golden((ROOT / CASES[3]).parent)
    assert_outputs(answers(path, inputs), outputs)


def test_models_that_differ_in_an_activation_of_their_own_are_rivals(tmp_path):
    edits = [("(self, classes)", "(self, classes, last)"), ('activation="softmax"', "activation=last")]
    both = "Network(3, lambda x: x * 2), Network(3, lambda x: x * 3)"
    path = project(tmp_path, CASES[3], *edits, ("Network(len(labels))", both))
    assert any("2 versions that differ" in each.cause for each in sigserve.check(path)[0].findings)
