"""Versions, reloads, warm-up and shutdown, in real server processes."""

import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.builders import publish, save_adder
from support.common import CORPUS, copy_of
from support.servers import config_text, eventually, predict_request, refused, reload, stock_server

import sigserve
from sigserve.codecs.files import tfrecord

WARMUP = "assets.extra/tf_serving_warmup_requests"


def answer(server, name="m"):
    return server.post(f"{name}:predict", {"instances": [0]})["predictions"][0]


def test_twenty_swaps_under_load_lose_no_request(tmp_path):
    publish(tmp_path, 1)
    live, done, swapping = [1, 1], threading.Event(), threading.Event()

    def load(ask):
        seen = []
        while not done.is_set():
            swapping.wait(0.03)  # full speed during each swap, and slower until the next
            oldest = live[0]
            seen.append(ask())
            assert oldest <= seen[-1] <= live[1]
        return seen

    def by_grpc():
        response = server.prediction.Predict(predict_request("m", {"x": [0.0]}), 60)
        assert response.outputs["y"].float_val == [response.model_spec.version.value]
        return response.model_spec.version.value

    with (
        stock_server(
            "--model_name=m", f"--model_base_path={tmp_path}", "--file_system_poll_wait_seconds=1"
        ) as server,
        ThreadPoolExecutor() as pool,
    ):
        clients = [pool.submit(load, ask) for ask in (by_grpc, lambda: answer(server)) * 2]
        try:
            for number in range(2, 22):
                live[1] = number
                publish(tmp_path, number)
                eventually(lambda number=number: number in server.states("m"))
                swapping.set()
                eventually(lambda number=number: server.states("m")[number - 1] == "END")
                swapping.clear()
                live[0] = number
        finally:
            done.set()
        assert all(len(set(client.result())) >= 20 for client in clients)


def test_a_broken_version_never_replaces_a_good_one_and_deleting_rolls_back(tmp_path):
    base = tmp_path / "m"
    publish(base, 1)
    save_adder(base / "9-tmp", 9)
    with stock_server(
        "--model_name=m",
        f"--model_base_path={base}",
        "--max_num_load_retries=2",
        "--load_retry_interval_micros=1000",
    ) as server:
        index = save_adder(tmp_path / "2", 2) / "variables/variables.index"
        saved = index.rename(tmp_path / "index")
        (tmp_path / "2").rename(base / "2")
        eventually(lambda: server.states("m").get(2) == "END")
        status = server.versions("m")[2]["status"]
        assert status["error_code"] == "NOT_FOUND" and "[half-copied]" in status["error_message"]
        assert (answer(server), server.log().count("version: 2} failed")) == (1, 3)
        saved.rename(base / "2/variables/variables.index")
        eventually(lambda: server.states("m") == {2: "AVAILABLE", 1: "END"})
        assert answer(server) == 2
        shutil.rmtree(base / "2")
        eventually(lambda: server.states("m") == {2: "END", 1: "AVAILABLE"})
        base.rename(tmp_path / "away")
        eventually(lambda: "Could not find base path" in server.log())
        assert answer(server) == 1
        base.mkdir()
        eventually(lambda: server.states("m")[1] == "END")
        assert "Did you forget to name your leaf directory as a number" in server.log()


def test_no_port_opens_until_a_version_is_available(tmp_path):
    with stock_server(f"--model_base_path={tmp_path}", ready="No versions of servable default") as server:
        for port in (server.rest_port, server.grpc_port):
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port))
        publish(tmp_path, 3)
        eventually(lambda: "Exporting HTTP" in server.log())
        assert answer(server, "default") == 3


def test_reloads_and_labels(tmp_path):
    base, every = tmp_path / "m", "model_version_policy { all {} }"
    for number in (1, 2):
        publish(base, number)
    (tmp_path / "config").touch()

    def labelled(number):
        return base, f'{every} version_labels {{ key: "stable" value: {number} }}'

    with stock_server(
        f"--model_config_file={tmp_path}/config",
        f"--roots={tmp_path}",
        "--file_system_poll_wait_seconds=0",
        "--max_num_load_retries=0",
    ) as server:
        with refused(
            "FAILED_PRECONDITION",
            "Request to assign label to version 1 of model m, which is not currently available",
        ):
            reload(server, m=labelled(1))
        response = reload(
            server, ["/tensorflow/cc/saved_model/load_attempt_count", "unknown"], m=(base, every)
        )
        assert [metric.int64_value_increase for metric in response.metric] == [2, 0]
        for number in (1, 2):
            reload(server, m=labelled(number))
            assert answer(server, "m/labels/stable") == number
        with refused("UNKNOWN", "1 model(s) did not become available"):
            shutil.copytree(CORPUS / "py_func/model", tmp_path / "bad/1")
            reload(server, m=labelled(2), bad=tmp_path / "bad")
        reload(server, other=(base, "model_version_policy { specific { versions: 1 } }"))
        assert answer(server, "other") == 1
        eventually(lambda: server.states("m") == {2: "END", 1: "END"})
        server.post("m:predict", {"instances": [0]}, 404)


def test_a_polled_config_file(tmp_path):
    publish(tmp_path / "m", 1)
    config = tmp_path / "config"
    config.write_text(config_text(m=tmp_path / "m"), "utf-16")
    with stock_server(f"--model_config_file={config}", "--model_config_file_poll_wait_seconds=1") as server:

        def status():
            return json.loads(server.http("GET", "/status").body)

        for text, complaint in (
            ("model_config_list { confg {} }", 'no field named "confg"'),
            ("", "Cannot transition to requested config"),
        ):
            config.write_text(text)
            eventually(lambda complaint=complaint: complaint in server.log())
            assert answer(server) == 1
            eventually(lambda complaint=complaint: complaint in status()["refused_reload"]["error"])
        config.write_text(config_text(renamed=(tmp_path / "m", 'rollout: "split=5%"')))
        eventually(lambda: server.states("renamed") == {1: "AVAILABLE"} and server.states("m") == {1: "END"})
        eventually(lambda: status()["refused_reload"] is None)
        assert status()["models"][1]["rollout"]["plan"] == "split=5%"


def test_logged_requests_are_a_warm_up_file(tmp_path):
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    for number in (1, 2, 3):
        copy_of("counter_ref_variable", tmp_path / f"staged/{number}")
    (tmp_path / "m").mkdir()
    (tmp_path / "staged/1").rename(tmp_path / "m/1")
    collector = f'log_collector_config {{ filename_prefix: "{tmp_path}/logs/r" }}'
    logged = f"logging_config {{ {collector} sampling_config {{ sampling_rate: 1 }} }}"
    (tmp_path / "config").write_text(config_text(m=(tmp_path / "m", logged)))

    def stage(number, records):
        (tmp_path / f"staged/{number}/assets.extra").mkdir()
        (tmp_path / f"staged/{number}/{WARMUP}").write_bytes(records)
        (tmp_path / f"staged/{number}").rename(tmp_path / f"m/{number}")

    with stock_server(
        f"--model_config_file={tmp_path}/config",
        "--num_request_iterations_for_warmup=2",
        "--max_num_load_retries=0",
    ) as server:
        assert server.post("m:predict", {"inputs": 1}) == {"outputs": 11}
        assert server.predict("m", {"step": np.int64(100)})["total"] == 111
        (file,) = eventually(lambda: list((tmp_path / "logs").glob("r-m-*.tfrecord")))
        eventually(lambda: len(list(tfrecord.read_records(file))) == 2)
        logs = [PredictionLog.FromString(record).predict_log for record in tfrecord.read_records(file)]
        assert [log.response.outputs["total"].int64_val[0] for log in logs] == [11, 111]
        stage(2, file.read_bytes())
        eventually(lambda: server.states("m")[1] == "END")
        assert server.post("m:predict", {"inputs": 0}) == {"outputs": 10 + 2 * 101}
        stage(3, b"not a record at all")
        status = eventually(lambda: server.states("m").get(3) == "END" and server.versions("m")[3]["status"])
        assert (
            status["error_code"] == "DATA_LOSS"
            and "Please verify your warmup data is in TFRecord format." in status["error_message"]
        )


def test_a_version_is_kept_for_a_request_in_flight_and_sigterm_drains(tmp_path, looping):
    shutil.copytree(looping / "1", tmp_path / "1")
    with stock_server(
        "--model_name=m", f"--model_base_path={tmp_path}", "--rest_api_timeout_in_ms=0"
    ) as server:
        server.predict("m", {"n": np.array([1])})  # once it is connected, calls arrive in their order
        # The version ends below only if a call that passes its deadline is stopped too.
        expiring = server.prediction.Predict.future(predict_request("m", {"n": np.array([2**62])}), 1)
        assert expiring.exception().code().name == "DEADLINE_EXCEEDED"
        endless = server.prediction.Predict.future(predict_request("m", {"n": np.array([2**62])}))
        server.predict("m", {"n": np.array([1])})
        shutil.copytree(looping / "1", tmp_path / "staging").rename(tmp_path / "2")
        eventually(lambda: server.states("m") == {2: "AVAILABLE", 1: "UNLOADING"})
        assert endless.cancel()  # which is false for a call that has ended
        eventually(lambda: server.states("m")[1] == "END")

        body = json.dumps({"instances": [200_000]}).encode()
        with socket.create_connection(("127.0.0.1", server.rest_port), 60) as connection:
            connection.sendall(
                b"POST /v1/models/m:predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body) + body[:5]
            )
            slow = server.prediction.Predict.future(predict_request("m", {"n": np.array([500_000])}), 60)
            server.predict("m", {"n": np.array([1])})
            server.process.terminate()
            eventually(lambda: "Stopping" in server.log())
            connection.sendall(body[5:])
            assert connection.makefile("rb").read().endswith(b'{"predictions":[200000]}')
        assert slow.result().outputs["y"].int64_val == [500_000]
        assert server.process.wait(60) == 0


def test_serve_follows_a_base_path(tmp_path):
    from support.servers import Client

    publish(tmp_path / "m", 1)
    with sigserve.serve(tmp_path / "m", rest_port=0, grpc_port=0) as server:
        client = Client(int(server.rest_url.rpartition(":")[2]), 0)
        publish(tmp_path / "m", 2)
        eventually(lambda: answer(client) == 2)
        with pytest.raises(sigserve.InputError, match="Address already in use"):
            sigserve.serve(tmp_path / "m", rest_port=client.rest_port, grpc_port=0)
