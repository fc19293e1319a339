"""`samples`, `quantiles` and `seed` give the same numbers in `run`, `score` and every protocol."""

import json

import numpy as np
import pytest
import tritonclient.grpc
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import CORPUS
from support.servers import predict_request, refused

import sigserve
from sigserve.cli.commands import run
from sigserve.errors import InputError
from sigserve.probing.draws import sampling_of

EDWARD = CORPUS / "edward_linear_regression/model"
CASE = json.loads((EDWARD.parent / "case.json").read_text())
ROWS = np.array(CASE["inputs"]["X"]["value"], np.float32)
ASKED = {"samples": 200, "quantiles": "0.025,0.5", "seed": 7}


@pytest.fixture(scope="module")
def edward():
    with sigserve.load(EDWARD) as model:
        yield model


@pytest.fixture(scope="module")
def expected():
    flags = [f"--{name}={value}" for name, value in ASKED.items()]
    done = CliRunner().invoke(run.command, [str(EDWARD), f"X={ROWS.tolist()}", "--json", *flags])
    y = json.loads(done.stdout)["y"]
    low, middle = y["quantiles"]["0.025"], y["quantiles"]["0.5"]
    return {"y_mean": y["mean"], "y_stddev": y["stddev"], "y_q2.5": low, "y_q50": middle}


def assert_is_edwards(mean, stddev):
    np.testing.assert_allclose(mean, CASE["outputs"]["y"]["mean"], atol=0.08)
    np.testing.assert_allclose(stddev, CASE["outputs"]["y"]["stddev"], rtol=0.03)


@pytest.mark.parametrize("seed", [None, 0])
def test_each_draw_has_weights_of_its_own(edward, seed):
    y = edward.sample(ROWS, samples=20_000, seed=seed)["y"]
    assert_is_edwards(y.mean, y.stddev)


def test_a_row_draws_by_its_position(edward, expected):
    import pyarrow as pa

    table = pa.table({"X": [*ROWS.tolist(), ROWS[0].tolist()]})
    scored = sigserve.score(EDWARD, table, **ASKED).table.to_pydict()
    assert {key: column[:2] for key, column in scored.items()} == expected
    assert scored["y_mean"][2] != scored["y_mean"][0]
    assert edward.sample(ROWS[:1], **ASKED)["y"].mean.tolist() == expected["y_mean"][:1]


def test_a_seeded_job_resumes_with_the_same_draws(tmp_path):
    np.save(tmp_path / "rows.npy", np.repeat(ROWS[:1], 400, 0))

    def score(name, **options):
        sigserve.score(EDWARD, tmp_path / "rows.npy", tmp_path / name, **options)
        return np.loadtxt(tmp_path / name, skiprows=1)

    def stop(done, share):
        if done >= 100:
            raise KeyboardInterrupt

    whole = score("whole.csv", seed=1)
    assert whole.std() == pytest.approx(CASE["outputs"]["y"]["stddev"][0], rel=0.15)
    with pytest.raises(KeyboardInterrupt):
        score("resumed.csv", seed=1, batch_size=2, progress=stop)
    for seed in (2, None):
        with pytest.raises(InputError, match="options"):
            score("resumed.csv", seed=seed, resume=True)
    assert score("resumed.csv", seed=1, batch_size=5, resume=True).tolist() == whole.tolist()


def test_rest_gives_what_run_gives(server, edward, expected):
    body = {"inputs": ROWS.tolist()}
    for _ in range(3):  # so that it has a fast path, if it can
        assert len(server.post("edward:predict", body)["outputs"]) == 2
    assert server.post("edward:predict", body | ASKED | {"quantiles": [0.025, 0.5]})["outputs"] == expected
    by_row = server.post(
        "edward:predict?samples=200&quantiles=0.025,0.5&seed=7", {"instances": ROWS.tolist()}
    )
    assert by_row["predictions"][1] == {key: column[1] for key, column in expected.items()}
    one = server.post("edward:predict?seed=7", body)["outputs"]
    assert np.float32(one).tolist() == edward.run(ROWS, seed=7)["y"].tolist()
    inputs = [{"name": "X", "datatype": "FP32", "shape": ROWS.shape, "data": ROWS.tolist()}]
    answer = server.http(
        "POST", "/v2/models/edward/infer", json.dumps({"inputs": inputs, "parameters": ASKED})
    )
    assert {each["name"]: each["data"] for each in json.loads(answer.body)["outputs"]} == expected
    described = json.loads(server.http("GET", "/v1/models/edward/openapi.json").body)
    parameters = described["paths"]["/v1/models/edward:predict"]["post"]["parameters"]
    assert [each["name"] for each in parameters] == list(ASKED)


def test_grpc_gives_what_run_gives(server, expected, tf):
    metadata = [(name, str(value)) for name, value in ASKED.items()]
    request = predict_request("edward", {"X": ROWS})
    calls = [server.prediction.Predict.future(request, 60, metadata=each) for each in [metadata, ()] * 4]
    for call in calls[::2]:
        assert {key: tf.make_ndarray(x).tolist() for key, x in call.result().outputs.items()} == expected
    assert list(calls[1].result().outputs) == ["y"]
    with tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{server.grpc_port}") as client:
        x = tritonclient.grpc.InferInput("X", ROWS.shape, "FP32").set_data_from_numpy(ROWS)
        result = client.infer("edward", [x], parameters=ASKED)
    assert {key: result.as_numpy(key).tolist() for key in expected} == expected


def test_a_server_has_limits_and_drops_no_option(server):
    body = {"instances": ROWS.tolist()}
    for target, more, text in [
        ("predict", {"samples": 100_001}, "the limit samples"),
        ("predict", {"samples": 100_000, "instances": ROWS.tolist() * 100}, "16,777,216 numbers"),
        ("predict", {"samples": 1}, "from 2"),
        ("predict", {"quantiles": [0.5]}, "takes `samples` too"),
        ("predict?seed=1", {"seed": 2}, "twice"),
        ("regress?samples=5", {}, "Use Predict"),
    ]:
        assert text in server.post(f"edward:{target}", body | more, 400)["error"]


def test_draws_stop_at_the_deadline(server):
    request = predict_request("looping", {"n": np.array([2**62])})
    with refused("DEADLINE_EXCEEDED", ""):
        server.prediction.Predict(request, 0.3, metadata=[("samples", "5")])
    answer = server.post("looping:predict?samples=5", {"inputs": [3]})["outputs"]
    assert (answer["y_mean"], answer["y_stddev"]) == ([3], [0])


def test_fix_bakes_the_statistics(tmp_path, tf):
    fixed = sigserve.fix(EDWARD, tmp_path / "first", samples=20_000)
    assert (fixed.proofs[-1].signature, fixed.proofs[-1].result) == ("samples", "same")
    loaded = tf.saved_model.load(str(fixed.output))
    found = loaded.signatures["samples"](X=tf.constant(ROWS))
    assert_is_edwards(found["y_mean"], found["y_stddev"])
    np.testing.assert_allclose(found["y_q95"], found["y_mean"] + 1.645 * found["y_stddev"], atol=0.12)
    assert list(loaded.signatures["serving_default"](X=tf.constant(ROWS))) == ["y"]
    with pytest.raises(InputError, match="draws no random numbers"):
        sigserve.fix(CORPUS / "frozen_pb/model", tmp_path / "second", samples=10)


values = st.none() | st.booleans() | st.integers() | st.floats() | st.text("0123456789.,-e[] na", max_size=8)


@settings(max_examples=60)
@given(st.just(5) | values, values | st.lists(values, max_size=3), st.none() | values)
def test_any_options_are_taken_or_refused(samples, quantiles, seed):
    try:
        sampling = sampling_of(samples, quantiles, seed)
    except InputError as error:
        assert error.message.startswith("`")
    else:
        assert sampling is None or all(0 <= share <= 1 for share in sampling.quantiles)


@pytest.mark.parametrize("shape", [(2,), (101, 3), (50, 2, 0), (7, 2, 2)])
def test_quantiles_are_numpys(shape):
    draws = np.random.default_rng(0).normal(size=shape)
    draws[0, ...].flat[1:2] = np.nan
    sampling = sampling_of(len(draws), [0, 0.025, 0.5, 0.999, 1])
    found = sampling.distribution(sampling.statistics({"y": draws}), "y").quantiles
    for share, values in found.items():
        np.testing.assert_allclose(values, np.quantile(draws, share, axis=0), atol=1e-12)
