"""One Keras 2.0 image-and-query model, saved in four ways.
Needs Python 3.6, tensorflow==1.5.0, keras==2.0.9, h5py==2.10.0, numpy==1.16.6, protobuf<3.20."""

import os

import keras
import numpy as np
import tensorflow as tf
from corpus import case, main, predict, rand, run, write
from keras import backend as K
from keras import layers as L

PHASE = "keras_learning_phase must be fed"


def relations():
    """Finds the subject and the object of a (subject, predicate, object) query in an image."""
    np.random.seed(11)
    image = L.Input((8, 8, 3), name="image")
    subject_id = L.Input((1,), name="subject_id")
    predicate = L.Input((3,), name="predicate")
    object_id = L.Input((1,), name="object_id")
    x = L.Conv2D(4, 3, strides=2, padding="same")(image)
    x = L.Dropout(0.3)(L.Activation("relu")(L.BatchNormalization(momentum=0.5)(x)))
    embed = L.Embedding(5, 4, embeddings_initializer="glorot_normal")
    attend = L.Lambda(lambda t: K.sum(t[0] * t[1], axis=3, keepdims=True))
    maps = [attend([x, L.Reshape((1, 1, 4))(embed(i))]) for i in (subject_id, object_id)]
    which = L.Reshape((1, 1, 3))(predicate)
    outputs = []
    for name, own, other in [("subject", maps[0], maps[1]), ("object", maps[1], maps[0])]:
        moved = attend([L.Conv2D(3, 3, padding="same")(other), which])
        mixed = L.Lambda(lambda t: K.sigmoid(t[0] + 0.5 * t[1]))([own, moved])
        outputs.append(L.Reshape((16,), name=name)(mixed))
    model = keras.models.Model([image, subject_id, predicate, object_id], outputs)
    model.compile("sgd", "mse")

    def batch(n):
        ids = np.random.randint(5, size=(2, n, 1)).astype("float32")
        return [rand(n, 8, 8, 3), ids[0], np.eye(3, dtype="float32")[np.random.randint(3, size=n)], ids[1]]

    for _ in range(5):
        model.train_on_batch(batch(8), [(rand(8, 16) > 0).astype("float32") for _ in outputs])
    return model, batch(2)


def golden(model, values):
    return run(
        K.get_session(),
        dict(zip(model.input_names, zip(model.inputs, values))),
        dict(zip(model.output_names, model.outputs)),
        {"keras_learning_phase": (K.learning_phase(), False)},
    )


@case("frozen_graph", "model/1", ["frozen graph renamed to saved_model.pb", "no signature", PHASE])
def relations_frozen_renamed():
    """A frozen GraphDef stored as 1/saved_model.pb. It parses as a SavedModel with one empty MetaGraph."""
    model, values = relations()
    sess = K.get_session()
    frozen = tf.graph_util.convert_variables_to_constants(
        sess, sess.graph.as_graph_def(), [t.op.name for t in model.outputs]
    )
    tf.train.write_graph(frozen, "model/1", "saved_model.pb", as_text=False)
    return golden(model, values)


@case("saved_model", "model/1", ["no tags", "no signature", PHASE, "training ops left in"])
def relations_no_tags():
    """A real SavedModel of the whole training graph, built with tags=[] and no signatures."""
    model, values = relations()
    builder = tf.saved_model.builder.SavedModelBuilder("model/1")
    builder.add_meta_graph_and_variables(K.get_session(), [])
    builder.save()
    return dict(golden(model, values), tags=[])


@case("keras_h5", "model/model.h5", ["Lambda layers hold Python 3.6 bytecode"])
def relations_h5_lambda():
    """model.save() of a compiled model. The Lambda bodies are marshalled bytecode that uses the global K."""
    model, values = relations()
    os.mkdir("model")
    model.save("model/model.h5")
    return predict(model, values)


@case(
    "keras_weights_json",
    "model",
    ["weights and architecture in separate files", "Lambda layers hold Python 3.6 bytecode"],
)
def relations_weights_json():
    """save_weights() beside to_json()."""
    model, values = relations()
    os.mkdir("model")
    model.save_weights("model/weights.h5")
    write("model/architecture.json", model.to_json())
    return predict(model, values)


def reset():
    K.clear_session()
    tf.set_random_seed(1)


if __name__ == "__main__":
    main("../corpus", [tf, keras], reset)
