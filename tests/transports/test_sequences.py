"""Sequences, as Triton's own clients send them."""

import contextlib
import json
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from support.builders import save_v1, v1_session
from support.servers import eventually, own_server
from tritonclient.utils import InferenceServerException


def save_sum(folder, first):
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [1], "x")
        total = v1.assign_add(v1.Variable([first]), x)
        return save_v1(v1, session, folder, {"x": x}, {"y": v1.identity(total)})


@pytest.fixture(scope="module")
def base(tmp_path_factory, tf):
    return save_sum(tmp_path_factory.mktemp("sequences") / "sum/1", 100.0).parent


@pytest.fixture(scope="module")
def served(base):
    with own_server(base, "--workers=2", "--rollout=shadow=100%,allow_state=true") as server:
        yield server


def client_of(library, server):
    port = server.rest_port if library is tritonclient.http else server.grpc_port
    return contextlib.closing(library.InferenceServerClient(f"127.0.0.1:{port}"))


def inputs_of(library, value):
    return [library.InferInput("x", [1], "FP32").set_data_from_numpy(np.float32([value]))]


def add(server, value, library=tritonclient.http, model="sum", **options):
    """On a connection of its own, which any worker may get."""
    with client_of(library, server) as client:
        return client.infer(model, inputs_of(library, value), **options).as_numpy("y").item()


@pytest.mark.parametrize("library", [tritonclient.http, tritonclient.grpc])
def test_each_sequence_has_its_own_state_on_any_connection(served, library):
    add(served, 1000, library)
    assert [add(served, 1, library, sequence_id=name, sequence_start=True) for name in (7, "7")] == [101, 101]
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda _: add(served, 1, library, sequence_id=7), range(12))
    assert sorted(totals) == list(range(102, 114))
    assert add(served, 5, library, sequence_id="7", sequence_end=True) == 106
    assert (add(served, 0, library) - 100) % 1000 == 0
    for name, why in (("7", "It has ended"), ("other", "never started")):
        with pytest.raises(InferenceServerException, match=f"is not open.*{why}"):
            add(served, 1, library, sequence_id=name)
    assert add(served, 2, library, sequence_id="7", sequence_start=True) == 102


def test_a_request_that_fails_after_its_call_changes_nothing(served):
    add(served, 1, sequence_id=1, sequence_start=True)
    with pytest.raises(InferenceServerException, match="no output"):
        add(
            served,
            50,
            sequence_id=1,
            sequence_end=True,
            outputs=[tritonclient.http.InferRequestedOutput("z")],
        )
    assert add(served, 1, sequence_id=1) == 102


def test_an_id_in_another_place_is_not_passed_over(served):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
    misplaced = {"sequence_id": 1}
    for body in ({"inputs": [tensor], **misplaced}, {"inputs": [{**tensor, "parameters": misplaced}]}):
        response = served.http("POST", "/v2/models/sum/infer", json.dumps(body))
        assert (response.status, b"of the request itself" in response.body) == (400, True)


def test_a_stream_answers_in_order_and_outlasts_an_error(served):
    answers = queue.Queue()
    with client_of(tritonclient.grpc, served) as client:
        assert "sequence" in client.get_server_metadata().extensions
        client.start_stream(lambda result, error: answers.put(error or result.as_numpy("y").item()))
        for value, name in enumerate(["s", "s", "unknown", "s"]):
            inputs = inputs_of(tritonclient.grpc, value)
            client.async_stream_infer("sum", inputs, sequence_id=name, sequence_start=not value)
        first, second, error, last = (answers.get(timeout=60) for _ in range(4))
    assert (first, second, last) == (100, 101, 104)
    assert "is not open" in error.message()


def test_a_sequence_stays_on_its_version_or_fails(served, base):
    add(served, 1, sequence_id="old", sequence_start=True)
    save_sum(base / ".staging", 200.0).rename(base / "2")
    eventually(lambda: served.states("sum").get(2) == "AVAILABLE")
    assert add(served, 1, sequence_id="new", sequence_start=True, model_version="2") == 201
    assert [add(served, 1, sequence_id=name) for name in ("old", "new")] == [102, 202]
    assert add(served, 0, model_version="2") == 200, "a sequence's call was shadowed"
    with pytest.raises(InferenceServerException, match="began on version 1, and cannot go on with version 2"):
        add(served, 1, sequence_id="old", model_version="2")
    assert served.http("POST", "/v2/repository/models/sum/promote", "{}").status == 200
    eventually(lambda: served.states("sum")[1] == "END")
    with pytest.raises(InferenceServerException, match="version 1, which is no longer served"):
        add(served, 1, sequence_id="old")
    assert add(served, 1, sequence_id="old", sequence_start=True) == 201


def test_a_model_with_no_state_ignores_the_parameters(server):
    assert add(server, 1, model="adder", sequence_id=3) == add(server, 1, model="adder") == 8
