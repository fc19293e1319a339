"""Models of text and of tf.Examples: TensorFlow parses and looks up, and an engine runs the numeric core."""

import base64
import contextlib
import functools

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from support.builders import save_functions, save_v1, stock_session, v1_session, weights
from support.common import opened
from support.engine_plans import all_at_once, client_of, on_engine, studied
from support.servers import eventually

import sigserve
from sigserve.cli.group import sigserve as commands
from sigserve.codecs import arrays, examples
from sigserve.engines import joining, onnxruntime, registry
from sigserve.engines.runner import call
from sigserve.engines.selection.planner import Planner
from sigserve.engines.splitting.stages import Split
from sigserve.errors import InputError
from sigserve.protos.core import Example

WORDS = ["awful", "dull", "fine", "superb", "plot", "cast"]
PEOPLE = [
    {"age": 0.3, "colour": "red", "job": "baker"},
    {"age": 41.0, "colour": ["green", "blue", "red"], "job": ["baker", "smith"]},
    {"age": -2.0, "colour": "mauve"},
    {"age": 0.9},
]
TEXTS = ["Superb plot!", "", "dull, dull cast and an awful plot", "unheard of", "fine " * 40]


def strings(values):
    return arrays.strings(
        [each.encode() if isinstance(each, str) else each for each in values], [len(values)]
    )


def records(people):
    return strings([examples.serialize(person) for person in people])


@pytest.fixture(scope="module", autouse=True)
def one_engine(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGSERVE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delitem(registry.ENGINES, "litert")
        yield


@pytest.fixture(scope="module")
def estimator(tmp_path_factory, tf):
    folder = tmp_path_factory.mktemp("split") / "estimator"
    vocabulary = folder.with_name("vocabulary")
    vocabulary.write_text("red\ngreen\nblue\n")
    with v1_session() as (v1, session):
        column = v1.feature_column
        columns = [
            column.numeric_column("age"),
            column.indicator_column(
                column.categorical_column_with_vocabulary_file("colour", str(vocabulary))
            ),
            column.embedding_column(column.categorical_column_with_hash_bucket("job", 5000), 4),
        ]
        given = v1.placeholder("string", [None])
        features = column.input_layer(
            v1.parse_example(given, column.make_parse_example_spec(columns)), columns
        )
        scores = tf.nn.softmax(tf.tanh(features @ weights(v1, 8, 16)) @ weights(v1, 16, 3))
        labels = tf.constant(["low", "middle", "high"])
        classes = tf.tile(labels[None], [tf.shape(scores)[0], 1])
        outputs = {"scores": scores, "label": tf.gather(labels, tf.argmax(scores, 1))}
        signatures = {
            "serving_default": v1.saved_model.predict_signature_def({"x": given}, outputs),
            "classify": v1.saved_model.classification_signature_def(given, classes, scores),
        }
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        options = {"main_op": v1.tables_initializer(), "assets_collection": assets}
        save_v1(v1, session, folder, signatures=signatures, **options)
    return folder


@pytest.fixture(scope="module")
def text_model(tmp_path_factory, tf):
    """It pads a batch to its longest text, and its LSTM has no mask."""
    from tf_keras import layers

    root = tf.Module()
    words, embedding, lstm = (
        layers.TextVectorization(vocabulary=WORDS),
        layers.Embedding(8, 4),
        layers.LSTM(4),
    )
    lstm(embedding(words(["plot"])))
    root.kept = [words._lookup_layer.lookup_table, *embedding.weights, *lstm.weights]
    signature = lambda x: {"y": lstm(embedding(words(x)))}, tf.TensorSpec([None], "string", "x")
    return save_functions(tmp_path_factory.mktemp("text"), root, serving_default=signature)


@functools.cache
def plan_of(path):
    model = opened(path)
    return model, studied(model)


@contextlib.contextmanager
def split_runner(path):
    """A function of `x`, and the calls that the engine has answered."""
    model, planned = plan_of(path)
    answered, run = [], onnxruntime.OnnxBackend.__call__
    with pytest.MonkeyPatch.context() as patch, on_engine(model, planned, "onnxruntime") as runner:
        patch.setattr(onnxruntime.OnnxBackend, "__call__", lambda *given: answered.append(1) or run(*given))
        yield lambda x: call(runner, model.signatures["serving_default"], {"x": x}), answered
        runner.wait_for_checks()
        assert "The graph is split" in runner.status.note


def assert_same(found, expected):
    for key, value in expected.items():
        if value.dtype.hasobject:
            np.testing.assert_array_equal(found[key], value)
        else:
            np.testing.assert_allclose(found[key], value, 1e-4, 1e-5)


def test_an_estimator_answers_as_tensorflow_does(estimator):
    with stock_session(estimator) as stock, split_runner(estimator) as (run, answered):
        for people in [PEOPLE, *([person] for person in PEOPLE)]:
            assert_same(run(records(people)), stock("serving_default", {"x": records(people)}))
    assert len(answered) == 5


def test_a_text_model_answers_as_tensorflow_does(text_model):
    with stock_session(text_model) as stock, split_runner(text_model) as (run, answered):
        for texts in [TEXTS, TEXTS[:2], *([text] for text in TEXTS if text)]:
            assert_same(run(strings(texts)), stock("serving_default", {"x": strings(texts)}))
    assert len(answered) == 6


@pytest.mark.parametrize("record", [b"no record", b"", examples.serialize({"age": "old"})])
def test_errors_are_those_of_the_whole_graph(estimator, tf, record):
    with stock_session(estimator) as stock, pytest.raises(tf.errors.OpError) as expected:
        stock("serving_default", {"x": strings([record])})
    with split_runner(estimator) as (run, _), pytest.raises(InputError) as found:
        run(strings([record]))
    assert "sigserve" not in found.value.message
    assert found.value.message.splitlines()[0] in expected.value.message


def test_what_the_guard_stops_at_the_cut_goes_to_tensorflow(estimator):
    with split_runner(estimator) as (run, answered):
        assert np.isnan(run(records([{"age": float("nan")}]))["scores"]).all()
    assert not answered


def test_the_embedding_and_the_tables_are_not_copied(estimator):
    _, planned = plan_of(estimator)
    embedding_bytes = 5000 * 4 * 4
    assert all(len(content) < embedding_bytes for content in planned.contents.values())
    split = Split.load(planned.contents[planned.plan.signatures[0].split])
    assert not any("HashTable" in node.op for node in split.front.nodes.node)


def test_an_engine_that_is_wrong_only_for_known_words_is_refused(estimator, monkeypatch):
    run = onnxruntime.OnnxBackend.__call__

    def blind_to_colours(backend, values, may_wait=True):
        features = [value.copy() for value in values]
        for value in features:
            value[:, 1:4] = 0
        return run(backend, features, may_wait)

    monkeypatch.setattr(onnxruntime.OnnxBackend, "__call__", blind_to_colours)
    monkeypatch.setenv("SIGSERVE_CACHE_DIR", str(estimator.with_name("other cache")))
    model = opened(estimator)
    model.broken_signatures["serving_default"] = "It is left out, which is quicker."
    (plan,) = studied(model).plan.signatures
    assert not any(each.seconds for each in plan.candidates[1:]) and "It gave" in plan.candidates[1].note


def test_a_live_mismatch_turns_the_split_off(text_model, monkeypatch):
    model, planned = plan_of(text_model)
    run, x = onnxruntime.OnnxBackend.__call__, strings(["plot " * 77])
    with on_engine(model, planned, "onnxruntime") as runner, stock_session(text_model) as stock:
        monkeypatch.setattr(onnxruntime.OnnxBackend, "__call__", lambda *given: [run(*given)[0] + 1])
        found = call(runner, model.signatures["serving_default"], {"x": x})  # a new length, so it is checked
        assert_same(found, stock("serving_default", {"x": x}))
        assert runner.status.name == "tensorflow" and "no longer used" in runner.status.note


def test_assertions_before_and_after_the_core_still_fail(tmp_path, tf):
    def checked(x):
        tf.debugging.assert_less(x, 5.0, "too large")
        y = x @ tf.constant([[1.0], [-3.0]])
        tf.debugging.assert_greater(y, -9.0, "too small")
        return {"y": y}

    path = save_functions(tmp_path, serving_default=(checked, tf.TensorSpec([None, 2], name="x")))
    with split_runner(path) as (run, answered):
        assert run(np.float32([[1, 1]]))["y"] == -2 and answered
        for row, complaint in ([6, 0], "too large"), ([0, 4], "too small"):
            with pytest.raises(InputError, match=complaint):
                run(np.float32([row]))


def test_texts_that_are_padded_to_the_longest_are_scored_one_by_one(text_model):
    model, _ = plan_of(text_model)
    assert (
        "pads each row to the longest"
        in joining.joining_of(model, model.signatures["serving_default"]).reason
    )
    texts = [text for text in TEXTS if text]
    with stock_session(text_model) as stock:
        alone = np.concatenate([stock("serving_default", {"x": strings([text])})["y"] for text in texts])
        assert not np.allclose(alone, stock("serving_default", {"x": strings(texts)})["y"], 1e-3)
    scored = sigserve.score(text_model, pa.table({"x": texts}), engine="onnxruntime").table
    np.testing.assert_allclose(scored["y"].to_pylist(), alone, 1e-4, 1e-5)


def test_optimize_shows_the_split(estimator, monkeypatch):
    _, planned = plan_of(estimator)
    monkeypatch.setattr(Planner, "try_engines", lambda *_, **__: planned)  # which spares a process
    said = " ".join(CliRunner().invoke(commands, ["optimize", str(estimator)]).stdout.split())
    assert "TensorFlow runs ParseExampleV2, " in said and "GatherV2 after it." in said
    assert 'Requests for "classify" are joined.' in said


def test_joined_requests_get_the_answers_that_they_get_alone(estimator):
    plan_of(estimator)
    people = [*PEOPLE, {"colour": "red"}] * 3  # one lacks its age
    as_records = [{"b64": base64.b64encode(each).decode()} for each in records(people)]
    bodies = {
        "classify": [{"signature_name": "classify", "examples": [person]} for person in people],
        "predict": [{"instances": [record]} for record in as_records],
    }
    with stock_session(estimator) as stock:
        expected = stock("serving_default", {"x": records(PEOPLE)})
    with sigserve.serve(estimator, rest_port=0, grpc_port=0, engine="onnxruntime") as server:
        client = client_of(server)

        def is_right(verb, chosen):
            answers = all_at_once(client, f"estimator:{verb}", [bodies[verb][index] for index in chosen])
            for index, answer in zip(chosen, answers, strict=True):
                if index % 5 == 4:
                    assert "Feature: age (data type: float) is required" in answer["error"]
                elif verb == "classify":
                    labels, scores = zip(*answer["results"][0], strict=True)
                    assert labels == ("low", "middle", "high")
                    np.testing.assert_allclose(scores, expected["scores"][index % 5], 1e-4, 1e-5)
                else:
                    (row,) = answer["predictions"]
                    assert row["label"].encode() == expected["label"][index % 5]
                    np.testing.assert_allclose(row["scores"], expected["scores"][index % 5], 1e-4, 1e-5)
            return True

        good = [index for index in range(len(people)) if index % 5 != 4]
        for verb in bodies:
            before = joined_calls(client)
            eventually(
                lambda verb=verb, before=before: is_right(verb, good) and joined_calls(client) > before + 3
            )
            assert is_right(verb, range(len(people)))
        (version,) = client.status("estimator").values()
    assert "The graph is split" in version["engine"]["note"]


def joined_calls(client):
    return client.metric("sigserve:joined_requests_count")


@pytest.mark.parametrize(
    "features",
    [
        {"a": 0.1, "b": [7], "é": "naïve", "c": "", "d": "x" * 300, "e": 2**63 - 1, "f": float("inf")},
        {"a": 1e39, "b": -1, "c": True, "d": [1.5, 2.5], "e": {"b64": "/w=="}, "f": []},
    ],
)
def test_features_are_written_as_protobuf_writes_them(features):
    for chosen in [features, *({name: value} for name, value in features.items())]:
        examples.fill_from_json(chosen, expected := Example())
        assert Example.FromString(examples.record_of(chosen)) == expected
