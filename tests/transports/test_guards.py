"""Tokens, TLS, limits, overload and the log, on one server that has them all."""

import asyncio
import contextlib
import gzip
import http.client
import itertools
import json
import logging
import math
import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from support.builders import publish, save_functions
from support.certificates import certificate
from support.common import cli, opened
from support.servers import eventually, own_server, predict_request, refused, stock_server

from sigserve.engines.selection.choice import fastest_runner
from sigserve.probing import probes
from sigserve.serving.metrics import Metrics
from sigserve.serving.scheduling.jobs import Job
from sigserve.serving.scheduling.lanes import Dispatcher
from sigserve.serving.settings import Settings
from sigserve.serving.versions.servable import Servable
from sigserve.transports.tls import read_tls

CALLER, ADMIN = ({"Authorization": f"Bearer {token}"} for token in ("for-callers", "for-admins"))
LIMITS = ["body_bytes=10k", "inflated_bytes=20k", "header_bytes=2k", "json_depth=5", "tensor_elements=100"]
PREDICT, BODY = "/v1/models/m:predict", '{"instances": [1]}'


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

    folder, authority = tmp_path_factory.mktemp("guarded"), certificate("authority")
    for name, content in zip(("key", "cert"), certificate("localhost", authority), strict=False):
        (folder / name).write_text(content.decode(), "utf-16", newline="\r\n")  # as PowerShell's > does
    (folder / "tokens").write_text("retiring\r\nfor-callers\r\n")
    publish(folder / "m", 1)
    flags = [
        "--token-file=tokens",
        "--tls-cert=cert",
        "--tls-key=key",
        "--log-format=json",
        "--refuse-breaking-changes",
    ]
    flags += [f"--limit={limit}" for limit in LIMITS]
    with own_server(
        "m", *flags, cwd=folder, env=os.environ | {"SIGSERVE_ADMIN_TOKEN": "for-admins"}
    ) as server:
        trust = ssl.create_default_context(cadata=authority[1].decode())
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT

        def https(method, path, body=None, headers=CALLER):
            with contextlib.closing(
                http.client.HTTPSConnection("localhost", server.rest_port, context=trust)
            ) as link:
                link.request(method, path, body, headers)
                response = link.getresponse()
                response.body = response.read()
                return response

        server.plain_http, server.http, server.folder = server.http, https, folder
        with grpc.secure_channel(
            f"localhost:{server.grpc_port}", grpc.ssl_channel_credentials(authority[1])
        ) as channel:
            server.secure_channel, server.secure = channel, PredictionServiceStub(channel)
            yield server


def metadata(headers):
    return [(name.lower(), value) for name, value in headers.items()]


def test_each_route_needs_its_own_token(guarded):
    def statuses(method, path):
        others = ({}, {"Authorization": "Bearer for-caller"}, CALLER, ADMIN)
        return [
            guarded.http(method, path, BODY if method == "POST" else None, each).status for each in others
        ]

    assert statuses("POST", PREDICT) == [401, 401, 200, 401]
    for path in (
        "/v1/models/m",
        "/v2/models/m",
        "/status",
        "/ui/api/fleet",
        "/monitoring/prometheus/metrics",
    ):
        assert statuses("GET", path) == [401, 401, 200, 401], path
    assert statuses("POST", "/v2/repository/index") == [401, 401, 403, 200]
    assert statuses("GET", "/readyz") == statuses("GET", "/v2/health/live") == [200] * 4
    assert "for-callers" not in guarded.log()


def test_grpc_needs_the_tokens_too(guarded):
    request = predict_request("m", {"x": [1.0]})
    assert guarded.secure.Predict(request, metadata=metadata(CALLER)).outputs["y"].float_val == [2]
    with refused("UNAUTHENTICATED", "needs a token"):
        guarded.secure.Predict(request)
    for method, headers, code in [
        ("inference.GRPCInferenceService/ModelInfer", ADMIN, "UNAUTHENTICATED"),
        ("inference.GRPCInferenceService/RepositoryModelUnload", CALLER, "PERMISSION_DENIED"),
        ("tensorflow.serving.ModelService/HandleReloadConfigRequest", {}, "UNAUTHENTICATED"),
    ]:
        with refused(code, "token"):
            guarded.secure_channel.unary_unary(f"/{method}")(b"", metadata=metadata(headers))


def test_neither_port_speaks_without_tls(guarded):
    with pytest.raises((OSError, http.client.HTTPException)):
        guarded.plain_http("GET", "/livez")
    with refused("UNAVAILABLE", ""):
        guarded.predict("m", {"x": [1.0]})


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "text"),
    [
        (PREDICT, " " * 11_000, {}, 413, "body_bytes"),
        (PREDICT, gzip.compress(bytes(30_000)), {"Content-Encoding": "gzip"}, 400, "inflated_bytes"),
        (
            "/v2/models/m/infer",
            gzip.compress(bytes(30_000)),
            {"Content-Encoding": "gzip"},
            413,
            "inflated_bytes",
        ),
        (PREDICT, BODY, {"Cookie": "a" * 3000}, 431, "headers"),
        (PREDICT, '{"instances": [[[[[1]]]]]}', {}, 400, "json_depth"),
    ],
    ids=range(5),
)
def test_limits(guarded, path, body, headers, status, text):
    response = guarded.http("POST", path, body, CALLER | headers)
    assert (response.status, text in json.loads(response.body)["error"]) == (status, True), response.body


def test_limits_on_grpc(guarded, tf):
    with refused("INVALID_ARGUMENT", "claims 1,000 elements"):
        guarded.secure.Predict(
            predict_request("m", {"x": tf.make_tensor_proto(1.0, shape=[1000])}), metadata=metadata(CALLER)
        )
    with refused("RESOURCE_EXHAUSTED", ""):
        guarded.secure.Predict(
            predict_request("m", {"x": list(map(float, range(3000)))}), metadata=metadata(CALLER)
        )


def test_the_log_is_json_and_has_each_request_under_its_id(guarded):
    own = guarded.http("POST", PREDICT, BODY, CALLER | {"X-Request-Id": "mine-1"}).getheader("X-Request-Id")
    given = guarded.http("POST", '/v1/models/"}:predict', BODY, CALLER | {"X-Request-Id": 'a"b'}).getheader(
        "X-Request-Id"
    )
    call = guarded.secure.Predict.with_call(predict_request("m", {"x": [1.0]}), metadata=metadata(CALLER))[1]
    lines = {line.get("request_id"): line for line in map(json.loads, guarded.log().splitlines())}
    assert (own, lines[own]["status"], lines[given]["status"], len(given)) == ("mine-1", 200, 404, 24)
    assert lines[dict(call.trailing_metadata())["x-request-id"]]["status"] == "OK"


def test_a_change_that_breaks_callers_is_refused_when_asked(guarded, tf):
    renamed = (lambda z: {"y": z}, tf.TensorSpec([None], name="z"))
    save_functions(guarded.folder / "next", serving_default=renamed).rename(guarded.folder / "m/2")
    assert "was removed" in eventually(lambda: guarded.status("m").get(2, {}).get("reason"))
    assert json.loads(guarded.http("POST", PREDICT, BODY).body) == {"predictions": [2]}


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--token-file=absent", "cannot be read"),
        ("--tls-cert=cert", "both a certificate and its key"),
        ("--limit=body_byte=1", 'Did you mean "body_bytes"'),
        ("--max-memory=500", "Give it a unit"),
        ("--hooks=absent.py", "cannot be imported"),
    ],
)
def test_a_faulty_option_stops_the_start(guarded, flag, text):
    assert (
        text in cli("serve", "m", flag, "--rest-port=0", "--grpc-port=0", cwd=guarded.folder, status=1).stderr
    )


def test_a_key_that_grpc_clients_cannot_use_is_named(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("sigserve"), "propagate", True)
    for curve in (ec.SECP384R1(), ec.SECP521R1()):
        assert "cannot connect" not in caplog.text
        (tmp_path / "both").write_bytes(b"".join(certificate("localhost", curve=curve)[:2]))
        read_tls(f"{tmp_path}/both", f"{tmp_path}/both", None)
    assert "type P-521" in caplog.text


def test_a_request_whose_values_set_its_cost_never_runs_on_the_loop(tmp_path, tf, monkeypatch):
    # By this clock every call is quick, however busy the machine is.
    monkeypatch.setattr("sigserve.serving.scheduling.lanes.perf_counter", itertools.count(1, 1e-6).__next__)

    def sized(n):
        return {"y": tf.reduce_sum(tf.range(n))}

    n = tf.TensorSpec([], tf.int32, "n")
    save_functions(tmp_path, serving_default=(lambda n: {"y": n + 1}, n), sized=(sized, n))
    model = opened(tmp_path)

    async def runs_on_loop(key):
        servable = Servable("m", 1, model, fastest_runner(model), 1)
        feeds, fetches = probes.sampled(model, model.signatures[key]), servable.fetches[key]
        lane = Dispatcher(Settings(), Metrics()).lane(servable, feeds, fetches)
        for _ in range(200):
            done = asyncio.get_running_loop().create_future()
            lane.add(Job(feeds, math.inf, done.set_result))
            await done
        return lane.run_now(feeds, 1) is not None

    assert [asyncio.run(runs_on_loop(key)) for key in ("serving_default", "sized")] == [True, False]


def test_overload_is_shed_and_work_for_a_caller_that_has_gone_is_dropped(tmp_path, tf):
    from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest

    module = tf.Module()
    module.calls = tf.Variable(0)

    def slow(n):
        counted = tf.while_loop(lambda i: i < n, lambda i: [i + 1], [tf.constant(0, tf.int64)])[0]
        with tf.control_dependencies([counted]):
            return {"calls": module.calls.assign_add(1)}

    save_functions(tmp_path / "1", module, serving_default=(slow, tf.TensorSpec([], tf.int64, "n")))
    (tmp_path / "monitoring").write_text("prometheus_config { enable: true }")
    flags = ["--limits=queue_length=2,connections=8", "--rest_api_num_threads=1", "--host=127.0.0.1"]
    flags.append(f"--monitoring_config_file={tmp_path}/monitoring")
    gone = ':tensorflow:serving:request_count{model_name="default",status="CANCELLED"}'
    with stock_server(f"--model_base_path={tmp_path}", *flags) as server, ThreadPoolExecutor() as pool:

        def connect():
            return socket.create_connection(("127.0.0.1", server.rest_port))

        def is_shed():
            with connect() as caller:
                caller.sendall(request)
                caller.settimeout(0.2)
                with contextlib.suppress(TimeoutError):
                    return caller.recv(100).startswith(b"HTTP/1.1 503")

        request = b'POST /v1/models/default:predict HTTP/1.1\r\nContent-Length: 13\r\n\r\n{"inputs": 1}'
        status = GetModelStatusRequest(model_spec={"name": "default"})
        server.management.GetModelStatus(status, 60)  # once it is connected, calls arrive in their order
        blocking = server.prediction.Predict.future(predict_request("default", {"n": 2**62}))
        server.management.GetModelStatus(status, 60)
        waiting = [connect(), connect()]
        for caller in waiting:
            caller.sendall(request)
        eventually(is_shed)
        assert server.http("GET", "/livez").status == 200 and not blocking.done()
        waiting[0].close()
        waiting[1].shutdown(socket.SHUT_WR)
        eventually(lambda: server.metric(gone))
        assert waiting[1].recv(1, socket.MSG_PEEK) == b"H"  # the server has tried this caller too
        assert blocking.cancel()
        answer = pool.submit(waiting[1].makefile("rb").read).result(60)
        assert answer.startswith(b"HTTP/1.1 200") and answer.endswith(b'{"outputs":1}')
        assert server.post("default:predict", {"inputs": 1}) == {"outputs": 2}
        with contextlib.ExitStack() as stack:
            held = [stack.enter_context(connect()) for _ in range(9)]
            assert held[-1].recv(100).startswith(b"HTTP/1.1 503")
