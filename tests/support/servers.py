"""Real server processes on free ports, and the stock clients."""

import contextlib
import http.client
import json
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import grpc
import pytest
from support.common import BIN

# The types that the shared server's model `echo` has a signature for.
ECHOED = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "string",
    "qint8",
]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for listener in sockets:
            listener.bind(("127.0.0.1", 0))
        return [listener.getsockname()[1] for listener in sockets]


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)
    return result


def config_text(**models):
    """Each model is a base path, or a base path and more fields."""
    entries = [
        (name, *(model if isinstance(model, tuple) else (model, ""))) for name, model in models.items()
    ]
    listed = [
        f'config {{ name: "{name}" base_path: "{base}" model_platform: "tensorflow" {more} }}'
        for name, base, more in entries
    ]
    return "model_config_list {\n" + "\n".join(listed) + "\n}\n"


class Client:
    def __init__(self, rest_port, grpc_port, options=()):
        from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc

        self.rest_port, self.grpc_port = rest_port, grpc_port
        self.channel = grpc.insecure_channel(
            f"127.0.0.1:{grpc_port}", [("grpc.max_receive_message_length", -1), *options]
        )
        self.prediction = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.management = model_service_pb2_grpc.ModelServiceStub(self.channel)

    def http(self, method, path, body=None, headers=None):
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.rest_port, timeout=60)
        ) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            response.body = response.read()
            return response

    def post(self, target, body, status=200):
        response = self.http(
            "POST", f"/v1/models/{target}", body if isinstance(body, str | bytes) else json.dumps(body)
        )
        assert response.status == status, response.body
        return json.loads(response.body)

    def versions(self, name):
        listed = json.loads(self.http("GET", f"/v1/models/{name}").body).get("model_version_status", [])
        return {int(item["version"]): item for item in listed}

    def status(self, name):
        """The model's versions as /status has them."""
        models = json.loads(self.http("GET", "/status").body)["models"]
        return {
            each["version"]: each for model in models if model["name"] == name for each in model["versions"]
        }

    def metric(self, start):
        lines = self.http("GET", "/monitoring/prometheus/metrics").body.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(start))

    def states(self, name):
        return {number: item["state"] for number, item in self.versions(name).items()}

    def predict(self, name, inputs, timeout=60, output_filter=(), **spec):
        import tensorflow as tf

        response = self.prediction.Predict(predict_request(name, inputs, output_filter, **spec), timeout)
        return {key: tf.make_ndarray(value) for key, value in response.outputs.items()}


def reload(server, metric_names=(), **models):
    from google.protobuf import text_format
    from tensorflow_serving.apis.model_management_pb2 import ReloadConfigRequest

    request = ReloadConfigRequest(metric_names=metric_names)
    text_format.Parse(config_text(**models), request.config)
    return server.management.HandleReloadConfigRequest(request, 60)


def predict_request(name, inputs, output_filter=(), **spec):
    import tensorflow as tf
    from tensorflow_serving.apis.predict_pb2 import PredictRequest

    protos = {
        key: value if hasattr(value, "tensor_shape") else tf.make_tensor_proto(value)
        for key, value in inputs.items()
    }
    return PredictRequest(model_spec={"name": name, **spec}, inputs=protos, output_filter=output_filter)


@contextlib.contextmanager
def refused(code, text):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert (caught.value.code().name, text in caught.value.details()) == (code, True), caught.value.details()


@contextlib.contextmanager
def process(command, ready, **options):
    """Run a command until the block ends. It has a `log()` of all that it printed."""
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("wb") as sink:
        running = subprocess.Popen(command, stdout=sink, stderr=sink, stdin=subprocess.DEVNULL, **options)
        running.log = Path(scratch, "log").read_text
        try:
            eventually(lambda: ready in running.log() or running.poll() is not None)
            assert running.poll() is None, running.log()
            yield running
            assert "Traceback" not in running.log() and "unexpectedly" not in running.log(), running.log()
        finally:
            running.terminate()
            try:
                running.wait(40)
            finally:
                running.kill()


@contextlib.contextmanager
def stock_server(*flags, ready="Exporting HTTP/REST API at:localhost:"):
    rest_port, grpc_port = free_ports(2)
    command = [BIN / "tensorflow_model_server", f"--port={grpc_port}", f"--rest_api_port={rest_port}", *flags]
    with process(command, ready) as running:
        client = Client(rest_port, grpc_port)
        client.process, client.log = running, running.log
        with client.channel:
            yield client


@contextlib.contextmanager
def own_server(*arguments, **options):
    """`sigserve serve`."""
    rest_port, grpc_port = free_ports(2)
    command = [
        BIN / "sigserve",
        "serve",
        *map(str, arguments),
        f"--rest-port={rest_port}",
        f"--grpc-port={grpc_port}",
    ]
    with process(command, "Page: ", **options) as running:
        client = Client(rest_port, grpc_port)
        client.process, client.log = running, running.log
        with client.channel:
            yield client


def children(process_id):
    """Of the process, or of the fork that it stands in for."""
    with contextlib.suppress(OSError, ValueError):
        process_id = int(Path(f"/proc/{process_id}/comm").read_text().removeprefix("fork "))
    listed = subprocess.run(["ps", "-o", "pid=", "--ppid", str(process_id)], capture_output=True, text=True)
    return sorted(map(int, listed.stdout.split()))
