"""--device. The tests that run a model on a provider use WebGPU on a software Vulkan driver."""

import asyncio
import contextlib
import ctypes.util
import importlib.util
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import helper, numpy_helper, parser
from support.builders import save_functions
from support.common import opened
from support.engine_plans import client_of, studied
from support.servers import eventually

import sigserve
from sigserve import InputError
from sigserve.cli.commands import optimize
from sigserve.engines.adaptive import EngineStatus
from sigserve.engines.engine import OutOfDeviceMemory
from sigserve.engines.gpu import finding, rewriting, sessions
from sigserve.engines.gpu.adapters import Adapter
from sigserve.engines.gpu.backend import GpuBackend
from sigserve.engines.gpu.providers import Provider
from sigserve.engines.onnxruntime import library
from sigserve.engines.open import open_runner
from sigserve.engines.selection import gpu_trials, timing
from sigserve.engines.selection.choice import fastest_runner
from sigserve.engines.selection.plan import Candidate, SignaturePlan
from sigserve.engines.selection.planner import Planner
from sigserve.serving.metrics import Metrics
from sigserve.serving.scheduling.jobs import Job
from sigserve.serving.scheduling.lanes import Dispatcher
from sigserve.serving.settings import Settings
from sigserve.serving.versions.servable import Servable
from sigserve.system.subprocess_calls import Helper

# Chromium, which the page's tests need, brings SwiftShader. Debian 12's lavapipe is too old for WebGPU.
DRIVER = os.environ.get("VK_ICD_FILENAMES", "/usr/lib/chromium/vk_swiftshader_icd.json")
TABLE = np.random.default_rng(0).normal(size=(10, 4)).astype("float32")
CUDA_IS_FULL = "CUDA failure 2: out of memory ; GPU=0 ; expr=cudaMalloc((void**)&p, size);"


def onnx_model(text, **weights):
    graph = parser.parse_graph(text)
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def embedding(table=TABLE):
    text = """g (int64[n] ids, float[n, 10] x) => (float[n, 4] y) {
        rows = Gather(table, ids)  product = MatMul(x, table)  y = Add(rows, product) }"""
    return onnx_model(text, table=table)


@pytest.fixture(scope="module", autouse=True)
def own_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGSERVE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SIGSERVE_ENGINE", "auto")
        patch.setattr(timing, "_TIMED_ROWS", (1,))
        patch.setattr(gpu_trials, "_BATCH_SIZES", (1, 2, 4))
        yield patch
    finding._probed.cache_clear()


@pytest.fixture(scope="module")
def gpu(own_settings):
    if not (Path(DRIVER).is_file() and importlib.util.find_spec("onnxruntime_ep_webgpu")):
        pytest.skip("It needs onnxruntime-ep-webgpu, and Debian's chromium or a driver in VK_ICD_FILENAMES.")
    if not ctypes.util.find_library("vulkan"):
        pytest.skip("It needs Vulkan's loader, which is Debian's libvulkan1.")
    own_settings.setenv("VK_ICD_FILENAMES", DRIVER)
    own_settings.setenv(finding.SOFTWARE_VARIABLE, "1")
    (found,) = finding.gpus_for("gpu")
    return found


def test_auto_starts_no_process_without_a_device_file(monkeypatch):
    monkeypatch.setattr(Provider, "may_have_hardware", lambda _: False)
    monkeypatch.setattr(finding, "_probed", pytest.fail)
    assert finding.gpus_for("auto") == finding.gpus_for("cpu") == ()


@pytest.mark.parametrize("command", ["serve", "optimize", "score"])
def test_a_gpu_that_is_not_there_is_an_error_that_says_what_to_install(command, tmp_path, monkeypatch):
    monkeypatch.setattr(finding, "PROVIDERS", {})
    onnx.save(embedding(), path := tmp_path / "m.onnx")
    call = getattr(sigserve, command)
    with pytest.raises(InputError, match=r"(?s)finds no GPU.*onnxruntime-ep-webgpu.*onnxruntime-gpu"):
        call(path, *(["rows.csv"] if command == "score" else []), device="gpu")


def test_flags_that_do_not_go_with_a_gpu(tmp_path, monkeypatch):
    onnx.save(embedding(), path := tmp_path / "m.onnx")
    with pytest.raises(InputError, match="needs the engine onnxruntime"):
        sigserve.serve(path, engine="litert", device="gpu")
    with pytest.raises(InputError, match="does not go with --ray"):
        sigserve.score(path, "rows.csv", device="gpu", ray=True)
    monkeypatch.setenv("SIGSERVE_DEVICE", "tpu")
    with pytest.raises(InputError, match='no device "tpu"'):
        sigserve.serve(path)


def test_a_software_adapter_is_named_and_only_used_if_asked_for(gpu, monkeypatch):
    assert gpu.device == "software" and "a software adapter on the processor" in gpu.title
    monkeypatch.setattr(Provider, "may_have_hardware", lambda _: True)
    assert finding.gpus_for("auto") == ()
    monkeypatch.delenv(finding.SOFTWARE_VARIABLE)
    assert f"set {finding.SOFTWARE_VARIABLE}=1" in finding._probed.__wrapped__("webgpu")


def test_a_software_driver_cannot_stand_in_for_a_gpu(gpu):
    """As when Vulkan lists a GPU that WebGPU then finds unfit."""
    code = (
        "from sigserve.engines.gpu import adapters, providers, sessions\n"
        "adapters._vulkan_devices = lambda: [(2, adapters.Adapter('A10', '1'))]\n"
        "print(sessions.probe('webgpu'))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.startswith("It does not start") and "adapter" in done.stdout


def test_plans_are_kept_for_each_device(tmp_path, monkeypatch):
    onnx.save(embedding(), path := tmp_path / "m.onnx")
    names = set()
    for name, driver in (("A10", "1"), ("A10", "2"), ("L4", "1")):
        found = (finding.Gpu("cuda", Adapter(name, driver)),)
        monkeypatch.setattr(finding, "gpus_for", lambda device, found=found: found * (device != "cpu"))
        assert Planner(opened(path), 1, "auto").name == Planner(opened(path), 1, "gpu").name
        names |= {Planner(opened(path), 1, device).name for device in ("gpu", "cpu")}
    assert len(names) == 4


def test_auto_takes_a_gpu_only_for_the_calls_that_it_speeds_up():
    on_cpu = Candidate("onnxruntime", 1, {1: 1e-4, 256: 1e-2}, content="a")
    on_gpu = Candidate("onnxruntime", 1, {1: 1e-3, 256: 2e-3}, content="b", gpu="cuda")
    plan = SignaturePlan("s", candidates=[Candidate("tensorflow", 0, {1: 2e-4, 256: 2e-2}), on_cpu, on_gpu])
    assert plan.tiers_on("auto", "auto") == [(0, on_cpu), (128, on_gpu)]
    assert plan.tiers_on("gpu", "auto") == plan.shared_by(8).tiers_on("gpu", "auto") == [(0, on_gpu)]
    assert gpu_trials.best_batch({1: 100, 8: 600, 16: 950, 32: 1000, 64: 990}) == 16


INDEXING = {
    "Gather": ("y = Gather<axis=1>(data, i)", [[2, -3]], [[3, 0]]),
    "Gather of one": ("y = Gather<axis=0>(data, i)", -2, -3),
    "GatherElements": ("y = GatherElements<axis=-1>(data, i)", [[2], [0]], [[0], [3]]),
    "GatherND": ("y = GatherND(data, i)", [[1, 2]], [[2, 1]]),
    "GatherND in batches": ("y = GatherND<batch_dims=1>(data, i)", [[2], [2]], [[3], [0]]),
    "ScatterND": ("y = ScatterND(data, i, data)", [[1], [0]], [[2], [0]]),
    "beyond 32 bits": ("y = Gather(data, i)", [1], [2**32 + 1]),
}


@pytest.mark.parametrize(("node", "good", "bad"), INDEXING.values(), ids=INDEXING)
def test_an_index_out_of_range_is_an_error_on_the_device(gpu, node, good, bad):
    text = f"g (float[2, 3] data, int64[] i) => (float[] z) {{ {node}  z = Tanh(y) }}"
    content, data = onnx_model(text).SerializeToString(), TABLE[:2, :3].copy()
    (expected,) = library().InferenceSession(content).run(None, {"data": data, "i": np.array(good)})
    backend = GpuBackend(rewriting.with_index_checks(content), gpu)
    np.testing.assert_allclose(backend([data, np.array(good)])[0], expected, atol=1e-4)
    with pytest.raises(Exception, match="Reshape"):
        backend([data, np.array(bad)])


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = Sqrt(x)", "every node"),
        ("a = MatMul(x, x)  b = Cast<to=1>(a)  c = Tanh(b)  y = Cast<to=11>(c)", "MatMul"),
        (
            "b = Cast<to=1>(x)  c = Tanh(b)  top = ReduceMax<keepdims=0>(c)  p = Cast<to=9>(top)"
            "y = If(p) <then_branch = t () => (double[2, 2] u) { u = MatMul(x, x) },"
            "else_branch = e () => (double[2, 2] v) { v = Neg(x) }>",
            "MatMul",
        ),
    ],
)
def test_a_provider_that_leaves_the_work_to_the_processor_is_refused(gpu, nodes, reason):
    model = onnx_model(f"g (double[2, 2] x) => (double[2, 2] y) {{ {nodes} }}")  # WebGPU has no doubles
    with pytest.raises(sessions.NotOnDevice, match=f"would leave {reason} to the processor"):
        GpuBackend(model.SerializeToString(), gpu)


def test_a_call_that_does_not_fit_is_an_error_or_goes_to_the_processor(gpu, caplog):
    text = "g (float[n, 1] a, float[1, m] b) => (float[1, 1] y) { c = MatMul(a, b)  y = ReduceSum(c) }"
    content = onnx_model(text).SerializeToString()
    small, huge = ([np.ones((size, 1), "f"), np.ones((1, size), "f")] for size in (2, 300_000))
    required = GpuBackend(content, gpu, is_required=True)
    with pytest.raises(OutOfDeviceMemory, match="out of memory: this call does not fit"):
        required(huge)
    assert required(small)[0] == 4
    assert GpuBackend(content, gpu)(huge) is None and "Such calls run on the processor" in caplog.text


def embed(ids):
    import tensorflow as tf

    return {"y": tf.nn.softmax(tf.gather(TABLE, ids) @ TABLE.T)}


@pytest.fixture(scope="module")
def embedder(tmp_path_factory, tf):
    signature = embed, tf.TensorSpec([None], "int32", "ids")
    return save_functions(tmp_path_factory.mktemp("embedder"), serving_default=signature)


def test_tensorflow_model_on_the_device(gpu, embedder, tf, monkeypatch):
    model = opened(embedder)
    signature = model.signatures["serving_default"]
    fed, fetches = signature.inputs["ids"].tensor, (signature.outputs["y"].tensor,)
    planned = studied(model, "gpu")
    with contextlib.closing(fastest_runner(model, device="gpu")) as runner:
        assert (runner.status.device, runner.status.device_name) == ("software", gpu.title)
        assert runner.status.batch_rows["serving_default"] in (1, 2, 4)
        ids = np.array([9, 0, 3], "int32")
        np.testing.assert_allclose(runner.run({fed: ids}, fetches)[0], embed(ids)["y"], atol=1e-5)
        assert runner._reference is None
        with pytest.raises(InputError, match=r"indices\[0\] = 10 is not in \[0, 10\)"):
            runner.run({fed: np.array([10], "int32")}, fetches)
        runner.wait_for_checks()
    assert not tf.config.experimental.tensor_float_32_execution_enabled()

    # With auto, a device that has filled up since the trial leaves the model to the next best engine.
    planned.plan.signatures[0].candidates[-1].seconds = {1: 1e-9, 16: 1e-9}
    monkeypatch.setattr(finding, "gpus_for", lambda _: (gpu,))
    monkeypatch.setattr(sessions, "open_session", device_is_full)
    with contextlib.closing(fastest_runner(model)) as runner:
        assert runner.adopt(planned, "auto") and runner.status.device == "cpu"
        assert "out of memory: the model does not fit" in runner.status.note


def test_a_bundle_holds_the_device_to_its_samples(gpu, embedder, tmp_path, monkeypatch):
    monkeypatch.setattr(Helper, "call", lambda _, function, *arguments: function(*arguments))
    sigserve.convert(embedder, tmp_path / "b", to="bundle")
    model = opened(tmp_path / "b")
    signature = model.signatures["serving_default"]
    fed, fetches = signature.inputs["ids"].tensor, (signature.outputs["y"].tensor,)
    studied(model, "gpu")
    with contextlib.closing(fastest_runner(model, device="gpu")) as runner:
        assert runner.status.device == "software"
        feeds = {fed: np.array([9, 0, 3], "int32")}
        np.testing.assert_allclose(
            runner.run(feeds, fetches), runner.reference().run(feeds, fetches), atol=1e-5
        )
        with pytest.raises(InputError, match=r"indices\[0\] = 10 is not in \[0, 10\)"):
            runner.run({fed: np.array([10], "int32")}, fetches)
        runner.wait_for_checks()

    right = GpuBackend._run
    monkeypatch.setattr(GpuBackend, "_run", lambda *arguments: [each * 1.001 for each in right(*arguments)])
    with contextlib.closing(fastest_runner(model, device="gpu")) as runner:
        assert runner.status.device == "cpu" and "On the bundle's samples/" in runner.status.note


def device_is_full(*_):
    raise RuntimeError(CUDA_IS_FULL)


def test_onnx_file_is_served_on_the_device_until_a_version_fits(gpu, tmp_path, monkeypatch):
    (tmp_path / "m/1").mkdir(parents=True)
    onnx.save(embedding(), tmp_path / "m/1/model.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.setattr(Helper, "call", lambda _, function, *arguments: function(*arguments))
    printed = CliRunner().invoke(optimize.command, [str(tmp_path / "m/1"), "--device=gpu"]).output
    assert "onnxruntime (webgpu)" in printed and gpu.title in printed and "Its best batch" in printed

    def ask(index, status=200):
        return client.post("m:predict", {"inputs": {"x": [[1] * 10], "ids": [index]}}, status)

    with sigserve.serve(tmp_path / "m", rest_port=0, grpc_port=0, device="gpu") as server:
        client = client_of(server)
        engine = client.status("m")[1]["engine"]
        assert (engine["device"], engine["device_name"], engine["settled"]) == ("software", gpu.title, True)
        np.testing.assert_allclose(ask(3)["outputs"], [TABLE[3] + TABLE.sum(0)], atol=1e-5)
        assert "out of data bounds" in ask(10, 400)["error"]

        monkeypatch.setattr(sessions, "open_session", device_is_full)
        shutil.copytree(tmp_path / "m/1", tmp_path / "next")
        (tmp_path / "next").rename(tmp_path / "m/2")
        eventually(lambda: client.status("m").get(2, {}).get("reason"))
        failed = client.status("m")[2]
        assert failed["code"] == "RESOURCE_EXHAUSTED" and "the model does not fit" in failed["reason"]
        assert client.states("m")[1] == "AVAILABLE" and ask(3)["outputs"]


def test_requests_are_joined_up_to_the_best_batch_of_the_device(tmp_path, tf):
    doubled = (lambda x: {"y": x * 2}, tf.TensorSpec([None, 1], name="x"))
    model = opened(save_functions(tmp_path, serving_default=doubled))
    fed = model.signatures["serving_default"].inputs["x"].tensor
    reference, sizes = open_runner(model), []

    class OnGpu:
        status = EngineStatus(batch_rows={"serving_default": 8})

        def run(self, feeds, fetches, timeout=None):
            sizes.append(len(feeds[fed]))
            return reference.run(feeds, fetches)

    async def ask(lane, many):
        answers = [asyncio.get_running_loop().create_future() for _ in range(many)]
        for number, answer in enumerate(answers):
            lane.add(Job({fed: np.full((1, 1), number, "f")}, math.inf, answer.set_result))
        return [result[0].item() for result in await asyncio.gather(*answers)]

    async def scenario():
        servable = Servable("m", 1, model, OnGpu(), 16)
        dispatcher = Dispatcher(Settings(), Metrics())
        lane = dispatcher.lane(servable, {fed: None}, servable.fetches["serving_default"])
        while lane.joinability.input_shapes is None:
            await ask(lane, 4)
        sizes.clear()
        return await ask(lane, 40)

    with contextlib.closing(reference):
        assert asyncio.run(asyncio.wait_for(scenario(), 60)) == [2 * number for number in range(40)]
    assert sizes == [8] * 5
