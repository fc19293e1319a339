"""A small model with the kinds of signature that a bundle has to deal with."""

import numpy as np

LABELS = ("low", "middle", "high")
WORDS = 10


def save_model(tf, folder, keys=("serving_default", "regress", "noise")):
    from tensorflow.core.protobuf import saved_model_pb2

    random = np.random.default_rng(0)
    module = tf.Module()
    module.table = tf.Variable(random.normal(size=(WORDS, 4)).astype(np.float32))
    module.kernel = tf.Variable(random.normal(size=(4, 3)).astype(np.float32))
    module.extra = tf.Variable(random.normal(size=(2, 3)).astype(np.float32))

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int64), tf.TensorSpec([None, 2])])
    def predict(ids, x):
        logits = tf.reduce_sum(tf.gather(module.table, ids), 1) @ module.kernel + x @ module.extra
        return {"scores": tf.nn.softmax(logits), "top": tf.argmax(logits, 1)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def regress(inputs):
        features = {
            "x": tf.io.FixedLenFeature([2], tf.float32),
            "n": tf.io.FixedLenFeature([1], tf.int64, [3]),
        }
        parsed = tf.io.parse_example(inputs, features)
        return {"outputs": parsed["x"] @ module.extra[:, :1] + tf.cast(parsed["n"], tf.float32)}

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def noise(x):
        return {"y": x + tf.random.normal(tf.shape(x))}

    functions = {"serving_default": predict, "regress": regress, "noise": noise}
    tf.saved_model.save(module, str(folder), {key: functions[key] for key in keys})
    stored = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    if "regress" in keys:  # TensorFlow 2 writes only signatures for Predict
        stored.meta_graphs[0].signature_def["regress"].method_name = "tensorflow/serving/regress"
    (folder / "saved_model.pb").write_bytes(stored.SerializeToString())
    (folder / "labels.txt").write_text("\n".join(LABELS))
    return folder
