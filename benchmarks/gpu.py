"""ResNet50 on a GPU: served to 64 clients, against the bare engine at its best batch size there.

On a machine with only sigserve-runtime and a provider, give it a bundle that was converted elsewhere:

    python -m benchmarks.gpu BUNDLE
"""

import functools
import json
import statistics
import sys
import urllib.request
from pathlib import Path

import numpy as np

from benchmarks import load, measuring, servers
from benchmarks.measuring import Result
from sigserve.doctor.diagnosis import open_model
from sigserve.doctor.overrides import Overrides
from sigserve.engines.gpu import finding, rewriting, sessions
from sigserve.engines.open import open_runner
from sigserve.errors import InputError
from sigserve.formats.finding.locate import locate
from sigserve.probing import probes, tolerance

CLIENTS, ROUNDS, SECONDS = 64, 3, 3.0
BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
KEY = "serving_default"


def gpu(folder):
    if not has_gpu():
        return
    bundle = folder / "bundles/resnet50"
    if not bundle.exists():
        source = measuring.model(folder, "resnet50")
        measuring.execute("sigserve", "convert", source, "--to=bundle", f"--output={bundle}")
    yield measure(bundle)


def has_gpu():
    try:
        return bool(finding.gpus_for("gpu"))
    except InputError as error:
        print(f"The suite gpu is skipped: {error.message.splitlines()[0]}", file=sys.stderr)
        return False


def measure(bundle):
    """For a model with one float32 input and one float32 output."""
    model = open_model(locate(bundle), Overrides()).model
    signature, form = model.signatures[KEY], model.onnx_forms()[KEY]
    ((key, spec),) = signature.inputs.items()
    random, fetches = np.random.default_rng(0), probes.fetches_of(signature)
    inputs = [random.random((1, *spec.shape[1:]), "float32") for _ in range(4)]
    on_processor = open_runner(model)
    expected = [on_processor.run({spec.tensor: each}, fetches)[0] for each in inputs]
    requests = [binary_request(key, each) for each in inputs]

    with servers.sigserve([bundle], "--name=m", "--device=gpu") as server:
        load.rest(server.rest_port, requests, CLIENTS, SECONDS)  # the first queue has joining tried
        with urllib.request.urlopen(f"http://127.0.0.1:{server.rest_port}/status") as response:
            engine = json.load(response)["models"][0]["versions"][0]["engine"]
        used = [each for each in finding.gpus_for("gpu") if each.title == engine["device_name"]]
        if not used:
            raise RuntimeError(f"The server did not put the model on the GPU. {engine['note']}")
        session = sessions.open_session(rewriting.from_file(form.file, form.inputs, form.outputs), used[0])

        def bare(rows, seconds):
            call = functools.partial(session.run, None)
            feeds = {form.inputs[0]: np.repeat(inputs[0], rows, 0)}
            call(feeds)
            return rows * load.one_by_one(lambda each: len(call(each)), [feeds], seconds).rate

        best = max(BATCH_SIZES, key=lambda rows: bare(rows, SECONDS / 6))
        rounds = [
            (load.rest(server.rest_port, requests, CLIENTS, SECONDS), bare(best, SECONDS))
            for _ in range(ROUNDS)
        ]
    for index, answer in set().union(*(served.answers for served, _ in rounds)):
        found = np.frombuffer(answer[-expected[index].nbytes :], "<f4").reshape(expected[index].shape)
        if complaint := tolerance.disagreement([expected[index]], [found]):
            raise RuntimeError(f"The server gave {complaint}.")
    served = sorted(each for each, _ in rounds)[ROUNDS // 2]
    alone = statistics.median(rate for _, rate in rounds)
    return Result(
        f"Requests by REST with binary tensors, `{bundle.name}`, {CLIENTS} connections, --device gpu",
        f"{served.rate:,.0f}/s",
        f"{alone:,.0f} rows/s, ONNX Runtime alone in batches of {best}",
        served.rate / alone,
        0.7,
        details=f"{engine['device_name']}; joined up to {engine['batch_rows'][KEY]} rows; "
        f"p50 {served.p50 * 1e3:.3g} ms, p99 {served.p99 * 1e3:.3g} ms",
    )


def binary_request(key, value):
    """JSON of a picture would measure the parser, and not the GPU."""
    tensor = {"name": key, "datatype": "FP32", "shape": value.shape}
    tensor["parameters"] = {"binary_data_size": value.nbytes}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    lines = [
        "POST /v2/models/m/infer HTTP/1.1",
        "Host: localhost",
        f"Inference-Header-Content-Length: {len(head)}",
        f"Content-Length: {len(head) + value.nbytes}",
    ]
    return "\r\n".join([*lines, "", ""]).encode() + head + value.tobytes()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if has_gpu():
        result = measure(Path(sys.argv[1]))
        print(measuring.HEADER, result.row(), sep="\n")
        sys.exit(not result.is_met)
