"""TensorFlow 1 SavedModels, checkpoints and frozen graphs, healthy and broken.
Needs Python 3.7, tensorflow==1.15.5, numpy==1.18.5, protobuf==3.20.3."""

import os

import numpy as np
import tensorflow as tf
from corpus import call, case, dense, main, rand, run, write

SERVE = dict(tags=["serve"], signature="serving_default")


def start():
    sess = tf.Session(config=tf.ConfigProto(device_count={"CPU": 2}, allow_soft_placement=True))
    sess.run([tf.global_variables_initializer(), tf.tables_initializer()])
    return sess


def save(sess, inputs, outputs, tags=("serve",), key="serving_default", **options):
    signature = tf.saved_model.predict_signature_def(inputs, outputs)
    builder = tf.saved_model.Builder("model")
    builder.add_meta_graph_and_variables(
        sess, list(tags), {key: signature}, tf.get_collection(tf.GraphKeys.ASSET_FILEPATHS), **options
    )
    builder.save()


def export(inputs, outputs, fixed=None, tags=("serve",), key="serving_default", binary=False, **options):
    """Saves the default graph and returns its golden call."""
    sess = start()
    save(sess, {k: t for k, (t, _) in inputs.items()}, outputs, tags, key, **options)
    return run(sess, inputs, outputs, fixed, binary, tags=list(tags), signature=key)


def freeze(sess, outputs, name, as_text=False):
    graph = tf.graph_util.convert_variables_to_constants(
        sess, sess.graph.as_graph_def(), [t.op.name for t in outputs.values()]
    )
    tf.io.write_graph(graph, "model", name, as_text=as_text)


def mlp(keep_prob=None):
    x = tf.placeholder(tf.float32, [None, 4], name="x")
    hidden = tf.layers.dense(x, 6, tf.nn.relu, name="hidden")
    if keep_prob is not None:
        hidden = tf.nn.dropout(hidden, keep_prob)
    return {"x": (x, rand(3, 4))}, {
        "probs": tf.nn.softmax(tf.layers.dense(hidden, 3, name="logits"), name="probs")
    }


def word_vectors(table):
    words = tf.placeholder(tf.string, [None], name="words")
    vectors = tf.gather(tf.get_variable("embedding", [4, 3]), table.lookup(words), name="vectors")
    return {"words": (words, ["cat", "yak", "eel"])}, {"vectors": vectors}


@case(
    "checkpoint",
    "model",
    ["training checkpoint, no signature", "keep_prob must be fed", "training ops left in"],
)
def checkpoint_training():
    """A training folder with two checkpoints (the later one counts): Adam, labels, keep_prob, accuracy,
    summaries.
    """
    keep_prob = tf.placeholder(tf.float32, name="keep_prob")
    inputs, outputs = mlp(keep_prob)
    labels = tf.placeholder(tf.int64, [None], name="labels")
    loss = tf.losses.sparse_softmax_cross_entropy(labels, outputs["probs"].op.inputs[0])
    tf.reduce_mean(tf.cast(tf.equal(tf.argmax(outputs["probs"], 1), labels), tf.float32), name="accuracy")
    tf.summary.scalar("loss", loss)
    train = tf.train.AdamOptimizer(0.05).minimize(loss, tf.train.get_or_create_global_step())
    sess, saver = start(), tf.train.Saver(save_relative_paths=True)
    os.mkdir("model")
    for step in range(1, 11):
        sess.run(train, {inputs["x"][0]: rand(8, 4), labels: np.arange(8) % 3, keep_prob: 0.5})
        if step % 5 == 0:
            saver.save(sess, "model/model.ckpt", step)
    return run(sess, inputs, outputs, {"keep_prob": (keep_prob, 1.0)})


@case("frozen_graph", "model/frozen_graph.pb", ["frozen graph, no signature"])
def frozen_pb():
    """A frozen convolutional classifier with two outputs."""
    image = tf.placeholder(tf.float32, [None, 6, 6, 1], name="image")
    x = tf.layers.max_pooling2d(tf.layers.conv2d(image, 3, 3, activation=tf.nn.relu), 2, 2)
    logits = tf.layers.dense(tf.layers.flatten(x), 4)
    outputs = {"scores": tf.nn.softmax(logits, name="scores"), "label": tf.argmax(logits, 1, name="label")}
    sess = start()
    freeze(sess, outputs, "frozen_graph.pb")
    return run(sess, {"image": (image, rand(2, 6, 6, 1))}, outputs)


@case("frozen_graph_text", "model/graph.pbtxt", ["frozen graph, no signature"])
def frozen_pbtxt():
    """A frozen graph in protobuf text format."""
    inputs, outputs = mlp()
    sess = start()
    freeze(sess, outputs, "graph.pbtxt", as_text=True)
    return run(sess, inputs, outputs)


@case(
    "frozen_graph",
    "model/frozen.pb",
    ["frozen graph, no signature", "is_training must be fed", "batch norm updates assign to constants"],
)
def frozen_batchnorm_updates():
    """Frozen with in-place batch norm updates: RefSwitch and AssignSub now read constants, so no release
    imports it.
    """
    x = tf.placeholder(tf.float32, [None, 4], name="x")
    training = tf.placeholder(tf.bool, [], name="is_training")
    hidden = tf.contrib.layers.batch_norm(
        tf.layers.dense(x, 5), 0.5, is_training=training, updates_collections=None, fused=False
    )
    outputs = {"embedding": tf.nn.l2_normalize(hidden, 1, name="embedding")}
    sess = start()
    for _ in range(5):
        sess.run(outputs, {x: rand(8, 4) + 1, training: True})
    freeze(sess, outputs, "frozen.pb")
    return run(sess, {"x": (x, rand(2, 4))}, outputs, {"is_training": (training, False)})


@case("saved_model", faults=["no serve tag"])
def tag_train_only():
    """The only MetaGraph is tagged 'train'."""
    return export(*mlp(), tags=["train"])


@case("saved_model", faults=["no serve tag"])
def tag_wrong_case():
    """Tagged with the string 'SERVING', the constant's name, in place of its value 'serve'."""
    return export(*mlp(), tags=["SERVING"])


@case("saved_model", faults=["no serving_default signature"])
def signature_other_name():
    """The only signature is called 'predict_images'."""
    return export(*mlp(), key="predict_images")


@case("saved_model", faults=["signature omits a required placeholder", "keep_prob must be fed"])
def signature_omits_placeholder():
    """The output depends on a dropout placeholder that the signature does not list."""
    keep_prob = tf.placeholder(tf.float32, name="keep_prob")
    return export(*mlp(keep_prob), fixed={"keep_prob": (keep_prob, 1.0)})


@case("saved_model", faults=["nodes pinned to a GPU"])
def gpu_pinned():
    """Built under tf.device('/gpu:0') and saved without clear_devices."""
    with tf.device("/gpu:0"):
        inputs, outputs = mlp()
    return export(inputs, outputs, clear_devices=False)


@case("saved_model", faults=["NCHW ops need a GPU"])
def nchw_conv():
    """Conv2D, BiasAdd, FusedBatchNorm and MaxPool in NCHW. The era's CPU kernels cannot run these,
    so the golden output comes from an NHWC twin with the same weights, built after saving."""
    image = tf.placeholder(tf.float32, [None, 2, 6, 8], name="image")
    kernel, head = tf.Variable(rand(3, 3, 2, 4), name="kernel"), tf.Variable(rand(48, 3), name="head")
    bias, scale, offset, mean, variance = [tf.Variable(abs(rand(4)) + 0.5) for _ in range(5)]

    def features(x, layout):
        x = tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME", data_format=layout), bias, layout)
        x = tf.nn.fused_batch_norm(x, scale, offset, mean, variance, data_format=layout, is_training=False)[0]
        return tf.nn.max_pool2d(tf.nn.relu(x), 2, 2, "VALID", layout)

    logits = tf.matmul(tf.reshape(features(image, "NCHW"), [-1, 48]), head, name="logits")
    sess = start()
    save(sess, {"image": image}, {"logits": logits})
    twin = tf.transpose(features(tf.transpose(image, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2])
    value = rand(2, 2, 6, 8)
    got = sess.run(tf.matmul(tf.reshape(twin, [-1, 48]), head), {image: value})
    return call({"image": dense(value, image)}, {"logits": dense(got, logits)}, **SERVE)


@case("saved_model", faults=["lookup table is never initialized"])
def table_no_init():
    """Saved without a main op. The table's initializer is still in the graph."""
    keys = tf.lookup.KeyValueTensorInitializer(["cat", "dog", "eel"], [0, 1, 2])
    return export(*word_vectors(tf.lookup.StaticHashTable(keys, 3)))


@case("saved_model", faults=["variables shard missing"], repairable=False)
def missing_variables_shard():
    """One of two variables.data files was lost. The outputs are those of the intact model."""
    x = tf.placeholder(tf.float32, [None, 4], name="x")
    with tf.device("/cpu:0"):
        hidden = tf.layers.dense(x, 5, tf.tanh, name="first")
    with tf.device("/cpu:1"):
        y = tf.layers.dense(hidden, 2, name="second")
    golden = export({"x": (x, rand(2, 4))}, {"y": y}, clear_devices=True)
    lost = "variables/variables.data-00001-of-00002"
    os.remove("model/" + lost)
    return dict(golden, facts={"missing_file": lost})


@case("saved_model", faults=["asset file missing"], repairable=False)
def missing_asset():
    """The vocabulary file was lost, and the assets folder with it. The outputs are those of the
    intact model.
    """
    write("vocab.txt", "cat\ndog\neel\n")
    table = tf.contrib.lookup.index_table_from_file("vocab.txt", default_value=3)
    golden = export(*word_vectors(table), main_op=tf.tables_initializer())
    tf.io.gfile.rmtree("model/assets")
    return dict(golden, facts={"missing_file": "assets/vocab.txt"})


@case("saved_model", faults=["py_func body is not saved"], repairable=False)
def py_func():
    """The output passes through tf.py_func. The file holds only a token, not the Python function."""
    inputs, outputs = mlp()
    return export(inputs, {"sorted": tf.py_func(np.sort, [outputs["probs"]], tf.float32, name="sorted")})


@case("saved_model", faults=["contrib op that TensorFlow 2 lacks"], repairable=False)
def contrib_op():
    """The output needs Resampler from tf.contrib. Only a reimplementation (bilinear sampling) could
    run it.
    """
    image = tf.placeholder(tf.float32, [None, 4, 4, 1], name="image")
    points = tf.placeholder(tf.float32, [None, 3, 2], name="points")
    sampled = tf.contrib.resampler.resampler(tf.layers.conv2d(image, 2, 1), points)
    golden = export(
        {"image": (image, rand(1, 4, 4, 1)), "points": (points, abs(rand(1, 3, 2)))}, {"sampled": sampled}
    )
    return dict(golden, facts={"missing_op": "Resampler"})


@case("saved_model")
def dynamic_rnn():
    """An LSTM under dynamic_rnn with sequence lengths, and a tf.while_loop: Switch/Merge control flow."""
    tokens = tf.placeholder(tf.int32, [None, None], name="tokens")
    lengths = tf.placeholder(tf.int32, [None], name="lengths")
    x = tf.gather(tf.get_variable("embedding", [7, 3]), tokens)
    steps, state = tf.nn.dynamic_rnn(tf.nn.rnn_cell.LSTMCell(4), x, lengths, dtype=tf.float32)
    _, grown = tf.while_loop(
        lambda i, h: i < tf.reduce_max(lengths), lambda i, h: (i + 1, 1.5 * h), (0, state.h)
    )
    return export(
        {"tokens": (tokens, [[1, 4, 2, 6], [3, 5, 0, 0]]), "lengths": (lengths, [4, 2])},
        {"steps": steps, "grown": grown},
    )


@case("saved_model")
def sparse_input():
    """The signature's input is a SparseTensor (coo_sparse encoding)."""
    bag = tf.sparse_placeholder(tf.float32, name="bag")
    y = tf.sparse.sparse_dense_matmul(bag, tf.get_variable("weights", [10, 2]))
    sess = start()
    save(sess, {"bag": bag}, {"y": y})
    parts = dict(indices=[[0, 1], [0, 7], [1, 3]], values=[1.0, 2.0, -0.5], dense_shape=[2, 10])
    entry = dict(
        kind="sparse",
        tensor=None,
        dtype="float32",
        shape=[2, 10],
        value=parts,
        component_tensors={k: getattr(bag, k).name for k in parts},
    )
    return call({"bag": entry}, {"y": dense(sess.run(y, {bag: tf.SparseTensorValue(**parts)}), y)}, **SERVE)


@case("saved_model")
def jpeg_bytes():
    """Takes a batch of JPEG files as strings and decodes them under map_fn."""
    with tf.Graph().as_default(), tf.Session() as sess:
        files = [
            sess.run(tf.io.encode_jpeg(np.random.randint(256, size=(n, 12, 3), dtype="uint8")))
            for n in (8, 16)
        ]
    jpegs = tf.placeholder(tf.string, [None], name="image_bytes")
    images = tf.map_fn(lambda f: tf.image.resize(tf.io.decode_jpeg(f, 3), [4, 4]) / 255, jpegs, tf.float32)
    scores = tf.layers.dense(tf.layers.flatten(images), 3, tf.nn.softmax)
    return export({"image_bytes": (jpegs, files)}, {"scores": scores}, binary=True)


@case("saved_model")
def counter_ref_variable():
    """Stateful: each call adds to a ref variable, saved at 10. Make the calls in order on one
    loaded model.
    """
    step = tf.placeholder(tf.int64, [], name="step")
    total = tf.identity(tf.assign_add(tf.Variable(np.int64(10), name="count"), step), name="total")
    sess = start()
    save(sess, {"step": step}, {"total": total})
    return [run(sess, {"step": (step, n)}, {"total": total}, **SERVE) for n in (1, 1, 5)]


def reset():
    tf.reset_default_graph()
    tf.set_random_seed(np.random.randint(1000))


if __name__ == "__main__":
    main("../corpus", [tf], reset)
