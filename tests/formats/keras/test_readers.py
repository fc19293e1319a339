"""The parsers agree with the real writers, and end in a clear refusal on anything else."""

import base64
import gzip
import json
import marshal
import time

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.fuzz_lambdas import recover
from support.keras_files import FIXTURES, finding, stack, stored

import sigserve
from sigserve.errors import UnreadableModel
from sigserve.formats.keras.architecture import parse_architecture
from sigserve.formats.keras.lambdas.expression import TensorType
from sigserve.formats.keras.lambdas.inference import Inference
from sigserve.formats.keras.lambdas.recovery import Recipe, Surroundings
from sigserve.formats.keras.lambdas.unmarshal import Layout, Malformed, read_code

BYTECODE = {
    path.name.removesuffix(".json.gz"): json.loads(gzip.decompress(path.read_bytes()))
    for path in (FIXTURES / "bytecode").glob("*.gz")
}
SAMPLES = sorted(
    base64.b64decode(each[0])
    for python in BYTECODE.values()
    for name, each in python.items()
    if name != "long"
)
SCALARS = st.none() | st.booleans() | st.integers(-(2**200), 2**200) | st.floats(allow_nan=False)
WORDS = st.text(st.characters(exclude_categories=["Cs"]), max_size=8)
DATA = st.recursive(
    SCALARS | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=4)


def mutated(data, edits):
    changed = bytearray(data)
    for place, value in edits:
        changed[place % len(changed)] = value
    return bytes(changed)


def evaluate(function):
    return Recipe(function, "lambda").recover(
        [TensorType((None, 4, 6), "float32")], Inference(), Surroundings()
    )


@given(
    st.recursive(
        SCALARS | WORDS | st.binary() | st.complex_numbers(allow_nan=False),
        lambda inner: st.lists(inner).map(tuple),
    )
)
def test_constants_are_read_as_python_wrote_them(value):
    code = (lambda: None).__code__.replace(co_consts=(value, value))
    assert repr(read_code(marshal.dumps(code), Layout.JOINT_LOCALS).constants) == repr((value, value))


@given(st.sampled_from(SAMPLES), st.integers(0, 10**6), st.sampled_from(Layout))
def test_code_that_is_cut_short_is_malformed(data, length, layout):
    with pytest.raises(Malformed):
        read_code(data[: length % len(data)], layout)


@settings(max_examples=1000)
@given(st.sampled_from(SAMPLES), EDITS)
def test_damaged_code_is_recovered_or_refused(data, edits):
    recovery = recover(mutated(data, edits))
    assert recovery.refusal or recovery.is_undecided or recovery.result is None or recovery.text


def arithmetic(inner):
    operators = st.sampled_from(["+", "-", "*", "//", "%", "&", "|", "^", "<", "==", ">=", "and", "or"])
    return st.one_of(
        st.builds("({} {} {})".format, inner, operators, inner),
        st.builds("({} if {} else {})".format, inner, inner, inner),
        st.builds("({}{})".format, st.sampled_from(["-", "not "]), inner),
        st.builds("sum([a * {} for a in range(b)])".format, inner),
        st.builds("(lambda b, c={}: {} - c)(a)".format, inner, inner),
    )


@settings(max_examples=300)
@given(st.recursive(st.sampled_from(["a", "b", "0", "2", "300"]), arithmetic, max_leaves=12))
def test_evaluation_agrees_with_python_on_constants(expression):
    source = f"f = lambda x, a=-7, b=3: {expression}"
    recovery, namespace = evaluate(stored(source)), {}
    exec(source, namespace)
    try:
        assert recovery.result == namespace["f"](None)
    except ZeroDivisionError:
        assert "zero" in recovery.refusal


@pytest.mark.parametrize("python", ["2.7", "3.5", "3.6", "3.10"])
@pytest.mark.parametrize("on_windows", [False, True])
def test_each_encoding_of_keras(python, on_windows):
    raw = base64.b64decode(BYTECODE[python]["swap"][0])
    raw = raw.replace(b"\\", b"/") if on_windows else raw
    as_text, as_base64 = raw.decode("raw_unicode_escape"), base64.encodebytes(raw).decode()
    forms = [
        as_text,
        [as_text, None, None],
        {"class_name": "__tuple__", "items": [as_base64, None, None]},
        {"class_name": "__tuple__", "config": [as_base64, None, None]},
        {"class_name": "__lambda__", "config": {"value": [as_base64, None, None]}},
        {"class_name": "__lambda__", "config": {"code": as_base64, "defaults": None, "closure": None}},
    ]
    assert {evaluate(form).text for form in forms} == {"pair[0] - pair[1] * 2 * pair[1]"}


@pytest.mark.parametrize(("number", "is_altered"), [(0.11, True), (127.5, False)])
def test_a_number_that_windows_altered_is_noticed(number, is_altered):
    code = eval(compile(f"lambda x: x * {number}", "C:\\train.py", "eval")).__code__
    raw = marshal.dumps(code.replace(co_linetable=b"")).replace(b"\\", b"/")
    recovery = evaluate([base64.b64encode(raw).decode(), None, None])
    assert recovery.may_be_altered == is_altered


@given(
    DATA, st.sampled_from([json.dumps, yaml.dump, lambda value: yaml.dump(value, default_flow_style=True)])
)
def test_architectures_are_read_as_written(value, dump):
    config = {"class_name": "Model", "config": value}
    assert parse_architecture(dump(config).encode(), "place") == config


@settings(max_examples=60)
@given(st.sampled_from(["tf2.4/nested/model.json", "keras1.2-theano/branches/model.yaml"]), EDITS)
def test_a_damaged_architecture_is_read_or_refused(name, edits):
    try:
        assert "class_name" in parse_architecture(mutated((FIXTURES / name).read_bytes(), edits), "place")
    except UnreadableModel as error:
        assert error.cause.startswith("The architecture in place")


@pytest.mark.parametrize(
    "text",
    [
        '{"a":' + "[" * 10**6,
        "a: " + "[" * 10**6,
        "a: " + "[a, " * 10**5,
        "a: &0 [x, x]\n" + "".join(f"a{n}: &{n + 1} [*{n}, *{n}, *{n}]\n" for n in range(40)),
        "a: &a [*a]",
        "a: b\n" * 10**6,
    ],
    ids=range(6),
)
def test_an_architecture_past_a_limit_is_refused_quickly(text):
    started = time.process_time()
    with pytest.raises(UnreadableModel, match=r"more than|larger than"):
        parse_architecture(text, "place")
    assert time.process_time() - started < 5


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, item in items for place in [(*path, key), *places(item, (*path, key))]]


@settings(max_examples=200)
@given(
    st.sampled_from(["tf2.4/nested", "keras3.3/nested", "keras1.0-theano/early"]), st.integers(0, 10**6), DATA
)
@example("keras1.0-theano/early", 30000, [False])  # as the shape of the input
def test_any_value_anywhere_in_a_config_gives_a_report(tmp_path_factory, case, number, value):
    folder = tmp_path_factory.getbasetemp() / case.replace("/", "-")
    if not folder.exists():
        folder.mkdir()
        (folder / "w.h5").symlink_to(next((FIXTURES / case).glob("*.h5")))
    owner = config = json.loads((FIXTURES / case / "model.json").read_text())
    *path, last = (every := places(config))[number % len(every)]
    for key in path:
        owner = owner[key]
    owner[last] = value
    (folder / "model.json").write_text(json.dumps(config))
    try:
        assert sigserve.show(folder).format == "keras"
    except sigserve.ModelError as error:
        assert "model.json" in error.message


def test_a_sequential_that_lost_its_branches_names_the_merging_layer(tmp_path):
    path = stack(tmp_path / "model.h5", ("Activation", {"activation": "tanh"}), ("Dot", {"axes": 1}))
    (report,) = sigserve.check(path)
    assert report.needs == ("--builder",)
    assert 'which tensors the Dot layer "layer_1" merges' in finding(report, "keras-file").cause
