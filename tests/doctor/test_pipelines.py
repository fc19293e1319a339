"""A model that reads a tf.data pipeline answers every row as that pipeline would have."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders import run_stock, save_v1, v1_session, weights
from support.common import model_path, opened

import sigserve
from sigserve import Overrides

X = np.random.default_rng(0).uniform(1, 9, (5, 4)).astype("float32")
SHIFT = np.array([1, 2, 3, 4], "float32")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def slices(v1, *data):
    return v1.data.Dataset.from_tensor_slices(data if len(data) > 1 else data[0])


def halve(row):
    return row / 2


def centre(row):
    import tensorflow as tf

    return row - tf.reduce_mean(row)


def lookup(v1, rows):
    table = v1.lookup.StaticHashTable(
        v1.lookup.KeyValueTensorInitializer(["1", "2", "3"], [5.0, 6.0, 7.0]), -1.0
    )
    return rows.map(lambda row: table.lookup(v1.as_string(v1.cast(row, "int32")))).batch(2)


def captured(v1, rows):
    shift, scale = v1.constant(SHIFT) * 2, v1.Variable(3.0)
    return rows.map(lambda row: (row - shift) / scale).batch(2)


def ragged_rows(v1, rows):
    trimmed = rows.map(lambda row: v1.boolean_mask(row, row > 4))
    return trimmed.padded_batch(2, [4], -1.0)


def branching(v1, rows):
    return rows.map(lambda row: v1.cond(row[0] > 5, lambda: row * 2, lambda: -row)).batch(2)


PIPELINES = {
    "map": lambda v1, rows: rows.map(halve).batch(2),
    "no_step": lambda v1, rows: rows.batch(2),
    "reduce_in_a_row": lambda v1, rows: rows.map(centre).batch(2),
    "reduce_in_a_batch": lambda v1, rows: rows.batch(2).map(centre),
    "several_maps": lambda v1, rows: rows.map(halve).map(centre, 2).batch(3).map(v1.tanh).prefetch(1).cache(),
    "broadcast": lambda v1, rows: rows.map(lambda r: (r[0], r)).map(lambda first, r: r / first).batch(4),
    "reverse": lambda v1, rows: rows.map(lambda row: row[::-1]).batch(2),
    "captured": captured,
    "table": lookup,
    "cond": branching,
    "padded": ragged_rows,
    "fused": lambda v1, rows: rows.apply(v1.data.experimental.map_and_batch(centre, 2)),
    "rebatched": lambda v1, rows: rows.batch(2).map(centre).unbatch().map(centre).batch(3),
    "dict": lambda v1, rows: rows.map(lambda r: {"b": r, "a": r * r}).batch(2).map(lambda d: d["a"] - d["b"]),
    "zip": lambda v1, rows: v1.data.Dataset.zip((rows.map(centre), rows.map(halve))).map(v1.add).batch(2),
    "legacy_function": lambda v1, rows: rows.map_with_legacy_function(centre).batch(2),
}


def read_to_the_end(v1, session, iterator, output, feeds):
    session.run([v1.global_variables_initializer(), v1.tables_initializer()])
    if iterator is not None:
        session.run(iterator.initializer, feeds)
    batches = []
    with pytest.raises(v1.errors.OutOfRangeError):
        while True:
            batches.append(session.run(output))
    return np.concatenate(batches)


def save_with_signature(folder, pipeline, network=lambda v1, batch: batch @ weights(v1, 4, 3)):
    """Returns the pipeline's own answers for X."""
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [None, 4], "x")
        iterator = v1.data.make_initializable_iterator(pipeline(v1, slices(v1, x)))
        y = network(v1, iterator.get_next())
        save_v1(v1, session, folder, {"x": x}, {"y": y}, main_op=v1.tables_initializer())
        return read_to_the_end(v1, session, iterator, y, {x: X})


def save_checkpoint(v1, session, folder, features, labels):
    probabilities = v1.nn.softmax(features @ weights(v1, 4, 3), name="probabilities")
    v1.train.GradientDescentOptimizer(0.1).minimize(-v1.reduce_mean(labels * v1.log(probabilities)))
    session.run(v1.global_variables_initializer())
    v1.train.Saver().save(session, str(folder / "model"))
    return probabilities


def inputs_of(path):
    return list(sigserve.show(path).signatures["serving_default"].inputs)


def assert_answers(path, inputs, wanted, overrides=None):
    (got,) = sigserve.run(path, inputs, overrides).values()
    np.testing.assert_allclose(got, wanted, 1e-5, 1e-5)


@pytest.mark.parametrize("name", PIPELINES)
def test_every_row_gets_the_pipelines_own_answer(name, tmp_path):
    wanted = save_with_signature(tmp_path / "1", PIPELINES[name])
    assert len(wanted) == len(X)
    assert_answers(tmp_path / "1", {"x": X}, wanted, Overrides(strict=True))
    fixed = sigserve.fix(tmp_path / "1", tmp_path / "fixed").output
    np.testing.assert_allclose(run_stock(fixed, {"x": X})["y"], wanted, 1e-5, 1e-5)
    assert [finding for finding in sigserve.check(fixed)[0].findings if finding.repair != "none"] == []


ROW_STEPS = [
    lambda v1, rows: rows.map(halve),
    lambda v1, rows: rows.map(centre),
    lambda v1, rows: rows.map(lambda values: values * SHIFT, 2),
    lambda v1, rows: rows.map(lambda values: v1.cumsum(values, 0)),
    lambda v1, rows: rows.map(lambda values: (values, v1.reduce_max(values))).map(v1.subtract),
    lambda v1, rows: rows.prefetch(1),
    lambda v1, rows: rows.batch(3).map(centre).unbatch(),
]


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(ROW_STEPS), max_size=3),
    st.integers(1, 6),
    st.lists(st.sampled_from(ROW_STEPS[:-1]), max_size=2),
)
def test_any_chain_of_steps_is_carried(tmp_path_factory, before, size, after):
    def pipeline(v1, rows):
        for step in (*before, lambda v1, rows: rows.batch(size), *after):
            rows = step(v1, rows)
        return rows

    folder = tmp_path_factory.mktemp("chain")
    wanted = save_with_signature(folder, pipeline)
    np.testing.assert_allclose(sigserve.run(folder, {"x": X})["y"], wanted, 1e-4, 1e-4)


def test_elementwise_steps_need_no_dataset(tmp_path):
    save_with_signature(tmp_path, lambda v1, rows: rows.map(lambda row: (row - SHIFT) / 2).batch(2))
    model = opened(tmp_path)
    assert "MapDataset" not in {node.op for _, node in model.graph.within(model.serving_nodes())}


@pytest.mark.parametrize(
    "training",
    [
        lambda rows: rows.shuffle(5).map(centre).repeat(2).batch(2),
        lambda rows: rows.skip(1).take(2).map(centre).batch(2),
        lambda rows: rows.map(centre).batch(2, drop_remainder=True),
    ],
)
def test_no_row_is_dropped_repeated_or_moved(training, tmp_path):
    wanted = save_with_signature(tmp_path / "plain", PIPELINES["reduce_in_a_row"])
    save_with_signature(tmp_path / "training", lambda v1, rows: training(rows))
    assert_answers(tmp_path / "training", {"x": X}, wanted)


def test_steps_and_layers_that_spell_out_the_batch_size_take_any(tmp_path):
    def pipeline(v1, rows):
        return rows.batch(2, drop_remainder=True).map(lambda batch: v1.reshape(batch / 2, [2, 2, 2]))

    wanted = save_with_signature(tmp_path / "plain", PIPELINES["map"])
    save_with_signature(tmp_path / "fixed", pipeline, lambda v1, b: v1.reshape(b, [2, 4]) @ weights(v1, 4, 3))
    assert_answers(tmp_path / "fixed", {"x": X}, wanted)
    for path in (tmp_path / "fixed", model_path("checkpoint_fixed_batch")):
        summary = sigserve.show(path)
        assert [each.shape for each in summary.signatures["serving_default"].outputs.values()] == [(-1, 3)]
        assert "not-batchable" not in [finding.rule for finding in summary.findings]


def test_a_model_that_is_built_for_one_batch_size_refuses_another(tmp_path):
    def network(v1, batch):
        return batch @ weights(v1, 4, 3) + v1.zeros([2, 3], name="zeros")

    wanted = save_with_signature(tmp_path, lambda v1, rows: rows.map(halve).batch(2, True), network)
    assert_answers(tmp_path, {"x": X[:2]}, wanted[:2])
    with pytest.raises(sigserve.InputError, match=r"\(2, 4\)"):
        sigserve.run(tmp_path, {"x": X[:1]})


def test_sparse_and_time_major_batches_are_not_taken_apart(tmp_path):
    def sparse(v1, rows):
        return rows.batch(2).map(lambda batch: v1.sparse.from_dense(batch / 2))

    def from_sparse(v1, batch):
        return v1.sparse.sparse_dense_matmul(batch, weights(v1, 4, 3))

    wanted = save_with_signature(tmp_path / "sparse", sparse, from_sparse)
    assert_answers(tmp_path / "sparse", {"x": X}, wanted)
    wanted = save_with_signature(
        tmp_path / "time_major",
        lambda v1, rows: rows.batch(4).map(v1.transpose),
        lambda v1, batch: v1.matmul(batch, weights(v1, 4, 3), transpose_a=True),
    )
    assert_answers(tmp_path / "time_major", {"x": X}, wanted)


def test_without_batches_a_request_is_one_row_under_a_new_name(tmp_path):
    wanted = save_with_signature(
        tmp_path, lambda v1, rows: rows.map(centre), lambda v1, row: row[None] @ weights(v1, 4, 3)
    )
    assert inputs_of(tmp_path) == ["raw_input"]
    assert_answers(tmp_path, {"raw_input": X[3]}, wanted[3:4])


def test_rows_of_any_length_are_padded(tmp_path):
    texts = np.array([b"1 2", b"3", b"4 5 6"], object)
    with v1_session() as (v1, session):
        x = v1.placeholder("string", [None], "x")
        words = slices(v1, x).map(lambda text: v1.strings.to_number(v1.string_split([text]).values))
        iterator = v1.data.make_initializable_iterator(words.padded_batch(2, [None]))
        y = v1.reduce_sum(iterator.get_next(), 1) * v1.Variable(2.0)
        save_v1(v1, session, tmp_path, {"x": x}, {"y": y})
        wanted = read_to_the_end(v1, session, iterator, y, {x: texts})
    assert_answers(tmp_path, {"x": texts}, wanted)


@pytest.mark.parametrize("when", ["each_call", "load"])
def test_an_iterator_that_the_model_starts_itself_answers_every_row(when, tmp_path):
    wanted = save_with_signature(tmp_path / "plain", PIPELINES["map"])
    with v1_session() as (v1, session):
        x = v1.placeholder_with_default(v1.zeros([2, 4]), [None, 4], "x")
        iterator = v1.data.make_initializable_iterator(slices(v1, x).map(halve).batch(2))
        kernel = weights(v1, 4, 3)
        with v1.control_dependencies([iterator.initializer] if when == "each_call" else []):
            y = iterator.get_next() @ kernel
        options = {"main_op": iterator.initializer} if when == "load" else {}
        save_v1(v1, session, tmp_path / "started", {"x": x}, {"y": y}, **options)
    assert_answers(tmp_path / "started", {"x": X}, wanted)


def test_a_whole_tensor_is_one_element(tmp_path):
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [None, 4], "x")
        iterator = v1.data.make_initializable_iterator(v1.data.Dataset.from_tensors(x).map(centre))
        y = iterator.get_next() @ weights(v1, 4, 3)
        save_v1(v1, session, tmp_path, {"x": x}, {"y": y})
        wanted = read_to_the_end(v1, session, iterator, y, {x: X})
    assert_answers(tmp_path, {"x": X}, wanted)


OBSTACLES = {
    "filters rows": lambda v1, rows: rows.filter(lambda row: row[0] > 0).map(halve).batch(2),
    "Python function": lambda v1, rows: rows.map(
        lambda row: v1.reshape(v1.py_func(halve, [row], "float32"), [4])
    ).batch(2),
    "at random": lambda v1, rows: rows.map(lambda row: row / 2 + v1.random_normal([4], stddev=1e-9)).batch(2),
    "row by row": lambda v1, rows: rows.flat_map(lambda row: v1.data.Dataset.from_tensors(row / 2)).batch(2),
    "pairs each row": lambda v1, rows: v1.data.Dataset.zip((rows, rows.skip(1))).map(v1.add).batch(2),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_a_step_that_cannot_be_carried_makes_a_new_input_and_the_old_one_is_refused(reason, tmp_path):
    wanted = save_with_signature(tmp_path / "plain", PIPELINES["map"])
    save_with_signature(tmp_path / "cut", OBSTACLES[reason])
    (finding,) = [f for f in sigserve.check(tmp_path / "cut")[0].findings if f.rule == "input-pipeline"]
    assert reason in finding.remedy and '"preprocessed"' in finding.remedy
    assert_answers(tmp_path / "cut", {"preprocessed": X / 2}, wanted)
    with pytest.raises(sigserve.InputError, match="preprocessed"):
        sigserve.run(tmp_path / "cut", {"x": X})


def test_raw_data_is_not_steered_to_the_cut(tmp_path):
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [None, 4], "x")
        rows = slices(v1, x).filter(lambda row: row[0] > 0).map(lambda row: row / 2).batch(2)
        batch = v1.data.make_initializable_iterator(rows).get_next(name="features")
        save_v1(v1, session, tmp_path, {"x": x}, {"y": batch @ weights(v1, 4, 3)})
    assert inputs_of(tmp_path) == ["preprocessed"]
    with pytest.raises(sigserve.InputError, match="Preprocess the data first") as refusal:
        sigserve.run(tmp_path, {"x": X})
    assert "Did you mean" not in str(refusal.value)
    table = pa.table({"x": X.tolist()})
    with pytest.raises(sigserve.InputError, match="after preprocessing"):
        sigserve.score(tmp_path, table)
    assert sigserve.score(tmp_path, table, columns={"preprocessed": "x"}).scored == len(X)


def test_the_input_of_a_queue_is_not_bound_to_what_it_delivers(tmp_path):
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [None, 4], "x")
        batch = v1.train.batch([x / 2], 2, enqueue_many=True)
        save_v1(v1, session, tmp_path, {"x": x}, {"y": batch @ weights(v1, 4, 3)})
    assert inputs_of(tmp_path) == ["preprocessed"]


def prepare(row, label):
    """Its random and its Python step touch only the label."""
    import tensorflow as tf

    noisy = tf.one_hot(label, 3) + tf.random.uniform([3], 0, 0.1)
    return centre(row) * SHIFT, tf.reshape(tf.numpy_function(np.abs, [noisy], "float32"), [3])


LABELS = np.array([0, 1, 2, 0, 1], "int32")


def test_a_checkpoint_takes_the_pipelines_placeholder_and_needs_no_label(tmp_path):
    with v1_session() as (v1, session):
        x, labels = v1.placeholder("float32", [5, 4], "pixels"), v1.placeholder("int32", [5])
        size = v1.placeholder("int64", [], "batch_size")
        iterator = v1.data.make_initializable_iterator(slices(v1, x, labels).map(prepare).batch(size))
        y = save_checkpoint(v1, session, tmp_path, *iterator.get_next())
        wanted = read_to_the_end(v1, session, iterator, y, {x: X, labels: LABELS, size: 2})
    assert inputs_of(tmp_path) == ["pixels"]
    assert_answers(tmp_path, {"pixels": X[:3]}, wanted[:3])
    assert_answers(tmp_path, {"pixels": X[:3]}, wanted[:3], Overrides(outputs={"y": "probabilities"}))
    fixed = sigserve.fix(tmp_path, tmp_path / "fixed").output
    np.testing.assert_allclose(run_stock(fixed, {"pixels": X})["probabilities"], wanted, 1e-5, 1e-6)


def records_of(v1, folder):
    with v1.io.TFRecordWriter(str(folder / "train.tfrecord")) as writer:
        for row, label in zip(X, LABELS, strict=True):
            example = v1.train.Example()
            example.features.feature["image/pixels"].float_list.value.extend(row)
            example.features.feature["label"].int64_list.value.append(label)
            writer.write(example.SerializeToString())
    return v1.data.TFRecordDataset(str(folder / "train.tfrecord"))


def fields(v1):
    return {"image/pixels": v1.FixedLenFeature([4], "float32"), "label": v1.FixedLenFeature([], "int64")}


def from_records(v1, folder):
    parsed = records_of(v1, folder).map(lambda record: v1.parse_single_example(record, fields(v1)))
    return parsed.map(lambda row: prepare(row["image/pixels"], row["label"])).batch(2)


def from_batches_of_records(v1, folder):
    parsed = records_of(v1, folder).batch(2).map(lambda records: v1.parse_example(records, fields(v1)))
    return parsed.map(lambda batch: (centre(batch["image/pixels"]), v1.one_hot(batch["label"], 3)))


def from_constants(v1, folder):
    shift = v1.constant(SHIFT)
    return slices(v1, X, LABELS).map(lambda row, label: prepare(row + shift, label)).batch(2)


def from_a_generator(v1, folder):
    rows = v1.data.Dataset.from_generator(
        lambda: zip(X, LABELS, strict=True), ("float32", "int32"), ([4], [])
    )
    return rows.map(prepare).batch(2)


@pytest.mark.parametrize(
    ("source", "key"),
    [
        (from_constants, "raw_input"),
        (from_a_generator, "raw_input"),
        (from_records, "raw_image_pixels"),
        (from_batches_of_records, "raw_image_pixels"),
    ],
)
def test_the_request_takes_the_place_of_a_one_shot_iterators_data(source, key, tmp_path):
    (tmp_path / "model").mkdir()
    with v1_session() as (v1, session):
        iterator = v1.data.make_one_shot_iterator(source(v1, tmp_path))
        y = save_checkpoint(v1, session, tmp_path / "model", *iterator.get_next())
        wanted = read_to_the_end(v1, session, None, y, {})
    assert inputs_of(tmp_path / "model") == [key]
    assert_answers(tmp_path / "model", {key: X}, wanted)


def test_no_file_is_read_that_a_request_names(tmp_path):
    for number, row in enumerate(X):
        row.tofile(tmp_path / f"{number}.bin")
    with v1_session() as (v1, session):
        names = v1.placeholder("string", [None], "names")
        rows = slices(v1, names).map(
            lambda name: v1.reshape(v1.decode_raw(v1.read_file(name), "float32"), [4])
        )
        iterator = v1.data.make_initializable_iterator(rows.map(halve).batch(2))
        y = iterator.get_next() @ weights(v1, 4, 3)
        save_v1(v1, session, tmp_path / "model", {"names": names}, {"y": y})
        wanted = read_to_the_end(v1, session, iterator, y, {names: sorted(map(str, tmp_path.glob("*.bin")))})
    assert_answers(tmp_path / "model", {"raw_file_contents": [row.tobytes() for row in X]}, wanted)


@pytest.mark.parametrize("switch", ["reinitializable", "feedable"])
@pytest.mark.parametrize("training", ["alike", "augmented", "different"])
def test_of_several_pipelines_the_one_for_testing_is_followed(switch, training, tmp_path):
    with v1_session() as (v1, session):
        rows = slices(v1, X, np.eye(3, dtype="float32")[LABELS])
        step = {"alike": centre, "augmented": lambda r: r + v1.random_normal([4]), "different": halve}[
            training
        ]
        train = rows.shuffle(5).map(lambda row, label: (step(row), label)).batch(3)
        test = rows.map(lambda row, label: (centre(row), label)).batch(2)
        structure = v1.data.get_output_types(test), v1.data.get_output_shapes(test)
        if switch == "reinitializable":
            iterator = v1.data.Iterator.from_structure(*structure)
            iterator.make_initializer(train)
            start, feeds = iterator.make_initializer(test), {}
        else:
            handle = v1.placeholder("string", [])
            iterator = v1.data.Iterator.from_string_handle(handle, *structure)
            handles = [v1.data.make_one_shot_iterator(each).string_handle() for each in (train, test)]
            start, feeds = v1.no_op(), {handle: session.run(handles[1])}
        y = save_checkpoint(v1, session, tmp_path, *iterator.get_next())
        session.run(start)
        wanted = session.run(y, feeds)
    if training == "different":
        assert_answers(tmp_path, {"input": X[:2] - X[:2].mean(1, keepdims=True)}, wanted)
    else:
        assert_answers(tmp_path, {"raw_input": X[:2]}, wanted)
