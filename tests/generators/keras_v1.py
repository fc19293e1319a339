"""Keras 1 files.

Needs Python 2.7, keras==1.2.2 or 1.0.5, h5py==2.10.0, and tensorflow==0.12.1 or theano==0.9.0.

KERAS_BACKEND=tensorflow python keras_v1.py keras1.2-tensorflow
KERAS_BACKEND=theano python keras_v1.py keras1.2-theano
KERAS_BACKEND=theano python keras_v1.py keras1.0-theano early branches
"""

import keras
import keras_fixtures
from keras import backend as K
from keras import layers as L
from keras.models import Model, Sequential
from keras_fixtures import case, rand, tokens, write

THEANO = K._BACKEND == "theano"
ORDER = "th" if THEANO else "tf"
K.set_image_dim_ordering(ORDER)


def image(rows, columns, channels):
    return (channels, rows, columns) if THEANO else (rows, columns, channels)


@case()
def images():
    x = L.Input(image(6, 7, 2), name="image")
    other = "tf" if THEANO else "th"
    norm = L.BatchNormalization(axis=1 if THEANO else -1)(
        L.Convolution2D(3, 3, 2, activation="hard_sigmoid")(x)
    )
    ends = [
        L.Dense(2, activation="softmax")(L.Flatten()(L.MaxPooling2D()(norm))),
        L.Convolution2D(2, 3, 3, border_mode="same", subsample=(2, 2))(x),
        L.Convolution2D(2, 2, 4, border_mode="same", bias=False)(x),
        L.Convolution2D(2, 2, 2, dim_ordering=other)(x),
        L.AtrousConvolution2D(2, 2, 2, atrous_rate=(2, 2))(x),
        L.MaxPooling2D((3, 3), (2, 2), "same")(x),
        L.AveragePooling2D((2, 2), (2, 2), "same")(x),
        L.Cropping2D(((1, 2), (2, 1)))(L.UpSampling2D((1, 2))(L.ZeroPadding2D((1, 0, 0, 2))(x))),
        L.GlobalAveragePooling2D()(L.PReLU(shared_axes=[2])(L.LeakyReLU(0.1)(L.SpatialDropout2D(0.5)(x)))),
        L.Deconvolution2D(1, 3, 3, (2,) + image(12, 14, 1), border_mode="same", subsample=(2, 2))(x),
        L.Deconvolution2D(2, 2, 3, (2,) + image(7, 9, 2))(x),
        L.LocallyConnected2D(2, 5, 5)(x),
        L.BatchNormalization(mode=2, axis=1)(x),
    ]
    if not THEANO:
        ends.append(L.SeparableConvolution2D(4, 3, 3, depth_multiplier=2)(x))
    return Model(x, ends), rand(2, *image(6, 7, 2))


@case()
def sequences():
    words = L.Input((5,), dtype="int32", name="words")
    series = L.Input((5, 3), name="series")
    masked = L.Embedding(5, 3, mask_zero=True, dropout=0.2)(words)
    flat = L.Flatten()(series)
    inner = Sequential([L.GRU(2, input_shape=(5, 3)), L.BatchNormalization(), L.Dense(2)], name="inner")
    ends = [
        L.LSTM(3)(masked),
        L.LSTM(2, consume_less="gpu", go_backwards=True)(series),
        L.GRU(3, return_sequences=True)(masked),
        L.SimpleRNN(2)(series),
        L.Bidirectional(L.LSTM(2, return_sequences=True))(masked),
        L.MaxPooling1D(2)(L.Convolution1D(2, 2, border_mode="same", activation="relu")(series)),
        L.TimeDistributed(L.Dense(2))(series),
        L.TimeDistributedDense(2)(series),
        L.Highway(activation="tanh")(flat),
        L.MaxoutDense(2, 3)(flat),
        L.SReLU()(flat),
        L.ParametricSoftplus()(L.ELU(0.7)(flat)),
        L.BatchNormalization(mode=1)(flat),
        inner(series),
        L.Lambda(lambda t: K.max(t, axis=1) / 2, output_shape=lambda s: (s[0], s[2]))(series),
    ]
    return Model([words, series], ends), [tokens(), rand(2, 5, 3)]


@case()
def merges():
    a, b = L.Input((3,), name="a"), L.Input((3,), name="b")
    ends = [L.merge([a, b], mode=mode) for mode in ("sum", "mul", "ave", "max", "concat", "dot", "cos")]
    ends.append(L.merge([a, b], mode=lambda t: K.abs(t[0] - t[1]), output_shape=lambda s: s[0]))
    rows = [L.RepeatVector(n)(t) for n, t in ((2, a), (4, b))]
    ends.append(L.Dense(2)(L.Flatten()(L.merge(rows, mode="dot", dot_axes=(2, 2)))))
    return Model([a, b], ends), [rand(2, 3), rand(2, 3)]


@case(keras.__version__ < "1.1")
def early():
    """Keras 1.0 had other layouts and statistics, and no model.save()."""
    model = Sequential([L.Lambda(lambda t: t * 2, input_shape=(5, 3)), L.Convolution1D(3, 2), L.LSTM(3)])
    model.add(L.BatchNormalization())
    model.add(L.Dense(2))
    model.build()

    def save(model):
        model.save_weights("weights.h5")
        write("model.json", model.to_json())

    return model, rand(2, 5, 3), save


@case()
def branches():
    """A Sequential that starts by merging two others, as weights beside YAML."""
    left = Sequential([L.Embedding(5, 3, input_length=5), L.LSTM(2)])
    right = Sequential([L.Dense(2, input_dim=3), L.LeakyReLU(0.25), L.Dropout(0.5)])
    model = Sequential([L.Merge([left, right], mode="concat"), L.Dense(2, activation="sigmoid")])
    model.build()

    def save(model):
        model.save_weights("weights.h5")
        write("model.yaml", model.to_yaml())

    return model, [tokens(), rand(2, 3)], save


if __name__ == "__main__":
    keras_fixtures.main(keras, [keras, __import__(K._BACKEND)], getattr(K, "reset_uids", lambda: None))
