"""Seeded and batched draws have the distribution that TensorFlow gives the original graph."""

import contextlib
import threading

import numpy as np
import pytest
import tensorflow as tf
from support.builders import save_functions

import sigserve
from sigserve.doctor.diagnosis import open_model
from sigserve.engines.drawing.drawer import Drawer
from sigserve.engines.open import open_runner
from sigserve.engines.tensorflow import cancellation
from sigserve.errors import InputError, SigserveError
from sigserve.formats.finding.locate import locate
from sigserve.probing.draws import Sampling

ROWS = np.array([[0.5, 1.0], [2.0, 3.0], [1.0, 0.25]], np.float32)
v1 = tf.compat.v1


def every_op(x):
    shape, normal = tf.shape(x), tf.random.normal
    twins = [tf.function(lambda: normal([2], seed=5))() for _ in range(2)]
    shared = x * normal([2])
    return {
        "uniform": tf.random.uniform(shape) * x,
        "two": normal(shape) - normal(shape),
        "truncated": tf.random.truncated_normal(shape, dtype=tf.float64),
        "whole": tf.random.uniform(shape, 2, 9, tf.int32),
        "gamma": tf.random.gamma([2], x + 2),
        "poisson": tf.random.poisson([2], x),
        "category": tf.random.categorical(x, 2),
        "shuffled": tf.random.shuffle(x),
        "bounded": tf.raw_ops.ParameterizedTruncatedNormal(
            shape=[2, 3], means=[0.0, 5.0], stdevs=[1.0, 2.0], minvals=[-1.0, 4.0], maxvals=[3.0, 9.0]
        ),
        "twins": twins[0] - twins[1],
        "rows share weights": shared[0] / x[0] - shared[1] / x[1],
    }


def control_flow(x):
    noise = tf.function(lambda: tf.random.normal(tf.shape(x)))

    def walk(start, step):
        return tf.while_loop(lambda i, _: i < 3, lambda i, total: (i + 1, step(total)), (0, start))[1]

    nested = walk(x, lambda outer: walk(outer, lambda inner: inner + tf.random.normal(tf.shape(x))))
    tries = tf.while_loop(lambda n: tf.random.uniform([]) < 0.5, lambda n: [n + 1], [0])
    branch = tf.cond(tf.random.uniform([]) < 0.3, lambda: walk(x, lambda total: total + noise()), lambda: x)
    return {
        "nested": nested,
        "tries": tf.nest.flatten(tries)[0],
        "branch": branch,
        "calls": noise() + noise(),
    }


def save_graph(folder, build, with_old_loops=False):
    """Returns many draws of each output, from TensorFlow's calls of the graph."""
    if with_old_loops:
        v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            v1.set_random_seed(1)
            x = v1.placeholder(tf.float32, [None, 2])
            outputs = build(x)
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(folder), {"x": x}, outputs)
            call = session.make_callable(outputs, [x])
            return [call(ROWS) for _ in range(600)]
    finally:
        v1.enable_control_flow_v2()


def assert_alike(found, draws):
    for key, distribution in found.items():
        expected = np.array([each[key] for each in draws], np.float64)
        spread = expected.std(0)
        assert distribution.mean.shape == spread.shape, key
        assert (abs(distribution.mean - expected.mean(0)) <= 0.25 * spread + 1e-5).all(), key
        assert (abs(distribution.stddev - spread) <= 0.25 * spread + 1e-5).all(), key


def assert_follows_seed(model, draws):
    singles = [model.run(ROWS, seed=seed) for seed in range(600)]
    np.testing.assert_equal(model.run(ROWS, seed=3), singles[3])
    found = model.sample(ROWS, samples=1000, seed=1)
    assert_alike(found, draws)
    assert_alike(found, singles)
    again = model.sample(ROWS, samples=1000, seed=1)
    np.testing.assert_equal(*({key: each[key].mean for key in each} for each in (found, again)))


@pytest.mark.parametrize(
    ("build", "with_old_loops"), [(every_op, False), (control_flow, False), (control_flow, True)]
)
def test_draws_have_the_original_distribution(tmp_path, build, with_old_loops):
    draws = save_graph(tmp_path / "model", build, with_old_loops)
    with sigserve.load(tmp_path / "model") as model:
        assert_follows_seed(model, draws)


def test_a_generator_and_a_seed_variable_follow_the_seed(tmp_path):
    module = tf.Module()
    module.generator = tf.random.Generator.from_seed(1)
    module.state = tf.Variable([7, 0], dtype=tf.int64)

    def next_seed():  # as Keras 3 does it
        seed = module.state * 1
        module.state.assign(seed + tf.constant([0, 1], tf.int64))
        return seed

    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def call(x):
        first, second = next_seed(), next_seed()
        a, b, c = (tf.random.stateless_normal(tf.shape(x), seed) for seed in (first, first, second))
        return {"same": a - b, "other": a - c, "generated": x + module.generator.normal(tf.shape(x))}

    tf.saved_model.save(module, tmp_path / "model", call)
    with sigserve.load(tmp_path / "model") as model:
        model.run(ROWS)  # which advances the state
        assert_follows_seed(model, [call(ROWS) for _ in range(600)])
        first = model.run(ROWS, seed=1)
    np.testing.assert_equal(sigserve.run(tmp_path / "model", ROWS, seed=1), first)


def test_what_takes_no_seed_is_refused_and_can_still_be_sampled(tmp_path):
    def build(x):
        picked = tf.random.uniform_candidate_sampler([[0]], 1, 1, False, 10).sampled_candidates
        return {"y": x + tf.cast(picked, tf.float32)}

    draws = save_graph(tmp_path / "model", build)
    with sigserve.load(tmp_path / "model") as model:
        with pytest.raises(InputError, match=r"UniformCandidateSampler.*Leave out the seed"):
            model.run(ROWS, seed=1)
        assert_alike(model.sample(ROWS, samples=500), draws)


def test_rows_that_affect_each_other_and_shapes_that_vary(tmp_path):
    def build(x):
        noisy = x + tf.random.normal(tf.shape(x))
        return {"centred": noisy - tf.reduce_mean(noisy, 0), "kept": tf.reduce_sum(noisy[noisy > 1])}

    draws = save_graph(tmp_path / "model", build)
    with sigserve.load(tmp_path / "model") as model:
        assert_alike(model.sample(ROWS, samples=500, seed=0), draws)


@pytest.mark.parametrize("sampling", [Sampling(samples=5), Sampling(seed=1)])
def test_a_draw_that_never_ends_can_be_cancelled(tmp_path, monkeypatch, sampling):
    def walk(n):
        def step(i, total):
            return i + 1, total + tf.random.normal([])

        return {"y": tf.while_loop(lambda i, _: i < n, step, (tf.constant(0, tf.int64), 0.0))[1]}

    monkeypatch.setattr(cancellation, "is_enabled", True)
    path = save_functions(tmp_path / "model", serving_default=(walk, tf.TensorSpec([], tf.int64, "n")))
    model = open_model(locate(path), sigserve.Overrides()).model
    with contextlib.closing(open_runner(model)) as engine:
        drawer = Drawer(model, model.signatures["serving_default"], engine, sampling)
        assert drawer.answer([{"n": np.array(3)}])
        stop = cancellation.Cancellation()
        threading.Timer(0.1, stop.cancel).start()
        with stop.applied(), pytest.raises(SigserveError):
            drawer.answer([{"n": np.array(2**62)}])
        assert drawer.answer([{"n": np.array(3)}])
