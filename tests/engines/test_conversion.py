"""One small graph for each kind of rewrite. The stock runtime must answer and refuse as TensorFlow does."""

import numpy as np
import pytest
from support.common import model_path, opened

from sigserve.engines.conversion.outcome import Unconvertible
from sigserve.engines.conversion.to_onnx import to_onnx
from sigserve.engines.conversion.to_tflite import to_tflite
from sigserve.engines.engine import Frozen
from sigserve.engines.litert import LiteRTBackend
from sigserve.engines.onnx_session import as_onnx_input
from sigserve.engines.onnxruntime import library
from sigserve.engines.selection import freezing
from sigserve.engines.tensorflow import runtime
from sigserve.engines.tensorflow.session import SessionRunner
from sigserve.engines.tflite_runner import TFLiteRunner
from sigserve.errors import InputError
from sigserve.probing import probes, tolerance

tf = runtime.tensorflow()
ops = tf.raw_ops
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


ROWS, IMAGES, SEQUENCES = floats(3, 4), floats(2, 7, 6, 3), floats(5, 2, 4)
KERNEL, LSTM_KERNEL, BIAS = floats(3, 3, 3, 2), floats(7, 12), floats(12)
EDGES = np.array([-100, -2.5, -0.5, 0, 1e-6, 0.5, 1.5, 100], np.float32)
INDICES = [ints(0, 2), ints(3, 0), ints(-1, 0)]


def after(check, x):
    with tf.control_dependencies([check]):
        return tf.identity(x)


def written_backwards(x):
    start = 3, tf.TensorArray(x.dtype, 4)
    return tf.while_loop(lambda i, _: i >= 0, lambda i, items: (i - 1, items.write(i, x[:, i])), start)[
        1
    ].stack()


def growing(x):
    start = 0, tf.TensorArray(x.dtype, 0, dynamic_size=True)
    return tf.while_loop(lambda i, _: i < 4, lambda i, items: (i + 1, items.write(i, x[:, i])), start)[
        1
    ].concat()


def checked_rows(x):
    def row(values):
        return tf.cond(
            values[0] > 0, lambda: values, lambda: after(tf.debugging.assert_less(values, 50.0), -values)
        )

    return tf.map_fn(row, x)


def block_lstm(x, **settings):
    first, peephole = x[0, :, :3], BIAS[:3]
    weights = {"w": LSTM_KERNEL, "wci": peephole, "wcf": -peephole, "wco": 2 * peephole, "b": BIAS}
    return ops.BlockLSTM(seq_len_max=np.int64(4), x=x, cs_prev=first, h_prev=-first, **weights, **settings).h


def gru_cell(x):
    weights = {"w_ru": LSTM_KERNEL[:, :6], "w_c": LSTM_KERNEL[:, 6:9], "b_ru": BIAS[:6], "b_c": BIAS[6:9]}
    return ops.GRUBlockCell(x=x, h_prev=x[:, 1:], **weights).h


def idle_dropout(x):
    keep = tf.compat.v1.placeholder_with_default(1.0, [])
    return x * tf.floor(keep + tf.random.uniform(tf.shape(x))) / keep


def training_switch(x):
    is_training = tf.compat.v1.placeholder_with_default(False, [])
    return tf.cond(tf.logical_not(is_training), lambda: x, lambda: tf.linalg.inv(x))


def doubles(x):
    x = tf.nn.conv2d(x, KERNEL.astype(np.float64), 2, "SAME")
    return tf.nn.avg_pool2d(tf.nn.softplus(x) + tf.nn.selu(x), 2, 2, "SAME")


def sparse(x):
    ids = tf.sparse.from_dense(tf.cast(x > 0.2, tf.int64))
    product = tf.sparse.sparse_dense_matmul(tf.sparse.from_dense(tf.nn.relu(x)), ROWS.T)
    return tf.nn.safe_embedding_lookup_sparse(ROWS, ids), product


def reshaped_sparse(ids):
    rows = tf.sparse.from_dense(tf.stack([ids, 2 * ids]))
    reshaped = ops.SparseReshape(
        input_indices=rows.indices, input_shape=rows.dense_shape, new_shape=[-1, 1, 2]
    )
    return list(reshaped)


def suppressed(boxes):
    """The first number is the limit, too."""
    given = boxes, boxes[:, 1], tf.cast(boxes[0, 0], tf.int32), 0.5, 0.0
    return tf.image.non_max_suppression(*given), tf.image.non_max_suppression_with_scores(*given, 0.5)


def of_open_height(rows):
    x = tf.transpose(rows, [2, 0, 1])[..., None] * KERNEL[0, 0, :, 0]
    convolutions = [tf.nn.conv2d(x, KERNEL, 1, "SAME", dilations=2), tf.nn.conv2d(x, KERNEL[:1], 4, "SAME")]
    return convolutions, tf.nn.max_pool2d(x, 2, 3, "SAME"), tf.nn.avg_pool2d(x, 2, 3, "SAME")


# Each is a function of one input, and values for it. TensorFlow refuses some of the later ones.
BOTH_FORMATS = {
    "checks in a branch in a loop": (checked_rows, [ROWS, ROWS[:1], -1000 * ROWS]),
    "check numerics": (lambda x: tf.debugging.check_numerics(x, "") * 0, [ROWS, ROWS * np.nan]),
    "list written backwards": (written_backwards, [ROWS, ROWS[:1]]),
    "block LSTM": (lambda x: block_lstm(x, use_peephole=True), [SEQUENCES, SEQUENCES[:3]]),
    "functions": (lambda x: [tf.nn.softplus(x), tf.math.erf(x), tf.math.log1p(abs(x))], [EDGES]),
    "new axes": (lambda x: (x[:, :1] > x[:, 0])[None, None, 1:, ..., None], [ROWS, ROWS[:2]]),
    "bins": (lambda x: [x // 0.1, x // (x * 0 + 0.1), x // 0.3], [np.arange(-40, 40, dtype=np.float32) / 10]),
    "suppression": (
        suppressed,
        [
            np.float32([[limit, 1, 0, 0], [3, 2, 4, 4], [3, 2, 4, 5], [0, -1, 1, 1], [9, 3, 9, 9]])
            for limit in (1, 5, 0, -1)
        ],
    ),
    "angles": (
        lambda x: [tf.atan2(x[:, None], x), tf.atan2(x, x[:1])],
        [EDGES, -EDGES, np.float32([0, -0.0])],
    ),
    "one hot of large ids": (lambda i: tf.one_hot(i, 3), [np.array([1, 2**32 + 1, -(2**32)])]),
    "updates": (lambda i: tf.tensor_scatter_nd_update(ROWS, i[:, None], -ROWS[:2]), [*INDICES, ints(1, 1)]),
    "half precision": (lambda x: tf.cast(tf.cast(x, tf.float16) * 3 + 0.1, tf.float32), [ROWS]),
    "roots": (
        lambda x: [tf.math.rsqrt(x), 2 / tf.sqrt(x), x**-0.5, tf.floor(tf.sqrt(x))],
        [np.arange(1000, dtype=np.float32)],
    ),
    "epsilon of a norm": (lambda x: tf.math.l2_normalize(x, -1, 1e-7), [ROWS, ROWS / 1e5]),
    "two casts": (
        lambda x: [tf.cast(tf.cast(x, tf.int32), tf.bool), tf.saturate_cast(x * 3, tf.uint8)],
        [EDGES],
    ),
    "ids as floats": (lambda i: tf.cast(tf.cast(i, tf.float32), tf.int32), [ints(1, 2**24 + 1)]),
    "rounded quotients": (
        lambda x: [tf.floor(x / 0.1), tf.round(x / 0.2), tf.cast(x / 0.1, tf.int32)],
        [np.arange(-400, 400, dtype=np.float32) / 10],
    ),
    "wrapping": (lambda i: [i**5, tf.add_n([i, i, i])], [ints(2, -3, 50000, 2**31 - 1)]),
    "band": (lambda x: [tf.linalg.band_part(1 / x, *band) for band in ((0, -1), (1, 0))], [ROWS, 0 * ROWS]),
}
ONNX_ONLY = {
    "growing list": (growing, [ROWS]),
    "scan": (lambda x: tf.scan(tf.multiply, x, reverse=True), [ROWS, ROWS[:1]]),
    "case": (lambda i: tf.switch_case(i[0], [lambda: i + 1, lambda: i * 2, lambda: -i]), INDICES),
    "GRU cell": (gru_cell, [ROWS]),
    "idle dropout": (idle_dropout, [ROWS]),
    "training switch": (training_switch, [ROWS]),
    "ensure shape": (lambda x: tf.ensure_shape(x, [3, 4]), [ROWS, ROWS[:2]]),
    "gather": (lambda i: tf.gather(ROWS, i), INDICES),
    "one hot": (lambda i: tf.one_hot(i, 3), INDICES),
    "scatter": (lambda i: tf.scatter_nd(i[:, None], [1.0, 2.0], [3]), [*INDICES, ints(1, 1)]),
    "slice": (lambda i: tf.slice(ROWS, i, [1, 2]), INDICES),
    "index": (lambda i: tf.constant(ROWS)[i[0]], [*INDICES, ints(-4, 0)]),
    "segments": (lambda i: tf.math.unsorted_segment_max(ROWS[:2], i, 3), INDICES),
    "sorted segments": (lambda i: tf.math.segment_mean(ROWS[:2], i), INDICES),
    "sparse": (sparse, [ROWS * np.float32([[1], [0], [1]])]),
    "division": (lambda i: [i // -2, -7 // i, -7 % i, tf.truncatemod(-7, i)], [ints(-7, 2, -1, 3), ints(0)]),
    "large ids": (lambda i: [tf.maximum(i, 0), tf.sort(i)], [np.array([2**40, 2**40 + 1])]),
    "large sums": (lambda i: tf.reduce_sum(i, 0), [np.array([2**60 + 1, 2**40 + 2, -(2**33) - 5])]),
    "float range": (
        lambda x: tf.range(*tf.unstack(x, 3)),
        [np.float32([start / 10, limit / 10, 0.1]) for start in range(4) for limit in range(4, 30)],
    ),
    "log probability": (lambda x: tf.math.log(tf.sigmoid(x * 8) + 1e-12), [EDGES]),
    "selection": (lambda x: tf.where(x > 0, tf.math.log(x), 0.0), [EDGES]),
    "buckets": (lambda x: ops.Bucketize(input=x, boundaries=[-1, 0, 0.5]), [EDGES, EDGES * np.nan]),
    "fake quantization": (lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1, 2), [EDGES]),
    "resize": (
        lambda x: [tf.image.resize(x, [4, 9], how) for how in ("nearest", "area", "bicubic")],
        [IMAGES],
    ),
    "saturation": (lambda x: tf.image.adjust_saturation(abs(x), 0.5), [IMAGES]),
    "float64": (doubles, [IMAGES.astype(np.float64)]),
    "wide transposed convolution": (
        lambda x: tf.nn.conv2d_transpose(x, KERNEL[:1, :1].transpose(0, 1, 3, 2), [2, 14, 12, 2], 2),
        [IMAGES],
    ),
    "division of the least number": (lambda i: i // 3, [ints(-(2**31), 2**31 - 1)]),
    "padding": (lambda i: tf.pad(i, [[0, 3 - tf.size(i)]]), [ints(1, 2), ints(1, 2, 3, 4)]),
    "split": (lambda i: tf.split(i, [2, -1]), [ints(1, 2, 3, 4), ints(1, 2), ints(1)]),
    "rows of strings": (lambda i: tf.gather([["a", "b"], ["c", "d"], ["e", "f"]], i), [*INDICES, ints()]),
    "windows on open sizes": (of_open_height, [floats(height, 4, 2) for height in (1, 6, 7, 8)]),
    "resize by an inexact scale": (
        lambda x: [tf.image.resize(x, [side, side]) for side in (1, 7, 13)],
        [floats(1, 41, 47, 1)],
    ),
    "sparse reshape": (reshaped_sparse, [ints(1, 0, 3), ints()]),
    "spectrum": (lambda x: tf.abs(tf.signal.stft(x, 8, 4)), [floats(2, 32)]),
    "strings": (lambda text: tf.equal(text, "é"), [np.array([b"a", "é".encode()], object)]),
    "mean of nothing": (
        lambda x: [tf.reduce_mean(x[x > 0]), tf.reduce_mean(x, 0)],
        [ROWS, 0 * ROWS, ROWS[:0]],
    ),
    "large mean": (tf.reduce_mean, [np.array([2**53, 2**53 + 1, 3]), np.array([-7, 2])]),
    "crops": (
        lambda boxes: [
            tf.image.crop_and_resize(IMAGES, boxes, tf.range(tf.shape(boxes)[0]), size, method, 2.0)
            for size, method in (([7, 4], "bilinear"), ([1, 5], "nearest"))
        ],
        [np.float32([[0.1, 0.2, 0.7, 1.2], [1, 1, 0, 0]]), np.float32([[0, 0, 1, 1]]), ROWS[:0], abs(ROWS)],
    ),
    "close doubles": (tf.argsort, [np.array([1 + 1e-12, 1, 2, 1 - 1e-12])]),
}
CASES = BOTH_FORMATS | ONNX_ONLY


def traced(function, values):
    """The frozen graph, and each input with TensorFlow's answer, or None where it refuses."""
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.as_dtype(values[0].dtype), [None, *values[0].shape[1:]], "in0")
        with tf.name_scope("model"):
            results = tf.nest.flatten(function(x))
        outputs = [tf.identity(result, f"out{place}").name for place, result in enumerate(results)]
        calls = []
        for value in values:
            try:
                calls.append(([value], session.run(outputs, {x: value})))
            except tf.errors.OpError:
                calls.append(([value], None))
    assert calls[0][1] is not None
    return Frozen(graph.as_graph_def(), [x.name], outputs), calls


def frozen_model(path):
    model = opened(path)
    signature, runner = model.signatures["serving_default"], SessionRunner(model)
    shapes = {spec.tensor: spec.shape for spec in signature.dense_inputs.values()}
    requests = [probes.sampled(model, signature, seed=rows, rows=rows) for rows in (1, 3)]
    calls = [
        ([feeds[name] for name in shapes], runner.run(feeds, probes.fetches_of(signature)))
        for feeds in requests
    ]
    return freezing.freeze(model, signature, shapes, runner), calls


def in_onnx(frozen, opset=17):
    model = to_onnx(frozen, opset).content
    session = library().InferenceSession(model.SerializeToString())

    def run(values):
        return session.run(frozen.outputs, dict(zip(frozen.inputs, map(as_onnx_input, values), strict=True)))

    return run, [node.op_type for node in model.graph.node]


def assert_same(run, calls):
    for values, expected in calls:
        if expected is None:
            with pytest.raises(Exception, match=r"ONNXRuntimeError|failed to invoke"):
                run(values)
        else:
            wanted = [as_onnx_input(np.asarray(each)) for each in expected]
            assert not tolerance.disagreement(wanted, list(map(np.asarray, run(values))))


@pytest.mark.parametrize(
    ("function", "fitting", "unfit"),
    [
        (lambda i: tf.reduce_prod(i, 0), np.array([2**20 + 1, 3]), np.array([2**60 + 1, 3])),
        (tf.reduce_prod, ints(2**20, 3), ints(2**20, 2**20 + 1)),
        (lambda i: 3**i, np.array([0, 30]), np.array([39])),
        (lambda i: tf.math.segment_sum(i, [0, 0]), np.array([2**40, 1]), np.array([2**53, 1])),
        (lambda i: tf.dynamic_stitch([i[:1], i[1:]], [ROWS[:1], ROWS[1:]]), ints(2, 0, 1), ints(1, 0, 1)),
        (lambda i: i[-3::-1], ints(1, 2, 3, 4), ints(1, 2)),
        (lambda x: tf.nn.max_pool1d(x[None], 3, 2, "VALID"), ROWS, ROWS[:2]),
    ],
)
def test_the_file_fails_where_it_would_give_another_answer(function, fitting, unfit):
    frozen, (answered, (values, _)) = traced(function, [fitting, unfit])
    assert_same(in_onnx(frozen)[0], [answered, (values, None)])


@pytest.mark.parametrize(
    ("function", "unfit"),
    [(tf.sin, ROWS * 1e12), (lambda x: tf.reverse_sequence(x, tf.argmax(x, 1), 1), ROWS[:0])],
)
def test_a_tflite_file_fails_where_it_would_give_another_answer_or_crash(function, unfit):
    frozen, (answered, (values, _)) = traced(function, [ROWS, unfit])
    assert_same(LiteRTBackend(to_tflite(frozen).content, 1), [answered, (values, None)])


def test_small_logarithms_keep_their_digits():
    def logarithms(x):
        return [tf.nn.softplus(x), tf.math.log1p(tf.exp(x)), tf.math.log1p(-tf.sigmoid(x) / 2)]

    frozen, [(values, expected)] = traced(logarithms, [np.linspace(-16, 20, 721, dtype=np.float32)])
    for run in (in_onnx(frozen)[0], LiteRTBackend(to_tflite(frozen).content, 1)):
        np.testing.assert_allclose(run(values)[:2], expected[:2], rtol=1e-5)
        np.testing.assert_allclose(run(values)[2], expected[2], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", CASES)
def test_a_rewritten_op_answers_and_refuses_as_tensorflow_does(name):
    frozen, calls = traced(*CASES[name])
    run, kinds = in_onnx(frozen)
    assert_same(run, calls)
    assert not any(kind.startswith("Random") for kind in kinds)
    if name in BOTH_FORMATS:
        assert_same(LiteRTBackend(to_tflite(frozen).content, 1), calls)


@pytest.mark.parametrize(
    "name",
    ["dynamic_rnn", "checkpoint_v1_rnn", "table_no_init", "bundle_assets_table", "tf13_dataset_signature"],
)
def test_loops_tables_and_pipelines_of_tensorflow_1(name):
    frozen, calls = frozen_model(model_path(name))
    assert_same(in_onnx(frozen, opset=13)[0], calls)


def saved(folder, function, spec, **tracked):
    module = tf.Module()
    module.tracked, module.serve = tracked, tf.function(function, input_signature=[spec], autograph=False)
    tf.saved_model.save(module, str(folder), module.serve)
    return folder


def test_recurrent_layers_become_single_ops_and_keep_an_open_batch(tmp_path):
    import keras

    layers = [keras.layers.GRU(3, return_sequences=True, reset_after=after) for after in (True, False)]
    layers = [*layers, keras.layers.LSTM(2, go_backwards=True)]
    model = keras.Sequential([keras.Input([None, 4]), *layers])
    model.set_weights([floats(*weights.shape) for weights in model.get_weights()])
    frozen, calls = frozen_model(saved(tmp_path, model.__call__, tf.TensorSpec([None, None, 4]), model=model))
    run, kinds = in_onnx(frozen)
    assert [kind for kind in kinds if kind in ("GRU", "LSTM", "Loop")] == ["GRU", "GRU", "LSTM"]
    calls.append(([floats(0, 2, 4)], None))  # it would crash either runtime
    assert_same(run, calls)
    assert_same(LiteRTBackend(to_tflite(frozen).content, 1), calls)


def test_a_table_of_numbers_and_weights_beyond_one_graph(tmp_path, monkeypatch):
    keys, weights = np.array([9, -3, 2**40, 0, 5]), tf.Variable(floats(6, 2))
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, np.arange(5)), 5)

    def embedded(ids):
        return tf.gather(weights, table.lookup(ids)) + tf.reduce_sum(weights)

    monkeypatch.setattr(freezing, "_ROOM_FOR_WEIGHTS", 10)
    frozen, _ = frozen_model(saved(tmp_path, embedded, tf.TensorSpec([None], tf.int64), t=table, w=weights))
    assert len(frozen.large_weights) == 1
    ids = np.array([*keys, -4, 1, 2**41])
    calls = [([ids], [embedded(tf.constant(ids)).numpy()])]
    assert_same(in_onnx(frozen)[0], calls)
    assert_same(LiteRTBackend(to_tflite(frozen).content, 1), calls)


def test_a_quotient_by_a_weight_rounds_to_the_bins_of_tensorflow(tmp_path):
    width, edges = tf.Variable(0.1), np.arange(-400, 400, dtype=np.float32) / 10

    def bins(x):
        return [tf.floor(x / width), tf.cast(x / (2 * width), tf.int32)]

    frozen, _ = frozen_model(saved(tmp_path, bins, tf.TensorSpec([None]), width=width))
    calls = [([edges], [each.numpy() for each in bins(tf.constant(edges))])]
    assert_same(in_onnx(frozen)[0], calls)
    assert_same(LiteRTBackend(to_tflite(frozen).content, 1), calls)


def test_a_branch_that_returns_a_variable_is_frozen(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, mean = v1.placeholder(tf.float32, [None, 4]), v1.Variable(ROWS[0], use_resource=True)
        is_training = v1.placeholder_with_default(False, [])
        y = x - tf.cond(is_training, lambda: tf.reduce_mean(x, 0), lambda: mean)
        session.run(mean.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
    frozen, calls = frozen_model(tmp_path / "model")
    assert_same(in_onnx(frozen)[0], calls)


def test_the_error_of_a_tflite_file_is_said_once(tmp_path):
    frozen, _ = traced(lambda i: tf.gather(ROWS, i), INDICES)
    (tmp_path / "model.tflite").write_bytes(to_tflite(frozen).content)
    runner = TFLiteRunner(opened(tmp_path / "model.tflite"))
    for _ in range(2):
        with pytest.raises(InputError, match=r"inputs: gather index out of bounds\. Node [^.]*\.$"):
            runner.run({"in0:0": ints(3)}, ("out0:0",))


def test_checks_that_no_output_reads_outlive_freezing_and_are_reported(tmp_path):
    @tf.function(autograph=False)
    def check(x):
        tf.debugging.Assert(tf.reduce_all(x < 50), [x], name="small")
        tf.debugging.check_numerics(x, "")

    def doubled(x):
        check(x)
        return 2 * x

    frozen, calls = frozen_model(saved(tmp_path, doubled, tf.TensorSpec([None])))
    calls += [([np.float32([1, bad])], None) for bad in (60, -np.inf)]
    assert_same(in_onnx(frozen)[0], calls)
    differences = to_onnx(frozen).differences
    assert {(each.op, each.is_silent) for each in differences} == {
        ("Assert", False),
        ("CheckNumerics", False),
    }


@pytest.mark.parametrize("convert", [to_onnx, to_tflite])
def test_an_op_that_is_lacking_is_named_with_its_node_even_within_a_loop(convert):
    frozen, _ = traced(lambda x: tf.map_fn(lambda row: tf.math.digamma(row, name="odd"), x), [ROWS])
    with pytest.raises(Unconvertible, match=r'it lacks Digamma at "map/while/.*odd"') as caught:
        convert(frozen)
    assert [blocker.op for blocker in caught.value.blockers] == ["Digamma"]


@pytest.mark.parametrize(
    ("function", "reason"),
    [(tf.math.erf, "ONNX Runtime has no Erf of float64"), (tf.unique, "Unique.*compared as float32")],
)
def test_a_type_without_a_kernel_is_not_computed_with_fewer_digits(function, reason):
    frozen, _ = traced(function, [EDGES.astype(np.float64)])
    with pytest.raises(Unconvertible, match=reason):
        to_onnx(frozen)
