"""Rollouts on a running server: who answers, what the report says, and what is decided."""

import contextlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.builders import save_adder, save_v1, v1_session
from support.common import CORPUS
from support.recipe_models import photo, save_churn, save_colours, save_model
from support.servers import Client, eventually, predict_request

import sigserve
from sigserve.api.serve import Server, arrange, for_fleet
from sigserve.doctor.overrides import Overrides
from sigserve.protos import open_inference
from sigserve.server.options import ServerOptions
from sigserve.serving.rollouts import control
from sigserve.serving.stores.discovery import Fleet

ONE = {"instances": [1]}


def save_counter(folder):
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [None], "x")
        return save_v1(v1, session, folder, {"x": x}, {"y": x * v1.assign_add(v1.Variable(0.0), 1.0)})


def save_lookup(folder, size):
    save_model(folder, "int32", [None], lambda v1, x: {"y": v1.gather(v1.range(float(size)), x)})


def save_binary(folder, threshold):
    save_model(
        folder, "float32", [None, 1], lambda v1, x: {"p": v1.sigmoid(x - threshold), "y": x / threshold}
    )


class Managed(Client):
    def manage(self, name, action, body=None, status=200, method="POST"):
        response = self.http(method, f"/v2/repository/models/{name}/{action}", json.dumps(body or {}))
        assert response.status == status, response.body
        return json.loads(response.body)

    def rollout(self, name):
        return self.manage(name, "rollout", method="GET")

    def report(self, name, compared):
        eventually(lambda: self.rollout(name)["report"]["compared"] >= compared)
        return self.rollout(name)["report"]

    def answer(self, name, headers=None):
        """The version of an adder that answers."""
        body = self.http("POST", f"/v1/models/{name}:predict", json.dumps(ONE), headers).body
        return json.loads(body)["predictions"][0] - 1


@contextlib.contextmanager
def serving(*paths, **options):
    with sigserve.serve(*paths, rest_port=0, grpc_port=0, **options) as running:
        ports = (int(address.rpartition(":")[2]) for address in (running.rest_url, running.grpc_address))
        client = Managed(*ports)
        with client.channel:
            yield client


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("rollouts")
    for number in (1, 2, 3):
        save_adder(root / f".adders/{number}", number)
    for name in ("shadowed", "split", "judged", "third"):
        for number in ("1", "2"):
            shutil.copytree(root / ".adders" / number, root / name / number)
    for number, labels, size in (("1", ["red", "green", "blue"], 10), ("2", ["red", "lime", "blue"], 5)):
        save_colours(root / "colours" / number, labels)
        save_lookup(root / "lookup" / number, size)
        save_counter(root / "counter" / number)
        save_binary(root / "binary" / number, int(number))
        save_churn(root / "churn" / number)
        shutil.copytree(
            next(CORPUS.glob("estimator_classifier/**/saved_model.pb")).parent, root / "estimator" / number
        )
    shutil.copytree(root / ".adders/1", root / "renamed/1")
    save_model(root / "renamed/2", "float32", [None], lambda _, x: {"z": x + 2})
    return root


@pytest.fixture(scope="module", autouse=True)
def quick_judge():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(control, "_PERIOD", 0.05)
        yield


@pytest.fixture(scope="module")
def fleet(models):
    with serving(models, rollout="shadow=100%") as client:
        yield client


def infer_by_grpc(fleet, name, metadata=()):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1], "contents": {"fp32_contents": [1]}}
    request = open_inference.ModelInferRequest(model_name=name, inputs=[tensor]).SerializeToString()
    answer = fleet.channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(request, 60, metadata)
    return int(open_inference.ModelInferResponse.FromString(answer).model_version)


def versions_by_protocol(fleet, name, key=None):
    headers = {"x-user": key} if key else {}
    metadata = tuple(headers.items())
    body = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]})
    request = predict_request(name, {"x": np.ones(1, "float32")})
    return [
        fleet.answer(name, headers),
        int(json.loads(fleet.http("POST", f"/v2/models/{name}/infer", body, headers).body)["model_version"]),
        fleet.prediction.Predict(request, 60, metadata).model_spec.version.value,
        infer_by_grpc(fleet, name, metadata),
    ]


def test_the_old_version_answers_every_protocol_and_shadow_calls_are_no_requests(fleet):
    for _ in range(15):  # enough for the fast paths
        assert versions_by_protocol(fleet, "shadowed") == [1] * 4
    assert fleet.post("shadowed/versions/2:predict", ONE) == {"predictions": [3]}
    report = fleet.report("shadowed", 60)
    assert report["differ"] == {"count": 60, "of": 60, "share": 1}
    assert (report["answered"], report["errors"]["count"]) == ({"old": 60, "new": 0}, 0)
    example = {"signature_name": "serving_default", "inputs": {"x": [1]}, "old": [2], "new": [3]}
    assert report["largest"] == [{"output": "y", "difference": 1, "example": example}]
    assert report["latency"]["old"]["p50_ms"] > 0 < report["latency"]["new"]["p99_ms"]
    assert fleet.metric(':tensorflow:serving:request_count{model_name="shadowed",status="OK"}') == 61
    assert fleet.metric('sigserve:request_count{model_name="shadowed",status="OK",version="2"}') == 1
    assert fleet.metric('sigserve:rollout_largest_difference{model_name="shadowed"') == 1


def test_examples_are_only_for_those_who_may_manage(models, monkeypatch):
    monkeypatch.setenv("SIGSERVE_ADMIN_TOKEN", "secret")
    with serving(models / "shadowed", rollout="shadow=1") as server:
        server.post("shadowed:predict", {"instances": [4711]})
        manager = {"Authorization": "Bearer secret"}
        eventually(lambda: b"4711.0" in server.http("GET", "/status", headers=manager).body)
        for path in ("/status", "/ui/api/fleet", "/monitoring/prometheus/metrics"):
            shown = server.http("GET", path).body
            assert b"largest" in shown and b"4711.0" not in shown
        for action in ("rollout", "promote", "rollback"):
            server.manage("shadowed", action, status=401)


def test_a_split_follows_its_weight_and_its_header(fleet):
    fleet.manage("split", "rollout", {"split": "25%", "sticky": "X-User"})
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(fleet.answer, ["split"] * 300))
    assert 35 < answers.count(2) < 115
    assert fleet.rollout("split")["report"]["answered"] == {"old": answers.count(1), "new": answers.count(2)}
    before = [set(versions_by_protocol(fleet, "split", f"user{n}")) for n in range(20)]
    assert {1} in before and {2} in before and {1, 2} not in before
    fleet.manage("split", "rollout", {"split": 0.75, "sticky": "x-user"})
    after = [set(versions_by_protocol(fleet, "split", f"user{n}")) for n in range(20)]
    assert after.count({2}) > before.count({2}) and ({2}, {1}) not in zip(before, after, strict=True)
    assert fleet.post("split/versions/1:predict", ONE) == {"predictions": [2]}


def test_raw_input_goes_through_the_recipe_of_each_version(fleet):
    for colour in ("red", "green"):
        assert colour.encode() in fleet.http("POST", "/v1/models/colours:predict", photo(colour)).body
    report = fleet.report("colours", 2)
    assert (report["top_label"]["count"], report["top_k"]["count"]) == (1, 2)


def test_raw_rows_are_shadowed_as_json_and_as_csv(fleet):
    fleet.post("churn:predict", {"instances": [{"age": 30, "city": "Oslo"}, {"age": None, "city": "Lyon"}]})
    csv = fleet.http("POST", "/v1/models/churn:predict", "age,city\n50,Lyon\n", {"Content-Type": "text/csv"})
    assert csv.status == 200
    report = fleet.report("churn", 2)
    assert (report["differ"]["count"], report["errors"]["count"], report["top_label"]["of"]) == (0, 0, 2)


def test_thresholds_roll_back_and_promote_once_there_are_enough_requests(fleet):
    fleet.manage("judged", "rollout", {"shadow": 1, "max_differ": "1%", "min_requests": 5})
    for count in (4, 1):
        assert fleet.rollout("judged")["state"] == "running"
        assert [fleet.answer("judged") for _ in range(count)] == [1] * count
        fleet.report("judged", 4)
    eventually(lambda: fleet.rollout("judged")["state"] == "rolled_back")
    assert "5 of 5 requests (100.0%), and max_differ is 1%" in fleet.rollout("judged")["decision"]["reason"]
    lenient = {"shadow": 1, "max_differ": 0, "atol": 1.5, "max_latency": "900ms", "min_requests": 5}
    assert fleet.manage("judged", "rollout", lenient)["state"] == "rolled_back"
    assert fleet.manage("judged", "rollout", lenient | {"version": 2})["state"] == "running"
    eventually(lambda: fleet.answer("judged") == 2)
    assert fleet.rollout("judged")["decision"]["by"] == "thresholds"


def test_only_what_the_old_version_answers_is_an_error_of_the_new(fleet):
    fleet.manage("lookup", "rollout", {"split": 1})
    for index, status in ((99, 400), (7, 400), (1, 200)):
        fleet.post("lookup:predict", {"instances": [index]}, status)
    errors = eventually(lambda: (found := fleet.rollout("lookup")["report"]["errors"])["count"] and found)
    assert (errors["count"], errors["of"], errors["example"]["inputs"]) == (1, 2, {"x": [7]})


def test_a_model_with_state_is_left_alone_unless_asked(fleet):
    held = fleet.manage("counter", "rollout", {"split": 1, "shadow": 1})
    assert held["state"] == "held" and "allow_state=true" in held["notes"][0]
    assert [fleet.post("counter:predict", ONE)["predictions"] for _ in range(2)] == [[1], [2]]
    fleet.manage("counter", "rollout", {"split": 1, "allow_state": True})
    assert [fleet.post("counter:predict", ONE)["predictions"] for _ in range(2)] == [[1], [2]]
    assert fleet.post("counter/versions/1:predict", ONE)["predictions"] == [3]


def test_a_version_that_would_break_callers_answers_none(fleet):
    started = fleet.manage("renamed", "rollout", {"split": 1, "shadow": 1})
    assert 'output "y" of "serving_default" was removed' in started["notes"][0]
    assert fleet.answer("renamed") == 1
    errors = eventually(lambda: (found := fleet.rollout("renamed")["report"]["errors"])["count"] and found)
    assert errors["example"]["error"] == 'Version 2 has no output "y".'
    fleet.manage("renamed", "promote")
    assert fleet.answer("renamed") == 2


def test_a_third_version_takes_the_place_of_the_second(fleet, models):
    fleet.answer("third")
    fleet.report("third", 1)
    (models / ".adders/3").rename(models / "third/3")
    eventually(lambda: (view := fleet.rollout("third"))["state"] == "running" and view["new"] == 3)
    assert (fleet.rollout("third")["report"]["compared"], fleet.answer("third")) == (0, 1)
    assert "which is 3 and not 2" in fleet.manage("third", "promote", {"version": 2}, 400)["error"]
    assert "Promote it or roll it back" in fleet.manage("third", "rollout", None, 400, "DELETE")["error"]
    assert fleet.manage("third", "promote")["state"] == "promoted"
    assert fleet.answer("third") == 3
    for _ in range(2):  # a repeated call goes back no further, and not to the version that was passed over
        assert fleet.manage("third", "rollback")["state"] == "rolled_back"
        assert fleet.answer("third") == 1
    assert fleet.manage("third", "rollout", method="DELETE")["answering"] == 1


def test_a_version_that_fails_to_load_is_the_one_that_is_rolled_back(fleet, models):
    (models / "shadowed/3").mkdir()
    (models / "shadowed/3/saved_model.pb").write_bytes(b"\x08")
    eventually(lambda: fleet.status("shadowed").get(3, {}).get("reason"))
    fleet.manage("shadowed", "promote", {"version": 2})
    assert "Version 3 did not load" in fleet.manage("shadowed", "promote", status=400)["error"]
    assert fleet.manage("shadowed", "rollback")["rejected"] == [3]
    assert fleet.answer("shadowed") == 2
    shutil.rmtree(models / "shadowed/3")


def test_examples_of_classify_are_shadowed(fleet):
    fleet.post("estimator:classify", {"examples": [{"age": [0.5], "city": ["lima"]}]})
    report = fleet.report("estimator", 1)
    assert (report["top_label"], report["errors"]["count"]) == ({"count": 0, "of": 1, "share": 0}, 0)


def test_hooks_run_once(models, tmp_path):
    hooks = tmp_path / "hooks.py"
    hooks.write_text(
        "import itertools\ncalls = itertools.count(1)\n"
        "def preprocess(inputs): return {'x': inputs['x'] * next(calls)}\n"
        "def postprocess(outputs): outputs['y'] *= 10; return outputs\n"
    )
    fleet = Fleet([models / "split"], "m")
    options = ServerOptions(hooks=[str(hooks)], rollouts=["shadow=1"])
    with Server(fleet, *for_fleet(fleet, options, *arrange("127.0.0.1", 0, 0, Overrides()))) as running:
        server = Managed(int(running.rest_url.rpartition(":")[2]), 0)
        for number in (1, 2):
            assert server.post("m:predict", ONE) == {"predictions": [10 * (number + 1)]}
            assert server.report("m", number)["largest"][0]["difference"] == 1


@pytest.mark.parametrize(
    ("name", "action", "body", "status", "text"),
    [
        ("nothing", "promote", {}, 404, "There is no model"),
        ("split", "rollout", {"shadw": 1}, 400, 'Did you mean "shadow"'),
        ("split", "rollout", {"split": 10}, 400, "such as 10% or 0.1"),
        ("split", "rollout", {"split": 1, "old": 9}, 400, "one of [1, 2]"),
        ("split", "rollback", {"version": [2]}, 400, "number of a version"),
        ("split", "promote", [1], 400, "JSON object"),
    ],
)
def test_bad_calls(fleet, name, action, body, status, text):
    assert text in fleet.manage(name, action, body, status)["error"]


def test_a_restart_keeps_the_rollout_and_what_was_rolled_back(models, tmp_path):
    base = shutil.copytree(models / "split", tmp_path / "m")
    with serving(base, rollout="shadow") as server:
        server.manage("m", "rollout", {"shadow": "50%"})
    with serving(base, rollout="shadow") as server:
        assert (server.answer("m"), server.rollout("m")["plan"]) == (1, "shadow=50%")
        server.manage("m", "rollback")
    with serving(base) as server:
        assert (server.answer("m"), server.rollout("m")["state"]) == (1, "rolled_back")
        shutil.rmtree(base / "1")
        server.manage("m", "rollback")  # which looks at the files again
        assert server.answer("m") == 1
    with serving(base) as server:
        assert 'promote it with {"version": 2}' in server.post("m:predict", ONE, 404)["error"]
        server.manage("m", "promote", {"version": 2})
        assert server.answer("m") == 2


def test_a_binary_classifier_has_a_top_label_and_a_regression_has_none(fleet, models):
    rows = [0.8, 1.5, 3]  # only the second changes its class, and only the first takes y across 0.5
    for row in rows:
        fleet.post("binary:predict", {"instances": [[row]]})
    assert fleet.report("binary", 3)["top_label"] == {"count": 1, "of": 3, "share": 1 / 3}
    compared = sigserve.compare(
        models / "binary/1", models / "binary/2", requests=[{"x": [[row]]} for row in rows], count=0
    )
    assert str(compared.requests.top_label) == "1 of 3 (33.3%)"


def test_a_load_test_is_no_evidence(fleet):
    before = fleet.rollout("binary")["report"]["answered"]
    found = sigserve.bench(
        f"http://127.0.0.1:{fleet.rest_port}/v1/models/binary", concurrency=[1], seconds=0.01
    )
    assert found.best.answered and not found.failed
    assert fleet.rollout("binary")["report"]["answered"] == before
