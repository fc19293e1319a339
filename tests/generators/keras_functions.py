"""Functions of the kinds that people put in Lambda layers, and their bytecode from any Python.

    python keras_functions.py      writes tests/keras_files/fixtures/bytecode/<version>.json.gz

Python 2.7 and 3.5+; needs no package. `x` is a (2, 4, 6) tensor, `img` a (2, 4, 4, 3) one, `pair` two like
`x`.
"""

import base64
import gzip
import json
import marshal
import sys

# Each entry defines `f`, or is an expression for it.
FUNCTIONS = """
normalise: lambda x: x / 127.5 - 1.0
centre: lambda x: (x - K.mean(x, axis=-1, keepdims=True)) / (K.std(x, axis=-1, keepdims=True) + K.epsilon())
l2: lambda x: K.l2_normalize(x, axis=-1)
scaled_l2: lambda x: 10 * tf.nn.l2_normalize(x, 1)
imagenet_mean: lambda img: img[..., ::-1] - np.array([103.9, 116.8, 123.7], dtype=np.float32)
constant_mean: lambda img: (img - K.constant([0.485, 0.456, 0.406])) / K.constant([0.229, 0.224, 0.225])
min_max: lambda x: (x - K.min(x)) / (K.max(x) - K.min(x))
standardise: lambda img: tf.image.per_image_standardization(img)
grey: lambda img: tf.image.rgb_to_grayscale(img)
luma: lambda img: 0.21 * img[:, :, :, :1] + 0.72 * img[:, :, :, 1:2] + 0.07 * img[:, :, :, -1:]
negate: lambda x: -x + (+1)
power: lambda x: x ** 2 - 2 ** x + x % 0.5 + x // 0.25
first_step: lambda x: x[:, 0]
last_step: lambda x: x[:, -1, :]
new_axis: lambda x: x[:, None, ..., np.newaxis]
batch_slices: lambda x: x[1:] + x[:1] + x[0:1] * x[:][0]
crop: lambda img: img[:, 1:-1, ::2, :]
crop_box: lambda img: tf.image.crop_to_bounding_box(img, 1, 0, 2, 3)
split: lambda x: tf.split(x, 2, axis=-1)
split_keywords: lambda x: tf.split(x, num_or_size_splits=3, axis=2)[1]
unstack: lambda x: tf.unstack(x, axis=1)
halves: lambda x: x[:, :, :K.int_shape(x)[-1] // 2] * K.sigmoid(x[:, :, K.int_shape(x)[-1] // 2:])
tuple_result: lambda x: (x[:, :2], x[:, 2:])
l1_distance: lambda pair: K.abs(pair[0] - pair[1])
manhattan: lambda pair: K.exp(-K.sum(K.abs(pair[0] - pair[1]), axis=1, keepdims=True))
cosine: lambda pair: K.sum(K.l2_normalize(pair[0], -1) * K.l2_normalize(pair[1], -1), axis=-1)
residual: lambda pair, scale=0.17: pair[0] + pair[1] * scale
scores: lambda pair: K.batch_dot(pair[0], pair[1], axes=[2, 2]) / np.sqrt(6)
attend: lambda pair: K.sum(K.softmax(pair[0]) * pair[1], axis=1)
einsum: lambda pair: tf.einsum("bik,bjk->bij", *pair)
resize: lambda img: tf.image.resize(img, (6, 8))
resize_nearest: lambda img: tf.image.resize(img, [8, 8], method=tf.image.ResizeMethod.NEAREST_NEIGHBOR)
resize_corners: lambda img: tf.compat.v1.image.resize_bilinear(img, (7, 7), align_corners=True)
resize_by_shape: lambda img: tf.image.resize(img, tf.shape(img)[1:3] * 2)
upsample: lambda img: K.resize_images(img, 2, 2, "channels_last")
pixel_shuffle: lambda img: tf.nn.depth_to_space(K.tile(img, [1, 1, 1, 4]), 2)
reflect: lambda img: tf.pad(img, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
permute: lambda x: K.permute_dimensions(x, (0, 2, 1))
squeeze: lambda x: K.squeeze(K.expand_dims(x, axis=1), 1)
reshape: lambda x: K.reshape(x, (-1, x.shape[1] * x.shape[2]))
dynamic_reshape: lambda x: K.reshape(x, K.stack([K.shape(x)[0], -1, 3]))
extend_shape: lambda x: K.reshape(x, (-1,) + K.int_shape(x)[1:] + (1,))
threshold: lambda x: K.cast(x > 0.1, "float32") * x + K.cast(x <= -0.5, K.floatx())
band: lambda x: tf.where((x >= 0) & ~(x > 1) | (x < -1), x, tf.zeros_like(x))
nonzero: lambda x: K.cast(K.not_equal(x, 0), x.dtype)
one_hot: lambda x: K.one_hot(K.cast(K.argmax(x), tf.int32), 6)
clip: lambda x: K.log(K.clip(x, 1e-7, 1 - 1e-7))
gelu: lambda x: 0.5 * x * (1 + K.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * K.pow(x, 3))))
mish: lambda x: x * tf.math.tanh(tf.keras.backend.softplus(x))
builtin_abs: lambda x: abs(x) * max(1, 3) / float(len(x.shape))
top_k: lambda x: tf.nn.top_k(x, k=2)[0]
top_values: lambda x: tf.math.top_k(x, k=2).values
large_constant: lambda x: x * 5000000000 / 1e9 - 70000
comprehension: lambda x: K.concatenate([x[:, i:i + 1] * (i + 1) for i in range(4)], axis=1)
filtered: lambda x: K.stack([x[:, i] for i in range(x.shape[1]) if i % 2 == 0 and i != 3], 1)
nested_loops: lambda x: K.stack([x[:, i, j] for i in range(2) for j in (0, 2, 5)], axis=-1)
nested_comprehensions: lambda x: K.stack([K.stack([x[:, i, j] for j in range(i, i + 2)]) for i in range(3)])
generator: lambda pair: sum(w * t for w, t in zip([0.3, 0.7], pair))
tuple_of_generator: lambda x: K.concatenate(tuple(x * k for k in (1, 2)))
mapped: lambda pair: K.concatenate(list(map(lambda t: t * 2, reversed(pair))))
conditional: lambda x, axis=None: K.sum(x) if axis is not None else K.mean(x, axis=1)
by_rank: lambda x: K.max(x, axis=1) if K.ndim(x) == 3 else x
by_format: lambda img: K.mean(img, 1 if K.image_data_format() == "channels_first" else -1)
chained: lambda x, n=2: x * n if 0 < n <= 3 else x
either: lambda x, a=0, b=5: x * (a or b) + (a and b)
membership: lambda x, mode="max": K.max(x, 1) if mode in ("max", "top") and mode not in ["a"] else x
closure: (lambda start, stop: lambda x: x[:, start:stop])(1, 3)
closure_in_loop: (lambda weights: lambda x: sum([x[:, i] * w for i, w in enumerate(weights)]))([0.5, 2.0])
options: lambda x: K.sum(x, **{"axis": 1, "keepdims": True})
table: lambda x, kind="b": x * {"a": 1.0, "b": 2.0}[kind]
table_comprehension: lambda x: x * {i: i * 2 for i in range(3)}[2]
euclidean:
def f(pair):
    a, b = pair
    return K.sqrt(K.maximum(K.sum(K.square(a - b), axis=1, keepdims=True), K.epsilon()))
sampling:
def f(pair):
    mean, log_var = pair
    batch, size = K.shape(mean)[0], K.int_shape(mean)[2]
    noise = K.random_normal(shape=(batch, 4, size), mean=0.0, stddev=1.0, seed=3)
    return mean + K.exp(0.5 * log_var) * noise
squash:
def f(x, axis=-1):
    "The activation of a capsule."
    norm = K.sum(K.square(x), axis, keepdims=True)
    scale = norm / (1 + norm) / K.sqrt(norm + K.epsilon())
    return scale * x
softmax_over_time:
def f(x):
    e = K.exp(x - K.max(x, axis=1, keepdims=True))
    e /= K.sum(e, axis=1, keepdims=True)
    e *= 2
    e -= 1
    return e
self_attention:
def f(x):
    depth = x.get_shape().as_list()[-1]
    weights = tf.nn.softmax(tf.matmul(x, x, transpose_b=True) / depth ** 0.5)
    return tf.matmul(weights, x)
channel_shuffle:
def f(x, groups=2):
    _, steps, channels = x.shape.as_list()
    assert channels % groups == 0, "uneven"
    x = K.reshape(x, [-1, steps, groups, channels // groups])
    return K.reshape(K.permute_dimensions(x, (0, 1, 3, 2)), [-1, steps, channels])
edit_shape:
def f(x):
    shape = list(K.int_shape(x))
    shape[0] = -1
    shape[1:] = [2, 12]
    shape += [1]
    return K.reshape(x, shape)
batch_part:
def f(x, index=1, parts=2):
    shape = tf.shape(x)
    size = tf.concat([shape[:1] // parts, shape[1:]], axis=0)
    stride = tf.concat([shape[:1] // parts, shape[1:] * 0], axis=0)
    return tf.slice(x, stride * index, size)
pyramid:
def f(img):
    outputs = []
    for size in [1, 2]:
        pooled = tf.nn.max_pool(img, size, size, "VALID")
        outputs.append(K.batch_flatten(pooled))
    return K.concatenate(outputs)
break_and_continue:
def f(x):
    total = 0
    for i in range(9):
        if i == 1:
            continue
        for j in range(9):
            if j > i:
                break
            total = total + x[:, i, j]
        if i >= 3:
            break
    else:
        total = None
    return total
counting:
def f(x):
    n = 3
    while n > 0:
        x = x * 0.5 + n
        n -= 1
    return x
branches:
def f(x, dimension=2):
    if dimension == 0:
        return x[0]
    elif dimension == 1:
        return x[:, 0]
    elif not dimension > 2:
        return x[:, :, 0]
    raise ValueError("dimension")
helper:
def f(x, gain=3):
    def scale(t, by=2, *more, **named):
        return t * by * gain + sum(more) + named.get("shift", 0)
    return scale(x) + scale(x, 4, 1, 2, shift=5)
swap:
def f(pair):
    a, b = pair
    a, b = b, a
    a, b, c = b, a * 2, a
    return a - b * c
inner_import:
def f(img):
    import math
    import numpy as numbers
    from math import pi
    return img * numbers.log(2.0).astype("float32") + math.cos(pi)
type_check:
def f(pair):
    if isinstance(pair, (list, tuple)) and len(pair) > 1:
        pair = pair[0] * pair[1]
    return pair
moments:
def f(img):
    mean, variance = tf.nn.moments(img, [1, 2], keepdims=True)
    return (img - mean) * tf.math.rsqrt(variance + 1e-5)
"""
PYTHON_3_ONLY = """
matrix_product: lambda pair: pair[0] @ K.permute_dimensions(pair[1], [0, 2, 1])
spread: lambda x: K.reshape(x, (-1, *x.shape[2:], *[4]))
spread_call: lambda x: K.sum(*[x], *(1,), **{"keepdims": True}, **{})
true_division: lambda x: x * (1 / 2)
rest:
def f(x):
    _, *inner, last = K.int_shape(x)
    return K.reshape(x, [-1, last, *inner])
keyword_only:
def f(x: "tensor") -> "tensor":
    def shift(t: "tensor", *, by=2):
        return t + by
    return shift(x) * shift(x, by=3)
"""
PYTHON_2_ONLY = """
classic_division: lambda x: x * (7 / 2) + x[:, :, :K.int_shape(x)[2] / 4]
tuple_parameter: lambda (a, b): a - b
"""
# A long function needs EXTENDED_ARG in its jumps and constants.
LONG = (
    "long:\ndef f(x, on=True):\n    if on:\n"
    + "".join("        x = x + %d.5\n" % i for i in range(300))
    + "    return x\n"
)


def sources(text):
    found = {}
    for line in text.strip().splitlines():
        if line.startswith((" ", "def ")):
            found[name] += line + "\n"  # noqa: F821
        else:
            name, _, expression = line.partition(":")
            found[name] = "f = %s\n" % expression.strip() if expression else ""
    return found


def define(source, namespace):
    exec(compile(source, "model.py", "exec", 0, True), namespace)
    return namespace["f"]


def dump(function):
    """As Keras 2.1 and later store a function."""
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    code = base64.b64encode(marshal.dumps(function.__code__)).decode("ascii")
    return [code, function.__defaults__, closure or None]


if __name__ == "__main__":
    own = PYTHON_2_ONLY if sys.version_info[0] == 2 else PYTHON_3_ONLY
    dumped = {name: dump(define(text, {})) for name, text in sources(FUNCTIONS + LONG + own.strip()).items()}
    with open("../keras_files/fixtures/bytecode/%d.%d.json.gz" % sys.version_info[:2], "wb") as file:
        packed = gzip.GzipFile("", "wb", 9, file, 0)
        packed.write(json.dumps(dumped, sort_keys=True).encode("ascii"))
        packed.close()
