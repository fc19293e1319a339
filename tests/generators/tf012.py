"""SessionBundle exports, the format that came before SavedModel.
Needs Python 3.6, tensorflow==0.12.1, numpy==1.16.6, protobuf==3.6.1."""

import os

import tensorflow as tf
from corpus import case, main, rand, run, serialized, write
from tensorflow.contrib.session_bundle import exporter

OLD = ["SessionBundle format"]
V1, V2 = tf.train.SaverDef.V1, tf.train.SaverDef.V2


def affine(x, width, name):
    with tf.name_scope(name):
        w = tf.Variable(rand(int(x.get_shape()[1]), width), name="weights")
        return tf.matmul(x, w) + tf.Variable(rand(width), name="biases")


def export(step=1, version=V1, sharded=True, **options):
    sess = tf.Session(config=tf.ConfigProto(device_count={"CPU": 3}, allow_soft_placement=True))
    sess.run(tf.global_variables_initializer())
    bundle = exporter.Exporter(tf.train.Saver(sharded=sharded, write_version=version))
    bundle.init(sess.graph.as_graph_def(), **options)
    bundle.export("model", tf.constant(step), sess)
    sess.run(tf.initialize_all_tables())
    return sess


def named(inputs, outputs):
    return {"inputs": exporter.generic_signature(inputs), "outputs": exporter.generic_signature(outputs)}


@case("session_bundle", "model/00000123", OLD)
def bundle_regression():
    """Default regression signature on a float tensor; unsharded V1 checkpoint (one file, `export`)."""
    x = tf.placeholder(tf.float32, [None, 3], name="x")
    y = tf.identity(affine(x, 1, "linear"), name="y")
    sess = export(123, sharded=False, default_graph_signature=exporter.regression_signature(x, y))
    return run(
        sess, {"inputs": (x, rand(2, 3))}, {"outputs": y}, signature="serving_default", method="regress"
    )


@case("session_bundle", "model/00000001", OLD)
def bundle_classification():
    """Default classification signature: tf.Example in, top-2 class names and scores out; V1 checkpoint."""
    records = tf.placeholder(tf.string, [None], name="tf_example")
    x = tf.parse_example(records, {"petals": tf.FixedLenFeature([4], tf.float32)})["petals"]
    scores, best = tf.nn.top_k(tf.nn.softmax(affine(x, 3, "logits")), 2)
    classes = tf.gather(tf.constant(["rose", "tulip", "daisy"]), best)
    sess = export(default_graph_signature=exporter.classification_signature(records, classes, scores))
    examples = [{"petals": [0.5, -1.0, 0.25, 1.0]}, {"petals": [-1.5, 0.75, 1.0, 0.0]}]
    return run(
        sess,
        {"inputs": (records, serialized(tf, examples))},
        {"classes": classes, "scores": scores},
        binary=True,
        examples=examples,
        signature="serving_default",
        method="classify",
    )


@case("session_bundle", "model/00000001", OLD)
def bundle_named_generic():
    """No default signature; named generic signatures "inputs" and "outputs"; V1 checkpoint."""
    images = tf.placeholder(tf.float32, [None, 6], name="images")
    gain = tf.placeholder(tf.float32, [None, 1], name="gain")
    hidden = tf.nn.relu(affine(tf.concat(1, [images, gain]), 5, "hidden"))
    outputs = {"scores": tf.nn.softmax(affine(hidden, 3, "out")), "features": hidden}
    sess = export(named_graph_signatures=named({"images": images, "gain": gain}, outputs))
    return run(
        sess,
        {"images": (images, rand(2, 6)), "gain": (gain, rand(2, 1))},
        outputs,
        signature="serving_default",
    )


@case("session_bundle", "model/00000007", OLD + ["signature does not tell inputs from outputs"])
def bundle_generic_bindings():
    """One generic signature, "generic_bindings", that lists inputs and outputs together."""
    query = tf.placeholder(tf.float32, [None, 4], name="q")
    code = tf.tanh(affine(query, 2, "encoder"))
    error = tf.reduce_sum(tf.square(tf.sub(affine(code, 4, "decoder"), query)), 1)
    bindings = exporter.generic_signature({"query": query, "code": code, "error": error})
    sess = export(7, named_graph_signatures={"generic_bindings": bindings})
    return run(sess, {"query": (query, rand(3, 4))}, {"code": code, "error": error})


@case("session_bundle", "model/00000001", OLD)
def bundle_assets_table():
    """A lookup table that the init op fills from an asset file; V1 checkpoint."""
    write("words.txt", "red\ngreen\nblue\n")
    lookup = tf.contrib.lookup
    filename = tf.constant("words.txt", name="words_file")
    table = lookup.HashTable(lookup.TextFileIdTableInitializer(filename), 3)
    words = tf.placeholder(tf.string, [None], name="words")
    ids = table.lookup(words)
    outputs = {"ids": ids, "vectors": tf.gather(tf.Variable(rand(4, 3), name="embedding"), ids)}
    sess = export(
        named_graph_signatures=named({"words": words}, outputs),
        init_op=tf.group(tf.initialize_all_tables(), name="init_op"),
        assets_collection=[filename],
    )
    return run(sess, {"words": (words, ["blue", "mauve", "red"])}, outputs, signature="serving_default")


@case("session_bundle", "model/00000050", OLD + ["nodes pinned to a second CPU device"])
def bundle_sharded_v1():
    """V1 checkpoint in three shards, with a partitioned variable whose slices lie in two of them."""
    ids = tf.placeholder(tf.int32, [None], name="ids")
    devices = iter(["/cpu:0", "/cpu:1"])
    current = ["/cpu:0"]

    def place(op):
        if op.type == "Variable":
            current[0] = next(devices)
        return current[0]

    with tf.device(place):
        parts = tf.create_partitioned_variables([6, 3], [2, 1], tf.constant(rand(6, 3)), name="embedding")
    y = affine(tf.gather(tf.concat(0, parts), ids), 2, "head")
    sess = export(50, named_graph_signatures=named({"ids": ids}, {"y": y}))
    return run(sess, {"ids": (ids, [0, 5, 3])}, {"y": y}, signature="serving_default")


@case("session_bundle", "model/00000002", OLD)
def bundle_v2_checkpoint():
    """V2 checkpoint (export.index, export.data-*); a default regression and a named classification
    signature.
    """
    x = tf.placeholder(tf.float32, [None, 3], name="x")
    y, scores = affine(x, 1, "value"), tf.nn.softmax(affine(x, 2, "kind"))
    sess = export(
        2,
        V2,
        default_graph_signature=exporter.regression_signature(x, y),
        named_graph_signatures={"kind": exporter.classification_signature(x, scores_tensor=scores)},
    )
    inputs = {"inputs": (x, rand(2, 3))}
    return [
        run(sess, inputs, {"outputs": y}, signature="serving_default", method="regress"),
        run(sess, inputs, {"scores": scores}, signature="kind", method="classify"),
    ]


@case("checkpoint", "model/model.ckpt-10", ["training checkpoint, no signature", "V1 checkpoint"])
def checkpoint_v1_rnn():
    """A 2016 training checkpoint (V1 file and .meta): dynamic_rnn on the old TensorArray ops, summaries,
    Adagrad.
    """
    x = tf.placeholder(tf.float32, [None, 5, 2], name="sequence")
    target = tf.placeholder(tf.float32, [None, 1], name="target")
    _, state = tf.nn.dynamic_rnn(tf.nn.rnn_cell.GRUCell(4), x, dtype=tf.float32)
    y = tf.identity(affine(state, 1, "head"), name="forecast")
    loss = tf.reduce_mean(tf.square(y - target), name="loss")
    tf.scalar_summary("loss", loss)
    train = tf.train.AdagradOptimizer(0.1).minimize(loss)
    sess = tf.Session()
    sess.run(tf.global_variables_initializer())
    for _ in range(10):
        sess.run(train, {x: rand(8, 5, 2), target: rand(8, 1)})
    os.mkdir("model")
    tf.train.Saver(write_version=V1).save(sess, "model/model.ckpt", global_step=10)
    return run(sess, {"sequence": (x, rand(2, 5, 2))}, {"forecast": y})


def reset():
    tf.reset_default_graph()
    tf.set_random_seed(1)


if __name__ == "__main__":
    main("../corpus", [tf], reset)
