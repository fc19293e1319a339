"""The names that a Lambda may use. Each function here computes on its arguments and does nothing else."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from sigserve.formats.keras.lambdas.expression import Listed


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DTYPES = words("""bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64
    complex64 complex128""")
UNARY = words("""abs absolute acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh
    ceil cos cosh digamma erf erfc exp expm1 floor identity lgamma log log10 log1p log2 log_sigmoid negative
    reciprocal rint round rsqrt sigmoid sign sin sinh softplus sqrt square stop_gradient tan tanh""")
BINARY = words("""add arctan2 atan2 div divide divide_no_nan floor_divide floordiv floormod maximum minimum
    mod multiply multiply_no_nan pow power realdiv squared_difference subtract true_divide truediv xdivy
    xlogy""")
PREDICATES = words("""equal greater greater_equal is_finite is_inf is_nan isfinite isinf isnan less
    less_equal logical_and logical_not logical_or logical_xor not_equal""")
ACTIVATIONS = words("""elu exponential gelu hard_sigmoid hard_silu hard_swish leaky_relu linear log_softmax
    mish relu relu6 selu sigmoid silu softmax softplus softsign swish tanh""")
REDUCTIONS = words("all any amax amin logsumexp max mean median min prod std sum var variance")
_MATH = UNARY | BINARY | PREDICATES | {f"reduce_{name}" for name in REDUCTIONS}
_MATH |= words("""add_n angle argmax argmin conj count_nonzero cumprod cumsum imag l2_normalize log_softmax
    real reduce_euclidean_norm scalar_mul segment_max segment_mean segment_sum softmax softsign top_k
    unsorted_segment_max unsorted_segment_mean unsorted_segment_sum""")
_ARRAYS = UNARY | BINARY | PREDICATES | REDUCTIONS
_ARRAYS |= words("""arange argmax argmin argsort array average broadcast_to clip concatenate cumprod cumsum
    diag dot einsum expand_dims eye flip full hstack linspace matmul meshgrid moveaxis ndim ones ones_like
    outer pad ravel repeat reshape roll shape size sort split squeeze stack swapaxes take take_along_axis
    tensordot tile transpose tril triu vstack where zeros zeros_like""")

FUNCTIONS: dict[str, frozenset[str]] = {
    "K": words("""equal greater greater_equal less less_equal not_equal
        abs all any arange argmax argmin batch_dot batch_flatten bias_add binary_crossentropy cast
        cast_to_floatx categorical_crossentropy clip concatenate constant conv1d conv2d conv3d cos cumprod
        cumsum depthwise_conv2d dot dropout dtype elu exp expand_dims eye flatten gather hard_sigmoid identity
        int_shape l2_normalize lesser lesser_equal log logsumexp max maximum mean
        min minimum ndim one_hot ones ones_like permute_dimensions pool2d pool3d pow prod random_binomial
        random_normal random_uniform relu repeat repeat_elements reshape resize_images resize_volumes reverse
        round shape sigmoid sign sin slice softmax softplus softsign spatial_2d_padding spatial_3d_padding
        sqrt square squeeze stack std stop_gradient sum tanh temporal_padding tile transpose
        truncated_normal var variable zeros zeros_like ctc_batch_cost batch_normalization conv2d_transpose
        separable_conv2d"""),
    "tf": _MATH
    | words("""argsort as_string batch_to_space batch_to_space_nd boolean_mask broadcast_to cast clip_by_norm
        clip_by_value complex concat constant convert_to_tensor depth_to_space einsum ensure_shape expand_dims
        extract_image_patches eye fill gather gather_nd linspace matmul matrix_band_part matrix_transpose
        meshgrid mul neg norm one_hot ones ones_like pack pad random_normal random_uniform range rank repeat
        reshape reverse reverse_sequence roll scatter_nd sequence_mask shape size slice sort space_to_batch
        space_to_batch_nd space_to_depth split squeeze stack strided_slice sub tensor_scatter_nd_add
        tensor_scatter_nd_update tensordot tile to_float to_int32 to_int64 transpose truncated_normal unpack
        unstack where zeros zeros_like"""),
    "tf.math": _MATH,
    "tf.nn": ACTIVATIONS
    | words("""avg_pool avg_pool1d avg_pool2d avg_pool3d batch_normalization bias_add conv1d conv2d
        conv2d_transpose conv3d convolution crelu depth_to_space depthwise_conv2d dropout embedding_lookup
        l2_loss l2_normalize local_response_normalization lrn max_pool max_pool1d max_pool2d max_pool3d
        max_pool_with_argmax moments pool space_to_depth top_k atrous_conv2d conv1d_transpose conv3d_transpose
        separable_conv2d"""),
    "tf.image": words("""adjust_brightness adjust_contrast adjust_gamma adjust_hue adjust_saturation
        central_crop combined_non_max_suppression convert_image_dtype crop_and_resize crop_to_bounding_box
        extract_patches flip_left_right flip_up_down grayscale_to_rgb hsv_to_rgb image_gradients
        non_max_suppression pad_to_bounding_box per_image_standardization resize resize_area resize_bicubic
        resize_bilinear resize_image_with_crop_or_pad resize_images resize_nearest_neighbor
        resize_with_crop_or_pad resize_with_pad rgb_to_grayscale rgb_to_hsv rgb_to_yuv rot90 sobel_edges
        transpose yuv_to_rgb"""),
    "tf.linalg": words("""band_part cholesky cross det diag diag_part einsum eye inv l2_normalize matmul
        matrix_transpose matvec norm normalize set_diag solve tensordot trace"""),
    "tf.signal": words("""dct fft fft2d fftshift frame hamming_window hann_window idct ifft ifft2d irfft
        linear_to_mel_weight_matrix mfccs_from_log_mel_spectrograms rfft rfft2d stft"""),
    "tf.strings": words("join length lower regex_replace strip substr to_hash_bucket_fast to_number upper"),
    "tf.dtypes": words("cast complex saturate_cast"),
    "tf.random": words("categorical normal truncated_normal uniform"),
    "np": _ARRAYS | words("asarray float float_ int"),
    "ops": _ARRAYS | ACTIVATIONS | words("cast convert_to_tensor norm normalize one_hot slice top_k unstack"),
    "ops.image": words("extract_patches resize rgb_to_grayscale"),
    "keras.activations": ACTIVATIONS,
    "keras.layers": words("add average concatenate maximum minimum multiply subtract"),
    "keras.losses": words("mae mean_absolute_error mean_squared_error mse"),
    "keras.random": words("normal truncated_normal uniform"),
    "math": words("atan ceil cos exp floor log log10 log2 pow prod sin sqrt tan tanh"),
}
FUNCTIONS |= {f"tf.compat.v1{space[2:]}": names for space, names in FUNCTIONS.items() if space[:2] == "tf"}
APPLICATIONS = words("""densenet efficientnet efficientnet_v2 imagenet_utils inception_resnet_v2 inception_v3
    mobilenet mobilenet_v2 mobilenet_v3 nasnet resnet resnet50 resnet_v2 vgg16 vgg19 xception""")
FUNCTIONS |= {f"keras.applications.{name}": words("preprocess_input") for name in APPLICATIONS}
MAPS = words("K.map_fn tf.map_fn tf.compat.v1.map_fn tf.vectorized_map")
"""These take a function, which is read like the Lambda's own."""
CONDITIONS = words("K.in_test_phase K.in_train_phase K.switch ops.cond tf.compat.v1.cond tf.cond")
"""These choose between two functions or values."""
SETTINGS = words("backend epsilon floatx image_data_format image_dim_ordering learning_phase")
"""Functions of `K` that only report how Keras was set up."""
BUILTINS = words("""abs all any bool dict enumerate float int isinstance len list map max min pow print
    range reversed round slice sorted sum tuple xrange zip""")
TENSOR_METHODS = words("astype dimshuffle flatten max mean min prod reshape std sum transpose var")
"""Theano and JAX tensors have these."""
_RESIZE_METHODS = words("AREA BICUBIC BILINEAR GAUSSIAN LANCZOS3 LANCZOS5 MITCHELLCUBIC NEAREST_NEIGHBOR")

# A file does not hold a function's globals. These are the names under which people import each library.
GLOBALS = {
    **dict.fromkeys(("K", "k", "KB", "kb", "Kb", "backend", "keras_backend"), "K"),
    **dict.fromkeys(("tf", "ktf", "tensorflow"), "tf"),
    **dict.fromkeys(("np", "numpy"), "np"),
    **dict.fromkeys(("ops", "kops"), "ops"),
    **dict.fromkeys(("keras", "tf_keras"), "keras"),
    "activations": "keras.activations",
    "applications": "keras.applications",
    **{name: f"keras.applications.{name}" for name in APPLICATIONS},
    "layers": "keras.layers",
    "losses": "keras.losses",
    "math": "math",
}
MODULES = words("keras math numpy tensorflow tf_keras")
"""An `import` of one of these only gives the namespace another name: nothing is imported."""
# Second paths to a namespace.
_SAME = {
    "K.tf": "tf",
    # After `import keras as K`. The backend has nothing of these names, but for its function `backend`.
    **{f"K.{name}": f"keras.{name}" for name in ("activations", "applications", "layers", "losses")},
    "keras.backend": "K",
    "keras.ops": "ops",
    "ops.nn": "ops",
    "ops.numpy": "ops",
    "tf.keras": "keras",
    "tf.spectral": "tf.signal",
    "tf.compat.v1.keras": "keras",
}
_NAMESPACES = {*FUNCTIONS, "keras.applications", "tf.compat"}
_NAMESPACES |= {"tf.image.ResizeMethod", "tf.compat.v1.image.ResizeMethod"}
_TENSORFLOW_TYPES = {name: name for name in (*DTYPES, "bfloat16", "string")}
_NUMBERS = {"e": math.e, "inf": math.inf, "nan": math.nan, "pi": math.pi}
_CONSTANTS: dict[str, Mapping[str, object]] = {
    "math": _NUMBERS,
    "np": {**_NUMBERS, "newaxis": None},
    "tf": {**_TENSORFLOW_TYPES, "newaxis": None},
    "tf.compat.v1": {**_TENSORFLOW_TYPES, "newaxis": None},
    "tf.dtypes": _TENSORFLOW_TYPES,
}
NOT_LISTED = object()


def member(space: str, name: str) -> Any:
    """What `space.name` stands for: a Listed, a constant or NOT_LISTED."""
    space = "K" if space == "K.backend" else space
    path = f"{space}.{name}"
    if name in _CONSTANTS.get(space, ()):
        return _CONSTANTS[space][name]
    if space.endswith("ResizeMethod") and name in _RESIZE_METHODS:
        return name.lower().removesuffix("_neighbor")
    is_special = path in _SAME or path in MAPS | CONDITIONS or (space == "K" and name in SETTINGS)
    if is_special or path in _NAMESPACES or is_function(path):
        return Listed(_SAME.get(path, path))
    return NOT_LISTED


def is_function(path: str) -> bool:
    space, _, name = path.rpartition(".")
    return name in FUNCTIONS.get(space, ()) or (space == "np" and name in DTYPES)


def is_type(path: str) -> bool:
    """Types are the only listed names that may be passed to a function."""
    return path.removeprefix("np.") in DTYPES | {"float", "int"}


def is_random(path: str) -> bool:
    return "random" in path or path.endswith(("dropout", "truncated_normal"))
