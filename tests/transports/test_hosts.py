"""With no token, a request on loopback must be for this machine, and from no other site's page."""

import contextlib
import http.client
import json
import re
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders import save_adder
from support.common import CORPUS
from support.servers import Client, stock_server

import sigserve
from sigserve.errors import InputError, SigserveError
from sigserve.transports.hosts import HostCheck, host_name
from sigserve.transports.http.messages import Request

PREDICT, BODY = "/v1/models/m:predict", '{"instances": [1]}'
INFER = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]})
ROUTES = [
    ("POST", PREDICT, BODY),
    ("POST", "/v2/models/m/infer", INFER),
    ("POST", "/v2/repository/index", ""),
    *(("GET", f"/v1/models/m{rest}", None) for rest in ("", "/metadata", "/openapi.json")),
    *(("GET", path, None) for path in ("/v2", "/v2/health/live", "/livez", "/readyz", "/status")),
    *(("GET", path, None) for path in ("/ui/", "/ui/api/fleet", "/monitoring/prometheus/metrics")),
]
BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    model = save_adder(tmp_path_factory.mktemp("m") / "1", 1)
    names = ["models.example", "*.team.example"]
    with sigserve.serve(model, name="m", rest_port=0, grpc_port=0, allowed_hosts=names) as server:
        ports = [int(each.rpartition(":")[2]) for each in (server.rest_url, server.grpc_address)]
        client = Client(*ports)
        with client.channel:
            yield client


@pytest.mark.parametrize(("method", "path", "body"), ROUTES, ids=[route[1] for route in ROUTES])
def test_every_route_refuses_another_host_or_origin(local, method, path, body):
    rebound = f"evil.example:{local.rest_port}"
    for headers in [
        {"Host": rebound},
        {"Host": rebound, "Origin": f"http://{rebound}"},
        {"Origin": "https://evil.example"},
    ]:
        response = local.http(method, path, body, headers)
        assert response.status == 403 and b"--allow-host=evil.example" in response.body
    assert local.http(method, path, body, {"Origin": f"http://127.0.0.1:{local.rest_port}"}).status == 200


def test_which_hosts_and_origins_pass(local):
    def passing(header, values):
        return [each for each in values if local.http("GET", "/status", None, {header: each}).status == 200]

    own = ["localhost", "LOCALHOST.:80", "app.localhost", "127.9.9.9:1", "[::1]:8501", "0.0.0.0:8501"]
    own += ["Models.Example:443", "a.team.example"]
    foreign = ["localhost.evil.example", "127.0.0.1.evil.example", "evil.example@localhost", "10.0.0.5"]
    foreign += ["evilteam.example", "models.example.evil.example", "localhost:80:80", "[::1", ""]
    assert passing("Host", own + foreign) == own
    origins = ["https://models.example", "null", "http://localhost:3000", "http://127.0.0.1", "file://", ""]
    assert passing("Origin", origins) == origins[:1]


def test_an_allowed_host_does_not_open_management(local):
    assert local.http("POST", "/v2/repository/index", "", {"Host": "models.example"}).status == 403


def test_requests_that_repeat_are_checked_too(local):
    """The server has quicker ways for a head, and for a body, like one that it has seen."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", local.rest_port)) as link:

        def status(headers):
            head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            link.send(f"POST {PREDICT} HTTP/1.1\r\n{head}Content-Length: {len(BODY)}\r\n\r\n{BODY}".encode())
            response = http.client.HTTPResponse(link.sock)
            response.begin()
            response.read()
            return response.status

        forms = [{"Host": "localhost"}, {"Host": "evil.example"}, {"Host": "localhost", "Origin": "null"}]
        assert [{status(form) for _ in range(200)} for form in forms] == [{200}, {403}, {403}]


def test_the_host_of_an_absolute_target_counts(local):
    with socket.create_connection(("127.0.0.1", local.rest_port)) as link:
        link.sendall(b"GET http://evil.example/status HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert link.recv(100).startswith(b"HTTP/1.1 403")


@pytest.mark.parametrize("name", ["https://models.example", "models.example:443", "a b", ""])
def test_what_is_no_host_name_stops_the_start(name, tmp_path):
    with pytest.raises(InputError, match="is not a host name"):
        sigserve.serve(save_adder(tmp_path / "1", 1), rest_port=0, grpc_port=0, allowed_hosts=[name])


def test_the_drop_in_takes_any_name_from_programs_but_not_from_pages(server):
    """It listens on every address. This one also has CORS, which opens /v1 to pages."""

    def status(path, **headers):
        return server.http("GET", path, None, {"Host": "tf-serving:8501"} | headers).status

    assert [status(path) for path in ("/v1/models/adder", "/v2/models/adder", "/livez")] == [200] * 3
    assert status("/status", **{"User-Agent": "Mozilla/5.0 (Windows NT) WindowsPowerShell/5.1"}) == 200
    assert status("/status", **{"User-Agent": BROWSER}) == 403
    assert status("/status", Origin="http://tf-serving:8501") == status("/ui/api/fleet") == 403
    assert status("/status", Host="localhost", Origin="https://evil.example") == 403
    assert status("/v1/models/adder", Origin="https://app.example") == 200


def test_on_loopback_the_drop_in_checks_every_caller():
    flags = ["--host=127.0.0.1", "--allowed_hosts=a.example,b.example", "--engine=tensorflow"]
    with stock_server(f"--model_base_path={CORPUS}/frozen_pbtxt/model", *flags) as server:
        allowed, other = (
            server.http("GET", "/v1/models/default", None, {"Host": f"{name}.example"}) for name in "bc"
        )
    assert (allowed.status, other.status) == (200, 403) and b"--allowed_hosts=c.example" in other.body


@pytest.mark.parametrize(
    ("arrival", "is_refused"),
    [("127.0.0.1", True), ("::ffff:127.0.0.1", True), ("::1", True), ("192.0.2.7", False)],
)
def test_on_every_address_only_connections_to_loopback_are_checked(arrival, is_refused):
    headers = {b"host": b"evil.example", b"origin": b"http://evil.example"}
    request = Request(b"POST", PREDICT.encode(), headers, b"", b"", arrival)
    with pytest.raises(SigserveError) if is_refused else contextlib.nullcontext():
        HostCheck((), False, None, False, "--allowed_hosts").admit(request, request.target)


@settings(max_examples=300)
@given(st.binary(max_size=20) | st.text("al1.:[]@/ \n", max_size=12).map(str.encode))
def test_a_host_name_is_the_start_of_its_header(authority):
    name = host_name(authority)
    assert re.fullmatch(r"[a-z0-9_.:-]*", name)
    assert authority.strip().lower().removeprefix(b"[").startswith(name.encode())


@pytest.mark.parametrize(
    ("method", "target", "body", "text"),
    [
        ("GET", "/status?model=m", None, 'unknown query parameter "model"'),
        ("GET", "/readyz?model", None, 'unknown query parameter "model"'),
        ("GET", "/v1/models/m/openapi.json?version=2", None, 'unknown query parameter "version"'),
        ("POST", "/v2/models/m/infer?signature_name=b", INFER, 'unknown query parameter "signature_name"'),
        ("POST", "/v2/repository/models/m/unload?dry_run=1", "", 'unknown query parameter "dry_run"'),
        ("POST", f"{PREDICT}?signature_name=b", BODY, "is for a body that is a file"),
        ("POST", f"{PREDICT}?signature_name=a&signature_name=b", b"\x93NUMPY", "2 times"),
        ("POST", f"{PREDICT}?signature=", b"\x93NUMPY", 'Did you mean "signature_name"'),
        ("POST", f"{PREDICT}?pixel_range=0..1", b"\x93NUMPY", "This body is fed as it is"),
    ],
)
def test_no_query_parameter_of_our_own_routes_is_dropped(local, method, target, body, text):
    response = local.http(method, target, body)
    assert (response.status, text in json.loads(response.body)["error"]) == (400, True), response.body
    assert local.post("m:predict?added_by_a_proxy=1", BODY) == {"predictions": [2]}
