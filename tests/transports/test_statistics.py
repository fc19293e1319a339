"""The statistics extension, as tritonclient reads it, and the sums behind it."""

import pickle
import time

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from support.common import CORPUS
from support.servers import Client
from tritonclient.utils import InferenceServerException

import sigserve
from sigserve.serving.metrics import Metrics
from sigserve.serving.stages import Execution, Stages, rows_of

STAGES = ("queue", "compute_input", "compute_infer", "compute_output")
ROW = [1.0, 2.0, 3.0, 4.0]


@pytest.fixture(scope="module")
def served():
    model = CORPUS / "frozen_pbtxt/model"
    with sigserve.serve(model, name="m", rest_port=0, grpc_port=0, engine="tensorflow") as server:
        yield Client(*(int(each.rpartition(":")[2]) for each in (server.rest_url, server.grpc_address)))


def test_every_way_in_is_counted_once(served):
    over_rest = tritonclient.http.InferenceServerClient(f"127.0.0.1:{served.rest_port}")
    over_grpc = tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{served.grpc_port}")
    assert "statistics" in over_rest.get_server_metadata()["extensions"]
    assert over_rest.get_inference_statistics("m")["model_stats"][0]["last_inference"] == 0
    began = time.time()
    for _ in range(20):  # the later ones take the fast paths
        served.post("m:predict", {"instances": [ROW] * 2})
        served.predict("m", {"x": np.array([ROW] * 3, "f")})
    tensor = tritonclient.http.InferInput("x", [5, 4], "FP32").set_data_from_numpy(np.ones((5, 4), "f"))
    over_rest.infer("m", [tensor])
    served.post("m:predict", {"instances": [[1.0]]}, 400)
    served.http("GET", "/v1/models/m/metadata")

    (found,) = over_rest.get_inference_statistics()["model_stats"]
    assert (found["name"], found["version"]) == ("m", "1")
    assert (found["inference_count"], found["execution_count"]) == (105, 41)
    assert began <= found["last_inference"] / 1000 <= time.time()
    times = found["inference_stats"]
    assert [times[key]["count"] for key in ("success", "fail", *STAGES)] == [41, 1, 41, 41, 41, 41]
    assert all(times[key]["ns"] > 0 for key in ("fail", *STAGES))
    assert sum(times[key]["ns"] for key in STAGES) == pytest.approx(times["success"]["ns"], abs=4)
    sizes = {each["batch_size"]: each["compute_infer"]["count"] for each in found["batch_stats"]}
    assert sizes == {2: 20, 3: 20, 5: 1}

    assert over_rest.get_inference_statistics("m", "1") == {"model_stats": [found]}
    message = over_grpc.get_inference_statistics("m", "1")
    assert message == type(message)(model_stats=[found])
    for client in (over_rest, over_grpc):
        for name, version in (("other", ""), ("m", "7")):
            with pytest.raises(InferenceServerException, match=version or name):
                client.get_inference_statistics(name, version)
        client.close()


def test_a_joined_call_is_one_execution_and_workers_add_up():
    shared, metrics = Execution(3, 2.0), Metrics()
    for rows in (1, 2):
        stages = Stages()
        stages.executions, stages.rows, stages.scheduled, stages.returned_at = [shared], rows, 5.0, 106.0
        metrics.stages.count_answer("m", "1", stages, 100.0, 110.0)
    metrics.stages.count_batch("m", "2", 2, 3000, 20.0, (1.0, 2.0, 3.0))
    snapshot = pickle.loads(pickle.dumps(metrics.snapshot()))
    versions = Metrics.summed([snapshot, snapshot]).stages.versions
    first, second = versions["m", "1"][3], versions["m", "2"][4096]
    assert (first.answered, first.rows, first.executions, first.batch_engine) == (4, 6, 2, 4)
    assert (first.decode, first.queue, first.engine, first.encode) == (4, 12, 8, 16)
    assert (second.decode, second.queue, second.engine, second.encode) == (4, 16, 8, 12)
    assert first.last_time <= time.time()
    metrics.forget_stages(lambda name, version: version == 2)
    assert list(metrics.stages.versions) == [("m", "2")]


def test_rows_are_the_first_size_that_inputs_share():
    assert rows_of({"a": np.ones((4, 2)), "b": np.ones(4), "scale": np.ones(())}) == 4
    assert rows_of({"a": np.ones((4, 2)), "b": np.ones(3)}) == rows_of({}) == 1
