"""`show`, `run`, `score`, `load` and `compare` on a sigserve server."""

import functools
import json
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from support.builders import save_v1, v1_session
from support.certificates import certificate
from support.common import ROOT, model_path
from support.recipe_models import chance_of_leaving, photo, save_churn, save_colours, save_model, save_mood
from support.servers import config_text, eventually, stock_server

import sigserve
from sigserve import ClientOptions, Overrides
from sigserve.cli.group import sigserve as commands
from sigserve.probing import requests
from sigserve.server.options import ServerOptions
from sigserve.serving.sequences import turns

BUNDLE = ROOT / "tests/engines/bundle_v1"


def invoke(*words):
    result = CliRunner().invoke(commands, list(map(str, words)))
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return result.output


@pytest.fixture(scope="module")
def root(tmp_path_factory, tf):
    root = tmp_path_factory.mktemp("served")
    for name, save in (("colours", save_colours), ("mood", save_mood), ("churn", save_churn)):
        save(root / name / "1")
    with v1_session() as (v1, session):
        x = v1.placeholder("float32", [None], "x")
        total = v1.assign_add(v1.Variable(0.0), v1.reduce_sum(x))
        save_v1(v1, session, root / "counter/1", {"x": x}, {"total": v1.identity(total)})
    save_model(root / "noisy/1", "float32", [None], lambda v1, x: {"y": x + v1.random_normal(v1.shape(x))})
    save_model(
        root / "bare/1",
        "float32",
        [None, 8, 8, 3],
        lambda v1, x: {"y": v1.nn.softmax(v1.reduce_mean(x, [1, 2]))},
    )
    save_model(root / "hooked/1", "float32", [None], lambda v1, x: {"y": 2 * x})
    (root / "examples").symlink_to(model_path("estimator_classifier"))
    return root


@pytest.fixture(scope="module")
def running(root, tmp_path_factory):
    module = tmp_path_factory.mktemp("hooks") / "negate.py"
    module.write_text("def postprocess(outputs):\n    return {'y': -outputs['y']}\n")
    with_hooks = functools.partial(ServerOptions, hooks=[f"hooked={module}"])
    with mock.patch("sigserve.api.serve.ServerOptions", with_hooks):
        server = sigserve.serve(root, rest_port=0, grpc_port=0, engine="tensorflow")
    with server:
        yield server


@pytest.fixture(params=["rest", "grpc"])
def at(request, running):
    return {"rest": f"{running.rest_url}/v1/models/", "grpc": f"grpc://{running.grpc_address}/"}[
        request.param
    ]


def test_show_gives_the_signatures_and_what_the_server_knows(at, root):
    served, local = sigserve.show(f"{at}examples"), sigserve.show(root / "examples")
    assert served.signatures["serving_default"].inputs == local.signatures["serving_default"].inputs
    assert "It has state" in invoke("show", f"{at}counter")
    assert 'Signature "recipe"' in invoke("show", f"{at}colours")
    assert "needs the model's files" in invoke("show", f"{at}colours", "--nodes")


def test_raw_input_goes_to_the_servers_recipe(at, tmp_path):
    for colour in ("red", "green"):
        (tmp_path / f"{colour}.png").write_bytes(photo(colour))
    assert "green" in invoke("run", f"{at}colours", tmp_path / "green.png").splitlines()[0]
    assert sigserve.run(f"{at}mood", "good film")["labels"][0, 0] == b"glad"
    photos = sigserve.score(f"{at}colours", tmp_path).table
    assert [labels[0] for labels in photos["labels"].to_pylist()] == ["green", "red"]
    texts = sigserve.score(f"{at}mood", pa.table({"id": [1, 2], "review": ["bad film", "good film"]})).table
    assert [labels[0] for labels in texts["labels"].to_pylist()] == ["sad", "glad"]
    with pytest.raises(sigserve.InputError, match="recipe of its own, which --top cannot change"):
        sigserve.load(f"{at}mood", Overrides(top=1))


def test_a_recipe_is_made_here_for_a_server_that_has_none(at, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.txt").write_text("not\nthese\nlabels")
    (tmp_path / "given").write_text("r\ng\nb")
    (tmp_path / "photo.png").write_bytes(photo("blue"))
    chosen = Overrides(labels="given", pixel_range="0..1")
    assert sigserve.run(f"{at}bare", "photo.png", chosen)["labels"][0, 0] == b"b"
    assert sigserve.score(f"{at}bare", "photo.png", None, chosen).table["label"].to_pylist() == ["b"]
    assert "labels" not in sigserve.run(f"{at}bare", "photo.png", Overrides(pixel_range="0..1"))


def test_a_table_is_scaled_once_or_refused(at, root):
    url, chance = f"{at}churn", chance_of_leaving(60, "Oslo")
    assert sigserve.run(url, {"age": 60, "city": "Oslo"})["scores"][0, 0] == pytest.approx(chance)
    rows = pa.table({"city": ["Oslo", "Rome"], "age": [60, 1]})
    assert sigserve.score(url, rows).table["scores"][0][0].as_py() == pytest.approx(chance)
    here = sigserve.score(url, rows, overrides=Overrides(recipe=root / "churn/1/recipe.json")).table
    assert here["score"][0].as_py() == pytest.approx(chance)
    prepared = pa.table({"a": [2.0], "b": [0.0], "c": [1.0]})
    for call in (lambda: sigserve.run(url, [[2, 0, 1]]), lambda: sigserve.score(url, prepared)):
        with pytest.raises(sigserve.InputError, match="--scaled"):
            call()
    assert sigserve.run(url, [[2, 0, 1]], Overrides(scaled=True))["y"][0, 0] == pytest.approx(chance)
    assert sigserve.score(url, prepared, None, Overrides(scaled=True)).table["y"][0].as_py() == pytest.approx(
        chance
    )


def test_a_model_with_state_gets_each_row_once_and_in_order(at):
    with pytest.raises(sigserve.InputError, match="Nothing was sent"):
        sigserve.run(f"{at}counter")
    before = sigserve.run(f"{at}counter", [0])["total"]
    totals = sigserve.score(f"{at}counter", pa.table({"x": np.arange(300)})).table["total"].to_numpy()
    assert (totals == before + np.arange(300).cumsum()).all()


def test_each_group_is_a_sequence_on_the_server_and_is_ended(at):
    shared = sigserve.run(f"{at}counter", [0])["total"]
    rows = pa.table({"user": ["ann", "bob", "ann", "bob"], "x": [1, 10, 2, 20]})
    with mock.patch("sigserve.serving.sequences.turns.position_in", wraps=turns.position_in) as seen:
        done = sigserve.score(f"{at}counter", rows, overrides=Overrides(group_by="user"))
    assert done.table["total"].to_pylist() == [1, 10, 3, 30]
    assert sigserve.run(f"{at}counter", [0])["total"] == shared
    sent = [call.args[0] for call in seen.call_args_list]
    ended = {each["sequence_id"] for each in sent if each.get("sequence_end")}
    assert ended == {each["sequence_id"] for each in sent} and len(ended) == 2


def test_a_model_with_a_postprocess_hook_is_shown_and_not_called(at):
    assert sigserve.show(f"{at}hooked").server.has_state is False
    with pytest.raises(sigserve.ModelError, match="postprocess hook"):
        sigserve.load(f"{at}hooked")
    with pytest.raises(sigserve.ModelError, match="postprocess hook"):
        sigserve.score(f"{at}hooked", pa.table({"x": [1.0]}))


def test_the_server_follows_a_seed(at, root):
    assert sigserve.run(f"{at}noisy", [1], seed=7)["y"] == sigserve.run(root / "noisy", [1], seed=7)["y"]
    rows = pa.table({"x": [1, 1, 1]})
    served, local = (sigserve.score(each, rows, seed=7).table for each in (f"{at}noisy", root / "noisy"))
    assert served == local and len(set(served["y"].to_pylist())) == 3
    with sigserve.load(f"{at}noisy") as model:
        assert model.sample([100], samples=50, quantiles=[0.5])["y"].quantiles[0.5] == pytest.approx(
            100, abs=2
        )


def test_compare_gives_the_shares_of_a_rollout_for_a_folder_or_a_pattern(tmp_path):
    old = save_model(tmp_path / "old", "float32", [None, 6], lambda v1, x: {"y": x * 1})
    new = save_model(tmp_path / "new", "float32", [None, 6], lambda v1, x: {"y": v1.abs(x)})
    rows = [[6, 5, 4, 3, 2, 1], [6, 5, 4, 3, 2, -1], [6, 5, 4, 3, 2, -2.5], [6, 5, 4, 3, 2, -9]]
    (tmp_path / "log/.hidden").mkdir(parents=True)
    for name in (".hidden/junk", "Thumbs.db", "README.md", "0.json~"):
        (tmp_path / "log" / name).write_text("junk")
    for number, row in enumerate(rows):
        (tmp_path / f"log/{number}.json").write_text(json.dumps({"instances": [row]}))
    found = sigserve.compare(old, new, requests=[tmp_path / "log"])
    shares, (output,) = found.requests, found.outputs
    assert [str(each) for each in (shares.differ, shares.top_k, shares.top_label)] == [
        "3 of 4 (75.0%)",
        "2 of 4 (50.0%)",
        "1 of 4 (25.0%)",
    ]
    example = output.example
    assert (example.request, example.index, example.first, example.second) == (4, (0, 5), -9, 9)
    printed = invoke("compare", old, new, "--request", tmp_path / "log/[23].json")
    assert "Top 5 changed 2 of 2 (100.0%)" in " ".join(printed.split())
    for request, fault in [
        ([{"inputs": rows}], "list of requests"),
        ({"inputs": rows, "id": 1}, '"id" beside'),
    ]:
        with pytest.raises(sigserve.InputError, match=fault):
            sigserve.compare(old, new, requests=[json.dumps(request)])
    with pytest.raises(sigserve.InputError, match="No file matches"):
        sigserve.compare(old, new, requests=[tmp_path / "*.jsonl"])


def test_tokens_certificates_and_replays(tmp_path, monkeypatch):
    authority = certificate("authority")
    key, signed, _ = certificate("localhost", authority)
    files = {
        "token_file": b"\xef\xbb\xbf# ours\r\nsecret\r\n",
        "tls_key": key,
        "tls_cert": signed,
        "tls_ca": authority[1],
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    client = ClientOptions(**{name: tmp_path / name for name in files})
    pems = {"server_key": key, "server_cert": signed, "custom_ca": authority[1]}
    tls = " ".join(f"{name}: {json.dumps(pem.decode())}" for name, pem in pems.items())
    (tmp_path / "tls.config").write_text(f"{tls} client_verify: true")
    (tmp_path / "m").mkdir()
    (tmp_path / "m/1").symlink_to(BUNDLE)
    logged = f'log_collector_config {{ filename_prefix: "{tmp_path}/log/r" }}'
    logged += " sampling_config { sampling_rate: 1 }"
    (tmp_path / "models.config").write_text(config_text(m=(tmp_path / "m", f"logging_config {{ {logged} }}")))
    monkeypatch.setenv("SIGSERVE_TOKEN", "secret")
    flags = [f"--model_config_file={tmp_path}/models.config", f"--ssl_config_file={tmp_path}/tls.config"]
    with stock_server(*flags) as server:
        rest, grpc = (
            f"http://localhost:{server.rest_port}/v1/models/m",
            f"grpcs://localhost:{server.grpc_port}/m",
        )
        row = {"ids": [[1, 0]], "x": [[1, 2]]}
        sigserve.run(rest, row)
        monkeypatch.delenv("SIGSERVE_TOKEN")
        with pytest.raises(sigserve.ModelError, match="--token-file"):
            sigserve.show(rest)
        with pytest.raises(sigserve.ModelError, match="--tls-ca"):
            sigserve.show(grpc)
        eventually(lambda: any(file.stat().st_size for file in tmp_path.glob("log/*")))
        assert sigserve.compare(rest, grpc, requests=[tmp_path / "log"], client=client).same
        for name in ("ca", "cert", "key"):
            monkeypatch.setenv(f"SIGSERVE_CLIENT_{name.upper()}", str(tmp_path / f"tls_{name}"))
        sigserve.run(grpc, row, client=ClientOptions(token="secret"))
    assert len(requests.gather([tmp_path / "log"])) == 2
