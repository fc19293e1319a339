"""Several workers, the supervisor, the switch of engines, and a budget of memory."""

import contextlib
import functools
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from support.builders import publish, save_v1, v1_session, weights
from support.common import cli, copy_of, model_path
from support.servers import Client, children, config_text, eventually, own_server, stock_server

ANSWERED = ':tensorflow:serving:request_count{model_name="b",status="OK"}'


def test_workers_share_a_configuration_and_one_that_dies_is_replaced(tmp_path):
    from tensorflow_serving.apis.model_management_pb2 import ReloadConfigRequest

    for number, name in enumerate("ab", 1):
        publish(tmp_path / name, number)
    (tmp_path / "monitoring").write_text("prometheus_config { enable: true }")
    flags = ["--workers=2", "--host=127.0.0.1", f"--monitoring_config_file={tmp_path}/monitoring"]
    with stock_server(f"--model_base_path={tmp_path}/a", *flags) as server:

        def ask_on_new_connections(count):
            for _ in range(count):
                assert server.post("b:predict", {"instances": [0]}) == {"predictions": [2]}
                assert server.post("default:predict", {"instances": [0]}, 404)
                client = Client(server.rest_port, server.grpc_port, [("grpc.use_local_subchannel_pool", 1)])
                with client.channel:
                    assert client.predict("b", {"x": [0.0]})["y"] == 2

        request = ReloadConfigRequest()
        text_format.Parse(config_text(b=tmp_path / "b"), request.config)
        server.management.HandleReloadConfigRequest(request, 120)
        eventually(lambda: server.states("default") == {1: "END"})
        ask_on_new_connections(10)
        assert server.metric(ANSWERED) == 20
        assert min(share_of_a_burst(server, 24)) >= 4
        for worker in children(server.process.pid):
            os.kill(worker, signal.SIGKILL)
        eventually(lambda: server.log().count("is started again") == 2)
        ask_on_new_connections(5)  # the ports have stayed open, so these wait for the new workers
        assert server.metric(ANSWERED) == 30
        workers = children(server.process.pid)
        server.process.kill()
        eventually(lambda: not any(map(is_running, workers)))


def share_of_a_burst(server, count):
    """How many of so many new REST connections each worker takes."""
    workers = children(server.process.pid)
    with contextlib.ExitStack() as stack:
        connect = functools.partial(socket.create_connection, ("127.0.0.1", server.rest_port))
        clients = [stack.enter_context(connect()) for _ in range(count)]
        for client in clients:
            client.sendall(b"GET /livez HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert client.recv(1024).startswith(b"HTTP/1.1 200")
        ports = {f"{client.getsockname()[1]:04X}" for client in clients}
        accepted = {f"socket:[{row[9]}]" for row in tcp_sockets() if row[2][-4:] in ports}
        return [len(accepted & open_files(worker)) for worker in workers]


def open_files(process):
    return {os.path.basename(os.path.realpath(each)) for each in Path(f"/proc/{process}/fd").iterdir()}


def tcp_sockets():
    tables = Path("/proc/net").glob("tcp*")
    return [line.split() for table in tables for line in table.read_text().splitlines()]


def test_a_connection_that_a_dying_worker_has_not_taken_is_answered(tmp_path):
    publish(tmp_path, 1)
    with stock_server(f"--model_base_path={tmp_path}") as server, ThreadPoolExecutor() as pool:
        assert server.predict("default", {"x": [0.0]})["y"] == 1
        (worker,) = children(server.process.pid)
        os.kill(worker, signal.SIGSTOP)
        client = Client(server.rest_port, server.grpc_port, [("grpc.use_local_subchannel_pool", 1)])
        call = pool.submit(client.predict, "default", {"x": [0.0]})
        try:
            eventually(lambda: has_waiting_connection(server.grpc_port))
        finally:
            os.kill(worker, signal.SIGKILL)
        with client.channel:
            assert call.result()["y"] == 1


def has_waiting_connection(port):
    listening = [row for row in tcp_sockets() if row[1].endswith(f":{port:04X}") and row[3] == "0A"]
    return any(int(row[4].partition(":")[2], 16) for row in listening)


def is_running(process):
    try:
        with open(f"/proc/{process}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.usefixtures("cold_start")  # or the change may come before the first look
def test_the_engine_changes_under_load_and_optimize_reports_it(tmp_path):
    with v1_session() as (v1, session):
        x, kernel = v1.placeholder("float32", [None, 3], "x"), weights(v1, 3, 2)
        save_v1(v1, session, tmp_path / "m", {"x": x}, {"y": v1.tanh(x @ kernel)})
        matrix, done = session.run(kernel), threading.Event()

    def load(seed):
        random, count = np.random.default_rng(seed), 0
        while not done.wait(0.02):
            rows = random.normal(size=(random.integers(1, 4), 3)).astype("float32")
            found = (
                server.predict("m", {"x": rows})["y"]
                if seed
                else server.post("m:predict", {"inputs": rows.tolist()})["outputs"]
            )
            np.testing.assert_allclose(found, np.tanh(rows @ matrix), 1e-4, 1e-5)
            count += 1
        return count

    with own_server(tmp_path / "m", "--engine=onnxruntime") as server, ThreadPoolExecutor() as pool:
        clients = [pool.submit(load, seed) for seed in range(2)]
        try:
            assert server.status("m")[1]["engine"]["name"] == "tensorflow"
            eventually(lambda: server.status("m")[1]["engine"]["settled"], 300)
            answered = server.metric(":tensorflow:serving:request_count")
            eventually(lambda: server.metric(":tensorflow:serving:request_count") > answered + 40)
        finally:
            done.set()
        assert all(client.result() for client in clients)
        assert server.status("m")[1]["engine"]["name"] == "onnxruntime"
        assert (
            json.dumps(server.post("m:predict", '{"inputs": [[NaN, 0, 0]]}')) == '{"outputs": [[NaN, NaN]]}'
        )
        assert "Matrix size-incompatible" in server.post("m:predict", {"inputs": [[1]]}, 400)["error"]


def test_optimize_says_why_a_model_stays():
    assert "state" in json.loads(cli("optimize", model_path("tf2_counter"), "--json").stdout)["note"]


def test_the_least_recently_used_model_makes_room(tmp_path):
    def save(name, megabytes):
        with v1_session() as (v1, session):
            x, table = (
                v1.placeholder("int32", [None], "x"),
                v1.Variable(v1.fill([megabytes << 18], float(megabytes))),
            )
            save_v1(v1, session, tmp_path / name, {"x": x}, {"y": v1.gather(table, x)})

    for name, megabytes in {"a": 8, "b": 9, "c": 10, "huge": 40}.items():
        save(name, megabytes)
    copy_of("tf2_counter", tmp_path / "counter")
    with own_server(tmp_path, "--max-memory=28MB") as server:

        def resident():
            return [name for name in "abc" if server.status(name)[1]["in_memory"]]

        def count():
            return server.post("counter:predict", server_request)

        assert "--max-memory" in server.status("huge")[1]["reason"]
        server_request = {
            "inputs": json.loads(cli("show", tmp_path / "counter", "--request").stdout)["inputs"]
        }
        counts = [count()]
        for name, expected in [
            ("a", None),
            ("b", ["a", "b"]),
            ("a", ["a", "b"]),
            ("c", ["a", "c"]),
            ("b", ["b", "c"]),
        ]:
            assert server.post(f"{name}:predict", {"instances": [5]})["predictions"] == [
                8 + "abc".index(name)
            ]
            assert expected in (None, resident())
        with ThreadPoolExecutor(6) as pool:
            found = list(pool.map(lambda name: float(server.predict(name, {"x": [1]})["y"][0]), "abc" * 6))
        assert found == [8, 9, 10] * 6 and count() not in counts
