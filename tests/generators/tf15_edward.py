"""Edward models.
Needs Python 3.6, tensorflow==1.5.0, edward==1.3.5, numpy==1.16.6, protobuf<3.20."""

import edward as ed
import numpy as np
import tensorflow as tf
from corpus import call, case, dense, main, plain, rand, random
from edward.models import Bernoulli, Normal


def posterior(name, shape):
    return Normal(
        loc=tf.get_variable(name + "/loc", shape),
        scale=tf.nn.softplus(tf.get_variable(name + "/scale", shape)),
    )


def export(inputs, outputs, tags=("serve",), key="serving_default"):
    signature = tf.saved_model.signature_def_utils.predict_signature_def(inputs, outputs)
    builder = tf.saved_model.builder.SavedModelBuilder("model")
    builder.add_meta_graph_and_variables(ed.get_session(), list(tags), {key: signature}, clear_devices=True)
    builder.save()


def draws(tensor, feed, n=20000):
    return np.array([ed.get_session().run(tensor, feed) for _ in range(n)], "float64")


@case("saved_model", faults=["signature output names a scope, not a tensor"])
def edward_linear_regression():
    """Bayesian linear regression fitted with KLqp. The signature was given the random variable itself,
    whose .name is a name scope; the tensor meant is its .value(). Every run draws a new sample."""
    features = 2 * rand(40, 10)
    targets = features.dot(0.5 * rand(10)) + 0.01 * rand(40)
    X = tf.placeholder(tf.float32, [None, 10])
    w = Normal(loc=tf.zeros(10), scale=tf.ones(10))
    b = Normal(loc=tf.zeros(1), scale=tf.ones(1))
    y = Normal(loc=ed.dot(X, w) + b, scale=tf.ones(1))
    qw, qb = posterior("qw", [10]), posterior("qb", [1])
    ed.KLqp({w: qw, b: qb}, data={X: features, y: targets}).run(n_samples=5, n_iter=250, n_print=0)
    y_post = ed.copy(y, {w: qw, b: qb})
    export({"X": X}, {"y": y_post})

    x = np.vstack([np.arange(1, 11), rand(10)]).astype("float32")
    w_loc, w_scale, b_loc, b_scale = ed.get_session().run([qw.loc, qw.scale, qb.loc, qb.scale])
    mean = x.dot(w_loc) + b_loc
    stddev = np.sqrt((x**2).dot(w_scale**2) + b_scale**2 + 1)
    sample = draws(y_post.value(), {X: x})
    assert np.allclose(sample.mean(0), mean, atol=0.1) and np.allclose(sample.std(0), stddev, rtol=0.03)
    facts = dict(
        name_in_signature=y_post.name,
        loc_tensor=y_post.loc.name,
        scale_tensor=y_post.scale.name,
        qw_loc=plain(w_loc),
        qw_scale=plain(w_scale),
        qb_loc=plain(b_loc),
        qb_scale=plain(b_scale),
    )
    return call(
        {"X": dense(x, X)},
        {"y": random(y_post.value(), mean, stddev)},
        tags=["serve"],
        signature="serving_default",
        facts=facts,
    )


@case("saved_model", faults=["signature output names a scope, not a tensor"])
def edward_logistic_regression():
    """The same mistake with a Bernoulli, whose draws are integers."""
    X = tf.placeholder(tf.float32, [None, 3])
    w, qw = Normal(loc=tf.zeros(3), scale=tf.ones(3)), posterior("qw", [3])
    y_post = ed.copy(Bernoulli(logits=ed.dot(X, w)), {w: qw})
    ed.get_session().run(tf.global_variables_initializer())
    export({"X": X}, {"y": y_post})
    x = rand(2, 3)
    sample = draws(y_post.value(), {X: x})
    outputs = {"y": random(y_post.value(), sample.mean(0), sample.std(0))}
    return call({"X": dense(x, X)}, outputs, tags=["serve"], signature="serving_default")


def reset():
    """Edward keeps one global session, so run this file once for each case."""
    ed.set_seed(42)


if __name__ == "__main__":
    main("../corpus", [tf, ed], reset)
