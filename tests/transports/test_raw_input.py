"""Photos, sentences and rows, in every form of request, as stock clients send them."""

import base64
import gzip
import io
import json
import shutil
import subprocess

import numpy as np
import pytest
import requests
import tritonclient.grpc
import tritonclient.http
from hypothesis import given, settings
from hypothesis import strategies as st
from openapi_spec_validator import validate
from support import recipe_models
from support.builders import save_v1, v1_session
from support.recipe_models import COLOURS, chance_of_leaving, photo, softmax
from support.servers import Client, refused

import sigserve
from sigserve.api import serve
from sigserve.codecs.csv.options import Unannounced
from sigserve.codecs.files import uploads
from sigserve.doctor.overrides import Overrides
from sigserve.errors import InputError
from sigserve.formats.finding.locate import locate
from sigserve.formats.read import read_model
from sigserve.server.options import ServerOptions
from sigserve.serving.raw_input.examples import raw_arguments
from sigserve.serving.raw_input.served_recipe import routing_of
from sigserve.serving.stores.discovery import Fleet

CUT_SHORT = b"--b\r\nContent-Disposition: form-data; name=a\r\n\r\nx"
RED, BLUE = photo("red"), photo("blue")
RED_SCORES = softmax(np.array([1.0, 0, 0]))
HOOKS = """
def preprocess(inputs):
    return {"text": [text.replace(b"superb", b"good") for text in inputs["x"]]}

def postprocess(outputs):
    return {"best": outputs["labels"][:, 0]}
"""


def save_baked(folder):
    with v1_session() as (v1, session):
        image, x = v1.placeholder("string", [None]), v1.placeholder("float32", (None, 8, 8, 3))
        reds = v1.map_fn(lambda data: v1.io.decode_png(data)[0, 0, :1], image, "uint8")
        results = {"labels": v1.fill(v1.shape(reds), "red"), "scores": v1.cast(reds, "float32") / 255}
        define = v1.saved_model.predict_signature_def
        signatures = {
            "serving_default": define({"x": x}, {"y": -x}),
            "recipe": define({"image": image}, results),
        }
        save_v1(v1, session, folder, signatures=signatures)


@pytest.fixture(scope="module")
def root(tmp_path_factory, tf):
    root = tmp_path_factory.mktemp("recipes")
    recipe_models.save_all(root)
    recipe_models.save_colours(root / "misfit/1", ["a", "b", "c", "d", "e"])
    recipe_models.save_colours(root / "single/1", rows=1)
    save_baked(root / "baked/1")
    scale = {"step": "scale", "subtract": [40], "divide": [10], "ranges": [[-4, 4]]}
    recipe_models.save_model(root / "bare/1", "float32", (None, 1), lambda v1, x: {"y": 2 * x})
    recipe_models.write_recipe(root / "bare/1", [{"step": "columns", "width": 1}, scale], [])
    recipe_models.save_model(root / "series/1", "float32", (1, 2, 1), lambda v1, x: {"y": x[:, 1] - x[:, 0]})
    windows = {"step": "sliding_windows", "window": 2, "time_column": "day"}
    recipe_models.write_recipe(root / "series/1", [{"step": "columns", "width": 1}, scale, windows], [])
    shutil.copytree(root / "churn", root / "dummies")
    columns = {"step": "columns", "names": ["age", "city_Lyon", "city_Oslo"]}
    verdict = {"step": "classify", "labels": ["stays", "leaves"]}
    recipe_models.write_recipe(root / "dummies/1", [columns, recipe_models.SCALE], [verdict])
    shutil.copytree(root / "mood", root / "hooked")
    return root


@pytest.fixture(scope="module")
def served(root, tmp_path_factory):
    hooks = tmp_path_factory.mktemp("hooks") / "mood_hooks.py"
    hooks.write_text(HOOKS)
    fleet = Fleet([root], None)
    options = ServerOptions(hooks=[f"hooked={hooks}"], limits=["tensor_elements=3000"], max_memory="2GB")
    arranged = serve.for_fleet(fleet, options, *serve.arrange("127.0.0.1", 0, 0, Overrides()))
    with serve.Server(fleet, *arranged) as running:
        client = Client(
            *(int(place.rpartition(":")[2]) for place in (running.rest_url, running.grpc_address))
        )
        client.url = running.rest_url
        with client.channel:
            yield client


def b64(data):
    return {"b64": base64.b64encode(data).decode()}


def typed(body, kind):
    return {"data": body, "headers": {"Content-Type": kind}}


def post(served, name, status=200, **options):
    response = requests.post(f"{served.url}/v1/models/{name}:predict", timeout=60, **options)
    assert response.status_code == status, response.text
    answer = response.json()
    if rows := answer.get("predictions"):
        return {key: [row[key] for row in rows] for key in rows[0]} if isinstance(rows[0], dict) else rows
    return answer.get("outputs") or answer["error"]


def post_v2(served, name, **options):
    response = requests.post(f"{served.url}/v2/models/{name}/infer", timeout=60, **options)
    assert response.status_code == 200, response.text
    return {
        each["name"]: np.reshape(each["data"], each["shape"]).tolist() for each in response.json()["outputs"]
    }


def score_of(label, results):
    return [
        scores[labels.index(label)]
        for labels, scores in zip(results["labels"], results["scores"], strict=True)
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"json": {"instances": [b64(RED)]}},
        {"json": {"instances": [{"image": b64(RED)}]}},
        {"json": {"signature_name": "recipe", "inputs": {"image": [b64(RED)]}}},
        {"json": {"instances": [{"x": b64(RED)}]}},
        {"json": b64(RED)},
        {"json": {"instances": [b64(RED)["b64"]]}},
        {"json": {"inputs": [b64(RED + bytes(400_000))]}},
        {"data": RED},
        {"data": photo("red", kind="BMP"), "params": {"signature_name": "recipe"}},
        {"data": gzip.compress(RED), "headers": {"Content-Encoding": "gzip"}},
        {"files": {"anything": ("a.png", RED)}, "data": {"signature_name": "recipe"}},
    ],
)
def test_a_photo_gets_labels(served, options):
    results = post(served, "colours", **options)
    assert results["labels"] == [COLOURS]
    np.testing.assert_allclose(results["scores"], [RED_SCORES], 1e-5)


@pytest.mark.parametrize("name", ["colours", "single"])
@pytest.mark.parametrize("send", [post, post_v2])
def test_several_uploads_are_rows_in_order(served, name, send):
    results = send(served, name, files=[("file", ("a.png", BLUE)), ("file", ("b.png", RED))])
    assert [row[0] for row in results["labels"]] == [COLOURS[2], "red"]


@pytest.mark.parametrize(
    "options",
    [
        {"json": {"instances": ["Good, good film"]}},
        {"json": {"text": "Good, good film"}},
        {"data": "Good, good film"},
        typed("Good, good film".encode("utf-16"), "text/plain"),
        typed('id,review\n7,"Good, good film"\n', "text/csv"),
        {"files": {"text": (None, "Good, good film")}},
    ],
)
def test_a_sentence_gets_labels(served, options):
    assert score_of("glad", post(served, "mood", **options)) == pytest.approx([1 / (1 + np.exp(-2))])


@pytest.mark.parametrize(
    "options",
    [
        {
            "json": {
                "instances": [{"city": "Oslo", "age": 55, "id": 1}, {"city": "Lyon", "age": None, "id": 2}]
            }
        },
        {"json": {"inputs": {"age": [55, 40], "city": ["Oslo", "Lyon"]}}},
        {"json": {"instances": [[55, "Oslo"], [40, "Lyon"]]}},
        typed("id,city,age\n1,Oslo,55\n2,Lyon,\n", "text/csv; charset=utf-8"),
        typed("\ufeffage;city\r\n55;Oslo\r\n40;Lyon\r\n\r\n".encode(), "text/csv"),
        typed("55,Oslo\n40,Lyon", "text/csv"),
        {"data": "age,city\n55,Oslo\n40,Lyon"},
        {"files": {"file": ("rows.csv", "age\tcity\n55\tOslo\n40\tLyon\n".encode("utf-16"))}},
    ],
)
def test_rows_get_labels(served, options):
    expected = pytest.approx([chance_of_leaving(55, "Oslo"), chance_of_leaving(40, "Lyon")], 1e-5)
    assert score_of("leaves", post(served, "churn", **options)) == expected
    if "json" not in options:
        assert score_of("leaves", post_v2(served, "churn", **options)) == expected


def test_numbers_that_may_be_scaled_are_never_scored_without_a_choice(served):
    assert post(served, "bare", **typed("55\n45\n", "text/csv")) == [[3], [1]]
    scaled = typed("0.5\n-1.5\n", "text/csv")
    assert 'Set signature_name to "recipe"' in post(served, "bare", 400, **scaled)
    assert post(served, "bare", params={"signature_name": "serving_default"}, **scaled) == [[1], [-3]]
    assert np.allclose(post(served, "bare", params={"signature_name": "recipe"}, **scaled), [[-7.9], [-8.3]])


def test_requests_for_the_models_own_signature_keep_their_meaning(served):
    tensor = np.tile([1.0, 0, 0], (1, 8, 8, 1))
    np.save(file := io.BytesIO(), tensor)
    for options in (
        {"json": {"instances": tensor.tolist()}},
        typed(json.dumps({"inputs": tensor.tolist()}), "text/csv"),
        {"data": file.getvalue()},
        {"data": RED, "params": {"pixel_range": "0..1"}},
    ):
        np.testing.assert_allclose(post(served, "colours", **options), [RED_SCORES], 1e-5)
    assert post(served, "churn", json={"instances": [[0, 0, 0]]}) == [[0.5]]
    # The outputs are the model's own, and the colours are in the order that its recipe gives.
    assert post(served, "detector", data=RED)["means"] == [[0, 0, 255]]
    found = post(served, "detector", files={"file": RED})
    assert (found["count"], found["labels"]) == ([2], [[COLOURS[2], "red", ""]])


@pytest.mark.parametrize(
    ("name", "options", "told"),
    [
        ("misfit", {"data": RED}, "5 labels"),
        ("misfit", {"json": {"instances": [b64(RED)]}}, "5 labels"),
        ("misfit", {"json": {"signature_name": "recipe", "instances": [1]}}, "5 labels"),
        ("colours", {"files": {"file": (None, "photo.jpg")}}, "put @ before"),
        ("colours", {"data": RED[:45]}, "cannot be read"),
        ("colours", {"data": photo("red", (40, 40))}, "tensor_elements"),
        ("baked", {"data": photo("red", (40, 40))}, "tensor_elements"),
        ("colours", {"json": {"instances": [b64(RED)] * 20}}, "tensor_elements"),
        (
            "colours",
            {"data": RED, "params": {"signature_name": "recipe", "pixel_range": "0..1"}},
            "Leave it out",
        ),
        (
            "colours",
            typed(CUT_SHORT, f"{uploads.FORM}; boundary=b"),
            "cut short",
        ),
        ("colours", typed(b"--b", uploads.FORM), "boundary"),
        ("mood", {"data": RED}, "takes text"),
        ("mood", {"data": "request.json"}, "JSON Parse error"),
        ("mood", typed("'{instances: [good film]}'", "text/plain"), "JSON Parse error"),
        ("mood", {"json": {"instances": ["a"] * 600}}, "tensor_elements"),
        ("churn", typed("age,town\n1,Oslo\n", "text/csv"), '"city" is missing'),
        ("churn", typed("age,city\n1,Oslo,3\n", "text/csv"), "line 2"),
        ("churn", typed("age,city,age\n1,Oslo,3\n", "text/csv"), "twice"),
        ("churn", {"json": {"age": 1, "city": "Olso"}}, "Oslo"),
        ("churn", {"json": {"instances": [{"age": [1, 2], "city": "Oslo"}]}}, "no table"),
    ],
)
def test_a_refusal_says_why(served, name, options, told):
    assert told in post(served, name, 400, **options)


def test_a_model_is_served_without_its_recipe(served):
    assert "?pixel_range=0..1" in post(served, "misfit", 400, data=RED)
    answer = post(served, "misfit", data=RED, params={"pixel_range": "0..1"})
    np.testing.assert_allclose(answer, [RED_SCORES], 1e-5)


def test_rows_become_windows(served):
    table = typed("day,sales\n2024-01-01,40\n2024-01-02,60\n2024-01-03,50\n", "text/csv")
    assert post(served, "series", **table) == [[2], [-1]]
    assert post(served, "series", json={"inputs": {"day": [1, 2], "row": [[40], [60]]}}) == [[2]]
    page = f"{served.url}/ui/api/models/series/1"
    (field,) = requests.get(f"{page}/form?signature=recipe").json()["fields"]
    composed = requests.post(
        f"{page}/request?signature=recipe&origin={served.url}", json={"row": {"text": field["text"]}}
    )
    assert post(served, "series", data=composed.json()["body"]) == [[0]]


def test_compare_leaves_out_the_recipe_of_a_server(served, root):
    assert sigserve.compare(f"{served.url}/v1/models/churn", root / "churn").same


def test_hooks_go_around_the_recipe(served):
    assert post(served, "hooked", json={"inputs": ["superb film", "bad"]}) == ["glad", "sad"]


@pytest.mark.parametrize("name", ["churn", "dummies"])
@pytest.mark.parametrize("table", ["city,age\nOslo,55\n", "city_Oslo,city_Lyon,age\nTrue,False,55\n"])
def test_categories_may_be_words_or_one_hot(served, name, table):
    row = dict(zip(*(line.split(",") for line in table.split()), strict=True))
    for options in (typed(table, "text/csv"), {"json": {"instances": [row]}}):
        scores = score_of("leaves", post(served, name, **options))
        assert scores == [pytest.approx(chance_of_leaving(55, "Oslo"))]


def test_making_dummies_is_a_guess(root, caplog):
    model, row = read_model(locate(root / "dummies")), {"age": [55], "city": ["Oslo"]}
    recipe = routing_of(model, Overrides()).recipe
    for _ in range(2):
        recipe.for_columns(row.get)
    with pytest.raises(InputError, match="--strict refuses"):
        routing_of(model, Overrides(strict=True)).recipe.for_columns(row.get)
    assert caplog.text.count("as get_dummies would") == 1


def test_a_baked_recipe_takes_the_same_requests(served):
    expected = {"labels": [["red"]], "scores": [[1]]}
    for options in ({"data": RED}, {"files": {"file": RED}}):
        assert post(served, "baked", **options) == post_v2(served, "baked", **options) == expected
    assert post(served, "baked", json={"instances": [b64(RED)]}) == expected
    assert served.predict("baked", {"image": [RED]})["scores"] == [[1]]


def test_grpc_takes_raw_input(served):
    assert served.predict("colours", {"image": [RED]})["labels"][0, 0] == b"red"
    assert served.predict("mood", {"text": ["bad"]}, signature_name="recipe")["labels"][0, 0] == b"sad"
    row = served.predict("churn", {"age": [55], "city": ["Oslo"]}, output_filter=["scores"])
    assert row["scores"][0, 0] == pytest.approx(chance_of_leaving(55, "Oslo"))
    with refused("FAILED_PRECONDITION", "5 labels"):
        served.predict("misfit", {"image": [RED]})


@pytest.mark.parametrize("triton", [tritonclient.http, tritonclient.grpc])
def test_the_classification_extension(served, triton):
    def classes(name, datatype, value, output, count):
        given = triton.InferInput(name, value.shape, datatype)
        given.set_data_from_numpy(value)
        wanted = triton.InferRequestedOutput(output, class_count=count)
        answer = client.infer("colours", [given], outputs=[wanted]).as_numpy(output)
        return [[each.decode().split(":", 2) for each in row] for row in answer]

    port = served.rest_port if triton is tritonclient.http else served.grpc_port
    colour = np.array([0.2, 0.6, 1.0])
    file = np.array([[photo(tuple(round(255 * each) for each in colour))]], object)
    with triton.InferenceServerClient(f"127.0.0.1:{port}") as client:
        for (row,) in (
            classes("x", "FP32", np.tile(colour, (1, 8, 8, 1)).astype("float32"), "y", 2),
            classes("image", "BYTES", file, "scores", 2),
            classes("image", "BYTES", file, "y", 2),
        ):
            assert [each[1:] for each in row] == [["2", COLOURS[2]], ["1", "green"]]
            np.testing.assert_allclose([float(each[0]) for each in row], softmax(colour)[:0:-1], 1e-5)
        assert len(classes("image", "BYTES", file, "labels", 9)[0]) == 3


def test_metadata_and_openapi_describe_the_recipe(served):
    def get(path):
        return requests.get(served.url + path, timeout=60).json()

    described = get("/v1/models/churn/metadata")["metadata"]["signature_def"]["signature_def"]["recipe"]
    assert (described["inputs"]["city"]["dtype"], set(described["outputs"])) == (
        "DT_STRING",
        {"labels", "scores"},
    )
    image = [{"name": "image", "datatype": "BYTES", "shape": [-1]}]
    assert get("/v2/models/colours?signature_name=recipe")["inputs"] == image
    assert json.loads(get("/v2/models/colours")["properties"]["recipe"])["inputs"] == image
    assert "classification" in get("/v2")["extensions"]
    for name, kind in (("colours", "image/jpeg"), ("churn", "text/csv"), ("baked", uploads.FORM)):
        validate(document := get(f"/v1/models/{name}/openapi.json"))
        assert kind in document["paths"][f"/v1/models/{name}:predict"]["post"]["requestBody"]["content"]


@pytest.mark.parametrize("name", ["colours", "mood", "churn"])
def test_the_command_of_the_greeting_works(served, root, name, tmp_path):
    from sigserve.formats.finding.locate import locate
    from sigserve.formats.read import read_model

    arguments = raw_arguments(routing_of(read_model(locate(root / name), None), Overrides()).recipe)
    (tmp_path / "photo.jpg").write_bytes(photo("red", kind="JPEG"))
    command = ["curl", "--noproxy", "*", "--fail", *arguments, f"{served.url}/v1/models/{name}:predict"]
    assert b'"labels"' in subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout


def test_the_drop_in_gives_each_version_its_own_recipe(server):
    for version, label in ((1, "red"), (2, "rouge")):
        assert server.post(f"colours/versions/{version}:predict", RED)["outputs"]["labels"][0][0] == label


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from(
            [
                b"--b",
                b"--",
                b"\r\n",
                b"\n",
                b'"',
                b",",
                b"a",
                b"\xff",
                b"\0",
                b"Content-Disposition: form-data; name=a",
                b"; filename=b",
                b"Content-Transfer-Encoding: base64",
            ]
        )
    )
)
def test_any_body_is_read_or_refused(pieces):
    body = b"".join(pieces)
    try:
        assert all(
            part.field == "" or part.field.encode() in body
            for part in uploads.parts_of(body, f"{uploads.FORM}; boundary=b")
        )
    except InputError as error:
        assert "form" in error.message
    try:
        assert uploads.sentences_of(uploads.Part(body, "text/csv"), 100, Unannounced(), [])
    except InputError as error:
        assert error.message.startswith("The body")
