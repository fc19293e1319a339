"""sigserve-runtime, built and installed alone into a new environment, with the stock clients from outside."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from click.testing import CliRunner
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from packaging.requirements import Requirement
from support.common import BIN, CASES, CORPUS, ROOT, model_path, to_array
from support.servers import (
    Client,
    config_text,
    eventually,
    free_ports,
    predict_request,
    process,
    refused,
    reload,
)

from sigserve.cli.group import sigserve as full_command_line
from sigserve.serving.stores.discovery import Fleet
from sigserve.system.installation import EXTRAS

MODEL = "checkpoint_training"
X, PROBS = to_array(CASES[MODEL]["inputs"]["x"]), to_array(CASES[MODEL]["outputs"]["probs"])
SENTENCES = ROOT / "tests/recipes/side_files/saved/sentences.tflite"
ONLY_IN_FULL = {"h5py", "tensorflow", "tensorflow-serving-api", "tf-keras", "tf2onnx"}
NEEDS_TENSORFLOW = "needs TensorFlow, which sigserve-runtime does not have."


def assert_right(probs):
    np.testing.assert_allclose(probs, PROBS, rtol=1e-4, atol=1e-5)


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def test_the_two_distributions_are_in_step():
    full, small = project(ROOT), project(ROOT / "runtime")
    extras = small["optional-dependencies"]
    shared_extras = extras.keys() & full["optional-dependencies"].keys()
    left_out = {each for name in extras.keys() - shared_extras for each in extras[name]}
    usable = {each for each in full["dependencies"] if Requirement(each).name not in ONLY_IN_FULL}
    assert usable == {*small["dependencies"], *left_out}
    for name in shared_extras:
        assert set(full["optional-dependencies"][name]) <= set(extras[name])
    for module, name in EXTRAS.items():
        assert module.replace("_", "-") in [Requirement(each).name for each in extras[name]]
    assert len(EXTRAS) == len(left_out)
    for key in ("requires-python", "license", "scripts"):
        assert small[key] == full[key]
    assert (ROOT / "runtime/LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()


def uv(*arguments):
    done = subprocess.run([BIN / "uv", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Runtime:
    """An environment of its own, and a folder to work in."""

    def __init__(self, folder):
        self.folder, self.environment = folder, folder / "environment"
        self.bin = self.environment / BIN.name
        hidden = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "SIGSERVE_ENGINE")
        variables = {name: value for name, value in os.environ.items() if name not in hidden}
        self.options = {"cwd": folder, "env": variables}
        uv("venv", "--python", sys.executable, self.environment)

    def install(self, *packages):
        uv("pip", "install", "--python", self.environment, "-c", ROOT / "requirements.lock", *packages)

    def run(self, program, *arguments, status=0):
        command = [self.bin / program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, **self.options)
        printed = done.stdout + done.stderr
        assert "Traceback" not in printed and "did not foresee" not in printed, printed
        assert done.returncode == status, printed
        return printed

    def follow(self, message):
        """Install what the message says to."""
        self.install(re.search(r'Run `pip install \\?"(sigserve-runtime\[\w+\])\\?"`', message)[1])


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    """The wheel is built from the sdist. A test that installs an extra is the only one to need it."""
    runtime = Runtime(tmp_path_factory.mktemp("runtime"))
    uv("build", "--out-dir", runtime.folder / "dist", ROOT / "runtime")
    runtime.install(*runtime.folder.glob("dist/*.whl"))
    assert not re.search("tensorflow|keras|h5py|^onnx ", uv("pip", "list", "--python", runtime.environment))
    return runtime


@pytest.fixture(scope="module")
def bundle(runtime):
    """The base path that the full sigserve writes, by the command that the runtime gives for a checkpoint."""
    message = runtime.run("sigserve", "run", model_path(MODEL), status=1)
    assert NEEDS_TENSORFLOW in message
    _, *arguments = shlex.split(re.search("`(sigserve convert .*)`", message)[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(runtime.folder)
        done = CliRunner().invoke(full_command_line, arguments)
    assert done.exit_code == 0, done.output
    return runtime.folder / arguments[-1]


@pytest.fixture(scope="module")
def served(runtime, bundle):
    """The drop-in command, with a configuration file and a warm-up file."""
    import tensorflow as tf
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    models = runtime.folder / "models"
    shutil.copytree(bundle, models / "m")
    (models / "m/1/assets.extra").mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(models / "m/1/assets.extra/tf_serving_warmup_requests")) as file:
        file.write(PredictionLog(predict_log={"request": predict_request("m", {"x": X})}).SerializeToString())
    (models / "words/1").mkdir(parents=True)
    shutil.copy(SENTENCES, models / "words/1/model.tflite")
    configured = {"m": (models / "m", 'version_labels { key: "stable" value: 1 }'), "words": models / "words"}
    (models / "config").write_text(config_text(**configured))
    (models / "session").write_text("graph_options { infer_shapes: true }")
    (models / "monitoring").write_text("prometheus_config { enable: true }")
    rest_port, grpc_port = free_ports(2)
    command = [
        runtime.bin / "tensorflow_model_server",
        *("--host=127.0.0.1", f"--port={grpc_port}", f"--rest_api_port={rest_port}"),
        f"--model_config_file={models / 'config'}",
        f"--monitoring_config_file={models / 'monitoring'}",
        f"--tensorflow_session_config_file={models / 'session'}",
        *(
            "--allow_version_labels_for_unavailable_models",
            "--enable_grpc_healthcheck_service",
            "--enable_ui",
        ),
    ]
    with process(command, "Exporting HTTP", **runtime.options) as running:
        client = Client(rest_port, grpc_port)
        client.process = running
        client.log, client.models, client.configured = running.log, models, configured
        with client.channel:
            yield client


def test_rest(served):
    assert_right(served.post("m/labels/stable:predict", {"instances": X.tolist()})["predictions"])
    assert "error" in served.post("m:predict", {"instances": [[1, 2]]}, status=400)
    described = json.loads(served.http("GET", "/v1/models/m/metadata").body)["metadata"]["signature_def"]
    assert described["signature_def"]["serving_default"]["inputs"]["x"]["dtype"] == "DT_FLOAT"
    assert served.versions("m")[1]["status"] == {"error_code": "OK", "error_message": ""}


def test_bench(runtime, bundle):
    printed = runtime.run("sigserve", "bench", bundle, "--concurrency=2", "--seconds=0.05", "--protocol=grpc")
    assert "The highest rate is" in printed and "profiled on onnxruntime" in printed


def test_the_files_of_the_stock_server(served):
    assert served.metric(":tensorflow:serving:model_warmup_latency_count") == 1
    assert "session has no effect" in served.log()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_supervisor_stays_small(served):
    assert "numpy" not in Path(f"/proc/{served.process.pid}/maps").read_text()


def test_a_recipe(served):
    (answer,) = served.post("words:predict", {"instances": ["great film"]})["predictions"]
    assert sorted(answer["labels"]) == ["cat", "dog", "guinea pig"]


def test_the_stubs_of_tensorflow_serving(served):
    from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2

    assert_right(served.predict("m", {"x": X}, version={"value": 1})["probs"])
    with refused("NOT_FOUND", "Servable not found"):
        served.predict("absent", {"x": X})
    asked = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": "m"}, metadata_field=["signature_def"]
    )
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert served.prediction.GetModelMetadata(asked).metadata["signature_def"].Unpack(signatures)
    assert list(signatures.signature_def["serving_default"].outputs) == ["probs"]
    asked = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "m"})
    (status,) = served.management.GetModelStatus(asked).model_version_status
    assert (status.version, status.state) == (1, status.AVAILABLE)


@pytest.mark.parametrize("library", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_tritonclient(served, library):
    port = served.rest_port if library is tritonclient.http else served.grpc_port
    sent = library.InferInput("x", X.shape, "FP32").set_data_from_numpy(X)
    with library.InferenceServerClient(f"127.0.0.1:{port}") as client:
        assert client.is_model_ready("m")
        assert_right(client.infer("m", [sent]).as_numpy("probs"))


def test_health_and_a_call_by_reflection(served):
    health = health_pb2_grpc.HealthStub(served.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING
    pool = DescriptorPool(ProtoReflectionDescriptorDatabase(served.channel))
    method = pool.FindServiceByName("tensorflow.serving.PredictionService").methods_by_name["Predict"]
    asked, answered = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
    request = json_format.Parse(json_format.MessageToJson(predict_request("m", {"x": X})), asked())
    call = served.channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
    answer = answered.FromString(call(request.SerializeToString()))
    assert_right(np.reshape(answer.outputs["probs"].float_val, PROBS.shape))


def test_new_versions_and_a_reload(served, bundle):
    later = served.models / "m/later"
    shutil.copytree(bundle / "1", later / "1")
    assert reload(served, later=later, **served.configured).status.error_code == 0
    shutil.copytree(CORPUS / "tf2_keras" / CASES["tf2_keras"]["path"], served.models / "copying")
    (served.models / "copying").rename(later / "2")
    eventually(lambda: NEEDS_TENSORFLOW in json.dumps(served.versions("later")))
    assert served.states("later")[1] == "AVAILABLE"
    shutil.copytree(bundle / "1", later / "3")
    eventually(lambda: served.states("later").get(3) == "AVAILABLE")
    assert_right(served.predict("later", {"x": X}, version={"value": 3})["probs"])


def test_show_run_and_version(runtime, bundle):
    assert "probs" in runtime.run("sigserve", "show", bundle)
    ran = runtime.run("sigserve", "run", bundle, f"x={json.dumps(X.tolist())}", "--json")
    assert_right(json.loads(ran)["probs"])
    assert "Library: none" in runtime.run("tensorflow_model_server", "--version")


def test_the_files_of_a_bundle_are_not_served_as_models_of_their_own(bundle):
    assert [config.name for config in Fleet([bundle]).configs()] == [bundle.name]


def test_every_kind_of_model_is_told_where_to_go(runtime):
    folders = [CORPUS, *(ROOT / "tests" / name for name in ("checkpoints", "tfjs_layers"))]
    script = (
        "from sigserve import *; import sys; "
        "print(*(r.needs for f in sys.argv[1:] for r in check(f)), sep='\\n')"
    )
    needs = runtime.run("python", "-c", script, *folders).splitlines()
    assert len(needs) > len(CASES) and set(needs) == {"('the full sigserve',)"}


@pytest.mark.parametrize(
    ("command", "status", "remedy"),
    [
        ("sigserve serve {} --rest-port 0 --grpc-port 0", 1, "--to bundle"),
        (
            "tensorflow_model_server --host=127.0.0.1 --port={port} --model_base_path={} "
            "--max_num_load_retries=0",
            255,
            "--to bundle",
        ),
        ("sigserve saved_model_cli show --dir {}/1", 1, "--to bundle"),
        ("sigserve fix {} --output fixed", 1, "Run it where the full sigserve is installed"),
        ("sigserve convert {} --to onnx -o m.onnx", 1, "Run it where the full sigserve is installed"),
    ],
)
def test_each_entry_point_says_what_to_run_where(runtime, command, status, remedy):
    words = [word.format(ROOT / "examples/relations", port=free_ports(1)[0]) for word in command.split()]
    message = runtime.run(*words, status=status)
    assert NEEDS_TENSORFLOW in message and remedy in message


def test_scoring_with_its_extra(runtime, bundle):
    np.savetxt(runtime.folder / "rows.csv", X, delimiter=",", header="a,b,c,d", comments="")
    command = ("sigserve", "score", bundle, "rows.csv", "--output", "scores.csv")
    runtime.follow(runtime.run(*command, status=1))
    runtime.run(*command)
    _, *rows = csv.reader((runtime.folder / "scores.csv").read_text().splitlines())
    assert_right(np.array(rows, float)[:, -3:])


def test_the_graph_with_its_extra(runtime, served):
    route = "/ui/api/models/words/1/level"
    runtime.follow(served.http("GET", route).body.decode())
    assert json.loads(served.http("GET", route).body)["boxes"]


def test_a_tokenizer_with_its_extra(runtime):
    vocabulary = {"type": "WordLevel", "vocab": {"?": 0, "film": 1}, "unk_token": "?"}
    script = f"""
import numpy, sigserve
from sigserve.recipes.steps.subwords import Subwords
step = Subwords(definition={{"model": {vocabulary}}})
try:
    step.gives(step.takes())
    print(step.apply({{"text": numpy.array([b"film"], object)}}))
except sigserve.SigserveError as error:
    print(error)
"""
    runtime.follow(runtime.run("python", "-c", script))
    assert "[[1]]" in runtime.run("python", "-c", script)
