"""Scripts are found, parsed and evaluated without being run, whatever is in them."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sigserve.formats.keras.era import Era
from sigserve.formats.keras.from_script.candidates import Reader
from sigserve.formats.keras.weight_index import Index, StoredWeight
from sigserve.formats.scripts.evaluator import Evaluator
from sigserve.formats.scripts.nearby import scripts_near
from sigserve.formats.scripts.parsing import parse_script, read_script
from sigserve.formats.scripts.paths import paths
from sigserve.formats.scripts.values import Name, is_plain

NOWHERE = Path("/nowhere")


def evaluated(text, steps=20_000):
    evaluator = Evaluator(NOWHERE, steps=steps)
    return evaluator.run(parse_script(text, NOWHERE / "a.py")).variables, evaluator


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_the_search_stays_within_the_project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    touch(tmp_path, "home.py", "other/a.py", "repo/.git/x", "repo/env/pyvenv.cfg", "repo/env/lib.py")
    touch(tmp_path, "repo/nets/b.ipynb", "repo/out/run/near.py", "repo/top.py", "zip/src/c.py", "zip/x/d.py")
    (tmp_path / "repo/link").symlink_to(tmp_path / "other")

    def near(model):
        return [path.name for path in scripts_near(tmp_path / model)]

    assert near("repo/out/run/w.h5") == ["near.py", "top.py", "b.ipynb"]
    assert near("zip/models/name/1/w.h5") == ["c.py"]
    assert near("repo/tests/files/w.h5") == []
    assert near("w.h5") == ["home.py"]


def test_a_notebook_is_read_around_what_is_not_python(tmp_path):
    cells = ["%matplotlib inline\n!ls\na = 1", "b = (", "%%bash\nc=2", "%%time\nprint 'a', a\nd = a + 1"]
    notebook = {"cells": [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]}
    script = parse_script(json.dumps(notebook), Path("n.ipynb"))
    variables = Evaluator(NOWHERE).run(script).variables
    assert (variables["d"], "c" in variables) == (2, False)
    assert str(script.place(script.tree.body[-1])) == "n.ipynb:cell4:3"
    assert script.flaws == ["n.ipynb:cell2:1 is not valid Python"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_script_of_python_2_from_windows(tmp_path, encoding):
    (tmp_path / "a.py").write_bytes("# café\r\nprint 'x'\r\nhalf = 7 / 2\r\n".encode(encoding))
    assert Evaluator(tmp_path).run(read_script(tmp_path / "a.py")).variables["half"] == 3


@pytest.mark.parametrize(
    "text",
    [
        "def f(a, *b, c=2, **d): return a, b, c, d\nr = f(1, *[2, 3], **{'e': 4})",
        "r = [f'{n:02d}-{w}' for n, w in enumerate(zip('ab', range(2)), 1) if n]",
        "a, *b = 1, 2, 3\nc = b\nc += [4]\nr = dict(a=a, b=b[::-1], c='%d' % len(b))",
        "class A:\n n = 2\n def f(self): return self.n\nclass B(A):\n def f(self): return super().f() * 3\n"
        "r = B().f()",
        "r = 0\nwhile True:\n r += 1\n if r % 2: continue\n if r > 4: break",
        "def f():\n global r\n try: raise KeyError\n except KeyError: r = 1 < 2 < 3 and None or 5\nf()",
    ],
)
def test_constants_are_what_python_computes(text):
    scope = {}
    exec(text, scope)
    assert evaluated(text)[0]["r"] == scope["r"]


@pytest.mark.parametrize(
    "text",
    [
        "r = 0\nfor line in open('f'): r += 1",
        "r = 'a'\nfor line in open('f'):\n if line: pass\n else: r = 'b'",
        "names = []\nfor each in unknown: names.append('a')\nr = len(names)",
        "r = 9 ** 9 ** 9",
        "r = 'a' * 10 ** 12",
        "r = '%999999999d' % 1",
        "r = '{0.__class__}'.format(1)",
        "a = []\nfor _ in range(99): a = [a, a]\nr = str(a)",
    ],
)
def test_what_is_not_certain_or_too_large_is_unknown(text):
    assert not is_plain(evaluated(text)[0]["r"])


def test_every_spelling_of_keras_is_one():
    text = "import tensorflow as tf\nfrom keras.layers.core import *\nimport tensorflow.python.keras as k\n"
    variables, evaluator = evaluated(text + "r = {Dense, tf.keras.layers.Dense, k.layers.Dense}\nx / 255")
    assert variables["r"] == [Name("keras.layers.Dense")]
    assert [(call.name, call.args[1], call.place.line) for call in evaluator.calls] == [
        ("operator.truediv", 255, 5)
    ]


def test_each_way_through_the_branches_is_a_path():
    script = parse_script("r = 0\nif m == 'a': r += 1\nif m == 'b': r += 2\nif n: r += 10", NOWHERE / "a.py")

    def result(path):
        return path.modules[script.path].variables["r"]

    found = paths(script, lambda plan: Evaluator(NOWHERE, plan), result)
    assert sorted(map(result, found)) == [0, 1, 2, 10, 11, 12]


def test_endless_work_ends():
    _, evaluator = evaluated(
        "def f(n): return f(n), f(n)\nf(0)\ndef g(n): return n and g(n - 1) + g(n - 1)\ng(20)"
    )
    assert not evaluator.is_complete


ATOMS = [
    "a",
    "b",
    "m",
    "x",
    "0",
    "1",
    "-1",
    "3",
    "2.5",
    "None",
    "True",
    "'relu'",
    "()",
    "[]",
    "{}",
    "Input((3,))",
    "Dense(2)",
    "Sequential()",
    "f",
    "C",
    "tf.abs",
]
FORMS = [
    "#(#)",
    "#(#,#)",
    "#(#,name=#)",
    "#[#]",
    "#[#:]",
    "(#+#)",
    "(#*#)",
    "(#==#)",
    "[#,#]",
    "(#,#)",
    "{#:#}",
    "#.add(#)",
    "#.layers",
    "#.shape",
    "#.output",
    "Dense(#,activation=#)",
    "Conv2D(#,#,input_shape=#)",
    "Model(#,#)",
    "Sequential(#)",
    "Input(#)",
    "Lambda(#)",
    "Reshape(#)",
    "Bidirectional(#)",
    "TimeDistributed(#)",
    "LSTM(#,return_state=#)",
    "concatenate(#)",
    "len(#)",
    "f(*#,**#)",
    "#.pop()",
    "#.fit(#)",
    "#.reshape(#)",
    "#.save_weights(#)",
    "range(#)",
    "(lambda:#)",
    "isinstance(#,#)",
    "sorted(#)",
]
STATEMENTS = ["a = #", "b, x = #", "m.add(#)", "x = #(x)", "if #: a = #", "for b in #: m.add(#)", "a[#] = #"]
STATEMENTS += ["def f(a, b=#): return #", "class C(Model):\n def call(self, x): return #", "m = Model(x, #)"]


def filled(forms, parts):
    def fill(form):
        return st.tuples(*[parts] * form.count("#")).map(lambda own: form.replace("#", "(%s)") % own)

    return st.sampled_from(forms).flatmap(fill)


EXPRESSIONS = st.recursive(st.sampled_from(ATOMS), lambda parts: filled(FORMS, parts), max_leaves=5)


@given(st.lists(filled(STATEMENTS, EXPRESSIONS), max_size=6))
def test_no_script_makes_the_reader_fail(statements):
    header = "import tensorflow as tf\nfrom keras import *\nfrom keras.layers import *\n"
    text = header + "x = Input((3,))\nm = Sequential([Dense(2)])\n" + "\n".join(statements)
    weights = [StoredWeight("k", "kernel", (3, 2), "float32"), StoredWeight("b", "bias", (2,), "float32")]
    index = Index(list, {"dense": weights}, names=["dense"], version="2.9.0")
    reading = Reader(NOWHERE / "w.h5", index, Era("2.9.0"), NOWHERE).read(
        parse_script(text, NOWHERE / "a.py")
    )
    assert all(each.fit.match.pairs[0][1] == weights for each in reading.candidates)
