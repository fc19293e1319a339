"""Keras under Python 2.
Needs Python 2.7, tensorflow==1.5.0, keras==2.1.2, h5py==2.10.0, protobuf==3.17.3."""

import os

import keras
import tensorflow as tf
from corpus import case, main, predict, rand
from keras import layers as L


@case("keras_h5", "model/model.h5", ["Lambda layer holds Python 2.7 bytecode"])
def keras21_lambda_py27():
    """A Sequential steering-angle network whose first layer is lambda x: x / 127.5 - 1."""
    model = keras.models.Sequential(
        [
            L.Lambda(lambda x: x / 127.5 - 1.0, input_shape=(6, 8, 3), name="normalize"),
            L.Cropping2D(((1, 1), (0, 0))),
            L.Conv2D(3, 3, activation="elu"),
            L.Flatten(),
            L.Dense(1, name="angle"),
        ]
    )
    model.compile("adam", "mse")
    model.train_on_batch(abs(rand(4, 6, 8, 3)) * 60, rand(4, 1))
    os.mkdir("model")
    model.save("model/model.h5")
    return predict(model.model, [(abs(rand(2, 6, 8, 3)) * 60).round()])


if __name__ == "__main__":
    main("../corpus", [tf, keras], keras.backend.clear_session)
