"""Training graphs of the kinds that people leave behind, for signature inference.
Needs Python 3.7, tensorflow==1.15.5, tensorflow-hub==0.7.0, keras==2.2.4, protobuf==3.20.3."""

import os

import numpy as np
import tensorflow as tf
from corpus import case, main, rand, run
from tf115 import export, freeze, reset, start

BARE = ["training checkpoint, no signature"]


def dense(x, width, activation=None, **options):
    return tf.layers.dense(x, width, activation, bias_initializer=tf.random_normal_initializer(), **options)


def checkpoint(loss, meta=True):
    tf.train.GradientDescentOptimizer(0.1).minimize(loss)
    sess = start()
    os.mkdir("model")
    tf.train.Saver(save_relative_paths=True).save(sess, "model/model.ckpt", 3, write_meta_graph=meta)
    if not meta:
        tf.io.write_graph(sess.graph, "model", "graph.pbtxt")
    return sess


@case("checkpoint", faults=BARE + ["a drop rate must be fed", "no node has a name"])
def checkpoint_drop_rate():
    """The first MNIST tutorial: a hand-written cross-entropy, accuracy, and no names at all."""
    x, labels = tf.placeholder(tf.float32, [None, 4]), tf.placeholder(tf.float32, [None, 3])
    rate = tf.placeholder(tf.float32)
    tf.placeholder(tf.int32)
    hidden = tf.nn.dropout(
        tf.nn.relu(tf.matmul(x, tf.Variable(rand(4, 5))) + tf.Variable(rand(5))), rate=rate
    )
    y = tf.nn.softmax(tf.matmul(hidden, tf.Variable(rand(5, 3))) + tf.Variable(rand(3)))
    tf.reduce_mean(tf.cast(tf.equal(tf.argmax(y, 1), tf.argmax(labels, 1)), tf.float32))
    tf.summary.histogram("sparsity", tf.nn.zero_fraction(hidden))
    sess = checkpoint(-tf.reduce_sum(labels * tf.log(tf.clip_by_value(y, 1e-10, 1.0))))
    return run(sess, {"x": (x, rand(3, 4))}, {"y": y}, {"rate": (rate, 0.0)})


@case("checkpoint", faults=BARE + ["a flag that is true for inference must be fed", "misleading names"])
def checkpoint_inverted_flag():
    """`mode` is true for inference, and the placeholder called `dropout` is the share to keep."""
    x, y = tf.placeholder(tf.float32, [None, 4], "x"), tf.placeholder(tf.float32, [None, 1], "price")
    mode, keep = tf.placeholder(tf.bool, [], "mode"), tf.placeholder(tf.float32, [], "dropout")
    hidden = tf.layers.batch_normalization(dense(x, 5), training=tf.logical_not(mode))
    estimate = tf.exp(dense(tf.nn.dropout(hidden, keep), 1))
    sess = checkpoint(tf.reduce_mean(tf.squared_difference(estimate, y)))
    return run(
        sess, {"x": (x, rand(3, 4))}, {"estimate": estimate}, {"mode": (mode, True), "keep": (keep, 1.0)}
    )


@case("checkpoint", faults=BARE + ["reads from a queue"])
def checkpoint_queue():
    """A training graph that batches its examples through queues."""
    row, label = tf.train.slice_input_producer([rand(20, 4), np.arange(20) % 3])
    x, labels = tf.train.shuffle_batch([row, label], 4, 16, 8)
    logits = dense(dense(x, 5, tf.nn.relu), 3)
    probs = tf.nn.softmax(logits)
    sess = checkpoint(tf.losses.sparse_softmax_cross_entropy(labels, logits))
    golden = run(sess, {"input": (x, rand(4, 4))}, {"probs": probs})
    golden["inputs"]["input"]["tensor"] = None
    return golden


@case("checkpoint", faults=BARE + ["reads from a dataset", "the graph is text, with no .meta"])
def checkpoint_dataset_pbtxt():
    """An initializable iterator over placeholders, with only graph.pbtxt beside the weights."""
    rows, targets = tf.placeholder(tf.float32, [None, 4]), tf.placeholder(tf.float32, [None, 1])
    dataset = tf.data.Dataset.from_tensor_slices((rows, targets)).batch(4)
    x, labels = dataset.make_initializable_iterator().get_next()
    logit = dense(x, 1)
    probability = tf.sigmoid(logit)
    loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logit))
    golden = run(checkpoint(loss, meta=False), {"input": (x, rand(3, 4))}, {"probability": probability})
    golden["inputs"]["input"]["tensor"] = None
    return golden


@case("checkpoint", faults=BARE)
def checkpoint_autoencoder():
    """No labels: the loss compares the output with the input, and adds weight decay."""
    x = tf.placeholder(tf.float32, [None, 4], "x")
    rebuilt = dense(dense(x, 2, tf.tanh), 4, tf.sigmoid)
    decay = tf.add_n([tf.nn.l2_loss(weight) for weight in tf.trainable_variables()])
    sess = checkpoint(tf.reduce_mean(tf.pow(x - rebuilt, 2)) + 0.01 * decay)
    return run(sess, {"x": (x, rand(3, 4))}, {"rebuilt": rebuilt})


@case("checkpoint", faults=BARE + ["keep_prob must be fed"])
def checkpoint_text_classifier():
    """Token ids and lengths into a GRU, with named scores and predictions and a masked loss."""
    tokens, lengths = (
        tf.placeholder(tf.int32, [None, None], "tokens"),
        tf.placeholder(tf.int32, [None], "lengths"),
    )
    labels, weights = (
        tf.placeholder(tf.float32, [None, 2], "input_y"),
        tf.placeholder(tf.float32, [None], "w"),
    )
    keep = tf.placeholder(tf.float32, name="dropout_keep_prob")
    cell = tf.nn.rnn_cell.DropoutWrapper(tf.nn.rnn_cell.GRUCell(2), output_keep_prob=keep)
    embedded = tf.nn.embedding_lookup(tf.Variable(rand(7, 3)), tokens)
    state = tf.nn.dropout(tf.nn.dynamic_rnn(cell, embedded, lengths, dtype=tf.float32)[1], keep)
    with tf.name_scope("output"):
        scores = tf.nn.xw_plus_b(state, tf.Variable(rand(2, 2)), tf.Variable(rand(2)), name="scores")
        predictions = tf.argmax(scores, 1, name="predictions")
    with tf.name_scope("accuracy"):
        tf.reduce_mean(tf.cast(tf.equal(predictions, tf.argmax(labels, 1)), "float"), name="accuracy")
    losses = tf.nn.softmax_cross_entropy_with_logits(logits=scores, labels=labels)
    sess = checkpoint(tf.reduce_mean(losses * weights))
    inputs = {"tokens": (tokens, [[1, 4, 2], [3, 5, 0]]), "lengths": (lengths, [3, 2])}
    return run(sess, inputs, {"scores": scores, "predictions": predictions}, {"keep": (keep, 1.0)})


@case("checkpoint", faults=BARE)
def checkpoint_q_network():
    """Reinforcement learning: the loss picks one action's value, and the model gives them all."""
    state = tf.placeholder(tf.float32, [None, 4], "state")
    action, reward = tf.placeholder(tf.float32, [None, 2], "a"), tf.placeholder(tf.float32, [None], "r")
    values = dense(dense(state, 5, tf.nn.relu), 2)
    sess = checkpoint(tf.reduce_mean(tf.square(reward - tf.reduce_sum(values * action, 1))))
    return run(sess, {"state": (state, rand(3, 4))}, {"values": values})


@case("checkpoint", faults=BARE + ["keras_learning_phase has a default"])
def checkpoint_keras_session():
    """The session of a compiled Keras 2.2 classifier with two heads, saved by a Saver."""
    import keras

    x = keras.Input((4,), name="features")
    hidden = keras.layers.Dropout(0.5)(keras.layers.Dense(5, activation="relu", bias_initializer="normal")(x))
    heads = [
        keras.layers.Dense(3, activation="softmax", name="kind"),
        keras.layers.Dense(1, activation="sigmoid", name="spam"),
    ]
    model = keras.Model(x, [head(hidden) for head in heads])
    model.compile("sgd", ["categorical_crossentropy", "binary_crossentropy"], ["accuracy"])
    model.train_on_batch(rand(3, 4), [np.eye(3), np.ones((3, 1))])
    os.mkdir("model")
    sess = keras.backend.get_session()
    tf.train.Saver(save_relative_paths=True).save(sess, "model/model.ckpt")
    return run(sess, {"features": (x, rand(3, 4))}, dict(zip(model.output_names, model.outputs)))


@case("checkpoint", faults=BARE + ["the loss has no labels"])
def checkpoint_gan():
    """A generator and a discriminator, with no sampler of its own."""
    noise, real = tf.placeholder(tf.float32, [None, 2], "noise"), tf.placeholder(tf.float32, [None, 4])
    made = dense(dense(noise, 3, tf.nn.relu), 4, tf.tanh)
    of_real, of_made = (dense(x, 1, tf.sigmoid, name="judge", reuse=tf.AUTO_REUSE) for x in (real, made))
    sess = checkpoint(-tf.reduce_mean(tf.log(of_real) + tf.log(1 - of_made)))
    return run(sess, {"noise": (noise, rand(3, 2))}, {"made": made})


@case("checkpoint", faults=BARE)
def checkpoint_siamese():
    """A distance, under a contrastive loss."""
    left, right = (tf.placeholder(tf.float32, [None, 3], name) for name in ("left", "right"))
    same = tf.placeholder(tf.float32, [None])
    first, second = (dense(x, 2, name="tower", reuse=tf.AUTO_REUSE) for x in (left, right))
    distance = tf.sqrt(tf.reduce_sum(tf.square(first - second), 1))
    sess = checkpoint(tf.reduce_mean(same * distance**2 + (1 - same) * tf.maximum(1 - distance, 0) ** 2))
    return run(sess, {"left": (left, rand(2, 3)), "right": (right, rand(2, 3))}, {"distance": distance})


@case("checkpoint", faults=BARE + ["the loss reads the labels inside loops and branches"])
def checkpoint_crf_tagger():
    """A tagger with a CRF, and its decoder."""
    words, labels = (tf.placeholder(tf.int32, [None, None], name) for name in ("words", "labels"))
    lengths = tf.placeholder(tf.int32, [None], "lengths")
    logits = dense(tf.nn.embedding_lookup(tf.Variable(rand(9, 2)), words), 3)
    likelihood, transitions = tf.contrib.crf.crf_log_likelihood(logits, labels, lengths)
    tags, score = tf.contrib.crf.crf_decode(logits, transitions, lengths)
    sess = checkpoint(tf.reduce_mean(-likelihood))
    inputs = {"words": (words, [[1, 8, 3], [4, 2, 0]]), "lengths": (lengths, [3, 2])}
    return run(sess, inputs, {"tags": tags, "score": score})


@case("checkpoint", faults=BARE + ["the loss looks up weights by label"])
def checkpoint_word_vectors():
    """Embeddings, trained with a sampled loss."""
    words, context = tf.placeholder(tf.int32, [None], "words"), tf.placeholder(tf.int32, [None, 1])
    vectors = tf.nn.embedding_lookup(tf.Variable(rand(9, 3)), words)
    loss = tf.nn.nce_loss(tf.Variable(rand(9, 3)), tf.Variable(rand(9)), context, vectors, 2, 9)
    return run(checkpoint(tf.reduce_mean(loss)), {"words": (words, [1, 7])}, {"vectors": vectors})


@case("checkpoint", faults=BARE + ["reads from a queue", "a reshape spells out the batch size"])
def checkpoint_fixed_batch():
    """Trained on batches of 4, and called with 3 rows."""
    image, label = tf.train.slice_input_producer([rand(20, 2, 3), np.arange(20) % 3])
    images, labels = tf.train.batch([image, label], 4)
    layer = tf.layers.Dense(3)
    logits = layer(tf.reshape(images, [4, -1]))
    sess = checkpoint(tf.losses.sparse_softmax_cross_entropy(labels, logits))
    x = tf.placeholder(tf.float32, [None, 2, 3])
    golden = run(sess, {"input": (x, rand(3, 2, 3))}, {"logits": layer(tf.layers.flatten(x))})
    golden["inputs"]["input"]["tensor"] = None
    return golden


@case("saved_model", faults=["TF1 Hub module"])
def hub_module():
    """A module with a graph for training and one for inference, and a partitioned embedding."""
    import tensorflow_hub as hub

    def build(training):
        ids = tf.placeholder(tf.int64, [None], "ids")
        table = tf.get_variable("embedding", [7, 3], partitioner=tf.fixed_size_partitioner(2))
        vectors = tf.layers.dropout(tf.gather(tf.convert_to_tensor(table), ids), training=training)
        hub.add_signature(inputs=ids, outputs=dense(vectors, 2))

    variants = [({"train"}, {"training": True}), (set(), {"training": False})]
    module = hub.Module(hub.create_module_spec(build, variants))
    ids = tf.placeholder(tf.int64, [None])
    vectors = module(ids)
    sess = start()
    module.export("model", sess)
    golden = run(sess, {"default": (ids, [0, 6, 3])}, {"default": vectors})
    golden["inputs"]["default"]["tensor"] = golden["outputs"]["default"]["tensor"] = None
    return golden


@case("saved_model", faults=["a contrib op and a py_func that no output needs"])
def unused_contrib_op():
    """Augmentation from tf.contrib and a logging py_func were left beside the model."""
    image = tf.placeholder(tf.float32, [None, 4, 4, 1], name="image")
    tf.contrib.resampler.resampler(image, tf.zeros([1, 3, 2]))
    scores = dense(tf.layers.flatten(image), 2)
    tf.py_func(np.sort, [scores], tf.float32)
    return export({"image": (image, rand(2, 4, 4, 1))}, {"scores": scores})


@case("frozen_graph", "model/frozen.pb", ["the table's initializer was cut away"], repairable=False)
def frozen_table_lost():
    """Freezing kept the lookup and dropped what fills the table."""
    words = tf.placeholder(tf.string, [None], name="words")
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["cat", "dog"], [0, 1]), 2)
    outputs = {"vectors": tf.gather(tf.Variable(rand(3, 2)), table.lookup(words), name="vectors")}
    sess = start()
    freeze(sess, outputs, "frozen.pb")
    return run(sess, {"words": (words, ["dog"])}, outputs)


if __name__ == "__main__":
    main("../corpus", [tf], reset)
