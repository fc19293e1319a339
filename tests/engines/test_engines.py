"""Other engines give TensorFlow's answers and TensorFlow's errors, or are not used."""

import contextlib
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from support.builders import save_functions
from support.common import model_path, opened
from support.servers import eventually

from sigserve import InputError
from sigserve.engines import runner
from sigserve.engines.keras.cache import ensure_cached_graph
from sigserve.engines.open import open_runner
from sigserve.engines.selection import backends
from sigserve.engines.selection.choice import fastest_runner
from sigserve.engines.selection.planner import Planner
from sigserve.engines.selection.portable import Portable
from sigserve.engines.selection.trials import try_engines
from sigserve.engines.selection.verification import Refused, Verifier
from sigserve.probing import probes, tolerance
from sigserve.system import cache
from sigserve.system.subprocess_calls import Helper, HelperDied

IDS = np.array([[1, 4, 9]], "int32")
SCALE = np.array([[0.5]], "float32")


@pytest.fixture(scope="module", autouse=True)
def cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGSERVE_CACHE_DIR", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder


@pytest.fixture(scope="module")
def path(tmp_path_factory, tf):
    module = tf.Module()
    module.table = tf.Variable(np.random.default_rng(0).normal(size=(10, 4)).astype("float32"))

    def embed(ids, scale):
        pooled = tf.reduce_mean(tf.gather(module.table, ids), 1) * scale
        return {"y": tf.nn.relu(pooled), "largest": tf.reduce_max(pooled, 1)}

    def checked(x):
        with tf.control_dependencies([tf.debugging.assert_less(x, 12345.0)]):
            return {"y": x + 1}

    specs = tf.TensorSpec([None, None], "int32", "ids"), tf.TensorSpec([None, 1], name="scale")
    x = tf.TensorSpec([None], name="x")
    return save_functions(
        tmp_path_factory.mktemp("embedding"),
        module,
        serving_default=(embed, *specs),
        checked=(checked, x),
        noisy=(lambda x: {"y": x + tf.random.normal([])}, x),
        rounded=(lambda x: {"y": tf.floor(x / 10)}, x),
        text=(lambda x: {"y": tf.strings.as_string(x)}, x),
    )


@pytest.fixture(scope="module")
def reference(path):
    with contextlib.closing(open_runner(opened(path))) as found:
        yield found


@pytest.fixture(scope="module")
def plan(path):
    from sigserve import optimize

    return {each.signature: each for each in optimize(path).signatures}


def ask(engine, model, ids=IDS, scale=SCALE):
    return list(
        runner.call(engine, model.signatures["serving_default"], {"ids": ids, "scale": scale}).values()
    )


def test_each_engine_is_timed_and_what_must_stay_says_why(plan):
    trials = plan["serving_default"].engines
    assert {each.engine for each in trials if each.milliseconds} == {
        "tensorflow",
        "litert",
        "onnxruntime",
    }
    assert max(each.error for each in trials) < 1e-5 and sum(each.from_rows == 1 for each in trials) == 1
    for key, reason in {
        "checked": "errors of some values",
        "noisy": "random",
        "rounded": "last digits",
        "text": "no numeric core",
    }.items():
        assert reason in plan[key].note and not plan[key].engines


@pytest.mark.parametrize("name", ["litert", "onnxruntime"])
def test_answers_and_errors_are_tensorflow_s(name, path, plan, reference):
    model = opened(path)
    with contextlib.closing(fastest_runner(model, name)) as engine:
        assert engine.status.name == name
        for ids, scale in [
            (IDS, SCALE),
            (np.arange(70, dtype="int32").reshape(7, 10) % 10, np.full((7, 1), -3, "float32")),
            *((IDS, np.array([[odd]], "float32")) for odd in (np.nan, np.inf, 3e38)),
            (IDS[:0], SCALE[:0]),
        ]:
            assert not tolerance.disagreement(
                ask(reference, model, ids, scale), ask(engine, model, ids, scale)
            )
        for index in (-1, 10):
            with pytest.raises(InputError, match=rf"indices\[0,2\] = {index} is not in \[0, 10\)"):
                ask(engine, model, np.array([[1, 2, index]], "int32"))
        assert engine.status.name == name


def test_a_warm_cache_needs_no_tensorflow(path, plan):
    script = """
import sys, numpy as np
from sigserve.doctor.diagnosis import open_model
from sigserve.doctor.overrides import Overrides
from sigserve.engines import runner
from sigserve.engines.selection import choice
from sigserve.formats.finding.locate import locate
model = open_model(locate(sys.argv[1]), Overrides()).model
inputs = {"ids": np.ones((2, 8), "int32"), "scale": np.ones((2, 1), "float32")}
engine = choice.fastest_runner(model, "litert")
print(runner.call(engine, model.signatures["serving_default"], inputs)["y"].shape)
print("tensorflow" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("(2, 4)\nFalse\n", "")


@pytest.mark.parametrize(
    ("spoil", "outcome"),
    [
        (lambda run, ids, scale: [each * np.float32(1.001) for each in run(ids, scale)], "in place of"),
        (lambda run, ids, scale: run(ids % 10, scale), "an index out of range"),
        (lambda run, ids, scale: run(ids[:1], scale[:1]), "in place of"),
        (lambda run, ids, scale: run(ids, scale.clip(-300, 300)), 256),
        (lambda run, ids, scale: run(ids, np.nan_to_num(scale)), 1e12),
    ],
)
def test_an_engine_that_differs_is_refused_or_kept_to_where_it_agrees(spoil, outcome, path, reference):
    model = opened(path)
    signature = model.signatures["serving_default"]
    prober = probes.Prober(signature, probes.sampled(model, signature, 0))
    verifier = Verifier(reference, probes.fetches_of(signature), prober, [])

    def backend(values, may_wait=True):
        return spoil(lambda *given: ask(reference, model, *given), *values)

    if isinstance(outcome, str):
        with pytest.raises(Refused, match=outcome):
            verifier.admit(backend)
    else:
        guarded = verifier.admit(backend)[0]
        assert guarded.bound == outcome and guarded([IDS, SCALE]) and guarded([IDS, SCALE * np.nan]) is None


def test_a_new_length_is_checked_before_it_is_answered(path, plan, reference, tmp_path, monkeypatch):
    load, model = backends.load, opened(path)
    monkeypatch.setattr(backends, "load", lambda *given: lambda *call: [x + 1 for x in load(*given)(*call)])
    monkeypatch.setattr(Planner, "forbid", lambda *_: None)
    with contextlib.closing(fastest_runner(model, "litert")) as engine:
        assert not tolerance.disagreement(ask(reference, model), ask(engine, model))


def test_a_live_disagreement_ends_an_engine_for_good(path, plan, reference, cache_folder, monkeypatch):
    load, model = backends.load, opened(path)

    def drifting(*arguments):
        backend = load(*arguments)
        return lambda *given: [result + 1 for result in backend(*given)]

    monkeypatch.setattr(backends, "load", drifting)
    with contextlib.closing(fastest_runner(model, "litert")) as engine:
        eventually(
            lambda: ask(engine, model, np.ones((1, 8), "int32")) and engine.status.name == "tensorflow"
        )
        assert "on a live request" in engine.status.note
        assert not tolerance.disagreement(ask(reference, model), ask(engine, model))
    mark = eventually(lambda: next(cache_folder.glob("*.forbidden"), None))
    with contextlib.closing(fastest_runner(model, "auto")) as later:
        assert later.status.name == "tensorflow" and "on a live request" in later.status.note
    mark.unlink()


def test_a_damaged_cache_and_a_conversion_that_overruns_leave_tensorflow(
    path, plan, reference, cache_folder, tmp_path, monkeypatch
):
    for entry in cache_folder.iterdir():
        data = bytearray(entry.read_bytes())
        if entry.name.startswith("engine-"):
            data[len(data) // 2] ^= 1
        (tmp_path / entry.name).write_bytes(data)
    monkeypatch.setenv("SIGSERVE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("SIGSERVE_CONVERT_SECONDS", "0.1")
    with contextlib.closing(fastest_runner(model := opened(path), "litert")) as engine:
        assert engine.status.name == "tensorflow" and "did not finish in 0.1 seconds" in engine.status.note
        assert not tolerance.disagreement(ask(reference, model), ask(engine, model))


def test_the_name_in_the_cache_follows_the_weights(tmp_path):
    from support.builders import save_adder

    names = [
        Planner(opened(save_adder(tmp_path / str(n), amount)), 1).name for n, amount in enumerate((1, 1, 2))
    ]
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize("case", ["bundle_regression", "checkpoint_training"])
def test_old_variables_and_idle_dropout_convert(case):
    plan, contents = try_engines(
        Portable(opened(model_path(case))), {"serving_default": []}, 1, {"litert": "Left out."}
    )
    assert [bool(each.seconds) for each in plan.signatures[0].candidates] == [True, False, True], plan
    assert len(contents) == 1


def test_a_keras_file_is_built_once(monkeypatch):
    def answer():
        ensure_cached_graph(model := opened(model_path("keras22_lambda")))
        signature = model.signatures["serving_default"]
        with contextlib.closing(open_runner(model)) as engine:
            return engine.run(probes.sampled(model, signature, 0), probes.fetches_of(signature))

    built = answer()
    monkeypatch.delattr("sigserve.engines.keras.convert.build")
    np.testing.assert_array_equal(answer(), built)


def test_a_model_with_state_is_not_converted():
    with contextlib.closing(fastest_runner(opened(model_path("tf2_counter")), "auto")) as engine:
        assert engine.status.name == "tensorflow" and "state" in engine.status.note


def test_the_cache_is_bounded_and_deletes_only_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGSERVE_CACHE_DIR", str(tmp_path))
    names = [f"engine-{digit * 32}" for digit in "012"]
    (tmp_path / "notes.txt").write_bytes(bytes(5000))
    for age, name in enumerate(names):
        cache.write(name, bytes(1000))
        os.utime(tmp_path / name, (0, time.time() - 10 * (3 - age)))
    cache.read(names[0])
    cache.trim(2100)
    assert sorted(os.listdir(tmp_path)) == [names[0], names[2], "notes.txt"]
    monkeypatch.setenv("SIGSERVE_CACHE_DIR", str(tmp_path / "notes.txt/below"))
    with cache.computing(names[0]):
        assert not cache.write(names[0], b"x") and cache.read(names[0]) is None


@pytest.mark.usefixtures("cold_start")
def test_the_helper_is_held_to_its_memory():
    with pytest.raises(HelperDied, match="more than 1 MB"):
        Helper(memory=2**20).call(time.sleep, 60)


def test_an_error_in_the_helper_is_told_in_its_own_words():
    with pytest.raises(HelperDied, match=r"failed \(ValueError: invalid literal") as caught:
        Helper().call(int, "x")
    assert not caught.value.is_crash
