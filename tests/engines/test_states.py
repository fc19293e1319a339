"""A call from a kept state gives what a fresh copy of the model gives after the same calls."""

import contextlib

import numpy as np
import pytest
from support.builders import save_functions, save_v1, v1_session

from sigserve.doctor.diagnosis import open_model
from sigserve.doctor.overrides import Overrides
from sigserve.engines.states import StateSwapper
from sigserve.engines.tensorflow.c_session import CSessionRunner
from sigserve.engines.tensorflow.session import SessionRunner
from sigserve.errors import InputError, ModelError
from sigserve.formats.finding.locate import locate


@pytest.fixture(scope="module")
def model(tf, tmp_path_factory):
    module = tf.Module()
    module.weight = tf.Variable(2, dtype="int64")
    module.total = tf.Variable(10, dtype="int64")
    module.text = tf.Variable([">"], shape=[None])
    module.counts = tf.lookup.experimental.MutableHashTable("int64", "int64", 0)
    module.counts.insert(tf.constant([1], "int64"), tf.constant([100], "int64"))
    module.dense = tf.lookup.experimental.DenseHashTable("int64", "int64", 0, -1, -2, 4)

    def looping(x):
        def step(turn):
            tf.cond(turn >= 0, lambda: module.total.assign_add(module.weight), lambda: x)
            return [turn + 1]

        tf.while_loop(lambda turn: turn < x, step, [tf.constant(0, "int64")])
        with tf.control_dependencies([tf.debugging.assert_less(x, tf.constant(9, "int64"))]):
            return {"y": module.total + 0}

    def growing(x):
        module.text.assign(tf.concat([module.text, [tf.as_string(x)]], 0))
        return {"y": tf.strings.reduce_join(module.text)}

    def counting(table):
        def count(x):
            table.insert([x], table.lookup([x]) + 1)
            return {"y": table.lookup([x])[0] * 10 + table.size()}

        return count

    calls = {
        "loop": looping,
        "text": growing,
        "table": counting(module.counts),
        "dense": counting(module.dense),
    }
    signatures = {key: (call, tf.TensorSpec([], "int64", "x")) for key, call in calls.items()}
    return opened(save_functions(tmp_path_factory.mktemp("states"), module, **signatures))


def opened(folder):
    return open_model(locate(folder), Overrides()).model


def interleaved(model, key, runner_type, calls):
    """The answers to (sequence, value) pairs. None stands for a refusal."""
    swapper, signature = StateSwapper(model, [key]), model.signatures[key]
    states, answers = {}, []
    with contextlib.closing(runner_type(model)) as session:
        for name, value in calls:
            feeds = {signature.inputs["x"].tensor: np.array(value, np.int64)}
            try:
                (y,), states[name] = swapper.run(
                    session, states.get(name), feeds, (signature.outputs["y"].tensor,)
                )
                answers.append(y.item())
            except InputError:
                answers.append(None)
    return answers


@pytest.mark.parametrize("runner_type", [SessionRunner, CSessionRunner])
@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("loop", [12, 14, 14, None, 18, 12]),
        ("text", [b">1", b">2", b">11", b">119", b">1192", b">1"]),
        ("table", [1011, 12, 1021, 12, 13, 1011]),
        ("dense", [11, 11, 21, 12, 13, 11]),
    ],
)
def test_sequences_keep_apart_and_a_failed_call_leaves_nothing(model, key, expected, runner_type):
    calls = [("a", 1), ("b", 2), ("a", 1), ("a", 9), ("a", 2), ("c", 1)]
    assert interleaved(model, key, runner_type, calls) == expected


def test_only_what_is_written_is_copied(model):
    assert len(StateSwapper(model, ["loop"]).holders) == 1


@pytest.mark.parametrize("runner_type", [SessionRunner, CSessionRunner])
def test_ref_variables(tmp_path, runner_type):
    with v1_session() as (v1, session):
        x = v1.placeholder("int64", [], "x")
        total = v1.Variable(np.int64(10), use_resource=False)
        save_v1(v1, session, tmp_path / "m", {"x": x}, {"y": v1.assign_add(total, x)})
    calls = [("a", 1), ("b", 2), ("a", 1), ("c", 5)]
    assert interleaved(opened(tmp_path / "m"), "serving_default", runner_type, calls) == [11, 12, 12, 15]


def test_a_tflite_file_with_state_is_refused(tmp_path, tf):
    module = tf.Module()
    module.total = tf.Variable([1.0])
    add = tf.function(lambda x: module.total.assign_add(x), autograph=False)
    traced = add.get_concrete_function(tf.TensorSpec([1]))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], module)
    (tmp_path / "m.tflite").write_bytes(converter.convert())
    with pytest.raises(ModelError, match="cannot have sequences"):
        StateSwapper(opened(tmp_path / "m.tflite"), ["serving_default"])


def test_a_queue_is_refused(tmp_path):
    with v1_session() as (v1, session):
        x, queue = v1.placeholder("int64", [], "x"), v1.FIFOQueue(9, "int64")
        with v1.control_dependencies([queue.enqueue(x)]):
            save = {"x": x}, {"y": queue.size()}
        save_v1(v1, session, tmp_path / "m", *save)
    with pytest.raises(ModelError, match='cannot have sequences: it runs "QueueEnqueueV2"'):
        StateSwapper(opened(tmp_path / "m"), ["serving_default"])
