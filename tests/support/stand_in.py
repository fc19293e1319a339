"""A server that tells no more than TensorFlow Serving does, over REST and gRPC, with faults on demand."""

import contextlib
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import numpy as np
from google.protobuf import json_format

from sigserve.codecs import tensor_proto
from sigserve.protos import serving

_ROWS = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": "-1"}]}}
_SIGNATURE = {"inputs": {"x": _ROWS | {"name": "x:0"}}, "outputs": {"y": _ROWS | {"name": "y:0"}}}
SIGNATURES = {"signature_def": {"serving_default": _SIGNATURE}}


class StandIn:
    """`versions` maps numbers to functions of a vector. `fault` may give a status and headers for a call."""

    def __init__(self):
        self.lock = threading.Lock()
        self.reset()

    def reset(self, function=lambda x: 2 * x):
        self.versions = {1: function}
        self.fault = lambda number: None
        self.has_state = None
        self.calls, self.attempts, self.tokens = [], 0, set()
        self.in_flight = self.most_in_flight = 0

    def predict(self, version, x):
        """An HTTP status, headers and the answer. A status of 0 closes the connection."""
        with self.lock:
            self.attempts += 1
            if fault := self.fault(self.attempts):
                return *fault, f"no room for {sorted(self.tokens, key=str)}"
            self.calls.append(x.tolist())
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            return 200, {}, self.versions[version](x)
        except ValueError as error:
            return 400, {}, str(error)
        finally:
            with self.lock:
                self.in_flight -= 1


class _Rest(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        model = self.server.model
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        model.tokens.add(self.headers.get("Authorization"))
        number, action = re.fullmatch(r"/v1/models/m(?:/versions/(\d+))?(.*)", self.path).groups()
        version = int(number or max(model.versions))
        if version not in model.versions:
            self._send(404, {}, {"error": "Servable not found for request"})
        elif action == "/metadata":
            spec = {"name": "m", "version": str(version)}
            self._send(200, {}, {"model_spec": spec, "metadata": {"signature_def": SIGNATURES}})
        elif action == ":predict":
            status, headers, y = model.predict(version, np.float32(json.loads(body)["inputs"]["x"]))
            self._send(status, headers, {"outputs": y.tolist()} if status == 200 else {"error": y})
        elif model.has_state is not None:
            self._send(200, {}, {"x-has-state": model.has_state})
        else:
            self._send(400, {}, {"error": "Malformed request"})

    def do_POST(self):
        self.do_GET()

    def _send(self, status, headers, document):
        self.close_connection = not status
        if status:
            body = json.dumps(document).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def _grpc_methods(model):
    def version_of(request):
        return request.model_spec.version.value or max(model.versions)

    def metadata(data, context):
        request = serving.GetModelMetadataRequest.FromString(data)
        if list(request.metadata_field) != ["signature_def"]:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Metadata field is not supported")
        response = serving.GetModelMetadataResponse(model_spec={"version": {"value": version_of(request)}})
        response.metadata["signature_def"].Pack(json_format.ParseDict(SIGNATURES, serving.SignatureDefMap()))
        return response.SerializeToString()

    def predict(data, context):
        request, response = serving.PredictRequest.FromString(data), serving.PredictResponse()
        status, _, y = model.predict(version_of(request), tensor_proto.decode(request.inputs["x"]))
        if status != 200:
            context.abort(
                grpc.StatusCode.UNAVAILABLE if status == 503 else grpc.StatusCode.INVALID_ARGUMENT, y
            )
        tensor_proto.encode(np.float32(y), response.outputs["y"])
        return response.SerializeToString()

    methods = {"GetModelMetadata": metadata, "Predict": predict}
    handlers = {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()}
    return grpc.method_handlers_generic_handler("tensorflow.serving.PredictionService", handlers)


@contextlib.contextmanager
def stand_in():
    model = StandIn()
    with ThreadingHTTPServer(("127.0.0.1", 0), _Rest) as rest, ThreadPoolExecutor(8) as pool:
        rest.model = model
        threading.Thread(target=rest.serve_forever, args=[0.02], daemon=True).start()
        server = grpc.server(pool, [_grpc_methods(model)])
        model.grpc = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}/m"
        model.rest = f"http://127.0.0.1:{rest.server_port}/v1/models/m"
        server.start()
        try:
            yield model
        finally:
            server.stop(None).wait()
            rest.shutdown()
