"""The server against its peers and against TensorFlow itself, with validation and metrics on."""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from benchmarks import load, servers
from benchmarks.measuring import BIN, Result, model
from sigserve.codecs import tensor_proto
from sigserve.protos.serving import PredictRequest, PredictResponse

ROUNDS, SECONDS, CPUS = 5, 0.7, os.cpu_count()
SHAPES = {"tiny": (1,), "mlp": (1, 100), "lstm": (1, 64, 32), "transformer": (1, 128)}
STOCK_START = """
import sys, numpy, tensorflow as tf
tf.saved_model.load(sys.argv[1]).signatures["serving_default"](x=numpy.zeros((1, 224, 224, 3), "float32"))
print(flush=True)
"""


class Case:
    """A model, some requests to it, and what TensorFlow's bare Session callable answers."""

    def __init__(self, folder, name):
        import tensorflow as tf
        from tensorflow.core.protobuf.config_pb2 import CallableOptions

        self.name, self.path = name, model(folder, name)
        random, shape = np.random.default_rng(0), SHAPES.get(name, (1, 224, 224, 3))
        draw = (
            (lambda: random.integers(0, 8000, shape, "int32"))
            if name == "transformer"
            else lambda: random.random(shape, "float32")
        )
        self.inputs = [draw() for _ in range(16 if len(shape) < 4 else 3)]
        tf.get_logger().setLevel("ERROR")
        with tf.Graph().as_default():
            session = tf.compat.v1.Session()
            signature = tf.compat.v1.saved_model.load(session, ["serve"], f"{self.path}/1").signature_def[
                "serving_default"
            ]
        options = CallableOptions(feed=[signature.inputs["x"].name], fetch=[signature.outputs["y"].name])
        self.bare = session._make_callable_from_options(options)
        self.expected = [self.bare(each)[0].ravel() for each in self.inputs]

    def optimized(self, workers=1):
        """Fills the cache, unless an earlier suite has."""
        done = self.path.parent / f"optimized-{self.name}-{workers}"
        if not done.exists():
            command = [BIN / "sigserve", "optimize", self.path, f"--workers={workers}"]
            done.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
        return self.path

    def json_requests(self, is_v2=False):
        if not is_v2:
            bodies = [json.dumps({"instances": each.tolist()}) for each in self.inputs]
            return [load.post(f"/v1/models/{self.name}:predict", body.encode()) for body in bodies]
        tensors = [
            {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}
            for x in self.inputs
        ]
        bodies = [json.dumps({"id": "1", "inputs": [tensor]}) for tensor in tensors]
        return [load.post(f"/v2/models/{self.name}/infer", body.encode()) for body in bodies]

    def grpc_requests(self):
        requests = [PredictRequest(model_spec={"name": self.name}) for _ in self.inputs]
        for request, value in zip(requests, self.inputs, strict=True):
            tensor_proto.encode(value, request.inputs["x"], as_content=True)
        return [request.SerializeToString() for request in requests]

    def checked(self, found):
        for index, answer in found.answers:
            if answer.startswith(b"{"):
                document = json.loads(answer)
                values = document.get("predictions") or document["outputs"][0]["data"]
            else:
                values = PredictResponse.FromString(answer).outputs["y"].float_val
            np.testing.assert_allclose(np.ravel(values), self.expected[index], 1e-4, 1e-5, err_msg=self.name)
        return found

    def over_rest(self, server, connections, is_v2=False):
        requests = self.json_requests(is_v2)
        return lambda: self.checked(load.rest(server.rest_port, requests, connections, SECONDS))

    def over_grpc(self, server):
        import grpc

        channel, requests = grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}"), self.grpc_requests()
        call = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
        return lambda: self.checked(load.one_by_one(call, requests, SECONDS))

    def in_process(self):
        return load.one_by_one(lambda value: len(self.bare(value)), self.inputs, SECONDS)


case = functools.cache(Case)


def medians(cases):
    """All take turns, after a round that warms them up."""
    rounds = [{name: run() for name, run in cases.items()} for _ in range(ROUNDS + 1)][1:]
    return {
        name: load.Round(
            *(statistics.median(each[name][field] for each in rounds) for field in range(3)), set()
        )
        for name in cases
    }


def rate(found):
    return f"{found.rate:,.0f}/s" if found.rate > 100 else f"{found.rate:.1f}/s"


def latencies(name, found, server=None):
    memory = f", {server.megabytes():,.0f} MB" if server else ""
    return f"{name}: p50 {found.p50 * 1e3:.3g} ms, p99 {found.p99 * 1e3:.3g} ms{memory}"


def settled(server):
    """A server with a warm cache goes on to load TensorFlow, which should not count against the others."""
    before, _ = server.megabytes(), time.sleep(3)
    return server if abs(server.megabytes() - before) < 5 else settled(server)


def against_peers(folder, measures, settings):
    """`settings` has those to try of each peer. Ours are one worker and, if a peer has more, as many."""
    cases = {name: case(folder, name) for name, _, _ in measures}
    paths = [each.path for each in cases.values()]
    with contextlib.ExitStack() as stack:
        ours = {
            f"sigserve ({workers})": servers.sigserve(
                [each.optimized(workers) for each in cases.values()], f"--workers={workers}"
            )
            for workers in settings["fastapi"]
        }
        others = {
            f"{name} ({each})": servers.peer(name, each, paths, folder)
            for name in settings
            for each in settings[name]
        }
        if binary := os.environ.get("TENSORFLOW_MODEL_SERVER"):
            others["tensorflow_model_server"] = servers.stock_binary(binary, paths, folder)
        running = {name: stack.enter_context(server) for name, server in (ours | others).items()}
        for name in ours:
            settled(running[name])
        for name, connections, target in measures:
            runs = {
                key: cases[name].over_rest(server, connections, "mlserver" in key)
                for key, server in running.items()
            }
            found = medians(runs)
            best, rival = (max(side, key=lambda key, found=found: found[key].rate) for side in (ours, others))
            details = [latencies(key, found[key], running[key]) for key in (best, rival)]
            details += [f"{key}: {rate(found[key])}" for key in found if key not in (best, rival)]
            clients = "1 connection" if connections == 1 else f"{connections} connections"
            yield Result(
                f"Requests by REST, `{name}`, {clients}",
                rate(found[best]),
                f"{rate(found[rival])}, {rival}",
                found[best].rate / found[rival].rate,
                target,
                details="; ".join(details),
            )


def rest(folder):
    """The quick form, with no peer to install."""
    return against_peers(folder, [("tiny", 1, 4), ("mlp", 1, 4)], {"fastapi": [1]})


def peers(folder):
    measures = [("tiny", 1, 6), ("mlp", 1, 7), ("mobilenetv2", 1, 3)]
    yield from against_peers(folder, measures, {"fastapi": [1], "kserve": [1], "mlserver": [1]})


def crowd(folder):
    workers = sorted({1, CPUS})
    measures = [("tiny", 64, 25), ("mlp", 64, 30)]
    yield from against_peers(folder, measures, {"fastapi": workers, "kserve": workers, "mlserver": [1, 32]})


def engines(folder):
    for name, target in {"lstm": 3, "mobilenetv2": 2, "transformer": 1.6, "resnet50": 1.25}.items():
        each, is_image = case(folder, name), name not in SHAPES
        with servers.sigserve([each.optimized()]) as server:
            served = each.over_grpc(settled(server)) if is_image else each.over_rest(settled(server), 1)
            found = medians({"served": served, "bare": each.in_process})
            details = latencies("sigserve", found["served"], server)
        details += f"; {latencies('TensorFlow', found['bare'])}"
        yield Result(
            f"Requests by {'gRPC' if is_image else 'REST'}, `{name}`, batch size 1",
            rate(found["served"]),
            f"{rate(found['bare'])}, TensorFlow in-process",
            found["served"].rate / found["bare"].rate,
            target,
            details=details,
        )


def grpc(folder):
    each = case(folder, "mlp")
    requests, texts = each.grpc_requests(), each.json_requests()
    with (
        servers.sigserve([each.optimized()]) as ours,
        servers.idle_grpc() as idle,
        ProcessPoolExecutor(1, get_context("spawn")) as other_client,
    ):
        beside = []

        def calls(server, streams):
            return load.grpc_streams(server.grpc_port, requests, streams, SECONDS)

        def crowded():
            saturating = other_client.submit(load.rest, ours.rest_port, texts, 64, SECONDS + 0.4)
            time.sleep(0.2)
            found = each.checked(calls(ours, 64))
            beside.append(each.checked(saturating.result()).rate)
            return found

        settled(ours)
        runs = {"beside REST": crowded}
        for streams in (64, 1):
            runs["ours", streams] = lambda streams=streams: each.checked(calls(ours, streams))
            runs["idle", streams] = functools.partial(calls, idle, streams)
        found = medians(runs)
        for streams, words, target in [(1, "1 stream", 2), (64, "64 streams", 5)]:
            alone, rival = found["ours", streams], found["idle", streams]
            yield Result(
                f"Requests by gRPC, `mlp`, {words}",
                rate(alone),
                f"{rate(rival)}, idle grpc.aio",
                alone.rate / rival.rate,
                target,
                details=f"{latencies('sigserve', alone, ours)}; {latencies('grpc.aio', rival)}",
            )
    details = f"{latencies('gRPC', found['beside REST'])}; REST: {statistics.median(beside):,.0f}/s"
    yield Result(
        "The same, beside 64 REST connections",
        rate(found["beside REST"]),
        f"{rate(alone)}, alone",
        found["beside REST"].rate / alone.rate,
        0.33,
        details=details,
    )


def seconds_to_answer(script, path):
    """Until a script that loads the model's first version prints a line."""
    started, command = time.perf_counter(), [sys.executable, "-c", script, f"{path}/1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        if not process.stdout.readline():
            raise RuntimeError("TensorFlow did not run the model.")
        return time.perf_counter() - started


def restart(folder):
    each = case(folder, "resnet50")
    path, request = each.optimized(), each.json_requests()[:1]

    def ours():
        started = time.perf_counter()
        with servers.sigserve([path]) as server:
            each.checked(load.rest(server.rest_port, request, 1, 0))
            return time.perf_counter() - started

    def stock():
        return seconds_to_answer(STOCK_START, path)

    first, second = map(statistics.median, zip(*[(ours(), stock()) for _ in range(4)][1:], strict=True))
    yield Result(
        "Start to first answer, `resnet50`, warm cache",
        f"{first:.2f} s",
        f"{second:.2f} s, `tf.saved_model.load`",
        second / first,
        4,
    )
