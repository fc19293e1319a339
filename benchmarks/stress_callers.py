"""The clients of the stress run. Each sends values of its own, so that a mix-up is a wrong answer."""

import contextlib
import gzip
import http.client
import json
import random
import socket
import threading
import time

import grpc

from sigserve.protos.serving import PredictRequest, PredictResponse

PREDICT = "/tensorflow.serving.PredictionService/Predict"


class Caller(threading.Thread):
    def __init__(self, site, store, done):
        super().__init__()
        self.site, self.store, self.done = site, store, done
        self.answered, self.wrong, self.failed = 0, [], []
        self.connect()

    def run(self):
        while not self.done.wait(0.002):
            began = time.monotonic()
            try:
                self.call()
                self.answered += 1
            except Exception as error:
                self.failed.append((began, time.monotonic(), error))

    def call(self):
        oldest, sent = (
            self.store.oldest,
            [float(random.randrange(10_000)) for _ in range(random.randint(1, 3))],
        )
        barred = self.store.barred
        found = self.predict(sent)
        versions = {y - x for x, y in zip(sent, found, strict=True)}
        if len(versions) != 1 or not versions <= self.store.good or min(versions) < oldest:
            self.wrong.append(f"{self.kind}: {sent} gave {found}, and the oldest live version was {oldest}")
        if versions & barred & self.store.barred:
            self.wrong.append(f"{self.kind}: version {versions} answered, which a rollout had held back")

    def is_cut_off(self, error):
        is_unavailable = isinstance(error, grpc.RpcError) and error.code() is grpc.StatusCode.UNAVAILABLE
        return is_unavailable or isinstance(error, ConnectionResetError | BrokenPipeError)


class Rest(Caller):
    kind = "REST"

    def connect(self):
        self.connection = http.client.HTTPConnection("127.0.0.1", self.site.rest_port, timeout=120)

    def predict(self, sent):
        try:
            self.connection.request("POST", "/v1/models/m:predict", json.dumps({"instances": sent}).encode())
            body = self.connection.getresponse().read()
        except Exception:
            self.connection.close()
            raise
        if not body.startswith(b'{"predictions"'):
            raise RuntimeError(body)
        return json.loads(body)["predictions"]


class Grpc(Caller):
    kind = "gRPC"

    def connect(self):
        self.channel = grpc.insecure_channel(
            f"127.0.0.1:{self.site.grpc_port}", [("grpc.use_local_subchannel_pool", 1)]
        )
        self.method = self.channel.unary_unary(PREDICT)

    def predict(self, sent):
        tensor = {"dtype": 1, "tensor_shape": {"dim": [{"size": len(sent)}]}, "float_val": sent}
        request = PredictRequest(model_spec={"name": "m"}, inputs={"x": tensor})
        response = PredictResponse.FromString(self.method(request.SerializeToString(), 120))
        found = list(response.outputs["y"].float_val)
        if found[0] - sent[0] != response.model_spec.version.value:
            self.wrong.append(f"Version {response.model_spec.version.value} gave {found} for {sent}")
        return found


class Malformed(Grpc):
    """Each of its requests must be refused as the caller's fault."""

    kind = "Malformed"
    BODIES = (
        b'{"instances": [1, "a"]}',
        b'{"instances": [[1], [1, 2]]}',
        b'{"instances": [-1]}',
        b'{"instances": [1e999]}',
        b'{"instances": [1',
        b"[" * 5000,
        b"\x93NUMPY\x01\x00\xff\xff",
        gzip.compress(bytes(100)),
    )

    def call(self):
        time.sleep(0.02)
        head = b"POST /v1/models/%b:predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        body, name = random.choice(self.BODIES), random.choice([b"m", b"%d" % random.getrandbits(40)])
        with socket.create_connection(("127.0.0.1", self.site.rest_port), 120) as connection:
            if random.random() < 0.2:
                connection.sendall(head % (name, len(body) + 1) + body)  # and leave
                return
            connection.sendall(
                random.choice([head % (name, len(body)) + body, b"\0" + random.randbytes(50) + b"\r\n\r\n"])
            )
            if not (answer := connection.recv(200)):
                raise ConnectionResetError
            if not answer.startswith(b"HTTP/1.1 4"):
                self.wrong.append(f"{body[:40]} was answered with {answer}")
        with contextlib.suppress(grpc.RpcError):
            self.wrong.append(f"Noise was answered with {self.method(random.randbytes(30), 120)}")


def start(site, store, done):
    callers = [kind(site, store, done) for kind in (Rest, Rest, Rest, Grpc, Grpc, Grpc, Malformed)]
    for caller in callers:
        caller.start()
    return callers
