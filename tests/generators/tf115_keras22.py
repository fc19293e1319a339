"""Standalone Keras 2.2 HDF5 files.
Needs Python 3.7, tensorflow==1.15.5, keras==2.2.4, h5py==2.10.0, numpy==1.18.5, protobuf==3.20.3."""

import os

import keras
import numpy as np
import tensorflow as tf
from corpus import case, main, predict, rand
from keras import backend as K
from keras import layers as L


def save(model):
    os.mkdir("model")
    model.save("model/model.h5")


@case("keras_h5", "model/model.h5")
def keras22_lstm():
    """Masked embedding, bidirectional LSTM and GRU with the era's defaults (hard_sigmoid gates,
    reset_after=False).
    """
    model = keras.Sequential(
        [
            L.Embedding(
                9,
                4,
                embeddings_initializer=keras.initializers.RandomNormal(stddev=2),
                mask_zero=True,
                input_length=5,
                name="tokens",
            ),
            L.Bidirectional(L.LSTM(3, return_sequences=True)),
            L.GRU(3),
            L.Dense(2, activation="softmax", name="sentiment"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    model.train_on_batch(np.random.randint(9, size=(4, 5)), np.array([0, 1, 1, 0]))
    save(model)
    return predict(model, [np.array([[3, 8, 1, 0, 0], [2, 2, 7, 5, 4]], "float32")])


@case("keras_h5", "model/model.h5", ["Lambda layers hold Python 3.7 bytecode"])
def keras22_lambda():
    """Three Lambdas: a slice, a function with `arguments`, and a K call with an output_shape function."""

    def rescale(t, factor):
        return t * factor + 1

    x = L.Input((4, 3), name="series")
    y = L.Lambda(lambda t: t[:, 1:, :2])(x)
    y = L.Lambda(rescale, arguments={"factor": 0.25})(L.Dense(5, activation="tanh")(y))
    y = L.Lambda(
        lambda t: K.l2_normalize(K.mean(t, axis=1), axis=-1),
        output_shape=lambda s: (s[0], s[2]),
        name="embedding",
    )(y)
    model = keras.Model(x, y)
    save(model)
    return predict(model, [rand(2, 4, 3)])


if __name__ == "__main__":
    main("../corpus", [tf, keras], K.clear_session)
