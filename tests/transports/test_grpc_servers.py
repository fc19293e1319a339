"""The two gRPC servers, in this process: what both do, and the limits and fast path of the native one."""

import asyncio
import contextlib
import gzip
import json
import logging
import socket
import threading
import urllib.request
from dataclasses import replace

import grpc
import ngh2
import numpy as np
import pytest
import uvloop
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders import save_v1, v1_session
from support.raw_grpc import PREDICT, RawClient, framed
from support.servers import eventually, predict_request, refused

from sigserve.api.serve import Fleet, Server, arrange, for_fleet
from sigserve.doctor.overrides import Overrides
from sigserve.errors import Code, InputError
from sigserve.protos.serving import PredictResponse
from sigserve.server.options import ServerOptions
from sigserve.transports.grpc import intake, options
from sigserve.transports.grpc.framing import MessageReader
from sigserve.transports.grpc.relay import Relay
from sigserve.transports.tf_serving import grpc_fast_path

TOKEN = "for-callers"
AUTHORIZED = [("authorization", f"Bearer {TOKEN}")]
LIMITS = ["body_bytes=6MB", "header_bytes=4k", "buffered_bytes=100k"]


class Examined(Server):
    def _ready(self, service, endpoints):
        self.grpc = endpoints._grpc
        super()._ready(service, endpoints)

    def let_pass(self, seconds):
        async def tick():
            self.grpc.tick(seconds)

        asyncio.run_coroutine_threadsafe(tick(), self.grpc.loop).result()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    base = tmp_path_factory.mktemp("grpc") / "m"
    with v1_session() as (v1, session):
        x, n = v1.placeholder("float32", [None, None], "x"), v1.placeholder("int64", [None], "n")
        signature = v1.saved_model.predict_signature_def
        signatures = {
            "serving_default": signature({"x": x}, {"y": x + 1}),
            "two": signature({"x": x, "n": n}, {"y": x * 2, "m": n + 1, "z": x - 1}),
        }
        save_v1(v1, session, base / "1", signatures=signatures)
    return base


@contextlib.contextmanager
def serving(model, kind, host="127.0.0.1", limits=LIMITS, **changes):
    fleet, chosen = Fleet([model], None), ServerOptions(engine="tensorflow", limits=limits)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGSERVE_GRPC", kind)
        patch.setenv("SIGSERVE_TOKEN", TOKEN)
        server_settings, listening = for_fleet(fleet, chosen, *arrange(host, 0, 0, Overrides()))
        server = Examined(fleet, server_settings, replace(listening, **changes))
    unlimited = [("grpc.max_receive_message_length", -1)]
    with server, grpc.insecure_channel(server.grpc_address, unlimited) as server.channel:
        server.predict = server.channel.unary_unary(PREDICT, None, PredictResponse.FromString)
        yield server


@pytest.fixture(scope="module")
def native(model):
    with serving(model, "native", logs_requests=True) as server:
        yield server


@pytest.fixture(scope="module")
def grpcio(model):
    with serving(model, "grpcio", logs_requests=True) as server:
        yield server


@pytest.fixture(params=["native", "grpcio"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def raw(native):
    with RawClient(native.grpc_address, TOKEN) as client:
        yield client


def message(values=((1.0, 2.0),), name="m"):
    return predict_request(name, {"x": np.array(values, "float32")}).SerializeToString()


def values_of(response):
    return list(PredictResponse.FromString(response).outputs["y"].float_val)


def status_of(server):
    request = urllib.request.Request(f"{server.rest_url}/status", headers=dict(AUTHORIZED))
    with urllib.request.urlopen(request) as response:
        return json.load(response)["grpc"]


def test_the_token_is_checked_before_the_message_is_sent(either):
    with RawClient(either.grpc_address) as client:
        code, text = client.status(client.begin())
    assert (code, "needs a token" in text) == (Code.UNAUTHENTICATED, True)


def test_a_stream_of_inferences_needs_the_token_too(either):
    with grpc.insecure_channel(either.grpc_address) as channel:
        stream = channel.stream_stream("/inference.GRPCInferenceService/ModelStreamInfer")
        (response,) = stream(iter([b""]), metadata=AUTHORIZED)
        assert b"no name specified" in response
        with pytest.raises(grpc.RpcError, match="needs a token"):
            list(stream(iter([b""])))


@pytest.mark.parametrize("compression", list(grpc.Compression))
def test_large_messages_travel_both_ways_and_larger_ones_are_refused(either, compression):
    values = np.arange(1_200_000, dtype="float32")[None] % 7
    response = either.predict(message(values), 60, AUTHORIZED, compression=compression)
    assert np.array_equal(response.outputs["y"].float_val, values[0] + 1)
    with refused("RESOURCE_EXHAUSTED", ""):
        either.predict(bytes(7_000_000), 60, AUTHORIZED, compression=compression)


def test_metadata_travels_both_ways(either, caplog):
    metadata = [*AUTHORIZED, ("x-request-id", "mine-1"), ("trace-bin", b"\0\xff")]
    with caplog.at_level(logging.INFO, "sigserve.requests"):
        _, call = either.predict.with_call(message(), 60, metadata)
        failure = either.predict.future(message(name="100% \N{SNOWMAN} "), 60, metadata).exception()
    for each in (call, failure):
        assert ("x-request-id", "mine-1") in each.trailing_metadata()
    assert "Latest(100% \N{SNOWMAN} )\n" in failure.details()
    logged = [record.fields for record in caplog.records if record.name == "sigserve.requests"]
    assert [(each["status"], each.get("version")) for each in logged] == [("OK", 1), ("NOT_FOUND", None)]
    with refused("RESOURCE_EXHAUSTED", ""):
        either.predict(message(), 60, [*AUTHORIZED, ("cookie", "a" * 5000)])


def test_health_and_reflection_need_no_token(either):
    health = health_pb2_grpc.HealthStub(either.channel)
    assert health.Check(health_pb2.HealthCheckRequest()).status == health_pb2.HealthCheckResponse.SERVING
    with refused("NOT_FOUND", "no service"):
        health.Check(health_pb2.HealthCheckRequest(service="other"))
    with refused("UNIMPLEMENTED", "Method not found!"):
        either.channel.unary_unary("/no.Such/Method")(b"")
    described = ProtoReflectionDescriptorDatabase(either.channel)
    assert {"inference.GRPCInferenceService", "grpc.health.v1.Health"} < set(described.get_services())
    assert (
        described.FindFileContainingSymbol("tensorflow.serving.PredictRequest").package
        == "tensorflow.serving"
    )


@pytest.mark.parametrize("kind", ["native", "grpcio"])
def test_a_server_that_stops_ends_each_watch_and_answers_each_call_that_has_begun(model, kind):
    data = framed(message())
    with serving(model, kind) as server, RawClient(server.grpc_address, TOKEN) as client:
        watch = health_pb2_grpc.HealthStub(server.channel).Watch(health_pb2.HealthCheckRequest(), 60)
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        first = client.begin(data[:9])
        client.together([message()])
        stopping = threading.Thread(target=server.stop)
        stopping.start()
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        with refused("UNAVAILABLE", "The server is stopping."):
            next(watch)
        client.until(lambda: client.seen(ngh2.GoAwayReceived))
        client.http2.send_data(first, data[9:], end_stream=True)
        assert values_of(client.response(first)) == [2, 3]
        client.socket.close()
        stopping.join()


def test_the_relay_delivers_an_answer_though_the_client_writes_after_grpcio_has_closed(tmp_path):
    async def exchange(inner, outer, turns):
        loop, relay = asyncio.get_running_loop(), Relay(inner.getsockname())
        await relay.listen(outer.dup(), None)
        reader, writer = await asyncio.open_connection(*outer.getsockname())
        writer.write(b"request")
        accepted, _ = await loop.sock_accept(inner)
        with accepted:
            await loop.sock_recv(accepted, 1)  # the rest is unread, as a ping's reply would be
            writer.write(b"late")
            for _ in range(turns):
                await asyncio.sleep(0)
            accepted.send(b"answer")
        received = await reader.read()
        writer.close()
        relay.stop_listening()
        return received

    with socket.socket(socket.AF_UNIX) as inner, socket.create_server(("127.0.0.1", 0)) as outer:
        inner.bind(str(tmp_path / "s"))
        inner.listen()
        inner.setblocking(False)
        for turns in range(5):  # in one of these the relay writes between the close and its own read
            assert uvloop.run(exchange(inner, outer, turns)) == b"answer"


def test_the_installed_grpcio_can_take_many_calls_in_a_turn():
    assert intake.is_available()


def test_the_status_says_which_server_answers_and_why(model, native, grpcio):
    assert status_of(native) == {"server": "native", "reason": ""}
    assert status_of(grpcio) == {"server": "grpcio", "reason": "SIGSERVE_GRPC asks for it"}
    arguments = {"grpc.default_compression_algorithm": 2}
    with (
        pytest.raises(InputError, match="Unset SIGSERVE_GRPC"),
        serving(model, "native", grpc_options=arguments),
    ):
        pass
    with (
        serving(model, "", grpc_options=arguments) as server,
        RawClient(server.grpc_address, TOKEN) as client,
    ):
        assert "grpc.default_compression_algorithm=2" in status_of(server)["reason"]
        stream = client.begin(framed(message(np.zeros((1, 999)))), True, grpc_accept_encoding="gzip")
        assert values_of(gzip.decompress(client.response(stream))) == [1] * 999


@pytest.mark.parametrize(
    ("arguments", "server"),
    [
        ({"grpc.max_receive_message_length": -1, "grpc.http2.max_ping_strikes": 0, "made.up": "x"}, "native"),
        ({"grpc.keepalive_time_ms": "soon"}, "grpcio"),
        ({"grpc.max_concurrent_streams": 0}, "grpcio"),
    ],
)
def test_the_choice_follows_the_channel_arguments(arguments, server, monkeypatch):
    monkeypatch.delenv("SIGSERVE_GRPC", raising=False)
    assert options.choose(arguments).server == server
    monkeypatch.setenv("SIGSERVE_GRPC", "fast")
    with pytest.raises(InputError, match="Set it to auto, native or grpcio"):
        options.choose(arguments)


@pytest.mark.parametrize(
    ("data", "is_last", "headers", "code", "text"),
    [
        (b"\0\xff\xff\xff\xff", False, {}, Code.RESOURCE_EXHAUSTED, "4294967295 vs."),
        (b"\0\0\1\0\0", False, {"path": "/grpc.health.v1.Health/Check"}, Code.RESOURCE_EXHAUSTED, "16384"),
        (b"", True, {}, Code.UNIMPLEMENTED, "got none"),
        (framed(b"") * 2, False, {}, Code.UNIMPLEMENTED, "got more"),
        (framed(b"abc")[:-1], True, {}, Code.INTERNAL, "middle of a message"),
        (framed(b"abc", 2), True, {}, Code.INTERNAL, "byte 0 or 1"),
        (framed(b"abc", 1), True, {}, Code.INTERNAL, "no grpc-encoding"),
        (framed(b"abc", 1), True, {"grpc_encoding": "gzip"}, Code.INTERNAL, "not in gzip"),
        (framed(gzip.compress(b"abc")[:-2], 1), True, {"grpc_encoding": "gzip"}, Code.INTERNAL, "not end"),
        (framed(b"abc", 1), True, {"grpc_encoding": "zstd"}, Code.UNIMPLEMENTED, "Use gzip or deflate"),
        (framed(b"\xff"), True, {}, Code.INVALID_ARGUMENT, "no valid PredictRequest"),
        (framed(b""), True, {"grpc_timeout": "1n"}, Code.DEADLINE_EXCEEDED, "Deadline"),
        (framed(b""), True, {"grpc_timeout": "soon"}, Code.INTERNAL, "grpc-timeout"),
        (b"{}", True, {"content_type": "application/json"}, Code.INVALID_ARGUMENT, "the gRPC port"),
    ],
    ids=range(14),
)
def test_a_faulty_call_is_told_why_and_spares_its_connection(raw, data, is_last, headers, code, text):
    stream = raw.begin(data, is_last, **headers)
    found, said = raw.status(stream)
    assert (found, text in said) == (code, True), said
    raw.until(lambda: raw.seen(ngh2.StreamClosed))  # so the client sends no more of it
    assert values_of(*raw.together([message()])) == [2, 3]


def test_the_bytes_that_are_arriving_are_bounded_and_given_back(native, raw):
    data = framed(message(np.zeros((1, 20_000))))
    raw.settle()
    first = raw.begin(data[:70_000])
    raw.settle()
    assert raw.status(raw.begin(data[:70_000]))[0] == Code.UNAVAILABLE
    raw.http2.reset_stream(first)
    raw.settle()
    assert native.grpc.arriving_bytes == 0
    assert len(values_of(*raw.together([data[5:]]))) == 20_000


def test_tiny_messages_that_arrive_together_cannot_fill_the_memory(raw, tf):
    claim = predict_request("m", {"x": tf.make_tensor_proto(1.0, shape=[1, 15_000])}).SerializeToString()
    streams = [raw.begin(framed(claim), is_last=True) for _ in range(40)]
    assert {raw.status(stream)[0] for stream in streams} == {Code.OK, Code.UNAVAILABLE}


def test_http_1_is_told_that_it_has_the_wrong_port(native):
    with pytest.raises(urllib.error.HTTPError) as caught:
        urllib.request.urlopen(f"http://{native.grpc_address}/v1/models/m")
    assert b"This is the gRPC port" in caught.value.read()


@settings(max_examples=150)
@given(changes=st.lists(st.tuples(st.integers(24, 999), st.integers(0, 255)), min_size=1, max_size=4))
def test_damaged_frames_harm_no_other_client(native, changes):
    faults = []
    native.grpc.loop.set_exception_handler(lambda _, context: faults.append(context))
    with RawClient(native.grpc_address, TOKEN) as client:
        client.begin(framed(message()), True, grpc_timeout="5S")
        client.begin(framed(b""), path="/grpc.health.v1.Health/Watch")
        client.http2.ping()
        sent = bytearray(client.http2.data_to_send())
        for place, byte in changes:
            sent[place % len(sent)] = byte
        client.socket.sendall(sent)
        client.socket.shutdown(socket.SHUT_WR)
        with contextlib.suppress(ConnectionError):
            while client.socket.recv(2**16):
                pass
    assert native.predict(message(), 60, AUTHORIZED).outputs["y"].float_val == [2, 3]
    assert (faults, native.grpc.arriving_bytes) == ([], 0)


def test_connections_end_when_they_stall_idle_or_go_dead(model):
    arguments = {"grpc.keepalive_time_ms": 100_000, "grpc.max_send_message_length": 200}
    with serving(model, "native", limits=["connections=4"], grpc_options=arguments) as server:
        silent, stalled, idle, watching, surplus = (RawClient(server.grpc_address, TOKEN) for _ in range(5))
        with silent, stalled, idle, watching, surplus:
            surplus.until(lambda: surplus.is_closed)
            assert "vs. 200" in idle.status(idle.begin(framed(message(np.zeros((9, 9)))), True))[1]
            stream = stalled.begin(b"\0\0")
            stalled.settle()
            watching.begin(framed(b""), True, path="/grpc.health.v1.Health/Watch")
            watching.until(lambda: watching.bodies)

            server.let_pass(61)
            assert (silent.socket.recv(9), stalled.status(stream)[0]) == (b"", Code.DEADLINE_EXCEEDED)
            server.let_pass(50)
            watching.until(lambda: watching.seen(ngh2.PingReceived))
            watching.settle()  # which answers the ping
            server.let_pass(600)
            idle.until(lambda: idle.is_closed)
            assert {event.error_code for event in idle.seen(ngh2.GoAwayReceived)} == {0}
            server.let_pass(21)  # with no answer to the second ping
            watching.until(lambda: watching.is_closed)
            assert len(watching.seen(ngh2.PingReceived)) == 2


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="The machine has no IPv6.")
def test_a_stock_client_reconnects_unharmed_when_its_ipv6_connection_is_too_old(model):
    arguments = {"grpc.max_connection_age_ms": 10_000, "grpc.max_concurrent_streams": 2}
    with serving(model, "native", host="::1", grpc_options=arguments) as server:
        server.predict(message(), 60, AUTHORIZED)
        (first,) = server.grpc.connections
        calls = [server.predict.future(message(), 60, AUTHORIZED) for _ in range(20)]
        server.let_pass(12)
        assert [call.result().outputs["y"].float_val for call in calls] == [[2, 3]] * 20
        server.predict(message(), 60, AUTHORIZED)
        eventually(lambda: first not in server.grpc.connections)


@pytest.mark.parametrize("wanted", [(), ("z", "y")])
def test_the_fast_path_joins_calls_and_changes_no_answer(grpcio, raw, wanted, monkeypatch, tf):
    batches, deliver = [], grpc_fast_path._FastPath._deliver

    def counting(path, tickets, results):
        batches.append(len(tickets))
        return deliver(path, tickets, results)

    monkeypatch.setattr(grpc_fast_path._FastPath, "_deliver", counting)
    random = np.random.default_rng(0)
    inputs = [
        {"x": random.normal(size=(2, 3)).astype("f"), "n": random.integers(0, 2**62, 2)} for _ in range(12)
    ]
    inputs[5]["x"][0] = np.nan, np.inf, -0.0
    requests = [predict_request("m", each, wanted, signature_name="two") for each in inputs]
    messages = [request.SerializeToString(deterministic=True) for request in requests]
    expected = [
        grpcio.predict(each, 60, AUTHORIZED).SerializeToString(deterministic=True) for each in messages
    ]
    assert not batches
    np.testing.assert_array_equal(
        tf.make_ndarray(PredictResponse.FromString(expected[0]).outputs["z"]), inputs[0]["x"] - 1
    )

    def is_joined():
        answers = [PredictResponse.FromString(each) for each in raw.together(messages)]
        assert [answer.SerializeToString(deterministic=True) for answer in answers] == expected
        return max(batches, default=0) > 1

    eventually(is_joined)
    other_model = messages[0].replace(b"\n\x01m", b"\n\x01w")
    assert raw.status(raw.begin(framed(other_model), True))[0] == Code.NOT_FOUND


@given(st.lists(st.tuples(st.binary(max_size=9), st.booleans()), max_size=4), st.integers(1, 12))
def test_messages_are_read_whole_however_their_bytes_are_cut(messages, step):
    data, reader = b"".join(framed(*each) for each in messages), MessageReader(9)
    found = [each for start in range(0, len(data), step) for each in reader.feed(data[start : start + step])]
    assert (found, reader.is_in_message) == (messages, False)
